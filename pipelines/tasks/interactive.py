"""The body of `shell`."""

import dataclasses
import sys

import msgspec

from pipelines.errors import ImageFailure, InputError, MachineError
from pipelines.matrix.choice import Choice, require_cell
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Plan, Run, make_plan
from pipelines.report.display import Display, display
from pipelines.runner.abilities import require_abilities
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.interactive import run_shell
from pipelines.runner.runner import Runner, open_runner
from pipelines.runner.sites.session import TreeIsGone
from pipelines.support.log import RunLog
from pipelines.tasks.common import options_of, project_of
from pipelines.tasks.definitions import ShellTask


def shell(task: ShellTask) -> int:
    """Open a shell in a cell, after building the cell if it has no tree. Return its status."""
    project = project_of(task)
    job = task.job or BUILD
    options = dataclasses.replace(options_of(task, project), reruns=True)
    choice = Choice(only=(require_cell(project.matrix, task.id).id,))
    plan = make_plan(project.matrix, choice, job, task.variant)
    run = next(run for run in plan.runs if run.job.job == job)
    if run.cell is None:
        raise InputError(f'job "{job}" runs on this machine, in no cell', "Leave out --job.")
    with display(sys.stderr) as progress, open_runner(project, options, progress) as runner:
        try:
            return _open(runner, run, progress, as_root=task.root)
        except TreeIsGone:
            progress.say("The cell has no build tree yet, so it is built first.")
        assert run.build is not None
        alone = Plan(plan.tier, [dataclasses.replace(run.build, needs=())])
        (result,) = runner.run(alone, progress.finished).results
        try:
            return _open(runner, run, progress, as_root=task.root)
        except TreeIsGone:
            raise MachineError(f"the build left no tree: {result.reason}") from None


def _open(runner: Runner, run: Run, progress: Display, *, as_root: bool) -> int:
    """Run the shell in the image of `run`, with gdb added if that can be done."""
    spec = runner.preparer.spec(run)
    require_abilities(spec, runner.engine.abilities)
    # A job on another cluster has no image of its own.
    owner = run if spec.image or not run.build else run.build
    image = runner.images.wait_for(runner.preparer.spec(owner))
    try:
        image = runner.preparer.image_with_gdb(owner, runner.preparer.spec(owner).image)
    except ImageFailure as failure:
        progress.say(f"This shell has no gdb: {failure.cause}")
    progress.pause()
    if as_root:
        spec = msgspec.structs.replace(spec, user=None)
    inputs = runner.preparer.inputs(run, image)
    context = RunContext.of(spec, inputs, runner.engine, RunLog(sys.stderr.buffer))
    return run_shell(context, runner.stop)
