"""Compares the numbers that installed headers define, of which a library keeps no record."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator

SENTINEL = re.compile(r"(?i)(^|_|::)(last|max\w*|count|num\w*|end|size)(_|$)")
"""Matches a name such as COLOR_COUNT: a constant that counts its siblings, and grows with them."""

# "12", "0x10" or "12UL"
_NUMBER = r"(?:0[xX][0-9a-fA-F]+|\d+)[uUlL]*"
# "#define FLAG_READ (1 << 2)" or "static constexpr int flag_read = 4; // a comment"
_DEFINITION = re.compile(
    r"\s*(?:#\s*define\s+|(?:\w+ )*const(?:expr)? [\w: ]+ (?=\w+\s*[={]))(\w+)[\s={]+\(?\s*"
    rf"(-?{_NUMBER}(?:\s*<<\s*\d+)?)[\s)}};]*(?:/[/*].*)?"
)
# "FOO_VERSION" or "FOO_MINOR", which are meant to change with each release
_VERSION_NAME = re.compile(
    r"VER(SION)?(_|$)|MAJOR|MINOR|MICRO|PATCH|TWEAK|REV(ISION)?$|RELEASE|BUILD|DATE"
)


class _HeaderConstant(NamedTuple):
    """A macro or a `const` whose value is a number."""

    name: str
    value: str
    """As it is written, without spaces."""
    line: int

    @property
    def family(self) -> str:
        """The prefix that the constant shares with its siblings: FLAG for FLAG_READ."""
        return self.name.partition("_")[0]


def changed_constants(
    old_headers: Mapping[str, str], new_headers: Mapping[str, str], places: SourceLocator
) -> tuple[list[Finding], dict[str, str]]:
    """Return findings for renumbered constants, and why each other changed one is left out.

    The headers are given as text, by path. A limit or a default may change and break nobody. But
    where a value goes from one constant to a sibling, old programs now ask for the other thing.
    """
    findings = []
    left_out = {}
    for header in old_headers.keys() & new_headers.keys():
        old_values = {constant.name: constant.value for constant in _constants(old_headers[header])}
        constants = _constants(new_headers[header])
        name_by_value = {(constant.family, constant.value): constant.name for constant in constants}
        for constant in constants:
            name = constant.name
            old_value = old_values.get(name, constant.value)
            if old_value == constant.value:
                continue
            sibling = name_by_value.get((constant.family, old_value))
            sibling_took_value = sibling and old_values.get(sibling) != old_value
            if sibling_took_value and not SENTINEL.search(name):
                change = f"{name} went from {old_value} to {constant.value}"
                message = f"{change}, and {sibling} has its old value"
                path = places.installed(header)
                findings.append(places.finding("abi", "changed", path, constant.line, message))
            else:
                left_out[name] = "it is a constant whose new value may break nobody"
    return findings, left_out


def _constants(header_text: str) -> list[_HeaderConstant]:
    """List a header's constants, other than version numbers and those defined more than once.

    Where a constant has several definitions, some condition picks its value.
    """
    constants = []
    for number, line in enumerate(header_text.splitlines(), 1):
        definition = _DEFINITION.fullmatch(line)
        if definition and not _VERSION_NAME.search(definition[1]):
            value = "".join(definition[2].split())
            constants.append(_HeaderConstant(definition[1], value, number))
    times_defined = Counter(constant.name for constant in constants)
    return [constant for constant in constants if times_defined[constant.name] == 1]
