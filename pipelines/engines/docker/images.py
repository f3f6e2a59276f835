"""The engine's images: look up, build, import, pull and push."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import IO, Any

from docker.utils import parse_repository_tag

from pipelines.engines.base import LABEL, BuildRequest, EngineRefused
from pipelines.engines.docker import buildkit
from pipelines.engines.docker.client import Client, checked
from pipelines.errors import MachineError, Stopped
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_OUR_NAME = re.compile(r"(^|/)pipelines-(image|base):|:[\w.-]+-[0-9a-f]{20}$")
_SETTINGS = ("Env", "User", "WorkingDir", "Shell", "Volumes", "OnBuild")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class DockerImages:
    """The images of a Docker engine."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.arch = client.arch

    def find(self, name: str) -> str | None:
        """Return the id of a local image."""
        return self._inspect(name).get("Id")

    def fingerprint(self, name: str) -> str | None:
        if not (image := self._inspect(name)):
            return None
        settings = [(image.get("Config") or {}).get(key) or None for key in _SETTINGS]
        return f"sha256:{digest(image['RootFS'].get('Layers'), settings)}"

    def label(self, image: str, key: str) -> str | None:
        labels: dict[str, str] = (self._inspect(image).get("Config") or {}).get("Labels") or {}
        return labels.get(key)

    def _inspect(self, name: str) -> dict[str, Any]:
        try:
            with self._client.api() as api:
                return dict(api.inspect_image(name))
        except EngineRefused:
            return {}

    def lacks_buildkit(self) -> str | None:
        return buildkit.obstacle(self._client)

    def build(self, request: BuildRequest, context: IO[bytes], output: Sink, stop: Stop) -> str:
        if request.with_buildkit:
            buildkit.build(self._client, request, context, output, stop)
            return self._require(request.tag)
        step_container = None
        own_base = request.on_own_base
        platform = {"PLATFORM": f"linux/{self.arch}", "OS": "linux", "ARCH": self.arch}
        as_buildkit_sets = {e + k: v for e in ("TARGET", "BUILD") for k, v in platform.items()}
        arguments = {**(as_buildkit_sets if own_base else {}), **request.arguments}
        try:
            with self._client.streaming(stop) as api, _no_logins_sent(api):
                items = api.build(
                    labels=dict(request.labels) or None,
                    fileobj=context,
                    custom_context=True,
                    tag=request.tag,
                    nocache=request.fresh,
                    buildargs=self._client.proxies() | arguments,
                    rm=True,
                    forcerm=True,
                    decode=True,
                    network_mode="host" if self._client.is_private else None,
                )
                for item in checked(items):
                    text = item.get("stream", "")
                    if running := re.match(r" ---> Running in (\w+)", text):
                        step_container = running[1]
                    output(text.encode(errors="replace"))
        except Stopped:
            self._await_removal(step_container)
            raise
        return self._require(request.tag)

    def import_root(self, archive: IO[bytes], tag: str, stop: Stop) -> str:
        changes = [f"LABEL {LABEL}=1", f"ENV PATH={_PATH}"]
        with self._client.streaming(stop) as api:
            said = api.import_image_from_data(archive, *parse_repository_tag(tag), changes=changes)
        if '"error' in said:
            raise EngineRefused(said)
        return self._require(tag)

    def digest_at_registry(self, name: str, login: dict[str, str] | None = None) -> str:
        with self._client.api() as api:
            return str(api.inspect_distribution(name, login)["Descriptor"]["digest"])

    def digests(self, image: str) -> list[str]:
        return [name.rpartition("@")[2] for name in self._inspect(image).get("RepoDigests") or ()]

    def pull(self, name: str, stop: Stop, login: dict[str, str] | None = None) -> str:
        with self._client.streaming(stop) as api:
            for _ in checked(api.pull(name, stream=True, decode=True, auth_config=login)):
                pass
        return self._require(name)

    def push(self, image: str, name: str, stop: Stop, login: dict[str, str] | None) -> None:
        self.tag(image, name)
        with self._client.streaming(stop) as api:
            items = api.push(
                *parse_repository_tag(name), stream=True, decode=True, auth_config=login
            )
            for _ in checked(items):
                pass

    def tag(self, image: str, name: str) -> None:
        with self._client.api() as api:
            api.tag(image, *parse_repository_tag(name), force=True)

    def size_of_ours(self) -> int:
        """Add up the size of our images. A layer that several share counts once."""
        layers: dict[object, int] = {}
        with self._client.api() as api:
            for image in self._ours():
                history = api.history(image["Id"])
                layers |= {(h["Created"], h["CreatedBy"], h["Size"]): h["Size"] for h in history}
        return sum(layers.values())

    def remove_ours(self) -> None:
        """Remove our images, children before parents. One that is in use stays."""
        for image in sorted(self._ours(), key=lambda image: -image["Created"]):
            for name in [t for t in _tags(image) if _OUR_NAME.search(t)] or [image["Id"]]:
                with contextlib.suppress(EngineRefused), self._client.api() as api:
                    api.remove_image(name)

    def _ours(self) -> list[dict[str, Any]]:
        """List our images. One that a user built on ours has the label, so names count too."""
        with self._client.api() as api:
            labelled = api.images(filters={"label": LABEL})
        return [i for i in labelled if not _tags(i) or any(map(_OUR_NAME.search, _tags(i)))]

    def _require(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise MachineError(f"Docker reported no error, but has no image {name}")

    def _await_removal(self, container: str | None) -> None:
        """Wait for the engine to remove a build's container, which it does once we hang up."""
        with contextlib.suppress(MachineError), self._client.api() as api:
            for _ in range(50 if container else 0):
                api.inspect_container(container)
                time.sleep(0.1)


def _tags(image: dict[str, Any]) -> list[str]:
    return [tag for tag in image.get("RepoTags") or () if tag != "<none>:<none>"]


@contextlib.contextmanager
def _no_logins_sent(api: Any) -> Iterator[None]:
    """Keep the SDK from asking credential helpers for no reason: a broken one fails the build."""
    api._set_auth_headers = lambda headers: None
    try:
        yield
    finally:
        vars(api).pop("_set_auth_headers", None)
