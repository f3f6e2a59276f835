"""The static analysers that a job can name under `analyse`."""

from collections.abc import Mapping

import msgspec

from pipelines.support.registry import Registry


class Analyser(msgspec.Struct, frozen=True, kw_only=True):
    """A program that reads compile commands, and prints `file:line:column: level: text [rule]`."""

    packages: Mapping[str, tuple[str, ...]]
    """The packages that install the analyser, for each family of distros."""
    command: str
    """The bash script that runs the analyser, in the source folder.

    $COMMANDS is the path of compile_commands.json. The file $FILES lists the files to analyse, with
    a NUL after each. The script prints `Checking FILE ...` for each, and exits with 0 whatever it
    finds.
    """
    gave_up: frozenset[str] = frozenset()
    """The rules that say that a file could not be analysed."""
    refuses_flag: str = "(?!)"
    """A regular expression for the analyser's complaint about a compiler's flag.

    Its group is the flag. The default matches nothing.
    """


ANALYSERS: Registry[Analyser] = Registry(
    __name__, {"clang-tidy": "clang_tidy:CLANG_TIDY", "cppcheck": "cppcheck:CPPCHECK"}
)
