"""The reports of libabigail's abidiff, in plain words."""

import re
from collections.abc import Collection, Iterator, Sequence

from pipelines.results.result import Finding
from pipelines.runner.checks.abi.constants import SENTINEL
from pipelines.runner.checks.abi.exports import is_installed
from pipelines.runner.checks.places import SourceLocator

_ENTRY = re.compile(r"^  \[([ACD])\] (.*(?:\n   .*)*)", re.MULTILINE)
_PLACE = re.compile(r" at ([^\s:]+):(\d+):\d+")
_TYPE = re.compile(r"'((?:struct|class|union|enum) [^']+)'(?= at | changed|:)")
_UNREACHED = re.compile(r"^\d+ \w+ types? unreachable from any public interface:", re.MULTILINE)
_ENUMERATOR = re.compile(r"(\w+)=(-?\d+)")
_MOVED_ENUMERATOR = r"'(\S+)' from value '(\S+)' to '(\S+)'"
_DETAILS = {
    _MOVED_ENUMERATOR: "{0} went from {1} to {2}",
    r"enumerator deletions?:\n *'(\S+)'": "{0} was removed",
    r"data member deletions?:\n *'([^']+)'": "the member {0} was removed",
    r"data member insertions?:\n *'([^']+)'": "the member {0} was added",
    r"'([^']+)' offset changed": "the member {0} moved",
    r"parameter (\d+) of type '([^']+)' was (added|removed)": "parameter {0}, {1}, was {2}",
    r"(?:type name|entity) changed from '([^']+)' to '([^']+)'": "{0} became {1}",
    r"type size changed from (\d+) to (\d+)": "its size went from {0} to {1} bits",
}


def findings(
    report: str,
    library: str,
    places: SourceLocator,
    copies: Collection[str],
    headers: Collection[str],
) -> list[Finding]:
    """Read a report in which abidiff saw a change. Symbols among `copies` may go."""
    library = library.rpartition("/")[2]
    reached, unreached = [*_UNREACHED.split(report, maxsplit=1), ""][:2]
    entries = _ENTRY.findall(reached)
    found = []
    for kind, text in entries:
        name = _name(text)
        if kind == "C":
            found.append(_change(text, places))
        elif kind == "D" and not any(word in copies for word in re.findall(r"_Z\w+", text)):
            found.append(
                places.finding("abi", "removed", "", 0, f"{name} was removed from {library}")
            )
    if not (entries or unreached):
        found.append(places.finding("abi", "changed", "", 0, f"{library} changed"))
    # abidiff lets the standard library's own types through.
    own = [e for e in _ENTRY.findall(unreached) if is_installed(_place(e[1], 0)[0], headers)]
    return found + list(_in_headers_alone(own, places))


def _in_headers_alone(
    entries: Sequence[tuple[str, str]], places: SourceLocator
) -> Iterator[Finding]:
    """Judge the types that no function names, such as flags that are passed as an int."""
    added = (_ENUMERATOR.findall(_name(text)) for kind, text in entries if kind == "A")
    now = {name: value for enumerators in added for name, value in enumerators}
    for kind, text in entries:
        if kind == "C" and not (text.startswith("'typedef") or _has_only_grown(text)):
            yield _change(text, places)
        # An enum with no name is told by its members, so a change looks like a removal.
        for name, value in _ENUMERATOR.findall(_name(text)) if kind == "D" else ():
            if now.get(name, value) != value and not SENTINEL.search(name):
                words = f"{name} went from {value} to {now[name]}"
                yield places.finding("abi", "changed", *_place(text, 0), words)


def _has_only_grown(text: str) -> bool:
    moved = re.findall(_MOVED_ENUMERATOR, text)
    is_same_enum = text.startswith("'enum") and "size hasn't" in text and "deletion" not in text
    return is_same_enum and all(SENTINEL.search(name) for name, _, _ in moved)


def _change(text: str, places: SourceLocator) -> Finding:
    details = (
        words.format(*found.groups())
        for pattern, words in _DETAILS.items()
        for found in re.finditer(pattern, text)
    )
    what = "; ".join(list(dict.fromkeys(details))[:3]) or "its type differs"
    name = _name(text)
    types = list(_TYPE.finditer(text))
    is_indirect = types and types[-1][1] != name
    subject = f"{types[-1][1]}, which {name} uses," if is_indirect else name
    path, line = _place(text, types[-1].end() if types else 0)
    return places.finding("abi", "changed", path, line, f"{subject} changed: {what}")


def _name(text: str) -> str:
    return quoted[1] if (quoted := re.match("'([^']+)'", text)) else text.split()[0]


def _place(text: str, start: int) -> tuple[str, int]:
    place = _PLACE.search(text, start) or _PLACE.search(text)
    return (place[1], int(place[2])) if place else ("", 0)
