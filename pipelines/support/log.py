"""A run's log: streamed to disk in constant memory, with secrets masked on the way."""

import os
from collections.abc import Callable, Iterable
from typing import IO

from pipelines.errors import RunFailure
from pipelines.support import secrets
from pipelines.support.progress import Activity

_MOST_LINES_RELAYED = 2000
_LONGEST_HELD = 1 << 16
_LONGEST_EXPECTED = 4096


class MaskedLines:
    """Takes a program's output in chunks of any size, and passes on whole lines without secrets."""

    def __init__(self, receive: Callable[[bytes], object]) -> None:
        self._receive = receive
        self._secrets = [os.fsencode(line) for line in secrets.secret_lines()]
        self._unfinished_line = b""

    def write(self, chunk: bytes) -> None:
        text = self._unfinished_line + chunk
        end = text.rfind(b"\n") + 1
        if len(text) - end > _LONGEST_HELD:
            # An endless line. Hold back enough that no secret is cut in two.
            text = self._masked(text)
            longest_secret = max(map(len, self._secrets), default=0)
            end = max(0, len(text) - longest_secret)
        self._unfinished_line = text[end:]
        self._pass_on(text[:end])

    def flush(self) -> None:
        """Pass on a last line that has no newline."""
        text = self._unfinished_line
        self._unfinished_line = b""
        self._pass_on(text)

    def _pass_on(self, lines: bytes) -> None:
        if lines:
            self._receive(self._masked(lines))

    def _masked(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, secrets.MASK.encode())
        return text


class RunLog:
    """Where a run tells what it does: in its log file, and on its line of the display."""

    def __init__(self, file: IO[bytes], activity: Activity | None = None) -> None:
        self.activity = activity or Activity("")
        self.watchers: list[Callable[[bytes], object]] = []
        """Each is given the programs' output in whole lines, and never our own notes."""
        self._file = file
        self._lines = MaskedLines(self._take_lines)
        self._lines_relayed = 0
        self._at_line_start = True

    def output(self, chunk: bytes) -> None:
        """Log a chunk of a program's output."""
        self._lines.write(chunk)

    def relay(self, line: bytes) -> None:
        """Log a line of output that the user should also see as it happens."""
        self.output(line + b"\n")
        self._lines_relayed += 1
        if self._lines_relayed > _MOST_LINES_RELAYED:
            return
        shown = secrets.mask(line.decode(errors="replace"))
        if self._lines_relayed == _MOST_LINES_RELAYED:
            shown += " (the rest is in the log)"
        self.activity.relay(shown)

    def note(self, text: str) -> None:
        """Log words of our own, on a line of their own."""
        self.flush()
        if not self._at_line_start:
            text = f"\n{text}"
        self._write(f"{secrets.mask(text)}\n".encode(errors="replace"))

    def flush(self) -> None:
        self._lines.flush()

    def _take_lines(self, lines: bytes) -> None:
        self._write(lines)
        for watcher in self.watchers:
            watcher(lines)

    def _write(self, lines: bytes) -> None:
        if b"://" in lines:
            lines = os.fsencode(secrets.mask_logins(os.fsdecode(lines)))
        self._file.write(lines)
        self._file.flush()
        self._at_line_start = lines.endswith(b"\n")
        self.activity.echo(lines)


class Expectations:
    """Reads a job's output, and looks for the texts that the job's `expect` lists."""

    def __init__(self, expected: Iterable[str]) -> None:
        self.missing = [text.rstrip("\n") for text in expected]
        self._unfinished_line = b""

    def __call__(self, lines: bytes) -> None:
        if not self.missing:
            return
        output = self._unfinished_line + lines
        self.missing = [text for text in self.missing if text.encode() not in output]
        self._unfinished_line = output.rpartition(b"\n")[2][-_LONGEST_EXPECTED:]

    def require(self) -> None:
        """Raise RunFailure unless every text has been seen."""
        if self.missing:
            raise RunFailure(f'no line of the output has "{self.missing[0]}"', category="test")
