"""`split` deals a job's tests to several runs, each test to exactly one."""

import json

import pytest

from tests.support import slow_except

NAMES = ["a", "b", "c", "d", "slow"]
TEST = '#!/bin/sh\n! grep -q "^$(basename "$0")$" "$SOURCE_DIR/failing"\n'
REGISTERED = {
    "cmake": ("CMakeLists.txt", "".join(f"add_test({name} ${{CMAKE_SOURCE_DIR}}/t/{name})\n" for name in NAMES)),
    "meson": ("meson.build", "".join(f"test('{name}', find_program('t/{name}'))\n" for name in NAMES)),
    "autotools": ("Makefile.am", f"TESTS += {' '.join(f't/{name}' for name in NAMES)}\n"),
}  # fmt: skip


def with_scripts(checkout):
    checkout.write({f"t/{name}": TEST for name in NAMES} | {"failing": ""})
    for name in NAMES:
        (checkout.path / "t" / name).chmod(0o755)
    return checkout


def shares(outcome):
    parts = [each for each in outcome.results if each["job"] != "build"]
    return [sorted(name.removeprefix("t/") for name in part["share"]["tests"]) for part in parts]


@pytest.mark.parametrize("system", slow_except("cmake", REGISTERED))
def test_a_build_systems_tests_are_each_dealt_to_one_part(checkout, system):
    file, lines = REGISTERED[system]
    with_scripts(checkout).hello("jobs: {unit: {split: 2}}", system)
    checkout.write({file: checkout.read(file) + lines}).commit()
    first = checkout.json("ci")
    assert shares(first) == [["b", "d", "hello"], ["a", "c", "slow"]]
    assert [len(each["cases"]) for each in first.results[1:]] == [3, 3]
    checkout.run("report", "--gate")

    checkout.run("unit", "--variant", "1/2")
    assert "only 1 of the 2 parts of unit" in checkout.run("report", "--gate", status=1).out
    failed = checkout.write({"failing": "c\n"}).json("ci", status=1)
    assert sorted(each["status"] for each in failed.results[1:]) == ["failed", "passed"]
    (whole,) = checkout.json("unit", "--test", "[ab]").results[1:]
    assert (len(whole["cases"]), whole["share"]) == (2, None)


@pytest.mark.slow
def test_a_command_gets_its_share_of_what_it_lists(checkout):
    with_scripts(checkout).hello("""
        jobs:
          own:
            split: 6
            list-tests: ls t
            run: for test in $PIPELINES_TESTS; do echo ran $test; done
    """)
    assert shares(checkout.json("ci")) == [["a"], ["b"], ["c"], ["d"], ["slow"], []]
    assert checkout.log("default", "own.2-6") == "ran b\n"
    checkout.replace("matrix.yaml", "ls t", "ls t; echo $HOSTNAME")
    assert "did not list the same tests" in checkout.json("ci", status=1).json["objections"][0]


GOOGLETEST = """
#include <gtest/gtest.h>
TEST(Ring, Sends) {}
TEST(Ring, DISABLED_Later) {}
TEST(Tree, Sends) { ASSERT_EQ(getenv("BREAK"), nullptr); }
class Sized : public testing::TestWithParam<int> {};
TEST_P(Sized, Fits) {}
INSTANTIATE_TEST_SUITE_P(Small, Sized, testing::Values(1, 2));
"""


@pytest.mark.slow
def test_a_googletest_program_is_split_and_no_other_program_is(checkout):
    rule = "tests: tests.cc\n\t$(CXX) -o $@ $< -lgtest_main -lgtest\n"
    checkout.write({"Makefile": rule, "tests.cc": GOOGLETEST}).matrix("""
        settings: {packages: libgtest-dev}
        jobs:
          good: {split: 2, run: ./tests}
          bad: {split: 2, run: BREAK=1 ./tests}
          other: {split: 2, run: "true"}
    """)
    done = checkout.json("ci", status=1)
    assert shares(done)[:2] == [
        ["Ring/Sends", "Small/Sized/Fits/1", "Tree/Sends"],
        ["Ring/DISABLED_Later", "Small/Sized/Fits/0"],
    ]
    statuses = [each["status"] for each in done.results[1:]]
    assert statuses == ["passed", "passed", "failed", "passed", "failed", "failed"]


@pytest.mark.slow
def test_parts_on_other_machines_take_one_build_and_one_deal(checkout, tmp_path):
    file, lines = REGISTERED["cmake"]
    with_scripts(checkout).hello("jobs: {unit: {split: 2}}\ngithub: {install: ./toolkit}", "cmake")
    checkout.write({file: checkout.read(file) + lines}).commit()
    checkout.run("ci")
    checkout.run("report", "--out", tmp_path / "baseline")
    (tmp_path / "event").write_text("{}")
    event = {"GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": tmp_path / "event"}
    plan = checkout.json("plan", "--github", "--baseline", tmp_path / "baseline/results.json", env=event).json  # fmt: skip
    assert (plan["shards"], plan["later"]) == ([[0], [0, 1], [0, 2]], [2, 3])
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    for number in (1, 2, 3):
        env = {"PIPELINES_CACHE": tmp_path / f"machine-{number}"}
        received = ["--shared-cache", tmp_path / "builds"] if number > 1 else []
        checkout.run("ci", "--plan", tmp_path / "plan.json", "--shard", f"{number}/3", *received, env=env)  # fmt: skip
        if number == 1:
            (checkout.path / ".pipelines/_builds").rename(tmp_path / "builds")
        else:
            assert "came from the shared cache" in checkout.log("default", f"unit.{number - 1}-2")
        checkout.run("clean", "--caches", env=env)
    checkout.run("report", "--gate", "--plan", tmp_path / "plan.json")


@pytest.mark.slow
def test_automakes_other_checks_still_see_every_test(checkout):
    lines = "TESTS += t/a t/b\ncheck-local:\n\ttest -z '$(TESTS)'\n"
    with_scripts(checkout).hello("jobs: {unit: {split: 2}}", "autotools")
    checkout.write({"Makefile.am": checkout.read("Makefile.am") + lines}).run("unit", status=1)


@pytest.mark.slow
@pytest.mark.parametrize(("program", "status"), [("true", 0), ("false", 1)])
def test_meson_runs_tests_of_any_name(checkout, program, status):
    lines = "".join(f"test('{name}', find_program('true'))\n" for name in ("read", "x[1]"))
    lines += f"test('write / read', find_program('{program}'))\n"
    checkout.hello("jobs: {unit: {split: 2}}", "meson")
    checkout.write({"meson.build": checkout.read("meson.build") + lines})
    dealt = shares(checkout.json("unit", status=status))
    assert sorted(sum(dealt, [])) == ["hello", "read", "write / read", "x[1]"]  # noqa: RUF017
