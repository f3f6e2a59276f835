"""Checks that one part of a split job ran the tests that it was given."""

from collections.abc import Iterator

from pipelines.errors import RunFailure
from pipelines.matrix.jobs import Part
from pipelines.results.deals import cases_of
from pipelines.results.result import Share
from pipelines.runner.checks.evidence import Evidence, left_out
from pipelines.runner.checks.tests.results import TestResults
from pipelines.runner.sites.cell.protocol import JobReport
from pipelines.support.text import comma_separated, count, digest

_MOST_NAMED = 3


def share_in(report: JobReport, part: Part) -> Share:
    """Read which tests a part has listed, and which of them it took."""
    listed = sorted(set(report.offered))
    return Share(
        whole=part.whole,
        number=part.number,
        parts=part.of,
        tests=tuple(sorted(set(report.dealt))),
        all_tests=digest(listed),
        total=len(listed),
    )


def require_that_share_ran(
    share: Share, results: TestResults, *, must_record: bool
) -> Iterator[Evidence]:
    """Fail a part that exited with 0, if it listed no test, or one failed or did not run.

    Only a command of the user's own may leave no record of its tests.
    """
    if not share.total:
        fix = (
            "With split, run is a GoogleTest program, or reads $PIPELINES_TESTS and has list-tests."
        )
        raise RunFailure("the job listed no tests to split", fix, category="test")
    if results.counts and results.counts.failed:
        failed = count(results.counts.failed, "test")
        raise results.objection or RunFailure(f"{failed} failed, though the command exited with 0")
    if not share.tests:
        return
    if not results.cases:
        if results.objection:
            raise results.objection
        if not must_record:
            yield left_out("the command wrote no results to show that they ran", share.tests)
            return
    cases = cases_of(share.tests, [test.case for test in results.cases])
    absent = [name for name, found in cases.items() if not found]
    if absent:
        cause = f"this part was given {comma_separated(absent, _MOST_NAMED)}, which did not run"
        raise RunFailure(cause, category="test")
