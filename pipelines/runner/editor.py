"""compile_commands.json for the user's editor, with the paths of the checkout."""

import os
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipelines.results.storage import RunFiles, encode
from pipelines.runner.sites.cell.compiles import (
    CompileCommand,
    include_flag_of,
    is_source_argument,
    read_commands,
)
from pipelines.runner.spec.model import CellSpec
from pipelines.support.files import write_whole


class ImageHeaders(NamedTuple):
    """Where this machine has the headers that a cell finds in its image."""

    folders: Sequence[tuple[str, Path]] = ()
    """Pairs of a folder in the image and a counterpart here. A folder may have several."""
    flags: Sequence[str] = ()
    """Flags for those that the cell's compiler finds without any."""


FindHeaders = Callable[[Sequence[CompileCommand]], ImageHeaders]


def write_editor_copy(
    files: RunFiles, cell: CellSpec, source: Path, find_headers: FindHeaders
) -> None:
    """Write a build's commands with the paths of this checkout, unless that has been done."""
    if files.editor_commands.exists() or not files.compile_commands.exists():
        return
    commands = read_commands(files.compile_commands)
    of_image = find_headers(commands)
    translator = _HostPaths(cell, source, files.generated, of_image.folders)
    copies = []
    for command in commands:
        copies.append(
            CompileCommand(
                directory=str(source),
                file=translator.paths_of(command.file, "/")[0],
                arguments=[*translator.arguments_of(command), *of_image.flags],
            )
        )
    write_whole(files.editor_commands, encode(copies))


class _HostPaths:
    """Translates the paths of a cell's tree to those of the checkout and the generated headers."""

    def __init__(
        self, cell: CellSpec, source: Path, generated: Path, of_image: Sequence[tuple[str, Path]]
    ) -> None:
        root = cell.folders.root
        self._root = root
        # Pairs of a folder in the cell and its counterpart on the host. A build folder that is a
        # copy of the sources has two counterparts.
        self._folders = [(f"{root}/{name}", source) for name in cell.source_roots]
        self._folders.append((f"{root}/build", generated))
        self._folders += of_image
        self._known: dict[tuple[str, str], list[str]] = {}

    def arguments_of(self, command: CompileCommand) -> list[str]:
        """Return a command's arguments, with the host's paths for sources and headers."""
        arguments = []
        words = iter(command.arguments)
        for word in words:
            flag = include_flag_of(word)
            if flag:
                path = word.removeprefix(flag) or next(words, "")  # -Idir, or -I dir
                for host_path in self.paths_of(path, command.directory):
                    arguments += [flag, host_path]
            elif is_source_argument(word):
                arguments.append(self.paths_of(word, command.directory)[0])
            else:
                arguments.append(word)
        return arguments

    def paths_of(self, path: str, directory: str) -> list[str]:
        """List the host's paths for a path that may be relative to `directory`: at least one."""
        if (path, directory) not in self._known:
            absolute = posixpath.normpath(posixpath.join(directory, path))
            self._known[path, directory] = self._translate(absolute)
        return self._known[path, directory]

    def _translate(self, path: str) -> list[str]:
        """List the counterparts of an absolute path that exist, or the first if none does."""
        candidates = []
        for in_cell, on_host in self._folders:
            if f"{path}/".startswith(f"{in_cell}/"):
                candidates.append(f"{on_host}{path.removeprefix(in_cell)}")
        existing = [candidate for candidate in candidates if os.path.exists(candidate)]
        is_in_tree = f"{path}/".startswith(f"{self._root}/")
        return existing or (candidates[:1] if candidates and is_in_tree else [path])
