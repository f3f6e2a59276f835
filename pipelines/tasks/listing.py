"""Tasks that show what would run, and run nothing."""

import dataclasses
import sys
from typing import TYPE_CHECKING

from pipelines.tasks import flags
from pipelines.tasks.command import Args, Flag, command

if TYPE_CHECKING:
    from pipelines.project.project import Project


@command(
    *flags.CELLS,
    flags.SINCE,
    Flag("explain", "Show this cell's settings and commands, or why it was dropped.", "text"),
    Flag("diff", "Show what the edits since this git ref do to each tier.", "text"),
    flags.FILE,
    flags.JSON,
)
def matrix(args: Args) -> None:
    """List the cells of a tier, and those that were dropped."""
    from pipelines.matrix.choice import choose
    from pipelines.report.cells import matrix_json, matrix_text
    from pipelines.report.style import Style

    project = flags.project_of(args)
    if args.explain:
        return _explain(args, project)
    if args.diff:
        return _diff(args, project)
    chosen = choose(project.matrix, flags.choice_of(args))
    if args.since:
        used = {run.cell for run in flags.plan_of(args, project, None).runs}
        chosen = dataclasses.replace(chosen, cells=[c for c in chosen.cells if c in used])
    return args.emit(lambda: matrix_json(chosen), lambda: matrix_text(chosen, Style(sys.stdout)))


def _explain(args: Args, project: "Project") -> None:
    from pipelines.matrix.choice import require_cell
    from pipelines.report.explanation import explanation, explanation_text
    from pipelines.report.style import Style
    from pipelines.runner.preview import commands_in

    cell = require_cell(project.matrix, args.explain)
    found = explanation(
        project.matrix, cell, {} if cell.drop_reason else commands_in(project, cell)
    )
    args.emit(lambda: found, lambda: explanation_text(found, Style(sys.stdout)))


def _diff(args: Args, project: "Project") -> None:
    from pipelines.matrix.diff import diff_tiers
    from pipelines.project.changes import matrix_at
    from pipelines.report.cells import diff_text

    diffs = diff_tiers(matrix_at(project, args.diff), project.matrix, args.tier)
    args.emit(lambda: {"tiers": list(map(dataclasses.asdict, diffs))}, lambda: diff_text(diffs))


@command(
    *flags.CELLS,
    flags.SINCE,
    flags.SHARD,
    Flag("github", "Plan for the workflow's event, and pack the runs into jobs."),
    flags.FILE,
    flags.JSON,
)
def plan(args: Args) -> None:
    """List the runs that `ci --matrix` would do."""
    from pipelines.config.merge import plain
    from pipelines.report.cells import plan_text
    from pipelines.report.style import Style
    from pipelines.results.plans import stored_plan

    project = flags.project_of(args)
    if args.github:
        from pipelines.github.event import Event
        from pipelines.github.planning import plan_for_event

        made, stored = plan_for_event(project, Event.current())
    else:
        made = flags.plan_of(args, project, None, every_cell=True)
        stored = stored_plan(made, project.commit)
    args.emit(lambda: plain(stored), lambda: plan_text(made, Style(sys.stdout)))
