"""A cell: one value from each axis, with the settings and the toolchain that follow from them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from pipelines.config import expressions
from pipelines.config.merge import map_strings, merge
from pipelines.config.model import Common, Config, Exclusion, Override, Settings
from pipelines.config.problems import Problems
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.matrix.axes import (
    DEFAULTS,
    Axes,
    Values,
    cuda_home_advice,
    split_version,
    variable_name,
)
from pipelines.matrix.catalogue import Cuda, Distro, Install
from pipelines.matrix.selectors import Selector, compile_for_cells, compile_selector

T = TypeVar("T", bound=msgspec.Struct | str)

CONTAINER_ROOT = "/pipelines"
# "quay.io/pypa/manylinux_2_28_x86_64" and the later ones, which are rebuilds of RHEL.
_MANYLINUX_WITH_DNF = re.compile(r"manylinux_?2_(28|3[4-9])")
# The fields that hold shell commands, in which the value of a `{{ … }}` must be quoted.
_SHELL_FIELDS = frozenset(
    ["setup", "distro_setup", "setup_key", "steps", "run", "list_tests", "before", "after"]
)


@dataclass(frozen=True, slots=True)
class Toolchain:
    """The distro, compiler and CUDA of a cell, worked out from the catalogue and its settings."""

    distro_name: str
    """Empty if the cell sets its base image, and the file has no distro axis."""
    distro: Distro | None
    """None when the base image is the project's own, and we know nothing of what it holds."""
    family: str
    compiler_kind: str
    compiler_version: str | None
    compiler: Install | None
    """None if the catalogue has no such compiler for the distro."""
    cuda: str | None
    cuda_home: str
    installs_cuda: bool
    """False if the cell has no CUDA, or its image brings one."""
    nvcc: bool
    target: str | None = None
    """The cell's architecture, if that is not the engine's, and its programs run under QEMU."""

    def cross(self, target: str) -> "Toolchain":
        """Return the toolchain that cross-compiles for `target` with Debian's tools.

        Where those cannot, as on dnf or with nvcc, the toolchain is returned unchanged.
        """
        native = self.compiler
        if self.family != "apt" or self.nvcc or not native:
            return self
        if not native.packages:
            # A compiler that the project names is taken to be a cross compiler.
            return replace(self, target=target)

        triplet = ARCHITECTURES[target].triplet
        packages = native.packages
        if self.compiler_kind == "gcc":
            package_suffix = triplet.replace("_", "-")
            packages += (f"{native.cc}-{package_suffix}", f"{native.cxx}-{package_suffix}")
        cross_compiler = msgspec.structs.replace(
            native,
            packages=packages,
            cc=f"{triplet}-{native.cc}",
            cxx=f"{triplet}-{native.cxx}",
        )
        return replace(self, compiler=cross_compiler, target=target)


def cuda_version(header_value: str) -> str | None:
    """Turn the CUDA_VERSION of cuda.h into a version: 12060 is 12.6. None if it is no version."""
    if not header_value.isdecimal() or int(header_value) == 0:
        return None
    major, remainder = divmod(int(header_value), 1000)
    minor = remainder // 10
    return f"{major}.{minor}"


def render_all(spec: T, values: Values) -> T:
    """Return a copy of a string or a struct with each `{{ … }}` filled in from `values`."""
    variables = {variable_name(name): value for name, value in values.items()}

    def render_string(text: str, field: str) -> str:
        return expressions.render(text, variables, shell=field in _SHELL_FIELDS)

    rendered: T = map_strings(spec, render_string)
    return rendered


def _version_key(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


class CellRules:
    """The parts of a file that shape its cells: the axes, the overrides and the exclusions."""

    def __init__(self, config: Config, axes: Axes, problems: Problems) -> None:
        self.config = config
        self.axes = axes
        self.overrides: list[tuple[Selector, Override]] = []
        for override in config.overrides:
            self.overrides.append((compile_for_cells(override.when, axes, problems), override))
        self.exclusions: list[tuple[Selector, Exclusion]] = []
        self.excluded_variants: list[Selector] = []
        """The exclusions that name a sweep, and so drop variants and no cell."""
        for exclusion in config.exclude:
            selector = compile_selector(exclusion.when, axes, problems)
            if selector.swept:
                self.excluded_variants.append(selector)
            else:
                self.exclusions.append((selector, exclusion))


@dataclass(slots=True)
class _ToolchainSettings:
    """The few settings that decide a cell's toolchain.

    Listing cells needs no others, and is several times quicker without merging them all.
    """

    sets_base_image: bool = False
    family: str = ""
    cc: str = ""
    cxx: str = ""
    cuda_home: str = ""
    nvcc: bool = False

    def apply(self, layer: Settings) -> None:
        if layer.image or layer.dockerfile:
            self.sets_base_image = True
        if layer.image and _MANYLINUX_WITH_DNF.search(layer.image):
            self.family = self.family or "dnf"
        self.family = layer.family or self.family
        self.cc = layer.cc or self.cc
        self.cxx = layer.cxx or self.cxx
        self.cuda_home = layer.cuda_home or self.cuda_home
        if layer.nvcc is not None:
            self.nvcc = layer.nvcc
        elif layer.cuda_architectures:
            self.nvcc = True


class Cell:
    """One configuration to build and test, given by one value from each axis.

    Its settings and toolchain are worked out on first use. A cell with a `drop_reason` does not
    run: either the project excludes it (`exclusion`), or it cannot be built (`obstacle`).
    """

    def __init__(self, values: Values, rules: CellRules, of_job: Settings | None = None) -> None:
        self.values = values
        self.id = rules.axes.cell_id(values)
        self._rules = rules
        self._of_job = of_job
        self._with_cuda: dict[tuple[bool | None, tuple[str, ...]], Cell] = {}

    def __repr__(self) -> str:
        return f"Cell({self.id})"

    def value(self, axis: str) -> str:
        """Return the cell's value on an axis. On an undeclared one, that is its default or ""."""
        return self.values.get(axis) or DEFAULTS.get(axis, "")

    def layers(self) -> Iterator[tuple[str, Settings]]:
        """Yield the origin and the settings of each layer that applies, in the order of merging."""
        yield "settings", self._rules.config.settings
        for axis, value in self.values.items():
            yield f"{axis}={value}", self._rules.axes.declared[axis][value].settings
        for selector, override in self._rules.overrides:
            if selector.matches(self.values):
                yield f"override {selector.text}", override
        if self._of_job:
            yield "the job", self._of_job

    def with_cuda_of(self, job: Common) -> "Cell":
        """Return this cell as a job finds it, with the parts of CUDA that the job asks for."""
        if not (job.nvcc or job.cuda_packages):
            return self
        key = job.nvcc, job.cuda_packages
        if key not in self._with_cuda:
            added = Settings(nvcc=job.nvcc or None, cuda_packages=job.cuda_packages)
            self._with_cuda[key] = Cell(self.values, self._rules, added)
        return self._with_cuda[key]

    @cached_property
    def raw_settings(self) -> Settings:
        """The merged settings, with each `{{ … }}` still as it was typed."""
        return merge(Settings, (layer for _, layer in self.layers()))

    @cached_property
    def settings(self) -> Settings:
        """The merged settings, with each `{{ … }}` filled in for a container."""
        return self.render(self.raw_settings)

    def render(
        self,
        spec: T,
        root: str = CONTAINER_ROOT,
        tools: Toolchain | None = None,
        swept: Values | None = None,
    ) -> T:
        """Return a copy of a string or a struct with each `{{ … }}` filled in for this cell.

        `root` holds the cell's folders. `tools` stands in for the cell's toolchain, if given.
        `swept` are the values of a job's variant.
        """
        tools = tools or self.toolchain
        variables = self._axis_variables() | {
            "compiler_version": tools.compiler_version or "",
            "cuda_home": tools.cuda_home,
            "source_dir": f"{root}/src",
            "build_dir": f"{root}/build",
            "install_dir": f"{root}/install",
        }
        return render_all(spec, {**variables, **(swept or {})})

    def _axis_variables(self) -> dict[str, str]:
        """Return the variables of `{{ … }}` that do not depend on the toolchain."""
        declared = {variable_name(axis): value for axis, value in self.values.items()}
        return DEFAULTS | declared | {"cell": self.id}

    @cached_property
    def toolchain(self) -> Toolchain:
        axes = self._rules.axes
        settings = _ToolchainSettings()
        for _, layer in self.layers():
            settings.apply(layer)

        distro_name = self.value("distro")
        if settings.sets_base_image and "distro" not in self.values:
            distro_name = ""
        distro = axes.catalogue.distros.get(distro_name)
        default_family = distro.family if distro else "apt"
        family = str(settings.family or default_family)

        kind, version = split_version(self.value("compiler"))
        compiler: Install | None
        if settings.cc:
            variables = self._axis_variables() | {"compiler_version": version or ""}
            compiler = Install(
                cc=str(expressions.render(settings.cc, variables)),
                cxx=str(expressions.render(settings.cxx, variables)),
            )
        else:
            compiler = axes.catalogue.compiler(distro, family, kind, version)
            version = version or axes.default_version(distro_name, kind)

        cuda = None if self.value("cuda") == "none" else self.value("cuda")
        if not cuda:
            cuda_home = ""
        elif settings.cuda_home:
            cuda_home = str(expressions.render(settings.cuda_home, self._axis_variables()))
        else:
            cuda_home = f"/usr/local/cuda-{cuda}"

        return Toolchain(
            distro_name=distro_name,
            distro=distro,
            family=family,
            compiler_kind=kind,
            compiler_version=None if version is None else str(version),
            compiler=compiler,
            cuda=cuda,
            cuda_home=cuda_home,
            installs_cuda=bool(cuda and not settings.cuda_home),
            nvcc=bool(cuda and settings.nvcc),
        )

    @property
    def drop_reason(self) -> str | None:
        """Why this cell does not run, or None if it does."""
        return self.exclusion or self.obstacle

    @cached_property
    def exclusion(self) -> str | None:
        """The reason of the first `exclude` entry that matches this cell, or None."""
        for selector, exclusion in self._rules.exclusions:
            if selector.matches(self.values):
                return str(exclusion.reason or f"excluded by {selector.text}")
        return None

    @cached_property
    def obstacle(self) -> str | None:
        """Why this cell cannot be built, or None: a part is missing, or two parts conflict."""
        return self.missing_part or self._conflict()

    @cached_property
    def missing_part(self) -> str | None:
        """Which part of the toolchain neither the catalogue nor the settings provide, or None.

        Unlike a conflict, this is something that the project could supply.
        """
        tools = self.toolchain
        if tools.distro is None and not (self.raw_settings.image or self.raw_settings.dockerfile):
            return f"{tools.distro_name} is not in the catalogue, and the cell sets no image"
        if tools.compiler is None:
            return self._missing_compiler()
        if not tools.compiler.cxx:
            return "the cell sets cc but not cxx"
        if tools.installs_cuda:
            return self._missing_cuda()
        return None

    def _missing_compiler(self) -> str:
        """Say that the catalogue lacks the cell's compiler, and which versions it has instead."""
        tools = self.toolchain
        kind = tools.compiler_kind
        base = tools.distro_name or "the image"
        reason = f"the catalogue has no {self.value('compiler')} for {base}"
        if tools.distro and kind in tools.distro.compilers:
            versions = tools.distro.compilers[kind].all_versions
            if versions:
                reason += f" (it has {kind} {', '.join(versions)})"
        return f"{reason}; add it in images/catalogue.yaml, or set cc and cxx"

    def _missing_cuda(self) -> str | None:
        """Say which part of the cell's CUDA the catalogue lacks, or return None."""
        version = str(self.toolchain.cuda)
        catalogue = self._rules.axes.catalogue
        if version not in catalogue.cuda:
            return f"the catalogue has no CUDA {version}. {cuda_home_advice(version)}"
        for package in self.raw_settings.cuda_packages:
            name = package.partition("==")[0]
            if not catalogue.cuda_parts(name, version):
                return f"the catalogue has no {name} for CUDA {version}"
        has_nvcc = catalogue.cuda[version].nvcc or catalogue.cuda_parts("nvcc", version)
        if self.toolchain.nvcc and not has_nvcc:
            return f"the catalogue has no nvcc for CUDA {version}. {cuda_home_advice(version)}"
        return None

    def _conflict(self) -> str | None:
        """Say which parts of the cell cannot work together, or return None."""
        tools = self.toolchain
        arch = self.value("arch")
        if arch == "i386" and "thread" in self.raw_settings.sanitize:
            return "there is no thread sanitizer for i386"

        version = tools.cuda
        if not version:
            return None
        major_minor = ".".join(version.split(".")[:2])
        cuda = self._rules.axes.catalogue.cuda.get(major_minor)
        if tools.installs_cuda and cuda and arch and arch not in cuda.architectures:
            return f"NVIDIA has no wheels of CUDA {version} for {arch}"
        if not tools.nvcc:
            return None
        return self._gpu_conflict(version) or self._host_conflict(version, cuda)

    def _gpu_conflict(self, version: str) -> str | None:
        """Say which of `cuda-architectures` a CUDA version cannot compile for, or return None."""
        catalogue = self._rules.axes.catalogue
        for gpu in self.raw_settings.cuda_architectures:
            major_minor = _version_key(version)[:2]
            bounds = catalogue.cuda_architectures[gpu]
            first = bounds[0]
            last = bounds[1] if len(bounds) > 1 else None
            if major_minor < _version_key(first):
                return f"CUDA {version} cannot compile for sm_{gpu}, which came with {first}"
            if last is not None and major_minor > _version_key(last):
                return f"CUDA {version} cannot compile for sm_{gpu}, which ended with {last}"
        return None

    def _host_conflict(self, version: str, cuda: Cuda | None) -> str | None:
        """Say that the host compiler or glibc is too new for nvcc, or return None."""
        if cuda is None:
            return None
        tools = self.toolchain
        host_versions: dict[str, str | None] = {}
        if tools.compiler and tools.compiler.packages:  # The catalogue's, and not the project's.
            major_version = (tools.compiler_version or "").partition(".")[0]
            host_versions[tools.compiler_kind] = major_version
        if tools.distro and tools.installs_cuda:
            host_versions["glibc"] = tools.distro.glibc
        for name, actual in host_versions.items():
            newest = cuda.newest.get(name)
            if actual and newest and _version_key(actual) > _version_key(newest):
                return f"nvcc {version} accepts {name} up to {newest}, and this is {name} {actual}"
        return None
