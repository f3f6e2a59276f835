"""Valgrind's memcheck."""

import re
from collections.abc import Iterator

from pipelines.config.model import Settings, Variant
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.preloading import Supervisor
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.model import InstrumentFlags
from pipelines.support.shell import read_script

_PREFIX = re.compile(r"^==\d+== ?", re.MULTILINE)
_FRAME = re.compile(r"^ +(?:at|by) 0x\w+: .* \(([^()]+):(\d+)\)$", re.MULTILINE)
_ERROR = re.compile(r"^(\S.*)\n((?: .*\n)*?   at 0x.*\n(?:   by .*\n)*)", re.MULTILINE)
_TROUBLE = re.compile(
    r"^(?:[Vv]algrind: +\S.*|.*(?:FATAL|Giving up|unhandled instruction).*)", re.MULTILINE
)
_RULES = {
    "Invalid read": "invalid-read",
    "Invalid write": "invalid-write",
    "Invalid free": "invalid-free",
    "Mismatched free": "mismatched-free",
    "definitely lost": "memory-leak",
    "uninitialised": "uninitialised",
    "unaddressable": "unaddressable",
    "overlap": "overlap",
}


class Valgrind(Supervisor):
    """It leaves a report for each program, even an empty one."""

    name = "valgrind"
    slowdown = 20
    job_packages = ("valgrind",)

    def is_on(self, settings: Settings, job: Variant) -> bool:
        return bool(job.valgrind)

    def flags(self, settings: Settings) -> InstrumentFlags:
        return InstrumentFlags(("-gdwarf-4",))  # Debian 12's cannot read clang's newer form

    def command(self, layout: SiteLayout) -> str:
        return read_script(__file__, "valgrind.sh")

    def read(self, report: str, places: SourceLocator) -> Iterator[Finding]:
        text = _PREFIX.sub("", report)
        if trouble := _TROUBLE.search(text):
            yield places.finding(self.name, "error", "", 0, trouble[0])
        for title, stack in _ERROR.findall(text):
            # A test may die by a signal on purpose, and its own status tells if it did not.
            if not title.startswith("Process terminating"):
                message = title.partition(" in loss record")[0]
                rule = next((name for words, name in _RULES.items() if words in title), "error")
                path, line = places.first_own(_FRAME.findall(stack))
                yield places.finding(self.name, rule, path, line, message)


INSTRUMENT = Valgrind()
