"""Kept build trees: the toolkit's record of each, and how much of one the next build may use.

make and ninja know only the dependencies that a project declares, so nothing that they made is
built upon. A build starts from the tree as configure left it, or else from nothing.
"""

import contextlib
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from pipelines.project.listing import FILE, PROGRAM, Listing, content_in
from pipelines.runner.reuse.direct_mode import DirectMode
from pipelines.runner.reuse.keys import FixedInputs, RunKeys
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.sites.cell.protocol import Mode, TreeChanges, TreeEntry
from pipelines.support.caching import read_cached, write_cached
from pipelines.support.text import digest

# These hold times. Without them ninja would only make the same files again.
_BOOKKEEPING = ("/.ninja_log", "/.ninja_deps")


class TreeRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What the last build left in a tree."""

    token: str
    """The tree has it too, unless it has been changed since."""
    passed: bool
    outputs: str
    """A hash of what the build left."""
    fixed_inputs: FixedInputs
    sources: str
    """The digest of their listing."""
    facts: dict[str, str]
    obstacle: str | None
    """Why the next build must start from nothing, whatever has changed."""
    read_by_configure: Reads
    read_by_build: Reads
    overwritten: tuple[str, ...]
    """The sources that the build changed or removed after configure."""
    scripts: tuple[str, ...]
    """The programs and scripts that were there before the build, and that it used."""
    direct_mode: DirectMode | None
    commands: list[CompileCommand] = []
    """With --quick: those of all builds in the tree, since each compiles only a part."""


class TreeUpdate(msgspec.Struct, frozen=True):
    """How a tree is brought up to date; build.sh describes the modes."""

    mode: Mode
    why: str


def choose_update(
    record: TreeRecord | None, sources: Listing | None, keys: RunKeys, *, quick: bool = False
) -> TreeUpdate:
    """Choose the least work that gives what a clean build would. `sources` are the record's."""
    if record is None or sources is None:
        return TreeUpdate("fresh", "there is no tree to build on")
    if why := record.obstacle or keys.fixed_inputs.change_since(record.fixed_inputs):
        return TreeUpdate("fresh", why)
    if quick:
        return TreeUpdate("quick", "the build system decides what is out of date")
    if why := keys.change_since(record.fixed_inputs, sources, record.read_by_configure):
        return TreeUpdate("fresh", why)
    return TreeUpdate("incremental", "configuring uses nothing that changed")


def digest_of_outputs(tree: TreeChanges, roots: Sequence[str], sources: Listing) -> str:
    """Hash all that a build has left, wherever under the cell's root it put it."""

    def is_output(path: str, made: TreeEntry | None) -> bool:
        root, _, name = path.partition("/")
        if path.endswith(_BOOKKEEPING) or (root in roots and name.startswith(".git/")):
            return False
        source = sources.states.get(name) if root in roots else None
        return not (made and source and _is_as_it_came(made, source))

    made = {path: (m.mode, m.content) for path, m in tree.made.items() if is_output(path, m)}
    return digest(made, [path for path in tree.removed if is_output(path, None)])


def _is_as_it_came(made: TreeEntry, source: str) -> bool:
    modes = {FILE: stat.S_IFREG | 0o644, PROGRAM: stat.S_IFREG | 0o755}
    return (made.mode, made.content) == (modes.get(source[0]), content_in(source))


class KeptTree(msgspec.Struct, frozen=True):
    """One of an engine's build trees, and where its record and its size are noted."""

    records: Path
    name: str

    def read(self) -> TreeRecord | None:
        return read_cached(self._record, TreeRecord)

    def write(self, record: TreeRecord) -> None:
        write_cached(self._record, record)

    def note_size(self, size: int) -> None:
        write_cached(self.records / "trees" / self.name, size)

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)

    @property
    def _record(self) -> Path:
        return self.records / "tree-records" / self.name


def evict_trees(records: Path, most_bytes: int, remove: Callable[[str], bool]) -> None:
    """Remove the trees that were used longest ago, until the rest fit."""
    found = []
    for path in (records / "trees").glob("pipelines-*"):
        with contextlib.suppress(OSError, ValueError):
            found.append((path.stat().st_mtime, int(path.read_text()), path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        total += size
        if total > most_bytes and remove(path.name):
            KeptTree(records, path.name).forget()
            path.unlink(missing_ok=True)
