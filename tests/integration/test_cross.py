"""Cells of another architecture than the engine's, which is taken to be amd64."""

import pytest

from tests.support import PROJECTS

# It starts itself again, as tests do, and needs the target's own zlib.
PROGRAM = """\
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>
int main(int count, char **words)
{
    char byte = -1;
    if (count == 1)
        return execl(*words, *words, "again", (char *)0);
    printf("%zu bits, zlib %c\\n", sizeof(long) * 8, *zlibVersion());
    return byte > 0 && FAULT;
}
"""
MATRIX = """
axes: {arch: [%s], compiler: [%s]}
settings: {packages: zlib, cflags: -DFAULT=%d, ldflags: -lz}
jobs: {unit: , show: {run: ./hello, expect: bits}}
"""


@pytest.mark.slow
def test_a_fault_where_char_is_unsigned_is_blamed_on_arm64(checkout):
    checkout.hello(MATRIX % ("amd64, arm64", "gcc", 1), "autotools").write({"main.c": PROGRAM})
    results = checkout.json("unit", "--matrix", status=1).results
    assert {r["cell"]: r["emulated"] for r in results} == {"amd64_gcc": False, "arm64_gcc": True}
    assert "every cell with arch=arm64, and no other" in checkout.run("report").out
    checkout.matrix(MATRIX % ("arm64", "gcc", 0)).run("ci")
    checkout.replace(
        "Makefile.am", "TESTS", "all-local:\n\techo 'int n;' | gcc -c -xc -o n.o -\nTESTS"
    )
    assert "n.o is for amd64" in checkout.json("build", status=1).result()["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("system", PROJECTS)
def test_every_build_system_and_compiler_builds_for_every_architecture(checkout, system):
    checkout.hello(MATRIX % ("arm64, i386", "gcc, clang-18", 0), system).write({"main.c": PROGRAM})
    checkout.run("ci", "--matrix")
    for cell, bits in {"arm64_clang-18": 64, "i386_gcc": 32, "i386_clang-18": 32}.items():
        assert f"{bits} bits, zlib 1" in checkout.log(cell, "show")


@pytest.mark.slow
def test_a_leak_check_under_qemu_is_skipped_with_its_reason(checkout):
    settings = "settings: {packages: zlib, sanitize: leak}\njobs: {unit: }"
    checkout.hello(f"axes: {{arch: arm64}}\n{settings}", "autotools")
    result = checkout.json("unit", status=3).result("unit")
    assert (result["status"], result["reason"]) == (
        "skipped",
        "the leak sanitizer does not work under QEMU",
    )


@pytest.mark.slow
def test_the_plugin_passes_its_unit_tests_as_arm64(checkout):
    checkout.copy_plugin().replace("matrix.yaml", "axes:\n", "axes:\n  arch: [arm64]\n")
    assert checkout.json("unit", "--only", "arm64_debian-13_gcc_c_cuda-none").result("unit")[
        "emulated"
    ]


@pytest.mark.slow
def test_a_cross_cell_has_nodes_and_a_debian_package(checkout):
    jobs = "jobs: {smoke: {nodes: 2, run: bin/hello, expect: c 1}}\nrelease: {packages: deb}"
    checkout.hello(f"project: {{name: hello}}\naxes: {{arch: arm64}}\n{jobs}").commit()
    checkout.run("release")
    assert (checkout.path / "dist/hello_0.1.0-1+debian13_arm64.deb").exists()


@pytest.mark.slow
def test_the_cross_compilers_own_libraries_load_under_qemu(checkout):
    checkout.hello("""
        axes: {arch: arm64}
        settings: {sanitize: undefined, ldflags: ["-Wl,--no-as-needed", -fopenmp]}
        jobs: {unit: }
    """)
    assert checkout.json("unit").result("unit")["emulated"]
