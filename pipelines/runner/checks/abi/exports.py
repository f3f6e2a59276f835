"""What libabigail's abidw says of a library, and the changes to its classes that abidiff misses."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from pipelines.errors import MachineError, RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.cell.protocol import BatchResult

# "@@FOO_1.0" in "foo_open@@FOO_1.0,foo_open64@@FOO_1.0"
_SYMBOL_VERSION = re.compile(r"@[^,]*")
_TYPE_TAGS = ("class-decl", "union-decl", "enum-decl")
# "struct point {", "class EXPORT Socket : public File {", or the end of "typedef struct {…} point;"
_TYPE_DEFINITION = re.compile(
    r"\b(?:struct|class|union|enum)\s+(?:\w+\s+)*?(\w+)(?:\s+final)?\s*(?::[^;{}()]*)?\{"
    r"|\}\s*(\w+)\s*;"
)

Declaration = dict[str, str]
"""The XML attributes that abidw gives a function, variable or class: name, filepath, line…"""


class VirtualFunction(NamedTuple):
    """A virtual function, with its position in the virtual table of its class."""

    declaration: Declaration
    slot: str


@dataclass
class Exports:
    """One library's symbols and classes."""

    soname: str = ""
    symbols: set[str] = field(default_factory=set)
    weak_symbols: set[str] = field(default_factory=set)
    declarations: dict[str, Declaration] = field(default_factory=dict)
    """The declaration of each symbol that has debug information."""
    virtual_functions: dict[str, VirtualFunction] = field(default_factory=dict)
    """By mangled name. Destructors are left out."""
    classes_passed_by_value: list[Declaration] = field(default_factory=list)
    files_of_types: dict[str, set[str]] = field(default_factory=dict)
    """The files that define a struct, a class, a union or an enum, by the type's name."""


def read_exports(abidw: BatchResult, library: str) -> Exports:
    """Read what abidw printed for a library, which must have debug information."""
    try:
        exports = _parse_abidw_xml(abidw.output)
    except ElementTree.ParseError:
        raise MachineError(f"abidw could not read {library}", abidw.text[-500:]) from None
    if not exports.declarations:  # abidiff would compare only names, and say nothing of it
        cause = f"{library} has no debug information, so changes in it would not show"
        raise RunFailure(cause, "Keep the build from stripping it.", category="test")
    return exports


def _parse_abidw_xml(path: Path) -> Exports:
    exports = Exports()
    aliases: dict[str, list[str]] = {}
    class_by_id: dict[str | None, Declaration] = {}
    passed_type_ids: set[str | None] = set()
    for _, element in ElementTree.iterparse(path):
        attributes = dict(element.attrib)
        if element.tag == "elf-symbol" and attributes.get("is-defined") == "yes":
            symbol = attributes["name"]
            exports.symbols.add(symbol)
            if attributes.get("binding") != "global-binding":
                exports.weak_symbols.add(symbol)
            other_names = _SYMBOL_VERSION.sub("", attributes.get("alias", "")).split(",")
            aliases[symbol] = [name for name in other_names if name]
        elif attributes.get("elf-symbol-id"):
            symbol = attributes["elf-symbol-id"].partition("@")[0]
            exports.declarations[symbol] = attributes
            # A function's children are its parameters and what it returns.
            passed_type_ids.update(child.get("type-id") for child in element)
        elif "vtable-offset" in attributes and "destructor" not in attributes:
            declaration = dict(element[0].attrib)
            function = VirtualFunction(declaration, slot=attributes["vtable-offset"])
            exports.virtual_functions[declaration.get("mangled-name", "")] = function
        elif element.tag == "class-decl":
            class_by_id[attributes.get("id")] = attributes
        if element.tag in _TYPE_TAGS and attributes.get("filepath"):
            files = exports.files_of_types.setdefault(attributes.get("name", ""), set())
            files.add(attributes["filepath"])
        exports.soname = attributes.get("soname", exports.soname)
        if element.tag == "abi-instr":  # a translation unit has ended, so free its memory
            element.clear()

    _share_among_aliases(exports.declarations, aliases)
    for type_id, declaration in class_by_id.items():
        if type_id in passed_type_ids:
            exports.classes_passed_by_value.append(declaration)
    return exports


def _share_among_aliases(
    declarations: dict[str, Declaration], aliases: Mapping[str, Sequence[str]]
) -> None:
    """Give all the names of a symbol the declaration that abidw gives to one of them."""
    for symbol, other_names in aliases.items():
        names = [symbol, *other_names]
        declared = [name for name in names if name in declarations]
        if declared:
            declarations.update(dict.fromkeys(names, declarations[declared[0]]))


def changed_classes(
    old: Exports,
    new: Exports,
    changed_destructors: Collection[str],
    headers: Collection[str],
    places: SourceLocator,
) -> Iterator[Finding]:
    """Find the changes to classes of the installed `headers` that abidiff does not report.

    `changed_destructors` are the destructors that only one of the two libraries has.
    """
    for declaration, message in _class_changes(old, new, changed_destructors):
        path = declaration.get("filepath", "")
        line = int(declaration.get("line", 0))
        if is_installed(path, headers):
            yield places.finding("abi", "changed", path, line, message)


def _class_changes(
    old: Exports, new: Exports, changed_destructors: Collection[str]
) -> Iterator[tuple[Declaration, str]]:
    """Yield each moved virtual function and each class that is passed otherwise, with a message."""
    for mangled_name, function in new.virtual_functions.items():
        before = old.virtual_functions.get(mangled_name)
        if mangled_name and before and before.slot != function.slot:
            name = function.declaration["name"]
            yield function.declaration, f"the virtual function {name} moved in its class's table"
    for declaration in old.classes_passed_by_value:
        name = declaration["name"]
        if f"~{name}" in changed_destructors:
            message = f"{name} gained or lost a destructor, and so is passed in another way"
            yield declaration, message


def is_installed(path: str, headers: Collection[str]) -> bool:
    """Say whether a path from debug information has the basename of an installed header."""
    if path.startswith("/usr/"):
        return False
    basename = path.rpartition("/")[2]
    return any(header.endswith(f"/{basename}") for header in headers)


def public_files(libraries: Iterable[Exports], headers: Mapping[str, str]) -> set[str]:
    """List the installed headers, and the sources' files from which those were put together.

    A library is compiled with the latter, so its debug information knows a type by such a file.
    """
    defined: set[str] = set()
    for text in headers.values():
        defined.update(tag or typedef for tag, typedef in _TYPE_DEFINITION.findall(text))
    files = set(headers)
    for library in libraries:
        for name in defined.intersection(library.files_of_types):
            paths = library.files_of_types[name]
            if not any(is_installed(path, headers) for path in paths):
                files.update(f"/{path}" for path in paths if not path.startswith("/usr/"))
    return files
