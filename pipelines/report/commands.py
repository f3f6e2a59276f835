"""The commands that a report tells the user to type."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.results.result import Result

JOB_TASKS = ("build", "lint", "unit", "integration", "smoke")

_MOST_TESTS = 5
_SHORT_COMMIT_LENGTH = 12
# --test takes a glob, so the "[" and "]" of a name such as "ring[2]" need a backslash.
_GLOB_CHARACTER = re.compile(r"[][*?\\]")


@dataclass(frozen=True, slots=True)
class Commands:
    """Writes command lines for reports, with the program and flags that the user called."""

    program: str = "pipelines"
    flags: tuple[str, ...] = ()
    """The flags that every command needs in order to use the same project and engine."""
    node_flags: tuple[str, ...] = ()
    """The flags that choose a cluster and a platform. A build does not take them."""

    def rerun(self, result: Result, tests: Sequence[str] = ()) -> str:
        """Return the command that repeats a run, narrowed to `tests` if they are few."""
        arguments = [result.job] if result.job in JOB_TASKS else ["run", result.job]
        if result.cell:
            arguments += ["--only", result.cell]
        if result.variant:
            arguments += ["--variant", result.variant]
        if result.against:
            arguments += ["--against", result.against[:_SHORT_COMMIT_LENGTH]]
        if result.selects_tests and len(tests) <= _MOST_TESTS:
            for test in tests:
                arguments += ["--test", _GLOB_CHARACTER.sub(r"\\\g<0>", test)]
        arguments += self.flags
        if result.job != "build":
            arguments += self.node_flags
        return f"{self.program} {shlex.join(arguments)}"

    def shell(self, result: Result) -> str | None:
        """Return the command that opens a shell in a run's cell.

        Return None if the run has no cell, or ended before it had a cache key.
        """
        if not result.cell or not result.key:
            return None
        arguments = ["shell", result.cell]
        if result.job != "build":
            arguments += ["--job", result.job]
        if result.variant:
            arguments += ["--variant", result.variant]
        arguments += self.flags
        return f"{self.program} {shlex.join(arguments)}"
