import os
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.support import ROOT, require_program

slow = pytest.mark.slow


@pytest.mark.parametrize("system", ["make", "autotools", "cmake", "meson"])
def test_each_build_system_builds_c_as_c_and_as_cxx_with_the_cells_flags(checkout, system):
    checkout.hello(
        """
        axes: {language: [c, c++]}
        settings: {cflags: ['-DTEXT="a $(b) é"', -std=c11], ldflags: -lm}
        jobs: {unit: }
        """,
        system,
    )
    checkout.replace("main.c", "return 0", "puts(TEXT); return 0")
    outcome = checkout.json("unit", "--matrix")
    assert checkout.installed_output("c") == "c 1\na $(b) é"
    assert checkout.installed_output("cxx") == "c++ 1\na $(b) é"
    counted = None if system == "make" else {"passed": 1, "failed": 0, "skipped": 0}
    assert outcome.result("unit", "cxx")["tests"] == counted
    assert (checkout.path / ".pipelines/c/install/bin/hello").stat().st_uid == os.getuid()
    assert (checkout.path / ".pipelines/c/config.log").exists() == (system == "autotools")


@pytest.mark.slow
def test_a_failure_shows_its_first_error_and_commands_that_work(checkout):
    checkout.hello("axes: {compiler: [gcc, clang-18], language: [c, c++]}")
    checkout.replace(
        "main.c", "return 0", "int *p = (void *)&main == 0 ? 0 : (void *)stdout; return !p"
    )
    shown = checkout.run("build", "--matrix", status=1).out
    assert "FAILED build in 2 of 4 cells: every cell with language=c++, and no other" in shown
    assert "\n  main.c:10:" in shown
    assert "log    .pipelines/gcc_cxx/build.log" in shown
    assert "rerun  pipelines build --only gcc_cxx\n  shell  pipelines shell gcc_cxx" in shown
    inside = checkout.run("shell", "gcc_cxx", stdin="pwd; make CC=$CC; exit 7", status=7)
    assert "/pipelines/build" in inside.out
    assert "main.c:10:" in inside.err


@pytest.mark.parametrize(
    ("matrix", "old", "new", "check", "words"),
    [
        ("axes: {compiler: clang-18}\nsettings: {packages: gcc}", "$(CC)", "gcc", "compiler", "compiled build/main.o"),
        ("axes: {compiler: {clang-18: {cc: gcc, cxx: g++}}}\nsettings: {packages: gcc}", "", "", "compiler", "but gcc is gcc 14"),
        ("axes: {compiler: clang-18}\nsettings: {packages: gcc}", "$(CC) -o $@ $^", "gcc -s -o $@ -Iinclude main.c", "compiler", "compiled main.c"),
        ("axes: {language: c++}\nsettings: {}", "$(CC)", "gcc", "language", "so as C"),
        ("axes: {language: c}\nsettings: {}", "$(CC) -std=c11 -Wstrict-prototypes", "$(CXX)", "language", "compiled as C++"),
        ("settings: {cflags: -O1}", "$(CC)", "gcc", "flags", "without the cell's flags"),
        ("settings: {steps: {compile: 'true', install: 'true'}}", "", "", "objects", "made no object"),
        ("settings: {configure: EXTAR=1}", "", "", "options", "did not recognise EXTAR=1"),
        ("axes: {distro: debian-13}\nsettings: {setup: sed -i s/13/12/ /etc/os-release}", "", "", "distro", "the image is debian 12"),
        ("axes: {cuda: 13.0}\nsettings: {cuda-home: /c, setup: 'mkdir -p /c/include; echo \"#define CUDA_VERSION 12060\" >/c/include/cuda.h'}", "", "", "cuda", "is CUDA 12.6"),
    ],
    ids=lambda value: value if value.isalpha() else "",
)  # fmt: skip
def test_a_cell_that_is_not_what_it_claims_fails_unless_the_check_is_off(
    checkout, matrix, old, new, check, words
):
    checkout.hello(matrix).replace("Makefile", old, new)
    assert words in checkout.json("build", status=1).result()["reason"]
    checkout.matrix(f"{matrix}\noverrides: [{{when: {{}}, checks: {{{check}: false}}}}]")
    checkout.run("build")


@pytest.mark.parametrize(
    ("system", "known", "unknown"),
    [
        ("autotools", "--enable-extra", "--with-tracing"),
        ("cmake", "-DEXTRA=ON", "-DTRACING=ON"),
        pytest.param("meson", "-Dwerror=false", "-Dtracing=true", marks=slow),
    ],
)
def test_an_option_that_the_build_system_ignores_fails_the_cell(checkout, system, known, unknown):
    checkout.hello(f"settings: {{configure: [{known}, {unknown}]}}", system)
    for _ in range(2):  # the second build starts from the kept tree
        cause = checkout.json("build", status=1).result()["cause"]
        assert cause["category"] == "configure"
        assert "tracing" in cause["line"].lower()
        assert "extra" not in cause["line"].lower()


@pytest.mark.slow
def test_link_time_optimisation_and_builds_without_objects_are_still_judged(checkout):
    checkout.hello("""
        axes:
          compiler: [gcc, clang-18]
          language: [c++]
          how:
            lto: {cflags: -flto}
            direct: {steps: {compile: "$CC -Iinclude main.c -o hello", install: "true"}}
            bypass: {packages: gcc, steps: {compile: "gcc -Iinclude main.c -o hello", install: "true"}}
    """)
    results = checkout.json("build", "--matrix", status=1).results
    assert [each["status"] for each in results] == ["passed", "passed", "failed"] * 2


@pytest.mark.slow
def test_setup_packages_environment_and_git_reach_the_build(checkout):
    checkout.hello("""
        project: {git: true}
        axes: {mode: ["it's $(x) é"]}
        settings:
          setup-files: [ci/*.txt]
          setup: ["mkdir /opt/x && cp ci/a.txt /opt/x", "$CC --version >/opt/x/cc; echo {{ mode }} >/opt/x/mode"]
          env: {NOTE: "$HOME `a`"}
          env-prepend: {PATH: /opt/x}
          steps:
            install: cat /opt/x/* >$INSTALL_DIR/seen; echo "$NOTE ${PATH%%:*} $(git describe --tags)" >>$INSTALL_DIR/seen
    """).write({"ci/a.txt": "from a file\n"}).commit()
    checkout.git("tag", "v1")
    checkout.run("build")
    seen = checkout.read(".pipelines/default/install/seen")
    assert seen.startswith("from a file\ngcc-14")
    assert seen.endswith("it's $(x) é\n$HOME `a` /opt/x v1\n")
    assert checkout.git("status", "--porcelain") == ""
    checkout.git("tag", "-a", "v2", "-m", "x")
    checkout.run("build")
    assert checkout.read(".pipelines/default/install/seen").endswith(" v2\n")


def test_the_host_engine_builds_what_it_can_and_skips_the_rest(checkout):
    require_program("g++")
    checkout.hello("""
        axes:
          compiler: {gcc: , absent: {cc: no-such-cc, cxx: no-such-cxx}}
          language: [c++]
          cuda: [none, 11.8]
        jobs: {unit: , again: {run: "rm -r $SOURCE_DIR/*; ./hello", expect: c++ 1}}
    """)
    checkout.env["DOCKER_HOST"] = f"unix://{checkout.env['PIPELINES_CACHE']}/none.sock"
    outcome = checkout.json("ci", "--matrix", "--engine", "host", status=3)
    assert {r["cell"] for r in outcome.results if r["status"] == "passed"} == {"gcc_cxx_cuda-none"}
    assert [r["status"] for r in outcome.results].count("skipped") == 9
    assert "CUDA 11.8" in outcome.result(cell="gcc_cxx_cuda-11.8")["reason"]
    assert checkout.installed_output("gcc_cxx_cuda-none") == "c++ 1"
    assert not checkout.json("build", "--engine", "host").result()["cached"]


@pytest.mark.slow
def test_nvcc_from_the_wheels_compiles_a_real_kernel(checkout):
    checkout.matrix(
        "axes: {cuda: 13.0}\nsettings: {nvcc: true, cuda-packages: [cccl, nvtx], cflags: -O1, cudaflags: -DSTEP=2}"
    )
    checkout.write(
        {
            "kernel.cu": "#include <cstdio>\n#include <cuda_fp16.h>\n#include <nvtx3/nvToolsExt.h>\n"
            "__global__ void add(int *x) { *x += STEP; }\n"
            'int main() { int v; cudaRuntimeGetVersion(&v); printf("%d\\n", v); }\n',
            "Makefile": "all:\n\tnvcc -c kernel.cu\n\tnvcc kernel.o -o $(PREFIX)/hello\n\t$(PREFIX)/hello\n",
        }
    )
    checkout.run("build")
    assert "\n13000\n" in checkout.log("cuda-13.0")


@pytest.fixture(scope="session")
def installed(shared):
    """A clean environment outside the checkout, with the wheel in it and installed from it."""
    venv = shared / "installed"
    with FileLock(shared / "installed.lock"):
        if not (venv / "bin/pipelines").exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([venv / "bin/pip", "wheel", "-q", "--no-deps", "-w", venv, ROOT], check=True)  # fmt: skip
            subprocess.run([venv / "bin/pip", "install", "-q", *venv.glob("*.whl")], check=True)
    return venv


@slow
@pytest.mark.parametrize("name", ["libyaml", "json-c", "fribidi"])
def test_outside_projects_go_from_init_to_a_release(checkout, debian, installed, name):
    checkout.program = [installed / "bin/pipelines"]
    shutil.copytree(debian(name, source=True), checkout.path, dirs_exist_ok=True, symlinks=True)
    shutil.rmtree(checkout.path / ".github", ignore_errors=True)  # their cells would be Ubuntu's
    checkout.commit()
    checkout.run("init")
    if name == "json-c":  # this version has a warning of clang 18's, and init turns none off
        checkout.replace("matrix.yaml", "user:", "configure: [-DDISABLE_WERROR=ON]\n  user:")
    (wheel,) = installed.glob("*.whl")
    assert f"install: ci/{wheel.name}" in checkout.run("workflows", status=2).err
    checkout.replace("matrix.yaml", "# install:", "install:")
    assert "only the example" in checkout.run("workflows", status=2).err
    checkout.replace("matrix.yaml", "git+URL@COMMIT", f"ci/{wheel.name}")
    checkout.run("workflows")
    checkout.commit("feat: CI")
    # Those of Debian 12.
    versions = {"libyaml": "0.2.5", "json-c": "0.16", "fribidi": "1.0.8"}
    assert checkout.json("release", "--dry-run").json["version"] == versions[name]
    outcome = checkout.json("ci", "--matrix")
    for cell in ("gcc", "clang-18"):
        assert list((checkout.path / ".pipelines" / cell / "install/lib").glob("*.so"))
        assert outcome.result("unit", cell)["tests"]["passed"] >= 2


def test_what_a_build_in_the_checkout_left_is_not_taken_for_up_to_date(checkout):
    checkout.hello()
    subprocess.run([require_program("make")], cwd=checkout.path, check=True)
    checkout.write({"main.c": "broken"})
    assert checkout.json("build", status=1).result()["cause"]["category"] == "compile"


@pytest.mark.slow
def test_cmake_finds_the_cells_cuda_without_nvcc(checkout):
    checkout.hello("axes: {cuda: 12.6}", "cmake")
    use = "find_package(CUDAToolkit 12.6 REQUIRED)\ntarget_link_libraries(hello CUDA::cudart)\n"
    checkout.write({"CMakeLists.txt": checkout.read("CMakeLists.txt") + use})
    checkout.write(
        {"main.c": "#include <cuda_runtime.h>\nint main() { return cudaGetLastError(); }"}
    )
    checkout.run("build")


@pytest.mark.slow
def test_a_broken_credential_helper_does_not_stop_an_image_build(checkout, tmp_path):
    (tmp_path / "config.json").write_text('{"credsStore": "no-such-helper"}')
    checkout.hello(f"settings: {{setup: true {tmp_path}}}")
    checkout.run("build", env={"DOCKER_CONFIG": str(tmp_path)})
