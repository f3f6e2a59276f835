"""Nodes as containers of the cell's image, on a private network, with a key made for this run."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import IO

from pipelines.cluster.launchers import LaunchCommand, Node
from pipelines.cluster.mpi import Mpi
from pipelines.cluster.nodes import (
    ClusterType,
    NodeRequest,
    NodeSupplies,
    in_bash,
    mpirun_for,
    numbered_nodes,
    require,
)
from pipelines.engines.base import Workspace
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support.archives import read_files
from pipelines.support.processes import Sink
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop
from pipelines.support.threads import side_by_side

_SSH_FOLDER = "/run/pipelines-ssh"
BETWEEN_NODES = f"-F {_SSH_FOLDER}/config"
"""The options with which one node's ssh reaches another."""

_MAKE_KEY = "cd /tmp && ssh-keygen -q -t ed25519 -N '' -f key && tar -c key key.pub && rm key*"
_GIVE_FILES_TO_USER = 'if [[ $user ]]; then chown -R "$owner" .; fi'


class ContainerNodes:
    """Nodes that are workspaces of the engine, each with an sshd. See Nodes for the methods."""

    folder = CONTAINER_ROOT

    def __init__(
        self, request: NodeRequest, containers: dict[Node, Workspace], preparation: str
    ) -> None:
        """`preparation` is bash that readies a container, and sets `as_user` and `owner`."""
        self._preparation = preparation
        self.nodes: Sequence[Node] = list(containers)
        self.request = request
        self._containers = containers
        self.workspaces: Sequence[Workspace] = list(containers.values())

    def start_sshd(self, stop: Stop) -> None:
        """Start an sshd on each node, all with one new key."""
        keys = self._make_key(stop)
        script = (
            self._preparation
            + self.request.environment
            + assignments({"ssh_folder": _SSH_FOLDER, "container_root": CONTAINER_ROOT})
            + read_script(__file__, "start-sshd.sh")
        )
        argv = ["bash", "-c", script]

        def start(node: Node) -> None:
            container = self._containers[node]
            require(f"starting {node.name}", lambda said: container.run(argv, said, stop, env=keys))

        side_by_side(start, self.nodes)

    def _make_key(self, stop: Stop) -> dict[str, str]:
        """Make a key pair on the first node, and return it as the variables of start-sshd.sh."""
        packed = bytearray()
        first = self._containers[self.nodes[0]]
        argv = ["bash", "-c", _MAKE_KEY]
        require("ssh-keygen", lambda said: first.run(argv, said, stop, data=packed.extend))
        files = read_files(bytes(packed))
        return {
            "pipelines_key": files["key"].decode(),
            "pipelines_public_key": files["key.pub"].decode(),
        }

    def launch_command(self, mpi: Mpi) -> LaunchCommand:
        return _launch_command(self.request, mpi, self.nodes)

    def run_on(self, node: Node, script: str, output: Sink, stop: Stop) -> int:
        return self._containers[node].run(["bash", "-c", script], output, stop)

    def answers(self, node: Node, output: Sink, stop: Stop) -> bool:
        script = f"ssh -n {BETWEEN_NODES} {node.name} true"
        return self.run_on(self.nodes[0], script, output, stop) == 0

    def put(self, node: Node, archive: IO[bytes], stop: Stop) -> None:
        argv = ["bash", "-c", self._preparation + _GIVE_FILES_TO_USER]
        container = self._containers[node]
        require("copying", lambda said: container.run(argv, said, stop, files=archive))

    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int:
        script = f'{self._preparation}{self.request.environment}"${{as_user[@]}}" {command}'
        return self.run_on(self.nodes[0], script, output, stop)

    def feed(self, node: Node, script: str, text: str, output: Sink, stop: Stop) -> int:
        as_user = f'"${{as_user[@]}}" env -u pipelines_input {in_bash(script)}'
        argv = ["bash", "-c", f'{self._preparation}{as_user} <<<"$pipelines_input"']
        return self._containers[node].run(argv, output, stop, env={"pipelines_input": text})

    def run_hook(self, node: Node, name: str, output: Sink, stop: Stop) -> int:
        return self.feed(node, f"bash {self.folder}/{name}.sh", "", output, stop)

    def can_launch(self, seconds: float) -> bool:
        return True

    def lost(self) -> list[str]:
        return [node.name for node in self.nodes if not self._containers[node].survives()]

    def out_of_memory(self) -> list[str]:
        return [node.name for node in self.nodes if self._containers[node].ran_out_of_memory()]


@contextlib.contextmanager
def container_nodes(
    request: NodeRequest, supplies: NodeSupplies, stop: Stop
) -> Iterator[ContainerNodes]:
    """Start a container with an sshd for each node, and remove them all after the block."""
    planned = numbered_nodes(request, supplies.project_folder)
    names = [node.name for node in planned]
    with supplies.engine.nodes(supplies.workspace, names, stop) as workspaces:
        containers = dict(zip(planned, workspaces, strict=True))
        nodes = ContainerNodes(request, containers, supplies.preparation)
        nodes.start_sshd(stop)
        yield nodes


def _launch_command(request: NodeRequest, mpi: Mpi, nodes: Sequence[Node]) -> LaunchCommand:
    return mpirun_for(request, mpi, nodes, ssh_options=BETWEEN_NODES)


CONTAINERS = ClusterType(
    open_nodes=container_nodes, planned_nodes=numbered_nodes, launch_command=_launch_command
)
