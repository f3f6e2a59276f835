"""Background work that can never keep the process from exiting."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start work in a thread that, unlike an executor's, is not waited for at exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    name = threading.current_thread().name  # the debug log then tells whose work it is
    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def side_by_side(work: Callable[[U], T], items: Iterable[U]) -> list[T]:
    """Call `work` on all items at once, and return the results in the order of the items.

    Waits for every call, even when one fails, so that none is still working during clean-up.
    """
    futures = [in_background(partial(work, item)) for item in items]
    wait(futures)
    return [future.result() for future in futures]
