"""From a folder of stored results to a report, and from a report to its files."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipelines.errors import InputError
from pipelines.git import GitError
from pipelines.matrix.plan import RunId
from pipelines.project.changed_lines import changed_lines
from pipelines.project.project import Project
from pipelines.project.uncommitted import edited_since
from pipelines.report.commands import Commands
from pipelines.report.html import render_html
from pipelines.report.junit import render_junit
from pipelines.report.markdown import render_markdown
from pipelines.report.sarif import render_sarif
from pipelines.report.untested import find_untested
from pipelines.results.cobertura import cobertura
from pipelines.results.coverage import Lines, merge_lines, summarise
from pipelines.results.plans import PLAN_FILE, StoredPlan, read_plan
from pipelines.results.report import Report, failed_in
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles, encode, read_result, read_stored
from pipelines.results.untested import Untaken
from pipelines.results.verdict import Gate, judge
from pipelines.support.files import write_whole

REPORT_FILE = "results.json"

_NOT_RESULTS = ("install", "generated", "editor", "_base", "_bisect", "_builds")


def assemble(
    project: Project,
    plan: StoredPlan,
    folder: Path,
    baseline: Report | None = None,
    gate: Gate | None = None,
) -> tuple[Report, Lines]:
    """Judge the plan's results under `folder`, as the `gate` does."""
    results, lines, untaken = _gather(folder, plan)
    gate = gate or Gate(commit=project.commit)
    known = gate.known_findings
    coverage = None
    before = gate.coverage_before
    if lines:
        base = plan.base or (baseline.commit if baseline else None)
        coverage = summarise(lines, before, _changed_lines(project, base, lines))
        if not before and baseline and (red := baseline.coverage):
            coverage = replace(coverage, before=red.files, before_is_red=True)
    gate = dataclasses.replace(gate, coverage=coverage)
    verdict = judge(plan, results, gate)
    report = Report.of(
        verdict,
        project=project.name,
        commit=plan.commit,
        tier=plan.tier,
        left_out=plan.left_out,
        dropped=_dropped(project, plan.tier),
        why=plan.why,
        failed_before=failed_in(baseline.results, verdict.results) if baseline else None,
        coverage=coverage,
        last_green_coverage=None if coverage else before,
        known_findings=known,
        untested=find_untested(project, verdict.results, untaken),
    )
    return report, lines


def _dropped(project: Project, tier: str) -> dict[str, list[str]]:
    tiers = project.matrix.tiers
    found: dict[str, list[str]] = {}
    for cell in tiers.members(tier) if tier in tiers.names else ():
        if cell.obstacle and not cell.exclusion:
            found.setdefault(str(cell.obstacle), []).append(cell.id)
    return found


def gate_for(project: Project, plan: StoredPlan, baseline: Report | None) -> Gate:
    """Make a gate with the project's thresholds, and with what the baseline knows."""
    repository = project.repository
    limits = project.config.report
    has_history = repository and (repository.commit("HEAD^") or repository.is_shallow())
    return Gate(
        commit=project.commit,
        vanished=list(project.matrix.tiers.vanished()),
        thresholds=limits,
        known_findings=baseline.findings_to_keep if baseline else None,
        coverage_before=baseline.coverage_to_keep if baseline else None,
        expects_coverage=limits.limits_coverage and _expects_coverage(project, plan),
        is_first_commit=bool(repository and not has_history),
    )


def _expects_coverage(project: Project, plan: StoredPlan) -> bool:
    measured = {cell.id for cell in project.matrix.tiers.all_cells() if cell.raw_settings.coverage}
    return any(run.cell in measured for run in plan.runs) and not (plan.why or plan.left_out)


def unscanned(folder: Path, plan: StoredPlan) -> list[Result]:
    """List the passed runs that compiled, and did not find out which branches that took."""
    results, _, untaken = _gather(folder, plan)
    return [r for r in results if r.status == "passed" and untaken.get(r.id, {}) is None]


def edits_after_runs(project: Project, plan: StoredPlan, outputs: Iterable[Path]) -> list[str]:
    """List the files that changed since the plan was run, if it was run in this checkout."""
    local = project.output / PLAN_FILE
    if local.exists() and (last := read_plan(local)).id == plan.id:
        plan = last
    return [] if plan.uncommitted is None else edited_since(project, plan.uncommitted, outputs)


def _gather(
    folder: Path, plan: StoredPlan
) -> tuple[list[Result], Lines, dict[RunId, Untaken | None]]:
    """Read the plan's results under a folder, with their coverage and their untaken branches."""
    results = []
    untaken: dict[RunId, Untaken | None] = {}
    covered: list[tuple[Result, Lines]] = []
    for path in _result_files(folder):
        if not ((result := read_result(path)) and plan.owns(result)):
            continue
        files = RunFiles(path.parent.parent, result.id)
        if files.coverage.exists():
            covered.append((result, msgspec.json.decode(files.coverage.read_bytes(), type=Lines)))
        elif result.measures_coverage and result.status == "passed":
            continue  # half a result counts as none
        if files.branches.exists():
            untaken[result.id] = msgspec.json.decode(
                files.branches.read_bytes(), type=Untaken | None
            )
        log = str(files.log) if files.log.exists() else None
        results.append(replace(result, log=log))
    latest = {each.id: each.attempt for each in sorted(results, key=lambda each: each.attempt)}
    lines = merge_lines(own for each, own in covered if each.attempt == latest[each.id])
    return results, lines, untaken


def _result_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            n for n in folders if n not in _NOT_RESULTS and not n.endswith(".artifacts")
        )
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(".json"))


def read_baseline(project: Project, path: Path) -> Report:
    """Read a results.json, the folder that holds one, or a copy of .pipelines/."""
    if (path / PLAN_FILE).exists():
        plan = read_plan(path / PLAN_FILE)
        return assemble(project, plan, path, gate=Gate(commit=plan.commit))[0]
    if path.is_dir() and not (path / REPORT_FILE).exists():
        fix = "Name a results.json from `report`, or a copy of .pipelines/."
        raise InputError(f"{path} holds no results", fix)
    return read_stored(path / REPORT_FILE if path.is_dir() else path, Report, "report")


def write_files(report: Report, lines: Lines, commands: Commands, folder: Path) -> list[Path]:
    contents = {
        REPORT_FILE: encode(report),
        "report.md": render_markdown(report, commands).encode(errors="replace"),
        "report.html": render_html(report, commands).encode(errors="replace"),
        "junit.xml": render_junit(report),
        "findings.sarif": render_sarif(report),
        **({"coverage.xml": cobertura(lines)} if lines else {}),
    }
    (folder / "coverage.xml").unlink(missing_ok=True)
    for name, content in contents.items():
        write_whole(folder / name, content)
    return [folder / name for name in contents]


def _changed_lines(project: Project, base: str | None, lines: Lines) -> dict[str, list[int]] | None:
    repository = project.repository
    if not (repository and base and repository.commit(base)):
        return None
    try:
        return changed_lines(
            repository.root, repository.ask("merge-base", base, "HEAD") or base, lines
        )
    except GitError:
        return None
