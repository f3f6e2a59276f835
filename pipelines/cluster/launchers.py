"""Commands that start ranks. A launcher only makes a command; the nodes run it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.cluster.mpi import ALLOW_ROOT, Mpi

RANK_SCRIPT = "rank.sh"
"""The file in the run's folder on each node, which the launcher starts for each rank."""

# Open MPI 5 reads `-bind-to none` as options b, i, n, d and a program called none.
_ONE_DASH = ("-bind-to", "-map-by", "-rank-by", "-mca", "-oversubscribe", "-report-bindings")
_MPIRUN_DEFAULTS = {"--bind-to": "none", "--map-by": "slot"}
# "[1,3]<stdout>:" or "[prterun-a-7@1,3]<stderr>: ", before a line of rank 3.
_MPIRUN_TAG = re.compile(rb"\[[^\]\s]+,(\d+)\](?:\[[^\]]*\])?<std(?:out|err)>: ?")
# "[3] ", before a line of rank 3.
_HYDRA_TAG = re.compile(rb"^\[(\d+)\] ")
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


def mpi_variables(mentioned: str, *, in_apptainer: bool, on_one_machine: bool) -> dict[str, str]:
    """Choose Open MPI's defaults for any launcher. `mentioned` has the user's options and names."""
    # MPI carries the handles over TCP, and leaves the fabric to the plugin.
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader,tcp"}
    # A bridge has the same address on every host. Open MPI refuses both this and a list to include.
    if "btl_tcp_if_" not in mentioned:
        env["OMPI_MCA_btl_tcp_if_exclude"] = "lo,docker0,podman0,virbr0"
    if in_apptainer:  # each rank has a user namespace, and may not read the memory of another
        env |= {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", "OMPI_MCA_smsc": "^cma"}
    if on_one_machine:
        env["OMPI_MCA_mpi_yield_when_idle"] = "1"
    return env


def mpirun(
    mpi: Mpi,
    nodes: Sequence[Node],
    folder: str,
    options: Sequence[str],
    mpi_defaults: Mapping[str, str],
    *,
    ssh_options: str | None = None,
) -> LaunchCommand:
    """Make the command of an MPI's own launcher. Without `ssh_options` it goes through Slurm."""
    hosts = ",".join(f"{node.name}:{node.ranks}" for node in nodes)
    ranks = str(sum(node.ranks for node in nodes))
    program = ["bash", f"{folder}/{RANK_SCRIPT}"]
    if mpi.protocol == "pmi2":
        argv = [mpi.launcher, "-hosts", hosts, "-n", ranks, "-prepend-rank", *options, *program]
        return LaunchCommand(argv, _HYDRA_TAG, _hydra_variables(ssh_options))
    argv = [mpi.launcher, "--host", hosts, "-np", ranks, "--tag-output"]
    argv += [*_open_mpi_options(options), *program]
    return LaunchCommand(argv, _MPIRUN_TAG, _open_mpi_variables(mpi_defaults, ssh_options))


def _hydra_variables(ssh_options: str | None) -> dict[str, str]:
    if ssh_options is None:
        return {}
    return {
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXTRA_ARGS": ssh_options,
        "HYDRA_LAUNCH_EXTRA_ARGS": ssh_options,  # its name before MPICH 4.1
    }


def _open_mpi_variables(mpi_defaults: Mapping[str, str], ssh_options: str | None) -> dict[str, str]:
    """Give our defaults to Open MPI 4 and 5 alike.

    In the environment each version passes over the other's names, and the user's options override
    them. A parameter that is given twice as an option is an error.
    """
    env = {**ALLOW_ROOT, **mpi_defaults}
    if ssh_options is not None:
        for prefix in ("OMPI_MCA_plm_rsh", "PRTE_MCA_plm_ssh"):
            env |= {f"{prefix}_no_tree_spawn": "1", f"{prefix}_args": ssh_options}
    return env


def _open_mpi_options(options: Sequence[str]) -> list[str]:
    """Put before the user's options those of our defaults that they do not replace."""
    user_options = [_with_two_dashes(option) for option in options]
    given = {option.partition("=")[0] for option in user_options}
    defaults = []
    for option, value in _MPIRUN_DEFAULTS.items():
        if option not in given:
            defaults += [option, value]
    return defaults + user_options


def _with_two_dashes(option: str) -> str:
    return f"-{option}" if option in _ONE_DASH else option


def srun(
    mpi: Mpi,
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
        f"--mpi={mpi.protocol}",
        "--label",
        "--unbuffered",
        "--kill-on-bad-exit=1",
        "--chdir=/",
        *options,
    ]
    argv += ["bash", f"{folder}/{RANK_SCRIPT}", "slurm"]
    return LaunchCommand(argv, _SRUN_TAG, env)
