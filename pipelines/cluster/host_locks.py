"""Locks on SSH hosts, which keep two commands apart wherever they were started.

lock-host.sh holds each lock, for as long as its Tether lives.
"""

import contextlib
import getpass
import os
import socket
import time
from collections.abc import Callable, Iterable
from typing import Literal

from pipelines.cluster.nodes import last_line
from pipelines.cluster.tether import RunWithInput, Tether
from pipelines.errors import MachineError, PipelinesError
from pipelines.support.debug import ignoring
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop

_SSH_FAILED = 255
_SECONDS_TO_RELEASE = 15


class HostLost(MachineError):
    """A host went away, or was stopped by another command, while we waited for it."""

    def __init__(self, host: str) -> None:
        super().__init__(f"{host} went away while the run waited for it", category="launch")


class HostLock:
    """One lock on one host. Making it asks for the lock, and `wait` waits for the answer."""

    def __init__(
        self,
        host: str,
        run: RunWithInput,
        purpose: Literal["use", "run", "stop"],
        clean_up: str = ":",
    ) -> None:
        """`clean_up` is the bash that the host runs before it frees a lock for a run."""
        self.host = host
        self.holder = ""
        """Whom we wait for, if the lock was not free."""
        self.identity = ""
        """What tells the host from any other, under whatever name it was reached."""
        self.stopped_at = 0.0
        """When an `after` last ended there, by our monotonic clock."""
        self._printed = bytearray()
        script = assignments({"purpose": purpose, "holder": _who_we_are(), "clean_up": clean_up})
        self._tether = Tether(
            run, script + read_script(__file__, "lock-host.sh"), self._printed.extend
        )

    @property
    def is_held(self) -> bool:
        return self._tether.is_alive

    def wait(self, stop: Stop, announce: Callable[[str], None] = lambda step: None) -> bool:
        """Wait for the lock. For "stop", return False if another command needs the host."""
        while True:
            words = self._tether.next_words(stop)
            if words is None and self._tether.status == _SSH_FAILED:
                raise HostLost(self.host)
            if words is None:
                cause = f"cannot lock {self.host}: {last_line(self._printed)}"
                raise MachineError(cause, category="launch")
            answer, _, details = words.partition(" ")
            if answer != "waiting":
                break
            self.holder = details or "another command"
            announce(f"waiting for {self.host}, which is in use by {self.holder}")
        if details:
            milliseconds, self.identity = details.split(" ", 1)
            self.stopped_at = time.monotonic() - int(milliseconds) / 1000
        return answer == "held"

    def let_go(self) -> None:
        self._tether.let_go()

    def release(self) -> None:
        """Free the lock, and wait until the host has done that."""
        self.let_go()
        with (
            ignoring(PipelinesError, doing=f"unlocking {self.host}"),
            contextlib.ExitStack() as exits,
        ):
            exits.callback(self._tether.cut)
            stop = exits.enter_context(Stop().limited(_SECONDS_TO_RELEASE))
            while self._tether.next_words(stop) not in (None, "released"):
                pass


def release_all(locks: Iterable[HostLock]) -> None:
    held = list(locks)
    for lock in held:
        lock.let_go()
    for lock in held:
        lock.release()


def _who_we_are() -> str:
    """Name this command so that a person who waits for it can find it."""
    run = os.environ.get("GITHUB_RUN_ID")
    if run:
        server = os.environ.get("GITHUB_SERVER_URL", "")
        return f"{server}/{os.environ.get('GITHUB_REPOSITORY', '')}/actions/runs/{run}"
    user = str(os.getuid())
    with ignoring(KeyError, OSError, doing="naming this user"):
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()} (process {os.getpid()})"
