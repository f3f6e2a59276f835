"""The sources: a listing of them, and a frozen copy. Runs get that copy, never the checkout.

A snapshot reads each file once, and hashes it as it is copied aside. So what is built is what was
hashed, whatever an editor does meanwhile. The stat cache trusts a file's times, and so serves only
to find that nothing needs to be run.
"""

import contextlib
import copy
import hashlib
import os
import posixpath
import re
import stat
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Self

import msgspec

from pipelines import git
from pipelines.errors import InputError
from pipelines.project.flaws import FLAWS, Flaw, flaw_in
from pipelines.project.listing import FILE, FIXED_COMMIT, LINK, PROGRAM, Listing, content_in
from pipelines.project.source_files import list_files
from pipelines.support.archives import Archive
from pipelines.support.debug import ignoring
from pipelines.support.files import building_folder, temporary_folder, write_whole
from pipelines.support.text import comma_separated, digest

_COMPILED_MAGIC = (b"\x7fELF", b"!<arch>\n", b"BC\xc0\xde")  # ELF, a static library, LLVM bitcode
_COMPILED = len(FLAWS)
"""The oddity of a compiled file. Any lower oddity is an index into `FLAWS`."""

_PRAGMA_ONCE = re.compile(rb"#\s*pragma\s+once|_Pragma\s*\(\s*\"once")

_SETTLED_NANOSECONDS = 2 * 10**9  # a file system's clock may tick this slowly
_FIRST_CHUNK_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 18


class _ExaminedFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What reading a source has shown."""

    state: str
    """The file's type, hash and size, as `Listing` holds them."""
    oddity: int | None
    """The index of the file's flaw in `FLAWS`, or `_COMPILED`, or None for an ordinary file."""


class _StatCacheEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a source held when it last had this `signature`."""

    signature: tuple[int, int, int, int]
    """The file's inode, size, mtime and ctime."""
    examined: _ExaminedFile


class _SpoolExtent(msgspec.Struct, frozen=True, gc=False):
    """Where a source's bytes lie in a snapshot's spool."""

    offset: int
    size: int


class Sources:
    """A listing of the source folder, with warnings about files that may spoil a build."""

    def __init__(
        self, folder: Path, examine: Callable[[str], _ExaminedFile | None], *, with_git: bool
    ) -> None:
        """`examine` is called once with each file's name, and returns None to leave it out."""
        self.warnings: list[str] = []
        real_state = _GitState(folder) if with_git else None
        self._git_state: _GitState | _FixedCommit | None = real_state
        self._with_fixed_commit: dict[str, Self] = {}
        self._oddities: dict[str, int] = {}
        states: dict[str, str] = {}
        for name in list_files(folder, self.warnings):
            examined = examine(name)
            if examined is None:
                continue
            states[name] = examined.state
            if examined.oddity is not None:
                self._oddities[name] = examined.oddity
        repository_digest = real_state.digest() if real_state else ""
        self.listing = Listing(states, repository_digest)
        self._warn_of_outside_links()
        self._warn_of_flaws()

    @property
    def has_history(self) -> bool:
        """Whether runs are given the git repository too."""
        return self._git_state is not None

    def with_fixed_commit(self, tag: str) -> Self:
        """Return these sources with a repository of one commit, which has this tag and no file."""
        if tag not in self._with_fixed_commit:
            twin = copy.copy(self)
            twin._git_state = _FixedCommit(tag)
            twin.listing = Listing(self.listing.states, FIXED_COMMIT + tag)
            self._with_fixed_commit.setdefault(tag, twin)
        return self._with_fixed_commit[tag]

    @cached_property
    def suspects(self) -> dict[str, Flaw]:
        """The flaw of each Git LFS pointer and each script with CRLF line endings, by name."""
        oddities = self._oddities.items()
        return {name: FLAWS[oddity] for name, oddity in oddities if oddity != _COMPILED}

    @cached_property
    def compiled(self) -> list[str]:
        """The names of objects, libraries and programs, most often left by a build in place."""
        return [name for name, oddity in self._oddities.items() if oddity == _COMPILED]

    def _warn_of_outside_links(self) -> None:
        for name, state in self.listing.states.items():
            if state[0] != LINK:
                continue
            target = posixpath.normpath(posixpath.join(name, "..", state.removeprefix(LINK)))
            if target.startswith("../"):
                warning = f"{name} links outside the source folder; builds cannot follow it"
                self.warnings.append(warning)

    def _warn_of_flaws(self) -> None:
        for flaw in FLAWS:
            names = [name for name, found in self.suspects.items() if found is flaw]
            if names:
                self.warnings.append(f"{flaw.what}: {comma_separated(names)}. {flaw.fix}")


class Snapshot(Sources):
    """A frozen copy of the sources, which `take_snapshot` makes. Any thread may read it.

    The bytes of all files lie end to end in one temporary file, the *spool*.
    """

    def __init__(self, folder: Path, scratch: Path, spool: IO[bytes], *, with_git: bool) -> None:
        self._folder = folder
        self._scratch = scratch
        self._spool = spool
        self._lock = threading.Lock()
        self._extents: dict[str, _SpoolExtent] = {}

        def examine_and_spool(name: str) -> _ExaminedFile | None:
            offset = spool.tell()
            examined = _examine(folder, name, sink=spool.write)
            self._extents[name] = _SpoolExtent(offset, spool.tell() - offset)
            return examined

        super().__init__(folder, examine_and_spool, with_git=with_git)

    @property
    def names(self) -> list[str]:
        """The paths of all sources from the source folder, sorted."""
        return list(self.listing.states)

    def read(self, name: str) -> bytes:
        """Return what a source held when the snapshot was taken."""
        extent = self._extents[name]
        with self._lock:
            self._spool.seek(extent.offset)
            return self._spool.read(extent.size)

    @cached_property
    def twin_headers(self) -> dict[str, int]:
        """The `#pragma once` headers whose text another source has too, each with its own number.

        The number is the header's place among all sources, so an edit does not change it.
        """
        copies = Counter(content_in(state) for state in self.listing.states.values())
        twins = {}
        for number, (name, state) in enumerate(self.listing.states.items(), 1):
            is_twin = state[0] != LINK and copies[content_in(state)] > 1
            if is_twin and _PRAGMA_ONCE.search(self.read(name)):
                twins[name] = number
        return twins

    def add_to(self, archive: Archive, prefix: str, names: Iterable[str]) -> None:
        """Add the sources `names` to an archive, in the folder `prefix`."""
        archive.add_folder(prefix)
        with self._lock:
            for name in names:
                state = self.listing.states[name]
                if state[0] == LINK:
                    archive.add_link(f"{prefix}/{name}", state.removeprefix(LINK))
                else:
                    extent = self._extents[name]
                    self._spool.seek(extent.offset)
                    mode = 0o755 if state[0] == PROGRAM else 0o644
                    archive.add_stream(f"{prefix}/{name}", self._spool, extent.size, mode)

    def add_repository(self, archive: Archive, prefix: str) -> None:
        """Add the sources' git repository to an archive, as `prefix`/.git."""
        with self._lock:
            state = self._git_state or self._state_for_diff
            archive.add_path(f"{prefix}/.git", state.export(self._scratch))

    @cached_property
    def _state_for_diff(self) -> "_GitState":
        """The repository that a job with `diff` gets, where builds get none."""
        return _GitState(self._folder)


@contextlib.contextmanager
def take_snapshot(folder: Path, *, with_git: bool = False) -> Iterator[Snapshot]:
    """Freeze the sources under `folder`. The copy lasts until the block ends."""
    with temporary_folder() as scratch, tempfile.TemporaryFile() as spool:
        yield Snapshot(folder, scratch, spool, with_git=with_git)


def list_with_stat_cache(folder: Path, cache: Path, *, with_git: bool = False) -> Sources:
    """List the sources, reading only files whose inode, size or times have changed.

    The stat cache is kept in the `cache` folder. Unlike its mtime, a file's ctime cannot be set
    back.
    """
    memory = cache / "engines/stat-cache" / digest(str(folder))[:24]
    old_entries = _read_stat_cache(memory)
    new_entries = {}
    settled_before = time.time_ns() - _SETTLED_NANOSECONDS
    prefix = f"{folder}/"

    def recall_or_examine(name: str) -> _ExaminedFile | None:
        try:
            status = os.lstat(prefix + name)
        except OSError:  # `_examine` tells a deleted file from an unreadable one
            return _examine(folder, name)
        signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        entry = old_entries.get(name)
        if entry is not None and entry.signature == signature:
            new_entries[name] = entry
            return entry.examined

        examined = _examine(folder, name)
        if examined is None:
            return None
        is_storable = name.isascii() and examined.state.isascii()  # MessagePack is UTF-8
        if is_storable and status.st_ctime_ns < settled_before:
            new_entries[name] = _StatCacheEntry(signature, examined)
        return examined

    sources = Sources(folder, recall_or_examine, with_git=with_git)
    if new_entries != old_entries:
        with ignoring(OSError, doing="writing the stat cache"):
            write_whole(memory, msgspec.msgpack.encode(new_entries))
    return sources


def _read_stat_cache(path: Path) -> dict[str, _StatCacheEntry]:
    with (
        ignoring(OSError, msgspec.DecodeError, doing="reading the stat cache"),
        contextlib.suppress(FileNotFoundError),
    ):
        return msgspec.msgpack.decode(path.read_bytes(), type=dict[str, _StatCacheEntry])
    return {}


def _examine(
    folder: Path, name: str, sink: Callable[[bytes], object] | None = None
) -> _ExaminedFile | None:
    """Hash a source, and pass its bytes to any `sink`. Return None if it is no file or link."""
    path = f"{folder}/{name}"
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return _ExaminedFile(LINK + os.readlink(path), None)
        if not stat.S_ISREG(mode):
            return None
        with open(path, "rb", buffering=0) as file:
            chunk = file.read(_FIRST_CHUNK_BYTES)
            oddity = _oddity(name, chunk)
            content = hashlib.sha256()
            while chunk:
                content.update(chunk)
                if sink:
                    sink(chunk)
                chunk = file.read(_CHUNK_BYTES)
            size = file.tell()
    except (FileNotFoundError, NotADirectoryError):  # tracked, but deleted
        return None
    except PermissionError:
        raise InputError(f"cannot read {path}", "Make it readable, or ignore it.") from None
    kind = PROGRAM if mode & stat.S_IXUSR else FILE
    return _ExaminedFile(f"{kind}{content.hexdigest()}{size}", oddity)


def _oddity(name: str, first_bytes: bytes) -> int | None:
    flaw = flaw_in(name, first_bytes)
    if flaw:
        return FLAWS.index(flaw)
    return _COMPILED if first_bytes.startswith(_COMPILED_MAGIC) else None


class _GitState:
    """The commit, tags and index as of the snapshot, exported only if a run needs them."""

    def __init__(self, folder: Path) -> None:
        repository = git.Repository.around(folder)
        commit = repository.commit() if repository else None
        if not (repository and commit):
            fix = "Commit the sources, or remove `git: true`."
            raise InputError(f"project.git is true, but {folder} has no git commit", fix)
        self._folder = folder
        self._repository = repository
        self._commit = commit
        self._tags = repository.tags()
        self._staged = git.staged_entries(folder)
        self._shallow_ends = repository.shallow_ends()
        self._is_exported = False

    def digest(self) -> str:
        """Hash all that the exported repository depends on."""
        return digest((self._commit, self._tags, self._staged, self._shallow_ends))

    def export(self, scratch: Path) -> Path:
        """Return `scratch`/.git, which the first call makes a repository in this state."""
        if not self._is_exported:
            self._repository.export(self._commit, self._tags, self._folder, scratch)
            if self._staged:
                git.stage(self._staged, self._folder, scratch)
            self._is_exported = True
        return scratch / ".git"


class _FixedCommit:
    """A repository that is the same whatever the sources are, for `stamp: false`."""

    def __init__(self, tag: str) -> None:
        self._tag = tag

    def export(self, scratch: Path) -> Path:
        """Return the .git of such a repository, which the first call makes under `scratch`."""
        folder = scratch / "fixed"
        if not folder.exists():
            with building_folder(folder) as new:
                git.make_fixed_commit(new, self._tag)
        return folder / ".git"
