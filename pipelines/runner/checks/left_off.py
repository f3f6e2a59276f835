"""Asks the build system's records which optional parts and dependencies a build went without."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from pipelines.results.left_off import (
    CONDITION_IS_FALSE,
    NO_HEADER,
    NO_LIBRARY,
    NO_PACKAGE,
    NO_PROGRAM,
    OPTION_IS_OFF,
    LeftOff,
)

# "ZLIB_LIBRARY:FILEPATH=ZLIB_LIBRARY-NOTFOUND" in CMakeCache.txt
_CMAKE_ENTRY = re.compile(r"^([\w.+-]+):([A-Z]+)=(.*)$", re.MULTILINE)
# What a find module puts after its package's name, as in ZLIB_INCLUDE_DIR.
_CMAKE_RESULT = re.compile(
    r"(?i)_(dir|root|lib|librar(y|ies)|include|inc|executable|program)(_.*)?$"
)
_CMAKE_FOUND = "FIND_PACKAGE_MESSAGE_DETAILS_"
# Private entries, and those of CMake itself and of its modules FetchContent and CTest.
_CMAKES_OWN = ("_", "CMAKE_", "FETCHCONTENT_", "COVERAGE_COMMAND", "MEMORYCHECK_")
_CMAKE_FALSE = ("OFF", "FALSE", "NO", "N", "0")

# "Run-time dependency json-c found: NO (tried pkgconfig)" or "Dependency ssl skipped: feature…"
_MESON_LOOKUP = re.compile(
    r"^(?:\w+-time )?(?P<kind>[Dd]ependency|Library|Program) (?P<name>\S+).*?"
    r" (?:found: (?P<found>YES|NO)|skipped: feature)",
    re.MULTILINE,
)
_MESON_REASONS = {"dependency": NO_PACKAGE, "library": NO_LIBRARY, "program": NO_PROGRAM}

# In config.log: "configure:3120: checking for zlib.h", and some lines later its result.
_AUTOCONF_STEP = re.compile(r"^configure:\d+: (checking for|checking|result:) (.*)$", re.MULTILINE)
_AUTOCONF_LIBRARY = re.compile(r"\S+ in -l(\S+)")
_AUTOCONF_HEADER = re.compile(r"\S+\.h(pp)?")
# pkg-config's own words: "Package 'zlib', required by…" or "No package 'zlib' found".
_PKG_CONFIG_FAILURE = re.compile(r"^(?:No package|Package) '([^']+)'.* found$", re.MULTILINE)
# "HAVE_CUDA_TRUE='#'", by which Automake comments out what is under a false condition.
_FALSE_CONDITION = re.compile(r"^(?!am__)(\w+)_TRUE='#'$", re.MULTILINE)
# What Autoconf and Automake ask for themselves, in any project.
_NOT_THE_PROJECTS = ("minix/config.h", "AMDEP", "MAINTAINER_MODE")


class _MesonOption(msgspec.Struct):
    """An entry of intro-buildoptions.json."""

    name: str
    value: object
    section: str


def left_off_in(records: Mapping[str, str], options: Sequence[str]) -> list[LeftOff]:
    """List what a build went without, other than what its own `options` turn off.

    `records` has the text of the build system's files, by their names.
    """
    found = [
        *_from_cmake(records.get("CMakeCache.txt", "")),
        *_from_meson_log(records.get("meson-log.txt", "")),
        *_from_meson_options(records.get("intro-buildoptions.json", "[]")),
        *_from_autoconf(records.get("config.log", "")),
    ]
    chosen = {re.split("[:=]", option.removeprefix("-D"))[0] for option in options}
    by_name: dict[str, LeftOff] = {}
    for part in found:
        if not (part.reason == OPTION_IS_OFF and part.name in chosen):
            by_name.setdefault(part.name, part)
    return list(by_name.values())


def _from_cmake(cache: str) -> Iterator[LeftOff]:
    entries = _CMAKE_ENTRY.findall(cache)
    values = {name: value for name, _type, value in entries}
    found = [name.removeprefix(_CMAKE_FOUND) for name in values if name.startswith(_CMAKE_FOUND)]
    # A package that was found may have looked for more of its own parts than there are.
    of_found = tuple(f"{name.lower().removesuffix('toolkit')}_" for name in found)
    for name, kind, value in entries:
        if name.startswith(_CMAKES_OWN) or name.lower().startswith(of_found):
            continue
        if kind != "INTERNAL" and value.endswith("-NOTFOUND"):
            yield LeftOff(_CMAKE_RESULT.sub("", name), NO_PACKAGE)
        elif kind == "BOOL" and value.upper() in _CMAKE_FALSE and f"{name}-ADVANCED" not in values:
            yield LeftOff(name, OPTION_IS_OFF)
        elif name.endswith("_FOUND") and not value and f"{name[:-6]}_MODULE_NAME" in values:
            prefix = name.removesuffix("_FOUND")  # of pkg_check_modules
            yield LeftOff(values[f"{prefix}_MODULE_NAME"] or prefix, NO_PACKAGE)


def _from_meson_log(log: str) -> Iterator[LeftOff]:
    lookups = list(_MESON_LOOKUP.finditer(log))
    # A dependency is often found in a second way, such as in a subproject.
    found = {lookup["name"] for lookup in lookups if lookup["found"] == "YES"}
    for lookup in lookups:
        if lookup["found"] == "NO" and lookup["name"] not in found:
            yield LeftOff(lookup["name"], _MESON_REASONS[lookup["kind"].lower()])


def _from_meson_options(introspected: str) -> Iterator[LeftOff]:
    for option in msgspec.json.decode(introspected, type=list[_MesonOption]):
        is_off = option.value is False or option.value == "disabled"
        if option.section == "user" and is_off and ":" not in option.name:
            yield LeftOff(option.name, OPTION_IS_OFF)


def _from_autoconf(log: str) -> Iterator[LeftOff]:
    failed: dict[str, str] = {}
    passed = set()
    subject = ""
    for verb, text in _AUTOCONF_STEP.findall(log):
        if verb != "result:":
            subject = text if verb == "checking for" else ""
            continue
        library = _AUTOCONF_LIBRARY.fullmatch(subject)
        name = library[1] if library else subject
        if text != "no":
            passed.add(name)
        elif library:
            failed[name] = NO_LIBRARY
        elif _AUTOCONF_HEADER.fullmatch(subject):
            failed[name] = NO_HEADER
    failed |= dict.fromkeys(_PKG_CONFIG_FAILURE.findall(log), NO_PACKAGE)
    failed |= dict.fromkeys(_FALSE_CONDITION.findall(log), CONDITION_IS_FALSE)
    for name, reason in failed.items():
        if name not in passed and name not in _NOT_THE_PROJECTS:
            yield LeftOff(name, reason)
