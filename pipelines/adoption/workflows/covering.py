"""Describes a set of cells by few selectors. Everything here is a pure function."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

Point = tuple[str, ...]
"""A cell's value on each axis."""
Box = tuple[tuple[str, ...], ...]
"""Some values of each axis, which stand for their product."""


def cover(points: Sequence[Point], axes: Box, is_allowed: Callable[[Point], bool]) -> list[Box]:
    """Find few boxes that hold all `points`, and nothing that is not allowed.

    Each box is grown from a point, one axis after another. Several orders of the axes are tried.
    """
    orders = [[*range(start, len(axes)), *range(start)] for start in range(len(axes) or 1)]
    orders += [order[::-1] for order in orders]
    covers = (_cover_in_order(points, axes, is_allowed, order) for order in orders)
    return min(covers, key=len)


def _cover_in_order(
    points: Sequence[Point], axes: Box, is_allowed: Callable[[Point], bool], order: Sequence[int]
) -> list[Box]:
    boxes: list[Box] = []
    for point in points:
        if any(holds(box, point) for box in boxes):
            continue
        grown: list[tuple[str, ...]] = [(value,) for value in point]
        for axis in order:
            before, after = grown[:axis], grown[axis + 1 :]
            grown[axis] = tuple(
                value
                for value in axes[axis]
                if all(map(is_allowed, itertools.product(*before, [value], *after)))
            )
        boxes.append(tuple(grown))
    return boxes


def holds(box: Box, point: Point) -> bool:
    return all(value in values for value, values in zip(point, box, strict=True))


def selectors_for(chosen: Collection[Point], cells: Sequence[Point], axes: Box) -> list[Box]:
    """Find boxes that hold each chosen cell once, and no other cell. The rest does not matter."""
    boxes: list[Box] = []
    remaining = [cell for cell in cells if cell in chosen]
    while remaining:
        others = [cell for cell in cells if cell not in remaining]
        box = _widest_box(remaining, others, axes)
        boxes.append(box)
        remaining = [cell for cell in remaining if not holds(box, cell)]
    return boxes


def _widest_box(wanted: Sequence[Point], others: Sequence[Point], axes: Box) -> Box:
    """Grow a box from the first wanted cell. It leaves whole as many axes as it can."""

    def is_clear(box: Sequence[tuple[str, ...]]) -> bool:
        return not any(holds(tuple(box), other) for other in others)

    box: list[tuple[str, ...]] = [(value,) for value in wanted[0]]
    for cell in wanted:
        joined = [
            tuple(value for value in axes[axis] if value in box[axis] or value == cell[axis])
            for axis in range(len(axes))
        ]
        if is_clear(joined):
            box = joined
    for axis, values in enumerate(axes):
        if is_clear([*box[:axis], values, *box[axis + 1 :]]):
            box[axis] = values
    return tuple(box)


def rows_and_exclusions(cells: Sequence[Point], axes: Box) -> tuple[list[Box], list[Box]]:
    """Describe exactly these cells as the union of some rows, less some exclusions."""
    known = set(cells)

    def rows_given(exclusions: Sequence[Box]) -> list[Box]:
        def is_allowed(point: Point) -> bool:
            return point in known or any(holds(box, point) for box in exclusions)

        return cover(cells, axes, is_allowed)

    exclusions: list[Box] = []
    rows = rows_given(exclusions)
    candidates = list(_pairs_that_never_meet(cells, axes))
    while candidates and len(rows) > 1:
        trials = [(rows_given([*exclusions, box]), box) for box in candidates]
        fewer_rows, exclusion = min(trials, key=lambda trial: len(trial[0]))
        if len(fewer_rows) >= len(rows):
            break
        rows = fewer_rows
        exclusions.append(exclusion)
        candidates = [
            box for each, box in trials if box != exclusion and len(each) <= len(rows) + 2
        ]
    return [_tightened(row, cells, axes) for row in rows], exclusions


def _tightened(box: Box, cells: Sequence[Point], axes: Box) -> Box:
    """Take out of a box the values that none of its cells has. A whole axis is shorter as it is."""
    inside = [cell for cell in cells if holds(box, cell)]
    tight = []
    for axis, values in enumerate(box):
        used = tuple(value for value in values if any(cell[axis] == value for cell in inside))
        tight.append(values if values == axes[axis] and len(used) > 1 else used)
    return tuple(tight)


def _pairs_that_never_meet(cells: Sequence[Point], axes: Box) -> Iterator[Box]:
    """Yield for each value of each axis a box of it and the values of another that it never has."""
    for first, second in itertools.permutations(range(len(axes)), 2):
        met = {(cell[first], cell[second]) for cell in cells}
        for value in axes[first]:
            strangers = tuple(other for other in axes[second] if (value, other) not in met)
            if strangers:
                box = list(axes)
                box[first] = (value,)
                box[second] = strangers
                yield tuple(box)
