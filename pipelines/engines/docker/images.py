"""The engine's images: look up, build, import, pull and push."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import IO, Any

from docker.utils import parse_repository_tag

from pipelines.engines.base import LABEL, EngineRefused, ImageBuildRequest
from pipelines.engines.docker import buildkit
from pipelines.engines.docker.client import Client, checked
from pipelines.errors import MachineError, Stopped
from pipelines.support.debug import ignoring
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop
from pipelines.support.text import digest

# "pipelines-base:bookworm-amd64", or a registry's "ghcr.io/me/ci:gcc-" and 20 hex digits.
_OUR_NAME = re.compile(r"(^|/)pipelines-(image|base):|:[\w.-]+-[0-9a-f]{20}$")
# The classic builder's " ---> Running in 3f2a9c1b7d4e", which names the container of a step.
_STEP_CONTAINER = re.compile(r" ---> Running in (\w+)")
# The parts of an image's configuration that count in its fingerprint.
_SETTINGS = ("Env", "User", "WorkingDir", "Shell", "Volumes", "OnBuild")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class DockerImages:
    """The images of a Docker engine. ImageStore describes the methods that all engines have."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.arch = client.arch

    def find(self, name: str) -> str | None:
        """Return the id of a local image."""
        return self._inspect(name).get("Id")

    def fingerprint(self, name: str) -> str | None:
        details = self._inspect(name)
        if not details:
            return None
        config = details.get("Config") or {}
        # One image store leaves out an empty setting that the other gives.
        settings = [config.get(key) or None for key in _SETTINGS]
        return f"sha256:{digest(details['RootFS'].get('Layers'), settings)}"

    def label(self, image: str, key: str) -> str | None:
        config = self._inspect(image).get("Config") or {}
        labels: dict[str, str] = config.get("Labels") or {}
        return labels.get(key)

    def _inspect(self, name: str) -> dict[str, Any]:
        """Return all that the engine knows of an image: nothing, if it has no such image."""
        try:
            with self._client.api() as api:
                return dict(api.inspect_image(name))
        except EngineRefused:
            return {}

    def lacks_buildkit(self) -> str | None:
        return buildkit.obstacle(self._client)

    def build(
        self, request: ImageBuildRequest, context: IO[bytes], output: Sink, stop: Stop
    ) -> str:
        if request.with_buildkit:
            buildkit.build(self._client, request, context, output, stop)
        else:
            self._build_classic(request, context, output, stop)
        return self._require(request.tag)

    def _build_classic(
        self, request: ImageBuildRequest, context: IO[bytes], output: Sink, stop: Stop
    ) -> None:
        """Build with the engine's classic builder, which runs each step in a container."""
        arguments = dict(request.arguments)
        if request.on_own_base:
            arguments = _platform_arguments(self.arch) | arguments
        step_container = None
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
                    running = _STEP_CONTAINER.match(text)
                    if running:
                        step_container = running[1]
                    output(text.encode(errors="replace"))
        except Stopped:
            if step_container:
                self._await_removal(step_container)
            raise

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
        names = self._inspect(image).get("RepoDigests") or ()  # as in "debian@sha256:…"
        return [name.rpartition("@")[2] for name in names]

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
        sizes_by_layer: dict[object, int] = {}
        with self._client.api() as api:
            for image in self._ours():
                for layer in api.history(image["Id"]):
                    identity = (layer["Created"], layer["CreatedBy"], layer["Size"])
                    sizes_by_layer[identity] = layer["Size"]
        return sum(sizes_by_layer.values())

    def remove_ours(self) -> None:
        """Remove our images, children before parents. One that is in use stays."""
        newest_first = sorted(self._ours(), key=lambda image: -image["Created"])
        for image in newest_first:
            for name in _our_tags(image) or [image["Id"]]:
                with ignoring(EngineRefused, doing=f"removing {name}"), self._client.api() as api:
                    api.remove_image(name)

    def _ours(self) -> list[dict[str, Any]]:
        """List our images. One that a user built on ours has the label, so names count too."""
        with self._client.api() as api:
            labelled = api.images(filters={"label": LABEL})
        return [image for image in labelled if _our_tags(image) or not _tags(image)]

    def _require(self, name: str) -> str:
        """Return the id of an image that the engine has just made or pulled."""
        image = self.find(name)
        if not image:
            raise MachineError(f"Docker reported no error, but has no image {name}")
        return image

    def _await_removal(self, container: str) -> None:
        """Wait for the engine to remove a build's container, which it does once we hang up."""
        with contextlib.suppress(MachineError), self._client.api() as api:
            for _ in range(50):
                api.inspect_container(container)  # raises once the container is gone
                time.sleep(0.1)


def _platform_arguments(arch: str) -> dict[str, str]:
    """Return the arguments that BuildKit sets by itself, and a project's Dockerfile may use."""
    arguments = {}
    for prefix in ("TARGET", "BUILD"):
        arguments[f"{prefix}PLATFORM"] = f"linux/{arch}"
        arguments[f"{prefix}OS"] = "linux"
        arguments[f"{prefix}ARCH"] = arch
    return arguments


def _our_tags(image: dict[str, Any]) -> list[str]:
    return [tag for tag in _tags(image) if _OUR_NAME.search(tag)]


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
