"""configure.ac and the Makefile.am files."""

import posixpath
import re
from collections.abc import Iterator

from pipelines.adoption.readers.base import ABOUT_TESTS, Declarations, Need, Option, Sources
from pipelines.matrix.provisions import Choices, each_of, macro_files, pkgconfig_modules, program

_MACRO = re.compile(r"(?<![\w$\"{#-])([A-Z]+_[A-Z\d_]+)(?=\(|[ \t]*$)", re.MULTILINE)
_COMES_WITH_AUTOTOOLS = re.compile(r"(A[CSHUT]|LT|PKG)_|AM_(?!PATH_|GNU_GETTEXT|ICONV|GLIB)")
_PROGRAMS = {
    "AC_PROG_LEX": ["flex"],
    "AM_PROG_LEX": ["flex"],
    "AC_PROG_YACC": ["bison"],
    "AM_PATH_PYTHON": ["python3"],
    "AM_GNU_GETTEXT": ["autopoint", "msgfmt"],
}
_TESTS = r"(?m)^\s*(TESTS\s*\+?=|(check|check-local)\s*:)"


def read(sources: Sources, top: str) -> Declarations:
    file = posixpath.join(top, "configure.ac")
    file = file if file in sources.names else posixpath.join(top, "configure.in")
    text = re.sub(r"(?m)(^\s*#|\bdnl\b).*", "", sources.text(file))
    macros = sources.text_of(sources.matching(r"(?<!aclocal)\.m4$")) + text
    own = set(re.findall(r"(?:DEFUN\w*|m4_def(?:ine|un)|m4_ifdef)\(\s*\[?(\w+)", macros))
    # A Makefile.in that automake wrote has a check rule, with or without tests.
    makefiles = set(sources.matching(r"(\.am|(^|/)Makefile\.in)$"))
    makefiles -= {f"{name[:-2]}in" for name in makefiles if name.endswith(".am")}
    found = Declarations(has_tests=bool(re.search(_TESTS, sources.text_of(makefiles))))
    for verb, name in dict.fromkeys(re.findall(r"HELP_STRING\(\[?--(en|dis)able-([\w-]+)", macros)):
        found.options.append(Option(name, verb == "dis", f"--enable-{name}", f"--disable-{name}"))
    guards = _conditionals_of_tests(sources)
    for match in _MACRO.finditer(text):
        macro = match[1]
        arguments, end = _arguments(text, match.end())
        if macro == "AM_CONDITIONAL" and arguments[0] in guards:
            found.test_conditions += arguments
        is_nested = text[match.start() - 1 : match.start()] not in ("", "\n")
        if not (macro in own or macro in _PROGRAMS or _COMES_WITH_AUTOTOOLS.match(macro)):
            if arguments[0] or not is_nested:
                found.needs.append(Need(macro_files(macro), file))
            continue
        call = text[match.start() : end]
        for_tests = bool(ABOUT_TESTS.search(re.sub(r"\btest\b", "", call)))
        required = not is_nested and _is_required(macro, arguments, text[end : end + 200])
        found.needs += [
            Need(choices, file, required, choices[0].name.partition(".")[0], for_tests)
            for choices in filter(None, _needs(macro, arguments))
        ]
    return found


def _arguments(text: str, start: int) -> tuple[list[str], int]:
    """Read the arguments that begin at `start`, padded with empty ones, and find their end."""
    arguments = [""]
    depth = 0
    end = start
    for end in range(start, len(text) if text[start : start + 1] == "(" else start):
        depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(text[end], 0)
        if not depth:
            break
        if depth == 1 and text[end] == ",":
            arguments.append("")
        elif end > start:
            arguments[-1] += text[end]
    return [each.strip("[] \t\n\\") for each in [*arguments, *[""] * 4]], end


def _needs(macro: str, arguments: list[str]) -> Iterator[Choices]:
    first = arguments[0].split()
    second = arguments[1].split()
    yield from map(program, _PROGRAMS.get(macro, ()))
    if macro == "PKG_CHECK_MODULES":
        yield from (each_of("pkgconfig", [name]) for name in pkgconfig_modules(arguments[1]))
    elif macro in ("AC_CHECK_HEADER", "AC_CHECK_HEADERS"):
        yield from (each_of("header", [name]) for name in first)
    elif macro in ("AC_CHECK_LIB", "AC_SEARCH_LIBS"):
        yield each_of("library", first if macro == "AC_CHECK_LIB" else second)
    elif re.fullmatch(r"AC_(CHECK|PATH)_(PROG|TOOL)S?", macro):
        yield tuple(each for name in second for each in program(name))


def _is_required(macro: str, arguments: list[str], after: str) -> bool:
    stops = re.compile("AC_MSG_(ERROR|FAILURE)")
    if macro == "PKG_CHECK_MODULES" and not arguments[3]:
        return True
    if "_PROG" in macro and arguments[1]:  # the next lines say whether it is
        return bool(
            re.match(rf"\W*\w+.*\${{?{re.escape(arguments[0])}\b.*\n?.*{stops.pattern}", after)
        )
    return macro in _PROGRAMS or bool(stops.search("".join(arguments)))


def _conditionals_of_tests(sources: Sources) -> set[str]:
    guards: set[str] = set()
    for name in sources.matching(r"\.am$"):
        around: list[str] = []
        for line in sources.text(name).splitlines():
            if line.startswith("if "):
                around.append(line.split()[-1])
            elif line.startswith("endif"):
                around = around[:-1]
            elif re.match(r"\s*(\w*TESTS|check_\w+|\w*DIRS?\s*\+?=.*test)", line):
                guards.update(around)
    return guards
