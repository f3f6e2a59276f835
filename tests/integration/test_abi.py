"""The ABI guard, on a library whose build does all it can to hide what changed."""

import pytest

LIBRARY = {
    "part.h": "struct point { int x, y; };\nenum mode { FAST, SAFE };\nstruct secret;\n",
    "table.h": "struct net { int (*send)(int); int (*receive)(int); };\n",
    "part.c": (
        '#include "part.h"\n#include "table.h"\nstruct secret { int n; };\n'
        "int area(struct point *p, enum mode m) { return p->x * p->y + m; }\n"
        "int peek(struct secret *s) { return s->n; }\nstruct net plugin_v1;\n"
    ),
    "Makefile": (
        "SONAME = libpart.so.1\n$(SONAME): part.c\n"
        "\t$(CC) -g1 -gsplit-dwarf -s -shared -fPIC -Wl,-soname,$@ -o $@ $<\n"
        "install: $(SONAME)\n\tinstall -sD $< $(PREFIX)/lib/$<\n\tinstall -D part.h $(PREFIX)/include/part.h\n"
    ),
}  # fmt: skip
BREAKS = [
    ("part.c", "int peek", "static int peek", "function int peek(secret*) was removed"),
    ("part.h", "int x, y", "int x, z, y", "part.h:1: struct point, which function int area"),
    ("part.h", "FAST, SAFE", "SAFE, FAST", "mode::FAST went from 0 to 1"),
    ("table.h", "(*send)(int)", "(*send)(int, int)", "parameter 2, int, was added"),
]


@pytest.fixture
def released(checkout):
    checkout.write(LIBRARY).matrix("jobs: {abi: {abi: true}}").commit()
    assert "no earlier release" in checkout.run("run", "abi").out
    checkout.git("tag", "part-1.0.0")
    assert "does not read part-1.0.0" in checkout.run("run", "abi", status=3).out
    checkout.git("tag", "v1.0.0")
    return checkout


@pytest.mark.slow
def test_only_what_breaks_the_librarys_users_fails(released):
    released.replace("part.c", "{ int n; };", "{ long m; int n; }; int added(void) { return 1; }")
    released.run("run", "abi")
    for name, old, new, words in BREAKS:
        released.write(LIBRARY).replace(name, old, new)
        assert words in released.json("run", "abi", status=1).result("abi")["cause"]["line"]
    released.write({"part.abignore": "[suppress_type]\nname = net\n"}).run("run", "abi")
    released.replace("Makefile", "\tinstall -sD", "\tobjcopy --strip-debug $<\n\tinstall -sD")
    assert "no debug information" in released.run("run", "abi", status=1).out


@pytest.mark.slow
def test_a_break_needs_a_new_soname_and_a_major_version(released, tmp_path):
    released.replace(*BREAKS[1][:3])
    released.commit("fix: it looks small")
    assert "struct point" in released.run("release", status=1).err
    released.replace("Makefile", "so.1", "so.2")
    released.commit("feat: a new soname")
    assert "1.1.0 breaks the ABI of 1.0.0" in released.run("release", status=1).err
    released.write(
        {"other.yaml": released.read("matrix.yaml") + "\nrelease: {commit: false}"}
    ).commit()
    assert (
        "breaks the ABI"
        in released.run("release", "--prepare", "--file", "other.yaml", status=1).err
    )
    assert released.json("release", "--bump", "major").json["version"] == "2.0.0"
    released.git("clone", "-q", "--depth=1", released.path.as_uri(), tmp_path / "shallow")
    assert "is shallow" in released.run("run", "abi", "--file", tmp_path / "shallow", status=3).out


@pytest.mark.slow
def test_the_last_release_is_built_without_a_meson_option_that_it_lacks(checkout):
    build = "project('part', 'c')\nshared_library('part', 'part.c', install: true)\n"
    checkout.write(LIBRARY | {"meson.build": build}).commit()
    checkout.git("tag", "v1.0.0")
    checkout.write({"meson_options.txt": "option('fast', type: 'boolean')\n"})
    checkout.matrix("settings: {configure: -Dfast=true}\njobs: {abi: {abi: true}}").run(
        "run", "abi"
    )


TWINS = {
    "part.h": "enum flags { ONE = 1, TWO = 2 };\n#define LIMIT 4\nint left(int);\nint right(int);\n"
    "constexpr int F_IN = 1;\nconstexpr int F_OUT = 2;\nstruct point { int x; };\n"
    "struct file { virtual int get() = 0; virtual int put() = 0; };\n",
    "part.cc": (
        '#include <vector>\nextern "C" {\n#include "part.h"\n}\n#include <string>\n'
        "int use(file *f, point p) { return f->get() + p.x; }\n"
        "int left(int n) { return std::vector<int>(n).size(); }\n"
        "int right(int n) { return std::vector<int>(n).size(); }\n"
    ),
    "Makefile": (
        "libpart.so: part.cc\n\t$(CXX) $(LEVEL) -shared -fPIC -o $@ $<\nLEVEL = -O2\n"
        "install: libpart.so\n\tinstall -D $< $(PREFIX)/lib/$<\n\tinstall -D part.h $(PREFIX)/include/part.h\n"
    ),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edits", "status"),
    [
        ([("part.h", "right(int)", "right(int, int)"), ("part.cc", "right(int n)", "right(int n, int)")], 1),
        ([("part.h", "TWO = 2", "TWO = 4")], 1),
        ([("part.cc", "vector<int>", "vector<long>")], 0),
        ([("part.cc", "(n).size(); }\nint r", "(n).size() + std::to_string(n).size(); }\nint r")], 0),
        ([("part.h", "get() = 0; virtual int put", "put() = 0; virtual int get")], 1),
        ([("part.h", "int x;", "int x; ~point() {}")], 1),
        ([("part.h", "IN = 1;\nconstexpr int F_OUT = 2", "IN = 2;\nconstexpr int F_OUT = 1")], 1),
    ],
)  # fmt: skip
def test_folded_functions_and_flags_count_and_the_standard_librarys_copies_do_not(checkout, edits, status):  # fmt: skip
    checkout.write(TWINS).matrix("settings: {configure: [NEW=1], checks: {options: false}}\njobs: {abi: {abi: true}}")  # fmt: skip
    if not status:
        checkout.replace("Makefile", "-O2", "-O0")
    checkout.commit()
    checkout.git("tag", "v1.0.0")
    for edit in edits:
        checkout.replace(*edit)
    checkout.run("run", "abi", status=status)


@pytest.mark.slow
def test_an_enum_may_grow_before_its_count_and_a_joined_header_is_public(checkout):
    header = "typedef enum { NET_A, NET_B, NET_COUNT } net_t;\n#define PART_VERSION 1\nstruct point { int x; };\n"
    source = '#include "types.h"\nint use(net_t kind, struct point *p) { return kind + p->x; }\n'
    makefile = LIBRARY["Makefile"].replace("install -D part.h", "install -D types.h")
    checkout.write({"types.h": header, "part.c": source, "Makefile": makefile})
    checkout.matrix("jobs: {abi: {abi: true}}").commit()
    checkout.git("tag", "v1.0.0")
    checkout.write({"types.h": header.replace("NET_B,", "NET_B, NET_C,").replace("N 1", "N 2")})
    listed = checkout.json("run", "abi").result("abi")["left_out"]
    assert sorted(name for group in listed for name in group["names"]) == ["NET_COUNT", "PART_VERSION"]  # fmt: skip
    for old, new in [("NET_B, ", ""), ("int x", "int w, x")]:
        checkout.write({"types.h": header.replace(old, new)}).run("run", "abi", status=1)
