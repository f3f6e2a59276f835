"""A cell at the place where it runs: its folders, toolchain, environment and commands."""

import dataclasses
import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from pipelines.config.model import Settings, Variant
from pipelines.engines.base import Folders
from pipelines.images.recipe import toolchain_environment
from pipelines.matrix.catalogue import Catalogue, Install
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.runner.scripts import script
from pipelines.runner.systems.base import System
from pipelines.support.archives import Archive
from pipelines.support.shell import assignments, exports

# An optimiser merges lines, so that one which never ran can count as covered.
_COVERAGE = ("--coverage", "-fprofile-update=atomic", "-O0", "-U_FORTIFY_SOURCE")

MARK = "pipelines:"
_MARK_HEADER = """\
#ifndef PIPELINES_MARKED
#define PIPELINES_MARKED
#ifdef __cplusplus
__asm__(".ident \\"{mark}{source}-as-c++\\"");
#elif !defined(__ASSEMBLER__)
__asm__(".ident \\"{mark}{source}-as-c\\"");
#endif
#endif
"""


@dataclass(frozen=True)
class Place:
    cell: Cell
    system: System
    catalogue: Catalogue
    folders: Folders
    on_host: bool = False

    @cached_property
    def tools(self) -> Toolchain:
        return _on_this_machine(self.cell) if self.on_host else self.cell.toolchain

    @property
    def compiler(self) -> Install:
        assert self.tools.compiler is not None
        return self.tools.compiler

    @cached_property
    def settings(self) -> Settings:
        return self.cell.render(self.cell.raw_settings, self.folders.root, self.tools)

    def job(self, spec: Variant) -> Variant:
        return self.cell.render(spec, self.folders.root, self.tools)

    def checks(self, name: str) -> bool:
        return getattr(self.settings.checks, name) is not False

    @property
    def has_flags(self) -> bool:
        return bool(self.settings.cflags or self.settings.cxxflags or self.settings.coverage)

    @property
    def marks_objects(self) -> bool:
        """Whether each object gets a line in its .comment that says how it was compiled."""
        language = "language" in self.cell.values and self.checks("language")
        return language or (self.has_flags and self.checks("flags"))

    @property
    def make_options(self) -> tuple[str, ...]:
        return self.settings.configure if self.system.builds_in_copy else ()

    def steps(self, files: Collection[str]) -> dict[str, str]:
        """The command of each step, for a project with these files. It may be empty."""
        system, own = self.system, self.settings.steps
        can_bootstrap = any(name in files for name in system.bootstrap_inputs)
        defaults = {
            "bootstrap": system.bootstrap if can_bootstrap else "",
            "configure": system.configure,
            "compile": system.compile,
            "install": system.install,
            "test": system.test,
        }
        chosen = {name: getattr(own, name) for name in defaults}
        return {name: defaults[name] if text is None else text for name, text in chosen.items()}

    def variables(
        self, job: Variant | None = None, extra_packages: Sequence[str] = ()
    ) -> tuple[dict[str, str], dict[str, list[str]]]:
        """What to set, and what to put before path variables. A job's own `env` wins."""
        root, settings = self.folders.root, self.settings
        packages = [*settings.packages, *(job.packages if job else ()), *extra_packages]
        variables, paths = toolchain_environment(self.catalogue, self.tools, packages)
        variables |= {
            "CC": f"{root}/{self._wrapper('c')}",
            "CXX": f"{root}/{self._wrapper('c++')}",
            "SOURCE_DIR": f"{root}/src",
            "BUILD_DIR": f"{root}/build",
            "INSTALL_DIR": f"{root}/install",
        }
        if self.tools.nvcc:
            variables |= dict.fromkeys(["NVCC_CCBIN", "CUDAHOSTCXX"], self.compiler.cxx)
            variables["CUDACXX"] = f"{self.tools.cuda_home}/bin/nvcc"
        if settings.cudaflags:
            quoted = (f'"{f}"' if re.search(r"\s", f) else f for f in settings.cudaflags)
            variables["NVCC_APPEND_FLAGS"] = " ".join(quoted)
        if self.tools.cuda and not (self.tools.cuda_from_wheels and not self.on_host):
            paths.setdefault("LD_LIBRARY_PATH", []).append(f"{self.tools.cuda_home}/lib64")
        for name, entries in settings.env_prepend.items():
            paths[name] = [*entries, *paths.get(name, ())]
        return variables | settings.env | (job.env if job else {}), paths

    def environment(self, job: Variant | None = None) -> str:
        return exports(*self.variables(job))

    def add_wrappers(self, archive: Archive, folder: str = ".") -> None:
        settings = self.settings
        for role in ("c", "c++"):
            header = assignments(
                {
                    "role": role,
                    "cc": self.compiler.cc,
                    "cxx": self.compiler.cxx,
                    "c_as_cxx": "1" * (self.cell.value("language") == "c++"),
                    "marks": f"{self.folders.root}/bin" * self.marks_objects,
                    "cflags": (*_COVERAGE * bool(settings.coverage), *settings.cflags),
                    "cxxflags": settings.cxxflags,
                    "ldflags": settings.ldflags,
                }
            )
            text = f"#!/usr/bin/env bash\n{header}{script('compiler')}"
            archive.add_text(f"{folder}/{self._wrapper(role)}", text, 0o755)
        root = self.folders.root
        # Every bash of a build reads this line, so it must change nothing there, not even $_.
        libtool, relink = shlex.quote(f"{root}/build/libtool"), shlex.quote(f"{root}/bin/relink.sh")
        archive.add_text(f"{folder}/bin/bash-env", f"[[ ! $0 -ef {libtool} ]] || . {relink}\n")
        header = assignments({"pipelines_root": root})
        archive.add_text(f"{folder}/bin/relink.sh", header + script("relink"))
        for name, source in (("c-source.h", "c"), ("cxx-source.h", "c++")):
            archive.add_text(f"{folder}/bin/{name}", _MARK_HEADER.format(mark=MARK, source=source))

    def _wrapper(self, role: str) -> str:
        """Named as the real compiler is, since makefiles look for "clang" in $(CC)."""
        real = PurePosixPath(self.compiler.cc if role == "c" else self.compiler.cxx).name
        return f"bin/{'cc' if role == 'c' else 'cxx'}/{re.sub(r'[^A-Za-z0-9.+_-]', '_', real)}"


def cuda_version(header_value: str) -> str | None:
    """CUDA_VERSION's 12060 is 12.6."""
    number = int(header_value) if header_value.isdecimal() else 0
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def _on_this_machine(cell: Cell) -> Toolchain:
    """Where this machine keeps what the cell names. Whether it really has it is checked later."""
    tools = cell.toolchain
    if "distro" not in cell.values:
        tools = dataclasses.replace(tools, distro=None, distro_name="")
    if not cell.raw_settings.cc:
        _, _, version = cell.value("compiler").partition("-")
        cc, cxx = ("gcc", "g++") if tools.compiler_kind == "gcc" else ("clang", "clang++")
        if version and shutil.which(f"{cc}-{version}"):
            cc, cxx = f"{cc}-{version}", f"{cxx}-{version}"
        claimed = version or (tools.compiler_version if tools.distro else None)
        tools = dataclasses.replace(
            tools, compiler=Install(cc=cc, cxx=cxx), compiler_version=claimed
        )
    if tools.cuda_from_wheels:
        homes = [os.environ.get("CUDA_HOME"), tools.cuda_home, "/usr/local/cuda"]
        found = (home for home in homes if home and _cuda_at(Path(home)) == tools.cuda)
        tools = dataclasses.replace(tools, cuda_home=next(found, tools.cuda_home))
    return tools


def _cuda_at(home: Path) -> str | None:
    header = home / "include/cuda.h"
    text = header.read_text(errors="replace") if header.is_file() else ""
    match = re.search(r"^#define CUDA_VERSION +(\d+)", text, re.MULTILINE)
    return cuda_version(match[1]) if match else None
