"""Which lines a run's compiles let through the preprocessor. Only `untested` needs to know."""

import posixpath
import shlex
from collections.abc import Iterator, Sequence

from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.runner.spec.layout import BIN, OURS

_EVERY_LINE = range(1, 100_000)
_NAMES_AN_OUTPUT = ("-o", "-MF", "-MT", "-MQ")


def lines_compiled(
    batches: BatchRunner, commands: Sequence[CompileCommand], wrappers: Wrappers
) -> dict[str, set[int]]:
    """Map each path that the commands read to its lines that gave output."""
    scans = list({(c.directory, c.file, tuple(_without_outputs(c))): None for c in commands})
    texts = [_scan(number, each[0], each[2], wrappers) for number, each in enumerate(scans)]
    found: dict[str, set[int]] = {}
    with batches.run(texts) as outcomes:
        for (folder, file, _), outcome in zip(scans, outcomes, strict=True):
            if outcome.status:  # it is gone, or cannot be read alone, so none is called untested
                found.setdefault(file, set()).update(_EVERY_LINE)
                continue
            rows = filter(None, outcome.text.splitlines())
            for first, last, path in (row.split(" ", 2) for row in rows):
                shown = found.setdefault(posixpath.join(folder, path), set())
                shown.update(range(int(first), int(last) + 1))
    return found


def _scan(number: int, folder: str, words: Sequence[str], wrappers: Wrappers) -> str:
    root = wrappers.cell.folders.root
    program = f"{root}/{BIN}/branches"
    output = f"{root}/{OURS}/lines-{number}.o"
    variables = [f"OUTPUT={output}", f"CCACHE_PREFIX={program}", "CCACHE_DEPEND=1"]
    start = shlex.quote(program)
    outputs = ["-c", "-MD", "-MF", f"{output}.d", "-o", output]
    if words[0] == "nvcc":
        each_pass = 'exec "$0" "$@" -Xcompiler -dD,-dI >"$OUTPUT"'
        passes = f"{root}/{BIN}/nvcc-passes"
        words = ["bash", "-c", each_pass, passes, wrappers.nvcc, *words[1:]]
        outputs = []
    elif wrappers.ccache:
        variables += wrappers.ccache.variables("lines")
        start = f'"$(type -p ccache || echo {start})"'
    arguments = shlex.join([*words, *outputs])
    prepare = f"cd {shlex.quote(folder)} && export {shlex.join(variables)}"
    return f'{prepare} && {start} {arguments} &>/dev/null && cat "$OUTPUT"'


def _without_outputs(command: CompileCommand) -> Iterator[str]:
    for before, word in zip(["", *command.arguments], command.arguments, strict=False):
        is_output = before in _NAMES_AN_OUTPUT or word.startswith(("-o", "-M", "-Wp,-M"))
        is_for_linker = word.startswith(("-l", "-L", "-Wl,")) or word.endswith((".o", ".a", ".so"))
        if not (
            is_output or is_for_linker or (word in ("-c", "--coverage") and before != "-Xcompiler")
        ):
            yield word
