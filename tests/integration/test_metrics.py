"""Numbers from a job's output, their limits, and their comparison with the base commit."""

import json

import pytest

from tests.support import Checkout, wait_until

MATRIX = """
    jobs:
      speed:
        run: %s
        metrics: {rate: {match: 'c (\\S+)', unit: MB/s, better: higher, %s}}
"""
BENCHMARK = """\
#include <benchmark/benchmark.h>
static void copy(benchmark::State &state)
{
    for (auto _ : state)
        state.SetIterationTime(state.range(0) * (state.range(0) > 8 ? FACTOR : 1) * 1e-6);
}
BENCHMARK(copy)->Arg(8)->Arg(1024)->UseManualTime()->Iterations(3);
BENCHMARK_MAIN();
"""


@pytest.fixture(scope="module")
def cache(client, tmp_path_factory):
    """With locks of its own, since a job with metrics holds up all runs that share them."""
    folder = tmp_path_factory.mktemp("cache")
    yield folder
    Checkout(folder, folder).run("clean", "--caches")


def commit_rate(checkout, rate, message="Change the rate"):
    return checkout.write({"include/value.h": f"#define VALUE {rate}\n"}).commit(message)


def test_a_limit_is_held_and_the_job_is_never_cached(checkout):
    checkout.hello(MATRIX % ("./hello", "min: 1, max-regression: 5%"))
    checkout.run("run", "speed")
    result = checkout.json("run", "speed").result("speed")
    assert not result["cached"]
    assert [(x["name"], x["value"], x["unit"], x["base"]) for x in result["metrics"]] == [
        ("rate", 1, "MB/s", None)
    ]
    assert "there is no base commit" in result["notes"][0]
    checkout.replace("matrix.yaml", "min: 1,", "min: 1.5,")
    failed = checkout.json("run", "speed", status=1).result("speed")
    assert failed["reason"] == "rate is 1 MB/s, under its min of 1.5"


@pytest.mark.slow
def test_the_base_is_built_and_run_in_alternation(checkout):
    base = commit_rate(checkout.hello(MATRIX % ("./hello", "max-regression: 5%")), 100)
    commit_rate(checkout, 97)
    (figure,) = checkout.json("run", "speed", "--against", base).result("speed")["metrics"]
    assert (figure["base"], figure["value"], len(figure["values"])) == (100, 97, 7)
    checkout.write({"include/value.h": "#define VALUE 70\n"})
    shown = checkout.run("run", "speed", "--against", base, status=1).out
    assert "rate fell from 100 to 70 MB/s (-30.0%, in 7 of 7 pairs; the limit is 5%)" in shown
    assert "100 MB/s  70 MB/s  -30.0%, a regression" in shown
    assert f"run speed --only default --against {base[:12]}\n" in shown
    checkout.run("report")
    assert "| `100 MB/s` | `70 MB/s` |" in checkout.read(".pipelines/_report/report.md")
    assert checkout.read(".pipelines/_report/report.html").count("<circle") == 2


@pytest.mark.slow
def test_a_run_too_noisy_to_judge_is_not_green(checkout):
    # The base gives 100, and the new commit 10 and 180 in turns.
    turns = "echo >>turns; v=$(./hello | cut -c3); echo c $((v == 1?100:$(wc -l <turns) % 2 * 170 + 10))"
    base = checkout.hello(MATRIX % (turns, "max-regression: 5%")).commit()
    commit_rate(checkout, 2)
    result = checkout.json("run", "speed", "--against", base, status=1).result("speed")
    assert result["reason"].startswith("rate is too noisy to judge")


@pytest.mark.slow
def test_a_base_that_fails_in_a_later_pair_is_named(checkout):
    flaky = "echo >>turns; ./hello | grep -v 'c 1' || test $(wc -l <turns) -lt 3; ./hello"
    base = checkout.hello(MATRIX % (flaky, "max-regression: 5%")).commit()
    commit_rate(checkout, 2)
    result = checkout.json("run", "speed", "--against", base, status=1).result("speed")
    assert result["reason"].startswith("the base commit passed at first, but not again")


@pytest.mark.slow
def test_a_figure_that_only_the_warm_up_has_is_not_green(checkout):
    def row(name):
        return {"name": name, "real_time": 1, "time_unit": "ns"}

    for file, names in {"first": ["copy", "ring"], "later": ["copy"]}.items():
        checkout.write({file: json.dumps({"context": {}, "benchmarks": list(map(row, names))})})
    checkout.hello("""
        jobs:
          speed:
            run: if [ -e warm ]; then cat later; else cat first; fi; touch warm
            metrics: {real-time: {max-regression: 5%}}
    """)
    result = checkout.json("run", "speed", "--against", checkout.commit(), status=1).result("speed")
    assert result["reason"] == 'a repeat lacks the measurement "real-time/ring"'


@pytest.mark.slow
def test_a_base_that_does_not_build_leaves_the_plain_limits(checkout):
    base = commit_rate(checkout.hello(MATRIX % ("./hello", "max-regression: 5%")), "nothing")
    commit_rate(checkout, 5)
    (note,) = checkout.json("run", "speed", "--against", base).result("speed")["notes"]
    assert f"the base commit {base[:12]} does not build" in note


@pytest.mark.slow
def test_bisect_finds_the_commit_that_made_a_metric_worse(checkout):
    checkout.hello(MATRIX % ("./hello", "max-regression: 10%"))
    commits = [commit_rate(checkout, rate) for rate in (100, 99, 101, 70, 71)]
    assert checkout.json("bisect", "speed", "--good", commits[0]).json["commit"] == commits[3]


@pytest.mark.slow
def test_blame_names_the_compiler_with_which_it_is_slower(checkout):
    axes = "    axes: {compiler: [gcc, clang-18], mode: {one: , two: }}"
    base = commit_rate(checkout.hello(axes + MATRIX % ("./hello", "max-regression: 5%")), 100)
    commit_rate(checkout, "100\n#ifdef __clang__\n#undef VALUE\n#define VALUE 50\n#endif")
    shown = checkout.run("run", "speed", "--matrix", "--against", base, status=1).out
    assert "every cell with compiler=clang-18" in shown


@pytest.mark.slow
def test_both_commits_run_on_the_same_nodes(checkout):
    matrix = MATRIX % ("bin/hello\n        nodes: 2\n        expect: c", "max-regression: 5%")
    base = commit_rate(checkout.hello(matrix), 100)
    commit_rate(checkout, 70)
    result = checkout.json("run", "speed", "--against", base, status=1).result("speed")
    assert result["reason"].startswith("rate fell from 100 to 70 MB/s")


@pytest.mark.slow
def test_google_benchmarks_file_gives_a_figure_for_each_size(checkout):
    checkout.write(
        {
            "copy.cc": f"#define FACTOR 1\n{BENCHMARK}",
            "Makefile": "copy: copy.cc\n\t$(CXX) -o $@ $< -lbenchmark\n",
        }
    ).matrix("""
        settings: {packages: [libbenchmark-dev]}
        jobs:
          speed:
            run: ./copy --benchmark_out=out.json
            metrics: {copy: {max-regression: 5%}}
    """)
    base = checkout.commit()
    checkout.replace("copy.cc", "FACTOR 1\n", "FACTOR 2\n")
    figures = checkout.json("run", "speed", "--against", base, status=1).result("speed")["metrics"]
    assert [(x["size"], round(x["base"]), round(x["value"]), x["fault"]) for x in figures] == [
        (8, 8000, 8000, None),
        (1024, 1024000, 2048000, "regression"),
    ]


@pytest.mark.slow
def test_no_other_run_shares_the_machine(checkout):
    checkout.hello(
        MATRIX % ("date +%s.%N; sleep 1; ./hello; date +%s.%N", "min: 1")
        + "      other: {run: date +%s.%N; sleep 3; ./hello; date +%s.%N}"
    )
    other = Checkout(checkout.path.parent / "other", checkout.env["PIPELINES_CACHE"])
    process = other.hello(checkout.read("matrix.yaml")).start("run", "other", "--force")
    checkout.run("build")
    wait_until(lambda: other.log("default", "other"))
    checkout.run("run", "speed")
    other.finish(process)

    def times(where, job):
        return [float(x) for x in where.log("default", job).splitlines() if x[:1].isdigit()]

    assert max(times(other, "other")) < min(times(checkout, "speed"))


@pytest.mark.slow
def test_a_base_is_not_run_on_this_commits_artifacts(checkout):
    matrix = MATRIX % ("./packed\n        needs: [build, pack]", "max-regression: 5%")
    base = commit_rate(checkout.hello(matrix + "      pack: {run: cp hello packed, artifacts: packed}"), 100)  # fmt: skip
    commit_rate(checkout, 10)
    result = checkout.json("run", "speed", "--against", base, status=1).result("speed")
    assert "the base would get this commit's artifacts" in result["reason"]
