"""The body of `shell`."""

import dataclasses
import sys

import msgspec

from pipelines.errors import ImageFailure, InputError, MachineError
from pipelines.matrix.choice import Choice, require_cell
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Plan, Run, make_plan
from pipelines.report.display import Display, display
from pipelines.runner.jobs.base import TreeIsGone
from pipelines.runner.jobs.interactive import InteractiveJob
from pipelines.runner.runner import Runner, open_runner
from pipelines.runner.spec.resolve import require_abilities
from pipelines.support.log import RunLog
from pipelines.tasks.common import options_of, project_of
from pipelines.tasks.definitions import ShellTask


def shell(task: ShellTask) -> int:
    project = project_of(task)
    job = task.job or BUILD
    options = dataclasses.replace(options_of(task, project), reruns=True)
    choice = Choice(only=(require_cell(project.matrix, task.id).id,))
    plan = make_plan(project.matrix, choice, job, task.variant)
    run = next(run for run in plan.runs if run.job.job == job)
    if run.cell is None:
        raise InputError(f'job "{job}" runs on this machine, in no cell', "Leave out --job.")
    with display(sys.stderr, 1) as shown, open_runner(project, options, shown) as runner:
        try:
            return _open(runner, run, shown, as_root=task.root)
        except TreeIsGone:
            shown.say("The cell has no build tree yet, so it is built first.")
        assert run.build is not None
        alone = Plan(plan.tier, [dataclasses.replace(run.build, needs=())])
        (result,) = runner.run(alone, shown.finished).results
        try:
            return _open(runner, run, shown, as_root=task.root)
        except TreeIsGone:
            raise MachineError(f"the build left no tree: {result.reason}") from None


def _open(runner: Runner, run: Run, shown: Display, *, as_root: bool) -> int:
    spec = runner.spec(run)
    require_abilities(spec, runner.engine.abilities)
    # A job on another cluster has no image of its own.
    owner = run if spec.image or not run.build else run.build
    image = runner.images.wait_for(runner.spec(owner))
    try:
        image = runner.image_with_gdb(owner, runner.spec(owner).image)
    except ImageFailure as failure:
        shown.say(f"This shell has no gdb: {failure.cause}")
    shown.pause()
    if as_root:
        spec = msgspec.structs.replace(spec, user=None)
    job = InteractiveJob(spec, runner.inputs(run, image), runner.engine, RunLog(sys.stderr.buffer))
    job.run(runner.stop)
    return job.status
