"""How long the longest part of a split suite takes, beside the whole suite."""

import contextlib
import random
import statistics
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.project import Project

_TESTS = 200
_PARTS = 4
_SUBJECT = f"{_TESTS} uneven tests"
_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(uneven C)
add_executable(wait wait.c)
enable_testing()
"""
_WAIT = """\
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) { return usleep(atoi(argv[argc - 1])); }
"""


def measure(folder: Path, rounds: int, figures: Figures) -> None:
    """Run each part by itself, as it would be on a runner of its own."""
    project = Project(folder)
    chance = random.Random(1)
    # Most take a fraction of a second, and a few take several seconds.
    microseconds = [int(chance.lognormvariate(11.8, 1.2)) for _ in range(_TESTS)]
    tests = [f"add_test(t{number} wait {time})\n" for number, time in enumerate(microseconds)]
    (folder / "CMakeLists.txt").write_text(_PROJECT + "".join(tests))
    (folder / "wait.c").write_text(_WAIT)
    variants = {"whole": {}, "parts": {"split": _PARTS}}
    project.commit({"jobs": {"unit": {"variants": variants}}})

    def seconds_of(variant: str) -> list[float]:
        ran = project.ask("unit", "--variant", variant, "--force", "--parallel", "1")
        return [result["seconds"] for result in ran["results"] if result["job"] == "unit"]

    with contextlib.ExitStack() as clean_up:
        clean_up.callback(project.free_caches)
        figures.add_seconds(_SUBJECT, "by count", "longest part", max(seconds_of("parts")))
        for _ in range(rounds):
            figures.add_seconds(_SUBJECT, "by time", "whole", max(seconds_of("whole")))
            figures.add_seconds(_SUBJECT, "by time", "longest part", max(seconds_of("parts")))
    samples = figures.seconds[_SUBJECT]["by time"]
    longest, whole = (statistics.median(samples[name]) for name in ("longest part", "whole"))
    figures.ratios[f"the longest of {_PARTS} parts, against the whole"] = longest, whole
    figures.save()
