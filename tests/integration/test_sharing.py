"""Cells share a bootstrap or a configure that is given the same things, and no other."""

import pytest

from tests.support import PROJECTS, slow_except

# Each phase leaves a word that no other run of it would.
MARKED = PROJECTS["autotools"]["configure.ac"].replace(
    "AC_OUTPUT",
    "echo m4_esyscmd_s([cat /proc/sys/kernel/random/uuid]) >bootstrap.txt\n"
    "cat /proc/sys/kernel/random/uuid >configure.txt\nAC_OUTPUT",
)


def distinct_runs(checkout, phase):
    """Number the runs of a phase, and give each cell's in the order of their names."""
    paths = sorted(checkout.path.glob(f".pipelines/*/build.artifacts/{phase}.txt"))
    words = [path.read_text() for path in paths]
    return [list(dict.fromkeys(words)).index(word) for word in words]


def marked(checkout, matrix):
    checkout.hello(f"{matrix}\njobs: {{build: {{artifacts: '*.txt'}}, unit: }}", "autotools")
    return checkout.write({"configure.ac": MARKED})


@pytest.mark.slow
def test_autoreconf_runs_once_and_configure_once_for_each_compiler(checkout):
    marked(checkout, "axes: {compiler: [clang-18, gcc], language: [c, c++]}")
    checkout.run("unit", "--matrix", "--force")
    assert distinct_runs(checkout, "bootstrap") == [0, 0, 0, 0]
    assert distinct_runs(checkout, "configure") == [0, 0, 1, 1]
    assert [checkout.installed_output(f"gcc_{name}") for name in ("c", "cxx")] == ["c 1", "c++ 1"]
    for cell in ("gcc_c", "gcc_cxx"):  # make finds nothing out of date in what it was handed
        assert checkout.log(cell).count("config.status: creating Makefile") == 1

    checkout.write({"include/value.h": "#define VALUE 2\n"}).run("build", "--matrix")
    assert [checkout.installed_output(f"gcc_{name}") for name in ("c", "cxx")] == ["c 2", "c++ 2"]
    assert "# incremental" in checkout.log("gcc_c")
    assert "# incremental" in checkout.log("gcc_cxx")

    checkout.write({"configure.ac": MARKED.replace("AC_OUTPUT", "AC_OUTPUT\nexit 1")})
    results = checkout.json("build", "--matrix", status=1).results
    assert {each["step"] for each in results} == {"configure"}


DIFFERENCES = {
    "an option": ("configure: --enable-extra", [0, 0]),
    "a flag": ("cflags: -DB", [0, 0]),
    "a variable": ("env: {B: b}", [0, 1]),
    "a user": ("user: builder", [0, 1]),
}


@pytest.mark.parametrize("difference", slow_except("a flag", DIFFERENCES))
def test_no_cell_takes_the_configure_of_one_that_differs(checkout, difference):
    settings, bootstraps = DIFFERENCES[difference]
    marked(checkout, f"axes: {{mode: {{a: , b: {{{settings}}}}}}}").run("build", "--matrix")
    assert distinct_runs(checkout, "bootstrap") == bootstraps
    assert distinct_runs(checkout, "configure") == [0, 1]


@pytest.mark.parametrize(
    ("more", "runs"),
    [
        ("true", [0, 0]),
        ("$CC -E main.c >/dev/null", [0, 1]),
        ("touch /opt/outside", [0, 1]),
    ],
)
@pytest.mark.slow
def test_a_bootstrap_of_the_projects_own_is_shared_if_the_tree_holds_all_of_it(
    checkout, more, runs
):
    steps = f"{{bootstrap: 'cat /proc/sys/kernel/random/uuid >bootstrap.txt; rm -r old; {more}'}}"
    checkout.write({"old/file": ""}).hello(f"""
        axes: {{language: [c, c++]}}
        settings: {{cflags: -Iinclude, steps: {steps}}}
        jobs: {{build: {{artifacts: "*.txt"}}, look: {{run: test ! -e old}}}}
    """)
    checkout.run("ci", "--matrix")
    assert distinct_runs(checkout, "bootstrap") == runs


@pytest.mark.slow
def test_without_a_stamp_a_commit_rebuilds_nothing_and_a_job_sees_the_real_one(checkout):
    checkout.hello("""
        project: {git: true, stamp: false}
        jobs: {show: {run: cat version; git rev-parse HEAD}}
    """)
    checkout.replace(
        "Makefile", "-o $@ $^\n", "-o $@ $^\n\tgit describe --dirty >version || true\n"
    )
    for is_cached in (False, True):
        commit = checkout.commit()
        done = checkout.json("ci")
        assert (done.result()["cached"], done.result("show")["cached"]) == (is_cached, False)
        assert checkout.log("default", "show").split() == ["v0.0.0", commit]
    checkout.run("release", "--version", "1.2.3")
    (log,) = checkout.path.glob(".pipelines/_release/**/show.log")
    assert log.read_text().split()[0] == "v1.2.3"
