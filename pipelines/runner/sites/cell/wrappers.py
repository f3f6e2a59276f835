"""The wrappers that stand between a build system and the cell's compilers.

Each is a small launcher, which sets the inputs of a script in bin/ and then runs that script.
"""

import shlex
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from pipelines.runner.sites.cell.delivery import Delivery, programs
from pipelines.runner.sites.cell.protocol import (
    BranchesRequest,
    BypassRequest,
    CompilerRequest,
    NvccPassesRequest,
    NvccRequest,
    ScriptRequest,
    WatchProgramRequest,
)
from pipelines.runner.spec.layout import BIN, OURS
from pipelines.runner.spec.model import CellSpec
from pipelines.support.shell import Variables
from pipelines.support.text import digest

MARK = "pipelines:"
"""Starts the line in an object's .comment that says how the object was compiled."""

# Included before each source, to leave a mark such as "pipelines:c-as-c++".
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
_CONFIGURE_MARK_HEADER = f'__asm__(".ident \\"{MARK}configure\\"");\n'
_FIRST_WITH_LOWER_HEAP = {"gcc": 14, "clang": 17}
_LANGUAGE_OF_WRAPPER: dict[str, Literal["c", "c++"]] = {"cc": "c", "cxx": "c++"}


class CompileCache(msgspec.Struct, frozen=True, kw_only=True):
    """How one run uses ccache."""

    folder: str
    size: int
    """The limit, in bytes."""
    toolchain: str
    """Identifies the compilers. Only runs with the same toolchain share objects."""
    nvcc: str = ""
    """Identifies nvcc in the same way, for the objects of CUDA sources."""
    direct_token: str | None
    """Only runs with the same token share ccache's direct mode. See reuse/direct_mode.py."""
    is_trusted: bool
    """Whether cached objects may be used. If not, the cache is only written."""

    def variables(self, purpose: str = "objects") -> list[str]:
        """List ccache's variables as NAME=value. Each `purpose` has entries of its own."""
        mebibytes = max(1, self.size >> 20)
        values = {
            "CCACHE_DIR": self.folder,
            "CCACHE_MAXSIZE": f"{mebibytes}Mi",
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
    """The wrappers of one run: around the compilers, nvcc, the assembler and the linker."""

    cell: CellSpec
    platform: str
    """Identifies the places in which one build of our helpers can run."""
    cores: int
    ccache: CompileCache | None

    @property
    def helpers(self) -> str:
        """The folder in which our helper programs, such as the observer, are kept once built."""
        return f"{self.cell.folders.cache}/helpers/{digest(self.platform, programs())[:24]}"

    @property
    def helper_cc(self) -> str:
        """The compiler of our helpers, which must run on this machine even in a cross build."""
        return "gcc" if self.cell.toolchain.target else self.cell.compiler.cc

    @property
    def locks(self) -> str:
        """The file whose locks keep the compiles of all cells to the budget of cores."""
        return f"{self.cell.folders.cache}/locks"

    @property
    def nvcc(self) -> str:
        """The path of the real nvcc. In an image, `preparation` has moved it aside."""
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
        """Add to a run's `own` variables, to catch the builds that go round $CC or that strip."""
        bin_folder = f"{self.cell.folders.root}/{BIN}"
        # A compiler that is called by its own name still finds our assembler and linker.
        first_entries = {"COMPILER_PATH": f"{bin_folder}/bypass"}
        if self.cell.keeps_symbols:
            first_entries["PATH"] = f"{bin_folder}/no-strip"
        prepend = dict(own.prepend)
        for name, entry in first_entries.items():
            prepend[name] = [entry, *own.prepend.get(name, ())]
        # A ccache that the project puts before $CC would not see the cell's flags.
        return Variables({"CCACHE_DISABLE": "1", **own.values}, prepend)

    def add_to(self, delivery: Delivery) -> None:
        """Add the wrappers, and the headers that mark objects, to the files of a request."""
        cell = self.cell
        root = cell.folders.root
        bash = "/bin/bash" if cell.in_image else "/usr/bin/env bash"
        ours = f"{root}/{OURS}"
        for name, language in _LANGUAGE_OF_WRAPPER.items():
            delivery.add_launcher(cell.wrapper(name), self._compiler_request(language), root, bash)
        for name in ("as", "ld"):
            delivery.add_launcher(f"bypass/{name}", BypassRequest(cell=ours), root, bash)
        delivery.add_launcher("watch-program", WatchProgramRequest(cell=ours), root, bash)
        delivery.add_launcher("branches", BranchesRequest(), root, bash)
        if cell.toolchain.nvcc:
            delivery.add_launcher("nvcc/nvcc", self._nvcc_request(), root, bash)
            delivery.add_launcher("nvcc-passes", NvccPassesRequest(), root, bash)
        if cell.keeps_symbols:
            delivery.add_program("no-strip/strip", f"#!{bash}\n")  # a strip that does nothing
        for name, source in (("c-source.h", "c"), ("cxx-source.h", "c++")):
            delivery.add_program(name, _MARK_HEADER.format(mark=MARK, source=source))
        delivery.add_program("by-configure.h", _CONFIGURE_MARK_HEADER)

    def seen_by_probes(self) -> list[ScriptRequest]:
        """List the wrappers' inputs, less those that compiler.sh never applies during configure."""
        compiler = self._compiler_request("c")
        seen: list[ScriptRequest] = [replace(compiler, c_as_cxx=False, sanitize=(), ccache=())]
        if self.cell.toolchain.nvcc:
            seen.append(replace(self._nvcc_request(), ccache=()))
        return seen

    def _compiler_request(self, language: Literal["c", "c++"]) -> CompilerRequest:
        """Make the inputs of compiler.sh, as $CC or as $CXX."""
        cell = self.cell
        settings = cell.settings
        return CompilerRequest(
            cell=f"{cell.folders.root}/{OURS}",
            role=language,
            cc=cell.compiler.cc,
            cxx=cell.compiler.cxx,
            c_as_cxx=cell.as_cxx,
            marks=cell.marks_objects,
            keeps_symbols=cell.keeps_symbols,
            notes_unused_code=bool(settings.coverage),
            cflags=(*cell.flags.first, *settings.cflags),
            cxxflags=settings.cxxflags,
            ldflags=(*settings.ldflags, *self._driver_stub_flags()),
            sanitize=cell.flags.sanitize,
            has_fixed_address=_needs_fixed_address(cell),
            helpers=self.helpers,
            locks=self.locks,
            cores=str(self.cores),
            ccache=self.ccache.variables() if self.ccache else (),
        )

    def _nvcc_request(self) -> NvccRequest:
        """Make the inputs of nvcc.sh."""
        cell = self.cell
        host_flags = _for_host_compiler([*cell.flags.first, *cell.flags.sanitize])
        ccache = self.ccache.variables(f"nvcc {self.ccache.nvcc}") if self.ccache else ()
        return NvccRequest(
            cell=f"{cell.folders.root}/{OURS}",
            nvcc=self.nvcc,
            cxx=cell.compiler.cxx,
            flags=(*cell.flags.nvcc, *host_flags),
            gpus=_gencode_flags(cell.settings.cuda_architectures),
            helpers=self.helpers,
            locks=self.locks,
            cores=str(self.cores),
            ccache=ccache,
        )

    def _driver_stub_flags(self) -> tuple[str, ...]:
        """Return the flags with which a program can link a library that needs the CUDA driver."""
        toolchain = self.cell.toolchain
        if not toolchain.installs_cuda:
            return ()
        return (f"-Wl,-rpath-link,{toolchain.cuda_home}/lib64/stubs/for-linker",)


def _needs_fixed_address(cell: CellSpec) -> bool:
    """Say whether a sanitizer of the cell keeps its heap where a kernel may load a program.

    With 32 bits of randomisation, as on Ubuntu 24.04, one start in four would crash.
    """
    if not {"address", "leak"}.intersection(cell.settings.sanitize):
        return False
    toolchain = cell.toolchain
    major_version = (toolchain.compiler_version or "0").partition(".")[0]
    return int(major_version) < _FIRST_WITH_LOWER_HEAP[toolchain.compiler_kind]


def _for_host_compiler(flags: Iterable[str]) -> list[str]:
    """Write the arguments with which nvcc passes these flags on to the host's compiler."""
    arguments = []
    for flag in flags:
        # nvcc would take a comma for the end of a flag, so -fsanitize=a,b becomes two flags.
        for part in flag.replace(",", " -fsanitize=").split():
            arguments += ["-Xcompiler", part]
    return arguments


def _gencode_flags(architectures: Iterable[str]) -> list[str]:
    """Ask nvcc for machine code for each architecture, such as 90a, and for PTX of the newest."""
    oldest_first = sorted(set(architectures), key=lambda name: (int(name.rstrip("af")), name))
    flags = [f"-gencode=arch=compute_{name},code=sm_{name}" for name in oldest_first]
    if oldest_first:
        newest = oldest_first[-1]
        flags.append(f"-gencode=arch=compute_{newest},code=compute_{newest}")
    return flags
