"""One running container, in which commands are executed until it is removed."""

import base64
import contextlib
import gzip
import re
import shlex
import struct
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any

from pipelines.engines.base import EngineRefused
from pipelines.engines.docker.client import Client
from pipelines.errors import MachineError
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support.debug import logged_call
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

_STDOUT = 1
_SMALL_ARCHIVE = 500_000
_LONGEST_VARIABLE = 120_000
_FILES = "PIPELINES_FILES"
_UNPACK = f'export -n {_FILES} && base64 -d <<<"${_FILES}" | tar -xzpm --no-same-owner && exec "$@"'
_OOM_COUNTS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"


class ContainerGone(MachineError):
    """Someone else stopped or removed the container."""


class Container:
    """A running container, as a workspace."""

    def __init__(self, client: Client, container_id: str) -> None:
        self._client = client
        self.id = container_id
        self.variables: dict[str, str] = {}
        """Given to each command, and no part of the container."""

    def put(self, archive: IO[bytes], folder: str | None = None) -> None:
        with self._client.api() as api:
            api.put_archive(self.id, folder or CONTAINER_ROOT, archive)

    def run(
        self,
        argv: Sequence[str],
        output: Sink,
        stop: Stop,
        *,
        data: Sink | None = None,
        env: Mapping[str, str] | None = None,
        files: IO[bytes] | None = None,
    ) -> int:
        with logged_call("exec", f"in {self.id[:12]}: {shlex.join(argv)}"):
            return self._execute(argv, output, stop, data, env, files)

    def _execute(
        self,
        argv: Sequence[str],
        output: Sink,
        stop: Stop,
        data: Sink | None,
        env: Mapping[str, str] | None,
        files: IO[bytes] | None,
    ) -> int:
        variables = {**self.variables, **(env or {})}
        if files:
            # The engine's own way to unpack starts a process, so a small archive rides along. It
            # is in a variable, as the engine's events and ps show arguments to everyone.
            text = _as_short_text(files)
            if text:
                variables[_FILES] = text
                argv = ["bash", "-c", _UNPACK, "bash", *argv]
            else:
                self.put(files)
        with self._client.streaming(stop) as api:
            execution = api.exec_create(self.id, list(argv), environment=variables)["Id"]
            # The SDK's exec_start reads past its own buffer, and so can lose the first output.
            response = api.post(
                f"{api.base_url}/v{api.api_version}/exec/{execution}/start",
                json={"Detach": False, "Tty": False},
                stream=True,
                timeout=None,
            )
            if not response.ok:
                raise EngineRefused(response.text.strip(), response.status_code)
            while len(header := response.raw.read(8)) == 8:
                stream, length = struct.unpack(">BxxxL", header)
                (data if data and stream == _STDOUT else output)(response.raw.read(length))
        status = self._exit_status(execution, stop)
        if status == 137 and not self.survives() and not self.ran_out_of_memory():
            raise ContainerGone("the container was stopped from outside")
        return status

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        from pipelines.engines.docker.terminal import attach

        with self._client.api() as api:
            execution = attach(api, self.id, argv, env)
        return self._exit_status(execution, Stop())

    def ran_out_of_memory(self) -> bool:
        """Ask the cgroup about kills: the engine's own flag is set only once a container stops."""
        state = self.state()
        if not state.get("Running"):
            return bool(state.get("OOMKilled"))
        counts = bytearray()
        with contextlib.suppress(EngineRefused):
            self.run(["sh", "-c", _OOM_COUNTS], counts.extend, Stop())
        return bool(re.search(rb"^oom_kill [1-9]", counts, re.MULTILINE))

    def state(self) -> dict[str, Any]:
        """Return the engine's account of the container, which is empty once it has been removed."""
        return dict(self._inspect().get("State", {}))

    def is_idle(self) -> bool:
        found = self._inspect()
        return bool(found and found["State"]["Running"] and not found.get("ExecIDs"))

    def _inspect(self) -> dict[str, Any]:
        try:
            with self._client.api() as api:
                return dict(api.inspect_container(self.id))
        except EngineRefused:
            return {}

    def survives(self) -> bool:
        time.sleep(0.5)  # the engine tells of a command's end before that of its container
        return bool(self.state().get("Running"))

    def _exit_status(self, execution: str, stop: Stop) -> int:
        for _ in range(500):
            try:
                with self._client.api() as api:
                    state = api.exec_inspect(execution)
            except EngineRefused:
                raise ContainerGone("the container was removed from outside") from None
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            stop.sleep(0.02)
        raise self._client.lost("its output ended while the command was still running")


def _as_short_text(archive: IO[bytes]) -> str | None:
    """Pack an archive into the value of a variable, or return None if it is too large."""
    start = archive.read(_SMALL_ARCHIVE + 1)
    archive.seek(0)
    if len(start) > _SMALL_ARCHIVE:
        return None
    text = base64.b64encode(gzip.compress(start, 1)).decode()
    return text if len(text) <= _LONGEST_VARIABLE else None
