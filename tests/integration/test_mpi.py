"""Open MPI and MPICH with no settings."""

import pytest

WORLD = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("a world of %d\\n", size);
    return MPI_Finalize();
}
"""
MAKEFILE = """
world: world.c
\t$(MPICC) -c world.c
\t$(MPICC) -o $@ world.o
install:
\tinstall -D world $(PREFIX)/bin/world
"""


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@pytest.mark.slow
def test_mpicc_mpiexec_and_two_nodes(checkout, mpi):
    checkout.write({"world.c": WORLD, "Makefile": MAKEFILE}).matrix(f"""
        settings: {{packages: [libfabric, {mpi}], configure: MPICC=mpicc, cflags: -DFROM_THE_CELL}}
        jobs:
          unit: {{run: "mpiexec -n $(($(nproc --all) + 1)) ./world", expect: a world of}}
          smoke: {{nodes: 2, run: bin/world, expect: a world of 2}}
    """)
    assert checkout.json("ci").result()["compiles"] is not None
    assert "-DFROM_THE_CELL" in checkout.read(".pipelines/default/compile_commands.json")


@pytest.mark.slow
def test_no_rank_is_alone_where_both_are_installed(checkout):
    # A program outside the install, under a name that the command hides, shows no MPI to ask for.
    checkout.write({"world.c": WORLD, "Makefile": MAKEFILE}).matrix("""
        settings:
          packages: [mpich, openmpi]
          setup-files: world.c
          setup: mpicc.mpich -o /opt/mpich world.c && mpicc.openmpi -o /opt/openmpi world.c
        axes: {mpi: {mpich: {configure: MPICC=mpicc.mpich}, openmpi: {configure: MPICC=mpicc.openmpi}}}
        jobs:
          smoke: {nodes: 2, timeout: 1m, run: bin/world, expect: a world of 2}
          hidden:
            nodes: 2
            timeout: 1m
            run: name={{ "mpich" if mpi == "openmpi" else "openmpi" }}; /opt/$name
            expect: a world of
    """)
    results = checkout.json("ci", "--matrix", status=1).results
    assert [(each["job"], each["status"]) for each in results if each["job"] != "build"] == [
        *[("smoke", "passed")] * 2,
        *[("hidden", "failed")] * 2,
    ]
    for cell in ("default", "mpi-openmpi"):
        assert "a world of 1" not in checkout.log(cell, "hidden")
