"""Works out what a build has used, and makes the record of the tree that it has left."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.results.storage import encode
from pipelines.runner.checks.tests.programs import runnable
from pipelines.runner.context import RunContext
from pipelines.runner.reuse.direct_mode import DirectModeUse
from pipelines.runner.reuse.network import network_obstacle
from pipelines.runner.reuse.reads import Reads, source_names
from pipelines.runner.reuse.trees import TreeRecord, digest_of_outputs
from pipelines.runner.sites.cell.compiles import CompileCommand, compile_commands
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import BuildReport, Phase
from pipelines.support.files import write_whole
from pipelines.support.text import digest

_LEAST_FREE_BYTES = 16 << 20  # with less, a file may have been cut short in silence


@dataclass(frozen=True, kw_only=True)
class FinishedBuild:
    """A build that has ended, well or not."""

    report: BuildReport
    token: str
    facts: Facts
    direct_mode: DirectModeUse
    last: TreeRecord | None
    """The record of the tree on which it built, unless it began from nothing."""
    on_host_network: bool
    """If so, the counters in its report are of the whole machine."""


def record_build(context: RunContext, build: FinishedBuild) -> tuple[TreeRecord, str | None]:
    """Return the record of a build's tree, and why its result must not be cached, if so.

    This also writes the run's compile_commands.json.
    """
    inputs = context.inputs
    report = build.report
    last = build.last
    sources = inputs.keys.sources
    roots = context.cell.source_roots

    read_by_configure = last.read_by_configure if last else _reads_of(context, report.configured)
    read_by_build = _reads_of(context, [report.compiled] if report.compiled else [])

    commands = compile_commands(report.calls)
    scripts: tuple[str, ...] = ()
    if report.compiled:
        opened = report.compiled.opened
        scripts = (*sorted(runnable(opened)), *opened.libraries)
    if inputs.quick and last:  # each such build does only a part
        commands = _with_earlier_commands(context, commands, last.commands)
        scripts = last.scripts
    write_whole(context.files.compile_commands, encode(commands))

    outputs = ""
    overwritten: tuple[str, ...] = ()
    if report.tree:
        outputs = digest_of_outputs(report.tree, roots, sources)
        overwritten = source_names(report.tree.built, roots, sources)
    record = TreeRecord(
        token=build.token,
        passed=False,
        outputs=digest(outputs, context.files.compile_commands.read_text()),
        fixed_inputs=inputs.keys.fixed_inputs,
        sources=inputs.history.keep(sources),
        facts=build.facts,
        obstacle=_why_not_to_build_on(context, build),
        read_by_configure=read_by_configure,
        read_by_build=read_by_build,
        overwritten=overwritten,
        scripts=scripts,
        direct_mode=build.direct_mode.outcome(report.tree, passed=report.status == 0),
        commands=commands if inputs.quick else [],
    )
    went_outside = build.on_host_network or report.traffic.went_outside
    return record, network_obstacle(context.spec, went_outside=went_outside)


def _reads_of(context: RunContext, phases: Sequence[Phase]) -> Reads:
    """Say what some phases of a build may have used of the sources.

    The sizes of C, C++ and CUDA files do not count. If they did, every edit would mean a configure.
    """
    if not phases:
        return Reads()
    return Reads(files=context.sources_among(phase.opened for phase in phases), sizes="data")


def _why_not_to_build_on(context: RunContext, build: FinishedBuild) -> str | None:
    """Say why the next build must start from nothing, whatever has changed by then."""
    report = build.report
    if report.free_bytes < _LEAST_FREE_BYTES:
        return "the disk was full at the end of the last build"
    if not report.compiled:
        return "the last build did not get past configure"
    if report.written_outside:  # the next build may have another container
        return f"configure writes {report.written_outside[0]}, outside the tree"
    if context.inputs.quick:
        return None
    went_outside = any(
        build.on_host_network or phase.traffic.went_outside for phase in report.configured
    )
    return network_obstacle(context.spec, went_outside=went_outside)


def _with_earlier_commands(
    context: RunContext, commands: Sequence[CompileCommand], earlier: Sequence[CompileCommand]
) -> list[CompileCommand]:
    """Complete the compile commands of a quick build, which compiles only what has changed.

    The earlier builds' commands are kept, except for sources that are gone. A generated source is
    not in the snapshot, so nothing tells whether it is gone.
    """
    source_folder = f"{context.cell.folders.root}/src/"
    by_output = {}
    for command in earlier:
        is_generated = not command.file.startswith(source_folder)
        if is_generated or context.locator.source(command.file):
            by_output[command.file, command.output] = command
    for command in commands:
        by_output[command.file, command.output] = command
    return list(by_output.values())
