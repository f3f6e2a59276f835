"""What SSH hosts and Slurm nodes share: they outlive the run, so it must leave nothing on them."""

import abc
import contextlib
import secrets
import shlex
from collections.abc import Sequence
from typing import IO

from pipelines.cluster.launchers import LaunchCommand, Node
from pipelines.cluster.nodes import NodeRequest, require, silent_nodes
from pipelines.config.model import Cluster
from pipelines.engines.base import Workspace
from pipelines.errors import PipelinesError
from pipelines.support import machine
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop
from pipelines.support.threads import side_by_side

FOLDER_VARIABLE = "PIPELINES_LAUNCH"
"""Every process of a launch has it, which is how clean-up finds them, and no others."""

# On a shared file system all nodes unpack to one place, so each does it aside and renames.
_UNPACK = """
set -e
mkdir -p "$(dirname {folder})"
partial=$(mktemp -d {folder}.XXXXXX)
tar -C "$partial" -x --no-same-owner
mv -T "$partial" {folder} 2>/dev/null || {{ rm -rf "$partial" && test -O {folder}; }}
"""
_CLEAN_UP = """
for environ in $(grep -lzxF {variable} /proc/[0-9]*/environ 2>/dev/null); do
  kill -KILL "${{environ//[^0-9]/}}" 2>/dev/null
done
rm -rf {folder} {folder}.??????
"""
_PREFIX = "pipelines-"


def ssh_command(options: Sequence[str], host: str, line: str) -> list[str]:
    """Make the command that runs a line on a host.

    The first value that ssh is given for an option wins, so the user's come before ours.
    """
    ours = ["BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=10"]
    ours += ["ServerAliveInterval=5", "ServerAliveCountMax=6"]
    return ["ssh", *options, *(f"-o{option}" for option in ours), "-T", "--", host, line]


def new_folder(cluster: Cluster) -> str:
    """Name a folder for one run, by which a later command can tell that its owner is dead."""
    name = f"{_PREFIX}{machine.owner().replace(':', '_')}-{secrets.token_hex(4)}"
    return f"{(cluster.directory or '/tmp').rstrip('/')}/{name}"


class RemoteNodes(abc.ABC):
    """Nodes on other machines, which get a folder for the run and are cleaned afterwards."""

    def __init__(self, request: NodeRequest, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.workspaces: Sequence[Workspace] = ()
        self.folder = request.folder
        self._request = request
        self._visited: set[Node] = set()

    @abc.abstractmethod
    def launch_command(self) -> LaunchCommand: ...

    @abc.abstractmethod
    def run_on(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes] | None = None
    ) -> int: ...

    @abc.abstractmethod
    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int: ...

    def answers(self, node: Node, output: Sink, stop: Stop) -> bool:
        return self.run_on(node, "true", output, stop) == 0

    def visit(self, node: Node) -> None:
        """Note that a node is about to have something to clean up."""
        self._visited.add(node)

    def put(self, node: Node, archive: IO[bytes], stop: Stop) -> None:
        self.visit(node)
        parent = self.folder.rpartition("/")[0]
        leftovers = f"find {shlex.quote(parent)} -maxdepth 1 -name '{_PREFIX}*' -user $UID || true"
        script = _UNPACK.format(folder=shlex.quote(self.folder)) + leftovers
        what = f"copying the installed files to {node.name}"
        listed = require(what, lambda said: self.run_on(node, script, said, stop, archive))
        for folder in listed.decode(errors="replace").splitlines():
            owner = folder.removeprefix(f"{parent}/{_PREFIX}").partition("-")[0]
            if machine.is_dead(owner.replace("_", ":")):
                self._clean(node, folder)

    def clean_up(self) -> None:
        side_by_side(lambda node: self._clean(node, self.folder), list(self._visited))

    def lost(self) -> list[str]:
        return silent_nodes(self)

    def out_of_memory(self) -> list[str]:
        """Name none: here only the ranks themselves can tell."""
        return []

    def _launch_script(self, command: LaunchCommand) -> str:
        """Give the launcher a time limit of its own, in case we are killed and cannot end it."""
        mark = f"export {FOLDER_VARIABLE}={shlex.quote(self.folder)}\n"
        limit = f"timeout -k 10 {self._request.timeout + 30:.0f}"
        # Only an mpirun that is called by its whole path tells the other hosts where Open MPI is.
        launcher, *arguments = command.argv
        start = shlex.join(["env", *(f"{name}={value}" for name, value in command.env.items())])
        line = f'{start} "$(command -v {launcher} || echo {launcher})" {shlex.join(arguments)}'
        return f"{self._request.environment}{mark}exec {limit} {line}"

    def _clean(self, node: Node, folder: str) -> None:
        variable = shlex.quote(f"{FOLDER_VARIABLE}={folder}")
        script = _CLEAN_UP.format(variable=variable, folder=shlex.quote(folder))
        with contextlib.suppress(PipelinesError), Stop().limited(8) as stop:
            self.run_on(node, script, lambda _: None, stop)
