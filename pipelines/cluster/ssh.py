"""Nodes as SSH hosts. mpirun runs on the first, which must be able to log in to the others."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Literal

from pipelines.cluster.host_locks import HostLock, HostLost, release_all
from pipelines.cluster.hostfile import pick_hosts, read_hostfile
from pipelines.cluster.launchers import LaunchCommand, Node
from pipelines.cluster.lifecycle import ClusterInUse
from pipelines.cluster.mpi import Mpi
from pipelines.cluster.nodes import (
    ClusterType,
    NodeRequest,
    NodeSupplies,
    in_bash,
    last_line,
    mpirun_for,
    numbered_nodes,
    wait_until_all_answer,
)
from pipelines.cluster.remote import RemoteNodes, clean_up_script, ssh_command
from pipelines.config.model import Cluster
from pipelines.errors import InputError, MachineError
from pipelines.support import processes
from pipelines.support.debug import ignoring
from pipelines.support.files import temporary_folder
from pipelines.support.locks import holding
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import comma_separated, digest, duration
from pipelines.support.threads import side_by_side

BETWEEN_NODES = "-oBatchMode=yes -oStrictHostKeyChecking=yes"
"""The options with which mpirun's ssh reaches the other hosts."""

# What ssh says when no wait would help, and the fix for each.
_FINAL_REFUSALS = {
    b"Host key verification failed": "Check the host's key, then add it to your known_hosts.",
    b"Permission denied": "Give ssh a key that the host accepts, in ssh-options or ~/.ssh/config.",
}
_MOST_RESTARTS = 3


def planned_nodes(request: NodeRequest, folder: Path) -> list[Node]:
    """Pick hosts before the cluster is started, when its `before` may yet write the hostfile."""
    try:
        return _chosen_nodes(request, folder)
    except InputError:
        if not request.cluster.before:
            raise
        return numbered_nodes(request, folder)


def _chosen_nodes(request: NodeRequest, folder: Path) -> list[Node]:
    return pick_hosts(_hosts(request.cluster, folder), request.nodes, request.ranks_per_node)


def _hosts(cluster: Cluster, folder: Path) -> dict[str, int | None]:
    """Read a cluster's hostfile, whose path starts at the project's `folder`."""
    return read_hostfile(folder / Path(str(cluster.hostfile)).expanduser())


def _run_over_ssh(
    options: Sequence[str],
    folder: Path,
    host: str,
    script: str,
    output: Sink,
    stop: Stop,
    stdin: IO[bytes] | None = None,
) -> int:
    argv = ssh_command(options, host, in_bash(script))
    return processes.run(argv, output, stop, stdin=stdin, cwd=folder)


class SshNodes(RemoteNodes):
    """Hosts from a hostfile, on which commands run through ssh.

    The connection that holds a host's lock also carries every other command, which saves a login
    for each.
    """

    def __init__(self, request: NodeRequest, project_folder: Path, sockets: Path) -> None:
        super().__init__(request, _chosen_nodes(request, project_folder))
        self._project_folder = project_folder
        self._sockets = sockets
        self._turns: list[HostLock] = []

    def launch_command(self, mpi: Mpi) -> LaunchCommand:
        return _launch_command(self.request, mpi, self.nodes)

    def run_on(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes] | None = None
    ) -> int:
        options = self._options(node.name, is_master=False)
        return _run_over_ssh(options, self._project_folder, node.name, script, output, stop, stdin)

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
        status = self.run_on(self.nodes[0], self._launch_script(command), output, stop)
        unlocked = [turn.host for turn in self._turns if not turn.is_held]
        if unlocked:
            cause = f"the lock on {comma_separated(unlocked)} was lost during the run"
            raise MachineError(cause, category="infrastructure")
        return status

    def can_launch(self, seconds: float) -> bool:
        return all(turn.is_held for turn in self._turns)

    def lock(self, supplies: NodeSupplies, stop: Stop) -> None:
        """Wait until no other command has these hosts. Raise HostLost if they go away meanwhile."""
        limit = self.request.queue_timeout
        try:
            with stop.limited(limit) as limited:
                # All commands take hosts in one order, so that no two wait for each other.
                for claim in self._claim(supplies.cluster, limited):
                    options = self._options(claim.host, is_master=True)
                    run = partial(_run_over_ssh, options, self._project_folder, claim.host)
                    self._turns.append(
                        HostLock(claim.host, run, "run", clean_up_script(self.folder))
                    )
                    self._turns[-1].wait(limited, supplies.announce)
        except TimedOut:
            cause = f"the hosts were still being stopped after {duration(limit)}"
            if self._turns:
                last = self._turns[-1]
                cause = f"{last.host} was still in use by {last.holder} after {duration(limit)}"
            fix = "Raise the cluster's queue-timeout."
            raise MachineError(cause, fix, category="launch") from None
        for turn in self._turns:
            if not turn.is_held:
                raise HostLost(turn.host)

    def unlock(self) -> None:
        release_all(self._turns)

    def _claim(self, use: ClusterInUse, stop: Stop) -> list[HostLock]:
        """Keep other commands from stopping these hosts. Return each host's claim, in order."""
        new = [node.name for node in self.nodes if node.name not in use.claims]
        for host in new:
            run = partial(_run_over_ssh, use.cluster.ssh_options, self._project_folder, host)
            use.claims[host] = HostLock(host, run, "use")
        try:
            for host in new:
                claim = use.claims[host]
                claim.wait(stop)
                if use.cluster.before and claim.stopped_at > (use.started_at or 0):
                    raise HostLost(host)  # an `after` has undone our `before`
        except BaseException:
            release_all(use.claims.pop(host) for host in new)
            raise
        claims = [use.claims[node.name] for node in self.nodes]
        by_identity = {claim.identity: claim for claim in claims}
        return [by_identity[identity] for identity in sorted(by_identity)]

    def _options(self, host: str, *, is_master: bool) -> list[str]:
        socket = self._sockets / digest(host)[:8]
        return [
            *self.request.cluster.ssh_options,
            f"-oControlMaster={'yes' if is_master else 'no'}",
            f'-oControlPath="{str(socket).replace("%", "%%")}"',
            "-oControlPersist=no",
        ]


@contextlib.contextmanager
def ssh_nodes(request: NodeRequest, supplies: NodeSupplies, stop: Stop) -> Iterator[SshNodes]:
    """Have the hostfile's hosts to ourselves, and clean them up after the block."""
    # A socket's path is limited to about 100 bytes, which the usual temporary folder may exceed.
    with holding(supplies.cluster.turn, stop), temporary_folder(Path("/tmp")) as sockets:
        nodes = _locked_nodes(request, supplies, sockets, stop)
        try:
            yield nodes
        finally:
            nodes.unlock()  # each host then cleans up by itself


def _locked_nodes(
    request: NodeRequest, supplies: NodeSupplies, sockets: Path, stop: Stop
) -> SshNodes:
    """Lock the hosts. If they are lost before our turn, start the cluster again."""
    use = supplies.cluster
    restarts = 0
    while True:
        try:
            for claim in use.claims.values():
                if not claim.is_held:
                    raise HostLost(claim.host)
            nodes = SshNodes(request, supplies.project_folder, sockets)
            with contextlib.ExitStack() as on_error:
                on_error.callback(nodes.unlock)
                wait_until_all_answer(nodes, request.start_timeout, stop)
                nodes.lock(supplies, stop)
                on_error.pop_all()
            return nodes
        except HostLost as lost:
            if restarts == _MOST_RESTARTS:
                raise
            restarts += 1
            supplies.announce(f"{lost.cause}, so the cluster is started again")
            use.start_again(supplies.output, stop)


@contextlib.contextmanager
def _vacate(use: ClusterInUse, stop: Stop) -> Iterator[bool]:
    """Lock out other commands, unless one uses a host, waits for it, or has just stopped it.

    A host that does not answer is in nobody's use, and may well be running.
    """
    cluster = use.cluster
    folder = use.folder
    hosts: list[str] = []
    if cluster.after:
        with ignoring(
            InputError, doing="reading the hostfile, which `before` may not have written"
        ):
            hosts = list(_hosts(cluster, folder))

    def lock(host: str, purpose: Literal["use", "stop"]) -> HostLock:
        return HostLock(host, partial(_run_over_ssh, cluster.ssh_options, folder, host), purpose)

    def identity_of(host: str) -> str:
        claim = lock(host, "use")
        with contextlib.ExitStack() as exits, ignoring(MachineError, doing=f"reaching {host}"):
            exits.callback(claim.release)
            claim.wait(stop)
        return claim.identity

    by_identity = dict(zip(side_by_side(identity_of, hosts), hosts, strict=True))
    is_vacant = True
    with contextlib.ExitStack() as exits:
        for identity in sorted(filter(None, by_identity)):
            held = lock(by_identity[identity], "stop")
            exits.callback(held.release)
            with ignoring(MachineError, doing=f"locking {held.host}"):
                is_vacant = held.wait(stop) and held.stopped_at < use.claimed_until
            if not is_vacant:
                break
        yield is_vacant


def _launch_command(request: NodeRequest, mpi: Mpi, nodes: Sequence[Node]) -> LaunchCommand:
    return mpirun_for(request, mpi, nodes, ssh_options=BETWEEN_NODES)


SSH = ClusterType(
    open_nodes=ssh_nodes,
    planned_nodes=planned_nodes,
    launch_command=_launch_command,
    vacate=_vacate,
)
