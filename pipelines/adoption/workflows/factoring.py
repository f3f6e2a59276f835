"""Finds the axes, the overrides and the rows whose cells are exactly some builds.

Everything here is a pure function. A fact that all builds share becomes a setting. One that follows
the distro, the compiler or the CUDA stands under those. The others make new axes, which take their
names from the old matrix where they can.
"""

import itertools
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from pipelines.adoption.workflows.covering import Box, Point, rows_and_exclusions, selectors_for
from pipelines.adoption.workflows.facts import Build, Fact, JobCommand
from pipelines.matrix.axes import BUILT_IN, DEFAULTS, NON_AXIS_VARIABLES, variable_name

Selector = dict[str, list[str]]

_LAST_AXIS = "flavour"
_GOOD_NAME = re.compile(r"[A-Za-z\d][\w.+-]{0,23}", re.ASCII)
_TAKEN_NAMES = (*BUILT_IN, "family", *NON_AXIS_VARIABLES)


@dataclass
class Layout:
    """The part of a matrix.yaml that says which cells there are, and what each does."""

    settings: list[Fact] = field(default_factory=list)
    axes: dict[str, dict[str, list[Fact]]] = field(default_factory=dict)
    overrides: list[tuple[Selector, list[Fact]]] = field(default_factory=list)
    rows: list[Selector] = field(default_factory=list)
    """Empty if the cells are the whole product, less `exclude`."""
    exclude: list[Selector] = field(default_factory=list)
    jobs: dict[JobCommand, list[Selector]] = field(default_factory=dict)
    """The selectors of each job's cells. An empty one selects all."""
    cell_of: list[Point] = field(default_factory=list)
    """The cell of each build. Builds that are alike share one."""


def factor(builds: Sequence[Build]) -> Layout:
    """Lay the builds out as cells. The first build becomes the first cell."""
    layout = Layout()
    facts = list(dict.fromkeys(fact for build in builds for fact in build.facts))
    presence = {fact: [fact in build.facts for build in builds] for fact in facts}
    layout.settings = [fact for fact in facts if all(presence[fact])]
    unplaced = [fact for fact in facts if not all(presence[fact])]

    columns = _built_in_columns(builds)
    layout.axes = {axis: {value: [] for value in column} for axis, column in columns.items()}
    following: dict[Fact, list[Selector]] = {}
    for fact in unplaced:
        for axis, column in columns.items():
            if fact not in following and _follows(presence[fact], column):
                values = itertools.compress(column, presence[fact])
                following[fact] = [{axis: list(dict.fromkeys(values))}]
    unplaced = [fact for fact in unplaced if fact not in following]

    def add_axis(name: str, own_facts: list[Fact], labels: Sequence[str | None]) -> None:
        subsets = [tuple(fact for fact in own_facts if fact in build.facts) for build in builds]
        names = _value_names(subsets, labels)
        axis = _axis_name(name, columns)
        columns[axis] = [names[subset] for subset in subsets]
        layout.axes[axis] = {value: list(subset) for subset, value in names.items()}
        unplaced[:] = [fact for fact in unplaced if fact not in own_facts]

    for key in _keys_with_fewest_values_first(builds):
        labels = [build.labels.get(key) for build in builds]
        explained = [fact for fact in unplaced if _varies_with(presence[fact], labels)]
        if explained:
            add_axis(key, explained, labels)
    points = list(zip(*columns.values(), strict=True))
    rest = [fact for fact in unplaced if not _follows(presence[fact], points)]
    if rest:
        add_axis(_LAST_AXIS, rest, [build.old_job for build in builds])

    layout.cell_of = list(zip(*columns.values(), strict=True))
    by_several_axes = {fact: _selectors(layout, presence[fact]) for fact in unplaced}
    _place_by_selectors(layout, following | by_several_axes)
    _place_jobs(layout, builds)
    _choose_rows(layout)
    _fold_into_templates(layout)
    return layout


def _built_in_columns(builds: Sequence[Build]) -> dict[str, list[str]]:
    """List each build's value on the built-in axes, less those that would only state a default."""
    defaults = {**DEFAULTS, "arch": "amd64", "compiler": ""}
    columns = {axis: [build.values[axis] for build in builds] for axis in builds[0].values}
    return {axis: column for axis, column in columns.items() if set(column) != {defaults[axis]}}


def _follows(presence: Sequence[bool], values: Sequence[Hashable]) -> bool:
    """Say whether the builds that have the same value agree on a fact."""
    return len(set(zip(values, presence, strict=True))) == len(set(values))


def _varies_with(presence: Sequence[bool], labels: Sequence[str | None]) -> bool:
    """Say whether a key of the old matrix decides a fact, among the builds that have that key."""
    pairs = {pair for pair in zip(labels, presence, strict=True) if pair[0] is not None}
    is_decided = len(pairs) == len({label for label, _ in pairs})
    return is_decided and len({is_present for _, is_present in pairs}) > 1


def _keys_with_fewest_values_first(builds: Sequence[Build]) -> list[str]:
    """Order the old matrices' keys. One that names each combination would explain everything."""
    values: dict[str, set[str]] = {}
    for build in builds:
        for key, value in build.labels.items():
            values.setdefault(key, set()).add(value)
    return sorted(values, key=lambda key: len(values[key]))


def _axis_name(key: str, taken: Iterable[str]) -> str:
    name = re.sub(r"[^a-z\d]+", "-", key.lower()).strip("-")
    if not name[:1].isalpha():
        name = _LAST_AXIS
    while variable_name(name) in map(variable_name, (*_TAKEN_NAMES, *taken)):
        name += "-option"
    return name


def _value_names(
    subsets: Sequence[tuple[Fact, ...]], labels: Sequence[str | None]
) -> dict[tuple[Fact, ...], str]:
    """Name each set of facts by the label that most of its builds had, or else by the facts."""
    names: dict[tuple[Fact, ...], str] = {}
    for subset in dict.fromkeys(subsets):
        own = Counter(label for each, label in zip(subsets, labels, strict=True) if each == subset)
        candidates = [label for label, _ in own.most_common() if label]
        is_of_many_jobs = len(candidates) > 1 and not subset
        candidates = ["plain"] if is_of_many_jobs and "none" not in candidates else candidates
        candidates += [_name_of(fact) for fact in subset] or ["plain"]
        candidates += ["-".join(map(_name_of, subset))]
        candidates += [f"other-{len(names)}"]
        taken = {name.lower() for name in names.values()}
        names[subset] = next(
            name for name in candidates if _GOOD_NAME.fullmatch(name) and name.lower() not in taken
        )
    return names


def _name_of(fact: Fact) -> str:
    """Make a name from a fact: "libuv" from -DUSE_LIBUV=ON."""
    text = str(fact.value).lower()
    text = re.sub(
        r"^(-d|--)?(cmake_|use_|with[_-]|enable[_-])?|=(on|yes|true|1|enabled)$", "", text
    )
    return re.sub(r"[^a-z\d.]+", "-", text).strip("-")


def _whole(layout: Layout) -> Box:
    return tuple(tuple(values) for values in layout.axes.values())


def _selectors(layout: Layout, is_chosen: Sequence[bool]) -> list[Selector]:
    """Select the cells of the chosen builds, by the axes that it takes."""
    chosen = {cell for cell, yes in zip(layout.cell_of, is_chosen, strict=True) if yes}
    boxes = selectors_for(chosen, list(dict.fromkeys(layout.cell_of)), _whole(layout))
    return [_as_selector(layout, box) for box in boxes]


def _as_selector(layout: Layout, box: Box) -> Selector:
    selector = {}
    for (axis, all_values), values in zip(layout.axes.items(), box, strict=True):
        if len(values) < len(all_values):
            selector[axis] = list(values)
    return selector


def _place_by_selectors(layout: Layout, selectors_of: dict[Fact, list[Selector]]) -> None:
    """Put each fact under the one value that has it, or else in an override."""
    for fact, selectors in selectors_of.items():
        for selector in selectors:
            (axis, values), *other_axes = selector.items()
            if len(values) == 1 and not other_axes:
                layout.axes[axis][values[0]].append(fact)
                continue
            same = [facts for other, facts in layout.overrides if other == selector]
            if same:
                same[0].append(fact)
            else:
                layout.overrides.append((selector, [fact]))


def _place_jobs(layout: Layout, builds: Sequence[Build]) -> None:
    for job in dict.fromkeys(job for build in builds for job in build.jobs):
        layout.jobs[job] = _selectors(layout, [job in build.jobs for build in builds])


def _choose_rows(layout: Layout) -> None:
    whole = _whole(layout)
    rows, exclusions = rows_and_exclusions(list(dict.fromkeys(layout.cell_of)), whole)
    layout.exclude = [_as_selector(layout, box) for box in exclusions]
    if rows == [whole]:
        return
    for row in rows:
        selector = {}
        for axis, all_values, values in zip(layout.axes, whole, row, strict=True):
            if values != all_values[:1]:  # A row that leaves an axis out takes its first value.
                selector[axis] = ["*"] if values == all_values else list(values)
        layout.rows.append(selector or {next(iter(layout.axes)): list(whole[0][:1])})


def _fold_into_templates(layout: Layout) -> None:
    """Replace -DMODE=a under the value a, and -DMODE=b under b, by one -DMODE={{ mode }}."""
    for axis, values in layout.axes.items():
        if axis in BUILT_IN:
            continue
        first_value, first_facts = next(iter(values.items()))
        for fact in list(first_facts):
            start, _, end = str(fact.value).partition("=")
            spelt_out = {value: Fact(fact.key, f"{start}={value}") for value in values}
            if end == first_value and all(spelt_out[value] in values[value] for value in values):
                layout.settings.append(Fact(fact.key, f"{start}={{{{ {variable_name(axis)} }}}}"))
                for value, facts in values.items():
                    facts.remove(spelt_out[value])
