"""What watches programs as they run. Each file here but base.py has one, as INSTRUMENT.

Every process leaves its report in one folder, so none is lost when a test ignores the status or
the output of its child.
"""

import functools
import pkgutil
import shlex
from collections.abc import Mapping, Sequence

from pipelines.config.model import Settings, Variant
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.base import Instrument
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.support.log import RunLog

_MOST_SHOWN = 20
_SLOWDOWN_OF_QEMU = 10


@functools.cache
def _all() -> list[Instrument]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if each.name != "base"]
    return [pkgutil.resolve_name(f"{__name__}.{name}:INSTRUMENT") for name in names]


def instruments_of(settings: Settings, *jobs: Variant) -> list[Instrument]:
    """List those that a cell has, or any of these jobs in it."""
    return [each for each in _all() if any(each.is_on(settings, job) for job in jobs)]


def variables(
    chosen: Sequence[Instrument], layout: SiteLayout, own: Mapping[str, str]
) -> dict[str, str]:
    """Add theirs to a run's `own` variables."""
    values = dict(own)
    for each in chosen:
        values |= each.variables(layout, values)
    slowdowns = [each.slowdown for each in chosen if each.slowdown]
    if layout.spec.is_emulated:
        slowdowns.append(_SLOWDOWN_OF_QEMU)
    if slowdowns:
        values["PIPELINES_SLOWDOWN"] = str(max(slowdowns))
    return values


def preparation(chosen: Sequence[Instrument], layout: SiteLayout) -> str:
    """Write the bash that goes before a run's commands."""
    if not chosen:
        return ""
    folder = f"install -d -m 777 {shlex.quote(layout.reports)}\n"
    return folder + "".join(each.preparation(layout) for each in chosen)


def read_reports(
    chosen: Sequence[Instrument], reports: Mapping[str, bytes], places: SourceLocator, log: RunLog
) -> list[Finding]:
    """Turn the folder's files into findings, and show each new one's report in the log."""
    found: dict[object, Finding] = {}
    for instrument in chosen:
        for text in instrument.own_reports(reports):
            known = len(found)
            for finding in instrument.read(text, places):
                found.setdefault(finding.identity, finding)
            if known < min(len(found), _MOST_SHOWN):
                log.note(text.rstrip())
    return list(found.values())
