"""Keeping something that is costly to open, such as a set of nodes, for its next user."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from pipelines.errors import PipelinesError

T = TypeVar("T")


class Held(Generic[T]):
    """Keeps a context manager open until it is asked for under another key, or is closed.

    A failure to open is kept too, so that each of 300 users does not wait for it anew.
    """

    def __init__(self) -> None:
        self._key: object = None
        self._value: list[T] = []
        self._error: PipelinesError | None = None
        self._exits = contextlib.ExitStack()

    @property
    def value(self) -> T | None:
        return self._value[0] if self._value else None

    def has(self, key: object) -> bool:
        """Say whether `get` would answer for this key without opening anything."""
        return key == self._key and bool(self._value or self._error)

    def get(self, key: object, open_it: Callable[[], AbstractContextManager[T]]) -> T:
        if not self.has(key):
            self.close()
            self._key = key
            try:
                self._value = [self._exits.enter_context(open_it())]
            except PipelinesError as error:
                self._error = error
        if self._error:
            raise self._error
        return self._value[0]

    def close(self) -> None:
        self._value = []
        self._error = None
        self._exits.close()
