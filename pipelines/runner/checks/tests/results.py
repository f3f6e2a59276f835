"""Gathers a command's test results from all that it left, and checks that tests really ran."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.errors import RunFailure
from pipelines.results.result import TestCounts
from pipelines.runner.checks.tests.cases import (
    MESONS_JUNIT,
    ReadCase,
    idle_tests,
    junit_files,
    one_for_each_name,
    read_junit,
    read_trs,
)
from pipelines.runner.checks.tests.counts import (
    TestCounter,
    counts_of,
    objection_to,
    require_chosen_tests,
    require_tests,
    used_a_program,
)
from pipelines.runner.sites.cell.protocol import JobReport
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.spec.model import RunSpec
from pipelines.support.text import comma_separated

_NAMES_JUNIT_FILE = re.compile(r"\$\{?PIPELINES_JUNIT\b")


@dataclass(frozen=True, kw_only=True)
class TestResults:
    """What is known of the tests that one command ran."""

    __test__ = False

    counter: TestCounter
    cases: Sequence[ReadCase] = ()
    counts: TestCounts | None = None
    empty_files: Sequence[str] = ()
    """The names of the JUnit files that list no test."""
    objection: RunFailure | None = None
    """What these results hold against an exit status of 0."""


def read_test_results(
    spec: RunSpec, report: JobReport, output: CommandOutput, artifacts: Path
) -> TestResults:
    """Read JUnit files and Automake's files, or else the lines that a test runner printed."""
    counter = output.read_with(TestCounter())
    try:
        paths = [*junit_files(report.junit), *junit_files(artifacts)]
        junit = {path: list(read_junit(path)) for path in paths}
    except RunFailure as unreadable:
        counts = None if spec.job.run else counter.counts()
        return TestResults(counter=counter, counts=counts, objection=unreadable)

    from_files = [case for cases in junit.values() for case in cases]
    from_files += read_trs(report.automake_tests)
    cases = one_for_each_name([*(from_files or counter.cases), *idle_tests(report.test_logs)])
    cases = [case.marked_flaky(case.case.name in counter.flaky) for case in cases]
    # Meson writes one whenever it runs. Any other is the command's own account of its tests.
    own_junit = {path: cases for path, cases in junit.items() if path.name != MESONS_JUNIT}

    idle = [case.case.name for case in cases if case.ran_nothing]
    objection: RunFailure | None
    if idle:
        objection = RunFailure(f"{comma_separated(idle)} ran no test", category="test")
    elif not junit and _NAMES_JUNIT_FILE.search(spec.job.run or ""):
        objection = RunFailure("the command wrote no file at $PIPELINES_JUNIT", category="test")
    elif own_junit and not from_files:
        objection = RunFailure("no test ran: the JUnit file has none", category="test")
    else:
        own_cases = [case for cases in own_junit.values() for case in cases]
        objection = objection_to(counts_of(own_cases))
    return TestResults(
        counter=counter,
        cases=cases,
        counts=_counts(spec, counter, cases),
        empty_files=[path.name for path, cases in own_junit.items() if not cases],
        objection=objection,
    )


def _counts(spec: RunSpec, counter: TestCounter, cases: Sequence[ReadCase]) -> TestCounts | None:
    # Automake prints its counts twice when a test has failed.
    has_failed = any(case.case.status == "failed" for case in cases)
    if spec.job.run or has_failed:
        return counts_of(cases)
    return counter.counts() or counts_of(cases)


def require_that_tests_ran(
    spec: RunSpec, results: TestResults, report: JobReport, used_by_build: Sequence[str]
) -> None:
    """Fail a command that exited with 0, though its tests failed or none ran.

    `used_by_build` are scripts such as libtool, whose use proves no test.
    """
    assert spec.cell is not None
    require_chosen_tests(spec, results.cases, report.offered)
    ran_something: bool | None = True
    if not results.cases and report.linked is not None and report.opened is not None:
        linked = [path.removeprefix(f"{spec.cell.folders.root}/") for path in report.linked]
        ran_something = used_a_program(report.opened, linked, used_by_build)
    require_tests(spec, results.counter, ran_something)
    if results.objection:
        raise results.objection
