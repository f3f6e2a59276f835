"""The images of a plan's runs: made in the background, remembered, and pushed to a registry."""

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
from pipelines.support.debug import Wait, ignoring
from pipelines.support.progress import Progress
from pipelines.support.stop import Stop
from pipelines.support.text import digest

if TYPE_CHECKING:
    from pipelines.images.builder import ImageBuilder

_MOST_BUILDS_AT_ONCE = 4
_CLOSE_SECONDS = 10


class SeenImage(msgspec.Struct):
    """An image as it was when the engine was last asked about it."""

    id: str
    identity: str
    """A hash of what is in the image, by which cache keys know it."""
    bases: dict[str, str]
    """The id of each base image, by name."""
    has_own_base: bool
    """Whether any base is the project's own choice, and not the catalogue's."""


class _SeenImages(msgspec.Struct):
    """The contents of an engine's images.json: its architecture, and its images by tag."""

    arch: str = ""
    images: dict[str, SeenImage] = {}


class PlanImages:
    """The provider of each run's image.

    It remembers the images that it has seen, so that a cached run needs no engine to be started.
    """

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
        """Start making the run's image, unless that has begun. None if the run has no image."""
        if spec.image is None or spec.cell is None:
            return None
        arch = self.builder.arch
        wanted = spec.cell.axes.get("arch", arch)
        if wanted not in (arch, spec.cell.toolchain.target):
            why = "Only apt cells without nvcc are cross-compiled."
            raise CannotHonour(f"the cell is {wanted}, and the engine is {arch}", why)
        return self.builder.request(spec.image)

    def wait_for(self, spec: RunSpec) -> str | None:
        """Return the id of a run's image once it is made, or None if the run has no image."""
        future = self.request(spec)
        if future is None or spec.image is None:
            return None
        image_id = future.result()
        self._remember(spec.image, self.builder.arch, image_id)
        return image_id

    def identity(self, spec: RunSpec) -> str | None:
        """Return the hash of what is in a run's image. `wait_for` must have been called."""
        return self._identities[spec.image.digest] if spec.image else None

    def last_seen(self, spec: RunSpec) -> SeenImage | None:
        """Return the run's image as it was, unless one of its bases has changed since."""
        if not spec.image:
            return None
        seen = self._seen.images.get(spec.image.tag(self._seen.arch))
        if seen is None or self._is_superseded(spec.image):
            return self._seen_in_registry(spec.image)
        return seen if self._has_same_bases(seen) else None

    @property
    def builder(self) -> "ImageBuilder":
        """The builder of images. It is made on first use, since a cached run needs none."""
        with self._lock:
            if self._builder is None:
                from pipelines.images.builder import ImageBuilder, ImageOptions

                options = ImageOptions(
                    may_pull=self._options.may_pull,
                    refresh=self._options.refresh,
                    registry=self._options.registry,
                    follows_registry=self._options.follows_registry,
                    login=self._options.registry_login,
                    at_once=min(self._options.cores, _MOST_BUILDS_AT_ONCE),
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
        """Wait until every image that was requested is made or has failed."""
        waiting = Wait("images to be built, as a job with metrics runs alone")
        while self._builder and wait(self._builder.pending(), timeout=1).not_done:
            waiting.goes_on()

    def close(self) -> None:
        """Give the images that are still being made a few seconds to end."""
        if self._builder:
            wait(self._builder.pending(), timeout=_CLOSE_SECONDS)

    def _is_superseded(self, stage: Stage) -> bool:
        options = self._options
        return bool(options.follows_registry and options.registry) and self.builder.has_moved(stage)

    def _has_same_bases(self, seen: SeenImage) -> bool:
        """Say whether an image's bases are as they were.

        If the engine cannot tell, the catalogue's bases are taken to be, and a project's own not.
        """
        with ignoring(MachineError, doing="asking for the ids of base images"):
            return all(self._base_id(name) == old_id for name, old_id in seen.bases.items())
        return not seen.has_own_base

    def _seen_in_registry(self, stage: Stage) -> SeenImage | None:
        """Find what another machine has seen of the image that is in the registry now."""
        if stage.digest in self._seen_elsewhere:
            return self._seen_elsewhere[stage.digest]
        self._seen_elsewhere[stage.digest] = None
        if self._options.registry and self._options.shared_cache:
            with ignoring(MachineError, doing="looking an image up in the shared cache"):
                registry_digest = self.builder.would_pull(stage)
                if registry_digest:
                    key = _shared_key(stage, registry_digest)
                    self._seen_elsewhere[stage.digest] = self._caches.read_shared(key, SeenImage)
        return self._seen_elsewhere[stage.digest]

    @cached_property
    def _seen(self) -> _SeenImages:
        return self._read_seen()

    def _remember(self, stage: Stage, arch: str, image_id: str) -> None:
        """Work out the identity of a stage's image, once, and record it for later commands."""
        with self._lock:
            if stage.digest in self._identities:
                return
            last = self._seen.images.get(stage.tag(arch))
            if last and last.id == image_id and last.identity:
                self._identities[stage.digest] = last.identity
            else:
                self._identities[stage.digest] = self.builder.identity(stage, image_id)
        with self._lock, ignoring(OSError, MachineError, doing="recording an image"):
            self._record(stage, arch, image_id)

    def _record(self, stage: Stage, arch: str, image_id: str) -> None:
        """Write what an image is now to images.json, and to the shared cache if there is one."""
        base_names = [name_at_mirror(base) for base in stage.bases]
        seen = SeenImage(
            id=image_id,
            identity=self._identities[stage.digest],
            bases={name: self._engine.image_id(name) for name in base_names},
            has_own_base=not all(base.from_catalogue for base in stage.bases),
        )
        tag = stage.tag(arch)
        if self._seen.arch != arch or self._seen.images.get(tag) != seen:
            # Read the file again, since another command may have added to it.
            self._seen = _SeenImages(arch, self._read_seen().images | {tag: seen})
            write_cached(self._seen_file, self._seen)
        if self._options.shared_cache:
            for registry_digest in self._engine.images().digests(image_id):
                self._caches.write_shared(_shared_key(stage, registry_digest), seen)

    @property
    def _seen_file(self) -> Path:
        return self._engine.records / "images.json"

    def _read_seen(self) -> _SeenImages:
        return read_cached(self._seen_file, _SeenImages) or _SeenImages()


def _shared_key(stage: Stage, registry_digest: str) -> str:
    """Return the key under which the shared cache keeps what was seen of a registry's image."""
    return digest(stage.digest, registry_digest)
