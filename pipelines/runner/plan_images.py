"""The images of a plan's runs: made in the background, remembered, and pushed to a registry."""

import contextlib
import functools
import threading
from concurrent.futures import Future, wait
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pipelines.engines.base import Engine
from pipelines.errors import CannotHonour, MachineError
from pipelines.images.bases import name_at_mirror
from pipelines.images.stages import Stage
from pipelines.runner.options import RunOptions
from pipelines.runner.reuse.caches import Caches
from pipelines.runner.spec.model import RunSpec
from pipelines.support.caching import read_cached, write_cached
from pipelines.support.progress import Progress
from pipelines.support.stop import Stop
from pipelines.support.text import digest

if TYPE_CHECKING:
    from pipelines.images.builder import ImageBuilder


class SeenImage(msgspec.Struct):
    """The ids of an image and of its bases, by name, when the engine was last asked."""

    id: str
    identity: str
    """What keys know it by."""
    bases: dict[str, str]
    has_own_base: bool


class _Seen(msgspec.Struct):
    """An engine's images, by tag."""

    arch: str = ""
    images: dict[str, SeenImage] = {}


class PlanImages:
    """The provider of each run's image. For one that it has seen it starts no engine."""

    def __init__(
        self,
        engine: Engine,
        options: RunOptions,
        caches: Caches,
        logs: Path,
        progress: Progress,
        stop: Stop,
    ) -> None:
        self._engine = engine
        self._options = options
        self._caches = caches
        self._logs = logs
        self._progress = progress
        self._stop = stop
        self._lock = threading.RLock()
        self._builder: ImageBuilder | None = None
        self._identities: dict[str, str] = {}
        self._base_id = functools.cache(engine.image_id)
        self._seen_elsewhere: dict[str, SeenImage | None] = {}

    def request(self, spec: RunSpec) -> Future[str] | None:
        """Start making the run's image, if it has one and that has not begun."""
        if spec.image is None or spec.cell is None:
            return None
        arch = self.builder.arch
        if (wanted := spec.cell.axes.get("arch", arch)) not in (arch, spec.cell.toolchain.target):
            why = "Only apt cells without nvcc are cross-compiled."
            raise CannotHonour(f"the cell is {wanted}, and the engine is {arch}", why)
        return self.builder.request(spec.image)

    def wait_for(self, spec: RunSpec) -> str | None:
        future = self.request(spec)
        if future is None or spec.image is None:
            return None
        self._remember(spec.image, self.builder.arch, future.result())
        return future.result()

    def identity(self, spec: RunSpec) -> str | None:
        """Hash what is in a run's image, once that has been waited for."""
        return self._identities[spec.image.digest] if spec.image else None

    def last_seen(self, spec: RunSpec) -> SeenImage | None:
        """Return the run's image as it was, unless one of its bases has changed since."""
        image = self._seen.images.get(spec.image.tag(self._seen.arch)) if spec.image else None
        if image is None:
            return self._in_registry(spec.image) if spec.image else None
        try:
            is_same = all(self._base_id(name) == last for name, last in image.bases.items())
        except MachineError:
            is_same = not image.has_own_base
        return image if is_same else None

    @property
    def builder(self) -> "ImageBuilder":
        with self._lock:
            if self._builder is None:
                from pipelines.images.builder import ImageBuilder, ImageOptions

                options = ImageOptions(
                    may_pull=self._options.may_pull,
                    refresh=self._options.refresh,
                    registry=self._options.registry,
                    login=self._options.registry_login,
                    at_once=min(self._options.cores, 4),
                )
                self._builder = ImageBuilder(
                    self._engine,
                    options,
                    self._options.cache,
                    self._logs,
                    self._progress,
                    self._stop,
                )
            return self._builder

    def wait_for_all(self) -> None:
        if self._builder:
            wait(self._builder.pending())

    def close(self) -> None:
        if self._builder:
            wait(self._builder.pending(), timeout=10)

    def _in_registry(self, stage: Stage) -> SeenImage | None:
        """Find what another machine has seen of the image that is in the registry now."""
        if stage.digest not in self._seen_elsewhere:
            self._seen_elsewhere[stage.digest] = None
            with contextlib.suppress(MachineError):
                has_both = self._options.registry and self._options.shared_cache
                if pin := has_both and self.builder.would_pull(stage):
                    found = self._caches.read_shared(digest(stage.digest, pin), SeenImage)
                    self._seen_elsewhere[stage.digest] = found
        return self._seen_elsewhere[stage.digest]

    @cached_property
    def _seen(self) -> _Seen:
        return self._read()

    def _remember(self, stage: Stage, arch: str, image: str) -> None:
        with self._lock:
            if stage.digest in self._identities:
                return
            last = self._seen.images.get(stage.tag(arch))
            identity = last.identity if last and last.id == image else None
            self._identities[stage.digest] = identity or self.builder.identity(stage, image)
        with self._lock, contextlib.suppress(OSError, MachineError):
            bases = {name: self._engine.image_id(name) for name in map(name_at_mirror, stage.bases)}
            has_own_base = not all(base.from_catalogue for base in stage.bases)
            now = SeenImage(image, self._identities[stage.digest], bases, has_own_base)
            if (self._seen.arch, self._seen.images.get(stage.tag(arch))) != (arch, now):
                self._seen = _Seen(arch, self._read().images | {stage.tag(arch): now})
                write_cached(self._engine.records / "images.json", self._seen)
            for pin in self._engine.images().digests(image) if self._options.shared_cache else ():
                self._caches.write_shared(digest(stage.digest, pin), now)

    def _read(self) -> _Seen:
        return read_cached(self._engine.records / "images.json", _Seen) or _Seen()
