"""Line coverage of one run, through gcovr where the run's build tree is."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipelines.engines.base import Workspace
from pipelines.errors import RunFailure
from pipelines.results.cobertura import read_cobertura
from pipelines.results.coverage import Lines, merge_lines
from pipelines.results.files import encode
from pipelines.runner.attempt import Attempt
from pipelines.runner.place import Place
from pipelines.support.files import remove, write_whole
from pipelines.support.stop import Stop

FORGET_COUNTS = "find build -name '*.gcda' -delete"
# Configure's probes leave notes on sources that are long gone.
_FORGET_PROBES = "find build -name '*.gc[nd][oa]' ! -newer build/.configured -delete"


def gcov_of(place: Place) -> str:
    """gcov must be of the compiler's own version, and is named as the compiler is."""
    head, slash, name = place.compiler.cc.rpartition("/")
    if "clang" in name:
        return f"{head}{slash}{name.replace('clang', 'llvm-cov')} gcov"
    return head + slash + "gcov".join(name.rsplit("gcc", 1))


def measure(attempt: Attempt, workspace: Workspace, stop: Stop, before: str = ":") -> Lines:
    """What the counts now in the build folder say of the project's own files."""
    place, project = attempt.place, attempt.session.project
    root = "build" if place.system.builds_in_copy else "src"
    gcovr = ["gcovr", "--root", root, "--gcov-executable", gcov_of(place)]
    gcovr += ["--xml", "-o", "gcovr.xml"]
    script = f"set -e; {before}\n{_FORGET_PROBES}\n{shlex.join(gcovr)} -- build >&2; cat gcovr.xml"
    path = attempt.files.scratch
    try:
        with path.open("wb") as report:
            argv = ["bash", "-c", place.environment() + script]
            if workspace.run(argv, attempt.log.output, stop, data=report.write):
                raise RunFailure("gcovr failed; see the log", category="test")
        found = read_cobertura(path, "")
    finally:
        remove(path)
    sources = attempt.session.snapshot.entries
    own = {str(Path(project.source_prefix, n)): v for n, v in found.items() if n in sources}
    if not own:
        raise RunFailure("gcovr found no line of the project's sources", category="test")
    return own


def read_own_report(attempt: Attempt, folder: Path, prefix: str) -> Sequence[Lines]:
    """The Cobertura file that a job, one in Python say, wrote by itself."""
    name = attempt.spec.coverage_file
    return [read_cobertura(folder / name, prefix, attempt.session.project.root)] if name else []


def keep(attempt: Attempt, parts: Iterable[Lines]) -> None:
    if lines := merge_lines(parts):
        write_whole(attempt.files.coverage, encode(lines))
