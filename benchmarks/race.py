"""Takes the contenders through the scenarios on one subject, in an order that alternates."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cells import resolve_cells
from benchmarks.contenders import CONTENDERS
from benchmarks.contenders.bake import buildx_version
from benchmarks.contenders.base import Contender
from benchmarks.figures import Figures
from benchmarks.processes import say, timed
from benchmarks.project import Project
from benchmarks.subjects import Subject, require_function


@dataclass(frozen=True, kw_only=True)
class Repeats:
    cold: int
    script: int
    edit: int
    unchanged: int


def race(
    subject: Subject,
    folder: Path,
    names: Sequence[str],
    scenarios: Sequence[str],
    repeats: Repeats,
    figures: Figures,
) -> None:
    if any("bake" in name for name in names):
        figures.machine["buildx"] = buildx_version()
    warm = [name for name in names if name != "script"]  # the script keeps nothing
    with contextlib.ExitStack() as clean_up:
        field = _Field(subject, folder, figures, clean_up)
        for repeat in range(repeats.cold):
            for name in _in_turn(names, repeat):
                wanted = repeat < repeats.script if name == "script" else "cold" in scenarios
                if wanted and name != "floor":
                    field.start(name)
                    field.measure(name, "cold")
        for scenario, times in (("edit", repeats.edit), ("unchanged", repeats.unchanged)):
            for repeat in range(times if scenario in scenarios else 0):
                for name in warm:
                    field.warm_up(name)
                for name in _in_turn(warm, repeat):
                    if scenario == "edit":
                        field.edit(name)
                    field.measure(name, scenario)


def _in_turn(names: Sequence[str], repeat: int) -> Sequence[str]:
    return names[::-1] if repeat % 2 else names


class _Field:
    """The contenders, each as its last build left it."""

    def __init__(
        self, subject: Subject, folder: Path, figures: Figures, clean_up: contextlib.ExitStack
    ) -> None:
        say(f"{subject.name}: fetching the source and looking for the images")
        self._subject, self._folder, self._figures = subject, folder, figures
        self._matrix = subject.matrix(quick=figures.quick)
        self._original = Project(folder / "original")
        release = subject.fetch(self._original.source)
        self._original.commit(self._matrix)
        self._cells = resolve_cells(self._original)
        title = f"{release}, {len(self._cells)} cells; the edit is to {subject.edited_file}"
        figures.titles[subject.name] = title
        self._contenders: dict[str, Contender] = {}
        self._edits: dict[str, int] = {}
        self._clean_ups = {
            name: clean_up.enter_context(contextlib.ExitStack()) for name in CONTENDERS
        }

    def start(self, name: str) -> None:
        """From nothing. The source has an edit already, so that cold builds are checked too."""
        self._clean_ups[name].close()
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        contender = CONTENDERS[name](folder, self._cells, self._matrix)
        self._contenders[name], self._edits[name] = contender, 0
        shutil.copytree(self._original.source, contender.source, symlinks=True)
        self._subject.add_function(contender.source, self._function(name))
        self._clean_ups[name].callback(contender.clean_up)
        contender.set_up()

    def warm_up(self, name: str) -> None:
        if name not in self._contenders:
            say(f"{self._subject.name}: {name}: a first build, untimed")
            self.start(name)
            self._contenders[name].build()

    def edit(self, name: str) -> None:
        self._edits[name] += 1
        self._subject.add_function(self._contenders[name].source, self._function(name))
        self._contenders[name].take_edit(self._subject.edited_file)

    def measure(self, name: str, scenario: str) -> None:
        contender = self._contenders[name]
        os.sync()  # or this contender pays for the writes of the one before
        seconds = timed(contender.build)
        for cell in self._cells:
            require_function(contender.installed(cell), self._function(name), f"{name}, {cell.id}")
        self._figures.add_seconds(self._subject.name, name, scenario, seconds)

    def _function(self, name: str) -> str:
        return f"benchmark_edit_{self._edits[name]}"
