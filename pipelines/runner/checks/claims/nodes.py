"""Checks that a job's nodes are what its cell claims."""

import shlex
from collections.abc import Iterator

from pipelines.cluster.launchers import Node
from pipelines.errors import CannotHonour, MachineError
from pipelines.matrix.architectures import architecture_of
from pipelines.runner.checks.claims.facts import is_distro
from pipelines.runner.checks.evidence import Evidence, note
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.nodes.allocation import Allocation
from pipelines.runner.spec.model import CellSpec
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop


def require_machines(allocation: Allocation) -> None:
    """Check each real machine's architecture and distro."""
    spec = allocation.spec
    assert spec.cell is not None
    if not spec.is_remote:  # containers are of the cell's own image
        return
    for node, facts in zip(allocation.nodes.nodes, allocation.facts, strict=True):
        _require_architecture(spec.cell, node, facts)
        mismatch = _other_distro(spec.cell, node, facts)
        if mismatch and not spec.request.cluster.allow_other_distro:
            fix = "Set the cluster's container or allow-other-distro, or the job's when."
            raise MachineError(mismatch, fix, category="toolchain-mismatch")


def check_nodes(allocation: Allocation, output: Sink, stop: Stop) -> Iterator[Evidence]:
    """Check that each real machine has a run's devices, and note one of another distro."""
    spec = allocation.spec
    assert spec.cell is not None
    if not spec.is_remote:
        return
    for node, facts in zip(allocation.nodes.nodes, allocation.facts, strict=True):
        for device in spec.job.devices:
            if allocation.nodes.run_on(node, f"test -e {shlex.quote(device)}", output, stop):
                raise CannotHonour(f"the job asks for {device}, and {node.name} lacks it")
        mismatch = _other_distro(spec.cell, node, facts)
        if mismatch:
            yield note(mismatch)


def _require_architecture(cell: CellSpec, node: Node, facts: Facts) -> None:
    wanted = cell.axes.get("arch")
    real = architecture_of(facts["machine"])
    if wanted and real != wanted:
        cause = f"{node.name} is {real}, but the cell is {wanted}"
        raise MachineError(cause, "Limit the job with when.", category="toolchain-mismatch")


def _other_distro(cell: CellSpec, node: Node, facts: Facts) -> str | None:
    """Say how a node's distro differs from the cell's, if it does."""
    name = facts["distro"]
    version = facts["distro_version"]
    if is_distro(cell.toolchain.distro, name, version):
        return None
    return f"{node.name} is {name} {version}, but the cell is {cell.toolchain.distro_name}"
