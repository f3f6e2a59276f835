"""Sweeps, `before` and `after`, and the lock on SSH hosts, against the two-node lab."""

import os
import signal
from pathlib import Path

import pytest

from tests.integration.lab import NAMES
from tests.support import Checkout, slow_except, wait_until

pytestmark = pytest.mark.xdist_group("lab")

CLUSTERS = {
    "ssh": "type: ssh, hostfile: hosts, ssh-options: %s",
    "slurm": "type: slurm, login: alpha, ssh-options: %s",
    "containers": "type: containers, env: {UNUSED: %s}",
}
START = "echo before >>../events; printf 'alpha\\nbeta\\n' >hosts"
STOP = "echo after >>../events"


@pytest.fixture(autouse=True)
def no_earlier_events(lab):
    for host in NAMES:
        lab.run("rm -f /tmp/events", host)


def project(checkout, lab, kind, job, cluster="", after=STOP):
    """Its cluster notes its hooks in a file beside the checkout, and writes its own hostfile."""
    checkout.write({"start": START, "stop": after, ".gitignore": "hosts"})
    return checkout.hello(
        f"""
        settings: {{packages: [libfabric, openmpi]}}
        clusters:
          lab: {{{CLUSTERS[kind] % lab.ssh_options}, before: . ./start, after: . ./stop, {cluster}}}
        jobs:
          smoke: {{cluster: lab, nodes: 2, expect: c 1, {job}}}
        """,
        "autotools",
    )


def events(checkout):
    path = checkout.path.parent / "events"
    return path.read_text().split() if path.exists() else []


def events_on_nodes(lab):
    return [lab.run("cat /tmp/events", host).split() for host in NAMES]


@pytest.mark.parametrize("kind", slow_except("ssh", CLUSTERS))
def test_a_sweep_shares_its_nodes_and_daemons_and_blames_a_value(checkout, lab, kind):
    job = """
        sweep: {proto: [simple, ll], rails: [1, 2]}, env: {PROTO: "{{ proto }}"},
        before: 'echo "started with ${PROTO:-none}"; sleep 600 & echo $! >daemon.$HOSTNAME',
        after: 'kill $(<daemon.$HOSTNAME); echo stopped',
        run: 'kill -0 $(<daemon.$HOSTNAME); echo {{ rails }} >>runs; wc -l runs; bin/hello; [[ $PROTO != ll ]]'
    """  # fmt: skip
    outcome = project(checkout, lab, kind, " ".join(job.split())).run("smoke", status=1)
    assert "smoke in 2 of 4 variants: every one with proto=ll, and no other" in outcome.out
    assert "--variant proto-ll_rails-1" in outcome.out
    first, last = (checkout.log("default", f"smoke.proto-{name}") for name in ("simple-rails-1", "ll-rails-2"))  # fmt: skip
    assert (first.count("] started with none"), first.count("stopped")) == (2, 0)
    assert (last.count("started with"), last.count("] stopped")) == (0, 2)
    assert "4 runs" in last
    assert events(checkout) == ["before", "after"]
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_a_variant_is_no_cache_hit_once_an_earlier_one_has_changed(checkout):
    matrix = """
        settings: {packages: [libfabric, openmpi]}
        jobs:
          smoke:
            nodes: 2
            expect: c 1
            variants: {a: {run: touch made; bin/hello}, b: {run: test -e made; bin/hello}}
    """
    checkout.hello(matrix, "autotools").run("smoke")
    checkout.replace("matrix.yaml", "touch made", "touch other")
    assert "FAILED" in checkout.run("smoke", status=1).out


@pytest.mark.slow
def test_an_after_that_hangs_does_not_keep_the_hosts(checkout, lab):
    job = "timeout: 8s, run: bin/hello, after: sleep 600"
    project(checkout, lab, "ssh", job, "queue-timeout: 20s").run("smoke", status=3)
    project(checkout, lab, "ssh", "run: bin/hello", "queue-timeout: 20s").run("smoke")
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_a_before_that_is_cut_short_has_ended_when_after_begins(checkout, lab):
    project(checkout, lab, "ssh", "run: bin/hello")
    slow_to_end = "trap 'sleep 1; echo ended >>../events' TERM; echo before >>../events; sleep 600 & wait"  # fmt: skip
    process = checkout.write({"start": slow_to_end, "hosts": "alpha\nbeta"}).start("smoke")
    wait_until(lambda: events(checkout))
    process.send_signal(signal.SIGINT)
    checkout.finish(process, 130)
    assert events(checkout) == ["before", "ended", "after"]


HOOKS = "before: echo before >>/tmp/events, after: 'sleep %d; echo after >>/tmp/events'"


def kill_tree(pid):
    """Kill a process that a test has started and all below it, as GitHub's runner does."""
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]  # fmt: skip
    os.kill(pid, signal.SIGKILL)
    for child in children:
        if Path(f"/proc/{child}").exists():
            kill_tree(int(child))


def endings():
    for kind in ("ssh", "slurm"):
        for ending in ("failure", "timeout", "ctrl-c", "cancel", "kill"):
            is_usual = (kind, ending) == ("ssh", "kill")
            yield pytest.param(kind, ending, marks=() if is_usual else pytest.mark.slow)


@pytest.mark.parametrize(("kind", "ending"), list(endings()))
def test_after_runs_however_a_run_ends(checkout, lab, kind, ending):
    run = "exit 1" if ending == "failure" else "sleep 600"
    timeout = "10s" if ending == "timeout" else "5m"
    hooks = HOOKS % (4 if ending == "cancel" else 0)
    project(checkout, lab, kind, f"{hooks}, timeout: {timeout}, run: bin/hello; {run}")
    process = checkout.start("smoke")
    if ending in ("failure", "timeout"):
        checkout.finish(process, 1)
    else:
        wait_until(lambda: "beta] c 1" in checkout.log("default", "smoke"))
        process.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
        if ending == "cancel":  # while `after` is running
            wait_until(lambda: "# after" in checkout.log("default", "smoke"))
            kill_tree(process.pid)
        checkout.finish(process, 130 if ending == "ctrl-c" else -signal.SIGKILL)
    if ending in ("cancel", "kill"):
        assert events(checkout) == ["before"]
        checkout.run(*(["build"] if ending == "kill" else ["clean", "--clusters"]))
    assert events(checkout) == ["before", "after"]
    assert events_on_nodes(lab) == [["before", "after"]] * 2
    wait_until(lambda: not lab.leftovers(), 60)


@pytest.mark.parametrize("whose", ["cluster", "job"])
@pytest.mark.slow
def test_a_failed_after_is_red_even_where_failure_is_allowed(checkout, lab, whose):
    job = "allow-failure: true, run: bin/hello" + (", after: exit 4" if whose == "job" else "")
    project(checkout, lab, "ssh", job, after="exit 4" if whose == "cluster" else STOP).commit()
    result = checkout.json("ci", status=3).result("smoke")
    assert (result["status"], result["allowed"]) == ("error", False)
    assert "after exited with 4" in result["reason"]
    assert "after exited with 4" in checkout.run("report", "--gate", status=1).out
    if whose == "cluster":
        assert "after exited with 4" in checkout.run("build", status=3).err
        checkout.write({"stop": STOP}).run("clean", "--clusters")
        assert events(checkout) == ["before", "after"]
    else:
        checkout.run("build")
        assert "last failed" in checkout.run("report", "--gate", status=1).out


@pytest.mark.slow
def test_a_cluster_is_not_started_for_a_failed_build_and_is_stopped_after_a_failed_before(checkout, lab):  # fmt: skip
    project(checkout, lab, "ssh", "run: bin/hello").write({"main.c": "?"}).run("smoke", status=1)
    assert events(checkout) == []
    project(checkout, lab, "ssh", "run: bin/hello").write({"start": "exit 5"})
    assert "before exited with 5" in checkout.json("smoke", status=3).result("smoke")["reason"]
    assert events(checkout) == ["after"]


def two_commands(checkout, lab, tmp_path, cluster=""):
    """Start one command that stays until /tmp/go exists, and set up another with its own cache."""
    lab.run("rm -f /tmp/go")
    note = "echo in >>/tmp/events; bin/hello; %s echo out >>/tmp/events"
    wait = "until [[ $RANK != 0 || -e /tmp/go ]]; do sleep 0.1; done;"
    other = Checkout(checkout.path.with_name("other"), tmp_path / "other-cache")
    project(other, lab, "ssh", f"run: '{note % ''}'", cluster).run("build")
    other.write({"start": START.replace("alpha\\nbeta", "beta\\nalpha")})
    first = project(checkout, lab, "ssh", f"run: '{note % wait}'").start("smoke")
    wait_until(lambda: "alpha] c 1" in checkout.log("default", "smoke"))
    return first, other


@pytest.mark.slow
def test_commands_take_turns_and_only_the_last_stops_the_machines(checkout, lab, tmp_path):
    first, other = two_commands(checkout, lab, tmp_path)
    second = other.start("smoke")
    waiting = next(line for line in second.stdout if "waiting for" in line)
    assert "which is in use by " in waiting
    assert f"(process {first.pid})" in waiting
    lab.run("touch /tmp/go")
    checkout.finish(first)
    other.finish(second)
    other.run("clean", "--caches")
    assert events_on_nodes(lab) == [["in", "out", "in", "out"]] * 2
    assert events(checkout) == ["before", "before", "after"]


@pytest.mark.slow
def test_a_waiter_gives_up_at_its_limit_and_a_killed_holder_frees_the_hosts(
    checkout, lab, tmp_path
):
    first, other = two_commands(checkout, lab, tmp_path, "queue-timeout: 4s")
    reason = other.json("smoke", status=3).result("smoke")["reason"]
    assert f"(process {first.pid}) after 4s" in reason
    assert events(checkout) == ["before", "before"]
    first.kill()
    checkout.finish(first, -signal.SIGKILL)
    other.run("smoke")
    other.run("clean", "--caches")
    checkout.run("clean", "--clusters")
    assert events_on_nodes(lab)[0] == ["in", "in", "out"]
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_a_command_that_arrives_during_an_after_runs_before_again(checkout, lab, tmp_path):
    other = Checkout(checkout.path.with_name("other"), tmp_path / "other-cache")
    project(other, lab, "ssh", "run: bin/hello").run("build")
    slow_stop = "echo stopping >>../events; until [[ $(grep -c before ../events) = 2 ]]; do sleep 0.1; done; echo stopped >>../events"  # fmt: skip
    first = project(checkout, lab, "ssh", "run: bin/hello", after=slow_stop).start("smoke")
    wait_until(lambda: "stopping" in events(checkout))
    other.run("smoke")
    checkout.finish(first)
    other.run("clean", "--caches")
    assert events(checkout) == ["before", "stopping", "before", "stopped", "before", "after"]
