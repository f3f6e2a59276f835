"""What a job with nodes would launch: its request, variables and command. Nothing here runs."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from pipelines.cluster import CLUSTER_TYPES
from pipelines.cluster.launchers import Node, mpi_variables
from pipelines.cluster.nodes import NodeRequest
from pipelines.cluster.platforms import PlatformRules, Variable, load_platform
from pipelines.cluster.remote import new_folder
from pipelines.config.model import Cluster, Variant
from pipelines.engines.base import Folders
from pipelines.errors import InputError
from pipelines.images.environment import DEPENDENCIES
from pipelines.matrix.jobs import LOCAL_CLUSTER
from pipelines.matrix.plan import Run, describe
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolve import environment, resolve
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.shell import Variables
from pipelines.support.text import count

DEPENDENCIES_ON_NODES = "dependencies"
_ONLY_FOR_BUILDING = ("CC", "CXX", "LD", "PKG_CONFIG_LIBDIR", "SOURCE_DIR", "BUILD_DIR")


class LaunchSpec(RunSpec, frozen=True, kw_only=True):
    """The spec of a run with nodes. What begins with `rank` is for the folder on the nodes."""

    request: NodeRequest
    platform: PlatformRules | None
    planned_nodes: list[Node]
    rank_job: Variant
    rank_variables: list[Variable]
    rank_paths: Mapping[str, Sequence[str]]

    @property
    def declared_gpus(self) -> int | None:
        """The GPUs on each node, where the cluster or its platform says."""
        return _declared_gpus(self.request.cluster, self.platform)

    def variables(self, first: Node, found: Mapping[str, str]) -> list[Variable]:
        """List those of every rank, each with its reason. `found` are the nodes' versions."""
        assert self.cell is not None
        versions = {**found, **self.request.cluster.versions, **self.cell.settings.versions}
        rules = self.platform.variables(versions) if self.platform else []
        master = Variable("MASTER_ADDR", first.name.rpartition("@")[2], "the node of rank 0")
        return list({each.name: each for each in (*rules, master, *self.rank_variables)}.values())

    def refusal(self, nodes: Sequence[Node], devices: int) -> str | None:
        """Say why this many GPUs on a node will not do, if they will not."""
        ranks = max(node.ranks for node in nodes)
        if not self.job.gpus or (devices and (ranks <= devices or self.job.share_gpus)):
            return None
        run = describe(self.id)
        return f"{run} puts {count(ranks, 'rank')} on a node that has {count(devices, 'GPU')}"

    def describe(self) -> dict[str, Any]:
        nodes = self.planned_nodes
        devices = self.declared_gpus
        cluster = self.request.cluster
        job, cell, variant = self.id
        kind = CLUSTER_TYPES[cluster.type]
        allocation = kind.allocation_command(self.request) if kind.allocation_command else None
        return {
            "job": job,
            "cell": cell,
            "variant": variant,
            "title": f"{describe(self.id)}, on {cluster.type}",
            "allocation": allocation and shlex.join(allocation),
            "command": str(kind.launch_command(self.request, nodes)),
            "run": self.rank_job.run,
            "variables": list(map(dataclasses.asdict, self.variables(nodes[0], {}))),
            "devices": {n.name: [r % (devices or n.ranks) for r in range(n.ranks)] for n in nodes},
        }


def resolve_launch(run: Run, resolver: Resolver) -> LaunchSpec:
    project = resolver.project
    options = resolver.options
    name = options.cluster or run.job.spec.cluster or LOCAL_CLUSTER
    cluster = project.config.clusters.get(name) or Cluster(type="containers")
    local = cluster.type == "containers"
    assert run.cell is not None
    in_containers = local or bool(cluster.container)
    has_dependencies = bool(run.cell.settings.dependencies or run.job.spec.dependencies)
    packages = ("openmpi", "sshd") if local else ()
    spec = resolver.spec(run, packages=packages, image=in_containers or has_dependencies)
    assert spec.cell is not None
    platform_name = options.platform or cluster.platform
    platform = load_platform(project.folder, platform_name) if platform_name else None
    folder = spec.cell.folders.root if local else new_folder(cluster)
    cell = resolver.cell(run.cell, Folders(root=folder, kept="", cache=""))
    job = resolve(run, cell, None, resolver.facts).job
    if not any(line.strip() for line in job.expect):
        raise InputError(f"every expect of {run} is empty", "Name a line that proves the test ran.")
    prefix = DEPENDENCIES if in_containers else f"{folder}/{DEPENDENCIES_ON_NODES}"
    own = environment(cell, job, project.matrix.catalogue, packages[:1], prefix)
    gpus = _declared_gpus(cluster, platform)
    options_of_mpi = (*cluster.mpi_options, *job.mpi_options)
    mentioned = " ".join([*options_of_mpi, *own.values, *cluster.env])
    request = NodeRequest(
        cluster=cluster,
        folder=folder,
        nodes=job.nodes or 1,
        ranks_per_node=job.ranks_per_node,
        mpi_options=options_of_mpi,
        mpi_variables=mpi_variables(mentioned, in_containers=in_containers, on_one_machine=local),
        timeout=spec.timeout,
        gpus_per_node=(gpus or job.ranks_per_node or 1) if job.gpus else 0,
        environment=Variables(cluster.env, own.prepend).exports(),
    )
    layers = [
        ({n: v for n, v in own.values.items() if v and n not in _ONLY_FOR_BUILDING}, "the cell"),
        (cell.settings.env, "the cell's env"),
        (cluster.env, "the cluster's env"),
        (job.env, "the job's env"),
    ]
    # An installed library names its own folder, which on another host is elsewhere.
    libraries = [f"{folder}/install/lib", f"{folder}/install/lib64"]
    libraries += own.prepend.get("LD_LIBRARY_PATH", ())
    nodes = CLUSTER_TYPES[cluster.type].planned_nodes(request, project.folder)
    spec = msgspec.structs.replace(spec, needs_nodes=local, is_remote=not local)
    launch = LaunchSpec(
        **msgspec.structs.asdict(spec),
        request=request,
        platform=platform,
        planned_nodes=nodes,
        rank_job=job,
        rank_variables=[
            Variable(str(n), str(v), why) for env, why in layers for n, v in env.items()
        ],
        rank_paths={**own.prepend, "LD_LIBRARY_PATH": libraries},
    )
    if gpus is not None and (cause := launch.refusal(nodes, gpus)):
        raise InputError(cause, "Lower ranks-per-node, or set share-gpus: true.")
    return launch


def _declared_gpus(cluster: Cluster, platform: PlatformRules | None) -> int | None:
    return cluster.gpus_per_node or (platform.platform.gpus if platform else None)
