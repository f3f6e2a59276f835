"""Deals the tests of a split job to its parts by their last times, and checks the shares."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pipelines.matrix.plan import Run, RunId, describe
from pipelines.results.result import Case, Result
from pipelines.support.text import comma_separated

Deal = dict[str, int]
"""The number of the part for each test that is known. The parts take any others in turns."""

# Another deal is another cache key, so the last one stays unless a new one is clearly quicker.
_WORTH_A_NEW_DEAL = 1.05
_NOISE_SECONDS = 0.5
_LEAST_SECONDS = 0.01
_UNKNOWN_SECONDS = 1.0  # more than the noise, so that tests with no times are balanced by count
_MOST_NAMED = 3


def deals_for(runs: Iterable[Run], results: Iterable[Result]) -> dict[str, Deal]:
    """Deal the tests of each split job among the runs, under the `describe` of its whole."""
    parts_of = {run.whole: run.job.part.of for run in runs if run.job.part}
    by_whole = _by_whole(results)
    return {
        describe(whole): _deal(by_whole.get(whole, ()), parts) for whole, parts in parts_of.items()
    }


def cases_of(names: Iterable[str], cases: Iterable[Case]) -> dict[str, list[Case]]:
    """Find the cases that tell of each test.

    A test may have cases of its own, as "net/1 sends", and a log may leave out a test's folder.
    """
    by_name = {case.name: case for case in cases}
    in_order = sorted(by_name)
    found = {}
    for name in names:
        first = bisect.bisect_left(in_order, f"{name}/")
        end = bisect.bisect_left(in_order, f"{name}0")  # the character after the slash
        last_part = name.rpartition("/")[2].strip()
        matching = [name] if name in by_name else in_order[first:end] or [last_part]
        found[name] = [by_name[each] for each in matching if each in by_name]
    return found


def objections_to_shares(results: Iterable[Result], *, needs_all_parts: bool) -> Iterator[str]:
    """Object unless the parts of each split job have between them run each test once."""
    results = list(results)
    with_failure = {(result.job, result.cell) for result in results if result.status != "passed"}
    for whole, parts in _by_whole(result for result in results if result.share).items():
        shares = [part.share for part in parts if part.share]
        if whole[:2] in with_failure:
            continue
        if len(shares) < shares[0].parts:
            if needs_all_parts:
                yield f"only {len(shares)} of the {shares[0].parts} parts of {describe(whole)} ran"
            continue
        times_run = Counter(name for share in shares for name in share.tests)
        twice = [name for name, times in times_run.items() if times > 1]
        if len({share.all_tests for share in shares}) > 1:
            yield f"the parts of {describe(whole)} did not list the same tests"
        elif twice:
            yield f"several parts of {describe(whole)} ran {comma_separated(twice, _MOST_NAMED)}"
        elif len(times_run) != shares[0].total:
            yield f"the parts of {describe(whole)} ran {len(times_run)} of {shares[0].total} tests"
        elif any(part.tests for part in parts) and not any(_passes(part) for part in parts):
            yield f"no test of {describe(whole)} ran: all were skipped"


def _passes(result: Result) -> int:
    return result.tests.passed if result.tests else 0


def _by_whole(results: Iterable[Result]) -> dict[RunId, list[Result]]:
    grouped = defaultdict(list)
    for result in results:
        variant = result.share.whole if result.share else result.variant
        grouped[result.job, result.cell, variant].append(result)
    return grouped


def _deal(earlier: Sequence[Result], parts: int) -> Deal:
    """Give each test, the longest first, to the part that has least so far."""
    seconds: dict[str, float] = {}
    last_deal: Deal = {}
    for result in sorted(earlier, key=lambda result: result.started):
        share = result.share
        names = share.tests if share else [case.name for case in result.cases]
        for name, cases in cases_of(names, result.cases).items():
            if cases:
                seconds[name] = max(_LEAST_SECONDS, sum(case.seconds for case in cases))
            else:
                seconds[name] = _UNKNOWN_SECONDS
        if share and share.parts == parts:
            last_deal |= dict.fromkeys(names, share.number)

    new_deal: Deal = {}
    loads = dict.fromkeys(range(1, parts + 1), 0.0)
    for name in sorted(seconds, key=lambda name: (-seconds[name], name)):
        new_deal[name] = min(loads, key=loads.__getitem__)
        loads[new_deal[name]] += seconds[name]
    may_stay = last_deal.keys() == seconds.keys()
    tolerated = _WORTH_A_NEW_DEAL * max(loads.values()) + _NOISE_SECONDS
    if may_stay and _longest(last_deal, seconds) <= tolerated:
        return dict(sorted(last_deal.items()))
    return dict(sorted(new_deal.items()))


def _longest(deal: Deal, seconds: Mapping[str, float]) -> float:
    loads: dict[int, float] = defaultdict(float)
    for name, number in deal.items():
        loads[number] += seconds[name]
    return max(loads.values(), default=0)
