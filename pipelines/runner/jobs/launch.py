"""What a job with nodes would launch: its request, variables and command. Nothing here runs."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pipelines.cluster import containers, slurm, ssh
from pipelines.cluster.launchers import Command, Node
from pipelines.cluster.nodes import Request, numbered_nodes
from pipelines.cluster.platforms import PlatformRules, Variable, load_platform
from pipelines.cluster.remote import new_folder
from pipelines.engines.base import Folders
from pipelines.errors import InputError
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.matrix.plan import Plan, Run
from pipelines.runner.place import Place
from pipelines.runner.session import Session
from pipelines.support.shell import exports
from pipelines.support.text import count

_ONLY_FOR_BUILDING = ("CC", "CXX", "SOURCE_DIR", "BUILD_DIR")


class Launch:
    def __init__(self, session: Session, run: Run) -> None:
        cluster = session.cluster_of(run)
        assert cluster is not None
        assert run.cell is not None
        self.cluster = cluster
        self._session = session
        self._run = run
        self._place = session.place(run.cell)

    @cached_property
    def platform(self) -> PlatformRules | None:
        name = self._session.options.platform or self.cluster.platform
        return load_platform(self._session.project.folder, name) if name else None

    @property
    def declared_gpus(self) -> int | None:
        """On each node, where the cluster or its platform says."""
        return self.cluster.gpus_per_node or (
            self.platform.platform.gpus if self.platform else None
        )

    @cached_property
    def request(self) -> Request:
        spec = self._place.job(self._run.job.spec)
        return Request(
            cluster=self.cluster,
            nodes=spec.nodes or 1,
            ranks_per_node=spec.ranks_per_node,
            mpi_options=(*self.cluster.mpi_options, *spec.mpi_options),
            timeout=self._run.timeout,
            gpus_per_node=(self.declared_gpus or spec.ranks_per_node or 1) if spec.gpus else 0,
            environment=exports(self.cluster.env, self._paths(self._place)),
        )

    def planned_nodes(self) -> list[Node]:
        if self.cluster.type == "ssh":
            return ssh.planned_nodes(self.request, self._session.project.folder)
        return numbered_nodes(self.request)

    def place_at(self, folder: str) -> Place:
        return dataclasses.replace(self._place, folders=Folders(root=folder, kept="", cache=""))

    def variables(self, folder: str, first: Node, found: Mapping[str, str]) -> list[Variable]:
        """For every rank, each with its reason. `found` are versions seen on the nodes."""
        place = self.place_at(folder)
        spec = place.job(self._run.job.spec)
        own, _ = place.variables(spec)
        versions = {**found, **self.cluster.versions, **place.settings.versions}
        layers = [
            ({"MASTER_ADDR": first.name.rpartition("@")[2]}, "the node of rank 0"),
            ({n: v for n, v in own.items() if v and n not in _ONLY_FOR_BUILDING}, "the cell"),
            (place.settings.env, "the cell's env"),
            (self.cluster.env, "the cluster's env"),
            (spec.env, "the job's env"),
        ]
        chosen = {v.name: v for v in self.platform.variables(versions)} if self.platform else {}
        for env, reason in layers:
            chosen |= {name: Variable(str(name), str(value), reason) for name, value in env.items()}
        return list(chosen.values())

    def environment(self, folder: str, variables: Sequence[Variable]) -> str:
        paths = self._paths(self.place_at(folder))
        # An installed library names its own folder, which on another host is elsewhere.
        installed = [f"{folder}/install/lib", f"{folder}/install/lib64"]
        paths["LD_LIBRARY_PATH"] = [*installed, *paths.get("LD_LIBRARY_PATH", ())]
        return exports({v.name: v.value for v in variables if v.value is not None}, paths)

    def refusal(self, nodes: Sequence[Node], devices: int) -> str | None:
        """Why this many GPUs on a node will not do."""
        spec, ranks = self._run.job.spec, max(node.ranks for node in nodes)
        if not spec.gpus or (devices and (ranks <= devices or spec.share_gpus)):
            return None
        return f"{self._run} puts {count(ranks, 'rank')} on a node that has {count(devices, 'GPU')}"

    def command(self, nodes: Sequence[Node], folder: str, job: str = "JOB") -> Command:
        if self.cluster.type == "slurm":
            return slurm.command_for(self.request, nodes, folder, job)
        if self.cluster.type == "ssh":
            return ssh.command_for(self.request, nodes, folder)
        return containers.command_for(self.request, nodes, folder)

    def check(self) -> None:
        """What can be refused before anything is built."""
        nodes, devices = self.planned_nodes(), self.declared_gpus
        if devices is not None and (cause := self.refusal(nodes, devices)):
            raise InputError(cause, "Lower ranks-per-node, or set share-gpus: true.")

    def describe(self) -> dict[str, Any]:
        self.check()
        nodes, devices = self.planned_nodes(), self.declared_gpus
        folder = CONTAINER_ROOT if self.cluster.type == "containers" else new_folder(self.request)
        job, cell, variant = self._run.id
        allocation = slurm.sbatch_command(self.request) if self.cluster.type == "slurm" else None
        return {
            "job": job,
            "cell": cell,
            "variant": variant,
            "title": f"{self._run}, on {self.cluster.type}",
            "allocation": allocation and shlex.join(allocation),
            "command": str(self.command(nodes, folder)),
            "run": self.place_at(folder).job(self._run.job.spec).run,
            "variables": list(map(dataclasses.asdict, self.variables(folder, nodes[0], {}))),
            "devices": {n.name: [r % (devices or n.ranks) for r in range(n.ranks)] for n in nodes},
        }

    def _paths(self, place: Place) -> dict[str, list[str]]:
        spec = place.job(self._run.job.spec)
        extra = ("openmpi",) if self.cluster.type == "containers" else ()
        return place.variables(spec, extra)[1]


def describe_launches(session: Session, plan: Plan) -> list[dict[str, Any]]:
    launches = [Launch(session, run).describe() for run in plan.runs if run.job.spec.nodes]
    if not launches:
        raise InputError("--dry-run shows launches, and this job has no nodes", "Use `plan`.")
    return launches
