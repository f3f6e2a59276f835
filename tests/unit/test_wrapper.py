"""$CC and $CXX, with this machine's own gcc and ccache."""

import os
import subprocess

import pytest

from pipelines.project.project import open_project
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.options import RunOptions
from pipelines.runner.sites.cell.delivery import new_delivery, programs
from pipelines.runner.sites.cell.protocol import read_calls
from pipelines.runner.sites.cell.wrappers import CompileCache, Wrappers
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.archives import unpack
from pipelines.support.stop import Stop
from tests.support import require_program

FALLS = "int f(int x) { switch (x) { case 1: x++; /* fall through */\n case 2: x++; } return x; }\n"
ECHO = '#!/bin/sh\nprintf "%s\\n" "$*"\n'


class Cell:
    """A root folder as a build finds it."""

    def __init__(self, checkout, helpers, tmp_path):
        self._checkout, self._helpers, self.root = checkout, helpers, tmp_path / "root"
        self.ours = self.root / ".cell"

    def make(self, matrix="version: 1", *, token="a", is_trusted=True, cores=2):
        self._checkout.write({"Makefile": ""}).matrix(matrix)
        project, options = open_project(self._checkout.path), RunOptions(engine="host")
        engine = options.open_engine(print, Stop())
        folders = type(engine.folders(""))(root=str(self.root), kept="", cache=f"{self.root}/cache")
        cell = project.matrix.tiers.resolve("all").cells[0]
        spec = Resolver(project, options, engine, Stop(), list, instruments_of).cell(cell, folders)
        ccache = CompileCache(folder=f"{self.root}/cache/ccache", size=1 << 30, toolchain="", direct_token=token, is_trusted=is_trusted)  # fmt: skip
        wrappers = Wrappers(cell=spec, platform="", cores=cores, ccache=ccache)
        with new_delivery() as delivery:
            wrappers.add_to(delivery)
            for name, text in programs().items():
                delivery.add_program(name, text)
            unpack(delivery.archive.finish(), self.root)
        script = f"rm -rf .cell/bin; mv {delivery.folder}/bin .cell; mkdir -p .cell/state .cell/out/calls.d cache/helpers"
        script += f"; touch {wrappers.locks}; ln -sfn {self._helpers} {wrappers.helpers}"
        subprocess.run(["bash", "-ec", script], cwd=self.root, check=True)
        self.env = {role.upper(): f"{self.ours}/bin/{spec.wrapper(role)}" for role in ("cc", "cxx")}
        return self

    def write(self, files):
        for name, text in files.items():
            (self.root / name).write_text(text)
        return self

    def run(self, command, status=0):
        """Returns the output, and what ccache did."""
        (self.ours / "out/ccache").write_text("")
        argv, env = ["bash", "-ec", command], os.environ | self.env
        done = subprocess.run(argv, cwd=self.root, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        events = (self.ours / "out/ccache").read_text().split()
        words = {
            "direct_cache_hit": "direct",
            "preprocessed_cache_hit": "hit",
            "cache_miss": "miss",
        }
        return done.stdout.strip(), [words[each] for each in events if each in words]

    def calls(self):
        data = b"".join(path.read_bytes() for path in (self.ours / "out/calls.d").iterdir())
        return list(read_calls(os.fsdecode(data).split("\0")[:-1]))


@pytest.fixture
def cell(checkout, helpers, tmp_path, monkeypatch):
    folder = os.path.dirname(require_program("ccache"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
    return Cell(checkout, helpers, tmp_path)


@pytest.fixture
def echoing(cell, tmp_path):
    """Makes a cell whose compiler prints its arguments."""
    (tmp_path / "echo").write_text(ECHO)
    (tmp_path / "echo").chmod(0o755)

    def make(settings, axes="{}"):
        cell.make(f"axes: {axes}\nsettings: {{cc: {tmp_path}/echo, cxx: {tmp_path}/echo, {settings}}}")  # fmt: skip
        return lambda command: cell.run(command)[0].replace(f"{cell.ours}/bin/", "")

    return make


@pytest.mark.parametrize(
    ("command", "given"),
    [
        ("$CC -c a.c", "-c a.c -O1 -Werror -Wno-x -Wall -include c-source.h"),
        ("$CXX -c a.cc", "-c a.cc -O1 -Werror -Wno-x -Wall -fno-rtti -include cxx-source.h"),
        ("$CC a.o", "a.o -O1 -Werror -Wno-x -Wall -lm -Wl,--fatal-warnings"),
        ("$CC -E a.c", "-E a.c -O1 -Werror -Wno-x -Wall"),
        ("$CC --version", "--version"),
        ("$CC conftest.c", "conftest.c -O1 -Wno-x -lm"),
        ("touch .cell/state/configuring; $CC -Werror -c a.c", "-Werror -c a.c -O1 -Wno-x -include c-source.h -include by-configure.h"),
        ("$CXX -fmodules-ts -c a.cc", "-fmodules-ts -c a.cc -O1 -Werror -Wno-x -Wall -fno-rtti"),
        ("echo -fmodule-file=a=b >map; $CXX @map -c a.cc", "@map -c a.cc -O1 -Werror -Wno-x -Wall -fno-rtti"),
        (": >map; $CXX @map -c a.cc", "-c a.cc -O1 -Werror -Wno-x -Wall -fno-rtti -include cxx-source.h"),
    ],
)  # fmt: skip
def test_what_the_compiler_is_given(echoing, command, given):
    flags = "cflags: -O1 -Werror -Wno-x -Wall, cxxflags: -fno-rtti, ldflags: [-lm, '-Wl,--fatal-warnings']"
    assert echoing(flags)(command).removeprefix("@map " if ": >" in command else "") == given


def test_c_is_compiled_as_cxx_but_probes_are_not(echoing):
    run = echoing("", "{language: [c++]}")
    assert run("$CC -std=c11 a.c b.o -o x.c") == "-x c++ a.c -x none b.o -o x.c -include c-source.h"
    assert run("$CC -std=c11 conftest.c") == "-std=c11 conftest.c"


def test_each_compile_is_noted_whatever_its_words_are(cell):
    cell.make().write({"a b.c": "int a;"}).run("$CC '-DX=\"\n\"' '' -c 'a b.c' 2>&1 || true; $CC -E 'a b.c'")  # fmt: skip
    (call,) = cell.calls()
    assert call.arguments == ["gcc", '-DX="\n"', "", "-c", "a b.c"]


def test_a_compile_starts_no_program_that_looks_at_the_tree(cell):
    cell.make().write({"a.c": "int a;"}).run("$CC -c a.c")
    only = "mkdir only; ln -s $(type -p bash ccache gcc) only; PATH=$PWD/only"
    assert cell.run(f"{only} $CC -c a.c 2>&1") == ("", ["direct"])


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ('#define V "1"\n', '#define V "2"\n', "hit"),
        ("#define UNUSED 1\n", "/* #undef UNUSED */\n", "hit"),
        ("#define USED 1\n", "#define USED 2\n", "miss"),
        ("/* one */\n", "/* two */\n", "miss"),
        ("#define P 1\n#pragma pack(P)\n", "#define P 2\n#pragma pack(P)\n", "miss"),
    ],
)
def test_only_a_plain_macro_that_nothing_uses_is_left_out_of_a_header(cell, before, after, outcome):
    cell.make().write({"a.c": '#include "a.h"\n#ifdef USED\nint a = USED;\n#endif\n'})
    assert cell.write({"a.h": before}).run("$CC -w -c a.c")[1] == ["miss"]
    assert cell.write({"a.h": after}).run("$CC -w -c a.c")[1] == [outcome]


def test_every_macro_counts_where_the_debugger_sees_them(cell):
    cell.make().write({"a.c": "int a;"}).run("$CC -g3 -DV=one -c a.c")
    assert cell.run("$CC -g3 -DV=two -c a.c; grep -c 'V two' a.o") == ("1", ["miss"])


def test_a_comment_that_silences_a_warning_counts(cell):
    cell.make().write({"a.c": '/* first */ #include "a.h"\n', "a.h": FALLS})
    command = "$CC -Werror=implicit-fallthrough -c a.c"
    cell.run(command)
    cell.write({"a.h": FALLS.replace("fall through", "nothing here")}).run(command, status=1)


@pytest.mark.parametrize("directive", ['.include \\"n\\"', '.INCBIN \\"n\\"', '.incbin" " \\"n\\"'])
def test_a_file_that_the_assembler_reads_is_never_cached(cell, directive):
    cell.make().write({"a.c": f'__asm__(".data\\n{directive}");'})
    for text in ('.ascii "one"', '.ascii "two"'):
        assert cell.write({"n": text}).run(f"$CC -c a.c; grep -c {text[-5:]} a.o") == ("1", [])


def test_a_prefix_map_counts(cell):
    cell.make().write({"a.c": "char *name = __FILE__;"})
    for name in ("one", "two"):
        cell.run(f"$CC -ffile-prefix-map=$PWD={name} -c $PWD/a.c; grep {name}/a.c a.o")


@pytest.mark.parametrize("flag", ["-fopt-info-all=told", "-aux-info told"])
def test_a_compile_that_writes_a_report_is_never_cached(cell, flag):
    cell.make().write({"a.c": "int f(void) { return 1; }"})
    for _ in range(2):
        assert cell.run(f"$CC -O2 {flag} -c a.c; rm told")[1] == []


def test_a_member_named_include_is_cached(cell):
    cell.make().write({"a.c": "struct { int include; } s = { .include = 1 };"}).run("$CC -c a.c")
    assert cell.run("$CC -c a.c")[1] == ["direct"]


def test_a_header_that_embeds_a_file_keeps_its_users_out_of_the_cache(cell):
    cell.make().write({"a.c": '#include "a.h"\n', "a.h": '#if 0\n# embed "n"\n#endif\n'})
    assert cell.run("$CC -c a.c")[1] == []


def test_a_new_token_finds_a_header_that_shadows(cell):
    cell.make().run("mkdir far; echo 'int far;' >far/a.h; echo '#include \"a.h\"' >a.c")
    cell.run("$CC -Ifar -c a.c")
    assert cell.make(token="b").run("$CC -Ifar -c a.c")[1] == ["hit"]
    cell.make(token="c").write({"a.h": "int near;"})
    assert cell.run("$CC -Ifar -c a.c; nm -j a.o") == ("near", ["miss"])


def test_an_importer_of_a_module_is_never_cached(cell):
    cell.make().write({"use.cc": "import m;\nint main() { return n(); }"})
    for n in (2, 3):
        cell.write({"m.cc": f"export module m;\nexport constexpr int n() {{ return {n}; }}"})
        compile = "$CXX -std=c++20 -fmodules-ts -c"
        assert cell.run(f"{compile} m.cc; {compile} use.cc; $CXX m.o use.o; ./a.out", n)[1] == []


def test_a_file_with_cmakes_mapper_and_no_module_is_cached(cell):
    cell.make().write({"a.cc": "int a;", "map": "$root .\n"})
    command = "$CXX -std=c++20 -fmodules-ts -fmodule-mapper=map -MD -c a.cc"
    assert [cell.run(command)[1] for _ in range(2)] == [["miss"], ["direct"]]


def test_a_cache_that_is_not_trusted_is_not_read(cell):
    cell.make().write({"a.c": "int a;"}).run("$CC -c a.c")
    assert not {"direct", "hit"} & set(cell.make(is_trusted=False).run("$CC -c a.c")[1])


def test_compiles_that_are_alike_wait_for_the_first(cell):
    cell.make().write({"a.c": "".join(FALLS.replace("f(", f"f{n}(") for n in range(200))})
    _, events = cell.run("$CC -O2 -I/one -c a.c -o 1.o & $CC -O2 -I/two -c a.c -o 2.o; wait $!")
    assert sorted(events) == ["hit", "miss"]


def test_no_more_programs_run_than_there_are_slots(helpers, tmp_path):
    (tmp_path / "locks").touch()
    env = os.environ | {"PIPELINES_LOCKS": "locks", "PIPELINES_CORES": "2"}
    each = (
        "echo in >>log; until [ $(grep -c in log) -ge 2 ]; do :; done; sleep 0.05; echo out >>log"
    )
    subprocess.run(f"for n in 1 2 3 4 5; do {helpers}/slot sh -c '{each}' & done; wait", shell=True, cwd=tmp_path, env=env, timeout=60)  # fmt: skip
    words = (tmp_path / "log").read_text().split()
    assert max(words[:n].count("in") - words[:n].count("out") for n in range(len(words))) == 2


def test_a_hit_never_has_a_warning_at_its_old_line(cell):
    warns = "static int unused;\n"
    cell.make().write({"a.c": f"int a;\n{warns}"}).run("$CC -Wall -c a.c")
    cell.write({"a.c": f"int a;\n#define NEW 1\n{warns}"})
    assert "a.c:3:" in cell.run("$CC -Wall -c a.c 2>&1")[0]


@pytest.mark.parametrize("flag", ["-fcallgraph-info", "-fdump-tree-original", "-save-temps=obj"])
def test_a_file_beside_the_object_is_written_every_time(cell, flag):
    cell.make().write({"a.c": "int a(void) { return 0; }"})
    command = f"rm -rf out; mkdir out; $CC {flag} -c a.c -o out/a.o; ls out"
    first, _ = cell.run(command)
    assert len(first.split()) > 1
    assert cell.run(command)[0] == first


@pytest.mark.parametrize(("compiler", "is_fixed"), [("gcc-12", True), ("gcc-14", False)])
def test_an_old_address_sanitizers_programs_load_below_its_heap(echoing, compiler, is_fixed):
    given = echoing("sanitize: address", f"{{compiler: {compiler}}}")
    assert ("-no-pie" in given("$CC a.o")) == is_fixed
    assert "-no-pie" not in given("$CC -shared a.o")
