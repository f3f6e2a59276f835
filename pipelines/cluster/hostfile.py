"""A hostfile in Open MPI's form (`name slots=4`) or MPICH's (`name:4`)."""

import re
from pathlib import Path
from typing import NamedTuple

from pipelines.cluster.launchers import Node
from pipelines.config.problems import Position, Problems
from pipelines.errors import InputError
from pipelines.project.project import shown
from pipelines.support.text import count, decode_text

# "gpu-1", "me@gpu-1:4" or "gpu-1 slots=4 max_slots=8".
_LINE = re.compile(
    r"(?P<host>\w[\w.@-]*)(?::(?P<mpich_slots>\d{1,6}))?"
    r"(?:\s+(?:(?:slots|cpu|count)\s*=\s*(?P<slots>\d{1,6})|max[-_]slots\s*=\s*\d+))*",
    re.IGNORECASE | re.ASCII,
)
_DOS_END_OF_FILE = "\x1a"


class _HostLine(NamedTuple):
    """What one line of a hostfile says."""

    name: str
    slots: int | None


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Read each host's slots; None where the file leaves them open."""
    try:
        data = path.read_bytes()
    except OSError as error:
        fix = "The path starts at the folder of matrix.yaml."
        raise InputError(f"cannot read the hostfile {shown(path)}: {error.strerror}", fix) from None
    problems = Problems()
    hosts: dict[str, int | None] = {}
    for number, line in enumerate(decode_text(data).splitlines(), 1):
        without_comment = line.partition("#")[0].strip(_DOS_END_OF_FILE)
        text = " ".join(without_comment.split())
        if not text:
            continue
        host = _parse_line(text)
        if host is None:
            at = Position(shown(path), number, 1, len(line), line)
            problems.add(at, "this is not a host", 'Write "name" or "name slots=4".')
        elif host.name in hosts:  # as in Open MPI, each repeat adds
            hosts[host.name] = (hosts[host.name] or 1) + (host.slots or 1)
        else:
            hosts[host.name] = host.slots
    problems.raise_any()
    return hosts


def _parse_line(text: str) -> _HostLine | None:
    """Read a host and its slots. Return None for any other text, or for 0 slots."""
    match = _LINE.fullmatch(text)
    if not match:
        return None
    slots = match["slots"] or match["mpich_slots"]
    if not slots:
        return _HostLine(match["host"], None)
    if int(slots) == 0:
        return None
    return _HostLine(match["host"], int(slots))


def pick_hosts(hosts: dict[str, int | None], nodes: int, ranks_per_node: int | None) -> list[Node]:
    """Pick the first hosts that are large enough. By default each gets a rank for each slot."""
    wanted = ranks_per_node or 1
    fitting = []
    for name, slots in hosts.items():
        if slots is None or slots >= wanted:
            fitting.append(Node(name, ranks_per_node or slots or 1))
    if len(fitting) < nodes:
        raise InputError(
            f"the job needs {count(nodes, 'host')} with {count(wanted, 'slot')}, "
            f"and the hostfile has {len(fitting)}",
            "Add hosts, or lower nodes or ranks-per-node.",
        )
    return fitting[:nodes]
