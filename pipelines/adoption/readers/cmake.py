"""The reader for CMake: CMakeLists.txt, the files that it includes, and CMakePresets.json."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from pipelines.adoption.readers.base import (
    ABOUT_TESTS,
    BuildOption,
    Declarations,
    IfStack,
    Need,
    ProjectFiles,
)
from pipelines.matrix.provisions import Choices, each_of, guesses, pkgconfig_modules, program
from pipelines.support.debug import logger

_STRING = r'"(?:\\.|[^"\\])*+"'
# "#[[ a block ]]" or "# a line". Group 1 takes strings, so that a "#" in one starts no comment.
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|#\[\[.*?\]\]|#[^\n]*", re.DOTALL)
# A command's name and its arguments, which may span lines: "if(A AND (B OR C))".
_COMMAND = re.compile(
    rf'^\s*(\w+)\s*\(((?:{_STRING}|[^()"]|\([^()]*+\))*+)\)', re.MULTILINE | re.DOTALL
)
# The arguments of option(): 'WITH_GUI "Build the GUI" OFF'.
_OPTION_ARGUMENTS = re.compile(rf"(?P<name>[\w-]+)\s+{_STRING}\s*(?P<default>\S*)")
# The arguments of set() for a cache entry: "BUILD_TESTING OFF CACHE BOOL".
_CACHE_ENTRY_ARGUMENTS = re.compile(r"(?P<name>\w+)\s+(?P<default>\w+)\s+CACHE\s+BOOL\b")
_BOOLEAN = re.compile(r"(?i)on|off|true|false")
# A custom target that runs tests, such as "check", "run_tests" or "test-unit".
_TEST_TARGET = re.compile(r"(run[_-])?(check|tests?)|test-\w+")
# "${CMAKE_CURRENT_SOURCE_DIR}/" or the like, at the start of a path.
_SOURCE_DIR_PREFIX = re.compile(r"^\$\{\w*SOURCE_DIR\}/")
# A preset for another platform or compiler than the first cell's, such as "vs2022" or "clang-dev".
_FOREIGN_PRESET = re.compile(r"(?i)win|msvc|\bvs\d|mac|osx|xcode|android|ios\b|wasm|clang")
_LIKELY_PRESET = re.compile(r"(?i)\bci\b|default|linux|test")

_FALSE_VALUES = ("", "OFF", "FALSE", "NO", "0")
_TEST_COMMANDS = ("add_test", "gtest_discover_tests", "gtest_add_tests", "catch_discover_tests")
_PART_OF_THE_TOOLCHAIN = ("threads", "pkgconfig", "openmp", "cuda", "cudatoolkit", "iconv", "intl")


class _Preset(msgspec.Struct):
    """A configure preset in CMakePresets.json."""

    name: str
    hidden: bool = False


class _PresetsFile(msgspec.Struct, rename="camel"):
    """The part of CMakePresets.json that lists the configure presets."""

    configure_presets: list[_Preset] = []


class _CMakeCommand(NamedTuple):
    """One call of a command in a CMake file."""

    file: str
    name: str
    """In lower case, since CMake ignores the case of commands."""
    argument_text: str

    @property
    def arguments(self) -> list[str]:
        """The arguments without their quotes, split at every space."""
        return self.argument_text.replace('"', "").split()


def read(files: ProjectFiles, top_folder: str) -> Declarations:
    """Return the dependencies, options, tests and presets that a CMake project declares."""
    presets_json = files.text(posixpath.join(top_folder, "CMakePresets.json"))
    declared = Declarations(presets=_presets(presets_json))
    if_stack = IfStack(declared.options)
    test_targets = []
    for command in _commands(files, top_folder, "CMakeLists.txt", seen=set()):
        if_stack.follow(command.name, command.argument_text)
        option = _option(command)
        if option:
            declared.options.append(option)
        if _adds_tests(command):
            declared.test_conditions += if_stack.conditions
        arguments = command.arguments
        if not if_stack.all_taken or not arguments:
            continue
        if command.name == "add_custom_target" and _TEST_TARGET.fullmatch(arguments[0]):
            test_targets.append(arguments[0])
        declared.needs += _needs_of_command(command, if_stack.conditions)

    declared.has_tests = _has_ctest_tests(files)
    if test_targets and not declared.has_tests:
        declared.has_tests = True
        declared.test_command = f"cmake --build . --target {' '.join(test_targets)}"
    return declared


def _commands(
    files: ProjectFiles, folder: str, file_name: str, seen: set[str]
) -> Iterator[_CMakeCommand]:
    """Yield a file's commands in order, following add_subdirectory() and include()."""
    file = posixpath.normpath(posixpath.join(folder, file_name))
    if file in seen:
        return
    seen.add(file)
    text = _STRING_OR_COMMENT.sub(r"\1", files.text(file))
    for name, argument_text in _COMMAND.findall(text):
        command = _CMakeCommand(file, name.lower(), argument_text.strip())
        yield command
        if command.name == "add_subdirectory":
            subfolder = posixpath.join(folder, _path_argument(command))
            yield from _commands(files, subfolder, file_name, seen)
        elif command.name == "include":
            modules = files.matching(rf"(^|/){re.escape(_path_argument(command))}(\.cmake)?$")
            if modules:
                yield from _commands(files, "", modules[0], seen)


def _path_argument(command: _CMakeCommand) -> str:
    """Return a command's first argument, without a leading ${..._SOURCE_DIR}/."""
    if not command.argument_text:
        return ""
    path = command.argument_text.split()[0].strip('"')
    return _SOURCE_DIR_PREFIX.sub("", path)


def _adds_tests(command: _CMakeCommand) -> bool:
    if command.name == "add_subdirectory":
        return bool(ABOUT_TESTS.search(command.argument_text))
    return command.name in _TEST_COMMANDS


def _has_ctest_tests(files: ProjectFiles) -> bool:
    """Search every CMake file, since a function in one of the project's modules may add tests."""
    all_cmake = files.joined_text(files.matching(r"CMakeLists\.txt$|\.cmake$")).lower()
    return bool(re.search(rf"(?m)^\s*({'|'.join(_TEST_COMMANDS)})\s*\(", all_cmake))


def _option(command: _CMakeCommand) -> BuildOption | None:
    """Return the option that a command declares, or None.

    The option for tests may also come from a cache entry, or from a macro of the project.
    """
    text = command.argument_text
    if command.name in ("option", "cmake_dependent_option"):
        match = _OPTION_ARGUMENTS.match(text)
        if not match:
            return None
        return _build_option(match["name"], match["default"])

    match = _CACHE_ENTRY_ARGUMENTS.match(text) or _OPTION_ARGUMENTS.search(text)
    if match and _BOOLEAN.fullmatch(match["default"]):
        option = _build_option(match["name"], match["default"])
        if option.turns_tests_on:
            return option
    return None


def _build_option(name: str, default: str) -> BuildOption:
    on_by_default = default.strip('"').upper() not in _FALSE_VALUES
    return BuildOption(name, on_by_default, f"-D{name}=ON", f"-D{name}=OFF")


def _presets(presets_json: str) -> list[str]:
    """List the configure presets that may suit gcc on Linux, the likeliest first."""
    try:
        presets = msgspec.json.decode(presets_json, type=_PresetsFile).configure_presets
    except msgspec.DecodeError as error:
        logger.debug("CMakePresets.json is missing or invalid: %r", error)
        return []
    names = []
    for preset in presets:
        if not preset.hidden and not _FOREIGN_PRESET.search(preset.name):
            names.append(preset.name)
    return sorted(names, key=lambda name: not _LIKELY_PRESET.search(name))


def _needs_of_command(command: _CMakeCommand, conditions: list[str]) -> Iterator[Need]:
    """Yield the needs of a command that has arguments. `conditions` are the `if`s around it."""
    arguments = command.arguments
    context = " ".join([command.file, *conditions])
    for choices in _looked_for(command.name, arguments):
        yield Need(
            choices,
            command.file,
            required="REQUIRED" in arguments,
            result_name=arguments[0],
            for_tests=bool(ABOUT_TESTS.search(context)),
        )


def _looked_for(command_name: str, arguments: list[str]) -> list[Choices]:
    """List each package, pkg-config module, program, library or header that a command looks for."""
    if command_name == "find_package":
        package = arguments[0]
        if package.lower() in _PART_OF_THE_TOOLCHAIN:
            return []
        return [guesses(package)]

    # The first argument is the result's variable, and those in capitals are keywords.
    names = [argument for argument in arguments[1:] if not argument.isupper()]
    if command_name in ("pkg_check_modules", "pkg_search_module"):
        modules = each_of("pkgconfig", pkgconfig_modules(" ".join(names)))
        if command_name == "pkg_search_module":
            return [modules]  # Any one of them will do.
        return [(module,) for module in modules]
    if command_name == "find_program":
        return [program(names[0]) if names else ()]
    if command_name == "find_library":
        return [each_of("library", names[:1])]
    if command_name == "find_path":
        return [each_of("header", names[:1])]
    return []
