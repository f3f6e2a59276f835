"""The job that runs its command in every rank, on containers, SSH hosts or Slurm's nodes."""

import contextlib
import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipelines.cluster.nodes import require
from pipelines.runner.building.reports import require_success
from pipelines.runner.checks.claims.nodes import check_nodes, require_machines
from pipelines.runner.checks.evidence import Evidence
from pipelines.runner.checks.instruments.base import Trace
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.jobs.running import conclude_instruments, run_and_judge
from pipelines.runner.jobs.workspaces import open_job_site, sources_used, tree_record
from pipelines.runner.repeats.commits import BaseCommit, built_base
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.base import Command, Outcome, Site
from pipelines.runner.sites.container import ContainerSite
from pipelines.runner.sites.nodes.allocation import allocate
from pipelines.runner.sites.nodes.deployment import INSTALL, Deployment
from pipelines.runner.sites.nodes.sharing import ReadyNodes
from pipelines.runner.sites.nodes.site import NodesSite
from pipelines.runner.spec.launch import LaunchSpec, resolve_launch
from pipelines.support.archives import new_archive
from pipelines.support.log import Expectations
from pipelines.support.shell import read_script
from pipelines.support.stop import Stop

# The names of the two installs on the nodes, when metrics are compared.
_NEW = "new"
_BASE = "base"


def run_nodes_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    spec = context.spec
    assert isinstance(spec, LaunchSpec)
    command = Command(text=str(spec.rank_job.run), timeout=spec.timeout)
    setup = context.site_setup
    open_nodes = partial(_open_nodes, context, spec, stop)
    with context.inputs.nodes.use(setup, spec, open_nodes, stop) as ready:
        yield Evidence(notes=ready.notes)
        yield from check_nodes(ready.deployment.allocation, context.log.output, stop)
        site = NodesSite(ready.deployment, INSTALL)
        base_site = None
        if ready.has_base:
            site = NodesSite(ready.deployment, _NEW)
            base_site = contextlib.nullcontext(NodesSite(ready.deployment, _BASE))
        judge = partial(_judge, context, site)
        outcome = yield from run_and_judge(
            context, site, lambda only_tests: command, judge, base_site, stop
        )
    if outcome.coverage_counts:
        yield from _measure_coverage(context, outcome, stop)
    yield Evidence(reads=Reads())  # The nodes get the install, and no source.


@contextlib.contextmanager
def _open_nodes(context: RunContext, spec: LaunchSpec, stop: Stop) -> Iterator[ReadyNodes]:
    """Get nodes, and send them the install. A base commit is built first, as nodes are costly."""
    setup = context.site_setup
    cluster = context.inputs.clusters.use(spec.cluster_name, spec.request.cluster)
    with built_base(context, stop) as base, allocate(setup, cluster, stop) as allocation:
        require_machines(allocation)
        deployment = Deployment(setup, allocation)
        deployment.send(_installs(context, base), stop)
        yield ReadyNodes(deployment, has_base=base.context is not None, notes=base.notes)


def _installs(context: RunContext, base: BaseCommit) -> dict[str, list[Path]]:
    """Map each install on the nodes to the folders of which it is made."""

    def with_artifacts(install: Path | None) -> list[Path]:
        folders = [install] if install else []
        return folders + context.inherited_artifacts()

    own = context.files_of_build.install if context.spec.build else None
    if base.context:
        return {_NEW: with_artifacts(own), _BASE: with_artifacts(base.install)}
    return {INSTALL: with_artifacts(own)}


def _judge(context: RunContext, site: Site, outcome: Outcome, stop: Stop) -> Iterator[Evidence]:
    yield from require_success(context, outcome.failure, outcome.instrument_reports)
    outcome.output.read_with(Expectations(context.spec.job.expect)).require()
    yield from conclude_instruments(context, site.layout, Trace(outcome.instrument_reports))


def _measure_coverage(context: RunContext, outcome: Outcome, stop: Stop) -> Iterator[Evidence]:
    """Read each node's counts beside a copy of the build tree, in the build's own image."""
    inputs = context.inputs
    assert inputs.build is not None
    inputs = dataclasses.replace(inputs, image=inputs.build.image)
    with open_job_site(dataclasses.replace(context, inputs=inputs), stop) as site:
        site.lay_out(stop)
        for counts in outcome.coverage_counts:
            _replace_counts(site, counts, stop)
            trace = Trace(outcome.instrument_reports, batches=site.session.batches(stop))
            yield from conclude_instruments(context, site.layout, trace)
        yield sources_used(context, site, sizes="none")
    record = tree_record(context)
    assert record is not None
    yield Evidence(reads=record.read_by_build)  # The lines are those that the build compiled.


def _replace_counts(site: ContainerSite, counts: bytes, stop: Stop) -> None:
    """Put one node's .gcda files beside the objects of the tree, in place of any others."""
    argv = ["bash", "-c", read_script(__file__, "replace-counts.sh"), "bash", site.layout.root]
    with new_archive() as archive:
        archive.add_text("counts.tgz", counts)
        run = partial(site.session.workspace.run, argv, stop=stop, files=archive.finish())
        require("unpacking the counts", run)


JOB = JobType(resolve=resolve_launch, run=run_nodes_job)
