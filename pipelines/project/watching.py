"""Waiting for the next edit of a project, for --watch."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path

from pipelines.errors import PipelinesError
from pipelines.project.source_files import list_files
from pipelines.support.debug import ignoring
from pipelines.support.processes import files_being_written

_SHORTEST_PAUSE_SECONDS = 0.2
_SETTLING_SECONDS = _SHORTEST_PAUSE_SECONDS / 4
_PAUSE_PER_SCAN = 4  # so that a large project takes a fifth of a core at most

Marks = dict[str, tuple[int, ...]]
"""The inode, size and ctime of each file, by its path. Any edit changes one of the three."""


@functools.cache
def _own_outputs() -> set[Path]:
    """List the files that take this command's own output, as with tee. Writing them is no edit."""
    return files_being_written()


def marks_of(source: Path, others: Sequence[Path]) -> Marks:
    """Note the inode, size and ctime of each file of the folder `source`, and of `others`."""
    sources: list[Path] = []
    # git may be in the middle of a checkout.
    with ignoring(PipelinesError, OSError, doing="listing the files to watch"):
        sources = [source / name for name in list_files(source)]
    marks: Marks = {}
    for path in (*sources, *others):
        try:
            status = path.lstat()
        except OSError:  # A deleted file has no mark.
            continue
        marks[str(path)] = status.st_ino, status.st_size, status.st_ctime_ns
    for path in _own_outputs():
        marks.pop(str(path), None)
    return marks


def wait_for_edit(source: Path, others: Sequence[Path], since: Marks) -> None:
    """Return once the files differ from `since`, and have been still for a moment."""
    previous = since
    while True:
        started = time.monotonic()
        now = marks_of(source, others)
        if now == since:
            scan_seconds = time.monotonic() - started
            time.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SCAN * scan_seconds))
        elif now == previous:
            return
        else:
            time.sleep(_SETTLING_SECONDS)
        previous = now
