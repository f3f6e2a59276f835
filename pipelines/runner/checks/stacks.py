"""Reads from gdb's backtraces where programs crashed or hung."""

import re
import signal
from collections.abc import Iterator
from typing import NamedTuple

from pipelines.results.result import Frame, Stack
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import comma_separated

_MOST_FRAMES = 30
_MOST_RANKS_NAMED = 16

# "== RANK=1 /work/build/solver" from stacks.sh, and then all that gdb printed for that process
_PROCESS = re.compile(r"^== (?:RANK=(\d+))? (.*)\n((?:(?!== ).*\n)*)", re.MULTILINE)
# 'Thread 2 (LWP 41 "crashed-11"):' and its frames. catch.c names a crashed thread by its signal.
_THREAD = re.compile(r'^Thread \d+ .*?(?:"crashed-(\d+)"\))?:\n((?:#.*\n)+)', re.MULTILINE)
# "#1  0x000055d1 in solve (grid=...) at /work/src/solve.c:12"
_FRAME = re.compile(
    r"^#\d+ +(?:0x\w+ in )?(.+) \((?:[^()]|\(\))*\)(?: at (.+):(\d+)| from .+)?$", re.MULTILINE
)
# "build/" and libtool's ".libs/lt-" in "build/tests/.libs/lt-solver"
_PATH_CLUTTER = re.compile(r"^(build|install)/|\.libs/(lt-)?")


class _ThreadStack(NamedTuple):
    """The stack of one thread."""

    signal: str | None
    """The signal that the thread crashed with, such as SIGSEGV."""
    frames: tuple[Frame, ...]


def has_processes(printed: str) -> bool:
    """Say whether stacks.sh has found any process."""
    return bool(_PROCESS.search(printed))


def read_stacks(printed: str, root: str, places: SourceLocator) -> list[Stack]:
    """Read what stacks.sh has printed. Processes of one program with equal stacks are merged."""
    ranks_by_stack: dict[tuple[str, _ThreadStack], set[int]] = {}
    for rank, path, backtraces in _PROCESS.findall(printed):
        program = _PATH_CLUTTER.sub("", path.removeprefix(f"{root}/"))
        for thread in _threads_to_show(backtraces, places):
            ranks = ranks_by_stack.setdefault((program, thread), set())
            if rank:
                ranks.add(int(rank))
    return [
        Stack(process=_process_name(program, ranks), signal=thread.signal, frames=thread.frames)
        for (program, thread), ranks in ranks_by_stack.items()
    ]


def _threads_to_show(backtraces: str, places: SourceLocator) -> list[_ThreadStack]:
    """Choose the threads that crashed, or else those in the project's code, or else the first."""
    threads = []
    for signal_number, frame_lines in _THREAD.findall(backtraces):
        signal_name = signal.Signals(int(signal_number)).name if signal_number else None
        threads.append(_ThreadStack(signal_name, tuple(_frames(frame_lines, places))))
    threads.reverse()  # gdb prints the first thread last

    crashed = [thread for thread in threads if thread.signal]
    in_own_code = [thread for thread in threads if any(frame.is_own for frame in thread.frames)]
    return crashed or in_own_code or threads[:1]


def _frames(frame_lines: str, places: SourceLocator) -> Iterator[Frame]:
    """Yield a thread's frames from below any signal handler. A recursion's frames come once."""
    below_handler = frame_lines.rpartition("<signal handler called>")[2]
    distinct = list(dict.fromkeys(_FRAME.findall(below_handler)))
    for function, path, line in distinct[:_MOST_FRAMES]:
        source = places.source(path) if path else None
        file = places.in_repository(source) if source else path
        line_number = int(line) if line else None
        yield Frame(function, file or None, line_number, is_own=bool(source))


def _process_name(program: str, ranks: set[int]) -> str:
    """Name a program with its ranks, if it has any: "solver (rank 1)"."""
    if not ranks:
        return program
    word = "rank" if len(ranks) == 1 else "ranks"
    numbers = [str(rank) for rank in sorted(ranks)]
    return f"{program} ({word} {comma_separated(numbers, _MOST_RANKS_NAMED)})"
