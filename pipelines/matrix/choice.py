"""Which cells the flags of a command choose."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.config.problems import Problems
from pipelines.errors import InputError
from pipelines.matrix.cells import Cell
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.selectors import Selector, compile_selector
from pipelines.matrix.tiers import Dropped
from pipelines.support.text import suggest


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    """The flags that choose cells."""

    matrix: bool = False
    tier: str | None = None
    only: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    since: str | None = None
    among: frozenset[str] | None = None
    """The ids of the cells of a stored plan."""

    @property
    def every_cell(self) -> bool:
        return bool(self.matrix or self.tier or self.only or self.where or self.since)


@dataclass(frozen=True, slots=True)
class Chosen:
    """The cells that a choice leaves, and those that were dropped."""

    tier: str
    cells: list[Cell]
    dropped: list[Dropped]
    tiers_of_named: dict[Cell, list[str]]
    """For each cell that --only names in full, the tiers that have it."""


def choose(matrix: Matrix, choice: Choice) -> Chosen:
    tier = choice.tier or matrix.tiers.names[0]
    if tier not in matrix.tiers.names:
        raise InputError(f'unknown tier "{tier}"', suggest(tier, matrix.tiers.names))
    resolved = matrix.tiers.resolve(tier)
    cells = resolved.cells
    dropped = resolved.dropped
    named: dict[Cell, list[str]] = {}
    if choice.only:
        picked: set[Cell] = set()
        for pattern in choice.only:
            if found := find_cell(matrix, pattern):
                named[found] = tiers_with(matrix, found)
            picked.update(_only(matrix, tier, pattern, found))
        in_tier = [cell for cell in cells if cell in picked]
        cells = in_tier + sorted(picked.difference(in_tier), key=lambda cell: cell.id)
        dropped = [d for d in dropped if d.cell not in picked and _globs(d.cell, choice.only)]
    if choice.among is not None:
        cells = [cell for cell in cells if cell.id in choice.among]
    for where in choice.where:
        selector = _parse_where(matrix, where)
        cells = [cell for cell in cells if selector.matches(cell.values)]
        dropped = [entry for entry in dropped if selector.matches(entry.cell.values)]
        if not cells:
            fix = _reasons(dropped) or "Each --where must hold. `matrix` lists the cells."
            raise InputError(f'--where {where} leaves no cell of tier "{tier}"', fix)
    return Chosen(tier, cells, dropped, named)


def find_cell(matrix: Matrix, cell_id: str) -> Cell | None:
    """Find a cell of any tier, dropped or not."""
    return next((cell for cell in matrix.tiers.all_members() if cell.id == cell_id.lower()), None)


def require_cell(matrix: Matrix, cell_id: str) -> Cell:
    if cell := find_cell(matrix, cell_id):
        return cell
    ids = (cell.id for cell in matrix.tiers.all_members())
    raise InputError(f'no tier has a cell "{cell_id}"', suggest(cell_id, ids, "Cells"))


def tiers_with(matrix: Matrix, cell: Cell) -> list[str]:
    return [name for name in matrix.tiers.names if cell in matrix.tiers.members(name)]


def _only(matrix: Matrix, tier: str, pattern: str, exact: Cell | None) -> list[Cell]:
    if exact and exact.drop_reason:
        raise InputError(f"--only {pattern} leaves no cell", exact.drop_reason)
    resolved = matrix.tiers.resolve(tier)
    cells = [exact] if exact else [cell for cell in resolved.cells if _globs(cell, [pattern])]
    if not cells:
        fix = _reasons([entry for entry in resolved.dropped if _globs(entry.cell, [pattern])])
        if not fix and any(_globs(cell, [f"*{pattern}*"]) for cell in resolved.cells):
            fix = f"A glob must match the whole id. Did you mean '*{pattern}*'?"
        fix = fix or suggest(pattern, (cell.id for cell in resolved.cells), "Cells")
        raise InputError(f'--only {pattern} leaves no cell of tier "{tier}"', fix)
    return cells


def _globs(cell: Cell, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(cell.id, pattern.lower()) for pattern in patterns)


def _reasons(dropped: Sequence[Dropped]) -> str:
    return "\n".join(list(dict.fromkeys(entry.reason for entry in dropped))[:5])


def _parse_where(matrix: Matrix, text: str) -> Selector:
    """Read AXIS=SELECTOR. Commas make a list, except between the bounds of a range."""
    cut = min((text.index(sign) for sign in ("=", "<", ">", "!=") if sign in text), default=0)
    if cut == 0:
        raise InputError(f'--where takes AXIS=SELECTOR, not "{text}"', "Such as cuda='>=13'.")
    axis = text[:cut].strip()
    rest = text[cut:]
    rest = f"!{rest[2:]}" if rest.startswith("!=") else rest.lstrip("=")
    items: list[str] = []
    for part in map(str.strip, rest.split(",")):
        if items and part.startswith(("<", ">", "==", "!=")) and set("<>=") & set(items[-1]):
            items[-1] += f",{part}"
        else:
            items.append(part)
    if rest in matrix.axes.declared.get(axis, ()):
        items = [rest]
    problems = Problems()
    selector = compile_selector({axis: tuple(items)}, matrix.axes, problems)
    problems.raise_any()
    return selector
