"""A run as a frozen value. A job is told nothing else, so the hash of this can be its cache key."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

import msgspec
from msgspec.structs import replace

from pipelines.config.model import Settings, Variant
from pipelines.engines.base import Folders, Resources
from pipelines.images.stages import Stage
from pipelines.matrix.catalogue import Install
from pipelines.matrix.cells import Toolchain
from pipelines.matrix.plan import RunId
from pipelines.results.result import PinnedDependency
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import Variables


class InstrumentFlags(msgspec.Struct, frozen=True):
    """What instruments add to a cell's compiles."""

    first: tuple[str, ...] = ()
    """These go before the user's own."""
    sanitize: tuple[str, ...] = ()
    """These go last, and to no probe."""
    nvcc: tuple[str, ...] = ()
    """These are for a GPU's code. nvcc gives the others to the host's."""


class CellSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A cell as one engine has it: its toolchain, folders and commands."""

    id: str
    axes: Mapping[str, str]
    toolchain: Toolchain
    compiler: Install
    system: BuildSystem
    settings: Settings
    folders: Folders
    steps: Mapping[str, str]
    """The command of each step. It may be empty."""
    makes_own: tuple[str, ...]
    """Variables of ours that make must not see, as the project's makefiles have their own."""
    flags: InstrumentFlags = InstrumentFlags()
    keeps_symbols: bool = False
    """Whether the project's own stripping is turned off."""
    in_image: bool
    """If not, it runs on a machine that is what it is, and a claim that fails skips the run."""

    def checks(self, name: str) -> bool:
        return getattr(self.settings.checks, name) is not False

    def lenient(self) -> "CellSpec":
        """Suit it to an older commit, which cannot know the options that are new since."""
        checks = replace(self.settings.checks, options=False)
        return replace(self, settings=replace(self.settings, checks=checks))

    @property
    def as_cxx(self) -> bool:
        return self.axes.get("language") == "c++"

    @property
    def has_flags(self) -> bool:
        return bool(self.settings.cflags or self.settings.cxxflags or self.settings.coverage)

    @property
    def marks_objects(self) -> bool:
        """Whether each object gets a line in its .comment that says how it was compiled."""
        language = "language" in self.axes and self.checks("language")
        return language or (self.has_flags and self.checks("flags")) or bool(self.settings.sanitize)

    @property
    def make_options(self) -> tuple[str, ...]:
        return self.settings.configure if self.system.name == "make" else ()

    @property
    def source_roots(self) -> tuple[str, ...]:
        """The folders of the tree that hold the sources."""
        return ("src", "build") if self.system.builds_in_copy else ("src",)

    def wrapper(self, role: str) -> str:
        """Name the wrapper of "cc" or "cxx" as the real compiler is: makefiles look for "clang"."""
        real = PurePosixPath(getattr(self.compiler, role)).name
        return f"{role}/{re.sub(r'[^A-Za-z0-9.+_-]', '_', real)}"


class RunSpec(msgspec.Struct, frozen=True, kw_only=True):
    """All that a run needs, other than the sources and the files of the runs before it."""

    id: RunId
    kind: str
    cell: CellSpec | None
    job: Variant
    """Its templates are filled in, and the keys that only say when and where it runs are unset."""
    environment: Variables
    image: Stage | None
    timeout: float
    resources: Resources
    user: str | None
    secrets: tuple[str, ...]
    """The names of those that it is given."""
    build: RunId | None
    """The run in whose tree it works."""
    inherits: tuple[RunId, ...]
    """The runs whose artifacts it finds in its folder."""
    source_prefix: str
    """The source folder, from the root of the repository."""
    needs_nodes: bool = False
    """Whether the engine must start several workspaces on a network."""
    is_remote: bool = False
    """Whether it runs on machines of which its key knows nothing."""
    only_tests: tuple[str, ...] = ()
    tolerates_findings: bool = False
    """Whether the gate judges its findings, so that they do not fail the run."""

    @property
    def dependencies(self) -> tuple[PinnedDependency, ...]:
        return self.image.all_dependencies if self.image else ()

    @property
    def is_emulated(self) -> bool:
        return bool(self.cell and self.cell.toolchain.target and not self.is_remote)

    @property
    def selects_tests(self) -> bool:
        """Whether its command can run some of its tests."""
        if not self.cell or self.kind != "command":
            return False
        own = self.job.run or self.cell.settings.steps.test
        return "PIPELINES_TESTS" in own if own else bool(self.cell.system.some_tests)

    @property
    def measures_coverage(self) -> bool:
        in_tree = self.build not in (None, self.id) and self.cell and self.cell.settings.coverage
        return bool(in_tree or self.job.coverage_file)
