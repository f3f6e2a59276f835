"""What the runner needs to know of a build system."""

import shlex
from pathlib import Path
from typing import Self

import msgspec

from pipelines.config.model import SystemName


class BuildSystem(msgspec.Struct, frozen=True, kw_only=True):
    """A build system, as bash commands. `configure` and `unrecognised` get the options as "$@"."""

    name: SystemName
    markers: tuple[str, ...]
    """Files by which it is detected."""
    packages: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    """What must be on the PATH for it to work."""
    bootstrap: str = ""
    bootstrap_inputs: tuple[str, ...] = ()
    """Bootstrap is skipped in a project that has none of these."""
    configure: str = ""
    compile: str
    install: str
    test: str
    some_tests: str = ""
    """Runs the tests for which the function `is_chosen NAME` holds."""
    unrecognised: str = ":"
    """Run in the root folder after configure; prints each option that had no effect."""
    dist: str = ""
    """Makes a source .tar.gz, and leaves its path in the array `made`."""
    dist_inputs: tuple[str, ...] = ()
    """`dist` works only in a project that has one of these."""
    dist_needs_git: bool = False
    logs: tuple[str, ...] = ()
    builds_in_copy: bool = False
    """It has no notion of a build folder, so that folder is a copy of the sources."""

    def laid_out(self, subfolder: str | None, *, in_source: bool) -> Self:
        """Adapt the commands to a top build file in a subfolder, or to a build in the sources."""
        copies = self.builds_in_copy or in_source
        folder = shlex.quote(f"./{subfolder}")
        top = "." if copies else f'"$SOURCE_DIR"/{folder}' if subfolder else '"$SOURCE_DIR"'
        commands = {"configure": self.configure.replace('"$SOURCE_DIR"', top)}
        entered = ["bootstrap"]
        if copies:
            entered += ["configure", "compile", "install", "test", "some_tests"]
        for name in entered if subfolder else ():
            if command := commands.get(name, getattr(self, name)):
                commands[name] = f"cd {folder}\n{command}"
        logs = tuple(f"{subfolder}/{log}" if subfolder and copies else log for log in self.logs)
        # A dist of one folder would lack what that folder uses of the others.
        dist_inputs = () if subfolder else self.dist_inputs
        return msgspec.structs.replace(
            self, **commands, logs=logs, dist_inputs=dist_inputs, builds_in_copy=copies
        )

    def makes_dist(self, source: Path) -> bool:
        return any((source / name).exists() for name in self.dist_inputs)
