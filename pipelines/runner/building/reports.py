"""What is taken from the report of any build or command, since either may have compiled."""

from collections.abc import Iterator, Mapping

import msgspec

from pipelines.errors import RunFailure
from pipelines.results.result import CompileCounts, Finding
from pipelines.runner.checks.diagnostics import Diagnostics
from pipelines.runner.checks.evidence import Evidence, left_out, require_no_findings
from pipelines.runner.checks.untested.branches import untaken_branches
from pipelines.runner.checks.untested.lines import lines_compiled
from pipelines.runner.context import RunContext
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import compile_commands
from pipelines.runner.sites.cell.protocol import CellReport
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.runner.sites.output import CommandOutput
from pipelines.support.files import remove, write_whole


def keep_artifacts(context: RunContext, report: CellReport) -> None:
    """Move a report's artifacts to their place among the run's files."""
    remove(context.files.artifacts)
    if any(report.artifacts.iterdir()):
        report.artifacts.rename(context.files.artifacts)


def describe_compiles(
    context: RunContext, report: CellReport, output: CommandOutput
) -> Iterator[Evidence]:
    """Yield the compile cache's counts, and the compiler's warnings."""
    events = report.ccache_events
    hits = events.count("preprocessed_cache_hit") + events.count("direct_cache_hit")
    misses = events.count("cache_miss") + events.count("recache")
    if hits or misses:
        yield Evidence(compiles=CompileCounts(hits=hits, misses=misses))

    folders = {call.folder for call in report.calls}
    findings: list[Finding] = []
    foreign_files = []
    for warning in output.read_with(Diagnostics()).warnings(context.locator, folders):
        if isinstance(warning, Finding):
            findings.append(warning)
        else:
            foreign_files.append(context.locator.shown(warning))
    yield Evidence(findings=findings)
    yield left_out("their warnings are in no source", foreign_files)


def note_branches(
    context: RunContext, report: CellReport, wrappers: Wrappers, batches: BatchRunner
) -> Evidence:
    """Write down which `#if` branches the compiles left out, or null if nobody has asked."""
    if not report.calls:
        return Evidence()
    untaken = None
    if context.inputs.scans_branches:
        lines = lines_compiled(batches, compile_commands(report.calls), wrappers)
        untaken = untaken_branches(lines, context.locator, context.inputs.snapshot)
    write_whole(context.files.branches, msgspec.json.encode(untaken))
    return Evidence(lacks_branches=untaken is None)


def require_success(
    context: RunContext, failure: RunFailure | None, instrument_reports: Mapping[str, bytes]
) -> Iterator[Evidence]:
    """Fail if an instrument found a fault, whatever the exit status was, or else for `failure`."""
    faults = context.instruments.findings(instrument_reports, context.locator, context.log)
    yield Evidence(findings=faults)
    require_no_findings(faults)
    if failure:
        raise failure
