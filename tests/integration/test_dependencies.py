"""Other projects in a cell, each a small repository that the test makes."""

import json

import pytest

from tests.support import Checkout

LIBRARY = {"answer.c": "int answer(void) { return 41; }\n", "answer.h": "int answer(void);\n"}
BUILT_BY = {
    "make": {
        "Makefile": (
            "libanswer.so: answer.c\n\t$(CC) -shared -fPIC $(EXTRA) -o $@ $<\n"
            "install:\n\tinstall -Dt $(PREFIX)/lib libanswer.so\n"
            "\tinstall -Dt $(PREFIX)/include answer.h\n"
        )
    },
    "autotools": {
        "configure.ac": (
            "AC_INIT([answer], [1])\nAM_INIT_AUTOMAKE([foreign])\nLT_INIT\n"
            "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n"
        ),
        "Makefile.am": "lib_LTLIBRARIES = libanswer.la\nlibanswer_la_SOURCES = answer.c\ninclude_HEADERS = answer.h\n",
    },
    "cmake": {
        "CMakeLists.txt": (
            "cmake_minimum_required(VERSION 3.16)\nproject(answer C)\n"
            "add_library(answer SHARED answer.c)\ninstall(TARGETS answer)\n"
            "install(FILES answer.h TYPE INCLUDE)\n"
        )
    },
    "meson": {
        "meson.build": "project('answer', 'c')\nlibrary('answer', 'answer.c', install: true)\ninstall_headers('answer.h')\n"
    },
}
USER = {
    "main.c": '#include <answer.h>\n#include <stdio.h>\nint main(void) { printf("is %d\\n", answer()); }\n',
    "Makefile": "hello: main.c\n\t$(CC) -o $@ $< -lanswer\ninstall:\n\tinstall -Dt $(PREFIX)/bin hello\n",
}
TOOL = {
    "tool.c": '#include <answer.h>\n#include <stdio.h>\nint main(void) { printf("%s %d\\n", WORD, answer()); }\n',
    "Makefile": "out/tool: tool.c\n\tmkdir out\n\t$(CC) -DWORD='\"$(WORD)\"' -o $@ $< -lanswer\n",
}
MATRIX = """
    axes: {compiler: [%s]}
    settings: {dependencies: {answer: {git: ../answer, ref: %s}}}
    jobs: {unit: {run: ./hello, expect: is 41}}
"""


def repository(checkout, name, files):
    made = Checkout(checkout.path.parent / name, None).write(files)
    made.commit()
    return made


@pytest.fixture
def answer(checkout):
    checkout.write(USER).matrix(MATRIX % ("gcc", "main"))
    return repository(checkout, "answer", LIBRARY | BUILT_BY["make"])


@pytest.mark.slow
@pytest.mark.parametrize("system", ["autotools", "cmake", "meson"])
def test_each_build_system_builds_one_that_is_found_with_no_setting(checkout, system):
    repository(checkout, "answer", LIBRARY | BUILT_BY[system]).git("tag", "-am", "One", "v1")
    checkout.write(USER).matrix(MATRIX % ("gcc", "v1")).run("unit")


@pytest.mark.slow
def test_a_branch_is_followed_and_a_failure_lists_the_commits_between(checkout, answer):
    first = answer.git("rev-parse", "HEAD")
    assert checkout.json("unit").result("unit")["dependencies"] == [
        {"name": "answer", "git": "../answer", "ref": "main", "commit": first}
    ]
    assert checkout.json("unit").result("unit")["cached"]
    checkout.write({"plan.json": checkout.json("plan").out})

    answer.commit("Reword")
    answer.replace("answer.c", "41", "42")
    answer.commit("Correct the answer")
    shown = checkout.run("unit", status=1).out
    assert f"it was green with answer at {first[:12]}" in shown
    assert "2 commits came between" in shown
    assert "Correct the answer" in shown

    pinned = checkout.json("ci", "--plan", "plan.json").result("unit")
    assert pinned["dependencies"][0]["commit"] == first


def test_one_that_fails_is_named_with_its_own_first_error(checkout, answer):
    answer.write({"answer.c": "int answer(void) { return nothing; }\n"}).commit("Break")
    result = checkout.json("build", status=1).result()
    assert result["reason"].startswith("the dependency answer could not be built at")
    assert "answer.c:1:" in result["cause"]["line"]

    checkout.matrix(MATRIX % ("gcc", "mian"))
    assert checkout.json("build", status=1).result()["reason"] == (
        'the dependency answer could not be fetched: ../answer has no branch, tag or commit "mian"'
    )


@pytest.mark.slow
def test_it_is_built_by_the_cells_compiler(checkout, answer):
    source = "int answer(void) {\n#ifdef __clang__\nreturn 41;\n#endif\nreturn 0; }\n"
    answer.write({"answer.c": source}).commit()
    outcome = checkout.matrix(MATRIX % ("gcc, clang-18", "main")).json("unit", "--matrix", status=1)
    statuses = [outcome.result("unit", cell)["status"] for cell in ("gcc", "clang-18")]
    assert statuses == ["failed", "passed"]


@pytest.mark.slow
def test_a_jobs_own_may_need_another_and_have_no_install_rule(checkout, answer):
    repository(checkout, "tool", TOOL)
    checkout.hello("""
        jobs:
          unit:
            dependencies:
              tool: {git: ../tool, ref: main, configure: [WORD=says], needs: answer}
              answer: {git: ../answer, ref: main}
            run: tool
            expect: says 41
    """)
    outcome = checkout.json("unit")
    assert [each["name"] for each in outcome.result("unit")["dependencies"]] == ["answer", "tool"]
    assert outcome.result()["dependencies"] == []


@pytest.mark.slow
def test_a_login_in_the_url_reaches_no_result_and_no_image(checkout, answer, api):
    url = "https://me:hunter2@git.invalid/answer"
    checkout.replace("matrix.yaml", "../answer", f'"{url}"')
    checkout.env |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{answer.path}.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://git.invalid/answer",  # git gets the login in a variable
    }
    outcome = checkout.json("unit")
    image = outcome.result()["image"]
    assert "hunter2" not in outcome.out + outcome.err + str(api.history(image))
    assert outcome.result()["dependencies"][0]["git"] == "https://git.invalid/answer"


@pytest.mark.slow
def test_what_would_be_ignored_is_refused(checkout, answer):
    checkout.replace("matrix.yaml", "ref: main", "ref: main, configure: [EXRTA=-g]")
    assert "ignores EXRTA=-g" in checkout.json("build", status=1).result()["cause"]["line"]
    checkout.replace("matrix.yaml", "expect:", "dependencies: {answer: {ref: v2}}, expect:")
    assert "is already built" in checkout.run("unit", status=2).err


@pytest.mark.slow
def test_a_relative_path_holds_in_a_subfolder_and_in_bisects_clone(checkout, answer):
    checkout.write({"ci/matrix.yaml": checkout.read("matrix.yaml").replace("../", "../../") + "project: {source: ..}"})  # fmt: skip
    good = checkout.commit()
    checkout.replace("main.c", "answer()", "0")
    bad = checkout.commit("Break")
    assert checkout.json("bisect", "unit", "--good", good, "--file", "ci").json["commit"] == bad


@pytest.mark.slow
def test_a_releases_manifest_names_the_commit(checkout, answer):
    checkout.commit()
    checkout.run("release", "--version", "1.0.0")
    (cell,) = json.loads(checkout.read("dist/manifest.json"))["cells"]
    assert [each["commit"] for each in cell["dependencies"]] == [answer.git("rev-parse", "main")]


@pytest.mark.slow
def test_a_dependency_sees_its_tags_where_the_image_has_git(checkout, answer):
    answer.replace("Makefile", "$(EXTRA)", "-DTAG=$(shell git describe --tags --dirty)")
    answer.replace("answer.c", "41", "TAG")
    answer.commit()
    answer.git("tag", "41")
    checkout.replace("matrix.yaml", "settings: {", "settings: {packages: git, ")
    checkout.run("unit")
