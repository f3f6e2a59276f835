"""Tells whether a program crashed or hung, from its wait status or its parent's record of that.

Only a program's parent learns its wait status. We are the parent of the job's command and of each
rank. For a test it is a harness, make or a shell, each of which reports it in one fixed form.
"""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.results.result import Finding
from pipelines.runner.sites.base import Outcome

_CRASH_SIGNALS = (
    signal.SIGILL,
    signal.SIGTRAP,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGSEGV,
    signal.SIGSYS,
)
# A shell gives 128 and the signal's number as the status of a program that a signal killed.
_CRASH_STATUSES = [128 + number for number in _CRASH_SIGNALS]
_STATUS = "|".join(map(str, _CRASH_STATUSES))
_NUMBER = "|".join(str(int(number)) for number in _CRASH_SIGNALS)
_DESCRIPTION = (
    "Illegal instruction|Trace/breakpoint trap|Aborted|Bus error|Floating point exception"
    "|Segmentation fault|Bad system call"
)
_RECORD_OF_CRASH = re.compile(
    # make: *** [Makefile:4: check] Segmentation fault (core dumped)
    rf"^g?make(\[\d+\])?: \*\*\* \[.+\] ({_DESCRIPTION}|Error ({_STATUS}))( \(core dumped\))?$"
    # ./run.sh: line 3:    42 Segmentation fault      ./app
    rf"|^.+: line \d+: +\d+ ({_DESCRIPTION}) "
    # dash prints only the description, and a lone "Aborted" may be any program's.
    rf"|^(?!Aborted$)({_DESCRIPTION})( \(core dumped\))?$"
    # 1/2 Test #1: parser ...........***Exception: SegFault  0.01 sec
    r"|^ *(\d+/\d+ +)?Test +#\d+: .*\*\*\*Exception:"
    # 1/2 parser    FAIL    0.01s   killed by signal 11 SIGSEGV
    rf"|^ *\d+/\d+ .* [\d.]+ ?s +\(?(killed by|exit status \d+ or) signal ({_NUMBER}) SIG"
    # FAIL parser.test (exit status: 139)
    rf"|^(FAIL|ERROR) .+ \(exit status: ({_STATUS})\)$",
    re.MULTILINE,
)
# CTest's "Test #1: parser ...***Timeout  30.01 sec", or Meson's "1/2 parser  TIMEOUT  30.01s"
_RECORD_OF_TIMEOUT = re.compile(
    r"^ *(?:\d+/\d+ |Test +#).*(?:\*\*\*Timeout| TIMEOUT) +(\d+)\.\d+ ?s", re.MULTILINE
)
# A sanitizer handles these signals itself, and then exits in the ordinary way.
_SANITIZER_RULES_OF_CRASH = ("SEGV", "BUS", "FPE", "stack-overflow")


@dataclass
class Trouble:
    """What befell the programs of a command."""

    has_crashed: bool = False
    shortest_timeout: int | None = None
    """The seconds after which a harness ended a test, if it did so."""

    def read(self, lines: bytes) -> None:
        """Take note of the records in some lines of output."""
        text = lines.decode(errors="replace")
        self.has_crashed = self.has_crashed or bool(_RECORD_OF_CRASH.search(text))
        for seconds in map(int, _RECORD_OF_TIMEOUT.findall(text)):
            self.shortest_timeout = min(seconds, self.shortest_timeout or seconds)


def find_trouble(outcome: Outcome, findings: Sequence[Finding]) -> Trouble:
    """Find out whether any program of a failed command crashed, or was ended by its harness."""
    by_status = any(status in _CRASH_STATUSES for status in outcome.statuses)
    by_sanitizer = any(finding.rule in _SANITIZER_RULES_OF_CRASH for finding in findings)
    trouble = Trouble(has_crashed=by_status or by_sanitizer)
    outcome.output.read_with(trouble.read)
    if outcome.report:
        for test in outcome.report.automake_tests:
            trouble.read(test.output.encode(errors="replace"))
    return trouble
