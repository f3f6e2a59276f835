"""The numbers that installed headers define, of which a library keeps no record."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator

SENTINEL = re.compile(r"(?i)(^|_|::)(last|max\w*|count|num\w*|end|size)(_|$)")
"""Matches the name of a constant that counts its siblings, and so grows with them."""

_NUMBER = r"(?:0[xX][0-9a-fA-F]+|\d+)[uUlL]*"
_DEFINITION = re.compile(
    r"\s*(?:#\s*define\s+|(?:\w+ )*const(?:expr)? [\w: ]+ (?=\w+\s*[={]))(\w+)[\s={]+\(?\s*"
    rf"(-?{_NUMBER}(?:\s*<<\s*\d+)?)[\s)}};]*(?:/[/*].*)?"
)
_VERSION = re.compile(
    r"VER(SION)?(_|$)|MAJOR|MINOR|MICRO|PATCH|TWEAK|REV(ISION)?$|RELEASE|BUILD|DATE"
)


def changed_constants(
    old: Mapping[str, str], new: Mapping[str, str], places: SourceLocator
) -> tuple[list[Finding], dict[str, str]]:
    """Return the macros that were renumbered, and a reason for each other one that changed.

    A limit or a default may change and break nobody. But where a value goes from one macro to a
    sibling, old programs now ask for the other thing.
    """
    findings = []
    left_out = {}
    for header in old.keys() & new.keys():
        before = {name: value for name, value, _ in _constants(old[header])}
        now = list(_constants(new[header]))
        owners = {(_family(name), value): name for name, value, _ in now}
        for name, value, line in now:
            if before.get(name, value) == value:
                continue
            heir = owners.get((_family(name), before[name]))
            if heir and before.get(heir) != before[name] and not SENTINEL.search(name):
                words = f"{name} went from {before[name]} to {value}, and {heir} has its old value"
                path = places.installed(header)
                findings.append(places.finding("abi", "changed", path, line, words))
            else:
                left_out[name] = "it is a constant whose new value may break nobody"
    return findings, left_out


def _constants(text: str) -> Iterator[tuple[str, str, int]]:
    """Yield those with one definition, and so under no condition that picks a value."""
    lines = enumerate(map(_DEFINITION.fullmatch, text.splitlines()), 1)
    found = [(each[1], "".join(each[2].split()), line) for line, each in lines if each]
    times = Counter(name for name, _, _ in found)
    return (each for each in found if times[each[0]] == 1 and not _VERSION.search(each[0]))


def _family(name: str) -> str:
    return name.partition("_")[0]
