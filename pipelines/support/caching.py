"""What caches keep, as JSON. One that cannot be read or written costs time, and nothing else."""

import contextlib
import json
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines.support.files import write_whole

T = TypeVar("T")


def to_json(value: object) -> bytes:
    """Unlike msgspec's own encoder, this takes a file's name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value, enc_hook=str)).encode()


def from_json(data: bytes, kind: type[T]) -> T | None:
    with contextlib.suppress(ValueError, msgspec.ValidationError):
        return msgspec.convert(json.loads(data), kind)
    return None


def read_cached(path: Path, kind: type[T]) -> T | None:
    with contextlib.suppress(OSError):
        return from_json(path.read_bytes(), kind)
    return None


def write_cached(path: Path, value: object) -> None:
    with contextlib.suppress(OSError):
        write_whole(path, to_json(value))
