"""Uses an install as a stranger would. Each file that is for users is judged, or left out."""

import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from pipelines.results.result import Finding
from pipelines.runner.checks.abi.libraries import is_elf, is_shared_library
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.spec.model import CellSpec
from pipelines.support.files import walk
from pipelines.support.shell import assignments, read_script

# "lib/pkgconfig/foo.pc"
_PKG_CONFIG_FILE = re.compile(r"(^|/)pkgconfig/[^/]+\.pc$")
# "FooConfig.cmake" or "foo-config.cmake"
_CMAKE_PACKAGE_FILE = re.compile(r"([^/]+?)(Config|-config)\.cmake$")
# The first line of CMake's output that tells of an error, and up to six more
_CMAKE_ERROR = re.compile(r".*(CMake Error|error:|cannot find)(.*\n){0,7}")
# "lib/libfoo.so" or "lib64/libfoo.a", which -lfoo finds
_LINKABLE_LIBRARY = re.compile(r"lib(?:64)?/(?P<file>lib(?P<stem>[^/]+)\.(?:so|a))")
# "lib/libfoo.so.1", but not a plugin such as "lib/foo/libcodec.so"
_ORDINARY_LIBRARY = re.compile(r"lib(64)?/lib[^/]+")
_UNDEFINED = ": undefined symbol: "  # the loader's words, once it has found every library
# "libcuda.so" or "libnvidia-ml.so"
_DRIVER_LIBRARY = re.compile(r"lib(cuda|nvidia-[\w-]+)\.so")
# "include/foo.h", or a C++ header with no ending, such as "include/Eigen/Dense"
_HEADER = re.compile(r"(\.(h|hh|hpp|hxx|h\+\+|H|cuh|inc|inl|ipp|tcc|tpp)|/[\w-]+)$")
# gcc's "foo.h:3:10: fatal error: bar.h: No such file", or clang's "… 'bar.h' file not found"
_INCLUDE_NOT_FOUND = re.compile(
    r"^(?P<path>.+?):(?P<line>\d+):\d+: fatal error: "
    r"(?:(?P<of_gcc>.+): No such file|'(?P<of_clang>.+)' file not found).*",
    re.MULTILINE,
)
# '#include "../foo/bar.h"', of which it takes foo/bar.h
_INCLUDE_LINE = re.compile(r"""^\s*#\s*include\s*["<](?:\.\.?/)*([^">]+)""", re.MULTILINE)
# "windows.h" or "mach/mach.h"
_HEADER_OF_ANOTHER_SYSTEM = re.compile(
    r"(?i)win(dows|sock2?|def|base|nt)\.h|ws2\w+\.h|(mach|CoreFoundation|Foundation|android)/.*"
    r"|(TargetConditionals|basetsd|intrin|emscripten)\.h"
)


class _MissingInclude(NamedTuple):
    """An #include line whose file the compiler could not find."""

    path: str
    line: int
    wanted: str
    """The file that the line names."""
    message: str
    """The compiler's words."""


class InstallCheck:
    """Tries the pkg-config files, CMake packages, libraries and headers of one install.

    `run` fills in `findings`, `left_out` and `checked`. A file's `name` is its path from the top
    of the install, such as include/foo.h.
    """

    def __init__(
        self, copy: Path, cell: CellSpec, places: SourceLocator, batches: BatchRunner
    ) -> None:
        """`copy` is on this machine, and has what the workspace's install folder has."""
        self._copy = copy
        self._places = places
        self._batches = batches
        self._root = cell.folders.root
        self._install = f"{self._root}/install"
        files = [path for path in walk(copy) if path.is_symlink() or not path.is_dir()]
        self._names = [path.relative_to(copy).as_posix() for path in files]
        self.findings: list[Finding] = []
        self.left_out: dict[str, str] = {}
        """The reason for each file that was not judged."""
        self.checked = 0
        """How many files were tried."""

    def run(self) -> None:
        """Check every kind of file. An install that has none of them is a finding too."""
        flags = self._check_pkg_config_files()
        self._check_cmake_packages()
        self._check_libraries()
        self._check_headers([flag for flag in flags if flag.startswith(("-I", "-D"))])
        if not self.checked and not self.findings:
            self._add_finding("empty", "", "the install has no header, library or package file")

    def _check_pkg_config_files(self) -> list[str]:
        """Check that each .pc file gives flags that work. Return the flags of all the files."""
        flags_by_file = self._ask_pkg_config()
        link = read_script(__file__, "link-with-flags.sh")
        scripts = [assignments({"flags": flags}) + link for flags in flags_by_file.values()]
        all_flags = []
        for name, (status, output) in zip(flags_by_file, self._batches.texts(scripts), strict=True):
            all_flags += flags_by_file[name]
            for flag in flags_by_file[name]:
                if self._names_a_missing_folder(flag):
                    message = f"{flag} names a folder that is not in the install"
                    self._add_finding("pkg-config", name, message)
            if status:
                first_line = output.partition("\n")[0]
                message = f"its flags do not link: {first_line}"
                self._add_finding("pkg-config", name, message, self._line_starting("Libs", name))
        if flags_by_file:
            last_file = list(flags_by_file)[-1]
            self._check_that_a_library_is_linked(all_flags, last_file)
        return all_flags

    def _ask_pkg_config(self) -> dict[str, list[str]]:
        """Return the flags of each .pc file. A file that pkg-config refuses is a finding."""
        names = [name for name in self._names if _PKG_CONFIG_FILE.search(name)]
        self.checked += len(names)
        ask = "pkg-config --print-errors --cflags --libs"
        commands = [f"{ask} {self._quoted_path(name)}" for name in names]
        flags_by_file = {}
        for name, (status, output) in zip(names, self._batches.texts(commands), strict=True):
            if status:
                self._add_finding("pkg-config", name, output, self._line_starting("Requires", name))
            else:
                flags_by_file[name] = shlex.split(output)
        return flags_by_file

    def _names_a_missing_folder(self, flag: str) -> bool:
        """Say whether -I or -L names a folder of the workspace that the install does not have."""
        option, folder = flag[:2], flag[2:]
        if option not in ("-I", "-L") or not folder.startswith(f"{self._root}/"):
            return False
        name = posixpath.relpath(folder, self._install)
        if name == "include":  # a .pc file often names it, even where no header is installed
            return False
        return name.startswith("..") or not (self._copy / name).is_dir()

    def _check_that_a_library_is_linked(self, flags: Collection[str], package_file: str) -> None:
        """Add a finding at `package_file` if the install has libraries, and `flags` link none.

        A header-only package needs no library, so it is enough that some package names one.
        """
        # A flag may name a library as -lfoo, as -l:libfoo.so, or by its path.
        named = {posixpath.basename(flag).removeprefix("-l:") for flag in flags}
        unlinked = []
        for name in self._names:
            library = _LINKABLE_LIBRARY.fullmatch(name)
            if not library:
                continue
            if library["file"] in named or f"-l{library['stem']}" in named:
                return
            unlinked.append(library["file"])
        if unlinked:
            shared = [file for file in unlinked if file.endswith(".so")]
            example = (shared or unlinked)[0]
            self._add_finding("pkg-config", package_file, f"no pkg-config file links {example}")

    def _check_cmake_packages(self) -> None:
        """Check that a project can find each CMake package, and link its libraries."""
        package_by_file = {}
        scripts = []
        for name in self._names:
            match = _CMAKE_PACKAGE_FILE.search(name)
            if match:
                package_by_file[name] = match[1]
                folder = self._path(posixpath.dirname(name))
                inputs = assignments({"package": match[1], "folder": folder})
                scripts.append(inputs + read_script(__file__, "find-package.sh"))
        self.checked += len(scripts)

        outcomes = self._batches.texts(scripts)
        for name, (status, output) in zip(package_by_file, outcomes, strict=True):
            if status:
                error = _CMAKE_ERROR.search(output)
                reason = error[0] if error else output
                message = f"find_package({package_by_file[name]}) does not work: {reason}"
                self._add_finding("cmake", name, message)

    def _check_libraries(self) -> None:
        """Check that each shared library loads, and that each link to one leads somewhere."""
        names = []
        for name in filter(is_shared_library, self._names):
            path = self._copy / name
            if not path.exists():
                message = f"it links to {path.readlink()}, which is missing"
                self._add_finding("library", name, message)
            elif not is_elf(path):
                self.left_out[name] = "it is no ELF library"
            elif not path.is_symlink():
                names.append(name)
        self.checked += len(names)

        scripts = [self._load_script(name) for name in names]
        for name, (status, output) in zip(names, self._batches.texts(scripts), strict=True):
            # The loader binds data at once, such as the types that a module takes from Python.
            wants_its_host = not _ORDINARY_LIBRARY.fullmatch(name) and _UNDEFINED in output
            if status and _DRIVER_LIBRARY.match(output):
                self.left_out[name] = "it needs NVIDIA's driver"
            elif status and not wants_its_host:
                reason = output.removeprefix(f"{self._path(name)}: ") or f"exit status {status}"
                self._add_finding("library", name, f"it does not load: {reason}")

    def _load_script(self, name: str) -> str:
        # A plugin in a folder of its own may take symbols from the program that loads it.
        binding = "RTLD_NOW" if _ORDINARY_LIBRARY.fullmatch(name) else "RTLD_LAZY"
        inputs = assignments({"library": self._path(name), "binding": binding})
        return inputs + read_script(__file__, "load-library.sh")

    def _check_headers(self, flags: Sequence[str]) -> None:
        """Check that all that each header includes can be found.

        No other error counts, since many headers refuse to be included alone.
        """
        headers = []
        for name in self._names:
            if "/include/" not in f"/{name}":
                continue
            if _HEADER.search(name):
                headers.append(name)
            else:
                self.left_out[name] = "it is no C or C++ header"
        self.checked += len(headers)

        broken = self._broken_headers(headers, flags)
        conditional = self._included_only_under_a_condition(broken, headers)
        for name, missing in broken.items():
            is_own = self._is_own_header(missing.wanted)
            if not is_own and _HEADER_OF_ANOTHER_SYSTEM.fullmatch(missing.wanted):
                self.left_out[name] = "it is for another system"
            elif not is_own and name in conditional:
                reason = "it is included only under a condition that does not hold here"
                self.left_out[name] = reason
            else:
                finding = self._places.finding(
                    "consumer", "header", missing.path, missing.line, missing.message
                )
                self.findings.append(finding)

    def _broken_headers(
        self, headers: Sequence[str], flags: Sequence[str]
    ) -> dict[str, _MissingInclude]:
        """Find the headers that include a file which is not there."""
        options = self._preprocessor_options(headers, flags)
        broken_as_cxx = self._missing_includes(f'"$CXX" {options} -x c++', headers)
        broken_as_c = self._missing_includes(f'"$CC" {options} -x c', list(broken_as_cxx))
        broken = {}
        for name, missing in broken_as_cxx.items():
            # A header that works as C may lack a header for C++ that is another project's.
            if name in broken_as_c or self._is_own_header(missing.wanted):
                broken[name] = missing
        return broken

    def _preprocessor_options(self, headers: Sequence[str], flags: Sequence[str]) -> str:
        """Write the options that follow a header's includes, with each folder a user may add."""
        subfolders = set()  # such as include/foo
        for name in headers:
            parts = name.split("/")
            if len(parts) > 2:
                subfolders.add("/".join(parts[:2]))
        options = f"-w -M -I{self._quoted_path('include')} {shlex.join(flags)}"
        for folder in sorted(subfolders):
            options += f" -idirafter {self._quoted_path(folder)}"
        return options + ' ${CUDA_HOME:+-idirafter "$CUDA_HOME/include"}'

    def _missing_includes(
        self, preprocess: str, headers: Sequence[str]
    ) -> dict[str, _MissingInclude]:
        """Run the command `preprocess` on each header, and return the includes that it missed."""
        commands = [
            f"LC_ALL=C {preprocess} {self._quoted_path(name)} >/dev/null" for name in headers
        ]
        missing_by_header = {}
        for name, (_, output) in zip(headers, self._batches.texts(commands), strict=True):
            error = _INCLUDE_NOT_FOUND.search(output)
            if error:
                missing_by_header[name] = _MissingInclude(
                    path=error["path"],
                    line=int(error["line"]),
                    wanted=error["of_gcc"] or error["of_clang"],
                    message=error[0].partition("fatal error: ")[2],
                )
        return missing_by_header

    def _is_own_header(self, path: str) -> bool:
        """Say whether the project's sources have a file with this basename."""
        return bool(self._places.namesakes(path))

    def _included_only_under_a_condition(
        self, broken: Collection[str], headers: Sequence[str]
    ) -> set[str]:
        """Find the broken headers that a sound header names, directly or through others.

        The sound header would be broken too, had the preprocessor reached that #include.
        """
        conditional: set[str] = set()
        if not broken:
            return conditional
        includers = [name for name in headers if name not in broken]
        while includers:
            text = "\n".join((self._copy / name).read_text("latin-1") for name in includers)
            endings = tuple(f"/{included}" for included in _INCLUDE_LINE.findall(text))
            remaining = [name for name in broken if name not in conditional]
            includers = [name for name in remaining if name.endswith(endings)]
            conditional.update(includers)
        return conditional

    def _path(self, name: str) -> str:
        """Return the path of an installed file in the workspace."""
        return f"{self._install}/{name}"

    def _quoted_path(self, name: str) -> str:
        return shlex.quote(self._path(name))

    def _line_starting(self, start: str, name: str) -> int:
        """Return the number of a file's first line that has this start, or else 1."""
        lines = (self._copy / name).read_text("latin-1").splitlines()
        for number, line in enumerate(lines, 1):
            if line.startswith(start):
                return number
        return 1

    def _add_finding(self, rule: str, name: str, message: str, line: int = 1) -> None:
        path = posixpath.normpath(self._path(name))
        on_one_line = " ".join(message.split())
        self.findings.append(self._places.finding("consumer", rule, path, line, on_one_line))
