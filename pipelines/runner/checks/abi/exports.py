"""What libabigail's abidw says of a library, and the changes to its classes that abidiff misses."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from pipelines.errors import MachineError, RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.cell.protocol import BatchResult

DESTRUCTORS = (
    'awk \'/DW_TAG/ { if (name) print name; name = "" } /DW_AT_name.*: ~/ { name = $NF }'
    ' /DW_AT_(defaulted|artificial)/ { name = "" }\''
)
"""Picks from readelf's debug information the destructors that someone has written."""

Declaration = dict[str, str]


@dataclass
class Exports:
    """One library's symbols and classes."""

    soname: str = ""
    names: set[str] = field(default_factory=set)
    weak: set[str] = field(default_factory=set)
    described: dict[str, Declaration] = field(default_factory=dict)
    """Of each symbol that has debug information."""
    virtuals: dict[str, Declaration] = field(default_factory=dict)
    """Of each virtual function, with its `slot`."""
    passed_by_value: list[Declaration] = field(default_factory=list)


def read_exports(outcome: BatchResult, library: str) -> Exports:
    found = Exports()
    aliases = {}
    classes = {}
    passed: set[str | None] = set()
    try:
        for _, element in ElementTree.iterparse(outcome.output):
            about = dict(element.attrib)
            if element.tag == "elf-symbol" and about.get("is-defined") == "yes":
                found.names.add(about["name"])
                aliases[about["name"]] = re.sub(r"@[^,]*", "", about.get("alias", "")).split(",")
                if about.get("binding") != "global-binding":
                    found.weak.add(about["name"])
            elif symbol := about.get("elf-symbol-id"):
                found.described[symbol.partition("@")[0]] = about
                passed.update(part.get("type-id") for part in element)
            elif "vtable-offset" in about and "destructor" not in about:
                function = element[0].attrib | {"slot": about["vtable-offset"]}
                found.virtuals[function.get("mangled-name", "")] = function
            elif element.tag == "class-decl":
                classes[about.get("id")] = about
            found.soname = about.get("soname", found.soname)
            if element.tag == "abi-instr":
                element.clear()
    except ElementTree.ParseError:
        raise MachineError(f"abidw could not read {library}", outcome.text[-500:]) from None
    for name, others in aliases.items():
        if known := next(filter(found.described.__contains__, [name, *others]), None):
            found.described |= dict.fromkeys([name, *others], found.described[known])
    if not found.described:  # abidiff would compare only names, and say nothing of it
        cause = f"{library} has no debug information, so changes in it would not show"
        raise RunFailure(cause, "Keep the build from stripping it.", category="test")
    found.passed_by_value = [about for key, about in classes.items() if key in passed]
    return found


def changed_classes(
    old: Exports,
    new: Exports,
    destructors: Collection[str],
    headers: Collection[str],
    places: SourceLocator,
) -> Iterator[Finding]:
    """`destructors` are those that only one of the two has, and `headers` the installed ones."""
    changes = [
        (now, f"the virtual function {now['name']} moved in its class's table")
        for name, now in new.virtuals.items()
        if name and old.virtuals.get(name, now)["slot"] != now["slot"]
    ]
    changes += [
        (each, f"{each['name']} gained or lost a destructor, and so is passed in another way")
        for each in old.passed_by_value
        if f"~{each['name']}" in destructors
    ]
    for declaration, words in changes:
        path = declaration.get("filepath", "")
        line = int(declaration.get("line", 0))
        if is_installed(path, headers):
            yield places.finding("abi", "changed", path, line, words)


def is_installed(path: str, headers: Collection[str]) -> bool:
    name = "/" + path.rpartition("/")[2]
    return not path.startswith("/usr/") and any(each.endswith(name) for each in headers)
