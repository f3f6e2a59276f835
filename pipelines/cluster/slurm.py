"""Nodes from Slurm. sbatch holds the allocation, and every command is a step in it."""

import contextlib
import math
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from pipelines.cluster.apptainer import require_apptainer
from pipelines.cluster.launchers import LaunchCommand, Node, mpirun, srun
from pipelines.cluster.nodes import (
    ClusterType,
    NodeRequest,
    NodeSupplies,
    in_bash,
    last_line,
    numbered_nodes,
)
from pipelines.cluster.remote import RemoteNodes, ssh_command
from pipelines.errors import MachineError, PipelinesError
from pipelines.support import machine, processes, secrets
from pipelines.support.debug import logger
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import duration

QUEUE_TIMEOUT = 1800.0
JOB_NAME = "pipelines"

_CHOOSES_CPUS = re.compile(r"-[cs]|--(cpus-per-|exclusive|oversubscribe)")
_CLUSTERS = re.compile(r"(?:^| )(?:-M ?|--clusters?[= ])(\S+)")
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED")
# If we run inside a job or a rank ourselves, its variables must not shape our steps.
_FORGET_OUTER_JOB = (
    'for name in "${!SLURM_@}" "${!PMIX_@}" "${!PMI_@}" "${!OMPI_COMM_@}"; do\n'
    '  case $name in SLURM_CONF* | SLURM_CLUSTERS | SLURM_JWT) ;; *) unset "$name" ;; esac\n'
    "done\n"
)


class JobId(NamedTuple):
    """A job's number means something only on its own cluster."""

    number: str = "JOB"
    cluster: str = ""

    @property
    def where(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []

    @property
    def step_options(self) -> list[str]:
        return [f"--jobid={self.number}", *self.where]

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


def sbatch_command(request: NodeRequest) -> list[str]:
    """Make the command that asks for the allocation.

    Slurm's own limit only backs ours up, and counts from the start, not from the queue.
    """
    cluster = request.cluster
    minutes = math.ceil((request.timeout + request.start_timeout) / 60) + 2
    argv = ["sbatch", "--parsable", f"--job-name={JOB_NAME}", f"--comment={machine.owner()}"]
    argv += [f"--nodes={request.nodes}", f"--ntasks-per-node={request.ranks_per_node or 1}"]
    argv += [f"--time={minutes}", "--no-requeue", "--output=/dev/null", "--chdir=/"]
    argv += [f"--partition={cluster.partition}"] if cluster.partition else []
    argv += [f"--gpus-per-node={request.gpus_per_node}"] if request.gpus_per_node else []
    # Else each rank, with all of NCCL's threads, would get one CPU.
    if not any(map(_CHOOSES_CPUS.match, cluster.slurm_options)):
        argv.append("--exclusive")
    return [*argv, *cluster.slurm_options, f"--wrap=sleep {minutes * 60}"]


class _Controller:
    """Slurm's commands, here or on the cluster's login host."""

    def __init__(self, request: NodeRequest, project_folder: Path) -> None:
        self._cluster = request.cluster
        self._project_folder = project_folder

    def run(
        self,
        script: str,
        output: Sink,
        stop: Stop,
        *,
        data: Sink | None = None,
        stdin: IO[bytes] | None = None,
    ) -> int:
        logger.debug("Slurm: %s", script)
        argv = ["bash", "-c", _FORGET_OUTER_JOB + script]
        # sbatch and srun would hand all of our environment to the nodes.
        env: dict[str, str] | None = secrets.environment_without_secrets()
        if self._cluster.login:
            argv = ssh_command(self._cluster.ssh_options, self._cluster.login, in_bash(argv[2]))
            env = None  # ssh hands on none of it, and may need a secret to log in
        folder = self._project_folder
        return processes.run(argv, output, stop, data=data, stdin=stdin, cwd=folder, env=env)

    def ask(self, argv: Sequence[str]) -> str:
        """Run one of Slurm's commands, and return its answer.

        No interrupt cuts this short: a submitted job must be known, to be cancelled.
        """
        answer = bytearray()
        said = bytearray()
        try:
            with Stop().limited(60) as stop:
                status = self.run(shlex.join(argv), said.extend, stop, data=answer.extend)
        except TimedOut:
            raise MachineError(f"{argv[0]} did not answer", category="launch") from None
        if status:
            fix = "Run this on a login node, or set the cluster's login." if status == 127 else ""
            raise MachineError(f"{argv[0]} failed: {last_line(said)}", fix, category="launch")
        return answer.decode(errors="replace").strip()

    def cancel_leftovers(self) -> None:
        named = _CLUSTERS.search(" ".join(self._cluster.slurm_options))
        cluster = named[1] if named else ""
        query = ["squeue", "--me", f"--name={JOB_NAME}", "-o%i %k", *JobId("", cluster).where]
        for line in self.ask(query).splitlines():
            number, _, owner = line.partition(" ")
            if number == "CLUSTER:":  # it heads each one's jobs
                cluster = owner
            elif machine.is_dead(owner):
                self.ask(["scancel", *JobId(number, cluster).where, number])

    def state(self, job: JobId) -> list[str]:
        """Return a job's state, its nodes and the reason that it waits."""
        listed = self.ask(["squeue", "-h", "-tall", *job.where, f"-j{job.number}", "-o%T|%N|%r"])
        return next((line for line in listed.splitlines() if "|" in line), "GONE||").split("|")

    def cancel(self, job: JobId) -> None:
        with contextlib.suppress(PipelinesError):
            self.ask(["scancel", *job.where, job.number])
            deadline = time.monotonic() + 5
            while self.state(job)[0] in ("RUNNING", "COMPLETING") and time.monotonic() < deadline:
                time.sleep(0.2)


class SlurmNodes(RemoteNodes):
    """The nodes of one Slurm allocation."""

    def __init__(
        self, request: NodeRequest, controller: _Controller, job: JobId, names: list[str]
    ) -> None:
        super().__init__(request, [Node(name, request.ranks_per_node or 1) for name in names])
        self.job = job
        self._controller = controller

    def launch_command(self) -> LaunchCommand:
        return _launch_command(self._request, self.nodes, self.job)

    def run_on(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes] | None = None
    ) -> int:
        step = [
            "srun",
            *self.job.step_options,
            "--overlap",
            "--nodes=1",
            "--ntasks=1",
            "--mpi=none",
        ]
        step += [f"--nodelist={node.name}", "--chdir=/", "--cpu-bind=none", "--quiet"]
        line = shlex.join([*step, "bash", "-c", script])
        return self._controller.run(f"exec {line}", output, stop, stdin=stdin)

    def launch(self, command: LaunchCommand, output: Sink, stop: Stop) -> int:
        if command.argv[0] == "srun":
            return self._controller.run(f"exec {command}", output, stop)
        # mpirun learns the allocation from these; the step that it runs in has only one node.
        allocation = {
            "SLURM_JOB_ID": self.job.number,
            "SLURM_JOBID": self.job.number,
            "SLURM_NODELIST": ",".join(node.name for node in self.nodes),
            "SLURM_TASKS_PER_NODE": f"{self.nodes[0].ranks}(x{len(self.nodes)})",
            "SLURM_OVERLAP": "1",
        }
        inside = LaunchCommand(command.argv, command.tagged, {**allocation, **command.env})
        script = _FORGET_OUTER_JOB + self._launch_script(inside)
        return self.run_on(self.nodes[0], script, output, stop)

    def lost(self) -> list[str]:
        if (state := self._controller.state(self.job)[0]) not in ("RUNNING", "NODE_FAIL"):
            raise MachineError(f"Slurm ended job {self.job} from outside: {state}")
        return super().lost()


@contextlib.contextmanager
def slurm_nodes(request: NodeRequest, supplies: NodeSupplies, stop: Stop) -> Iterator[SlurmNodes]:
    controller = _Controller(request, supplies.project_folder)
    controller.cancel_leftovers()
    if request.cluster.container:
        where = request.cluster.login or "this host, which stands for the cluster's nodes,"
        require_apptainer(lambda script, said: controller.run(script, said, stop), request, where)
    job = JobId(*controller.ask(sbatch_command(request)).splitlines()[-1].split(";")[:2])
    nodes = None
    try:
        listed = _wait_in_queue(controller, job, request, supplies.announce, stop)
        names = controller.ask(["scontrol", "show", "hostnames", listed]).split()
        nodes = SlurmNodes(request, controller, job, names)
        yield nodes
    finally:
        if nodes:
            nodes.clean_up()
        controller.cancel(job)


def _wait_in_queue(
    controller: _Controller,
    job: JobId,
    request: NodeRequest,
    waiting: Callable[[str], None],
    stop: Stop,
) -> str:
    limit = request.cluster.queue_timeout or QUEUE_TIMEOUT
    started = time.monotonic()
    while True:
        state, nodes, reason = controller.state(job)
        waited = time.monotonic() - started
        if state == "RUNNING":
            return nodes
        if state not in _WAITING:
            raise MachineError(f"Slurm job {job} became {state} before it ran", category="launch")
        if waited > limit:
            cause = f"Slurm job {job} was still queued after {duration(limit)} ({reason})"
            raise MachineError(cause, "Raise the cluster's queue-timeout.", category="launch")
        waiting(f"queued as job {job} ({reason})")
        stop.sleep(min(10, 0.2 + waited / 10))


def _launch_command(
    request: NodeRequest, nodes: Sequence[Node], job: JobId | None = None
) -> LaunchCommand:
    """Make the launcher's command. Before there is a `job`, a placeholder stands for its number."""
    options = request.mpi_options
    # mpi-options are written for mpirun, so giving any chooses it.
    launcher = request.cluster.launcher or ("mpirun" if options else "srun")
    if launcher == "mpirun":
        return mpirun(nodes, request.folder, options, request.mpi_variables)
    step_options = (job or JobId()).step_options
    return srun(nodes, request.folder, options, request.mpi_variables, step_options)


SLURM = ClusterType(
    open_nodes=slurm_nodes,
    planned_nodes=numbered_nodes,
    launch_command=_launch_command,
    allocation_command=sbatch_command,
)
