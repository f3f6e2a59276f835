"""Whether pairs of figures show a change past a limit, by Wilcoxon's signed-rank test.

The test assumes no distribution, and a pair that something else has disturbed sways it little.
"""

import functools
from collections.abc import Sequence
from statistics import median
from typing import Literal

LOOKS = (7, 10, 15, 22, 33, 50, 75)
"""After how many pairs it is asked. Each look is a chance to err, so there are few."""

_RISK_OF_RED = 0.01
_RISK_OF_GREEN = 0.025


def decide(excesses: Sequence[float], figures: int) -> Literal["worse", "fine"] | None:
    """`excesses` say by how much each pair was past the limit. All `figures` share the risk."""
    # The median must agree, since the test can be swayed by figures that fall into two groups.
    if median(excesses) > 0:
        return "worse" if chance_of(excesses) <= _RISK_OF_RED / figures else None
    return "fine" if chance_of([-each for each in excesses]) <= _RISK_OF_GREEN else None


def chance_of(differences: Sequence[float]) -> float:
    """Give the chance that noise around zero would look at least this positive."""
    # Of two of one size the positive one ranks lower, and zero counts against, to be safe.
    ordered = sorted(differences, key=lambda each: (abs(each), each <= 0))
    score = sum(rank for rank, each in enumerate(ordered, 1) if each > 0)
    return sum(_ways(len(ordered))[score:]) / (1 << len(ordered))


@functools.cache
def _ways(ranks: int) -> list[int]:
    """Count the subsets of 1 to `ranks` that have each sum."""
    if ranks == 0:
        return [1]
    fewer = _ways(ranks - 1)
    padding = [0] * ranks
    return [a + b for a, b in zip(fewer + padding, padding + fewer, strict=True)]
