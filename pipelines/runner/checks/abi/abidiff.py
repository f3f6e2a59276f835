"""Turns the reports of libabigail's abidiff into findings in plain words."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pipelines.results.result import Finding
from pipelines.runner.checks.abi.exports import is_installed
from pipelines.runner.checks.places import SourceLocator

_ADDED, _CHANGED, _DELETED = "A", "C", "D"
_MOST_DETAILS = 3

# "  [C] 'function int f(int)' has some indirect sub-type changes:", and the lines indented under it
_ENTRY = re.compile(r"^  \[([ACD])\] (.*(?:\n   .*)*)", re.MULTILINE)
# "'function int f(int)'"
_QUOTED = re.compile("'([^']+)'")
# " at point.h:12:1"
_PLACE = re.compile(r" at ([^\s:]+):(\d+):\d+")
# "'struct point'" in "in pointed to type 'struct point' at point.h:12:1:"
_CHANGED_TYPE = re.compile(r"'((?:struct|class|union|enum) [^']+)'(?= at | changed|:)")
# "1 changed type unreachable from any public interface:"
_UNREACHABLE_HEADING = re.compile(
    r"^\d+ \w+ types? unreachable from any public interface:", re.MULTILINE
)
# "_ZN5point4moveEi"
_MANGLED_NAME = re.compile(r"_Z\w+")
# "RED=0" in "'enum {RED=0, GREEN=1, }'"
_ENUMERATOR = re.compile(r"(\w+)=(-?\d+)")
# "'color::RED' from value '0' to '1'"
_RENUMBERED_ENUMERATOR = r"'(\S+)' from value '(\S+)' to '(\S+)'"

_DETAIL_WORDINGS = {
    _RENUMBERED_ENUMERATOR: "{0} went from {1} to {2}",
    r"enumerator deletions?:\n *'(\S+)'": "{0} was removed",
    r"data member deletions?:\n *'([^']+)'": "the member {0} was removed",
    r"data member insertions?:\n *'([^']+)'": "the member {0} was added",
    r"'([^']+)' offset changed": "the member {0} moved",
    r"parameter (\d+) of type '([^']+)' was (added|removed)": "parameter {0}, {1}, was {2}",
    r"(?:type name|entity) changed from '([^']+)' to '([^']+)'": "{0} became {1}",
    r"type size changed from (\d+) to (\d+)": "its size went from {0} to {1} bits",
}
"""Patterns for abidiff's phrases, each with our own wording, which takes the pattern's groups."""


class _AbidiffEntry(NamedTuple):
    """What a report says of one function, variable or type."""

    kind: str
    """_ADDED, _CHANGED or _DELETED."""
    text: str

    @property
    def name(self) -> str:
        """The declaration that the entry is about, or its symbol if abidiff knows no more."""
        quoted = _QUOTED.match(self.text)
        return quoted[1] if quoted else self.text.split()[0]

    def place(self, after: int = 0) -> tuple[str, int]:
        """Return the first path and line past the offset `after`, or else the first of all."""
        place = _PLACE.search(self.text, after) or _PLACE.search(self.text)
        if not place:
            return "", 0
        return place[1], int(place[2])


def findings(
    report: str,
    library: str,
    places: SourceLocator,
    inline_copies: Collection[str],
    headers: Collection[str],
    excused: Collection[str],
) -> list[Finding]:
    """Return the findings of a report in which abidiff saw a change.

    `inline_copies` are the symbols that may be removed, `headers` the files of the public types,
    and `excused` the enumerators that may change.
    """
    file_name = library.rpartition("/")[2]
    reachable_part, *rest = _UNREACHABLE_HEADING.split(report, maxsplit=1)
    unreachable_part = rest[0] if rest else ""

    found = []
    entries = _entries(reachable_part)
    for entry in entries:
        if entry.kind == _CHANGED:
            found.append(_change_finding(entry, places))
        elif entry.kind == _DELETED:
            symbols = _MANGLED_NAME.findall(entry.text)
            if not any(symbol in inline_copies for symbol in symbols):
                message = f"{entry.name} was removed from {file_name}"
                found.append(places.finding("abi", "removed", "", 0, message))
    if not entries and not unreachable_part:
        found.append(places.finding("abi", "changed", "", 0, f"{file_name} changed"))

    # abidiff lets the standard library's own types through.
    own_types = []
    for entry in _entries(unreachable_part):
        path, _ = entry.place()
        if is_installed(path, headers):
            own_types.append(entry)
    found += _unreachable_type_findings(own_types, places, excused)
    return found


def _entries(report: str) -> list[_AbidiffEntry]:
    return [_AbidiffEntry(kind, text) for kind, text in _ENTRY.findall(report)]


def _unreachable_type_findings(
    entries: Sequence[_AbidiffEntry], places: SourceLocator, excused: Collection[str]
) -> Iterator[Finding]:
    """Judge the types that no function names, such as flags that are passed as an int."""
    # abidiff knows an enum with no name by its members, so a change to one looks like the
    # removal of one enum and the addition of another.
    new_values: dict[str, str] = {}
    for entry in entries:
        if entry.kind == _ADDED:
            new_values.update(_ENUMERATOR.findall(entry.name))

    for entry in entries:
        if entry.kind == _CHANGED:
            if not entry.text.startswith("'typedef") and not _is_extended_enum(entry, excused):
                yield _change_finding(entry, places)
        elif entry.kind == _DELETED:
            for name, old_value in _ENUMERATOR.findall(entry.name):
                new_value = new_values.get(name, old_value)
                if new_value != old_value and name not in excused:
                    path, line = entry.place()
                    message = f"{name} went from {old_value} to {new_value}"
                    yield places.finding("abi", "changed", path, line, message)


def _is_extended_enum(entry: _AbidiffEntry, excused: Collection[str]) -> bool:
    """Say whether an enum has only gained members, which may renumber those that are excused."""
    text = entry.text
    if not text.startswith("'enum") or "size hasn't" not in text or "deletion" in text:
        return False
    renumbered = re.findall(_RENUMBERED_ENUMERATOR, text)
    return all(name.rpartition("::")[2] in excused for name, _, _ in renumbered)


def _change_finding(entry: _AbidiffEntry, places: SourceLocator) -> Finding:
    """Make the finding for a changed entry. It points at the innermost type that changed."""
    subject = entry.name
    path, line = entry.place()
    changed_types = list(_CHANGED_TYPE.finditer(entry.text))
    if changed_types:
        innermost = changed_types[-1]
        path, line = entry.place(after=innermost.end())
        if innermost[1] != entry.name:
            subject = f"{innermost[1]}, which {entry.name} uses,"
    return places.finding("abi", "changed", path, line, f"{subject} changed: {_details(entry)}")


def _details(entry: _AbidiffEntry) -> str:
    """Say in a few phrases what changed."""
    details = []
    for pattern, wording in _DETAIL_WORDINGS.items():
        for match in re.finditer(pattern, entry.text):
            details.append(wording.format(*match.groups()))
    distinct = list(dict.fromkeys(details))
    return "; ".join(distinct[:_MOST_DETAILS]) or "its type differs"
