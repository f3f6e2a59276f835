"""A cell: one value from each axis, with the settings and the toolchain that follow from them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from pipelines.config import expressions
from pipelines.config.merge import map_strings, merge
from pipelines.config.model import Config, Settings
from pipelines.config.problems import Problems
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.matrix.axes import DEFAULTS, Axes, Values, cuda_home_advice, split_version
from pipelines.matrix.catalogue import Cuda, Distro, Install
from pipelines.matrix.selectors import compile_selector

T = TypeVar("T", bound=msgspec.Struct | str)

CONTAINER_ROOT = "/pipelines"
_COMMANDS = frozenset(["setup", "distro_setup", "setup_key", "steps", "run"])


@dataclass(frozen=True, slots=True)
class Toolchain:
    """What a cell is made of, once the catalogue and its settings have had their say."""

    distro_name: str
    distro: Distro | None
    """None when the base image is the project's own, and we know nothing of what it holds."""
    family: str
    compiler_kind: str
    compiler_version: str | None
    compiler: Install | None
    cuda: str | None
    cuda_home: str
    installs_cuda: bool
    nvcc: bool
    target: str | None = None
    """The cell's architecture, if that is not the engine's, and its programs run under QEMU."""

    def cross(self, target: str) -> "Toolchain":
        """Make the toolchain that builds for another architecture, where Debian's tools can."""
        if self.family != "apt" or self.nvcc or not self.compiler:
            return self
        own = self.compiler
        triplet = ARCHITECTURES[target].triplet
        if own.packages:  # a compiler that the project names is taken to be a cross compiler
            gcc = [f"{name}-{triplet.replace('_', '-')}" for name in (own.cc, own.cxx)]
            own = msgspec.structs.replace(
                own,
                packages=(*own.packages, *gcc) if self.compiler_kind == "gcc" else own.packages,
                cc=f"{triplet}-{own.cc}",
                cxx=f"{triplet}-{own.cxx}",
            )
        return replace(self, compiler=own, target=target)


def cuda_version(header_value: str) -> str | None:
    """Turn the CUDA_VERSION of cuda.h into a version: 12060 is 12.6."""
    number = int(header_value) if header_value.isdecimal() else 0
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


class Rules:
    """Everything in a file that applies to cells: axes, overrides and exclusions."""

    def __init__(self, config: Config, axes: Axes, problems: Problems) -> None:
        self.config = config
        self.axes = axes
        self.overrides = [(compile_selector(o.when, axes, problems), o) for o in config.overrides]
        self.exclusions = [(compile_selector(e.when, axes, problems), e) for e in config.exclude]


class Cell:
    """One value from each axis."""

    def __init__(self, values: Values, rules: Rules) -> None:
        self.values = values
        self.id = rules.axes.cell_id(values)
        self._rules = rules

    def __repr__(self) -> str:
        return f"Cell({self.id})"

    def value(self, axis: str) -> str:
        return self.values.get(axis) or DEFAULTS.get(axis, "")

    def layers(self) -> Iterator[tuple[str, Settings]]:
        """Yield the settings that apply, in order, each with where it came from."""
        yield "settings", self._rules.config.settings
        for axis, value in self.values.items():
            yield f"{axis}={value}", self._rules.axes.declared[axis][value].settings
        for selector, override in self._rules.overrides:
            if selector.matches(self.values):
                yield f"override {selector.text}", override

    @cached_property
    def raw_settings(self) -> Settings:
        return merge(Settings, (layer for _, layer in self.layers()))

    @cached_property
    def settings(self) -> Settings:
        """The settings, with their templates filled in for a container."""
        return self.render(self.raw_settings)

    def render(self, spec: T, root: str = CONTAINER_ROOT, tools: Toolchain | None = None) -> T:
        """Fill in each `{{ … }}` of `spec`, for a cell whose folders are under `root`."""
        tools = tools or self.toolchain
        names = self._axis_names() | {
            "compiler_version": tools.compiler_version or "",
            "cuda_home": tools.cuda_home,
            "source_dir": f"{root}/src",
            "build_dir": f"{root}/build",
            "install_dir": f"{root}/install",
        }
        rendered: T = map_strings(
            spec, lambda text, key: expressions.render(text, names, shell=key in _COMMANDS)
        )
        return rendered

    def _axis_names(self) -> dict[str, str]:
        names = {axis.replace("-", "_"): value for axis, value in self.values.items()}
        return DEFAULTS | names | {"cell": self.id}

    @cached_property
    def toolchain(self) -> Toolchain:
        axes = self._rules.axes
        # Listing needs only these few settings, and is several times quicker without the rest.
        own_base = nvcc = False
        family = cc = cxx = cuda_home = ""
        for _, layer in self.layers():
            own_base = own_base or bool(layer.image or layer.dockerfile)
            family = layer.family or family
            cuda_home = layer.cuda_home or cuda_home
            cc = layer.cc or cc
            cxx = layer.cxx or cxx
            nvcc = nvcc or bool(layer.cuda_architectures) if layer.nvcc is None else layer.nvcc
        name = "" if own_base and "distro" not in self.values else self.value("distro")
        distro = axes.catalogue.distros.get(name)
        family = str(family or (distro.family if distro else "apt"))
        kind, version = split_version(self.value("compiler"))
        cuda = None if self.value("cuda") == "none" else self.value("cuda")
        if cc:
            names = self._axis_names() | {"compiler_version": version or ""}
            compiler: Install | None = Install(
                cc=str(expressions.render(cc, names)), cxx=str(expressions.render(cxx, names))
            )
        else:
            compiler = axes.catalogue.compiler(distro, family, kind, version)
            version = version or axes.default_version(name, kind)
        if cuda and cuda_home:
            home = str(expressions.render(cuda_home, self._axis_names()))
        else:
            home = f"/usr/local/cuda-{cuda}" if cuda else ""
        return Toolchain(
            distro_name=name,
            distro=distro,
            family=family,
            compiler_kind=kind,
            compiler_version=version and str(version),
            compiler=compiler,
            cuda=cuda,
            cuda_home=home,
            installs_cuda=bool(cuda and not cuda_home),
            nvcc=bool(cuda and nvcc),
        )

    @cached_property
    def exclusion(self) -> str | None:
        """Why the project leaves this cell out."""
        for selector, exclusion in self._rules.exclusions:
            if selector.matches(self.values):
                return str(exclusion.reason or f"excluded by {selector.text}")
        return None

    @cached_property
    def obstacle(self) -> str | None:
        """Why this cell cannot be made."""
        return self.gap or self._conflict()

    @cached_property
    def gap(self) -> str | None:
        """What the catalogue or the settings would have to say for this cell to be made."""
        tools = self.toolchain
        if tools.distro is None and not (self.raw_settings.image or self.raw_settings.dockerfile):
            return f"{tools.distro_name} is not in the catalogue, and the cell sets no image"
        if tools.compiler is None:
            return self._missing_compiler()
        if not tools.compiler.cxx:
            return "the cell sets cc but not cxx"
        return self._missing_cuda() if tools.installs_cuda else None

    def _missing_compiler(self) -> str:
        tools = self.toolchain
        offered = tools.distro and tools.distro.compilers.get(tools.compiler_kind)
        reason = f"the catalogue has no {self.value('compiler')}"
        reason += f" for {tools.distro_name or 'the image'}"
        if offered and offered.all_versions:
            reason += f" (it has {tools.compiler_kind} {', '.join(offered.all_versions)})"
        return f"{reason}; add it in images/catalogue.yaml, or set cc and cxx"

    def _missing_cuda(self) -> str | None:
        version = str(self.toolchain.cuda)
        catalogue = self._rules.axes.catalogue
        if version not in catalogue.cuda:
            return f"the catalogue has no CUDA {version}. {cuda_home_advice(version)}"
        for name in (each.partition("==")[0] for each in self.raw_settings.cuda_packages):
            if not catalogue.cuda_parts(name, version):
                return f"the catalogue has no {name} for CUDA {version}"
        has_nvcc = catalogue.cuda[version].nvcc or catalogue.cuda_parts("nvcc", version)
        if self.toolchain.nvcc and not has_nvcc:
            return f"the catalogue has no nvcc for CUDA {version}. {cuda_home_advice(version)}"
        return None

    def _conflict(self) -> str | None:
        """Say why this mix cannot work, if it cannot."""
        tools = self.toolchain
        arch = self.value("arch")
        if arch == "i386" and "thread" in self.raw_settings.sanitize:
            return "there is no thread sanitizer for i386"
        if not (version := tools.cuda):
            return None
        known = self._rules.axes.catalogue.cuda.get(".".join(version.split(".")[:2]))
        if tools.installs_cuda and known and arch and arch not in known.architectures:
            return f"NVIDIA has no wheels of CUDA {version} for {arch}"
        return self._nvcc_conflict(version, known) if tools.nvcc else None

    def _nvcc_conflict(self, version: str, known: Cuda | None) -> str | None:
        tools = self.toolchain
        catalogue = self._rules.axes.catalogue
        for gpu in self.raw_settings.cuda_architectures:
            first, *last = catalogue.cuda_architectures[gpu]
            if _numbers(version)[:2] < _numbers(first):
                return f"CUDA {version} cannot compile for sm_{gpu}, which came with {first}"
            if last and _numbers(version)[:2] > _numbers(last[0]):
                return f"CUDA {version} cannot compile for sm_{gpu}, which ended with {last[0]}"
        if not known:
            return None
        has = {"glibc": tools.distro.glibc if tools.distro and tools.installs_cuda else None}
        if tools.compiler and tools.compiler.packages:
            has = {tools.compiler_kind: (tools.compiler_version or "").partition(".")[0], **has}
        for name, own in has.items():
            newest = known.newest.get(name)
            if own and newest and _numbers(own) > _numbers(newest):
                return f"nvcc {version} accepts {name} up to {newest}, and this is {name} {own}"
        return None

    @property
    def drop_reason(self) -> str | None:
        return self.exclusion or self.obstacle
