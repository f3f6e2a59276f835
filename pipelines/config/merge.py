"""Merges layers of settings, and walks over their values.

One rule combines all layers: lists append, maps merge, and scalars replace. A list whose default
is None (`needs`, `runs-on`) is a single choice, and is replaced whole.
"""

import functools
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from pipelines.support.text import duration, size

T = TypeVar("T", bound=msgspec.Struct)

# Maps in which two layers' entries for one key are combined. In others, the later entry wins.
_DEEPLY_MERGED_FIELDS = ("env_prepend", "dependencies", "metrics")


def merge(model: type[T], layers: Iterable[msgspec.Struct]) -> T:
    """Combine layers, first to last, into one `model`. A field at its default changes nothing."""
    defaults = _defaults(model)
    merged = dict(defaults)
    for layer in layers:
        for field, default in defaults.items():
            value = getattr(layer, field, None)
            if value is None or value == default:
                continue
            if default is None:
                merged[field] = value
            elif field in _DEEPLY_MERGED_FIELDS:
                merged[field] = _combine_entries(merged[field], value)
            else:
                merged[field] = _combine(merged[field], value)
    return model(**merged)


def _combine(earlier: Any, later: Any) -> Any:
    """Merge two structs, unite two maps, or join two lists."""
    if isinstance(later, msgspec.Struct):
        return merge(type(later), [earlier, later])
    if isinstance(later, dict):
        return earlier | later
    return earlier + later


def _combine_entries(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Unite two maps, combining the values of each key that both have."""
    combined = dict(earlier)
    for key, value in later.items():
        if key in earlier:
            combined[key] = _combine(earlier[key], value)
        else:
            combined[key] = value
    return combined


@functools.cache
def _defaults(model: type[msgspec.Struct]) -> dict[str, Any]:
    return msgspec.structs.asdict(model())


def set_values(layer: msgspec.Struct) -> Iterator[tuple[str, Any]]:
    """Yield each key that a layer sets, with its value.

    Keys are spelt as in the file, with dots for nesting: `cflags`, `env.CC`, `steps.test`.
    """
    for field, key in zip(layer.__struct_fields__, layer.__struct_encode_fields__, strict=True):
        value = getattr(layer, field)
        if isinstance(value, msgspec.Struct):
            yield from _set_values_under(key, value)
        elif isinstance(value, dict):
            for name, entry in value.items():
                if isinstance(entry, msgspec.Struct):
                    yield from _set_values_under(f"{key}.{name}", entry)
                else:
                    yield f"{key}.{name}", entry
        elif value is not None and value != ():
            yield key, value


def _set_values_under(prefix: str, struct: msgspec.Struct) -> Iterator[tuple[str, Any]]:
    for key, value in set_values(struct):
        yield f"{prefix}.{key}", value


def map_strings(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Return a copy of `value` with `change(text, key)` applied to every string, at any depth.

    `key` is the name of the outermost field that holds the string. A map's keys are not changed.
    """
    if isinstance(value, str):
        return change(value, key)
    if isinstance(value, tuple):
        return tuple(map_strings(item, change, key) for item in value)
    if isinstance(value, dict):
        return {name: map_strings(item, change, key) for name, item in value.items()}
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        for field, item in fields.items():
            if item:
                fields[field] = map_strings(item, change, key or field)
        return type(value)(**fields)
    return value


def plain(value: Any) -> Any:
    """Turn a value into lists, dicts and ordinary strings, for JSON and for hashing."""
    return msgspec.to_builtins(value, enc_hook=str)


def shown_value(key: str, value: Any) -> str:
    """Format the value of the setting `key` on one line, for a person to read."""
    if key == "timeout":
        return duration(value)
    if key in ("memory", "shm-size", "shm_size"):
        return size(value)
    if isinstance(value, list | tuple):
        return shlex.join(value).replace("\n", "\\n")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip().replace("\n", "; ")
