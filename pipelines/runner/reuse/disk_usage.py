"""What the toolkit holds on disk, and the freeing of it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipelines.engines.base import DiskUse, Engine
from pipelines.errors import MachineError
from pipelines.support.files import disk_use, remove
from pipelines.support.locks import try_lock

_FOLDERS = (
    ("caches", "results", "cached results"),
    ("caches", "engines", "records of build trees and images"),
    ("caches", "host", "the host engine's trees and compile cache"),
    ("images", "dependencies", "the clones of dependencies"),
    ("images", "wheels", "the parts of CUDA"),
)


def holdings(
    output: Path | None, cache: Path, engine: Engine, *, may_start: bool
) -> Iterator[DiskUse]:
    if output:
        yield DiskUse("output", str(output), disk_use(output), lambda: _clear_output(output))
    for flag, name, what in _FOLDERS:
        yield DiskUse(flag, what, disk_use(cache / name), partial(remove, cache / name))
    yield from engine.holdings(may_start=may_start)


def _clear_output(output: Path) -> None:
    for path in (output / "_locks").glob("*"):
        if not (lock := try_lock(path)):
            raise MachineError(f"a command is still running in {path.name}", "Let it finish.")
        lock.release()
    remove(output)
