"""Selectors: `when`, tier rows and --where, compiled to sets of the values that they allow.

A selector has a list of items for each axis that it names. An item is a value (`gcc-13`), a glob
(`ubuntu-*`) or a range of versions (`>=12.4,<13`), and a leading `!` negates it.
"""

import fnmatch
import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from pipelines.config.model import SelectorSpec
from pipelines.config.problems import Position, Problems, position_of
from pipelines.matrix.axes import (
    BUILT_IN,
    DEFAULTS,
    Axes,
    Values,
    canonical,
    canonical_axis_name,
    split_version,
    variable_name,
)
from pipelines.support.text import comma_separated, suggest

# A comparison and a version: ">=12.4".
_BOUND = r"(<=|>=|==|!=|<|>)\s*(\d{1,9}(?:\.\d{1,9})*)"
# Bounds, with an optional name before them: ">=12.4,<13" or "gcc>=13".
_RANGE = re.compile(rf"(?P<name>[^<>=!,]*?)[-\s]*(?P<bounds>{_BOUND}(?:\s*,\s*{_BOUND})*)")
_GLOB_CHARACTER = re.compile(r"[*?\[]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_MOST_VALUES_SHOWN = 20


class _Candidate(NamedTuple):
    """A value that an item may match.

    A compiler is a candidate once for each distro, since the distro gives a bare `gcc` its version.
    On other axes the distro is "".
    """

    distro: str
    value: str


_Predicate = Callable[[_Candidate], bool]


class Selector(msgspec.Struct, frozen=True):
    """A compiled selector, which tells whether a cell matches."""

    allowed: dict[str, frozenset[str]]
    """The values that match, for each axis that the selector names."""
    compilers_by_distro: frozenset[tuple[str, str]] | None = None
    """The (distro, compiler) pairs that match, if the selector names the compiler."""
    literals: frozenset[tuple[str, str]] = frozenset()
    """Each (axis, item) in its canonical spelling, which tells the values that it names exactly."""
    text: str = ""
    """The selector as messages show it."""
    at: Position | None = None
    complete_values: Callable[[Values], Values] | None = None
    """Adds a cell's distro and family, if the selector needs them and no axis gives them."""
    swept: dict[str, frozenset[str]] = {}
    """The values that match, for each name of a sweep that the selector has."""

    def allows_variant(self, swept: Values) -> bool:
        """Say whether a variant's values match, as far as its sweep has the selector's names."""
        return all(swept[name] in allowed for name, allowed in self.swept.items() if name in swept)

    def matches(self, values: Values) -> bool:
        if self.complete_values:
            values = self.complete_values(values)
        for axis, allowed in self.allowed.items():
            value = values[axis] if axis in values else DEFAULTS[axis]
            if value not in allowed:
                return False
        if self.compilers_by_distro is None:
            return True
        distro = values.get("distro", DEFAULTS["distro"])
        compiler = values.get("compiler", DEFAULTS["compiler"])
        return (distro, compiler) in self.compilers_by_distro


def compile_selector(spec: SelectorSpec, axes: Axes, problems: Problems) -> Selector:
    """Compile a selector, and report its unknown axes and the items that match no value."""
    allowed: dict[str, frozenset[str]] = {}
    swept: dict[str, frozenset[str]] = {}
    compilers_by_distro = None
    literals: set[tuple[str, str]] = set()
    for typed_axis, items in spec.items():
        axis = canonical_axis_name(typed_axis)
        is_axis = axis in axes.selectable()
        if not is_axis and axis not in axes.swept:
            _report_unknown_axis(typed_axis, axes, problems)
            continue
        if not items:
            problems.add(
                typed_axis, f'"{typed_axis}" selects nothing', 'Name a value, or "*" for all.'
            )

        selected = _select(axis, items, axes, problems)
        values = frozenset(candidate.value for candidate in selected)
        if not is_axis:
            swept[axis] = values
            continue
        literals.update((axis, canonical(axis, item, axes.catalogue)) for item in items)
        if axis == "compiler":
            compilers_by_distro = selected
        if axis == "family" and "distro" in axes.declared:
            # A cell has no value for the family, so select the distros that belong to it.
            axis = "distro"
            distros = axes.values_of("distro")
            values = frozenset(distro for distro in distros if axes.family_of(distro) in values)
        if axis in allowed:
            values &= allowed[axis]
        allowed[axis] = values

    complete_values = None
    depends_on_distro = any(axis in allowed for axis in ("distro", "family", "compiler"))
    if depends_on_distro and "distro" not in axes.declared:
        complete_values = axes.with_distro_and_family
    entries = [f"{axis}: {' '.join(items)}" for axis, items in spec.items()]
    first_key = next(iter(spec), None)
    return Selector(
        allowed=allowed,
        compilers_by_distro=compilers_by_distro,
        literals=frozenset(literals),
        text="{" + ", ".join(entries) + "}",
        at=position_of(first_key),
        complete_values=complete_values,
        swept=swept,
    )


def compile_for_cells(spec: SelectorSpec, axes: Axes, problems: Problems) -> Selector:
    """Compile a selector that can choose only cells, and so must not name a sweep."""
    selector = compile_selector(spec, axes, problems)
    for name in selector.swept:
        fix = f"A job's variants share one build. Use {{{{ {variable_name(name)} }}}} in the job."
        problems.add(selector.at, f'"{name}" belongs to a sweep, and chooses no cell', fix)
    return selector


def _report_unknown_axis(typed_axis: str, axes: Axes, problems: Problems) -> None:
    if canonical_axis_name(typed_axis) == "arch":
        fix = "Declare it under axes."  # The only built-in axis with no default.
    else:
        fix = suggest(typed_axis, [*axes.selectable(), *axes.swept])
    problems.add(typed_axis, f'unknown axis "{typed_axis}"', fix)


def _select(
    axis: str, items: Sequence[str], axes: Axes, problems: Problems
) -> frozenset[_Candidate]:
    """Return the candidates that some plain item matches, and no `!` item does.

    If there is no plain item, the `!` items are taken away from all the candidates.
    """
    values = axes.values_of(axis)
    candidates = _candidates(axis, axes)
    included: set[_Candidate] = set()
    excluded: set[_Candidate] = set()
    has_plain_item = False
    for item in items:
        is_negated = item.startswith("!") and not item.startswith("!=") and item not in values
        body = item.removeprefix("!").strip() if is_negated else item
        predicate = _item_predicate(axis, body, values, axes)
        matching = {candidate for candidate in candidates if predicate(candidate)}
        # "!none" says "with CUDA", which is as true of an axis that has no none.
        may_match_nothing = is_negated and axis == "cuda" and body.lower() == "none"
        if not matching and not may_match_nothing:
            fix = _unmatched_item_fix(body, values)
            problems.add(item, f'"{body}" matches no value of {axis}', fix)
        if is_negated:
            excluded |= matching
        else:
            included |= matching
            has_plain_item = True
    if not has_plain_item:
        included = candidates
    return frozenset(included - excluded)


def _candidates(axis: str, axes: Axes) -> set[_Candidate]:
    if axis != "compiler":
        distros = [""]
    elif "distro" in axes.declared:
        distros = list(axes.declared["distro"])
    else:
        distros = [DEFAULTS["distro"], ""]  # The distro of a cell that sets its image is "".
    candidates = set()
    for value in axes.values_of(axis):
        for distro in distros:
            candidates.add(_Candidate(distro, value))
    return candidates


def _unmatched_item_fix(item: str, values: Sequence[str]) -> str:
    if re.search("[<>=]", item):
        declared = comma_separated(values, _MOST_VALUES_SHOWN)
        return f'Declared: {declared}. A range reads ">=12.4,<13" or "gcc>=13".'
    return suggest(item, values, "Declared")


def _item_predicate(axis: str, item: str, values: Sequence[str], axes: Axes) -> _Predicate:
    """Return the test for an item without its `!`. A value's name is never a range or a glob."""
    name = item.lower() if axis == "family" else canonical(axis, item, axes.catalogue)
    if name not in values:
        match = _RANGE.fullmatch(item.strip())
        if match:
            bounds = re.findall(_BOUND, match["bounds"])
            return _range_predicate(axis, match["name"], bounds, axes)
        if _GLOB_CHARACTER.search(item):
            ignores_case = axis in (*BUILT_IN, "family")
            glob = item.lower() if ignores_case else item
            return lambda candidate: fnmatch.fnmatchcase(candidate.value, glob)
    return lambda candidate: candidate.value == name


def _range_predicate(
    axis: str, prefix: str, bounds: list[tuple[str, str]], axes: Axes
) -> _Predicate:
    """Return the test for a range, whose `bounds` are (comparison, version) pairs.

    `prefix` is the `gcc` of `gcc>=13`. If it is empty or names the axis, any name matches.
    """
    wanted_name = canonical(axis, prefix, axes.catalogue).lower()

    def is_in_range(candidate: _Candidate) -> bool:
        name, version = split_version(candidate.value)
        if version is None and axis == "compiler":
            version = axes.default_version(candidate.distro, candidate.value)
        if version is None or wanted_name not in ("", axis, name.lower()):
            return False
        return all(_satisfies(version, comparison, bound) for comparison, bound in bounds)

    return is_in_range


def _satisfies(version: str, comparison: str, bound: str) -> bool:
    """Compare a version with a bound at the bound's precision, so that `<=12` includes 12.6."""
    bound_parts = [int(part) for part in bound.split(".")]
    precision = len(bound_parts)
    padded_parts = [int(part) for part in version.split(".")] + [0] * precision
    compare = _COMPARISONS[comparison]
    return bool(compare(padded_parts[:precision], bound_parts))
