"""The calls of the compiler that a run made, and compile_commands.json."""

import posixpath
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import msgspec

from pipelines.runner.sites.cell.protocol import CompilerCall
from pipelines.support.text import encodable

SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cppm", ".cu")

FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include")


class CompileCommand(msgspec.Struct, frozen=True, kw_only=True):
    """An entry of compile_commands.json."""

    directory: str
    file: str
    arguments: list[str]

    @property
    def output(self) -> str:
        """The path of the object or the program."""
        pairs = zip(self.arguments, self.arguments[1:], strict=False)
        usual = f"{PurePosixPath(self.file).stem}.o"
        named = next((word for before, word in pairs if before == "-o"), usual)
        return self._whole(named)

    @property
    def is_nvcc(self) -> bool:
        return self.arguments[0].endswith("nvcc")

    def of_file(self, path: str) -> "CompileCommand":
        words = [path if self._whole(word) == self.file else word for word in self.arguments]
        return CompileCommand(directory=self.directory, file=path, arguments=words)

    def with_whole_paths(self) -> "CompileCommand":
        """Spell out the source and the folders of headers, so that messages have whole paths."""
        arguments = []
        words = iter(self.of_file(self.file).arguments)
        for word in words:
            if flag := next(filter(word.startswith, FOLDER_FLAGS[:-1]), None):
                arguments.append(flag + self._whole(word.removeprefix(flag) or next(words, "")))
            else:
                is_here = arguments[-1:] == ["-include"] and word.startswith(".")
                arguments.append(self._whole(word) if is_here else word)
        return msgspec.structs.replace(self, arguments=arguments)

    def _whole(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.directory, path))


def compile_commands(calls: Iterable[CompilerCall]) -> list[CompileCommand]:
    """List a command for each source of each call, in an order that does not vary."""
    found = []
    for call in calls:
        folder, *given = map(encodable, (call.folder, *call.arguments))
        pairs = zip(given, ["", *given], strict=False)
        words = (word for word, before in pairs if before not in ("-o", "-include", "-MT", "-MQ"))
        sources = [word for word in words if word.endswith(SOURCE_ENDINGS) and word[0] != "-"]
        for source in sources:
            arguments = [word for word in given if word == source or word not in sources]
            file = posixpath.normpath(posixpath.join(folder, source))
            found.append(CompileCommand(directory=folder, file=file, arguments=arguments))
    return sorted(found, key=lambda each: (each.file, each.directory, each.arguments))


def read_commands(path: Path) -> list[CompileCommand]:
    return msgspec.json.decode(path.read_bytes(), type=list[CompileCommand])


def is_optimised(commands: list[CompileCommand]) -> bool:
    levels = ([word for word in each.arguments if word.startswith("-O")] for each in commands)
    return not commands or any(each and each[-1] != "-O0" for each in levels)
