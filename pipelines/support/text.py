"""Small helpers for messages and names."""

import difflib
import hashlib
import json
import os
import re
from collections.abc import Iterable

# A terminal's escape sequence: a colour ("\x1b[1;31m"), a title or a link, or a character set.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-~])")
# A control character other than tab, such as "\r", or a code point that XML forbids.
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# The " " and the "+"s of "g++ 13", or the dot that would make ".name" a hidden file.
_UNSAFE_IN_SLUG = re.compile(r"[^a-z0-9.-]|^\.")

# difflib is slow on long words and long lists.
_LONGEST_WORD_COMPARED = 200
_MOST_WORDS_COMPARED = 2000
_MOST_WORDS_LISTED = 40


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Ask whether the nearest known word was meant, or return "" if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    candidates = list(by_lower_case)[:_MOST_WORDS_COMPARED]
    nearest = difflib.get_close_matches(word.lower()[:_LONGEST_WORD_COMPARED], candidates, n=1)
    if not nearest:
        return ""
    return f'Did you mean "{by_lower_case[nearest[0]]}"?'


def suggest(word: str, known: Iterable[str], label: str = "Known") -> str:
    """Ask whether the nearest known word was meant, or else list the known words after `label`."""
    names = list(dict.fromkeys(known))
    if not names:
        return ""
    return did_you_mean(word, names) or f"{label}: {comma_separated(names, _MOST_WORDS_LISTED)}."


def comma_separated(items: Iterable[str], most: int = 5) -> str:
    """Join the first `most` items, and count the rest: "a, b and 3 more"."""
    names = list(items)
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def count(number: int, noun: str) -> str:
    """Write a number with its noun: "1 run" or "1,200 runs"."""
    plural_ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural_ending}"


def slug(text: str) -> str:
    """Make text safe for a file name, an image tag and a command line."""
    return _UNSAFE_IN_SLUG.sub("-", text.lower())


def digest(*parts: object) -> str:
    """Hash JSON-like values in the same way on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def decode_text(data: bytes) -> str:
    """Read a file that a person saved: UTF-8, -16 or -32. Any other byte becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), errors="replace")


def encodable(name: str) -> str:
    """Make a file's name, which may hold any bytes, fit for a result or a message."""
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")


def without_escapes(text: str) -> str:
    """Take a terminal's colours and other escape sequences out of a program's output."""
    return _ESCAPES.sub("", text)


def printable(line: str | bytes) -> str:
    """Take colours and control characters out of one line of a program's output."""
    text = line.decode(errors="replace") if isinstance(line, bytes) else line
    return _CONTROLS.sub("", without_escapes(text))


def duration(seconds: float) -> str:
    """Write a time span: "0.4s", "12s", "2m" or "2m05s"."""
    if seconds < 59.95:  # any more would round to "60s"
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if rest else f"{minutes}m"


def size(number: float) -> str:
    """Write a number of bytes: "512 B", "3 MiB" or "1.5 GiB"."""
    for unit in ("B", "KiB", "MiB"):
        if number < 1024:
            return f"{number:.0f} {unit}"
        number /= 1024
    return f"{number:.1f} GiB"
