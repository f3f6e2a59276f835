"""Works out what a build has used, and makes the record of the tree that it has left."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.results.storage import encode
from pipelines.runner.checks.tests.counts import runnable
from pipelines.runner.context import RunContext
from pipelines.runner.reuse.direct_mode import DirectModeUse
from pipelines.runner.reuse.downloads import unpinned_download
from pipelines.runner.reuse.reads import Reads, scripts_among, sizes_for_build, source_names
from pipelines.runner.reuse.trees import TreeRecord, digest_of_outputs
from pipelines.runner.sites.cell.compiles import CompileCommand, compile_commands
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import BuildReport, Phase
from pipelines.support.files import write_whole
from pipelines.support.text import digest

_LEAST_FREE_BYTES = 16 << 20  # with less, a file may have been cut short in silence


@dataclass(frozen=True)
class _Use:
    """What some steps of a build used."""

    reads: Reads
    download: str | None
    """What they took from the network that no key can vouch for."""


@dataclass(frozen=True, kw_only=True)
class FinishedBuild:
    """A build that has ended, well or not."""

    report: BuildReport
    token: str
    facts: Facts
    direct_mode: DirectModeUse
    last: TreeRecord | None
    """The record of the tree on which it built, unless it began from nothing."""


def record_build(context: RunContext, build: FinishedBuild) -> tuple[TreeRecord, str | None]:
    """Return the record of a build's tree, and why its result must not be cached, if so.

    This also writes the run's compile_commands.json.
    """
    inputs = context.inputs
    report = build.report
    last = build.last
    sources = inputs.keys.sources
    roots = context.cell.source_roots

    configuring = _use(context, report, report.configured, ("bootstrap", "configure"))
    read_by_configure = last.read_by_configure if last else configuring.reads
    compiled = [report.compiled] if report.compiled else []
    compiling = _use(context, report, compiled, ("compile", "install"), read_by_configure.files)

    commands = compile_commands(report.calls)
    scripts = tuple(runnable(report.compiled.opened)) if report.compiled else ()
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
        obstacle=_why_not_to_build_on(report, configuring, quick=inputs.quick),
        read_by_configure=read_by_configure,
        read_by_build=compiling.reads,
        overwritten=overwritten,
        scripts=scripts,
        direct_mode=build.direct_mode.outcome(report.tree, passed=report.status == 0),
        commands=commands if inputs.quick else [],
    )
    if configuring.download:
        return record, f"configure {configuring.download}"
    if compiling.download:
        return record, f"the build {compiling.download}"
    return record, None


def _use(
    context: RunContext,
    report: BuildReport,
    phases: Sequence[Phase],
    steps: Sequence[str],
    read_earlier: Sequence[str] = (),
) -> _Use:
    """Work out what some steps used of the sources, and of the network.

    Their rules may come from files that were `read_earlier`, such as CMakeLists.txt.
    """
    files = context.sources_among(phase.opened for phase in phases)
    scripts = [context.cell.steps[name] for name in steps]
    scripts += scripts_among([*files, *read_earlier], context.inputs.snapshot)
    reads = Reads(files=files, sizes=sizes_for_build(scripts))
    if not any(phase.connected for phase in phases):
        return _Use(reads, None)
    has_own_network = context.engine.builds_have_own_network
    return _Use(reads, unpinned_download(report.fetches, scripts, has_own_network=has_own_network))


def _why_not_to_build_on(report: BuildReport, configuring: _Use, *, quick: bool) -> str | None:
    """Say why the next build must start from nothing, whatever has changed by then."""
    if report.free_bytes < _LEAST_FREE_BYTES:
        return "the disk was full at the end of the last build"
    if not report.compiled:
        return "the last build did not get past configure"
    if report.written_outside:  # the next build may have another container
        return f"configure writes {report.written_outside[0]}, outside the tree"
    if configuring.download and not quick:
        return f"configure {configuring.download}"
    return None


def _with_earlier_commands(
    context: RunContext, commands: Sequence[CompileCommand], earlier: Sequence[CompileCommand]
) -> list[CompileCommand]:
    """Add the commands of earlier builds whose files still exist, and were not compiled again."""
    source_folder = f"{context.cell.folders.root}/src/"
    by_output = {}
    for command in earlier:
        is_generated = not command.file.startswith(source_folder)
        if is_generated or context.locator.source(command.file):
            by_output[command.file, command.output] = command
    for command in commands:
        by_output[command.file, command.output] = command
    return list(by_output.values())
