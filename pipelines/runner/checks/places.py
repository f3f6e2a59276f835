"""Goes from a path, as some tool printed it, to a line of the project's sources."""

import functools
import posixpath
import re
from collections.abc import Iterable

from pipelines.project.listing import LINK
from pipelines.project.snapshot import Snapshot
from pipelines.results.result import Finding
from pipelines.runner.spec.model import RunSpec

_LONGEST_TEXT = 300
_CACHED_FILES = 8
# "../../"
_LEADING_PARENTS = re.compile(r"^(\.\./)+")


class SourceLocator:
    """Finds the source files of one run, by every path that its tools may have for them.

    A `path` is what a tool printed: absolute in the workspace, or relative to an unknown folder.
    A `name` is a source file's path from the source folder, such as lib/parser.c.
    """

    def __init__(self, spec: RunSpec, snapshot: Snapshot) -> None:
        assert spec.cell is not None
        self._snapshot = snapshot
        self._source_prefix = spec.source_prefix
        self._root = spec.cell.folders.root
        self._source_folders = [f"{self._root}/{folder}/" for folder in spec.cell.source_roots]

        @functools.lru_cache(_CACHED_FILES)
        def lines_of(name: str) -> list[bytes]:
            return snapshot.read(name).splitlines()

        self._lines_of = lines_of

    def source(self, path: str) -> str | None:
        """Return the name of the source file that a path means, or None if it means none."""
        states = self._snapshot.listing.states
        for candidate in self._candidate_names(posixpath.normpath(path)):
            name = self._through_links(candidate)
            if name in states:
                return name
        return None

    def _candidate_names(self, path: str) -> list[str]:
        """List the names that a path may stand for, with the likeliest first."""
        if path.startswith("/"):
            return [path.removeprefix(folder) for folder in self._source_folders]
        tail = _LEADING_PARENTS.sub("", path)
        names = [tail, tail.removeprefix("src/")]
        if tail != path:  # the path climbs out of the build folder, so src/ is likely our folder
            names.reverse()
        with_that_tail = [name for name in self.namesakes(tail) if name.endswith(f"/{tail}")]
        if len(with_that_tail) == 1:
            names += with_that_tail
        return names

    def _through_links(self, name: str) -> str:
        """Replace each part of a name that is a symbolic link among the sources by its target."""
        states = self._snapshot.listing.states
        resolved = ""
        for part in name.split("/"):
            resolved = posixpath.join(resolved, part or "/")
            state = states.get(resolved, "")
            if state.startswith(LINK):
                target = state.removeprefix(LINK)
                resolved = posixpath.normpath(posixpath.join(posixpath.dirname(resolved), target))
        return resolved

    def namesakes(self, path: str) -> list[str]:
        """List the names of the sources that have the same basename as a path."""
        return self._snapshot.listing.by_basename.get(posixpath.basename(path), [])

    def is_in_cell(self, path: str) -> bool:
        """Say whether a program or a library is one that was built here, by its whole path."""
        # Nodes have only an install, in a folder of their own.
        is_under_root = path.startswith(f"{self._root}/") or "/install/" in path
        return is_under_root and "/.cell/" not in path

    def installed(self, name: str) -> str:
        """Return the path in the workspace of an installed file, such as include/foo.h."""
        return f"{self._root}/install/{name}"

    def installed_from(self, path: str) -> str | None:
        """Return the name of an installed file's source, if only one source has its basename."""
        namesakes = self.namesakes(path)
        if len(namesakes) == 1 and f"{self._root}/install/" in path:
            return namesakes[0]
        return None

    def first_own(self, frames: Iterable[tuple[str, str]]) -> tuple[str, int]:
        """Return the first (path, line) of a stack that is in the project, or else ("", 0)."""
        for path, line in frames:
            if self.source(path):
                return path, int(line)
        return "", 0

    def in_repository(self, name: str) -> str:
        """Return a source file's path from the root of the repository."""
        return posixpath.normpath(posixpath.join(self._source_prefix, name))

    def shown(self, path: str) -> str:
        """Shorten a path for the user, by the root of the workspace."""
        return path.removeprefix(f"{self._root}/")

    def text_at(self, name: str, line: int) -> str:
        """Return a line of a source file, stripped. It is empty if the file has no such line."""
        lines = self._lines_of(name)
        if not 0 < line <= len(lines):
            return ""
        return lines[line - 1].decode(errors="replace").strip()

    def finding(self, tool: str, rule: str, path: str, line: int, message: str) -> Finding:
        """Make a finding that points at the source file behind `path`, which may be empty."""
        name = None
        if path:
            name = self.source(path) or self.installed_from(path)
        if name:
            file = self.in_repository(name)
            source_text = self.text_at(name, line)
        else:
            file = self.shown(path)
            source_text = ""
        return Finding(
            tool=tool,
            rule=rule,
            file=file,
            line=line,
            message=message.replace(f"{self._root}/", "")[:_LONGEST_TEXT],
            source=source_text[:_LONGEST_TEXT],
        )
