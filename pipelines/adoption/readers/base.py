"""What all readers share: the project's files as input, and `Declarations` as output."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pipelines.matrix.provisions import Choices
from pipelines.project.source_files import list_files
from pipelines.support.text import decode_text

# Matches "tests/" and "BUILD_TESTING", but not "latest".
ABOUT_TESTS = re.compile(r"(?i)(?<!la)test")
# A folder that a plain build on Linux seldom enters, such as "docs/" or "src/third_party/".
SELDOM_BUILT_FOLDER = re.compile(
    r"(?i)(^|/)(contrib|docs?|documentation|examples?|samples?|demos?|fuzz\w*|bench\w*|extern\w*"
    r"|(third|3rd).?party|vendor|subprojects|debian|ci|win\w*|msvc|android|macos\w*|\.\w+)/"
)
# The name of an option that builds the tests, such as "FOO_BUILD_TESTS" or "unit-tests".
_TEST_OPTION_NAME = re.compile(
    r"(?i)([a-z\d]+[_-])*?((build|enable|with)[_-])(unit[_-]?)?test(s|ing|suite)?"
    r"|([a-z\d]+_)?(unit[_-]?)?test(s|ing|suite)?"
)
# A condition for another platform or a special build, such as "WIN32" or "CMAKE_CROSSCOMPILING".
_NOT_A_PLAIN_LINUX_BUILD = re.compile(
    r"(?i)win(32|dows|ce)|msvc|mingw|cygwin|apple|darwin|android|bsd|emscripten|sunos|haiku"
    r"|cross|fuzz|coverage"
)
_READS_VARIABLES = r"\.(c|cc|cpp|cu|h|hpp|py|cmake|mk|ac)$|CMakeLists\.txt$|[Mm]akefile$"
# '"MODE"', "$ENV{MODE}", "AC_ARG_VAR([MODE]", or in a makefile "MODE ?=" or "ifdef MODE"
_VARIABLE_READ = re.compile(
    r'"([A-Z_][A-Z\d_]*)"|\bENV\{(\w+)|AC_ARG_VAR\(\[?(\w+)|^(\w+) *\?=|^ifn?def +(\w+)',
    re.MULTILINE,
)


def library_stem(name: str) -> str:
    """Strip "lib", a version and "-dev": libyaml-dev, yaml-0.2.5 and libyaml all give "yaml"."""
    return re.sub(r"^lib|(-?[\d.]+)?(-dev)?$", "", name.lower())


class ProjectFiles:
    """A project's files, which readers search by path and read as text.

    Paths are relative to `folder`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths = [path for path in list_files(folder) if (folder / path).is_file()]
        self._path_set = set(self.paths)
        # A header may be made from a template: config.h.in, json.h.cmakein.
        self._header_names = {
            re.sub(r"(\.h\w*)\..*", r"\1", posixpath.basename(path)) for path in self.paths
        }

    def has_file(self, path: str) -> bool:
        return path in self._path_set

    def has(self, path: str) -> bool:
        """Return whether a path is that of a file or a folder. "" is the top folder."""
        return not path or self.has_file(path) or path in self._folders

    @cached_property
    def _folders(self) -> set[str]:
        return {str(folder) for path in self.paths for folder in PurePosixPath(path).parents}

    def is_in_submodule(self, path: str) -> bool:
        return path.startswith(self._submodules)

    @cached_property
    def _submodules(self) -> tuple[str, ...]:
        folders = self._folders - {"."}
        return tuple(f"{name}/" for name in folders if (self.folder / name / ".git").exists())

    @cached_property
    def variables_read(self) -> set[str]:
        """The names of the environment variables that the code or the build files ask for."""
        text = self.joined_text(self.matching(_READS_VARIABLES))
        return {"".join(groups) for groups in _VARIABLE_READ.findall(text)}

    def has_header(self, header: str) -> bool:
        """Return whether `#include <header>` names one of the project's own headers.

        The folder counts: a project's err.h is <err.h> and <project/err.h>, not <openssl/err.h>.
        """
        folder, name = posixpath.split(header)
        if name not in self._header_names:
            return False
        if library_stem(folder) == library_stem(self.folder.name):
            return True
        return bool(self.matching(re.escape(folder)))

    def matching(self, pattern: str) -> list[str]:
        """List the paths that contain a match of a regular expression."""
        return [path for path in self.paths if re.search(pattern, path)]

    def text(self, path: str) -> str:
        """Return a file's text with Unix line ends, or "" if the project has no such file."""
        if path not in self._path_set:
            return ""
        data = (self.folder / path).read_bytes()
        return decode_text(data).replace("\r\n", "\n")

    def joined_text(self, paths: Iterable[str]) -> str:
        """Return the text of several files as one string, to search them all at once."""
        return "\n".join(self.text(path) for path in paths)


class Need(NamedTuple):
    """A dependency that one of the project's files asks for, such as a library or a program."""

    choices: Choices
    """The things that would each meet the need, best first."""
    file: str
    required: bool = True
    result_name: str = ""
    """The name by which the build files ask whether it was found: "cmocka" for cmocka_FOUND."""
    for_tests: bool = False


class BuildOption(NamedTuple):
    """An on/off option of the project's build, with the configure arguments that set it."""

    name: str
    on_by_default: bool
    on_argument: str
    off_argument: str

    @property
    def turns_tests_on(self) -> bool:
        """Whether the tests are built only when this option is turned on."""
        return not self.on_by_default and bool(_TEST_OPTION_NAME.fullmatch(self.name))


@dataclass
class Declarations:
    """What a build system's files declare, on Linux, with the default options and the tests on."""

    needs: list[Need] = field(default_factory=list)
    options: list[BuildOption] = field(default_factory=list)
    has_tests: bool = False
    test_command: str | None = None
    """The command that runs the tests, if the build system's usual command would not."""
    presets: list[str] = field(default_factory=list)
    """The names of CMake's configure presets, with the likeliest to work first."""
    test_conditions: list[str] = field(default_factory=list)
    """The text of each condition that decides whether some test is built."""

    def essential_needs(self) -> list[Need]:
        """List the needs without which the build would fail, or some test would be left out."""
        conditions = " ".join(self.test_conditions).lower()

        def is_in_a_test_condition(need: Need) -> bool:
            if not need.result_name:
                return False
            return bool(re.search(rf"(\b|_){re.escape(need.result_name.lower())}", conditions))

        essential = []
        for need in self.needs:
            if need.required or need.for_tests or is_in_a_test_condition(need):
                essential.append(need)
        return essential


class _IfBranch(NamedTuple):
    """The branch of an `if` block that a reader is in."""

    condition: str
    is_taken: bool
    follows_taken_branch: bool


class IfStack:
    """The `if` blocks around the statement being read, in a CMake or Meson file.

    A reader passes each statement to `follow`. `all_taken` then tells whether a build on Linux,
    with the default options and the tests on, would reach that statement. A condition counts as
    true unless it plainly is not.
    """

    def __init__(self, options: list[BuildOption]) -> None:
        # Not a copy: the CMake reader appends options to this list as it meets them.
        self._options = options
        self._branches: list[_IfBranch] = []

    @property
    def conditions(self) -> list[str]:
        """The conditions of the open blocks, outermost first."""
        return [branch.condition for branch in self._branches]

    @property
    def all_taken(self) -> bool:
        return all(branch.is_taken for branch in self._branches)

    def follow(self, keyword: str, condition: str) -> None:
        """Update the stack for if, elif, elseif, else or endif. Ignore any other keyword."""
        is_settled = False
        if keyword in ("elif", "elseif", "else", "endif") and self._branches:
            previous = self._branches.pop()
            is_settled = previous.is_taken or previous.follows_taken_branch
            if keyword == "else":
                self._branches.append(_IfBranch(previous.condition, not is_settled, is_settled))
        if keyword in ("if", "elif", "elseif"):
            is_taken = not is_settled and self._may_be_true(condition)
            self._branches.append(_IfBranch(condition, is_taken, is_settled))

    def _may_be_true(self, condition: str) -> bool:
        """Evaluate a condition as an `or` of `and`s, without regard to parentheses."""
        options_off = set()
        for option in self._options:
            if not option.on_by_default and not option.turns_tests_on:
                options_off.add(option.name.lower())

        for alternative in re.split(r"\bor\b", condition.lower()):
            terms = re.split(r"\band\b", alternative)
            if not any(_is_plainly_false(term, options_off) for term in terms):
                return True
        return False


def _is_plainly_false(term: str, options_off: set[str]) -> bool:
    """Return whether a term of a condition asks for another platform, or an option that is off."""
    names = set(re.findall(r"[\w-]+", term))
    is_negated = "not" in names or "!=" in term or "disabled" in names
    if is_negated:
        return False
    return bool(_NOT_A_PLAIN_LINUX_BUILD.search(term) or names & options_off)
