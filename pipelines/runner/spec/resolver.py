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
from pipelines.runner.options import RunOptions
from pipelines.runner.spec.dependencies import DependencyBuild
from pipelines.runner.spec.instrumentation import ChooseInstruments, InstrumentNeeds
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolve import ProjectFacts, resolve, resolve_cell
from pipelines.runner.spec.systems import system_of
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.stop import Stop
from pipelines.support.text import digest


class Resolver:
    """Turns planned runs into RunSpecs. It never connects to the engine."""

    def __init__(
        self,
        project: Project,
        options: RunOptions,
        engine: Engine,
        stop: Stop,
        list_sources: Callable[[], Iterable[str]],
        instruments_of: ChooseInstruments,
    ) -> None:
        self._list_sources = list_sources
        self._instruments_of = instruments_of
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
        folders = self._engine.folders(self.tree_name(run.cell.id))
        cell = self.cell(run.cell.with_cuda_of(run.job.spec), folders)
        stage = self.image(run, packages) if image and cell.in_image else None
        return resolve(run, cell, stage, self.facts)

    def image(self, run: Run, packages: Sequence[str]) -> Stage:
        """Return the recipe of a run's image, with these `packages` and its instruments' own."""
        assert run.cell is not None
        packages = list(packages)
        if run.job.spec.diff:
            packages.append("git")
        cuda_packages: list[str] = []
        for instrument in self._instruments_of(run.cell.settings, run.job.spec):
            packages += instrument.job_packages
            cuda_packages += instrument.cuda_packages
        return self._recipes.for_run(run.cell, run.job, packages, cuda_packages)

    def with_packages(self, cell: Cell, packages: Sequence[str]) -> Stage:
        """Return the recipe of an image with a cell's tools and some `packages`."""
        return self._recipes.for_own_scripts(cell, packages)

    def below_compiler(self, cell: Cell) -> Stage:
        return self._recipes.below_compiler(cell)

    def with_gdb(self, cell: Cell, below: Stage | None = None) -> Stage:
        return self._recipes.with_gdb(cell, below)

    def cell(self, cell: Cell, folders: Folders) -> CellSpec:
        """Resolve a cell whose files are in these folders."""
        if (cell, folders) not in self._cells:
            toolchain = self._engine.toolchain(cell)
            in_image = self._engine.abilities.images
            spec = resolve_cell(
                cell,
                toolchain,
                folders,
                self._system,
                self._top_files,
                in_image=in_image,
                makes_own=self._makes_own,
                instruments=self._instruments(cell),
            )
            self._cells[cell, folders] = spec.lenient() if self.options.is_of_old_commit else spec
        return self._cells[cell, folders]

    def file_index(self, cell: Cell) -> FileIndex | None:
        """Return the index in which a missing file's package is looked up, if the cell has one."""
        return self._recipes.index_for(cell) if self._engine.abilities.images else None

    def tree_name(self, cell_id: str) -> str:
        """Name a cell's build tree, which no other checkout, scope or way to build shares."""
        options = self.options
        where = [socket.gethostname(), str(options.cache), str(self.project.file), options.scope]
        return f"pipelines-tree-{digest(where, cell_id, options.quick)[:24]}"

    def _instruments(self, cell: Cell) -> Sequence[InstrumentNeeds]:
        """List the instruments of all of a cell's jobs, since those share its build."""
        jobs = [job.spec for job in self.project.matrix.variants if job.when.matches(cell.values)]
        return self._instruments_of(cell.settings, *jobs)

    def _packages_of_instruments(self, cell: Cell) -> list[Sequence[str]]:
        tools = self._engine.toolchain(cell)
        instruments = self._instruments(cell)
        return [instrument.cell_packages(cell.settings, tools) for instrument in instruments]

    @cached_property
    def _system(self) -> BuildSystem:
        return system_of(self.project)

    @cached_property
    def _top_files(self) -> frozenset[str]:
        return frozenset(os.listdir(self.project.top_folder))

    @cached_property
    def _makes_own(self) -> tuple[str, ...]:
        is_make = self._system.name == "make"
        return own_variables(self.project.source, self._list_sources()) if is_make else ()

    @cached_property
    def _recipes(self) -> Recipes:
        return Recipes(
            self.project,
            self._system.packages,
            self.options.cache,
            self._stop,
            self._engine.toolchain,
            self._packages_of_instruments,
            partial(DependencyBuild.of, remotes=self.remotes),
            builds_wheel=self._system.name == "python",
        )
