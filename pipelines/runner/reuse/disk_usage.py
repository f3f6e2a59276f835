"""What pipelines keeps on disk, and how `clean` frees each part."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipelines.engines.base import DiskUse, Engine
from pipelines.errors import MachineError
from pipelines.support.files import disk_use, remove
from pipelines.support.locks import try_lock


class _CacheSubfolder(NamedTuple):
    """A folder inside the user's cache folder."""

    flag: str
    """The flag of `clean` that frees the folder."""
    name: str
    description: str


_SUBFOLDERS = (
    _CacheSubfolder("caches", "results", "cached results"),
    _CacheSubfolder("caches", "engines", "records of build trees and images"),
    _CacheSubfolder("caches", "host", "the host engine's trees and compile cache"),
    _CacheSubfolder("images", "dependencies", "the clones of dependencies"),
    _CacheSubfolder("images", "headers", "the images' headers, for editors"),
    _CacheSubfolder("images", "wheels", "the parts of CUDA and of Python"),
)


def holdings(
    output: Path | None, cache: Path, engine: Engine, *, may_start: bool
) -> Iterator[DiskUse]:
    """Yield what takes space: the output folder, the cache's folders, and what the engine keeps."""
    if output:
        yield DiskUse("output", str(output), disk_use(output), partial(_clear_output, output))
    for subfolder in _SUBFOLDERS:
        path = cache / subfolder.name
        yield DiskUse(subfolder.flag, subfolder.description, disk_use(path), partial(remove, path))
    yield from engine.holdings(may_start=may_start)


def _clear_output(output: Path) -> None:
    """Remove the output folder. Raises MachineError if a running command holds a lock in there."""
    for path in (output / "_locks").glob("*"):
        lock = try_lock(path)
        if not lock:
            raise MachineError(f"a command is still running in {path.name}", "Let it finish.")
        lock.release()
    remove(output)
