"""The errors that users see, and the exit status of each."""

from enum import IntEnum
from pathlib import Path


class ExitStatus(IntEnum):
    """What a command's exit status means."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    MACHINE = 3
    INTERRUPTED = 130


class PipelinesError(Exception):
    """An error with a cause and, where there is one, a fix. It is shown without a traceback."""

    status = ExitStatus.MACHINE

    def __init__(
        self, cause: str, fix: str = "", *, category: str | None = None, in_log: bool = False
    ) -> None:
        """Make an error that says what went wrong (`cause`), and what to do about it (`fix`).

        Give a `category`, such as "timeout", for a fault that pipelines itself saw. Set `in_log`
        for a fault that the run's log explains.
        """
        super().__init__(cause)
        self.in_log = in_log
        self.category = category
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return "\n  ".join([self.cause, *self.fix.splitlines()])


class InputError(PipelinesError):
    """A flag or a file is wrong."""

    status = ExitStatus.BAD_INPUT


class MachineError(PipelinesError):
    """The engine, the disk or the network let us down; the project is not to blame."""


class RunFailure(PipelinesError):
    """A build, a test or a check failed, and the project is to blame."""

    status = ExitStatus.FAILED


class CannotHonour(PipelinesError):
    """The engine cannot provide the cell that was asked for, so the run is skipped."""


class ImageFailure(PipelinesError):
    """A stage of an image failed. Each run that needed the image gets its error and its log."""

    def __init__(self, error: PipelinesError, log: Path) -> None:
        super().__init__(error.cause, error.fix, in_log=True)
        self.status = error.status
        self.log = log


class Stopped(PipelinesError):
    """Work was cut short by a signal or by --fail-fast."""

    status = ExitStatus.INTERRUPTED
