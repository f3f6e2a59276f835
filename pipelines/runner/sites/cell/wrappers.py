"""What stands between a build system and the cell's compilers."""

import shlex
from typing import Literal

import msgspec

from pipelines.runner.sites.cell.delivery import Delivery, programs
from pipelines.runner.sites.cell.protocol import (
    BranchesRequest,
    BypassRequest,
    CompilerRequest,
    NvccPassesRequest,
    NvccRequest,
    WatchProgramRequest,
)
from pipelines.runner.spec.layout import BIN, OURS
from pipelines.runner.spec.model import CellSpec
from pipelines.support.shell import Variables
from pipelines.support.text import digest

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
_ROLES: dict[str, Literal["c", "c++"]] = {"cc": "c", "cxx": "c++"}


class CompileCache(msgspec.Struct, frozen=True, kw_only=True):
    """How one run uses ccache."""

    folder: str
    size: int
    toolchain: str
    """Only runs with the same share objects."""
    nvcc: str = ""
    direct_token: str | None
    """Only runs with the same share the shortcut past the preprocessor. See reuse/trees.py."""
    is_trusted: bool
    """If not, it is only written."""

    def variables(self, purpose: str = "objects") -> list[str]:
        values = {
            "CCACHE_DIR": self.folder,
            "CCACHE_MAXSIZE": f"{max(1, self.size >> 20)}Mi",
            "CCACHE_UMASK": "0",  # cells may have different users
            "CCACHE_COMPILERCHECK": f"string:{digest(purpose, self.toolchain, programs())}",
            # The sources have just arrived, and do not change while they are compiled.
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
            # A hit must open each header, or the observer would take it for unused.
            "CCACHE_NOINODECACHE": "1",
        }
        if self.direct_token:
            # Only the direct mode hashes this, and it means nothing to C and C++.
            values["OBJC_INCLUDE_PATH"] = f"/nonexistent/{self.direct_token}"
        else:
            values["CCACHE_NODIRECT"] = "1"
        if not self.is_trusted:
            values["CCACHE_RECACHE"] = "1"
        return [f"{name}={value}" for name, value in values.items()]


class Wrappers(msgspec.Struct, frozen=True, kw_only=True):
    """The wrappers of one run."""

    cell: CellSpec
    image: str
    """Anything that differs between places where a program would have to be built again."""
    cores: int
    ccache: CompileCache | None

    @property
    def helpers(self) -> str:
        return f"{self.cell.folders.cache}/helpers/{digest(self.image, programs())[:24]}"

    @property
    def helper_cc(self) -> str:
        return "gcc" if self.cell.toolchain.target else self.cell.compiler.cc

    @property
    def locks(self) -> str:
        return f"{self.cell.folders.cache}/locks"

    @property
    def nvcc(self) -> str:
        name = ".nvcc" if self.cell.in_image else "nvcc"
        return f"{self.cell.toolchain.cuda_home}/bin/{name}"

    @property
    def preparation(self) -> str:
        """Bash that puts the wrapper in nvcc's place, as makefiles call that by its whole path."""
        if not (self.cell.toolchain.nvcc and self.cell.in_image):
            return ""
        usual = shlex.quote(f"{self.cell.toolchain.cuda_home}/bin/nvcc")
        real = shlex.quote(self.nvcc)
        wrapper = f"{self.cell.folders.root}/{BIN}/nvcc/nvcc"
        return f"[[ -e {real} ]] || mv {usual} {real}\ncp {wrapper} {usual}\n"

    def environment(self, own: Variables) -> Variables:
        """Add to a run's variables those that lead round the wrappers back to us."""
        folder = f"{self.cell.folders.root}/{BIN}"
        first = {"COMPILER_PATH": f"{folder}/bypass"}
        if self.cell.keeps_symbols:
            first["PATH"] = f"{folder}/no-strip"
        paths = {name: [path, *own.prepend.get(name, ())] for name, path in first.items()}
        # A ccache that the project puts before $CC would not see the cell's flags.
        return Variables({"CCACHE_DISABLE": "1", **own.values}, {**own.prepend, **paths})

    def add_to(self, delivery: Delivery) -> None:
        cell = self.cell
        root = cell.folders.root
        bash = "/bin/bash" if cell.in_image else "/usr/bin/env bash"
        ours = f"{root}/{OURS}"
        for name, role in _ROLES.items():
            delivery.add_launcher(cell.wrapper(name), self._compiler(role), root, bash)
        for name in ("as", "ld"):
            delivery.add_launcher(f"bypass/{name}", BypassRequest(cell=ours), root, bash)
        delivery.add_launcher("watch-program", WatchProgramRequest(cell=ours), root, bash)
        delivery.add_launcher("branches", BranchesRequest(), root, bash)
        if cell.toolchain.nvcc:
            delivery.add_launcher("nvcc/nvcc", self._nvcc(), root, bash)
            delivery.add_launcher("nvcc-passes", NvccPassesRequest(), root, bash)
        if cell.keeps_symbols:
            delivery.add_program("no-strip/strip", f"#!{bash}\n")
        for name, source in (("c-source.h", "c"), ("cxx-source.h", "c++")):
            delivery.add_program(name, _MARK_HEADER.format(mark=MARK, source=source))

    def _compiler(self, role: Literal["c", "c++"]) -> CompilerRequest:
        cell = self.cell
        settings = cell.settings
        return CompilerRequest(
            cell=f"{cell.folders.root}/{OURS}",
            role=role,
            cc=cell.compiler.cc,
            cxx=cell.compiler.cxx,
            c_as_cxx=cell.as_cxx,
            marks=cell.marks_objects,
            keeps_symbols=cell.keeps_symbols,
            cflags=(*cell.flags.first, *settings.cflags),
            cxxflags=settings.cxxflags,
            ldflags=(*settings.ldflags, *self._finds_stubs),
            sanitize=cell.flags.sanitize,
            helpers=self.helpers,
            locks=self.locks,
            cores=str(self.cores),
            ccache=self.ccache.variables() if self.ccache else (),
        )

    def _nvcc(self) -> NvccRequest:
        cell = self.cell
        of_host = [*cell.flags.first, *cell.flags.sanitize]
        # nvcc would take a comma for the end of a flag.
        of_host = [word for flag in of_host for word in flag.replace(",", " -fsanitize=").split()]
        gpus = sorted(set(cell.settings.cuda_architectures), key=lambda gpu: int(gpu.rstrip("af")))
        codes = [(gpu, "sm") for gpu in gpus] + [(gpu, "compute") for gpu in gpus[-1:]]
        return NvccRequest(
            cell=f"{cell.folders.root}/{OURS}",
            nvcc=self.nvcc,
            cxx=cell.compiler.cxx,
            flags=(*cell.flags.nvcc, *(w for flag in of_host for w in ("-Xcompiler", flag))),
            gpus=[f"-gencode=arch=compute_{gpu},code={kind}_{gpu}" for gpu, kind in codes],
            helpers=self.helpers,
            locks=self.locks,
            cores=str(self.cores),
            ccache=self.ccache.variables(f"nvcc {self.ccache.nvcc}") if self.ccache else (),
        )

    @property
    def _finds_stubs(self) -> tuple[str, ...]:
        """For a program that links a library which needs the driver."""
        tools = self.cell.toolchain
        folder = f"{tools.cuda_home}/lib64/stubs/for-linker"
        return (f"-Wl,-rpath-link,{folder}",) if tools.installs_cuda else ()
