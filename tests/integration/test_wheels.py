"""Wheel jobs, from `init --try` to a release."""

import json
import sys
import zipfile

import pytest

from tests.wheel_projects import PROJECTS

JOB = 'jobs: {wheel: {wheel: true, run: pytest "$SOURCE_DIR/tests", %s}}\n'


def wheels_in(folder):
    return sorted(path.name for path in folder.glob("*.whl"))


def test_a_wheel_is_built_tested_and_cached_until_a_source_changes(checkout):
    checkout.write(PROJECTS["setuptools"]).matrix(JOB % "wheel-name: demo-cu13")
    result = checkout.json("run", "wheel").result("wheel")
    assert (result["tests"]["passed"], result["compiles"]["misses"] + result["compiles"]["hits"]) == (1, 2)  # fmt: skip
    artifacts = checkout.path / ".pipelines/default/wheel.artifacts"
    (name,) = wheels_in(artifacts)
    assert name.startswith("demo_cu13-0.1.0-cp313-cp313-manylinux")
    assert checkout.json("run", "wheel").result("wheel")["cached"]
    assert wheels_in(artifacts) == [name]

    checkout.replace("answer.c", "42", "41")
    failed = checkout.json("run", "wheel", status=1).result("wheel")
    assert [case["status"] for case in failed["cases"]] == ["failed"]
    assert wheels_in(artifacts) == []


@pytest.mark.slow
def test_a_module_that_the_wheel_lacks_is_not_found_among_the_sources(checkout):
    checkout.write(PROJECTS["meson-python"]).matrix(JOB % "")
    checkout.write({"demo/extra.py": "", "tests/test_extra.py": "import demo.extra\n"})
    checkout.run("run", "wheel", status=1)
    assert "No module named 'demo.extra'" in checkout.log("default", "wheel")


@pytest.mark.slow
def test_tests_may_import_from_the_sources_and_the_wheel_may_not(checkout):
    checkout.write(PROJECTS["meson-python"]).matrix(JOB % "")
    checkout.write({"helper.py": "", "tests/__init__.py": "", "tests/test_a.py": "import helper\n"})
    checkout.run("run", "wheel")
    checkout.write({"demo/__init__.py": "import helper\n" + checkout.read("demo/__init__.py")})
    checkout.run("run", "wheel", status=1)
    assert "demo imports helper, which the wheel lacks" in checkout.log("default", "wheel")


@pytest.mark.slow
def test_a_wheel_that_another_compiler_made_is_not_green(checkout):
    checkout.write(PROJECTS["setuptools"]).matrix("axes: {compiler: [clang-18]}\nsettings: {packages: [gcc]}\n" + JOB % "")  # fmt: skip
    checkout.replace("setup.py", "setup(", "import os\nos.environ['CC'] = 'gcc'\nsetup(")
    assert "but gcc" in checkout.json("run", "wheel", status=1).result("wheel")["reason"]


@pytest.mark.slow
def test_a_wheel_is_not_green_if_its_build_did_not_follow_an_option(checkout):
    def run_with(option, status):
        checkout.matrix(f"settings: {{configure: [{option}]}}\n" + JOB % "")
        return checkout.json("run", "wheel", status=status).result("wheel")

    checkout.write(PROJECTS["scikit-build-core"])
    checkout.replace("CMakeLists.txt", "install(", 'option(FAST "" OFF)\noption(SAFE "" OFF)\nset(SAFE OFF)\ninstall(')  # fmt: skip
    assert not run_with("-DFAST=ON", 0).get("left_out")
    assert "cmake did not recognise -DFSAT=ON" in run_with("-DFSAT=ON", 1)["reason"]
    assert 'overrides -DSAFE=ON with "OFF"' in run_with("-Ccmake.define.SAFE=ON", 1)["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cuda", "meson-python"])
def test_init_leads_to_a_release_of_wheels_and_an_sdist(checkout, name):
    checkout.write(PROJECTS[name]).commit("feat: start")
    checkout.git("tag", "v0.1.0")
    tried = checkout.json("init", "--try")
    assert (tried.json["system"], tried.result("wheel")["tests"]["passed"]) == ("python", 1)
    checkout.replace("matrix.yaml", "[gcc, clang-18]", "[gcc]")
    if name == "cuda":
        checkout.replace("matrix.yaml", "[13.0, 12.9]", "[13.0]")
        checkout.replace("matrix.yaml", "[debian-13, debian-12]", "[debian-13]")
    checkout.commit("feat: build with a matrix")
    checkout.run("release")

    dist = checkout.path / "dist"
    wheels = wheels_in(dist)
    assert [wheel.split("-")[1:3] for wheel in wheels] == [["0.2.0", "cp312"], ["0.2.0", "cp313"]]
    assert json.loads(checkout.read("dist/manifest.json"))["python"] == [
        *wheels,
        "demo-0.2.0.tar.gz",
    ]
    with zipfile.ZipFile(dist / wheels[0]) as wheel:
        assert [path for path in wheel.namelist() if "cudart" in path] == []
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--python-version=3.12",
    ]
    checkout.program = [*pip, "--target", checkout.path.parent / "target"]
    checkout.run(dist / wheels[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        ("axes: {compiler: [gcc, clang-18]}\nrelease: {jobs: [wheel], version-file: pyproject.toml}", "both make demo-0.2.0-cp313"),
        ("release: {jobs: [wheel]}", "is not of version 0.2.0"),
    ],
    ids=["twins", "old version"],
)  # fmt: skip
def test_wrong_wheels_stop_a_release_before_it_is_tagged(checkout, matrix, words):
    checkout.write(PROJECTS["setuptools"]).matrix(JOB % "" + matrix).commit("feat: start")
    assert words in checkout.run("release", "--version", "0.2.0", status=2).err
    assert checkout.git("tag") == ""


@pytest.mark.slow
def test_a_wheel_with_nothing_to_import_is_not_green(checkout):
    checkout.write(PROJECTS["meson-python"]).matrix("jobs: {wheel: {wheel: true}}")
    checkout.write({"meson.build": "project('demo', 'c', version: '0.1.0')\nexecutable('a', 'a.c', install: true)\n", "a.c": "int main(void) {}\n"})  # fmt: skip
    checkout.run("run", "wheel", status=1)
    assert "no module to import" in checkout.log("default", "wheel")


@pytest.mark.slow
def test_before_finds_the_wheel_installed(checkout):
    checkout.write(PROJECTS["setuptools"]).matrix(JOB % "before: python -c 'import demo'")
    checkout.run("run", "wheel")
