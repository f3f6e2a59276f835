"""What each cache keeps, and when it is used. test_cache_soundness.py plays random edits."""

import shutil
from pathlib import Path

import pytest

from tests.support import MAIN, PROJECTS, Checkout, slow_except, small_disk, unavailable


def test_only_what_an_edit_touches_is_done_again(checkout):
    checkout.hello("axes: {compiler: [gcc], n: {1: , 2: {configure: --enable-extra}}}\npaths-ignore: [README]", "autotools")  # fmt: skip
    checkout.write({"main.c": MAIN + f"// {checkout.path.parent}\n", "README": "words"})
    first, second = checkout.json("build", "--matrix", "--parallel", "1").results
    assert (first["compiles"], second["compiles"]) == (
        {"hits": 0, "misses": 1},
        {"hits": 1, "misses": 0},
    )
    checkout.write({"README": "edited"})
    assert checkout.json("build").result()["cached"]
    checkout.write({"include/value.h": "#define VALUE 2\n"}).run("build")
    assert checkout.installed_output() == "c 2"
    assert "==> configure" not in checkout.log()
    checkout.write({"include/value.h": "broken"}).run("build", status=1)
    checkout.write({"include/value.h": "#define VALUE 3\n"}).run("build")
    assert (checkout.installed_output(), "==> configure" in checkout.log()) == ("c 3", False)
    checkout.replace("Makefile.am", "bin_PROGRAMS", "sbin_PROGRAMS")
    checkout.run("build")
    assert [path.name for path in (checkout.path / ".pipelines/gcc/install").iterdir()] == ["sbin"]


@pytest.mark.parametrize(
    "matrix",
    [
        "axes: {compiler: [gcc], n: {1: , 2: {configure: EXTRA=-I/opt}}}",
        # clang's own account of itself names the CUDA that it finds.
        pytest.param(
            "axes: {compiler: [clang-18], cuda: [none, 12.6]}\nsettings: {checks: {cuda: false}}",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_cells_that_reach_a_file_together_compile_it_once(checkout, tmp_path, matrix):
    slow = "".join(f"int f{n}(int x) {{ return x * {n} % 7 + x / 3; }}\n" for n in range(1000))
    place = f"/pipelines-cache/{tmp_path.name}"
    meet = f"mkdir -p {place}; mktemp -p {place}; until ls {place} | sed 1d | grep -q .; do :; done"
    checkout.hello(matrix).write({"main.c": f"{MAIN}{slow}// {tmp_path}\n"})
    checkout.replace("Makefile", "main.c\n\t$(CC)", f"main.c\n\t{meet}\n\t$(CC) -O2")
    results = checkout.json("build", "--matrix", "--parallel", "2").results
    assert sorted(result["compiles"]["hits"] for result in results) == [0, 1]


def test_a_comment_that_silences_a_warning_is_part_of_the_compile_key(checkout):
    code = (
        "int f(int x) { switch (x) { case 1: x++; /* fall through */\n case 2: x++; } return x; }\n"
    )
    checkout.hello("settings: {cflags: -Wimplicit-fallthrough}")
    checkout.write({"include/value.h": f"#define VALUE 1\n{code}"}).run("build")
    checkout.replace("include/value.h", "fall through", "nothing here")
    checkout.run("build", status=1)


def test_a_new_version_in_a_header_recompiles_only_the_files_that_use_it(checkout):
    checkout.hello(system="autotools").replace("Makefile.am", "main.c", "main.c other.c")
    checkout.replace("main.c", "return 0", "puts(COMMIT); return 0")
    checkout.write({"other.c": f'#include "value.h"\nint n = VALUE; // {checkout.path.parent}\n'})
    for n, hits in ((1, 0), (2, 1)):
        header = f'#define VALUE 1\n#define COMMIT "git-{n}"\n#define BUILD {n}\n'
        compiles = checkout.write({"include/value.h": header}).json("build").result()["compiles"]
        assert (compiles["hits"], checkout.installed_output()) == (hits, f"c 1\ngit-{n}")


@pytest.mark.parametrize("where", ["matrix.yaml", "include/value.h"])
@pytest.mark.slow
def test_a_macro_that_only_a_pragma_or_the_debugger_sees_is_in_the_compile_key(checkout, where):
    values = "{pragma: {cflags: -DPACK=SIZE}, debug: {cflags: -fdebug-macro -g}}"
    checkout.hello(f"axes: {{compiler: [clang-18], v: {values}}}\n")
    packed = "#ifdef PACK\n#pragma pack(PACK)\n#endif\nstruct s { char c; int i; };\nint main"
    checkout.replace("main.c", "int main", packed)
    checkout.replace("main.c", "VALUE)", "(int)sizeof(struct s))")
    start = checkout.read(where)
    for size in (1, 2):
        line = "settings: {cflags: -DSIZE=%d}" if where == "matrix.yaml" else "#define SIZE %d"
        checkout.write({where: f"{start}{line % size}\n"}).run("build", "--matrix")
        assert checkout.installed_output("clang-18") == f"c {4 + size}"
        program = checkout.path / ".pipelines/clang-18_v-debug/install/bin/hello"
        assert b"\0SIZE %d\0" % size in program.read_bytes()


@pytest.mark.slow
def test_a_define_in_a_raw_string_is_text(checkout):
    checkout.hello("axes: {compiler: [gcc], language: [c++]}")
    checkout.replace("main.c", "return 0", "puts(kernel); return 0")
    for n in (1, 2):
        header = f'#define VALUE 1\nconst char *kernel = R"cl(\n#define WIDTH {n}\n)cl";\n'
        checkout.write({"include/value.h": header}).run("build")
        assert checkout.installed_output("gcc_cxx").endswith(f"WIDTH {n}")


def test_a_cached_run_needs_no_engine_restores_its_files_and_serves_other_checkouts(
    checkout, client, tmp_path
):
    link = Path(checkout.env["PIPELINES_CACHE"], "e.sock")
    if not client.is_private:
        unavailable("this test reaches the private daemon through a link")
    link.symlink_to(client.name.removeprefix("unix://"))
    checkout.env["DOCKER_HOST"] = f"unix://{link}"
    checkout.hello("axes: {compiler: [gcc]}\njobs: {unit: }").run("ci")
    link.unlink()
    (checkout.path / ".pipelines/gcc/install/bin/hello").write_text("damaged")
    other = Checkout(shutil.copytree(checkout.path, tmp_path / "other", symlinks=True), "")
    other.env = checkout.env
    for each in (checkout, other):
        assert [result["cached"] for result in each.json("ci").results] == [True, True]
        assert each.installed_output() == "c 1"
    checkout.run("ci", "--force", status=3)


def test_a_job_whose_tree_is_gone_or_newer_rebuilds_it(checkout):
    checkout.hello("axes: {compiler: [gcc]}\njobs: {show: {run: ./hello, expect: c 1}}").run(
        "build"
    )
    checkout.write({"include/value.h": "#define VALUE 2\n"}).run("build")
    checkout.write({"include/value.h": "#define VALUE 1\n"})
    assert checkout.json("run", "show").result()["why"] == "a job needs its tree, which was gone"
    assert "built again" in checkout.log("gcc", "show")


def test_failures_are_never_cached_and_undo_an_earlier_pass(checkout):
    checkout.hello("jobs: {once: {needs: [], run: mkdir /pipelines-cache/only-once}}")
    checkout.run("run", "once")
    checkout.run("run", "once", "--force", status=1)
    checkout.run("run", "once", status=1)


@pytest.mark.slow
def test_caches_keep_to_their_size_and_clean_frees_them(checkout, tmp_path):
    checkout.hello().env["PIPELINES_CACHE"] = str(tmp_path / "own-cache")

    def held():
        return {each["what"]: each["bytes"] for each in checkout.json("clean").json["holdings"]}

    checkout.run("build")
    assert min(held()[what] for what in ("cached results", "build trees", "the compile cache")) > 0
    checkout.run("build", "--force", env={"PIPELINES_CACHE_SIZE": "1k"})
    checkout.run("clean", "--output")
    assert not (checkout.path / ".pipelines").exists()
    after = held()
    assert (after["cached results"] <= 256, after["build trees"]) == (True, 0)
    checkout.run("clean", "--caches")
    assert held()["the compile cache"] == 0


def test_a_full_disk_is_an_error_and_poisons_nothing(checkout):
    with small_disk(checkout.hello().path / ".pipelines"):
        assert checkout.json("build", status=3).result()["reason"] == "the disk is full"
    assert not checkout.json("build").result()["cached"]
    assert checkout.installed_output() == "c 1"


@pytest.mark.slow
def test_a_header_that_only_a_hand_written_rule_reads_is_not_missed(checkout):
    checkout.hello(system="autotools").write({"only.h": "", "extra.c": '#include "only.h"\n'})
    rule = "all-local: extra.o\nextra.o: extra.c\n\t$(CC) -c $(srcdir)/extra.c\n"
    checkout.write({"Makefile.am": checkout.read("Makefile.am") + rule}).run("build")
    checkout.write({"only.h": "#error no\n"}).run("build", status=1)


@pytest.mark.slow
def test_a_configure_that_ran_out_of_memory_is_not_built_upon(checkout):
    hog = "head -c 300m /dev/zero | tail -n 1 >/dev/null || true"
    checkout.hello(f"settings: {{memory: 64m, steps: {{configure: '{hog}'}}}}")
    for _ in range(2):
        assert checkout.json("build", status=1).result()["cause"]["category"] == "oom"


# Each builds hello from a library and a generated header, and declares neither as a dependency.
UNDECLARED = {
    "autotools": {
        "Makefile.am": (
            "noinst_LIBRARIES = libpart.a\nlibpart_a_SOURCES = part.c\nbin_PROGRAMS = hello\n"
            "hello_SOURCES = main.c other.c\nhello_LDADD = -L. -lpart\n"
            "BUILT_SOURCES = libpart.a made.h\n"
            "made.h:\n\tsed -n '1s|//|#define MADE |p' $(srcdir)/part.c >$@\n"
        ),
        "configure.ac": PROJECTS["autotools"]["configure.ac"].replace("AC_ARG", "AC_PROG_RANLIB\nAC_ARG"),
    },
    "cmake": {
        "CMakeLists.txt": (
            "cmake_minimum_required(VERSION 3.16)\nproject(hello C)\nadd_library(part part.c)\n"
            'add_custom_command(OUTPUT made.h VERBATIM COMMAND sed -n "1s|//|#define MADE |w made.h" ${CMAKE_SOURCE_DIR}/part.c)\n'
            "add_executable(hello main.c other.c made.h)\nadd_dependencies(hello part)\n"
            "target_include_directories(hello PRIVATE ${CMAKE_BINARY_DIR})\n"
            "target_link_libraries(hello -L. -lpart)\ninstall(TARGETS hello)\n"
        )
    },
    "meson": {
        "meson.build": (
            "project('hello', 'c')\npart = static_library('part', 'part.c')\n"
            "made = custom_target(output: 'made.h', capture: true, command: ['sed', '-n', '1s|//|#define MADE |p', meson.current_source_dir() / 'part.c'])\n"
            "executable('hello', 'main.c', 'other.c', made, link_with: part, install: true)\n"
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("system", slow_except("make", UNDECLARED))
def test_only_changed_files_are_compiled_and_all_else_is_made_again(checkout, system):
    main = '#include <stdio.h>\n#include "made.h"\nint part(void);\nint main(void) { printf("%d %d", part(), MADE); }\n'
    checkout.hello(system=system).write(UNDECLARED[system] | {"main.c": main, "other.c": "int n;"})
    for n in (1, 2, 3):
        checkout.write({"part.c": f"//{n}\nint part(void) {{ return {n}; }}\n"})
        compiles = checkout.json("build").result()["compiles"]
        assert checkout.installed_output() == f"{n} {n}"
        assert (sum(compiles.values()), n == 1 or compiles["hits"] >= 1) == (3, True)
    assert "# incremental" in checkout.log()
