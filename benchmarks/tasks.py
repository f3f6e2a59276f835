"""Each task's time on an input of a usual size, and on one of ten times that size."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.processes import run, timed
from benchmarks.project import Project

_SIZES = {"usual": 1, "ten times": 10}
_REPEATS = 3
_MAKEFILE = "app: main.o\n\t$(CC) -o $@ main.o\n"
_LOG_LINE = "gcc -DHAVE_CONFIG_H -I. -O2 -g -Wall -c -o src/transport.o src/transport.c\n"

Command = tuple[str, list[str]]
"""What is timed, with its usual size, and the words of its command."""


def measure(folder: Path, figures: Figures) -> None:
    for prepare in (_cells, _history, _log, _results, _crashes, _fault):
        for size, factor in _SIZES.items():
            project = Project(folder / f"{prepare.__name__}-{factor}")
            with contextlib.ExitStack() as clean_up:
                clean_up.callback(project.free_caches)
                _time_each(project, prepare, factor, partial(_add, figures, size))


def _add(figures: Figures, size: str, what: str, seconds: float) -> None:
    figures.add_seconds("tasks", what, size, seconds)


def _time_each(
    project: Project,
    prepare: Callable[[Project, int], Iterator[Command]],
    factor: int,
    add: Callable[[str, float], None],
) -> None:
    (project.folder / "Makefile").write_text(_MAKEFILE)
    (project.folder / "main.c").write_text("int main(void) { return *(volatile int *)0; }\n")
    for what, words in prepare(project, factor):
        for _ in range(_REPEATS):
            add(what, timed(partial(project.run, *words, may_fail=True)))


def _axes(cells: int) -> dict[str, object]:
    modes = {f"m{number}": {"cflags": [f"-DM={number}"]} for number in range(cells // 4)}
    return {"compiler": ["gcc", "clang"], "language": ["c", "c++"], "mode": modes}


def _cells(project: Project, factor: int) -> Iterator[Command]:
    tiers = {"all": {}, "pr": {"extends": "all", "reduce": "pairwise"}}
    github = {"install": "./toolkit"}
    matrix = {"axes": _axes(100 * factor), "jobs": {"unit": {}}, "tiers": tiers, "github": github}
    project.commit(matrix)
    for words in (["matrix"], ["matrix", "--diff", "HEAD"], ["plan"], ["plan", "--tier", "pr"]):
        yield f"`{' '.join(words)}`, 100 cells", words
    yield "`workflows`, 100 cells", ["workflows"]
    yield "`images --print`, 100 cells", ["images", "--matrix", "--print"]
    yield "`doctor`, 100 cells", ["doctor"]


def _history(project: Project, factor: int) -> Iterator[Command]:
    project.commit({"axes": {"compiler": ["gcc"]}, "release": {"commit": False}})
    branch = run(["git", "symbolic-ref", "HEAD"], folder=project.folder).decode().strip()
    commits = 1200 * factor
    stream = ""
    for number in range(commits):
        subject = f'Revert "fix: {number - 1}"' if number % 50 == 49 else f"fix: {number}"
        stream += f"commit {branch}\ncommitter B <b@example.invalid> {10**9 + number} +0000\n"
        stream += f"data <<END\n{subject}\nEND\n"
        if number == 0:
            stream += f"from {branch}^0\n"
    run(["git", "fast-import", "--quiet"], folder=project.folder, stdin=stream.encode())
    yield "`commits`, 1,200 commits", ["commits", "--since", f"HEAD~{commits}"]
    yield "`release --dry-run`, 1,200 commits", ["release", "--dry-run", "--version", "1.0.0"]


def _log(project: Project, factor: int) -> Iterator[Command]:
    log = _LOG_LINE * (100_000 * factor) + "main.c:1:1: error: expected a declaration\n"
    (project.folder / "build.log").write_text(log)
    yield "`triage`, 100,000 lines", ["triage", "build.log"]


def _results(project: Project, factor: int) -> Iterator[Command]:
    """Each file has a warning and a branch that no cell takes."""
    names = [f"part{number}.c" for number in range(20 * factor)]
    for name in names:
        text = f"#ifdef NEVER\nint never;\n#endif\nvoid {name[:-2]}(void) {{ int unused; }}\n"
        (project.folder / name).write_text(text)
    objects = " ".join(f"{name[:-2]}.o" for name in names)
    (project.folder / "Makefile").write_text(_MAKEFILE.replace("main.o", f"main.o {objects}"))
    project.commit({"axes": {"compiler": ["gcc"]}, "settings": {"cflags": ["-Wall"]}})
    project.run("ci")
    yield "`report`, 20 files with a warning", ["report"]
    yield "`untested`, 20 files with a branch", ["untested"]
    yield "`clean`, a build of 20 files", ["clean"]


def _crashes(project: Project, factor: int) -> Iterator[Command]:
    loop = f"for n in {{1..{10 * factor}}}; do ./app || true; done; ./app"
    project.commit({"axes": {"compiler": ["gcc"]}, "jobs": {"crash": {"run": loop}}})
    project.run("run", "crash", may_fail=True)
    yield "`run`, 10 crashes", ["run", "crash"]


def _fault(project: Project, factor: int) -> Iterator[Command]:
    project.commit({"axes": {"compiler": ["gcc"]}, "jobs": {"look": {"run": "test ! -e fault"}}})
    git = ["git", "-c", "user.name=B", "-c", "user.email=b@example.invalid"]
    for number in range(10 * factor):
        (project.folder / ("fault" if number == 3 else "news")).write_text(str(number))
        run([*git, "add", "."], folder=project.folder)
        run([*git, "commit", "--no-gpg-sign", "-m", "Next"], folder=project.folder)
    yield "`bisect`, 10 commits", ["bisect", "look", "--good", f"HEAD~{10 * factor}"]
