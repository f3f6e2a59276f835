"""Small helpers for messages and names."""

import difflib
import hashlib
import json
import os
import re
from collections.abc import Iterable

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-~])")
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Ask about the nearest known word, or return nothing if none is near."""
    folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:200], list(folded)[:2000], n=1)
    return f'Did you mean "{folded[close[0]]}"?' if close else ""


def suggest(word: str, known: Iterable[str], label: str = "Known") -> str:
    """Ask about the nearest known word, or else list them all."""
    names = list(dict.fromkeys(known))
    if question := did_you_mean(word, names):
        return question
    return f"{label}: {comma_separated(names, 40)}." if names else ""


def comma_separated(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def slug(text: str) -> str:
    """Make text safe for a file name, an image tag and a command line."""
    return re.sub(r"[^a-z0-9.-]|^\.", "-", text.lower())


def digest(*parts: object) -> str:
    """Hash JSON-like values in the same way on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def decode_text(data: bytes) -> str:
    """Read a file that a person saved: UTF-8, -16 or -32. Any other byte becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), errors="replace")


def encodable(name: str) -> str:
    """Make a file's name, which may hold any bytes, fit for a result or a message."""
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")


def printable(line: str | bytes) -> str:
    """Take colours and control characters out of one line of a program's output."""
    text = line.decode(errors="replace") if isinstance(line, bytes) else line
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if rest else f"{minutes}m"


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if number < 1024:
            return f"{number:.0f} {unit}"
        number /= 1024
    return f"{number:.1f} GiB"
