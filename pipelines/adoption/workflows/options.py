"""Reads a call that configures the project: where it builds, with what, and with which options."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from pipelines.adoption.readers.base import ProjectFiles
from pipelines.adoption.workflows.plays import Call, Play

MAKES = ("make", "gmake")

_CMAKE_MODES = ("--build", "--install", "--workflow", "-E", "-P")
_CMAKE_VALUED = (
    "-S",
    "-H",
    "-B",
    "-G",
    "-A",
    "-T",
    "-D",
    "-U",
    "-C",
    "--preset",
    "--install-prefix",
)
_MESON_COMMANDS = (
    "compile",
    "test",
    "install",
    "dist",
    "configure",
    "wrap",
    "subprojects",
    "devenv",
)
_MESON_VALUED = (
    *("-D", "--prefix", "--libdir", "--buildtype", "--backend", "--default-library", "--wrap-mode"),
    *("--warnlevel", "--cross-file", "--native-file", "--optimization", "--force-fallback-for"),
)
MAKE_VALUED = ("-C", "-f", "-I")

_NAME = re.compile(r"(?:-D)?(?P<name>[^=:]*)(?::[A-Z]+)?(?:=(?P<value>.*))?", re.DOTALL)
_NAMES_A_COMPILER = ("CC", "CMAKE_C_COMPILER", "--cc", "CXX", "CMAKE_CXX_COMPILER", "--cxx")
# What the cell decides, or what only changes how much a build prints.
_NOT_THE_PROJECTS_CHOICE = re.compile(
    r"""
      -[SHBGAT].* | -W(no-)?dev | --fresh | --log-level | --no-warn-unused-cli | --install-prefix
    | CMAKE_INSTALL_(PREFIX|LIBDIR) | CMAKE_\w+_COMPILER_LAUNCHER | CMAKE_CUDA_(HOST_)?COMPILER
    | CMAKE_VERBOSE_MAKEFILE | CMAKE_EXPORT_COMPILE_COMMANDS | CMAKE_MAKE_PROGRAM
    | (--)?(prefix|libdir) | PREFIX | DESTDIR | CPP | V | VERBOSE | --(en|dis)able-silent-rules
    | --backend | --reconfigure | --wipe
    """,
    re.VERBOSE,
)
_CUDA_HOME = re.compile(r"/usr/local/cuda(-[\d.]+)?")
# An absolute path, perhaps right after a flag, as in -I/opt/x/include.
_PATH = re.compile(r"(?:(?<![\w.}/:-])|(?<=-[IL]))/[\w.+@/-]*")


@dataclass(kw_only=True)
class Configuration:
    """A call that starts a build of the project."""

    call: Call
    system: str
    subfolder: str
    """The folder of the top build file, from the top of the sources."""
    build_folder: str | None
    """As an absolute path of the play. None if a preset chooses it."""
    arguments: list[str]
    """Each flag is joined to its value."""


@dataclass
class Options:
    """What is left of a configuration's arguments for the `configure` of a cell."""

    kept: list[str] = field(default_factory=list)
    compilers: dict[str, str] = field(default_factory=dict)
    """The compilers that the arguments name, by variable."""
    wants: list[str] = field(default_factory=list)
    """The libraries that an argument placed where only the old job's machine had them."""


def configuration_in(call: Call, play: Play, files: ProjectFiles) -> Configuration | None:
    """Read a call that configures the project, or that runs its plain Makefile."""
    if call.is_question:
        return None
    source = call.folder
    build_folder: str | None = call.folder
    if call.program == "cmake" and not set(call.arguments) & set(_CMAKE_MODES):
        system, markers = "cmake", ["CMakeLists.txt"]
        arguments, paths = split_arguments(call.arguments, _CMAKE_VALUED)
        named_source = value_of("-S", arguments) or value_of("-H", arguments)
        source = call.absolute(named_source or next(iter(paths), "."))
        build_folder = call.absolute(value_of("-B", arguments) or ".")
        if value_of("--preset=", arguments) and not value_of("-B", arguments):
            build_folder = None
    elif call.program == "meson" and call.arguments and call.arguments[0] not in _MESON_COMMANDS:
        system, markers = "meson", ["meson.build"]
        arguments, paths = split_arguments(call.arguments, _MESON_VALUED)
        # Meson takes the two folders in either order, and the current one for one left out.
        folders = [call.absolute(path) for path in [*paths, ".", "."] if path != "setup"][:2]
        folders.sort(key=lambda folder: _has_file(folder, markers, play, files))
        build_folder, source = folders
    elif call.program == "configure":
        system, markers = "autotools", ["configure.ac", "configure.in", "configure"]
        arguments = list(call.arguments)
        source = posixpath.dirname(call.absolute(call.argv[0]))
    elif call.program in MAKES:
        system, markers = "make", ["Makefile", "GNUmakefile", "makefile"]
        flags, words = split_arguments(call.arguments, MAKE_VALUED)
        arguments = [word for word in words if "=" in word]
        source = build_folder = call.absolute(value_of("-C", flags) or ".")
    else:
        return None
    subfolder = play.in_checkout(source)
    if subfolder is None or not _has_file(source, markers, play, files):
        return None
    return Configuration(
        call=call,
        system=system,
        subfolder=subfolder,
        build_folder=build_folder,
        arguments=arguments,
    )


def _has_file(folder: str, names: Sequence[str], play: Play, files: ProjectFiles) -> bool:
    subfolder = play.in_checkout(folder)
    return subfolder is not None and any(
        files.has(posixpath.join(subfolder, name)) for name in names
    )


def split_arguments(words: Sequence[str], valued: Collection[str]) -> tuple[list[str], list[str]]:
    """Part flags from other words. A flag of `valued` is joined to the value that follows it."""
    flags = []
    others = []
    remaining = iter(words)
    for word in remaining:
        if word in valued:
            flags.append(word + ("=" if word.startswith("--") else "") + next(remaining, ""))
        elif word.startswith("-"):
            flags.append(word)
        elif word:
            others.append(word)
    return flags, others


def value_of(flag: str, flags: Sequence[str]) -> str | None:
    """Return the value of the last of the joined `flags` that starts with `flag`."""
    values = [word.removeprefix(flag) for word in flags if word.startswith(flag)]
    return values[-1] if values else None


def options_of(configuration: Configuration, play: Play, files: ProjectFiles) -> Options:
    """Keep the arguments that are the project's own choice. Of two with one name, the last wins."""
    options = Options()
    by_name: dict[str, str] = {}
    for argument in filter(None, configuration.arguments):
        parts = _NAME.fullmatch(argument) or _NAME.match(argument)
        assert parts is not None
        name, value = parts["name"], parts["value"] or ""
        if name in _NAMES_A_COMPILER:
            options.compilers[name] = value
        elif not _NOT_THE_PROJECTS_CHOICE.fullmatch(name):
            portable = portable_text(argument, play, files)
            if argument.endswith("=") and any(_library_in(name)):
                portable = None  # it was the output of a program, which a play does not run
            if portable is None:
                options.wants += _library_in(name)
                portable = name if name.startswith("--with-") else None
            by_name.pop(name, None)
            if portable:
                by_name[name] = portable
    options.kept = list(by_name.values())
    return options


def portable_text(text: str, play: Play, files: ProjectFiles) -> str | None:
    """Give a text the paths of a cell, or return None if it names one that only the play had."""
    text = text.replace("{{", "{{ '{{' }}")
    text = _CUDA_HOME.sub("{{ cuda_home }}", text)
    for path in _PATH.findall(text):
        source = play.in_checkout(posixpath.normpath(path))
        if source is not None and files.has(source):
            text = text.replace(path, f"{{{{ source_dir }}}}/{source}".rstrip("/"), 1)
        elif not path.startswith(("/usr", "/dev/", "/bin/", "/lib")) or "/usr/local" in path:
            return None
    return text


def _library_in(option: str) -> Iterator[str]:
    """Yield the library that an option such as --with-mpi or OPENSSL_ROOT_DIR is about."""
    found = re.fullmatch(
        r"--with-([\w+-]+)|(?!CMAKE_)(\w+?)_(ROOT|DIR|HOME|PREFIX|PATH)\w*", option
    )
    if found:
        yield found[1] or found[2]
