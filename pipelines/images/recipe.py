"""The stages of a cell's image, and of a job's.

Stages go from what most cells share to what few do: tools, distro-setup, packages, compiler, CUDA,
Python, setup, and last a job's own. So a change rebuilds only the stages above it.
"""

import os
import platform
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pipelines.config.merge import merge
from pipelines.config.model import Common, Settings, Variant
from pipelines.engines.base import LABEL
from pipelines.errors import InputError
from pipelines.images import inputs
from pipelines.images.cuda import requirements_for, toolkit_for
from pipelines.images.environment import (
    DEPENDENCIES,
    python_version,
    toolchain_environment,
    with_prefix,
    with_python,
)
from pipelines.images.python import WHEEL_TOOLS, PythonStages
from pipelines.images.stages import BaseImage, DependencySource, FileIndex, Stage
from pipelines.images.templates import Templates
from pipelines.matrix.architectures import ARCHITECTURES, architecture_of
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.matrix.jobs import JobVariant, in_order_of_need
from pipelines.matrix.provisions import Provision
from pipelines.matrix.validation import setup_secrets
from pipelines.project.project import Project, data_files, data_folders
from pipelines.project.pyproject import PyProject, checked_requirements
from pipelines.support import processes, secrets
from pipelines.support.archives import Archive
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_SETUP_KEY_SECONDS = 120
# The origins of the layers of settings that all of a distro's compilers share.
_SHARED_ORIGINS = ("settings", "distro", "arch")
_MOST_DEPENDENCIES = 60  # each takes two of the 125 layers that an image may have
_EMPTY_STAGE = Stage("", None, "")
_NO_JOB = Variant()


class _SplitSettings(NamedTuple):
    """A cell's settings, divided between the stages of `distro-setup` and those of `setup`."""

    before_compiler: Settings
    after_compiler: Settings


class Recipes:
    """Plans the stages of a project's images. It builds none; ImageBuilder does that."""

    def __init__(
        self,
        project: Project,
        system_packages: Sequence[str],
        cache: Path,
        stop: Stop,
        toolchain: Callable[[Cell], Toolchain] = lambda cell: cell.toolchain,
        instruments: Callable[[Cell], Sequence[Sequence[str]]] = lambda cell: (),
        sources: Callable[[str, Any], DependencySource] | None = None,
        *,
        builds_wheel: bool = False,
    ) -> None:
        """Plan with what the runner knows.

        `system_packages` are those of the project's build system. `toolchain` gives a cell's tools
        on the engine in use, `instruments` the packages of each of a cell's instruments, and
        `sources` the source of a dependency, from its name and its settings. If the project
        `builds_wheel`, that is each cell's build.
        """
        self._builds_wheel = builds_wheel
        self._cache = cache
        self._toolchain = toolchain
        self._instruments = instruments
        self._sources = sources
        self._project = project
        self._catalogue = project.matrix.catalogue
        self._tools = ["base-tools", "ccache", *system_packages]
        if project.config.project.git:
            self._tools.append("git")
        self._stop = stop
        self._cell_stages: dict[Cell, Stage] = {}
        self._templates = Templates(data_folders(project.folder), cache)
        self._keys_by_command: dict[str, str] = {}

    def for_run(
        self,
        cell: Cell,
        job: JobVariant,
        extra_packages: Sequence[str] = (),
        cuda_packages: Sequence[str] = (),
    ) -> Stage:
        """Return the last stage of a run's image: the cell's stages, and the job's on top."""
        if cell not in self._cell_stages:
            self._cell_stages[cell] = self._for_cell(cell)
        spec = job.spec_in(cell)
        packages = [*spec.packages, *extra_packages]
        stage = self._add_packages(self._cell_stages[cell], cell, job.job, packages)
        if cell.toolchain.installs_cuda:
            of_cell = self._toolkit(cell)
            cell = cell.with_cuda_of(spec)
            parts = [part for part in self._toolkit(cell) if part not in of_cell]
            parts += requirements_for(self._catalogue, cell.toolchain, cuda_packages)
            if parts:
                stage = self._add_cuda(stage, cell, parts)
        stage = self._add_python_of_job(stage, cell, spec)
        stage = self._add_setup(stage, cell, f"{job.job} setup", spec, self._exports(cell, spec))
        return self._add_dependencies(stage, cell, spec)

    def with_gdb(self, cell: Cell, below: Stage | None = None) -> Stage:
        """Add gdb to an image, or else to the one stage that all the distro's cells share."""
        below = below or self._first_stage(cell, "tools", self._tools)
        return self._add_packages(below, cell, "gdb", ["gdb"])

    def for_own_scripts(self, cell: Cell, packages: Sequence[str]) -> Stage:
        """Return an image for a script of ours: the tools of every cell, and some packages."""
        tools = self._first_stage(cell, "tools", self._tools)
        return self._add_packages(tools, cell, "scripts", packages)

    def index_for(self, cell: Cell) -> FileIndex | None:
        """Return the file index of a cell's distro, or None if its package manager has its own."""
        family = cell.toolchain.family
        if family != "apt":
            return None
        default_compiler = self._catalogue.families[family].compilers["gcc"].bare
        stage = self._first_stage(cell, "index", ["base-tools", *default_compiler.packages])
        return FileIndex(stage, self._catalogue.portable_names(family))

    def below_compiler(self, cell: Cell) -> Stage:
        """Return the stage that has a cell's tools and packages, and no compiler yet."""
        tools = self._toolchain(cell)
        early, late = _split_around_compiler(cell)
        stage = self._first_stage(cell, "tools", self._tools)
        if tools.target:
            stage = self._add_cross_tools(stage, cell, tools.target)
        if early.distro_setup:
            stage = self._add_packages(stage, cell, "packages", early.packages)
            as_setup = msgspec.structs.replace(early, setup=early.distro_setup)
            key = self._setup_key(early)
            stage = self._add_setup(stage, cell, "distro setup", as_setup, exports="", key=key)
        other_packages = [name for name in late.packages if name not in early.packages]
        return self._add_packages(stage, cell, "packages", other_packages)

    def _for_cell(self, cell: Cell) -> Stage:
        """Return the last of the stages that all of a cell's jobs share."""
        tools = self._toolchain(cell)
        _, late = _split_around_compiler(cell)
        stage = self._add_compiler(self.below_compiler(cell), cell, tools)
        stage = self._add_instruments(stage, cell, tools)
        if tools.installs_cuda:
            stage = self._add_cuda(stage, cell, self._toolkit(cell))
        stage = self._add_python_of_cell(stage, cell)
        exports = self._exports(cell, late)
        stage = self._add_setup(stage, cell, "setup", late, exports, self._setup_key(late))
        return self._add_dependencies(stage, cell, cell.settings)

    def _add_python_of_cell(self, stage: Stage, cell: Cell) -> Stage:
        python = self._python(cell)
        if not python:
            return stage
        title = self._title(cell, "")
        requirements = _python_packages(cell.settings)
        if self._builds_wheel:
            requirements += _wheel_requirements(PyProject.read(self._project.top_folder))
        return python.packages(python.interpreter(stage, title), title, requirements)

    def _add_python_of_job(self, stage: Stage, cell: Cell, job: Variant) -> Stage:
        """Add what a job needs of Python, and its cell's image lacks."""
        python = self._python(cell, job)
        if not python:
            return stage
        title = self._title(cell, "")
        requirements = []
        has_python = python == self._python(cell)
        if not has_python:
            stage = python.interpreter(stage, title)
            requirements = _python_packages(cell.settings)
        if not job.wheel:
            return python.packages(stage, title, requirements + _python_packages(job))

        folder = self._project.wheel_folder(job)
        pyproject = PyProject.read(self._project.source / folder)
        has_requirements = self._builds_wheel and pyproject.path.parent == self._project.top_folder
        if not (has_python and has_requirements):
            requirements += _wheel_requirements(pyproject)
        for_tests = pyproject.test_requirements() + _python_packages(job)
        if re.search(r"\bpytest\b", job.run or ""):
            for_tests.append("pytest")
        stage = python.packages(stage, title, requirements)
        return python.packages(stage, title, for_tests, for_tests=True)

    def _python(self, cell: Cell, job: Variant = _NO_JOB) -> PythonStages | None:
        builds_wheel = self._builds_wheel or bool(job.wheel)
        version = python_version(cell.settings, job, builds_wheel=builds_wheel)
        if not version or self._toolchain(cell).target:  # a cross build is skipped
            return None
        distro = cell.toolchain.distro
        return PythonStages(
            version=version,
            arch=self._arch(cell),
            glibc=distro.glibc if distro else None,
            templates=self._templates,
            cache=self._cache,
            stop=self._stop,
        )

    def _toolkit(self, cell: Cell) -> tuple[str, ...]:
        """List the parts of a cell's CUDA."""
        extras = cell.settings.cuda_packages
        return toolkit_for(self._catalogue, self._toolchain(cell), self._arch(cell), extras)

    def _first_stage(self, cell: Cell, template: str, packages: Sequence[str]) -> Stage:
        """Return the stage that readies a cell's base image, from the template tools or index."""
        tools = cell.toolchain
        instructions = self._templates.render(
            template,
            family=tools.family,
            packages=self._distro_names(cell, packages),
            prepare=(tools.distro or self._catalogue.families[tools.family]).prepare,
            label=LABEL,
        )
        base = base_of(cell) or self._dockerfile_stage(cell)
        title = self._title(cell, template)
        return Stage(title, base, instructions, is_projects_own=self._has_own_templates())

    def _has_own_templates(self) -> bool:
        """Say whether the project has its own templates or catalogue, which can run anything."""
        _shipped, *own_folders = data_folders(self._project.folder)
        for folder in own_folders:
            for path in folder.glob("*"):
                if path.suffix == ".j2" or path.name == "catalogue.yaml":
                    return True
        return False

    def _dockerfile_stage(self, cell: Cell) -> Stage:
        """Return the stage for the project's own Dockerfile, which serves as the cell's base."""
        settings = cell.settings
        path = self._project.folder / str(settings.dockerfile)
        instructions, files = inputs.dockerfile_with_context(path)
        return Stage(
            title=path.name,
            parent=None,
            instructions=instructions,
            files=files,
            key=self._setup_key(settings),
            is_projects_own=True,
            arguments=settings.build_args,
        )

    def _add_cross_tools(self, below: Stage, cell: Cell, target: str) -> Stage:
        """Add what builds and emulates programs of the architecture `target`."""
        arch = ARCHITECTURES[target]._asdict()
        instructions = self._templates.render("cross", target=target, arch=arch)
        source = data_files(self._project.folder, "emulate.c")[-1].read_bytes()
        files = {"emulate.c": inputs.InputFile(source, 0o644)}
        return Stage(self._title(cell, "cross"), below, instructions, files)

    def _add_compiler(self, stage: Stage, cell: Cell, tools: Toolchain) -> Stage:
        """Add the compiler, after its package repository if the distro's own lacks it."""
        compiler = tools.compiler
        assert compiler is not None
        name = cell.value("compiler")
        if compiler.repository:
            repository = msgspec.structs.asdict(compiler.repository)
            instructions = self._templates.render("repository", **repository)
            stage = Stage(self._title(cell, f"{name} repository"), stage, instructions)
        stage = self._add_packages(stage, cell, name, compiler.packages)
        if "cmake" in self._tools:
            stage = self._add_packages(stage, cell, "CMake's tools", compiler.cmake)
        return stage

    def _add_instruments(self, stage: Stage, cell: Cell, tools: Toolchain) -> Stage:
        """Add a stage for each of a cell's instruments, such as valgrind, that needs packages."""
        for packages in self._instruments(cell):
            stage = self._add_packages(stage, cell, "instruments", packages)
            if "gcovr" in packages and tools.family == "dnf":
                stage = Stage(self._title(cell, "gcovr"), stage, self._templates.render("gcovr"))
        return stage

    def _add_cuda(self, below: Stage, cell: Cell, parts: Sequence[str]) -> Stage:
        tools = self._toolchain(cell)
        target = "sbsa-linux" if self._arch(cell) == "arm64" else "x86_64-linux"
        instructions = self._templates.render(
            "cuda", cuda_home=tools.cuda_home, version=tools.cuda, target=target
        )
        title = self._title(cell, f"{cell.value('compiler')} CUDA {tools.cuda}")
        return Stage(title, below, instructions, cuda_parts=tuple(parts), target=tools.target)

    def _add_packages(self, below: Stage, cell: Cell, title: str, packages: Sequence[str]) -> Stage:
        """Add a stage that installs packages, or return `below` if the distro needs none."""
        names = self._distro_names(cell, packages)
        if not names:
            return below
        parsed = [Provision.parse(name) for name in names]
        provisions = tuple(provision for provision in parsed if provision)
        instructions = self._install_instructions(cell, names, provisions)
        index = self.index_for(cell) if provisions else None
        if title not in ("packages", cell.value("compiler")):
            # Named by what it holds, so that two jobs with the same packages share one image.
            title = names[0]
        return Stage(
            self._title(cell, title), below, instructions, provisions=provisions, index=index
        )

    def _install_instructions(
        self, cell: Cell, names: list[str], provisions: Sequence[Provision]
    ) -> str:
        """Write the instructions that install `names`, among which are the `provisions`."""
        target = self._toolchain(cell).target
        if target:
            arch = ARCHITECTURES[target]._asdict()
            return self._templates.render(
                "cross-packages", packages=names, target=target, arch=arch
            )
        family = cell.toolchain.family
        if family != "dnf" or not provisions:
            return self._templates.render("packages", family=family, packages=names)

        # dnf looks the provisions up by itself, as the image is built.
        instructions = ""
        plain_names = [name for name in names if not Provision.parse(name)]
        if plain_names:
            instructions = self._templates.render("packages", family="dnf", packages=plain_names)
        queries = [[str(provision), *provision.on_dnf] for provision in provisions]
        return instructions + self._templates.render("providers", wanted=queries)

    def _add_setup(
        self, below: Stage, cell: Cell, title: str, spec: Common, exports: str, key: str = ""
    ) -> Stage:
        """Add a stage for the `setup` of a cell or a job, or return `below` if there is none."""
        if not (spec.setup or spec.setup_files or key):
            return below
        files = inputs.setup_files(self._project.folder, spec.setup_files)
        secret_names = tuple(sorted({*cell.settings.setup_secrets, *spec.setup_secrets}))
        commands: Sequence[str] = spec.setup
        secret_commands: tuple[str, ...] = ()
        if secret_names:
            commands = ()
            secret_commands = tuple(exports + command for command in spec.setup)
        instructions = self._templates.render(
            "setup", commands=commands, has_files=bool(files), exports=exports
        )
        return Stage(
            title=self._title(cell, title),
            parent=below,
            instructions=instructions,
            files={f"files/{name}": file for name, file in files.items()},
            key=key,
            is_projects_own=True,
            secrets=secret_names,
            secret_commands=secret_commands,
        )

    def _add_dependencies(self, stage: Stage, cell: Cell, spec: Common) -> Stage:
        """Add a stage for each dependency of a cell or a job, after those that it needs."""
        dependencies = spec.dependencies
        if spec is not cell.settings:
            in_both = dependencies.keys() & cell.settings.dependencies
            if in_both:
                raise InputError(
                    f"a job names the dependency {min(in_both)}, "
                    f"with which {cell.id} is already built",
                    "To try another version, make it a value of an axis.",
                )
        if len(stage.all_dependencies) + len(dependencies) > _MOST_DEPENDENCIES:
            raise InputError(
                f"{cell.id} has over {_MOST_DEPENDENCIES} dependencies, which is too many layers",
                "Take some from the distro's packages, or build them in setup.",
            )
        exports = self._exports(cell, spec, has_dependencies=True)
        needs = {name: dependency.needs for name, dependency in dependencies.items()}
        for name in in_order_of_need(needs):
            assert self._sources is not None
            source = self._sources(name, dependencies[name])
            # The real instructions depend on the sources, so this comment gives the stage its tag.
            key = digest(source.key, exports)[:16]
            stage = Stage(
                title=self._title(cell, f"{cell.value('compiler')} {name}"),
                parent=stage,
                instructions=f"# built from commit {source.pinned.commit}; {key}\n",
                dependency=source.pinned,
                add_sources=partial(self._add_sources, cell, source, exports),
            )
        return stage

    def _add_sources(
        self, cell: Cell, source: DependencySource, exports: str, context: Archive
    ) -> str:
        """Put a dependency's sources in a build context, and return the instructions for them."""
        build = source.add_to(context)
        lacking = [name for name in build.packages if name not in self._tools]
        install = self._add_packages(_EMPTY_STAGE, cell, "packages", lacking).instructions
        return install + self._templates.render("dependency", script=exports + build.script)

    def _exports(self, cell: Cell, spec: Common, *, has_dependencies: bool = False) -> str:
        """Write the shell lines that lead the commands of a cell or a job to the image's tools."""
        packages = [*cell.settings.packages, *spec.packages]
        values, paths = toolchain_environment(self._catalogue, self._toolchain(cell), packages)
        is_job = not isinstance(spec, Settings)
        # A job's stages lie above those of the cell's dependencies.
        if has_dependencies or (is_job and cell.settings.dependencies):
            paths = with_prefix(paths, DEPENDENCIES)
        python = self._python(cell, spec) if isinstance(spec, Variant) else self._python(cell)
        return with_python(Variables(values, paths), python.version if python else None).exports()

    def _setup_key(self, settings: Settings) -> str:
        """Join the hashed output of the `setup-key` commands. Each command runs only once."""
        key = ""
        for command in settings.setup_key:
            if command not in self._keys_by_command:
                self._keys_by_command[command] = self._hash_output_of(command)
            key += self._keys_by_command[command]
        return key

    def _hash_output_of(self, command: str) -> str:
        """Run a `setup-key` command on the host, with only the secrets that setup may have."""
        with self._stop.limited(_SETUP_KEY_SECONDS) as stop:
            argv = [*processes.STRICT_BASH, command]
            allowed = [name for name in setup_secrets(self._project.config) if os.getenv(name)]
            env = secrets.environment_without_secrets() | secrets.values_of(allowed)
            status, out, err = processes.capture(argv, stop, cwd=self._project.folder, env=env)
        if status or not out.strip():
            how = processes.describe_exit(status) if status else "printed nothing"
            fix = err or "It must print something that changes when the dependency does."
            raise InputError(f"setup-key `{command}` {how}", fix)
        return digest(out)

    def _arch(self, cell: Cell) -> str:
        return cell.value("arch") or architecture_of(platform.machine())

    def _distro_names(self, cell: Cell, packages: Sequence[str]) -> list[str]:
        """Translate the catalogue's names for packages into those of a cell's distro."""
        tools = cell.toolchain
        return self._catalogue.package_names(packages, tools.distro_name, tools.family)

    def _title(self, cell: Cell, what: str) -> str:
        """Make a stage's title, such as "debian-12 arm64 packages" for a cross build."""
        words = [cell.toolchain.distro_name, self._toolchain(cell).target, what]
        return " ".join(word for word in words if word)


def _python_packages(layer: Common) -> list[str]:
    if not layer.python_packages:
        return []
    return checked_requirements(layer.python_packages, "python-packages")


def _wheel_requirements(pyproject: PyProject) -> list[str]:
    return [*pyproject.build_requirements(), *WHEEL_TOOLS]


def _split_around_compiler(cell: Cell) -> _SplitSettings:
    """Split a cell's settings into those of the stages before its compiler, and those after.

    A layer's files and keys go with its own commands, so one that differs between compilers does
    not make distro-setup run again. distro-setup also gets the packages that a distro shares.
    """
    layers = [(origin, cell.render(layer)) for origin, layer in cell.layers()]
    if not any(layer.distro_setup for _, layer in layers):
        return _SplitSettings(Settings(), cell.settings)

    shared_packages = []
    early = []
    late = []
    for origin, layer in layers:
        if origin.partition("=")[0] in _SHARED_ORIGINS:
            shared_packages.append(Settings(packages=layer.packages))
        if layer.distro_setup:
            early.append(layer)
        if layer.setup or not layer.distro_setup:
            late.append(layer)
    return _SplitSettings(merge(Settings, shared_packages + early), merge(Settings, late))


def base_of(cell: Cell) -> BaseImage | None:
    """Return a cell's base image, or None if a Dockerfile was set after it."""
    layers_with_base = [layer for _, layer in cell.layers() if layer.image or layer.dockerfile]
    if layers_with_base:
        if layers_with_base[-1].dockerfile:
            return None
        return BaseImage(str(cell.settings.image))
    distro = cell.toolchain.distro
    if not distro:
        return None
    return BaseImage(str(distro.image), distro.suite, from_catalogue=True)
