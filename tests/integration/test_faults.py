import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from pipelines.engines.docker import daemon
from pipelines.engines.docker.images import DockerImages
from pipelines.support.stop import Stop
from tests.support import require_program, unavailable, wait_until

HANGS = "axes: {compiler: gcc, language: [c, c++]}\nsettings: {steps: {compile: 'make; echo hanging; [ ! -e hang ] || sleep 600'}, checks: {language: false}}"


def start_hanging(checkout, *flags):
    checkout.hello(HANGS).write({"hang": ""})
    process = checkout.start("build", "--matrix", "--json", *flags)
    wait_until(lambda: "hanging" in checkout.log("gcc_c"))
    return process


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_container_and_a_result_for_each_run(checkout, owned_by, sign):
    process = start_hanging(checkout)
    assert owned_by(process)
    process.send_signal(sign)
    results = checkout.finish(process, 130).results
    assert [(each["status"], each["reason"]) for each in results] == [
        ("skipped", "interrupted")
    ] * 2
    assert owned_by(process) == []


@pytest.mark.slow
def test_an_interrupt_during_an_image_build_leaves_no_container(checkout, api):
    mark = f"sleep 600.{os.getpid()}"
    process = checkout.hello(f"settings: {{setup: {mark}}}").start("build")

    def steps():
        return [each for each in api.containers(all=True) if mark in each["Command"]]

    wait_until(lambda: [each for each in steps() if each["State"] == "running"], 600)
    process.send_signal(signal.SIGINT)
    checkout.finish(process, 130)
    assert steps() == []


def test_after_kill_9_the_next_run_cleans_up_only_our_own_and_trusts_nothing(
    checkout, api, owned_by
):
    process = start_hanging(checkout)
    strangers = api.create_container(owned_by(process)[0]["ImageID"], ["true"])["Id"]
    process.kill()
    process.communicate()
    try:
        (checkout.path / "hang").unlink()
        checkout.run("build", "--matrix")
        assert owned_by(process) == []
        assert "no tree to build on" in checkout.log("gcc_c")
    finally:
        api.remove_container(strangers)  # raises if the toolkit removed it


def test_two_runs_at_once_do_not_harm_each_other(checkout):
    checkout.hello("axes: {compiler: [gcc], language: [c, c++]}\njobs: {unit: }")
    both = [checkout.start("ci", "--matrix", "--force", "--json") for _ in range(2)]
    for process in both:
        assert [each["status"] for each in checkout.finish(process).results] == ["passed"] * 4
    assert checkout.installed_output("gcc_cxx") == "c++ 1"


def test_timeouts_memory_kills_and_odd_output_are_reported_as_what_they_are(checkout):
    checkout.hello(r"""
        axes:
          fault:
            hang: {timeout: 4s, steps: {compile: sleep 600}}
            hog: {memory: 64m, steps: {compile: "make; head -c 300m /dev/zero | tail -n 1 >/dev/null || true"}}
            kill: {steps: {compile: kill -9 $$}}
            bytes: {steps: {compile: 'printf "a.c:1:2: error: \xff\x1b[31m bad\n"; exit 1'}}
    """)
    hang, hog, kill, odd = checkout.json("build", "--matrix", status=1).results
    assert (hang["cause"]["category"], hang["reason"]) == ("timeout", "timed out after 4s")
    assert (hog["cause"]["category"], hog["reason"]) == (
        "oom",
        "ran out of memory (the limit is 64 MiB)",
    )
    assert kill["reason"] == "the compile step was killed by SIGKILL (exit 137)"
    assert odd["cause"]["line"] == "a.c:1:2: error: \ufffd bad"


def test_a_container_killed_from_outside_is_the_machines_fault(checkout, api, owned_by):
    process = start_hanging(checkout, "--only", "gcc_c")
    api.kill(owned_by(process)[0]["Id"])
    assert "from outside" in checkout.finish(process, 3).result()["reason"]


def test_fail_fast_stops_the_others(checkout):
    checkout.hello(
        "axes: {n: {1: {steps: {compile: 'false'}}, 2: {steps: {compile: sleep 600}}, 3: {steps: {compile: sleep 600}}}}"
    )
    results = checkout.json("build", "--matrix", "--fail-fast", status=1).results
    assert [each["status"] for each in results] == ["failed", "skipped", "skipped"]


def test_an_image_that_the_project_breaks_is_a_failure_with_its_log(checkout):
    checkout.hello(
        "axes: {n: {1: {setup: 'echo so be it; exit 4'}, 2: {packages: no-such-package}}}"
    )
    setup, package = checkout.json("build", "--matrix", status=1).results
    assert setup["reason"].endswith("a command exited with 4")
    assert "so be it" in Path(setup["log"]).read_text()
    assert package["cause"]["category"] == "missing-dependency"


@pytest.fixture
def own_daemon(checkout, client):
    """A second private daemon, with no images, that a test may kill."""
    if os.geteuid() or not client.is_private:
        unavailable("a private daemon needs root, and no other engine")
    require_program("dockerd")
    with tempfile.TemporaryDirectory(prefix="pd", dir="/var/tmp") as folder:
        checkout.env |= {"PIPELINES_DAEMON_DIR": folder, "PIPELINES_CACHE": f"{folder}/cache"}
        try:
            yield Path(folder)
        finally:
            checkout.run("clean", "--daemon")
            for mount in reversed(Path("/proc/mounts").read_text().splitlines()):
                if (point := mount.split()[1]).startswith(folder):  # left by a killed daemon
                    subprocess.run(["umount", point], check=True)


@pytest.mark.slow
def test_the_private_daemon_starts_once_recovers_and_stops(checkout, own_daemon):
    checkout.hello("settings: {image: absent}")
    (own_daemon / "docker.pid").write_text(str(os.getpid()))
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(own_daemon / "docker.sock"))
    first, second = (checkout.run("build", status=3).out for _ in range(2))
    assert (first.count("a private one now runs"), second.count("a private one now runs")) == (1, 0)
    assert "absent is not here, and pulling is turned off" in second
    assert "has stopped" in checkout.run("clean", "--daemon").out
    assert "was not running" in checkout.run("clean", "--daemon").out


@pytest.mark.slow
def test_a_daemon_that_is_slow_to_start_is_waited_for_while_it_logs(own_daemon, monkeypatch):
    tidy = "for step in $(seq 20); do echo $step; sleep 1; done"
    (own_daemon / "dockerd").write_text(
        f'#!/bin/sh\n{tidy}\nexec {require_program("dockerd")} "$@"'
    )
    (own_daemon / "dockerd").chmod(0o755)
    monkeypatch.setenv("PATH", str(own_daemon), prepend=":")
    monkeypatch.setenv("PIPELINES_DAEMON_DIR", str(own_daemon))
    monkeypatch.setattr(daemon, "_PATIENCE_SECONDS", 15)
    daemon.PrivateDaemon().ensure_running(print, Stop())
    assert daemon.PrivateDaemon().answers()


@pytest.mark.slow
def test_with_no_registry_in_reach_debian_is_made_here_and_a_lost_engine_is_an_error(
    checkout, own_daemon
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = f"127.0.0.1:{closed.getsockname()[1]}"
        checkout.env |= {"PIPELINES_NO_PULL": "", "PIPELINES_MIRROR": mirror}
        shown = checkout.hello().run("build").out
        assert "no registry is in reach" in shown
        assert "pipelines-base:trixie" in shown
        process = start_hanging(checkout, "--only", "gcc_c")
        os.kill(int((own_daemon / "docker.pid").read_text()), signal.SIGKILL)
        assert "lost the Docker engine" in checkout.finish(process, 3).result()["reason"]
        checkout.hello().run("build", "--force")


@pytest.mark.slow
def test_a_dockerfile_of_the_projects_own_can_be_the_base(checkout, client):
    (base,) = checkout.hello().json("images").json["images"]
    assert DockerImages(client).find(base["name"]) == base["id"]
    stamp = str(time.time())
    checkout.write({"ci/Dockerfile": f"FROM {base['name']}\nCOPY stamp /\n", "ci/stamp": stamp})
    checkout.matrix("settings: {dockerfile: ci/Dockerfile}\njobs: {show: {run: cat /stamp}}")
    checkout.run("run", "show")
    assert stamp in checkout.log("default", "show")
