"""Builds with the engine's BuildKit. The SDK speaks only to the classic builder."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from pipelines.engines.base import EngineRefused, ImageBuildRequest
from pipelines.engines.docker.client import Client, checked
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

# The numbers of fields in BuildKit's StatusResponse, and in its Vertex and VertexLog.
_STEPS = 1
_LOGS = 3
_STEP_NAME = 3
_LOG_TEXT = 4
# The wire type of a protocol buffer's texts and inner messages.
_LENGTH_DELIMITED = 2


def obstacle(client: Client) -> str | None:
    """Say why BuildKit cannot be used, if it cannot."""
    with client.api() as api:
        components = api.version().get("Components") or ()
    is_podman = any("podman" in component.get("Name", "").lower() for component in components)
    return "Podman has none" if is_podman else None


def build(
    client: Client, request: ImageBuildRequest, context: IO[bytes], output: Sink, stop: Stop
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
    with client.streaming(stop) as api:
        url = f"{api.base_url}/v{api.api_version}/build"
        headers = {"Content-Type": "application/tar"}
        response = api.post(
            url, params=parameters, data=context, headers=headers, stream=True, timeout=None
        )
        if not response.ok:
            raise EngineRefused(response.text.strip(), response.status_code)
        lines = (line for line in response.iter_lines(chunk_size=None) if line)
        _write_progress(checked(map(json.loads, lines)), output)


def _write_progress(items: Iterable[dict[str, Any]], output: Sink) -> None:
    """Write a build's traces as text: "#1 NAME" once for each step, and what the steps print."""
    step_names: set[bytes] = set()
    for item in items:
        if item.get("id") != "moby.buildkit.trace":
            continue
        status_response = base64.b64decode(item["aux"] or "")
        for kind, message in _protobuf_fields(status_response):
            fields = dict(_protobuf_fields(message))
            if kind == _LOGS:
                output(fields.get(_LOG_TEXT, b""))
            elif kind == _STEPS:
                name = fields.get(_STEP_NAME, b"")
                if name not in step_names:
                    step_names.add(name)
                    output(b"#%d %s\n" % (len(step_names), name))


def _protobuf_fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the field number and the bytes of each text and inner message in a protocol buffer.

    Integers are skipped. The buffer must have no field of a fixed size.
    """
    position = 0

    def read_varint() -> int:
        """Read seven bits from each byte, lowest first, up to a byte whose top bit is clear."""
        nonlocal position
        value = 0
        shift = 0
        while True:
            byte = message[position]
            position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while position < len(message):
        field_number, wire_type = divmod(read_varint(), 8)
        if wire_type == _LENGTH_DELIMITED:
            size = read_varint()
            yield field_number, message[position : position + size]
            position += size
        else:
            read_varint()
