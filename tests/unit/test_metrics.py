"""Reading figures from output, and telling a regression from noise."""

import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.config.model import Metric
from pipelines.errors import InputError, RunFailure
from pipelines.results.result import Measurement
from pipelines.runner.checks.metrics.reading import Output
from pipelines.runner.checks.metrics.statistics import LOOKS, decide, p_value
from tests.support import matrix_of

RATE = Metric(match=r"rate *: (\S+)", better="higher")


def read(text, **metrics):
    output = Output()
    output(text.encode())
    return {name: (x.value, x.unit, x.better) for name, x in output.measurements(metrics).items()}


@pytest.mark.parametrize(
    ("text", "value"),
    [("# rate : 42.5 \r\n", 42.5), ("rate: 1,234.5", 1234.5), ("rate: 2e3", 2000), ("rate: 9\nrate: 3\nrate: 7", 3)],
)  # fmt: skip
def test_a_pattern_gives_the_worst_of_its_matches(text, value):
    assert read(text, rate=RATE)["rate"][0] == value


@pytest.mark.parametrize("text", ["", "rate: nan", "rate: inf", "rate: N/A", "rate: 1,5", "rate: 0,125", "rate: 9\nrate: -"])  # fmt: skip
def test_what_is_absent_or_no_number_fails(text):
    with pytest.raises(RunFailure, match='the metric "rate" is'):
        read(text, rate=RATE)


def test_nccl_tests_json_gives_a_figure_for_each_size():
    rows = [
        {"size": size, "type": "float", "redop": "sum", "out_of_place": {"time": 9, "bus_bw": rate}, "in_place": {"time": 9, "bus_bw": rate}}
        for size, rate in [(8, 0.5), (1024, 30)]
    ]  # fmt: skip
    text = json.dumps({"version": 1, "nccl_version": 22807, "results": rows})
    assert read(f"# a table\n{text}", busbw=Metric()) == {
        "busbw/8": (0.5, "GB/s", "higher"),
        "busbw/in-place/8": (0.5, "GB/s", "higher"),
        "busbw/1024": (30, "GB/s", "higher"),
        "busbw/in-place/1024": (30, "GB/s", "higher"),
    }
    two = "".join(json.dumps({"version": 1, "args": [f"./{name}"], "results": rows[:1]}) for name in "ab")  # fmt: skip
    assert list(read(two, busbw=Metric())) == ["busbw/a/8", "busbw/a/in-place/8", "busbw/b/8", "busbw/b/in-place/8"]  # fmt: skip
    assert read(text, time=Metric())["time/8"] == (9, "us", "lower")
    with pytest.raises(RunFailure, match="cannot be read"):
        read(text[:-9], busbw=Metric())


def test_a_size_is_found_before_a_benchmarks_options():
    row = {"name": "fill/2/64/threads:4/real_time", "real_time": 1, "time_unit": "ns"}
    text = json.dumps({"context": {}, "benchmarks": [row]})
    assert list(read(text, time=Metric())) == ["time/fill/2/threads:4/real_time/64"]


def test_the_change_is_that_of_the_pairs_when_the_machine_drifts():
    figure = Measurement(name="a", metric="a", base=100, value=50, base_values=(50, 100, 100), values=(50, 50, 100))  # fmt: skip
    assert figure.change == "+0.0%"


def test_a_median_past_the_limit_is_never_fine():
    assert decide([85, -95] * 37 + [85], 1) is None


def test_google_benchmarks_repetitions_count_by_their_median():
    def row(time, **more):
        return {"name": "fill/64", "run_name": "fill/64", "real_time": time, "time_unit": "us"} | more  # fmt: skip

    rows = [row(1), row(9), row(5, run_type="aggregate", aggregate_name="median")]
    text = json.dumps({"context": {}, "benchmarks": rows})
    assert read(text, fill=Metric()) == {"fill/64": (5000, "ns", "lower")}
    failed = json.dumps({"context": {}, "benchmarks": [row(0, error_occurred=True)]})
    with pytest.raises(RunFailure, match="the benchmark fill/64 failed"):
        read(failed, fill=Metric())


@given(st.lists(st.integers(-99, 99).filter(bool), min_size=1, max_size=8, unique_by=abs))
def test_the_chance_is_that_of_trying_every_choice_of_signs(differences):
    ranks = {abs(each): rank for rank, each in enumerate(sorted(differences, key=abs), 1)}
    score = sum(ranks[each] for each in differences if each > 0)
    scores = [sum(chosen) for chosen in itertools.product(*((0, r) for r in ranks.values()))]
    assert p_value(differences) == sum(each >= score for each in scores) / len(scores)


@pytest.mark.parametrize(
    ("slowdown", "verdict", "least", "most"),
    [(0.3, "worse", 200, 200), (0, "worse", 0, 1), (0, "fine", 195, 200), (0.1, "worse", 0, 12)],
)
def test_verdicts_on_noise_of_ten_percent_with_outliers(slowdown, verdict, least, most):
    noise = random.Random(1)

    def sample():
        return noise.gauss(1, 0.1) * (0.5 if noise.random() < 0.05 else 1)

    def one_try():
        excesses = [0.9 * sample() - (1 - slowdown) * sample() for _ in range(LOOKS[-1])]
        return next(filter(None, (decide(excesses[:pairs], 1) for pairs in LOOKS)), None)

    assert least <= sum(one_try() == verdict for _ in range(200)) <= most


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobs: {a: {run: x, metrics: {m: {match: rate}}}}", "has no group"),
        ("jobs: {a: {run: x, metrics: {m: {match: (.), max-regression: 5%}}}}", 'no "better"'),
        ("jobs: {a: {run: x, metrics: {m: {match: (.), min: 30 GB/s}}}}", "Its unit goes in unit"),
        ("jobs: {a: {run: x, metrics: {m: {min: 2, max: 1}}}}", "above its max"),
        ("jobs: {a: {analyse: cppcheck, metrics: {m: {min: 2}}}}", "has no meaning"),
        ("settings: {dependencies: {a: {git: x}}}", 'has no "ref"'),
        ("settings: {dependencies: {a: {git: x, ref: y, needs: b}}}", 'unknown dependency "b"'),
        ("settings: {dependencies: {a: {git: x, ref: y, needs: a}}}", "need each other"),
    ],
)
def test_mistakes_in_metrics_and_dependencies_are_named(text, message):
    with pytest.raises(InputError, match=message):
        matrix_of(text)


@pytest.mark.parametrize(
    ("name", "metric", "more", "words"),
    [
        ("fill", Metric(max=100), {"skipped": True}, "was skipped"),
        ("bytes-per-second", Metric(max=100), {}, "is absent"),
        ("speed", Metric(min=1), {}, "is absent"),
        ("allocs", Metric(max_regression=500), {"allocs": 10}, 'whether a higher "allocs" is better'),
    ],
)  # fmt: skip
def test_what_a_benchmark_did_not_say_is_not_guessed(name, metric, more, words):
    row = {"name": "fill", "real_time": 5, "time_unit": "ns"} | more
    with pytest.raises(RunFailure, match=words):
        read(json.dumps({"context": {}, "benchmarks": [row]}), **{name: metric})


def test_colours_hide_no_number():
    figures = read(
        "rate 400\nrate \x1b[31m12.5\x1b[0m\n", rate=Metric(match=r"rate ([\d.]+)", min=50)
    )
    assert figures == {"rate": (12.5, None, None)}


def test_a_time_is_converted_to_the_metrics_unit():
    row = {"name": "copy", "real_time": 2000, "time_unit": "us"}
    text = json.dumps({"context": {}, "benchmarks": [row]})
    assert read(text, copy=Metric(unit="ms", max=5)) == {"copy": (2, "ms", "lower")}
