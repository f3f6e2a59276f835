"""Commands that start ranks. A launcher only makes a command; the nodes run it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

RANK_SCRIPT = "rank.sh"
"""The file in the run's folder on each node, which the launcher starts for each rank."""

# Open MPI 5 reads `-bind-to none` as options b, i, n, d and a program called none.
_ONE_DASH = ("-bind-to", "-map-by", "-rank-by", "-mca", "-oversubscribe", "-report-bindings")
_MPIRUN_DEFAULTS = {"--bind-to": "none", "--map-by": "slot"}
# "[1,3]<stdout>:" or "[prterun-a-7@1,3]<stderr>: ", before a line of rank 3.
_MPIRUN_TAG = re.compile(rb"\[[^\]\s]+,(\d+)\](?:\[[^\]]*\])?<std(?:out|err)>: ?")
# " 3: ", before a line of rank 3.
_SRUN_TAG = re.compile(rb"^ *(\d+): ")


@dataclass(frozen=True, slots=True)
class Node:
    """A host, and how many ranks run on it."""

    name: str
    ranks: int


@dataclass(frozen=True, slots=True)
class LaunchCommand:
    """A launcher's command line, and how to tell its ranks' output apart."""

    argv: list[str]
    tagged: re.Pattern[bytes]
    """Matches the tag that the launcher puts before a rank's line; its group is the rank."""
    env: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return shlex.join(["env", *variables, *self.argv])


def mpi_variables(mentioned: str, *, in_containers: bool, on_one_machine: bool) -> dict[str, str]:
    """Choose Open MPI's defaults for any launcher. `mentioned` has the user's options and names."""
    # MPI carries the handles over TCP, and leaves the fabric to the plugin.
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader,tcp"}
    # A bridge has the same address on every host. Open MPI refuses both this and a list to include.
    if "btl_tcp_if_" not in mentioned:
        env["OMPI_MCA_btl_tcp_if_exclude"] = "lo,docker0,podman0,virbr0"
    if in_containers:  # an unprivileged one may not read another process's memory
        env |= {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", "OMPI_MCA_smsc": "^cma"}
    if on_one_machine:
        env["OMPI_MCA_mpi_yield_when_idle"] = "1"
    return env


def mpirun(
    nodes: Sequence[Node],
    folder: str,
    options: Sequence[str],
    mpi_defaults: Mapping[str, str],
    *,
    ssh_options: str | None = None,
) -> LaunchCommand:
    """Make an mpirun command that works on Open MPI 4 and 5.

    Our defaults go in the environment, where each version passes over the other's names, and where
    the user's options override them; a parameter given twice as an option is an error.
    """
    env = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        **mpi_defaults,
    }
    if ssh_options is not None:
        for prefix in ("OMPI_MCA_plm_rsh", "PRTE_MCA_plm_ssh"):
            env |= {f"{prefix}_no_tree_spawn": "1", f"{prefix}_args": ssh_options}

    hosts = ",".join(f"{node.name}:{node.ranks}" for node in nodes)
    ranks = sum(node.ranks for node in nodes)
    argv = ["mpirun", "--host", hosts, "-np", str(ranks), "--tag-output"]
    user_options = [_with_two_dashes(option) for option in options]
    given = {option.partition("=")[0] for option in user_options}
    for option, value in _MPIRUN_DEFAULTS.items():
        if option not in given:
            argv += [option, value]
    argv += [*user_options, "bash", f"{folder}/{RANK_SCRIPT}"]
    return LaunchCommand(argv, _MPIRUN_TAG, env)


def _with_two_dashes(option: str) -> str:
    return f"-{option}" if option in _ONE_DASH else option


def srun(
    nodes: Sequence[Node],
    folder: str,
    options: Sequence[str],
    env: Mapping[str, str],
    job: Sequence[str],
) -> LaunchCommand:
    """Make an srun command. `job` are the options that name the allocation."""
    argv = [
        "srun",
        *job,
        "--overlap",
        "--cpu-bind=none",
        f"--nodes={len(nodes)}",
        f"--ntasks={sum(node.ranks for node in nodes)}",
        f"--ntasks-per-node={nodes[0].ranks}",
        "--mpi=pmix",
        "--label",
        "--unbuffered",
        "--kill-on-bad-exit=1",
        "--chdir=/",
        *options,
    ]
    argv += ["bash", f"{folder}/{RANK_SCRIPT}", "slurm"]
    return LaunchCommand(argv, _SRUN_TAG, env)
