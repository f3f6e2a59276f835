"""A run is reused while what it read is the same, here or on another machine."""

import hashlib
import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pipelines.support.text import digest
from pipelines.support.threads import in_background
from tests.support import MAIN, Checkout, unavailable

MATRIX = """
axes: {gpu: {"no": , "yes": {configure: GPU=gpu.c}}}
jobs: {unit: }
paths-ignore: [README]
"""


def repeated(checkout, *flags, env=None):
    results = checkout.json("unit", "--matrix", *flags, env=env).results
    return [f"{each['job']} {each['cell']}" for each in results if not each["cached"]]


def whys(checkout, *arguments, status=0):
    return [each["why"] for each in checkout.json(*arguments, status=status).results]


def test_only_the_runs_that_read_an_edit_are_repeated(checkout):
    checkout.hello(MATRIX).write({"gpu.c": "int gpu = 1;\n", "README": "words"})
    checkout.replace("Makefile", "$(CC) -o", "$(CC) $(GPU) -o")
    assert len(repeated(checkout)) == 4
    assert repeated(checkout.write({"README": "edited"})) == []
    checkout.write({"gpu.c": "int gpu = 2;\n"})
    assert repeated(checkout) == ["build gpu-yes", "unit gpu-yes"]


def test_each_run_that_is_not_cached_says_why(checkout):
    checkout.hello("axes: {compiler: [gcc]}\njobs: {unit: }", "cmake")
    checkout.write({"main.c": f"{MAIN}// one\n", "data": "1"})
    assert whys(checkout, "unit") == ["the cache has no earlier pass of it"] * 2
    assert whys(checkout.write({"main.c": f"{MAIN}// two\n"}), "unit") == ["main.c changed", None]
    assert whys(checkout.write({"data": "12"}), "build") == ["the size of data changed"]
    assert whys(checkout.write({"new.c": ""}), "build") == ["new.c is new"]
    assert "# fresh build: new.c is new" in checkout.log()
    assert whys(checkout.write({"main.c": "broken"}), "unit", status=1) == [
        "main.c changed",
        "it did not start: it needs build, which failed",
    ]
    assert "Not cached (1 run): it failed last time" in checkout.run("build", status=1).out


def test_with_git_only_a_step_that_opened_the_repository_depends_on_it(checkout):
    checkout.hello("project: {git: true}\njobs: {unit: , files: {run: git ls-files}}").commit()
    checkout.write({"untracked": "1"}).run("ci")
    checkout.git("add", "untracked")
    build, unit, files = whys(checkout, "ci")
    assert (build, unit, "the staged files changed" in files) == (None, None, True)
    assert "untracked" in checkout.log("default", "files")


def test_force_reads_nothing_from_the_compile_cache(checkout):
    checkout.hello().run("build")
    forced = checkout.json("build", "--force").result()
    assert (forced["why"], forced["compiles"]) == ("--force trusts no cache", {"hits": 0, "misses": 1})  # fmt: skip


def test_with_no_proof_every_source_counts(checkout):
    """The cell's compiler refuses the observer, as one for another machine would."""
    refuser = 'case "$*" in *observe.c*) exit 1 ;; esac; exec /usr/bin/gcc-14 "$@"'
    setup = f"cd /usr/local/bin; echo '#!/bin/sh\n{refuser}' >gcc-14; chmod +x gcc-14"
    checkout.hello(json.dumps({"settings": {"setup": [setup]}}))
    checkout.write({"README": "one"}).run("build")
    assert "could not be watched" in checkout.log("default")
    assert whys(checkout.write({"README": "two"}), "build") == ["README changed"]


@pytest.mark.slow
def test_a_base_image_that_was_rebuilt_is_noticed(checkout, api, tmp_path, request):
    (image,) = checkout.hello().json("images").json["images"]
    name = f"own-base-{digest(str(tmp_path))[:12]}"
    request.addfinalizer(lambda: api.remove_image(name))
    checkout.matrix("settings: {dockerfile: Dockerfile, cc: gcc, cxx: g++}\njobs: {show: {needs: [], run: echo is $MADE}}")  # fmt: skip
    checkout.write({"Dockerfile": f"FROM {name}\n", "images/tools.Dockerfile.j2": "USER root\n"})
    for made in ("first", "second"):
        container = api.create_container(image["id"], "true")
        api.commit(container, name, changes=f"ENV MADE={made}")
        api.remove_container(container)
        assert [checkout.json("run", "show").result("show")["cached"] for _ in range(2)] == [False, True]  # fmt: skip
        assert f"is {made}" in checkout.log("default", "show")


@pytest.mark.parametrize("network", ["", "network: pinned", "network: false"])
def test_a_build_that_downloads_is_reused_only_on_the_users_word(checkout, client, tmp_path, network):  # fmt: skip
    if not client.is_private:
        unavailable("this test reaches its own server through the private daemon's network")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        in_background(server.serve_forever)
        fetch = f"echo 'HEAD / HTTP/1.0' >/dev/tcp/127.0.0.1/{server.server_port}"
        checkout.hello(f"settings:\n  steps: {{bootstrap: {json.dumps(fetch)}}}\n  {network}")
        status = int(network == "network: false")
        checkout.run("build", status=status)
        (why,) = whys(checkout, "build", status=status)
        server.shutdown()
    if network == "network: pinned":
        assert why is None
    elif not network:
        assert "it used the network" in why
        assert "network: false" in why


@pytest.mark.slow
def test_a_scheduled_run_repeats_its_jobs(checkout):
    checkout.hello("jobs: {unit: }").run("unit")
    assert repeated(checkout, env={"GITHUB_EVENT_NAME": "schedule"}) == ["unit default"]


@pytest.fixture
def machines(checkout, tmp_path):
    """Makes another checkout with another cache folder, which shares only the images."""
    made = []

    def new():
        number = len(made)
        path = shutil.copytree(checkout.path, tmp_path / f"other {number}", symlinks=True)
        shutil.rmtree(path / ".pipelines", ignore_errors=True)
        made.append(Checkout(path, tmp_path / f"cache-{number}"))
        return made[-1]

    checkout.hello("axes: {compiler: [gcc]}\njobs: {unit: }")
    yield new
    for each in made:
        each.run("clean", "--caches")


def test_another_machine_takes_whole_results_and_no_damaged_one(machines, tmp_path):
    place = tmp_path / "shared"
    assert len(repeated(machines(), "--shared-cache", place, "--read-only-cache")) == 2
    assert not list(place.rglob("*.json"))
    assert len(repeated(machines(), "--shared-cache", place)) == 2
    second = machines()
    assert repeated(second, env={"PIPELINES_SHARED_CACHE": place.as_uri()}) == []
    assert second.installed_output() == "c 1"
    for archive in Path(place).rglob("*.tar"):
        archive.write_bytes(archive.read_bytes().replace(b"ELF", b"FLE"))
    third = machines()
    assert "build gcc" in repeated(third, "--shared-cache", place)
    assert third.installed_output() == "c 1"


def test_a_pull_requests_results_never_reach_a_branch(machines, tmp_path):
    place = ("--shared-cache", tmp_path / "shared")
    pull = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF": "refs/pull/1/merge"}
    assert len(repeated(machines(), *place, env=pull)) == 2
    assert repeated(machines(), *place, env=pull) == []
    assert len(repeated(machines(), *place)) == 2


@pytest.mark.slow
def test_on_one_runner_a_branch_uses_nothing_that_a_pull_request_wrote(machines, tmp_path):
    pull = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF": "refs/pull/1/merge"}
    runner, file = machines(), ("--compile-cache", tmp_path / "compiles.tar")
    runner.run("build", *file, env=pull)
    built = runner.json("build", *file).result()
    assert (built["cached"], built["compiles"]) == (False, {"hits": 0, "misses": 1})
    assert "there is no tree to build on" in runner.log()
    runner.write({"new": ""}).run("clean", "--caches")
    assert runner.json("build", *file, env=pull).result()["compiles"] == {"hits": 1, "misses": 0}


STATUS = '#include "status.h"\nint main(void) { return STATUS; }\n'
RULES = "check: app\n\t./app\napp: main.o\n\t$(CC) -o $@ $<\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "old", "new"),
    [
        ("main.o: main.c | port\n\t$(CC) -Iport -Igood -c $<\nport:\n\tln -s none port\n", "none", "bad"),
        ("main.o: main.c #\n\t$(CC) -Igood -c $<\nstatus.h:\n\tcp bad/$@ $@\n", "#", "status.h"),
    ],
)  # fmt: skip
def test_a_header_that_a_rule_now_puts_first_is_seen(checkout, rules, old, new):
    headers = {"good/status.h": "#define STATUS 0\n", "bad/status.h": "#define STATUS 1\n"}
    first = "all: app\n" + "\t$(MAKE) status.h\n" * (new == "status.h")
    checkout.matrix("jobs: {unit: }").write(headers | {"main.c": STATUS, "none/README": ""})
    checkout.write({"Makefile": first + RULES + rules}).run("unit")
    checkout.replace("Makefile", old, new)
    assert checkout.json("unit", status=1).result("unit")["status"] == "failed"


def test_a_configure_that_writes_outside_the_tree_is_repeated(checkout):
    checkout.hello("settings: {steps: {configure: 'echo >/usr/local/include/dep.h'}}")
    for number in (1, 2):
        checkout.write({"main.c": f"#include <dep.h>\n{MAIN}// {number}\n"}).run("build")
    assert "configure writes /usr/local/include/dep.h" in checkout.log("default")


@pytest.mark.slow
def test_history_that_was_fetched_since_counts(checkout, tmp_path):
    checkout.hello(
        "project: {git: true}\njobs: {one: {needs: [], run: '! git log HEAD^'}}"
    ).commit()
    checkout.commit("Second")
    checkout.git("clone", "-q", "--depth=1", f"file://{checkout.path}", tmp_path / "shallow")
    shallow = Checkout(tmp_path / "shallow", checkout.env["PIPELINES_CACHE"])
    shallow.run("run", "one")
    shallow.git("fetch", "-q", "--unshallow")
    shallow.run("run", "one", status=1)


STAMPED = "app: main.o\n\t$(CC) -o $@ $< -Wl,--build-id=uuid\ninstall: app\n\tinstall -D app $(PREFIX)/app\n"


def test_another_machines_job_tests_the_builds_own_bytes(machines, tmp_path):
    first, second = machines(), machines()
    shared = ("--shared-cache", tmp_path / "shared")
    for each in (first, second):
        each.write({"Makefile": STAMPED, "main.c": "int main(void) { return 0; }"})
        each.matrix("jobs: {look: {run: 'make -q app && sha256sum app', devices: /dev/null}}")
    first.run("build", *shared)
    built = hashlib.sha256((first.path / ".pipelines/default/install/app").read_bytes()).hexdigest()
    assert second.json("run", "look", *shared).result()["cached"]
    assert built in second.log("default", "look")
    second.run("clean", "--caches")
    max(
        (tmp_path / "shared").glob("*.tar"), key=lambda p: p.read_bytes()[:2] == b"\x1f\x8b"
    ).unlink()
    again = second.json("run", "look", *shared).result()
    assert (again["cached"], again["why"]) == (False, "a job needs its tree, which was gone")


@pytest.mark.slow
def test_a_name_that_is_not_ascii_is_one_name_to_every_part(checkout):
    checkout.hello().write({"d\xe9p/own.mk": "INSTALL_DIR ?= install -d\n", "caf\udce9": "1"})
    rule = "include d*/own.mk\ninstall: folder\nfolder:\n\t$(INSTALL_DIR) $@ && cat caf*\n"
    checkout.write({"Makefile": checkout.read("Makefile") + rule})
    checkout.run("build")
    assert checkout.json("build").result()["cached"]
    checkout.write({"caf\udce9": "2"})
    assert checkout.json("build").result()["why"] == "caf\ufffd changed"


@pytest.mark.parametrize("maker", ["build", "data"])
def test_a_source_that_is_kept_as_an_artifact_counts_as_read(checkout, maker):
    jobs = {"build": "build: {artifacts: [data]}", "data": "data: {run: 'true', artifacts: [data]}"}
    checkout.hello(f"jobs: {{{jobs[maker]}}}").write({"data/notes.md": "41"}).run("ci")
    checkout.write({"data/notes.md": "42"})
    assert checkout.json("ci").result(maker)["why"] == "data/notes.md changed"
    assert checkout.read(f".pipelines/default/{maker}.artifacts/data/notes.md") == "42"


@pytest.mark.slow
def test_copying_a_program_as_an_artifact_is_no_test(checkout):
    checkout.hello("jobs: {unit: {artifacts: [hello]}}").replace("Makefile", "\t./hello", "\t@:")
    assert checkout.json("unit", status=1).result("unit")["reason"] == "make found no tests"
