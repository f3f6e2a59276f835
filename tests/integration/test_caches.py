"""A cached or incremental build must give what a clean one gives."""

import contextlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import MAIN, PROJECTS, Checkout, unavailable, wait_until

MATRIX = "axes: {compiler: [gcc]}\nsettings: {cflags: -DFLAG=%d, env: {NOTE: %d}}\n"
PROGRAM = MAIN.replace("return 0", 'printf("%d %d\\n", FLAG, SETTING); return 0')
DEFINES = {
    "autotools": ("configure.ac", 'AC_DEFINE_UNQUOTED([SETTING], [(%d + $NOTE + $(cat $srcdir/setting.h))])\nAC_OUTPUT'),
    "cmake": ("CMakeLists.txt", 'file(STRINGS setting.h S)\nadd_compile_definitions("SETTING=%d+$ENV{NOTE}+${S}")\nenable_testing()'),
    "make": ("Makefile", "EXTRA = -DSETTING=%d+$(NOTE)+$(shell cat setting.h)\ninstall:"),
}  # fmt: skip


# So that the program is linked by libtool, from a library.
LIBTOOL = {
    "configure.ac": PROJECTS["autotools"]["configure.ac"].replace("AC_ARG", "LT_INIT\nAC_ARG"),
    "Makefile.am": (
        "noinst_LTLIBRARIES = libmain.la\nlibmain_la_SOURCES = main.c\nbin_PROGRAMS = hello\n"
        "hello_SOURCES =\nhello_LDADD = libmain.la\nAM_CPPFLAGS = -I$(srcdir)/include\n"
    ),
}


class Changes:
    """Each public method is one thing that people do to a checkout."""

    def __init__(self, checkout, system, seed):
        self.checkout, self.system, self.random = checkout, system, random.Random(seed)
        self.path = checkout.path
        checkout.hello(MATRIX % (0, 0), system).write({"main.c": PROGRAM, "setting.h": "0"})
        checkout.write(LIBTOOL if system == "autotools" else {})
        self._description = checkout.read(DEFINES[system][0])
        self.edit_the_build_description()
        self._commits = [checkout.commit()]

    def _digit(self):
        return self.random.randrange(10)

    def _write_keeping_size_and_mtime(self, name, text):
        path = self.path / name
        before = path.stat() if path.exists() else None
        self.checkout.write({name: text})
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_a_header(self):
        self._write_keeping_size_and_mtime("include/value.h", f"#define VALUE {self._digit()}\n")

    def edit_a_source(self):
        self._write_keeping_size_and_mtime(
            "main.c", PROGRAM.replace("FLAG,", f"FLAG+{self._digit()},")
        )

    def edit_a_header_that_configure_reads(self):
        self._write_keeping_size_and_mtime("setting.h", str(self._digit()))

    def edit_the_build_description(self):
        name, text = DEFINES[self.system]
        anchor = text.rpartition("\n")[2]
        self.checkout.write({name: self._description.replace(anchor, text % self._digit())})

    def break_the_source(self):
        self.checkout.write({"main.c": PROGRAM.replace("FLAG,", "FLAG")})

    def shadow_a_header_or_stop(self):
        shadow = self.path / "value.h"
        shadow.unlink() if shadow.is_symlink() or shadow.exists() else shadow.write_text(
            "#define VALUE 77\n"
        )

    def point_a_link_elsewhere(self):
        self.checkout.write({"a.inc": "#define VALUE 21\n", "b.inc": "#define VALUE 22\n"})
        (self.path / "value.h").unlink(missing_ok=True)
        (self.path / "value.h").symlink_to(self.random.choice(["a.inc", "b.inc"]))

    def rename_or_delete_a_header(self):
        header = self.path / "include/value.h"
        if header.exists():
            header.rename(header.with_name("old.h")) if self._digit() % 2 else header.unlink()

    def change_a_mode(self):
        (self.path / "main.c").chmod((self.path / "main.c").stat().st_mode ^ 0o111)

    def change_flags_or_env(self):
        self.checkout.matrix(MATRIX % (self._digit() % 2, self._digit() % 2))

    def switch_to_an_older_branch(self):
        self._commits.append(self.checkout.commit("More"))
        self.checkout.git(
            "checkout", "-q", "-B", f"b{self._digit()}", self.random.choice(self._commits[:-1])
        )

    def truncate_the_cache(self):
        for path in Path(self.checkout.env["PIPELINES_CACHE"], "results").iterdir():
            if self._digit() % 2:
                os.truncate(path, path.stat().st_size // 2)
        shutil.rmtree(self.path / ".pipelines/gcc/install", ignore_errors=True)

    def build_on_a_full_disk(self):
        self.edit_a_source()
        results = Path(self.checkout.env["PIPELINES_CACHE"], "results")
        with small_disk(self.random.choice([results, self.path / ".pipelines"])):
            self.checkout.run("build", status=None)

    def build_another_checkout_with_this_cache(self):
        other = Checkout(self.path.with_name(f"other{self.random.random()}"), "")
        other.env = self.checkout.env
        copy_sources(self.checkout, other)
        other.write({"include/value.h": "#define VALUE 99\n"}).run("build", status=None)
        self.edit_a_source()

    def _start_a_build(self):
        self.checkout.write({"main.c": f"{PROGRAM}// {self.random.random()}\n"})
        (self.path / ".pipelines/gcc/build.log").unlink(missing_ok=True)
        process = self.checkout.start("build")
        wait_until(lambda: "==> " in self.checkout.log() or process.poll() is not None)
        return process

    def edit_during_a_run(self):
        process = self._start_a_build()
        self.edit_a_header()
        process.communicate()

    def kill_a_run_halfway(self):
        process = self._start_a_build()
        process.kill()
        process.communicate()


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24k", "none", folder]).returncode:
        unavailable("cannot mount a small file system")
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


def copy_sources(checkout, other):
    ignore = shutil.ignore_patterns(".pipelines")
    shutil.copytree(checkout.path, other.path, symlinks=True, dirs_exist_ok=True, ignore=ignore)


def behaviour(checkout, *flags):
    status = checkout.json("build", *flags, status=None).result()["status"]
    if status == "passed":
        return status, checkout.installed_output()
    return status, (checkout.path / ".pipelines/gcc/install").exists()


@pytest.mark.parametrize(
    ("system", "seed", "steps"),
    [
        ("cmake", 1, 7),
        pytest.param("cmake", 2, 30, marks=pytest.mark.slow),
        pytest.param("autotools", 3, 15, marks=pytest.mark.slow),
        pytest.param("make", 4, 15, marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_changes_builds_as_a_clean_checkout_does(
    checkout, tmp_path, system, seed, steps
):
    changes = Changes(checkout, system, seed)
    names = [name for name in vars(Changes) if not name.startswith("_")] * 2
    half = len(names) // 2
    sequence = changes.random.sample(names[:half], half) + changes.random.sample(names[half:], half)
    behaviour(checkout)
    for number, name in enumerate(sequence[:steps]):
        getattr(changes, name)()
        clean = Checkout(tmp_path / f"clean{number}", tmp_path / f"cache{number}")
        copy_sources(checkout, clean)
        expected = behaviour(clean)
        clean.run("clean", "--caches")
        assert behaviour(checkout) == expected, sequence[: number + 1]
        if expected[0] == "failed":  # mend it, so that later changes have something to get wrong
            changes.edit_a_source()
            changes.edit_a_header()


def test_only_what_an_edit_touches_is_done_again(checkout):
    checkout.hello("axes: {compiler: [gcc], n: {1: , 2: {configure: --enable-extra}}}", "autotools")
    checkout.write({"main.c": MAIN + f"// {checkout.path.parent}\n", "README": "words"})
    first, second = checkout.json("build", "--matrix", "--parallel", "1").results
    assert (first["compiles"], second["compiles"]) == (
        {"hits": 0, "misses": 1},
        {"hits": 1, "misses": 0},
    )
    assert "bootstrapped for another cell" in checkout.log("gcc_n-2")
    checkout.write({"README": "edited"})
    assert checkout.json("build").result()["compiles"] is None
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
        pytest.param("axes: {compiler: [clang-18], cuda: [none, 12.6]}", marks=pytest.mark.slow),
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
    other = Checkout(shutil.copytree(checkout.path, tmp_path / "other"), "")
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
    assert checkout.json("run", "show").result()["cached"]
    assert "built again" in checkout.log("gcc", "show")


def test_failures_are_never_cached_and_undo_an_earlier_pass(checkout):
    checkout.hello("jobs: {once: {needs: [], run: mkdir /pipelines-cache/only-once}}")
    checkout.run("run", "once")
    checkout.run("run", "once", "--force", status=1)
    checkout.run("run", "once", status=1)


def test_caches_keep_to_their_size_and_clean_frees_them(checkout, tmp_path):
    checkout.hello().env["PIPELINES_CACHE"] = str(tmp_path / "own-cache")

    def held():
        return {each["what"]: each["bytes"] for each in checkout.json("clean").json["holdings"]}

    checkout.run("build")
    assert min(held()[what] for what in ("cached results", "build trees", "the compile cache")) > 0
    checkout.run("build", "--force", env={"PIPELINES_CACHE_SIZE": "1k"})
    checkout.run("clean", "--output")
    after = held()
    assert (after["cached results"], after["build trees"]) == (0, 0)
    assert not (checkout.path / ".pipelines").exists()
    checkout.run("clean", "--caches")
    assert held()["the compile cache"] == 0


def test_a_full_disk_is_an_error_and_poisons_nothing(checkout):
    with small_disk(checkout.hello().path / ".pipelines"):
        assert checkout.json("build", status=3).result()["reason"] == "the disk is full"
    assert not checkout.json("build").result()["cached"]
    assert checkout.installed_output() == "c 1"


def test_a_header_that_only_a_hand_written_rule_reads_is_not_missed(checkout):
    checkout.hello(system="autotools").write({"only.h": "", "extra.c": '#include "only.h"\n'})
    rule = "all-local: extra.o\nextra.o: extra.c\n\t$(CC) -c $(srcdir)/extra.c\n"
    checkout.write({"Makefile.am": checkout.read("Makefile.am") + rule}).run("build")
    checkout.write({"only.h": "#error no\n"}).run("build", status=1)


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


@pytest.mark.parametrize("system", UNDECLARED)
def test_objects_are_kept_and_all_else_is_made_again(checkout, system):
    main = '#include <stdio.h>\n#include "made.h"\nint part(void);\nint main(void) { printf("%d %d", part(), MADE); }\n'
    checkout.hello(system=system).write(UNDECLARED[system] | {"main.c": main, "other.c": "int n;"})
    for n in (1, 2, 3):
        checkout.write({"part.c": f"//{n}\nint part(void) {{ return {n}; }}\n"})
        compiles = checkout.json("build").result()["compiles"]
        assert checkout.installed_output() == f"{n} {n}"
        assert sum(compiles.values()) == (3 if n == 1 else 2)
    assert "# incremental" in checkout.log()
