"""Builds with the engine's BuildKit. The SDK speaks only to the classic builder."""

import base64
import json
from collections.abc import Iterator
from typing import IO

from pipelines.engines.base import BuildRequest, EngineRefused
from pipelines.engines.docker.client import Client, checked
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

# The numbers of fields in BuildKit's StatusResponse, and in its Vertex and VertexLog.
_STEPS = 1
_LOGS = 3
_STEP_NAME = 3
_LOG_TEXT = 4


def obstacle(client: Client) -> str | None:
    """Say why BuildKit cannot be used, if it cannot."""
    with client.api() as api:
        components = api.version().get("Components") or ()
    is_podman = any("podman" in each.get("Name", "").lower() for each in components)
    return "Podman has none" if is_podman else None


def build(
    client: Client, request: BuildRequest, context: IO[bytes], output: Sink, stop: Stop
) -> None:
    """Build from images that are already here: pulling would take a session with a client."""
    parameters = {
        "version": "2",
        "t": request.tag,
        "nocache": request.fresh,
        "labels": json.dumps(dict(request.labels)),
        "buildargs": json.dumps(client.proxies() | dict(request.arguments)),
        "networkmode": "host" if client.is_private else None,
    }
    named: set[bytes] = set()
    with client.streaming(stop) as api:
        url = f"{api.base_url}/v{api.api_version}/build"
        headers = {"Content-Type": "application/tar"}
        response = api.post(
            url, params=parameters, data=context, headers=headers, stream=True, timeout=None
        )
        if not response.ok:
            raise EngineRefused(response.text.strip(), response.status_code)
        items = checked(map(json.loads, filter(None, response.iter_lines(chunk_size=None))))
        traces = (item["aux"] for item in items if item.get("id") == "moby.buildkit.trace")
        for kind, message in (each for t in traces for each in _fields(base64.b64decode(t or ""))):
            fields = dict(_fields(message))
            if kind == _STEPS and (name := fields.get(_STEP_NAME, b"")) not in named:
                named.add(name)
                output(b"#%d %s\n" % (len(named), name))
            elif kind == _LOGS:
                output(fields.get(_LOG_TEXT, b""))


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the texts and the inner messages of a protocol buffer that has no fixed-size field."""
    position = 0

    def number() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte = message[position]
            position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while position < len(message):
        key = number()
        size = number()
        if key & 7 == 2:
            yield key >> 3, message[position : position + size]
            position += size
