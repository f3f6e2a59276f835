"""SSH hosts and Slurm, against a real two-node lab in containers that these tests start."""

import os
import shlex
import signal

import pytest

from tests.integration.lab import NAMES
from tests.integration.test_dependencies import BUILT_BY, LIBRARY, TOOL, repository
from tests.support import slow_except, wait_until

pytestmark = pytest.mark.xdist_group("lab")


def project(checkout, lab, kind, command="true", cluster="", job="", distro="debian-13"):
    where = {"ssh": "type: ssh, hostfile: hosts", "slurm": "type: slurm, login: alpha"}[kind]
    checkout.write({"hosts": "alpha slots=1\nbeta slots=3\n"})
    return checkout.hello(
        f"""
        axes: {{distro: [{distro}]}}
        settings: {{packages: [libfabric, openmpi]}}
        clusters:
          lab: {{{where}, ssh-options: {lab.ssh_options}, {cluster}}}
        jobs:
          smoke:
            cluster: lab
            nodes: 2
            env: {{A: "a 'b' $c"}}
            expect: c 1
            run: bin/hello; echo "$RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $A"; {command}
            {job}
        """,
        "autotools",
    )


def test_ssh_hosts_with_differing_slots(checkout, lab):
    outcome = project(checkout, lab, "ssh").json("smoke")
    assert "[rank 0 alpha] 0/4 0 alpha a 'b' $c" in outcome.err
    assert "[rank 3 beta] 3/4 2 alpha a 'b' $c" in outcome.err
    assert lab.leftovers() == ""
    assert not checkout.json("smoke").result("smoke")["cached"]


def test_an_unknown_host_key_is_refused(checkout, lab):
    project(checkout, lab, "ssh").replace(
        "matrix.yaml", "ssh-options: ", "ssh-options: -oUserKnownHostsFile=/dev/null "
    )
    assert (
        "Host key verification failed" in checkout.json("smoke", status=3).result("smoke")["reason"]
    )


@pytest.mark.slow
def test_two_names_for_one_host_do_not_cross_the_network(checkout, lab):
    project(checkout, lab, "ssh").write({"hosts": f"beta\nroot@{lab.addresses['beta']}\n"})
    assert checkout.json("smoke", status=1).result("smoke")["cause"]["category"] == "launch"


@pytest.mark.slow
def test_a_node_of_another_distro_is_an_error_unless_allowed(checkout, lab):
    project(checkout, lab, "ssh", distro="debian-12")
    assert (
        checkout.json("smoke", status=3).result("smoke")["reason"]
        == "alpha is debian 13, but the cell is debian-12"
    )
    project(checkout, lab, "ssh", distro="debian-12", cluster="allow-other-distro: true").run(
        "smoke"
    )


@pytest.mark.parametrize("launcher", ["srun", pytest.param("mpirun", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_plugins_ring_on_slurm_from_a_login_node(checkout, lab, tmp_path, launcher):
    # Slurm's own programs are found on PATH, and run where Slurm is.
    for name in ("sbatch", "squeue", "scancel", "scontrol", "srun"):
        program = tmp_path / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(
            f'#!/bin/bash\nexec ssh {shlex.join(lab.ssh_options.split())} alpha {name} "${{@@Q}}"\n'
        )
        program.chmod(0o755)
    checkout.copy_plugin().env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    checkout.write(
        {
            "matrix.yaml": checkout.read("matrix.yaml")
            + f"clusters: {{lab: {{type: slurm, launcher: {launcher}}}}}\n"
        }
    )
    checkout.replace(
        "matrix.yaml", "run: bin/ring", "run: echo is $RANK/$WORLD_SIZE $LOCAL_RANK; bin/ring"
    )
    shown = checkout.run("smoke", "--cluster", "lab", "--variant", "endpoint-per-comm").out
    assert "[rank 0 alpha] ring ok" in shown
    assert "[rank 3 beta] is 3/4 1" in shown
    assert lab.leftovers() == ""


@pytest.mark.parametrize("kind", ["ssh", "slurm"])
@pytest.mark.parametrize(
    ("command", "job", "reason"),
    [
        ("[ $RANK != 1 ] || exit 7; sleep 600", "", "rank 1 on beta exited with 7"),
        pytest.param(
            "[ $RANK != 1 ] || sleep 600",
            "timeout: 12s",
            "timed out after 12s; still running: rank 1 on beta",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["exit", "hang"],
)
def test_a_failing_rank_is_named_and_nothing_is_left(checkout, lab, kind, command, job, reason):
    assert (
        project(checkout, lab, kind, command, job=job)
        .json("smoke", status=1)
        .result("smoke")["reason"]
        == reason
    )
    assert lab.leftovers() == ""


@pytest.mark.parametrize("kind", slow_except("ssh", ["ssh", "slurm"]))
@pytest.mark.parametrize(
    "sign", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_an_interrupt_or_a_kill_leaves_nothing(checkout, lab, kind, sign):
    process = project(checkout, lab, kind, "sleep 600").start("smoke")
    wait_until(lambda: "beta] c 1" in checkout.log("debian-13", "smoke"))
    assert lab.leftovers()
    process.send_signal(sign)
    checkout.finish(process, 130 if sign == signal.SIGINT else -sign)
    if sign == signal.SIGKILL:
        wait_until(lambda: not lab.leftovers(), 60)
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_a_kill_in_the_queue_leaves_no_job(checkout, lab):
    process = project(checkout, lab, "slurm", cluster="partition: closed").start("smoke")
    wait_until(lambda: "closed" in lab.leftovers())
    process.kill()
    checkout.finish(process, -signal.SIGKILL)
    wait_until(lambda: not lab.leftovers(), 60)


@pytest.mark.slow
def test_queue_time_is_limited_apart_from_run_time(checkout, lab):
    project(
        checkout, lab, "slurm", cluster="partition: closed, queue-timeout: 3s", job="timeout: 1s"
    )
    assert "was still queued after 3s" in checkout.json("smoke", status=3).result("smoke")["reason"]
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_ranks_run_in_the_cells_own_image_over_ssh_and_slurm(checkout, lab):
    command = ". /etc/os-release; echo $HOSTNAME has $PRETTY_NAME; [[ $LD_LIBRARY_PATH == *.singularity.d/libs* ]]"
    # Apptainer does not run as root here.
    settings = "container: apptainer, env: {PATH: '%s/usr/bin'}"
    for kind, sent in (("ssh", "2 nodes"), ("slurm", "0 nodes")):
        project(checkout, lab, kind, command, settings % "", distro="debian-12")
        result = checkout.json("smoke", status=3).result("smoke")
        assert ("alpha" in result["reason"], "has no apptainer" in result["reason"]) == (True, True)
        project(checkout, lab, kind, command, settings % f"{lab.tools}/bin:", distro="debian-12")
        checkout.replace("matrix.yaml", "ssh-options: ", "ssh-options: -luser ")
        said = checkout.json("smoke").err
        assert all(f"{name} has Debian GNU/Linux 12" in said for name in NAMES)
        assert f"the image was sent to {sent}" in checkout.log("debian-12", "smoke")
        assert lab.leftovers() == ""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ssh", pytest.param("slurm", marks=pytest.mark.slow)])
def test_nodes_get_the_dependencies_and_both_commits(checkout, lab, kind, tmp_path):
    repository(checkout, "answer", LIBRARY | BUILT_BY["make"])
    repository(checkout, "tool", TOOL)
    job = """dependencies: {answer: {git: ../answer, ref: main}, tool: {git: ../tool, ref: main}}
            metrics: {rate: {match: 'c (\\d+)', better: lower, max-regression: 5%}}"""
    base = project(checkout, lab, kind, "tool", job=job).commit()
    checkout.write({"include/value.h": "#define VALUE 15\n"})
    checkout.env["PIPELINES_CACHE"] = str(tmp_path / "alone")
    outcome = checkout.json("smoke", "--against", base, status=1)
    checkout.run("clean", "--caches")
    assert "beta]  41" in outcome.err
    assert outcome.result("smoke")["reason"].startswith("rate rose from 1 to 15")
    assert lab.leftovers() == ""
