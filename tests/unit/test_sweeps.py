"""A job's sweep gives variants, which selectors, reduction, blame and reports treat as they do cells."""

import itertools
from xml.etree import ElementTree

import pytest

from pipelines.errors import InputError
from pipelines.github.runners import Runners
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import make_plan
from pipelines.report.commands import Commands
from pipelines.report.junit import render_junit
from pipelines.report.style import Style
from pipelines.report.terminal import render_text
from pipelines.results.report import Report
from pipelines.results.result import Case, FailedTry, Result
from pipelines.results.verdict import Verdict
from tests.support import matrix_of

SWEEP = """
axes: {compiler: [gcc, clang]}
jobs:
  smoke:
    sweep: {proto: [Simple, LL], rails: [1, 2], size: [8, 1 G]}
    run: ring {{ proto }} {{ rails }} {{ size }}
"""


def planned(text, *where, tier=None, variant=None):
    plan = make_plan(matrix_of(text), Choice(matrix=True, tier=tier, where=where), "smoke", variant)
    return [run for run in plan.runs if not run.is_build]


def names(runs, cell="gcc"):
    return [run.job.variant for run in runs if run.cell.id == cell]


def test_each_combination_is_a_variant_whose_values_stay_text():
    runs = planned(SWEEP)
    assert len(runs) == 16
    assert names(runs)[:2] == ["proto-simple_rails-1_size-8", "proto-simple_rails-1_size-1-g"]
    last = runs[-1]
    assert last.job.spec_in(last.cell).run == "ring LL 2 '1 G'"


def test_values_that_give_one_file_name_are_told_apart():
    runs = planned("jobs: {smoke: {sweep: {v: [a.b, a_b, A.B]}, run: 'echo {{ v }}'}}")
    assert len({name.replace(".", "_") for name in names(runs, "default")}) == 3


def test_where_when_exclude_and_rows_choose_among_combinations():
    assert len(planned(SWEEP, "proto=LL", "rails>=2")) == 4
    assert len(planned(SWEEP + "    when: {rails: '!1', compiler: gcc}")) == 4
    excluded = planned(SWEEP + "exclude: [{when: {proto: LL, compiler: clang}}, {when: {size: 8}}]")
    assert (len(names(excluded)), len(names(excluded, "clang"))) == (4, 2)
    tiers = "tiers: {pr: {cells: [{compiler: gcc}, {compiler: clang, proto: LL, rails: 1}]}}"
    by_rows = planned(SWEEP + tiers)
    assert (len(names(by_rows)), len(names(by_rows, "clang"))) == (8, 2)


def test_where_is_refused_if_the_tier_has_no_such_variant():
    matrix = matrix_of(SWEEP + "tiers: {pr: {cells: [{compiler: gcc, proto: Simple}]}}")
    with pytest.raises(InputError, match='LL} runs in tier "pr"'):
        make_plan(matrix, Choice(matrix=True, where=("proto=LL",)))


@pytest.mark.parametrize(
    "reduction", ["    reduce: pairwise\n", "tiers: {pr: {reduce: pairwise}}\n"]
)
def test_reduction_keeps_every_pair_that_exclude_leaves(reduction):
    exclude = "exclude: [{when: {proto: Simple, rails: 1, size: 8}}]"

    def pairs(runs):
        values = [run.job.swept.items() for run in runs if run.cell.id == "gcc"]
        return {pair for items in values for pair in itertools.combinations(items, 2)}

    reduced = planned(SWEEP + reduction + exclude)
    whole = planned(SWEEP + exclude)
    assert pairs(reduced) == pairs(whole)
    dropped = set(names(whole)) - set(names(reduced))
    assert dropped
    assert names(planned(SWEEP + reduction + exclude, variant=min(dropped))) == [min(dropped)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("jobs: {a: {run: x, sweep: {cuda: [1]}}}", "already has a meaning"),
        ("jobs: {a: {run: x, sweep: {v: []}}}", "has no values"),
        ("jobs: {a: {run: x, sweep: {v: [1, 1]}}}", "listed twice"),
        ("jobs: {a: {run: '{{ w }}', sweep: {v: [1]}}}", 'unknown name "w"'),
        ("jobs: {a: {run: x, reduce: pairwise}}", "reduce but no sweep"),
        ("jobs: {a: {run: x, sweep: {v: [1]}}, b: {run: x, when: {v: 1}}}", 'does not sweep "v"'),
        ("jobs: {a: {run: x, sweep: {v: [1]}}}\nexclude: [{when: {v: 1}}]", "no combination"),
        ("jobs: {a: {run: x, sweep: {v: [1]}}}\noverrides: [{when: {v: 1}}]", "chooses no cell"),
        (f"jobs: {{a: {{run: x, sweep: {{v: {list(range(200))}, w: {list(range(200))}}}}}}}", "past the limit"),
        ("jobs: {a: {run: x, nvcc: true}}", "it has no CUDA"),
    ],
)  # fmt: skip
def test_a_mistake_is_named(text, words):
    with pytest.raises(InputError) as raised:
        matrix_of(text)
    assert words in str(raised.value)


def test_a_name_that_nothing_uses_is_warned_of():
    (warning,) = matrix_of("jobs: {a: {run: x, sweep: {v: [1, 2]}}}").warnings
    assert 'the values of "v" change nothing' in str(warning)


def test_blame_names_values_of_the_sweep_and_the_table_has_one_column():
    results = []
    for run in planned(SWEEP, "compiler=gcc"):
        swept = dict(run.job.swept)
        is_bad = (swept["proto"], swept["rails"]) == ("LL", "2")
        status = "failed" if is_bad else "passed"
        results.append(Result.of(run.id, status=status, sweep=swept, axes=run.cell.values))
    text = render_text(Report.of(Verdict(results)), Commands(), Style())
    assert "smoke in 2 of 8 variants: every one with proto=LL and rails=2, and no other" in text
    assert text.splitlines()[1].split(None, 1) == ["gcc", "6 passed, 2 FAILED"]


def test_a_job_that_needs_approval_gets_a_shard_of_its_own_and_no_build_waits():
    matrix = matrix_of("jobs: {unit: , gpu: {run: x, environment: lab}, last: {run: x, needs: gpu}}")  # fmt: skip
    runs = make_plan(matrix, Choice(matrix=True)).runs
    for shards in (Runners(matrix.config.github).pack(runs), Runners(matrix.config.github).pack_into_fewest(runs)):  # fmt: skip
        assert [(s.environment, [run.job.job for run in s.runs], len(s.received_builds)) for s in shards] == [
            (None, ["build", "unit"], 0),
            ("lab", ["build", "gpu", "last"], 1),
        ]  # fmt: skip


def test_a_flaky_pass_shows_in_junit_with_the_log_of_its_failure():
    failed = FailedTry(number=1, reason="boom", tests=("a",), log="unit.log.1")
    cases = (Case(name="a", status="passed", seconds=0, flaky=True), Case(name="b", status="passed", seconds=0))  # fmt: skip
    result = Result.of(("unit", "gcc", None), status="passed", flaky=True, failed_tries=(failed,), cases=cases)  # fmt: skip
    document = ElementTree.fromstring(render_junit(Report.of(Verdict([result]))))
    flaky = {case.get("name"): case.findtext("flakyFailure/stackTrace") for case in document.iter("testcase")}  # fmt: skip
    assert flaky == {"gcc": "See unit.log.1", "a": "See unit.log.1", "b": None}
