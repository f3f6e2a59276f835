"""Finds the headers, libraries and programs that a log says are missing.

Each is given in the form that `packages` in matrix.yaml takes, such as `header(zlib.h)`.
"""

import re
from collections.abc import Callable, Iterable

from pipelines.matrix.provisions import (
    Choices,
    each_of,
    guesses,
    macro_files,
    pkgconfig_modules,
    program,
)

Reader = Callable[[str], Iterable[Choices]]
"""Turns the text that a pattern captured into needs, each with the choices that would meet it."""


def _exact(kind: str) -> Reader:
    """Make a reader for the exact name of one thing of a kind, such as "header"."""
    return lambda name: [each_of(kind, [name])]


def _all_modules(text: str) -> list[Choices]:
    """Read a list of pkg-config modules, all of which are needed."""
    return [each_of("pkgconfig", [name]) for name in pkgconfig_modules(text)]


def _any_module(text: str) -> list[Choices]:
    """Read a list of pkg-config modules, any one of which would do."""
    return [each_of("pkgconfig", pkgconfig_modules(text))]


def _any_program(text: str) -> list[Choices]:
    """Read a list of programs, any one of which would do."""
    choices: Choices = ()
    for name in text.split():
        choices += program(name)
    return [choices]


def _guessed(name: str) -> list[Choices]:
    """Read a loose name, such as ZLIB, that may stand for a module, a library or a program."""
    return [guesses(name)]


def _autoconf_macro(name: str) -> list[Choices]:
    return [macro_files(name)]


def _perl_module(path: str) -> list[Choices]:
    """Read the path of a Perl module, such as XML/Parser."""
    return [each_of("perl", [path.replace("/", "::")])]


def _cmake_package(text: str) -> list[Choices]:
    """Read a CMake package and what it lacks, as in `Doxygen (missing: DOXYGEN_EXECUTABLE dot`.

    The list mixes variables and components. If it has only components, the package is installed.
    """
    package, *missing = text.replace("(missing:", "").split()
    components = [name for name in missing if name.islower() or "_" not in name]
    is_installed = missing and missing == components
    needs = [] if is_installed else _guessed(package)
    return needs + [_cmake_component(package, component) for component in components]


def _cmake_component(package: str, component: str) -> Choices:
    """List what may provide a component of a CMake package, such as Boost's filesystem."""
    if package.startswith("Python") and component.startswith("Development"):
        return each_of("header", ["Python.h"])
    choices = each_of("cmake", [f"{package}_{component}", package + component])
    if component.islower():
        choices += guesses(component)
    return choices


_header = _exact("header")
_library = _exact("library")

_NAME = r"([\w./+-]+)"
_QUOTED = rf"[\"'`\u2018]?{_NAME}[\"'\u2019]?"

# In both tables, a pattern's first group goes to its reader. Above each pattern is an example.
_ERRORS: dict[str, Reader] = {
    # fatal error: zlib.h: No such file or directory
    rf"error: {_NAME}: No such file or directory": _header,
    # fatal error: 'zlib.h' file not found
    rf"(?:error: |cannot open source file (?=\")){_QUOTED}(?: file not found|$)": _header,
    # ERROR: C header 'zlib.h' not found
    rf"ERROR: .*header {_QUOTED} not (?:found|usable)": _header,
    # ld: cannot find -lz
    rf"(?:cannot find|unable to find library) -l{_NAME}": _library,
    # ERROR: C shared or static library 'z' not found
    rf"ERROR: .*library {_QUOTED} not found": _library,
    # libz.so.1: cannot open shared object file
    r"\blib(?!cuda\.|nvidia-ml\.)([\w+-]+)\.so[\d.]*: cannot open shared object": _library,
    # No package 'zlib' found
    rf"^(?:No package|Package) {_QUOTED}(?:, required by .*, not|(?: was)? not)? found": (
        _all_modules
    ),
    # The following required packages were not found: - zlib
    r"required packages were not found:\s+((?:- .*\s*)+)": _all_modules,
    # None of the required 'lua5.4;lua' found
    r"None of the required '(.*)' found": _any_module,
    #   Could NOT find ZLIB (missing: ZLIB_LIBRARY)
    r"^ +Could NOT find ([\w./+-]+(?:\s+\(missing:[\w\s.+-]*)?)": _cmake_package,
    # Could not find a package configuration file provided by "fmt"
    rf"Could not find a package configuration file provided by\s+{_QUOTED}": _guessed,
    # ERROR: Dependency "zlib" not found
    rf"ERROR: Dependency (?:lookup for )?{_QUOTED} (?:not found|with method)": _guessed,
    # ERROR: Program 'bison byacc' not found
    r"ERROR: Program '(.*)' not found": _any_program,
    # no suitable Python interpreter found
    r"(?:ERROR: |no suitable )([Pp]ython)3? (?:not found|interpreter)": _guessed,
    # sh: 1: bison: not found
    rf"(?:^|: ){_NAME}: (?:command )?not found": _any_program,
    # make[1]: bison: No such file or directory
    rf"^(?:g?make(?:\[\d+\])?|\S*env): {_QUOTED}: No such file or directory": _any_program,
    # /usr/bin/perl: bad interpreter
    rf"{_NAME}: bad interpreter": _any_program,
    # could not find git for clone of googletest-populate
    rf"could not find {_NAME} for (?:clone|checkout) of": _any_program,
    # Can't exec "aclocal"
    rf"Can't exec {_QUOTED}": _any_program,
    # 'makeinfo' is missing on your system
    rf"{_QUOTED} is missing on your system": _any_program,
    # /usr/share/dict/words: No such file or directory
    r"(/usr/share/[\w./+-]+)\W*(?:does not exist|No such file|not found)": _exact("file"),
    # Please install the hwloc package (this and the next two come from projects' own scripts)
    rf"(?:\bNo|[Ii]nstall(?: the)?) {_QUOTED} (?:found|package|library|first)": _guessed,
    # configure: error: hwloc library is required
    rf"(?i)error: {_QUOTED}(?: library| headers?)? (?:is |was )?(?:required|missing|not f)": (
        _guessed
    ),
    # libtool is not installed
    rf"{_QUOTED} is not installed": _guessed,
    # possibly undefined macro: AX_PTHREAD
    r"undefined (?:or overquoted )?macro: (?!A[CS]_)(\w+)": _autoconf_macro,
    # ./configure: line 42: `PKG_CHECK_MODULES(ZLIB, zlib)'
    r"^\S*configure: line \d+: `?\s*([A-Z]+_[A-Z\d_]+)[(:]": _autoconf_macro,
    # No module named 'yaml'
    r"No module named '(\w+)": _exact("python"),
    # python3 is missing modules: yaml
    r"is missing modules: (\w+)": _exact("python"),
    # Can't locate XML/Parser.pm in @INC
    r"Can't locate (\S+)\.pm in @INC": _perl_module,
}
_FAILED_PROBES: dict[str, Reader] = {
    # checking for zlib.h... no
    rf"^checking for {_NAME}(?<=\.h)\.\.\. no$": _header,
    # checking for inflate in -lz... no
    rf"^checking for \S+ in -l{_NAME}\.\.\. no$": _library,
    # checking for zlib >= 1.2... no
    rf"^checking for {_NAME}(?<!\.h)(?: [<>=].*)?\.\.\. no$": _guessed,
    # Run-time dependency zlib found: NO
    rf"^(?:\w+-time dependency|Dependency|Library) {_NAME} found: NO": _guessed,
    # Program bison found: NO
    r"^Program (.*) found: NO": _any_program,
    # -- Could NOT find ZLIB
    rf"^-- Could NOT find {_NAME}": _guessed,
    # --   No package 'zlib' found
    rf"^-- +(?:No package|Package) {_QUOTED}.* found": _all_modules,
}


def missing_in(log: str) -> list[Choices]:
    """List what the errors in a log say is missing, in the order of the log."""
    return _needs_in(log, _ERRORS)


def probed_in_vain(log: str) -> list[Choices]:
    """List what configure looked for and did not find, last first. Most of it is optional."""
    return _needs_in(log, _FAILED_PROBES)[::-1]


def _needs_in(log: str, readers: dict[str, Reader]) -> list[Choices]:
    """List the needs that a table of patterns finds in a log, each once, in the log's order."""
    needs_by_offset = []
    for pattern, read in readers.items():
        for match in re.finditer(pattern, log, re.MULTILINE):
            if match[1].endswith("-NOTFOUND"):  # CMake's value for a variable it could not fill.
                continue
            needs_by_offset += [(match.start(), choices) for choices in read(match[1]) if choices]
    return list(dict.fromkeys(choices for _, choices in sorted(needs_by_offset)))
