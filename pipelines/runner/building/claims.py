"""Checks, from what a build has made, that its cell is what it claims."""

from collections.abc import Iterator

from pipelines.runner.checks.claims import cuda
from pipelines.runner.checks.claims.binaries import parse_binaries, used_by_build
from pipelines.runner.checks.claims.objects import (
    require_honest_build,
    require_honest_objects,
    unjudged_objects,
)
from pipelines.runner.checks.claims.options import check_options
from pipelines.runner.checks.evidence import Evidence
from pipelines.runner.context import RunContext
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import compile_commands
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import BuildReport


def check_whole_build(
    context: RunContext, facts: Facts, report: BuildReport, batches: BatchRunner
) -> Iterator[Evidence]:
    """Check a build that has run every rule: its options, its objects and its use of CUDA."""
    cell = context.cell
    assert report.binaries is not None
    assert report.compiled is not None
    yield from check_options(cell, report, batches)

    root = cell.folders.root
    binaries = parse_binaries(report.binaries, report.calls, root)
    made_by_configure = parse_binaries(report.binaries_of_configure, (), root)
    binaries += used_by_build(made_by_configure, set(report.compiled.opened.files))
    yield unjudged_objects(binaries)
    require_honest_build(cell, facts, binaries)

    cuda.require_own_runtime(cell, binaries)
    # A header-only library has nothing that could show it.
    claims_cuda = cell.toolchain.cuda and cell.checks("cuda") and binaries
    commands = compile_commands(report.calls)
    if claims_cuda and not cuda.has_used_cuda(cell, binaries, commands, batches):
        raise cuda.unused_cuda(cell, report.option_records, context.inputs.snapshot)
    cuda.require_gpu_code(cell, binaries, batches)


def check_partial_build(context: RunContext, facts: Facts, report: BuildReport) -> None:
    """Check the objects of a build with --quick, which may have made few or none."""
    assert report.binaries is not None
    binaries = parse_binaries(report.binaries, report.calls, context.cell.folders.root)
    require_honest_objects(context.cell, facts, binaries, only_compiler=False)
