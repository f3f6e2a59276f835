"""Tells whether tests ran: by the counts that their runner prints, or else by the files opened."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from pipelines.errors import MachineError, RunFailure
from pipelines.results.result import CaseStatus, TestCounts
from pipelines.runner.checks.tests.cases import RAN_NO_TEST, ReadCase, read_case
from pipelines.runner.reuse.reads import is_code
from pipelines.runner.sites.cell.protocol import OpenedFiles
from pipelines.runner.spec.model import RunSpec
from pipelines.support.text import comma_separated, count, printable, suggest

_WORDS_FOR_PASSED = (b"PASS", b"XFAIL", b"Ok", b"Passed", b"Expected Fail")
_WORDS_FOR_SKIPPED = (b"SKIP", b"Skipped", b"Not Run (Disabled)")

# Automake's "# PASS:  12" or Meson's "Ok:   12", which may be in colour
_SUMMARY_LINE = re.compile(
    rb"^(?:\x1b\[[0-9;]*m)*(?:# (PASS|XFAIL|SKIP|FAIL|XPASS|ERROR)"
    rb"|(Ok|Expected Fail|Fail|Unexpected Pass|Skipped|Timeout)): +(\d+)(?:\x1b\[m)? *\r?$",
    re.MULTILINE,
)
# "1/2 Test #1: parser ...........   Passed    0.01 sec"
_CTEST_LINE = re.compile(
    rb"^ *(?:\d+/\d+ +)?Test +#(\d+): (.*?) \.*(?: {3}|\*\*\*)"
    rb"(Passed|Skipped|Not Run \(Disabled\)|[A-Z]).* ([\d.]+) sec",
    re.MULTILINE,
)
# "PASS: parser", which is all that Automake's serial harness says of a test
_AUTOMAKE_LINE = re.compile(rb"^(PASS|XFAIL|SKIP|FAIL|XPASS): (\S+)", re.MULTILINE)
# "All 12 tests were successful"
_AUTOTEST_SUMMARY = re.compile(rb"^(?:All )?(\d+) tests? (?:was|were) successful", re.MULTILINE)
# "make: Nothing to be done for 'check'.", and what CTest and Meson say in its place
_NO_TESTS_FOUND = re.compile(
    rb"^(?:make: (?:Nothing to be done for .(?:check|test).\.|.(?:check|test). is up to date)"
    rb"|make: No check or test rule|No tests were found!|No (?:suitable )?tests defined\.)",
    re.MULTILINE,
)
# ".so" or ".so.1.2"
_LIBRARY_ENDING = re.compile(r"\.so(\.\d+)*$")
_SCRIPT_ENDING = re.compile(r"\.(sh|bash|bats|py|pl|t|rb|tcl|exp|lua|js)$")


class TestCounter:
    """A log watcher that adds up what Automake, Autotest, CTest and Meson say of their tests."""

    __test__ = False  # keeps pytest from collecting the class

    def __init__(self) -> None:
        self._summary_counts: Counter[str] = Counter()
        self._ctest_cases: dict[tuple[bytes, bytes], ReadCase] = {}
        """The last try of each test, by its number and its name."""
        self._automake_cases: list[ReadCase] = []
        self.found_none = False
        """Whether the runner said that it has no tests."""
        self.idle: str | None = None
        """The line in which a test program said that it ran no test."""
        self.flaky: set[str] = set()
        """The tests that CTest repeated until they passed."""

    def __call__(self, lines: bytes) -> None:
        for automake_word, meson_word, number in _SUMMARY_LINE.findall(lines):
            self._summary_counts[_status_of(automake_word or meson_word)] += int(number)
        for number in _AUTOTEST_SUMMARY.findall(lines):
            self._summary_counts["passed"] += int(number)

        for number, name, word, seconds in _CTEST_LINE.findall(lines):
            now = read_case(printable(name), _status_of(word), float(seconds), "")
            before = self._ctest_cases.get((number, name))
            if before and before.case.status == "failed" and now.case.status == "passed":
                self.flaky.add(now.case.name)
            self._ctest_cases[number, name] = now
        for word, name in _AUTOMAKE_LINE.findall(lines):
            self._automake_cases.append(read_case(printable(name), _status_of(word), 0, ""))

        if _NO_TESTS_FOUND.search(lines):
            self.found_none = True
        idle_line = RAN_NO_TEST.search(lines.decode(errors="replace"))
        if idle_line:
            self.idle = idle_line[0]

    @property
    def cases(self) -> list[ReadCase]:
        """The tests that the log names, for a runner that writes no file of its results."""
        return [*self._ctest_cases.values(), *self._automake_cases]

    def counts(self) -> TestCounts | None:
        """Count the tests by their status, or return None if the log tells of none."""
        totals = self._summary_counts + _count_by_status(self._ctest_cases.values())
        if totals:
            return TestCounts(**totals)
        # Automake's lines for single tests come last, since its summary counts the same tests.
        return counts_of(self._automake_cases)


def _status_of(word: bytes) -> CaseStatus:
    """Translate a runner's word for how a test ended. An unknown word is a failure."""
    if word in _WORDS_FOR_PASSED:
        return "passed"
    if word in _WORDS_FOR_SKIPPED:
        return "skipped"
    return "failed"


def _count_by_status(cases: Iterable[ReadCase]) -> Counter[str]:
    return Counter(test.case.status for test in cases)


def counts_of(cases: Sequence[ReadCase]) -> TestCounts | None:
    """Count tests by their status, or return None if there are none."""
    return TestCounts(**_count_by_status(cases)) if cases else None


def require_chosen_tests(spec: RunSpec, cases: Sequence[ReadCase], offered: Sequence[str]) -> None:
    """Raise RunFailure if --test matched none of the tests that the build system `offered`."""
    if spec.only_tests and not cases and not spec.job.run:
        cause = f"no test matches {comma_separated(spec.only_tests)}"
        fix = suggest(spec.only_tests[0], offered, "Tests")
        raise RunFailure(cause, fix, category="test")


def require_tests(spec: RunSpec, counter: TestCounter, ran: bool | None) -> None:
    """Fail a command that exited with 0 though no test ran.

    `ran` says whether anything other than the log shows that a test ran. It is None if unknown.
    """
    if counter.idle and not spec.only_tests:
        raise RunFailure(f"a test program ran no test: {counter.idle}", category="test")

    counts = counter.counts()
    if counts is None and spec.cell and (counter.found_none or ran is False):
        if spec.job.run:
            raise RunFailure("the command found no tests", category="test")
        fix = "Register tests with the build system, or give the job a command with run."
        raise RunFailure(f"{spec.cell.system.name} found no tests", fix, category="test")
    if counts is None and ran is None:
        cause = "the command printed no count of tests, and its programs could not all be watched"
        raise MachineError(cause, "Raise fs.inotify.max_user_watches, or give the job a run.")

    objection = objection_to(counts)
    if objection and not spec.job.run:
        raise objection


def objection_to(tests: TestCounts | None) -> RunFailure | None:
    """Return the error for a command that exited with 0, if a test failed or none passed."""
    if tests and tests.failed:
        return RunFailure(f"{count(tests.failed, 'test')} failed, though the command exited with 0")
    if tests and not tests.passed:
        return RunFailure(f"no test ran: all {tests.skipped} were skipped", category="test")
    return None


def runnable(opened: OpenedFiles) -> list[str]:
    """List the programs and scripts that were opened."""
    programs = {path for path in opened.programs if not is_code(path)}
    scripts = {path for path in opened.files if _SCRIPT_ENDING.search(path)}
    return sorted(programs | scripts)


def programs_among(opened: OpenedFiles) -> list[str]:
    """List the executable files that were opened, without the shared libraries."""
    return [path for path in opened.programs if not _LIBRARY_ENDING.search(path)]


def used_a_program(
    opened: OpenedFiles, linked: Collection[str], used_by_build: Collection[str]
) -> bool | None:
    """Say whether a command ran a program or a script, or loaded a library. None if unknown.

    A script that the build used too, such as libtool, is no test. Nor is a program that was only
    `linked`, or a library that it may have been linked with.
    """
    if opened.used_a_new_program:
        return True
    if opened.unwatched:
        # Only the programs were seen to be opened. The other files merely may have been.
        seen = replace(opened, files=opened.programs, unwatched=0)
        return True if used_a_program(seen, linked, used_by_build) else None

    libraries = {path for path in opened.files if _LIBRARY_ENDING.search(path)}
    used = set(runnable(opened))
    if linked:
        used -= libraries
        used -= set(linked)
    else:
        used |= libraries
    return bool(_without_top_folders(used) - _without_top_folders(used_by_build))


def _without_top_folders(paths: Iterable[str]) -> set[str]:
    """Drop src/ or build/ from each path, so that a file and its copy count as one."""
    return {path.partition("/")[2] for path in paths}
