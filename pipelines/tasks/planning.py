"""The bodies of the tasks that show what would run, and run nothing."""

import dataclasses
import sys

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
from pipelines.results.plans import stored_plan
from pipelines.runner.preview import commands_of, specs_in
from pipelines.tasks import definitions
from pipelines.tasks.common import choice_of, emit, plan_of, project_of, shard_of


def matrix(task: definitions.MatrixTask) -> None:
    project = project_of(task)
    if task.explain:
        return _explain(task, project, task.explain)
    if task.diff:
        return _diff(task, project, task.diff)
    chosen = choose(project.matrix, choice_of(task))
    if task.since:
        used = {run.cell for run in plan_of(project, choice_of(task)).runs}
        chosen = dataclasses.replace(chosen, cells=[c for c in chosen.cells if c in used])
    return emit(task, lambda: matrix_json(chosen), lambda: matrix_text(chosen, Style(sys.stdout)))


def _explain(task: definitions.MatrixTask, project: Project, cell_id: str) -> None:
    cell = require_cell(project.matrix, cell_id)
    specs = []
    commands = {}
    try:
        if not cell.drop_reason:
            specs = specs_in(project, cell)
            commands = commands_of(specs)
    except InputError as error:
        commands = {"build": f"# {error.cause}"}
    found = explanation(project.matrix, cell, commands, specs)
    emit(task, lambda: found, lambda: explanation_text(found, Style(sys.stdout)))


def _diff(task: definitions.MatrixTask, project: Project, ref: str) -> None:
    diffs = diff_tiers(matrix_at(project, ref), project.matrix, task.tier)
    emit(task, lambda: {"tiers": list(map(dataclasses.asdict, diffs))}, lambda: diff_text(diffs))


def plan(task: definitions.PlanTask) -> None:
    project = project_of(task)
    if task.github:
        made, stored = plan_for_event(project, Event.current())
    else:
        made = shard_of(task, plan_of(project, choice_of(task, every_cell=True)))
        pins = pin_dependencies(project, made.runs)
        stored = msgspec.structs.replace(stored_plan(made, project.commit), dependencies=pins)
    emit(task, lambda: plain(stored), lambda: plan_text(made, Style(sys.stdout)))
