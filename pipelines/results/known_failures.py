"""The runs whose last word on some sources was a failure, whichever plan they were part of."""

import shutil
from pathlib import Path

import msgspec

from pipelines.matrix.plan import RunId
from pipelines.results.result import Result
from pipelines.support.files import write_whole
from pipelines.support.hooks import AfterFailed
from pipelines.support.text import digest

_FOLDER = "_failures"
_MOST_SOURCES = 20  # an edit may be undone, so those of earlier sources are kept for a while


class KnownFailures:
    """The failures of one state of the sources. Each is a file, so commands may run at once."""

    def __init__(self, output: Path, matrix_file: Path, sources_digest: str) -> None:
        self._folder = output / _FOLDER / digest(matrix_file.name, sources_digest)

    def note(self, result: Result) -> None:
        """Remember a failure, or forget one that a whole pass has made up for."""
        if result.quick:  # which may have used stale files, and so proves neither
            return
        path = self._folder / digest(result.id)
        has_failed = result.status == "failed" and not result.allowed
        if has_failed or result.fix == AfterFailed.WARNING:
            write_whole(path, msgspec.json.encode(result.id))
            self._forget_oldest()
        elif result.status == "passed" and not result.only_tests:
            path.unlink(missing_ok=True)

    def runs(self) -> list[RunId]:
        files = sorted(self._folder.glob("[0-9a-f]*"))
        return [msgspec.json.decode(path.read_bytes(), type=RunId) for path in files]

    def _forget_oldest(self) -> None:
        folders = sorted(self._folder.parent.iterdir(), key=lambda path: path.stat().st_mtime)
        for folder in folders[:-_MOST_SOURCES]:
            shutil.rmtree(folder, ignore_errors=True)
