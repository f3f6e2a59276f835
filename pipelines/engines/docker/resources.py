"""Starts the containers that serve as workspaces and nodes, and removes them."""

import contextlib
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from docker.types import DeviceRequest
from docker.utils import parse_repository_tag

from pipelines.engines.base import (
    LABEL,
    DiskUse,
    EngineRefused,
    Resources,
    Workspace,
    WorkspaceSpec,
)
from pipelines.engines.docker.address import CONTAINER_FOLDERS
from pipelines.engines.docker.client import Client
from pipelines.engines.docker.container import LINGERS_LABEL, Container, remove_lingering
from pipelines.engines.docker.images import DockerImages
from pipelines.engines.docker.limits import Limits
from pipelines.engines.docker.volumes import DockerVolumes
from pipelines.errors import CannotHonour, MachineError
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support import machine
from pipelines.support.debug import Wait, ignoring
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop
from pipelines.support.text import digest
from pipelines.support.threads import side_by_side

OWNER_LABEL = "pipelines.owner"
"""On a container or a network: the process that made it, and that should remove it."""

# As the first process, bash also reaps what tests leave behind.
_IDLE = "while :; do sleep 3600 & wait; done"
_IDLE_SECONDS = 60
_BUSY_SECONDS = 3600
# Docker's "all predefined address pools have been fully subnetted", its older "could not find an
# available, non-overlapping IPv4 address pool", and Podman's "could not find free subnet".
_NO_FREE_ADDRESSES = re.compile("address pool|free subnet")
_HAS_GPU = 'compgen -G "/dev/nvidia[0-9]*" || [[ -e /dev/dxg ]]'  # the second is WSL's
_GPU_FIX = "It needs an NVIDIA driver and the NVIDIA Container Toolkit."
_SHARED_MEMORY = 1 << 30


class DockerResources:
    """The containers, networks, volumes and images that pipelines has in a Docker engine."""

    def __init__(
        self, cache: Path, cache_volume: str, records: Path, say: Callable[[str], None], stop: Stop
    ) -> None:
        self.client = Client(say, stop)
        self.images = DockerImages(self.client)
        self.volumes = DockerVolumes(self.client, cache)
        self._cache_volume = cache_volume
        self._labels = {LABEL: "1", OWNER_LABEL: machine.owner()}
        self._limits = Limits(records)
        self.remove_leftovers()

    @contextlib.contextmanager
    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> Iterator[Container]:
        """Open a container that has the shared cache, and the build tree if `spec` asks for it."""
        mounts = [self.volumes.mount(self._cache_volume, CONTAINER_FOLDERS.cache)]
        if spec.owns_tree:
            mounts.append(self.volumes.mount(spec.tree, CONTAINER_FOLDERS.root))
        elif spec.reads_tree:
            mounts.append(self.volumes.mount(spec.tree, CONTAINER_FOLDERS.kept, read_only=True))
        host_options: dict[str, Any] = {"mounts": mounts}
        if spec.network == "outside" or spec.installs_packages:
            host_options |= self._options_for_fetching()
        elif spec.network == "none":
            host_options["network_mode"] = "none"

        # No two containers can have one name, which makes the name a lock that the engine holds.
        name = spec.tree if spec.owns_tree else None
        open_container = self._lingering_container if spec.lingers else self._temporary_container
        with open_container(spec, host_options, stop, name=name) as container:
            if spec.installs_packages:
                container.variables = self.client.proxies()
            yield container

    def beside(
        self, workspace: Workspace, image: str | None, stop: Stop
    ) -> contextlib.AbstractContextManager[Container]:
        """Open a container of `image` that sees the processes of another, and may trace them."""
        assert isinstance(workspace, Container)
        spec = WorkspaceSpec(tree="", image=image)
        return self._temporary_container(spec, {"pid_mode": f"container:{workspace.id}"}, stop)

    @contextlib.contextmanager
    def draft_image(self, image: str, tag: str, stop: Stop) -> Iterator[Container]:
        """Open a container of `image` that becomes the image `tag`, unless the block fails."""
        spec = WorkspaceSpec(tree="", image=image)
        with self._temporary_container(spec, self._options_for_fetching(), stop) as container:
            container.variables = self.client.proxies()
            yield container
            self._commit(container, image, tag)

    @contextlib.contextmanager
    def nodes(
        self, spec: WorkspaceSpec, names: Sequence[str], stop: Stop
    ) -> Iterator[list[Container]]:
        """Open a container for each host name, on a new network with no way out."""
        network = f"pipelines-{secrets.token_hex(6)}"
        stacks = {name: contextlib.ExitStack() for name in names}

        def start(name: str) -> Container:
            host_options = {"network_mode": network}
            container = self._temporary_container(spec, host_options, stop, hostname=name)
            return stacks[name].enter_context(container)

        self._create_network(network, stop)
        try:
            yield side_by_side(start, names)
        finally:
            side_by_side(contextlib.ExitStack.close, stacks.values())
            with ignoring(MachineError, doing="removing a network"), self.client.api() as api:
                api.remove_network(network)

    def disk_use(self) -> Iterator[DiskUse]:
        """Yield the size of our volumes and images, with the way to free each kind."""
        yield from self.volumes.disk_use()
        yield DiskUse("images", "images", self.images.size_of_ours(), self._remove_images)

    def remove_leftovers(self, *, own_too: bool = False) -> None:
        """Remove containers and networks of ours whose process has died, as after `kill -9`."""

        def is_left_over(entry: dict[str, Any]) -> bool:
            labels = entry.get("Labels") or {}
            owner = labels.get(OWNER_LABEL, "")
            if any(map(machine.is_abandoned, entry.get("Names") or ())):
                return True
            return machine.is_dead(owner) or (own_too and owner == machine.owner())

        with self.client.api() as api:
            containers = api.containers(all=True, filters={"label": LABEL})
            networks = api.networks(filters={"label": OWNER_LABEL})
        for container in filter(is_left_over, containers):
            Container(self.client, container["Id"]).remove()
        for network in filter(is_left_over, networks):
            with ignoring(EngineRefused, doing="removing a network"), self.client.api() as api:
                api.remove_network(network["Id"])

    def close(self) -> None:
        """Remove what this process has left running, and disconnect."""
        with ignoring(MachineError, doing="removing our containers and networks"):
            self.remove_leftovers(own_too=True)
        self.client.close()

    def _create_network(self, name: str, stop: Stop) -> None:
        """Make a network with no way out. An engine has addresses for about 30, so it may wait."""
        deadline = time.monotonic() + _BUSY_SECONDS
        wait = Wait("another run with nodes to give back its network's addresses")
        may_be_freed = True
        while True:
            try:
                with self.client.api() as api:
                    api.create_network(name, driver="bridge", internal=True, labels=self._labels)
                return
            except EngineRefused as refusal:
                is_worth_a_try = may_be_freed and _NO_FREE_ADDRESSES.search(refusal.said)
                if not is_worth_a_try or time.monotonic() > deadline:
                    raise
            wait.goes_on()
            stop.sleep(0.5)
            self.remove_leftovers()
            with self.client.api() as api:
                may_be_freed = bool(api.networks(filters={"label": OWNER_LABEL}))

    def _remove_images(self) -> None:
        remove_lingering(self.client)  # an image that a container uses would stay
        self.images.remove_ours()

    def _options_for_fetching(self) -> dict[str, Any]:
        """Return the host options that give a container the network."""
        if self.client.is_private:  # that daemon has no bridge
            return {"network_mode": "host"}
        return {}

    def _commit(self, container: Container, image: str, tag: str) -> None:
        """Save a container of `image` as the image `tag`, without the settings that we gave it."""
        with self.client.api() as api:
            folder = api.inspect_image(image)["Config"].get("WorkingDir") or "/"
            changes = [
                "ENTRYPOINT []",
                'CMD ["bash"]',
                f'LABEL {OWNER_LABEL}=""',
                f"WORKDIR {folder}",
            ]
            usual_timeout = api.timeout
            api.timeout = None  # the engine is silent until it has written the whole layer
            try:
                api.commit(container.id, *parse_repository_tag(tag), changes=changes)
            finally:
                api.timeout = usual_timeout

    @contextlib.contextmanager
    def _temporary_container(
        self,
        spec: WorkspaceSpec,
        host_options: dict[str, Any],
        stop: Stop,
        *,
        name: str | None = None,
        hostname: str | None = None,
    ) -> Iterator[Container]:
        """Start a container, and remove it after the block."""
        container = self._start_container(spec, host_options, stop, name=name, hostname=hostname)
        try:
            yield container
        finally:
            # If the engine is lost, the next command removes what is left.
            with ignoring(MachineError, doing="removing a container"):
                container.remove()

    @contextlib.contextmanager
    def _lingering_container(
        self, spec: WorkspaceSpec, host_options: dict[str, Any], stop: Stop, *, name: str | None
    ) -> Iterator[Container]:
        """Reuse or start a container that ends by itself once it has been idle for a while.

        Starting a container takes longer than many a quick build. While it is in use it has a name
        that tells whose it is, so one whose user was killed is never used again, and is removed.
        """
        name_when_free = f"{name}-{digest(msgspec.to_builtins(spec))[:8]}"
        name_in_use = machine.owned_name(name_when_free)
        container = Container(self.client, name_in_use)
        was_taken = Container(self.client, name_when_free).rename(name_in_use)
        if not (was_taken and container.is_idle()):
            container.remove()
            options = host_options | {"auto_remove": True}
            self._start_container(spec, options, stop, name=name_in_use)
        try:
            yield container
        finally:
            with ignoring(MachineError, doing="giving a container back"):
                if container.is_retired or not container.rename(name_when_free):
                    container.remove()

    def _start_container(
        self,
        spec: WorkspaceSpec,
        host_options: dict[str, Any],
        stop: Stop,
        *,
        name: str | None,
        hostname: str | None = None,
    ) -> Container:
        """Create and start a container, with the best limits that the engine grants.

        `host_options` are arguments of the SDK's `create_host_config`.
        """
        host_options = host_options | _resource_options(spec.resources)
        if spec.resources.gpus:
            host_options["device_requests"] = [self._request_for_gpus()]
        choices = self._limits.choices()
        for choice in choices:
            with_limits = host_options | {"ulimits": self._limits.ulimits(choice)}
            create = partial(self._create, spec, with_limits, name=name, hostname=hostname)
            created = self._when_name_is_free(create, name, stop)
            container = Container(self.client, str(created["Id"]))
            with contextlib.ExitStack() as unless_started:
                unless_started.callback(container.remove)
                _require_memory_limit(created.get("Warnings") or ())
                if self._try_to_start(container, spec, may_refuse_limits=choice != choices[-1]):
                    if spec.resources.gpus:
                        _require_gpu(container, stop)
                    unless_started.pop_all()
                    return container
                self._limits.note_refusal(choice)
        raise AssertionError("the last choice of limits is never refused")

    def _request_for_gpus(self) -> DeviceRequest:
        """Ask for all GPUs. Podman reads only a request for a device of CDI."""
        with self.client.api() as api:
            components = api.version().get("Components") or ()
        if any("Podman" in component["Name"] for component in components):
            return DeviceRequest(driver="cdi", device_ids=["nvidia.com/gpu=all"])
        return DeviceRequest(count=-1, capabilities=[["gpu"]])

    def _create(
        self,
        spec: WorkspaceSpec,
        host_options: dict[str, Any],
        *,
        name: str | None,
        hostname: str | None,
    ) -> dict[str, Any]:
        """Create a container. With a `hostname`, others on its `network_mode` reach it by that."""
        if spec.lingers:
            script = assignments({"root": CONTAINER_ROOT}) + read_script(__file__, "linger.sh")
            labels = {LABEL: "1", LINGERS_LABEL: spec.tree}
        else:
            script = _IDLE
            labels = self._labels
        with self.client.api() as api:
            networking = None
            if hostname:
                endpoint = api.create_endpoint_config(aliases=[hostname])
                networking = api.create_networking_config({host_options["network_mode"]: endpoint})
            created: dict[str, Any] = api.create_container(
                spec.image,
                name=name,
                hostname=hostname,
                entrypoint=["bash", "-c", script],
                user="0",
                working_dir=CONTAINER_ROOT,
                labels=labels,
                host_config=api.create_host_config(**host_options),
                networking_config=networking,
            )
        return created

    def _when_name_is_free(
        self, create: Callable[[], dict[str, Any]], name: str | None, stop: Stop
    ) -> dict[str, Any]:
        """Call `create` until no other container has the name, and return the engine's answer.

        The other's owner may be where we cannot see it, so one that stays idle counts as left over.
        """
        started = last_busy = time.monotonic()
        wait = Wait("another command's container to let go of the build tree")
        while True:
            stop.check()
            try:
                return create()
            except EngineRefused as refusal:
                if not name or "already in use" not in refusal.said:
                    raise
            self.remove_leftovers()
            other = Container(self.client, name)
            if other.is_busy():
                last_busy = time.monotonic()
            elif time.monotonic() - last_busy > _IDLE_SECONDS:
                other.remove()
            if time.monotonic() - started > _BUSY_SECONDS:
                raise MachineError("another command keeps building this cell", "Let it finish.")
            wait.goes_on()
            stop.sleep(0.5)

    def _try_to_start(
        self, container: Container, spec: WorkspaceSpec, *, may_refuse_limits: bool
    ) -> bool:
        """Start a container. Return False if the engine refuses its limits, and may do so."""
        try:
            with self.client.api() as api:
                api.start(container.id)
        except EngineRefused as refusal:
            if may_refuse_limits and "rlimit" in refusal.said:
                return False
            for device in spec.resources.devices:
                if device in refusal.said:
                    cause = f"the job asks for {device}, and the engine lacks it"
                    raise CannotHonour(cause) from None
            if spec.resources.gpus:
                raise CannotHonour(
                    f"the job asks for GPUs, and the engine has none to give: {refusal.said}",
                    _GPU_FIX,
                ) from None
            raise
        return True


def _resource_options(resources: Resources) -> dict[str, Any]:
    """Return the host options that give a container the memory and devices that a run asks for."""
    options: dict[str, Any] = {
        "shm_size": resources.shm_size or _SHARED_MEMORY,
        # Without these Docker refuses mbind, by which memory is placed on a NUMA node, and
        # process_vm_readv, by which shared-memory transports copy. They reach no other container.
        "cap_add": sorted({"SYS_NICE", "SYS_PTRACE", *resources.capabilities}),
        "devices": [f"{path}:{path}:rwm" for path in resources.devices] or None,
    }
    if resources.memory:
        options |= {"mem_limit": resources.memory, "memswap_limit": resources.memory}
    return options


def _require_gpu(container: Container, stop: Stop) -> None:
    """Raise CannotHonour if a container has no GPU. An engine may drop the request in silence."""
    if container.run(["bash", "-c", _HAS_GPU], lambda _: None, stop):
        raise CannotHonour("the job asks for GPUs, and the engine gave it none", _GPU_FIX)


def _require_memory_limit(warnings: Sequence[str]) -> None:
    """Raise CannotHonour if the engine has no memory cgroup. By itself it would only warn."""
    for warning in warnings:
        if "memory limit capabilities" in warning:
            fix = "Turn the memory cgroup on, or remove the limit."
            raise CannotHonour(f"the engine cannot limit memory: {warning}", fix)
