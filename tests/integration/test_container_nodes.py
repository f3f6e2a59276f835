import signal

import pytest

from tests.support import wait_until

SMOKE = """
    axes: {compiler: [gcc]}
    settings: {packages: [libfabric, openmpi]}
    clusters: {containers: {type: containers, start-timeout: %s}}
    jobs:
      smoke:
        nodes: 2
        ranks-per-node: 2
        expect: c 1
        run: |
          bin/hello
          %s
        %s
"""


def start(checkout, command, more="", start_timeout="60s"):
    # The plugin's build system, so that its images serve here too.
    checkout.hello(SMOKE % (start_timeout, command, more), "autotools")
    return checkout.start("smoke", "--json")


def test_ranks_get_their_variables_on_a_private_network(checkout, owned_by, api):
    command = 'echo "$RANK/$WORLD_SIZE $LOCAL_RANK $PIPELINES_DEVICE $MASTER_ADDR $A"; df -m /dev/shm; until [ -e /go ]; do sleep 0.1; done'
    process = start(checkout, command, "env: {A: a 'b' $c}")
    wait_until(lambda: checkout.log("gcc", "smoke").count("/dev/shm\n") == 4, 900)
    *nodes, network = owned_by(process)
    assert network["Internal"]
    assert [node["Ports"] for node in nodes] == [[], []]
    for node in nodes:
        api.exec_start(api.exec_create(node["Id"], ["touch", "/go"]))
    outcome = checkout.finish(process)
    assert "[rank 3 node-1] 3/4 1 1 node-0 a 'b' $c" in outcome.err
    assert " 1024 " in outcome.err
    assert owned_by(process) == []


@pytest.mark.parametrize(
    ("command", "more", "category", "reason"),
    [
        ("[ $RANK != 3 ] || exit 7; sleep 600", "", "test", "rank 3 on node-1 exited with 7"),
        pytest.param("[ $RANK != 2 ] || kill -SEGV $$; sleep 600", "", "test", "rank 2 on node-1 was killed by SIGSEGV (exit 139)", marks=pytest.mark.slow),
        pytest.param("[ $RANK != 1 ] || sleep 600", "timeout: 15s", "timeout", "timed out after 15s; still running: rank 1 on node-0", marks=pytest.mark.slow),
        pytest.param("[ $RANK != 2 ] || head -c 900m /dev/zero | tail -n 1", "memory: 300m", "oom", "rank 2 on node-1 ran out of memory", marks=pytest.mark.slow),
        ("true", "mpi-options: --map-by :OVERSUBSCRIBE --host node-0:4", "launch", ""),
    ],
    ids=["exit", "signal", "hang", "memory", "one host"],
)  # fmt: skip
def test_the_first_rank_to_fail_is_named(checkout, owned_by, command, more, category, reason):
    process = start(checkout, command, more)
    result = checkout.finish(process, 1).result("smoke")
    assert result["reason"].startswith(reason)
    assert result["cause"]["category"] == category
    assert owned_by(process) == []


@pytest.mark.slow
def test_a_node_killed_mid_run_is_named(checkout, owned_by, api):
    process = start(checkout, "sleep 600", "timeout: 60s")
    wait_until(lambda: checkout.log("gcc", "smoke").count("] c 1") == 4, 900)
    nodes = (api.inspect_container(each["Id"]) for each in owned_by(process) if "Image" in each)
    api.kill(next(node["Id"] for node in nodes if node["Config"]["Hostname"] == "node-1"))
    assert (
        checkout.finish(process, 3).result("smoke")["reason"]
        == "node node-1 was lost during the run"
    )
    assert owned_by(process) == []


@pytest.mark.slow
def test_a_node_whose_sshd_never_comes_up_is_named(checkout, owned_by):
    sabotage = r"""setup: mv /usr/sbin/sshd /usr/sbin/real; printf '#!/bin/bash\n[ $HOSTNAME = node-1 ] || exec /usr/sbin/real "$@"' >/usr/sbin/sshd; chmod +x /usr/sbin/sshd"""
    process = start(checkout, "true", sabotage, start_timeout="8s")
    assert (
        checkout.finish(process, 3).result("smoke")["reason"] == "node-1 did not answer within 8s"
    )
    assert owned_by(process) == []


def test_an_interrupt_removes_nodes_and_network(checkout, owned_by):
    process = start(checkout, "sleep 600")
    wait_until(lambda: "] c 1" in checkout.log("gcc", "smoke"), 900)
    process.send_signal(signal.SIGINT)
    checkout.finish(process, 130)
    assert owned_by(process) == []
