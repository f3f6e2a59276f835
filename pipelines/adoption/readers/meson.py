"""The reader for Meson: meson.build, the folders that it enters, and its options file."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from pipelines.adoption.readers.base import (
    ABOUT_TESTS,
    BuildOption,
    Declarations,
    IfStack,
    Need,
    ProjectFiles,
)
from pipelines.matrix.provisions import Choices, each_of, guesses, program

# A call's parentheses, with up to two more levels inside. The group is the arguments.
_ARGUMENTS = r"\(((?:'[^'\n]*'|[^()]|\((?:[^()]|\([^()]*+\))*+\))*+)\)"
# "# a comment". Group 1 takes strings, so that a "#" in one starts no comment.
_STRING_OR_COMMENT = re.compile(r"('[^'\n]*')|#[^\n]*")
# Either "if condition" and its kin, or a call such as "udev = cc.find_library('udev')".
# The groups are the keyword, the condition, the variable, the function and the arguments.
_STATEMENT = re.compile(
    r"^[ \t]*(if|elif|else|endif)\b(.*)|(?:(\w+) *\+?= *(?:\w+\.)?)?"
    rf"\b(dependency|find_program|find_library|find_installation|subdir|test) *{_ARGUMENTS}",
    re.MULTILINE,
)
_OPTION_CALL = re.compile(rf"\boption *{_ARGUMENTS}")
# Two of option()'s keyword arguments: "type: 'feature'" and "value: false".
_TYPE_OR_VALUE = re.compile(r"\b(type|value)\s*:\s*'?(\w+)")
# "required: get_option('gui')" or "required: false".
_REQUIRED_ARGUMENT = re.compile(
    r"\brequired\s*:\s*(?:get_option\('(?P<option>[\w-]+)'\)|(?P<literal>\w+))"
)

_OPTIONS_FILES = ("meson_options.txt", "meson.options")
_PART_OF_THE_TOOLCHAIN = ("threads", "openmp", "cuda", "dl", "iconv", "intl")


class _OptionValues(NamedTuple):
    """The values that one type of Meson option takes."""

    on: str
    off: str
    default: str


_ON_OFF_TYPES = {
    "boolean": _OptionValues(on="true", off="false", default="true"),
    "feature": _OptionValues(on="enabled", off="disabled", default="auto"),
}


class _MesonCall(NamedTuple):
    """One call in a meson.build, of a function that finds a dependency or leads to tests."""

    file: str
    variable: str
    """The variable that takes the result, or ""."""
    function: str
    argument_text: str


def read(files: ProjectFiles, top_folder: str) -> Declarations:
    """Return the dependencies, options and tests that a Meson project declares."""
    options, enabled_options = _options(files, top_folder)
    declared = Declarations(options=options)
    if_stack = IfStack(options)
    for call in _calls(files, top_folder, if_stack, seen=set()):
        if call.function == "test":
            declared.has_tests = True
            declared.test_conditions += if_stack.conditions
        elif call.function == "subdir" and ABOUT_TESTS.search(call.argument_text):
            declared.test_conditions += if_stack.conditions
        choices = _looked_for(call)
        if if_stack.all_taken and choices and not _is_project_script(files, call.file, choices):
            declared.needs.append(_need(call, choices, if_stack.conditions, enabled_options))
    return declared


def _options(files: ProjectFiles, top_folder: str) -> tuple[list[BuildOption], set[str]]:
    """Return the on/off options, and the names of those whose default is "true" or "enabled".

    An "auto" feature is on by default too, but does not make its dependency required.
    """
    paths = [posixpath.join(top_folder, name) for name in _OPTIONS_FILES]
    text = _STRING_OR_COMMENT.sub(r"\1", files.joined_text(paths))
    options = []
    enabled_options = set()
    for argument_text in _OPTION_CALL.findall(text):
        name = _positional_strings(argument_text)[0]
        keywords = dict(_TYPE_OR_VALUE.findall(argument_text))
        values = _ON_OFF_TYPES.get(keywords.get("type", ""))
        if not name or not values:
            continue
        default = keywords.get("value", values.default)
        option = BuildOption(
            name,
            on_by_default=default != values.off,
            on_argument=f"-D{name}={values.on}",
            off_argument=f"-D{name}={values.off}",
        )
        options.append(option)
        if default == values.on:
            enabled_options.add(name)
    return options, enabled_options


def _calls(
    files: ProjectFiles, folder: str, if_stack: IfStack, seen: set[str]
) -> Iterator[_MesonCall]:
    """Yield the calls in a folder's meson.build, following subdir(). Keep `if_stack` current."""
    file = posixpath.normpath(posixpath.join(folder, "meson.build"))
    if file in seen:
        return
    seen.add(file)
    text = _STRING_OR_COMMENT.sub(r"\1", files.text(file))
    for keyword, condition, variable, function, argument_text in _STATEMENT.findall(text):
        if keyword:
            if_stack.follow(keyword, condition)
            continue
        yield _MesonCall(file, variable, function, argument_text)
        if function == "subdir":
            subfolder = posixpath.join(folder, _positional_strings(argument_text)[0])
            yield from _calls(files, subfolder, if_stack, seen)


def _positional_strings(argument_text: str) -> list[str]:
    """List the string literals before a call's first keyword argument, or [""] if it has none."""
    positional = re.split(r"\b\w+\s*:\s", argument_text)[0]
    return re.findall(r"'([^']*)'", positional) or [""]


def _looked_for(call: _MesonCall) -> Choices:
    """Return the things that would each satisfy a call. It is empty if the call needs none."""
    names = _positional_strings(call.argument_text)
    choices: Choices = ()
    if call.function == "dependency":
        if names[0] and names[0] not in _PART_OF_THE_TOOLCHAIN:
            for name in names:
                choices += tuple(guess for guess in guesses(name) if guess.kind != "program")
    elif call.function == "find_program":
        for name in names:
            if "." not in name:  # A name such as gen.py is a script of the project.
                choices += program(name)
    elif call.function == "find_installation":
        choices = program("python3")
    elif call.function == "find_library":
        choices = each_of("library", names[:1])
    return choices


def _need(
    call: _MesonCall, choices: Choices, conditions: list[str], enabled_options: set[str]
) -> Need:
    """Return a call's need, judged by its `required:` and by the `if` conditions around it."""
    context = [call.file, *conditions]
    required = True
    argument = _REQUIRED_ARGUMENT.search(call.argument_text)
    if argument:
        required = argument["option"] in enabled_options or argument["literal"] == "true"
        context.append(argument[0])
    for_tests = bool(ABOUT_TESTS.search(" ".join(context)))
    return Need(choices, call.file, required, call.variable, for_tests)


def _is_project_script(files: ProjectFiles, build_file: str, choices: Choices) -> bool:
    """Return whether a program is one of the project's scripts, which find_program also finds."""
    best = choices[0]
    if best.kind != "program":
        return False
    folder = posixpath.dirname(build_file)
    return bool(files.matching(rf"^{re.escape(folder)}(.*/)?{re.escape(best.name)}$"))
