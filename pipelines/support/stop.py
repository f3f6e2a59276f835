"""Cancelling work in other threads: on a signal, on --fail-fast, or at a time limit."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from pipelines.errors import RunFailure, Stopped
from pipelines.support.debug import ignoring
from pipelines.support.text import duration


class TimedOut(RunFailure):
    """A time limit has passed."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "If it needs longer, raise timeout.", category="timeout")


class Stop:
    """A request to stop, which any thread may make and every blocking call heeds."""

    def __init__(self) -> None:
        self.reason = ""
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._callbacks: dict[object, Callable[[], object]] = {}

    @property
    def requested(self) -> bool:
        """Whether any thread has asked to stop."""
        return self._event.is_set()

    def request(self, reason: str) -> None:
        """Ask all work to stop, and call the callbacks of `calling`. The first reason is kept."""
        with self._lock:
            self.reason = self.reason or reason
            self._event.set()
            callbacks = self._callbacks
            self._callbacks = {}
        for callback in callbacks.values():
            # What a callback would end may have ended by itself.
            with ignoring(Exception, doing="stopping work"):
                callback()

    def check(self) -> None:
        """Raise Stopped if a stop has been requested."""
        if self.requested:
            raise Stopped(self.reason)

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, or raise Stopped as soon as a stop is requested."""
        self._event.wait(seconds)
        self.check()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback`, which must not block, if a stop is requested during the block."""
        token = object()
        with self._lock:
            self.check()
            self._callbacks[token] = callback
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.pop(token, None)

    @contextlib.contextmanager
    def limited(
        self, seconds: float | None, last_look: Callable[[], object] = lambda: None
    ) -> Iterator["Stop"]:
        """Give a Stop that follows this one, and raise TimedOut from the block after `seconds`.

        `last_look` is called at the limit, while the work still runs.
        """
        inner = Stop()
        timeout_reason = f"timed out after {duration(seconds or 0)}"

        def expire() -> None:
            try:
                last_look()
            finally:
                inner.request(timeout_reason)

        timer = threading.Timer(seconds or 0, expire)
        timer.daemon = True
        with self.calling(lambda: inner.request(self.reason)):
            if seconds:
                timer.start()
            try:
                yield inner
            except Stopped:
                if inner.reason == timeout_reason and not self.requested:
                    raise TimedOut(timeout_reason) from None
                raise
            finally:
                timer.cancel()
