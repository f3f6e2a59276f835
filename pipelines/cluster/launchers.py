"""Commands that start ranks. A launcher only makes a command; the nodes run it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

RANK_SCRIPT = "rank.sh"

# Open MPI 5 reads `-bind-to none` as options b, i, n, d and a program called none.
_ONE_DASH = ("-bind-to", "-map-by", "-rank-by", "-mca", "-oversubscribe", "-report-bindings")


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
        return shlex.join(["env", *(f"{k}={v}" for k, v in self.env.items()), *self.argv])


def mpi_variables(mentioned: str, *, in_containers: bool, on_one_machine: bool) -> dict[str, str]:
    """Choose Open MPI's defaults for any launcher. `mentioned` has the user's options and names."""
    # MPI carries the handles over TCP, and leaves the fabric to the plugin.
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader,tcp"}
    # A bridge has the same address on every host. Open MPI refuses both this and a list to include.
    if "btl_tcp_if_" not in mentioned:
        env["OMPI_MCA_btl_tcp_if_exclude"] = "lo,docker0,podman0,virbr0"
    if in_containers:  # an unprivileged one may not read another process's memory
        env |= {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", "OMPI_MCA_smsc": "^cma"}
    return env | ({"OMPI_MCA_mpi_yield_when_idle": "1"} if on_one_machine else {})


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
    own = [f"-{option}" if option in _ONE_DASH else option for option in options]
    argv = ["mpirun", "--host", ",".join(f"{node.name}:{node.ranks}" for node in nodes)]
    argv += ["-np", str(sum(node.ranks for node in nodes)), "--tag-output"]
    for option, value in (("--bind-to", "none"), ("--map-by", "slot")):
        if not any(word.partition("=")[0] == option for word in own):
            argv += [option, value]
    tag = re.compile(rb"\[[^\]\s]+,(\d+)\](?:\[[^\]]*\])?<std(?:out|err)>: ?")
    return LaunchCommand([*argv, *own, "bash", f"{folder}/{RANK_SCRIPT}"], tag, env)


def srun(
    nodes: Sequence[Node],
    folder: str,
    options: Sequence[str],
    env: Mapping[str, str],
    job: Sequence[str],
) -> LaunchCommand:
    """Make an srun command. `job` are the options that name the allocation."""
    argv = ["srun", *job, "--overlap", "--cpu-bind=none", f"--nodes={len(nodes)}"]
    argv += [f"--ntasks={sum(n.ranks for n in nodes)}", f"--ntasks-per-node={nodes[0].ranks}"]
    argv += ["--mpi=pmix", "--label", "--unbuffered", "--kill-on-bad-exit=1", "--chdir=/"]
    script = ["bash", f"{folder}/{RANK_SCRIPT}", "slurm"]
    return LaunchCommand([*argv, *options, *script], re.compile(rb"^ *(\d+): "), env)
