"""Writes plain data as YAML in the way that a person would: on one line wherever that fits."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping

_WIDTH = 100
# Text that YAML reads without quotes, such as "pkgconfig(zlib)" or "-DTESTS=ON".
_PLAIN_SCALAR = re.compile(r"(?!(?i:null|-)$)[\w./()=+-]+")
_UNBREAKABLE_SPACE = "\0"


def scalar(text: str) -> str:
    """Return text as a YAML scalar, in quotes if it needs them."""
    if _PLAIN_SCALAR.fullmatch(text):
        return text
    if '"' in text and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return json.dumps(text)


def flow(value: object) -> str:
    """Write a value on one line. None is written as nothing."""
    if isinstance(value, Mapping):
        entries = [f"{scalar(key)}: {flow(each)}" for key, each in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else scalar(str(value))


def entry(key: str, value: object, indent: str = "") -> Iterator[str]:
    """Yield the lines of one key and its value."""
    start = f"{indent}{scalar(key)}:"
    line = f"{start} {flow(value)}".rstrip()
    inner = f"{indent}  "
    if isinstance(value, str) and "\n" in value and value.replace("\n", "").isprintable():
        yield f"{start} |"
        yield from (f"{inner}{text}".rstrip() for text in value.strip().splitlines())
    elif _fits(line) or not isinstance(value, Mapping | list):
        yield line
    elif isinstance(value, Mapping):
        yield start
        for inner_key, each in value.items():
            yield from entry(inner_key, each, inner)
    else:
        # Lines break between the items, and never inside one.
        items = [flow(each).replace(" ", _UNBREAKABLE_SPACE) for each in value]
        lines = textwrap.wrap(
            f"{start} [{', '.join(items)}]",
            _WIDTH,
            subsequent_indent=" " * len(f"{start} ["),
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield from (text.replace(_UNBREAKABLE_SPACE, " ") for text in lines)


def item(mapping: Mapping[str, object], indent: str) -> Iterator[str]:
    """Yield the lines of a list's item that is a map."""
    line = f"{indent}- {flow(mapping)}"
    if _fits(line):
        yield line
        return
    first, *rest = [text for pair in mapping.items() for text in entry(*pair, f"{indent}  ")]
    yield f"{indent}- {first.lstrip()}"
    yield from rest


def _fits(line: str) -> bool:
    return len(line) <= _WIDTH and "\\n" not in line
