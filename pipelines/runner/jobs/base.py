"""What every kind of job is given, and what it reports back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

import msgspec

from pipelines.engines.base import Engine, WorkspaceSpec
from pipelines.errors import MachineError, RunFailure
from pipelines.matrix.plan import Run, RunId
from pipelines.project.commits import sources_at
from pipelines.project.snapshot import Snapshot
from pipelines.results.coverage import LineHits
from pipelines.results.result import CompileCounts, Finding, Measurement, Result, Stack, TestCounts
from pipelines.results.storage import RunFiles
from pipelines.runner.checks.diagnostics import COMPILER
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.checks.instruments.base import Trace
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.checks.tests.cases import ReadCase
from pipelines.runner.reuse.history import RunHistory
from pipelines.runner.reuse.keys import RunKeys
from pipelines.runner.reuse.reads import Reads, all_of
from pipelines.runner.reuse.trees import KeptTree
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.log import RunLog
from pipelines.support.stop import Stop
from pipelines.support.text import count, encodable


class TreeIsGone(MachineError):
    """The cell's build tree has been removed or built over since the toolkit last saw it."""

    def __init__(self) -> None:
        super().__init__("another process keeps changing the build tree", "Let it finish.")


class FoundFault(RunFailure):
    """A run has findings that fail it."""

    def __init__(self, cause: str, fix: str, first: Finding) -> None:
        super().__init__(cause, fix, category="test")
        self.first = first


class RunInputs(msgspec.Struct, frozen=True, kw_only=True):
    """What a run is given beside its spec: what is in its key by hash, and what cannot matter."""

    keys: RunKeys
    image: str | None
    image_of_gdb: Callable[[], str | None]
    """Makes it on first use."""
    snapshot: Snapshot
    build: Result | None
    """The result of the build in whose tree it works."""
    spec_of_build: RunSpec | None
    against: str | None
    """The base commit, for metrics."""
    secrets: Mapping[str, str]
    tree: KeptTree
    history: RunHistory
    checkout: Path
    """The folder of matrix.yaml."""
    root: Path
    """That of the repository."""
    output: Path
    cores: int
    compile_cache_size: int
    force: bool
    quick: bool
    scans_branches: bool

    def files(self, run: RunId) -> RunFiles:
        return RunFiles(self.output, run)


class Job(ABC):
    """One try at one run. It passes unless `run` raises, and leaves details in its attributes."""

    @classmethod
    def resolve(cls, run: Run, resolver: Resolver) -> RunSpec:
        """Make the spec of a run of this kind. Raise InputError for what can be refused now."""
        return resolver.spec(run)

    def __init__(self, spec: RunSpec, inputs: RunInputs, engine: Engine, log: RunLog) -> None:
        self.spec = spec
        self.inputs = inputs
        self.engine = engine
        self.log = log
        self.files = inputs.files(spec.id)
        self.instruments = instruments_of(spec.cell.settings, spec.job) if spec.cell else []
        self.step: str | None = None
        self.tests: TestCounts | None = None
        self.cases: list[ReadCase] = []
        self.findings: list[Finding] = []
        self.left_out: dict[str, set[str]] = {}
        """For each reason, the inputs that were not judged."""
        self.figures: list[Measurement] = []
        self.stacks: list[Stack] = []
        self.coverage: list[LineHits] = []
        self.breaks_abi = False
        self.steps: dict[str, float] = {}
        """When each began."""
        self.compiles: CompileCounts | None = None
        self.notes: list[str] = []
        self.reads: Reads = all_of(inputs.snapshot.listing)
        """What it may have used of the sources: all, unless it finds out better."""
        self.reads_afterwards = Reads()
        """What was opened to collect its artifacts, and to check what it left."""
        self.tree = ""
        """For a build: the hash of what it left."""
        self.lacks_branches = False
        self.obstacle: str | None = None
        """Why even a pass must not be cached."""

    @abstractmethod
    def run(self, stop: Stop) -> None: ...

    def run_each_pass(self, stop: Stop) -> None:
        whole = self.spec
        passes = [self.spec.job]
        for instrument in self.instruments:
            passes = [one for each in passes for one in instrument.passes(each)]
        try:
            for each in passes:
                self.spec = msgspec.structs.replace(whole, job=each)
                self.log.watchers.clear()
                self.run(stop)
                self.reads |= self.reads_afterwards
        finally:
            self.spec = whole

    @property
    def cell(self) -> CellSpec:
        assert self.spec.cell is not None
        return self.spec.cell

    @property
    def tools(self) -> tuple[str, ...]:
        """Those whose findings it reports."""
        kind = self.spec.kind
        own = {"build": COMPILER, "abi": kind, "consumer": kind}.get(kind, self.spec.job.analyse)
        watching = (tool for each in self.instruments for tool in each.tools(self.cell.settings))
        return tuple(sorted({str(own), *watching} if own else set(watching)))

    @cached_property
    def places(self) -> SourceLocator:
        return SourceLocator(self.spec, self.inputs.snapshot)

    def sources_at(self, commit: str) -> AbstractContextManager[Snapshot]:
        with_git = self.inputs.snapshot.has_history
        return sources_at(self.inputs.root, commit, self.spec.source_prefix, with_git=with_git)

    def leave_out(self, reason: str, *names: str) -> None:
        if names:
            self.left_out.setdefault(reason, set()).update(map(encodable, names))

    def conclude(self, scene: SiteLayout, trace: Trace) -> None:
        """Take what the instruments make of a command that has passed."""
        for instrument in self.instruments:
            conclusion = instrument.conclude(scene, trace)
            if conclusion.left_out:
                self.leave_out(conclusion.left_out.reason, *conclusion.left_out.names)
            if conclusion.lines is not None:
                self.coverage.append(self._of_own_files(conclusion.lines))

    def _of_own_files(self, lines: LineHits) -> LineHits:
        names = lines.keys() & self.inputs.snapshot.names
        if not names:
            raise RunFailure("gcovr found no line of the project's sources", category="test")
        return {self.places.in_repository(name): lines[name] for name in sorted(names)}

    def require_no_findings(
        self, findings: Sequence[Finding], words: str = "", fix: str = ""
    ) -> None:
        if findings:
            first = min(findings, key=lambda each: (not each.source, each.file, each.line))
            raise FoundFault(words or count(len(findings), "finding"), fix, first)

    def workspace_spec(
        self, *, owns_tree: bool = False, reads_tree: bool = False, fetches: bool = False
    ) -> WorkspaceSpec:
        alters_container = any(each.alters_container for each in self.instruments)
        return WorkspaceSpec(
            tree=self.inputs.tree.name,
            owns_tree=owns_tree,
            reads_tree=reads_tree,
            lingers=owns_tree and self.inputs.quick and not alters_container,
            fetches=fetches,
            image=self.inputs.image,
            resources=self.spec.resources,
        )

    def inherited_artifacts(self) -> list[Path]:
        folders = (self.inputs.files(run).artifacts for run in self.spec.inherits)
        return [folder for folder in folders if folder.is_dir()]


def no_artifact(pattern: str) -> RunFailure:
    return RunFailure(f'no file matches the artifact "{pattern}"', category="test")
