"""Tar archives, the form in which files travel to and from where commands run."""

import contextlib
import functools
import io
import os
import posixpath
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from pipelines.errors import MachineError
from pipelines.support.files import remove, walk


class Archive:
    """A tar that is being written to a file. Its members belong to whoever unpacks it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._tar = tarfile.TarFile(fileobj=file, mode="w", format=tarfile.GNU_FORMAT)
        self._now = int(time.time())

    def add_text(self, name: str, text: str | bytes, mode: int = 0o644) -> None:
        """Add a file that holds `text`."""
        data = os.fsencode(text)
        self.add_stream(name, io.BytesIO(data), len(data), mode)

    def add_stream(self, name: str, stream: IO[bytes], size: int, mode: int = 0o644) -> None:
        """Add a file that holds the next `size` bytes of `stream`."""
        self._add(name, tarfile.REGTYPE, mode, stream, size=size)

    def add_link(self, name: str, target: str) -> None:
        """Add a symbolic link."""
        self._add(name, tarfile.SYMTYPE, 0o777, target=target)

    def add_folder(self, name: str) -> None:
        """Add a folder, without its contents."""
        self._add(name, tarfile.DIRTYPE, 0o755)

    def add_path(self, name: str, path: Path) -> None:
        """Add a file or a whole folder of this machine as `name`. Links are not followed."""
        for entry in walk(path):
            member_name = str(PurePosixPath(name, entry.relative_to(path)))
            if entry.is_symlink():
                self.add_link(member_name, os.readlink(entry))
            elif entry.is_dir():
                self.add_folder(member_name)
            else:
                with entry.open("rb") as stream:
                    status = os.fstat(stream.fileno())
                    self.add_stream(member_name, stream, status.st_size, status.st_mode & 0o777)

    def finish(self) -> IO[bytes]:
        """End the archive, and return its file, rewound. It is safe to call this again."""
        self._tar.close()
        self._file.seek(0)
        return self._file

    def _add(
        self,
        name: str,
        kind: bytes,
        mode: int,
        stream: IO[bytes] | None = None,
        size: int = 0,
        target: str = "",
    ) -> None:
        info = tarfile.TarInfo(name)
        info.type = kind
        info.mode = mode
        info.size = size
        info.linkname = target
        info.mtime = self._now
        self._tar.addfile(info, stream)


@contextlib.contextmanager
def new_archive() -> Iterator[Archive]:
    """Start an archive in a temporary file, which lasts until the block ends."""
    with tempfile.TemporaryFile() as file:
        yield Archive(file)


def unpack(stream: IO[bytes], into: Path, made_at: str = "") -> None:
    """Unpack what a build made, owned by us, with nothing written outside `into`.

    Absolute links that point inside `made_at`, the folder that was packed, become relative.
    tarfile's own filters refuse such links, and the Python of Debian 12 lacks them.
    """
    into.mkdir(parents=True, exist_ok=True)
    root = into.resolve()

    @functools.cache
    def folder_for(name: str) -> Path:
        """Make and return a folder under the root, unless a link leads it outside."""
        folder = root / name
        if not folder.resolve().is_relative_to(root):
            raise MachineError(f"refusing to unpack into {name}, which leads outside {into}")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            parent, name = posixpath.split(posixpath.normpath(member.name))
            if name == ".":
                continue
            if ".." in member.name.split("/"):
                raise MachineError(f"refusing to unpack {member.name}, which leads outside {into}")
            path = folder_for(parent) / name
            if os.path.lexists(path) and (path.is_symlink() or not member.isdir()):
                remove(path)
                folder_for.cache_clear()  # a link may take the place of a folder
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                path.symlink_to(_portable_target(member, made_at))
            elif member.isfile() or member.islnk():
                _unpack_file(tar, member, path)


def _unpack_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    """Write a file or a hard link as a plain file, which we can read and only we can write."""
    content = tar.extractfile(member)
    if content:
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod((member.mode & 0o755) | 0o600)


def _portable_target(link: tarfile.TarInfo, made_at: str) -> str:
    """Return a link's target, made relative if it is an absolute path under `made_at`."""
    if made_at and link.linkname.startswith(f"{made_at}/"):
        return posixpath.relpath(link.linkname, posixpath.dirname(f"{made_at}/{link.name}"))
    return link.linkname


def read_files(data: bytes) -> dict[str, bytes]:
    """Read the files of a small archive, by name."""
    if not data:
        return {}
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
        for member in tar:
            file = tar.extractfile(member) if member.isfile() else None
            if file:
                contents[posixpath.normpath(member.name)] = file.read()
    return contents
