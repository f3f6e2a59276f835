"""Which MPI a job's programs link, and so which launcher must start them."""

from dataclasses import dataclass
from typing import Literal

from pipelines.support.shell import assignments, printed_values, read_script


@dataclass(frozen=True, slots=True)
class Mpi:
    """An MPI, as far as starting its ranks goes."""

    launcher: str
    """The name or the path of its mpirun."""
    protocol: Literal["pmix", "pmi2"]
    """How a rank learns of the others, by the name that srun has for it."""


OPEN_MPI = Mpi("mpirun", "pmix")
MPICH = Mpi("mpiexec.hydra", "pmi2")
"""And those that derive from it, such as MVAPICH and Intel's."""

ALLOW_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
FOR_TESTS = {
    **ALLOW_ROOT,
    "OMPI_MCA_rmaps_base_oversubscribe": "1",  # Open MPI 4
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # Open MPI 5
    "OMPI_MCA_mpi_yield_when_idle": "1",  # a rank that spins would starve the others
}
"""The variables with which a test can call mpiexec itself, with more ranks than there are cores."""


def finding_script(command: str, install: str, dependencies: str) -> str:
    """Write the script that asks a node's loader which MPI a command would use."""
    inputs = {"command": command, "install": install, "dependencies": dependencies}
    return assignments(inputs) + read_script(__file__, "find-mpi.sh")


def found_in(output: bytes) -> Mpi:
    """Read what the script of `finding_script` has printed."""
    found = printed_values(output)
    return Mpi(found["launcher"], "pmi2" if found["protocol"] == "pmi2" else "pmix")
