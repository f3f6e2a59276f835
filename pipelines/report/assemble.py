"""From a folder of stored results to a report, and from a report to its files."""

from collections.abc import Mapping
from pathlib import Path

from pipelines.errors import InputError
from pipelines.git import GitError
from pipelines.project.project import Project
from pipelines.report.commands import Commands
from pipelines.report.html import render_html
from pipelines.report.junit import render_junit
from pipelines.report.markdown import render_markdown
from pipelines.results.cobertura import cobertura
from pipelines.results.coverage import Lines, summarise
from pipelines.results.files import encode, read_stored
from pipelines.results.gate import Report, failed_in, gather, objections
from pipelines.results.plans import PLAN_FILE, StoredPlan, read_plan
from pipelines.support.files import write_whole

REPORT_FILE = "results.json"


def assemble(
    project: Project,
    plan: StoredPlan,
    folder: Path,
    baseline: Report | None,
    upstream: Mapping[str, str],
) -> tuple[Report, Lines]:
    results, lines = gather(folder, plan)
    present = {result.id for result in results}
    missing = [run for run in plan.runs if run.id not in present]
    coverage = None
    if lines:
        before = baseline.coverage.files if baseline and baseline.coverage else None
        base = plan.base or (baseline.commit if baseline else None)
        coverage = summarise(lines, before, _changed_lines(project, base))
    report = Report(
        project=project.name,
        commit=plan.commit,
        tier=plan.tier,
        results=results,
        missing=missing,
        left_out=plan.left_out,
        why=plan.why,
        objections=list(objections(missing, upstream, coverage, project.config.report)),
        failed_before=failed_in(baseline.results, results) if baseline else None,
        coverage=coverage,
    )
    return report, lines


def read_baseline(project: Project, path: Path) -> Report:
    """A results.json, the folder that holds one, or a copy of .pipelines/."""
    if (path / PLAN_FILE).exists():
        return assemble(project, read_plan(path / PLAN_FILE), path, None, {})[0]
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
        **({"coverage.xml": cobertura(lines)} if lines else {}),
    }
    (folder / "coverage.xml").unlink(missing_ok=True)
    for name, content in contents.items():
        write_whole(folder / name, content)
    return [folder / name for name in contents]


def _changed_lines(project: Project, base: str | None) -> dict[str, list[int]] | None:
    repository = project.repository
    if not (repository and base and repository.commit(base)):
        return None
    try:
        return repository.changed_lines(repository.ask("merge-base", base, "HEAD") or base)
    except GitError:
        return None
