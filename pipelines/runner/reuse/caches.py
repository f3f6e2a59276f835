"""The caches of one command: which runs may use them, why one did not, and their sizes."""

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
    Store,
    read_value,
    write_value,
)
from pipelines.runner.reuse.transfer import TreeTransfer
from pipelines.runner.reuse.trees import KeptTree, evict_trees
from pipelines.runner.reuse.url_store import UrlStore
from pipelines.runner.spec.model import RunSpec
from pipelines.support.debug import ignoring, logger
from pipelines.support.stop import Stop

T = TypeVar("T")

# Shares of PIPELINES_CACHE_SIZE. A pull request's own compile cache counts among the trees.
_TREES = 1 / 2
_RESULTS = 1 / 4
_COMPILES = 1 / 4
_COMPILES_OF_A_SCOPE = 1 / 16


class Caches:
    """Looks results up and keeps them. No other code decides whether a run may be cached."""

    def __init__(
        self,
        options: RunOptions,
        engine: Engine,
        checkout: str,
        say: Callable[[str], None],
        stop: Stop,
    ) -> None:
        self._options = options
        self._engine = engine
        self._say = say
        self._local = FolderStore(options.cache / "results")
        self._shared = _open_shared(options.shared_cache, say, stop)
        self._unusable_trees: set[str] = set()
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
            trusts_local=options.releasing is None,
        )
        share = _COMPILES_OF_A_SCOPE if scope else _COMPILES
        self.compile_cache_size = int(options.cache_size * share)

    def find(self, spec: RunSpec, keys: RunKeys) -> CacheEntry | None:
        """Find an earlier pass that can stand for this run."""
        if self._why_not_looked_up(spec):
            return None
        entry = self._results.find_trusted(keys)
        if entry and self._lacks_wanted_branches(entry):
            return None
        return entry

    def restore(self, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> CacheEntry | None:
        """Put a run's files in place, or return None if they cannot be had."""
        result = self._results.restore(keys, entry, files)
        if not result:
            return None
        logger.debug("cache: restored %s, whose key is %s", describe(result.id), result.key)
        return msgspec.structs.replace(entry, result=result)

    def why_not_cached(self, spec: RunSpec, keys: RunKeys) -> str:
        """Say why a run must be done, after `find` or `restore` has given nothing."""
        why = self._why_not_looked_up(spec)
        if why:
            return why
        entry = self._results.find_trusted(keys)
        if not entry:
            return self.history.why_not_cached(spec.id, keys)
        if self._lacks_wanted_branches(entry):
            return "`untested` needs its #if branches"
        return "its cached files are damaged"

    def forget(self, keys: RunKeys) -> None:
        """Drop a run's earlier passes from every cache that we may write."""
        self._results.forget(keys)

    def take(self, spec: RunSpec, keys: RunKeys, entry: CacheEntry, files: RunFiles) -> None:
        """Keep a run that has passed, and drop the old passes of one that has not."""
        result = entry.result
        if self._options.quick or result.status not in ("passed", "failed"):
            return
        obstacle = entry.obstacle
        if result.status == "failed" or result.flaky:
            obstacle = "it was flaky last time" if result.flaky else "it failed last time"
            self._results.forget(keys)
        if self._why_never_cached(spec):
            return
        self.history.note(spec.id, keys, entry.reads, obstacle)
        if obstacle:
            logger.debug("cache: not kept, and the next run will say that %s", obstacle)
        else:
            logger.debug("cache: kept under the key %s", result.key)
            self._results.store(keys, entry, files)

    def send_tree(
        self, spec: RunSpec, keys: RunKeys, transfer: TreeTransfer, hand_over: Path
    ) -> None:
        """Share the tree of a build that is cached. GitHub's cache is too small for trees."""
        entry = None if self._why_never_cached(spec) else self._results.find(keys)
        if not entry:
            return
        is_githubs_cache = bool(self._options.cache_file_size)
        stores = [] if is_githubs_cache else self._results.shared_to_write
        if spec.id in self._options.handed_over:
            folder = FolderStore(hand_over)
            scope = self._options.scope
            stores = [*stores, ScopedStore(folder, scope) if scope else folder]
            self._results.share(keys, entry, stores[-1])
        try:
            for store in stores:
                transfer.send(store, again=transfer.key in self._unusable_trees)
        except (OSError, MachineError) as error:
            self._say(f"warning: cannot share the tree of {describe(spec.id)}: {error}")

    def fetch_tree(self, transfer: TreeTransfer) -> bool:
        """Put a build's tree in place from a shared store, and say whether one had it."""
        for store in self._results.shared_to_read:
            with ignoring(OSError, MachineError, doing="fetching a build tree"):
                if transfer.fetch(store):
                    return True
        self._unusable_trees.add(transfer.key)
        return False

    def read_shared(self, key: str, kind: type[T]) -> T | None:
        """Read a value that `write_shared` stored, on this machine or another."""
        for store in self._results.shared_to_read:
            value = read_value(store, f"{key}.json", kind)
            if value:
                return value
        return None

    def write_shared(self, key: str, value: object) -> None:
        for store in self._results.shared_to_write:
            write_value(store, f"{key}.json", value)

    def keep_to_size(self) -> None:
        """Evict what was used longest ago, until each cache fits its share of the limit."""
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
        with ignoring(PipelinesError, doing="evicting build trees"):
            evict_trees(self._engine.records, most, self._engine.remove_tree)

    def _why_not_looked_up(self, spec: RunSpec) -> str | None:
        """Say why this command takes no earlier pass of a run, whatever the cache holds."""
        options = self._options
        never = self._why_never_cached(spec)
        if never:
            return never
        if options.force:
            return "--force trusts no cache"
        if options.reruns or spec.id in options.handed_over:
            return "its build tree is wanted"
        if options.is_scheduled and spec.id != spec.build:
            return "a scheduled run repeats every job, since the date is in no key"
        return None

    def _lacks_wanted_branches(self, entry: CacheEntry) -> bool:
        return entry.lacks_branches and self._options.scans_branches

    def _why_never_cached(self, spec: RunSpec) -> str | None:
        """Only what ran in an image, with nothing from outside, is a function of its key."""
        options = self._options
        # A release's build goes from one runner to the next by way of a shared cache.
        travels = spec.id in options.handed_over or spec.id in options.received
        reasons = {
            "--quick trusts the kept tree": options.quick,
            "a release trusts no cache": options.releasing and not travels,
            "--repeat runs it again": spec.id[0] in options.repeats,
            "its variants share one after": spec.kind == "nodes" and spec.job.after,
            "--test chooses its tests": spec.only_tests,
            "it runs on other machines": spec.is_remote,
            "it runs on this machine, in no image": spec.image is None,
            "it uses a GPU": spec.resources.gpus,
            "it has metrics": spec.job.metrics,
            "it compares with a base commit": spec.job.diff,
            "it uses a device": spec.resources.devices,
            "it is given secrets": spec.secrets,
        }
        return next((why for why, holds in reasons.items() if holds), None)


def _open_shared(place: str | None, say: Callable[[str], None], stop: Stop) -> Store | None:
    """Open the shared cache at a URL or in a folder, if there is one."""
    if not place:
        return None
    if "://" in place:
        return UrlStore(place, say, stop)
    return FolderStore(Path(place).expanduser())
