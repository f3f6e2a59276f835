"""The caches of one command: which runs may use them, why one did not, and their sizes."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines.engines.base import Engine
from pipelines.errors import MachineError, PipelinesError
from pipelines.matrix.plan import describe
from pipelines.results.storage import RunFiles
from pipelines.runner.options import RunOptions
from pipelines.runner.reuse.history import RunHistory
from pipelines.runner.reuse.keys import RunKeys
from pipelines.runner.reuse.result_cache import CacheEntry, ResultCache
from pipelines.runner.reuse.stores import (
    FolderStore,
    ScopedStore,
    open_store,
    read_value,
    write_value,
)
from pipelines.runner.reuse.transfer import TreeTransfer
from pipelines.runner.reuse.trees import KeptTree, evict_trees
from pipelines.runner.spec.model import RunSpec

T = TypeVar("T")

# Shares of PIPELINES_CACHE_SIZE. A pull request's own compile cache counts among the trees.
_TREES = 1 / 2
_RESULTS = 1 / 4
_COMPILES = 1 / 4
_COMPILES_OF_A_SCOPE = 1 / 16


class Caches:
    """The one way to look a result up, and to keep one."""

    def __init__(
        self, options: RunOptions, engine: Engine, checkout: str, say: Callable[[str], None]
    ) -> None:
        self._options = options
        self._engine = engine
        self._say = say
        self._local = FolderStore(options.cache / "results")
        self._shared = open_store(options.shared_cache, say) if options.shared_cache else None
        scope = options.scope
        self.history = RunHistory(
            ScopedStore(self._local, scope) if scope else self._local, checkout
        )
        self._results = ResultCache(
            self._local,
            self._shared,
            self.history,
            say,
            read_only=options.shared_cache_is_read_only,
            scope=scope,
        )
        share = _COMPILES_OF_A_SCOPE if scope else _COMPILES
        self.compile_cache_size = int(options.cache_size * share)

    def find(self, spec: RunSpec, keys: RunKeys) -> CacheEntry | None:
        if self._options.force or self._wants_tree(spec) or self._never_kept(spec):
            return None
        entry = self._results.find(keys)
        return None if entry and self._is_short(entry) else entry

    def restore(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> CacheEntry | None:
        """Put a run's files in place, or return None if they cannot be had."""
        result = self._results.restore(keys, entry, files)
        return msgspec.structs.replace(entry, result=result) if result else None

    def why_not_cached(self, spec: RunSpec, keys: RunKeys) -> str:
        if why := self._never_kept(spec):
            return why
        if self._options.force:
            return "--force trusts no cache"
        if self._wants_tree(spec):
            return "its build tree is wanted"
        if entry := self._results.find(keys):
            is_short = self._is_short(entry)
            return (
                "`untested` needs its #if branches" if is_short else "its cached files are damaged"
            )
        return self.history.why_not_cached(spec.id, keys)

    def take(self, spec: RunSpec, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> None:
        """Keep a run that has passed, and drop the old passes of one that has not."""
        result = entry.result
        obstacle = entry.obstacle
        if self._options.quick or result.status not in ("passed", "failed"):
            return
        if result.status == "failed" or result.flaky:
            obstacle = "it was flaky last time" if result.flaky else "it failed last time"
            self._results.forget(keys)
        if not self._never_kept(spec):
            self.history.note(spec.id, keys, entry.reads, obstacle)
            if not obstacle:
                self._results.store(keys, entry, files)

    def send_tree(
        self, spec: RunSpec, keys: RunKeys, shipping: TreeTransfer, hand_over: Path
    ) -> None:
        """Share the tree of a build that is cached. GitHub's cache is too small for trees."""
        if self._never_kept(spec) or not (entry := self._results.find(keys)):
            return
        stores = [] if self._options.cache_file_size else self._results.shared_to_write
        if spec.id in self._options.handed_over:
            folder = FolderStore(hand_over)
            scope = self._options.scope
            stores = [*stores, ScopedStore(folder, scope) if scope else folder]
            self._results.share(keys, entry, stores[-1])
        try:
            for store in stores:
                shipping.send(store)
        except (OSError, MachineError) as error:
            self._say(f"warning: cannot share the tree of {describe(spec.id)}: {error}")

    def fetch_tree(self, shipping: TreeTransfer) -> bool:
        with contextlib.suppress(OSError):
            return any(map(shipping.fetch, self._results.shared_to_read))
        return False

    def read_shared(self, key: str, kind: type[T]) -> T | None:
        values = (read_value(store, f"{key}.json", kind) for store in self._results.shared_to_read)
        return next(filter(None, values), None)

    def write_shared(self, key: str, value: object) -> None:
        for store in self._results.shared_to_write:
            write_value(store, f"{key}.json", value)

    def keep_to_size(self) -> None:
        options = self._options
        records = self._engine.records
        self._local.evict(int(options.cache_size * _RESULTS))
        if isinstance(self._shared, FolderStore) and not options.shared_cache_is_read_only:
            self._shared.evict(options.cache_file_size or options.cache_size)
        if options.scope:
            KeptTree(records, self._engine.cache_name).note_size(self.compile_cache_size)
        self.keep_trees_to_size()

    def keep_trees_to_size(self) -> None:
        most = int(self._options.cache_size * _TREES)
        with contextlib.suppress(PipelinesError):
            evict_trees(self._engine.records, most, self._engine.remove_tree)

    def _wants_tree(self, spec: RunSpec) -> bool:
        return self._options.reruns or spec.id in self._options.handed_over

    def _is_short(self, entry: CacheEntry) -> bool:
        return entry.lacks_branches and self._options.scans_branches

    def _never_kept(self, spec: RunSpec) -> str | None:
        """Only what ran in an image, with nothing from outside, is a function of its key."""
        reasons = {
            "--quick trusts the kept tree": self._options.quick,
            "a release trusts no cache": self._options.releasing,
            "--test chooses its tests": spec.only_tests,
            "it runs on other machines": spec.is_remote,
            "it runs on this machine, in no image": spec.image is None,
            "it uses a GPU": spec.resources.gpus,
            "it has metrics": spec.job.metrics,
            "it uses a device": spec.resources.devices,
            "it is given secrets": spec.secrets,
        }
        return next((why for why, holds in reasons.items() if holds), None)
