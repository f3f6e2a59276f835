"""The stages of a cell's image, and of a job's.

Stages go from what most cells share to what few do: tools, distro-setup, packages, compiler, CUDA,
setup, and last a job's own. So a change rebuilds only the stages above it.
"""

import os
import platform
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pipelines.config.merge import merge
from pipelines.config.model import Common, Settings
from pipelines.engines.base import LABEL
from pipelines.errors import InputError
from pipelines.images import inputs
from pipelines.images.cuda import requirements_for, toolkit_for
from pipelines.images.environment import DEPENDENCIES, toolchain_environment, with_prefix
from pipelines.images.stages import BaseImage, DependencySource, FileIndex, Stage
from pipelines.images.templates import Templates
from pipelines.matrix.architectures import ARCHITECTURES, architecture_of
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.matrix.jobs import JobVariant, in_order_of_need
from pipelines.matrix.provisions import Provision
from pipelines.matrix.validation import setup_secrets
from pipelines.project.project import Project, data_files, data_folders
from pipelines.support import processes, secrets
from pipelines.support.archives import Archive
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_SETUP_KEY_SECONDS = 120
_SHARED_ORIGINS = ("settings", "distro", "arch")


class Recipes:
    """The stages of a project's images."""

    def __init__(
        self,
        project: Project,
        system_packages: Sequence[str],
        cache: Path,
        stop: Stop,
        toolchain: Callable[[Cell], Toolchain] = lambda cell: cell.toolchain,
        instruments: Callable[[Cell], Sequence[Sequence[str]]] = lambda cell: (),
        sources: Callable[[str, Any], DependencySource] | None = None,
    ) -> None:
        """`instruments` gives the packages of each that a cell has."""
        self._toolchain = toolchain
        self._instruments = instruments
        self._sources = sources
        self._project = project
        self._catalogue = project.matrix.catalogue
        self._tools = ["base-tools", "ccache", *system_packages]
        if project.config.project.git:
            self._tools.append("git")
        self._stop = stop
        self._cells: dict[Cell, Stage] = {}
        self._templates = Templates(data_folders(project.folder), cache)
        self._keys: dict[str, str] = {}

    def for_run(
        self,
        cell: Cell,
        job: JobVariant,
        extra_packages: Sequence[str] = (),
        cuda_packages: Sequence[str] = (),
    ) -> Stage:
        if cell not in self._cells:
            self._cells[cell] = self._for_cell(cell, cell.settings)
        spec = cell.render(job.spec)
        packages = [*spec.packages, *extra_packages]
        stage = self._packages(self._cells[cell], cell, job.job, packages)
        parts = requirements_for(self._catalogue, cell.toolchain, cuda_packages)
        if parts and cell.toolchain.installs_cuda:
            stage = self._cuda(stage, cell, parts)
        stage = self._setup(stage, cell, f"{job.job} setup", spec, self._exports(cell, spec))
        return self._dependencies(stage, cell, spec)

    def with_gdb(self, cell: Cell, below: Stage | None = None) -> Stage:
        """Add gdb to an image, or else to the one stage that all the distro's cells share."""
        below = below or self._first_stage(cell, "tools", self._tools)
        return self._packages(below, cell, "gdb", ["gdb"])

    def index_for(self, cell: Cell) -> FileIndex | None:
        """Return None for the distros whose package manager looks files up by itself."""
        if (family := cell.toolchain.family) != "apt":
            return None
        everyones = ["base-tools", *self._catalogue.families[family].compilers["gcc"].bare.packages]
        stage = self._first_stage(cell, "index", everyones)
        return FileIndex(stage, self._catalogue.portable_names(family))

    def _for_cell(self, cell: Cell, settings: Settings) -> Stage:
        tools = self._toolchain(cell)
        assert tools.compiler is not None
        early, late = _around_compiler(cell)
        stage = self._first_stage(cell, "tools", self._tools)
        if tools.target:
            stage = self._cross(stage, cell, tools.target)
        if early.distro_setup:
            stage = self._packages(stage, cell, "packages", early.packages)
            own = msgspec.structs.replace(early, setup=early.distro_setup)
            stage = self._setup(stage, cell, "distro setup", own, "", self._key(early))
        rest = [name for name in late.packages if name not in early.packages]
        stage = self._packages(stage, cell, "packages", rest)
        if repository := tools.compiler.repository:
            text = self._templates.render("repository", **msgspec.structs.asdict(repository))
            title = self._title(cell, f"{cell.value('compiler')} repository")
            stage = Stage(title, stage, text)
        stage = self._packages(stage, cell, cell.value("compiler"), tools.compiler.packages)
        if "cmake" in self._tools:
            stage = self._packages(stage, cell, "CMake's tools", tools.compiler.cmake)
        for packages in self._instruments(cell):
            stage = self._packages(stage, cell, "instruments", packages)
            if "gcovr" in packages and tools.family == "dnf":
                stage = Stage(self._title(cell, "gcovr"), stage, self._templates.render("gcovr"))
        if tools.installs_cuda:
            parts = toolkit_for(self._catalogue, tools, self._arch(cell), settings.cuda_packages)
            stage = self._cuda(stage, cell, parts)
        exports = self._exports(cell, late)
        stage = self._setup(stage, cell, "setup", late, exports, self._key(late))
        return self._dependencies(stage, cell, settings)

    def _dependencies(self, stage: Stage, cell: Cell, layer: Common) -> Stage:
        """Add a stage for each, after those that it needs."""
        wanted = layer.dependencies
        if layer is not cell.settings and (both := wanted.keys() & cell.settings.dependencies):
            cause = f"a job names the dependency {min(both)}, with which {cell.id} is already built"
            raise InputError(cause, "To try another version, make it a value of an axis.")
        exports = self._exports(cell, layer, has_dependencies=True)
        for name in in_order_of_need({name: each.needs for name, each in wanted.items()}):
            assert self._sources is not None
            source = self._sources(name, wanted[name])
            stage = Stage(
                self._title(cell, f"{cell.value('compiler')} {name}"),
                stage,
                f"# built from commit {source.pinned.commit}; {digest(source.key, exports)[:16]}\n",
                dependency=source.pinned,
                complete=partial(self._build_instructions, cell, source, exports),
            )
        return stage

    def _build_instructions(
        self, cell: Cell, source: DependencySource, exports: str, context: Archive
    ) -> str:
        build = source.add_to(context)
        lacking = [name for name in build.packages if name not in self._tools]
        tools = self._packages(_NOTHING, cell, "packages", lacking).instructions
        return tools + self._templates.render("dependency", script=exports + build.script)

    def _cuda(self, below: Stage, cell: Cell, parts: Sequence[str]) -> Stage:
        tools = self._toolchain(cell)
        target = "sbsa-linux" if self._arch(cell) == "arm64" else "x86_64-linux"
        text = self._templates.render(
            "cuda", cuda_home=tools.cuda_home, version=tools.cuda, target=target
        )
        title = self._title(cell, f"{cell.value('compiler')} CUDA {tools.cuda}")
        return Stage(title, below, text, cuda_parts=tuple(parts), target=tools.target)

    def _arch(self, cell: Cell) -> str:
        return cell.value("arch") or architecture_of(platform.machine())

    def _first_stage(self, cell: Cell, template: str, packages: Sequence[str]) -> Stage:
        tools = cell.toolchain
        text = self._templates.render(
            template,
            family=tools.family,
            packages=self._names(cell, packages),
            prepare=(tools.distro or self._catalogue.families[tools.family]).prepare,
            label=LABEL,
        )
        base = base_of(cell) or self._dockerfile(cell)
        title = self._title(cell, template)
        # Its own templates and its own catalogue can hold any command.
        own = (path for each in data_folders(self._project.folder)[1:] for path in each.glob("*"))
        has_own_data = any(path.suffix == ".j2" or path.name == "catalogue.yaml" for path in own)
        return Stage(title, base, text, is_projects_own=has_own_data)

    def _cross(self, below: Stage, cell: Cell, target: str) -> Stage:
        text = self._templates.render("cross", target=target, arch=ARCHITECTURES[target]._asdict())
        source = data_files(self._project.folder, "emulate.c")[-1].read_bytes()
        files = {"emulate.c": inputs.InputFile(source, 0o644)}
        return Stage(self._title(cell, "cross"), below, text, files)

    def _dockerfile(self, cell: Cell) -> Stage:
        settings = cell.settings
        path = self._project.folder / str(settings.dockerfile)
        text, files = inputs.dockerfile_with_context(path)
        return Stage(
            path.name,
            None,
            text,
            files,
            key=self._key(settings),
            is_projects_own=True,
            arguments=settings.build_args,
        )

    def _packages(self, below: Stage, cell: Cell, title: str, packages: Sequence[str]) -> Stage:
        if not (names := self._names(cell, packages)):
            return below
        provisions = tuple(filter(None, map(Provision.parse, names)))
        if target := self._toolchain(cell).target:
            arch = ARCHITECTURES[target]._asdict()
            text = self._templates.render(
                "cross-packages", packages=names, target=target, arch=arch
            )
        elif cell.toolchain.family == "dnf" and provisions:
            plain = [name for name in names if not Provision.parse(name)]
            text = self._templates.render("packages", family="dnf", packages=plain) if plain else ""
            wanted = [[str(each), *each.on_dnf] for each in provisions]
            text += self._templates.render("providers", wanted=wanted)
        else:
            text = self._templates.render("packages", family=cell.toolchain.family, packages=names)
        # Named by what it holds, so that two jobs with the same packages share one image.
        known = title in ("packages", cell.value("compiler"))
        index = self.index_for(cell) if provisions else None
        title = self._title(cell, title if known else names[0])
        return Stage(title, below, text, provisions=provisions, index=index)

    def _setup(
        self, below: Stage, cell: Cell, title: str, spec: Common, exports: str, key: str = ""
    ) -> Stage:
        if not (spec.setup or spec.setup_files or key):
            return below
        files = inputs.setup_files(self._project.folder, spec.setup_files)
        names = tuple(sorted({*cell.settings.setup_secrets, *spec.setup_secrets}))
        commands = () if names else spec.setup
        text = self._templates.render(
            "setup", commands=commands, has_files=bool(files), exports=exports
        )
        return Stage(
            self._title(cell, title),
            below,
            text,
            {f"files/{name}": file for name, file in files.items()},
            key=key,
            is_projects_own=True,
            secrets=names,
            secret_commands=tuple(exports + command for command in spec.setup if names),
        )

    def _exports(self, cell: Cell, spec: Common, *, has_dependencies: bool = False) -> str:
        packages = [*cell.settings.packages, *spec.packages]
        values, paths = toolchain_environment(self._catalogue, self._toolchain(cell), packages)
        is_job_on_some = not isinstance(spec, Settings) and cell.settings.dependencies
        if has_dependencies or is_job_on_some:
            paths = with_prefix(paths, DEPENDENCIES)
        return Variables(values, paths).exports()

    def _key(self, settings: Settings) -> str:
        return "".join(map(self._setup_key, settings.setup_key))

    def _setup_key(self, command: str) -> str:
        if command not in self._keys:
            with self._stop.limited(_SETUP_KEY_SECONDS) as stop:
                argv = [*processes.STRICT_BASH, command]
                env = secrets.environment_without_secrets()
                env |= secrets.values_of(filter(os.getenv, setup_secrets(self._project.config)))
                status, out, err = processes.capture(argv, stop, cwd=self._project.folder, env=env)
            if status or not out.strip():
                how = processes.describe_exit(status) if status else "printed nothing"
                fix = err or "It must print something that changes when the dependency does."
                raise InputError(f"setup-key `{command}` {how}", fix)
            self._keys[command] = digest(out)
        return self._keys[command]

    def _names(self, cell: Cell, packages: Sequence[str]) -> list[str]:
        tools = cell.toolchain
        return self._catalogue.package_names(packages, tools.distro_name, tools.family)

    def _title(self, cell: Cell, what: str) -> str:
        return " ".join(
            filter(None, [cell.toolchain.distro_name, self._toolchain(cell).target, what])
        )


_NOTHING = Stage("", None, "")


def _around_compiler(cell: Cell) -> tuple[Settings, Settings]:
    """Split a cell's settings into those of the stages before its compiler, and those after.

    A layer's files and keys go with its own commands, so one that differs between compilers does
    not make distro-setup run again. It also gets the packages of the layers that a distro shares.
    """
    layers = [(origin, cell.render(layer)) for origin, layer in cell.layers()]
    if not any(layer.distro_setup for _, layer in layers):
        return Settings(), cell.settings
    shared = (layer for origin, layer in layers if origin.partition("=")[0] in _SHARED_ORIGINS)
    early = [Settings(packages=layer.packages) for layer in shared]
    early += [layer for _, layer in layers if layer.distro_setup]
    late = [layer for _, layer in layers if layer.setup or not layer.distro_setup]
    return merge(Settings, early), merge(Settings, late)


def base_of(cell: Cell) -> BaseImage | None:
    """Return a cell's base image, or None if a Dockerfile was set after it."""
    setters = [layer for _, layer in cell.layers() if layer.image or layer.dockerfile]
    if setters:
        return None if setters[-1].dockerfile else BaseImage(str(cell.settings.image))
    distro = cell.toolchain.distro
    return BaseImage(str(distro.image), distro.suite, from_catalogue=True) if distro else None
