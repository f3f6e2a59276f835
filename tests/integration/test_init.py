"""From `init` to green, with the distro's own file index."""

import pytest

from tests.support import PROJECTS, SOURCES

AUTOTOOLS = PROJECTS["autotools"]


@pytest.mark.slow
def test_a_declared_dependency_is_found_and_a_missing_one_is_named(checkout):
    checkout.write(SOURCES | PROJECTS["cmake"])
    asks = "find_package(PkgConfig REQUIRED)\npkg_check_modules(J REQUIRED jansson)\n"
    checkout.write({"CMakeLists.txt": checkout.read("CMakeLists.txt") + asks})
    assert "init --try" in checkout.run("init").out
    assert "- pkgconfig(jansson)  # libjansson-dev" in checkout.read("matrix.yaml")
    checkout.run("ci")
    result = checkout.matrix("{}").json("build", status=1).result()
    assert "jansson" in result["cause"]["line"]
    assert result["fix"] == "Add to packages: pkgconfig(jansson) (here libjansson-dev)."
    checkout.matrix("settings: {packages: [pkgconfig(no-such-module)]}")
    assert "no package has pkgconfig(no-" in checkout.json("build", status=1).result()["reason"]


@pytest.mark.slow
def test_try_repairs_a_missing_program_and_a_build_that_needs_its_source_folder(checkout):
    makefile = AUTOTOOLS["Makefile.am"].replace("$(srcdir)/", "").replace("= hello\n", "= sum.sh\n")
    makefile = makefile.replace("bin_PROGRAMS = sum.sh", "bin_PROGRAMS = hello")
    script = '#!/bin/sh\n./hello && [ "$(echo 1+1 | bc)" = 2 ]\n'
    checkout.write(SOURCES | AUTOTOOLS | {"Makefile.am": makefile, "sum.sh": script})
    (checkout.path / "sum.sh").chmod(0o755)
    checkout.run("init")
    checkout.replace("matrix.yaml", "axes:", "# mine\naxes:")
    outcome = checkout.json("init", "--try")
    assert [each["change"] for each in outcome.json["changes"]] == [
        "set project.in-source to true",
        "added program(bc) to settings.packages",
    ]
    assert outcome.result("unit")["tests"]["passed"] == 1
    assert "# mine\naxes:" in checkout.read("matrix.yaml")


@pytest.mark.slow
def test_try_adds_an_optional_dependency_that_a_failing_test_names(checkout):
    optional = """
found = dependency('jansson', required: false).found().to_string()
dependency('libzstd', required: false)
test('reads', find_program('sh'), args: ['-c', found + ' || ! echo "error: no jansson reader"'])
"""
    checkout.hello("jobs: [unit]\n", "meson")
    checkout.write({"meson.build": checkout.read("meson.build") + optional})
    changes = checkout.json("init", "--try").json["changes"]
    assert [each["change"] for each in changes] == [
        "added pkgconfig(jansson) to settings.packages",
        "added pkgconfig(libzstd) to settings.packages",  # once it is green, as that was left off
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ('message(FATAL_ERROR "No luck. Try -DBUILD_TESTING=OFF or -DWERROR=OFF")', "CMake Error"),
        ("add_test(NAME broken COMMAND false)", "Failed"),
    ],
)
def test_try_leaves_a_real_fault_red_and_the_file_as_it_was(checkout, fault, line):
    checkout.hello(system="cmake").matrix("jobs: {unit: }  # mine\n")
    checkout.write({"CMakeLists.txt": f"{checkout.read('CMakeLists.txt')}{fault}\n"})
    outcome = checkout.run("init", "--try", status=1)
    assert checkout.read("matrix.yaml") == "jobs: {unit: }  # mine\n"
    assert line in outcome.out
    assert "Nothing is left to try" in outcome.out
    assert "Trying: added -D" not in outcome.out


@pytest.mark.slow
def test_try_does_not_take_the_build_system_that_lacks_the_failing_test(checkout):
    checkout.hello("project: {system: cmake}\njobs: [unit]\n", "cmake").write(PROJECTS["meson"])
    checkout.write({"CMakeLists.txt": checkout.read("CMakeLists.txt") + "add_test(a false)"})
    assert checkout.json("init", "--try", status=1).json["changes"] == []


@pytest.mark.slow
@pytest.mark.parametrize("system", ["make", "meson", "autotools"])
def test_a_top_build_file_in_a_subfolder(checkout, system):
    checkout.write({f"s rc/{name}" if system == "make" else f"src/{name}": text for name, text in (SOURCES | PROJECTS[system]).items()})  # fmt: skip
    folder = "s rc" if system == "make" else "src"
    checkout.write(
        {f"{folder}/include/value.h": '#include "../../top.h"', "top.h": "#define VALUE 7"}
    )
    checkout.matrix(f"project: {{subfolder: {folder}}}\naxes: {{compiler: gcc}}\njobs: [unit]")
    checkout.run("unit")
    assert checkout.installed_output() == "c 7"


@pytest.mark.parametrize(
    ("defaults", "rule"),
    [
        ("INSTALL_DIR ?= install -d\nSOURCE_DIR ?= .", "$(INSTALL_DIR) $(PREFIX)/bin; cp $(SOURCE_DIR)/hello $(PREFIX)/bin"),
        ("INSTALL_DIR ?= /usr/local", "install -D hello $(INSTALL_DIR)/bin/hello"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_a_makefiles_own_variables_are_its_own_and_scripts_keep_ours(checkout, defaults, rule):
    checkout.hello("axes: {compiler: gcc}\njobs: {use: {run: $INSTALL_DIR/bin/hello}}")
    checkout.write({"install.mk": f"{defaults}\ninstall:\n\t{rule}\n"})
    checkout.replace("Makefile", "install -D hello $(PREFIX)/bin/hello", "$(MAKE) -f install.mk")
    checkout.run("run", "use")


@pytest.mark.slow
def test_a_cuda_project_gets_its_preset_and_a_job_for_the_gpu(checkout):
    checkout.write({
        "CMakePresets.json": '{"version": 3, "configurePresets": [{"name": "ci", "cacheVariables": {"SITE": "1"}}]}',
        "CMakeLists.txt": (
            "cmake_minimum_required(VERSION 3.24)\nproject(a CUDA)\nif(NOT SITE)\nmessage(FATAL_ERROR No)\nendif()\n"
            "add_executable(a a.cu)\nenable_testing()\nadd_test(NAME plain COMMAND a)\nadd_test(NAME copy COMMAND a gpu)\n"
        ),
        "a.cu": "#include <cstdio>\nint main(int n, char **) { return n > 1 && puts(cudaGetErrorString(cudaFree(0))); }\n",
    })  # fmt: skip
    done = checkout.json("init", "--try")
    assert [case["name"] for case in done.result("unit")["cases"]] == ["plain"]
    assert "asks for GPUs" in checkout.json("run", "gpu", status=3).result("gpu")["reason"]


@pytest.mark.slow
def test_try_leaves_off_a_kernel_module_and_says_so(checkout):
    checkout.hello("jobs: [unit]\n")
    driver = "all: driver hello\ndriver:\n\t$(MAKE) -C /lib/modules/$$(uname -r)/build modules\n"
    checkout.write({"Makefile": driver + checkout.read("Makefile")}).run("init", "--try")
    assert "--old-file=driver # leaves off a kernel module" in checkout.read("matrix.yaml")
