"""Kept build trees: our record of each, and how much of one the next build may use.

make and ninja know only the dependencies that a project declares, so nothing that they made is
built upon. A build starts from the tree as configure left it, or else from nothing.
"""

import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipelines.project.listing import FILE, PROGRAM, Listing, content_in
from pipelines.runner.reuse.direct_mode import DirectMode
from pipelines.runner.reuse.keys import FixedInputs, RunKeys
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.sites.cell.protocol import Mode, TreeChanges, TreeEntry
from pipelines.support.caching import read_cached, to_json, write_cached
from pipelines.support.debug import ignoring
from pipelines.support.files import write_whole
from pipelines.support.text import digest

# These hold times. Without them ninja would only make the same files again.
_NINJA_BOOKKEEPING = ("/.ninja_log", "/.ninja_deps")
# The mode with which each type of source arrives in a tree.
_SOURCE_MODES = {FILE: stat.S_IFREG | 0o644, PROGRAM: stat.S_IFREG | 0o755}


class TreeRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What the last build left in a tree."""

    token: str
    """A random name for that build. The tree holds the same token, unless it has changed since."""
    passed: bool
    outputs: str
    """A hash of what the build left."""
    fixed_inputs: FixedInputs
    sources: str
    """The digest of the sources' listing, which RunHistory keeps."""
    facts: dict[str, str]
    """What the workspace said of itself, such as its distro and its compiler's version."""
    obstacle: str | None
    """Why the next build must start from nothing, whatever has changed."""
    read_by_configure: Reads
    read_by_build: Reads
    overwritten: tuple[str, ...]
    """The sources that the build changed or removed after configure."""
    scripts: tuple[str, ...]
    """The programs and scripts that were there before the build, and that the build used."""
    direct_mode: DirectMode | None
    commands: list[CompileCommand] = []
    """With --quick: the commands of all builds in the tree, since each compiles only a part."""


class TreeUpdate(msgspec.Struct, frozen=True):
    """How a tree is brought up to date; build.sh describes the modes."""

    mode: Mode
    why: str


def choose_update(
    record: TreeRecord | None, sources: Listing | None, keys: RunKeys, *, quick: bool = False
) -> TreeUpdate:
    """Choose the least work that gives what a clean build would.

    `sources` are the sources of the recorded build, and `keys` have the inputs of the new one.
    """
    if record is None or sources is None:
        return TreeUpdate("fresh", "there is no tree to build on")
    why = record.obstacle or keys.fixed_inputs.change_since(record.fixed_inputs)
    if why:
        return TreeUpdate("fresh", why)
    if quick:
        return TreeUpdate("quick", "the build system decides what is out of date")
    why = keys.change_since(record.fixed_inputs, sources, record.read_by_configure)
    if why:
        return TreeUpdate("fresh", why)
    return TreeUpdate("incremental", "configuring uses nothing that changed")


def digest_of_outputs(tree: TreeChanges, roots: Sequence[str], sources: Listing) -> str:
    """Hash all that a build has made or removed, anywhere under the cell's root.

    `roots` are the tree's folders that hold a copy of the sources.
    """
    made = {}
    for path, entry in tree.made.items():
        if _is_bookkeeping(path, roots) or _is_unchanged_source(path, entry, roots, sources):
            continue
        made[path] = (entry.mode, entry.content)
    removed = [path for path in tree.removed if not _is_bookkeeping(path, roots)]
    return digest(made, removed)


def _is_bookkeeping(path: str, roots: Sequence[str]) -> bool:
    """Say whether a path is one of ninja's or git's own records, and so no output of the build."""
    root, _, name = path.partition("/")
    return path.endswith(_NINJA_BOOKKEEPING) or (root in roots and name.startswith(".git/"))


def _is_unchanged_source(
    path: str, entry: TreeEntry, roots: Sequence[str], sources: Listing
) -> bool:
    """Say whether a file that a build touched still has the mode and the text of its source."""
    root, _, name = path.partition("/")
    state = sources.states.get(name)
    if root not in roots or not state:
        return False
    source_type = state[0]
    return entry.mode == _SOURCE_MODES.get(source_type) and entry.content == content_in(state)


class KeptTree(msgspec.Struct, frozen=True):
    """One of an engine's build trees, whose record and size are noted in the folder `records`."""

    records: Path
    name: str

    def read(self) -> TreeRecord | None:
        """Return the tree's record, or None if that is missing or damaged."""
        return read_cached(self._record_file, TreeRecord)

    def write(self, record: TreeRecord) -> None:
        """Replace the tree's record. No job can run without it, so a full disk is an error."""
        write_whole(self._record_file, to_json(record))

    def note_size(self, size: int) -> None:
        """Note the tree's size in bytes for `evict_trees`, and mark the tree as just used."""
        write_cached(self.records / "trees" / self.name, size)

    def forget(self) -> None:
        """Remove the tree's record, so that the next build starts from nothing."""
        self._record_file.unlink(missing_ok=True)

    @property
    def _record_file(self) -> Path:
        return self.records / "tree-records" / self.name


class _TreeSizeNote(NamedTuple):
    """What `KeptTree.note_size` has written. The file has the tree's name."""

    last_used: float
    size: int
    file: Path


def evict_trees(records: Path, most_bytes: int, remove: Callable[[str], bool]) -> None:
    """Remove the trees that were used longest ago, until the rest fit.

    `remove` is given a tree's name, and says whether the tree could be removed.
    """
    notes = []
    for file in (records / "trees").glob("pipelines-*"):
        with ignoring(OSError, ValueError, doing=f"reading the size of {file.name}"):
            notes.append(_TreeSizeNote(file.stat().st_mtime, int(file.read_text()), file))
    total = 0
    for note in sorted(notes, reverse=True):
        total += note.size
        if total > most_bytes and remove(note.file.name):
            KeptTree(records, note.file.name).forget()
            note.file.unlink(missing_ok=True)
