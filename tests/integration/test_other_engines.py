import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import docker
import pytest

from tests.support import require_program, unavailable, wait_until


@pytest.fixture
def engine_socket(client):
    if os.geteuid() or not client.is_private:
        unavailable("this needs root and the private daemon")
    return Path(client.name.removeprefix("unix://"))


def test_the_private_daemon_keeps_its_network_when_docker_host_names_it(checkout, engine_socket):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"echo {os.getpid()} >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        checkout.hello(f"settings: {{setup: '{reach}'}}")
        checkout.run("images", env={"DOCKER_HOST": f"unix://{engine_socket}"})
        server.setblocking(False)
        connection, _ = server.accept()
    with connection:
        assert int(connection.recv(100)) == os.getpid()


@pytest.mark.slow
def test_a_user_who_is_not_root_and_an_engine_that_sees_none_of_their_files(
    checkout, engine_socket, tmp_path
):
    checkout.hello("axes: {compiler: [gcc]}\njobs: {unit: }").run("images")
    home = tmp_path / "home"
    home.mkdir()
    # The user may read anything, since this Python may be root's own; but write only their home.
    user = f"--reuid=65534 --regid=65534 --groups={engine_socket.stat().st_gid} --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    toolkit = f"setpriv {user} {shlex.quote(sys.executable)} -m pipelines"
    script = f"""
        mount -t tmpfs none {home} && cp -R . {home}/project && chown -R 65534 {home} && cd {home}/project
        export HOME={home} TMPDIR={home} PIPELINES_CACHE={home}/cache DOCKER_HOST=unix://{engine_socket}
        {toolkit} ci && {toolkit} clean --caches
        .pipelines/gcc/install/bin/hello
        echo "not theirs: $(find {home} ! -user 65534 | wc -l)"
    """
    checkout.program = ["unshare", "--mount", "bash", "-ec", script]
    shown = checkout.run().out
    assert "2 runs: 2 passed" in shown
    assert shown.endswith("c 1\nnot theirs: 0\n")


@pytest.fixture
def podman(engine_socket):
    """With its own storage, and in a network namespace, so that it leaves the firewall alone."""
    with tempfile.TemporaryDirectory(prefix="pm", dir="/var/tmp") as folder:
        program = [
            require_program("podman"),
            "--runtime=runc",
            *(f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir")),
        ]
        argv = [
            "unshare",
            "--net",
            "--mount",
            *program,
            "system",
            "service",
            "--time=0",
            f"unix://{folder}/sock",
        ]
        with (
            Path(folder, "log").open("wb") as log,
            subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log) as service,
        ):
            try:
                wait_until(Path(folder, "sock").exists)
                yield f"unix://{folder}/sock"
            finally:
                service.terminate()


@pytest.mark.slow
def test_podman(checkout, podman, api, tmp_path):
    matrix = "axes: {compiler: [gcc], language: [c, c++]}\njobs: {unit: }\n"
    (image,) = checkout.hello(matrix).json("images").json["images"]
    docker.APIClient(podman, timeout=600).load_image(api.get_image(image["name"]))
    checkout.env |= {"DOCKER_HOST": podman, "PIPELINES_CACHE": str(tmp_path / "cache")}
    checkout.matrix(matrix + "settings: {setup: touch /built-by-podman}").run("ci", "--matrix")
    checkout.write({"include/value.h": "#define VALUE 2\n"}).run("ci", "--matrix")
    assert checkout.installed_output("gcc_cxx") == "c++ 2"
    assert "fresh" not in checkout.log("gcc_cxx")
    checkout.matrix("settings: {memory: 64m, steps: {compile: head -c 300m /dev/zero | tail -n 1}}")
    assert checkout.json("build", status=1).result()["cause"]["category"] == "oom"
    checkout.matrix("jobs: {gpu: {needs: [], gpus: all, run: 'true'}}")
    assert "asks for GPUs" in checkout.json("run", "gpu", status=3).result("gpu")["reason"]
    checkout.write({"Dockerfile": f"FROM {image['name']}\nRUN <<EOF\ntouch /a\nEOF\n"})
    refused = checkout.matrix("settings: {dockerfile: Dockerfile}").run("images", status=3)
    assert "`RUN <<EOF`, which needs BuildKit" in refused.err
    checkout.run("clean", "--caches")


@pytest.mark.slow
def test_on_a_bridge_only_what_left_its_container_is_run_again(checkout, podman, api, tmp_path):
    # The engine's namespace has no link to any other, so the packet gets no further than its bridge.
    jobs = {
        "quiet": {"run": "./hello"},
        "loopback": {"run": "echo >/dev/udp/127.0.0.1/9"},
        "outside": {"run": "echo >/dev/udp/192.0.2.1/9"},
        "pinned": {"run": "echo >/dev/udp/192.0.2.1/9", "network": "pinned"},
        "closed": {"run": "! echo >/dev/udp/192.0.2.1/9", "network": False},
    }
    (image,) = checkout.hello(json.dumps({"jobs": jobs})).json("images").json["images"]
    docker.APIClient(podman, timeout=600).load_image(api.get_image(image["name"]))
    checkout.env |= {"DOCKER_HOST": podman, "PIPELINES_CACHE": str(tmp_path / "cache")}
    checkout.run("ci")
    repeated = {result["job"]: result["why"] for result in checkout.json("ci").results if not result["cached"]}  # fmt: skip
    assert list(repeated) == ["outside"]
    assert "it used the network" in repeated["outside"]
    checkout.run("clean", "--caches")
