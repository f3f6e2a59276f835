"""Where programs crashed or stood, as gdb tells it."""

import re
import signal
from collections.abc import Iterable, Iterator

from pipelines.results.result import Frame, Stack
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import comma_separated

_MOST_FRAMES = 30
_PROCESS = re.compile(r"^== (?:RANK=(\d+))? (.*)\n((?:(?!== ).*\n)*)", re.MULTILINE)
_THREAD = re.compile(r'^Thread \d+ .*?(?:"crashed-(\d+)"\))?:\n((?:#.*\n)+)', re.MULTILINE)
_FRAME = re.compile(
    r"^#\d+ +(?:0x\w+ in )?(.+) \((?:[^()]|\(\))*\)(?: at (.+):(\d+)| from .+)?$", re.MULTILINE
)


def has_processes(printed: str) -> bool:
    return bool(_PROCESS.search(printed))


def read_stacks(printed: str, root: str, places: SourceLocator) -> list[Stack]:
    """Read what stacks.sh has printed. Processes that have the same stack share one."""
    same: dict[tuple[str, str | None, tuple[Frame, ...]], set[int]] = {}
    for rank, path, text in _PROCESS.findall(printed):
        program = re.sub(r"^(build|install)/|\.libs/(lt-)?", "", path.removeprefix(f"{root}/"))
        for name, frames in _telling_threads(text, places):
            same.setdefault((program, name, frames), set()).update(map(int, filter(None, [rank])))
    return [
        Stack(process=_name(program, ranks), signal=name, frames=frames)
        for (program, name, frames), ranks in same.items()
    ]


def _telling_threads(
    text: str, places: SourceLocator
) -> Iterable[tuple[str | None, tuple[Frame, ...]]]:
    """Choose the thread that crashed, or else those in the project's code, or else the first."""
    threads = [
        (signal.Signals(int(number)).name if number else None, tuple(_frames(lines, places)))
        for number, lines in _THREAD.findall(text)
    ][::-1]
    crashed = [(name, frames) for name, frames in threads if name]
    own = [(name, frames) for name, frames in threads if any(each.is_own for each in frames)]
    return crashed or own or threads[:1]


def _frames(lines: str, places: SourceLocator) -> Iterator[Frame]:
    """Yield a thread's frames, from below any handler of a signal, each of a recursion once."""
    found = dict.fromkeys(_FRAME.findall(lines.rpartition("<signal handler called>")[2]))
    for function, path, line in list(found)[:_MOST_FRAMES]:
        source = places.source(path) if path else None
        file = places.in_repository(source) if source else path
        yield Frame(function, file or None, int(line) if line else None, is_own=bool(source))


def _name(program: str, ranks: set[int]) -> str:
    if not ranks:
        return program
    word = "rank" if len(ranks) == 1 else "ranks"
    return f"{program} ({word} {comma_separated(map(str, sorted(ranks)), 16)})"
