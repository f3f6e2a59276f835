"""The instruments: tools that watch programs as they run, such as the sanitizers and valgrind.

Every process leaves its report in one folder, so none is lost when a test ignores the status or
the output of its child.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipelines.config.model import Settings, Variant
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.base import Instrument
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.support.log import RunLog
from pipelines.support.registry import Registry

INSTRUMENTS: Registry[Instrument] = Registry(
    __name__,
    {
        "compute-sanitizer": "compute_sanitizer:INSTRUMENT",
        "coverage": "coverage:INSTRUMENT",
        "sanitizer": "sanitizers:INSTRUMENT",
        "valgrind": "valgrind:INSTRUMENT",
    },
)

_MOST_REPORTS_LOGGED = 20
_SLOWDOWN_OF_QEMU = 10


def instruments_of(settings: Settings, *jobs: Variant) -> list[Instrument]:
    """List the instruments that are on in any of these jobs, in a cell with these settings."""
    chosen = []
    for instrument in INSTRUMENTS.values():
        if any(instrument.is_on(settings, job) for job in jobs):
            chosen.append(instrument)
    return chosen


@dataclass(frozen=True)
class InstrumentSet:
    """The instruments of one run, acting as one."""

    members: Sequence[Instrument] = ()

    def __iter__(self) -> Iterator[Instrument]:
        return iter(self.members)

    @property
    def alters_container(self) -> bool:
        return any(instrument.alters_container for instrument in self)

    def tools(self, settings: Settings) -> list[str]:
        """Name the tools, such as asan, whose findings these instruments report."""
        return [tool for instrument in self for tool in instrument.tools(settings)]

    def passes(self, job: Variant) -> list[Variant]:
        """List the forms in which a job must run, one after another. Usually there is one."""
        forms = [job]
        for instrument in self:
            forms = [narrower for form in forms for narrower in instrument.passes(form)]
        return forms

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Return a command's `own` variables with those of the instruments added."""
        values = dict(own)
        for instrument in self:
            values |= instrument.variables(layout, values)
        slowdowns = [instrument.slowdown_in(layout.cell.settings) for instrument in self]
        if layout.spec.is_emulated:
            slowdowns.append(_SLOWDOWN_OF_QEMU)
        if any(slowdowns):
            values["PIPELINES_SLOWDOWN"] = str(max(slowdowns))
        return values

    def preparation(self, layout: SiteLayout) -> str:
        """Return the bash to run before a command. It is empty if there are no instruments."""
        if not self.members:
            return ""
        # A test's children may run as any user.
        script = f"install -d -m 777 {shlex.quote(layout.reports)}\n"
        for instrument in self:
            script += instrument.preparation(layout)
        return script

    def for_second_run(self, reports: Mapping[str, bytes]) -> "InstrumentSet | None":
        """Return the instruments with which a command must run again, if one has missed a part."""
        members = [instrument.for_second_run(reports) or instrument for instrument in self]
        return InstrumentSet(members) if members != list(self) else None

    def findings(
        self, reports: Mapping[str, bytes], locator: SourceLocator, log: RunLog
    ) -> list[Finding]:
        """Read the reports of all processes. A report that shows a new finding goes in the log."""
        distinct: dict[object, Finding] = {}
        for instrument in self:
            for report in instrument.own_reports(reports):
                known_before = len(distinct)
                for finding in instrument.read(report, locator):
                    distinct.setdefault(finding.identity, finding)
                if len(distinct) > known_before and known_before < _MOST_REPORTS_LOGGED:
                    log.note(instrument.readable(report).rstrip())
        return list(distinct.values())
