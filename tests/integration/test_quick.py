"""--quick and --watch build as the project's own make would, and never count."""

import json
import signal

import pytest

from tests.support import MAIN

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


def test_a_container_is_used_again_unless_its_run_was_cut_short(checkout, tmp_path):
    checkout.env["PIPELINES_CACHE"] = str(tmp_path / "own-cache")
    checkout.hello(
        "jobs: {wait: {timeout: 3s, run: 'echo >>/count; wc -l </count; sleep $(<pause)'}}"
    )
    for pause, status, number in (("0", 0, "1"), ("99", 1, "2"), ("0", 0, "1")):
        checkout.write({"pause": pause}).run("run", "wait", "--quick", status=status)
        assert checkout.log("default", "wait").split()[0] == number
    checkout.run("clean", "--caches")
    held = {each["what"]: each["bytes"] for each in checkout.json("clean").json["holdings"]}
    assert held["build trees"] == 0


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
