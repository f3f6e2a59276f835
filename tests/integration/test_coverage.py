from xml.etree import ElementTree

import pytest

PROGRAM = """\
#include <stdlib.h>
int main(int argc, char **argv)
{
    const char *rank = getenv("RANK");
    int seen = 0;
    if (rank && *rank == '1')
        seen += 1;
    if (argc > 1)
        seen += 2;
    if (argc > 5)
        seen += 3;
    return seen > 9;
}
"""
NOXFILE = """
import nox, pathlib

@nox.session(python=False)
def python(session):
    pathlib.Path("py.xml").write_text('<coverage><class filename="noxfile.py"><lines><line number="2" hits="1"/></lines></class></coverage>')
"""


def hits_of(checkout):
    report = ElementTree.parse(checkout.path / ".pipelines/_report/coverage.xml")
    return {
        (c.get("filename"), int(n.get("number"))): int(n.get("hits"))
        for c in report.iter("class")
        for n in c.iter("line")
    }


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang-18"])
def test_coverage_is_merged_from_tests_all_ranks_and_python(checkout, compiler):
    checkout.hello(
        f"""
        axes: {{compiler: [{compiler}]}}
        settings: {{coverage: true, packages: [libfabric, openmpi]}}
        jobs:
          integration: {{run: ./hello argument}}
          smoke: {{nodes: 2, run: bin/hello; echo ok, expect: ok}}
          python: {{nox: python, coverage-file: py.xml}}
        """,
        "autotools",
    ).write({"main.c": PROGRAM, "noxfile.py": NOXFILE})
    checkout.run("ci")
    checkout.run("report", "--gate")
    hits = hits_of(checkout)
    assert [hits["main.c", line] for line in (4, 7, 9, 11)] == [3, 1, 1, 0]
    assert hits["noxfile.py", 2] == 1


AWKWARD = {
    "twice.c": "#ifdef A\nint twice(void) { return 1; }\n#else\n\nint twice(void) { return 2; }\n#endif\n",
    "main.c": "int twice(void), made(void);\nint main(void)\n{\n    return !twice() + !made();\n}\n",
    "Makefile": (
        "all:\n\tprintf '#line 1 \"gone.y\"\\nint made(void) { return 1; }\\n' >made.c\n"
        "\t$(CC) -c main.c made.c twice.c\n\t$(CC) -DA -c twice.c -o other.o\n\trm made.c\n"
        "\t$(CC) -o a main.o made.o twice.o\n\t$(CC) -o b main.o made.o other.o\n"
    ),
    # Merging a count with itself doubles it.
    "run.sh": "./a; ./b; mkdir ../n; cp main.gcda ../n\nfor n in $(seq 33); do gcov-tool merge ../n ../n -o ../m; mv ../m/* ../n; done; cp ../n/* .",
}


@pytest.mark.parametrize("distro", ["debian-13", pytest.param("debian-12", marks=pytest.mark.slow)])
def test_generated_sources_a_function_defined_twice_and_huge_counts(checkout, distro):
    checkout.write(AWKWARD).matrix(
        f"axes: {{distro: {distro}}}\nsettings: {{coverage: true}}\njobs: {{t: {{run: sh -e run.sh}}}}"
    )
    checkout.run("ci")
    checkout.run("report")
    hits = hits_of(checkout)
    assert (hits["twice.c", 2], hits["twice.c", 5], hits["main.c", 4]) == (1, 1, 2**34)


@pytest.mark.slow
def test_what_gcovr_opens_counts_as_read(checkout):
    checkout.hello("axes: {compiler: [gcc]}\nsettings: {coverage: true}\njobs: {unit: }")
    checkout.write({"gcovr.cfg": "exclude = .*mian.c\n"}).run("unit")
    checkout.write({"gcovr.cfg": "exclude = .*main.c\n"})
    assert checkout.json("unit", status=1).result("unit")["why"] == "gcovr.cfg changed"
