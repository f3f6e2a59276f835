"""A connection to a Docker engine, whose calls can be stopped and raise our own errors."""

import contextlib
import os
import queue
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import docker
import requests
import urllib3
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException

from pipelines.engines.base import EngineRefused
from pipelines.engines.docker.address import DEFAULT_SOCKET, current_context, engine_address
from pipelines.engines.docker.daemon import PrivateDaemon
from pipelines.errors import MachineError
from pipelines.matrix.architectures import architecture_of
from pipelines.support.debug import ignoring, logger
from pipelines.support.stop import Stop

_SILENCE_SECONDS = 120
_FIRST_ANSWER_SECONDS = 15
# "https_proxy" or "NO_PROXY".
_PROXY_VARIABLE = re.compile(r"(https?|ftp|all|no)_proxy|(HTTPS?|FTP|ALL|NO)_PROXY")
# The host in "http://localhost:3128" or "me@127.0.0.1".
_LOOPBACK = re.compile(r"(^|//|@)(localhost|127\.[\d.]+|\[::1\])(:|/|$)")
_TRANSPORT_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)


class EngineLost(MachineError):
    """The engine stopped answering."""


class Client:
    """A connection to a Docker engine that several threads may use."""

    def __init__(self, say: Callable[[str], None], stop: Stop) -> None:
        self._address = engine_address()
        self.is_private = self._address.is_private
        self.name = self._address.name
        self._idle: queue.SimpleQueue[docker.APIClient] = queue.SimpleQueue()
        self._version: str | None = None
        if self.is_private:
            PrivateDaemon().ensure_running(say, stop)
        try:
            api = self._connect(_FIRST_ANSWER_SECONDS)
            self.info: dict[str, Any] = api.info()
        except (DockerException, ValueError, *_TRANSPORT_ERRORS) as error:
            cause = f"the Docker engine at {self.name} does not answer: {_root_cause(error)}"
            raise MachineError(cause, _connection_fix(self.name, error)) from None
        self._version = api.api_version
        api.timeout = _SILENCE_SECONDS
        self._idle.put(api)
        self.arch: str = architecture_of(self.info["Architecture"])

    @contextlib.contextmanager
    def api(self) -> Iterator[Any]:
        """Lend a client that no other thread is using; the SDK does not promise thread safety."""
        try:
            api = self._idle.get_nowait()
        except queue.Empty:
            api = self._connect(_SILENCE_SECONDS)
        try:
            yield api
        except APIError as error:
            raise EngineRefused(str(error.explanation or error), error.status_code) from None
        except (DockerException, StoreError) as error:
            raise EngineRefused(str(error)) from None
        except _TRANSPORT_ERRORS as error:
            raise self.lost(_root_cause(error)) from None
        finally:
            self._idle.put(api)

    @contextlib.contextmanager
    def streaming(self, stop: Stop) -> Iterator[Any]:
        """Lend a client whose open response ends when `stop` is requested."""
        responses: list[Any] = []

        def hang_up() -> None:
            responses[-1].raw.shutdown()

        def remember(response: Any, **_: object) -> None:
            responses.append(response)
            if stop.requested:
                with ignoring(OSError, ValueError, RuntimeError, doing="hanging up on the engine"):
                    hang_up()

        try:
            with self.api() as api, stop.calling(hang_up):
                api.hooks["response"].append(remember)
                try:
                    yield api
                finally:
                    api.hooks["response"].remove(remember)
                    for response in responses:
                        response.close()
        except Exception:
            stop.check()  # the error may only be the result of hanging up
            raise
        stop.check()

    def proxies(self) -> dict[str, str]:
        """Return the host's proxy settings, for what fetches while an image is built."""
        proxies = {}
        for name, value in os.environ.items():
            if not _PROXY_VARIABLE.fullmatch(name):
                continue
            # On a network of its own, a container's loopback is not the host's.
            is_on_loopback = name.lower() != "no_proxy" and _LOOPBACK.search(value)
            if self.is_private or not is_on_loopback:
                proxies[name] = value
        return proxies

    def lost(self, how: str) -> EngineLost:
        """Make the error for an engine that has stopped answering."""
        return EngineLost(f"lost the Docker engine at {self.name}: {how}", "Check it, and rerun.")

    def close(self) -> None:
        """Close the SDK clients that are not lent out."""
        while not self._idle.empty():
            self._idle.get().close()

    def _connect(self, timeout: int) -> docker.APIClient:
        """Make a new SDK client, which waits `timeout` seconds for an answer."""
        api: docker.APIClient
        if self.is_private:
            api = docker.APIClient(self.name, self._version, timeout)
        elif self._address.kind == "context":
            # The SDK would fall back to the default socket.
            if docker.ContextAPI.get_context(current_context()) is None:
                raise DockerException("there is no such context")
            from_context: Any = getattr(docker.DockerClient, "from_context")  # noqa: B009
            api = from_context(current_context(), version=self._version, timeout=timeout).api
        else:
            api = docker.from_env(version=self._version, timeout=timeout).api
        api.hooks["response"].append(_log_response)
        return api


def _log_response(response: requests.Response, **_: object) -> None:
    path = response.request.path_url.partition("?")[0]  # a build's query has the proxies' logins
    seconds = response.elapsed.total_seconds()
    logger.debug(
        "engine: %s %s gave %s in %.3fs",
        response.request.method,
        path,
        response.status_code,
        seconds,
    )


def checked(items: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Raise the failures that builds, pulls and pushes report inside a successful response."""
    for item in items:
        detail = item.get("errorDetail") or {}
        error = detail.get("message") or item.get("error")
        if error:
            raise EngineRefused(str(error))
        yield item


def _root_cause(error: BaseException) -> str:
    """Return the words of the first error in a chain, such as "Connection refused"."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)


def _connection_fix(name: str, error: BaseException) -> str:
    """Suggest what to do about a failure to connect to the engine `name`."""
    if "Permission denied" in str(error):
        return "Add your user to the docker group, then log in again."
    if "paramiko" in str(error):
        return "An ssh:// engine needs the `ssh` extra of pipelines."
    if name == str(DEFAULT_SOCKET):
        return "Start Docker. If it is no longer installed, remove that socket."
    return "Start that engine, or unset DOCKER_HOST and run `docker context use default`."
