"""Rewrites what a play has called after its configure as commands for a cell's build folder."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pipelines.adoption.readers.base import ProjectFiles
from pipelines.adoption.workflows.options import (
    MAKE_VALUED,
    MAKES,
    Configuration,
    split_arguments,
    value_of,
)
from pipelines.adoption.workflows.plays import Call, Play, relative_to

_TEST_TARGETS = {"check", "test"}
# Targets that every cell's own steps cover, or that only clear up.
_USUAL_TARGETS = {"all", "install", "clean", "distclean", "uninstall"}
_CTEST_VALUED = (
    *("-R", "-E", "-L", "-LE", "-I", "-C", "-T", "-S", "--test-dir", "--timeout", "--repeat"),
    *("--preset", "--output-junit", "--build-config", "--tests-regex", "--exclude-regex"),
    *("--label-regex", "--label-exclude"),
)
_CTEST_CHOOSES_TESTS = re.compile(
    r"-(LE|[RELI])(.+)|--(tests-|exclude-|label-|repeat).*", re.DOTALL
)
_MESON_TEST_VALUED = ("-C", "-t", "--suite", "--no-suite", "--setup", "--timeout-multiplier")
# Programs that start a test, which is then one of their arguments.
_LAUNCHERS = re.compile(r"mpi(run|exec)(\.\w+)?|valgrind|python3?|pytest|bats|prove")
_CELLS_OWN_VARIABLE = re.compile(r"(V|VERBOSE|CC|CXX|DESTDIR|PREFIX|prefix|CTEST_\w+|ARGS)=")


class Command(NamedTuple):
    """One thing that a play did with a configured build."""

    kind: Literal["compile", "test", "target"]
    """A target is one that neither compiles the project nor tests it, such as distcheck."""
    text: str = ""
    """Empty if the cell's own step does the same."""
    name: str = ""
    """The target's name."""
    runs_own_script: bool = False
    is_program: bool = False
    """Whether it calls a program or a script of the project, and not the build system."""


@dataclass(frozen=True)
class CommandWriter:
    """Translates the calls that follow one configuration."""

    configuration: Configuration
    play: Play
    files: ProjectFiles

    def command_for(self, call: Call) -> Command | None:
        """Return what a call does for the build, or None if a cell cannot do the same."""
        arguments = call.arguments
        if call.program in (*MAKES, "ninja"):
            flags, words = split_arguments(arguments, MAKE_VALUED)
            return self._for_targets(call, value_of("-C", flags) or ".", words)
        if call.program == "cmake" and "--build" in arguments:
            return self._for_cmake_build(call)
        if call.program == "cmake" and "--install" in arguments:
            return Command("target")
        if call.program == "ctest":
            return self._for_ctest(call)
        if call.program == "meson" and arguments:
            return self._for_meson(call)
        is_in_tree = "/" in call.argv[0] and self._is_in_tree(call.absolute(call.argv[0]))
        if is_in_tree or _LAUNCHERS.fullmatch(call.program):
            return self._for_program(call)
        return None

    def _for_cmake_build(self, call: Call) -> Command | None:
        valued = ("--build", "--config", "--preset")
        arguments = list(call.arguments)
        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        if "--preset" in own or value_of("--preset=", own):
            own.remove("--build")
        flags, words = split_arguments(own, valued)
        words += filter(None, [value_of("--target=", flags)])
        folder = value_of("--build=", flags) or self.configuration.build_folder or "."
        return self._for_targets(call, folder, words)

    def _for_targets(self, call: Call, folder: str, words: Sequence[str]) -> Command | None:
        """Translate a make, a ninja or a `cmake --build`. A number in `words` is that of -j."""
        subfolder = self._in_build(call.absolute(folder))
        if subfolder is None:
            return None
        targets = [word for word in words if "=" not in word and not word.isdecimal()]
        others = [target for target in targets if target not in _USUAL_TARGETS]
        system = self.configuration.system
        is_make = system in ("autotools", "make")
        variables = [word for word in words if "=" in word and not _CELLS_OWN_VARIABLE.match(word)]
        if system == "make":
            variables = []  # they are the cell's options, which a step gets as "$@"

        if is_make:
            place = ["-C", subfolder] if subfolder else []
            text = shlex.join(["make", *place, *others, *variables]) + ' -j"$PIPELINES_JOBS"'
            text += ' CC="$CC" CXX="$CXX" "$@"' if system == "make" else ""
        elif system == "cmake":
            text = shlex.join(["cmake", "--build", ".", "--target", *others])
        else:
            text = shlex.join(["ninja", *others])

        if not others:
            is_only_clearing = bool(targets) and not {"all", "install"} & set(targets)
            if is_only_clearing:
                return Command("target")
            return Command("compile", text if subfolder and is_make else "")
        if _TEST_TARGETS & set(others):
            is_usual = {"autotools": ["check"]}.get(system, ["test"]) == others or system == "make"
            is_plain = len(others) == 1 and not variables and not (subfolder and is_make)
            return Command("test", "" if is_usual and is_plain else text)
        return Command("target", text, name=others[0])

    def _for_ctest(self, call: Call) -> Command | None:
        flags, _ = split_arguments(call.arguments, _CTEST_VALUED)
        folder = value_of("--test-dir=", flags) or "."
        if value_of("--preset=", flags):
            folder = self.configuration.build_folder or "."
        subfolder = self._in_build(call.absolute(folder))
        if subfolder is None or value_of("-S", flags):
            return None
        words = ["--test-dir", subfolder] if subfolder else []
        for flag in flags:
            choice = _CTEST_CHOOSES_TESTS.fullmatch(flag)
            if choice:
                words += [f"-{choice[1]}", choice[2]] if choice[1] else flag.split("=", 1)
        return Command(
            "test", shlex.join(["ctest", "--output-on-failure", *words]) if words else ""
        )

    def _for_meson(self, call: Call) -> Command | None:
        subcommand, *rest = call.arguments
        flags, words = split_arguments(rest, _MESON_TEST_VALUED)
        if subcommand in ("compile", "install"):
            return self._for_targets(call, value_of("-C", flags) or ".", words)
        if subcommand != "test":
            return None
        words = [word for word in words if not word.isdecimal()]
        words += [flag for flag in flags if re.match("--(no-)?suite|--setup|--benchmark", flag)]
        text = shlex.join(["meson", "test", "--print-errorlogs", *words])
        return Command("test", text if words else "")

    def _for_program(self, call: Call) -> Command | None:
        """Translate the call of a program that was built, or of one of the project's scripts."""
        paths = [call.absolute(word) for word in call.argv]
        runs_own_script = any(map(self._is_source_file, paths[:2]))
        if "/" not in call.argv[0] and not any(map(self._is_in_tree, paths[1:])):
            return None
        if call.arguments[:2] == ["-m", "pip"]:
            return None
        words = [self._word(call, word) for word in call.argv]
        if "*" in call.argv[0]:  # A loop over programs had nothing to match.
            words = [f"for program in {call.argv[0]}; do", '"$program"', *words[1:], "; done"]
        text = " ".join(words)

        subfolder = self._in_build(call.folder)
        if subfolder is not None:
            text = f"(cd {shlex.quote(subfolder)} && {text})" if subfolder else text
            return Command("test", text, runs_own_script=runs_own_script, is_program=True)
        folder = self.play.in_checkout(call.folder)
        build_folder = self.play.in_checkout(self.configuration.build_folder or "")
        if folder is None:
            return None
        steps = [f"cd {self._word(call, call.folder)}", text]
        if build_folder and "/" not in build_folder:  # It may look for the build where it was.
            link = f'"$SOURCE_DIR"/{shlex.quote(build_folder)}'
            steps.insert(0, f'ln -sfn "$BUILD_DIR" {link}')
        return Command("test", f"({' && '.join(steps)})", is_program=True)

    def _word(self, call: Call, word: str) -> str:
        """Quote a word. An absolute path, or one that leaves the build folder, is moved."""
        if word.startswith(("/", "../")):
            path = call.absolute(word)
            built = self._in_build(path)
            source = self.play.in_checkout(path)
            if source is not None and (built is None or self._is_source_file(path)):
                return _under("$SOURCE_DIR", source)
            if built is not None and self.configuration.build_folder:
                return _under("$BUILD_DIR", built)
        return shlex.quote(word)

    def _in_build(self, path: str) -> str | None:
        """Return a path from the build folder. Under a preset, any that is no source may be it."""
        build_folder = self.configuration.build_folder
        if build_folder:
            return relative_to(path, build_folder)
        source = self.play.in_checkout(path)
        return "" if not source or not self.files.has(source) else None

    def _is_in_tree(self, path: str) -> bool:
        return self.play.in_checkout(path) is not None or self._in_build(path) is not None

    def _is_source_file(self, path: str) -> bool:
        source = self.play.in_checkout(path)
        return source is not None and self.files.has_file(source)


def _under(folder: str, path: str) -> str:
    return posixpath.join(f'"{folder}"', shlex.quote(path)) if path else f'"{folder}"'
