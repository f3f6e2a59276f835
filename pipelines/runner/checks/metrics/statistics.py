"""Tells whether pairs of measurements show a change past a limit, by Wilcoxon's signed-rank test.

The test assumes no distribution, and a pair that something else has disturbed sways it little.
"""

import functools
from collections.abc import Sequence
from statistics import median
from typing import Literal

LOOKS = (7, 10, 15, 22, 33, 50, 75)
"""The numbers of pairs after which we try to decide. Each look may err, so there are few."""

_RISK_OF_FALSE_RED = 0.01
_RISK_OF_FALSE_GREEN = 0.025


def decide(excesses: Sequence[float], measurements: int) -> Literal["worse", "fine"] | None:
    """Say whether a measurement got worse than its limit allows, or None if more pairs must tell.

    `excesses` say by how much each pair was past the limit. `measurements` is the number of
    measurements that are being judged, which share the risk of a false "worse".
    """
    # The median must agree, since the test can be swayed by values that fall into two groups.
    if median(excesses) > 0:
        return "worse" if p_value(excesses) <= _RISK_OF_FALSE_RED / measurements else None
    margins = [-excess for excess in excesses]
    return "fine" if p_value(margins) <= _RISK_OF_FALSE_GREEN else None


def p_value(differences: Sequence[float]) -> float:
    """Return the p-value: the chance that noise around zero would look at least this positive."""
    # To be safe, the positive one of two equal sizes ranks lower, and zero counts as negative.
    by_size = sorted(differences, key=lambda difference: (abs(difference), difference <= 0))
    positive_ranks = [rank for rank, difference in enumerate(by_size, 1) if difference > 0]
    # With noise alone, each subset of the ranks is as likely as any other to be the positive one.
    subsets_by_sum = _count_subsets_by_sum(len(by_size))
    at_least_as_positive = sum(subsets_by_sum[sum(positive_ranks) :])
    return at_least_as_positive / (1 << len(by_size))


@functools.cache
def _count_subsets_by_sum(highest: int) -> list[int]:
    """Count the subsets of 1 to `highest` that have each sum. The sum is the index."""
    if highest == 0:
        return [1]
    smaller = _count_subsets_by_sum(highest - 1)
    padding = [0] * highest
    without_highest = smaller + padding
    with_highest = padding + smaller
    return [a + b for a, b in zip(without_highest, with_highest, strict=True)]
