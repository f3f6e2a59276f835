"""Docker as an engine. A cached run never connects, so the SDK is imported only when one does."""

import json
import os
import platform
import threading
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.engines.base import (
    Abilities,
    DiskUse,
    Engine,
    EngineDescription,
    Folders,
    ImageStore,
    Workspace,
    WorkspaceSpec,
)
from pipelines.engines.docker.address import (
    CONTAINER_FOLDERS,
    ask_socket,
    engine_address,
)
from pipelines.engines.docker.daemon import PrivateDaemon
from pipelines.errors import MachineError, PipelinesError
from pipelines.matrix.architectures import architecture_of
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.support.stop import Stop
from pipelines.support.text import digest

if TYPE_CHECKING:
    from pipelines.engines.docker.resources import DockerResources


class DockerEngine(Engine):
    """Docker or Podman: workspaces are containers, and build trees are volumes."""

    abilities = Abilities(images=True, kept_trees=True, isolation=True, nodes=True)

    def __init__(self, cache: Path, scope: str, say: Callable[[str], None], stop: Stop) -> None:
        super().__init__(cache, scope, say, stop)
        self._address = engine_address()
        self._lock = threading.Lock()
        self._connection: DockerResources | PipelinesError | None = None

    @property
    def records(self) -> Path:
        return self._cache / "engines" / digest(self._address.link or self._address.name)[:16]

    def toolchain(self, cell: Cell) -> Toolchain:
        wanted = cell.value("arch")
        if wanted and wanted != self._arch:
            return cell.toolchain.cross(wanted)
        return cell.toolchain

    @cached_property
    def _arch(self) -> str:
        """The engine's architecture. One behind a local socket is taken to have this machine's."""
        if self._address.socket:
            return architecture_of(platform.machine())
        return self._connected().client.arch

    @property
    def is_on_this_machine(self) -> bool:
        return self._address.socket is not None

    @property
    def lends_host_network(self) -> bool:
        return self._address.is_private

    def image_id(self, name: str) -> str:
        path = self._address.socket
        if path is None:
            return self.images().find(name) or ""
        try:
            status, body = ask_socket(path, f"/images/{urllib.parse.quote(name)}/json")
            if status == HTTPStatus.NOT_FOUND:
                return ""
            return str(json.loads(body)["Id"])
        except (OSError, ValueError, KeyError) as error:
            raise MachineError(f"the Docker engine at {path} does not answer: {error}") from None

    def folders(self, tree: str) -> Folders:
        return CONTAINER_FOLDERS

    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> AbstractContextManager[Workspace]:
        return self._connected().workspace(spec, stop)

    def nodes(
        self, spec: WorkspaceSpec, names: Sequence[str], stop: Stop
    ) -> AbstractContextManager[Sequence[Workspace]]:
        return self._connected().nodes(spec, names, stop)

    def draft_image(self, image: str, tag: str, stop: Stop) -> AbstractContextManager[Workspace]:
        return self._connected().draft_image(image, tag, stop)

    def beside(
        self, workspace: Workspace, image: str | None, stop: Stop
    ) -> AbstractContextManager[Workspace]:
        return self._connected().beside(workspace, image, stop)

    def images(self) -> ImageStore:
        return self._connected().images

    def remove_tree(self, tree: str) -> bool:
        return self._connected().volumes.remove(tree)

    def describe(self) -> EngineDescription:
        client = self._connected().client
        data = client.info.get("DockerRootDir", "")
        text = f"version {client.info.get('ServerVersion')}, {client.arch}, at {client.name}"
        data_folder = Path(data) if os.path.isdir(data) else None
        return EngineDescription(text, data_folder)

    def holdings(self, *, may_start: bool) -> Iterable[DiskUse]:
        daemon = PrivateDaemon()
        is_stopped = self._address.is_private and not daemon.answers()
        if is_stopped and not (may_start and daemon.has_data):
            return ()
        return self._connected().disk_use()

    def close(self) -> None:
        if self._connection and not isinstance(self._connection, PipelinesError):
            self._connection.close()

    def _connected(self) -> "DockerResources":
        """Connect on first use. One failure to connect answers for the whole command."""
        with self._lock:
            if self._connection is None:
                from pipelines.engines.docker.resources import DockerResources

                try:
                    self._connection = DockerResources(
                        self._cache, self.cache_name, self.records, self._say, self._stop
                    )
                except PipelinesError as error:
                    self._connection = error
            if isinstance(self._connection, PipelinesError):
                raise self._connection
            return self._connection
