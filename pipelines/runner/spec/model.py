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
from pipelines.matrix.jobs import Part
from pipelines.matrix.plan import RunId
from pipelines.results.result import PinnedDependency
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import Variables


class InstrumentFlags(msgspec.Struct, frozen=True):
    """What instruments add to a cell's compiles."""

    first: tuple[str, ...] = ()
    """The flags that go before the user's own."""
    sanitize: tuple[str, ...] = ()
    """The flags that go last, and to no probe of a build system."""
    nvcc: tuple[str, ...] = ()
    """The flags for a GPU's code. nvcc gives the other two kinds to the host compiler."""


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
    """Whether it runs in an image of its own. On a bare machine, a false claim skips the run."""

    def checks(self, name: str) -> bool:
        """Say whether a check, such as "compiler", is on. Each is unless `checks` turns it off."""
        return getattr(self.settings.checks, name) is not False

    def lenient(self) -> "CellSpec":
        """Return this cell for an older commit, which may not know today's configure options."""
        checks = replace(self.settings.checks, options=False)
        return replace(self, settings=replace(self.settings, checks=checks))

    @property
    def as_cxx(self) -> bool:
        """Whether C files are compiled as C++."""
        return self.axes.get("language") == "c++"

    @property
    def has_flags(self) -> bool:
        """Whether the cell adds flags, which every compile must then be shown to have got."""
        return bool(self.settings.cflags or self.settings.cxxflags or self.settings.coverage)

    @property
    def marks_objects(self) -> bool:
        """Whether each object gets a line in its .comment that says how it was compiled."""
        claims_language = "language" in self.axes and self.checks("language")
        claims_flags = self.has_flags and self.checks("flags")
        return claims_language or claims_flags or bool(self.settings.sanitize)

    @property
    def make_options(self) -> tuple[str, ...]:
        """The arguments of every make. A plain Makefile has no configure step to take options."""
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
    """The job's keys with templates filled in, less those that only say when and where it runs."""
    environment: Variables
    image: Stage | None
    timeout: float
    resources: Resources
    network: bool | str
    """False for none, "pinned" if the user vouches for all that it fetches, and else True."""
    user: str | None
    secrets: tuple[str, ...]
    """The names of the secrets that the run is given."""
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
    part: Part | None = None
    division_of_tests: Mapping[str, int] = {}
    """For a part of a split job: the number of the part that runs each known test."""
    tolerates_findings: bool = False
    """Whether the gate judges its findings, so that they do not fail the run."""

    @property
    def dependencies(self) -> tuple[PinnedDependency, ...]:
        return self.image.all_dependencies if self.image else ()

    @property
    def is_emulated(self) -> bool:
        """Whether the run's programs are cross-compiled, and so run under QEMU."""
        return bool(self.cell and self.cell.toolchain.target and not self.is_remote)

    @property
    def selects_tests(self) -> bool:
        """Whether the job's command can run only some of its tests, as --test asks."""
        if not self.cell or self.kind != "command":
            return False
        own_command = self.job.run or self.cell.settings.steps.test
        if own_command:
            return "PIPELINES_TESTS" in own_command
        return bool(self.cell.system.some_tests)

    @property
    def measures_coverage(self) -> bool:
        """Whether the run leaves line coverage: of its cell's objects, or in a file of its own."""
        follows_build = self.build not in (None, self.id)
        has_counters = self.cell is not None and self.cell.settings.coverage
        return bool((follows_build and has_counters) or self.job.coverage_file)
