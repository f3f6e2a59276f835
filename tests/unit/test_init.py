"""What `init` reads in a project, and how `init --try` edits the file."""

import pytest

from pipelines.adoption.editing import Edit, edited
from pipelines.adoption.packages import packages_for
from pipelines.adoption.readers.base import IfStack
from pipelines.adoption.starter import first_matrix
from pipelines.adoption.survey import survey
from pipelines.images.file_index import best_of, choose_providers
from pipelines.matrix.provisions import Provision, macro_files
from pipelines.triage.missing import missing_in, probed_in_vain
from tests.support import PROJECTS, ROOT, SOURCES, Checkout, matrix_of

LIB = "usr/lib/x86_64-linux-gnu"
INDEX = {
    f"{LIB}/pkgconfig/jansson.pc": ["libjansson-dev"],
    f"{LIB}/pkgconfig/zlib.pc": ["zlib1g-dev"],
    f"{LIB}/pkgconfig/libcurl.pc": ["libcurl4-openssl-dev", "libcurl4-nss-dev"],
    f"{LIB}/openmpi/include/mpi.h": ["libopenmpi-dev"],
    "usr/include/mumps_seq/mpi.h": ["libmumps-dev"],
    "usr/include/stdio.h": ["libc6-dev"],
    "usr/include/hwloc/autogen/config.h": ["libhwloc-dev"],
    "usr/include/numa.h": ["libnuma-dev"],
    "usr/include/libudev.h": ["libudev-dev"],
    "usr/include/hip/hip.h": ["libamdhip64-dev"],
    "usr/include/wine/windows.h": ["libwine-dev"],
    "usr/include/rdma/fabric.h": ["libfabric-dev"],
    "usr/bin/python3": ["python3-minimal"],
    "usr/include/python3.13/Python.h": ["libpython3.13-dev"],
    "usr/include/python3.13d/Python.h": ["libpython3.13-dbg"],
    "usr/bin/mpicc.openmpi": ["openmpi-bin"],
    "usr/share/aclocal/xorg-macros.m4": ["xutils-dev"],
    "usr/share/aclocal/check.m4": ["check"],
    "usr/share/aclocal/gtk-doc.m4": ["gtk-doc-tools"],
    "usr/share/perl5/XML/Simple.pm": ["libxml-simple-perl"],
}
PORTABLE = matrix_of("{}").catalogue.portable_names("apt")


def lookup(needs):
    wanted = {each for need in needs for each in need}
    found = choose_providers(wanted, INDEX, ["libc6-dev"], PORTABLE)
    return {need: best for need in needs if (best := best_of(need, found))}


@pytest.mark.parametrize(
    ("text", "package"),
    [
        ("pkgconfig(jansson)", "libjansson-dev"),
        ("header(mpi.h)", "libopenmpi-dev"),
        ("program(python3)", "python3"),
        ("header(Python.h)", "libpython3.13-dev"),
        ("program(mpicc)", "openmpi-bin"),
        ("perl(XML::Simple)", "libxml-simple-perl"),
        ("header(udev.h)", None),
    ],
)
def test_the_index_gives_the_package(text, package):
    need = (Provision.parse(text),)
    assert getattr(lookup([need]).get(need), "package", None) == package


def test_a_macro_is_found_by_its_words():
    needs = list(map(macro_files, ["XORG_MACROS_VERSION", "GTK_DOC_CHECK", "AM_PATH_CHECK", "MY_CHECK_X", "CHECK"]))  # fmt: skip
    assert [p.package for p in lookup(needs).values()] == ["xutils-dev", "gtk-doc-tools", "check"]


def test_no_branch_is_taken_after_one_that_was():
    blocks = IfStack([])
    taken = []
    for keyword, condition in [("if", "UNIX"), ("elseif", "A"), ("elseif", "B"), ("else", "")]:
        blocks.follow(keyword, condition)
        taken.append(blocks.all_taken)
    assert taken == [True, False, False, False]


DECLARING = {
    "autotools": {
        "configure.ac": """\
AC_DEFUN([MY_OWN], [:])
MY_OWN
AC_PROG_LEX
dnl PKG_CHECK_MODULES([NO], [commented])
PKG_CHECK_MODULES([A], [jansson >= 2.1 glib-2.0])
PKG_CHECK_MODULES([B], [optional], [b=yes], [b=no])
PKG_CHECK_MODULES([C], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([UNIT], [test x$have_cmocka = xyes])
AC_CHECK_HEADERS([sys/event.h])
AC_CHECK_LIB([udev], [f], [], [AC_MSG_ERROR([no udev])])
AC_ARG_ENABLE([tests], AS_HELP_STRING([--enable-tests], [build them]))
""",
        "Makefile.am": "if UNIT\nTESTS = a\nendif\n",
    },
    "cmake": {
        "CMakeLists.txt": """\
option(WITH_TESTS "Build (unit) tests" OFF)
option(WITH_GUI "" OFF)
find_package(Threads REQUIRED)
find_package(FLEX REQUIRED) # find_package(Commented REQUIRED)
pkg_check_modules(A REQUIRED IMPORTED_TARGET jansson>=2.1
  glib-2.0)
find_package(Doxygen)
find_package(cmocka)
if(WITH_GUI)
  find_package(Qt5 REQUIRED)
elseif(WIN32 AND WITH_TESTS)
  find_package(Wine REQUIRED)
else()
  find_library(U udev REQUIRED)
endif()
if(WITH_TESTS AND cmocka_FOUND)
  add_subdirectory(t)
endif()
""",
        "t/CMakeLists.txt": "ADD_TEST(a a)\n",
        "unused/CMakeLists.txt": "find_package(Unused REQUIRED)\n",
    },
    "meson": {
        "meson.build": """\
find_program('flex', 'lex')
find_program('own-script')
deps = [dependency('jansson', version: '>= 2'), dependency('glib-2.0'), dependency('threads')]
dependency('optional', required: get_option('extra'))
unit = dependency('cmocka', required : false)
if host_machine.system() == 'windows'
  dependency('wine')
else
  cc.find_library('udev')
endif
if unit.found()
  subdir('t')
endif
""",
        "own-script": "",
        "t/meson.build": "test('a', a)\n",
        "meson_options.txt": "option('tests', type: 'boolean', value: false)\noption('extra', type: 'feature')\n",
    },
}


@pytest.mark.parametrize("ends", ["\n", "\r\n"])
@pytest.mark.parametrize("system", DECLARING)
def test_what_the_build_or_its_tests_need_is_read_and_the_rest_is_not(checkout, system, ends):
    checkout.write({name: text.replace("\n", ends) for name, text in DECLARING[system].items()})
    found = survey(checkout.path)
    assert {need.choices[0].name.lower() for need in found.needs} == {
        "flex", "jansson", "glib-2.0", "cmocka", "udev",
    }  # fmt: skip
    assert found.declared.has_tests
    assert ["test" in option.lower() for option in found.test_options] == [True]


def test_a_generated_header_is_not_taken_for_its_namesake_deep_in_a_package(checkout):
    checkout.write({"main.c": '#include "config.h"\n', "meson.build": "project('a', 'c')"})
    assert packages_for(survey(checkout.path), lookup) == []


def test_only_plain_headers_of_other_projects_become_packages(checkout):
    includes = ["stdio.h", "numa.h", "windows.h", "libudev.h"]
    main = (
        "".join(f"#include <{name}>\n" for name in includes) + '#ifdef M\n#include "mpi.h"\n#endif'
    )
    files = {"main.c": main, "numa.h.in": "", "net_rocm.c": "#include <hip/hip.h>\n"}
    checkout.write(files | {"configure.ac": "AC_ARG_WITH([rocm])"})
    entries = [each.entry for each in packages_for(survey(checkout.path), lookup)]
    assert entries == ["header(libudev.h)", "openmpi"]


@pytest.mark.parametrize("system", PROJECTS)
@pytest.mark.parametrize("folder", ["", "src/"])
def test_init_sees_the_build_system_its_tests_and_its_version(checkout, system, folder):
    checkout.write({folder + name: text for name, text in (SOURCES | PROJECTS[system]).items()})
    matrix = matrix_of(first_matrix(survey(checkout.path)))
    assert (matrix.config.project.system, list(matrix.jobs)) == (system, ["build", "unit"])
    assert matrix.config.project.subfolder == (folder[:-1] or None)
    assert (matrix.config.release is None) == (system == "make")


def test_init_sees_cuda_mpi_and_libfabric():
    found = survey(ROOT / "examples/plugin")
    matrix = matrix_of(first_matrix(found, packages_for(found, lookup)))
    cells = matrix.tiers.resolve("all").cells
    assert {cell.settings.configure for cell in cells} == {("--with-cuda=/usr/local/cuda-13.0",)}
    assert sorted(cells[0].settings.packages) == ["libfabric", "openmpi"]
    assert matrix.config.release.version_file == ("VERSION",)


def test_a_version_that_only_tags_have_still_gives_releases(checkout):
    checkout.write(PROJECTS["make"]).commit()
    for tag in ("v1.9.0-aws", "v1.9.1-aws", "v1.21.1", "try-1.0", "nightly"):
        checkout.git("tag", tag)
    release = matrix_of(first_matrix(survey(checkout.path))).config.release
    assert release.tag == ("v{{ version }}", "v{{ version }}-aws")


@pytest.mark.parametrize(
    ("log", "first"),
    [
        ("a.c:1:10: fatal error: rdma/fabric.h: No such file or directory", "header(rdma/fabric.h)"),
        ("a.c:1:10: fatal error: 'zlib.h' file not found", "header(zlib.h)"),
        ("/usr/bin/ld: cannot find -ludev: No such file or directory", "library(udev)"),
        ("Package 'libevdev', required by 'virtual:world', not found", "pkgconfig(libevdev)"),
        ("  The following required packages were not found:\n\n   - gio-2.0>=2.4\n\n", "pkgconfig(gio-2.0)"),
        ("  Could NOT find ZLIB (missing: ZLIB_LIBRARY)", "pkgconfig(ZLIB)"),
        ("meson.build:6:9: ERROR: Program 'flex' not found or not executable", "program(flex)"),
        ("make[1]: yacc: No such file or directory", "program(bison)"),
        ("/usr/bin/env: \u2018python\u2019: No such file or directory", "program(python3)"),
        ("./run.sh: line 4: bc: command not found", "program(bc)"),
        ('Can\'t exec "autopoint": No such file or directory', "program(autopoint)"),
        ("configure.ac:9: error: possibly undefined macro: AX_PTHREAD", "file(/usr/share/aclocal/ax_pthread.m4)"),
        ("Can't locate XML/Simple.pm in @INC (you may need", "perl(XML::Simple)"),
        ("ModuleNotFoundError: No module named 'jinja2'", "python(jinja2)"),
    ],
)  # fmt: skip
def test_a_log_names_what_is_missing(log, first):
    assert str(missing_in(f"-- Could NOT find Optional\n{log}\n")[0][0]) == first


@pytest.mark.parametrize(
    ("said", "wanted", "unwanted"),
    [
        ('Doxygen (missing: dot) (found version "1.9.8")', ["program(dot)"], "program(doxygen)"),
        ("Doxygen (missing: DOXYGEN_EXECUTABLE\n  dot)", ["program(doxygen)", "program(dot)"], "program(doxygen_executable)"),
        ("Boost (missing: program_options) (found", ["cmake(Boost_program_options)"], "cmake(Boost)"),
        ("Python3 (missing: Python3_INCLUDE_DIRS Development.Module)", ["header(Python.h)"], "program(development.module)"),
        ("MPI (missing: MPI_C_FOUND C)", ["pkgconfig(mpi)"], "program(c)"),
    ],
)  # fmt: skip
def test_a_missing_component_of_a_cmake_package_is_named(said, wanted, unwanted):
    named = {str(each) for need in missing_in(f"  Could NOT find {said}\n") for each in need}
    assert named >= set(wanted)
    assert unwanted not in named


def test_probes_are_listed_last_first():
    log = "checking for a.h... no\nchecking for b.h... yes\nchecking for f in -lc2... no\n"
    assert [str(each[0]) for each in probed_in_vain(log)] == ["library(c2)", "header(a.h)"]


@pytest.mark.parametrize(
    "settings",
    [
        "settings:\n  packages: [a, b]  # mine\n\n",
        "settings: {packages: a b}  # mine\n",
        "settings:\n  packages:  # mine\n  - a\n  - b\n\n",
        "x-all: &all [a, b]  # mine\nsettings:\n  packages: [*all]\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edit_keeps_what_the_user_wrote(settings, encoding):
    text = f"# héad\n{settings}# the axes\naxes: {{cuda: [13.0], on: [1.10, 010]}}\njobs: [unit]\n"
    edits = [
        Edit(("settings", "packages"), "pkgconfig(c)", "c: # is\nmissing", adds=True),
        Edit(("jobs", "unit", "user"), "root", "it needs root"),
        Edit(("project", "in-source"), True, "it must"),
    ]
    after = edited(text.replace("\n", "\r\n").encode(encoding), edits)
    config = matrix_of(after).config
    assert config.settings.packages == ("pkgconfig(c)", "a", "b")
    assert (config.jobs["unit"].user, config.project.in_source) == ("root", True)
    assert config.axes == matrix_of(text).config.axes
    assert all(
        f"# {words}\r\n" in after.decode() for words in ("héad", "mine", "the axes", "it must")
    )


def test_tests_that_are_only_a_cmake_target_are_run(checkout):
    checkout.write({"CMakeLists.txt": "add_custom_target(check ./t)\nadd_custom_target(doc d)"})
    config = matrix_of(first_matrix(survey(checkout.path))).config
    assert (config.settings.steps.test, list(config.jobs)) == ("cmake --build . --target check", ["unit"])  # fmt: skip


@pytest.mark.parametrize(("source", "jobs"), [({"Makefile.am": "bin_PROGRAMS = a"}, []), ({}, ["unit"])])  # fmt: skip
def test_the_check_rule_that_automake_writes_is_no_test(checkout, source, jobs):
    checkout.write({"configure.ac": "AC_INIT([a], [1.0])", "Makefile.in": "check: all\n", **source})
    assert list(matrix_of(first_matrix(survey(checkout.path))).config.jobs) == jobs


def test_a_name_from_the_catalogue_can_be_written():
    name = next(iter(matrix_of("{}").catalogue.packages))
    after = edited(b"version: 1\n", [Edit(("settings", "packages"), name, "why", adds=True)])
    assert matrix_of(after).config.settings.packages == (name,)


def test_cudas_own_files_come_from_the_toolkit(checkout):
    code = '#include "nccl.h"\n#include <nvml.h>\n#ifdef A\n#include <cufft.h>\n#endif\n'
    option = 'option(A_WERROR "" ON)\ntarget_link_libraries(hello CUDA::cublas)'
    checkout.write({"CMakeLists.txt": option, "a.cu": code})
    text = first_matrix(survey(checkout.path))
    matrix = matrix_of(text)
    assert matrix.config.settings.cuda_packages == ("cublas", "nccl", "nvml")
    assert {cell.value("cuda")[:2] for cell in matrix.tiers.resolve("all").cells} == {"12", "13"}
    assert "WERROR" not in text


def test_a_configure_that_was_written_by_hand_is_the_top(checkout):
    checkout.write(
        {"configure": "#!/bin/sh\n", "Makefile.in": "check:\n", "regressions/Makefile": ""}
    )
    config = matrix_of(first_matrix(survey(checkout.path))).config
    assert (config.project.system, config.project.subfolder, list(config.jobs)) == ("autotools", None, ["unit"])  # fmt: skip


@pytest.mark.parametrize(
    "line", ['my_define (BOOL BUILD_TESTING "Tests." OFF)', 'set(BUILD_TESTING OFF CACHE BOOL "")']
)
def test_the_switch_for_tests_need_be_no_option(checkout, line):
    checkout.write({"CMakeLists.txt": f"project(a)\n{line}\n"})
    assert survey(checkout.path).test_options == ["-DBUILD_TESTING=ON"]


def test_a_submodules_wheel_and_cuda_are_not_the_projects(checkout):
    theirs = {
        "setup.py": "setup(ext_modules=[Extension('a', ['a.cu'])])\n",
        "a.cu": "#include <cuda_runtime.h>\n",
        "CMakeLists.txt": "target_link_libraries(a CUDA::cublas)\n",
    }
    Checkout(checkout.path / "blt", "").write(theirs).commit()
    checkout.hello(system="cmake").commit()
    found = survey(checkout.path)
    assert "blt/a.cu" in found.files.paths
    assert (found.wheel, found.uses_cuda, found.languages) == (None, False, ["C"])
    checkout.write({"gpu.c": "#include <cuda_runtime.h>\n"})
    assert survey(checkout.path).uses_cuda
