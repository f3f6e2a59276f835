"""The cells as pipelines resolves them, so that every peer has its images and commands."""

import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import CORES
from benchmarks.project import Project
from pipelines.project.project import open_project
from pipelines.runner.preview import resolve_jobs_of_cell, shell_commands
from pipelines.runner.spec.model import CellSpec
from pipelines.support.shell import Variables

CCACHE_FOLDER = "/ccache"


@dataclass(frozen=True, kw_only=True)
class Cell:
    image: str
    spec: CellSpec
    environment: Variables
    commands: dict[str, str]

    @property
    def id(self) -> str:
        return self.spec.id

    def shell(self, *lines: str) -> list[str]:
        """Make a command that runs the lines in this cell."""
        compiler = self.spec.compiler
        settings = self.spec.settings
        flags = [*settings.cflags, *settings.ldflags]
        own = {
            "CC": shlex.join(["ccache", compiler.cc, *flags]),
            "CXX": shlex.join(["ccache", compiler.cxx, *flags, *settings.cxxflags]),
            "PIPELINES_JOBS": str(CORES),
            "CCACHE_DIR": CCACHE_FOLDER,
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
        }
        exports = self.environment.exports() + Variables(own).exports()
        return ["bash", "-euo", "pipefail", "-c", exports + "\n".join(lines)]

    def step(self, name: str) -> str:
        in_source = name == "bootstrap" or self.spec.system.builds_in_copy
        folder = "$SOURCE_DIR" if in_source else "$BUILD_DIR"
        command = self.commands.get(name, ":")
        if self.spec.as_cxx and name not in ("bootstrap", "configure"):
            # make hands C files to the C++ compiler. clang++ warns of that, and g++ does not.
            command = f'export MAKEFLAGS="CC=${{CXX// /\\\\ }}\\ -Wno-deprecated"\n{command}'
        return f"mkdir -p {folder}; cd {folder}; ({command}\n)"


@dataclass(frozen=True)
class Workload:
    """What every contender must do."""

    cells: list[Cell]
    source: str
    """The source folder, from the checkout."""
    needs_git: bool
    with_tests: bool

    @property
    def steps(self) -> list[str]:
        tests = ["job unit"] if self.with_tests else []
        return ["compile", "install", *tests]


def resolve_cells(checkout: Path, *, with_tests: bool) -> Workload:
    """Build any missing image. The compilers take turns, so each warms ccache for its next."""
    project = open_project(checkout)
    images = Project(checkout).ask("images", "--matrix")["images"]
    image_of = {cell: image["name"] for image in reversed(images) for cell in image["cells"]}
    seen: Counter[str] = Counter()
    turns: list[tuple[int, Cell]] = []
    for each in project.matrix.tiers.resolve(project.matrix.tiers.names[0]).cells:
        specs = resolve_jobs_of_cell(project, each)
        assert specs[0].cell is not None
        cell = Cell(
            image=image_of[each.id],
            spec=specs[0].cell,
            environment=specs[0].environment,
            commands=shell_commands(specs),
        )
        seen[cell.spec.compiler.cc] += 1
        turns.append((seen[cell.spec.compiler.cc], cell))
    cells = [cell for _, cell in sorted(turns, key=lambda t: t[0])]
    own = project.config.project
    return Workload(cells, own.source, own.git, with_tests and "unit" in project.matrix.jobs)
