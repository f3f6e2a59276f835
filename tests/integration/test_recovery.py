"""Damage to what pipelines keeps is mended by the next command, with no help from the user."""

import os
import random
import signal
import subprocess
import time

import pytest

from tests.integration.test_dependencies import BUILT_BY, LIBRARY, USER, repository
from tests.support import small_disk


@pytest.mark.slow
def test_a_compile_cache_that_has_become_roots_alone_serves_a_user_again(checkout):
    spoil = "cd /pipelines-cache/ccache; mkdir -p tmp; chown 0 tmp; chmod 755 tmp"
    checkout.hello(f"jobs: {{spoil: {{needs: [], run: '{spoil}'}}}}").run("run", "spoil")
    checkout.matrix("settings: {user: builder}")
    assert checkout.json("build", "--force").result()["compiles"] is not None


@pytest.mark.slow
def test_a_full_cache_disk_is_called_that(checkout, tmp_path):
    checkout.hello("jobs: {unit: }").run("images")
    with small_disk(tmp_path / "small"):
        subprocess.run(["dd", "if=/dev/zero", f"of={tmp_path}/small/fill"], capture_output=True)
        env = {"PIPELINES_CACHE": tmp_path / "small/cache"}
        reason = checkout.json("unit", status=3, env=env).result()["reason"]
        (tmp_path / "small/fill").unlink()
        checkout.run("clean", "--caches", env=env)
    assert reason == "the disk is full"


@pytest.mark.slow
def test_a_tree_travels_with_its_links_and_is_sent_again_once_damaged(checkout, tmp_path):
    jobs = ", ".join(f"{name}: {{run: cat linked.h}}" for name in "abcd")
    checkout.hello(f"jobs: {{{jobs}}}")
    checkout.replace("Makefile", "-o $@ $^\n", "-o $@ $^\n\tln -sr /usr/include/stdio.h linked.h\n")

    def takes_shared_tree(job):
        env = {"PIPELINES_CACHE": tmp_path / job, "PIPELINES_SHARED_CACHE": tmp_path / "shared"}
        checkout.run("run", job, env=env)
        checkout.run("clean", "--caches", env=env)
        return "came from the shared cache" in checkout.log("default", job)

    assert [takes_shared_tree("a"), takes_shared_tree("b")] == [False, True]
    for path in (tmp_path / "shared").glob("*.tar"):
        if path.read_bytes().startswith(b"\x1f\x8b"):
            os.truncate(path, 100)
    assert [takes_shared_tree("c"), takes_shared_tree("d")] == [False, True]


@pytest.mark.slow
def test_a_base_that_hangs_is_left_out_of_the_comparison(checkout):
    metrics = "{rate: {match: 'rate (.*)', better: higher, min: 1, max-regression: 10%}}"
    checkout.hello(f"jobs: {{speed: {{run: sh bench, timeout: 4s, metrics: {metrics}}}}}")
    checkout.write({"bench": "sleep 600"}).commit()
    checkout.write({"bench": "echo rate 5"})
    notes = checkout.json("run", "speed", "--against", "HEAD").result("speed")["notes"]
    assert "the base commit fails, so only min and max apply: timed out after 4s" in notes


KILLED = """
    axes: {compiler: [gcc]}
    settings: {cflags: -g, dependencies: {answer: {git: ../answer, ref: main}}}
    jobs:
      unit: {run: ./hello, expect: is 41}
      speed:
        run: ./hello
        metrics: {answer: {match: 'is (.*)', better: lower, max: 41, max-regression: 50%}}
    report: {max-new-findings: 0}
"""
# Each command, and whether it is red when the answer is wrong.
TASKS = [
    (["ci"], True),
    (["unit"], True),
    (["unit", "--quick"], True),
    (["unit", "--quick"], True),
    (["run", "speed", "--against", "HEAD"], True),
    (["report", "--gate", "--against", "HEAD"], True),
    (["build", "--force"], False),
    (["images"], False),
    (["clean", "--caches"], False),
    (["untested"], False),
    (["release", "--dry-run", "--version", "1.0.0"], False),
]


def was_killed(checkout, words, seconds):
    """Kill a command and all of its processes after some time, unless it has ended by then."""
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    argv = [*checkout.program, *words]
    with subprocess.Popen(
        argv, cwd=checkout.path, env=checkout.environment({}), start_new_session=True, **quiet
    ) as process:
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_each_of_50_kills_the_next_command_gives_the_right_verdict(checkout, tmp_path, seed):
    chance = random.Random(seed)
    answer = repository(checkout, "answer", LIBRARY | BUILT_BY["make"])
    checkout.write(USER).matrix(KILLED).commit("feat: start")
    (tmp_path / "tmp").mkdir()
    checkout.env |= {"PIPELINES_CACHE": tmp_path / "cache", "TMPDIR": tmp_path / "tmp"}
    checkout.run("ci")
    usual_seconds = {}
    kills = 0
    while kills < 50:
        words, has_verdict = chance.choice(TASKS)
        is_wrong = chance.random() < 0.5
        main = USER["main.c"].replace("answer()", f"answer() + {int(is_wrong)}")
        checkout.write({"main.c": f"{main}/* {chance.random()} */\n"})
        if words[0] == "release":
            checkout.write({"main.c": USER["main.c"]}).commit("fix: back to the start")
        if chance.random() < 0.1:
            answer.write({"news": str(chance.random())}).commit()
        if words[0] in ("report", "untested"):
            earlier = ["ci", "--against", "HEAD"] if words[0] == "report" else ["build"]
            checkout.run(*earlier, status=None)
        before = (
            checkout.git("status", "--porcelain"),
            checkout.git("diff"),
            checkout.git("show-ref"),
        )

        kills += was_killed(checkout, words, chance.random() * usual_seconds.get(str(words), 2))
        started = time.monotonic()
        checkout.run(*words, status=int(has_verdict and is_wrong))
        usual_seconds[str(words)] = time.monotonic() - started
        assert before == (checkout.git("status", "--porcelain"), checkout.git("diff"), checkout.git("show-ref"))  # fmt: skip
    checkout.run("clean", "--caches")
    assert list((tmp_path / "tmp").iterdir()) == []
