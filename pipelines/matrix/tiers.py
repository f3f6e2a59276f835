"""Tiers, which are named sets of cells.

A tier's rows expand to its *members*. Resolving the tier splits those into the cells that run and
the cells that are *dropped*: excluded, impossible to build, or left out by pairwise reduction.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from pipelines.config.model import SelectorSpec, Tier
from pipelines.config.problems import Problem, Problems, position_of
from pipelines.matrix.cells import Cell, CellRules
from pipelines.matrix.jobs import JobVariant
from pipelines.matrix.pairwise import reduce_pairwise
from pipelines.matrix.selectors import Selector, compile_for_cells, compile_selector
from pipelines.support.text import suggest

MOST_CELLS = 100_000
IMPLICIT_TIER = "all"
"""The only tier of a file that declares none."""

_MOST_REASONS_SHOWN = 5
_PAIRWISE_DROP_REASON = "reduce: pairwise; other cells cover its pairs of values"

_CellKey = tuple[str, ...]
"""A cell's values, in the order of the axes."""


class Dropped(msgspec.Struct, frozen=True):
    """A cell that a tier leaves out, and why."""

    cell: Cell
    reason: str


class TierCells(msgspec.Struct, frozen=True):
    """The members of a tier, split into the cells that run and the cells that are dropped."""

    cells: list[Cell]
    dropped: list[Dropped]


class _ExpandedRow(NamedTuple):
    """A row of a tier, with the keys of the cells that it gives."""

    selector: Selector
    keys: list[_CellKey]


def summarise_reasons(reasons: Iterable[str]) -> str:
    """Join the first few distinct reasons for dropping cells, one on a line."""
    distinct = list(dict.fromkeys(reasons))
    return "\n".join(distinct[:_MOST_REASONS_SHOWN])


class Tiers:
    """All the tiers of a file.

    Making one only checks the tiers' definitions. They have no cells until `expand` is called.
    Tiers that have the same cell share one `Cell` object.
    """

    def __init__(self, rules: CellRules, jobs: Sequence[JobVariant], problems: Problems) -> None:
        self._rules = rules
        self._axes = rules.axes
        self._jobs = jobs
        self._specs = rules.config.tiers or {IMPLICIT_TIER: Tier()}
        self.names = [str(name) for name in self._specs]
        self.warnings: list[Problem] = []
        self._cells: dict[_CellKey, Cell] = {}
        self._members: dict[str, list[Cell]] = {}
        self._resolved: dict[str, TierCells] = {}
        self._expanded_rows: dict[str, list[_ExpandedRow]] = {}

        self._rows: dict[str, list[Selector]] = {}
        for name, tier in self._specs.items():
            self._rows[name] = self._compile(tier.cells or (), problems)
        self._keep: dict[str, list[Selector]] = {}
        for name, tier in self._specs.items():
            self._keep[name] = [compile_for_cells(spec, self._axes, problems) for spec in tier.keep]
        for name, tier in self._specs.items():
            self._check_definition(name, tier, problems)

    def expand(self, problems: Problems) -> None:
        """Work out the members of every tier, and report the rows that are left with no cell."""
        # All sizes are checked before a cell is made, so that a file past the limit costs nothing.
        rows_of = {name: self._expand_rows(name, problems) for name in self._specs}
        self._expanded_rows = rows_of
        for name in self._specs:
            keys: set[_CellKey] = set()
            for tier in self._lineage(name):
                for row in rows_of[tier]:
                    keys.update(row.keys)
            self._members[name] = [self._cell(key) for key in self._in_declared_order(keys)]
            for row in rows_of[name]:
                cells = [self._cell(key) for key in row.keys]
                self._check_row(name, row.selector, cells, problems)

    def members(self, name: str) -> list[Cell]:
        """List the cells of a tier before any is dropped."""
        return self._members[name]

    def all_members(self) -> Iterator[Cell]:
        """Yield the cells of every tier, dropped or not, once for each tier that has them."""
        for name in self.names:
            yield from self._members[name]

    def all_cells(self) -> Iterator[Cell]:
        """Yield the cells that run, once for each tier that runs them."""
        for name in self.names:
            yield from self.resolve(name).cells

    def resolve(self, name: str) -> TierCells:
        """Split the members of a tier into the cells that run and the cells that are dropped."""
        if name in self._resolved:
            return self._resolved[name]
        members = self._members[name]
        cells = [cell for cell in members if not cell.drop_reason]
        if self._specs[name].reduce:
            cells = self._reduce(name, cells)
        kept = set(cells)
        dropped = []
        for cell in members:
            if cell not in kept:
                dropped.append(Dropped(cell, cell.drop_reason or _PAIRWISE_DROP_REASON))
        self._resolved[name] = TierCells(cells, dropped)
        return self._resolved[name]

    def combinations_in(
        self, name: str, cell: Cell | None, variants: Sequence[JobVariant]
    ) -> list[JobVariant]:
        """Choose those of one sweep's combinations that a tier runs in a cell, or on the host.

        A row that names a sweep limits it in that row's cells. Reduction comes last.
        """
        if cell:
            rows = self._rows_with(name, cell)
            variants = [variant for variant in variants if variant.matches(cell)]
            if rows:
                variants = [variant for variant in variants if _is_in_a_row(variant, rows)]
        if not variants or not (variants[0].spec.reduce or self._specs[name].reduce):
            return list(variants)
        # The parts of a split job have the same values, and must stay together.
        distinct = {tuple(variant.swept.values()): variant.swept for variant in variants}
        keys = list(distinct)
        kept = {keys[index] for index in reduce_pairwise(list(distinct.values()))}
        return [variant for variant in variants if tuple(variant.swept.values()) in kept]

    def _rows_with(self, name: str, cell: Cell) -> list[Selector]:
        """List the rows that give a tier a cell. Where none names a sweep, they do not matter."""
        rows = [row for tier in self._lineage(name) for row in self._expanded_rows[tier]]
        if not any(row.selector.swept for row in rows):
            return []
        key = tuple(cell.values.values())
        return [row.selector for row in rows if key in row.keys]

    def vanished(self) -> Iterator[str]:
        """Yield a message for each value, job and spelled-out cell that lacks a toolchain to run.

        The project asked for these and did not exclude them, so they must not vanish in silence.
        """
        members = set(self.all_members())
        cells_of: dict[str, list[Cell]] = {}
        for axis, values in self._axes.declared.items():
            for value in values:
                label = f"{axis} {value}"
                cells_of[label] = [cell for cell in members if cell.values[axis] == value]
        for job in self._jobs:
            if job.in_cell:
                label = f"job {job.job}"
                if job.listed_as:
                    label += f" ({job.listed_as})"
                cells_of[label] = [cell for cell in members if job.when.matches(cell.values)]

        for label, cells in cells_of.items():
            missing_part = _part_that_drops_all(cells)
            if missing_part:
                yield f"{label} runs in no cell, as {missing_part}"
        for named, cells in self._spelled_out():
            missing_part = _part_that_drops_all(cells)
            is_told = any(_part_that_drops_all(cells_of[value]) for value in named)
            if missing_part and not is_told:
                yield f"a row asks for {' with '.join(named)}, but {missing_part}"

    def _spelled_out(self) -> Iterable[tuple[tuple[str, ...], list[Cell]]]:
        """Group the cells of each row by the values that the row names exactly, and not by `*`."""
        groups: dict[tuple[str, ...], list[Cell]] = {}
        for row in itertools.chain.from_iterable(self._expanded_rows.values()):
            of_row: dict[tuple[str, ...], list[Cell]] = {}
            for cell in map(self._cell, row.keys):
                named = [pair for pair in cell.values.items() if pair in row.selector.literals]
                label = tuple(f"{axis} {value}" for axis, value in named)
                of_row.setdefault(label, []).append(cell)
            for label, cells in of_row.items():
                if label and (label not in groups or _part_that_drops_all(cells)):
                    groups[label] = cells
        return groups.items()

    def _compile(self, specs: Iterable[SelectorSpec], problems: Problems) -> list[Selector]:
        return [compile_selector(spec, self._axes, problems) for spec in specs]

    def _check_definition(self, name: str, tier: Tier, problems: Problems) -> None:
        last_ancestor = self._specs[self._lineage(name)[-1]]
        if tier.extends and tier.extends not in self._specs:
            fix = suggest(tier.extends, self._specs)
            problems.add(tier.extends, f'unknown tier "{tier.extends}"', fix)
        elif last_ancestor.extends == name:
            problems.add(tier.extends, f'tier "{name}" extends itself', "Remove one extends.")
        if tier.keep and not tier.reduce:
            problems.add(name, f'tier "{name}" has keep but no reduce', "Add reduce: pairwise.")
        if tier.cells == () and not tier.extends:
            problems.add(name, f'tier "{name}" has no rows', "Add one, or remove cells for all.")

    def _lineage(self, name: str) -> list[str]:
        """List a tier, the tier that it extends, and so on, until an unknown or repeated one."""
        lineage = [name]
        parent = self._specs[name].extends
        while parent is not None and parent in self._specs and parent not in lineage:
            lineage.append(str(parent))
            parent = self._specs[parent].extends
        return lineage

    def _cell(self, key: _CellKey) -> Cell:
        if key not in self._cells:
            self._cells[key] = Cell(self._values_by_axis(key), self._rules)
        return self._cells[key]

    def _values_by_axis(self, key: _CellKey) -> dict[str, str]:
        return dict(zip(self._axes.declared, key, strict=True))

    def _in_declared_order(self, keys: Iterable[_CellKey]) -> list[_CellKey]:
        """Sort cells by the order in which the file lists the values, first axis first."""
        ranks_by_axis = []
        for values in self._axes.declared.values():
            ranks_by_axis.append({value: rank for rank, value in enumerate(values)})

        def ranks_of(key: _CellKey) -> list[int]:
            return [ranks[value] for ranks, value in zip(ranks_by_axis, key, strict=True)]

        return sorted(keys, key=ranks_of)

    def _expand_rows(self, name: str, problems: Problems) -> list[_ExpandedRow]:
        """Expand a tier's own rows. Raises ConfigError if they give more than `MOST_CELLS`."""
        rows = self._rows[name]
        if not rows and not self._specs[name].extends:
            rows = [self._row_of_all_cells(name)]
        expanded = []
        total = 0
        for row in rows:
            choices = self._choices_by_axis(row)
            total += math.prod(len(values) for values in choices)
            if total > MOST_CELLS:
                raise problems.fatal(
                    row.at,
                    f'tier "{name}" has {total:,} cells, past the limit of {MOST_CELLS:,}',
                    "List rows under the tier's cells, each naming only the axes that it varies.",
                )
            # The product may hold too much: whether `gcc>=13` allows `gcc` depends on the distro.
            product = itertools.product(*choices)
            keys = [key for key in product if row.matches(self._values_by_axis(key))]
            expanded.append(_ExpandedRow(row, keys))
        return expanded

    def _row_of_all_cells(self, tier: str) -> Selector:
        """Make the row of a tier that lists none, which allows every value of every axis."""
        at = position_of(tier)
        typed_axes = list(self._axes.typed_names.values())
        if at is None and typed_axes:
            at = position_of(typed_axes[0])  # The implicit tier has no place in the file.
        allowed = {axis: frozenset(values) for axis, values in self._axes.declared.items()}
        return Selector(allowed, at=at)

    def _choices_by_axis(self, row: Selector) -> list[list[str]]:
        """List a row's values on each axis. An axis that it leaves out takes its first value."""
        choices = []
        for axis, values in self._axes.declared.items():
            if axis in row.allowed:
                choices.append([value for value in values if value in row.allowed[axis]])
            else:
                first_value = next(iter(values))
                choices.append([first_value])
        return choices

    def _check_row(self, tier: str, row: Selector, cells: list[Cell], problems: Problems) -> None:
        """Report a row whose cells are all dropped, or warn of a named value whose cells are."""
        if all(cell.drop_reason for cell in cells):
            subject = f'tier "{tier}"'
            if row.text:
                subject = f"this row of {subject}"
            reasons = summarise_reasons(str(cell.drop_reason) for cell in cells)
            fix = reasons or "Its items rule each other out."
            problems.add(row.at, f"{subject} is left with no cell", fix)
            return
        for axis, value in sorted(row.literals):
            cells_with_value = [cell for cell in cells if cell.values.get(axis) == value]
            not_excluded = [cell for cell in cells_with_value if not cell.exclusion]
            if not_excluded and all(cell.obstacle for cell in not_excluded):
                message = f'this row of tier "{tier}" names {value}, but has no cell with it'
                self.warnings.append(Problem(message, row.at, str(not_excluded[0].obstacle)))

    def _reduce(self, name: str, cells: list[Cell]) -> list[Cell]:
        """Reduce cells pairwise, keeping those that `keep` selects and a cell for every job."""
        keep: set[int] = set()
        for selector in self._keep[name]:
            keep.update(_matching_indices(selector, cells))
        groups = []
        for job in self._jobs:
            if job.in_cell and job.runs_in_tier(name):
                groups.append([index for index, cell in enumerate(cells) if job.matches(cell)])
        indices = reduce_pairwise([cell.values for cell in cells], keep, groups)
        return [cells[index] for index in indices]


def _is_in_a_row(variant: JobVariant, rows: Sequence[Selector]) -> bool:
    return any(row.allows_variant(variant.swept) for row in rows)


def _matching_indices(selector: Selector, cells: Sequence[Cell]) -> list[int]:
    return [index for index, cell in enumerate(cells) if selector.matches(cell.values)]


def _part_that_drops_all(cells: Sequence[Cell]) -> str | None:
    """Say what the catalogue lacks, if none of these cells runs and not all were excluded."""
    if not all(cell.drop_reason for cell in cells):
        return None
    parts = [cell.missing_part for cell in cells if cell.missing_part and not cell.exclusion]
    return min(parts, default=None)
