"""From a path as some tool printed it to a line of the project's sources."""

import functools
import posixpath
import re
from collections.abc import Iterable

from pipelines.project.listing import LINK
from pipelines.project.snapshot import Snapshot
from pipelines.results.result import Finding
from pipelines.runner.spec.model import RunSpec

_LONGEST_TEXT = 300


class SourceLocator:
    """The source files of one run, by every name that its tools may have for them."""

    def __init__(self, spec: RunSpec, snapshot: Snapshot) -> None:
        assert spec.cell is not None
        self._snapshot = snapshot
        self._prefix = spec.source_prefix
        self._lines = functools.lru_cache(8)(lambda name: snapshot.read(name).splitlines())
        self._root = spec.cell.folders.root
        self._copies = [f"{self._root}/{name}/" for name in spec.cell.source_roots]

    def source(self, path: str) -> str | None:
        """Name a file from the source folder. A relative path may start in any folder."""
        states = self._snapshot.listing.states
        path = posixpath.normpath(path)
        if path.startswith("/"):
            names = [path.removeprefix(copy) for copy in self._copies]
        else:
            end = re.sub(r"^(\.\./)+", "", path)
            names = [end, end.removeprefix("src/")]
            if end != path:  # it climbs out of the build folder
                names.reverse()
            ending = [name for name in self.namesakes(end) if name.endswith(f"/{end}")]
            if len(ending) == 1:
                names += ending
        found = (name for name in map(self._through_links, names) if name in states)
        return next(found, None)

    def _through_links(self, name: str) -> str:
        states = self._snapshot.listing.states
        found = ""
        for part in name.split("/"):
            found = posixpath.join(found, part or "/")
            if (state := states.get(found, "")).startswith(LINK):
                found = posixpath.normpath(posixpath.join(posixpath.dirname(found), state[1:]))
        return found

    def namesakes(self, path: str) -> list[str]:
        """List the sources that have the same basename."""
        return self._snapshot.listing.by_basename.get(posixpath.basename(path), [])

    def installed(self, name: str) -> str:
        return f"{self._root}/install/{name}"

    def installed_from(self, path: str) -> str | None:
        """Find the source of an installed file, if only one has its name."""
        same = self.namesakes(path)
        return same[0] if len(same) == 1 and f"{self._root}/install/" in path else None

    def first_own(self, frames: Iterable[tuple[str, str]]) -> tuple[str, int]:
        """Choose the innermost of a stack's (path, line) that is the project's."""
        return next(((path, int(line)) for path, line in frames if self.source(path)), ("", 0))

    def in_repository(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._prefix, name))

    def shown(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")

    def text_at(self, name: str, line: int) -> str:
        lines = self._lines(name)
        return lines[line - 1].decode(errors="replace").strip() if 0 < line <= len(lines) else ""

    def finding(self, tool: str, rule: str, path: str, line: int, message: str) -> Finding:
        name = self.source(path) or self.installed_from(path) if path else None
        return Finding(
            tool=tool,
            rule=rule,
            file=self.in_repository(name) if name else self.shown(path),
            line=line,
            message=message.replace(f"{self._root}/", "")[:_LONGEST_TEXT],
            source=self.text_at(name, line)[:_LONGEST_TEXT] if name else "",
        )
