"""The bodies of the tasks that explain results and logs."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pipelines.config.merge import plain
from pipelines.errors import ExitStatus, InputError, RunFailure
from pipelines.github.summary import show_on_github
from pipelines.images.remotes import Remotes
from pipelines.project.commits import base_commit
from pipelines.project.project import Project, find_file, shown
from pipelines.report.assemble import (
    assemble,
    edits_after_runs,
    gate_for,
    read_baseline,
    unscanned,
    write_files,
)
from pipelines.report.display import display
from pipelines.report.style import Style
from pipelines.report.terminal import render_cause, render_text, render_untested
from pipelines.results.plans import PLAN_FILE, StoredPlan, read_plan, revive, write_plan
from pipelines.results.report import Report
from pipelines.results.result import Result
from pipelines.runner.runner import open_runner
from pipelines.support import machine
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated
from pipelines.tasks import definitions
from pipelines.tasks.baseline import measure_base
from pipelines.tasks.common import commands_of, emit, options_of, project_of
from pipelines.triage.rules import load_rules
from pipelines.triage.scan import diagnose


def report(task: definitions.ReportTask) -> int:
    project = project_of(task)
    commands = commands_of(task)
    folder = Path(task.results) if task.results else project.output
    plan_file = Path(task.plan) if task.plan else folder / PLAN_FILE
    if not plan_file.exists():
        cause = f"there is no plan at {shown(plan_file)}, so nothing is known to have run"
        fix = "Run a job first, or name a plan with --plan."
        raise RunFailure(cause, fix) if task.gate else InputError(cause, fix)
    baseline = None
    # A branch's first run has no baseline yet.
    if task.baseline and (Path(task.baseline).exists() or not task.github):
        baseline = read_baseline(project, Path(task.baseline))
    plan = read_plan(plan_file)
    out = Path(task.out) if task.out else project.output / "_report"
    if task.against:
        plan = replace(plan, base=base_commit(project, task.against))
    # The cache falls back on the default branch's, which a release branch cannot be held against.
    is_foreign = task.github and baseline and not _is_ancestor(project, baseline.commit)
    if baseline and is_foreign:
        baseline = replace(baseline, coverage=None)
    gate = dataclasses.replace(
        gate_for(project, plan, None if is_foreign else baseline),
        upstream=dict(text.partition("=")[::2] for text in task.upstream),
        edited=edits_after_runs(project, plan, [folder, out, Path(task.baseline or out)]),
    )
    made, lines = assemble(project, plan, folder, baseline, gate)
    known, before = measure_base(project, plan, made, options_of(task, project))
    if known or before is not None:
        known |= gate.known_findings or {}
        before = gate.coverage_before or before
        gate = dataclasses.replace(gate, known_findings=known, coverage_before=before)
        made, lines = assemble(project, plan, folder, baseline, gate)
    if baseline:
        made = _with_moves(project, made, baseline)
    files = write_files(made, lines, commands, out)
    if task.github:
        show_on_github(project, made, commands)
    wrote = f"Wrote {', '.join(path.name for path in files)} in {shown(out.absolute())}"
    emit(
        task,
        lambda: plain(made),
        lambda: f"{render_text(made, commands, Style(sys.stdout), in_full=True)}\n{wrote}",
    )
    return ExitStatus.FAILED if task.gate and not made.verdict.passed else ExitStatus.OK


def _with_moves(project: Project, report: Report, baseline: Report) -> Report:
    """A runner that keeps nothing knows only from the baseline what a run was green with."""
    remotes = Remotes(project.folder, machine.cache_folder(), {}, Stop())
    green = {each.id: each.dependencies for each in baseline.results if each.status == "passed"}

    def noted(result: Result) -> Result:
        before = green.get(result.id, ()) if result.status == "failed" else ()
        notes = (*result.notes, *remotes.moves(before, result.dependencies))
        return replace(result, notes=notes)

    return replace(report, results=list(map(noted, report.results)))


def _is_ancestor(project: Project, commit: str | None) -> bool:
    return bool(commit and project.repository and project.repository.is_ancestor(commit, "HEAD"))


def untested(task: definitions.UntestedTask) -> None:
    project = project_of(task)
    stored = project.output / PLAN_FILE
    plan = read_plan(stored) if stored.exists() else None
    if plan and (results := unscanned(project.output, plan)):
        _scan_branches(task, project, plan, results)
    found = assemble(project, plan, project.output)[0].untested if plan else None
    if not (plan and found):
        raise InputError("the last run compiled nothing", "Run `ci --matrix` first.")
    cells = {run.cell for run in plan.runs if run.cell}
    if others := {cell.id for cell in project.matrix.tiers.all_cells()} - cells:
        found.gaps.append(
            f"only the last run counts, which lacked {comma_separated(sorted(others), 3)}"
        )
    if edited := edits_after_runs(project, plan, [project.output]):
        found.gaps.append(f"{comma_separated(edited, 3)} changed after the runs")
    nothing = "Every branch was compiled, and every test ran, in some cell."
    emit(task, lambda: plain(found), lambda: render_untested(found, Style(sys.stdout)) or nothing)


def _scan_branches(
    task: definitions.UntestedTask, project: Project, stored: StoredPlan, results: Sequence[Result]
) -> None:
    """Do those runs again as `ci` does, under the same plan."""
    is_partial = any(each.quick or each.only_tests for each in results)
    is_edited = edits_after_runs(project, stored, [project.output])
    if is_partial or is_edited or stored.commit != project.commit:
        cause = "the last run was no whole one of these sources"
        raise InputError(cause, "Run `ci --matrix` first.")
    whole = revive(stored, project.matrix, project.commit)
    ids = {each.id for each in results}
    plan = whole.narrowed(run for run in whole.runs if run.id in ids)
    options = dataclasses.replace(options_of(task, project), scans_branches=True)
    if not results[0].image:
        options = dataclasses.replace(options, engine="host")
    try:
        with display(sys.stderr) as progress, open_runner(project, options, progress) as runner:
            runner.run_to_end(plan, progress.finished, stored.id)
    finally:
        write_plan(project.output, stored)


def triage(task: definitions.TriageTask) -> None:
    try:
        find_file(task.file)
    except InputError:
        rules = load_rules()
    else:
        rules = load_rules(project_of(task).config.triage)
    try:
        log = sys.stdin.buffer if task.log == "-" else Path(task.log).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {task.log}: {error.strerror}", "Name a log, or -.") from None
    with log:
        cause = diagnose(log, rules)
    nothing = {"category": None, "line": None}
    emit(task, lambda: plain(cause) or nothing, lambda: render_cause(cause, Style(sys.stdout)))
