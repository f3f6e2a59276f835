"""Gathers, for any planned run, its spec, its keys and its inputs."""

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TypeVar

from pipelines.cluster.lifecycle import Clusters
from pipelines.config.model import ReleaseConfig
from pipelines.engines.base import Engine
from pipelines.images.file_index import Provider, best_of
from pipelines.images.stages import Stage
from pipelines.matrix.cells import Cell
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.plan import Run, describe
from pipelines.matrix.provisions import Choices
from pipelines.project.listing import Listing
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot, Sources, list_with_stat_cache, take_snapshot
from pipelines.results.deals import Deal, deals_for
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles, last_results
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.context import RunInputs
from pipelines.runner.jobs import JOB_TYPES
from pipelines.runner.options import RunOptions
from pipelines.runner.plan_images import PlanImages
from pipelines.runner.reuse.caches import Caches
from pipelines.runner.reuse.keys import RunKeys, RunOutputs
from pipelines.runner.reuse.once import OnceInCommand
from pipelines.runner.reuse.reads import ReuseRule
from pipelines.runner.reuse.trees import KeptTree
from pipelines.runner.sites.nodes.sharing import SharedNodes
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolve import as_part, with_only_tests
from pipelines.runner.spec.resolver import Resolver
from pipelines.support import secrets
from pipelines.support.progress import Progress
from pipelines.support.stop import Stop

SomeSources = TypeVar("SomeSources", bound=Sources)


class RunPreparer:
    """Holds what the runs of one command share: the sources, the images and the caches."""

    def __init__(
        self, project: Project, options: RunOptions, engine: Engine, progress: Progress, stop: Stop
    ) -> None:
        self.project = project
        self.options = options
        self.engine = engine
        self.caches = Caches(options, engine, str(project.file), progress.say, stop)
        logs = project.output / "_images"
        self.images = PlanImages(engine, options, self.caches, logs, progress, stop)
        self.resolver = Resolver(
            project, options, engine, stop, lambda: self.listed.listing.states, instruments_of
        )
        self.clusters = Clusters(project.folder, options.home or project.folder, options.cache)
        self.outputs: dict[object, RunOutputs] = {}
        """What each run that has ended left to later ones, by its id."""
        self._specs: dict[Run, RunSpec] = {}
        self._deals: dict[str, Deal] = {}
        self._once = OnceInCommand()
        self._nodes: dict[tuple[str, Cell | None], SharedNodes] = {}
        self._exits = contextlib.ExitStack()

    @cached_property
    def snapshot(self) -> Snapshot:
        """A copy of the sources, which no later edit can change."""
        with_git = self.project.config.project.git
        return self._exits.enter_context(take_snapshot(self.project.source, with_git=with_git))

    @cached_property
    def listed(self) -> Sources:
        """The sources' hashes without a copy, which is all that a cached run needs."""
        with_git = self.project.config.project.git
        return list_with_stat_cache(self.project.source, self.options.cache, with_git=with_git)

    @property
    def sources_used(self) -> Listing:
        """The sources that the runs have had. A file edited between the two looks matches none."""
        listed = self.listed.listing
        if "snapshot" not in vars(self):
            return listed
        edited = {name for name, _ in listed.states.items() ^ self.snapshot.listing.states.items()}
        return Listing({**listed.states, **dict.fromkeys(edited, "edited during the command")})

    def spec(self, run: Run) -> RunSpec:
        if run not in self._specs:
            spec = JOB_TYPES[run.job.kind.name].resolve(run, self.resolver)
            spec = with_only_tests(spec, self.options.only_tests.get(run.job.job, ()))
            if run.job.part and not spec.only_tests:
                spec = as_part(spec, run.job.part, self._deal(run))
            self._specs[run] = spec
        return self._specs[run]

    def _deal(self, run: Run) -> Deal:
        """Return the deal of a split job: the stored plan's, or else one by the last results."""
        whole = describe(run.whole)
        if self.options.deals is not None:
            return self.options.deals.get(whole, {})
        if whole not in self._deals:
            self._deals |= deals_for([run], last_results(self.project.output, [run.id]))
        return self._deals[whole]

    def keys(self, run: Run, sources: Sources, image_identity: str | None) -> RunKeys:
        project = self.project
        matrix_file = os.path.relpath(project.file, project.root)
        rule = ReuseRule(run.job.path_filter, project.source_prefix, matrix_file)
        listing = self._seen_by(run, sources).listing
        return RunKeys(self.spec(run), listing, rule, image_identity, self.outputs)

    def inputs(
        self, run: Run, image: str | None, build: Result | None = None, against: str | None = None
    ) -> RunInputs:
        """Gather a run's inputs. `build` is its build's result, and `against` a base commit."""
        spec = self.spec(run)
        options = self.options
        return RunInputs(
            keys=self.keys(run, self.snapshot, self.images.identity(spec)),
            history=self.caches.history,
            image=image,
            image_with_gdb=partial(self.image_with_gdb, run),
            image_below_compiler=partial(self._image_below_compiler, run),
            once=self._once,
            clusters=self.clusters,
            nodes=self.nodes(run),
            snapshot=self._seen_by(run, self.snapshot),
            build=build,
            spec_of_build=self.spec(run.build) if build and run.build else None,
            against=against,
            secrets=secrets.values_of(spec.secrets),
            tree=self.tree(run),
            checkout=self.project.folder,
            root=self.project.root,
            output=self.project.output,
            cores=options.cores,
            compile_cache_size=self.caches.compile_cache_size,
            force=options.trusts_nothing,
            quick=options.quick,
            scans_branches=options.scans_branches and not options.quick,
        )

    def nodes(self, run: Run) -> SharedNodes:
        """Return the holder of the nodes that a job's variants share in one cell."""
        return self._nodes.setdefault((run.job.job, run.cell), SharedNodes())

    def files(self, run: Run) -> RunFiles:
        return RunFiles(self.project.output, run.id)

    def tree(self, run: Run) -> KeptTree:
        """Return the build tree of a run's cell."""
        cell_id = run.cell.id if run.cell else ""
        return KeptTree(self.engine.records, self.resolver.tree_name(cell_id))

    def image_with_gdb(self, run: Run, below: Stage | None = None) -> str | None:
        """Build an image with gdb for a run's cell, on top of the stage `below` if one is given."""
        if not (run.cell and self.engine.abilities.images):
            return None
        if self.spec(run).is_remote and not below:  # those nodes have their own gdb
            return None
        return self.images.builder.request(self.resolver.with_gdb(run.cell, below)).result()

    def _image_below_compiler(self, run: Run) -> str:
        assert run.cell is not None
        return self.images.builder.request(self.resolver.below_compiler(run.cell)).result()

    def _seen_by(self, run: Run, sources: SomeSources) -> SomeSources:
        """Return the sources as a run gets them, which for a build depends on `stamp`."""
        config = self.project.config
        is_stamped = config.project.stamp is not False or not config.project.git
        # Under --quick, jobs work in the build's own tree, and must find the real repository there.
        if is_stamped or not run.is_build or self.options.releasing or self.options.quick:
            return sources
        return sources.with_fixed_commit(self._fixed_tag)

    @cached_property
    def _fixed_tag(self) -> str:
        from packaging.version import Version  # most projects never need these

        from pipelines.project.tags import tag_for

        release = self.project.config.release or ReleaseConfig()
        return tag_for(Version("0.0.0"), release.tag)

    def providers(self, cell: Cell, needs: Sequence[Choices]) -> dict[Choices, Provider]:
        """Find the package of the cell's distro for each need that has one."""
        index = self.resolver.file_index(cell)
        needs = [need for need in needs if not _is_part_of_cuda(need)]
        if not (index and needs):
            return {}
        candidates = self.images.builder.providers(index, set().union(*needs))
        providers = {}
        for need in needs:
            best = best_of(need, candidates)
            if best:
                providers[need] = best
        return providers

    def close(self) -> None:
        with self._exits:
            self.images.close()


def _is_part_of_cuda(need: Choices) -> bool:
    return any(cuda_package_of(alternative) is not None for alternative in need)
