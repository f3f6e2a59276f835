"""Chooses cells by the flags of a command: --tier, --only and --where."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.config.problems import Problems
from pipelines.errors import InputError
from pipelines.matrix.cells import Cell
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.selectors import Selector, compile_selector
from pipelines.matrix.tiers import Dropped, summarise_reasons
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
    """The ids of the cells of a stored plan. If given, no other cell is chosen."""

    @property
    def every_cell(self) -> bool:
        """Whether a job runs in every chosen cell. With no flag, it runs in the first only."""
        return bool(self.matrix or self.tier or self.only or self.where or self.since)


@dataclass(frozen=True, slots=True)
class Chosen:
    """The cells that a `Choice` selects."""

    tier: str
    cells: list[Cell]
    dropped: list[Dropped]
    """The cells that match the flags, but that the tier leaves out."""
    tiers_of_named: dict[Cell, list[str]]
    """For each cell that --only names in full, the tiers that have it."""
    where: Sequence[Selector] = ()
    """The selectors of --where, which may also choose among the combinations of sweeps."""


def choose(matrix: Matrix, choice: Choice) -> Chosen:
    """Apply the flags to the cells of a tier. Raises InputError if a flag leaves no cell."""
    tier = choice.tier or matrix.tiers.names[0]
    if tier not in matrix.tiers.names:
        raise InputError(f'unknown tier "{tier}"', suggest(tier, matrix.tiers.names))
    resolved = matrix.tiers.resolve(tier)
    chosen = Chosen(tier, resolved.cells, resolved.dropped, tiers_of_named={})
    if choice.only:
        chosen = _apply_only(matrix, chosen, choice.only)

    cells = chosen.cells
    dropped = chosen.dropped
    if choice.among is not None:
        cells = [cell for cell in cells if cell.id in choice.among]
    selectors = [_parse_where(matrix, where) for where in choice.where]
    for where, selector in zip(choice.where, selectors, strict=True):
        cells = [cell for cell in cells if selector.matches(cell.values)]
        dropped = [entry for entry in dropped if selector.matches(entry.cell.values)]
        if not cells:
            reasons = summarise_reasons(entry.reason for entry in dropped)
            fix = reasons or "Each --where must hold. `matrix` lists the cells."
            raise InputError(f'--where {where} leaves no cell of tier "{tier}"', fix)
    return Chosen(tier, cells, dropped, chosen.tiers_of_named, selectors)


def find_cell(matrix: Matrix, cell_id: str) -> Cell | None:
    """Find a cell of any tier by its id, whether it is dropped or not."""
    wanted_id = cell_id.lower()
    for cell in matrix.tiers.all_members():
        if cell.id == wanted_id:
            return cell
    return None


def require_cell(matrix: Matrix, cell_id: str) -> Cell:
    """Find a cell of any tier by its id, or raise InputError with the nearest id."""
    cell = find_cell(matrix, cell_id)
    if cell is None:
        ids = (member.id for member in matrix.tiers.all_members())
        raise InputError(f'no tier has a cell "{cell_id}"', suggest(cell_id, ids, "Cells"))
    return cell


def tiers_with(matrix: Matrix, cell: Cell) -> list[str]:
    """List the tiers whose rows give a cell, including any that then drop it."""
    return [name for name in matrix.tiers.names if cell in matrix.tiers.members(name)]


def _apply_only(matrix: Matrix, whole_tier: Chosen, patterns: Sequence[str]) -> Chosen:
    """Keep the cells that --only names: by a full id from any tier, or by a glob from this one."""
    picked: set[Cell] = set()
    tiers_of_named: dict[Cell, list[str]] = {}
    for pattern in patterns:
        named_cell = find_cell(matrix, pattern)
        if named_cell is None:
            picked.update(_cells_matching_glob(whole_tier, pattern))
        elif named_cell.drop_reason:
            raise InputError(f"--only {pattern} leaves no cell", named_cell.drop_reason)
        else:
            picked.add(named_cell)
            tiers_of_named[named_cell] = tiers_with(matrix, named_cell)

    in_tier = [cell for cell in whole_tier.cells if cell in picked]
    outside_tier = sorted(picked.difference(in_tier), key=lambda cell: cell.id)
    dropped = []
    for entry in whole_tier.dropped:
        if entry.cell not in picked and any(_id_matches(entry.cell, glob) for glob in patterns):
            dropped.append(entry)
    return Chosen(whole_tier.tier, in_tier + outside_tier, dropped, tiers_of_named)


def _cells_matching_glob(whole_tier: Chosen, glob: str) -> list[Cell]:
    """Return the cells whose ids match a glob. If none does, raise InputError to say why."""
    cells = [cell for cell in whole_tier.cells if _id_matches(cell, glob)]
    if cells:
        return cells
    dropped = [entry for entry in whole_tier.dropped if _id_matches(entry.cell, glob)]
    if dropped:
        fix = summarise_reasons(entry.reason for entry in dropped)
    elif any(_id_matches(cell, f"*{glob}*") for cell in whole_tier.cells):
        fix = f"A glob must match the whole id. Did you mean '*{glob}*'?"
    else:
        fix = suggest(glob, (cell.id for cell in whole_tier.cells), "Cells")
    raise InputError(f'--only {glob} leaves no cell of tier "{whole_tier.tier}"', fix)


def _id_matches(cell: Cell, glob: str) -> bool:
    return fnmatch.fnmatchcase(cell.id, glob.lower())


def _parse_where(matrix: Matrix, text: str) -> Selector:
    """Compile the argument of --where, such as `compiler=gcc,clang`, `cuda>=13` or `cuda!=none`."""
    operator_positions = [text.index(sign) for sign in ("=", "<", ">", "!=") if sign in text]
    axis_end = min(operator_positions, default=0)
    if axis_end == 0:
        raise InputError(f'--where takes AXIS=SELECTOR, not "{text}"', "Such as cuda='>=13'.")
    axis = text[:axis_end].strip()
    condition = text[axis_end:]
    if condition.startswith("!="):
        condition = "!" + condition.removeprefix("!=")
    else:
        condition = condition.lstrip("=")

    # The name of a declared value may itself have a comma.
    is_declared_value = condition in matrix.axes.declared.get(axis, ())
    items = [condition] if is_declared_value else _split_items(condition)
    problems = Problems()
    selector = compile_selector({axis: tuple(items)}, matrix.axes, problems)
    problems.raise_any()
    return selector


def _split_items(condition: str) -> list[str]:
    """Split at commas, except between the bounds of a range: `none,>=12,<13` has two items."""
    items: list[str] = []
    for part in map(str.strip, condition.split(",")):
        is_bound = part.startswith(("<", ">", "==", "!="))
        follows_bound = bool(items) and any(sign in items[-1] for sign in "<>=")
        if is_bound and follows_bound:
            items[-1] += f",{part}"
        else:
            items.append(part)
    return items
