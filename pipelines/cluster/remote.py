"""What SSH hosts and Slurm nodes share: they outlive the run, so it must leave nothing on them."""

import abc
import contextlib
import math
import os
import shlex
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import IO

from pipelines.cluster.launchers import LaunchCommand, Node
from pipelines.cluster.mpi import Mpi
from pipelines.cluster.nodes import (
    FOLDER_VARIABLE,
    NodeRequest,
    in_bash,
    require,
    silent_nodes,
    with_marks,
)
from pipelines.cluster.tether import Tether
from pipelines.config.model import Cluster
from pipelines.engines.base import Workspace
from pipelines.errors import MachineError, PipelinesError
from pipelines.support import machine
from pipelines.support.debug import ignoring
from pipelines.support.processes import Sink
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop
from pipelines.support.text import digest
from pipelines.support.threads import side_by_side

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


def folder_for(cluster: Cluster, job: str, cell: str) -> str:
    """Name a job's folder on nodes, by which a later command can tell that its owner is dead."""
    parent = (cluster.directory or "/tmp").rstrip("/")
    owner = machine.owner().replace(":", "_")
    return f"{parent}/{_PREFIX}{owner}-{digest(job, cell)[:8]}"


def _owner_of(folder: str, parent: str) -> str:
    """Read the owner back from a path that `folder_for` has made."""
    owner, _, _ = folder.removeprefix(f"{parent}/{_PREFIX}").partition("-")
    return owner.replace("_", ":")


def clean_up_script(folder: str) -> str:
    """Write the script that ends the run which has `folder` on a node, and removes that folder."""
    return with_marks(folder, read_script(__file__, "clean-up.sh"))


class RemoteNodes(abc.ABC):
    """Nodes on other machines, which get a folder for the run and are cleaned afterwards."""

    def __init__(self, request: NodeRequest, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.workspaces: Sequence[Workspace] = ()
        self.folder = request.folder
        self.request = request
        self._to_clean_up: set[Node] = set()
        self._keepers: dict[Node, Tether] = {}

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

    @abc.abstractmethod
    def can_launch(self, seconds: float) -> bool:
        """Say whether the nodes are still ours, and will be for so long."""

    def feed(self, node: Node, script: str, text: str, output: Sink, stop: Stop) -> int:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(os.fsencode(text))
            stdin.seek(0)
            return self.run_on(node, script, output, stop, stdin)

    def run_hook(self, node: Node, name: str, output: Sink, stop: Stop) -> int:
        """Have keep-hooks.sh run a hook. It is started for `before`, and let go for `after`."""
        if name == "before":
            limit = assignments({"seconds": str(math.ceil(self.request.timeout) + 1)})
            script = with_marks(self.folder, limit + read_script(__file__, "keep-hooks.sh"))
            self._keepers[node] = Tether(partial(self._run_marked_keeper, node), script, output)
        elif node not in self._keepers:  # not even `before` was begun
            return 0
        keeper = self._keepers[node]
        with contextlib.ExitStack() as exits:
            if name == "after":
                exits.callback(self._keepers.pop(node).cut)
                keeper.let_go()
            while True:
                words = keeper.next_words(stop)
                if words is None:
                    raise MachineError(f"{node.name} was lost", category="infrastructure")
                if words.startswith(name):
                    return int(words.removeprefix(name))

    def _run_marked_keeper(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes]
    ) -> int:
        """Run keep-hooks.sh with the variable by which clean-up.sh finds it, and waits for it."""
        marked = f"PIPELINES_KEEPER={shlex.quote(self.folder)} exec {in_bash(script)}"
        return self.run_keeper(node, marked, output, stop, stdin)

    def run_keeper(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes]
    ) -> int:
        """Run a script on a node so that it goes on when our own processes are all killed."""
        return self.run_on(node, script, output, stop, stdin)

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
        timeout = f"timeout -k 10 {self.request.timeout + 30:.0f}"
        variables = [f"{name}={value}" for name, value in command.env.items()]
        env = shlex.join(["env", *variables])
        launcher, *arguments = command.argv
        name = shlex.quote(launcher)
        # Only an mpirun that is called by its whole path tells the other hosts where Open MPI is.
        whole_path = f'"$(command -v {name} || echo {name})"'
        start = f"exec {timeout} {env} {whole_path} {shlex.join(arguments)}"
        return self.request.environment + export + start

    def _clean(self, node: Node, folder: str) -> None:
        """Kill the processes of the run that has `folder` on a node, and remove that folder."""
        with ignoring(PipelinesError, doing=f"cleaning up {node.name}"), Stop().limited(8) as stop:
            self.run_on(node, clean_up_script(folder), lambda _: None, stop)
