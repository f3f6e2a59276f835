"""Gets a job's nodes from its cluster, and waits until they can run its programs."""

import base64
import contextlib
import dataclasses
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

from pipelines.cluster import CLUSTER_TYPES
from pipelines.cluster.apptainer import EXPORT, Apptainer
from pipelines.cluster.launchers import Node
from pipelines.cluster.lifecycle import ClusterInUse
from pipelines.cluster.nodes import (
    SECONDS_FOR_IMAGE,
    Nodes,
    NodeSupplies,
    describe_nodes,
    require,
    wait_until_all_answer,
)
from pipelines.cluster.remote import RemoteNodes
from pipelines.errors import CannotHonour, MachineError
from pipelines.runner.sites.base import SiteSetup
from pipelines.runner.sites.cell.delivery import inline
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.user import container_for
from pipelines.runner.spec.launch import LaunchSpec
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import count
from pipelines.support.threads import side_by_side

_DATA_FOLLOWS = "PACKED"


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """The nodes of a job in one cell, all of which have answered."""

    spec: LaunchSpec
    """That of the variant whose turn it is."""
    nodes: Nodes
    facts: Sequence[Facts]
    """What each node has said of itself."""
    apptainer: Apptainer | None
    """Set if the ranks run in the cell's image, and not on the nodes' own distro."""
    requested_at: float

    def for_variant(self, spec: LaunchSpec) -> "Allocation":
        """Pass the nodes on to another variant."""
        self.nodes.request = spec.request
        return dataclasses.replace(self, spec=spec)

    def as_rank(self, script: str) -> str:
        """Wrap a script so that it runs where the ranks do, and with their paths."""
        return _as_rank(self.spec, self.apptainer, script)

    def fetch(self, name: str, stop: Stop) -> list[bytes]:
        """Fetch a folder of each node as a .tar.gz. It travels as text, to suit any transport."""
        folder = shlex.quote(f"{self.nodes.folder}/{name}")
        script = f"mkdir -p {folder} && echo {_DATA_FOLLOWS} && tar -C {folder} -cz . | base64"

        def fetch_from(node: Node) -> bytes:
            printed = self.require_success(f"fetching {name}", node, script, stop)
            _login_banner, _, data = printed.rpartition(f"{_DATA_FOLLOWS}\n".encode())
            return base64.b64decode(data)

        return side_by_side(fetch_from, self.nodes.nodes)

    def require_success(self, purpose: str, node: Node, script: str, stop: Stop) -> bytes:
        """Run a script of ours on a node, and return its output. A failure is the machine's."""
        return require(purpose, lambda output: self.nodes.run_on(node, script, output, stop))


@contextlib.contextmanager
def allocate(setup: SiteSetup, cluster: ClusterInUse, stop: Stop) -> Iterator[Allocation]:
    """Hold the nodes that a run's spec asks for. The first run on a cluster starts that."""
    spec = setup.spec
    assert isinstance(spec, LaunchSpec)
    request = spec.request
    apptainer = _apptainer_for(spec, setup.image)
    activity = setup.log.activity
    activity.step = "starting nodes"
    requested_at = time.monotonic()
    cluster.start(setup.log.output, stop)
    supplies = NodeSupplies(
        project_folder=cluster.folder,
        cluster=cluster,
        output=setup.log.output,
        engine=setup.engine,
        workspace=setup.workspace,
        preparation=inline(container_for(spec)),
        announce=activity.announce,
    )

    def export_image(limited: Stop, into: IO[bytes]) -> None:
        activity.step = "sending the image"
        setup.engine.run_once(setup.image, EXPORT, into.write, limited)

    with CLUSTER_TYPES[request.cluster.type].open_nodes(request, supplies, stop) as nodes:
        wait_until_all_answer(nodes, request.start_timeout, stop)
        if apptainer and isinstance(nodes, RemoteNodes):
            try:
                with stop.limited(SECONDS_FOR_IMAGE) as limited:
                    sent = apptainer.provide(nodes, partial(export_image, limited), limited)
            except TimedOut as error:
                raise MachineError(f"sending the image {error.cause}", category="launch") from None
            setup.log.note(f"# the image was sent to {count(sent, 'node')}")
        facts = describe_nodes(nodes, lambda script: _as_rank(spec, apptainer, script), stop)
        yield Allocation(
            spec=spec, nodes=nodes, facts=facts, apptainer=apptainer, requested_at=requested_at
        )


def _apptainer_for(spec: LaunchSpec, image: str | None) -> Apptainer | None:
    """Return what runs the ranks in the cell's image, if the cluster asks for `container`."""
    assert spec.cell is not None
    if not spec.request.cluster.container:
        return None
    # The host engine makes no image, and that of a cross-compiled cell is for another processor.
    if not image or spec.cell.toolchain.target:
        fix = "Use a Docker engine of the nodes' architecture."
        raise CannotHonour("the cell has no image that its nodes could run", fix)
    return Apptainer(spec.request, image)


def _as_rank(spec: LaunchSpec, apptainer: Apptainer | None, script: str) -> str:
    script = spec.request.environment + script
    return apptainer.inside("bash", "-c", script) if apptainer else script
