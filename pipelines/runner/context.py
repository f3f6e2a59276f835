"""What a job is given: its spec, the sources, an engine and a log."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pipelines.cluster.lifecycle import Clusters
from pipelines.engines.base import Engine
from pipelines.matrix.plan import RunId
from pipelines.project.commits import sources_at
from pipelines.project.snapshot import Snapshot
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles
from pipelines.runner.checks.instruments import InstrumentSet, instruments_of
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.reuse.history import RunHistory
from pipelines.runner.reuse.keys import RunKeys
from pipelines.runner.reuse.once import OnceInCommand
from pipelines.runner.reuse.reads import source_names
from pipelines.runner.reuse.trees import KeptTree
from pipelines.runner.sites.base import SiteSetup
from pipelines.runner.sites.cell.protocol import OpenedFiles
from pipelines.runner.sites.nodes.sharing import SharedNodes
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.support.log import RunLog
from pipelines.support.text import count


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    """What a run needs beside its spec. Each field is in its key by hash, or cannot matter."""

    keys: RunKeys
    image: str | None
    image_with_gdb: Callable[[], str | None]
    """Builds that image on first use."""
    image_below_compiler: Callable[[], str]
    """Gives the stage of the cell's image that has its packages, and no compiler yet."""
    once: OnceInCommand
    clusters: Clusters
    nodes: SharedNodes
    """The nodes that the run shares with the other variants of its job in its cell."""
    snapshot: Snapshot
    build: Result | None
    """The result of the build in whose tree the run works."""
    spec_of_build: RunSpec | None
    against: str | None
    """The base commit, for metrics."""
    secrets: Mapping[str, str]
    tree: KeptTree
    history: RunHistory
    checkout: Path
    """The folder of matrix.yaml."""
    root: Path
    """The top folder of the repository."""
    output: Path
    cores: int
    compile_cache_size: int
    force: bool
    quick: bool
    scans_branches: bool

    def files(self, run: RunId) -> RunFiles:
        return RunFiles(self.output, run)


@dataclass(frozen=True)
class RunContext:
    """All that one run may use. A job only reads this, and yields what it finds."""

    spec: RunSpec
    inputs: RunInputs
    engine: Engine
    log: RunLog
    instruments: InstrumentSet

    @classmethod
    def of(cls, spec: RunSpec, inputs: RunInputs, engine: Engine, log: RunLog) -> Self:
        """Make a context with the instruments that the spec asks for."""
        instruments = instruments_of(spec.cell.settings, spec.job) if spec.cell else []
        return cls(spec, inputs, engine, log, InstrumentSet(instruments))

    @property
    def cell(self) -> CellSpec:
        assert self.spec.cell is not None
        return self.spec.cell

    @cached_property
    def files(self) -> RunFiles:
        return self.inputs.files(self.spec.id)

    @property
    def files_of_build(self) -> RunFiles:
        """The files, such as the install, of the build that this job needs."""
        assert self.spec.build is not None
        return self.inputs.files(self.spec.build)

    @cached_property
    def locator(self) -> SourceLocator:
        return SourceLocator(self.spec, self.inputs.snapshot)

    @property
    def site_setup(self) -> SiteSetup:
        inputs = self.inputs
        return SiteSetup(
            spec=self.spec,
            instruments=self.instruments,
            engine=self.engine,
            image=inputs.image,
            image_with_gdb=inputs.image_with_gdb,
            tree=inputs.tree.name,
            secrets=inputs.secrets,
            log=self.log,
            scratch=self.files.scratch,
            cores=inputs.cores,
            compile_cache_size=inputs.compile_cache_size,
            force=inputs.force,
            quick=inputs.quick,
        )

    def inherited_artifacts(self) -> list[Path]:
        """List the folders of artifacts of the jobs that this one needs."""
        folders = [self.inputs.files(run).artifacts for run in self.spec.inherits]
        return [folder for folder in folders if folder.is_dir()]

    def sources_at(self, commit: str) -> AbstractContextManager[Snapshot]:
        """Take a snapshot of another commit of the project."""
        with_git = self.inputs.snapshot.has_history
        return sources_at(self.inputs.root, commit, self.spec.source_prefix, with_git=with_git)

    def sources_among(self, watches: Iterable[OpenedFiles]) -> tuple[str, ...]:
        """Name the sources among the files that the observer saw opened, or could not watch."""
        paths: list[str] = []
        for opened in watches:
            paths += opened.files
            if opened.unwatched:
                files = count(len(opened.unwatched), "file")
                hint = "fs.inotify.max_user_watches or max_user_instances may be too low"
                self.log.note(f"# {files} could not be watched, and so count as used; {hint}")
        return source_names(paths, self.cell.source_roots, self.inputs.snapshot.listing)
