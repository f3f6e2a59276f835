"""--repeat, and a job's `before` and `after` in a container."""

import pytest

from tests.support import slow_except, wait_until

# The job's container is new each time, so the clock's digits stand in for chance.
UNLUCKY = "#!/bin/sh\n[ $(($(date +%N | cut -c1-5 | sed s/^0*//) % 2)) = 0 ]\n"


def test_repeat_counts_each_tests_failures_and_keeps_their_logs(checkout):
    checkout.hello("jobs: {unit: }", "cmake").write({"unlucky": UNLUCKY})
    tests = "add_test(unlucky sh ${CMAKE_SOURCE_DIR}/unlucky)\nadd_test(broken false)\n"
    checkout.write({"CMakeLists.txt": checkout.read("CMakeLists.txt") + tests})
    checkout.run("unit", "--test", "hello")
    steady = checkout.run("unit", "--test", "hello", "--repeat", "2")
    assert "Passed 2 times in a row: unit in default" in steady.out

    result = checkout.json("unit", "--repeat", "3", status=1).result("unit")
    assert (result["repeats"], [failed["number"] for failed in result["failed_tries"]]) == (3, [1, 2, 3])  # fmt: skip
    for failed in result["failed_tries"]:
        failed_by_chance = "unlucky (Failed)" in checkout.read(failed["log"])
        assert sorted(failed["tests"]) == ["broken", *["unlucky"] * failed_by_chance]
    assert "Failed 3 of 3 times: broken of unit in default; see .pipelines/default/unit.log.1, .2, .3" in checkout.run("report").out  # fmt: skip


@pytest.mark.slow
def test_no_earlier_pass_outlives_a_repeat_that_is_killed(checkout):
    checkout.hello("jobs: {slow: {run: echo begun; sleep 3}}").run("run", "slow")
    (stored,) = checkout.path.glob(".pipelines/default/slow*.json")
    process = checkout.start("run", "slow", "--repeat", "9")
    wait_until(lambda: checkout.log("default", "slow") and not stored.exists())
    process.kill()
    process.wait()
    assert not checkout.json("run", "slow").result("slow")["cached"]


ENDINGS = {
    "pass": ("run: 'kill -0 $(<daemon)', after: 'kill $(<daemon); echo stopped'", 0, None),
    "expect": ("run: 'true', expect: started, after: echo stopped", 1, 'no line of the output has "started"'),
    "timeout": ("run: sleep 600, timeout: 3s, after: echo stopped", 1, "timed out after 3s"),
    "both": ("run: exit 2, allow-failure: true, after: echo stopped; false", 3, "the command exited with 2, and then after exited with 1"),
}  # fmt: skip


@pytest.mark.parametrize("ending", slow_except("pass", ENDINGS))
def test_hooks_run_in_the_jobs_container(checkout, ending):
    keys, status, reason = ENDINGS[ending]
    checkout.hello(f"jobs: {{served: {{before: 'sleep 600 & echo $! >daemon; echo started', {keys}}}}}")  # fmt: skip
    assert checkout.json("run", "served", status=status).result("served")["reason"] == reason
    log = checkout.log("default", "served")
    assert log.index("started") < log.index("stopped")


@pytest.mark.slow
def test_a_failed_after_is_not_lost_when_a_crash_is_repeated_for_its_stack(checkout):
    checkout.hello("jobs: {crash: {run: 'kill -SEGV $$', allow-failure: true, after: 'false'}}")
    assert (
        "after exited with 1" in checkout.json("run", "crash", status=3).result("crash")["reason"]
    )
