"""What a launch asks of a set of nodes, and what is done on any of them before it."""

import contextlib
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from pipelines.cluster.launchers import LaunchCommand, Node, mpirun
from pipelines.cluster.mpi import Mpi
from pipelines.config.model import Cluster
from pipelines.engines.base import Engine, Workspace, WorkspaceSpec
from pipelines.errors import MachineError
from pipelines.support.debug import Wait, ignoring
from pipelines.support.processes import Sink
from pipelines.support.shell import assignments, printed_values, read_script
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import comma_separated, duration, printable
from pipelines.support.threads import side_by_side

if TYPE_CHECKING:
    from pipelines.cluster.lifecycle import ClusterInUse

START_TIMEOUT = 60.0
QUEUE_TIMEOUT = 1800.0
FOLDER_VARIABLE = "PIPELINES_LAUNCH"
"""A variable of every process of a launch, by which clean-up finds them and no others."""
SECONDS_FOR_GDB = 600
"""How long taking stacks may add to a command."""
SECONDS_FOR_IMAGE = 900
"""How long it may take to send the nodes the cell's image."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeRequest:
    """What a job asks of a cluster."""

    cluster: Cluster
    folder: str
    """Where the installed files go, the same on every node."""
    nodes: int
    ranks_per_node: int | None
    mpi_options: tuple[str, ...]
    mpi_variables: dict[str, str]
    timeout: float
    gpus_per_node: int
    """How many to ask a scheduler for; 0 for a job without GPUs."""
    environment: str
    """Shell lines that make the cell's programs, mpirun among them, reachable."""
    launches: int = 1
    """How many runs may share the nodes, for a scheduler's time limit."""

    @property
    def queue_timeout(self) -> float:
        """The seconds for which to wait for nodes that are in use."""
        return self.cluster.queue_timeout or QUEUE_TIMEOUT

    @property
    def start_timeout(self) -> float:
        """The seconds within which every node must answer."""
        return self.cluster.start_timeout or START_TIMEOUT


class Nodes(Protocol):
    """The nodes of one job in one cell, on a cluster of any type."""

    request: NodeRequest
    """That of the variant whose turn it is. Variants may differ in how they launch."""
    nodes: Sequence[Node]
    folder: str
    """The same path on every node, for the installed files."""

    workspaces: Sequence[Workspace]
    """The nodes as the engine's workspaces, if that is what they are."""

    def launch_command(self, mpi: Mpi) -> LaunchCommand:
        """Make the command that starts the ranks on these very nodes."""

    def run_on(self, node: Node, script: str, output: Sink, stop: Stop) -> int:
        """Run a bash script on a node, and return its exit status."""

    def answers(self, node: Node, output: Sink, stop: Stop) -> bool:
        """Say whether the launcher would reach a node."""

    def put(self, node: Node, archive: IO[bytes], stop: Stop) -> None:
        """Unpack a tar in a node's `folder`."""

    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int:
        """Run the launcher until the ranks have ended, and return its exit status."""

    def feed(self, node: Node, script: str, text: str, output: Sink, stop: Stop) -> int:
        """Run a script as the ranks' user, with a text that may hold secrets as its input."""

    def run_hook(self, node: Node, name: str, output: Sink, stop: Stop) -> int:
        """Run before.sh or after.sh of `folder` on a node, and return its exit status."""

    def can_launch(self, seconds: float) -> bool:
        """Say whether the nodes are still ours, and will be for so long."""

    def lost(self) -> list[str]:
        """Name the nodes that are gone, after a failure."""

    def out_of_memory(self) -> list[str]:
        """Name the nodes that are known to have run out of memory, after a failure."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeSupplies:
    """What this machine lends to a cluster in order to get nodes. Each type uses its own part."""

    project_folder: Path
    engine: Engine
    workspace: WorkspaceSpec
    """The request for each node's workspace, where nodes are containers."""
    preparation: str
    """Bash that readies such a container, and sets `as_user` and `owner`."""
    announce: Callable[[str], None]
    """Tells the user what the run is waiting for."""
    cluster: "ClusterInUse"
    """The cluster, which has been started."""
    output: Sink
    """Takes the output of the cluster's `before`, if that must run again."""


def _always_vacant(use: "ClusterInUse", stop: Stop) -> AbstractContextManager[bool]:
    return contextlib.nullcontext(True)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterType:
    """A way to get nodes. All but `open_nodes` and `vacate` only plan, and so serve a dry run."""

    open_nodes: Callable[[NodeRequest, NodeSupplies, Stop], AbstractContextManager[Nodes]]
    planned_nodes: Callable[[NodeRequest, Path], list[Node]]
    launch_command: Callable[[NodeRequest, Mpi, Sequence[Node]], LaunchCommand]
    allocation_command: Callable[[NodeRequest], list[str]] | None = None
    vacate: Callable[["ClusterInUse", Stop], AbstractContextManager[bool]] = _always_vacant
    """Says whether the cluster's `after` may run, and keeps other commands out meanwhile."""


def numbered_nodes(request: NodeRequest, project_folder: Path) -> list[Node]:
    """Plan nodes whose real names are ours to choose, or not yet known."""
    return [Node(f"node-{index}", request.ranks_per_node or 1) for index in range(request.nodes)]


def mpirun_for(
    request: NodeRequest, mpi: Mpi, nodes: Sequence[Node], ssh_options: str | None = None
) -> LaunchCommand:
    """Make the MPI launcher's command for a request's folder, options and variables."""
    return mpirun(
        mpi,
        nodes,
        request.folder,
        request.mpi_options,
        request.mpi_variables,
        ssh_options=ssh_options,
    )


def wait_until_all_answer(nodes: Nodes, seconds: float, stop: Stop) -> None:
    """Wait for every node to answer, and fail if some have not after `seconds`."""
    reasons = side_by_side(lambda node: _wait_for_node(nodes, node, seconds, stop), nodes.nodes)
    silent = []
    details = []
    for node, reason in zip(nodes.nodes, reasons, strict=True):
        if reason:
            silent.append(node.name)
            details.append(f"{node.name}: {reason}")
    if silent:
        cause = f"{comma_separated(silent, 20)} did not answer within {duration(seconds)}"
        raise MachineError(cause, "\n".join(details), category="launch")


def _wait_for_node(nodes: Nodes, node: Node, seconds: float, stop: Stop) -> str | None:
    """Return None once a node answers, or after `seconds` the reason why it does not."""
    said = bytearray()
    last_failure = b""
    try:
        with stop.limited(seconds) as limited:
            started = time.monotonic()
            wait = Wait(f"{node.name} to answer")
            while not nodes.answers(node, said.extend, limited):
                last_failure = bytes(said)
                said = bytearray()
                wait.goes_on()
                waited = time.monotonic() - started
                limited.sleep(min(2, 0.05 + waited / 4))
    except TimedOut:
        return last_line(last_failure) or "no reply"
    return None


def describe_nodes(nodes: Nodes, as_rank: Callable[[str], str], stop: Stop) -> list[dict[str, str]]:
    """Ask each node what it is. `as_rank` makes a script run where the ranks will."""

    def describe(node: Node) -> dict[str, str]:
        said = bytearray()
        nodes.run_on(node, as_rank(read_script(__file__, "describe-node.sh")), said.extend, stop)
        facts = printed_values(said)
        if "libfabric" not in facts:
            raise MachineError(f"cannot run commands on {node.name}: {last_line(said)}")
        return facts

    return side_by_side(describe, nodes.nodes)


def silent_nodes(nodes: Nodes) -> list[str]:
    """Name the nodes that cannot run a command within five seconds."""

    def is_silent(node: Node) -> bool:
        doing = f"asking whether {node.name} is still there"
        with ignoring(TimedOut, MachineError, doing=doing), Stop().limited(5) as stop:
            return nodes.run_on(node, "true", lambda _: None, stop) != 0
        return True

    silence = side_by_side(is_silent, nodes.nodes)
    return [node.name for node, silent in zip(nodes.nodes, silence, strict=True) if silent]


def require(what: str, run: Callable[[Sink], int]) -> bytes:
    """Return what a command printed, or raise an error with its last line if it fails.

    `run` takes a sink for the command's output, and returns its exit status.
    """
    said = bytearray()
    status = run(said.extend)
    if status:
        raise MachineError(f"{what} failed: {last_line(said)}", category="launch")
    return bytes(said)


def with_marks(folder: str, script: str) -> str:
    """Put before a script the functions of marks.sh, and a run's `folder`."""
    return assignments({"folder": folder}) + read_script(__file__, "marks.sh") + script


def last_line(output: bytes | bytearray) -> str:
    """Return the last line that a command printed, fit for a message."""
    return printable(bytes(output).strip().rpartition(b"\n")[2])


def in_bash(script: str) -> str:
    """Wrap a script for ssh, which hands a line to a login shell that may be any."""
    return shlex.join(["bash", "-c", script])
