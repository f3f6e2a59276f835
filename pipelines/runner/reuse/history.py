"""The last inputs of this checkout's runs, so that a run which is not cached can say why."""

import threading
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

from pipelines.matrix.plan import RunId
from pipelines.project.listing import Listing
from pipelines.results.result import PinnedDependency
from pipelines.runner.reuse.keys import FixedInputs, RunKeys
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.reuse.stores import Store, read_value, write_value
from pipelines.support.debug import ignoring
from pipelines.support.text import digest


class StoredListing(NamedTuple):
    """A listing of sources, in the form in which a store keeps it."""

    states: dict[str, str]
    repository: str

    @classmethod
    def of(cls, sources: Listing) -> Self:
        """Make the stored form of a listing."""
        return cls(dict(sources.states), sources.repository)

    def to_listing(self) -> Listing:
        """Make the listing that was stored."""
        return Listing(self.states, self.repository)


class _LastRun(msgspec.Struct, frozen=True):
    """The inputs that a run last had."""

    fixed_inputs: FixedInputs
    sources: str
    """The digest of the sources' listing."""
    reads: Reads
    obstacle: str | None
    """Why the run's result was not cached, if it was not."""


class RunHistory:
    """The last inputs of each run of one checkout.

    The history also keeps listings of sources, which its own records and those of build trees
    refer to by digest.
    """

    def __init__(self, store: Store, checkout: str) -> None:
        self._store = store
        self._checkout = checkout
        self._listings: dict[str, Listing] = {}
        self._stored_digests: set[str] = set()
        self._lock = threading.Lock()

    def note(self, run: RunId, keys: RunKeys, reads: Reads, obstacle: str | None = None) -> None:
        """Record a run's inputs, and the `obstacle` that kept its result out of the cache."""
        last = _LastRun(keys.fixed_inputs, self.keep(keys.sources), reads, obstacle)
        with ignoring(OSError, doing="recording a run's inputs"):
            write_value(self._store, self._blob_name(run), last)

    def why_not_cached(self, run: RunId, keys: RunKeys) -> str:
        """Explain a cache miss, by comparing a run's inputs with those that it last had."""
        last = read_value(self._store, self._blob_name(run), _LastRun)
        if last is None:
            return "the cache has no earlier pass of it"
        if last.obstacle:
            return last.obstacle
        change = keys.change_since(last.fixed_inputs, self.find(last.sources), last.reads)
        return change or "its last pass is no longer in the cache"

    def note_green(self, run: RunId, dependencies: Sequence[PinnedDependency]) -> None:
        """Record the dependencies with which a run has passed."""
        with ignoring(OSError, doing="recording a run's dependencies"):
            write_value(self._store, self._blob_name(run, "green"), dependencies)

    def last_green(self, run: RunId) -> list[PinnedDependency]:
        """List the dependencies with which a run last passed."""
        return read_value(self._store, self._blob_name(run, "green"), list[PinnedDependency]) or []

    def keep(self, sources: Listing) -> str:
        """Store a listing of sources, and return the digest by which `find` gives it back."""
        with self._lock, ignoring(OSError, doing="storing a listing of the sources"):
            if sources.digest not in self._stored_digests:
                self._listings[sources.digest] = sources
                write_value(self._store, f"{sources.digest}.sources", StoredListing.of(sources))
                self._stored_digests.add(sources.digest)
        return sources.digest

    def find(self, name: str) -> Listing | None:
        """Return the listing of sources whose digest is `name`, or None if it is no longer kept."""
        with self._lock:
            if name not in self._listings:
                stored = read_value(self._store, f"{name}.sources", StoredListing)
                if stored is None:
                    return None
                self._listings[name] = stored.to_listing()
            return self._listings[name]

    def _blob_name(self, run: RunId, record_kind: str = "") -> str:
        return f"{digest(self._checkout, run, record_kind)}.last"
