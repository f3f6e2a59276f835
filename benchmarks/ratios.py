"""Our time over that of other ways to do the same work, all in one run."""

import argparse
import dataclasses
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import split, subjects, sweep
from benchmarks.figures import COMMITS, Figures
from benchmarks.race import race
from benchmarks.subjects import SOURCE, Subject

_REPLAYED_COMMITS = 8


class Time(NamedTuple):
    """What one contender takes in one scenario."""

    contender: str
    scenario: str


class Ratio(NamedTuple):
    """One row of the table."""

    what: str
    ours: Time
    theirs: Time


def _against(what: str, theirs: str, scenario: str, ours: str = "toolkit") -> Ratio:
    return Ratio(what, Time(ours, scenario), Time(theirs, scenario))


ROWS = {
    "main": [_against("the main job, cold, against bake", "bake", "cold")],
    "replay": [
        Ratio("replayed, against a cold bake", Time("toolkit", COMMITS), Time("bake", "cold")),
        _against("replayed, against bake", "bake", COMMITS),
        _against("replayed, against bake with a fixed version", "bake-fixed", COMMITS),
    ],
    "mix": [_against("the mix in 4 cells, against bake", "bake", COMMITS)],
    "quick": [_against("the mix with --quick, against the floor", "floor", COMMITS, "quick")],
    "cuda": [_against("the mix in 12 cells, against bake", "bake", COMMITS)],
    "large": [
        _against("one edit in 1,500 files, against a clean build", "clean", SOURCE),
        _against("the same with --quick, against ninja", "floor", SOURCE, "quick"),
        _against("cold, 1,500 files, against the bare build", "clean", "cold"),
    ],
}
GROUPS = (*ROWS, "split", "sweep")


def measure(options: argparse.Namespace, folder: Path, figures: Figures) -> None:
    mix = options.commits, options.seed
    make_subject: dict[str, Callable[[Path], Subject]] = {
        "main": subjects.main_job,
        "replay": lambda at: subjects.replayed(options.replay, at, _REPLAYED_COMMITS),
        "mix": lambda at: subjects.mixed("json-c", at, *mix),
        "quick": lambda at: subjects.mixed("json-c", at, *mix),
        "cuda": lambda at: subjects.mixed("json-c", at, *mix, with_cuda=True),
        "large": subjects.large,
    }
    for group in options.only:
        if group == "split":
            split.measure(folder / group, options.rounds, figures)
        elif group == "sweep":
            sweep.measure(folder / group, options.rounds, figures)
        elif group != "replay" or options.replay:
            subject = make_subject[group](folder / group)
            _compare(subject, ROWS[group], folder, options.rounds, figures)


def _compare(
    subject: Subject, rows: list[Ratio], folder: Path, rounds: int, figures: Figures
) -> None:
    """Race from a cold start in each round, and give each row the medians of the rounds."""
    times = [time for row in rows for time in (row.ours, row.theirs)]
    names = list(dict.fromkeys(time.contender for time in times))
    samples: dict[Time, list[float]] = {time: [] for time in times}
    for number in range(1, rounds + 1):
        title = f"{subject.title}, round {number}"
        race(dataclasses.replace(subject, title=title), folder, names, 1, figures)
        names.reverse()
        for time, seconds in samples.items():
            seconds.append(figures.typical(title)[time.scenario][time.contender])
        for row in rows:
            ours = statistics.median(samples[row.ours])
            figures.ratios[row.what] = ours, statistics.median(samples[row.theirs])
        figures.save()
