"""Splits a plan over machines, so that each run is done once and images are built rarely."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence

from pipelines.errors import InputError
from pipelines.matrix.plan import Run, RunId

# The axes that decide a cell's image, in the order by which cells are sorted into shards.
_TOOLCHAIN_AXES = ("arch", "distro", "compiler", "language", "cuda")


def parse_shard(text: str) -> tuple[int, int]:
    """Read the I/N of --shard into the shard's number, which counts from 1, and the total."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if match:
        number = int(match[1])
        total = int(match[2])
        if 1 <= number <= total:
            return number, total
    raise InputError(f'--shard takes I/N, not "{text}"', "I counts from 1 to N, as in 2/4.")


def split(
    runs: Sequence[Run], shards: int, seconds: Mapping[RunId, float] | None = None
) -> list[list[Run]]:
    """Split runs into exactly `shards` lists, in order. The last are empty if runs are few.

    A cell's runs stay together, as do runs that need each other. Cells are sorted by toolchain and
    cut into even stretches, so a shard shares images and a compile cache. Stretches are even by the
    `seconds` that their runs last took, where those are known.
    """
    groups = sorted(connected(runs), key=_toolchain_order)
    shards_in_use = min(shards, len(groups))
    shard_of: dict[Run, int] = {}
    weights = _weights(groups, seconds or {})
    for group, shard in zip(groups, _cut_evenly(weights, shards_in_use), strict=True):
        for run in group:
            shard_of[run] = shard

    runs_by_shard: list[list[Run]] = [[] for _ in range(shards)]
    for run in runs:
        runs_by_shard[shard_of[run]].append(run)
    return runs_by_shard


def _weights(groups: Sequence[Sequence[Run]], seconds: Mapping[RunId, float]) -> list[float]:
    """Estimate the time of each group. A run that is not known takes the median of the others."""
    known = [seconds[run.id] for group in groups for run in group if run.id in seconds]
    if not any(known):
        return [1.0] * len(groups)
    usual = statistics.median(known)
    return [sum(seconds.get(run.id, usual) for run in group) for group in groups]


def _cut_evenly(weights: Sequence[float], stretches: int) -> Iterator[int]:
    """Cut a row of weights into stretches of like sums, none empty. Yield each weight's stretch."""
    stretch = 0
    taken = 0.0
    left = sum(weights)  # of this stretch and the later ones
    for position, weight in enumerate(weights):
        later_stretches = stretches - stretch - 1
        is_full = taken + weight / 2 > left / (later_stretches + 1)
        must_move_on = len(weights) - position == later_stretches
        if position and later_stretches and (is_full or must_move_on):
            stretch += 1
            left -= taken
            taken = 0.0
        taken += weight
        yield stretch


def connected(runs: Sequence[Run]) -> list[list[Run]]:
    """Group the runs that must share a machine, since they share a cell or one needs another."""
    # A union-find forest. Its nodes are the cells, and the runs that have no cell.
    parents: dict[object, object] = {}

    def root(run: Run) -> object:
        node: object = run.cell or run
        parents.setdefault(node, node)
        while parents[node] is not node:
            grandparent = parents[parents[node]]
            parents[node] = grandparent  # Shortens the path for later look-ups.
            node = grandparent
        return node

    given_runs = set(runs)
    for run in runs:
        for need in given_runs.intersection(run.needs):
            parents[root(run)] = root(need)
    groups: dict[object, list[Run]] = {}
    for run in runs:
        groups.setdefault(root(run), []).append(run)
    return list(groups.values())


def _toolchain_order(group: list[Run]) -> list[str]:
    """Return a key that sorts groups by the toolchain of their first cell."""
    for run in group:
        if run.cell:
            return [run.cell.value(axis) for axis in _TOOLCHAIN_AXES]
    return []
