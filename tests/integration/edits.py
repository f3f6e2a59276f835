"""A project with every kind of hidden dependency, and the things that people do to a checkout."""

import os
import random
import shutil
from pathlib import Path

from tests.support import Checkout, small_disk, wait_until

MATRIX = """\
axes: {compiler: [%s], twin: {first: , second: }}
settings: {cflags: -DFLAG=%d, env: {NOTE: %d}}
jobs: {unit: }
"""
MAIN = """\
#include <stdio.h>
#include "value.h"
#include "extra.h"
#include "made.h"
#include "linked.h"
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
#if __has_include("../beside.h")
#define BESIDE 1
#else
#define BESIDE 0
#endif
extern char embedded[], included;
int part(void);
int main(void)
{
    printf("%%d %%d %%d %%d %%d ", %d, FLAG, SETTING, VALUE, EXTRA);
    printf("%%d %%d %%d %%d %%d ", MADE, LINKED, OPTIONAL, BESIDE, ASKED);
    printf("%%d %%c %%d %%d\\n", part(), embedded[2], included, LOOKED);
    return 0;
}
"""
# No build system is told what this reads, and it writes files that no rule names.
GENERATE = """\
set -e
src=$(dirname "$0")
sed -n '1s|//|#define MADE |p' "$src/part.c" >made.h
looked=$(ls "$src"/parts/*.part | wc -l)+$(stat -c %s "$src/sized.bin")
[ ! -f "$src/$(echo fl)ag" ] || looked=$looked+100
echo "#define LOOKED ($looked)" >>made.h
cp "$src/part.c" embedded.txt
cp "$src/number.inc" included.txt
place=$(eval echo "$(cat "$src/place.txt")")
mkdir -p "$place"
cp "$src/answer.in" "$place/answer"
ln -sf "$(realpath "$src/$(cat "$src/target.txt")")" "$place/link"
for word in $(cat "$src/list.txt"); do
  case $word in
    shadow) echo '#define EXTRA 55' >extra.h ;;
    beside) : >../beside.h ;;
    among) cp -p "$src/optional.in" "$src/optional.h" ;;
  esac
done
"""
# The test runs in the build folder, and holds $data to be good in one of the WAYS.
CHECK = """\
#!/bin/sh
set -e
src=$(dirname "$0") data=$(dirname "$0")/data.txt
./hello
place=$(eval echo "$(cat "$src/place.txt")")
grep -q good "$place/answer"
grep -q good "$place/link"
[ "$(stat -c %%s "$src/limit.bin")" = 1 ]
if ls "$src"/stop.*; then exit 1; fi
%s
"""
WAYS = [
    'grep -q good "$data"',
    'cat "$data" >joined; grep -q good joined',
    'cp "$data" copied; grep -q good copied',
    'ln -f "$data" hard; grep -q good hard',
    'ln -sf "$(realpath "$data")" soft; grep -q good soft',
    'env -i /bin/grep -q good "$data"',
    'mv "$data" moved; grep -q good moved',
    'tar -C "$src" -c data.txt | grep -aq good',
    'good() { :; }; . "$data"',
    'echo "int getchar(); int main() { return getchar() != 103; }" | $CC -static -xc -o static - && ./static <"$data"',
]  # fmt: skip
PLACES = [".", "../bin", "$src/made", "$INSTALL_DIR/share", ".hidden/deep"]
FILES = {
    "main.c": MAIN % 0,
    "part.c": "//1\nint part(void) { return 1; }\n",
    "embed.c": '__asm__(".data\\n.globl embedded\\nembedded: .incbin \\"embedded.txt\\"\\n.text");\n',
    "include.c": '__asm__(".data\\n.globl included\\nincluded: .include \\"included.txt\\"\\n.text");\n',
    "number.inc": ".byte 1\n",
    "include/value.h": "#define VALUE 1\n",
    "include/extra.h": '#define EXTRA 1\n#define COMMIT "0"\n',
    "platform.h": "#define LINKED 1\n",
    "optional.in": "#define OPTIONAL 66\n",
    "setting.h": "0",
    "list.txt": "nothing\n",
    "generate.sh": GENERATE,
    "parts/one.part": "1",
    "sized.bin": "1",
    "check.sh": CHECK % WAYS[0],
    "place.txt": PLACES[0],
    "answer.in": "good\n",
    "target.txt": "good.txt",
    "good.txt": "good\n",
    "evil.txt": "evil\n",
    "limit.bin": "1",
    "data.txt": "good\n",
    "README": "0\n",
}
# The first file of each has a number that an edit changes.
BUILD_FILES = {
    "make": {
        "Makefile": """\
CPPFLAGS = -I. -Iinclude -DSETTING=%d+$(NOTE)+$(shell cat setting.h) -MMD
CPPFLAGS += -DASKED=$(shell sed -n '1s|//||p' part.c)
hello: main.o embed.o include.o part.o
\t$(CC) -o $@ $^
main.o embed.o include.o: | made.h
made.h:
\tln platform.h linked.h
\tsh ./generate.sh
install: hello
\tinstall -D hello $(PREFIX)/bin/hello
check: hello
\t./check.sh
"""
    },
    "autotools": {
        "configure.ac": """\
AC_INIT([hello], [1.0])
AM_INIT_AUTOMAKE([foreign])
AC_PROG_CC
LT_INIT
AC_DEFINE_UNQUOTED([SETTING], [(%d + $NOTE + $(cat $srcdir/setting.h))])
ln -f "$srcdir/platform.h" linked.h
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
""",
        "Makefile.am": """\
noinst_LTLIBRARIES = libpart.la
libpart_la_SOURCES = part.c main.c
bin_PROGRAMS = hello
hello_SOURCES = embed.c include.c
hello_LDADD = libpart.la
AM_CPPFLAGS = -I$(srcdir)/include -DASKED=`sed -n '1s|//||p' $(srcdir)/part.c`
BUILT_SOURCES = made.h
TESTS = check.sh
made.h:
\tsh $(srcdir)/generate.sh
""",
    },
    "cmake": {
        "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.16)
project(hello C)
file(STRINGS setting.h S)
add_compile_definitions("SETTING=%d+$ENV{NOTE}+${S}" ASKED=0)
file(CREATE_LINK ${CMAKE_SOURCE_DIR}/platform.h ${CMAKE_BINARY_DIR}/linked.h)
add_custom_command(OUTPUT made.h COMMAND sh ${CMAKE_SOURCE_DIR}/generate.sh)
add_library(part part.c)
add_executable(hello main.c embed.c include.c made.h)
target_include_directories(hello PRIVATE ${CMAKE_BINARY_DIR} include)
add_dependencies(hello part)
target_link_libraries(hello -L. -lpart)
install(TARGETS hello)
enable_testing()
add_test(NAME check COMMAND ${CMAKE_SOURCE_DIR}/check.sh)
"""
    },
    "meson": {
        "meson.build": """\
project('hello', 'c')
setting = run_command('sh', '-c', 'echo %d+$NOTE+$(cat setting.h)', check: true).stdout().strip()
run_command('ln', '-f', 'platform.h', meson.current_build_dir() / 'linked.h', check: true)
made = custom_target(output: 'made.h', command: ['sh', meson.current_source_dir() / 'generate.sh'])
executable('hello', 'main.c', 'embed.c', 'include.c', made, install: true,
  link_with: static_library('part', 'part.c'), include_directories: 'include',
  c_args: ['-DSETTING=' + setting, '-DASKED=0'])
test('check', find_program('check.sh'))
"""
    },
}


class Edits:
    """Each public method is one edit. One whose name starts with `break` must make a run fail."""

    def __init__(self, checkout, system, compiler):
        self.checkout, self.system, self.compiler = checkout, system, compiler
        self.random = random.Random(f"{system} {compiler}")
        self.path = checkout.path
        checkout.write(FILES | BUILD_FILES[system]).matrix(MATRIX % (compiler, 0, 0))
        (self.path / "check.sh").chmod(0o755)
        self.edit_the_build_file()
        self._commits = [checkout.commit()]

    @classmethod
    def names(cls):
        return [name for name in vars(cls) if not name.startswith(("_", "names", "mend"))]

    def mend(self):
        self.edit_a_source()
        self.edit_a_header()
        for name in ("data.txt", "answer.in", "target.txt", "limit.bin"):
            self._write(name, FILES[name])
        (self.path / "stop.now").unlink(missing_ok=True)

    def _digit(self):
        return self.random.randrange(10)

    def _write(self, name, text):
        """Keeps the file's time, and in most edits its size."""
        path = self.path / name
        before = path.stat() if path.exists() else None
        self.checkout.write({name: text})
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def _toggle(self, name, text):
        path = self.path / name
        path.unlink() if os.path.lexists(path) else path.write_text(text)

    def edit_a_header(self):
        self._write("include/value.h", f"#define VALUE {self._digit()}\n")

    def edit_a_macro_that_nothing_uses(self):
        self._write("include/extra.h", f'#define EXTRA 1\n#define COMMIT "{self._digit()}"\n')

    def edit_a_source(self):
        self._write("main.c", MAIN % self._digit())

    def edit_a_source_that_is_also_embedded_and_generated_from(self):
        self._write("part.c", f"//{self._digit()}\nint part(void) {{ return {self._digit()}; }}\n")

    def edit_a_file_that_the_assembler_includes(self):
        self._write("number.inc", f".byte {self._digit()}\n")

    def edit_a_hard_linked_header(self):
        self._write("platform.h", f"#define LINKED {self._digit()}\n")

    def edit_a_header_that_configure_reads(self):
        self._write("setting.h", str(self._digit()))

    def edit_a_file_that_nothing_reads(self):
        self._write("README", f"{self._digit()}\n")

    def edit_the_build_file(self):
        name, text = next(iter(BUILD_FILES[self.system].items()))
        self._write(name, text % self._digit())

    def generate_a_header_that_shadows_or_stop(self):
        self._switch("shadow")

    def generate_a_header_beside_the_build_and_stop(self):
        self._for_one_build("beside")

    def generate_a_header_among_the_sources_and_stop(self):
        self._for_one_build("among")

    def _for_one_build(self, word):
        self._switch(word)
        self.checkout.run("build", status=None)
        self._switch(word)

    def _switch(self, word):
        words = set(self.checkout.read("list.txt").split()) ^ {word}
        self._write("list.txt", "\n".join(sorted(words)))

    def shadow_a_header_or_stop(self):
        self._toggle("value.h", "#define VALUE 77\n")

    def add_or_remove_a_header_that_is_only_asked_for(self):
        self._toggle("include/optional.h", "#define OPTIONAL 88\n")

    def add_or_remove_a_file_that_nothing_asks_for(self):
        self._toggle("NEWS", "news\n")

    def add_or_remove_a_file_that_a_glob_matches(self):
        self._toggle("parts/two.part", "2")

    def add_or_remove_a_file_whose_name_is_computed(self):
        self._toggle("flag", "")

    def resize_a_file_that_is_never_opened(self):
        self._write("sized.bin", "1" * (1 + self._digit()))

    def edit_only_a_comment(self):
        self._write("embed.c", f"{FILES['embed.c']}// {self._digit()}\n")

    def break_a_test_with_a_new_file(self):
        self._write("stop.now", "now")

    def move_to_a_machine_that_has_only_the_shared_cache(self):
        self.checkout.run("clean", "--caches", "--output")

    def point_a_link_elsewhere(self):
        self.checkout.write({"a.inc": "#define VALUE 21\n", "b.inc": "#define VALUE 22\n"})
        (self.path / "value.h").unlink(missing_ok=True)
        (self.path / "value.h").symlink_to(self.random.choice(["a.inc", "b.inc"]))

    def break_a_source(self):
        self._write("main.c", MAIN.replace("FLAG,", "FLAG ") % 0)

    def reach_the_data_in_another_way(self):
        self._write("check.sh", CHECK % self.random.choice(WAYS))

    def put_the_outputs_elsewhere(self):
        self._write("place.txt", self.random.choice(PLACES))

    def _pass_after(self, edit):
        edit()
        self.checkout.run("unit")

    def break_a_test_through_what_the_build_left(self):
        self._pass_after(self.put_the_outputs_elsewhere)
        self._write("answer.in", "evil\n")

    def break_a_test_through_a_link_that_the_build_made(self):
        self._pass_after(self.put_the_outputs_elsewhere)
        self._write("target.txt", "evil.txt")

    def break_a_test_through_a_size(self):
        self._write("limit.bin", "11")

    def build_quickly_on_a_stale_tree(self):
        self.checkout.run("unit", "--quick", status=None)
        self.edit_a_source_that_is_also_embedded_and_generated_from()
        self.checkout.run("unit", "--quick", status=None)

    def break_a_test_through_its_data(self):
        self._pass_after(self.reach_the_data_in_another_way)
        self._write("data.txt", "evil\n")

    def break_the_build_by_renaming_a_header(self):
        (self.path / "value.h").unlink(missing_ok=True)
        (self.path / "include/value.h").replace(self.path / "include/old.h")

    def change_a_mode(self):
        (self.path / "main.c").chmod((self.path / "main.c").stat().st_mode ^ 0o111)

    def change_flags_or_env(self):
        self.checkout.matrix(MATRIX % (self.compiler, self._digit() % 2, self._digit() % 2))

    def switch_to_an_older_branch(self):
        self._commits.append(self.checkout.commit("More"))
        self.checkout.git(
            "checkout", "-q", "-B", f"b{self._digit()}", self.random.choice(self._commits[:-1])
        )

    def truncate_the_cache(self):
        cache = Path(self.checkout.env["PIPELINES_CACHE"])
        shared = Path(self.checkout.env["PIPELINES_SHARED_CACHE"])
        for path in sorted(
            [*cache.glob("results/**/*"), *cache.glob("engines/*/*/*"), *shared.rglob("*")]
        ):
            if path.is_file() and self._digit() % 2:
                os.truncate(path, path.stat().st_size // 2)
        shutil.rmtree(self.path / ".pipelines" / self.compiler / "install", ignore_errors=True)

    def build_on_a_full_disk(self):
        self.edit_a_source()
        results = Path(self.checkout.env["PIPELINES_CACHE"], "results")
        with small_disk(self.random.choice([results, self.path / ".pipelines"])):
            self.checkout.run("build", status=None)

    def build_another_checkout_with_this_cache(self):
        other = Checkout(self.path.with_name("other"), "")
        other.env = self.checkout.env
        shutil.rmtree(other.path)
        shutil.copytree(
            self.path, other.path, symlinks=True, ignore=shutil.ignore_patterns(".pipelines")
        )
        other.write({"include/value.h": "#define VALUE 99\n"}).run("build", status=None)
        self.edit_a_source()

    def _start_a_build(self):
        self.checkout.write({"main.c": f"{MAIN % 0}// {self.random.random()}\n"})
        (self.path / ".pipelines" / self.compiler / "build.log").unlink(missing_ok=True)
        process = self.checkout.start("build")
        wait_until(lambda: "==> " in self.checkout.log(self.compiler) or process.poll() is not None)
        return process

    def edit_during_a_run(self):
        process = self._start_a_build()
        self.edit_a_header()
        process.communicate()

    def kill_a_run_halfway(self):
        process = self._start_a_build()
        process.kill()
        process.communicate()
