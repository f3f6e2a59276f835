import pkgutil
import subprocess
import sys

import pytest

from pipelines.github.context import template_variables
from pipelines.matrix.paths import matches
from pipelines.project.project import open_project
from pipelines.tasks.definitions import GROUPS
from tests.support import ROOT


@pytest.fixture
def project(checkout):
    # No test here may reach an engine, so the one that is configured does not exist.
    checkout.env["DOCKER_HOST"] = f"unix://{checkout.env['PIPELINES_CACHE']}/none.sock"
    return checkout.hello("axes: {compiler: [gcc, clang-18]}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build --only", "needs a value"),
        ("build --only --matrix", "needs a value"),
        ("build --only gcc --only", "needs a value"),
        ("build -- --matrix", "would be ignored"),
        ("build --dry", "no dry run"),
        ("-R build", "no dry run"),
        ("build --parallel two", "takes a number"),
        ("build --shard 3/2", "I counts from 1"),
        ("build --shard 3/3", "leaves no run"),
        ("build --engine podmann", "unknown engine"),
        ("build --matirx", 'Did you mean "--matrix"'),
        ("build -m", "no flag"),
        ("biuld", 'Did you mean "build"'),
        ("unit", 'no job "unit"'),
        ("run", "run needs JOB"),
        ("build --file nowhere.yaml", "cannot read"),
    ],
)
def test_usage_errors_exit_2_and_run_nothing(project, words, message):
    assert message in project.run(*words.split(), status=2).err
    assert {path.name for path in project.path.glob(".pipelines/*")} <= {".gitignore", "_debug.log"}


def test_help_is_not_taken_for_the_job(project):
    assert "--fail-fast" in project.run("run", "--help").out


def test_plain_invoke_works_from_one_import_and_from_a_folder_below(project):
    project.write({"tasks.py": "from pipelines.tasks import namespace\n"})
    project.program = [sys.executable, "-m", "invoke"]
    project.path /= "include"
    assert [cell["id"] for cell in project.json("matrix").json["cells"]] == ["gcc", "clang-18"]
    assert "needs a value" in project.run("matrix", "--only", status=2).err


def test_json_is_one_object_also_for_bad_input(project):
    assert project.json("plan").json["runs"][1] == {
        "job": "build",
        "cell": "clang-18",
        "variant": None,
    }
    project.matrix("axis: 1")
    assert "matrix.yaml:1:1" in project.json("plan", status=2).json["error"]


def test_an_engine_that_is_configured_but_silent_is_an_error_not_a_fall_back(project):
    results = project.json("build", "--matrix", status=3).results
    assert [each["status"] for each in results] == ["error", "error"]
    assert "does not answer" in results[0]["reason"]
    missing = {"DOCKER_HOST": None, "DOCKER_CONTEXT": "no-such-context"}
    assert "no-such-context" in project.json("build", status=3, env=missing).result()["reason"]


def test_explain_shows_where_each_setting_came_from(checkout):
    def explain(cell):
        return checkout.run("matrix", "--explain", cell, "--file", ROOT / "matrix.yaml").out

    shown = explain("debian-13_gcc_c_cuda-12.6")
    assert "override {cuda: !none}" in shown
    assert "--enable-werror --with-cuda=/usr/local/cuda-12.6" in shown
    assert "the catalogue has no clang-18 for debian-12" in explain(
        "debian-12_clang-18_c_cuda-none"
    )


def test_since_counts_uncommitted_changes_and_both_names_of_a_rename(project):
    project.matrix("paths-ignore: ['**.md', '*.yaml']").write({"a.md": "a"}).commit()

    def planned(ref="HEAD"):
        return project.json("plan", "--since", ref).json

    project.write({"a.md": "b", "new.md": ""})
    assert planned()["runs"] == []
    assert "Nothing to run" in project.run("ci", "--since", "HEAD").out
    assert "unknown" in planned("no-such-ref")["why"]["build"]
    project.git("mv", "main.c", "main.md")
    assert planned()["why"] == {"build": "runs: main.c changed"}
    project.commit()
    project.replace("matrix.yaml", "**.md", "**.m[d]")
    assert "matrix.yaml changed" in planned()["why"]["build"]


@pytest.mark.parametrize(
    ("filters", "runs"),
    [
        ("paths: ['vendor/codec/src/*.c']", True),
        ("paths: ['**.c']", True),
        ("paths: ['**.c', '!vendor/**']", False),
        ("paths: ['*.c', 'vendor/other/**']", False),
        ("paths: ['**.c']\npaths-ignore: ['vendor/codec/docs/**']", True),
        ("paths-ignore: ['vendor/**']", False),
    ],
)
def test_a_filter_under_a_submodule_sees_it_move(project, filters, runs):
    project.matrix(filters).commit()
    for commit in ("1" * 40, "2" * 40):  # it is not checked out, as in a workflow's plan job
        (project.path / "vendor/codec").mkdir(parents=True, exist_ok=True)
        project.git("update-index", "--add", "--cacheinfo", f"160000,{commit},vendor/codec")
        project.git("commit", "-qm", "move it")
    assert bool(project.json("plan", "--since", "HEAD^").json["runs"]) is runs
    project.write({"matrix.yaml": project.read("matrix.yaml") + "\ngithub: {install: ./toolkit}"})
    variables = template_variables(open_project(project.path), "", project.path / "lock")
    assert matches(variables["paths"], "vendor/codec") is runs


def test_since_runs_everything_in_a_shallow_clone(project, tmp_path):
    project.commit()
    project.git("clone", "-q", "--depth=1", project.path.as_uri(), tmp_path / "shallow")
    project.path = tmp_path / "shallow"
    assert (
        project.json("plan", "--since", "HEAD").json["why"]["build"] == "runs: the clone is shallow"
    )


def test_our_noxfile_registers_each_job_and_cell():
    listed = subprocess.check_output([sys.executable, "-m", "nox", "--list"], cwd=ROOT, text=True)
    assert "matrix-smoke(debian-13_clang-18_cxx_cuda-13.0)" in listed
    assert listed.count("matrix-build(") == 25
    assert "* lint" in listed


def test_each_tasks_body_takes_that_task():
    for task in (task for group in GROUPS.values() for task in group):
        body = pkgutil.resolve_name(f"pipelines.tasks.{task.body}")
        (taken,) = (kind for name, kind in body.__annotations__.items() if name != "return")
        assert issubclass(task, taken)
