"""A shared cache at a URL, which costs a warning and no more if its server is down."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from typing import IO, Any, TypeVar

from pipelines.errors import InputError
from pipelines.runner.reuse.stores import is_a_miss
from pipelines.support.debug import Wait, ignoring
from pipelines.support.files import temporary_folder
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.threads import in_background

T = TypeVar("T")

_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs")
_SECONDS_FOR_VALUE = 30
_SECONDS_FOR_ARCHIVE = 1800


class UrlStore:
    """A store in any place that fsspec can reach, such as s3://bucket/folder.

    A server that has once failed to answer is not asked again.
    """

    def __init__(self, url: str, say: Callable[[str], None], stop: Stop) -> None:
        self._is_bucket = url.partition("://")[0] in _BUCKET_SCHEMES
        self._say = say
        self._stop = stop
        self._failure: OSError | None = None
        self._has_warned = False
        self._has_written = False
        with ignoring(OSError, doing="connecting to the shared cache"), self._reading():
            self._file_system, self._folder = self._call("", lambda: _connect(url))

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Download a blob in one request, whose answer tells a miss from a bad login."""
        with temporary_folder() as folder:
            copy = folder / "blob"
            with self._reading():
                self._call(name, lambda: self._file_system.get_file(self._path(name), str(copy)))
            with copy.open("rb") as file:
                yield file

    def write(self, name: str, content: IO[bytes]) -> None:
        """Upload a blob. After the first, warn if the store cannot be read."""

        def upload() -> None:
            if not self._is_bucket:  # on S3, making a folder would make a bucket
                self._file_system.makedirs(self._folder, exist_ok=True)
            with self._file_system.open(self._path(name), "wb") as file:
                shutil.copyfileobj(content, file)

        self._call(name, upload)
        if not self._has_written:
            self._has_written = True
            self._warn_if_unreadable(name)

    def remove(self, name: str) -> None:
        """Remove a blob."""
        self._call(name, lambda: self._file_system.rm_file(self._path(name)))

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def _call(self, name: str, request: Callable[[], T]) -> T:
        """Make a request about the blob `name`, within a time limit. Any failure is an OSError."""
        if self._failure:
            raise self._failure
        seconds = _SECONDS_FOR_ARCHIVE if name.endswith(".tar") else _SECONDS_FOR_VALUE
        waiting = Wait("the shared cache")
        answer = in_background(request)  # no back end of fsspec can be interrupted
        try:
            with self._stop.limited(seconds) as limited:
                while wait([answer], timeout=0.1).not_done:
                    waiting.goes_on()
                    limited.check()
        except TimedOut as error:
            self._failure = OSError(f"it {error.cause}")
            raise self._failure from None
        try:
            return answer.result()
        except (OSError, InputError):
            raise
        except Exception as error:  # each back end has errors of its own
            raise OSError(str(error)) from error

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Warn of a failure that is no mere miss, and give up on the store."""
        try:
            yield
        except OSError as error:
            if not is_a_miss(error):
                self._failure = error
                self._warn_once(error)
            raise

    def _warn_if_unreadable(self, name: str) -> None:
        """Try to read a blob that exists. For any other, a denial would look like a miss."""
        try:
            self._call("", lambda: self._file_system.cat_file(self._path(name), start=0, end=1))
        except OSError as error:
            self._warn_once(error)

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            self._say(f"warning: cannot read the shared cache: {error}")
        self._has_warned = True


def _connect(url: str) -> tuple[Any, str]:
    """Return fsspec's file system for a URL, and the folder in it."""
    import fsspec

    try:
        file_system, folder = fsspec.url_to_fs(url)
    except (ValueError, ImportError) as error:
        fix = "Give a folder, or a URL that fsspec knows; s3:// needs the package s3fs."
        raise InputError(f"cannot use the shared cache: {error}", fix) from None
    except FileNotFoundError as error:  # of a key or an archive, so it is no miss
        raise OSError(str(error)) from None
    return file_system, folder
