"""Whether tests ran: by the counts that their runner prints, or else by what the command used."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from pipelines.errors import MachineError, RunFailure
from pipelines.results.result import CaseStatus, TestCounts
from pipelines.runner.checks.tests.cases import RAN_NO_TEST, ReadCase, read_case
from pipelines.runner.reuse.reads import is_code
from pipelines.runner.sites.cell.protocol import OpenedFiles
from pipelines.runner.spec.model import RunSpec
from pipelines.support.text import comma_separated, count, printable, suggest

_OUTCOMES: dict[CaseStatus, tuple[bytes, ...]] = {
    "passed": (b"PASS", b"XFAIL", b"Ok", b"Passed", b"Expected Fail"),
    "skipped": (b"SKIP", b"Skipped", b"Not Run (Disabled)"),
}
_SUMMARY = re.compile(  # Automake's and Meson's
    rb"^(?:\x1b\[[0-9;]*m)*(?:# (PASS|XFAIL|SKIP|FAIL|XPASS|ERROR)"
    rb"|(Ok|Expected Fail|Fail|Unexpected Pass|Skipped|Timeout)): +(\d+)(?:\x1b\[m)? *\r?$",
    re.MULTILINE,
)
_CTEST = re.compile(
    rb"^ *(?:\d+/\d+ +)?Test +#(\d+): (.*?) \.*(?: {3}|\*\*\*)"
    rb"(Passed|Skipped|Not Run \(Disabled\)|[A-Z]).* ([\d.]+) sec",
    re.MULTILINE,
)
_ONE_TEST = re.compile(rb"^(PASS|XFAIL|SKIP|FAIL|XPASS): (\S+)", re.MULTILINE)  # serial Automake
_AUTOTEST = re.compile(rb"^(?:All )?(\d+) tests? (?:was|were) successful", re.MULTILINE)
_NO_TESTS = re.compile(
    rb"^(?:make: (?:Nothing to be done for .(?:check|test).\.|.(?:check|test). is up to date)"
    rb"|make: No check or test rule|No tests were found!|No (?:suitable )?tests defined\.)",
    re.MULTILINE,
)
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_SCRIPT = re.compile(r"\.(sh|bash|bats|py|pl|t|rb|tcl|exp|lua|js)$")


class TestCounter:
    """A log watcher that adds up what Automake, Autotest, CTest and Meson say of their tests."""

    __test__ = False

    def __init__(self) -> None:
        self._summed: Counter[str] = Counter()
        self._of_ctest: dict[tuple[bytes, bytes], ReadCase] = {}
        self._of_automake: list[ReadCase] = []
        self.found_none = False
        self.idle: str | None = None
        """The line in which a test program said that it ran no test."""
        self.flaky: set[str] = set()
        """The tests that CTest repeated until they passed."""

    def __call__(self, lines: bytes) -> None:
        for automake, meson, number in _SUMMARY.findall(lines):
            self._summed[_outcome(automake or meson)] += int(number)
        for number, name, word, seconds in _CTEST.findall(lines):
            now = read_case(printable(name), _outcome(word), float(seconds), "")
            before = self._of_ctest.get((number, name))
            if before and (before.case.status, now.case.status) == ("failed", "passed"):
                self.flaky.add(now.case.name)
            self._of_ctest[number, name] = now
        self._summed["passed"] += sum(map(int, _AUTOTEST.findall(lines)))
        for word, name in _ONE_TEST.findall(lines):
            self._of_automake.append(read_case(printable(name), _outcome(word), 0, ""))
        self.found_none |= bool(_NO_TESTS.search(lines))
        if idle := RAN_NO_TEST.search(lines.decode(errors="replace")):
            self.idle = idle[0]

    @property
    def cases(self) -> list[ReadCase]:
        """For a runner that writes no file of its results."""
        return [*self._of_ctest.values(), *self._of_automake]

    def counts(self) -> TestCounts | None:
        summed = self._summed + Counter[str](each.case.status for each in self._of_ctest.values())
        return TestCounts(**summed) if summed else counts_of(self._of_automake)


def counts_of(cases: Sequence[ReadCase]) -> TestCounts | None:
    return TestCounts(**Counter[str](each.case.status for each in cases)) if cases else None


def require_chosen_tests(spec: RunSpec, cases: Sequence[ReadCase], offered: Sequence[str]) -> None:
    if spec.only_tests and not cases and not spec.job.run:
        fix = suggest(spec.only_tests[0], offered, "Tests")
        raise RunFailure(
            f"no test matches {comma_separated(spec.only_tests)}", fix, category="test"
        )


def require_tests(spec: RunSpec, counter: TestCounter, ran: bool | None) -> None:
    """Fail a command that exited with 0 though no test ran. `ran` is None if unknown."""
    tests = counter.counts()
    if counter.idle and not spec.only_tests:
        raise RunFailure(f"a test program ran no test: {counter.idle}", category="test")
    if tests is None and spec.cell and (counter.found_none or ran is False):
        fix = "Register tests with the build system, or give the job a command with run."
        if spec.job.run:
            raise RunFailure("the command found no tests", category="test")
        raise RunFailure(f"{spec.cell.system.name} found no tests", fix, category="test")
    if tests is None and ran is None:
        cause = "the command printed no count of tests, and its programs could not all be watched"
        raise MachineError(cause, "Raise fs.inotify.max_user_watches, or give the job a run.")
    if not spec.job.run and (objection := objection_to(tests)):
        raise objection


def objection_to(tests: TestCounts | None) -> RunFailure | None:
    if tests and tests.failed:
        return RunFailure(f"{count(tests.failed, 'test')} failed, though the command exited with 0")
    if tests and not tests.passed:
        return RunFailure(f"no test ran: all {tests.skipped} were skipped", category="test")
    return None


def runnable(opened: OpenedFiles) -> list[str]:
    """List the programs and scripts that were opened."""
    programs = (path for path in opened.programs if not is_code(path))
    return sorted({*programs, *filter(_SCRIPT.search, opened.files)})


def programs_among(opened: OpenedFiles) -> list[str]:
    return [path for path in opened.programs if not _LIBRARY.search(path)]


def used_a_program(
    opened: OpenedFiles, linked: Collection[str], used_by_build: Collection[str]
) -> bool | None:
    """Say whether a command ran a program or a script, or loaded a library. None if unknown.

    A script that the build used too, such as libtool, is no test. Nor is a program that was only
    `linked`, or a library that it may have been linked with.
    """
    if opened.used_a_new_program:
        return True
    if opened.unwatched:  # of the others we know only that they may have been opened
        seen = replace(opened, files=opened.programs, unwatched=0)
        return used_a_program(seen, linked, used_by_build) or None
    libraries = set(filter(_LIBRARY.search, opened.files))
    used = set(runnable(opened)) - libraries if linked else libraries.union(runnable(opened))
    names = {path.partition("/")[2] for path in used.difference(linked)}
    return bool(names - {path.partition("/")[2] for path in used_by_build})


def _outcome(word: bytes) -> CaseStatus:
    return next((name for name, words in _OUTCOMES.items() if word in words), "failed")
