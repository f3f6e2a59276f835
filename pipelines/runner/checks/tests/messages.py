"""Reads the fixed messages that test runners print.

A test's own output is in the same log, and may say anything. So these messages can name tests, and
can fail a run, but they are never the proof that a test ran.
"""

import re

from pipelines.results.result import CaseStatus
from pipelines.runner.checks.tests.cases import RAN_NO_TEST, ReadCase, read_case
from pipelines.support.text import printable

_STATUS_OF_WORD: dict[bytes, CaseStatus] = {
    b"Passed": "passed",
    b"PASS": "passed",
    b"XFAIL": "passed",
    b"Skipped": "skipped",
    b"SKIP": "skipped",
    b"Not Run (Disabled)": "skipped",
}
# "1/2 Test #1: parser ...........   Passed    0.01 sec"
_CTEST_LINE = re.compile(
    rb"^ *(?:\d+/\d+ +)?Test +#(\d+): (.*?) \.*(?: {3}|\*\*\*)"
    rb"(Passed|Skipped|Not Run \(Disabled\)|[A-Z]).* ([\d.]+) sec",
    re.MULTILINE,
)
# Automake's serial harness writes no file. It prints "PASS: parser" for each test, and then a
# banner under a rule: "All 3 tests passed" or "1 of 3 tests failed".
_SERIAL_AUTOMAKE = re.compile(
    rb"^(?P<word>PASS|XFAIL|SKIP|FAIL|XPASS): (?P<name>\S+)$"
    rb"|^(?:All )?(?P<successes>\d+) tests? (?:passed|behaved as expected \(.*\))$"
    rb"|^\d+ of \d+ tests? (?P<failed>failed|did not behave as expected \(.*\))$",
    re.MULTILINE,
)
_NO_TESTS_FOUND = re.compile(
    rb"^(?:No tests were found!"  # CTest
    rb"|No (?:suitable )?tests defined\."  # Meson
    rb"|Result: NOTESTS"  # Perl's prove
    rb"|Ran 0 tests in [\d.]+s)",  # Python's unittest
    re.MULTILINE,
)
_MAKE_DID_NOTHING = re.compile(
    rb"^make: (?:Nothing to be done for .(?:check|test).\.|.(?:check|test). is up to date)",
    re.MULTILINE,
)


class RunnerMessages:
    """Reads a command's output, and keeps what test runners have said in it."""

    def __init__(self, *, may_be_automake: bool) -> None:
        self.found_no_tests = False
        self.make_did_nothing = False
        """Whether make had nothing to do for `check` or for `test`."""
        self.idle_line: str | None = None
        """The line in which a test program said that it ran no test."""
        self.flaky: set[str] = set()
        """The tests that CTest repeated until they passed."""
        self._may_be_automake = may_be_automake
        self._ctest_cases: dict[tuple[bytes, bytes], ReadCase] = {}
        self._automake_cases: list[ReadCase] = []
        self._awaiting_banner: list[ReadCase] = []

    @property
    def cases(self) -> list[ReadCase]:
        """The tests that the log names, for a runner that has written no file of its results."""
        return [*self._ctest_cases.values(), *self._automake_cases]

    def __call__(self, lines: bytes) -> None:
        self._read_ctest(lines)
        if self._may_be_automake:
            self._read_serial_automake(lines)
        self.found_no_tests |= bool(_NO_TESTS_FOUND.search(lines))
        self.make_did_nothing |= bool(_MAKE_DID_NOTHING.search(lines))
        idle_line = RAN_NO_TEST.search(lines.decode(errors="replace"))
        if idle_line:
            self.idle_line = idle_line[0]

    def _read_ctest(self, lines: bytes) -> None:
        for number, name, word, seconds in _CTEST_LINE.findall(lines):
            status = _STATUS_OF_WORD.get(word, "failed")
            now = read_case(printable(name), status, float(seconds), "")
            before = self._ctest_cases.get((number, name))
            if before and before.case.status == "failed" and status == "passed":
                self.flaky.add(now.case.name)
            self._ctest_cases[number, name] = now

    def _read_serial_automake(self, lines: bytes) -> None:
        """Take the lines before each banner for tests, unless the banner says otherwise."""
        for line in _SERIAL_AUTOMAKE.finditer(lines):
            if line["word"]:
                status = _STATUS_OF_WORD.get(line["word"], "failed")
                self._awaiting_banner.append(read_case(printable(line["name"]), status, 0, ""))
                continue
            possible = ["skipped"]
            if line["failed"]:
                possible += ["passed", "failed"]
            elif int(line["successes"]):
                possible += ["passed"]
            for test in self._awaiting_banner:
                if test.case.status in possible:
                    self._automake_cases.append(test)
            self._awaiting_banner = []
