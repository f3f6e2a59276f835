"""Reading and writing the version in a project's own file, changing no other byte.

A pattern captures either the whole version, in the group `version`, or its numbers, in the groups
`major`, `minor` and `patch`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from packaging.version import InvalidVersion, Version

from pipelines.errors import InputError
from pipelines.support.debug import ignoring

_NUMBER_GROUPS = ("major", "minor", "patch")
_VERSION_GROUPS = ("version", *_NUMBER_GROUPS)

# 1.2.3rc1
_VERSION = r"(?P<version>\d+(?:\.\d+)+[\w.+-]*)"

# AC_INIT([name], [1.2.3], …)
_AC_INIT = rf"^[ \t]*AC_INIT\(\s*(?:\[[^\]]*\]|[^,\[]*)\s*,\s*\[?{_VERSION}\]?\s*[,)]"


def _m4_define(word: str, group: str) -> str:
    """Make the pattern of a line such as `m4_define([foo_major], [1])`."""
    return rf"^(?:m4_)?define\(\[?\w*(?i:{word})\w*\]?,\s*\[?(?P<{group}>\d+)\]?\)(?:dnl)?"


_M4_NUMBERS = r"\s*".join(
    [_m4_define("major", "major"), _m4_define("minor", "minor"), _m4_define("patch|micro", "patch")]
)

_M4_TWO_NUMBERS = r"\s*".join([_m4_define("major", "major"), _m4_define("minor", "minor")])
# AC_INIT([name], [foo_major.foo_minor], …)
_AC_INIT_OF_TWO_MACROS = r"AC_INIT\([^,]*,\s*\[?[A-Za-z_]\w*\.[A-Za-z_]\w*\]?\s*[,)]"

# project(name VERSION 1.2.3), skipping strings and comments before the keyword
_CMAKE_PROJECT = (
    rf"""^[ \t]*(?i:project)\s*\((?:"[^"]*"|#[^\n]*\n|[^)"#])*?\bVERSION\s+"?{_VERSION}"""
)

# project('name', version: '1.2.3'), skipping strings and comments before the keyword
_MESON_PROJECT = rf"^[ \t]*project\s*\((?:'[^']*'|#[^\n]*\n|[^)'#])*?\bversion\s*:\s*'{_VERSION}'"

# version = "1.2.3", in the table [project] or [tool.poetry]
_PYPROJECT = (
    rf"""^\[(?:project|tool\.poetry)\](?:(?!\n\[)[\s\S])*?\nversion\s*=\s*["']{_VERSION}["']"""
)

# __version__ = "1.2.3", or setup(version="1.2.3")
_PYTHON_ASSIGNMENT = rf"""^__version__\s*(?::\s*str\s*)?=\s*["']{_VERSION}["']"""
_SETUP_ARGUMENT = rf"""\bversion\s*=\s*["']{_VERSION}["']"""

# Version: 1.2.3~rc1
_RPM_SPEC = r"^Version:[ \t]*(?P<version>\d[\w.+~]*)"

# The start of a #define, unless the macro is about the version of an interface
_DEFINE = r"^#\s*define\s+(?!\w*(?:ABI|API|SO_?VERSION))"

# #define FOO_VERSION "1.2.3"
_HEADER_STRING = rf'{_DEFINE}\w*VERSION(?:_STR(?:ING)?)?\s+"{_VERSION}"'

# #define FOO_MAJOR_VERSION 1
_HEADER_MAJOR = rf"{_DEFINE}(?P<start>\w*)MAJOR(?P<end>\w*)\s+\(?(?P<major>\d+)"


def _later_define(word: str, group: str) -> str:
    """Make the pattern of a later #define, named as the major's is but with `word` for MAJOR."""
    return rf"[\s\S]*?{_DEFINE}(?P=start)(?:{word})(?P=end)\s+\(?(?P<{group}>\d+)"


_HEADER_NUMBERS = (
    _HEADER_MAJOR
    + _later_define("MINOR", "minor")
    + _later_define("PATCH(?:_?LEVEL)?|MICRO|REVISION|RELEASE", "patch")
)

# A file that holds nothing but v1.2.3 or 1.2.3, perhaps after a byte order mark
_VERSION_ALONE = rf"\A(?:\xef\xbb\xbf)?\s*v?{_VERSION}\s*\Z"

_AUTOCONF_PATTERNS = (_AC_INIT,)
_HEADER_PATTERNS = (_HEADER_STRING, _HEADER_NUMBERS)
_PATTERNS_BY_NAME = {
    "configure.ac": _AUTOCONF_PATTERNS,
    "configure.in": _AUTOCONF_PATTERNS,
    "CMakeLists.txt": (_CMAKE_PROJECT,),
    "meson.build": (_MESON_PROJECT,),
    "pyproject.toml": (_PYPROJECT,),
    "setup.py": (_PYTHON_ASSIGNMENT, _SETUP_ARGUMENT),
    "setup.cfg": (rf"^version\s*=\s*{_VERSION}",),
}
_PATTERNS_BY_SUFFIX = {
    ".spec": (_RPM_SPEC,),
    ".h": _HEADER_PATTERNS,
    ".hpp": _HEADER_PATTERNS,
    ".py": (_PYTHON_ASSIGNMENT,),
}

# The first place before a letter, with any dot there: in 1.2.3rc1, or in 1.2.3.dev0
_PRE_RELEASE_START = re.compile(r"\.?(?=[a-z])")


@dataclass(frozen=True, slots=True)
class VersionFile:
    """A file that holds the project's version."""

    name: str
    content: bytes
    custom_patterns: tuple[str, ...] = ()
    """From release.version-pattern. If one matches, the built-in patterns are not tried."""

    def read(self) -> Version | None:
        """Return the file's version, or None if the text in its place is not a valid version.

        Raises InputError if no pattern matches the file.
        """
        captured = {}
        for match in self._find_version():
            for group, value in match.groupdict().items():
                if value:
                    captured[group] = value

        if "version" in captured:
            text = captured["version"]
        else:
            groups = _NUMBER_GROUPS if "patch" in captured else _NUMBER_GROUPS[:2]
            text = ".".join(captured.get(group, "0") for group in groups)
        with ignoring(InvalidVersion, doing=f"reading the version in {self.name}"):
            return Version(text.replace("~", "."))
        return None

    def with_version(self, version: Version) -> bytes:
        """Return the file's content, with this version in place of the old one."""
        values = {
            "version": self._spelling_of(version),
            "major": str(version.major),
            "minor": str(version.minor),
            "patch": str(version.micro),
        }
        replacements = set()
        for match in self._find_version():
            for group, value in values.items():
                if match.groupdict().get(group) is not None:
                    replacements.add((match.span(group), value))

        text = self._text
        # From the end, so that one replacement does not move the places of the rest.
        for (start, end), value in sorted(replacements, reverse=True):
            text = text[:start] + value + text[end:]
        return text.encode("latin-1")

    @property
    def _text(self) -> str:
        """The content in Latin-1, which maps each byte to itself, whatever the real encoding."""
        return self.content.decode("latin-1")

    @property
    def _generated_name(self) -> str:
        """The file's name without its folder, and without the .in of a template."""
        return PurePath(self.name).name.removesuffix(".in")

    def _spelling_of(self, version: Version) -> str:
        """Write a version as this kind of file needs it."""
        if self._generated_name == "CMakeLists.txt" and not self._search(self.custom_patterns):
            return version.base_version  # CMake's project() takes only numbers.
        if self._generated_name.endswith(".spec") and version.is_prerelease:
            # With a tilde, rpm sorts a pre-release before its final release.
            return _PRE_RELEASE_START.sub("~", str(version), count=1)
        return str(version)

    def _find_version(self) -> list[re.Match[str]]:
        """Return the matches that hold the version, or raise InputError if there are none."""
        matches = self._search(self.custom_patterns) or self._search_built_in()
        if not matches:
            raise InputError(
                f"{self.name} holds no version that pipelines can rewrite",
                "Give release.version-pattern, with (?P<version>…) or major, minor and patch.\n"
                "If the build takes its version from git, remove version-file.",
            )
        return matches

    def _search_built_in(self) -> list[re.Match[str]]:
        """Search with the patterns that suit the file's name."""
        patterns = self._built_in_patterns()
        matches = self._search(patterns)
        if patterns == _AUTOCONF_PATTERNS and not matches:
            # AC_INIT is often given a macro for each number.
            has_two = re.search(_AC_INIT_OF_TWO_MACROS, self._text)
            return self._search([_M4_TWO_NUMBERS if has_two else _M4_NUMBERS])
        if patterns == _HEADER_PATTERNS:
            has_all_numbers = self._search([_HEADER_NUMBERS])
            if not has_all_numbers and self._search([_HEADER_MAJOR]):
                two_numbers = self._search([_HEADER_MAJOR + _later_define("MINOR", "minor")])
                # Rewriting only some of a header's macros would make a version that never was.
                return matches + two_numbers if two_numbers and self._has_two_numbers() else []
        return matches

    def _has_two_numbers(self) -> bool:
        """Say whether a header has only two numbers whose macros start as the major's does."""
        (major,) = self._search([_HEADER_MAJOR])
        numbers = rf"^#\s*define\s+{major['start']}\w*{major['end']}\s+\(?\d+\)?\s*($|/)"
        return len(re.findall(numbers, self._text, re.MULTILINE)) == 2

    def _built_in_patterns(self) -> tuple[str, ...]:
        file_name = PurePath(self.name).name
        if file_name in _PATTERNS_BY_NAME:
            return _PATTERNS_BY_NAME[file_name]
        suffix = PurePath(self._generated_name).suffix
        return _PATTERNS_BY_SUFFIX.get(suffix, (_VERSION_ALONE,))

    def _search(self, patterns: Sequence[str]) -> list[re.Match[str]]:
        """Return the first match of each pattern that has a group for the version."""
        matches = []
        for pattern in patterns:
            match = re.search(pattern, self._text, re.MULTILINE)
            if match and any(group in match.groupdict() for group in _VERSION_GROUPS):
                matches.append(match)
        return matches
