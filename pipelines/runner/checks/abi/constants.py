"""Finds the constants of the installed headers whose values have changed.

A program has these values compiled into it, and a library keeps no record of most of them. So the
compiler evaluates them in both versions: macros, enumerators and `const` variables.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.runner.checks.abi.dwarf import Enum
from pipelines.runner.checks.abi.headers import (
    Description,
    HeaderCompiler,
    Headers,
    Language,
    Side,
    Unit,
    Value,
    macro_definitions,
    names_in,
)

_LANGUAGES: tuple[Language, ...] = ("c", "c++")
_HEADER_NAME = re.compile(r"\.(h|hh|hpp|hxx|h\+\+|H|cuh)$|/[^./]+$")
# The text of `sizeof(struct point)` stays as it is when its value changes.
_DEPENDS_ON_LAYOUT = re.compile(r"sizeof|offsetof|[aA]lignof")

_Pair = tuple[Description, Description]
"""The same headers in the old install and in the new."""


@dataclass(frozen=True)
class ChangedConstant:
    """A constant that both versions have, with another value in each."""

    name: str
    """With the namespace or the class that C++ needs."""
    old: Value
    new: Value
    enums: tuple[Enum, Enum] | None = None
    """For an enumerator, its enum in the old version and in the new."""
    stands_for: str = ""
    """For a macro, the text that it expands to."""

    @property
    def bare_name(self) -> str:
        return self.name.rpartition("::")[2]


@dataclass
class ConstantChanges:
    """How the constants of two installs compare."""

    changed: list[ChangedConstant] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each header or constant that may have changed, and could not be judged."""

    def add(self, constant: ChangedConstant) -> None:
        """Note a change, unless it was seen before: in the other language, or as a macro."""
        for known in self.changed:
            is_same_change = (known.old, known.new) == (constant.old, constant.new)
            if is_same_change and known.bare_name == constant.bare_name:
                return
        self.changed.append(constant)


def compare_constants(old: Headers, new: Headers, compiler: HeaderCompiler) -> ConstantChanges:
    """Compare the value of every constant that the headers of both installs define."""
    changes = ConstantChanges()
    if old == new or not (old and new):
        return changes
    installed: dict[Side, Headers] = {"old": old, "new": new}
    pairs = _describe_installs(installed, compiler)

    own_names = set().union(*map(names_in, new.values()))
    suspects: dict[tuple[str, str, str], _Pair] = {}
    for pair in pairs:
        for constant in _changed_declarations(*pair):
            changes.add(constant)
    changed_names = {constant.bare_name for constant in changes.changed}
    for pair in pairs:
        for suspect in _suspects(*pair, changed_names, own_names):
            suspects.setdefault(suspect, pair)
    _evaluate(suspects, installed, compiler, changes)
    changes.left_out |= _unseen_edits(old, new, pairs)
    return changes


def _describe_installs(installed: Mapping[Side, Headers], compiler: HeaderCompiler) -> list[_Pair]:
    """Compile all the headers together, in C and in C++. If neither works, compile each alone."""

    def describe(groups: Sequence[tuple[Language, Sequence[str], Sequence[str]]]) -> list[_Pair]:
        units = []
        for language, old_names, new_names in groups:
            units += [Unit("old", language, old_names), Unit("new", language, new_names)]
        described = compiler.describe(units, installed)
        both = zip(described[::2], described[1::2], strict=True)
        return [(before, now) for before, now in both if before and now]

    old_names = sorted(filter(_HEADER_NAME.search, installed["old"]))
    new_names = sorted(filter(_HEADER_NAME.search, installed["new"]))
    pairs = describe([(language, old_names, new_names) for language in _LANGUAGES])
    if pairs:
        return pairs
    remaining = [name for name in old_names if name in new_names]
    for language in _LANGUAGES:
        pairs += describe([(language, [name], [name]) for name in remaining])
        compiled = {now.unit.headers[0] for _, now in pairs}
        remaining = [name for name in remaining if name not in compiled]
    return pairs


def _changed_declarations(before: Description, now: Description) -> Iterator[ChangedConstant]:
    """Compare the enumerators and the variables whose values the debug information has."""
    old_enum_of: dict[str, Enum] = {}
    for enum in before.declarations.enums:
        old_enum_of |= {enum.scope + name: enum for name in enum.values}
    for enum in now.declarations.enums:
        for name, value in enum.values.items():
            old_enum = old_enum_of.get(enum.scope + name)
            if old_enum and old_enum.values[name] != value:
                old_value = old_enum.values[name]
                yield ChangedConstant(enum.scope + name, old_value, value, (old_enum, enum))
    for name, new in now.declarations.variables.items():
        old = before.declarations.variables.get(name)
        if old is not None and new is not None and old != new:
            yield ChangedConstant(name, old, new)


def _suspects(
    before: Description, now: Description, changed_names: set[str], own_names: set[str]
) -> Iterator[tuple[str, str, str]]:
    """Yield each constant that must be evaluated, with its old expression and its new.

    A constant may have become one of another kind, as when macros are turned into an enum.
    """
    old_expressions = _expressions(before)
    for name, new in _expressions(now).items():
        old = old_expressions.get(name)
        if not (old and new):
            continue
        if name in now.expansions or name in before.expansions:
            has_changed_part = not changed_names.isdisjoint(names_in(new))
            if old != new or has_changed_part or _DEPENDS_ON_LAYOUT.search(new):
                yield name, old, new
        elif names_in(name) <= own_names and not name.startswith(("std::", "__")):
            variables = [side.declarations.variables for side in (before, now)]
            is_enumerator = not any(name in declared for declared in variables)
            has_values = all(declared.get(name) is not None for declared in variables)
            if not (is_enumerator or has_values):
                yield name, old, new


def _expressions(description: Description) -> dict[str, str]:
    """Give each constant of a unit an expression for its value."""
    names = list(description.declarations.variables)
    for enum in description.declarations.enums:
        names += [enum.scope + name for name in enum.values]
    return {name: name for name in names} | description.expansions


def _evaluate(
    suspects: Mapping[tuple[str, str, str], _Pair],
    installed: Mapping[Side, Headers],
    compiler: HeaderCompiler,
    changes: ConstantChanges,
) -> None:
    """Evaluate each suspect in both versions, and add to `changes` what comes of that."""
    expressions = []
    for (_name, old_text, new_text), (before, now) in suspects.items():
        expressions += [(before.unit, old_text), (now.unit, new_text)]
    values = compiler.evaluate(expressions, installed)
    for (name, _, new_text), old, new in zip(suspects, values[::2], values[1::2], strict=True):
        if old is None or new is None:
            changes.left_out[name] = "the compiler finds no constant value for them"
        elif old != new:
            changes.add(ChangedConstant(name, old, new, stands_for=new_text))


def _unseen_edits(old: Headers, new: Headers, pairs: Sequence[_Pair]) -> dict[str, str]:
    """Give the reason for each edited header or macro that no compile has seen."""
    left_out = {}
    read = {name for _, now in pairs for name in now.headers_read}
    for name in sorted(old.keys() & new.keys() - read):
        if old[name] != new[name]:
            left_out[name] = "their constants cannot be compiled, in C or in C++"

    expanded = {name for before, now in pairs for name in before.expansions.keys() & now.expansions}
    old_definitions = macro_definitions(old)
    new_definitions = macro_definitions({name: new[name] for name in new.keys() & read})
    for name, bodies in new_definitions.items():
        if name not in expanded and set(old_definitions.get(name, bodies)) - set(bodies):
            left_out[name] = "they are defined only under a condition that does not hold here"
    return left_out
