"""The sources: a listing of them, and a frozen copy. Runs get that copy, never the checkout.

A snapshot reads each file once, and hashes it as it is copied aside. So what is built is what was
hashed, whatever an editor does meanwhile. The stat cache trusts a file's times, and so serves only
to find that nothing needs to be run.
"""

import contextlib
import hashlib
import os
import posixpath
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec

from pipelines import git
from pipelines.errors import InputError
from pipelines.project.flaws import FLAWS, Flaw, flaw_in
from pipelines.project.listing import FILE, LINK, PROGRAM, Listing
from pipelines.project.source_files import list_files
from pipelines.support.archives import Archive
from pipelines.support.files import write_whole
from pipelines.support.text import comma_separated, digest

_COMPILED_START = (b"\x7fELF", b"!<arch>\n", b"BC\xc0\xde")
_COMPILED = len(FLAWS)
_SETTLED_NANOSECONDS = 2 * 10**9  # a file system's clock may tick this slowly

_Found = tuple[str, int | None]
"""A file's state, and what is odd about it: the index of a flaw, or _COMPILED."""


class Sources:
    """What the source folder holds."""

    def __init__(
        self, folder: Path, examine: Callable[[str], _Found | None], *, with_git: bool
    ) -> None:
        self.warnings: list[str] = []
        self._history = _History(folder) if with_git else None
        states: dict[str, str] = {}
        self._odd: dict[str, int] = {}
        for name in list_files(folder, self.warnings):
            if found := examine(name):
                states[name] = found[0]
                if found[1] is not None:
                    self._odd[name] = found[1]
        self.listing = Listing(states, digest(self._history.state) if self._history else "")
        links = ((name, state[1:]) for name, state in states.items() if state[0] == LINK)
        for name, target in links:
            if posixpath.normpath(posixpath.join(name, "..", target)).startswith("../"):
                outside = "links outside the source folder; builds cannot follow it"
                self.warnings.append(f"{name} {outside}")
        for flaw in FLAWS:
            if names := [name for name, its in self.suspects.items() if its is flaw]:
                self.warnings.append(f"{flaw.what}: {comma_separated(names)}. {flaw.fix}")

    @property
    def has_history(self) -> bool:
        return self._history is not None

    @cached_property
    def suspects(self) -> dict[str, Flaw]:
        """Git LFS pointers, and scripts with CRLF line endings."""
        return {name: FLAWS[odd] for name, odd in self._odd.items() if odd != _COMPILED}

    @cached_property
    def compiled(self) -> list[str]:
        """Objects, libraries and programs: most often left by a build in the checkout."""
        return [name for name, odd in self._odd.items() if odd == _COMPILED]


class Snapshot(Sources):
    """The sources as they were when it was taken."""

    def __init__(self, folder: Path, scratch: Path, spool: IO[bytes], *, with_git: bool) -> None:
        self._scratch = scratch
        self._spool = spool
        self._lock = threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}

        def freeze(name: str) -> _Found | None:
            offset = spool.tell()
            found = _examine(folder, name, spool.write)
            self._places[name] = offset, spool.tell() - offset
            return found

        super().__init__(folder, freeze, with_git=with_git)

    @property
    def names(self) -> list[str]:
        return list(self.listing.states)

    def read(self, name: str) -> bytes:
        offset, size = self._places[name]
        with self._lock:
            self._spool.seek(offset)
            return self._spool.read(size)

    def add_to(self, archive: Archive, prefix: str, names: Iterable[str]) -> None:
        archive.add_folder(prefix)
        with self._lock:
            for name in names:
                state = self.listing.states[name]
                offset, size = self._places[name]
                if state[0] == LINK:
                    archive.add_link(f"{prefix}/{name}", state[1:])
                else:
                    self._spool.seek(offset)
                    mode = 0o755 if state[0] == PROGRAM else 0o644
                    archive.add_stream(f"{prefix}/{name}", self._spool, size, mode)

    def add_repository(self, archive: Archive, prefix: str) -> None:
        assert self._history is not None
        with self._lock:
            archive.add_path(f"{prefix}/.git", self._history.exported(self._scratch))


@contextlib.contextmanager
def take_snapshot(folder: Path, *, with_git: bool = False) -> Iterator[Snapshot]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as spool:
        yield Snapshot(folder, Path(scratch), spool, with_git=with_git)


def list_with_stat_cache(folder: Path, memory: Path, *, with_git: bool = False) -> Sources:
    """List the sources, reading only those whose inode, size or times are not those in `memory`.

    Unlike its mtime, a file's ctime cannot be set back.
    """
    kind = dict[str, tuple[tuple[int, int, int, int], _Found]]
    try:
        known = msgspec.msgpack.decode(memory.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        known = {}
    kept = {}
    settled = time.time_ns() - _SETTLED_NANOSECONDS
    start = f"{folder}/"

    def recall(name: str) -> _Found | None:
        try:
            status = os.lstat(start + name)
        except OSError:
            return _examine(folder, name, len)
        marks = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if (last := known.get(name)) and last[0] == marks:
            kept[name] = last
            return last[1]
        found = _examine(folder, name, len)
        if found and marks[3] < settled and (name + found[0]).isascii():  # MessagePack is UTF-8
            kept[name] = marks, found
        return found

    sources = Sources(folder, recall, with_git=with_git)
    if kept != known:
        with contextlib.suppress(OSError):
            write_whole(memory, msgspec.msgpack.encode(kept))
    return sources


def _examine(folder: Path, name: str, copy: Callable[[bytes], object]) -> _Found | None:
    path = f"{folder}/{name}"
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return LINK + os.readlink(path), None
        if not stat.S_ISREG(mode):
            return None
        with open(path, "rb", buffering=0) as file:
            chunk = file.read(1 << 16)
            odd = _oddity(name, chunk)
            content = hashlib.sha256()
            while chunk:
                content.update(chunk)
                copy(chunk)
                chunk = file.read(1 << 18)
            size = file.tell()
    except (FileNotFoundError, NotADirectoryError):  # tracked, but deleted
        return None
    except PermissionError:
        raise InputError(f"cannot read {path}", "Make it readable, or ignore it.") from None
    kind = PROGRAM if mode & 0o100 else FILE
    return f"{kind}{content.hexdigest()}{size}", odd


def _oddity(name: str, start: bytes) -> int | None:
    if flaw := flaw_in(name, start):
        return FLAWS.index(flaw)
    return _COMPILED if start.startswith(_COMPILED_START) else None


class _History:
    """The commit, tags and index as of the snapshot, exported only if a run needs them."""

    def __init__(self, folder: Path) -> None:
        repository = git.Repository.around(folder)
        commit = repository.commit() if repository else None
        if not (repository and commit):
            fix = "Commit the sources, or remove `git: true`."
            raise InputError(f"project.git is true, but {folder} has no git commit", fix)
        self.state = (
            commit,
            repository.tags(),
            git.staged_entries(folder),
            repository.shallow_ends(),
        )
        self._folder = folder
        self._repository = repository
        self._exported = False

    def exported(self, scratch: Path) -> Path:
        if not self._exported:
            commit, tags, staged, _ = self.state
            self._repository.export(commit, tags, self._folder, scratch)
            if staged:
                git.stage(staged, self._folder, scratch)
            self._exported = True
        return scratch / ".git"
