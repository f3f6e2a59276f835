"""Packages named by what they provide, as in `pkgconfig(jansson)`, which suits every distro."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

# Debian's optional multiarch folder, such as "x86_64-linux-gnu/".
_ARCH = r"(?:\w+-linux-gnu\w*/)?"
# Regular expressions for where each kind of thing is installed: first its usual place, then less
# usual ones. "<name>" stands for the provision's name.
_PATH_PATTERNS = {
    "pkgconfig": (
        rf"usr/(?:lib/{_ARCH}|share/)pkgconfig/<name>\.pc",  # usr/share/pkgconfig/zlib.pc
        r"usr/lib/.*/<name>\.pc",
    ),
    "cmake": (
        r"usr/(?:lib|share)/.*/(?i:<name>-?config)\.cmake",  # usr/lib/cmake/fmt/fmt-config.cmake
    ),
    "header": (
        rf"usr/include/{_ARCH}<name>",  # usr/include/zlib.h
        r"usr/(?:include|lib/.*/include)/(?:.*/)?<name>",
    ),
    "library": (
        rf"(?:usr/)?lib/{_ARCH}lib<name>\.(?:so|a)",  # usr/lib/x86_64-linux-gnu/libz.so
        r"usr/lib/.*/lib<name>\.so",
    ),
    "program": (
        r"(?:usr/)?s?bin/<name>",
        # Debian installs a program that has alternatives under a longer name: mpicc.openmpi.
        r"usr/bin/(?:<name>\.[a-z]+|[a-z]+\.<name>)",
    ),
    "perl": (
        # usr/share/perl5/XML/Simple.pm
        rf"usr/(?:share/|lib/{_ARCH})perl5?(?:/[\d.]+)?/<name>\.pm",
    ),
    "python": (
        # usr/lib/python3/dist-packages/yaml/__init__.py
        r"usr/lib/python3/dist-packages/<name>(?:/__init__\.py|\.py|\.[^/]*\.so)",
    ),
    "file": ("<name>",),
}
# The same for dnf, which takes globs. It knows the other kinds by their own names.
_DNF_GLOBS = {
    "header": ("/usr/include/<name>", "/usr/include/*/<name>", "/usr/lib64/*/include/<name>"),
    "library": ("/usr/lib64/lib<name>.so", "/usr/lib64/*/lib<name>.so"),
    "program": ("/usr/bin/<name>", "/usr/sbin/<name>", "/usr/lib64/*/bin/<name>"),
    "python": (
        "/usr/lib*/python3*/site-packages/<name>/__init__.py",
        "/usr/lib*/python3*/site-packages/<name>.py",
        "/usr/lib*/python3*/site-packages/<name>.*.so",
    ),
    "file": ("/<name>",),
}
_MODULE_SEPARATORS = {"perl": "::", "python": "."}
_MODERN_PROGRAM_NAMES = {"lex": "flex", "yacc": "bison"}

# "header(sys/capability.h)".
_PROVISION = re.compile(r"(?P<kind>\w+)\((?P<name>[\w./+:@-]+)\)", re.ASCII)
# ">= 2.40" or "<3".
_VERSION_CONSTRAINT = re.compile(r"[<>!]?=\s*\S+|[<>]\s*\S+")
_PKGCONFIG_MODULE = re.compile(
    r"""
    (?<![^\s,;"'\[])    # at the start, or after a separator, a quote or a bracket
    [A-Za-z][\w.+-]*    # a name such as glib-2.0
    (?![^\s,;"'\]])     # at the end, or before a separator, a quote or a bracket
    """,
    re.VERBOSE,
)

KINDS = tuple(_PATH_PATTERNS)


class Provision(NamedTuple):
    """Something that a project needs and some package provides, such as `header(zlib.h)`."""

    kind: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read `kind(name)`. Returns None for any other text, or for an unknown kind."""
        match = _PROVISION.fullmatch(text)
        if not match or match["kind"] not in KINDS:
            return None
        return cls(match["kind"], match["name"])

    def __str__(self) -> str:
        return f"{self.kind}({self.name})"

    @property
    def on_dnf(self) -> list[str]:
        """The queries that find this provision with dnf, best first."""
        if self.kind not in _DNF_GLOBS:
            return [str(self)]
        return [glob.replace("<name>", self.in_path) for glob in _DNF_GLOBS[self.kind]]

    @property
    def in_path(self) -> str:
        """The name as it appears in a file's path: `XML/Simple` for `perl(XML::Simple)`."""
        separator = _MODULE_SEPARATORS.get(self.kind, "/")
        return self.name.replace(separator, "/").lstrip("/")

    def places(self) -> list[re.Pattern[str]]:
        """List patterns for the paths of the providing file, best first, with no leading slash."""
        name = re.escape(self.in_path)
        patterns = _PATH_PATTERNS[self.kind]
        return [re.compile(pattern.replace("<name>", name)) for pattern in patterns]


Choices = tuple[Provision, ...]
"""Provisions of which any one meets a need, best first."""


def each_of(kind: str, names: Iterable[str]) -> Choices:
    """Make a provision of one kind from each name, skipping the names that are not valid."""
    provisions = []
    for name in names:
        provision = Provision.parse(f"{kind}({name})")
        if provision:
            provisions.append(provision)
    return tuple(provisions)


def program(name: str) -> Choices:
    """Return the provision of a program, by the name that distros have today: yacc is bison."""
    basename = name.rpartition("/")[2]
    basename = re.sub(r"^python[\d.]*$", "python3", basename)
    return each_of("program", [_MODERN_PROGRAM_NAMES.get(basename, basename)])


def guesses(name: str) -> Choices:
    """List the provisions that a loose name, such as CMake's ZLIB or Python3, may stand for."""
    if name.lower().startswith("python"):
        if "Lib" in name:  # CMake's PythonLibs
            return each_of("header", ["Python.h"])
        return program("python3")
    stem = name.lower().removeprefix("lib")
    return (
        *each_of("pkgconfig", dict.fromkeys([name, stem, f"lib{stem}"])),
        *each_of("cmake", [name]),
        *program(name.lower()),
        *each_of("library", [stem]),
        *each_of("header", [f"{stem}.h"]),
    )


def macro_files(macro: str) -> Choices:
    """List the provisions that may define an autoconf macro, likeliest first.

    An .m4 file is usually named by some of its macro's words: PKG_CHECK_MODULES is in pkg.m4.
    """
    if macro.startswith(("AM_GNU_GETTEXT", "AM_ICONV")):
        return program("autopoint")
    words = macro.lower().split("_")
    stems = []
    for phrase in _consecutive_words(words):
        # Many macros have the word CHECK, but check.m4 defines only AM_PATH_CHECK.
        if phrase == ["check"] and words[-2:] != ["path", "check"]:
            continue
        for separator in ("_", "-"):
            stem = separator.join(phrase)
            # A dash between digits stands for a dot: AM_PATH_GLIB_2_0 is in glib-2.0.m4.
            stems.append(re.sub(r"(\d)-(\d)", r"\1.\2", stem))
    return each_of("file", [f"/usr/share/aclocal/{stem}.m4" for stem in dict.fromkeys(stems)])


def _consecutive_words(words: list[str]) -> Iterator[list[str]]:
    """Yield every slice of the words that is not empty, longest first."""
    for length in range(len(words), 0, -1):
        for start in range(len(words) - length + 1):
            yield words[start : start + length]


def pkgconfig_modules(text: str) -> list[str]:
    """Return the module names in a pkg-config requirement such as `glib-2.0 >= 2.40 gio-2.0`."""
    without_versions = _VERSION_CONSTRAINT.sub(" ", text)
    return _PKGCONFIG_MODULE.findall(without_versions)
