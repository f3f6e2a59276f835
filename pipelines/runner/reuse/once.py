"""Work that the runs of one command do once between them."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable

from pipelines.support.locks import holding
from pipelines.support.stop import Stop


class OnceInCommand:
    """Remembers which work has been done. Nothing of it outlasts the command, so it is no cache."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        """Tells this command's records from those of any other."""
        self._guard = threading.Lock()
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._tried: set[str] = set()

    def do(self, key: str, work: Callable[[], object], stop: Stop) -> None:
        """Call `work` if no run has for this key, or else wait for that call to end."""
        with self._guard:
            lock = self._locks[key]
        with holding(lock, stop):
            if key not in self._tried:
                self._tried.add(key)
                work()
