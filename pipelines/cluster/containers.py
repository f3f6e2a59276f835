"""Nodes as containers of the cell's image, on a private network, with a key made for this run."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import IO

from pipelines.cluster.launchers import LaunchCommand, Node, mpirun
from pipelines.cluster.nodes import ClusterType, NodeRequest, NodeSupplies, numbered_nodes, require
from pipelines.engines.base import Workspace
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.support.archives import read_files
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop
from pipelines.support.threads import side_by_side

_SSH = "/run/pipelines-ssh"
BETWEEN_NODES = f"-F {_SSH}/config"
_MAKE_KEY = "cd /tmp && ssh-keygen -q -t ed25519 -N '' -f key && tar -c key key.pub && rm key*"
# One key is both the user's and every host's, so host keys are checked without an exchange.
_START_SSHD = rf"""
set -e
umask 077
mkdir -p {_SSH} /run/sshd
cd {_SSH}
printf %s "$pipelines_key" >key
printf %s "$pipelines_public_key" >authorized_keys
printf '* %s' "$pipelines_public_key" >known_hosts
unset pipelines_key pipelines_public_key
# A session starts bare, so give it the image's environment and the cell's.
export -p | grep -vE '^declare -x (HOSTNAME|PWD|OLDPWD|SHLVL)\b' >enter
echo "cd {CONTAINER_ROOT} && exec ${{as_user[*]}}" 'bash -c "$SSH_ORIGINAL_COMMAND"' >>enter
printf '%s\n' 'HostKey {_SSH}/key' 'AuthorizedKeysFile {_SSH}/authorized_keys' 'UsePAM no' \
  'PermitRootLogin prohibit-password' 'PasswordAuthentication no' 'StrictModes no' \
  'ForceCommand bash {_SSH}/enter' 'MaxStartups 1000' >sshd_config
printf '%s\n' 'IdentityFile {_SSH}/key' 'UserKnownHostsFile {_SSH}/known_hosts' 'BatchMode yes' \
  'StrictHostKeyChecking yes' 'CheckHostIP no' 'KexAlgorithms curve25519-sha256' \
  'ConnectTimeout 5' 'User root' >config
[[ ! $user ]] || chown -R "$owner" .
sed -i 's/^root:![^:]*/root:*/' /etc/shadow
umask 022
/usr/sbin/sshd -D -e -f sshd_config </dev/null >sshd.log 2>&1 &
# libfabric passes over an interface that the kernel has not yet reported as running.
for _ in {{1..150}}; do
  [[ $(cat /sys/class/net/eth0/operstate 2>/dev/null || echo up) != up ]] || break
  sleep 0.02
done
"""


class ContainerNodes:
    """Nodes that are workspaces of the engine, each with an sshd."""

    folder = CONTAINER_ROOT

    def __init__(
        self, request: NodeRequest, containers: dict[Node, Workspace], preparation: str
    ) -> None:
        """`preparation` is bash that readies a container, and sets `as_user` and `owner`."""
        self._preparation = preparation
        self.nodes: Sequence[Node] = list(containers)
        self._request = request
        self._containers = containers
        self.workspaces: Sequence[Workspace] = list(containers.values())

    def start_sshd(self, stop: Stop) -> None:
        packed = bytearray()
        first = self._containers[self.nodes[0]]
        argv = ["bash", "-c", _MAKE_KEY]
        require("ssh-keygen", lambda said: first.run(argv, said, stop, data=packed.extend))
        files = {name: data.decode() for name, data in read_files(bytes(packed)).items()}
        keys = {"pipelines_key": files["key"], "pipelines_public_key": files["key.pub"]}
        argv = ["bash", "-c", self._preparation + self._request.environment + _START_SSHD]

        def start(node: Node) -> None:
            container = self._containers[node]
            require(f"starting {node.name}", lambda said: container.run(argv, said, stop, env=keys))

        side_by_side(start, self.nodes)

    def launch_command(self) -> LaunchCommand:
        return _launch_command(self._request, self.nodes)

    def run_on(self, node: Node, script: str, output: Sink, stop: Stop) -> int:
        return self._containers[node].run(["bash", "-c", script], output, stop)

    def answers(self, node: Node, output: Sink, stop: Stop) -> bool:
        script = f"ssh -n {BETWEEN_NODES} {node.name} true"
        return self.run_on(self.nodes[0], script, output, stop) == 0

    def put(self, node: Node, archive: IO[bytes], stop: Stop) -> None:
        script = f'{self._preparation}[[ ! $user ]] || chown -R "$owner" .'
        argv = ["bash", "-c", script]
        container = self._containers[node]
        require("copying", lambda said: container.run(argv, said, stop, files=archive))

    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int:
        script = f'{self._preparation}{self._request.environment}"${{as_user[@]}}" {command}'
        return self.run_on(self.nodes[0], script, output, stop)

    def clean_up(self) -> None:
        """Do nothing: `put` overwrites, and the containers go with all that runs in them."""

    def lost(self) -> list[str]:
        return [node.name for node, each in self._containers.items() if not each.survives()]

    def out_of_memory(self) -> list[str]:
        return [node.name for node, each in self._containers.items() if each.ran_out_of_memory()]


@contextlib.contextmanager
def container_nodes(
    request: NodeRequest, supplies: NodeSupplies, stop: Stop
) -> Iterator[ContainerNodes]:
    planned = numbered_nodes(request, supplies.project_folder)
    names = [node.name for node in planned]
    with supplies.engine.nodes(supplies.workspace, names, stop) as workspaces:
        containers = dict(zip(planned, workspaces, strict=True))
        nodes = ContainerNodes(request, containers, supplies.preparation)
        nodes.start_sshd(stop)
        yield nodes


def _launch_command(request: NodeRequest, nodes: Sequence[Node]) -> LaunchCommand:
    return mpirun(
        nodes, request.folder, request.mpi_options, request.mpi_variables, ssh_options=BETWEEN_NODES
    )


CONTAINERS = ClusterType(
    open_nodes=container_nodes, planned_nodes=numbered_nodes, launch_command=_launch_command
)
