import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.config.model import Thresholds
from pipelines.errors import ExitStatus
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import make_plan
from pipelines.report.remarks import remarks
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.plans import PlannedRun, StoredPlan
from pipelines.results.report import Report
from pipelines.results.result import Measurement, Result
from pipelines.results.verdict import BEST_TO_WORST, Gate, is_excused, judge
from tests.support import matrix_of

PLAN = StoredPlan(id="p", tier="all", commit="c", runs=[PlannedRun(job=job, cell=None, variant=None) for job in "abc"])  # fmt: skip
BETTER_TO_WORSE = [("passed", False), ("failed", True), ("skipped", True), ("skipped", False), ("error", False), ("failed", False)]  # fmt: skip


def result(job, level=0, **more):
    status, allowed = BETTER_TO_WORSE[level]
    return Result.of((job, None, None), status=status, allowed=allowed, **{"plan": "p", "commit": "c"} | more)  # fmt: skip


def rank(results, gate=None):
    return BEST_TO_WORST.index(judge(PLAN, results, gate).status)


levels = st.sampled_from([0, 0, 0, 1, 2, 3, 4, 5])
totals = st.builds(Totals, st.integers(0, 10), st.just(10))
percent = st.none() | st.integers(0, 10_000)
gates = st.none() | st.builds(
    Gate,
    commit=st.just("c"),
    thresholds=st.builds(Thresholds, min_coverage=percent, min_changed_coverage=percent, max_coverage_drop=percent),
    coverage=st.none() | st.builds(Coverage, files=st.fixed_dictionaries({"a": totals}), changed=st.none() | totals),
)  # fmt: skip


@settings(max_examples=300)
@given(st.tuples(levels, levels, levels), st.integers(0, 2), levels, gates)
def test_losing_a_result_or_making_one_worse_never_helps(before, index, other, gate):
    results = [result(job, level) for job, level in zip("abc", before, strict=True)]
    without = results[:index] + results[index + 1 :]
    worse = result("abc"[index], max(before[index], other))
    assert rank(without, gate) == 2
    assert rank([*without, worse], gate) >= rank(results, gate)
    assert rank([worse, *results], gate) == rank([*results, worse], gate) == rank([*without, worse], gate)  # fmt: skip
    assert rank(results, gate) >= rank(results)
    assert (rank(results) == 0) == (max(before) < 3)


@pytest.mark.parametrize("stranger", [{"plan": "earlier"}, {"commit": "other"}])
def test_a_result_of_another_plan_or_commit_counts_for_nothing(stranger):
    verdict = judge(PLAN, [result("a"), result("b"), result("c", **stranger)])
    assert (verdict.status, [run.job for run in verdict.missing]) == (ExitStatus.FAILED, ["c"])


GREEN = Gate(commit="c", thresholds=Thresholds(min_coverage=0, min_changed_coverage=0, max_coverage_drop=0))  # fmt: skip
MEASURED = Coverage(files={"a": Totals(1, 2)})


@pytest.mark.parametrize(
    ("change", "passed", "unjudged"),
    [
        ({}, True, ["coverage"]),
        ({"expects_coverage": True}, False, []),
        ({"coverage": MEASURED}, False, []),
        ({"coverage": MEASURED, "is_first_commit": True}, True, ["min-changed-coverage", "max-coverage-drop"]),
        ({"coverage": Coverage(files=MEASURED.files, before=MEASURED.files, before_is_red=True, changed=Totals())}, False, []),
        ({"coverage": Coverage(files=MEASURED.files, before=MEASURED.files, changed=Totals())}, True, []),
        ({"commit": "newer", "thresholds": Thresholds()}, False, []),
        ({"edited": ["a.c"], "thresholds": Thresholds()}, False, []),
    ],
)  # fmt: skip
def test_a_threshold_goes_unjudged_only_where_it_has_no_use(change, passed, unjudged):
    verdict = judge(PLAN, map(result, "abc"), dataclasses.replace(GREEN, **change))
    assert (verdict.passed, [text.partition(",")[0] for text in verdict.unjudged]) == (passed, unjudged)  # fmt: skip


def test_an_allowed_failure_does_not_take_a_threshold_with_it():
    assert not judge(PLAN, [result("a"), result("b"), result("c", 1, measures_coverage=True)], GREEN).passed  # fmt: skip


@pytest.mark.parametrize(
    ("job", "excused"),
    [
        ("{run: x}", True),
        ("{run: x, once: true}", False),
        ("{nox: x, needs: build}", False),
        ("{run: x, needs: shared}", False),
        ("{run: x, needs: shared, once: true}", True),
        ("{run: x, once: true, allow-failure: true}", True),
    ],
)
def test_an_allowed_failure_excuses_only_its_own_cells_work(job, excused):
    shared = "shared: {run: x, needs: [], once: true, allow-failure: true}"
    matrix = matrix_of(f"jobs: {{build: {{allow-failure: true}}, {shared}, a: {job}}}")
    run = make_plan(matrix, Choice(), "a").runs[-1]
    assert is_excused(run, dict.fromkeys(run.needs, result("a", 1))) is excused
    assert not is_excused(run, dict.fromkeys(run.needs, result("a", 5)))


@pytest.mark.parametrize(
    ("ran_against", "gate_against", "passed"),
    [(None, None, True), ("base", "base", True), (None, "base", False), ("other", "base", False)],
)
def test_a_max_regression_must_have_had_the_gates_base(ran_against, gate_against, passed):
    rate = Measurement(name="rate", metric="rate", value=1, has_max_regression=True)
    results = [result("a", metrics=(rate,), against=ran_against), result("b"), result("c")]
    verdict = judge(PLAN, results, Gate(commit="c", against=gate_against))
    assert verdict.passed is passed
    is_listed = any(
        line.startswith("Not compared: rate of a") for line in remarks(Report.of(verdict))
    )
    assert is_listed is bool(ran_against)
