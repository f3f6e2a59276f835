"""Stored results held against their plan. Whatever cannot be shown to have passed is red."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from pipelines.config.model import Thresholds
from pipelines.errors import ExitStatus
from pipelines.matrix.plan import RunId, describe
from pipelines.results.coverage import Coverage, Lines, merge_lines
from pipelines.results.files import RunFiles, read_result
from pipelines.results.plans import PlannedRun, StoredPlan
from pipelines.results.result import Result, exit_status
from pipelines.support.text import count, listing

_SEVERITY = ("passed", "skipped", "error", "failed")


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """All that any view shows. Stored as results.json, it is also a later run's baseline."""

    version: int = 1
    project: str = ""
    commit: str | None = None
    tier: str = ""
    results: list[Result]
    missing: list[PlannedRun] = []
    left_out: list[PlannedRun] = []
    why: dict[str, str] = {}
    objections: list[str] = []
    """Reasons for a red gate other than the results themselves."""
    failed_before: list[PlannedRun] | None = None
    """Those of these runs that failed in the baseline; None without one."""
    coverage: Coverage | None = None

    @property
    def status(self) -> ExitStatus:
        return ExitStatus.FAILED if self.objections else exit_status(self.results)

    def standing(self, results: Iterable[Result]) -> Literal["", "new", "already failing"]:
        """Of failures, taken together."""
        if self.failed_before is None:
            return ""
        before = {run.id for run in self.failed_before}
        return "already failing" if all(each.id in before for each in results) else "new"

    def fixed(self) -> list[Result]:
        before = {run.id for run in self.failed_before or ()}
        return [each for each in self.results if each.status == "passed" and each.id in before]


def gather(folder: Path, plan: StoredPlan) -> tuple[list[Result], Lines]:
    """The plan's results under a folder, and their coverage. Of two for one run, the worse."""
    found: dict[RunId, Result] = {}
    covered = []
    for path in _result_files(folder):
        result = read_result(path)
        if not result or (result.plan, result.commit) != (plan.id, plan.commit):
            continue
        files = RunFiles(path.parent.parent, result.id)
        result = msgspec.structs.replace(result, log=str(files.log) if files.log.exists() else None)
        other = found.get(result.id, result)
        found[result.id] = max(result, other, key=lambda each: _SEVERITY.index(each.status))
        if files.coverage.exists():
            covered.append(msgspec.json.decode(files.coverage.read_bytes(), type=Lines))
    return [found[run.id] for run in plan.runs if run.id in found], merge_lines(covered)


def _result_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(n for n in folders if n != "install" and not n.endswith(".artifacts"))
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(".json"))


def failed_in(baseline: Sequence[Result], results: Sequence[Result]) -> list[PlannedRun]:
    """A run that failed for another kind of cause before has a new failure now."""
    failed = {each.id: each for each in baseline if each.status == "failed"}

    def same(now: Result) -> bool:
        before = failed[now.id]
        return not (now.cause and before.cause) or now.cause.category == before.cause.category

    same_runs = (each for each in results if each.id in failed and same(each))
    return [PlannedRun(job=each.job, cell=each.cell, variant=each.variant) for each in same_runs]


def objections(
    missing: Sequence[PlannedRun],
    upstream: Mapping[str, str],
    coverage: Coverage | None,
    thresholds: Thresholds,
) -> Iterator[str]:
    """A skipped job is judged by its missing results, so an empty plan stays green."""
    if missing:
        names = listing((describe(run.id) for run in missing), 3)
        yield f"{count(len(missing), 'planned run')} left no result: {names}"
    for job, ending in upstream.items():
        if ending not in ("success", "skipped"):
            yield f"the {job} job ended as: {ending}"
    if coverage:
        yield from _under_thresholds(coverage, thresholds)


def _under_thresholds(coverage: Coverage, thresholds: Thresholds) -> Iterator[str]:
    total, before, changed = coverage.total, coverage.total_before, coverage.changed
    if (least := thresholds.min_coverage) is not None and total.hundredths < least:
        yield f"coverage is {total}, under min-coverage of {least / 100:g}%"
    most = thresholds.max_coverage_drop
    if most is not None and before and before.hundredths - total.hundredths > most:
        yield f"coverage fell from {before} to {total}, past max-coverage-drop of {most / 100:g}%"
    least = thresholds.min_changed_coverage
    if least is not None and changed and changed.lines and changed.hundredths < least:
        yield f"{changed} of changed lines ran, under min-changed-coverage of {least / 100:g}%"
