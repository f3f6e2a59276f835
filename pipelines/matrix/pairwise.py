"""Pairwise reduction: picks a small set of cells that still has every pair of values.

This is the set cover problem, solved greedily. Each thing to cover has a bit, and each cell has a
mask of the bits that it covers.
"""

import heapq
import itertools
from collections.abc import Iterable, Sequence

from pipelines.matrix.axes import Values

Pair = tuple[tuple[str, str], ...]
"""Two (axis, value) items of a cell, or fewer if the file has fewer axes."""


def pairs_of(values: Values) -> Iterable[Pair]:
    """List a cell's pairs of values. With one axis, each value stands for itself."""
    return itertools.combinations(values.items(), min(2, len(values)))


def reduce_pairwise(
    cells: Sequence[Values], keep: Iterable[int] = (), groups: Iterable[Iterable[int]] = ()
) -> list[int]:
    """Return the sorted indices of a few cells that together have every pair of values.

    The result includes every index in `keep`, and at least one from each of `groups`.
    """
    bit_of: dict[Pair | int, int] = {}  # Keyed by a pair, or by the number of a group.
    masks = []
    for cell in cells:
        mask = 0
        for pair in pairs_of(cell):
            bit = bit_of.setdefault(pair, len(bit_of))
            mask |= 1 << bit
        masks.append(mask)
    for group_number, group in enumerate(groups):
        for index in group:
            bit = bit_of.setdefault(group_number, len(bit_of))
            masks[index] |= 1 << bit

    kept = set(keep)
    uncovered = (1 << len(bit_of)) - 1
    for index in kept:
        uncovered &= ~masks[index]
    picked = _pick_greedily(masks, uncovered)
    return sorted(kept.union(_without_redundant(picked, masks, uncovered)))


def _pick_greedily(masks: Sequence[int], uncovered: int) -> list[int]:
    """Pick the cell that covers the most uncovered bits, again and again until none is left."""
    # The heap holds each cell's gain when it was last looked at, negated to put the largest first.
    # A gain only ever falls, so a cell that leads and whose gain is unchanged is the best.
    heap = [(-(mask & uncovered).bit_count(), index) for index, mask in enumerate(masks)]
    heapq.heapify(heap)
    picked = []
    while uncovered:
        negated_last_gain, index = heapq.heappop(heap)
        gain = (masks[index] & uncovered).bit_count()
        if gain == -negated_last_gain:
            picked.append(index)
            uncovered &= ~masks[index]
        elif gain:
            heapq.heappush(heap, (-gain, index))
    return picked


def _without_redundant(picked: list[int], masks: Sequence[int], uncovered: int) -> list[int]:
    """Drop each pick that covers nothing beyond what the remaining picks cover."""
    covered_after: dict[int, int] = {}
    covered = 0
    for index in reversed(picked):
        covered_after[index] = covered
        covered |= masks[index]

    useful = []
    for index in picked:
        covered_by_no_other = masks[index] & uncovered & ~covered_after[index]
        if covered_by_no_other:
            useful.append(index)
            uncovered &= ~masks[index]
    return useful
