"""Turns a YAML tree into the typed model, collecting every mistake on the way.

msgspec describes the model and checks its numbers. It stops at the first mistake and knows no
positions, so this module walks the maps and lists itself.
"""

import functools
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from pipelines.config.document import Items, Map, Node, Null, as_list
from pipelines.config.problems import Problems, Text
from pipelines.config.scalars import Parsed, Split, parse_boolean, split_words
from pipelines.support.text import suggest

T = TypeVar("T", bound=msgspec.Struct)

# Stands for a value whose mistake has been reported. None cannot, since it is a valid value.
_INVALID: Any = object()
_BOOLEAN = Parsed("switch", parse_boolean)


class Named:
    """Annotates a map that may also be written as a list of its keys."""


class MayBeEmpty:
    """Annotates a string that may be left blank after the colon, which gives the empty string."""


def decode(node: Node, model: type[T], problems: Problems) -> T:
    """Turn a YAML tree into an instance of `model`.

    An invalid value is reported to `problems` and left out, so that later checks can still run.
    Raises ConfigError only if no instance can be made at all.
    """
    if isinstance(node, Map):
        node = _without_extension_keys(node)
    value: T = _Decoder(problems).decode(node, model, "the file")
    if value is _INVALID:
        problems.raise_any()
    return value


def split_annotation(annotation: Any) -> tuple[Any, list[Any]]:
    """Split `Annotated[X, a, b]` into X and the markers [a, b]. A plain type has no markers."""
    if get_origin(annotation) is Annotated:
        base_type, *markers = get_args(annotation)
        return base_type, markers
    return annotation, []


def unwrap_optional(optional_type: Any) -> Any:
    """Return the X of `X | None`."""
    (inner_type,) = [option for option in get_args(optional_type) if option is not NoneType]
    return inner_type


def _without_extension_keys(root: Map) -> Map:
    """Drop the top-level `x-` keys, under which users keep their YAML anchors."""
    entries = {key: value for key, value in root.entries.items() if not key.startswith("x-")}
    return Map(root.at, entries)


@functools.cache
def _fields_by_key(model: type[msgspec.Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(model)}


def _is_string_or_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, str | msgspec.Struct)


class _Decoder:
    """Walks a YAML tree and a type side by side.

    A method that decodes a node returns its value, or reports a mistake and returns `_INVALID`.
    Its `label` is what a message calls the node, such as `"timeout"` or `the file`.
    """

    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def decode(self, node: Node, annotation: Any, label: str) -> Any:
        base_type, markers = split_annotation(annotation)
        for marker in markers:
            if isinstance(marker, Parsed):
                return self._parsed(node, marker, label)

        origin = get_origin(base_type)
        if origin in (Union, UnionType):
            return self._optional(node, unwrap_optional(base_type), label)
        if origin is tuple:
            item_type = get_args(base_type)[0]
            return self._list(node, item_type, label, split=Split in markers)
        if origin is dict:
            if Named in markers:
                node = self._names_as_map(node)
            return self._map(node, base_type, label)
        if origin is Literal:
            return self._choice(node, get_args(base_type), label)
        if issubclass(base_type, msgspec.Struct):
            return self._struct(node, base_type, label)
        if base_type is bool:
            return self._parsed(node, _BOOLEAN, label)
        if base_type is int:
            return self._integer(node, annotation, label)
        if isinstance(node, Null) and MayBeEmpty in markers:
            return Text.placed(node.spelling, node.at)
        return self._text(node, label)

    def _reject(self, where: object, message: str, fix: str) -> Any:
        self._problems.add(where, message, fix)
        return _INVALID

    def _optional(self, node: Node, inner_type: Any, label: str) -> Any:
        """Decode an optional key. `null` unsets a string or a struct, but is an empty list."""
        is_explicit_null = isinstance(node, Null) and node.spelling
        if is_explicit_null and _is_string_or_struct(inner_type):
            return None
        return self.decode(node, inner_type, label)

    def _text(self, node: Node, label: str) -> Any:
        """Decode a string. Where one is required, `null` and `~` are strings like any other."""
        if isinstance(node, Null):
            if node.spelling:
                return Text.placed(node.spelling, node.at)
            return self._reject(node, f"{label} has no value", "Give it one, or remove it.")
        if isinstance(node, Map):
            fix = 'Put quotes around a value that holds ": " or starts with "{".'
            return self._reject(node, f"{label} takes text, not a map", fix)
        if isinstance(node, Items):
            fix = "Remove the brackets. For several lines, start a block with |."
            return self._reject(node, f"{label} takes one value, not a list", fix)
        if "\0" in node:
            return self._reject(node, f"{label} holds a NUL character", "Remove it.")
        return node

    def _parsed(self, node: Node, parser: Parsed, label: str) -> Any:
        text = self._text(node, label)
        if text is _INVALID:
            return _INVALID
        try:
            return parser.parse(text)
        except ValueError as error:
            return self._reject(text, f'invalid {parser.noun} "{text}" for {label}', str(error))

    def _integer(self, node: Node, annotation: Any, label: str) -> Any:
        """Decode a whole number, within the bounds that its annotation gives to msgspec."""
        text = self._text(node, label)
        if text is _INVALID:
            return _INVALID
        without_leading_zeros = str(text).lstrip("0") or "0"
        try:
            return msgspec.convert(without_leading_zeros, annotation, strict=False)
        except msgspec.ValidationError as error:
            fix = str(error).replace("`int`", "a whole number").removesuffix(", got `str`")
            return self._reject(text, f'invalid number "{text}" for {label}', f"{fix}.")

    def _choice(self, node: Node, choices: tuple[str, ...], label: str) -> Any:
        text = self._text(node, label)
        if text is _INVALID:
            return _INVALID
        if text.lower() in choices:
            return Text.placed(text.lower(), text.at)
        return self._reject(text, f'unknown value "{text}" for {label}', suggest(text, choices))

    def _list(self, node: Node, item_type: Any, label: str, *, split: bool) -> Any:
        """Decode a list into a tuple of its valid items.

        A single value is a list of one. With `split`, a single string is split into shell words.
        """
        items: list[Node] = []
        if isinstance(node, Items):
            # A list inside a list is an alias to a list, meant to be spliced in.
            for item in node.items:
                items.extend(as_list(item))
        elif isinstance(node, Text) and split:
            try:
                items = [Text.placed(word, node.at) for word in split_words(node)]
            except ValueError as error:
                return self._reject(node, f"cannot split {label}: {error}", "Write it as a list.")
        elif not isinstance(node, Null):
            items = [node]
        values = [self.decode(item, item_type, label) for item in items]
        return tuple(value for value in values if value is not _INVALID)

    def _names_as_map(self, node: Node) -> Node:
        """Rewrite a list such as `[a, {b: settings}]` as the map `{a: null, b: settings}`."""
        if isinstance(node, Map | Null):
            return node
        entries: dict[Text, Node] = {}
        for item in as_list(node):
            for name, value in self._entries_of_list_item(item).items():
                if name in entries:
                    self._problems.add(name, f'"{name}" is listed twice', "Remove one.")
                entries[name] = value
        assert node.at is not None
        return Map(node.at, entries)

    def _entries_of_list_item(self, item: Node) -> dict[Text, Node]:
        if isinstance(item, Map):
            return item.entries
        name = self._text(item, "an item")
        if name is _INVALID:
            return {}
        return {name: Null(name.at)}

    def _entries(self, node: Node, label: str) -> dict[Text, Node] | None:
        """Return a map's entries. If the node is not a map, report that and return None."""
        if isinstance(node, Map):
            return node.entries
        if isinstance(node, Null):
            return {}
        actual = "a list" if isinstance(node, Items) else "text"
        fix = 'Write it as "name: value", with a space after the colon.'
        self._problems.add(node, f"{label} takes a map, not {actual}", fix)
        return None

    def _map(self, node: Node, dict_type: Any, label: str) -> Any:
        entries = self._entries(node, label)
        if entries is None:
            return _INVALID
        key_type, value_type = get_args(dict_type)
        decoded = {}
        for key_node, value_node in entries.items():
            key = self.decode(key_node, key_type, label)
            value = self.decode(value_node, value_type, f'"{key_node}"')
            if key is not _INVALID and value is not _INVALID:
                decoded[key] = value
        return decoded

    def _struct(self, node: Node, model: type[msgspec.Struct], label: str) -> Any:
        entries = self._entries(node, label)
        if entries is None:
            return _INVALID
        fields = _fields_by_key(model)
        arguments = {}
        for key, value_node in entries.items():
            if key not in fields:
                self._problems.add(key, f'unknown key "{key}" in {label}', suggest(key, fields))
                continue
            field = fields[key]
            value = self.decode(value_node, field.type, f'"{key}"')
            if value is not _INVALID:
                arguments[field.name] = value

        required_keys = [key for key, field in fields.items() if field.required]
        missing_keys = [key for key in required_keys if fields[key].name not in arguments]
        if not missing_keys:
            return model(**arguments)
        for missing in sorted(missing_keys):
            if missing not in entries:  # Otherwise its invalid value has been reported.
                self._problems.add(node, f'{label} needs "{missing}"', f"Add {missing}: … here.")
        return _INVALID
