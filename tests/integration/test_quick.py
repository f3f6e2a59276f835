"""--quick and --watch build as the project's own make would, and never count."""

import json
import re
import signal
from pathlib import Path

import pytest

from tests.support import MAIN, PROJECTS, wait_until

UNIT = "axes: {compiler: [gcc]}\njobs: {unit: }"


@pytest.mark.parametrize("engine", ["docker", "host"])
def test_only_what_make_finds_out_of_date_is_built_test_programs_included(checkout, engine):
    checkout.hello(UNIT).write({"test.c": "int main(void) { return 0; }\n"})
    checkout.replace("Makefile", "check: hello\n\t./hello", "check: test\n\t./test")
    quick = ("unit", "--quick", "--engine", engine)
    checkout.run(*quick)
    assert "test.c" in checkout.log("gcc", "unit")
    shown = checkout.write({"main.c": MAIN.replace("c %d", "new %d")}).run(*quick).out
    assert ("the build compiled 1 file: main.c" in shown, "==> compile" in shown) == (True, False)
    assert (checkout.installed_output(), checkout.log("gcc", "unit").split()[0]) == (
        "new 1",
        "./test",
    )
    checkout.write({"test.c": "int main(void) { return 1; }\n"}).run(*quick, status=1)
    (command,) = json.loads(checkout.read(".pipelines/gcc/compile_commands.json"))
    assert command["file"].endswith("main.c")


def test_a_quick_pass_is_not_cached_is_refused_by_the_gate_and_spoils_nothing(checkout):
    checkout.hello(UNIT).commit()
    checkout.run("ci", "--quick")
    # The Makefile does not declare this header, so make keeps the old object.
    checkout.write({"include/value.h": "#error stale\n"})
    results = checkout.json("ci", "--quick").results
    assert [(each["quick"], each["cached"]) for each in results] == [(True, False)] * 2
    assert "--quick trusted old files" in checkout.run("report", "--gate", status=1).out
    assert not checkout.json("ci", status=1).result()["quick"]
    assert "--force" in checkout.run("ci", "--quick", "--force", status=2).err


@pytest.mark.slow
def test_a_container_is_used_again_only_while_it_is_like_new(checkout, tmp_path):
    checkout.env["PIPELINES_CACHE"] = str(tmp_path / "own-cache")
    checkout.hello("jobs: {try: {timeout: 3s, run: 'echo $HOSTNAME; source ./do'}}")

    def container_of(command, status=0):
        checkout.write({"do": command}).run("run", "try", "--quick", status=status)
        return checkout.log("default", "try").split()[0]

    first = container_of("rm $(mktemp)")
    assert container_of("sleep 99", status=1) == first
    litter = ["touch /tmp/lock", "setsid sleep 99 &>/dev/null &", "mkdir /opt/lock", "true"]
    assert len({first, *map(container_of, litter)}) == 5
    checkout.run("clean", "--caches")
    held = {each["what"]: each["bytes"] for each in checkout.json("clean").json["holdings"]}
    assert held["build trees"] == 0


def test_on_the_host_a_daemon_ends_with_its_run(checkout):
    checkout.hello("jobs: {serve: {run: 'setsid sleep 99 &>/dev/null & echo $!'}}")
    checkout.run("run", "serve", "--quick", "--engine", "host")
    status = Path(f"/proc/{checkout.log('default', 'serve').split()[0]}/status")
    wait_until(lambda: not status.exists() or "zombie" in status.read_text(), 20)


@pytest.mark.parametrize("system", PROJECTS)
@pytest.mark.slow
def test_no_job_finds_what_another_did_to_the_sources(checkout, system):
    sources = "." if system == "make" else "$SOURCE_DIR"
    checkout.write({"data": "mine\n"}).hello(
        f"""
        jobs:
          alter: {{run: 'echo altered >{sources}/data'}}
          remove: {{run: 'rm {sources}/data'}}
          close: {{run: 'chmod 700 {sources}/include'}}
          add: {{run: 'mkdir $SOURCE_DIR/added && touch $SOURCE_DIR/added/file'}}
          look: {{run: 'test ! -e $SOURCE_DIR/added && cat {sources}/data', expect: mine}}
        """,
        system,
    )
    for job, mode in (
        ("alter", "fresh"),
        ("remove", "fresh"),
        ("close", "fresh"),
        ("add", "quick"),
    ):
        checkout.run("run", job, "--quick")
        checkout.run("run", "look", "--quick")
        assert re.findall(r"# (\w+) build:", checkout.log("default"))[-1] == mode


@pytest.mark.slow
def test_the_target_of_a_rule_that_failed_is_made_again(checkout):
    checkout.hello("jobs: {make: {run: make half}}")
    checkout.write({"Makefile": checkout.read("Makefile") + "half:\n\ttouch $@; false\n"})
    for _ in range(2):
        checkout.run("run", "make", "--quick", status=1)


WRITES_SLOWLY = {
    "make": ("Makefile", "whole:\n\tsh slow.sh $@\n", "make whole"),
    "autotools": ("Makefile.am", "whole:\n\tsh $(srcdir)/slow.sh $@\n", "make whole"),
    "cmake": (
        "CMakeLists.txt",
        "add_custom_command(OUTPUT whole COMMAND sh ${CMAKE_SOURCE_DIR}/slow.sh whole)\n"
        "add_custom_target(data DEPENDS whole)\n",
        "ninja data",
    ),
    "meson": (
        "meson.build",
        "custom_target('data', output: 'whole', command: ['sh', files('slow.sh'), '@OUTPUT@'])\n",
        "ninja whole",
    ),
}


@pytest.mark.parametrize("system", WRITES_SLOWLY)
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_half_a_target_and_the_rule_that_wrote_it_are_gone_after_an_interrupt(
    checkout, api, system, sign
):
    name, rule, make = WRITES_SLOWLY[system]
    checkout.hello(f"jobs: {{show: {{run: '{make}; cat whole', expect: second half}}}}", system)
    slow = 'echo first >$1; echo started >/proc/$(cat /tmp/job)/fd/2; sleep $(cat $SOURCE_DIR/pause); echo second half >>$1'  # fmt: skip
    checkout.replace("matrix.yaml", f"'{make}", f"'echo $$ >/tmp/job; {make}")
    checkout.write({name: checkout.read(name) + rule, "slow.sh": slow, "pause": "600"})
    process = checkout.start("run", "show", "--quick")
    wait_until(lambda: "started" in checkout.log("default", "show"))
    process.send_signal(sign)
    process.communicate()
    checkout.write({"pause": "0"}).run("run", "show", "--quick")
    assert [each for each in api.containers() if f"-{process.pid}-" in each["Names"][0]] == []


@pytest.mark.slow
def test_watch_runs_after_each_edit_and_outlasts_mistakes(checkout):
    watching = checkout.hello(UNIT, "cmake").start("unit", "--watch")

    def after(files):
        checkout.write(files)
        said = ""
        while "Watching for the next edit" not in (line := watching.stderr.readline()):
            assert line, said
            said += line
        return said

    after({})
    after({"include/value.h": "#define VALUE 2\n"})
    assert checkout.installed_output() == "c 2"
    assert 'unknown key "job"' in after({"matrix.yaml": "job: {}"})
    after({"matrix.yaml": UNIT, "include/value.h": "#define VALUE 3\n"})
    assert (checkout.installed_output(), "==> configure" in checkout.log()) == ("c 3", False)
    watching.send_signal(signal.SIGINT)
    assert checkout.finish(watching, status=130).out.count("2 runs: 2 passed") == 3
