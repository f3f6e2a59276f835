"""Nodes as SSH hosts. mpirun runs on the first, which must be able to log in to the others."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from pipelines.cluster.hostfile import pick_hosts, read_hostfile
from pipelines.cluster.launchers import LaunchCommand, Node
from pipelines.cluster.mpi import Mpi
from pipelines.cluster.nodes import (
    ClusterType,
    NodeRequest,
    NodeSupplies,
    in_bash,
    last_line,
    mpirun_for,
)
from pipelines.cluster.remote import RemoteNodes, ssh_command
from pipelines.errors import MachineError
from pipelines.support import processes
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

BETWEEN_NODES = "-oBatchMode=yes -oStrictHostKeyChecking=yes"
"""The options with which mpirun's ssh reaches the other hosts."""

# What ssh says when no wait would help, and the fix for each.
_FINAL_REFUSALS = {
    b"Host key verification failed": "Check the host's key, then add it to your known_hosts.",
    b"Permission denied": "Give ssh a key that the host accepts, in ssh-options or ~/.ssh/config.",
}


def planned_nodes(request: NodeRequest, folder: Path) -> list[Node]:
    """Pick hosts from the cluster's hostfile, whose path starts at the project's `folder`."""
    hosts = read_hostfile(folder / Path(str(request.cluster.hostfile)).expanduser())
    return pick_hosts(hosts, request.nodes, request.ranks_per_node)


class SshNodes(RemoteNodes):
    """Hosts from a hostfile, on which commands run through ssh."""

    def __init__(self, request: NodeRequest, project_folder: Path) -> None:
        super().__init__(request, planned_nodes(request, project_folder))
        self._project_folder = project_folder

    def launch_command(self, mpi: Mpi) -> LaunchCommand:
        return _launch_command(self._request, mpi, self.nodes)

    def run_on(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes] | None = None
    ) -> int:
        argv = ssh_command(self._request.cluster.ssh_options, node.name, in_bash(script))
        return processes.run(argv, output, stop, stdin=stdin, cwd=self._project_folder)

    def answers(self, node: Node, output: Sink, stop: Stop) -> bool:
        """Say whether ssh reaches a node. Fail at once if the node refuses us for good."""
        said = bytearray()
        status = self.run_on(node, "true", said.extend, stop)
        output(bytes(said))
        for refusal, fix in _FINAL_REFUSALS.items():
            if status and refusal in said:
                raise MachineError(f"{node.name}: {last_line(said)}", fix, category="launch")
        return status == 0

    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int:
        return self.run_on(self.nodes[0], self._launch_script(command), output, stop)


@contextlib.contextmanager
def ssh_nodes(request: NodeRequest, supplies: NodeSupplies, stop: Stop) -> Iterator[SshNodes]:
    """Use the hostfile's hosts as nodes, and clean them up after the block."""
    nodes = SshNodes(request, supplies.project_folder)
    try:
        yield nodes
    finally:
        nodes.clean_up()


def _launch_command(request: NodeRequest, mpi: Mpi, nodes: Sequence[Node]) -> LaunchCommand:
    return mpirun_for(request, mpi, nodes, ssh_options=BETWEEN_NODES)


SSH = ClusterType(open_nodes=ssh_nodes, planned_nodes=planned_nodes, launch_command=_launch_command)
