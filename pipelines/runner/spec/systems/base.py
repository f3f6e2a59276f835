"""What the runner needs to know of a build system."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from pipelines.config.model import SystemName

_SOURCE_DIR = '"$SOURCE_DIR"'
_COMMANDS_IN_BUILD_FOLDER = ("configure", "compile", "install", "test", "some_tests")


class BuildSystem(msgspec.Struct, frozen=True, kw_only=True):
    """A build system, as bash commands.

    `configure` and `unrecognised` get the cell's configure options as "$@". `matrix --explain`
    shows users the commands from `bootstrap` to `test`, so those are short and have no comments.
    """

    name: SystemName
    markers: tuple[str, ...]
    """The files by which the system is detected."""
    packages: tuple[str, ...] = ()
    """The packages that an image needs for the system."""
    programs: tuple[str, ...] = ()
    """The programs that must be on the PATH."""
    bootstrap: str = ""
    bootstrap_inputs: tuple[str, ...] = ()
    """Bootstrap is skipped in a project that has none of these files."""
    configure: str = ""
    compile: str
    install: str
    test: str
    some_tests: str = ""
    """Runs the tests for which the function `is_chosen NAME` holds."""
    unrecognised: str = ":"
    """Prints each option that had no effect. Runs in the cell's root folder, after configure, or
    after the whole build for a system that has no configure."""
    option_records: tuple[str, ...] = ()
    """The files of the build folder in which the system records its options."""
    variables: Mapping[str, str] = {}
    """The variables that a build's steps need so that `unrecognised` can work."""
    libdir_option: str = ""
    """The configure option that, followed by a name such as lib64, sets the libraries' folder."""
    dist: str = ""
    """Makes a source .tar.gz, and leaves its path in the array `made`."""
    dist_inputs: tuple[str, ...] = ()
    """`dist` works only in a project that has one of these files."""
    dist_needs_git: bool = False
    logs: tuple[str, ...] = ()
    """The files of the build folder that are kept with a build's log."""
    builds_in_copy: bool = False
    """Whether the build folder is a copy of the sources, as a system with no such notion needs."""

    def laid_out(self, subfolder: str | None, *, in_source: bool) -> Self:
        """Adapt the commands to a top build file in a subfolder, or to a build in the sources."""
        builds_in_copy = self.builds_in_copy or in_source
        quoted_subfolder = shlex.quote(f"./{subfolder}")
        if builds_in_copy:
            top_folder = "."
        elif subfolder:
            top_folder = f"{_SOURCE_DIR}/{quoted_subfolder}"
        else:
            top_folder = _SOURCE_DIR
        configure = self.configure.replace(_SOURCE_DIR, top_folder)
        system = replace(self, configure=configure, builds_in_copy=builds_in_copy)
        if not subfolder:
            return system

        # The commands that start at the top of the sources, or of their copy, go down from there.
        start_in_sources = ["bootstrap"]
        logs = self.logs
        option_records = self.option_records
        if builds_in_copy:
            start_in_sources += _COMMANDS_IN_BUILD_FOLDER
            logs = tuple(f"{subfolder}/{log}" for log in logs)
            option_records = tuple(f"{subfolder}/{name}" for name in option_records)
        commands = {}
        for name in start_in_sources:
            command = getattr(system, name)
            if command:
                commands[name] = f"cd {quoted_subfolder}\n{command}"
        # A dist of one folder would lack what that folder uses of the others.
        return replace(system, **commands, logs=logs, option_records=option_records, dist_inputs=())

    def makes_dist(self, source: Path) -> bool:
        """Say whether the `dist` command works for the project in this folder."""
        return any((source / name).exists() for name in self.dist_inputs)


def define_run_tests(test_command: str) -> str:
    """Write the bash function `run_tests`, which adds its arguments to a system's test command."""
    return f'run_tests() {{ {test_command} "$@"; }}\n'
