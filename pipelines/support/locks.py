"""Locks between commands. The kernel frees each when its holder dies."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pipelines.support.debug import Wait
from pipelines.support.stop import Stop

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PAUSE_SECONDS = 0.1


def try_lock(path: Path) -> "BaseFileLock | None":
    """Take a lock, or return None if it is held."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


@contextlib.contextmanager
def locked(path: Path, stop: Stop, *, held_by: str) -> Iterator[None]:
    """Hold a lock meanwhile. If that takes a wait, tell the user that it is for `held_by`."""
    wait = Wait(held_by)
    lock = try_lock(path)
    while lock is None:
        wait.goes_on()
        stop.sleep(_PAUSE_SECONDS)
        lock = try_lock(path)
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def turn_on_machine(cache: Path, stop: Stop, *, alone: bool) -> Iterator[None]:
    """Share the machine with the runs of every command that has this cache, or have it alone."""
    measuring = "a job with metrics, which has the machine to itself"
    wait = Wait("the other runs to end, as a job with metrics runs alone" if alone else measuring)
    (cache / "locks").mkdir(parents=True, exist_ok=True)
    with (cache / "locks/machine").open("a") as file:
        # Whoever waits in the queue keeps later runs out, so one that must be alone gets its turn.
        with locked(cache / "locks/queue", stop, held_by=measuring):
            while not _try_flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
                wait.goes_on()
                stop.sleep(_PAUSE_SECONDS)
        yield


def _try_flock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
