"""Passed runs, kept with their files, so that none is repeated.

A run's key depends on what it reads, which is known only afterwards. So a store also has, for each
family of keys, an index of what its last runs read: each of those gives a key that may be there.
"""

import contextlib
import os
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO

import msgspec
from msgspec.structs import replace

from pipelines.errors import MachineError
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles
from pipelines.runner.reuse.history import RunHistory
from pipelines.runner.reuse.keys import RunKeys, RunOutputs
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.reuse.stores import ScopedStore, Store, read_value, write_value
from pipelines.support.archives import new_archive, unpack
from pipelines.support.files import sha256_of
from pipelines.support.text import digest

_MOST_IN_INDEX = 24


class CacheEntry(msgspec.Struct, frozen=True):
    """A run's result, what it read, and what it leaves to later runs."""

    result: Result
    reads: Reads = Reads()
    outputs: RunOutputs = RunOutputs()
    lacks_branches: bool = False
    """It compiled, and did not find out which `#if` branches that took."""
    obstacle: str | None = None
    """Why even a pass cannot be kept."""
    files: str = ""
    """The SHA-256 of the archive of its files, once it is stored."""


class ResultCache:
    """The passed runs in some stores. A store that cannot be used costs time, not correctness."""

    def __init__(
        self,
        local: Store,
        shared: Store | None,
        history: RunHistory,
        say: Callable[[str], None],
        *,
        read_only: bool = False,
        scope: str = "",
    ) -> None:
        """What is written in a `scope`, such as a pull request, is found only in that scope."""
        given = [local, *filter(None, [shared])]
        own: list[Store] = [ScopedStore(store, scope) for store in given] if scope else given
        self._local = own[0]
        self._say = say
        self._is_shared = shared is not None
        self._history = history
        self._stores = list(dict.fromkeys([*own, *given]))
        self._written = own[:1] if read_only else own
        self.shared_to_read = [*own[1:], *given[1:]]

    @property
    def shared_to_write(self) -> list[Store]:
        return self._written[1:]

    def find(self, keys: RunKeys) -> CacheEntry | None:
        for store in self._stores:
            for name in _index(store, keys):
                if reads := read_value(store, f"{name}.reads", Reads):
                    key = keys.key(reads)
                    entry = read_value(store, f"{key}.json", CacheEntry)
                    if entry and entry.result.key == key:
                        return replace(entry, reads=reads)
        return None

    def restore(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> Result | None:
        """Put a run's files in place and return its result, or None if they cannot be had."""
        started = time.monotonic()
        with contextlib.suppress(OSError):
            if not self._is_in_place(entry, files):
                with self._archive(entry) as archive:
                    files.clear()
                    unpack(archive, files.folder)
                    files.stamp.write_text(_signature(entry, files))
                    self._history.note(entry.result.id, keys, entry.reads)
                    if self._is_shared:
                        self._put(self._local, keys, entry, archive)
            seconds = round(time.monotonic() - started, 3)
            log = str(files.log)
            changes = {"seconds": seconds, "log": log, "started": 0, "compiles": None, "why": None}
            for store in self.shared_to_write:
                self.share(keys, entry, store)
            return replace(entry.result, cached=True, **changes)
        return None

    def store(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> None:
        with contextlib.suppress(OSError), new_archive() as archive:
            for path in files.owned():
                archive.add_path(path.name, path)
            entry = replace(entry, files=sha256_of(archive.finish()))
            for store in list(self._written):
                self._put(store, keys, entry, archive.finish())
            files.stamp.write_text(_signature(entry, files))

    def forget(self, keys: RunKeys) -> None:
        """Drop the old passes of a run that has now failed."""
        for _ in range(2 * _MOST_IN_INDEX):
            if not (entry := self.find(keys)):
                return
            for store in self._written:
                with contextlib.suppress(OSError):
                    store.remove(f"{entry.result.key}.json")

    def _is_in_place(self, entry: CacheEntry, files: RunFiles) -> bool:
        with contextlib.suppress(OSError):
            return files.stamp.read_text() == _signature(entry, files)
        return False

    def share(self, keys: RunKeys, entry: CacheEntry, store: Store) -> None:
        """Give a store a pass that only this machine had."""
        if not read_value(store, f"{entry.result.key}.json", CacheEntry):
            with contextlib.suppress(OSError), self._archive(entry) as archive:
                self._put(store, keys, entry, archive)

    def _put(self, store: Store, keys: RunKeys, entry: CacheEntry, archive: IO[bytes]) -> None:
        """Write the index last. Of two writers of it one wins, which only costs a miss."""
        reads = digest(entry.reads.files, entry.reads.sizes)
        try:
            archive.seek(0)
            store.write(f"{entry.files}.tar", archive)
            write_value(store, f"{entry.result.key}.json", replace(entry, reads=Reads()))
            write_value(store, f"{reads}.reads", entry.reads)
            index = dict.fromkeys([reads, *_index(store, keys)])
            write_value(store, f"{keys.family}.index", list(index)[:_MOST_IN_INDEX])
        except OSError as error:
            if store in self._written[1:]:
                self._written = self._written[:1]
                self._say(f"warning: cannot write to the shared cache, so it is only read: {error}")

    @contextlib.contextmanager
    def _archive(self, entry: CacheEntry) -> Iterator[IO[bytes]]:
        for store in self._stores:
            with tempfile.TemporaryFile() as copy:
                with contextlib.suppress(OSError), store.open(f"{entry.files}.tar") as stored:
                    shutil.copyfileobj(stored, copy)
                copy.seek(0)
                if sha256_of(copy) == entry.files:
                    copy.seek(0)
                    try:
                        yield copy
                    except (tarfile.TarError, MachineError) as error:
                        raise OSError(str(error)) from None
                    return
        raise FileNotFoundError(entry.files)


def _index(store: Store, keys: RunKeys) -> list[str]:
    return read_value(store, f"{keys.family}.index", list[str]) or []


def _signature(entry: CacheEntry, files: RunFiles) -> str:
    """Hash the state of a run's files. Unlike mtime, ctime cannot be set back."""
    paths = list(filter(os.path.lexists, map(str, files.owned())))
    marks = []
    while paths:  # as text, since a cached run would spend longer in pathlib than on the disk
        status = os.lstat(path := paths.pop())
        marks.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        if stat.S_ISDIR(status.st_mode):
            paths += [entry.path for entry in os.scandir(path)]
    return digest(entry.files, sorted(marks))
