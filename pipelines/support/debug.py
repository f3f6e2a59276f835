"""The debug log, which says what a command did and how long each call took."""

import contextlib
import logging
import logging.handlers
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from pipelines.support import secrets

logger = logging.getLogger("pipelines")
"""DEBUG is for the log alone. INFO says why a command waits, and the user always sees that."""

_FILE_BYTES = 4 << 20  # and as much again in the one older file
_LONGEST_MESSAGE = 2000
_SILENT_SECONDS = 2  # a shorter wait is not worth a line
_LINE_FORMAT = "%(asctime)s %(process)d [%(threadName)s] %(message)s"


class _OneMaskedLine(logging.Formatter):
    """Writes a record as one line of bounded length, with secrets hidden."""

    def format(self, record: logging.LogRecord) -> str:
        line = secrets.mask(super().format(record)).replace("\n", "\\n")
        if len(line) <= _LONGEST_MESSAGE:
            return line
        half = _LONGEST_MESSAGE // 2
        return f"{line[:half]} [...] {line[-half:]}"


class _LogFile(logging.handlers.RotatingFileHandler):
    """The log's file. A full or read-only disk costs the log, and not the command."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            path, maxBytes=_FILE_BYTES, backupCount=1, encoding="utf-8", errors="replace"
        )

    def handleError(self, record: logging.LogRecord) -> None:
        """Say nothing: logging would print a traceback for each line."""


class _StandardError(logging.Handler):
    """Prints to whatever sys.stderr is now, since a live display puts its own in its place."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


@contextlib.contextmanager
def debug_log(path: Path | None, *, shows_all: bool) -> Iterator[None]:
    """Append the log to the file `path` meanwhile. With `shows_all`, also print it."""
    if shows_all:
        printer = _StandardError(logging.DEBUG)
        printer.setFormatter(_OneMaskedLine(_LINE_FORMAT))
    else:
        printer = _StandardError(logging.INFO)
        printer.setFormatter(_OneMaskedLine("%(message)s"))
    handlers: list[logging.Handler] = [printer]
    # An error of the log itself has nowhere to be logged, so it is suppressed without a trace.
    if path:
        with contextlib.suppress(OSError):
            file = _LogFile(path)
            file.setFormatter(_OneMaskedLine(_LINE_FORMAT))
            handlers.append(file)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
            with contextlib.suppress(OSError):
                handler.close()


@contextlib.contextmanager
def logged_call(program: str, details: str) -> Iterator[None]:
    """Log a call of another program as it starts, so that a hang shows, and again with its time."""
    logger.debug("%s: %s", program, details)
    started = time.monotonic()
    try:
        yield
    except BaseException as error:
        logger.debug("%s failed after %.3fs: %s", program, time.monotonic() - started, error)
        raise
    logger.debug("%s took %.3fs", program, time.monotonic() - started)


@contextlib.contextmanager
def ignoring(*errors: type[BaseException], doing: str) -> Iterator[None]:
    """Swallow these errors, as `contextlib.suppress` does, but leave a line in the debug log."""
    try:
        yield
    except errors as error:
        logger.debug("ignored while %s: %s: %s", doing, type(error).__name__, error)


class Wait:
    """A wait in a loop, which tells the user its reason once it has lasted for a moment."""

    def __init__(self, reason: str) -> None:
        """`reason` completes the sentence "Waiting for ..."."""
        self._reason = reason
        self._started = time.monotonic()
        self._is_told = False

    def goes_on(self) -> None:
        """Note one more turn of the loop, and tell the reason, once, if the wait has grown long."""
        if not self._is_told and time.monotonic() - self._started > _SILENT_SECONDS:
            self._is_told = True
            logger.info("Waiting for %s.", self._reason)


@contextlib.contextmanager
def waiting_for(reason: str) -> Iterator[None]:
    """Tell the user the reason, as a `Wait` does, if a block that has no loop takes long."""
    timer = threading.Timer(_SILENT_SECONDS, logger.info, ["Waiting for %s.", reason])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
