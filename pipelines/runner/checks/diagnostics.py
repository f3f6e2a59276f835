"""Reads warnings and errors in the form that compilers use, and that analysers have copied."""

import posixpath
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec

from pipelines.errors import RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import printable

COMPILER = "compiler"
"""The tool that the findings of the compiler are filed under."""

_MOST_MESSAGES = 50_000
_LONGEST_TEXT = 300
# A very long line keeps its start, which has the path, and its end, which has the rule.
_KEPT_LINE_START = 1200
_KEPT_LINE_END = 200

_PATH = r"(?P<path>\S[^:]*)"
_MESSAGE_FORMS = (
    # "a.c:3:7: warning: unused variable 'x' [-Wunused-variable]"
    re.compile(
        _PATH + r":(?P<line>\d+):(?:\d+:)? (?:warning|error): (?P<text>.+) \[(?P<rule>[^\] ]+)\]"
    ),
    # 'a.c:3:9: warning: "X" redefined', which no option turns off
    re.compile(_PATH + r":(?P<line>\d+):\d+: warning: (?P<text>.+)(?P<rule>)"),
    # 'a.cu(3): warning #177-D: variable "x" was declared but never referenced', from nvcc
    re.compile(_PATH + r"\((?P<line>\d+)\): warning (?P<rule>#\d+)-D: (?P<text>.+)"),
)
# "    3 |", before the line of source that a compiler repeats
_LINE_NUMBER_MARGIN = re.compile(r"^ *\d+ \|")
# "-Werror=" in gcc's "-Werror=shadow", or "-Werror,-W" in clang's "-Werror,-Wshadow"
_WERROR_PREFIX = re.compile(r"^-Werror(=|,-W)")


class Message(msgspec.Struct, frozen=True):
    """One warning or error of a compiler or an analyser."""

    path: str
    line: int
    rule: str
    text: str
    echo: str = ""
    """The next line of the log, in which a compiler repeats the source."""

    @property
    def is_compilers(self) -> bool:
        """Whether the compiler gave the message, and not an analyser."""
        return self.rule.startswith(("-W", "#")) or not self.rule


class _MessageKey(NamedTuple):
    """What two messages share if one only repeats the other, as for a header's warning."""

    path: str
    line: int
    rule: str
    echo: str


class Diagnostics:
    """A log watcher that keeps each warning, and each error that names its rule."""

    def __init__(self) -> None:
        self._messages: dict[_MessageKey, Message] = {}
        self._pending: Message | None = None
        """The message on the last line, whose echo is still to come."""

    def __call__(self, lines: bytes) -> None:
        if not (self._pending or b"warning" in lines or b"error: " in lines):
            return
        for line in lines.splitlines():
            text = printable(line[:_KEPT_LINE_START] + line[_KEPT_LINE_START:][-_KEPT_LINE_END:])
            message = _parse_message(text)
            echo = "" if message else _LINE_NUMBER_MARGIN.sub("", text).strip()
            self._keep_pending(echo)
            self._pending = message

    def messages(self) -> list[Message]:
        """List the distinct messages so far, or raise RunFailure if there are too many."""
        self._keep_pending(echo="")
        if len(self._messages) > _MOST_MESSAGES:
            cause = f"there are more than {_MOST_MESSAGES:,} warnings"
            raise RunFailure(cause, "Turn off the noisiest of their rules.", category="test")
        return list(self._messages.values())

    def warnings(self, places: SourceLocator, folders: Collection[str]) -> Iterator[Finding | str]:
        """Yield a finding for each warning of the compiler, which was called in `folders`.

        For a warning that is in no source of the project, yield the path instead.
        """
        for message in self.messages():
            if not message.is_compilers:
                continue
            # A warning has one name, whichever compiler gave it and whether or not as an error.
            rule = _WERROR_PREFIX.sub("-W", message.rule).removesuffix("=") or "warning"
            paths = _source_paths(message, places, folders)
            for path in paths:
                yield places.finding(COMPILER, rule, path, message.line, message.text)
            if not paths:
                yield message.path

    def _keep_pending(self, echo: str) -> None:
        message = self._pending
        self._pending = None
        if message and len(self._messages) <= _MOST_MESSAGES:
            key = _MessageKey(message.path, message.line, message.rule, echo)
            self._messages.setdefault(key, msgspec.structs.replace(message, echo=echo))


def _parse_message(line: str) -> Message | None:
    for form in _MESSAGE_FORMS:
        match = form.fullmatch(line)
        if match:
            text = match["text"][:_LONGEST_TEXT]
            return Message(match["path"], int(match["line"]), match["rule"], text)
    return None


def _source_paths(message: Message, places: SourceLocator, folders: Collection[str]) -> list[str]:
    """Find the source that a message is about.

    A relative path may mean a file in any of `folders`. Then take the files whose line is the one
    that the compiler repeated, or else all of them.
    """
    is_ambiguous = not message.path.startswith("/") and len(places.namesakes(message.path)) > 1
    if not is_ambiguous:
        return [message.path] if places.source(message.path) else []

    path_by_source = {}
    for folder in folders:
        path = posixpath.join(folder, message.path)
        source = places.source(path)
        if source:
            path_by_source[source] = path
    with_the_line = []
    for source, path in path_by_source.items():
        if places.text_at(source, message.line) == message.echo:
            with_the_line.append(path)
    return with_the_line or list(path_by_source.values())
