"""Images on their way to and from a real registry."""

import io
import json
import os
import shutil
import socket
import subprocess
import urllib.request

import pytest

from pipelines.engines.docker.images import DockerImages
from pipelines.support.stop import Stop
from tests.support import wait_until


@pytest.fixture
def registry(debian, tmp_path):
    """Starts Debian's docker-registry on loopback, and gives its address."""
    program = debian("docker-registry") / "usr/bin/docker-registry"
    started = []

    def start(*, read_only=False, **more):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        storage = {
            "filesystem": {"rootdirectory": str(tmp_path / "registry")},
            "maintenance": {"readonly": {"enabled": read_only}},
        }
        (tmp_path / f"{port}.yml").write_text(
            json.dumps(
                {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}, **more}
            )
        )
        started.append(
            subprocess.Popen(
                [program, "serve", tmp_path / f"{port}.yml"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        )

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens)
        return f"127.0.0.1:{port}/team/ci"

    yield start
    for process in started:
        process.kill()
        process.wait()
    shutil.rmtree(tmp_path / "registry", ignore_errors=True)


@pytest.mark.slow
def test_images_are_pushed_pulled_when_present_and_built_when_not(
    checkout, registry, api, client, tmp_path
):
    checkout.hello(f"settings: {{setup: date +%N >/made-{os.getpid()}}}").run("images")
    checkout.env["PIPELINES_NO_PULL"] = ""
    assert (
        "cannot push"
        in checkout.run("images", "--push", "--registry", registry(read_only=True), status=3).err
    )
    address = registry()
    (pushed,) = checkout.json("images", "--push", "--registry", address).json["images"]
    with urllib.request.urlopen(f"http://{address.replace('/', '/v2/', 1)}/tags/list") as tags:
        assert len(json.load(tags)["tags"]) == 3  # the tools and the compiler too
    api.remove_image(pushed["id"], force=True)
    assert DockerImages(client).find(pushed["name"]) is None
    outcome = checkout.json("build", "--registry", address)
    assert "Pulled the image" in outcome.err
    assert outcome.result()["image"] == pushed["id"]
    checkout.replace("matrix.yaml", "/made", "/edited")
    assert checkout.json("build", "--registry", address).result()["image"] != pushed["id"]


@pytest.mark.slow
def test_a_new_machine_whose_runs_are_all_cached_pulls_no_image(
    checkout, registry, api, client, tmp_path
):
    checkout.hello(f"settings: {{setup: date +%N >/shipped-{os.getpid()}}}").run("images")
    checkout.env |= {"PIPELINES_NO_PULL": "", "PIPELINES_REGISTRY": registry()}

    def publish():
        (pushed,) = checkout.json("images", "--push").json["images"]
        api.remove_image(pushed["id"], force=True)
        return pushed["name"]

    def is_cached_on(machine):
        env = {"PIPELINES_CACHE": tmp_path / machine}
        result = checkout.json("build", "--shared-cache", tmp_path / "shared", env=env).result()
        checkout.run("clean", "--caches", "--output", env=env)
        return result["cached"]

    name = publish()
    assert not is_cached_on("first")
    api.remove_image(DockerImages(client).find(name), force=True)
    assert is_cached_on("second")
    assert DockerImages(client).find(name) is None
    # The same recipe, built anew, takes its place in the registry.
    checkout.run("images", "--no-pull")
    publish()
    assert not is_cached_on("third")


@pytest.mark.slow
def test_a_base_is_pulled_and_a_refresh_brings_in_its_updates(checkout, registry, client):
    (ours,) = checkout.hello().json("images").json["images"]
    images, base = DockerImages(client), f"{registry()}:base"

    def publish(release):
        dockerfile = f"FROM {ours['id']}\nRUN echo release {release} of {base} >/etc/ours\n"
        with client.api() as api:
            list(api.build(fileobj=io.BytesIO(dockerfile.encode()), tag=base, rm=True))
            images.push(images.find(base), base, Stop(), None)
            api.remove_image(base)

    def shown():
        cached = checkout.json("run", "show").result("show")["cached"]
        return cached, checkout.log("default", "show").partition(" of ")[0][-9:]

    publish(1)
    checkout.matrix(f"settings: {{image: '{base}'}}\njobs: {{show: {{run: cat /etc/ours}}}}")
    assert "pulling is turned off" in checkout.json("build", status=3).result()["reason"]
    checkout.env["PIPELINES_NO_PULL"] = ""
    assert shown() == (False, "release 1")
    publish(2)
    assert shown() == (True, "release 1")
    checkout.run("images", "--refresh")
    assert shown() == (False, "release 2")


def test_a_denied_pull_is_told_of(checkout, registry, tmp_path):
    checkout.hello().run("images")
    (tmp_path / "users").touch()
    address = registry(auth={"htpasswd": {"realm": "x", "path": str(tmp_path / "users")}})
    checkout.matrix(f"settings: {{setup: true {tmp_path}}}").env["PIPELINES_NO_PULL"] = ""
    assert checkout.json("images", "--registry", address).err.count("denied a pull") == 1


@pytest.mark.slow
def test_a_refreshed_image_is_pushed_only_once_a_cell_has_passed_on_it(checkout, registry, client):
    (ours,) = checkout.hello().json("images").json["images"]
    checkout.matrix(
        f"settings: {{image: '{ours['name']}', setup: true {os.getpid()}}}\njobs: [unit]"
    )
    push = ("images", "--refresh", "--push", "--registry", registry())
    checkout.replace("main.c", "return 0", "return 1")
    (image,) = checkout.json(*push, status=1).json["images"]
    assert (image["pushed"], "as unit in default did not pass" in image["error"]) == (None, True)
    checkout.replace("main.c", "return 1", "return 0")
    assert checkout.json(*push).json["images"][0]["pushed"]


@pytest.mark.slow
def test_a_runner_that_stays_takes_the_image_that_has_replaced_its_own(checkout, registry, api):
    checkout.hello(f"settings: {{setup: date +%N >/replaced-{os.getpid()}}}").commit()
    checkout.env |= {"PIPELINES_NO_PULL": "", "PIPELINES_REGISTRY": registry()}
    no_pull = {"PIPELINES_NO_PULL": "1"}
    old = checkout.json("build", env=no_pull).result()["image"]
    (image,) = checkout.json("images", env=no_pull).json["images"]
    # Another machine pushes a new image under the same tag.
    dockerfile = io.BytesIO(f"FROM {old}\nRUN touch /refreshed\n".encode())
    name = f"{checkout.env['PIPELINES_REGISTRY']}:{image['name'].partition(':')[2]}"
    list(api.build(fileobj=dockerfile, tag=name, rm=True))
    new = api.inspect_image(name)["Id"]
    api.push(name)
    api.remove_image(name)
    result = checkout.json("ci", "--plan", ".pipelines/_plan.json").result()
    assert (result["image"], result["cached"]) == (new, False)
