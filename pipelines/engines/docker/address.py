"""Finds the Docker engine that a command uses, without importing the slow SDK."""

import dataclasses
import hashlib
import json
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pipelines.engines.base import Folders
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support.debug import ignoring, logged_call

DEFAULT_SOCKET = Path("/var/run/docker.sock")
CONTAINER_FOLDERS = Folders(root=CONTAINER_ROOT, kept="/pipelines-tree", cache="/pipelines-cache")


@dataclass(frozen=True, slots=True)
class EngineAddress:
    """Where an engine listens, and what made us choose it."""

    name: str
    """Names the engine in messages, and tells our records of it from those of other engines."""
    kind: Literal["private", "variable", "context", "default"]
    socket: Path | None
    """None for an engine that is reached over a network."""
    link: str | None = None
    """The user's name for the private daemon, if that leads to it through a link. Our records are
    kept under this, so that a cached run finds them while the link is gone."""

    @property
    def is_private(self) -> bool:
        """Whether this is the daemon that we start, which has the host's network and no bridge."""
        return self.kind == "private"


def engine_address() -> EngineAddress:
    """Find the user's engine as the docker program would, or else choose the private daemon.

    People point DOCKER_HOST, a context or a link at that daemon, so it is known by its socket.
    """
    private = private_daemon_folder() / "docker.sock"
    chosen = _users_engine()
    private_engine = EngineAddress(f"unix://{private}", "private", private)
    if chosen is None or chosen.socket == private:
        return private_engine
    if chosen.socket and os.path.realpath(chosen.socket) == str(private):
        return dataclasses.replace(private_engine, link=chosen.name)
    return chosen


def private_daemon_folder() -> Path:
    """Return the folder of the private daemon's socket, log and data."""
    return Path(os.environ.get("PIPELINES_DAEMON_DIR") or "/var/lib/pipelines").resolve()


def ask_socket(path: Path, resource: str) -> tuple[int, bytes]:
    """GET a resource from the engine at a socket, and return the HTTP status and the body.

    Importing the SDK for this would take as long as a whole cached run.
    """
    with logged_call("engine", f"GET {resource}"), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        connection.connect(str(path))
        connection.sendall(f"GET {resource} HTTP/1.0\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            head, _, body = answer.read().partition(b"\r\n\r\n")
    status = head.partition(b" ")[2][:3]  # as in "HTTP/1.0 200 OK"
    return int(status), body


def current_context() -> str | None:
    """Name the Docker context that the user has chosen, unless that is the default one."""
    name = os.environ.get("DOCKER_CONTEXT") or _docker_setting("config.json", "currentContext")
    return name if name and name != "default" else None


def _users_engine() -> EngineAddress | None:
    """Return the engine that the docker program would use, or None if there is no sign of one."""
    host = os.environ.get("DOCKER_HOST")
    if host:
        return EngineAddress(f"DOCKER_HOST={host}", "variable", _socket_in(host))
    context = current_context()
    if context:
        file = f"contexts/meta/{hashlib.sha256(context.encode()).hexdigest()}/meta.json"
        host = _docker_setting(file, "Endpoints", "docker", "Host")
        return EngineAddress(f'the Docker context "{context}"', "context", _socket_in(host))
    if DEFAULT_SOCKET.exists():
        return EngineAddress(str(DEFAULT_SOCKET), "default", DEFAULT_SOCKET)
    return None


def _socket_in(url: str) -> Path | None:
    """Return the path in a URL such as "unix:///run/docker.sock", or None for another scheme."""
    scheme, _, path = url.partition("://")
    return Path(path) if scheme in ("unix", "http+unix") else None


def _docker_setting(file: str, *keys: str) -> str:
    """Read a value from one of the docker program's JSON files, or "" if it is not there."""
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / file
    if not os.path.exists(path):
        return ""
    with ignoring(OSError, ValueError, LookupError, TypeError, doing=f"reading {path}"):
        value: Any = json.loads(path.read_bytes())
        for key in keys:
            value = value[key]
        return str(value or "")
    return ""
