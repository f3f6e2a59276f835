"""Valgrind's memcheck, whose reports are read as XML."""

import re
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from pipelines.config.model import Settings, Variant
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.preloading import Supervisor
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.model import InstrumentFlags
from pipelines.support.shell import read_script

_RULE_OF_KIND = {
    "InvalidRead": "invalid-read",
    "InvalidWrite": "invalid-write",
    "InvalidFree": "invalid-free",
    "MismatchedFree": "mismatched-free",
    "Leak_DefinitelyLost": "memory-leak",
    "Leak_IndirectlyLost": "memory-leak",
    "Leak_PossiblyLost": "memory-leak",
    "Leak_StillReachable": "memory-leak",
    "UninitValue": "uninitialised",
    "UninitCondition": "uninitialised",
    "SyscallParam": "system-call",
    "Overlap": "overlap",
}
_FOR_TESTS_OWN_VALGRIND = (
    "--memcheck:xml=yes --memcheck:xml-file=%q{PIPELINES_REPORTS}/valgrind.own.%p.xml "
    "--memcheck:show-leak-kinds=definite"
)
# Valgrind tells of its own trouble only in its text log, in lines such as these:
# "valgrind: Unrecognised instruction at address 0x109." or "==12== FATAL: can't open suppressions"
_TROUBLE = re.compile(
    r"^(?:==\d+== )?([Vv]algrind: +\S.*|.*(?:FATAL|Giving up|unhandled instruction).*)",
    re.MULTILINE,
)


class Valgrind(Supervisor):
    """Runs the project's programs under memcheck, which leaves a report for each process."""

    name = "valgrind"
    slowdown = 20
    job_packages = ("valgrind",)

    def is_on(self, settings: Settings, job: Variant) -> bool:
        return bool(job.valgrind)

    def flags(self, settings: Settings) -> InstrumentFlags:
        return InstrumentFlags(("-gdwarf-4",))  # Debian 12's cannot read clang's newer form

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Have a memcheck that a test starts by itself report to us too."""
        options = f"{_FOR_TESTS_OWN_VALGRIND} {own.get('VALGRIND_OPTS', '')}"
        variables = {"VALGRIND_OPTS": options, "PIPELINES_REPORTS": layout.reports}
        return super().variables(layout, own) | variables

    def command(self, layout: SiteLayout) -> str:
        return read_script(__file__, "valgrind.sh")

    def read(self, report: str, places: SourceLocator) -> Iterator[Finding]:
        """Read one process's XML report, or its text log."""
        if not _is_xml(report):
            trouble = _TROUBLE.search(report)
            if trouble:
                yield places.finding(self.name, "error", "", 0, trouble[1])
            return
        try:
            elements = list(_top_elements(report))
        except ElementTree.ParseError as error:
            yield places.finding(self.name, "error", "", 0, f"its report is no XML: {error}")
            return
        is_of_host = any(element.tag == "usercomment" for element in elements)
        for fault in (element for element in elements if element.tag == "error"):
            objects = [frame.findtext("obj", "") for frame in fault.iter("frame")]
            if is_of_host and not any(map(places.is_in_cell, objects)):
                continue  # a fault of the program that loads the plugin, and not of the plugin
            rule = _RULE_OF_KIND.get(fault.findtext("kind", ""), "error")
            path, line = places.first_own(map(_place, fault.iter("frame")))
            message = _title(fault).partition(" in loss record")[0]
            yield places.finding(self.name, rule, path, line, message)

    def readable(self, report: str) -> str:
        """Write the faults of an XML report as text, each with its stacks."""
        if not _is_xml(report):
            return report
        lines = []
        try:
            faults = [element for element in _top_elements(report) if element.tag == "error"]
        except ElementTree.ParseError:
            return report
        for fault in faults:
            lines.append(_title(fault))
            for part in fault:
                if part.tag == "auxwhat":
                    lines.append(f" {part.text}")
                for frame in part.iter("frame"):
                    path, line = _place(frame)
                    where = f"{path}:{line}" if line != "0" else frame.findtext("obj", "")
                    lines.append(f"   at {frame.findtext('fn', '???')} ({where})")
        return "\n".join(lines)


def _is_xml(report: str) -> bool:
    return report.lstrip().startswith("<?xml")


def _top_elements(report: str) -> Iterator[ElementTree.Element]:
    """Yield the complete errors and comments. The report of a killed process just ends."""
    # After a fork, valgrind starts its report again in the same file.
    for document in report.split("<?xml")[1:]:
        parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser()
        parser.feed("<?xml" + document.partition("</valgrindoutput>")[0])
        for *_, element in parser.read_events():
            if isinstance(element, ElementTree.Element) and element.tag in ("error", "usercomment"):
                yield element


def _title(fault: ElementTree.Element) -> str:
    return fault.findtext("what") or fault.findtext("xwhat/text") or "an error"


def _place(frame: ElementTree.Element) -> tuple[str, str]:
    """Return a frame's source file and line, which are "" and "0" without debug information."""
    parts = [frame.findtext("dir"), frame.findtext("file")]
    return "/".join(filter(None, parts)), frame.findtext("line", "0")


INSTRUMENT = Valgrind()
