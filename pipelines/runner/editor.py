"""compile_commands.json for the user's editor, with the paths of the checkout."""

import functools
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from pipelines.results.storage import RunFiles, encode
from pipelines.runner.sites.cell.compiles import (
    FOLDER_FLAGS,
    SOURCE_ENDINGS,
    CompileCommand,
    read_commands,
)
from pipelines.runner.spec.model import CellSpec
from pipelines.support.files import write_whole


def write_editor_copy(files: RunFiles, cell: CellSpec, source: Path) -> None:
    """Write a build's commands with the paths of this checkout, unless that has been done."""
    if files.editor_commands.exists() or not files.compile_commands.exists():
        return
    homes = {f"{cell.folders.root}/{name}": source for name in cell.source_roots}
    places = [*homes.items(), (f"{cell.folders.root}/build", files.generated)]

    @functools.cache
    def on_host(path: str, start: str) -> list[str]:
        path = posixpath.normpath(posixpath.join(start, path))
        inside = ((old, new) for old, new in places if f"{path}/".startswith(f"{old}/"))
        found = [f"{new}{path.removeprefix(old)}" for old, new in inside] or [path]
        return list(filter(os.path.exists, found)) or found[:1]

    def arguments(command: CompileCommand) -> Iterator[str]:
        words = iter(command.arguments)
        for word in words:
            if flag := next(filter(word.startswith, FOLDER_FLAGS), None):
                path = word.removeprefix(flag) or next(words, "")
                yield from (w for each in on_host(path, command.directory) for w in (flag, each))
            elif word.endswith(SOURCE_ENDINGS) and word[0] != "-":
                yield on_host(word, command.directory)[0]
            else:
                yield word

    copies = [
        CompileCommand(
            directory=str(source), file=on_host(each.file, "/")[0], arguments=list(arguments(each))
        )
        for each in read_commands(files.compile_commands)
    ]
    write_whole(files.editor_commands, encode(copies))
