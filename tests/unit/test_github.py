import contextlib
import json
import re
import subprocess
import tomllib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipelines.config.model import GitHub
from pipelines.github.context import push_filter
from pipelines.github.installing import locked_requirements
from pipelines.github.runners import Runners
from pipelines.matrix.choice import Choice
from pipelines.matrix.paths import PathFilter, matches
from pipelines.matrix.plan import make_plan
from tests.fake_github import FakeGitHub
from tests.support import ROOT, matrix_of

CI = ".github/workflows/pipelines-ci.yml"
GITHUB = "github: {install: ./toolkit}\n"

patterns = st.lists(
    st.sampled_from(["**", "a/**", "**.md", "!a/**", "!**.md", "b"]), min_size=1, max_size=3
).map(tuple)


@given(
    st.lists(
        st.builds(PathFilter, st.none() | patterns, st.none() | patterns), min_size=1, max_size=3
    )
)
def test_the_push_filter_never_selects_less_than_the_jobs_do(filters):
    native = push_filter(filters, ["a/matrix.yaml"]) or ["**"]
    assert matches(native, "a/matrix.yaml")
    for path in ("a/x", "a/x.md", "x.md", "b", "c"):
        assert matches(native, path) or not any(each.selects(path) for each in filters)


def test_this_repositorys_workflows_are_its_own_output(checkout):
    checkout.run("workflows", "--check", "--file", ROOT / "matrix.yaml")


def test_check_removal_and_files_that_are_not_ours(checkout):
    checkout.hello(GITHUB + "release: {}").write({".github/workflows/mine.yml": "on: push"}).run(
        "workflows"
    )
    checkout.run("workflows", "--check")
    checkout.matrix("github: {install: ./toolkit, schedule: 1 2 * * *}")
    assert '+    - cron: "1 2 * * *"' in checkout.run("workflows", "--check", status=1).out
    assert "Removed .github/workflows/pipelines-release.yml" in checkout.run("workflows").out
    assert checkout.read(".github/workflows/mine.yml") == "on: push"
    checkout.write({CI: "mine"}).run("workflows", status=2)
    assert checkout.read(CI) == "mine"


def test_pins_and_template_blocks_can_be_overridden(checkout):
    checkout.hello(f"github: {{install: ./toolkit, pins: {{actions/checkout: {'a' * 40} v9}}}}")
    template = (
        '{% extends "toolkit/ci.yml.j2" %}\n{% block before_run %}\n      - run: df\n{% endblock %}'
    )
    checkout.write({".github/pipelines/ci.yml.j2": template}).run("workflows")
    steps = yaml.safe_load(checkout.read(CI))["jobs"]["run"]["steps"]
    assert steps[0]["uses"] == f"actions/checkout@{'a' * 40}"
    assert {"run": "df"} in steps
    checkout.replace("matrix.yaml", "a" * 40, "main")
    assert "a tag can be moved" in checkout.run("workflows", status=2).err


def test_the_workflow_installs_the_toolkit_from_where_the_user_did(checkout):
    assert "install: ci/" in checkout.hello().run("workflows", status=2).err
    record = {"url": "https://me:secret@example.org/a.git", "vcs_info": {"commit_id": "c" * 40}}
    info = "site/native_plugin_pipelines-1.dist-info"
    checkout.write(
        {
            f"{info}/direct_url.json": json.dumps(record),
            f"{info}/METADATA": "Name: native-plugin-pipelines",
        }
    )
    checkout.finish(checkout.start("workflows", env={"PYTHONPATH": f"site:{ROOT}"}))
    assert f"pip install git+https://example.org/a.git@{'c' * 40}\n" in checkout.read(CI)


def test_2000_cells_fit_githubs_limits_and_shards_share_a_compiler():
    matrix = matrix_of(
        f"axes: {{n: {list(range(1000))}, compiler: [gcc, clang-18]}}\njobs: {{unit: }}"
    )
    runs = make_plan(matrix, Choice(matrix=True)).runs
    shards = Runners(GitHub(max_jobs=256)).pack(runs)
    assert len(shards) == 256
    assert sorted(str(run) for shard in shards for run in shard.runs) == sorted(map(str, runs))
    assert all(len({run.cell.value("compiler") for run in shard.runs}) == 1 for shard in shards)
    assert len(json.dumps([shard.matrix_entry(1, 256) for shard in shards])) < 100_000


@pytest.mark.parametrize(
    ("head", "runners", "left_out"), [("o/r", 2, []), ("fork/r", 1, ["gpu", "after"])]
)
def test_a_fork_gets_no_self_hosted_runner(checkout, head, runners, left_out):
    base = checkout.hello(
        "jobs: {gpu: {run: x, runs-on: [self-hosted, gpu]}, after: {run: x, needs: gpu}}"
    ).commit()
    ends = {
        "head": {"repo": {"full_name": head}},
        "base": {"repo": {"full_name": "o/r"}, "sha": base},
    }
    checkout.write({"event.json": json.dumps({"pull_request": ends})})
    env = {
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": "event.json",
        "GITHUB_OUTPUT": "out",
    }
    plan = checkout.json("plan", "--github", env=env).json
    assert [run["job"] for run in plan["left_out"]] == left_out
    shards = json.loads(checkout.read("out").splitlines()[0].removeprefix("shards="))
    assert [shard["runs-on"] for shard in shards] == [["ubuntu-24.04"], ["self-hosted", "gpu"]][
        :runners
    ]
    assert plan["shards"] == [[0], [0, 1, 2]][:runners]


def test_diff_tells_a_reviewer_what_an_edit_does(checkout):
    axes = "axes: {compiler: [gcc, clang-18], cuda: [none, %s]}\n"
    checkout.matrix(axes % "12.6").commit()
    checkout.matrix(axes % "12.6, 13.0" + "exclude: {when: {compiler: gcc, cuda: '!none'}}")
    assert checkout.run("matrix", "--diff", "HEAD").out.splitlines() == [
        'Tier "all": 1 added, 1 removed, 0 changed',
        "  + clang-18_cuda-13.0",
        "  - gcc_cuda-12.6",
        "  no longer covered: compiler=gcc with cuda=12.6",
    ]
    checkout.commit()
    checkout.write({"matrix.yaml": checkout.read("matrix.yaml") + "\ntiers: {renamed: }\n"})
    assert "no longer covered" not in checkout.run("matrix", "--diff", "HEAD").out


def test_the_diff_says_what_changed_and_dropped_cells_are_summed_up(checkout):
    axes = "axes: {compiler: [gcc, clang-18], cuda: [12.6, 12.8, 13.0]}\n"
    axes += "exclude: {when: {compiler: gcc}, reason: not yet}\n"
    checkout.matrix(axes + "settings: {cflags: -O2 -g, timeout: 1h}").commit()
    checkout.matrix(axes + "settings: {cflags: -O3 -g, user: me, timeout: 5m}")
    assert checkout.run("matrix", "--diff", "HEAD").out.splitlines()[3:] == [
        "  ~ clang-18_cuda-13.0",
        "      timeout: 60m -> 5m",
        "      cflags: lost -O2, gained -O3",
        "      user: unset -> me",
    ]
    assert "Dropped 3 cells: not yet\n  gcc_cuda-12.6, gcc_cuda-12.8 and 1 more\n" in checkout.run("matrix").out  # fmt: skip


def steps_of(checkout, workflow, job):
    checkout.hello("release: {}\ngithub: {install: ./toolkit}").run("workflows")
    return yaml.safe_load(checkout.read(f".github/workflows/pipelines-{workflow}.yml"))["jobs"][job]["steps"]  # fmt: skip


@pytest.mark.parametrize(("started_on", "said"), [("abc", "here=true\n"), ("main", "")])
def test_only_a_run_on_the_released_commit_attests(checkout, started_on, said):
    steps = steps_of(checkout, "release", "publish")
    (check,) = (step for step in steps if step.get("id") == "released")
    checkout.write({"dist/manifest.json": json.dumps({"commit": "abc"}, indent=1), "said": ""})
    env = {"RUNNER_TEMP": ".", "GITHUB_SHA": started_on, "GITHUB_OUTPUT": "said"}
    subprocess.run(["bash", "-ec", check["run"]], cwd=checkout.path, env=env, check=True)
    assert checkout.read("said") == said
    assert steps[steps.index(check) + 1]["if"].startswith("steps.released.outputs.here &&")


def test_a_siblings_cache_is_asked_for_only_after_a_miss_of_the_shards_own(checkout):
    restores = [s for s in steps_of(checkout, "ci", "run") if "cache/restore" in s.get("uses", "")]
    assert restores
    for own, similar in zip(restores[::2], restores[1::2], strict=True):
        assert "similar" not in own["with"]["restore-keys"]
        assert f"!steps.{own['id']}.outputs.cache-matched-key" in similar["if"]


@pytest.mark.parametrize(
    ("branches", "pushing"),
    [
        ('[main, "release/**", "v[0-9]", 1.x]', ["main", "1.x"]),
        ('["**"]', None),
        ('[main, old, "!old"]', ["main"]),
    ],
)
def test_only_a_branch_that_is_named_in_full_pushes_images(checkout, branches, pushing):
    checkout.hello(f"github: {{install: ./toolkit, branches: {branches}}}").run("workflows")
    triggers = yaml.safe_load(checkout.read(".github/workflows/pipelines-images.yml"))[True]
    assert triggers.get("push", {}).get("branches") == pushing


@pytest.mark.parametrize(
    ("install", "toolkit"),
    [
        (f"git+https://example.org/a@{'c' * 40} s3fs", f"git+https://example.org/a@{'c' * 40}"),
        ("-r ci/more.txt --index-url https://example.org/simple -e .", "."),
        ("ci/toolkit.whl", "ci/toolkit.whl"),
        ("-r ci/hashes.txt", "--require-hashes -r ci/hashes.txt"),
    ],
)
def test_a_job_that_may_write_installs_only_what_is_pinned(checkout, install, toolkit):
    checkout.hello(f"release: {{}}\ngithub: {{install: '{install}'}}").run("workflows")
    writers = {}
    for path in (checkout.path / ".github/workflows").iterdir():
        for name, job in yaml.safe_load(path.read_text())["jobs"].items():
            if "write" in job.get("permissions", {}).values():
                script = "\n".join(step.get("run", "") for step in job["steps"])
                writers[path.stem, name] = re.findall("pip install (.*)", script)
    lock = "--require-hashes --only-binary=:all: -r .github/pipelines/requirements.lock"
    assert list(writers.values()) == [[lock, f"--no-deps --no-build-isolation {toolkit}"]] * 3
    assert "--hash=sha256:" in checkout.read(".github/pipelines/requirements.lock")


@pytest.mark.parametrize(
    "install",
    ["git+https://example.org/a@v1.0", "git+https://example.org/a", "https://example.org/a.whl", "a==1"],
)  # fmt: skip
def test_a_toolkit_that_can_move_is_refused_unless_no_job_may_write(checkout, install):
    checkout.hello(f"github: {{install: '{install}'}}")
    assert "install only what is pinned" in checkout.run("workflows", status=2).err
    checkout.replace("matrix.yaml", "}", ", registry: none, comment: false}")
    assert checkout.json("workflows").json["changed"] == [CI]


def test_the_workflows_dependencies_are_those_that_are_tested():
    locked = set(re.findall(r"^[\w-]+==\S+", locked_requirements(), re.M))
    assert locked <= set((ROOT / "requirements.lock").read_text().split())
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {pin.partition("==")[0] for pin in locked}
    assert {canonicalize_name(Requirement(each).name) for each in wanted} <= names


def test_each_step_that_fetches_dependencies_gets_the_token(checkout):
    dependencies = "settings: {dependencies: {a: {git: ../a, ref: main}}}\n"
    checkout.hello(GITHUB + dependencies + "release: {commit: false}").commit()
    checkout.run("workflows")
    commands = []
    for path in sorted(checkout.path.glob(".github/workflows/*.yml")):
        for job in yaml.safe_load(path.read_text())["jobs"].values():
            steps = [
                step for step in job["steps"] if "PIPELINES_CHECKOUT_TOKEN" in step.get("env", ())
            ]
            commands += [re.search(r"pipelines (\w+)", step["run"])[1] for step in steps]
    assert commands == ["plan", "ci", "images", "dist"]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (None, 'GitHub has no environment "the lab"'),
        ([{"type": "wait_timer", "wait_timer": 5}], "has no reviewers"),
        ([{"type": "required_reviewers", "reviewers": [{"type": "User"}]}], ""),
    ],
)
def test_the_plan_fails_if_an_environment_would_hold_nothing_back(checkout, tmp_path, rules, words):
    checkout.hello("jobs: {gpu: {run: x, environment: the lab}}").commit()
    (tmp_path / "event").write_text("{}")
    with contextlib.closing(FakeGitHub()) as github:
        github.environments["the lab"] = rules
        event = {"GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": tmp_path / "event", "GITHUB_OUTPUT": tmp_path / "output"}  # fmt: skip
        outcome = checkout.run("plan", "--github", status=2 if words else 0, env=github.env | event)
    assert words in outcome.err
    if not words:
        outputs = dict(
            line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines()
        )
        assert [shard["environment"] for shard in json.loads(outputs["approved"])] == ["the lab"]


def test_the_plan_fails_if_github_will_not_say_who_guards_an_environment(checkout, tmp_path, github):  # fmt: skip
    checkout.hello("jobs: {gpu: {run: x, environment: lab}}").commit()
    (tmp_path / "event").write_text("{}")
    github.refusals.append((403, {}))
    event = {"GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": tmp_path / "event", "GITHUB_OUTPUT": tmp_path / "output"}  # fmt: skip
    outcome = checkout.run("plan", "--github", status=3, env=github.env | event)
    assert 'cannot learn whether the environment "lab" has reviewers' in outcome.err
    assert not (tmp_path / "output").exists()
