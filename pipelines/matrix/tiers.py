"""Tiers: named sets of cells, from rows to the cells that stay and those that are dropped."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from pipelines.config.model import Tier
from pipelines.config.problems import Problem, Problems, position_of
from pipelines.matrix.cells import Cell, Rules
from pipelines.matrix.jobs import JobVariant
from pipelines.matrix.pairwise import reduce_pairwise
from pipelines.matrix.selectors import Selector, compile_selector
from pipelines.support.text import suggest

MOST_CELLS = 100_000
IMPLICIT_TIER = "all"

_Key = tuple[str, ...]


class Dropped(msgspec.Struct, frozen=True):
    """A cell that a tier leaves out, and why."""

    cell: Cell
    reason: str


class TierCells(msgspec.Struct, frozen=True):
    """The cells of a tier, and those that were dropped."""

    cells: list[Cell]
    dropped: list[Dropped]


class Tiers:
    """All the tiers of a file."""

    def __init__(self, rules: Rules, jobs: Sequence[JobVariant], problems: Problems) -> None:
        self._rules = rules
        self._axes = rules.axes
        self._jobs = jobs
        self._specs = rules.config.tiers or {IMPLICIT_TIER: Tier()}
        self.names = [str(name) for name in self._specs]
        self.warnings: list[Problem] = []
        self._rows = {n: self._compile(t.cells or (), problems) for n, t in self._specs.items()}
        self._keep = {n: self._compile(t.keep, problems) for n, t in self._specs.items()}
        self._cells: dict[_Key, Cell] = {}
        self._members: dict[str, list[Cell]] = {}
        self._reduced: dict[str, TierCells] = {}
        for name, tier in self._specs.items():
            self._check(name, tier, problems)

    def expand(self, problems: Problems) -> None:
        """Work out every tier. Sizes come first, so that a file past the limit costs nothing."""
        rows = {name: self._expand_rows(name, problems) for name in self._specs}
        rank = [{v: i for i, v in enumerate(values)} for values in self._axes.declared.values()]
        for name in self._specs:
            keys = {key for tier in self._lineage(name) for _, row in rows[tier] for key in row}
            ordered = sorted(keys, key=lambda key: list(map(dict.__getitem__, rank, key)))
            self._members[name] = [self.cell(key) for key in ordered]
            for selector, row in rows[name]:
                self._check_row(name, selector, [self.cell(key) for key in row], problems)

    def cell(self, key: _Key) -> Cell:
        if key not in self._cells:
            self._cells[key] = Cell(dict(zip(self._axes.declared, key, strict=True)), self._rules)
        return self._cells[key]

    def members(self, name: str) -> list[Cell]:
        """List the cells of a tier before any is dropped."""
        return self._members[name]

    def all_members(self) -> Iterator[Cell]:
        """Yield those of every tier. A cell comes once for each tier that has it."""
        return (cell for name in self.names for cell in self._members[name])

    def all_cells(self) -> Iterator[Cell]:
        """Yield those that stay."""
        return (cell for name in self.names for cell in self.resolve(name).cells)

    def vanished(self) -> Iterator[str]:
        """Name each value and job that is in no cell, though a cell of it might work."""
        cells = set(self.all_members())
        named = {
            f"{axis} {value}": [cell for cell in cells if cell.values[axis] == value]
            for axis, values in self._axes.declared.items()
            for value in values
        }
        for job in (job for job in self._jobs if job.in_cell):
            name = f"job {job.job}" + (f" ({job.variant})" if job.variant else "")
            named[name] = [cell for cell in cells if job.when.matches(cell.values)]
        for name, own in named.items():
            gaps = [cell.gap for cell in own if cell.gap and not cell.exclusion]
            if gaps and all(cell.drop_reason for cell in own):
                yield f"{name} runs in no cell, as {min(gaps)}"

    def resolve(self, name: str) -> TierCells:
        if name not in self._reduced:
            members = self._members[name]
            valid = [cell for cell in members if not cell.drop_reason]
            kept = self._reduce(name, valid) if self._specs[name].reduce else valid
            staying = set(kept)
            covered = "reduce: pairwise; other cells cover its pairs of values"
            dropped = [Dropped(c, c.drop_reason or covered) for c in members if c not in staying]
            self._reduced[name] = TierCells(kept, dropped)
        return self._reduced[name]

    def _compile(
        self, specs: Iterable[dict[str, tuple[str, ...]]], problems: Problems
    ) -> list[Selector]:
        return [compile_selector(spec, self._axes, problems) for spec in specs]

    def _check(self, name: str, tier: Tier, problems: Problems) -> None:
        if tier.extends and tier.extends not in self._specs:
            fix = suggest(tier.extends, self._specs)
            problems.add(tier.extends, f'unknown tier "{tier.extends}"', fix)
        elif self._specs[self._lineage(name)[-1]].extends == name:
            problems.add(tier.extends, f'tier "{name}" extends itself', "Remove one extends.")
        if tier.keep and not tier.reduce:
            problems.add(name, f'tier "{name}" has keep but no reduce', "Add reduce: pairwise.")
        if tier.cells == () and not tier.extends:
            problems.add(name, f'tier "{name}" has no rows', "Add one, or remove cells for all.")

    def _lineage(self, name: str) -> list[str]:
        names = [name]
        while (parent := self._specs[names[-1]].extends) in self._specs and parent not in names:
            names.append(str(parent))
        return names

    def _expand_rows(self, name: str, problems: Problems) -> list[tuple[Selector, list[_Key]]]:
        declared = self._axes.declared
        rows = self._rows[name]
        if not rows and not self._specs[name].extends:
            at = position_of(name) or position_of(next(iter(self._axes.typed_names.values()), ""))
            rows = [Selector({axis: frozenset(values) for axis, values in declared.items()}, at=at)]
        expanded = []
        total = 0
        for row in rows:
            choices = [
                [v for v in values if v in row.allowed[axis]]
                if axis in row.allowed
                else [next(iter(values))]
                for axis, values in declared.items()
            ]
            total += math.prod(map(len, choices))
            if total > MOST_CELLS:
                raise problems.fatal(
                    row.at,
                    f'tier "{name}" has {total:,} cells, past the limit of {MOST_CELLS:,}',
                    "List rows under the tier's cells, each naming only the axes that it varies.",
                )
            keys = itertools.product(*choices)
            matching = [key for key in keys if row.matches(dict(zip(declared, key, strict=True)))]
            expanded.append((row, matching))
        return expanded

    def _check_row(self, tier: str, row: Selector, cells: list[Cell], problems: Problems) -> None:
        if all(cell.drop_reason for cell in cells):
            reasons = list(dict.fromkeys(str(cell.drop_reason) for cell in cells))[:5]
            what = f'this row of tier "{tier}"' if row.text else f'tier "{tier}"'
            fix = "\n".join(reasons) or "Its items rule each other out."
            problems.add(row.at, f"{what} is left with no cell", fix)
            return
        for axis, value in sorted(row.literals):
            having = [cell for cell in cells if cell.values.get(axis) == value]
            reason = next((cell.obstacle for cell in having if not cell.exclusion), None)
            if reason and all(cell.drop_reason for cell in having):
                message = f'this row of tier "{tier}" names {value}, but has no cell with it'
                self.warnings.append(Problem(message, row.at, reason))

    def _reduce(self, name: str, cells: list[Cell]) -> list[Cell]:
        values = [cell.values for cell in cells]
        keep = [i for i, v in enumerate(values) if any(k.matches(v) for k in self._keep[name])]
        groups = [
            [index for index, cell in enumerate(values) if job.when.matches(cell)]
            for job in self._jobs
            if job.in_cell and job.runs_in_tier(name)
        ]
        return [cells[index] for index in reduce_pairwise(values, keep, groups)]
