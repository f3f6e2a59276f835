"""Looks up what resolving needs: the build system, the engine's folders, and images' recipes."""

import os
import socket
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

from pipelines.engines.base import Engine, Folders
from pipelines.images.recipe import Recipes
from pipelines.images.remotes import Remotes
from pipelines.images.stages import FileIndex, Stage
from pipelines.matrix.cells import Cell
from pipelines.matrix.plan import Run
from pipelines.project.makefiles import own_variables
from pipelines.project.project import Project
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.checks.instruments.base import Instrument
from pipelines.runner.options import RunOptions
from pipelines.runner.spec.dependencies import DependencyBuild
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolve import ProjectFacts, resolve, resolve_cell
from pipelines.runner.spec.systems import system_of
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.stop import Stop
from pipelines.support.text import digest


class Resolver:
    """A maker of the RunSpec that most kinds of job use. It never connects to the engine."""

    def __init__(
        self,
        project: Project,
        options: RunOptions,
        engine: Engine,
        stop: Stop,
        names: Callable[[], Iterable[str]],
    ) -> None:
        """`names` lists the source files."""
        self._names = names
        self.project = project
        self.options = options
        self.facts = ProjectFacts(
            catalogue=project.matrix.catalogue,
            source_prefix=project.source_prefix,
            secrets=project.config.secrets,
            available_secrets=frozenset(name for name, value in os.environ.items() if value),
        )
        self.remotes = Remotes(options.home or project.folder, options.cache, options.pins, stop)
        self._engine = engine
        self._stop = stop
        self._cells: dict[tuple[Cell, Folders], CellSpec] = {}

    def spec(self, run: Run, *, packages: Sequence[str] = (), image: bool = True) -> RunSpec:
        """Resolve a run, with more `packages` in its image, or with no image at all."""
        if run.cell is None:
            return resolve(run, None, None, self.facts)
        cell = self.cell(run.cell, self._engine.folders(self.tree_name(run.cell.id)))
        stage = self.image(run, packages) if image and cell.in_image else None
        return resolve(run, cell, stage, self.facts)

    def image(self, run: Run, packages: Sequence[str]) -> Stage:
        assert run.cell is not None
        instruments = instruments_of(run.cell.settings, run.job.spec)
        theirs = (name for each in instruments for name in each.job_packages)
        of_cuda = [name for each in instruments for name in each.cuda_packages]
        return self._recipes.for_run(run.cell, run.job, [*packages, *theirs], of_cuda)

    def with_gdb(self, cell: Cell, below: Stage | None = None) -> Stage:
        return self._recipes.with_gdb(cell, below)

    def cell(self, cell: Cell, folders: Folders) -> CellSpec:
        if (cell, folders) not in self._cells:
            toolchain = self._engine.toolchain(cell)
            in_image = self._engine.abilities.images
            spec = resolve_cell(
                cell,
                toolchain,
                folders,
                self._system,
                self._files,
                in_image=in_image,
                makes_own=self._makes_own,
                instruments=self._instruments(cell),
            )
            self._cells[cell, folders] = spec.lenient() if self.options.is_of_old_commit else spec
        return self._cells[cell, folders]

    def file_index(self, cell: Cell) -> FileIndex | None:
        return self._recipes.index_for(cell) if self._engine.abilities.images else None

    def tree_name(self, cell_id: str) -> str:
        """Name a cell's build tree, which no other checkout, scope or way to build shares."""
        options = self.options
        where = [socket.gethostname(), str(options.cache), str(self.project.file), options.scope]
        return f"pipelines-tree-{digest(where, cell_id, options.quick)[:24]}"

    def _instruments(self, cell: Cell) -> list[Instrument]:
        """List those of all a cell's jobs, which share its build."""
        jobs = (job.spec for job in self.project.matrix.variants if job.when.matches(cell.values))
        return instruments_of(cell.settings, *jobs)

    def _packages_of_instruments(self, cell: Cell) -> list[Sequence[str]]:
        tools = self._engine.toolchain(cell)
        return [each.cell_packages(cell.settings, tools) for each in self._instruments(cell)]

    @cached_property
    def _system(self) -> BuildSystem:
        return system_of(self.project)

    @cached_property
    def _files(self) -> frozenset[str]:
        return frozenset(os.listdir(self.project.top_folder))

    @cached_property
    def _makes_own(self) -> tuple[str, ...]:
        is_make = self._system.name == "make"
        return own_variables(self.project.source, self._names()) if is_make else ()

    @cached_property
    def _recipes(self) -> Recipes:
        packages = self._system.packages
        cache = self.options.cache
        toolchain = self._engine.toolchain
        more = self._packages_of_instruments
        sources = partial(DependencyBuild.of, remotes=self.remotes)
        return Recipes(self.project, packages, cache, self._stop, toolchain, more, sources)
