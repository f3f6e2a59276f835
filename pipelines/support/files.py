"""Writing and removing files so that a kill at any moment leaves nothing half-done."""

import contextlib
import hashlib
import io
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def sha256_of(stream: IO[bytes]) -> str:
    return hashlib.file_digest(cast("io.BufferedReader", stream), "sha256").hexdigest()


def tail_of(path: Path, most_bytes: int = 4 << 20) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - most_bytes))
        return file.read().decode(errors="replace")


def hash_of_tree(folder: Path) -> str:
    """Hash the names, modes and contents of the files under a folder."""
    found = hashlib.sha256()
    for path in filter(Path.is_file, walk(folder)):
        with path.open("rb") as file:
            runs = path.stat().st_mode & 0o100
            found.update(os.fsencode(f"{path.relative_to(folder)}\0{runs}{sha256_of(file)}"))
    return found.hexdigest()


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # `make distcheck`, for one, leaves read-only folders
        for folder, names, _ in os.walk(path):
            for inner in (Path(folder, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(path)


def walk(path: Path) -> Iterator[Path]:
    """Yield `path` and everything under it, in a fixed order. Links are not followed."""
    if os.path.lexists(path):
        yield path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from walk(child)


def disk_use(path: Path) -> int:
    total = 0
    with contextlib.suppress(FileNotFoundError):  # another process may be cleaning up
        for each in walk(path):
            total += 0 if each.is_dir() else each.lstat().st_size
    return total
