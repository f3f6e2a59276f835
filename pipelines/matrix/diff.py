"""Compares two versions of a matrix.yaml, tier by tier."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pipelines.config.merge import set_values, shown_value
from pipelines.matrix.cells import Cell
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.pairwise import pairs_of


@dataclass(frozen=True, slots=True)
class TierDiff:
    """What an edit does to one tier. Cells are named by their ids. False if nothing differs."""

    tier: str
    added: list[str]
    removed: list[str]
    changed: list[str]
    """The cells that stay, with other settings."""
    changes: dict[str, list[str]]
    """For each changed cell, a line for each setting that differs."""
    uncovered: list[str]
    """Pairs of values that some cell had, and none has now."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.uncovered)


def diff_tiers(old: Matrix | None, new: Matrix, only: str | None = None) -> list[TierDiff]:
    """Compare each tier that either matrix has, or only one. `old` is None for a new file."""
    tiers = list(new.tiers.names)
    if old:
        tiers += [tier for tier in old.tiers.names if tier not in new.tiers.names]
    return [_diff_tier(tier, old, new) for tier in tiers if only is None or tier == only]


def _cells_by_id(matrix: Matrix | None, tier: str) -> dict[str, Cell]:
    if matrix is None or tier not in matrix.tiers.names:
        return {}
    return {cell.id: cell for cell in matrix.tiers.resolve(tier).cells}


def _diff_tier(tier: str, old: Matrix | None, new: Matrix) -> TierDiff:
    old_cells = _cells_by_id(old, tier)
    new_cells = _cells_by_id(new, tier)

    changes = {}
    for cell_id, new_cell in new_cells.items():
        if cell_id in old_cells:
            lines = _setting_changes(old_cells[cell_id], new_cell)
            if lines:
                changes[cell_id] = lines

    if tier in new.tiers.names:
        successors = list(new_cells.values())
    else:
        # The work of a tier that is gone may have passed to any other.
        successors = list(new.tiers.all_cells())

    return TierDiff(
        tier,
        added=[cell_id for cell_id in new_cells if cell_id not in old_cells],
        removed=[cell_id for cell_id in old_cells if cell_id not in new_cells],
        changed=list(changes),
        changes=changes,
        uncovered=_uncovered_pairs(old_cells.values(), successors),
    )


def _uncovered_pairs(old_cells: Iterable[Cell], new_cells: Iterable[Cell]) -> list[str]:
    """Describe each pair of values that only old cells have: `compiler=gcc with cuda=12.6`."""
    # Pairs are compared as sets, since the edit may have reordered the axes.
    covered: set[frozenset[tuple[str, str]]] = set()
    for cell in new_cells:
        covered.update(frozenset(pair) for pair in pairs_of(cell.values))
        # If the old file had one axis, its "pairs" are single values.
        covered.update(frozenset([item]) for item in cell.values.items())

    uncovered = {}
    for cell in old_cells:
        for pair in pairs_of(cell.values):
            if pair and frozenset(pair) not in covered:
                uncovered[pair] = " with ".join(f"{axis}={value}" for axis, value in pair)
    return list(uncovered.values())


def _setting_changes(old_cell: Cell, new_cell: Cell) -> list[str]:
    """Return a line for each setting that differs between two versions of a cell."""
    old_settings = dict(set_values(old_cell.settings))
    new_settings = dict(set_values(new_cell.settings))
    lines = []
    for key in old_settings | new_settings:
        old = old_settings.get(key)
        new = new_settings.get(key)
        if old != new:
            lines.append(f"{key}: {_describe_change(key, old, new)}")
    return lines


def _describe_change(key: str, old: Any, new: Any) -> str:
    """Say which items a list lost and gained, or else give `old -> new`. None means unset."""
    if isinstance(old or new, tuple):
        old = old or ()
        new = new or ()
        lost = [f"lost {shown_value(key, item)}" for item in old if item not in new]
        gained = [f"gained {shown_value(key, item)}" for item in new if item not in old]
        if lost or gained:
            return ", ".join(lost + gained)
    shown_old = "unset" if old is None else shown_value(key, old)
    shown_new = "unset" if new is None else shown_value(key, new)
    return f"{shown_old} -> {shown_new}"
