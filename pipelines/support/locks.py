"""Locks between commands. The kernel frees each when its holder dies."""

import contextlib
import fcntl
import threading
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
    """Hold a lock meanwhile. If the lock is taken, tell the user that we wait for `held_by`."""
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
def holding(lock: threading.Lock, stop: Stop) -> Iterator[None]:
    """Hold a lock between threads meanwhile. A stop ends the wait for it."""
    while not lock.acquire(timeout=_PAUSE_SECONDS):
        stop.check()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def turn_on_machine(cache: Path, stop: Stop, *, alone: bool) -> Iterator[None]:
    """Share the machine with the runs of every command that has this cache, or have it alone."""
    exclusive_job = "a job with metrics, which has the machine to itself"
    if alone:
        mode = fcntl.LOCK_EX
        wait = Wait("the other runs to end, as a job with metrics runs alone")
    else:
        mode = fcntl.LOCK_SH
        wait = Wait(exclusive_job)
    (cache / "locks").mkdir(parents=True, exist_ok=True)
    with (cache / "locks/machine").open("a") as file:
        # Whoever waits in the queue keeps later runs out, so one that must be alone gets its turn.
        with locked(cache / "locks/queue", stop, held_by=exclusive_job):
            while not _try_flock(file, mode):
                wait.goes_on()
                stop.sleep(_PAUSE_SECONDS)
        yield


def _try_flock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
