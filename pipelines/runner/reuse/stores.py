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
from typing import IO, Protocol, TypeVar

from pipelines.errors import InputError
from pipelines.support.caching import from_json, to_json
from pipelines.support.files import replacing
from pipelines.support.text import digest

T = TypeVar("T")

_BLOB = r"[0-9a-f]{64}\.(json|tar|reads|index|last|sources)"
_PARTIAL = re.compile(rf"\.{_BLOB}\.[\d.]+\.partial")
_ABANDONED_SECONDS = 600
_BUCKETS = ("s3", "s3a", "gs", "gcs", "az", "abfs")


class Store(Protocol):
    """A place for blobs. Whatever goes wrong with one is an OSError."""

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    def write(self, name: str, content: IO[bytes]) -> None: ...

    def remove(self, name: str) -> None: ...


class FolderStore:
    """A folder, which may be on a network file system."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, name: str) -> IO[bytes]:
        with contextlib.suppress(OSError):  # it may be read-only
            os.utime(f"{self._folder}/{name}")
        return open(f"{self._folder}/{name}", "rb")

    def write(self, name: str, content: IO[bytes]) -> None:
        with replacing(self._folder / name) as file:
            shutil.copyfileobj(content, file)

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def evict(self, most_bytes: int) -> None:
        """Drop what killed writers left, and the blobs that were used longest ago.

        The folder may hold other things too.
        """
        found = []
        long_ago = time.time() - _ABANDONED_SECONDS
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):  # another machine may be at the same task
                status = path.stat()
                if re.fullmatch(_BLOB, path.name):
                    found.append((status.st_mtime, status.st_size, path.name))
                elif _PARTIAL.fullmatch(path.name) and status.st_mtime < long_ago:
                    path.unlink()
        total = 0
        for _, size, name in sorted(found, reverse=True):
            total += size
            if total > most_bytes:
                with contextlib.suppress(OSError):
                    self.remove(name)


class UrlStore:
    """Any place that fsspec can reach, such as s3://bucket/folder."""

    def __init__(self, url: str, say: Callable[[str], None]) -> None:
        import fsspec

        try:
            self._files, self._folder = fsspec.url_to_fs(url)
        except (ValueError, ImportError) as error:
            fix = "Give a folder, or a URL that fsspec knows; s3:// needs the package s3fs."
            raise InputError(f"cannot use the shared cache: {error}", fix) from None
        self._is_bucket = url.partition("://")[0] in _BUCKETS
        self._say: Callable[[str], None] | None = say
        self._has_written = False

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Download it in one request, whose answer tells a miss from a bad login."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                with _as_os_errors():
                    self._files.get_file(f"{self._folder}/{name}", f"{folder}/blob")
            except OSError as error:
                if not _is_a_miss(error):
                    self._warn(error)
                raise
            with open(f"{folder}/blob", "rb") as file:
                yield file

    def write(self, name: str, content: IO[bytes]) -> None:
        """Make a folder only where there are folders: on S3 that would make a bucket."""
        with _as_os_errors():
            if not self._is_bucket:
                self._files.makedirs(self._folder, exist_ok=True)
            with self._files.open(f"{self._folder}/{name}", "wb") as file:
                shutil.copyfileobj(content, file)
        if not self._has_written:  # only a blob that is there shows that reading is denied
            self._has_written = True
            try:
                with _as_os_errors():
                    self._files.cat_file(f"{self._folder}/{name}", start=0, end=1)
            except OSError as error:
                self._warn(error)

    def remove(self, name: str) -> None:
        with _as_os_errors():
            self._files.rm_file(f"{self._folder}/{name}")

    def _warn(self, error: OSError) -> None:
        if self._say:
            self._say(f"warning: cannot read the shared cache: {error}")
        self._say = None


class ScopedStore:
    """A part of a store, whose blobs have other names than those of any other part."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._scope = scope

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return self._store.open(self._name(name))

    def write(self, name: str, content: IO[bytes]) -> None:
        self._store.write(self._name(name), content)

    def remove(self, name: str) -> None:
        self._store.remove(self._name(name))

    def _name(self, name: str) -> str:
        return f"{digest(self._scope, name)}.{name.rpartition('.')[2]}"


def write_value(store: Store, name: str, value: object) -> None:
    data = to_json(value)
    store.write(name, io.BytesIO(hashlib.sha256(data).hexdigest().encode() + b"\n" + data))


def read_value(store: Store, name: str, kind: type[T]) -> T | None:
    """Read a blob that starts with its own hash. One that is damaged or missing is None."""
    with contextlib.suppress(OSError), store.open(name) as file:
        checksum, _, data = file.read().partition(b"\n")
        if hashlib.sha256(data).hexdigest().encode() == checksum:
            return from_json(data, kind)
    return None


def open_store(place: str, say: Callable[[str], None]) -> Store:
    return UrlStore(place, say) if "://" in place else FolderStore(Path(place).expanduser())


def _is_a_miss(error: OSError) -> bool:
    """To a role that may not list the bucket, S3 denies access to a name that is not there."""
    return isinstance(error, FileNotFoundError) or "(AccessDenied)" in str(error.__cause__)


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each of fsspec's back ends has errors of its own."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error
