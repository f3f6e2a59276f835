"""A report: a verdict with all that the views show beside it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import msgspec

from pipelines.matrix.plan import RunId
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.findings import Known, Merged, known_from, merge_findings
from pipelines.results.plans import PlannedRun
from pipelines.results.result import Result
from pipelines.results.untested import Untested
from pipelines.results.verdict import Verdict


class Report(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """All that any view shows. Stored as results.json, it is also a later run's baseline."""

    version: int = 1
    project: str = ""
    commit: str | None = None
    tier: str = ""
    results: list[Result]
    missing: list[PlannedRun] = []
    left_out: list[PlannedRun] = []
    dropped: dict[str, list[str]] = {}
    """For each reason, the tier's cells that could not be made."""
    why: dict[str, str] = {}
    objections: list[str] = []
    unjudged: list[str] = []
    failed_before: list[PlannedRun] | None = None
    """Those of these runs, and of their tests, that failed in the baseline; None without one."""
    coverage: Coverage | None = None
    last_green_coverage: dict[str, Totals] | None = None
    """The baseline's, where these results have no `coverage` to keep it in."""
    known_findings: Known | None = None
    """The baseline's."""
    untested: Untested | None = None

    @classmethod
    def of(cls, verdict: Verdict, **details: Any) -> Self:
        return cls(
            results=list(verdict.results),
            missing=list(verdict.missing),
            objections=list(verdict.objections),
            unjudged=list(verdict.unjudged),
            **details,
        )

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.results, self.missing, self.objections, self.unjudged)

    @property
    def coverage_to_keep(self) -> dict[str, Totals] | None:
        """What later coverage is held against. A red run must not lower it."""
        if self.coverage and self.verdict.passed:
            return self.coverage.files
        own = self.coverage
        return own.before if own and not own.before_is_red else self.last_green_coverage

    @property
    def findings(self) -> list[Merged]:
        return merge_findings(self.results, self.known_findings)

    @property
    def findings_to_keep(self) -> Known:
        """What later findings are held against. A red run must not make a new one old."""
        own = known_from(self.results)
        before = self.known_findings or {}
        return before | own if self.verdict.passed else own | before

    def compare_with_baseline(
        self, results: Iterable[Result], tests: Sequence[str] = ()
    ) -> Literal["", "new", "already failing"]:
        """Say whether the failure of some runs, or of these tests of theirs, is new."""
        if self.failed_before is None:
            return ""
        now = {(each.id, test or None) for each in results for test in tests or [""]}
        return "already failing" if now <= self._failed_before else "new"

    @cached_property
    def _failed_before(self) -> set[tuple[RunId, str | None]]:
        return {(run.id, run.test) for run in self.failed_before or ()}

    def fixed(self) -> list[Result]:
        before = {run.id for run in self.failed_before or ()}
        return [each for each in self.results if each.status == "passed" and each.id in before]

    def fixed_tests(self) -> list[str]:
        """List the tests that pass again in runs that still fail."""
        before = self._failed_before
        failed = (each for each in self.results if each.status == "failed")
        return sorted({t for r in failed for t in r.tests_that("passed") if (r.id, t) in before})


def failed_in(baseline: Sequence[Result], results: Sequence[Result]) -> list[PlannedRun]:
    """List the tests that failed in the baseline, and the runs, unless the kind of cause is new."""
    failed = {each.id: each for each in baseline if each.status == "failed"}
    found = []
    for now in (each for each in results if each.id in failed):
        before = failed[now.id]
        run = PlannedRun.of(now.id)
        if not (now.cause and before.cause) or now.cause.category == before.cause.category:
            found.append(run)
        # A baseline that does not name its tests may have failed in any of them.
        tests = before.tests_that("failed")
        if not before.cases and run in found:
            tests = now.tests_that("failed")
        found += [msgspec.structs.replace(run, test=test) for test in tests]
    return found
