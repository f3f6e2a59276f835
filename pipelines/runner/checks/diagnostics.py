"""Reads the warnings of compilers and linkers, and the messages of analysers in the same form."""

import posixpath
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pipelines.errors import RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import printable

COMPILER = "compiler"
"""The tool that the findings of the compiler are filed under."""

_LINKER_RULE = "linker"
_MOST_MESSAGES = 50_000
_MOST_CALLERS = 100
_LONGEST_TEXT = 300
# A very long line keeps its start, which has the path, and its end, which has the rule.
_KEPT_LINE_START = 1200
_KEPT_LINE_END = 200

_PATH = r"(?P<path>\S[^:]*)"
# Every form has the same named groups, so that one reader serves all. One that it lacks is empty.
_MESSAGE_FORMS = (
    # "a.c:3:7: warning: unused variable 'x' [-Wunused-variable]"
    re.compile(
        _PATH + r":(?P<line>\d+):(?:\d+:)? (?:warning|error): (?P<text>.+) \[(?P<rule>[^\] ]+)\]"
    ),
    # 'a.c:3:9: warning: "X" redefined', which no option turns off
    re.compile(_PATH + r":(?P<line>\d+):\d+: warning: (?P<text>.+)(?P<rule>)"),
    # The same before gcc 13, with no column
    re.compile(_PATH + r':(?P<line>\d+): warning: (?P<text>"\w+" redefined)(?P<rule>)'),
    # 'a.cu(3): warning #177-D: variable "x" was declared but never referenced', from nvcc
    re.compile(_PATH + r"\((?P<line>\d+)\): warning (?P<rule>#\d+)-D: (?P<text>.+)"),
)
# "/usr/bin/ld: ", "ld.lld: " or "mold: "
_LINKER = r"(?:\S*[/-])?(?:ld(?:\.\w+)?|mold): "
_SOURCE_PATH = r"(?P<path>[^\s:][^:]*\.(?:c|cc|cpp|cxx|c\+\+|C|cu|h|hh|hpp|hxx|cuh))"
_LINKER_FORMS = (
    # "main.c:3: warning: the use of `mktemp' is dangerous", or "main.c:(.text+0x1c): warning: …"
    re.compile(
        rf"(?:{_LINKER})?{_SOURCE_PATH}(?::(?P<line>\d+))?:(?:\(\S+\):)? warning: (?P<text>.+)"
    ),
    # "/usr/bin/ld: warning: app has a LOAD segment with RWX permissions"
    re.compile(rf"{_LINKER}(?:\S+: )?warning: (?P<text>.+)(?P<path>)(?P<line>)"),
)
# The name of a compiler's temporary file differs each time: /tmp/ccX3fa9z.o, /tmp/main-1b2c3d.o
_TEMPORARY_OBJECT = re.compile(r"/tmp/\S+\.o\b")

# gcc says before a warning how it came to the code: "    inlined from 'set' at lib.c:4:27:", or
# "a.cc:5:3:   required from here". The innermost comes first.
_INLINED_FROM = re.compile(r" +inlined from .* at (?P<path>[^:]+):(?P<line>\d+)(?::\d+)?[,:]")
_REQUIRED_FROM = re.compile(_PATH + r":(?P<line>\d+):\d+: +(?:recursively )?required .*")
# "a.c:5:3: note: in expansion of macro 'MAX'", or clang's "note: in instantiation of …"
_CALLER_AFTER = re.compile(
    _PATH + r":(?P<line>\d+):\d+: note: in (?:expansion|instantiation|call to|implicit) .*"
)
_WORDS_OF_INTEREST = (b"warning", b"error: ", b"inlined from", b"required ", b"note: in ")
# "    3 |", before the line of source that a compiler repeats
_LINE_NUMBER_MARGIN = re.compile(r"^ *\d+ \|")
# "-Werror=" in gcc's "-Werror=shadow", or "-Werror,-W" in clang's "-Werror,-Wshadow"
_WERROR_PREFIX = re.compile(r"^-Werror(=|,-W)")


class Place(NamedTuple):
    """A line of a file, by the path that a tool printed."""

    path: str
    line: int


class Message(msgspec.Struct, frozen=True):
    """One warning or error of a compiler or an analyser."""

    path: str
    line: int
    rule: str
    text: str
    echo: str = ""
    """The next line of the log, in which a compiler repeats the source."""
    callers: tuple[Place, ...] = ()
    """Where the code was inlined, instantiated or expanded, from the innermost outwards."""

    @property
    def is_compilers(self) -> bool:
        """Whether the compiler or the linker gave the message, and not an analyser."""
        return self.rule.startswith(("-W", "#")) or self.rule in ("", _LINKER_RULE)


class Diagnostics:
    """A log watcher that keeps each warning, and each error that names its rule."""

    def __init__(self) -> None:
        self._messages: dict[object, Message] = {}
        self._current: Message | None = None
        """The last message, to which later lines may still add."""
        self._awaits_echo = False
        self._callers_of_next: list[Place] = []

    def __call__(self, lines: bytes) -> None:
        if not (self._awaits_echo or any(word in lines for word in _WORDS_OF_INTEREST)):
            return
        for line in lines.splitlines():
            shortened = line[:_KEPT_LINE_START] + line[_KEPT_LINE_START:][-_KEPT_LINE_END:]
            self._read_line(printable(shortened))

    def messages(self) -> list[Message]:
        """List the distinct messages so far, or raise RunFailure if there are too many."""
        self._keep_current()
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
            own_places = _own_places(message, places, folders)
            for path, line in own_places:
                yield places.finding(COMPILER, rule, path, line, message.text)
            if not message.path:  # the linker may name no file, but the link is the project's
                yield places.finding(COMPILER, rule, "", 0, message.text)
            elif not own_places:
                yield message.path

    def _read_line(self, line: str) -> None:
        message = _parse_message(line)
        if message:
            self._keep_current()
            self._current = replace(message, callers=tuple(self._callers_of_next[:_MOST_CALLERS]))
            self._callers_of_next = []
        elif before := _INLINED_FROM.fullmatch(line) or _REQUIRED_FROM.fullmatch(line):
            self._callers_of_next.append(Place(before["path"], int(before["line"])))
        elif self._current and (after := _CALLER_AFTER.fullmatch(line)):
            callers = (*self._current.callers, Place(after["path"], int(after["line"])))
            self._current = replace(self._current, callers=callers[:_MOST_CALLERS])
        elif self._current and self._awaits_echo:
            self._current = replace(self._current, echo=_LINE_NUMBER_MARGIN.sub("", line).strip())
        self._awaits_echo = message is not None

    def _keep_current(self) -> None:
        message = self._current
        self._current = None
        if message and len(self._messages) <= _MOST_MESSAGES:
            # A header's warning is repeated for each file that includes it.
            sameness = replace(message, text="") if message.line else replace(message, echo="")
            self._messages.setdefault(sameness, message)


def _parse_message(line: str) -> Message | None:
    """Read a line of output as a compiler's or a linker's diagnostic, if it is one."""
    for form in _MESSAGE_FORMS:
        match = form.fullmatch(line)
        if match:
            text = match["text"][:_LONGEST_TEXT]
            return Message(match["path"], int(match["line"]), match["rule"], text)
    for form in _LINKER_FORMS:
        match = form.fullmatch(line)
        if match:
            text = _TEMPORARY_OBJECT.sub("an object", match["text"])[:_LONGEST_TEXT]
            return Message(match["path"], int(match["line"] or 0), _LINKER_RULE, text)
    return None


def _own_places(message: Message, places: SourceLocator, folders: Collection[str]) -> list[Place]:
    """Find the line of the project that a message is about: its own, or else its first caller's."""
    for place in (Place(message.path, message.line), *message.callers):
        paths = _source_paths(place, message.echo, places, folders)
        if paths:
            return [Place(path, place.line) for path in paths]
    return []


def _source_paths(
    place: Place, echo: str, places: SourceLocator, folders: Collection[str]
) -> list[str]:
    """Find the source that a printed path means.

    A relative path may mean a file in any of `folders`. Then take the files whose line is the one
    that the compiler repeated, `echo`, or else all of them.
    """
    is_ambiguous = not place.path.startswith("/") and len(places.namesakes(place.path)) > 1
    if not is_ambiguous:
        return [place.path] if places.source(place.path) else []

    path_by_source = {}
    for folder in folders:
        path = posixpath.join(folder, place.path)
        source = places.source(path)
        if source:
            path_by_source[source] = path
    with_the_line = []
    for source, path in path_by_source.items():
        if places.text_at(source, place.line) == echo:
            with_the_line.append(path)
    return with_the_line or list(path_by_source.values())
