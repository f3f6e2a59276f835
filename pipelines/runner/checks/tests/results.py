"""Gathers a command's test results from all that it left, and checks that tests really ran.

That tests ran is proven by a test runner's own files, or else by the observer. The log proves
nothing, since a test may print what it likes.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.errors import MachineError, RunFailure
from pipelines.results.result import TestCounts
from pipelines.runner.checks.tests.cases import (
    MESONS_JUNIT,
    TEST_HEADING,
    ReadCase,
    idle_tests,
    junit_files,
    one_for_each_name,
    read_junit,
    read_trs,
)
from pipelines.runner.checks.tests.messages import RunnerMessages
from pipelines.runner.checks.tests.programs import used_a_program
from pipelines.runner.sites.cell.protocol import JobReport
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.spec.model import RunSpec
from pipelines.support.text import comma_separated, count, suggest

_NAMES_JUNIT_FILE = re.compile(r"\$\{?PIPELINES_JUNIT\b")
# "All 12 tests were successful." or "2 tests were skipped.", in Autotest's testsuite.log
_AUTOTEST_COUNT = re.compile(
    r"^(?:All )?(\d+) tests? (?:was|were) (successful|skipped)", re.MULTILINE
)


@dataclass(frozen=True, kw_only=True)
class TestResults:
    """What is known of the tests that one command ran."""

    __test__ = False

    messages: RunnerMessages
    cases: Sequence[ReadCase] = ()
    counts: TestCounts | None = None
    is_on_record: bool = False
    """Whether a test runner's own files tell of tests."""
    empty_files: Sequence[str] = ()
    """The names of the JUnit files that list no test."""
    objection: RunFailure | None = None
    """What those files hold against an exit status of 0."""


def read_test_results(
    spec: RunSpec, report: JobReport, output: CommandOutput, artifacts: Path
) -> TestResults:
    """Read the files of JUnit, Automake and Autotest. Failing those, name tests from the log."""
    assert spec.cell is not None
    is_autotools = spec.cell.system.name == "autotools"
    messages = output.read_with(RunnerMessages(may_be_automake=is_autotools))
    try:
        paths = [*junit_files(report.junit), *junit_files(artifacts)]
        junit = {path: list(read_junit(path)) for path in paths}
    except RunFailure as unreadable:
        return TestResults(messages=messages, objection=unreadable)

    from_files = [case for cases in junit.values() for case in cases]
    from_files += read_trs(report.automake_tests)
    cases = one_for_each_name([*(from_files or messages.cases), *idle_tests(report.test_logs)])
    cases = [case.marked_flaky(case.case.name in messages.flaky) for case in cases]
    of_autotest = _autotest_counts(report.test_logs)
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
        objection = _objection_to(_as_counts(_by_status(own_cases)))
    return TestResults(
        messages=messages,
        cases=cases,
        counts=_as_counts(_by_status(cases) + of_autotest),
        is_on_record=bool(from_files or of_autotest or TEST_HEADING.search(report.test_logs)),
        empty_files=[path.name for path, cases in own_junit.items() if not cases],
        objection=objection,
    )


def require_that_tests_ran(
    spec: RunSpec, results: TestResults, report: JobReport, used_by_build: Sequence[str]
) -> None:
    """Fail a command that exited with 0, though its tests failed or none ran.

    `used_by_build` are scripts such as libtool, whose use proves no test.
    """
    messages = results.messages
    if messages.idle_line and not spec.only_tests:
        raise RunFailure(f"a test program ran no test: {messages.idle_line}", category="test")
    if not spec.job.run:
        _require_default_tests(spec, results, report, used_by_build)
    elif messages.found_no_tests or _has_only_idle_make(results, report, used_by_build):
        raise RunFailure("the command found no tests", category="test")
    if results.objection:
        raise results.objection


def _has_only_idle_make(
    results: TestResults, report: JobReport, used_by_build: Sequence[str]
) -> bool:
    """Say whether make had nothing to do and no program ran, unlike in `make test && ./test`."""
    if results.counts or not results.messages.make_did_nothing:
        return False
    return not (report.opened and used_a_program(report.opened, (), used_by_build))


def _require_default_tests(
    spec: RunSpec, results: TestResults, report: JobReport, used_by_build: Sequence[str]
) -> None:
    """Judge the cell's own test step, which must be proven to have run a test."""
    assert spec.cell is not None
    if spec.only_tests and not results.cases:
        cause = f"no test matches {comma_separated(spec.only_tests)}"
        raise RunFailure(
            cause, suggest(spec.only_tests[0], report.offered, "Tests"), category="test"
        )
    objection = _objection_to(results.counts)
    if objection:
        raise results.objection or objection  # the former says more
    if results.is_on_record:
        return

    ran_a_program: bool | None = True  # A job without a build has no programs to watch.
    if report.opened is not None and report.linked is not None:
        linked = [path.removeprefix(f"{spec.cell.folders.root}/") for path in report.linked]
        ran_a_program = used_a_program(report.opened, linked, used_by_build)
    if ran_a_program is False or (results.messages.found_no_tests and not results.counts):
        fix = "Register tests with the build system, or give the job a command with run."
        raise RunFailure(f"{spec.cell.system.name} found no tests", fix, category="test")
    if ran_a_program is None:
        cause = "the command left no record of tests, and its programs could not all be watched"
        fix = "Raise fs.inotify.max_user_watches and max_user_instances, or give the job a run."
        raise MachineError(cause, fix)


def _by_status(cases: Sequence[ReadCase]) -> Counter[str]:
    return Counter(test.case.status for test in cases)


def _autotest_counts(test_logs: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for number, word in _AUTOTEST_COUNT.findall(test_logs):
        counts["passed" if word == "successful" else "skipped"] += int(number)
    return counts


def _as_counts(by_status: Counter[str]) -> TestCounts | None:
    return TestCounts(**by_status) if by_status else None


def _objection_to(tests: TestCounts | None) -> RunFailure | None:
    """Return the error for a command that exited with 0, if a test failed or none passed."""
    if tests and tests.failed:
        return RunFailure(f"{count(tests.failed, 'test')} failed, though the command exited with 0")
    if tests and not tests.passed:
        return RunFailure(f"no test ran: all {tests.skipped} were skipped", category="test")
    return None
