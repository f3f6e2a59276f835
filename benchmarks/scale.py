"""How the time and memory of pipelines grow with the cells, the files and a log."""

import contextlib
from functools import partial
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.processes import BenchmarkError, run, timed
from benchmarks.project import Project

_MAKEFILE = """\
tiny: tiny.c
\t$(CC) $(CPPFLAGS) -o $@ tiny.c

install: tiny
\tinstall -D tiny $(PREFIX)/bin/tiny
"""
_NOISE_BYTES = 10**9
_NOISE = "a line of about the length that a compiler prints when it has something to say"


def measure(folder: Path, figures: Figures) -> None:
    with contextlib.ExitStack() as clean_up:
        sizes = {"12 cells": (12, 0), "200 cells": (200, 0), "1 cell": (1, 0)}
        sizes["1 cell with 50,000 files"] = (1, 50_000)
        projects = {name: Project(folder / str(number)) for number, name in enumerate(sizes)}
        for name, project in projects.items():
            clean_up.callback(project.free_caches)
            _write(project, *sizes[name])
            project.run("images", "--matrix")
            figures.add_megabytes(f"{name}, cold", project.peak_megabytes("build", "--matrix"))
            if not all(result["cached"] for result in project.ask("build", "--matrix")["results"]):
                raise BenchmarkError("scale: a second build was not fully cached")
        large = projects[name]
        status = partial(run, ["git", "status", "--porcelain"], folder=large.folder)
        for _ in range(9):
            for name, project in projects.items():
                seconds = timed(partial(project.run, "build", "--matrix"))
                figures.add_seconds("scale", f"{name}, nothing changed", "seconds", seconds)
            figures.add_seconds("scale", "git status of 50,000 files", "seconds", timed(status))
        for number in range(3):
            (large.folder / "tiny.c").write_text(f"int main(void) {{ return N + {number}; }}\n")
            seconds = timed(partial(large.run, "build"))
            figures.add_seconds("scale", f"{name}, an edit", "seconds", seconds)
        megabytes = projects["1 cell"].peak_megabytes("run", "noisy", "--json")
        if not any(log.stat().st_size >= _NOISE_BYTES for log in folder.glob("*/.*/*/noisy.log")):
            raise BenchmarkError("scale: the noisy job's log is not whole")
        figures.add_megabytes("a job that prints 1 GB", megabytes)


def _write(project: Project, cells: int, files: int) -> None:
    (project.folder / "Makefile").write_text(_MAKEFILE)
    (project.folder / "tiny.c").write_text("int main(void) { return N; }\n")
    for number in range(files):
        path = project.folder / f"data/{number // 100}/{number}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"/* {number} {_NOISE} */\n" * 25)
    numbers = {f"n{n}": {"configure": [f"CPPFLAGS=-DN={n}"]} for n in range(cells)}
    noisy = {"needs": [], "run": f"head -c {_NOISE_BYTES} < <(yes {_NOISE})"}
    project.commit({"axes": {"compiler": ["gcc"], "number": numbers}, "jobs": {"noisy": noisy}})
