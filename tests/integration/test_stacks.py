"""A crash or a hang is reported with the stack that leads to its line."""

import pytest

FAULTY = """\
#include <stdlib.h>
#include <unistd.h>
static int push(int *ring, int deep)
{
    %s
}
int main(int words, char **word)
{
    return words > 1 ? push(0, 0) : 0;
}
"""
TESTS = "add_test(NAME fine COMMAND hello)\nadd_test(NAME ring COMMAND hello now)\n"
DEADLOCK = """\
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int words, char **word)
{
    int rank, *value = getenv("CRASH") ? 0 : &rank;
    MPI_Init(&words, &word);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    fprintf(stderr, "%s\\n", getenv("SAY") ? "Connection refused" : "ready");
    *value += 0 * words;
    MPI_Recv(value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
"""
MPI_MAKEFILE = """\
hello: main.c
\t$(CC) -g -o $@ $< $$(pkg-config --cflags --libs ompi-c)
install: hello
\tinstall -D hello $(PREFIX)/bin/hello
"""


def faulty(checkout, fault, settings="", job="", more_cmake=""):
    checkout.hello(f"settings: {{cflags: -g, {settings}}}\njobs: {{unit: {{{job}}}}}", "cmake")
    checkout.replace("CMakeLists.txt", "add_test(NAME hello COMMAND hello)\n", TESTS + more_cmake)
    return checkout.write({"main.c": FAULTY % fault})


def own_frames(stack):
    return [(f["function"], f["file"], f["line"]) for f in stack["frames"] if f["is_own"]]


@pytest.mark.parametrize(
    ("fault", "settings", "job", "signal"),
    [
        ("return *ring;", "", "", "SIGSEGV"),
        pytest.param("abort();", "user: tester", "", "SIGABRT", marks=pytest.mark.slow),
        pytest.param("return *ring;", "sanitize: address", "", "SIGSEGV", marks=pytest.mark.slow),
        pytest.param("return *ring;", "", "valgrind: true", "SIGSEGV", marks=pytest.mark.slow),
        pytest.param("return 1 / deep + 2 / deep;", "", "run: ./hello now", "SIGFPE", marks=pytest.mark.slow),
    ],
)  # fmt: skip
def test_a_crash_has_its_stack(checkout, fault, settings, job, signal):
    done = faulty(checkout, fault, settings, job).json("unit", status=1)
    (stack,) = done.result("unit")["stacks"]
    assert (stack["process"], stack["signal"]) == ("hello", signal)
    assert own_frames(stack) == [("push", "main.c", 5), ("main", "main.c", 9)]
    assert f"hello crashed with {signal}\n" in checkout.run("report").out


@pytest.mark.parametrize(
    ("job", "more_cmake"),
    [
        ("timeout: 4s", ""),
        pytest.param("", "set_tests_properties(ring PROPERTIES TIMEOUT 6)\n", marks=pytest.mark.slow),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_a_hang_has_its_stack(checkout, job, more_cmake):
    faulty(checkout, "return pause();", "user: tester", job, more_cmake)
    (stack,) = checkout.json("unit", status=1).result("unit")["stacks"]
    assert stack["signal"] is None
    assert own_frames(stack) == [("push", "main.c", 5), ("main", "main.c", 9)]


@pytest.mark.slow
def test_only_the_shell_has_a_debugger(checkout):
    look = "id -un; command -v gdb || cat /etc/ld.so.preload || echo none ${LD_PRELOAD:-at all}"
    faulty(checkout, "", "user: tester", f"run: '{look}', expect: none at all").run("unit")
    assert checkout.run("shell", "default", stdin=look).out.split() == ["tester", "/usr/bin/gdb"]
    assert checkout.run("shell", "default", "--root", stdin=look).out.split()[0] == "root"


@pytest.mark.slow
def test_ranks_with_one_stack_share_it(checkout):
    checkout.write({"main.c": DEADLOCK, "Makefile": MPI_MAKEFILE}).matrix("""
        settings: {packages: [libfabric, openmpi]}
        project: {system: make}
        jobs:
          smoke:
            nodes: 2
            run: bin/hello
            expect: ready
            timeout: 8s
            variants: {hang: {env: {SAY: 1}}, crash: {env: {CRASH: 1}, timeout: 1m}}
    """)
    done = checkout.json("smoke", status=1)
    for variant, line in (("hang", 11), ("crash", 10)):
        (stack,) = done.result("smoke", variant=variant)["stacks"]
        assert stack["process"] == "bin/hello (ranks 0, 1)"
        assert own_frames(stack) == [("main", "main.c", line)]
    hang = done.result("smoke", variant="hang")
    assert (hang["cause"]["category"], hang["cause"]["line"]) == ("timeout", "Connection refused")
    assert hang["fix"] is None


@pytest.mark.slow
def test_many_crashes_get_a_debugger_for_each_stack_and_one_cause(checkout):
    faulty(checkout, 'if (getenv("LAST"))\n        abort();\n    return *ring;')
    loop = "for n in {1..30}; do ./hello now || true; done; LAST=1 ./hello now"
    checkout.matrix(f"settings: {{cflags: -g}}\njobs: {{many: {{run: '{loop}'}}}}")
    result = checkout.json("run", "many", status=1).result("many")
    assert [stack["signal"] for stack in result["stacks"]] == ["SIGABRT", "SIGSEGV"]
    assert "common.sh" not in checkout.log("default", "many")
    assert checkout.read(".pipelines/_debug.log").count("/containers/create") < 10
