"""The bodies of the tasks that show what would run, and run nothing."""

import dataclasses
import sys
from pathlib import Path

import msgspec

from pipelines.config.merge import plain
from pipelines.errors import InputError
from pipelines.github.event import Event
from pipelines.github.planning import plan_for_event
from pipelines.images.remotes import pin_dependencies
from pipelines.matrix.choice import choose, require_cell
from pipelines.matrix.diff import diff_tiers
from pipelines.project.changes import matrix_at
from pipelines.project.project import Project
from pipelines.report.explanation import explanation, explanation_text
from pipelines.report.overviews import diff_text, matrix_json, matrix_text, plan_text
from pipelines.report.style import Style
from pipelines.results.deals import deals_for
from pipelines.results.plans import stored_plan
from pipelines.results.report import Report
from pipelines.results.result import Result
from pipelines.results.storage import read_stored
from pipelines.runner.preview import resolve_jobs_of_cell, shell_commands
from pipelines.support.debug import ignoring
from pipelines.tasks import definitions
from pipelines.tasks.common import choice_of, emit, plan_of, project_of, say, shard_of


def matrix(task: definitions.MatrixTask) -> None:
    """List the chosen cells, or explain one cell, or compare the tiers with those at a git ref."""
    project = project_of(task)
    if task.explain:
        _explain_cell(task, project, task.explain)
    elif task.diff:
        _compare_tiers(task, project, task.diff)
    else:
        _list_cells(task, project)


def _list_cells(task: definitions.MatrixTask, project: Project) -> None:
    """Print the chosen cells. With --since, leave out a cell in which nothing would run."""
    choice = choice_of(task)
    chosen = choose(project.matrix, choice)
    if task.since:
        cells_with_runs = {run.cell for run in plan_of(project, choice).runs}
        cells = [cell for cell in chosen.cells if cell in cells_with_runs]
        chosen = dataclasses.replace(chosen, cells=cells)
    emit(task, lambda: matrix_json(chosen), lambda: matrix_text(chosen, Style(sys.stdout)))


def _explain_cell(task: definitions.MatrixTask, project: Project, cell_id: str) -> None:
    """Print a cell's settings and commands, or why the cell was dropped."""
    cell = require_cell(project.matrix, cell_id)
    specs = []
    commands = {}
    if not cell.drop_reason:
        try:
            specs = resolve_jobs_of_cell(project, cell)
            commands = shell_commands(specs)
        except InputError as error:  # The settings are still worth showing.
            commands = {"build": f"# {error.cause}"}
    explained = explanation(project.matrix, cell, commands, specs)
    emit(task, lambda: explained, lambda: explanation_text(explained, Style(sys.stdout)))


def _compare_tiers(task: definitions.MatrixTask, project: Project, ref: str) -> None:
    """Print how each tier differs from what the matrix.yaml at `ref` made of it."""
    diffs = diff_tiers(matrix_at(project, ref), project.matrix, task.tier)
    emit(task, lambda: {"tiers": list(map(dataclasses.asdict, diffs))}, lambda: diff_text(diffs))


def plan(task: definitions.PlanTask) -> None:
    """Print the chosen runs, or with --github the event's. The JSON is what `ci --plan` reads."""
    project = project_of(task)
    earlier = _earlier_results(task.baseline)
    if task.github:
        planned, stored = plan_for_event(project, Event.current(), earlier, say)
    else:
        whole_plan = plan_of(project, choice_of(task, every_cell=True))
        planned = shard_of(task, whole_plan)
        pins = pin_dependencies(project, planned.runs)
        deals = deals_for(planned.runs, earlier)
        stored = stored_plan(planned, project.commit)
        stored = msgspec.structs.replace(stored, dependencies=pins, deals=deals)
    emit(task, lambda: plain(stored), lambda: plan_text(planned, Style(sys.stdout)))


def _earlier_results(baseline: str | None) -> list[Result]:
    """Read a baseline's results. They only balance the work, so a first run may have none."""
    if baseline:
        with ignoring(InputError, doing="reading the baseline"):
            return read_stored(Path(baseline), Report, "report").results
    return []
