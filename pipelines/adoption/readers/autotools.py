"""The reader for Autotools: configure.ac, its m4 macros, and the Makefile.am files."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from pipelines.adoption.readers.base import (
    ABOUT_TESTS,
    BuildOption,
    Declarations,
    Need,
    ProjectFiles,
)
from pipelines.matrix.provisions import Choices, each_of, macro_files, pkgconfig_modules, program

# A line that starts with "#", or the rest of a line from "dnl".
_COMMENT = re.compile(r"(?m)(^\s*#|\bdnl\b).*")
# A macro's name, before "(" or at the end of a line: "AC_PROG_CC", but not "$MY_FLAGS".
_MACRO_CALL = re.compile(r"(?<![\w$\"{#-])([A-Z]+_[A-Z\d_]+)(?=\(|[ \t]*$)", re.MULTILINE)
# A macro that the project defines, or can do without: "AC_DEFUN([MY_CHECK]", "m4_ifdef([AM_X]".
_MACRO_DEFINITION = re.compile(r"(?:DEFUN\w*|m4_def(?:ine|un)|m4_ifdef)\(\s*\[?(\w+)")
# A macro that needs no further package: "AC_INIT" or "LT_INIT", but not "AM_PATH_GLIB".
_STANDARD_MACRO = re.compile(r"(A[CSHUT]|LT|PKG)_|AM_(?!PATH_|GNU_GETTEXT|ICONV|GLIB)")
# A macro that looks for programs, such as "AC_CHECK_PROG" or "AC_PATH_TOOL".
_PROGRAM_CHECK = re.compile(r"AC_(CHECK|PATH)_(PROG|TOOL)S?")
# The help of an option: "AS_HELP_STRING([--enable-tests]".
_OPTION_HELP = re.compile(r"HELP_STRING\(\[?--(enable|disable)-([\w-]+)")
# A line of a makefile that runs tests: "TESTS += a" or "check-local:".
_TEST_RULE = re.compile(r"(?m)^\s*(TESTS\s*\+?=|(check|check-local)\s*:)")
# A line of Makefile.am that adds tests: "TESTS = a", "check_PROGRAMS = a" or "SUBDIRS += tests".
_ADDS_TESTS = re.compile(r"\s*(\w*TESTS|check_\w+|\w*DIRS?\s*\+?=.*test)")
_FATAL_ERROR = "AC_MSG_(ERROR|FAILURE)"

_PROGRAMS_OF_MACRO = {
    "AC_PROG_LEX": ["flex"],
    "AM_PROG_LEX": ["flex"],
    "AC_PROG_YACC": ["bison"],
    "AM_PATH_PYTHON": ["python3"],
    "AM_GNU_GETTEXT": ["autopoint", "msgfmt"],
}
# Empty arguments that are added to each call, so that one which was left out can be indexed.
_ARGUMENT_PADDING = ("", "", "", "")
# How many characters after a call are searched for a test of its result.
_LOOKAHEAD = 200


class _MacroCall(NamedTuple):
    """One call of an m4 macro in configure.ac."""

    name: str
    arguments: list[str]
    """Without their quotes, and padded with empty strings."""
    text: str
    following_text: str
    is_nested: bool
    """Whether the call does not start its line, and so is probably under some condition."""


def read(files: ProjectFiles, top_folder: str) -> Declarations:
    """Return the dependencies, options and tests that an Autotools project declares."""
    configure_ac = posixpath.join(top_folder, "configure.ac")
    if configure_ac not in files.paths:
        configure_ac = posixpath.join(top_folder, "configure.in")
    configure_text = _COMMENT.sub("", files.text(configure_ac))
    all_m4 = files.joined_text(files.matching(r"(?<!aclocal)\.m4$")) + configure_text
    project_macros = set(_MACRO_DEFINITION.findall(all_m4))
    test_conditionals = _conditionals_around_tests(files)

    declared = Declarations(options=_options(all_m4), has_tests=_has_tests(files))
    for call in _macro_calls(configure_text):
        if call.name == "AM_CONDITIONAL" and call.arguments[0] in test_conditionals:
            declared.test_conditions += call.arguments
        is_defined = (
            call.name in project_macros
            or call.name in _PROGRAMS_OF_MACRO
            or _STANDARD_MACRO.match(call.name)
        )
        if is_defined:
            declared.needs += _needs_of_call(call, configure_ac)
        elif call.arguments[0] or not call.is_nested:
            # Some package must define the macro. A bare, nested name may be no macro at all.
            declared.needs.append(Need(macro_files(call.name), configure_ac))
    for file in files.matching(r"(?<!aclocal)\.m4$"):
        declared.needs += _needs_of_own_macros(files, file)
    return declared


def _needs_of_own_macros(files: ProjectFiles, file: str) -> Iterator[Need]:
    """Yield the libraries that an .m4 file looks for. Its macros may never be called."""
    for call in _macro_calls(_COMMENT.sub("", files.text(file))):
        for choices in _looked_for(call):
            if choices and choices[0].kind != "program":
                yield Need(choices, file, required=False)


def _has_tests(files: ProjectFiles) -> bool:
    makefiles = set(files.matching(r"(\.am|\.mk|\.mak|(\.mk|\.mak|[Mm]akefile[^/]*)\.in)$"))
    # A Makefile.in that automake wrote has a check rule, with or without tests.
    generated = {path.removesuffix(".am") + ".in" for path in makefiles if path.endswith(".am")}
    return bool(_TEST_RULE.search(files.joined_text(makefiles - generated)))


def _options(m4_text: str) -> list[BuildOption]:
    """List the --enable options. One whose help shows --disable is on by default."""
    options = []
    for verb, name in dict.fromkeys(_OPTION_HELP.findall(m4_text)):
        option = BuildOption(
            name,
            on_by_default=verb == "disable",
            on_argument=f"--enable-{name}",
            off_argument=f"--disable-{name}",
        )
        options.append(option)
    return options


def _macro_calls(text: str) -> Iterator[_MacroCall]:
    """Yield every call of a macro, including those in the arguments of another."""
    for match in _MACRO_CALL.finditer(text):
        start = match.start()
        arguments, end = _parse_arguments(text, match.end())
        yield _MacroCall(
            name=match[1],
            arguments=[*arguments, *_ARGUMENT_PADDING],
            text=text[start:end],
            following_text=text[end : end + _LOOKAHEAD],
            is_nested=start > 0 and text[start - 1] != "\n",
        )


def _parse_arguments(text: str, start: int) -> tuple[list[str], int]:
    """Return the arguments whose "(" is at `start`, and the index of their ")".

    A call without parentheses has one empty argument, and ends at `start`.
    """
    if not text.startswith("(", start):
        return [""], start
    arguments = [""]
    depth = 1
    end = start
    for end in range(start + 1, len(text)):
        character = text[end]
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        if depth == 0:
            break
        if depth == 1 and character == ",":
            arguments.append("")
        else:
            arguments[-1] += character
    return [argument.strip("[] \t\n\\") for argument in arguments], end


def _needs_of_call(call: _MacroCall, file: str) -> Iterator[Need]:
    # The word "test" alone is the shell's command.
    for_tests = bool(ABOUT_TESTS.search(re.sub(r"\btest\b", "", call.text)))
    required = not call.is_nested and _is_required(call)
    for choices in _looked_for(call):
        if choices:
            result_name = choices[0].name.partition(".")[0]
            yield Need(choices, file, required, result_name, for_tests)


def _looked_for(call: _MacroCall) -> Iterator[Choices]:
    """Yield each program, pkg-config module, header or library that a call looks for."""
    first, second = call.arguments[:2]
    if call.name in _PROGRAMS_OF_MACRO:
        for name in _PROGRAMS_OF_MACRO[call.name]:
            yield program(name)
    elif call.name == "PKG_CHECK_MODULES":
        for module in pkgconfig_modules(second):
            yield each_of("pkgconfig", [module])
    elif call.name in ("AC_CHECK_HEADER", "AC_CHECK_HEADERS"):
        for header in first.split():
            yield each_of("header", [header])
    elif call.name == "AC_CHECK_LIB":
        yield each_of("library", first.split())
    elif call.name == "AC_SEARCH_LIBS":
        yield each_of("library", second.split())
    elif _PROGRAM_CHECK.fullmatch(call.name):
        alternatives: Choices = ()
        for name in second.split():
            alternatives += program(name)
        yield alternatives


def _is_required(call: _MacroCall) -> bool:
    """Return whether configure stops when a call does not find what it looks for."""
    if call.name == "PKG_CHECK_MODULES":
        action_if_not_found = call.arguments[3]
        if not action_if_not_found:
            return True  # The default action is to stop.
    variable, programs = call.arguments[:2]
    if "_PROG" in call.name and programs:
        # Such a macro only sets a variable, so look for: if test -z "$VAR"; then AC_MSG_ERROR
        test_then_error = rf"\W*\w+.*\${{?{re.escape(variable)}\b.*\n?.*{_FATAL_ERROR}"
        return bool(re.match(test_then_error, call.following_text))
    if call.name in _PROGRAMS_OF_MACRO:
        return True
    return bool(re.search(_FATAL_ERROR, "".join(call.arguments)))


def _conditionals_around_tests(files: ProjectFiles) -> set[str]:
    """Return the names of the Automake conditionals under which some test is added."""
    conditionals: set[str] = set()
    for path in files.matching(r"\.am$"):
        open_conditionals: list[str] = []
        for line in files.text(path).splitlines():
            if line.startswith("if "):
                open_conditionals.append(line.split()[-1])
            elif line.startswith("endif"):
                open_conditionals = open_conditionals[:-1]
            elif _ADDS_TESTS.match(line):
                conditionals.update(open_conditionals)
    return conditionals
