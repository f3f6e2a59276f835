"""Each check is red at the line of a planted fault, and green once that is mended."""

import json

import pytest

from tests.support import PROJECTS

# The fault is in a child, whose status and output are ignored and which gets no variables.
PROGRAM = """\
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
volatile int most = __INT_MAX__, shared;
void *count(void *nothing) { shared++; return nothing; }
int main(int words, char **word)
{
    char *volatile block = (char *)malloc(4), *none[] = {0}, *child[] = {*word, *word, 0};
    pthread_t other;
    if (words > 1) {
        %s
    } else if (!fork()) {
        dup2(open("/dev/null", O_WRONLY), 2), execve(*word, child, none);
    } else {
        wait(0);
    }
    free(block), (void)other;
    return 0;
}
"""
FAULTS = {
    "overflow": ("block[4] = 1;", 13),
    "undefined": ("most += words;", 13),
    "leak": ("block = 0;", 10),
    "race": ("pthread_create(&other, 0, count, 0), count(0), pthread_join(other, 0);", 7),
}


def places(result):
    return [(each["tool"], each["rule"], each["file"], each["line"]) for each in result["findings"]]


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang-18", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("sanitize", "found"),
    [
        (
            "address undefined",
            {
                "overflow": ("asan", "heap-buffer-overflow"),
                "undefined": ("ubsan", "signed-integer-overflow"),
                "leak": ("lsan", "memory-leak"),
            },
        ),
        ("thread", {"race": ("tsan", "data-race")}),
    ],
)
def test_a_sanitizers_report_fails_the_run(checkout, compiler, sanitize, found):
    settings = f"settings: {{sanitize: {sanitize}}}\njobs: {{unit: {{retries: 1}}}}"
    checkout.hello(f"axes: {{compiler: [{compiler}]}}\n{settings}")
    for fault, finding in found.items():
        checkout.write({"main.c": PROGRAM % FAULTS[fault][0]})
        result = checkout.json("unit", status=1).result("unit")
        assert places(result) == [(*finding, "main.c", FAULTS[fault][1])]
        assert not (checkout.path / f".pipelines/{compiler}/unit.log.1").exists()
        assert result["cause"]["line"].startswith(f"main.c:{FAULTS[fault][1]}: ")
    checkout.write({"main.c": PROGRAM % ""}).run("unit")


@pytest.mark.slow
def test_a_sanitizer_in_the_users_own_flags_is_heard_too(checkout):
    checkout.hello("settings: {cflags: -fsanitize=undefined}\njobs: {unit: }", "autotools")
    checkout.write({"main.c": "int main(int n, char **w) { int i = 2147483647; return !(i + n); }"})
    assert places(checkout.json("unit", status=1).result("unit"))[0][2:] == ("main.c", 1)


def test_an_object_that_was_not_instrumented_is_a_false_claim(checkout):
    checkout.hello("settings: {sanitize: address}")
    checkout.replace("Makefile", "main.c\n\t$(CC)", "main.c\n\tgcc")
    assert "was not instrumented" in checkout.json("build", status=1).result()["reason"]


LIBTOOL = {
    "configure.ac": PROJECTS["autotools"]["configure.ac"].replace("AC_ARG", "LT_INIT\nAC_ARG"),
    "Makefile.am": (
        "lib_LTLIBRARIES = libpart.la\nlibpart_la_SOURCES = part.c\nbin_PROGRAMS = hello\n"
        "hello_SOURCES = main.c\nhello_LDADD = libpart.la\nTESTS = hello\n"
    ),
    "part.c": "int part;\n",
}


@pytest.mark.slow
def test_valgrind_sees_through_libtool_and_into_children(checkout):
    checkout.write(LIBTOOL | {"main.c": PROGRAM % FAULTS["overflow"][0]}).matrix(
        "settings: {cflags: -O0}\njobs: {memcheck: {valgrind: true}, idle: {valgrind: true, run: ls}}"
    )
    done = checkout.json("ci", status=1)
    assert places(done.result("memcheck")) == [("valgrind", "invalid-write", "main.c", 13)]
    assert done.result("idle")["reason"] == "no program ran under valgrind"
    checkout.write({"main.c": PROGRAM % ""}).run("run", "memcheck")


@pytest.mark.slow
def test_valgrind_names_the_programs_that_it_could_not_watch(checkout):
    run = "./hello; LD_PRELOAD=libm.so.6 ./hello; ./fixed"
    checkout.hello(f"jobs: {{memcheck: {{valgrind: true, run: '{run}'}}}}")
    checkout.replace("Makefile", "-o $@ $^\n", "-o $@ $^ && $(CC) -static -o fixed $^\n")
    (left_out,) = checkout.json("run", "memcheck").result("memcheck")["left_out"]
    assert left_out["names"] == ["build/fixed"]


@pytest.mark.parametrize(
    ("settings", "job", "tool"),
    [
        ("sanitize: address", "", "asan"),
        ("", ", valgrind: true", "valgrind"),
    ],
)
@pytest.mark.slow
def test_a_report_from_any_rank_fails_a_job_with_nodes(checkout, settings, job, tool):
    run = '[ "$RANK" = 0 ] || bin/hello; echo done'
    jobs = f"jobs: {{smoke: {{nodes: 2, run: '{run}', expect: done{job}}}}}"
    checkout.hello(f"settings: {{{settings}}}\n{jobs}")
    checkout.write({"main.c": PROGRAM % FAULTS["overflow"][0]})
    (found,) = places(checkout.json("smoke", status=1).result("smoke"))
    assert (found[0], *found[2:]) == (tool, "main.c", 13)
    checkout.write({"main.c": PROGRAM % ""}).run("smoke")


NULL = (
    "int main(void)\n{\n    int *p = 0, n = 0;\n#ifndef FROM_THE_CELL\n    p = &n;\n#endif\n"
    "    return *p + n;\n}\n"
)
SILENCERS = {
    "clang-tidy": {".clang-tidy": "Checks: '-*,bugprone-sizeof-*'\n"},
    "cppcheck": {".cppcheck-suppressions": "nullPointer\n"},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "analyser", [pytest.param("clang-tidy", marks=pytest.mark.slow), "cppcheck"]
)
def test_an_analyser_gets_the_cells_commands_and_the_projects_config(checkout, analyser):
    flags = "-DFROM_THE_CELL -fconserve-stack"
    checkout.hello(
        f"settings: {{cflags: {flags}}}\njobs: {{look: {{analyse: {analyser}}}}}", "cmake"
    )
    checkout.write({"main.c": NULL})
    (found,) = checkout.json("run", "look", status=1).result("look")["findings"]
    assert (found["tool"], found["file"], found["line"]) == (analyser, "main.c", 7)
    assert found["source"] == "return *p + n;"
    checkout.write({"main.c": NULL.replace("ifndef", "ifdef")}).run("run", "look")
    checkout.write({"other.c": NULL.replace("main", "other")}).run("run", "look")
    checkout.replace("CMakeLists.txt", "main.c", "main.c other.c")
    assert "other.c:7" in checkout.run("run", "look", status=1).out
    checkout.write({"main.c": NULL} | SILENCERS[analyser]).run("run", "look")
    checkout.write(dict.fromkeys(SILENCERS[analyser], "Checks: [:\n:::\n"))
    checkout.run("run", "look", status=1)


@pytest.mark.slow
def test_a_project_with_old_findings_fails_on_new_ones_only(checkout, tmp_path):
    checkout.hello(
        """
        settings: {cflags: -DFROM_THE_CELL}
        axes: {v: {quiet: , loud: {cflags: -Wunused}}}
        jobs: {look: {analyse: cppcheck, once: true}}
        report: {max-new-findings: 0}
        """,
        "cmake",
    )
    said = checkout.write({"main.c": NULL}).run("ci", "--matrix").out
    assert "Not judged: max-new-findings, as only `report --gate` applies thresholds" in said
    assert "no base commit shows that any is old" in checkout.run("report", "--out", tmp_path / "0").out  # fmt: skip

    def gate(baseline, out, status):
        checkout.run("ci", "--matrix")
        flags = ("--baseline", tmp_path / baseline, "--out", tmp_path / out)
        return checkout.run("report", "--gate", *flags, status=status).out

    checkout.write({"main.c": f"\n\n{NULL}"})
    assert "main.c:9: Null pointer dereference: p [cppcheck: nullPointer] (old)" in gate(
        "0", "1", 0
    )
    checkout.write({"main.c": f"{NULL}static int idle;\n"})
    said = gate("1", "2", 1)
    assert "[compiler: -Wunused-variable] (new)" in said
    assert "build in 1 of 2 cells: every cell with v=loud" in said
    assert "Red: 1 new finding" in gate("2", "3", 1)
    runs = json.loads((tmp_path / "3/findings.sarif").read_text())["runs"]
    assert [run["results"][0]["baselineState"] for run in runs] == ["new", "unchanged"]


@pytest.mark.slow
def test_with_no_stored_baseline_the_base_commit_is_run(checkout):
    checkout.hello("", "cmake").write({"main.c": NULL.replace("*p + n", "n ? *p : 0")})
    checkout.write({"old.c": NULL.replace("main", "old")})
    checkout.replace("CMakeLists.txt", "main.c", "main.c old.c")
    (checkout.path / "matrix.yaml").unlink()
    checkout.commit("Before any matrix.yaml")
    checkout.matrix("""
        settings: {cflags: -DFROM_THE_CELL, coverage: true}
        jobs: {unit: , look: {analyse: cppcheck}}
        report: {max-new-findings: 0, max-coverage-drop: 1%}
    """).commit()
    checkout.run("ci")
    assert "max-coverage-drop cannot be judged" in checkout.run("report", "--gate", status=1).out
    assert "old.c:7" in checkout.run("report", "--gate", "--against", "HEAD^").out
    checkout.write({"old.c": NULL.replace("main", "old") + NULL.replace("main", "young")}).commit()
    checkout.run("ci", "--since", "HEAD^")
    said = checkout.run("report", "--gate", status=1).out
    assert ("Red: 1 new finding" in said, "Red: coverage fell" in said) == (True, True)


UNITY = """\
cmake_minimum_required(VERSION 3.16)
project(parts C)
add_library(parts a/util.c b/util.c)
set_target_properties(parts PROPERTIES UNITY_BUILD ON)
target_precompile_headers(parts PRIVATE <string.h>)
"""


@pytest.mark.parametrize(
    "analyser", [pytest.param("clang-tidy", marks=pytest.mark.slow), "cppcheck"]
)
@pytest.mark.slow
def test_an_analyser_accounts_for_every_source(checkout, analyser):
    files = {"a/util.c": "int a;\n", "b/util.c": NULL.replace("main", "b"), "spare.c": ""}
    checkout.write(files | {"CMakeLists.txt": UNITY, "other/.clang-tidy": "Checks: [:\n"})
    checkout.matrix(
        f"settings: {{cflags: -DFROM_THE_CELL}}\njobs: {{look: {{analyse: {analyser}}}}}"
    )
    result = checkout.json("run", "look", status=1).result("look")
    assert [found[2:] for found in places(result)] == [("b/util.c", 7)]
    left_out = {each["reason"]: each["names"] for each in result["left_out"]}
    assert left_out["$CC did not compile them"] == ["spare.c"]


def test_a_warning_is_placed_among_files_of_one_name(checkout):
    makefile = "all:\n\t$(MAKE) -C a util.o\n\t$(MAKE) -C b util.o\n\techo 'static int g;' >g.c; $(CC) -c g.c\n"
    checkout.write({"Makefile": makefile, "a/util.c": "int a;\n", "b/util.c": "static int b;\n"})
    result = checkout.matrix("settings: {cflags: -Wall}").json("build").result()
    assert places(result) == [("compiler", "-Wunused-variable", "b/util.c", 1)]
    assert result["left_out"] == [{"reason": "their warnings are in no source", "names": ["g.c"]}]


LIBRARY = {
    "lib/part.h": '#include "detail.h"\nint part(void);\n',
    "lib/detail.h": "",
    "lib/private.h": "",
    "lib/part.c": "#include <math.h>\nvolatile double x = 1;\nint part(void) { return cos(x); }\n",
    "examples/use.c": "#include <part.h>\nint main(void) { return part(); }\n",
    "part.pc.in": "Name: part\nDescription: -\nVersion: 1\nCflags: -I@CMAKE_INSTALL_PREFIX@/include\nLibs: -L@CMAKE_INSTALL_PREFIX@/lib -lpart\n",
    "CMakeLists.txt": (
        "cmake_minimum_required(VERSION 3.16)\nproject(part C)\nadd_library(part SHARED lib/part.c)\n"
        "target_link_libraries(part PRIVATE m)\ninstall(TARGETS part EXPORT part)\n"
        "install(EXPORT part FILE partConfig.cmake DESTINATION lib/cmake/part)\n"
        "install(FILES lib/part.h lib/detail.h DESTINATION include)\nconfigure_file(part.pc.in part.pc)\n"
        "install(FILES ${CMAKE_BINARY_DIR}/part.pc DESTINATION lib/pkgconfig)\n"
    ),
}  # fmt: skip


@pytest.mark.slow
def test_a_consumer_sees_the_install_and_nothing_else(checkout):
    checkout.write(LIBRARY).matrix("""
        jobs:
          installed: {consumer: true}
          example:
            consumer: true
            run: |
              $CC examples/use.c $(pkg-config --cflags --libs part) -o use && ./use
              [ -z "$(ls "$BUILD_DIR")" ] && [ "$(ls)" = $'examples\\nuse' ]
    """).run("ci")
    checkout.replace("part.pc.in", " -lpart", "")
    assert "file links libpart.so" in checkout.run("run", "installed", status=1).out
    checkout.replace("CMakeLists.txt", " lib/detail.h", "")
    checkout.replace("CMakeLists.txt", "PRIVATE m", "INTERFACE Gone::gone")
    checkout.replace(
        "CMakeLists.txt", "add_library", "add_library(Gone::gone INTERFACE IMPORTED)\nadd_library"
    )
    checkout.replace("part.pc.in", "Cflags", "Requires: gone\nCflags")
    done = checkout.json("ci", status=1)
    assert sorted(found[1:] for found in places(done.result("installed"))) == [
        ("cmake", "install/lib/cmake/part/partConfig.cmake", 1),
        ("header", "lib/part.h", 1),
        ("library", "install/lib/libpart.so", 1),
        ("pkg-config", "install/lib/pkgconfig/part.pc", 4),
    ]
    assert done.result("example")["status"] == "failed"


@pytest.mark.slow
def test_libraries_reach_the_install_and_a_plugin_may_take_data_from_its_host(checkout):
    checkout.write(LIBRARY | {"plugin.c": "extern int of_host;\nint get(void) { return of_host; }\n"})  # fmt: skip
    plugin = (
        'set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "")\nadd_library(plugin MODULE plugin.c)\n'
        "install(TARGETS plugin DESTINATION ${CMAKE_INSTALL_LIBDIR}/part)\n"
    )
    checkout.write({"CMakeLists.txt": LIBRARY["CMakeLists.txt"] + plugin})
    checkout.matrix("jobs: {installed: {consumer: true}}").run("ci")
    assert (checkout.path / ".pipelines/default/install/lib/part/libplugin.so").exists()


@pytest.mark.slow
def test_a_header_for_another_system_is_left_out_of_the_consumers_check(checkout):
    checkout.write(LIBRARY | {"lib/win32.h": "#include <windows.h>\n"})
    checkout.replace("CMakeLists.txt", "lib/detail.h", "lib/detail.h lib/win32.h")
    result = checkout.matrix("jobs: {installed: {consumer: true}}").json("ci").result("installed")
    assert [each["names"] for each in result["left_out"]] == [["include/win32.h"]]
