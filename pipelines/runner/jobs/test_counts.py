"""How many tests a build system's test runner ran, read from what it prints."""

import re
from collections import Counter

from pipelines.results.result import TestCounts

_OUTCOMES = {
    "passed": (b"PASS", b"XFAIL", b"Ok", b"Passed", b"Expected Fail"),
    "skipped": (b"SKIP", b"Skipped", b"Not Run (Disabled)"),
}
_SUMMARY = re.compile(  # Automake's and Meson's
    rb"^(?:\x1b\[[0-9;]*m)*(?:# (PASS|XFAIL|SKIP|FAIL|XPASS|ERROR)"
    rb"|(Ok|Expected Fail|Fail|Unexpected Pass|Skipped|Timeout)): +(\d+)(?:\x1b\[m)? *\r?$",
    re.MULTILINE,
)
_CTEST = re.compile(
    rb"^ *\d+/\d+ Test +#\d+: .*?[. ](?:   |\*\*\*)"
    rb"(Passed|Skipped|Not Run \(Disabled\)|[A-Z]).* sec",
    re.MULTILINE,
)
_ONE_TEST = re.compile(rb"^(PASS|XFAIL|SKIP|FAIL|XPASS): \S", re.MULTILINE)  # serial Automake
_AUTOTEST = re.compile(rb"^(?:All )?(\d+) tests? (?:was|were) successful", re.MULTILINE)
_NOTHING_TO_DO = re.compile(
    rb"^make: (?:Nothing to be done for .(?:check|test)|.(?:check|test). is up to date|No check)",
    re.MULTILINE,
)


class TestCounter:
    """A log watcher."""

    __test__ = False

    def __init__(self) -> None:
        self._summed: Counter[str] = Counter()
        self._single: Counter[str] = Counter()
        self.make_did_nothing = False

    def __call__(self, lines: bytes) -> None:
        for automake, meson, number in _SUMMARY.findall(lines):
            self._summed[_outcome(automake or meson)] += int(number)
        self._summed.update(map(_outcome, _CTEST.findall(lines)))
        self._summed["passed"] += sum(map(int, _AUTOTEST.findall(lines)))
        self._single.update(map(_outcome, _ONE_TEST.findall(lines)))
        self.make_did_nothing |= bool(_NOTHING_TO_DO.search(lines))

    def counts(self) -> TestCounts | None:
        found = +self._summed or self._single
        return TestCounts(**found) if found else None


def _outcome(word: bytes) -> str:
    return next((name for name, words in _OUTCOMES.items() if word in words), "failed")
