"""What SSH hosts and Slurm nodes share: they outlive the run, so it must leave nothing on them."""

import abc
import secrets
import shlex
from collections.abc import Sequence
from typing import IO

from pipelines.cluster.launchers import LaunchCommand, Node
from pipelines.cluster.mpi import Mpi
from pipelines.cluster.nodes import NodeRequest, require, silent_nodes
from pipelines.config.model import Cluster
from pipelines.engines.base import Workspace
from pipelines.errors import PipelinesError
from pipelines.support import machine
from pipelines.support.debug import ignoring
from pipelines.support.processes import Sink
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop
from pipelines.support.threads import side_by_side

FOLDER_VARIABLE = "PIPELINES_LAUNCH"
"""A variable of every process of a launch, by which clean-up finds them and no others."""

_PREFIX = "pipelines-"
_SSH_DEFAULTS = (
    "-oBatchMode=yes",
    "-oStrictHostKeyChecking=yes",
    "-oConnectTimeout=10",
    "-oServerAliveInterval=5",
    "-oServerAliveCountMax=6",
)


def ssh_command(options: Sequence[str], host: str, line: str) -> list[str]:
    """Make the command that runs a line on a host.

    The first value that ssh is given for an option wins, so the user's come before ours.
    """
    return ["ssh", *options, *_SSH_DEFAULTS, "-T", "--", host, line]


def new_folder(cluster: Cluster) -> str:
    """Name a folder for one run, by which a later command can tell that its owner is dead."""
    parent = (cluster.directory or "/tmp").rstrip("/")
    owner = machine.owner().replace(":", "_")
    return f"{parent}/{_PREFIX}{owner}-{secrets.token_hex(4)}"


def _owner_of(folder: str, parent: str) -> str:
    """Read the owner back from a path that `new_folder` has made."""
    owner, _, _ = folder.removeprefix(f"{parent}/{_PREFIX}").partition("-")
    return owner.replace("_", ":")


class RemoteNodes(abc.ABC):
    """Nodes on other machines, which get a folder for the run and are cleaned afterwards."""

    def __init__(self, request: NodeRequest, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.workspaces: Sequence[Workspace] = ()
        self.folder = request.folder
        self._request = request
        self._to_clean_up: set[Node] = set()

    @abc.abstractmethod
    def launch_command(self, mpi: Mpi) -> LaunchCommand:
        """Make the command that starts the ranks on these nodes."""

    @abc.abstractmethod
    def run_on(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes] | None = None
    ) -> int:
        """Run a bash script on a node, and return its exit status."""

    @abc.abstractmethod
    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int:
        """Run the launcher until the ranks have ended, and return its exit status."""

    def answers(self, node: Node, output: Sink, stop: Stop) -> bool:
        return self.run_on(node, "true", output, stop) == 0

    def mark_for_clean_up(self, node: Node) -> None:
        """Note that a node is about to have something to clean up."""
        self._to_clean_up.add(node)

    def put(self, node: Node, archive: IO[bytes], stop: Stop) -> None:
        """Unpack a tar as a node's `folder`, and clean up after dead commands on that node."""
        self.mark_for_clean_up(node)
        parent = self.folder.rpartition("/")[0]
        inputs = {"folder": self.folder, "parent": parent, "prefix": _PREFIX}
        script = assignments(inputs) + read_script(__file__, "unpack.sh")
        what = f"copying the installed files to {node.name}"
        listed = require(what, lambda said: self.run_on(node, script, said, stop, archive))
        for folder in listed.decode(errors="replace").splitlines():
            if machine.is_dead(_owner_of(folder, parent)):
                self._clean(node, folder)

    def clean_up(self) -> None:
        side_by_side(lambda node: self._clean(node, self.folder), list(self._to_clean_up))

    def lost(self) -> list[str]:
        return silent_nodes(self)

    def out_of_memory(self) -> list[str]:
        """Name no node: on another machine, only the ranks themselves can tell."""
        return []

    def _launch_script(self, command: LaunchCommand) -> str:
        """Write the script that runs a launcher on a node.

        The launcher gets a time limit of its own, in case we are killed and cannot end it.
        """
        export = f"export {FOLDER_VARIABLE}={shlex.quote(self.folder)}\n"
        timeout = f"timeout -k 10 {self._request.timeout + 30:.0f}"
        variables = [f"{name}={value}" for name, value in command.env.items()]
        env = shlex.join(["env", *variables])
        launcher, *arguments = command.argv
        name = shlex.quote(launcher)
        # Only an mpirun that is called by its whole path tells the other hosts where Open MPI is.
        whole_path = f'"$(command -v {name} || echo {name})"'
        start = f"exec {timeout} {env} {whole_path} {shlex.join(arguments)}"
        return self._request.environment + export + start

    def _clean(self, node: Node, folder: str) -> None:
        """Kill the processes of the run that has `folder` on a node, and remove that folder."""
        inputs = {"folder": folder, "launch_variable": f"{FOLDER_VARIABLE}={folder}"}
        script = assignments(inputs) + read_script(__file__, "clean-up.sh")
        with ignoring(PipelinesError, doing=f"cleaning up {node.name}"), Stop().limited(8) as stop:
            self.run_on(node, script, lambda _: None, stop)
