"""The projects that are built, and the commits that are played on them."""

import random
import re
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.debian import fetch_source
from benchmarks.processes import BenchmarkError, run
from benchmarks.project import Project, commit_all

HEADER = "a header"
SOURCE = "a source file"
BUILD_FILE = "a build file"
DOCS = "docs"
NEW_FILE = "a new file"
# The shares among 300 commits of aws-ofi-nccl.
WEIGHTS = {HEADER: 0.47, SOURCE: 0.21, BUILD_FILE: 0.17, DOCS: 0.11, NEW_FILE: 0.04}

_KINDS = {
    BUILD_FILE: r"(\.(am|ac|m4|mk|cmake)|CMakeLists\.txt|meson\.build|Makefile)$",
    HEADER: r"\.(h|hh|hpp|cuh)$",
    SOURCE: r"\.(c|cc|cpp|cxx|cu)$",
}
_SMALL_FILE = """\
#include "large.h"
size_t function_NUMBER(const char *text) { return strlen(text) + NUMBER; }
"""
_LARGE_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(large C)
add_library(large
  FILES)
target_include_directories(large PRIVATE .)
install(TARGETS large)
"""


class Change(NamedTuple):
    kind: str
    apply: Callable[[Path], object]
    function: str = ""
    """The installed libraries must have it afterwards."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    title: str
    checkout: Path
    """As it is before the first change, with its matrix.yaml."""
    changes: list[Change]
    weights: dict[str, float]
    with_tests: bool = True


class Library(NamedTuple):
    """A Debian source package. Its files are globs."""

    system: str
    headers: str
    sources: str
    build_file: str
    other_option: str
    options: tuple[str, ...] = ()


MIXED = {
    "libyaml": Library("autotools", "[is]*/*.h", "src/*.c", "src/Makefile.am", "--disable-static"),
    "json-c": Library(
        "cmake",
        "[al]*.h",
        "json_[otuv]*[a-m,r-t].c",
        "CMakeLists.txt",
        "-DBUILD_STATIC_LIBS=OFF",
        ("-DDISABLE_WERROR=ON",),
    ),
    "fribidi": Library(
        "meson",
        "lib/fribidi-[bj][io]*[ig].h",
        "lib/fribidi-[abjm]*.c",
        "lib/meson.build",
        "-Ddefault_library=both",
        ("-Ddocs=false",),
    ),
}


def mixed(name: str, folder: Path, commits: int, seed: int, *, with_cuda: bool = False) -> Subject:
    library = MIXED[name]
    chance = random.Random(seed)
    release = fetch_source(name, "bookworm", folder)
    other = {"configure": [library.other_option]}
    axes = {"compiler": ["gcc", "clang-18"], "flags": {"default": {}, "other": other}}
    variable = "CFLAGS" if library.system == "cmake" else "CPPFLAGS"
    includes = {"when": {"cuda": "!none"}, "env": {variable: "-I{{ cuda_home }}/include"}}
    Project(folder).commit(
        {
            "project": {"system": library.system},
            "settings": {
                "configure": library.options,
                "env": {"CONFIG_SHELL": "/bin/bash"},
                "checks": {"cuda": False},  # these libraries only have CUDA on their paths
            },
            "paths-ignore": ["**.md"],
            "axes": (axes | {"cuda": ["none", "12.6", "13.0"]}) if with_cuda else axes,
            "overrides": [includes] if with_cuda else [],
            "jobs": ["unit"],
        }
    )
    kinds = [kind for kind, share in WEIGHTS.items() for _ in range(round(share * commits) or 1)]
    chance.shuffle(kinds)

    def any_of(pattern: str) -> str:
        return str(chance.choice(sorted(folder.glob(pattern))).relative_to(folder))

    changes = []
    for number, kind in enumerate(kinds):
        function = f"benchmark_edit_{number}" if kind in (HEADER, SOURCE) else ""
        texts = {
            DOCS: {any_of("[Rr][Ee][Aa][Dd][Mm][Ee].md"): f"\nEdit {number}.\n"},
            NEW_FILE: {f"{Path(any_of(library.sources)).with_stem(f'new{number}')}": "int n;\n"},
            BUILD_FILE: {library.build_file: _assignment(library.system, number)},
            SOURCE: {any_of(library.sources): _definition(function)},
        }
        texts[HEADER] = texts[SOURCE] | {any_of(library.headers): f"\nint {function}(void);\n"}
        changes.append(Change(kind, partial(_append, texts[kind]), function))
    title = f"{release}, {library.system}, {12 if with_cuda else 4} cells"
    return Subject(title=title, checkout=folder, changes=changes, weights=WEIGHTS)


def large(folder: Path, files: int = 1500, edits: int = 5) -> Subject:
    """Make a CMake library of many small files, in one cell."""
    names = [f"part{number // 50}/file{number}.c" for number in range(files)]
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(_SMALL_FILE.replace("NUMBER", str(number)))
    (folder / "large.h").write_text("#include <stddef.h>\n#include <string.h>\n")
    (folder / "CMakeLists.txt").write_text(_LARGE_PROJECT.replace("FILES", "\n  ".join(names)))
    Project(folder).commit({"axes": {"compiler": ["gcc"]}})
    changes = []
    for number in range(edits):
        function = f"benchmark_edit_{number}"
        texts = {names[number * files // edits]: _definition(function)}
        changes.append(Change(SOURCE, partial(_append, texts), function))
    title = f"{files:,} small files, cmake, 1 cell"
    return Subject(title=title, checkout=folder, changes=changes, weights={}, with_tests=False)


def main_job(folder: Path) -> Subject:
    """Copy this repository's own plugin, for `build --matrix` in all of its 18 cells."""
    root = Path(__file__).parent.parent
    shutil.copytree(root / "examples", folder / "examples")
    shutil.copy(root / "matrix.yaml", folder)
    commit_all(folder)
    return Subject(title="the main job", checkout=folder, changes=[], weights={}, with_tests=False)


def replayed(repository: Path, folder: Path, commits: int) -> Subject:
    """Play a repository's last commits, each with the matrix.yaml that its working tree has now."""
    matrix = (repository / "matrix.yaml").absolute()
    if not matrix.is_file():
        raise BenchmarkError(f"there is no {matrix}; `pipelines init --try` writes one")
    run(["git", "clone", "-q", "--recurse-submodules", repository, folder])

    def git(*arguments: str) -> list[str]:
        return run(["git", *arguments], folder=folder).decode(errors="replace").splitlines()

    def go_to(commit: str, checkout: Path) -> None:
        run(["git", "checkout", "-qf", "--recurse-submodules", commit], folder=checkout)
        shutil.copy(matrix, checkout)

    first, *rest = git("rev-list", "--first-parent", "--reverse", f"-n{commits + 1}", "HEAD")
    changes = [
        Change(_kind_of(git("diff", "--name-status", f"{each}^", each)), partial(go_to, each))
        for each in rest
    ]
    go_to(first, folder)
    weights = {kind: float(n) for kind, n in Counter(change.kind for change in changes).items()}
    title = f"{repository.resolve().name}, its last {len(rest)} commits"
    return Subject(title=title, checkout=folder, changes=changes, weights=weights)


def _kind_of(changed: list[str]) -> str:
    if any(line.startswith("A") for line in changed):
        return NEW_FILE
    found = (kind for kind, name in _KINDS.items() if any(re.search(name, x) for x in changed))
    return next(found, DOCS)


def _definition(function: str) -> str:
    return f"\nint {function}(void);\nint {function}(void) {{ return 1; }}\n"


def _assignment(system: str, number: int) -> str:
    return f"\nset(EDIT_{number} 1)\n" if system == "cmake" else f"\nEDIT_{number} = 1\n"


def _append(texts: dict[str, str], checkout: Path) -> None:
    for name, text in texts.items():
        with (checkout / name).open("a") as file:
            file.write(text)


def require_function(install: Path, function: str, whose: str) -> None:
    """A fast build counts only if each library that it installed has the edit."""
    found = (*install.glob("lib/*.so*"), *install.glob("lib/*.a"))
    libraries = [path for path in found if not path.is_symlink()]
    if not libraries:
        raise BenchmarkError(f"{whose}: no library was installed")
    for library in libraries:
        if function not in run(["nm", "--defined-only", library]).decode().split():
            raise BenchmarkError(f"{whose}: {library.name} is stale; it lacks {function}")
