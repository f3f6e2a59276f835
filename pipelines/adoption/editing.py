"""Edits a matrix.yaml, keeping its comments and its layout."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from pipelines.config.merge import plain
from pipelines.config.scalars import split_words
from pipelines.support.text import decode_text, printable

# A line width so large that ruamel.yaml folds none of the user's lines.
_NO_FOLDING = 10_000


class Edit(NamedTuple):
    """One change to matrix.yaml: a value to set at a path of keys, or to add to the list there."""

    path: tuple[str, ...]
    value: str | bool
    comment: str
    """The reason for the change, which is written beside the value."""
    adds: bool = False
    """Whether the value is added to a list, and replaces nothing."""
    removes: bool = False
    """Whether the value is taken out of each list that has the last key, wherever that stands."""

    def __str__(self) -> str:
        key = ".".join(self.path)
        if isinstance(self.value, bool):
            value = str(self.value).lower()
        elif self.value:
            value = self.value
        else:
            value = '""'
        if self.adds:
            return f"added {value} to {key}"
        if self.removes:
            return f"removed {value} from {self.path[-1]}"
        return f"set {key} to {value}"


def edited(data: bytes, edits: Iterable[Edit]) -> bytes:
    """Return the contents of a matrix.yaml after some edits, in UTF-8 and with the same line ends.

    A new key or item goes first in its parent, where no comment of the user's can be in its way.
    """
    text = decode_text(data)
    line_end = "\r\n" if "\r\n" in text else "\n"
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = _NO_FOLDING
    yaml.indent(mapping=2, sequence=4, offset=2)
    root = yaml.load(text.replace("\r\n", "\n"))
    for edit in edits:
        _apply(root, edit)
    output = io.StringIO()
    yaml.dump(root, output)
    return output.getvalue().replace("\n", line_end).encode()


def _apply(root: Any, edit: Edit) -> None:
    *parent_keys, key = edit.path
    value = plain(edit.value)  # A name from the catalogue is of a class that YAML cannot write.
    if edit.removes:
        _remove_everywhere(root, key, value)
        return
    root.fa.set_block_style()
    parent = root
    for parent_key in parent_keys:
        parent = _ensure_child(parent, parent_key, CommentedMap)
    if edit.adds:
        items = _ensure_child(parent, key, CommentedSeq)
        items.insert(0, value)
        _set_comment(items, 0, edit.comment)
    else:
        _set_key(parent, key, value)
        _set_comment(parent, key, edit.comment)


def _remove_everywhere(node: Any, key: str, value: object) -> None:
    if isinstance(node, CommentedMap):
        items = node.get(key)
        if isinstance(items, CommentedSeq) and value in items:
            del items[items.index(value)]
            if not items:
                del node[key]
        for child in node.values():
            _remove_everywhere(child, key, value)
    elif isinstance(node, CommentedSeq):
        for child in node:
            _remove_everywhere(child, key, value)


def _ensure_child(parent: Any, key: str, child_type: Any) -> Any:
    """Return the map or the list at a key, in block style so that its lines can have comments.

    A missing value becomes an empty `child_type`. A short form is expanded: `packages: a b` to a
    list, and `jobs: [unit]` to a map. A map always stays a map.
    """
    current = parent.get(key)
    if not isinstance(current, CommentedMap | child_type):
        items = current or ()
        if isinstance(current, str | float):
            items = split_words(str(current))
        if child_type is CommentedSeq:
            _set_key(parent, key, CommentedSeq(items))
        else:
            _set_key(parent, key, CommentedMap(dict.fromkeys(items)))
    parent[key].fa.set_block_style()
    return parent[key]


def _set_key(mapping: Any, key: str, value: Any) -> None:
    """Set a key in place. A new key goes first, or second in a map that has `version`."""
    if key in mapping:
        mapping[key] = value
    else:
        position = 1 if "version" in mapping else 0
        mapping.insert(position, key, value)


def _set_comment(node: Any, key_or_index: str | int, comment: str) -> None:
    """Replace the comment at the end of an entry's line."""
    # ruamel.yaml keeps the comments and blank lines below that line in the same token.
    lines_below = ""
    for token in node.ca.items.pop(key_or_index, ()):
        if hasattr(token, "value"):
            _old_comment, _, rest = token.value.partition("\n")
            lines_below += rest
    node.yaml_add_eol_comment(f"{printable(comment)}\n{lines_below}", key_or_index, column=0)
