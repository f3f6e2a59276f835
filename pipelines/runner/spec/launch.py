"""What a job with nodes would launch: its request, variables and command. Nothing here runs."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from pipelines.cluster import CLUSTER_TYPES
from pipelines.cluster.launchers import Node, mpi_variables
from pipelines.cluster.mpi import MPICH, OPEN_MPI, Mpi
from pipelines.cluster.nodes import NodeRequest
from pipelines.cluster.platforms import PlatformRules, Variable, load_platform
from pipelines.cluster.remote import folder_for
from pipelines.config import expressions
from pipelines.config.model import Cluster, Variant
from pipelines.engines.base import Folders
from pipelines.errors import InputError
from pipelines.images.environment import COMPILER_VARIABLES, DEPENDENCIES
from pipelines.matrix.axes import variable_name
from pipelines.matrix.jobs import LOCAL_CLUSTER, JobVariant
from pipelines.matrix.plan import Run, describe
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolve import environment, resolve
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.shell import Variables
from pipelines.support.text import count, digest

DEPENDENCIES_ON_NODES = "dependencies"
"""Where nodes without an image get the dependencies, inside the run's folder."""

_ONLY_FOR_BUILDING = (*COMPILER_VARIABLES, "LD", "PKG_CONFIG_LIBDIR", "SOURCE_DIR", "BUILD_DIR")


class LaunchSpec(RunSpec, frozen=True, kw_only=True):
    """The spec of a run with nodes.

    The fields that begin with `rank` have the paths of the run's folder on the nodes, which may
    differ from the paths of the build.
    """

    cluster_name: str
    request: NodeRequest
    platform: PlatformRules | None
    planned_nodes: list[Node]
    """The nodes as far as they are known before any is allocated."""
    planned_mpi: Mpi
    """The MPI that the packages suggest. A real launch asks the programs."""
    rank_job: Variant
    rank_dependencies: str
    """The folder in which the dependencies are installed."""
    rank_variables: list[Variable]
    """Of two variables with one name, the later wins."""
    rank_paths: Mapping[str, Sequence[str]]
    """The entries to put before path variables, such as LD_LIBRARY_PATH."""
    kept_from_hooks: tuple[str, ...]
    """The variables that `before` and `after` lack, as those run once for all their values."""
    other_variants: str
    """A hash of the whole job. It counts, since a variant finds the files of earlier ones."""

    @property
    def declared_gpus(self) -> int | None:
        """The GPUs on each node, where the cluster or its platform says."""
        return _declared_gpus(self.request.cluster, self.platform)

    def variables(self, first: Node, found: Mapping[str, str]) -> list[Variable]:
        """List the variables that every rank gets, each with its reason.

        `first` is the node of rank 0, and `found` has the versions of the software on the nodes.
        """
        assert self.cell is not None
        versions = {**found, **self.request.cluster.versions, **self.cell.settings.versions}
        of_platform = self.platform.variables(versions) if self.platform else []
        _user, _, host = first.name.rpartition("@")
        master = Variable("MASTER_ADDR", host, "the node of rank 0")
        last_by_name = {}
        for variable in (*of_platform, master, *self.rank_variables):
            last_by_name[variable.name] = variable
        return list(last_by_name.values())

    def refusal(self, nodes: Sequence[Node], devices: int) -> str | None:
        """Say why `devices` GPUs on each node are too few for the job, or return None."""
        ranks = max(node.ranks for node in nodes)
        if not self.job.gpus:
            return None
        if devices and (ranks <= devices or self.job.share_gpus):
            return None
        run = describe(self.id)
        return f"{run} puts {count(ranks, 'rank')} on a node that has {count(devices, 'GPU')}"

    def describe(self) -> dict[str, Any]:
        """Describe what would be launched, as plain data that can be printed as JSON."""
        nodes = self.planned_nodes
        cluster = self.request.cluster
        cluster_type = CLUSTER_TYPES[cluster.type]
        allocation = None
        if cluster_type.allocation_command:
            allocation = shlex.join(cluster_type.allocation_command(self.request))
        job, cell, variant = self.id
        variables = self.variables(nodes[0], {})
        return {
            "job": job,
            "cell": cell,
            "variant": variant,
            "title": f"{describe(self.id)}, on {cluster.type}",
            "allocation": allocation,
            "command": str(cluster_type.launch_command(self.request, self.planned_mpi, nodes)),
            "run": self.rank_job.run,
            "variables": [dataclasses.asdict(variable) for variable in variables],
            "devices": {node.name: self._gpu_of_each_rank(node) for node in nodes},
        }

    def _gpu_of_each_rank(self, node: Node) -> list[int]:
        """Deal out a node's GPUs in turn. If their number is not known, each rank gets its own."""
        gpus = self.declared_gpus or node.ranks
        return [rank % gpus for rank in range(node.ranks)]


def resolve_launch(run: Run, resolver: Resolver) -> LaunchSpec:
    """Resolve a run with nodes. Raises InputError if the job cannot work on its cluster."""
    assert run.cell is not None
    project = resolver.project
    options = resolver.options
    cluster_name = options.cluster or run.job.spec.cluster or LOCAL_CLUSTER
    cluster = project.config.clusters.get(cluster_name) or Cluster(type="containers")
    is_local = cluster.type == "containers"
    in_containers = is_local or bool(cluster.container)

    # Local nodes are containers of the run's image, so that image brings MPI and sshd.
    has_mpich = _installs_mpich([*run.cell.settings.packages, *run.job.spec.packages])
    mpi_packages = ("openmpi",) if is_local and not has_mpich else ()
    packages = (*mpi_packages, "sshd") if is_local else ()
    has_dependencies = bool(run.cell.settings.dependencies or run.job.spec.dependencies)
    spec = resolver.spec(run, packages=packages, image=in_containers or has_dependencies)
    spec = msgspec.structs.replace(spec, needs_nodes=is_local, is_remote=not is_local)
    assert spec.cell is not None

    platform_name = options.platform or cluster.platform
    platform = load_platform(project.folder, platform_name) if platform_name else None
    gpus = _declared_gpus(cluster, platform)

    # The cell and the job are resolved once more, with the paths that they have on the nodes.
    folder = spec.cell.folders.root if is_local else folder_for(cluster, run.job.job, run.cell.id)
    cell = resolver.cell(
        run.cell.with_cuda_of(run.job.spec), Folders(root=folder, kept="", cache="")
    )
    job = resolve(run, cell, None, resolver.facts).job
    if not any(line.strip() for line in job.expect):
        raise InputError(f"every expect of {run} is empty", "Name a line that proves the test ran.")
    dependencies = DEPENDENCIES if in_containers else f"{folder}/{DEPENDENCIES_ON_NODES}"
    job_environment = environment(cell, job, project.matrix.catalogue, mpi_packages, dependencies)

    mpi_options = (*cluster.mpi_options, *job.mpi_options)
    # Our defaults for MPI give way to what the user's options and variables mention.
    mentioned = " ".join([*mpi_options, *job_environment.values, *cluster.env])
    in_apptainer = bool(cluster.container)
    mpi_defaults = mpi_variables(mentioned, in_apptainer=in_apptainer, on_one_machine=is_local)
    gpus_per_node = 0
    if job.gpus:
        gpus_per_node = gpus or job.ranks_per_node or 1
    launches = 1
    if CLUSTER_TYPES[cluster.type].allocation_command:
        launches = len(project.matrix.jobs[run.job.job]) * options.repeats.get(run.job.job, 1)
    request = NodeRequest(
        cluster=cluster,
        folder=folder,
        nodes=job.nodes or 1,
        ranks_per_node=job.ranks_per_node,
        mpi_options=mpi_options,
        mpi_variables=mpi_defaults,
        timeout=spec.timeout,
        gpus_per_node=gpus_per_node,
        environment=Variables(cluster.env, job_environment.prepend).exports(),
        launches=launches,
    )

    launch = LaunchSpec(
        **msgspec.structs.asdict(spec),
        cluster_name=str(cluster_name),
        request=request,
        platform=platform,
        planned_nodes=CLUSTER_TYPES[cluster.type].planned_nodes(request, project.folder),
        planned_mpi=MPICH if has_mpich else OPEN_MPI,
        rank_job=job,
        rank_dependencies=dependencies,
        rank_variables=_rank_variables(job_environment, cell, cluster, job),
        rank_paths=_rank_paths(job_environment, folder),
        kept_from_hooks=_kept_from_hooks(run.job),
        other_variants=digest(repr(project.config.jobs[run.job.job])),
    )
    if gpus is not None:
        refusal = launch.refusal(launch.planned_nodes, gpus)
        if refusal:
            raise InputError(refusal, "Lower ranks-per-node, or set share-gpus: true.")
    return launch


def _kept_from_hooks(job: JobVariant) -> tuple[str, ...]:
    """Name the variables that depend on a name of the sweep on which the hooks do not."""
    hooks = f"{job.spec.before}\n{job.spec.after}"
    unused = set(map(variable_name, job.swept)) - expressions.names_used(hooks)
    env = job.spec.env
    return tuple(str(name) for name in env if unused & expressions.names_used(env[name]))


def _installs_mpich(packages: Sequence[str]) -> bool:
    """Say whether packages bring MPICH, whose mpicc an Open MPI beside it would displace."""
    return any("mpich" in name for name in packages)


def _rank_variables(
    job_environment: Variables, cell: CellSpec, cluster: Cluster, job: Variant
) -> list[Variable]:
    """List the variables from the cell, the cluster and the job, from weakest to strongest."""
    of_cell = {}
    for name, value in job_environment.values.items():
        if value and name not in _ONLY_FOR_BUILDING:
            of_cell[name] = value
    values_by_reason = {
        "the cell": of_cell,
        "the cell's env": cell.settings.env,
        "the cluster's env": cluster.env,
        "the job's env": job.env,
    }
    variables = []
    for reason, values in values_by_reason.items():
        for name, value in values.items():
            variables.append(Variable(str(name), str(value), reason))
    return variables


def _rank_paths(job_environment: Variables, folder: str) -> dict[str, Sequence[str]]:
    """Return the job's entries for path variables, with the installed libraries first."""
    # An installed library names its own folder, which on another host is elsewhere.
    libraries = [f"{folder}/install/lib", f"{folder}/install/lib64"]
    libraries += job_environment.prepend.get("LD_LIBRARY_PATH", ())
    return {**job_environment.prepend, "LD_LIBRARY_PATH": libraries}


def _declared_gpus(cluster: Cluster, platform: PlatformRules | None) -> int | None:
    """Return the GPUs on each node as the cluster says, or else as its platform does."""
    if cluster.gpus_per_node:
        return cluster.gpus_per_node
    return platform.platform.gpus if platform else None
