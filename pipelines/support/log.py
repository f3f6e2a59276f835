"""A run's log: streamed to disk in constant memory, with secrets masked on the way."""

import os
from collections.abc import Callable, Iterable
from typing import IO

from pipelines.errors import RunFailure
from pipelines.support import secrets
from pipelines.support.progress import Activity

_MOST_LINES_RELAYED = 2000
_LONGEST_HELD = 1 << 16


class RunLog:
    """Where a run tells what it does: in its log file, and on its line of the display."""

    def __init__(self, file: IO[bytes], activity: Activity | None = None) -> None:
        self.activity = activity or Activity("")
        self._relayed = 0
        self._file = file
        self._secrets = [os.fsencode(line) for line in secrets.secret_lines()]
        self._held = b""
        self._at_line_start = True
        self.watchers: list[Callable[[bytes], object]] = []
        """Each is given the programs' output in whole lines; never our own notes."""

    def output(self, chunk: bytes) -> None:
        text = self._held + chunk
        end = text.rfind(b"\n") + 1
        if len(text) - end > _LONGEST_HELD:
            # An endless line. Hold back enough that no secret is cut in two.
            text = self._masked(text)
            end = max(0, len(text) - max((len(part) for part in self._secrets), default=0))
        self._held = text[end:]
        self._emit(text[:end])

    def relay(self, line: bytes) -> None:
        """Log a line of output that the user should also see as it happens."""
        self.output(line + b"\n")
        self._relayed += 1
        if self._relayed <= _MOST_LINES_RELAYED:
            more = " (the rest is in the log)" if self._relayed == _MOST_LINES_RELAYED else ""
            self.activity.relay(secrets.mask(line.decode(errors="replace")) + more)

    def note(self, text: str) -> None:
        self.flush()
        start = b"" if self._at_line_start else b"\n"
        self._write(start + self._masked(text.encode(errors="replace")) + b"\n")

    def flush(self) -> None:
        held = self._held
        self._held = b""
        self._emit(held)

    def _emit(self, lines: bytes) -> None:
        if lines:
            lines = self._masked(lines)
            self._write(lines)
            for watcher in self.watchers:
                watcher(lines)

    def _write(self, lines: bytes) -> None:
        if b"://" in lines:  # only now, since `expect` may name a URL as matrix.yaml has it
            lines = os.fsencode(secrets.mask_logins(os.fsdecode(lines)))
        self._file.write(lines)
        self._file.flush()
        self._at_line_start = lines.endswith(b"\n")
        self.activity.echo(lines)

    def _masked(self, text: bytes) -> bytes:
        for part in self._secrets:
            text = text.replace(part, secrets.MASK.encode())
        return text


class Expectations:
    """A log watcher that looks for the lines that a job must print."""

    def __init__(self, expected: Iterable[str]) -> None:
        self.missing = [text.rstrip("\n") for text in expected]
        self._tail = b""

    def __call__(self, lines: bytes) -> None:
        if self.missing:
            text = self._tail + lines
            self.missing = [each for each in self.missing if each.encode() not in text]
            self._tail = text[text.rfind(b"\n") + 1 :][-4096:]

    def require(self) -> None:
        if self.missing:
            raise RunFailure(f'no line of the output has "{self.missing[0]}"', category="test")
