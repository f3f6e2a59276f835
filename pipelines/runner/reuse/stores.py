"""Places that keep blobs by name. A blob appears whole or not at all, so writers need no lock."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple, Protocol, TypeVar

from pipelines.support.caching import from_json, to_json
from pipelines.support.debug import ignoring, logger
from pipelines.support.files import replacing
from pipelines.support.text import digest

T = TypeVar("T")

# A SHA-256 and the kind of blob: 9f86…0a08.json
_BLOB_NAME = re.compile(r"[0-9a-f]{64}\.(json|tar|reads|index|last|sources)")
# A blob that is still being written: .9f86…0a08.json.4121.1403.partial
_PARTIAL_BLOB_NAME = re.compile(rf"\.{_BLOB_NAME.pattern}\.[\d.]+\.partial")
_ABANDONED_SECONDS = 600


class Store(Protocol):
    """A place for blobs. Whatever goes wrong with a store is an OSError."""

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Open a blob for reading."""

    def write(self, name: str, content: IO[bytes]) -> None:
        """Create or replace a blob."""

    def remove(self, name: str) -> None:
        """Remove a blob."""


class _BlobFile(NamedTuple):
    """A blob in a FolderStore, as eviction sees it."""

    last_used: float
    size: int
    name: str


class FolderStore:
    """A store in a folder, which may be on a network file system."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, name: str) -> IO[bytes]:
        """Open a blob, and mark it as just used so that `evict` spares it."""
        with contextlib.suppress(OSError):  # the blob may be missing, or the folder read-only
            os.utime(f"{self._folder}/{name}")
        return open(f"{self._folder}/{name}", "rb")

    def write(self, name: str, content: IO[bytes]) -> None:
        """Create or replace a blob, by renaming a finished file."""
        with replacing(self._folder / name) as file:
            shutil.copyfileobj(content, file)

    def remove(self, name: str) -> None:
        """Remove a blob, if it is there."""
        (self._folder / name).unlink(missing_ok=True)

    def evict(self, most_bytes: int) -> None:
        """Drop what killed writers left, and the blobs that were used longest ago.

        The folder may hold other files too, which stay. Another machine may be evicting at the
        same time, so any file may vanish.
        """
        blobs = []
        abandoned_before = time.time() - _ABANDONED_SECONDS
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                if _BLOB_NAME.fullmatch(path.name):
                    blobs.append(_BlobFile(status.st_mtime, status.st_size, path.name))
                elif _PARTIAL_BLOB_NAME.fullmatch(path.name) and status.st_mtime < abandoned_before:
                    path.unlink()
        total = 0
        for blob in sorted(blobs, reverse=True):
            if total + blob.size <= most_bytes:
                total += blob.size
                continue
            with ignoring(OSError, doing=f"evicting {blob.name}"):
                self.remove(blob.name)


class ScopedStore:
    """One scope's part of another store. Its blobs have other names than any other scope's."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._scope = scope

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Open a blob of this scope."""
        return self._store.open(self._scoped_name(name))

    def write(self, name: str, content: IO[bytes]) -> None:
        """Create or replace a blob of this scope."""
        self._store.write(self._scoped_name(name), content)

    def remove(self, name: str) -> None:
        """Remove a blob of this scope."""
        self._store.remove(self._scoped_name(name))

    def _scoped_name(self, name: str) -> str:
        _, _, extension = name.rpartition(".")
        return f"{digest(self._scope, name)}.{extension}"


def write_value(store: Store, name: str, value: object) -> None:
    """Store a value as JSON, after a line with the checksum of that JSON."""
    data = to_json(value)
    store.write(name, io.BytesIO(_checksum(data) + b"\n" + data))


def read_value(store: Store, name: str, kind: type[T]) -> T | None:
    """Read what `write_value` has stored. Return None if the blob is damaged or missing."""
    try:
        with store.open(name) as file:
            checksum, _, data = file.read().partition(b"\n")
    except OSError as error:
        if not is_a_miss(error):
            logger.debug("cannot read %s from the cache: %s", name, error)
        return None
    if _checksum(data) != checksum:
        logger.debug("%s is damaged in the cache", name)
        return None
    return from_json(data, kind)


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def is_a_miss(error: OSError) -> bool:
    """Say whether an error only means that the blob is not there."""
    # To a role that may not list the bucket, S3 denies access to a name that is not there.
    return isinstance(error, FileNotFoundError) or "(AccessDenied)" in str(error.__cause__)
