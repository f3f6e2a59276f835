"""What this checkout's runs were last given, so that one which is not cached can say why."""

import contextlib
import threading
from collections.abc import Sequence

import msgspec

from pipelines.matrix.plan import RunId
from pipelines.project.listing import Listing
from pipelines.results.result import PinnedDependency
from pipelines.runner.reuse.keys import FixedInputs, RunKeys
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.reuse.stores import Store, read_value, write_value
from pipelines.support.text import digest


class _LastRun(msgspec.Struct, frozen=True):
    """The inputs of a run, and why its result was not kept if it was not."""

    fixed_inputs: FixedInputs
    sources: str
    reads: Reads
    obstacle: str | None


class RunHistory:
    """The last inputs of each run, and the listings of sources that they and the trees name."""

    def __init__(self, store: Store, checkout: str) -> None:
        self._store = store
        self._checkout = checkout
        self._listings: dict[str, Listing] = {}
        self._kept: set[str] = set()
        self._lock = threading.Lock()

    def note(self, run: RunId, keys: RunKeys, reads: Reads, obstacle: str | None = None) -> None:
        last = _LastRun(keys.fixed_inputs, self.keep(keys.sources), reads, obstacle)
        with contextlib.suppress(OSError):
            write_value(self._store, self._name(run), last)

    def why_not_cached(self, run: RunId, keys: RunKeys) -> str:
        last = read_value(self._store, self._name(run), _LastRun)
        if last is None:
            return "the cache has no earlier pass of it"
        why = last.obstacle or keys.change_since(
            last.fixed_inputs, self.find(last.sources), last.reads
        )
        return why or "its last pass is no longer in the cache"

    def note_green(self, run: RunId, dependencies: Sequence[PinnedDependency]) -> None:
        with contextlib.suppress(OSError):
            write_value(self._store, self._name(run, "green"), dependencies)

    def last_green(self, run: RunId) -> list[PinnedDependency]:
        """List the dependencies with which a run last passed."""
        return read_value(self._store, self._name(run, "green"), list[PinnedDependency]) or []

    def keep(self, sources: Listing) -> str:
        with self._lock, contextlib.suppress(OSError):
            if sources.digest not in self._kept:
                self._listings[sources.digest] = sources
                value = sources.states, sources.repository
                write_value(self._store, f"{sources.digest}.sources", value)
                self._kept.add(sources.digest)
        return sources.digest

    def find(self, name: str) -> Listing | None:
        with self._lock:
            if name not in self._listings:
                value = read_value(self._store, f"{name}.sources", tuple[dict[str, str], str])
                if value is None:
                    return None
                self._listings[name] = Listing(*value)
            return self._listings[name]

    def _name(self, run: RunId, what: str = "") -> str:
        return f"{digest(self._checkout, run, what)}.last"
