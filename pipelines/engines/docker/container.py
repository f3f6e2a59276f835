"""One running container, in which commands are executed until it is removed."""

import base64
import gzip
import os
import re
import shlex
import struct
import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import IO, Any

from pipelines.engines.base import EngineRefused
from pipelines.engines.docker.client import Client
from pipelines.errors import MachineError
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support import machine
from pipelines.support.archives import new_archive
from pipelines.support.debug import ignoring, logged_call, logger
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

LINGERS_LABEL = "pipelines.lingers"
"""On a container that outlives its run: the name of its build tree."""

# Before each piece of a command's output: its stream, three bytes of padding, and its length.
_FRAME_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1
_KILLED = 137  # the exit status after SIGKILL

_SMALL_ARCHIVE = 500_000
_LONGEST_VARIABLE = 120_000
_FILES = "PIPELINES_FILES"
# Unpacks the archive in that variable, and runs its arguments, which do not inherit the variable.
_UNPACK = f'export -n {_FILES} && base64 -d <<<"${_FILES}" | tar -xzpm --no-same-owner && exec "$@"'

_PACKED = "pipelines-files.tar"
_UNPACK_FILE = 'tar --numeric-owner -xpf "$0" -C "$1" && rm "$0"'

# The first file is that of cgroup v2, and the second that of v1.
_OOM_COUNTS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
# "oom_kill 2" in either file, but not "oom_kill 0".
_OOM_KILLS = re.compile(rb"^oom_kill [1-9]", re.MULTILINE)


class ContainerGone(MachineError):
    """Someone else stopped or removed the container."""


class Container:
    """A running container, as a workspace."""

    def __init__(self, client: Client, container_id: str) -> None:
        self._client = client
        self.id = container_id
        self.variables: dict[str, str] = {}
        """Variables that each command gets. They are no part of the container, or of its image."""
        self.is_retired = False

    def put(self, archive: IO[bytes], folder: str | None = None) -> None:
        folder = folder or CONTAINER_ROOT
        try:
            with self._client.api() as api:
                api.put_archive(self.id, folder, archive)
        except EngineRefused as refusal:
            if "invalid symlink" not in refusal.said:
                raise
            self._put_with_tar(archive, folder)

    def _put_with_tar(self, archive: IO[bytes], folder: str) -> None:
        """Unpack an archive with the image's tar. The engine refuses a link that leads outside."""
        size = archive.seek(0, os.SEEK_END)
        archive.seek(0)
        with new_archive() as outer:
            outer.add_stream(_PACKED, archive, size)
            self.put(outer.finish(), "/tmp")
        said = bytearray()
        argv = ["bash", "-c", _UNPACK_FILE, f"/tmp/{_PACKED}", folder]
        if self.run(argv, said.extend, Stop()):
            raise EngineRefused(said.decode(errors="replace"))

    def retire(self) -> None:
        self.is_retired = True

    def rename(self, name: str) -> bool:
        """Give the container another name. Return False if it is gone, or the name is taken."""
        with ignoring(EngineRefused, doing="renaming a container"), self._client.api() as api:
            api.rename(self.id, name)
            return True
        return False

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
            variables = {**self.variables, **(env or {})}
            if files:
                # The engine's own way to unpack starts a process, so a small archive rides along.
                # It is in a variable, as the engine's events and ps show arguments to everyone.
                text = _as_short_text(files)
                if text:
                    variables[_FILES] = text
                    argv = ["bash", "-c", _UNPACK, "bash", *argv]
                else:
                    self.put(files)
            try:
                execution = self._execute(argv, variables, data or output, output, stop)
                status = self._exit_status(execution, stop)
            except BaseException:
                self.retire()  # the command may still be running
                raise
            if status == _KILLED and not self.survives() and not self.ran_out_of_memory():
                raise ContainerGone("the container was stopped from outside")
            return status

    def _execute(
        self, argv: Sequence[str], variables: dict[str, str], stdout: Sink, stderr: Sink, stop: Stop
    ) -> str:
        """Run a command until its output ends, and return the id by which to ask for its status."""
        with self._client.streaming(stop) as api:
            execution: str = api.exec_create(self.id, list(argv), environment=variables)["Id"]
            # The SDK's exec_start reads past its own buffer, and so can lose the first output.
            response = api.post(
                f"{api.base_url}/v{api.api_version}/exec/{execution}/start",
                json={"Detach": False, "Tty": False},
                stream=True,
                timeout=None,
            )
            if not response.ok:
                raise EngineRefused(response.text.strip(), response.status_code)
            while True:
                header = response.raw.read(_FRAME_HEADER.size)
                if len(header) != _FRAME_HEADER.size:
                    break
                stream, length = _FRAME_HEADER.unpack(header)
                sink = stdout if stream == _STDOUT else stderr
                sink(response.raw.read(length))
        return execution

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
        with ignoring(EngineRefused, doing="asking a container whether it ran out of memory"):
            self.run(["sh", "-c", _OOM_COUNTS], counts.extend, Stop())
        return bool(_OOM_KILLS.search(counts))

    def state(self) -> dict[str, Any]:
        """Return the engine's account of the container, which is empty once it has been removed."""
        return dict(self._inspect().get("State", {}))

    def is_idle(self) -> bool:
        """Say whether the container is running, with no command in it."""
        details = self._inspect()
        return bool(details and details["State"]["Running"] and not details.get("ExecIDs"))

    def is_busy(self) -> bool:
        """Say whether a command is running in the container."""
        return bool(self._inspect().get("ExecIDs"))

    def survives(self) -> bool:
        time.sleep(0.5)  # the engine tells of a command's end before that of its container
        return bool(self.state().get("Running"))

    def remove(self) -> None:
        """Remove the container, if it exists, with all that runs in it."""
        for _ in range(100):
            try:
                with self._client.api() as api:
                    api.remove_container(self.id, force=True, v=True)
                return
            except EngineRefused as refusal:
                if refusal.code != HTTPStatus.CONFLICT:
                    logger.debug("the container %s was not removed: %s", self.id, refusal.said)
                    return
            time.sleep(0.1)  # someone else is removing it; see that through

    def _inspect(self) -> dict[str, Any]:
        """Return all that the engine knows of the container: nothing, if it does not exist."""
        try:
            with self._client.api() as api:
                return dict(api.inspect_container(self.id))
        except EngineRefused:
            return {}

    def _exit_status(self, execution: str, stop: Stop) -> int:
        """Wait for the engine to note the status of a command whose output has ended."""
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


def remove_lingering(client: Client, tree: str | None = None) -> None:
    """Remove the idle containers that have outlived their runs: all, or those of one build tree."""
    label = LINGERS_LABEL if tree is None else f"{LINGERS_LABEL}={tree}"
    with client.api() as api:
        listed = api.containers(filters={"label": label})
    for entry in listed:
        container = Container(client, entry["Id"])
        is_taken = any(machine.is_owned(name) for name in entry["Names"])
        if container.is_idle() and not is_taken:
            container.remove()


def _as_short_text(archive: IO[bytes]) -> str | None:
    """Pack an archive into the value of a variable, or return None if it is too large."""
    start = archive.read(_SMALL_ARCHIVE + 1)
    archive.seek(0)
    if len(start) > _SMALL_ARCHIVE:
        return None
    text = base64.b64encode(gzip.compress(start, 1)).decode()
    return text if len(text) <= _LONGEST_VARIABLE else None
