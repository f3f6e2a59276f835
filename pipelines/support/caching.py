"""Cached values as JSON. A cache that cannot be read or written costs time, and nothing else."""

import contextlib
import json
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines.support.debug import ignoring
from pipelines.support.files import write_whole

T = TypeVar("T")


def to_json(value: object) -> bytes:
    """Encode a value. Unlike msgspec's own encoder, this takes a file's name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value, enc_hook=str)).encode()


def from_json(data: bytes, kind: type[T]) -> T | None:
    """Decode a value of the type `kind`, or return None if the data is damaged or does not fit."""
    with ignoring(ValueError, msgspec.ValidationError, doing="decoding a cached value"):
        return msgspec.convert(json.loads(data), kind)
    return None


def read_cached(path: Path, kind: type[T]) -> T | None:
    """Read what `write_cached` wrote, or return None if the file is missing or unusable."""
    with ignoring(OSError, doing=f"reading {path}"), contextlib.suppress(FileNotFoundError):
        return from_json(path.read_bytes(), kind)
    return None


def write_cached(path: Path, value: object) -> None:
    """Store a value in a file, if the disk allows that."""
    with ignoring(OSError, doing=f"writing {path}"):
        write_whole(path, to_json(value))
