"""Groups equal failures, and finds the smallest selector that tells their cells from the rest."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from pipelines.results.result import Result
from pipelines.support.text import comma_separated, count

VARIANT = "variant"
"""The name under which a run's variant is treated as one more axis."""

_MOST_AXES = 4
_MOST_COMPARISONS = 5_000_000
_MOST_NAMED = 3

AxisValues = Mapping[str, str]
"""A run's value on each axis."""
Selector = dict[str, list[str]]
"""The values accepted on each of some axes. An empty selector matches every run."""


class FailureGroup(msgspec.Struct, frozen=True):
    """Runs that failed in the same way, and the axis values that tell them from the rest."""

    results: list[Result]
    """Runs of one job that failed in the same way, or that have the same finding."""
    among: list[Result]
    """All runs of that job."""
    selectors: list[Selector]
    """The smallest selectors that match `results` and no run that passed.

    This is one empty selector if nothing passed, and an empty list if no selector fits.
    """
    tests: list[str] = []
    """The tests that failed in exactly these runs."""

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def line(self) -> str:
        """The line that explains the failure: a failed test's message, or the run's cause."""
        tests = set(self.tests)
        for case in self.first.cases:
            if case.name in tests and case.message:
                return case.message
        return self.first.cause_line

    @property
    def extent(self) -> str:
        """How much of the job is affected, such as "unit in 3 of 12 cells"."""
        first = self.first
        if len(self.among) == 1:
            text = first.job
            if first.variant:
                text += f" ({first.variant})"
            if first.cell:
                text += f" in {first.cell}"
            return text
        noun = "run" if any(result.variant for result in self.among) else "cell"
        if self._is_one_cells_sweep:
            noun = "variant"
        return f"{first.job} in {len(self.results)} of {count(len(self.among), noun)}"

    @property
    def _is_one_cells_sweep(self) -> bool:
        return all(result.sweep and result.cell == self.first.cell for result in self.among)

    @property
    def blame(self) -> str:
        """What the affected runs share, such as "every cell with cuda=13.0, and no other".

        It is empty if all of the job's runs are affected.
        """
        if len(self.among) == 1 or len(self.results) == len(self.among):
            return ""
        if self.selectors == [{}]:
            return "no run passed, so no axis is to blame"
        if not self.selectors:
            runs = [result.variant if result.sweep else result.cell for result in self.results]
            names = comma_separated(dict.fromkeys(map(str, runs)), _MOST_NAMED)
            return f"no selector tells them from those that passed ({names})"

        best, *others = self.selectors
        noun = "cell" if best.keys() <= self.first.axes.keys() else "run"
        if self._is_one_cells_sweep:
            noun = "one"
        text = f"every {noun} with {selector_text(best)}, and no other"
        if others:
            ties = comma_separated(map(selector_text, others), _MOST_NAMED)
            text += f" ({ties} would fit as well)"
        matching = [result for result in self.among if _matches(best, _axis_values(result))]
        stopped_earlier = len(matching) - len(self.results)
        if stopped_earlier:
            text += f"; {count(stopped_earlier, 'more such run')} did not get that far"
        return text


class _FailureKey(NamedTuple):
    """What two runs must share to count as having failed in the same way."""

    job: str
    status: str
    allowed: bool
    test: str
    """The name of the failed test, or "" if the run names none."""
    signature: str
    """The run's signature if it names no failed test, and otherwise ""."""


def group_failures(results: Sequence[Result]) -> list[FailureGroup]:
    """Group failed runs by test, or by their cause where the failed tests are unknown.

    Allowed failures come last.
    """
    runs_by_job: dict[str, list[Result]] = {}
    for result in results:
        runs_by_job.setdefault(result.job, []).append(result)
    passed_tests = {result.id: set(result.tests_that("passed")) for result in results}

    groups: dict[object, FailureGroup] = {}
    for key, failed in _runs_by_failure(results).items():
        among = runs_by_job[key.job]
        # A run that failed in another way might have failed in this one too, had it got there.
        passed = []
        for result in among:
            if result.status == "passed" or key.test in passed_tests[result.id]:
                passed.append(result)
        if not key.test:
            groups[key] = group_of(failed, among, passed)
            continue
        # Tests that failed in the same runs, and passed in the same runs, share a group.
        failed_ids = tuple(result.id for result in failed)
        passed_ids = tuple(result.id for result in passed)
        if (failed_ids, passed_ids) not in groups:
            groups[failed_ids, passed_ids] = group_of(failed, among, passed)
        groups[failed_ids, passed_ids].tests.append(key.test)
    return sorted(groups.values(), key=lambda group: group.first.allowed)


def _runs_by_failure(results: Sequence[Result]) -> dict[_FailureKey, list[Result]]:
    """Map each distinct failure to its runs. A run is listed once for each of its failed tests."""
    runs: dict[_FailureKey, list[Result]] = {}
    for result in results:
        if result.status not in ("failed", "error"):
            continue
        for test in result.tests_that("failed") or [""]:
            signature = "" if test else result.signature
            key = _FailureKey(result.job, result.status, result.allowed, test, signature)
            runs.setdefault(key, []).append(result)
    return runs


def group_of(
    affected: list[Result], among: list[Result], unaffected: Sequence[Result]
) -> FailureGroup:
    """Group the runs that have a fault, with selectors that tell them from runs known not to."""
    affected_values = [_axis_values(result) for result in affected]
    unaffected_values = [_axis_values(result) for result in unaffected]
    return FailureGroup(affected, among, separating(affected_values, unaffected_values))


def separating(failed: Sequence[AxisValues], passed: Sequence[AxisValues]) -> list[Selector]:
    """Find the smallest selectors that match every failed run and no passed run.

    Smallest means the fewest axes, and then the fewest values. Return an empty list if no
    selector fits, or if the search would take too long.
    """
    # A selector that names an axis must accept all the values that failed on it. That helps only
    # if some passed run has another value there.
    failed_values: Selector = {}
    for axis in dict.fromkeys(axis for run in failed for axis in run):
        values = list(dict.fromkeys(run.get(axis, "") for run in failed))
        if any(run.get(axis, "") not in values for run in passed):
            failed_values[axis] = values

    for axis_count in range(min(len(failed_values), _MOST_AXES) + 1):
        if math.comb(len(failed_values), axis_count) * len(passed) > _MOST_COMPARISONS:
            break
        fitting = []
        for axes in itertools.combinations(failed_values, axis_count):
            selector = {axis: failed_values[axis] for axis in axes}
            if not any(_matches(selector, run) for run in passed):
                fitting.append(selector)
        if fitting:
            fewest = min(map(_value_count, fitting))
            return [selector for selector in fitting if _value_count(selector) == fewest]
    return []


def selector_text(selector: Selector) -> str:
    """Write a selector as in "compiler=gcc,clang and cuda=13.0"."""
    return " and ".join(f"{axis}={','.join(values)}" for axis, values in selector.items())


def _axis_values(result: Result) -> AxisValues:
    variant = result.variant_without_sweep
    if variant:
        return {**result.axes, **result.sweep, VARIANT: variant}
    return {**result.axes, **result.sweep}


def _matches(selector: Selector, values: AxisValues) -> bool:
    return all(values.get(axis, "") in accepted for axis, accepted in selector.items())


def _value_count(selector: Selector) -> int:
    return sum(len(values) for values in selector.values())
