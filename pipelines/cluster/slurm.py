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
from pipelines.cluster.launchers import LaunchCommand, Node, srun
from pipelines.cluster.lifecycle import ClusterInUse
from pipelines.cluster.mpi import Mpi
from pipelines.cluster.nodes import (
    SECONDS_FOR_GDB,
    SECONDS_FOR_IMAGE,
    ClusterType,
    NodeRequest,
    NodeSupplies,
    in_bash,
    last_line,
    mpirun_for,
    numbered_nodes,
)
from pipelines.cluster.remote import RemoteNodes, clean_up_script, ssh_command
from pipelines.cluster.tether import Tether
from pipelines.config.model import Cluster
from pipelines.errors import MachineError, PipelinesError
from pipelines.support import machine, processes, secrets
from pipelines.support.debug import Wait, ignoring, logger
from pipelines.support.processes import Sink
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import duration

JOB_NAME = "pipelines"

# An option of sbatch such as "-c8", "--cpus-per-task=8" or "--exclusive".
_CHOOSES_CPUS = re.compile(r"-[cs]|--(cpus-per-|exclusive|oversubscribe)")
# "-M far" or "--clusters=far,near", among the options of sbatch.
_CLUSTERS = re.compile(r"(?:^| )(?:-M ?|--clusters?[= ])(\S+)")
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED")
_NOT_YET_ENDED = ("RUNNING", "COMPLETING")
_COMMAND_NOT_FOUND = 127
_KEEPER_STEP = "hooks"
_MOST_MINUTES_FOR_VARIANTS = 8 * 60  # if the machine of a command dies, its allocation stays


class JobId(NamedTuple):
    """A Slurm job's number, with its cluster: the number means nothing on another."""

    number: str = "JOB"
    cluster: str = ""

    @property
    def cluster_options(self) -> list[str]:
        """The options that lead a command of Slurm to the job's cluster."""
        return [f"--clusters={self.cluster}"] if self.cluster else []

    @property
    def step_options(self) -> list[str]:
        """The options with which srun starts a step in the job."""
        return [f"--jobid={self.number}", *self.cluster_options]

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


class _JobStatus(NamedTuple):
    """What squeue says of a job."""

    state: str
    """Such as PENDING or RUNNING, or our own GONE for a job that squeue does not list."""
    node_list: str = ""
    """In Slurm's short form, such as gpu-[1-4]."""
    reason: str = ""
    """Why the job waits."""


def sbatch_command(request: NodeRequest) -> list[str]:
    """Make the command that asks for the allocation.

    Slurm's own limit only backs ours up, and counts from the start, not from the queue. For
    several variants it asks for more time, and settles for that of one.
    """
    cluster = request.cluster
    repeat_for_stack = request.timeout + SECONDS_FOR_GDB
    seconds = request.start_timeout + request.timeout + repeat_for_stack
    if cluster.container:
        seconds += SECONDS_FOR_IMAGE
    least_minutes = math.ceil(seconds / 60) + 2
    for_others = math.ceil((request.launches - 1) * request.timeout / 60)
    minutes = max(least_minutes, min(least_minutes + for_others, _MOST_MINUTES_FOR_VARIANTS))
    argv = [
        "sbatch",
        "--parsable",
        f"--job-name={JOB_NAME}",
        f"--comment={machine.owner()}",
        f"--nodes={request.nodes}",
        f"--ntasks-per-node={request.ranks_per_node or 1}",
        f"--time={minutes}",
        "--no-requeue",
        "--output=/dev/null",
        "--chdir=/",
    ]
    if minutes > least_minutes:
        argv.append(f"--time-min={least_minutes}")
    if cluster.partition:
        argv.append(f"--partition={cluster.partition}")
    if request.gpus_per_node:
        argv.append(f"--gpus-per-node={request.gpus_per_node}")
    # Else each rank, with all of NCCL's threads, would get one CPU.
    if not any(map(_CHOOSES_CPUS.match, cluster.slurm_options)):
        argv.append("--exclusive")
    return [*argv, *cluster.slurm_options, f"--wrap=sleep {minutes * 60}"]


class _Controller:
    """Slurm's commands, here or on the cluster's login host."""

    def __init__(self, cluster: Cluster, project_folder: Path) -> None:
        self._cluster = cluster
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
        """Run a bash script where Slurm's commands are, and return its exit status."""
        logger.debug("Slurm: %s", script)
        script = _outside_any_job(script)
        if self._cluster.login:
            argv = ssh_command(self._cluster.ssh_options, self._cluster.login, in_bash(script))
            env = None  # ssh hands on none of our environment, and may need a secret to log in
        else:
            argv = ["bash", "-c", script]
            # sbatch and srun would hand all of our environment to the nodes.
            env = secrets.environment_without_secrets()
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
            fix = ""
            if status == _COMMAND_NOT_FOUND:
                fix = "Run this on a login node, or set the cluster's login."
            raise MachineError(f"{argv[0]} failed: {last_line(said)}", fix, category="launch")
        return answer.decode(errors="replace").strip()

    def run_as_orphan(self, command: str, output: Sink, stop: Stop, stdin: IO[bytes]) -> int:
        """Run a command so that no kill of our own tree of processes reaches it."""
        return self.run(f"(set -m; {command} <&0 2>&1 &) | cat", output, stop, stdin=stdin)

    def submit(self, request: NodeRequest) -> JobId:
        """Ask for an allocation, and return its job."""
        answer = self.ask(sbatch_command(request)).splitlines()[-1]  # "7", or "7;far"
        return JobId(*answer.split(";")[:2])

    def guard(self, job: JobId, request: NodeRequest) -> Tether:
        """Start the script that cleans a job's nodes and cancels it, if this process dies."""
        on_each_node = [f"--nodes={request.nodes}", f"--ntasks={request.nodes}"]
        commands = {
            "state": ["squeue", "-h", *job.cluster_options, f"-j{job.number}", "-o%T"],
            "clean_up": _step_command(job, clean_up_script(request.folder), *on_each_node),
            "cancel": ["scancel", *job.cluster_options, job.number],
        }
        script = assignments({name: shlex.join(argv) for name, argv in commands.items()})

        def run(whole: str, output: Sink, stop: Stop, stdin: IO[bytes]) -> int:
            return self.run_as_orphan(in_bash(whole), output, stop, stdin)

        return Tether(run, script + read_script(__file__, "give-back.sh"), lambda _: None)

    def cancel_leftovers(self, stop: Stop) -> None:
        """Cancel this user's jobs whose pipelines process has died, in case their guard has too."""
        named = _CLUSTERS.search(" ".join(self._cluster.slurm_options))
        cluster = named[1] if named else ""
        where = JobId(cluster=cluster).cluster_options
        listed = self.ask(["squeue", "--me", f"--name={JOB_NAME}", "-o%i %k", *where])
        for line in listed.splitlines():
            first_word, _, rest = line.partition(" ")
            if first_word == "CLUSTER:":  # this line heads each cluster's jobs
                cluster = rest
            elif machine.is_dead(rest):  # a job's comment names its owner
                job = JobId(first_word, cluster)
                self._wait_for_after(job, stop)
                self.ask(["scancel", *job.cluster_options, job.number])

    def _wait_for_after(self, job: JobId, stop: Stop) -> None:
        """Wait for the steps that run a job's `after`, which began when its command died."""
        query = ["squeue", "-h", "--steps", *job.cluster_options, f"-j{job.number}", "-o%j"]
        wait = Wait(f"the `after` of Slurm job {job}")
        while _KEEPER_STEP in self.ask(query).split():
            wait.goes_on()
            stop.sleep(0.5)

    def seconds_left(self, job: JobId) -> float:
        """Ask how long a job may still run."""
        answer = self.ask(["squeue", "-h", *job.cluster_options, f"-j{job.number}", "-o%L"])
        # Such as "1-02:03:04" or "3:04". Anything else, such as UNLIMITED, sets no limit.
        numbers = re.findall(r"\d+", answer.rpartition("\n")[2])
        units = (1, 60, 3600, 86400)
        seconds = [int(number) * unit for number, unit in zip(numbers[::-1], units, strict=False)]
        return sum(seconds) if seconds else math.inf

    def status(self, job: JobId) -> _JobStatus:
        """Ask squeue about a job."""
        query = ["squeue", "-h", "-tall", *job.cluster_options, f"-j{job.number}", "-o%T|%N|%r"]
        for line in self.ask(query).splitlines():
            if "|" in line:
                return _JobStatus(*line.split("|", 2))
        return _JobStatus("GONE")

    def cancel(self, job: JobId) -> None:
        """Cancel a job, and wait up to five seconds for it to end."""
        with ignoring(PipelinesError, doing=f"cancelling the Slurm job {job}"):
            self.ask(["scancel", *job.cluster_options, job.number])
            deadline = time.monotonic() + 5
            while self.status(job).state in _NOT_YET_ENDED and time.monotonic() < deadline:
                time.sleep(0.2)


class SlurmNodes(RemoteNodes):
    """The nodes of one Slurm allocation."""

    def __init__(
        self, request: NodeRequest, controller: _Controller, job: JobId, names: list[str]
    ) -> None:
        super().__init__(request, [Node(name, request.ranks_per_node or 1) for name in names])
        self.job = job
        self._controller = controller
        self._ends_at = time.monotonic() + controller.seconds_left(job)

    def launch_command(self, mpi: Mpi) -> LaunchCommand:
        return _launch_command(self.request, mpi, self.nodes, self.job)

    def run_on(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes] | None = None
    ) -> int:
        return self._controller.run(f"exec {self._step(node, script)}", output, stop, stdin=stdin)

    def run_keeper(
        self, node: Node, script: str, output: Sink, stop: Stop, stdin: IO[bytes]
    ) -> int:
        # A step dies with its srun, so srun must outlive us.
        step = self._step(node, script, f"--job-name={_KEEPER_STEP}", "--unbuffered")
        return self._controller.run_as_orphan(step, output, stop, stdin)

    def can_launch(self, seconds: float) -> bool:
        return time.monotonic() + seconds < self._ends_at

    def _step(self, node: Node, script: str, *options: str) -> str:
        """Write the command that runs a script on one node."""
        on_node = ["--nodes=1", "--ntasks=1", f"--nodelist={node.name}"]
        return shlex.join(_step_command(self.job, script, *options, *on_node))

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
        script = _outside_any_job(self._launch_script(inside))
        return self.run_on(self.nodes[0], script, output, stop)

    def lost(self) -> list[str]:
        state = self._controller.status(self.job).state
        if state not in ("RUNNING", "NODE_FAIL"):
            raise MachineError(f"Slurm ended job {self.job} from outside: {state}")
        return super().lost()


@contextlib.contextmanager
def slurm_nodes(request: NodeRequest, supplies: NodeSupplies, stop: Stop) -> Iterator[SlurmNodes]:
    """Get an allocation and wait for it. After the block, clean its nodes up and cancel it."""
    controller = _Controller(request.cluster, supplies.project_folder)
    controller.cancel_leftovers(stop)
    if request.cluster.container:
        where = request.cluster.login or "this host, which stands for the cluster's nodes,"
        require_apptainer(lambda script, said: controller.run(script, said, stop), request, where)
    job = controller.submit(request)
    guard = controller.guard(job, request)
    nodes = None
    try:
        node_list = _wait_in_queue(controller, job, request, supplies.announce, stop)
        names = controller.ask(["scontrol", "show", "hostnames", node_list]).split()
        nodes = SlurmNodes(request, controller, job, names)
        yield nodes
    finally:
        if nodes:
            nodes.clean_up()
        controller.cancel(job)
        guard.cut()


def _step_command(job: JobId, script: str, *options: str) -> list[str]:
    """Make the command that runs a script of ours in a job, beside whatever else runs there."""
    fixed = ["--overlap", "--mpi=none", "--chdir=/", "--cpu-bind=none", "--quiet"]
    return ["srun", *job.step_options, *options, *fixed, "bash", "-c", script]


@contextlib.contextmanager
def _vacate(use: ClusterInUse, stop: Stop) -> Iterator[bool]:
    """End the jobs of killed commands. Who else uses the nodes is Slurm's own business."""
    with ignoring(MachineError, doing="cancelling the jobs of killed commands"):
        _Controller(use.cluster, use.folder).cancel_leftovers(stop)
    yield True


def _wait_in_queue(
    controller: _Controller,
    job: JobId,
    request: NodeRequest,
    announce: Callable[[str], None],
    stop: Stop,
) -> str:
    """Wait until a job runs, and return its nodes in Slurm's short form."""
    limit = request.queue_timeout
    started = time.monotonic()
    while True:
        state, node_list, reason = controller.status(job)
        waited = time.monotonic() - started
        if state == "RUNNING":
            return node_list
        if state not in _WAITING:
            raise MachineError(f"Slurm job {job} became {state} before it ran", category="launch")
        if waited > limit:
            cause = f"Slurm job {job} was still queued after {duration(limit)} ({reason})"
            raise MachineError(cause, "Raise the cluster's queue-timeout.", category="launch")
        announce(f"queued as job {job} ({reason})")
        stop.sleep(min(10, 0.2 + waited / 10))


def _outside_any_job(script: str) -> str:
    """Make a script first drop the variables of the Slurm job or the rank that it runs in."""
    return read_script(__file__, "forget-outer-job.sh") + script


def _launch_command(
    request: NodeRequest, mpi: Mpi, nodes: Sequence[Node], job: JobId | None = None
) -> LaunchCommand:
    """Make the launcher's command. Before there is a `job`, a placeholder stands for its number."""
    options = request.mpi_options
    # mpi-options are written for mpirun, so giving any chooses it.
    default_launcher = "mpirun" if options else "srun"
    launcher = request.cluster.launcher or default_launcher
    if launcher == "mpirun":
        return mpirun_for(request, mpi, nodes)
    step_options = (job or JobId()).step_options
    return srun(mpi, nodes, request.folder, options, request.mpi_variables, step_options)


SLURM = ClusterType(
    open_nodes=slurm_nodes,
    planned_nodes=numbered_nodes,
    launch_command=_launch_command,
    allocation_command=sbatch_command,
    vacate=_vacate,
)
