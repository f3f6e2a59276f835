"""The size and last use of each kept build tree, so that the oldest can make room."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from pipelines.support.files import write_whole


class TreeLedger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def used(self, tree: str, kilobytes: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            write_whole(self._folder / tree, str(int(kilobytes) * 1024))

    def sizes(self) -> dict[str, int]:
        """In bytes, the most recently used first."""
        found = []
        for path in self._folder.glob("pipelines-*"):
            with contextlib.suppress(OSError, ValueError):
                found.append((path.stat().st_mtime, path.name, int(path.read_text())))
        return {tree: size for _, tree, size in sorted(found, reverse=True)}

    def evict(self, most_bytes: int, remove: Callable[[str], bool]) -> None:
        total = 0
        for tree, size in self.sizes().items():
            total += size
            if total > most_bytes and remove(tree):
                (self._folder / tree).unlink(missing_ok=True)
