"""Asks a workspace what its distro and its toolchain really are."""

from pipelines.engines.base import Workspace
from pipelines.errors import MachineError
from pipelines.runner.sites.cell import protocol
from pipelines.runner.sites.cell.delivery import new_delivery
from pipelines.runner.spec.model import RunSpec
from pipelines.support.processes import Sink
from pipelines.support.shell import printed_values
from pipelines.support.stop import Stop

Facts = dict[str, str]
"""What bin/facts.sh prints, by name. Under "missing" are the build tools that were not found."""


def gather_facts(workspace: Workspace, spec: RunSpec, output: Sink, stop: Stop) -> Facts:
    assert spec.cell is not None
    request = protocol.FactsRequest(
        cc=spec.cell.compiler.cc,
        cxx=spec.cell.compiler.cxx,
        cuda_home=spec.environment.values["CUDA_HOME"],
        tools=[*spec.cell.system.programs, "readelf"],
    )
    printed = bytearray()
    with new_delivery() as delivery:
        delivery.run(workspace, request, output, printed.extend, stop, environment=spec.environment)
    facts = printed_values(printed)
    if "tools" not in facts:
        raise MachineError("could not find out what the cell's toolchain is", in_log=True)
    found = facts.pop("tools")
    facts["missing"] = " ".join(name for name in request.tools if f"/{name} " not in found)
    return facts
