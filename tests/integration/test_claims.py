"""What a cell claims, and what it finds, is asked of the build itself and not read from names."""

import json

import pytest

from tests.support import MAIN


def reasons(outcome):
    return {result["cell"]: result["reason"] for result in outcome.results}


def test_an_option_must_reach_cmake_and_keep_its_value(checkout):
    values = {
        "kept": {"configure": "-DCMAKE_C_STANDARD=11"},
        "forced": {"configure": "-DCMAKE_BUILD_TYPE=Debug"},
        "hidden": {"configure": "-DFAST=ON"},
        "lost": {"configure": "-DLOST=ON", "steps": {"configure": 'cmake $SOURCE_DIR; : "$@"'}},
    }
    checkout.hello(json.dumps({"axes": {"o": values}}), "cmake")
    overrides = (
        'set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)\noption(FAST "")\nset(FAST OFF)\n'
    )
    checkout.replace("CMakeLists.txt", "option(", f"{overrides}option(")
    assert reasons(checkout.json("build", "--matrix", status=1)) == {
        "default": None,
        "o-forced": 'the project overrides -DCMAKE_BUILD_TYPE=Debug with "Release"',
        "o-hidden": 'the project overrides -DFAST=ON with "OFF"',
        "o-lost": "cmake never received -DLOST=ON",
    }


def test_a_variable_of_make_must_be_in_a_makefile_that_was_read(checkout):
    checkout.hello("axes: {o: {used: {configure: EXTRA=-g}, gone: {configure: OLD=1}, fixed: {configure: MODE=a}}}")  # fmt: skip
    checkout.write({"NEWS": "OLD is gone", "unread.mk": "X = $(OLD)"})
    checkout.replace("Makefile", "hello: main.o", "override MODE = b\nhello: main.o")
    assert reasons(checkout.json("build", "--matrix", status=1)) == {
        "default": None,
        "o-gone": "make did not recognise OLD=1",
        "o-fixed": 'the project overrides MODE=a with "b"',
    }


def test_an_object_is_judged_under_any_name(checkout):
    checkout.hello("settings: {sanitize: [address]}").write(
        {"part.c": "int part(int *p) { return *p; }"}
    )
    checkout.replace(
        "Makefile", "hello: main.o\n\t", "hello: main.o\n\tgcc -c part.c -o part.piece\n\t"
    )
    assert "part.piece" in checkout.json("build", status=1).result()["reason"]


def test_both_check_and_test_are_run(checkout):
    checkout.hello("jobs: {unit: }")
    checkout.write({"Makefile": checkout.read("Makefile") + "test:\n\tfalse\n"})
    checkout.run("unit", status=1)


def test_words_in_a_tests_output_decide_nothing(checkout):
    says = 'puts("SKIP: ipv6"); puts("Aborted by the server");'
    checkout.hello("jobs: {unit: , fails: {run: './hello; false'}}")
    checkout.write({"main.c": f"#include <stdio.h>\nint main(void) {{ {says} }}\n"})
    done = checkout.json("ci", status=1)
    assert done.result("unit")["status"] == "passed"
    assert checkout.log("default", "fails").count("Aborted by the server") == 1


def test_warnings_of_the_linker_and_from_system_headers_are_findings(checkout):
    source = (
        "#include <stdio.h>\n#include <string.h>\nchar small[2];\n"
        'int main(void) {\n  strcpy(small, "too long");\n  return !tmpnam(0);\n}\n'
    )
    checkout.hello("settings: {cflags: -O2 -g -D_FORTIFY_SOURCE=2 -Wno-error}").write(
        {"main.c": source}
    )
    findings = checkout.json("build").result()["findings"]
    assert {(finding["file"], finding["line"]) for finding in findings} == {("main.c", 5), ("main.c", 6)}  # fmt: skip


def test_a_sanitizer_that_the_projects_own_option_turns_on_is_heard(checkout):
    checkout.hello("settings: {configure: CAREFUL=1}\njobs: {unit: }")
    checkout.replace("Makefile", "$(CC)", "$(CC) $(if $(CAREFUL),-fsanitize=undefined)")
    checkout.write({"main.c": "int most = 2147483647;\nint main(void) { most++; return 0; }\n"})
    assert checkout.json("unit", status=1).result("unit")["findings"][0]["tool"] == "ubsan"


def test_two_headers_with_one_text_are_both_read(checkout):
    twin = '#pragma once\n#include "value.h"\n'
    checkout.hello().write(
        {"a/x.h": twin, "b/x.h": twin, "a/value.h": "int a;", "b/value.h": "int b;"}
    )
    checkout.write(
        {"main.c": '#include "a/x.h"\n#include "b/x.h"\nint main(void) { return a + b; }\n'}
    )
    checkout.run("build")


@pytest.mark.slow
def test_a_cuda_cell_must_use_cuda(checkout):
    checkout.hello("axes: {cuda: [13.0]}", "cmake")
    uses = 'option(USE_GPU "")\nif(USE_GPU)\n  find_package(CUDAToolkit)\n  include_directories(${CUDAToolkit_INCLUDE_DIRS})\n  add_compile_definitions(GPU)\nendif()\n'
    checkout.replace("CMakeLists.txt", "option(", f"{uses}option(")
    checkout.write({"main.c": f"#ifdef GPU\n#include <cuda.h>\n#endif\n{MAIN}"})
    result = checkout.json("build", status=1).result()
    assert "no compile or link used CUDA" in result["reason"]
    assert "-DUSE_GPU=ON" in result["fix"]
    assert "-DUSE_GPU=ON" in checkout.run("init", "--try").out + checkout.read("matrix.yaml")
    checkout.run("build")


@pytest.mark.parametrize(
    ("option", "lines", "reason"),
    [
        (
            "-DCMAKE_C_STANDARD=99",
            "add_subdirectory(lib)",
            'the project overrides -DCMAKE_C_STANDARD=99 with "11"',
        ),
        (
            "-DBUILD_SHARED_LIBS=ON",
            "add_library(own lib/a.c)\nset(BUILD_SHARED_LIBS OFF)\nadd_subdirectory(lib)",
            None,
        ),
    ],
)
@pytest.mark.slow
def test_cmakes_own_variables_are_judged_by_the_targets(checkout, option, lines, reason):
    checkout.matrix(f"settings: {{configure: {option}}}").write(
        {
            "CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\nproject(a C)\n{lines}\n",
            "lib/CMakeLists.txt": "set(CMAKE_C_STANDARD 11)\nadd_library(a a.c)\n",
            "lib/a.c": "int a;\n",
        }
    )
    assert checkout.json("build", status=int(bool(reason))).result()["reason"] == reason


@pytest.mark.slow
def test_a_variable_of_make_may_have_a_computed_name(checkout):
    checkout.hello("axes: {o: {a: {configure: WITH_ZLIB=1}, b: {configure: WANT_ZLIB=1}}}")
    checkout.replace(
        "Makefile", "hello: main.o", "f = ZLIB\nEXTRA = $(WITH_$(f):1=-g)\nhello: main.o"
    )
    assert reasons(checkout.json("build", "--matrix", status=1)) == {
        "default": None,
        "o-b": "make did not recognise WANT_ZLIB=1",
    }


@pytest.mark.slow
def test_a_runner_that_finds_no_tests_fails_a_job_that_has_others(checkout):
    checkout.hello("jobs: {unit: {run: ctest && ctest -L absent}}", "cmake")
    assert checkout.json("unit", status=1).result("unit")["reason"] == "the command found no tests"


@pytest.mark.slow
def test_a_program_may_be_named_test(checkout):
    checkout.hello("jobs: {unit: {run: make test && ./test}, idle: {run: make test}}")
    checkout.replace("Makefile", "hello: main.o", "test: hello\n\tcp hello test\nhello: main.o")
    outcome = checkout.json("ci", status=1)
    assert [outcome.result(job)["status"] for job in ("unit", "idle")] == ["passed", "failed"]


@pytest.mark.slow
def test_a_projects_own_sanitizer_options_hide_no_report(checkout):
    rule = "\t$(CC) -fsanitize=undefined -o sum sum.c\ncheck:\n\tUBSAN_OPTIONS=verbosity=0 ./sum\n"
    source = "int main(int count, char **_) { int most = 0x7fffffff; return !(most + count); }\n"
    checkout.matrix("jobs: [unit]").write({"Makefile": f"sum:\n{rule}", "sum.c": source})
    [finding] = checkout.json("unit", status=1).result("unit")["findings"]
    assert (finding["tool"], finding["file"]) == ("ubsan", "sum.c")


@pytest.mark.slow
def test_valgrind_heeds_the_kinds_of_leak_and_a_tests_own_call(checkout):
    source = "#include <stdlib.h>\nvoid *kept;\nint main(void) { return !(kept = malloc(8)); }\n"
    checkout.write({"Makefile": "app: app.c\n", "app.c": source}).matrix("""
        jobs:
          plain: {valgrind: true, run: ./app}
          own: {valgrind: true, run: valgrind -q ./app}
          strict: {valgrind: true, run: ./app, env: {VALGRIND_OPTS: --errors-for-leak-kinds=all}}
    """)
    outcome = checkout.json("ci", status=1)
    statuses = [outcome.result(job)["status"] for job in ("plain", "own", "strict")]
    assert statuses == ["passed", "passed", "failed"]


@pytest.mark.slow
def test_coverage_has_what_a_recursive_make_compiled(checkout):
    checkout.matrix("settings: {coverage: true}\njobs: {unit: {run: ./app}}").write(
        {
            "Makefile": "app:\n\t$(MAKE) -C lib util.o\n\t$(CC) -o app main.c lib/util.o\n",
            "main.c": "int main(void) { return 0; }\n",
            "lib/util.c": "int never(void) { return 1; }\n",
        }
    )
    checkout.run("ci")
    assert "50.00%" in checkout.run("report").out
    checkout.write({"util.c": "", "Makefile": "app:\n\t$(CC) -o app main.c util.c lib/util.c\n"})
    reason = checkout.json("ci", status=1).result("unit")["reason"]
    assert reason == "gcov cannot tell the lines of lib/util.c and util.c apart"
