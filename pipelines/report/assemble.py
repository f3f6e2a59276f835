"""Assembles a report from a folder of stored results, and writes the report's files."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pipelines.errors import InputError
from pipelines.git import GitError
from pipelines.matrix.plan import RunId
from pipelines.project.changed_lines import changed_lines
from pipelines.project.project import Project
from pipelines.report.commands import Commands
from pipelines.report.html import render_html
from pipelines.report.junit import render_junit
from pipelines.report.markdown import render_markdown
from pipelines.report.sarif import render_sarif
from pipelines.report.untested import find_untested, without_branch_scan
from pipelines.results.cobertura import render_cobertura
from pipelines.results.coverage import Coverage, LineHits, merge_lines, summarise
from pipelines.results.plans import PLAN_FILE, StoredPlan, read_plan
from pipelines.results.report import Report, failed_in
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles, encode, read_result, read_stored
from pipelines.results.untested import UntakenBranches
from pipelines.results.verdict import Gate, judge
from pipelines.support.debug import logger
from pipelines.support.files import write_whole

REPORT_FILE = "results.json"

_COVERAGE_FILE = "coverage.xml"
# These folders may hold JSON files, and even results, that do not belong in the report.
_SKIPPED_FOLDERS = ("install", "generated", "editor", "_base", "_bisect", "_builds")


class _StoredRuns(NamedTuple):
    """What the runs of one plan left in a folder."""

    results: list[Result]
    lines: LineHits
    """The merged line coverage of each run's latest attempt."""
    untaken: dict[RunId, UntakenBranches | None]
    """For each run that compiled, its untaken branches, or None if it did not scan for them."""


def assemble(
    project: Project,
    plan: StoredPlan,
    folder: Path,
    baseline: Report | None = None,
    gate: Gate | None = None,
) -> tuple[Report, LineHits]:
    """Judge the plan's results under `folder`, and return the report and the line coverage.

    Without a `gate`, no thresholds apply.
    """
    stored = _read_runs(folder, plan)
    gate = gate or Gate(commit=project.commit)
    coverage = _coverage(project, plan, stored.lines, baseline, gate)
    verdict = judge(plan, stored.results, dataclasses.replace(gate, coverage=coverage))
    report = Report.of(
        verdict,
        project=project.name,
        commit=plan.commit,
        tier=plan.tier,
        left_out=plan.left_out,
        dropped=_dropped_cells(project, plan.tier),
        why=plan.why,
        failed_before=failed_in(baseline.results, verdict.results) if baseline else None,
        coverage=coverage,
        last_green_coverage=None if coverage else gate.coverage_before,
        known_findings=gate.known_findings,
        untested=find_untested(project, verdict.results, stored.untaken),
    )
    return report, stored.lines


def _coverage(
    project: Project, plan: StoredPlan, lines: LineHits, baseline: Report | None, gate: Gate
) -> Coverage | None:
    """Summarise line coverage and compare it with the baseline's. None if no run measured it."""
    if not lines:
        return None
    base = plan.base
    if not base and baseline:
        base = baseline.commit
    coverage = summarise(lines, gate.coverage_before, _changed_lines(project, base, lines))
    if not gate.coverage_before and baseline and baseline.coverage:
        # No green run had coverage, so show the red baseline's and mark it as such.
        return replace(coverage, before=baseline.coverage.files, before_is_red=True)
    return coverage


def _changed_lines(
    project: Project, base: str | None, lines: LineHits
) -> dict[str, list[int]] | None:
    """Return the lines of the measured files that changed since `base`, or None if unknown."""
    repository = project.repository
    if not (repository and base and repository.commit(base)):
        return None
    try:
        merge_base = repository.ask("merge-base", base, "HEAD") or base
        return changed_lines(repository.root, merge_base, lines)
    except GitError as error:
        logger.debug("cannot list the lines changed since %s: %r", base, error)
        return None


def _dropped_cells(project: Project, tier: str) -> dict[str, list[str]]:
    """Return the ids of the tier's cells that could not be made, by reason.

    Cells that matrix.yaml excludes on purpose are not listed.
    """
    tiers = project.matrix.tiers
    if tier not in tiers.names:
        return {}
    by_reason: dict[str, list[str]] = {}
    for cell in tiers.members(tier):
        if cell.obstacle and not cell.exclusion:
            by_reason.setdefault(str(cell.obstacle), []).append(cell.id)
    return by_reason


def gate_for(project: Project, plan: StoredPlan, baseline: Report | None) -> Gate:
    """Make a gate with the project's thresholds, and the baseline's findings and coverage."""
    thresholds = project.config.report
    is_first_commit = _is_first_commit(project)
    return Gate(
        commit=project.commit,
        vanished=list(project.matrix.tiers.vanished()),
        thresholds=thresholds,
        known_findings=baseline.findings_to_keep if baseline else None,
        coverage_before=baseline.coverage_to_keep if baseline else None,
        expects_coverage=thresholds.limits_coverage and _expects_coverage(project, plan),
        is_first_commit=is_first_commit,
    )


def _is_first_commit(project: Project) -> bool:
    """Say whether HEAD has no parent. In a shallow clone the parent may only be missing."""
    repository = project.repository
    if not repository:
        return False
    return not repository.commit("HEAD^") and not repository.is_shallow()


def _expects_coverage(project: Project, plan: StoredPlan) -> bool:
    """Say whether the plan has a cell that measures coverage, and has not been cut down."""
    all_cells = project.matrix.tiers.all_cells()
    measuring_cells = {cell.id for cell in all_cells if cell.raw_settings.coverage}
    is_cut_down = plan.why or plan.left_out
    return not is_cut_down and any(run.cell in measuring_cells for run in plan.runs)


def unscanned(folder: Path, plan: StoredPlan) -> list[Result]:
    """List the passed runs that compiled, but did not record which `#if` branches they took."""
    stored = _read_runs(folder, plan)
    return without_branch_scan(stored.results, stored.untaken)


def _read_runs(folder: Path, plan: StoredPlan) -> _StoredRuns:
    """Read the plan's results under a folder, with their coverage and their untaken branches."""
    results = []
    untaken: dict[RunId, UntakenBranches | None] = {}
    measurements: list[tuple[Result, LineHits]] = []
    for path in _result_files(folder):
        result = read_result(path)
        if result is None or not plan.owns(result):
            continue
        files = RunFiles(path.parent.parent, result.id)
        if files.coverage.exists():
            lines = msgspec.json.decode(files.coverage.read_bytes(), type=LineHits)
            measurements.append((result, lines))
        elif result.measures_coverage and result.status == "passed":
            continue  # A pass that has lost its coverage counts as missing.
        if files.branches.exists():
            branches = files.branches.read_bytes()
            untaken[result.id] = msgspec.json.decode(branches, type=UntakenBranches | None)
        log = str(files.log) if files.log.exists() else None
        tries = []
        for failed in result.failed_tries:
            kept = files.earlier_log(failed.number)
            tries.append(replace(failed, log=str(kept) if kept.exists() else None))
        results.append(replace(result, log=log, failed_tries=tuple(tries)))

    by_attempt = sorted(results, key=lambda result: result.attempt)
    last_attempt = {result.id: result.attempt for result in by_attempt}
    latest = [lines for result, lines in measurements if result.attempt == last_attempt[result.id]]
    return _StoredRuns(results, merge_lines(latest), untaken)


def _result_files(folder: Path) -> Iterator[Path]:
    """Yield the JSON files under a folder that may be results, in a fixed order."""
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if _may_hold_results(name))
        for name in sorted(files):
            if name.endswith(".json"):
                yield Path(parent, name)


def _may_hold_results(folder_name: str) -> bool:
    return folder_name not in _SKIPPED_FOLDERS and not folder_name.endswith(".artifacts")


def read_baseline(project: Project, path: Path) -> Report:
    """Read a baseline from a results.json, the folder that holds one, or a copy of .pipelines/."""
    if (path / PLAN_FILE).exists():
        plan = read_plan(path / PLAN_FILE)
        report, _ = assemble(project, plan, path, gate=Gate(commit=plan.commit))
        return report
    if not path.is_dir():
        return read_stored(path, Report, "report")
    if not (path / REPORT_FILE).exists():
        fix = "Name a results.json from `report`, or a copy of .pipelines/."
        raise InputError(f"{path} holds no results", fix)
    return read_stored(path / REPORT_FILE, Report, "report")


def write_files(report: Report, lines: LineHits, commands: Commands, folder: Path) -> list[Path]:
    """Write the report into a folder in every format, and return the paths of the files."""
    contents = {
        REPORT_FILE: encode(report),
        "report.md": render_markdown(report, commands).encode(errors="replace"),
        "report.html": render_html(report, commands).encode(errors="replace"),
        "junit.xml": render_junit(report),
        "findings.sarif": render_sarif(report),
    }
    if lines:
        contents[_COVERAGE_FILE] = render_cobertura(lines)
    # An earlier report's coverage must not stay beside a report that has none.
    (folder / _COVERAGE_FILE).unlink(missing_ok=True)
    for name, content in contents.items():
        write_whole(folder / name, content)
    return [folder / name for name in contents]
