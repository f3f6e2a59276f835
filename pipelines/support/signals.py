"""Ctrl-C, SIGTERM and a closed terminal all mean one thing: clean up, then stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def _handling(handler: Any) -> Iterator[None]:
    """Give `handler` the signals meanwhile. Only the main thread may, so in others do nothing."""
    old_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            # Under nohup a hang-up is ignored on purpose.
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                continue
            old_handlers[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, old_handler in old_handlers.items():
            signal.signal(number, old_handler)


def signals_as_interrupts() -> contextlib.AbstractContextManager[None]:
    """Have SIGTERM and SIGHUP raise KeyboardInterrupt meanwhile, as Ctrl-C does."""
    return _handling(signal.default_int_handler)


def ignoring_interrupts() -> contextlib.AbstractContextManager[None]:
    """Shield clean-up, which a second Ctrl-C must not cut short."""
    return _handling(lambda *_: None)
