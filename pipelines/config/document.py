"""Parses YAML into a tree of strings, lists and maps that keep their positions.

The tree is built from the parser's events. That keeps `12.10` and `on` as typed, finds repeated
keys, and bounds nesting and alias expansion before they cost anything.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from pipelines.config.problems import Position, Problems, Text
from pipelines.support.text import decode_text

MOST_BYTES = 1024 * 1024
MOST_VALUES = 200_000
MOST_DEPTH = 50

# A long string counts as several values, so that aliases cannot multiply it without bound.
_CHARACTERS_PER_VALUE = 100

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")
_STRING_TAG = "tag:yaml.org,2002:str"
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"
_REPLACEMENT_CHARACTER = "\ufffd"

# A line's indentation, or a no-break space after "key:". Web pages and word processors put
# no-break spaces there, where YAML needs plain ones.
_STRUCTURAL_SPACES = re.compile(r"^[ \u00a0]+|(?<=\w:)\u00a0", re.MULTILINE)
# Control characters other than tab and newline, Unicode's line separators, and non-characters.
_NOT_PRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
# A character that YAML reserves, in first or second place: "*.c" or " @name".
_STARTS_WITH_INDICATOR = re.compile(r".?[*!>&@%`]")


@dataclass(slots=True)
class Null:
    """A value that was left empty, or typed as null."""

    at: Position
    spelling: str = ""
    """What was typed, such as `null` or `~`. Empty if nothing was."""


@dataclass(slots=True)
class Items:
    """A YAML list."""

    at: Position
    items: list["Node"]


@dataclass(slots=True)
class Map:
    """A YAML map."""

    at: Position
    entries: dict[Text, "Node"]


Node = Text | Null | Items | Map


def as_list(node: Node) -> list[Node]:
    """Return the items of a YAML list. Any other node is taken as a list of one."""
    if isinstance(node, Items):
        return node.items
    return [node]


def parse(data: bytes, file: str, problems: Problems) -> Node:
    """Parse the contents of a YAML file into a tree. `file` is its name in messages.

    Raises ConfigError for a syntax error or an exceeded limit. Other mistakes go to `problems`.
    """
    if len(data) > MOST_BYTES:
        raise problems.fatal(
            None,
            f"{file} is larger than the limit of {MOST_BYTES // 1024**2} MiB",
            "Describe cells with axes and selectors instead of listing them.",
        )
    text = _normalise(decode_text(data))
    return _TreeBuilder(text, file, problems).build()


def _normalise(text: str) -> str:
    """Undo what editors and pasting do to a file: markers, line endings and no-break spaces."""
    text = text.lstrip(_BYTE_ORDER_MARK).rstrip(_DOS_END_OF_FILE)
    text = re.sub(r"\r\n?", "\n", text)
    return _STRUCTURAL_SPACES.sub(lambda match: " " * len(match[0]), text)


class _Anchor(NamedTuple):
    """A node that `&name` has named."""

    node: Node
    value_count: int
    """How many values each alias to the node adds to the file."""


class _TreeBuilder:
    """Builds the tree of one file from the YAML parser's events."""

    def __init__(self, text: str, file: str, problems: Problems) -> None:
        self._text = text
        self._lines = text.split("\n")
        self._file = file
        self._problems = problems
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0

    def build(self) -> Node:
        """Return the root of the file's only document. Empty documents do not count."""
        self._refuse_control_characters()
        root: Node = Null(self._position(0, 0))
        try:
            for event in self._events:
                if not isinstance(event, yaml.NodeEvent):
                    continue
                node = self._node(event, depth=0)
                if isinstance(root, Null):
                    root = node
                elif not isinstance(node, Null):
                    self._problems.add(node, "a second YAML document", "Remove the --- line.")
        except yaml.MarkedYAMLError as error:
            at = self._position(0, 0)
            if error.problem_mark:
                at = self._position(error.problem_mark.line, error.problem_mark.column)
            message = f"invalid YAML: {error.problem}"
            raise self._problems.fatal(at, message, _syntax_fix(error, at)) from None
        return root

    def _refuse_control_characters(self) -> None:
        match = _NOT_PRINTABLE.search(self._text)
        if match:
            lines_before = self._text[: match.start()].split("\n")
            at = self._position(line=len(lines_before) - 1, column=len(lines_before[-1]))
            raise self._problems.fatal(at, f"control character U+{ord(match[0]):04X}", "Remove it.")

    def _position(self, line: int, column: int, width: int = 1) -> Position:
        """Make a Position from the parser's line and column, which count from 0."""
        source_line = self._lines[line] if line < len(self._lines) else ""
        return Position(self._file, line + 1, column + 1, max(1, width), source_line)

    def _node(self, event: Any, depth: int) -> Node:
        """Build the node that `event` starts, consuming the events of its children."""
        start = event.start_mark
        end = event.end_mark
        width = 1
        if end.line == start.line:
            width = end.column - start.column
        at = self._position(start.line, start.column, width)
        if depth > MOST_DEPTH:
            raise self._problems.fatal(at, f"nested deeper than the limit of {MOST_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), at)

        count_before = self._value_count
        self._count_values(1, at)
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, at)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(at, list(self._children(depth)))
        else:
            node = self._map(at, depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._value_count - count_before)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        """Yield the nodes of the open list or map. A map's keys and values alternate."""
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._node(event, depth + 1)

    def _count_values(self, count: int, at: Position) -> None:
        """Add to the size that the file has with its aliases expanded, and enforce its limit."""
        self._value_count += count
        if self._value_count > MOST_VALUES:
            raise self._problems.fatal(
                at,
                f"with its aliases expanded, the file is past the limit of {MOST_VALUES:,} values",
                "Nest fewer aliases inside each other.",
            )

    def _alias(self, name: str, at: Position) -> Node:
        if name not in self._anchors:
            fix = f'Define &{name} above this line, or quote a pattern: "*{name}".'
            self._problems.add(at, f"unknown alias *{name}", fix)
            return Null(at)
        anchor = self._anchors[name]
        self._count_values(anchor.value_count, at)
        return anchor.node

    def _scalar(self, event: Any, at: Position) -> Node:
        if event.tag and event.tag != _STRING_TAG:
            typed = f"{event.tag} {event.value}".strip()
            self._problems.add(at, 'YAML reads a leading "!" as a tag', f'Quote it: "{typed}".')
            return Null(at)
        # Only values are checked: in a comment, another encoding does no harm.
        if _REPLACEMENT_CHARACTER in event.value:
            self._problems.add(at, "this is not UTF-8", "Save the file as UTF-8.")
        is_unquoted = not event.style and not event.tag
        if is_unquoted and event.value in _NULL_SPELLINGS:
            return Null(at, event.value)
        self._count_values(len(event.value) // _CHARACTERS_PER_VALUE, at)
        return Text.placed(event.value, at)

    def _map(self, at: Position, depth: int) -> Map:
        """Build a map. Its explicit keys win over those that `<<` merges in."""
        explicit: dict[Text, Node] = {}
        merged: dict[Text, Node] = {}
        children = self._children(depth)
        for key in children:
            value = next(children)
            if isinstance(key, Null) and key.spelling:
                key = Text.placed(key.spelling, key.at)
            if not isinstance(key, Text):
                fix = 'Quote a value that starts with "{{".'
                self._problems.add(key, "a key must be plain text", fix)
            elif key == "<<":
                for source in as_list(value):
                    if isinstance(source, Map):
                        merged = source.entries | merged  # The first map to have a key wins.
                    else:
                        self._problems.add(key, '"<<" merges maps only', "Write <<: *anchor.")
            elif key in explicit:
                earlier_key = next(other for other in explicit if other == key)
                fix = f"It is already set at {earlier_key.at}; merge the two."
                self._problems.add(key, f'repeated key "{key}"', fix)
            else:
                explicit[key] = value
        # A plain union would keep the merged key, and so its position, for an explicit value.
        inherited = {key: value for key, value in merged.items() if key not in explicit}
        return Map(at, inherited | explicit)


def _syntax_fix(error: yaml.MarkedYAMLError, at: Position) -> str:
    """Guess the cause of a syntax error from its line, and return advice on fixing it."""
    line = at.source_line
    if "nesting depth" in (error.problem or ""):
        return f"The limit is {MOST_DEPTH} levels."
    if "\t" in line[: at.column + 1]:
        return "Indent with spaces, not tabs."
    if line.startswith("```"):
        return "Remove the lines of backticks; they belong to Markdown."
    if "{{" in line:
        return 'Put quotes around a value that holds "{{ … }}".'
    # The parser may point at the character after the one that is at fault.
    from_previous_character = line[max(0, at.column - 2) :]
    if _STARTS_WITH_INDICATOR.match(from_previous_character) or "tag" in (error.context or ""):
        return "Put quotes around a value that starts with * ! > & @ % or `."
    if error.context and error.context_mark:
        context_line = error.context_mark.line + 1
        if context_line != at.line:
            return f"Check the brackets, quotes and indentation from line {context_line}."
    return 'Check the indentation, and put quotes around a value that holds ": " or brackets.'
