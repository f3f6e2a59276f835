"""The order in which runs are offered to the scheduler."""

from collections import Counter
from collections.abc import Callable, Sequence

from pipelines.matrix.plan import Run, with_needs

_TOOLCHAIN_AXES = ("distro", "compiler", "language")


def by_priority(runs: Sequence[Run], failed_last_time: Callable[[Run], bool]) -> list[Run]:
    """Put first what failed last time, then a build for each toolchain, to warm the cache."""
    urgent = with_needs(filter(failed_last_time, runs))
    builds_so_far: Counter[tuple[str, ...]] = Counter()
    turn_in_toolchain = {}
    for run in runs:
        if run.cell and run.is_build:
            toolchain = tuple(run.cell.value(axis) for axis in _TOOLCHAIN_AXES)
            turn_in_toolchain[run] = builds_so_far[toolchain]
            builds_so_far[toolchain] += 1
    return sorted(runs, key=lambda run: (run not in urgent, turn_in_toolchain.get(run, 0)))
