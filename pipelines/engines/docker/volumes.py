"""Our volumes in a Docker engine, which hold build trees and the compile cache."""

import time
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from docker.types import Mount

from pipelines.engines.base import LABEL, DiskUse, EngineRefused, cache_name
from pipelines.engines.docker.client import Client
from pipelines.engines.docker.container import remove_lingering
from pipelines.support.debug import Wait, logger

CACHE_LABEL = "pipelines.cache"
"""On a volume: tells which cache folder it belongs to."""


class _Volume(NamedTuple):
    """One of our volumes."""

    name: str
    cache_label: str | None
    size: int
    """In bytes, or 0 where the engine will not tell."""


class DockerVolumes:
    """Mounts, measures and removes our volumes. The engine makes each when it is first mounted."""

    def __init__(self, client: Client, cache: Path) -> None:
        self._client = client
        self._cache_label = cache_name(cache)

    def mount(self, volume: str, target: str, *, read_only: bool = False) -> Mount:
        """Describe a volume's mount at the folder `target`, for a new container."""
        labels = {LABEL: "1", CACHE_LABEL: self._cache_label}
        return Mount(target, volume, read_only=read_only, no_copy=True, labels=labels)

    def remove(self, name: str) -> bool:
        """Remove a volume if it is ours, and return False if it is in use."""
        remove_lingering(self._client, tree=name)
        try:
            with self._client.api() as api:
                labels = api.inspect_volume(name).get("Labels") or {}
                if LABEL in labels:
                    api.remove_volume(name)
        except EngineRefused as refusal:
            return refusal.code == HTTPStatus.NOT_FOUND
        return True

    def disk_use(self) -> Iterator[DiskUse]:
        """Yield the size of each kind of volume, with the way to free it."""
        trees = []
        compile_caches = []
        of_other_folders = []
        for volume in self._list():
            if volume.cache_label != self._cache_label:
                of_other_folders.append(volume)
            elif volume.name.startswith("pipelines-cache-"):
                compile_caches.append(volume)
            else:
                trees.append(volume)
        yield self._total("caches", "build trees", trees)
        yield self._total("caches", "the compile cache", compile_caches)
        yield self._total("all", "volumes of other cache folders", of_other_folders)

    def _total(self, flag: str, what: str, volumes: list[_Volume]) -> DiskUse:
        size = sum(volume.size for volume in volumes)
        return DiskUse(flag, what, size, partial(self._remove_all, volumes))

    def _remove_all(self, volumes: list[_Volume]) -> None:
        for volume in volumes:
            self.remove(volume.name)

    def _list(self) -> list[_Volume]:
        with self._client.api() as api:
            listed = api.volumes(filters={"label": LABEL}).get("Volumes") or ()
        sizes = self._sizes_by_name()
        volumes = []
        for entry in listed:
            size = max(0, sizes.get(entry["Name"], 0))
            volumes.append(_Volume(entry["Name"], entry["Labels"].get(CACHE_LABEL), size))
        return volumes

    def _sizes_by_name(self) -> dict[str, int]:
        """Ask for the volumes' sizes, which the engine works out for one caller at a time."""
        wait = Wait("the engine to measure its volumes for another command")
        while True:
            try:
                with self._client.api() as api:
                    usage = api.df()
                break
            except EngineRefused as refusal:
                if "already running" not in refusal.said:
                    logger.debug("the engine did not measure its volumes: %s", refusal.said)
                    return {}
            wait.goes_on()
            time.sleep(0.2)

        # Docker 29 has moved the list.
        entries = usage.get("Volumes") or (usage.get("VolumeUsage") or {}).get("Items") or ()
        measured = [entry for entry in entries if entry.get("UsageData")]
        return {entry["Name"]: entry["UsageData"]["Size"] for entry in measured}
