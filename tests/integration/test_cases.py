"""A result for each test, --test, what is untested, and bisecting."""

import json
from xml.etree import ElementTree

import pytest

from tests.support import PROJECTS, slow_except

# It is the test that its first argument, or else its name, says.
TEST = """\
#include <stdio.h>
#include <string.h>
int main(int count, char **words)
{
    const char *name = words[count - 1];
    if (strstr(name, "gpu"))
        return puts("there is no GPU"), 77;
    if (strstr(name, "wraps") && FAULT)
        return puts("ring.c:7: check failed: head == 0"), 1;
    return 0;
}
"""
SUITES = {
    "autotools": {
        "configure.ac": PROJECTS["autotools"]["configure.ac"].replace(
            "AC_CONFIG_FILES([Makefile", "AM_CONDITIONAL(RDMA, false)\nAC_CONFIG_FILES([ring/Makefile Makefile"
        ),
        "Makefile.am": "SUBDIRS = ring\nbin_PROGRAMS = plain\nplain_SOURCES = t.c\nTESTS = plain\nif RDMA\nTESTS += verbs\nendif\n",
        "ring/Makefile.am": "check_PROGRAMS = wraps gpu\nTESTS = $(check_PROGRAMS)\n",
        "ring/wraps.c": '#include "../t.c"\n',
        "ring/gpu.c": '#include "../t.c"\n',
    },
    "cmake": {
        "CMakeLists.txt": (
            "cmake_minimum_required(VERSION 3.16)\nproject(t C)\nadd_executable(t t.c)\nenable_testing()\n"
            "foreach(name plain ring/wraps ring/gpu)\nadd_test(NAME ${name} COMMAND t ${name})\n"
            "set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)\nendforeach()\n"
            "if(RDMA)\n  add_test(NAME verbs COMMAND t)\nendif()\ninstall(TARGETS t)\n"
        )
    },
    "meson": {
        "meson.build": (
            "project('t.x', 'c')\nt = executable('t', 't.c')\ntest('plain', t)\n"
            "foreach name : ['ring/wraps', 'ring/gpu']\ntest(name, t, args: name, suite: 'r')\nendforeach\n"
            "RDMA = false\nif RDMA\n  test('verbs', t)\nendif\n"
        )
    },
}  # fmt: skip
MATRIX = """
axes: {ring: {small: {cflags: -DFAULT=0}, large: {cflags: -DFAULT=1}}}
jobs: {unit: }
"""


def statuses(result):
    return {case["name"]: case["status"] for case in result["cases"]}


@pytest.mark.parametrize("system", slow_except("cmake", SUITES))
def test_each_test_has_a_result_and_can_be_run_alone(checkout, system):
    checkout.write(SUITES[system] | {"t.c": TEST}).matrix(MATRIX)
    failed = checkout.json("unit", "--matrix", status=1).result("unit", "ring-large")
    assert statuses(failed) == {"plain": "passed", "ring/gpu": "skipped", "ring/wraps": "failed"}
    said = checkout.run("report").out
    assert "every cell with ring=large, and no other\n  ring.c:7: check failed" in said
    assert "unit --only ring-large --test ring/wraps\n" in said
    assert "Skipped tests: ring/gpu" in said
    junit = ElementTree.parse(checkout.path / ".pipelines/_report/junit.xml")
    assert junit.find(".//*[@classname='unit.ring-large'][@name='ring/wraps']/failure") is not None
    untested = checkout.json("untested").json
    assert untested["tests"] == ["ring/gpu", "verbs"]
    assert "no GPU" in untested["conditions"]["ring/gpu"]
    assert "it needs RDMA" in untested["conditions"]["verbs"]

    cell = ("unit", "--only", "ring-large")
    some = checkout.json(*cell, "--test", "ring/*", status=1).result("unit")
    assert statuses(some) == {"ring/gpu": "skipped", "ring/wraps": "failed"}
    assert statuses(checkout.json(*cell, "--test", "pl*").result("unit")) == {"plain": "passed"}
    by_end = checkout.json(*cell, "--test", "wraps", status=1).result("unit")
    assert statuses(by_end) == {"ring/wraps": "failed"}
    assert "--test left out tests" in checkout.run("report", "--gate", status=1).out
    assert 'you mean "plain"' in checkout.run(*cell, "--test", "test_plain", status=1).out
    checkout.run(*cell, status=1)


def test_a_jobs_own_junit_file_is_read_and_outranks_its_status(checkout):
    xml = '<testsuite><testcase classname="a" name="b" time="2"/><testcase name="c">%s</testcase></testsuite>'
    checkout.hello().write({"good.xml": xml % "", "bad.xml": xml % '<failure message="no"/>'})
    checkout.matrix("""
        jobs:
          named: {needs: [], run: 'cp good.xml "$PIPELINES_JUNIT"'}
          kept: {needs: [], run: cp bad.xml out.xml, artifacts: [out.xml]}
          again:
            needs: []
            retries: 1
            run: 'mkdir /pipelines-cache/tried && cp bad.xml good.xml; cp good.xml "$PIPELINES_JUNIT"'
    """)
    done = checkout.json("ci", status=1)
    assert done.result("named")["cases"][0] == {"name": "a/b", "status": "passed", "seconds": 2}
    assert (done.result("kept")["status"], statuses(done.result("kept"))["c"]) == ("failed",) * 2
    assert "Flaky: c of again" in checkout.run("report").out
    assert "cannot choose" in checkout.run("run", "named", "--test", "c", status=2).err


BRANCHES = """\
#include "value.h"
#ifdef A
#define N 1
#elif defined(B) /* one
  cell */
#define N 2
#else
#define N 3
#if C > 1
int inner;
#endif
#endif
#if 0
int never;
#endif
#ifndef N
#error no
#endif
int main(void) { return 0; }
"""


@pytest.mark.slow
def test_branches_that_no_cell_took_are_found_also_through_the_caches(checkout):
    checkout.hello("axes: {v: {a: {cflags: -DA}, b: {cflags: -DB}}}", "autotools")
    header = "#ifndef V\n#define V\n#ifdef __CUDACC__\nint gpu;\n#endif\n#endif\n"
    checkout.write({"main.c": BRANCHES, "include/value.h": header, "cuda.c": "int cuda;"})
    checkout.write({"3rd-party/json/json.c": "int json;"})
    expected = [
        {"file": "include/value.h", "line": 3, "condition": "defined(__CUDACC__)"},
        {"file": "main.c", "line": 7, "condition": "!defined(A) && !defined(B)"},
    ]
    for flags in ((), ("--force",), ()):
        checkout.run("build", "--matrix", *flags)
        found = checkout.json("untested").json
        assert (found["branches"], found["files"]) == (expected, ["cuda.c"])
        assert found["gaps"] == ["other projects' code is left out: 3rd-party/"]
    assert "main.c:7: when !defined(A)" in checkout.run("report").out
    checkout.run("build")
    assert "main.c:4: when !defined(A) && defined(B)" in checkout.run("untested").out


@pytest.mark.parametrize("system", PROJECTS)
@pytest.mark.slow
def test_the_editors_compile_commands_work_on_the_host(checkout, system):
    checkout.hello("settings: {cflags: -DMINE}", system).run("build")
    (own,) = json.loads(checkout.read(".pipelines/default/compile_commands.json"))
    assert (own["file"].endswith("/main.c"), "-DMINE" in own["arguments"]) == (True, True)
    (copy,) = json.loads(checkout.read(".pipelines/default/editor/compile_commands.json"))
    assert copy["file"] == str(checkout.path / "main.c")
    assert copy["file"] in copy["arguments"]
    folders = [word for word in copy["arguments"] if word.startswith("/")]
    assert str(checkout.path / "include") in folders
    assert not any(word.startswith("/pipelines") for word in folders)


@pytest.mark.slow
def test_bisect_finds_the_commit_past_others_that_do_not_build(checkout):
    checkout.hello("axes: {compiler: [gcc]}\njobs: {show: {run: ./hello, expect: c 1}}")
    good, commits = checkout.commit(), []
    for number, value in enumerate([1, "(", "(", "(", 1, 2, 2, "(", 2]):
        checkout.write({"include/value.h": f"#define VALUE {value} // {number}\n"})
        commits.append(checkout.commit(f"Edit {number}"))
    checkout.write({"main.c": "an edit that is not committed"})
    before = checkout.git("status", "--porcelain"), checkout.git("reflog")
    found = checkout.json("bisect", "show", "--good", good).json
    assert found["commit"] == commits[5]
    assert "skip" in [trial["mark"] for trial in found["tried"]]
    assert (checkout.git("status", "--porcelain"), checkout.git("reflog")) == before
    assert "fails at" in checkout.run("bisect", "show", "--good", commits[6], status=2).err
    assert "passes at" in checkout.run("bisect", "build", "--good", good, status=2).err


IDLE = """\
#include <stdio.h>
int main(void) { return !puts("[==========] 0 tests from 0 test suites ran. (0 ms total)"); }
"""


@pytest.mark.parametrize(
    "system", slow_except("cmake", PROJECTS)
)  # fmt: skip
def test_a_test_program_that_ran_no_test_fails(checkout, system):
    checkout.hello("jobs: {unit: }", system).write({"main.c": IDLE})
    assert "ran no test" in checkout.json("unit", status=1).result("unit")["reason"]


def test_a_test_that_ctest_repeats_until_it_passes_is_flaky(checkout):
    checkout.hello(
        "settings: {steps: {test: ctest --repeat until-pass:3}}\njobs: {unit: }", "cmake"
    )
    checkout.write({"main.c": '#include <sys/stat.h>\nint main(void) { return !mkdir("a", 0); }'})
    result = checkout.json("unit").result("unit")
    assert (result["flaky"], result["tests"]["passed"], result["tests"]["failed"]) == (True, 1, 0)


def test_a_junit_file_with_no_test_fails(checkout):
    checkout.hello("""
        jobs:
          empty: {needs: [], run: ': >"$PIPELINES_JUNIT"'}
          none: {needs: [], run: 'echo "<testsuites/>" >out.xml', artifacts: [out.xml]}
    """)
    done = checkout.json("ci", status=1)
    assert "not XML" in done.result("empty")["reason"]
    assert "no test ran" in done.result("none")["reason"]
