"""Our time over that of other ways to do the same work, all in one run."""

import argparse
from pathlib import Path
from typing import NamedTuple

from benchmarks import subjects
from benchmarks.figures import COMMITS, Figures
from benchmarks.race import race
from benchmarks.subjects import SOURCE, Subject


class Ratio(NamedTuple):
    """One row of the table."""

    what: str
    scenario: str
    ours: str
    theirs: str


def measure(options: argparse.Namespace, folder: Path, figures: Figures) -> None:
    def compare(subject: Subject, *rows: Ratio) -> None:
        names = list(dict.fromkeys(name for row in rows for name in (row.ours, row.theirs)))
        race(subject, folder, names, options.cold, figures)
        for row in rows:
            seconds = figures.typical(subject.title)[row.scenario]
            figures.ratios[row.what] = seconds[row.ours], seconds[row.theirs]
        figures.save()

    mix = options.commits, options.seed
    compare(
        subjects.main_job(folder / "main"),
        Ratio("the main job, cold, against bake", "cold", "toolkit", "bake"),
    )
    compare(
        subjects.large(folder / "large"),
        Ratio("one edit in 1,500 files, against a clean build", SOURCE, "toolkit", "clean"),
        Ratio("the same with --quick, against ninja", SOURCE, "quick", "floor"),
        Ratio("cold, 1,500 files, against the bare build", "cold", "toolkit", "clean"),
    )
    compare(
        subjects.mixed("json-c", folder / "four", *mix),
        Ratio("the mix in 4 cells, against bake", COMMITS, "toolkit", "bake"),
        Ratio("the mix with --quick, against the floor", COMMITS, "quick", "floor"),
    )
    compare(
        subjects.mixed("json-c", folder / "twelve", *mix, with_cuda=True),
        Ratio("the mix in 12 cells, against bake", COMMITS, "toolkit", "bake"),
    )
    if options.replay:
        replayed = subjects.replayed(options.replay, folder / "replay", 4)
        compare(replayed, Ratio(f"{replayed.title}, against bake", COMMITS, "toolkit", "bake"))
