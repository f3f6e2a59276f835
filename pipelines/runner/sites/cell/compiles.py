"""The calls of the compiler that a run made, and compile_commands.json."""

import itertools
import posixpath
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import msgspec

from pipelines.runner.sites.cell.protocol import CompilerCall
from pipelines.support.text import encodable

SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cppm", ".cu")

# Each takes a folder of headers, but for -include, which takes one header.
_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include")
# The argument after one of these is not compiled, whatever its name ends with.
_FLAGS_BEFORE_OTHER_FILES = ("-o", "-include", "-MT", "-MQ")
_FLAGS_BEFORE_OUTPUTS = ("-o", "-MF", "-MT", "-MQ")


class CompileCommand(msgspec.Struct, frozen=True, kw_only=True):
    """An entry of compile_commands.json."""

    directory: str
    file: str
    arguments: list[str]

    @property
    def output(self) -> str:
        """The path of the object or the program."""
        for flag, value in itertools.pairwise(self.arguments):
            if flag == "-o":
                return self._absolute(value)
        return self._absolute(f"{PurePosixPath(self.file).stem}.o")

    @property
    def is_nvcc(self) -> bool:
        """Whether the compiler is nvcc."""
        return self.arguments[0].endswith("nvcc")

    @property
    def without_outputs(self) -> list[str]:
        """The arguments that bear on preprocessing: not the outputs, nor the linker's."""
        kept = []
        for previous, word in itertools.pairwise(["", *self.arguments]):
            is_output = previous in _FLAGS_BEFORE_OUTPUTS or word.startswith(("-o", "-M", "-Wp,-M"))
            is_library = word.startswith(("-l", "-L", "-Wl,")) or word.endswith((".o", ".a", ".so"))
            makes_files = word in ("-c", "--coverage") and previous != "-Xcompiler"
            if not (is_output or is_library or makes_files):
                kept.append(word)
        return kept

    def of_file(self, path: str) -> "CompileCommand":
        """Return the same command for another source file."""
        arguments = []
        for word in self.arguments:
            if self._absolute(word) == self.file:
                arguments.append(path)
            else:
                arguments.append(word)
        return CompileCommand(directory=self.directory, file=path, arguments=arguments)

    def with_whole_paths(self) -> "CompileCommand":
        """Make the paths of the source and of headers absolute, so that messages have them so."""
        arguments: list[str] = []
        words = iter(self.of_file(self.file).arguments)
        for word in words:
            flag = include_flag_of(word)
            if flag and flag != "-include":
                folder = word.removeprefix(flag) or next(words, "")  # -Idir, or -I dir
                arguments.append(flag + self._absolute(folder))
            elif arguments[-1:] == ["-include"] and word.startswith("."):
                # A header with no ./ or ../ stays, as the compiler may find it in another folder.
                arguments.append(self._absolute(word))
            else:
                arguments.append(word)
        return msgspec.structs.replace(self, arguments=arguments)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.directory, path))


def include_flag_of(word: str) -> str | None:
    """Return the flag with which an argument names headers, such as -I for -Isrc, or None."""
    for flag in _INCLUDE_FLAGS:
        if word.startswith(flag):
            return flag
    return None


def is_source_argument(word: str) -> bool:
    """Say whether an argument of the compiler looks like a source file, and not like a flag."""
    return word.endswith(SOURCE_ENDINGS) and not word.startswith("-")


def compile_commands(calls: Iterable[CompilerCall]) -> list[CompileCommand]:
    """List a command for each source of each call, in an order that does not vary."""
    commands = []
    for call in calls:
        folder = encodable(call.folder)
        words = [encodable(word) for word in call.arguments]
        sources = _sources_among(words)
        for source in sources:
            without_other_sources = [
                word for word in words if word == source or word not in sources
            ]
            file = posixpath.normpath(posixpath.join(folder, source))
            commands.append(
                CompileCommand(directory=folder, file=file, arguments=without_other_sources)
            )
    commands.sort(key=lambda command: (command.file, command.directory, command.arguments))
    return commands


def read_commands(path: Path) -> list[CompileCommand]:
    """Read a compile_commands.json."""
    return msgspec.json.decode(path.read_bytes(), type=list[CompileCommand])


def is_optimised(commands: list[CompileCommand]) -> bool:
    """Say whether any command optimises. A build that compiles nothing counts as optimised."""
    if not commands:
        return True
    for command in commands:
        levels = [word for word in command.arguments if word.startswith("-O")]
        if levels and levels[-1] != "-O0":  # the compiler takes the last
            return True
    return False


def _sources_among(words: list[str]) -> list[str]:
    """List the files that a call of the compiler with these arguments compiles."""
    sources = []
    for previous, word in itertools.pairwise(["", *words]):
        if previous not in _FLAGS_BEFORE_OTHER_FILES and is_source_argument(word):
            sources.append(word)
    return sources
