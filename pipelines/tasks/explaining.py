"""The bodies of the tasks that explain results and logs."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from pipelines.config.merge import plain
from pipelines.errors import ExitStatus, InputError, RunFailure
from pipelines.github.summary import show_on_github
from pipelines.images.remotes import Remotes
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import RunId
from pipelines.project.commits import base_commit
from pipelines.project.project import Project, find_file, shown
from pipelines.report.assemble import (
    assemble,
    gate_for,
    read_baseline,
    unscanned,
    write_files,
)
from pipelines.report.display import display
from pipelines.report.staleness import edits_after_runs, known_failures, note_outputs
from pipelines.report.style import Style
from pipelines.report.terminal import render_cause, render_text, render_untested
from pipelines.results.plans import PLAN_FILE, StoredPlan, read_plan, revive
from pipelines.results.report import Report
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles
from pipelines.results.verdict import Gate
from pipelines.runner.runner import open_runner
from pipelines.support import machine
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated
from pipelines.tasks import definitions
from pipelines.tasks.baseline import MeasuredBase, measure_base
from pipelines.tasks.common import commands_of, emit, options_of, project_of
from pipelines.triage.rules import load_rules
from pipelines.triage.scan import diagnose

_MOST_NAMED = 3


def report(task: definitions.ReportTask) -> int:
    """Judge the stored results, write the report's files, and print it. Only --gate can fail."""
    project = project_of(task)
    commands = commands_of(task)
    results_folder = Path(task.results) if task.results else project.output
    out_folder = Path(task.out) if task.out else project.output / "_report"
    plan_file = _require_plan_file(task, results_folder)
    baseline = _baseline_of(task, project)
    plan = read_plan(plan_file)
    if task.against:
        plan = replace(plan, base=base_commit(project, task.against))

    baseline_for_gate = baseline
    # GitHub's cache falls back on the default branch's baseline, which is no measure for the
    # thresholds of a release branch.
    if baseline and task.github and not _is_ancestor_of_head(project, baseline.commit):
        baseline = replace(baseline, coverage=None)
        baseline_for_gate = None
    not_sources = [results_folder, out_folder, Path(task.baseline or out_folder)]
    gate = dataclasses.replace(
        gate_for(project, plan, baseline_for_gate),
        upstream=_upstream_endings(task),
        edited=edits_after_runs(project, plan, not_sources),
        known_failures=known_failures(project, plan),
        against=plan.base if task.against else None,
    )

    assembled, line_hits = assemble(project, plan, results_folder, baseline, gate)
    measured = measure_base(project, plan, assembled, options_of(task, project))
    if measured.known_findings or measured.coverage is not None:
        gate = _with_measured_base(gate, measured)
        assembled, line_hits = assemble(project, plan, results_folder, baseline, gate)
    if baseline:
        assembled = _with_dependency_notes(project, assembled, baseline)

    files = write_files(assembled, line_hits, commands, out_folder)
    note_outputs(project, files)
    if task.github:
        show_on_github(project, assembled, commands)
    wrote = f"Wrote {', '.join(path.name for path in files)} in {shown(out_folder.absolute())}"
    emit(
        task,
        lambda: plain(assembled),
        lambda: f"{render_text(assembled, commands, Style(sys.stdout), in_full=True)}\n{wrote}",
    )
    return ExitStatus.FAILED if task.gate and not assembled.verdict.passed else ExitStatus.OK


def _require_plan_file(task: definitions.ReportTask, results_folder: Path) -> Path:
    """Return the stored plan's path. A missing plan fails the gate, and is otherwise bad input."""
    plan_file = Path(task.plan) if task.plan else results_folder / PLAN_FILE
    if plan_file.exists():
        return plan_file
    cause = f"there is no plan at {shown(plan_file)}, so nothing is known to have run"
    fix = "Run a job first, or name a plan with --plan."
    if task.gate:
        raise RunFailure(cause, fix)
    raise InputError(cause, fix)


def _baseline_of(task: definitions.ReportTask, project: Project) -> Report | None:
    """Read the report that --baseline names, if there is one."""
    if not task.baseline:
        return None
    path = Path(task.baseline)
    if task.github and not path.exists():  # A branch's first run has no baseline yet.
        return None
    return read_baseline(project, path)


def _is_ancestor_of_head(project: Project, commit: str | None) -> bool:
    return bool(commit and project.repository and project.repository.is_ancestor(commit, "HEAD"))


def _upstream_endings(task: definitions.ReportTask) -> dict[str, str]:
    """Read each --upstream JOB=RESULT."""
    endings = {}
    for text in task.upstream:
        job, _, ending = text.partition("=")
        endings[job] = ending
    return endings


def _with_measured_base(gate: Gate, measured: MeasuredBase) -> Gate:
    """Fill the gaps in a gate's baseline. What the stored baseline already says is kept."""
    return dataclasses.replace(
        gate,
        known_findings=measured.known_findings | (gate.known_findings or {}),
        coverage_before=gate.coverage_before or measured.coverage,
    )


def _with_dependency_notes(project: Project, report: Report, baseline: Report) -> Report:
    """Note on each failure which dependencies have moved since the run passed in the baseline.

    A CI machine that keeps nothing has no other record of what a run last passed with.
    """
    remotes = Remotes(project.folder, machine.cache_folder(), {}, Stop())
    passed_before = {result.id: result for result in baseline.results if result.status == "passed"}
    results = []
    for result in report.results:
        notes = list(result.notes)
        if result.status == "failed" and result.id in passed_before:
            notes += remotes.moves(passed_before[result.id].dependencies, result.dependencies)
        results.append(replace(result, notes=tuple(notes)))
    return replace(report, results=results)


def untested(task: definitions.UntestedTask) -> None:
    """Print the branches, files and tests that no cell of the last run reached."""
    project = project_of(task)
    nothing_compiled = InputError("the last run compiled nothing", "Run `ci --matrix` first.")
    plan_file = project.output / PLAN_FILE
    if not plan_file.exists():
        raise nothing_compiled
    plan = read_plan(plan_file)
    unscanned_results = unscanned(project.output, plan)
    # A build loses its result while it is repeated, so a command that is killed leaves none.
    builds = [run.id for run in plan.runs if run.job == BUILD]
    lost = [run for run in builds if not RunFiles(project.output, run).result.exists()]
    if unscanned_results or lost:
        _scan_branches(task, project, plan, unscanned_results, lost)
    assembled, _ = assemble(project, plan, project.output)
    unreached = assembled.untested
    if not unreached:
        raise nothing_compiled

    planned_cells = {run.cell for run in plan.runs if run.cell}
    other_cells = {cell.id for cell in project.matrix.tiers.all_cells()} - planned_cells
    if other_cells:
        names = comma_separated(sorted(other_cells), _MOST_NAMED)
        unreached.gaps.append(f"only the last run counts, which lacked {names}")
    edited = edits_after_runs(project, plan)
    if edited:
        unreached.gaps.append(f"{comma_separated(edited, _MOST_NAMED)} changed after the runs")
    all_reached = "Every branch was compiled, and every test ran, in some cell."
    emit(
        task,
        lambda: plain(unreached),
        lambda: render_untested(unreached, Style(sys.stdout)) or all_reached,
    )


def _scan_branches(
    task: definitions.UntestedTask,
    project: Project,
    stored: StoredPlan,
    results: Sequence[Result],
    lost: Sequence[RunId],
) -> None:
    """Repeat the runs of `results` and the `lost` ones, recording `#if` branches as `ci` does."""
    is_partial = any(result.quick or result.only_tests for result in results)
    is_edited = edits_after_runs(project, stored)
    if is_partial or is_edited or stored.commit != project.commit:
        cause = "the last run was no whole one of these sources"
        raise InputError(cause, "Run `ci --matrix` first.")
    whole_plan = revive(stored, project.matrix, project.commit)
    run_ids = {*lost, *(result.id for result in results)}
    plan = whole_plan.narrowed(run for run in whole_plan.runs if run.id in run_ids)
    options = dataclasses.replace(options_of(task, project), scans_branches=True)
    ran_on_host = any(not result.image for result in results)
    if ran_on_host:
        options = dataclasses.replace(options, engine="host")
    with display(sys.stderr) as progress, open_runner(project, options, progress) as runner:
        runner.repeat(plan, stored, progress.finished)


def triage(task: definitions.TriageTask) -> None:
    """Print the cause of a failure in any log. Inside a project, its own rules apply too."""
    try:
        find_file(task.file)
    except InputError:  # There is no project here.
        rules = load_rules()
    else:
        rules = load_rules(project_of(task).config.triage)
    with _open_log(task.log) as log:
        cause = diagnose(log, rules)
    no_cause = {"category": None, "line": None}
    emit(task, lambda: plain(cause) or no_cause, lambda: render_cause(cause, Style(sys.stdout)))


def _open_log(name: str) -> BinaryIO:
    """Open a file, or standard input for "-"."""
    if name == "-":
        return sys.stdin.buffer
    try:
        return Path(name).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}", "Name a log, or -.") from None
