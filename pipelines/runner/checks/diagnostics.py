"""Messages in the form that compilers use, and that analysers have copied."""

import posixpath
import re
from collections.abc import Collection, Iterator

import msgspec

from pipelines.errors import RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import printable

COMPILER = "compiler"

_MOST = 50_000
_LONGEST_LINE = 1200
_FORMS = [
    re.compile(rf"(?P<path>\S[^:]*){rest}")
    for rest in (
        r":(?P<line>\d+):(?:\d+:)? (?:warning|error): (?P<text>.+) \[(?P<rule>[^\] ]+)\]",
        r":(?P<line>\d+):\d+: warning: (?P<text>.+)(?P<rule>)",  # no option turns it off
        r"\((?P<line>\d+)\): warning (?P<rule>#\d+)-D: (?P<text>.+)",  # nvcc's
    )
]


class Message(msgspec.Struct, frozen=True):
    """One warning or error, with the line after it, in which a compiler repeats the source."""

    path: str
    line: int
    rule: str
    text: str
    echo: str = ""

    @property
    def is_compilers(self) -> bool:
        return self.rule.startswith(("-W", "#")) or not self.rule


class Diagnostics:
    """A log watcher that keeps each warning, and each error that names its rule."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int, str, str], Message] = {}
        self._last: Message | None = None

    def __call__(self, lines: bytes) -> None:
        if not (self._last or b"warning" in lines or b"error: " in lines):
            return
        for line in lines.splitlines():
            text = printable(line[:_LONGEST_LINE] + line[_LONGEST_LINE:][-200:])
            message = _message_in(text)
            self._keep_last("" if message else re.sub(r"^ *\d+ \|", "", text).strip())
            self._last = message

    def messages(self) -> list[Message]:
        self._keep_last("")
        if len(self._seen) > _MOST:
            fix = "Turn off the noisiest of their rules."
            raise RunFailure(f"there are more than {_MOST:,} warnings", fix, category="test")
        return list(self._seen.values())

    def warnings(self, places: SourceLocator, folders: Collection[str]) -> Iterator[Finding | str]:
        """Yield the compiler's, or for one in no source its path. It was called in `folders`."""
        for each in (each for each in self.messages() if each.is_compilers):
            # Each compiler names a warning alike, made an error or not.
            rule = re.sub(r"^-Werror(=|,-W)", "-W", each.rule).removesuffix("=") or "warning"
            paths = _sources_of(each, places, folders)
            yield from (places.finding(COMPILER, rule, p, each.line, each.text) for p in paths)
            if not paths:
                yield each.path

    def _keep_last(self, echo: str) -> None:
        if (last := self._last) and len(self._seen) <= _MOST:
            key = last.path, last.line, last.rule, echo
            self._seen.setdefault(key, msgspec.structs.replace(last, echo=echo))
        self._last = None


def _message_in(text: str) -> Message | None:
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    return found and Message(found["path"], int(found["line"]), found["rule"], found["text"][:300])


def _sources_of(message: Message, places: SourceLocator, folders: Collection[str]) -> list[str]:
    """Find the file. Of several that a relative path may mean, take those that have the line."""
    if len(places.namesakes(message.path)) < 2 or message.path.startswith("/"):
        return [message.path] if places.source(message.path) else []
    paths = (posixpath.join(folder, message.path) for folder in folders)
    own = {name: path for path in paths if (name := places.source(path))}
    fitting = (name for name in own if places.text_at(name, message.line) == message.echo)
    return [own[name] for name in list(fitting) or own]
