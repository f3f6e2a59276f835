"""Static analysers."""

from collections.abc import Mapping

import msgspec

from pipelines.support.registry import Registry


class Analyser(msgspec.Struct, frozen=True, kw_only=True):
    """A program that reads compile commands, and prints `file:line:column: level: text [rule]`."""

    packages: Mapping[str, tuple[str, ...]]
    """For each family of distros."""
    command: str
    """Runs in the source folder. $COMMANDS is compile_commands.json, and $FILES lists its files,
    with a NUL after each. It prints `Checking FILE ...` for each, and exits with 0 whatever it
    finds."""
    gave_up: frozenset[str] = frozenset()
    """The rules that say that a file could not be analysed."""
    refuses_flag: str = "(?!)"
    """A regular expression for its complaint about a compiler's flag, which is the group."""


ANALYSERS: Registry[Analyser] = Registry(
    __name__, {"clang-tidy": "clang_tidy:CLANG_TIDY", "cppcheck": "cppcheck:CPPCHECK"}
)
