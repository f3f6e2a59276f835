"""Finds the lines that a run's compiles let through the preprocessor. Only `untested` asks."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.runner.spec.layout import BIN, OURS
from pipelines.support.shell import assignments, read_script

_EVERY_LINE = range(1, 100_000)
_NVCC_PASSES_TO_OUTPUT = 'exec "$0" "$@" -Xcompiler -dD,-dI >"$OUTPUT"'


class _LineScan(NamedTuple):
    """A compile, cut down to what the preprocessor needs. Equal ones are scanned once."""

    folder: str
    file: str
    arguments: tuple[str, ...]
    """The compiler is the first."""


def lines_compiled(
    batches: BatchRunner, commands: Sequence[CompileCommand], wrappers: Wrappers
) -> dict[str, set[int]]:
    """Map each path that the commands read to the numbers of its lines that gave output."""
    scans = list(dict.fromkeys(_scan_of(command) for command in commands))
    scripts = [_scan_script(number, scan, wrappers) for number, scan in enumerate(scans)]
    lines: dict[str, set[int]] = {}
    with batches.run(scripts) as outcomes:
        for scan, outcome in zip(scans, outcomes, strict=True):
            if outcome.status:
                # The file is gone, or cannot be read alone, so call none of it untested.
                lines.setdefault(scan.file, set()).update(_EVERY_LINE)
                continue
            for row in outcome.text.splitlines():
                if not row:
                    continue
                first, last, path = row.split(" ", 2)
                numbers = lines.setdefault(posixpath.join(scan.folder, path), set())
                numbers.update(range(int(first), int(last) + 1))
    return lines


def _scan_of(command: CompileCommand) -> _LineScan:
    return _LineScan(command.directory, command.file, tuple(command.without_outputs))


def _scan_script(number: int, scan: _LineScan, wrappers: Wrappers) -> str:
    """Write the bash for one scan. `number` gives it an output file of its own."""
    root = wrappers.cell.folders.root
    scanner = f"{root}/{BIN}/branches"
    output = f"{root}/{OURS}/lines-{number}.o"
    variables = [f"OUTPUT={output}", f"CCACHE_PREFIX={scanner}", "CCACHE_DEPEND=1"]
    uses_ccache = False
    if scan.arguments[0] == "nvcc":
        passes = [f"{root}/{BIN}/nvcc-passes", wrappers.nvcc, *scan.arguments[1:]]
        compile_command = ["bash", "-c", _NVCC_PASSES_TO_OUTPUT, *passes]
    else:
        compile_command = [*scan.arguments, "-c", "-MD", "-MF", f"{output}.d", "-o", output]
        if wrappers.ccache:
            variables += wrappers.ccache.variables("lines")
            uses_ccache = True
    inputs = assignments(
        {
            "folder": scan.folder,
            "scanner": scanner,
            "uses_ccache": uses_ccache,
            "variables": variables,
            "compile": compile_command,
        }
    )
    return inputs + read_script(__file__, "scan.sh")
