"""What a command printed, kept so that several checks can read it afterwards."""

import os
import tempfile
import weakref
from collections.abc import Callable
from typing import TypeVar

from pipelines.support.log import MaskedLines
from pipelines.support.processes import Sink

Reader = TypeVar("Reader", bound=Callable[[bytes], object])

_BLOCK_BYTES = 1 << 20


class CommandOutput:
    """A command's standard output and error, with secrets masked.

    It may be of any size, so it is kept in a temporary file, which goes when this object does.
    """

    def __init__(self, follow: Sink | None = None) -> None:
        """`follow` is given the output as it comes, in whole lines."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        store = self._file.write

        def take(lines: bytes) -> None:
            store(lines)
            if follow:
                follow(lines)

        self._lines = MaskedLines(take)

    def write(self, chunk: bytes) -> None:
        """Add a chunk. Only the site that runs the command calls this."""
        self._lines.write(chunk)

    def and_to(self, other: Sink) -> Sink:
        """Return a sink that writes each chunk here, and also gives it to `other`."""

        def write_both(chunk: bytes) -> None:
            self.write(chunk)
            other(chunk)

        return write_both

    def read_with(self, reader: Reader) -> Reader:
        """Give all the output to a reader in blocks of whole lines, and return that reader."""
        self._lines.flush()
        self._file.seek(0)
        while block := self._file.read(_BLOCK_BYTES):
            reader(block + self._file.readline(_BLOCK_BYTES))
        return reader

    def tail(self, most_bytes: int) -> str:
        """Return the end of the output."""
        self._lines.flush()
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(0, size - most_bytes))
        return self._file.read().decode(errors="replace")
