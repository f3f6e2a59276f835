"""The commands that a report tells the user to type."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.results.result import Result

JOB_TASKS = ("build", "lint", "unit", "integration", "smoke")

_MOST_TESTS = 5


@dataclass(frozen=True, slots=True)
class Commands:
    """The way in which the user calls the toolkit."""

    program: str = "pipelines"
    flags: tuple[str, ...] = ()
    """Those that every command needs to mean the same project and engine."""
    node_flags: tuple[str, ...] = ()

    def rerun(self, result: Result, tests: Sequence[str] = ()) -> str:
        words = [result.job] if result.job in JOB_TASKS else ["run", result.job]
        words += ["--only", result.cell] if result.cell else []
        words += ["--variant", result.variant] if result.variant else []
        words += ["--against", result.against[:12]] if result.against else []
        for test in tests if result.selects_tests and len(tests) <= _MOST_TESTS else ():
            words += ["--test", re.sub(r"[][*?\\]", r"\\\g<0>", test)]
        flags = (*self.flags, *(self.node_flags if result.job != "build" else ()))
        return f"{self.program} {shlex.join([*words, *flags])}"

    def shell(self, result: Result) -> str | None:
        if not result.cell or not result.key:
            return None
        words = ["shell", result.cell, *(["--job", result.job] if result.job != "build" else [])]
        words += ["--variant", result.variant] if result.variant else []
        return f"{self.program} {shlex.join([*words, *self.flags])}"
