"""The three kinds of constant that may change: a version, a count, and what .abignore names.

No tool knows what a constant means, so these rules read its name. They ask that the whole name be
accounted for, and the value too where that is possible. Each excuse is listed in the result.
"""

import configparser
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from pipelines.runner.checks.abi.constants import ChangedConstant
from pipelines.runner.checks.abi.dwarf import Enum

VERSION = "they hold the project's version"
COUNT = "they count the other members of their enum"
NAMED = "an .abignore file names them"

# The words of "NET_MAX_RAILS", "ncclNumTypes" or "libnccl-net"
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_VERSION_WORDS = {"VERSION", "VER", "VERNUM", "SUBVERSION", "NUMVERSION"}
_INDEX_OF_PART = {"MAJOR": 0, "MINOR": 1, "PATCH": 2, "MICRO": 2, "PATCHLEVEL": 2, "REVISION": 2}
_FORM_WORDS = {
    *(
        "STRING",
        "STR",
        "TEXT",
        "NAME",
        "NUM",
        "NUMBER",
        "INT",
        "CODE",
        "HEX",
        "ID",
        "FULL",
        "LEVEL",
    ),
    *("TWEAK", "RELEASE", "REV", "BUILD", "SUFFIX", "EXTRA", "PRE", "PRERELEASE", "DEV", "RC"),
    *("PACKAGE", "PROJECT", "LIB", "LIBRARY", "K"),
}
_STAMP_WORDS = {"GIT", "SCM", "COMMIT", "SHA", "SHA1", "HASH", "DATE", "TIME", "TIMESTAMP"}
_COUNTING_WORDS = {
    *("COUNT", "CNT", "NUM", "NUMBER", "OF", "N", "NR", "NB", "TOTAL", "SIZE"),
    *("MAX", "LAST", "END", "LIMIT", "SENTINEL"),
}
_FILLER_WORDS = {"K", "E", "T", "ENUM", "VALUE", "VALUES", "ENTRY", "ENTRIES"}
# The name in "int fi_getinfo(uint32_t version);"
_DECLARED_FUNCTION = re.compile(r"\b([A-Za-z]\w*) *\([^;{}#]*\)\s*;")
# The start of "[suppress_variable]" in an .abignore file
_SECTION_START = re.compile(r"^(?=[ \t]*\[)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Excuses:
    """What is known of a project that can excuse a change to one of its constants."""

    last_version: Version
    project_names: Collection[str]
    """The names of its libraries and of its headers' folders, and the prefix of its functions."""
    suppressions: str
    """The text of its .abignore files."""

    def of(self, constants: Sequence[ChangedConstant]) -> dict[str, str]:
        """Return the excuse of each constant that has one, by its name."""
        excused = {}
        sections = list(_sections(self.suppressions))
        for constant in constants:
            if any(_names(section, constant) for section in sections):
                excused[constant.name] = NAMED
            elif constant.enums and all(_counts(constant, enum) for enum in constant.enums):
                excused[constant.name] = COUNT
            elif self._is_version(constant):
                excused[constant.name] = VERSION
        for constant in constants:  # such as `#define OLD_NAME NEW_NAME`
            original = constant.stands_for.strip("( )")
            if original in excused:
                excused.setdefault(constant.name, excused[original])
        return excused

    def _is_version(self, constant: ChangedConstant) -> bool:
        """Say whether a constant is like NET_VERSION_MINOR, and unlike NET_PROTOCOL_VERSION."""
        is_text = isinstance(constant.old, str)
        whole_version = rf"(?<![\d.]){re.escape(self.last_version.base_version)}(?!\.?\d)"
        if is_text and re.search(whole_version, str(constant.old)):
            return True

        words = _words(constant.name)
        known = {*_VERSION_WORDS, *_INDEX_OF_PART, *_FORM_WORDS}
        if is_text:
            known |= _STAMP_WORDS
        # NET_MAJOR may be the number of a device, so its value must be that of the last release.
        parts = (*self.last_version.release, 0, 0)
        named_parts = [parts[_INDEX_OF_PART[word]] for word in words if word in _INDEX_OF_PART]
        is_part = named_parts == [constant.old]
        prefix = [word for word in words if word not in known]
        if not self._is_projects_prefix(prefix):
            return is_part and prefix == words[:1]
        is_stamp = is_text and _STAMP_WORDS.intersection(words)
        return bool(_VERSION_WORDS.intersection(words) or is_stamp or is_part)

    def _is_projects_prefix(self, words: Sequence[str]) -> bool:
        """Say whether some words only name the project, as FAST and JSON do libfastjson."""
        names = ["".join(_words(name)) for name in self.project_names]
        is_in_a_name = any("".join(words) in name for name in names)
        return is_in_a_name or set(words) <= set(_words(*self.project_names))


def _counts(constant: ChangedConstant, enum: Enum) -> bool:
    """Say whether an enumerator is like OPTION_COUNT, and unlike OPTION_BUFFER_SIZE."""
    *others, last = enum.values
    if last != constant.bare_name or not others:
        return False
    highest = max(enum.values[name] for name in others)
    if enum.values[last] not in (highest, highest + 1, len(others)):
        return False

    words = _words(last)
    if not _COUNTING_WORDS.intersection(words):
        return False
    uses = Counter(word for name in others for word in set(_words(name)[:-1]))
    shared_words = [word for word, times in uses.items() if times >= len(others) / 2]
    if not (enum.names or shared_words):  # nothing says what such an enum is of
        return words[0] == "NUM" or words[-1] == "COUNT"
    subjects = [*shared_words, *_words(*enum.names, enum.scope)]
    rest = set(words) - _COUNTING_WORDS - _FILLER_WORDS
    return all(_matches_by_prefix(word, subjects) for word in rest)


def _matches_by_prefix(word: str, subjects: Iterable[str]) -> bool:
    """Say whether a word is one of some others, or a longer or shorter form: OPT for OPTIONS."""
    return any(
        word.startswith(subject) or subject.startswith(word)
        for subject in subjects
        if len(subject) > 1
    )


def _words(*names: str) -> list[str]:
    return [word.upper() for name in names for word in _WORD.findall(name)]


def _sections(suppressions: str) -> Iterator[configparser.SectionProxy]:
    """Read libabigail's suppressions, in which many sections have the same heading."""
    for text in _SECTION_START.split(suppressions):
        parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
        if text.lstrip().startswith("["):
            parser.read_string("\n".join(line.strip() for line in text.splitlines()))
            yield from (parser[heading] for heading in parser.sections())


def _names(section: configparser.SectionProxy, constant: ChangedConstant) -> bool:
    """Say whether a section names a constant as a variable, or names its enum."""
    if section.name == "suppress_variable":
        return _matches(section, [constant.name, constant.bare_name])
    if section.name != "suppress_type" or not constant.enums:
        return False
    enum = constant.enums[0]
    qualified = [enum.scope.removesuffix("::"), *(enum.scope + name for name in enum.names)]
    is_its_enum = _matches(section, [*enum.names, *qualified])
    listed = section.get("changed_enumerators")
    if not listed:
        return is_its_enum
    is_for_any_enum = not (section.get("name") or section.get("name_regexp"))
    return (is_its_enum or is_for_any_enum) and constant.bare_name in re.findall(r"\w+", listed)


def _matches(section: configparser.SectionProxy, names: Collection[str]) -> bool:
    pattern = section.get("name_regexp")
    try:
        if pattern and any(re.search(pattern, name) for name in names):
            return True
    except re.error:  # libabigail, too, lets such a pattern match nothing
        return False
    return section.get("name") in names


def prefix_of_functions(header_texts: Iterable[str]) -> list[str]:
    """Return the word, if any, with which most of a project's functions start: fi in libfabric."""
    names = [name for text in header_texts for name in _DECLARED_FUNCTION.findall(text)]
    first_words = Counter(_words(name)[0] for name in names)
    return [word for word, times in first_words.items() if times > len(names) / 2]
