"""Uses an install as a stranger would. Each file that is for users is judged, or left out."""

import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from pipelines.results.result import Finding
from pipelines.runner.checks.abi.libraries import is_elf, is_shared_library
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.spec.model import CellSpec
from pipelines.support.files import walk

_IN_SCRATCH = 'cd "$(mktemp -d)" && echo "int main(void) { return 0; }" >empty.cpp && '
_CMAKE_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)
find_package(${NAME} CONFIG REQUIRED PATHS "${PLACE}" NO_DEFAULT_PATH)
get_property(targets DIRECTORY PROPERTY IMPORTED_TARGETS)
add_executable(empty empty.cpp)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(NOT type MATCHES "EXECUTABLE|MODULE")
    target_link_libraries(empty PRIVATE ${target})
  endif()
endforeach()
"""
_LOADER = """\
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char **words)
{
    if (dlopen(words[1], HOW))
        _exit(0);
    fputs(dlerror(), stderr);
    _exit(1);
}
"""
_HEADER = re.compile(r"(\.(h|hh|hpp|hxx|h\+\+|H|cuh|inc|inl|ipp|tcc|tpp)|/[\w-]+)$")
_PACKAGE = re.compile(r"([^/]+?)(Config|-config)\.cmake$")
_MISSING = re.compile(
    r"^(.+?):(\d+):\d+: fatal error: (?:(.+): No such file|'(.+)' file not found).*", re.MULTILINE
)
_INCLUDE = re.compile(r"""^\s*#\s*include\s*["<](?:\.\.?/)*([^">]+)""", re.MULTILINE)
_OF_ANOTHER_SYSTEM = re.compile(
    r"(?i)win(dows|sock2?|def|base|nt)\.h|ws2\w+\.h|(mach|CoreFoundation|Foundation|android)/.*"
    r"|(TargetConditionals|basetsd|intrin|emscripten)\.h"
)
_NEEDS_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+)\.so")


class InstallCheck:
    """One check of one install. `run` fills in its attributes."""

    def __init__(
        self, copy: Path, cell: CellSpec, places: SourceLocator, batches: BatchRunner
    ) -> None:
        """`copy` is on this machine, and has what the workspace's install folder has."""
        self._copy = copy
        self._places = places
        self._batches = batches
        self._root = cell.folders.root
        self._install = f"{self._root}/install"
        paths = (path for path in walk(copy) if path.is_symlink() or not path.is_dir())
        self._names = [path.relative_to(copy).as_posix() for path in paths]
        self.findings: list[Finding] = []
        self.left_out: dict[str, str] = {}
        """The reason for each file."""
        self.checked = 0

    def run(self) -> None:
        flags = self._check_pkg_config_files()
        self._check_cmake_packages()
        self._check_libraries()
        self._check_headers([flag for flag in flags if flag.startswith(("-I", "-D"))])
        if not (self.checked or self.findings):
            self._complain("empty", "", "the install has no header, library or package file")

    def _check_pkg_config_files(self) -> list[str]:
        """Return the flags of all of them."""
        names = [name for name in self._names if re.search(r"(^|/)pkgconfig/[^/]+\.pc$", name)]
        ask = "pkg-config --print-errors --cflags --libs"
        answers = self._run([f"{ask} {self._path(name)}" for name in names])
        flags: dict[str, list[str]] = {}
        for name, (status, said) in zip(names, answers, strict=True):
            if status:
                self._complain("pkg-config", name, said, self._line_with("Requires", name))
            else:
                flags[name] = shlex.split(said)
        links = [f'{_IN_SCRATCH}"$CXX" empty.cpp {shlex.join(each)}' for each in flags.values()]
        for name, (status, said) in zip(flags, self._batches.texts(links), strict=True):
            for flag in filter(self._leads_nowhere, flags[name]):
                self._complain(
                    "pkg-config", name, f"{flag} names a folder that is not in the install"
                )
            if status:
                words = f"its flags do not link: {said.partition(chr(10))[0]}"
                self._complain("pkg-config", name, words, self._line_with("Libs", name))
        every = [flag for each in flags.values() for flag in each]
        if flags:
            self._require_a_library_among(every, list(flags)[-1])
        return every

    def _leads_nowhere(self, flag: str) -> bool:
        folder = flag[2:]
        if flag[:2] not in ("-I", "-L") or not folder.startswith(f"{self._root}/"):
            return False
        inner = posixpath.relpath(folder, self._install)
        return inner != "include" and (inner.startswith("..") or not (self._copy / inner).is_dir())

    def _require_a_library_among(self, flags: Collection[str], package_file: str) -> None:
        """A header-only package needs no library, but some package must name one that is there."""
        found = (re.fullmatch(r"lib(?:64)?/(lib([^/]+)\.(?:so|a))", name) for name in self._names)
        libraries = sorted(filter(None, found), key=lambda each: not each[1].endswith(".so"))
        words = {posixpath.basename(flag).removeprefix("-l:") for flag in flags}
        if libraries and not any({each[1], f"-l{each[2]}"} & words for each in libraries):
            self._complain(
                "pkg-config", package_file, f"no pkg-config file links {libraries[0][1]}"
            )

    def _check_cmake_packages(self) -> None:
        packages = {name: found[1] for name in self._names if (found := _PACKAGE.search(name))}
        write = f"{_IN_SCRATCH}printf %s {shlex.quote(_CMAKE_PROJECT)} >CMakeLists.txt"
        commands = [
            f"{write} && cmake -B b -DNAME={shlex.quote(package)} "
            f"-DPLACE={self._path(posixpath.dirname(name))} && cmake --build b"
            for name, package in packages.items()
        ]
        for name, (status, said) in zip(packages, self._run(commands), strict=True):
            if status:
                first = re.search(r".*(CMake Error|error:|cannot find)(.*\n){0,7}", said)
                words = (
                    f"find_package({packages[name]}) does not work: {first[0] if first else said}"
                )
                self._complain("cmake", name, words)

    def _check_libraries(self) -> None:
        names = []
        for name in filter(is_shared_library, self._names):
            path = self._copy / name
            if not path.exists():
                self._complain("library", name, f"it links to {path.readlink()}, which is missing")
            elif not is_elf(path):
                self.left_out[name] = "it is no ELF library"
            elif not path.is_symlink():
                names.append(name)
        for name, (status, said) in zip(
            names, self._run(list(map(self._load, names))), strict=True
        ):
            if status and _NEEDS_DRIVER.match(said):
                self.left_out[name] = "it needs NVIDIA's driver"
            elif status:
                why = said.removeprefix(f"{self._install}/{name}: ") or f"exit status {status}"
                self._complain("library", name, f"it does not load: {why}")

    def _load(self, name: str) -> str:
        """A plugin in a folder of its own may take symbols from the program that loads it."""
        how = "RTLD_NOW" if re.fullmatch(r"lib(64)?/lib[^/]+", name) else "RTLD_LAZY"
        build = f'printf %s {shlex.quote(_LOADER)} >load.c && "$CC" -w -DHOW={how} load.c -ldl'
        return f"{_IN_SCRATCH}{build} && ./a.out {self._path(name)}"

    def _check_headers(self, flags: Sequence[str]) -> None:
        """Only an include that cannot be found counts: many headers refuse to be included alone."""
        offered = [name for name in self._names if "/include/" in f"/{name}"]
        names = list(filter(_HEADER.search, offered))
        self.left_out |= dict.fromkeys(set(offered) - set(names), "it is no C or C++ header")
        folders = sorted({"/".join(name.split("/")[:2]) for name in names if name.count("/") > 1})
        options = f"-w -M -I{self._path('include')} {shlex.join(flags)}"
        options += "".join(f" -idirafter {self._path(folder)}" for folder in folders)
        options += ' ${CUDA_HOME:+-idirafter "$CUDA_HOME/include"}'

        def failures(
            compiler: str, language: str, among: Sequence[str]
        ) -> dict[str, re.Match[str]]:
            start = f'LC_ALL=C "${compiler}" {options} -x {language}'
            answers = self._batches.texts([f"{start} {self._path(n)} >/dev/null" for n in among])
            found = {n: _MISSING.search(said) for n, (_, said) in zip(among, answers, strict=True)}
            return {name: missing for name, missing in found.items() if missing}

        as_cxx = failures("CXX", "c++", names)
        as_c = failures("CC", "c", list(as_cxx))
        # One that works as C may lack a header for C++ that is another project's.
        broken = {
            name: missing
            for name, missing in as_cxx.items()
            if name in as_c or self._places.namesakes(missing[3] or missing[4])
        }
        self.checked += len(names)
        optional = self._only_under_a_condition(broken, names)
        for name, missing in broken.items():
            wanted = missing[3] or missing[4]
            is_own = bool(self._places.namesakes(wanted))
            if not is_own and _OF_ANOTHER_SYSTEM.fullmatch(wanted):
                self.left_out[name] = "it is for another system"
            elif not is_own and name in optional:
                self.left_out[name] = (
                    "it is included only under a condition that does not hold here"
                )
            else:
                words = missing[0].partition("fatal error: ")[2]
                finding = self._places.finding(
                    "consumer", "header", missing[1], int(missing[2]), words
                )
                self.findings.append(finding)

    def _only_under_a_condition(self, broken: Collection[str], names: Sequence[str]) -> set[str]:
        """Find the broken headers that a sound one names, and so cannot have reached."""
        found: set[str] = set()
        includers = [name for name in names if name not in broken] if broken else []
        while includers:
            text = "\n".join((self._copy / name).read_text("latin-1") for name in includers)
            endings = tuple(f"/{each}" for each in _INCLUDE.findall(text))
            includers = [name for name in broken if name not in found and name.endswith(endings)]
            found.update(includers)
        return found

    def _run(self, commands: Sequence[str]) -> list[tuple[int, str]]:
        self.checked += len(commands)
        return self._batches.texts(commands)

    def _path(self, name: str) -> str:
        return shlex.quote(f"{self._install}/{name}")

    def _line_with(self, start: str, name: str) -> int:
        lines = (self._copy / name).read_text("latin-1").splitlines()
        return next((number for number, line in enumerate(lines, 1) if line.startswith(start)), 1)

    def _complain(self, rule: str, name: str, message: str, line: int = 1) -> None:
        path = posixpath.normpath(f"{self._install}/{name}")
        finding = self._places.finding("consumer", rule, path, line, " ".join(message.split()))
        self.findings.append(finding)
