"""The data of a report: a verdict, with coverage, findings and a comparison with a baseline."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import msgspec

from pipelines.matrix.plan import RunId
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.findings import KnownFindings, MergedFinding, known_from, merge_findings
from pipelines.results.plans import PlannedRun
from pipelines.results.result import Result
from pipelines.results.untested import Untested
from pipelines.results.verdict import Verdict

BaselineStatus = Literal["", "new", "already failing"]
"""How a failure compares with the baseline. Empty if there is no baseline."""


class Report(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The data behind every view of results. Stored as results.json, it is a later baseline."""

    version: int = 1
    project: str = ""
    commit: str | None = None
    tier: str = ""
    results: list[Result]
    missing: list[PlannedRun] = []
    """Planned runs that left no result."""
    left_out: list[PlannedRun] = []
    """Runs that need a runner or a secret that this pull request does not get."""
    dropped: dict[str, list[str]] = {}
    """For each reason, the tier's cells that could not be made."""
    why: dict[str, str] = {}
    """Under --since: for each job, why it runs or does not."""
    objections: list[str] = []
    """Reasons for a red verdict other than the results themselves."""
    unjudged: list[str] = []
    """Thresholds that have nothing to apply to, each with the reason."""
    failed_before: list[PlannedRun] | None = None
    """The runs and tests of this report that failed in the baseline. None without a baseline."""
    coverage: Coverage | None = None
    last_green_coverage: dict[str, Totals] | None = None
    """The baseline's coverage, carried forward when these results measured none."""
    known_findings: KnownFindings | None = None
    """The fingerprints of the baseline's findings."""
    untested: Untested | None = None

    @classmethod
    def of(cls, verdict: Verdict, **details: Any) -> Self:
        """Make a report from a verdict. `details` are the remaining fields."""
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
        """The coverage that later runs are compared with. A red run must not lower it."""
        coverage = self.coverage
        if coverage and self.verdict.passed:
            return coverage.files
        if coverage and not coverage.before_is_red:
            return coverage.before
        return self.last_green_coverage

    @property
    def findings(self) -> list[MergedFinding]:
        return merge_findings(self.results, self.known_findings)

    @property
    def findings_to_keep(self) -> KnownFindings:
        """The findings that later runs are compared with.

        A red run only adds jobs that the baseline lacks, so that it cannot make a new finding old.
        """
        current = known_from(self.results)
        baseline = self.known_findings or {}
        if self.verdict.passed:
            return baseline | current
        return current | baseline

    def compare_with_baseline(
        self, results: Iterable[Result], tests: Sequence[str] = ()
    ) -> BaselineStatus:
        """Say whether the failure of some runs is new, or with `tests`, that of those tests.

        A failure is "already failing" only if the baseline has it in every one of the runs.
        """
        if self.failed_before is None:
            return ""
        failing: set[tuple[RunId, str | None]] = set()
        for result in results:
            if tests:
                failing.update((result.id, test or None) for test in tests)
            else:
                failing.add((result.id, None))
        return "already failing" if failing <= self._baseline_failures else "new"

    @cached_property
    def _baseline_failures(self) -> set[tuple[RunId, str | None]]:
        """`failed_before` as pairs of a run and a test. The test is None for the run itself."""
        return {(run.id, run.test) for run in self.failed_before or ()}

    def fixed(self) -> list[Result]:
        """List the runs that failed in the baseline and pass now."""
        failed_ids = {run.id for run in self.failed_before or ()}
        passed = [result for result in self.results if result.status == "passed"]
        return [result for result in passed if result.id in failed_ids]

    def fixed_tests(self) -> list[str]:
        """List the tests that pass again in runs that still fail."""
        fixed = set()
        for result in self.results:
            if result.status != "failed":
                continue
            for test in result.tests_that("passed"):
                if (result.id, test) in self._baseline_failures:
                    fixed.add(test)
        return sorted(fixed)


def failed_in(baseline: Sequence[Result], results: Sequence[Result]) -> list[PlannedRun]:
    """List the runs among `results`, and their tests, that failed in the baseline.

    A run that now fails with another category of cause is not listed, though its tests are.
    """
    baseline_failures = {result.id: result for result in baseline if result.status == "failed"}
    failed_before = []
    for now in results:
        before = baseline_failures.get(now.id)
        if before is None:
            continue
        run = PlannedRun.of(now.id)
        tests = before.tests_that("failed")
        has_new_cause = now.cause and before.cause and now.cause.category != before.cause.category
        if not has_new_cause:
            failed_before.append(run)
            if not before.cases:
                # A baseline that does not name its tests may have failed in any of them.
                tests = now.tests_that("failed")
        failed_before += [msgspec.structs.replace(run, test=test) for test in tests]
    return failed_before
