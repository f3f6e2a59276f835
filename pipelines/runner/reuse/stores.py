"""Places that keep blobs by name. A blob appears whole or not at all, so writers need no lock."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple, Protocol, TypeVar

from pipelines.errors import InputError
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
_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs")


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
            total += blob.size
            if total > most_bytes:
                with ignoring(OSError, doing=f"evicting {blob.name}"):
                    self.remove(blob.name)


class UrlStore:
    """A store in any place that fsspec can reach, such as s3://bucket/folder."""

    def __init__(self, url: str, say: Callable[[str], None]) -> None:
        import fsspec

        try:
            self._file_system, self._folder = fsspec.url_to_fs(url)
        except (ValueError, ImportError) as error:
            fix = "Give a folder, or a URL that fsspec knows; s3:// needs the package s3fs."
            raise InputError(f"cannot use the shared cache: {error}", fix) from None
        self._is_bucket = url.partition("://")[0] in _BUCKET_SCHEMES
        self._say = say
        self._has_warned = False
        self._has_written = False

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Download a blob in one request, whose answer tells a miss from a bad login."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                with _as_os_errors():
                    self._file_system.get_file(f"{self._folder}/{name}", f"{folder}/blob")
            except OSError as error:
                if not _is_a_miss(error):
                    self._warn_once(error)
                raise
            with open(f"{folder}/blob", "rb") as file:
                yield file

    def write(self, name: str, content: IO[bytes]) -> None:
        """Upload a blob. After the first, warn if the store cannot be read."""
        with _as_os_errors():
            if not self._is_bucket:  # on S3, making a folder would make a bucket
                self._file_system.makedirs(self._folder, exist_ok=True)
            with self._file_system.open(f"{self._folder}/{name}", "wb") as file:
                shutil.copyfileobj(content, file)
        if not self._has_written:
            self._has_written = True
            self._warn_if_unreadable(name)

    def remove(self, name: str) -> None:
        """Remove a blob."""
        with _as_os_errors():
            self._file_system.rm_file(f"{self._folder}/{name}")

    def _warn_if_unreadable(self, name: str) -> None:
        """Try to read a blob that exists. For any other, a denial would look like a miss."""
        try:
            with _as_os_errors():
                self._file_system.cat_file(f"{self._folder}/{name}", start=0, end=1)
        except OSError as error:
            self._warn_once(error)

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            self._say(f"warning: cannot read the shared cache: {error}")
        self._has_warned = True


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
        if not _is_a_miss(error):
            logger.debug("cannot read %s from the cache: %s", name, error)
        return None
    if _checksum(data) != checksum:
        logger.debug("%s is damaged in the cache", name)
        return None
    return from_json(data, kind)


def open_store(place: str, say: Callable[[str], None]) -> Store:
    """Open the store at a URL or in a folder. `say` is given its warnings."""
    if "://" in place:
        return UrlStore(place, say)
    return FolderStore(Path(place).expanduser())


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _is_a_miss(error: OSError) -> bool:
    """Say whether an error only means that the blob is not there."""
    # To a role that may not list the bucket, S3 denies access to a name that is not there.
    return isinstance(error, FileNotFoundError) or "(AccessDenied)" in str(error.__cause__)


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Turn any error into an OSError, since each of fsspec's back ends has errors of its own."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error
