"""Reads the enums and the variables of some headers from `readelf --debug-dump=info`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

# " <2><2d>: Abbrev Number: 3 (DW_TAG_enumerator)"
_ENTRY = re.compile(
    r" *<(?P<depth>\d+)><(?P<offset>\w+)>: Abbrev Number: \d+ \(DW_TAG_(?P<tag>\w+)"
)
# "    <2e>   DW_AT_name        : (strp) (offset: 0x1f): RED", or "…: (data1) 2"
_ATTRIBUTE = re.compile(r" *<\w+> +DW_AT_(?P<name>\w+) *: (?:\(\w+\) )?(?:\(.*?\): )?(?P<value>.*)")
# "-1" or "0x80000000"
_INTEGER = re.compile(r"-?\d+|0x[0-9a-f]+")
# "2d" in "<0x2d>, color"
_REFERENCE = re.compile(r"<0x(\w+)>")
_SCOPE_TAGS = ("namespace", "structure_type", "class_type", "union_type")


@dataclass
class Enum:
    """An enum, with its enumerators in the order in which they are written."""

    scope: str
    """What C++ puts before the enumerators' names, such as "net::"."""
    names: list[str] = field(default_factory=list)
    """Its own name, if it has one, and those of its typedefs."""
    values: dict[str, int] = field(default_factory=dict)


@dataclass
class HeaderDeclarations:
    """What some headers declare outside functions."""

    enums: list[Enum] = field(default_factory=list)
    variables: dict[str, int | None] = field(default_factory=dict)
    """By qualified name, with the value where the debug information has it as an integer."""


@dataclass
class _Entry:
    """One entry of the debug information: a type, a variable, an enumerator…"""

    tag: str
    offset: str
    parents: list["_Entry"]
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    @property
    def scope(self) -> str:
        """The namespaces and classes around the entry, such as "net::Socket::"."""
        named = [parent for parent in self.parents if parent.tag in _SCOPE_TAGS and parent.name]
        return "".join(f"{parent.name}::" for parent in named)

    @property
    def integer(self) -> int | None:
        """The entry's constant value, if that is an integer."""
        value = self.attributes.get("const_value", "")
        return int(value, 0) if _INTEGER.fullmatch(value) else None


def read_declarations(dump: str) -> HeaderDeclarations:
    """Read what readelf printed of one object file."""
    declarations = HeaderDeclarations()
    enum_at: dict[str, Enum] = {}
    typedefs = []
    for entry in _entries(dump):
        if any(parent.tag == "subprogram" for parent in entry.parents):
            continue
        if entry.tag == "enumeration_type":
            enum_at[entry.offset] = _new_enum(entry)
        elif entry.tag == "enumerator" and entry.integer is not None:
            enum_at[entry.parents[-1].offset].values[entry.name] = entry.integer
        elif entry.tag == "typedef":
            typedefs.append(entry)
        elif _is_defined_variable(entry):
            declarations.variables[entry.scope + entry.name] = entry.integer

    for typedef in typedefs:
        target = _REFERENCE.match(typedef.attributes.get("type", ""))
        if target and target[1] in enum_at:
            enum_at[target[1]].names.append(typedef.name)
    declarations.enums = [enum for enum in enum_at.values() if enum.values]
    return declarations


def _new_enum(entry: _Entry) -> Enum:
    scope = entry.scope
    if "enum_class" in entry.attributes:
        scope += f"{entry.name}::"
    return Enum(scope, names=[entry.name] if entry.name else [])


def _is_defined_variable(entry: _Entry) -> bool:
    """Say whether the headers give a variable its value. An `extern` one is the library's."""
    if not entry.name or entry.tag not in ("variable", "member"):
        return False
    if "const_value" in entry.attributes or "const_expr" in entry.attributes:
        return True
    return entry.tag == "variable" and "declaration" not in entry.attributes


def _entries(dump: str) -> Iterator[_Entry]:
    """Yield each entry once its attributes have been read."""
    stack: list[_Entry] = []
    for line in dump.splitlines():
        attribute = _ATTRIBUTE.match(line)
        if attribute and stack:
            stack[-1].attributes[attribute["name"]] = attribute["value"].strip()
            continue
        start = _ENTRY.match(line)
        if start:
            yield from stack[-1:]
            parents = stack[: int(start["depth"])]
            stack = [*parents, _Entry(start["tag"], start["offset"], parents)]
    yield from stack[-1:]
