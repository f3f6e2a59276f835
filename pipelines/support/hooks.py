"""The `before` and `after` of a job or a cluster, wherever they run."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from pipelines.errors import MachineError, PipelinesError, RunFailure, Stopped
from pipelines.support.debug import ignoring
from pipelines.support.processes import describe_exit
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop

T = TypeVar("T")

RunHook = Callable[[str, Stop], object]
"""Runs the hook of a name, "before" or "after". It raises if that does not succeed."""


class HookFailed(RunFailure):
    """A hook has ended with a status other than 0."""


class AfterFailed(MachineError):
    """An `after` did not succeed. Something may still be running, so no allowance excuses it."""

    WARNING = "What it should have stopped may still be running."

    def __init__(self, cause: str) -> None:
        super().__init__(cause, self.WARNING, category="infrastructure")


def hook_script(command: str) -> str:
    """Write the bash that runs a hook's command."""
    return assignments({"command": command}) + read_script(__file__, "hook.sh")


def even_if_disk_full(write: Callable[[T], object]) -> Callable[[T], None]:
    """Wrap what writes a hook's log, so that a full disk costs the log and not the hook."""

    def write_if_possible(text: T) -> None:
        with ignoring(OSError, doing="logging a hook"):
            write(text)

    return write_if_possible


def require_success(name: str, status: int, node: str = "") -> None:
    if status:
        where = f" on {node}" if node else ""
        raise HookFailed(f"{name} {describe_exit(status)}{where}")


@contextlib.contextmanager
def between_hooks(run: RunHook, seconds: float, stop: Stop) -> Iterator[None]:
    """Run `before`, the block, and then `after`, however the first two end."""
    try:
        with stop.limited(seconds) as limited:
            run("before", limited)
        yield
    except BaseException as error:
        run_after(run, seconds, earlier=error)
        raise
    run_after(run, seconds)


def run_after(run: RunHook, seconds: float, earlier: BaseException | None = None) -> None:
    """Run `after`, which no interrupt cuts short. Its failure also tells of an `earlier` one."""
    try:
        with Stop().limited(seconds) as limited:
            run("after", limited)
    except PipelinesError as error:
        cause = error.cause if isinstance(error, HookFailed) else f"after failed: {error.cause}"
        if isinstance(earlier, PipelinesError) and not isinstance(earlier, Stopped):
            cause = f"{earlier.cause}, and then {cause}"
        raise AfterFailed(cause) from None
