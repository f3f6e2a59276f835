"""Writing shell text in which users' values stay text, and reading what it prints."""

import functools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Variables:
    """An environment: values to set, and entries to put before path variables."""

    values: Mapping[str, str] = field(default_factory=dict)
    prepend: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def exports(self) -> str:
        """Write the shell lines that export these."""
        return "".join(f"export {word}\n" for word in self._words())

    def array(self) -> str:
        """Write a bash array of arguments for `env`, which leaves the script's own alone."""
        return f"({' '.join(self._words())})"

    def command(self, *argv: str) -> list[str]:
        """Make a command that runs `argv` with these."""
        return ["bash", "-c", f'exec env {" ".join(self._words())} "$@"', "bash", *argv]

    def _words(self) -> Iterator[str]:
        for name in {**self.values, **self.prepend}:
            parts = [*self.prepend.get(name, ()), *filter(None, [self.values.get(name)])]
            inherited = "" if name in self.values else f'"${{{name}:+:${name}}}"'
            if parts or name in self.values:
                yield f"{name}={shlex.quote(':'.join(parts))}{inherited}"


Value = bool | str | Sequence[str] | Variables


def assignments(variables: Mapping[str, Value]) -> str:
    """Write bash variables. A list becomes an array, and False the empty text."""

    def word(value: Value) -> str:
        if isinstance(value, Variables):
            return value.array()
        if isinstance(value, bool):
            return "1" if value else ""
        return shlex.quote(value) if isinstance(value, str) else f"({shlex.join(value)})"

    return "".join(f"{name}={word(value)}\n" for name, value in variables.items())


@functools.cache
def read_script(module_file: str, name: str) -> str:
    """Read a file of the scripts/ folder beside a module, which passes its `__file__`."""
    return (Path(module_file).with_name("scripts") / name).read_text(encoding="utf-8")


def printed_values(output: bytes | bytearray) -> dict[str, str]:
    """Read the name=value lines that a script has printed."""
    lines = output.decode(errors="replace").splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)
