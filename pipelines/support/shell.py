"""Writing shell text in which users' values stay text, and reading what it prints."""

import functools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# How bash text takes its arguments: "$@", ${*}, $1, or a loop with no list.
_USES_ARGUMENTS = re.compile(r"\$\{?[@*1-9]|\bfor +\w+ *(;|\n|do\b)|\bgetopts\b")


@dataclass(frozen=True)
class Variables:
    """An environment: values to set, and entries to put before path variables."""

    values: Mapping[str, str] = field(default_factory=dict)
    prepend: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def exports(self) -> str:
        """Write the shell lines that export these variables."""
        return "".join(f"export {word}\n" for word in self._words())

    def array(self) -> str:
        """Write a bash array of arguments for `env`, which spares the script's own environment."""
        return f"({' '.join(self._words())})"

    def command(self, *argv: str) -> list[str]:
        """Make a command that runs `argv` with these variables."""
        return ["bash", "-c", f'exec env {" ".join(self._words())} "$@"', "bash", *argv]

    def _words(self) -> Iterator[str]:
        """Yield a NAME=value word for each variable, such as `PATH=/opt/bin"${PATH:+:$PATH}"`."""
        for name in {**self.values, **self.prepend}:
            entries = list(self.prepend.get(name, ()))
            if name in self.values:
                if self.values[name]:
                    entries.append(self.values[name])
                yield f"{name}={shlex.quote(':'.join(entries))}"
            elif entries:
                inherited = f'"${{{name}:+:${name}}}"'  # a colon and the old value, if there is one
                yield f"{name}={shlex.quote(':'.join(entries))}{inherited}"


Value = bool | str | Sequence[str] | Variables
"""What `assignments` can write as a bash variable."""


def assignments(variables: Mapping[str, Value]) -> str:
    """Write bash variables. A list becomes an array, True becomes 1, and False the empty text."""
    return "".join(f"{name}={_as_bash(value)}\n" for name, value in variables.items())


def _as_bash(value: Value) -> str:
    if isinstance(value, Variables):
        return value.array()
    if isinstance(value, bool):
        return "1" if value else ""
    if isinstance(value, str):
        return shlex.quote(value)
    return f"({shlex.join(value)})"


@functools.cache
def read_script(module_file: str, name: str) -> str:
    """Read a file of the scripts/ folder beside a module, which passes its `__file__`."""
    return (Path(module_file).with_name("scripts") / name).read_text(encoding="utf-8")


def printed_values(output: bytes | bytearray) -> dict[str, str]:
    """Read the name=value lines that a script has printed."""
    lines = output.decode(errors="replace").splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def uses_arguments(script: str) -> bool:
    """Say whether bash text ever looks at its arguments."""
    return bool(_USES_ARGUMENTS.search(script))
