"""Asks whether the checkout is what a plan ran on, and what else is known of these sources."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from pipelines.matrix.plan import RunId
from pipelines.project import checkout
from pipelines.project.project import Project
from pipelines.results.known_failures import KnownFailures
from pipelines.results.plans import PLAN_FILE, StoredPlan, read_plan
from pipelines.support import machine


def edits_after_runs(project: Project, plan: StoredPlan, folders: Iterable[Path] = ()) -> list[str]:
    """List the files that changed since the plan was run, if it was run in this checkout.

    `folders` hold results and reports, which are no sources.
    """
    record = checkout.read_record(project)
    local_path = project.output / PLAN_FILE
    local_plan = read_plan(local_path) if local_path.exists() else plan
    uncommitted = local_plan.uncommitted if local_plan.id == plan.id else plan.uncommitted
    if record.plan != plan.id and uncommitted is None:
        return []

    now = checkout.states_of(project, machine.cache_folder())
    if record.plan == plan.id:
        edited = record.differences(now)
    else:
        edited = checkout.differences_from_commit(project, uncommitted or {}, now)
    # A folder that holds the sources would hide every edit.
    skipped = [
        path for path in map(Path.resolve, folders) if not project.source.is_relative_to(path)
    ]
    outputs = checkout.own_outputs(project, record.outputs)
    return [
        name
        for name in edited
        if name not in outputs and not any(map((project.root / name).is_relative_to, skipped))
    ]


def note_outputs(project: Project, written: Iterable[Path]) -> None:
    """Remember the files that this command has written, so that they are never taken for edits."""
    record = checkout.read_record(project)
    outputs = frozenset(checkout.own_outputs(project, record.outputs, written))
    if record.plan and outputs != record.outputs:
        checkout.write_record(project, replace(record, outputs=outputs))


def known_failures(project: Project, plan: StoredPlan) -> list[RunId]:
    """List the runs outside the plan that have failed on the sources on which the plan ran."""
    record = checkout.read_record(project)
    if record.plan != plan.id:
        return []
    planned = {run.id for run in plan.runs}
    failed = KnownFailures(project.output, project.file, record.digest).runs()
    return [run for run in failed if run not in planned]
