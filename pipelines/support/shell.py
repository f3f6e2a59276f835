"""Writing shell text in which users' values stay text, and reading what it prints."""

import shlex
from collections.abc import Mapping, Sequence


def exports(
    variables: Mapping[str, str], prepend: Mapping[str, Sequence[str]] | None = None
) -> str:
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    for name, entries in (prepend or {}).items():
        if entries:
            lines.append(f'export {name}={shlex.quote(":".join(entries))}"${{{name}:+:${name}}}"\n')
    return "".join(lines)


def assignments(variables: Mapping[str, str | Sequence[str]]) -> str:
    """Bash variables; a list becomes an array."""
    return "".join(
        f"{name}={shlex.quote(value) if isinstance(value, str) else f'({shlex.join(value)})'}\n"
        for name, value in variables.items()
    )


def printed_values(output: bytes | bytearray) -> dict[str, str]:
    """The name=value lines that a script has printed."""
    lines = output.decode(errors="replace").splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)
