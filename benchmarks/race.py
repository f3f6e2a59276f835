"""Takes the contenders through one subject's scenarios, in an order that alternates."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cells import Workload, resolve_cells
from benchmarks.contenders import CONTENDERS
from benchmarks.contenders.bake import buildx_version
from benchmarks.contenders.base import Contender
from benchmarks.contenders.toolkit import Toolkit
from benchmarks.figures import Figures
from benchmarks.processes import timed
from benchmarks.subjects import Subject, require_function

_QUICK_REPEATS = 3


def race(
    subject: Subject, scratch: Path, names: Sequence[str], cold: int, figures: Figures
) -> None:
    if any("bake" in name for name in names):
        figures.machine["buildx"] = buildx_version()
    figures.weights[subject.title] = subject.weights
    work = resolve_cells(subject.checkout, with_tests=subject.with_tests)
    field: dict[str, Contender] = {}

    def measure(name: str, scenario: str) -> None:
        os.sync()  # or this contender pays for the writes of the one before
        figures.add_seconds(subject.title, scenario, name, timed(field[name].build))

    with contextlib.ExitStack() as clean_up:
        stacks = {name: clean_up.enter_context(contextlib.ExitStack()) for name in names}
        for turn in range(cold):
            for name in _in_turn(names, turn):
                is_timed = CONTENDERS[name].has_cold_build
                if is_timed or name not in field:
                    stacks[name].close()
                    field[name] = _start(name, subject, scratch, work, stacks[name])
                    measure(name, "cold") if is_timed else field[name].build()
        for turn, change in enumerate(subject.changes):
            for name in _in_turn(names, turn):
                change.apply(field[name].checkout)
                field[name].take_changes()
                measure(name, change.kind)
                for cell in work.cells if change.function else ():
                    installed = field[name].installed(cell)
                    require_function(installed, change.function, f"{name}, {cell.id}")
        for turn in range(_QUICK_REPEATS):
            for name in _in_turn(names, turn):
                if name != "clean":
                    measure(name, "nothing changed")
            if isinstance(toolkit := field.get("toolkit"), Toolkit):
                seconds = toolkit.time_second_machine()
                figures.add_seconds(subject.title, "a second machine", "toolkit", seconds)


def _start(
    name: str, subject: Subject, scratch: Path, work: Workload, clean_up: contextlib.ExitStack
) -> Contender:
    contender = CONTENDERS[name](Path(tempfile.mkdtemp(dir=scratch)), work)
    ours = shutil.ignore_patterns(".pipelines")
    shutil.copytree(subject.checkout, contender.checkout, symlinks=True, ignore=ours)
    clean_up.callback(contender.clean_up)
    contender.set_up()
    return contender


def _in_turn(names: Sequence[str], turn: int) -> Sequence[str]:
    return names[::-1] if turn % 2 else names
