"""Changes to a matrix.yaml that keep its comments and its layout."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from pipelines.config.merge import plain
from pipelines.config.scalars import split_words
from pipelines.support.text import decode_text, printable


class Edit(NamedTuple):
    """A value to set at a path of keys, or to add to the list there."""

    path: tuple[str, ...]
    value: str | bool
    comment: str
    adds: bool = False

    def __str__(self) -> str:
        key = ".".join(self.path)
        value = str(self.value).lower() if isinstance(self.value, bool) else self.value or '""'
        return f"added {value} to {key}" if self.adds else f"set {key} to {value}"


def edited(data: bytes, edits: Iterable[Edit]) -> bytes:
    """Apply edits. What is new goes first, where no comment of the user's can be in its way."""
    text = decode_text(data)
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    root = yaml.load(text.replace("\r\n", "\n"))
    for edit in edits:
        _apply(root, edit)
    written = io.StringIO()
    yaml.dump(root, written)
    return written.getvalue().replace("\n", "\r\n" if "\r\n" in text else "\n").encode()


def _apply(node: Any, edit: Edit) -> None:
    *parents, key = edit.path
    value = plain(edit.value)  # a name from the catalogue is of a class that YAML cannot write
    node.fa.set_block_style()
    for name in parents:
        node = _child(node, name, CommentedMap)
    if edit.adds:
        node = _child(node, key, CommentedSeq)
        node.insert(0, value)
    else:
        _set(node, key, value)
    place = 0 if edit.adds else key
    # What follows a comment's own line is attached to it too.
    tokens = [token for token in node.ca.items.pop(place, ()) if hasattr(token, "value")]
    rest = "".join(token.value.partition("\n")[2] for token in tokens)
    node.yaml_add_eol_comment(f"{printable(edit.comment)}\n{rest}", place, column=0)


def _child(node: Any, key: str, kind: Any) -> Any:
    """Return the map or the list at a key, made from what is there, in block style."""
    old = node.get(key)
    if not isinstance(old, CommentedMap | kind):
        items = split_words(str(old)) if isinstance(old, str | float) else old or ()
        _set(node, key, kind(items if kind is CommentedSeq else dict.fromkeys(items)))
    node[key].fa.set_block_style()
    return node[key]


def _set(node: Any, key: str, value: Any) -> None:
    if key in node:
        node[key] = value
    else:
        node.insert(1 if "version" in node else 0, key, value)
