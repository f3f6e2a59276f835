"""Passed runs, kept with their files, so that none is repeated.

A run's key depends on what the run reads, which is known only afterwards. So a store also has an
index for each family of keys (see keys.py), which lists what the last runs of that family read.
Each item of the index gives a key that may be in the store. The blobs are:

    FAMILY.index    the hashes of some Reads, newest first
    HASH.reads      one Reads
    KEY.json        a CacheEntry
    HASH.tar        the run's files
"""

import contextlib
import os
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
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
from pipelines.support.debug import ignoring, logger
from pipelines.support.files import sha256_of
from pipelines.support.text import digest

_MOST_IN_INDEX = 24


class CacheEntry(msgspec.Struct, frozen=True):
    """A run's result, with what the run read and what it leaves to later runs."""

    result: Result
    reads: Reads = Reads()
    outputs: RunOutputs = RunOutputs()
    lacks_branches: bool = False
    """Whether the run compiled without finding out which `#if` branches the compiler took."""
    obstacle: str | None = None
    """Why even a pass cannot be kept."""
    files: str = ""
    """The SHA-256 of the archive of the run's files, once the entry is stored."""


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
        trusts_local: bool = True,
    ) -> None:
        """What is written in a `scope`, such as a pull request, is found only in that scope.

        A scope also finds what was written outside any. `read_only` applies to the shared store.
        Unless it `trusts_local`, `find_trusted` looks only in the shared store.
        """
        self._history = history
        self._say = say
        self._has_shared_store = shared is not None

        unscoped = [local]
        if shared is not None:
            unscoped.append(shared)
        scoped = unscoped
        if scope:
            scoped = [ScopedStore(store, scope) for store in unscoped]
        self._local, *scoped_shared = scoped
        _, *unscoped_shared = unscoped

        self._stores_to_read = list(dict.fromkeys([*scoped, *unscoped]))
        self.shared_to_read = [*scoped_shared, *unscoped_shared]
        self._trusted = self._stores_to_read if trusts_local else self.shared_to_read
        self._shared_to_write = [] if read_only else scoped_shared

    @property
    def shared_to_write(self) -> list[Store]:
        """The shared store, unless there is none, it is read-only, or a write to it has failed."""
        return list(self._shared_to_write)

    def find(self, keys: RunKeys) -> CacheEntry | None:
        """Return a stored pass that saw the same inputs as the run would see now, or None."""
        return self._find_in(self._stores_to_read, keys)

    def find_trusted(self, keys: RunKeys) -> CacheEntry | None:
        """Like `find`, but only in the stores whose passes this command may use."""
        return self._find_in(self._trusted, keys)

    def _find_in(self, stores: Sequence[Store], keys: RunKeys) -> CacheEntry | None:
        for store in stores:
            for reads_digest in _read_index(store, keys):
                reads = read_value(store, f"{reads_digest}.reads", Reads)
                if not reads:
                    continue
                key = keys.key(reads)
                entry = read_value(store, f"{key}.json", CacheEntry)
                if entry and entry.result.key == key:
                    return replace(entry, reads=reads)
        return None

    def restore(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> Result | None:
        """Put a run's files in place and return its result, or None if the files cannot be had."""
        started = time.monotonic()
        with ignoring(OSError, doing="restoring a cached run's files"):
            if not _are_in_place(entry, files):
                self._unpack(keys, entry, files)
            seconds = round(time.monotonic() - started, 3)
            for store in self._shared_to_write:
                self.share(keys, entry, store)
            return replace(
                entry.result,
                cached=True,
                seconds=seconds,
                log=str(files.log),
                started=0,
                compiles=None,
                why=None,
            )
        return None

    def store(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> None:
        """Keep a passed run and its files, in every store that may be written."""
        with ignoring(OSError, doing="caching a run"), new_archive() as archive:
            for path in files.owned():
                archive.add_path(path.name, path)
            entry = replace(entry, files=sha256_of(archive.finish()))
            for store in self._stores_to_write():
                self._put(store, keys, entry, archive.finish())
            files.stamp.write_text(_signature(entry, files))

    def forget(self, keys: RunKeys) -> None:
        """Drop the old passes of a run that has now failed."""
        # The loop is bounded, as a pass in a store that cannot be written is found again and again.
        for _ in range(2 * _MOST_IN_INDEX):
            entry = self.find(keys)
            if not entry:
                return
            for store in self._stores_to_write():
                with ignoring(OSError, doing="removing an old pass from the cache"):
                    store.remove(f"{entry.result.key}.json")

    def share(self, keys: RunKeys, entry: CacheEntry, store: Store) -> None:
        """Copy a pass to a store, unless the store already has it."""
        if read_value(store, f"{entry.result.key}.json", CacheEntry):
            return
        with ignoring(OSError, doing="sharing a cached run"), self._open_archive(entry) as archive:
            self._put(store, keys, entry, archive)

    def _stores_to_write(self) -> list[Store]:
        return [self._local, *self._shared_to_write]

    def _unpack(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> None:
        """Replace a run's files with the stored ones. Raises OSError if they cannot be had."""
        with self._open_archive(entry) as archive:
            files.clear()
            unpack(archive, files.folder)
            files.stamp.write_text(_signature(entry, files))
            self._history.note(entry.result.id, keys, entry.reads)
            if self._has_shared_store:  # the pass may have come from there
                self._put(self._local, keys, entry, archive)

    def _put(self, store: Store, keys: RunKeys, entry: CacheEntry, archive: IO[bytes]) -> None:
        """Write all the blobs of a pass. A shared store that refuses is only read from then on."""
        reads_digest = digest(entry.reads.files, entry.reads.sizes)
        try:
            archive.seek(0)
            store.write(f"{entry.files}.tar", archive)
            write_value(store, f"{entry.result.key}.json", replace(entry, reads=Reads()))
            write_value(store, f"{reads_digest}.reads", entry.reads)
            # The index comes last. Of two writers of an index one wins, which only costs a miss.
            index = list(dict.fromkeys([reads_digest, *_read_index(store, keys)]))
            write_value(store, f"{keys.family}.index", index[:_MOST_IN_INDEX])
        except OSError as error:
            logger.debug("cannot store a run in the cache: %s", error)
            if store in self._shared_to_write:
                self._shared_to_write = []
                self._say(f"warning: cannot write to the shared cache, so it is only read: {error}")

    @contextlib.contextmanager
    def _open_archive(self, entry: CacheEntry) -> Iterator[IO[bytes]]:
        """Open a copy of a run's archive, from the first store that has it undamaged.

        Raises OSError if none has, or if the caller fails to unpack the archive.
        """
        name = f"{entry.files}.tar"
        for store in self._stores_to_read:
            with tempfile.TemporaryFile() as copy:
                with ignoring(OSError, doing=f"fetching {name}"), store.open(name) as stored:
                    shutil.copyfileobj(stored, copy)
                copy.seek(0)
                if sha256_of(copy) != entry.files:
                    continue
                copy.seek(0)
                try:
                    yield copy
                except (tarfile.TarError, MachineError) as error:
                    raise OSError(str(error)) from None
                return
        raise FileNotFoundError(entry.files)


def _read_index(store: Store, keys: RunKeys) -> list[str]:
    """List the hashes of what the last runs of this family of keys read, newest first."""
    return read_value(store, f"{keys.family}.index", list[str]) or []


def _are_in_place(entry: CacheEntry, files: RunFiles) -> bool:
    """Say whether a run's folder holds the files of this entry, untouched since they were put."""
    try:
        return files.stamp.read_text() == _signature(entry, files)
    except OSError:  # a folder that was never filled has no stamp
        return False


def _signature(entry: CacheEntry, files: RunFiles) -> str:
    """Hash the state of a run's files. Unlike mtime, ctime cannot be set back."""
    # Paths are text, since a cached run would spend longer in pathlib than on the disk.
    pending = [str(path) for path in files.owned() if os.path.lexists(path)]
    states = []
    while pending:
        path = pending.pop()
        status = os.lstat(path)
        states.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        if stat.S_ISDIR(status.st_mode):
            pending += [child.path for child in os.scandir(path)]
    return digest(entry.files, sorted(states))
