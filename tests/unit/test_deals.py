"""Dealing a split job's tests, and cutting a plan into shards, by the times of the last run."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import make_plan
from pipelines.matrix.shards import split
from pipelines.results.deals import deals_for, objections_to_shares
from pipelines.results.result import Case, Result, Share
from pipelines.results.result import TestCounts as Counts
from tests.support import matrix_of

RUNS = make_plan(matrix_of("jobs: {unit: {split: 3}}"), Choice(matrix=True)).runs


def part(number, seconds, total=3, all_tests="same", status="passed"):
    share = Share(whole=None, number=number, parts=3, tests=tuple(seconds), all_tests=all_tests, total=total)  # fmt: skip
    cases = tuple(Case(name=name, status=status, seconds=time) for name, time in seconds.items())
    counts = Counts(**{status: len(cases)})
    run = ("unit", "default", f"{number}/3")
    return Result.of(run, status="passed", share=share, cases=cases, tests=counts)


def deal_after(*results):
    return deals_for(RUNS, results)["unit in default"]


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=30))
def test_no_part_gets_more_than_its_third_and_one_test_and_the_deal_then_stays(times):
    seconds = {f"t{number}": time for number, time in enumerate(times)}
    deal = deal_after(part(1, seconds))
    assert deal.keys() == seconds.keys()
    shares = [{name: seconds[name] for name in deal if deal[name] == n} for n in (1, 2, 3)]
    assert (
        max(sum(share.values()) for share in shares) <= 1.05 * (sum(times) / 3 + max(times)) + 0.5
    )
    assert deal_after(*(part(n, share) for n, share in enumerate(shares, 1))) == deal


def test_tests_with_no_times_are_balanced_by_count():
    untimed = msgspec.structs.replace(part(1, dict.fromkeys("abc", 1)), cases=())
    assert deal_after(untimed) == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize(
    ("third", "objection"),
    [
        (part(3, {"c": 1}), None),
        (part(3, {"a": 1}), "several parts of unit in default ran a"),
        (part(3, {}), "the parts of unit in default ran 2 of 3 tests"),
        (part(3, {"c": 1}, all_tests="other"), "the parts of unit in default did not list the same tests"),
    ],
)  # fmt: skip
def test_each_test_must_have_run_in_exactly_one_part(third, objection):
    results = [part(1, {"a": 1}), part(2, {"b": 1}), third]
    assert next(objections_to_shares(results, needs_all_parts=False), None) == objection


def test_a_suite_that_skips_in_every_part_is_not_green():
    results = [part(n, {name: 0}, status="skipped") for n, name in enumerate("abc", 1)]
    assert "all were skipped" in next(objections_to_shares(results, needs_all_parts=False))


@given(st.lists(st.floats(0, 100), min_size=6, max_size=6), st.integers(1, 6))
def test_no_shard_is_empty_whatever_the_times(times, shards):
    runs = make_plan(matrix_of("axes: {n: [a, b, c, d, e, f]}"), Choice(matrix=True)).runs
    stretches = split(runs, shards, dict(zip((run.id for run in runs), times, strict=True)))
    assert all(stretches)
    assert [run for stretch in stretches for run in stretch] == runs


def test_a_slow_cell_gets_a_shard_to_itself():
    runs = make_plan(matrix_of("axes: {n: [a, b, c, d, e, f]}"), Choice(matrix=True)).runs
    seconds = {run.id: 10.0 for run in runs} | {runs[0].id: 50.0}
    assert [len(stretch) for stretch in split(runs, 2, seconds)] == [1, 5]


@pytest.mark.parametrize(
    ("job", "fix"),
    [
        ("{split: 2}", "a GoogleTest program"),
        ("{split: 2, run: echo $PIPELINES_TESTS}", "Give it list-tests"),
        ("{split: 2, run: ls, list-tests: ls}", "must take its tests from"),
        ("{run: ls, list-tests: ls}", "Set split too"),
    ],
)
def test_a_job_whose_tests_cannot_be_dealt_is_refused(checkout, job, fix):
    assert fix in checkout.hello(f"jobs: {{unit: {job}}}").run("unit", status=2).err
