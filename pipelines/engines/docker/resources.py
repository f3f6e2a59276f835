"""Workspaces as containers, build trees as volumes, and the removal of both."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from docker.types import DeviceRequest, Mount
from docker.utils import parse_repository_tag

from pipelines.engines.base import (
    LABEL,
    DiskUse,
    EngineRefused,
    Resources,
    Workspace,
    WorkspaceSpec,
    cache_name,
)
from pipelines.engines.docker.address import CONTAINER_FOLDERS
from pipelines.engines.docker.client import Client
from pipelines.engines.docker.container import Container
from pipelines.engines.docker.images import DockerImages
from pipelines.engines.docker.limits import Limits
from pipelines.errors import CannotHonour, MachineError, RunFailure
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support import machine
from pipelines.support.debug import Wait
from pipelines.support.stop import Stop
from pipelines.support.text import digest
from pipelines.support.threads import side_by_side

T = TypeVar("T")

OWNER_LABEL = "pipelines.owner"
CACHE_LABEL = "pipelines.cache"

# As the first process, bash also reaps what tests leave behind.
_IDLE = "while :; do sleep 3600 & wait; done"
# Until its tree has been left alone for ten minutes, and no command is running in it.
_LINGER = f"""
while sleep 60 & wait $!
  [[ $(find {CONTAINER_ROOT} -maxdepth 1 -mmin -10) ]] ||
    [[ $(grep -ls '^PPid:.0$' /proc/[0-9]*/status) != /proc/1/status ]]
do :; done
"""
_LINGERS_LABEL = "pipelines.lingers"
_NAME_SECONDS = 60
_SHARED_MEMORY = 1 << 30
_CONFLICT = 409
_NOT_FOUND = 404


class DockerResources:
    """The containers, volumes and networks that the toolkit has in a Docker engine."""

    def __init__(
        self, cache: Path, cache_volume: str, records: Path, say: Callable[[str], None], stop: Stop
    ) -> None:
        self.client = Client(say, stop)
        self.images = DockerImages(self.client)
        self._cache_volume = cache_volume
        self._labels = {LABEL: "1", OWNER_LABEL: machine.owner()}
        self._volume_labels = {LABEL: "1", CACHE_LABEL: cache_name(cache)}
        self._limits = Limits(records)
        self.remove_leftovers()

    @contextlib.contextmanager
    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> Iterator[Container]:
        mounts = [self._mount(self._cache_volume, CONTAINER_FOLDERS.cache)]
        # The private daemon has no bridge. Builds may fetch; tests keep their own loopback.
        fetches = (spec.fetches or spec.installs_packages) and self.client.is_private
        options: dict[str, Any] = {"network_mode": "host"} if fetches else {}
        if spec.owns_tree:
            mounts.append(self._mount(spec.tree, CONTAINER_FOLDERS.root))
        elif spec.reads_tree:
            mounts.append(self._mount(spec.tree, CONTAINER_FOLDERS.kept, read_only=True))
        # No two containers can have one name, which makes the name a lock that the engine holds.
        name = spec.tree if spec.owns_tree else None
        open_container = self._lingering if spec.lingers else self._container
        with open_container(spec, stop, name=name, mounts=mounts, **options) as container:
            if spec.installs_packages:
                container.variables = self.client.proxies()
            yield container

    @contextlib.contextmanager
    def _lingering(
        self, spec: WorkspaceSpec, stop: Stop, name: str | None, **options: Any
    ) -> Iterator[Container]:
        """Use a container that ends by itself once it has been idle. Starting one takes longer
        than many a quick build."""
        container = Container(self.client, f"{name}-{digest(msgspec.to_builtins(spec))[:8]}")
        if not container.is_idle():
            self._remove_container(container.id)
            self._start_container(spec, stop, container.id, None, options | {"auto_remove": True})
        try:
            yield container
        except BaseException as error:
            # After an ordinary failure nothing of the run is left in it.
            if not isinstance(error, RunFailure) or error.category in ("oom", "timeout"):
                with contextlib.suppress(MachineError):
                    self._remove_container(container.id)
            raise

    def beside(
        self, workspace: Workspace, image: str | None, stop: Stop
    ) -> contextlib.AbstractContextManager[Container]:
        assert isinstance(workspace, Container)
        spec = WorkspaceSpec(
            tree="", image=image, resources=Resources(capabilities=("SYS_PTRACE",))
        )
        return self._container(spec, stop, pid_mode=f"container:{workspace.id}")

    @contextlib.contextmanager
    def draft_image(self, image: str, tag: str, stop: Stop) -> Iterator[Container]:
        network = {"network_mode": "host"} if self.client.is_private else {}
        with self._container(WorkspaceSpec(tree="", image=image), stop, **network) as container:
            container.variables = self.client.proxies()
            yield container
            changes = ["ENTRYPOINT []", 'CMD ["bash"]', f'LABEL {OWNER_LABEL}=""']
            with self.client.api() as api:
                folder = api.inspect_image(image)["Config"].get("WorkingDir") or "/"
                timeout = api.timeout
                api.timeout = None
                try:
                    name = parse_repository_tag(tag)
                    api.commit(container.id, *name, changes=[*changes, f"WORKDIR {folder}"])
                finally:
                    api.timeout = timeout

    @contextlib.contextmanager
    def _container(
        self,
        spec: WorkspaceSpec,
        stop: Stop,
        name: str | None = None,
        hostname: str | None = None,
        **host_options: Any,
    ) -> Iterator[Container]:
        """Start a container. One with a `hostname` is known by it on its `network_mode`."""
        container_id = self._start_container(spec, stop, name, hostname, host_options)
        try:
            yield Container(self.client, container_id)
        finally:
            with contextlib.suppress(MachineError):  # the next run cleans a lost engine up
                self._remove_container(container_id)

    def _start_container(
        self,
        spec: WorkspaceSpec,
        stop: Stop,
        name: str | None,
        hostname: str | None,
        host_options: dict[str, Any],
    ) -> str:
        wanted = spec.resources
        host_options["shm_size"] = wanted.shm_size or _SHARED_MEMORY
        host_options["cap_add"] = list(wanted.capabilities) or None
        host_options["devices"] = [f"{path}:{path}:rwm" for path in wanted.devices] or None
        if wanted.memory:
            host_options |= {"mem_limit": wanted.memory, "memswap_limit": wanted.memory}
        if wanted.gpus:
            host_options["device_requests"] = [DeviceRequest(count=-1, capabilities=[["gpu"]])]

        def create(api: Any, limits: int) -> dict[str, Any]:
            endpoint = api.create_endpoint_config(aliases=[hostname])
            aliases = hostname and {host_options["network_mode"]: endpoint}
            created: dict[str, Any] = api.create_container(
                spec.image,
                name=name,
                hostname=hostname,
                entrypoint=["bash", "-c", _LINGER if spec.lingers else _IDLE],
                user="0",
                working_dir=CONTAINER_ROOT,
                labels={LABEL: "1", _LINGERS_LABEL: spec.tree} if spec.lingers else self._labels,
                host_config=api.create_host_config(
                    ulimits=self._limits.ulimits(limits), **host_options
                ),
                networking_config=api.create_networking_config(aliases) if aliases else None,
            )
            return created

        choices = self._limits.choices()
        for limits in choices:
            created = self._when_name_is_free(partial(create, limits=limits), stop)
            with contextlib.ExitStack() as unless_started:
                unless_started.callback(self._remove_container, created["Id"])
                _require_memory_limit(created.get("Warnings") or ())
                if self._start(created["Id"], spec, may_refuse_limits=limits != choices[-1]):
                    unless_started.pop_all()
                    return str(created["Id"])
                self._limits.note_refusal(limits)
        raise AssertionError("the last choice of limits is never refused")

    @contextlib.contextmanager
    def nodes(
        self, spec: WorkspaceSpec, names: Sequence[str], stop: Stop
    ) -> Iterator[list[Container]]:
        network = f"pipelines-{secrets.token_hex(6)}"
        stacks = {name: contextlib.ExitStack() for name in names}

        def start(name: str) -> Container:
            container = self._container(spec, stop, hostname=name, network_mode=network)
            return stacks[name].enter_context(container)

        with self.client.api() as api:
            api.create_network(network, driver="bridge", internal=True, labels=self._labels)
        try:
            yield side_by_side(start, names)
        finally:
            side_by_side(contextlib.ExitStack.close, stacks.values())
            with contextlib.suppress(MachineError), self.client.api() as api:
                api.remove_network(network)

    def holdings(self) -> Iterator[DiskUse]:
        volumes = self._our_volumes()
        folder = self._volume_labels[CACHE_LABEL]
        ours = [v for v in volumes if v["Labels"].get(CACHE_LABEL) == folder]
        caches = [v for v in ours if v["Name"].startswith("pipelines-cache-")]
        kinds = {
            ("caches", "build trees"): [v for v in ours if v not in caches],
            ("caches", "the compile cache"): caches,
            ("all", "volumes of other cache folders"): [v for v in volumes if v not in ours],
        }
        for (flag, what), those in kinds.items():
            total = sum(volume["Size"] for volume in those)
            yield DiskUse(flag, what, total, partial(self._remove_volumes, those))
        yield DiskUse("images", "images", self.images.size_of_ours(), self._remove_images)

    def _remove_images(self) -> None:
        self._remove_lingering(_LINGERS_LABEL)
        self.images.remove_ours()

    def _remove_lingering(self, label: str) -> None:
        with self.client.api() as api:
            found = api.containers(filters={"label": label})
        for each in found:
            if Container(self.client, each["Id"]).is_idle():
                self._remove_container(each["Id"])

    def _remove_volumes(self, volumes: list[dict[str, Any]]) -> None:
        for volume in volumes:
            self.remove_tree(volume["Name"])

    def remove_tree(self, tree: str) -> bool:
        self._remove_lingering(f"{_LINGERS_LABEL}={tree}")
        try:
            with self.client.api() as api:
                if LABEL in (api.inspect_volume(tree).get("Labels") or {}):
                    api.remove_volume(tree)
        except EngineRefused as refusal:
            return refusal.code == _NOT_FOUND
        return True

    def _our_volumes(self) -> list[dict[str, Any]]:
        """List our volumes, each with its "Size", which is 0 where the engine will not tell."""
        with self.client.api() as api:
            volumes = api.volumes(filters={"label": LABEL}).get("Volumes") or ()
        sizes = {each["Name"]: each["UsageData"]["Size"] for each in self._volume_use()}
        return [volume | {"Size": max(0, sizes.get(volume["Name"], 0))} for volume in volumes]

    def _volume_use(self) -> list[dict[str, Any]]:
        """Ask for the volumes' sizes, which the engine works out for one caller at a time."""
        wait = Wait("the engine to measure its volumes for another command")
        while True:
            try:
                with self.client.api() as api:
                    said = api.df()
                # Docker 29 has moved the list.
                volumes = said.get("Volumes") or (said.get("VolumeUsage") or {}).get("Items") or ()
                return [each for each in volumes if each.get("UsageData")]
            except EngineRefused as refusal:
                if "already running" not in refusal.said:
                    return []
            wait.goes_on()
            time.sleep(0.2)

    def remove_leftovers(self, *, own_too: bool = False) -> None:
        """Remove containers and networks of ours whose process has died, as after `kill -9`."""

        def is_left_over(thing: dict[str, Any]) -> bool:
            owner = (thing.get("Labels") or {}).get(OWNER_LABEL, "")
            return machine.is_dead(owner) or (own_too and owner == machine.owner())

        with self.client.api() as api:
            containers = api.containers(all=True, filters={"label": OWNER_LABEL})
            networks = api.networks(filters={"label": OWNER_LABEL})
        for container in filter(is_left_over, containers):
            self._remove_container(container["Id"])
        for network in filter(is_left_over, networks):
            with contextlib.suppress(EngineRefused), self.client.api() as api:
                api.remove_network(network["Id"])

    def close(self) -> None:
        with contextlib.suppress(MachineError):
            self.remove_leftovers(own_too=True)
        self.client.close()

    def _mount(self, volume: str, target: str, *, read_only: bool = False) -> Mount:
        return Mount(target, volume, read_only=read_only, no_copy=True, labels=self._volume_labels)

    def _when_name_is_free(self, create: Callable[[Any], T], stop: Stop) -> T:
        deadline = time.monotonic() + _NAME_SECONDS
        wait = Wait("another command's container to let go of the build tree")
        while True:
            stop.check()
            try:
                with self.client.api() as api:
                    return create(api)
            except EngineRefused as refusal:
                if "already in use" not in refusal.said:
                    raise
                if time.monotonic() > deadline:  # its owner is where we cannot see it
                    fix = "If no other command is building this cell, `docker rm -f` it."
                    raise MachineError(refusal.cause, fix) from None
            self.remove_leftovers()
            wait.goes_on()
            stop.sleep(0.5)

    def _start(self, container_id: str, spec: WorkspaceSpec, *, may_refuse_limits: bool) -> bool:
        try:
            with self.client.api() as api:
                api.start(container_id)
        except EngineRefused as refusal:
            if may_refuse_limits and "rlimit" in refusal.said:
                return False
            if device := next((d for d in spec.resources.devices if d in refusal.said), None):
                raise CannotHonour(f"the job asks for {device}, and the engine lacks it") from None
            if spec.resources.gpus:
                raise CannotHonour(
                    f"the job asks for GPUs, and the engine has none to give: {refusal.said}",
                    "It needs an NVIDIA driver and the NVIDIA Container Toolkit.",
                ) from None
            raise
        return True

    def _remove_container(self, container_id: str) -> None:
        for _ in range(100):
            try:
                with self.client.api() as api:
                    api.remove_container(container_id, force=True, v=True)
            except EngineRefused as refusal:
                if refusal.code == _CONFLICT:  # someone else is removing it; see that through
                    time.sleep(0.1)
                    continue
            return


def _require_memory_limit(warnings: Sequence[str]) -> None:
    """An engine with no memory cgroup starts the container all the same, and only warns."""
    for warning in warnings:
        if "memory limit capabilities" in warning:
            fix = "Turn the memory cgroup on, or remove the limit."
            raise CannotHonour(f"the engine cannot limit memory: {warning}", fix)
