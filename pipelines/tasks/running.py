"""Tasks that run jobs. Like all tasks, they import what they need when they are called."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.errors import ExitStatus, InputError
from pipelines.tasks import flags
from pipelines.tasks.command import Args, Command, Flag, command

if TYPE_CHECKING:
    from pipelines.results.plans import StoredPlan

_RUNNING = (
    *flags.CELLS,
    flags.SINCE,
    flags.SHARD,
    flags.ENGINE,
    flags.PARALLEL,
    Flag("fail-fast", "Stop at the first failure."),
    Flag("force", "Run even what has passed before, and build from nothing."),
    flags.NO_PULL,
    flags.REGISTRY,
    Flag("compile-cache", "A file to load the compile cache from, and save it to.", "text"),
    flags.FILE,
    flags.JSON,
)
_ON_NODES = (
    Flag("cluster", "Where jobs with nodes run. Default: the job's own, or containers.", "text"),
    Flag("platform", "Apply the rules for this instance type, such as p4d.24xlarge.", "text"),
)
_DRY_RUN = Flag("dry-run", "Print each launch command and variable, and run nothing.")


def run_jobs(args: Args, job: str | None) -> int:
    from pipelines.config.merge import plain
    from pipelines.report.cells import why_lines
    from pipelines.report.progress import display
    from pipelines.report.style import Style
    from pipelines.report.terminal import render_text
    from pipelines.results.gate import Report
    from pipelines.results.plans import revive
    from pipelines.results.result import exit_status
    from pipelines.runner.scheduler import INTERRUPTED, run_plan
    from pipelines.runner.session import open_session

    project = flags.project_of(args)
    options = flags.options_of(args, project)
    if args.get("plan"):
        stored = _stored_plan(args)
        plan = flags.shard_of(args, revive(stored, project.matrix, project.commit), stored.shards)
        plan_id, options = stored.id, dataclasses.replace(options, refresh=stored.refresh)
    else:
        plan_id, plan = None, flags.plan_of(args, project, job)
    stream = sys.stderr if args.json else sys.stdout
    with display(stream, len(plan.runs)) as shown, open_session(project, options, shown) as session:
        if args.get("dry_run"):
            from pipelines.report.launches import launches_text
            from pipelines.runner.jobs.launch import describe_launches

            launches = describe_launches(session, plan)
            args.emit(lambda: {"launches": launches}, lambda: launches_text(launches))
            return ExitStatus.OK
        for line in why_lines(plan):
            shown.say(line)
        results = run_plan(session, plan, shown.finished, plan_id)
        interrupted = session.stop.reason == INTERRUPTED
    gap = "" if all(result.cached for result in results) else "\n"
    args.emit(
        lambda: {"results": plain(results)},
        lambda: (
            gap + render_text(Report(results=results), flags.commands_of(args), Style(sys.stdout))
        ),
    )
    return ExitStatus.INTERRUPTED if interrupted else exit_status(results)


def _stored_plan(args: Args) -> "StoredPlan":
    from pipelines.results.plans import read_plan

    if args.tier or args.only or args.where or args.since:
        raise InputError("--plan has already chosen the runs", "Leave out the other choices.")
    return read_plan(Path(args.plan))


def _job_task(job: str, summary: str, *more: Flag) -> Command:
    return command(*_RUNNING, *more, name=job, summary=summary)(lambda args: run_jobs(args, job))


build = _job_task("build", "Build in the first cell, or with --matrix in every cell.")
lint = _job_task("lint", "Run the lint job.", flags.VARIANT)
unit = _job_task("unit", "Build, then run the unit tests.", flags.VARIANT)
integration = _job_task(
    "integration", "Build, then run the integration tests.", flags.VARIANT, *_ON_NODES
)
smoke = _job_task(
    "smoke", "Build, then run the multi-node test.", flags.VARIANT, *_ON_NODES, _DRY_RUN
)


@command(
    Flag("job", "A job of matrix.yaml.", "positional"),
    *_RUNNING,
    flags.VARIANT,
    *_ON_NODES,
    _DRY_RUN,
)
def run(args: Args) -> int:
    """Run any job, with what it needs."""
    return run_jobs(args, args.job)


@command(*_RUNNING, *_ON_NODES, Flag("plan", "Do the runs of this stored plan.", "text"))
def ci(args: Args) -> int:
    """Run every job."""
    return run_jobs(args, None)


@command(
    Flag("id", "A cell's id, as `matrix` lists them.", "positional"),
    Flag("job", "Take this job's image, environment and folder.", "text"),
    flags.VARIANT,
    flags.ENGINE,
    flags.NO_PULL,
    flags.REGISTRY,
    flags.FILE,
)
def shell(args: Args) -> int:
    """Open a shell in a cell, on a copy of its build tree. Works after a failure too."""
    from pipelines.errors import MachineError
    from pipelines.matrix.choice import Choice, require_cell
    from pipelines.matrix.plan import Plan, make_plan
    from pipelines.report.progress import display
    from pipelines.runner.jobs.command import TreeIsGone
    from pipelines.runner.jobs.shell import open_shell, require_cell_run
    from pipelines.runner.scheduler import run_plan
    from pipelines.runner.session import open_session

    project = flags.project_of(args)
    options = flags.options_of(args, project)
    choice = Choice(only=(require_cell(project.matrix, args.id).id,))
    plan = make_plan(project.matrix, choice, args.job or "build", args.variant)
    wanted = require_cell_run(plan, args.job or "build")
    with display(sys.stderr, 1) as shown, open_session(project, options, shown) as session:
        session.wait_for_image(wanted)
        shown.pause()
        try:
            return open_shell(session, wanted)
        except TreeIsGone:
            shown.say("The cell has no build tree yet, so it is built first.")
        assert wanted.build is not None
        session.options = dataclasses.replace(options, force=True)
        alone = dataclasses.replace(wanted.build, needs=())
        (result,) = run_plan(session, Plan(plan.tier, [alone]), shown.finished)
        shown.pause()
        try:
            return open_shell(session, wanted)
        except TreeIsGone:
            raise MachineError(f"the build left no tree: {result.reason}") from None
