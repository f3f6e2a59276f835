"""Colour and columns for terminal text. Plain strings, since rich is slow on 10,000 rows."""

import os
from collections.abc import Sequence
from typing import IO

from pipelines.results.result import Result
from pipelines.support.text import printable

# The parameters of ANSI escape sequences. They combine with a semicolon, as in "1;31".
BOLD = "1"
DIM = "2"
RED = "31"
GREEN = "32"
YELLOW = "33"
MAGENTA = "35"

STATUS_COLOURS = {"passed": GREEN, "failed": RED, "error": MAGENTA, "skipped": YELLOW}


class Style:
    """Formats text for a stream, with no colour unless the stream is a terminal."""

    def __init__(self, stream: IO[str] | None = None) -> None:
        wants_colour = os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
        self._coloured = bool(stream and stream.isatty() and wants_colour)

    def colour(self, text: str, code: str) -> str:
        """Wrap text in the ANSI escape sequence with the parameter `code`, such as RED."""
        if not self._coloured or not text:
            return text
        return f"\x1b[{code}m{text}\x1b[0m"

    def bold(self, text: str) -> str:
        return self.colour(text, BOLD)

    def dim(self, text: str) -> str:
        return self.colour(text, DIM)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
        """Return the lines of a table with aligned columns. The header may be empty."""
        all_rows = list(rows)
        if header:
            all_rows.insert(0, [self.bold(title) for title in header])
        padded_columns = [_padded(column) for column in zip(*all_rows, strict=True)]
        return ["  ".join(row).rstrip() for row in zip(*padded_columns, strict=True)]


def _padded(column: Sequence[str]) -> list[str]:
    """Pad the entries of a column with spaces to the same visible width."""
    lengths = [_visible_length(entry) for entry in column]
    width = max(lengths)
    return [entry + " " * (width - length) for entry, length in zip(column, lengths, strict=True)]


def _visible_length(text: str) -> int:
    """Return the length of text, not counting its colours."""
    if "\x1b" in text:
        return len(printable(text))
    return len(text)


def status_word(result: Result) -> str:
    """Return the word that shows how a run ended, in capitals if the run needs attention."""
    if result.flaky:
        return "flaky"
    if result.status == "failed":
        return "allowed" if result.allowed else "FAILED"
    if result.status == "error":
        return "ERROR"
    return result.status
