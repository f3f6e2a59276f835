"""Writing and removing files so that a kill at any moment leaves nothing half-done."""

import contextlib
import functools
import hashlib
import io
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from pipelines.support import machine
from pipelines.support.debug import ignoring

_TEMPORARY = "pipelines"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a new file, which takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(path)
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


@contextlib.contextmanager
def building_folder(path: Path) -> Iterator[Path]:
    """Give a new folder, which takes the name `path` only if the block ends without an error."""
    with temporary_folder(path.parent) as scratch:
        partial = scratch / path.name
        partial.mkdir()
        yield partial
        if os.path.lexists(path):
            path.rename(scratch / f"{path.name}.old")  # half of it must never bear the name
        partial.rename(path)


@contextlib.contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Give a new folder that lasts until the block ends, or after a kill until the next command."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_once(parent)
    folder = Path(tempfile.mkdtemp(prefix=f"{machine.owned_name(_TEMPORARY)}.", dir=parent))
    try:
        yield folder
    finally:
        remove(folder)


def remove_abandoned(parent: Path) -> None:
    """Remove the temporary folders that killed commands of this user have left in a folder."""
    for folder in parent.glob(f"{_TEMPORARY}.*"):
        with ignoring(OSError, doing=f"removing {folder}"):  # another command may be at it too
            if machine.is_abandoned(folder.name) and folder.lstat().st_uid == os.getuid():
                remove(folder)


_remove_abandoned_once = functools.cache(remove_abandoned)


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file so that a reader sees either its old content or all of the new."""
    data = content.encode() if isinstance(content, str) else content
    with replacing(path) as file:
        file.write(data)


def sha256_of(stream: IO[bytes]) -> str:
    """Return the SHA-256 of a stream's bytes, in hex."""
    return hashlib.file_digest(cast("io.BufferedReader", stream), "sha256").hexdigest()


def tail_of(path: Path, most_bytes: int = 4 << 20) -> str:
    """Read the end of a file as text. A byte that is not UTF-8 becomes U+FFFD."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - most_bytes))
        return file.read().decode(errors="replace")


def hash_of_tree(folder: Path) -> str:
    """Hash the names, modes and contents of the files under a folder."""
    tree_hash = hashlib.sha256()
    for path in walk(folder):
        if not path.is_file():
            continue
        with path.open("rb") as file:
            executable_bit = path.stat().st_mode & stat.S_IXUSR
            entry = f"{path.relative_to(folder)}\0{executable_bit}{sha256_of(file)}"
        tree_hash.update(os.fsencode(entry))
    return tree_hash.hexdigest()


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it exists."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # `make distcheck`, for one, leaves read-only folders
        _make_folders_writable(path)
        shutil.rmtree(path)


def _make_folders_writable(top: Path) -> None:
    top.chmod(0o700)
    for parent, names, _ in os.walk(top):
        for name in names:
            subfolder = Path(parent, name)
            if not subfolder.is_symlink():
                subfolder.chmod(0o700)


def walk(path: Path) -> Iterator[Path]:
    """Yield `path` and everything under it, in a fixed order. Links are not followed."""
    if os.path.lexists(path):
        yield path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from walk(child)


def disk_use(path: Path) -> int:
    """Add up the sizes, in bytes, of the files at or under `path`."""
    total = 0
    # Another process may be cleaning up.
    with ignoring(FileNotFoundError, doing=f"measuring {path}"):
        for entry in walk(path):
            if not entry.is_dir():
                total += entry.lstat().st_size
    return total
