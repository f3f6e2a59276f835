"""What a team meets on GitHub: events, re-runs, baselines, and the rendered workflows."""

import json
import re

import pytest
import yaml
from msgspec.structs import replace

from pipelines.config.model import Thresholds
from pipelines.github.pins import PINS
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.plans import PlannedRun, StoredPlan
from pipelines.results.report import Report
from pipelines.results.result import Cause, Result
from pipelines.results.verdict import Gate, judge

FOLDER = ".github/workflows"
GITHUB = "github: {install: ./toolkit}\n"
OURS = {"repo": {"full_name": "o/r"}, "ref": "main"}
FORK = {"repo": {"full_name": "fork/r"}}


def plan(checkout, name, payload):
    event = checkout.path.parent / "event.json"
    event.write_text(json.dumps(payload))
    env = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(event)}
    return checkout.json("plan", "--github", env=env).json


def jobs_of(runs):
    return [run["job"] for run in runs]


def rendered(checkout, kind="ci"):
    checkout.run("workflows")
    return yaml.safe_load(checkout.read(f"{FOLDER}/pipelines-{kind}.yml"))


def test_a_queue_entry_is_compared_with_its_target_and_not_with_the_entry_ahead(checkout):
    checkout.hello("paths-ignore: '**.md'").commit()
    checkout.git("update-ref", "refs/remotes/origin/main", "HEAD")
    ahead = checkout.write({"main.c": "broken"}).commit()
    checkout.write({"README.md": "docs"}).commit()
    event = {"merge_group": {"base_sha": ahead, "base_ref": "refs/heads/main"}}
    assert jobs_of(plan(checkout, "merge_group", event)["runs"]) == ["build"]
    checkout.git("update-ref", "refs/remotes/origin/main", ahead)
    assert plan(checkout, "merge_group", event)["runs"] == []
    checkout.git("update-ref", "-d", "refs/remotes/origin/main")
    assert jobs_of(plan(checkout, "merge_group", event)["runs"]) == ["build"]


def test_a_pull_request_is_compared_with_what_it_was_merged_into(checkout):
    stale = checkout.hello("paths-ignore: '**.md'").commit()
    checkout.git("checkout", "-qb", "topic")
    head = checkout.write({"README.md": "docs"}).commit()
    checkout.git("checkout", "-q", "main")
    tip = checkout.write({"main.c": "another's change"}).commit()
    checkout.git("merge", "-q", "--no-ff", "topic")
    event = {"pull_request": {"head": OURS | {"sha": head}, "base": OURS | {"sha": stale}}}
    found = plan(checkout, "pull_request", event)
    assert (found["base"], found["runs"]) == (tip, [])


def test_a_fork_that_may_use_no_runner_is_red_until_the_label_is_allowed(checkout):
    matrix = "settings: {runs-on: ubuntu-16-cores}\n"
    checkout.hello(matrix).commit()
    event = {"pull_request": {"head": FORK, "base": OURS}}
    assert plan(checkout, "pull_request", event)["runs"] == []
    assert "Red: nothing was built or tested, as a fork" in checkout.run("report", "--gate", status=1).out  # fmt: skip
    checkout.matrix(matrix + "github: {fork-runners: ubuntu-16-cores}")
    assert jobs_of(plan(checkout, "pull_request", event)["runs"]) == ["build"]


@pytest.mark.parametrize(
    ("head", "sender", "left_out"),
    [(OURS, "dev", []), (FORK, "dev", ["sign", "after"]), (OURS, "dependabot[bot]", ["sign", "after"])],
)  # fmt: skip
def test_jobs_with_secrets_are_left_out_where_there_are_none(checkout, head, sender, left_out):
    checkout.hello("jobs: {unit: , sign: {run: x, secrets: KEY}, after: {run: x, needs: sign}}").commit()  # fmt: skip
    event = {"pull_request": {"head": head, "base": OURS}, "sender": {"login": sender}}
    found = plan(checkout, "pull_request", event)
    assert (jobs_of(found["left_out"]), jobs_of(found["runs"])[:2]) == (left_out, ["build", "unit"])
    assert ("get no secrets: sign in default" in checkout.run("report").out) == bool(left_out)


PLAN = StoredPlan(id="p", tier="all", runs=[PlannedRun.of(("build", "a", None))])
PASSED = Result.of(("build", "a", None), status="passed", plan="p")
FAILED = replace(PASSED, status="failed", cause=Cause(category="test", line="it broke"))


@pytest.mark.parametrize("order", [list, reversed])
def test_the_latest_attempt_counts_and_of_one_attempt_the_worse(order):
    (mended,) = judge(PLAN, order([FAILED, replace(PASSED, attempt=2)])).results
    assert (mended.status, mended.flaky, mended.cause.line) == ("passed", True, "it broke")
    assert not judge(PLAN, order([PASSED, replace(FAILED, attempt=2)])).passed
    assert not judge(PLAN, order([replace(each, attempt=2) for each in (PASSED, FAILED)])).passed


def test_a_red_push_passes_on_the_coverage_of_the_last_green_one():
    high, low = {"a.c": Totals(90, 100)}, {"a.c": Totals(50, 100)}
    gate = Gate(commit=None, thresholds=Thresholds(max_coverage_drop=100))
    dropped = Coverage(files=low, before=high)
    red = Report.of(judge(PLAN, [PASSED], Gate(commit=None, thresholds=gate.thresholds, coverage=dropped)), coverage=dropped)  # fmt: skip
    assert (red.verdict.passed, red.coverage_to_keep) == (False, high)
    assert Report(results=[FAILED], last_green_coverage=high).coverage_to_keep == high
    assert Report(results=[PASSED], coverage=dropped).coverage_to_keep == low


def test_a_threshold_with_nothing_to_judge_is_a_warning_on_github(checkout):
    checkout.hello("settings: {coverage: true}\nreport: {max-coverage-drop: 1%}\npaths: nothing").commit()  # fmt: skip
    plan(checkout, "pull_request", {"pull_request": {"head": OURS, "base": OURS | {"sha": "HEAD"}}})
    shown = checkout.run("report", "--gate", "--github", "--baseline", "evicted", env={"GITHUB_ACTIONS": "true"}).out  # fmt: skip
    assert re.search(
        r"^::(\w+)::\n::warning title=A threshold was not judged::coverage", shown, re.M
    )


def test_every_job_has_the_submodules_and_those_that_build_have_lfs_files(checkout):
    checkout.hello(
        "github: {install: 'git+ssh://git@github.com/a@1111111111111111111111111111111111111111'}\nrelease: {}"
    )
    checkout.write({".gitmodules": "", "data/.gitattributes": "*.bin filter=lfs"}).commit()
    lfs = set()
    for kind in ("ci", "images", "comment", "release"):
        for name, job in rendered(checkout, kind)["jobs"].items():
            options, install = job["steps"][0]["with"], job["steps"][2]
            assert options["submodules"] == "recursive"
            assert "secrets.PIPELINES_CHECKOUT_TOKEN" in options["token"]
            assert install["env"]["SSH_KEY"] == "${{ secrets.PIPELINES_SSH_KEY }}"
            assert install["run"].index("pip uninstall") < install["run"].index("pip install")
            lfs |= {f"{kind} {name}"} if options.get("lfs") else set()
    assert lfs == {"ci run", "images publish", "release build"}


def test_a_server_and_a_team_with_only_its_own_runners(checkout):
    checkout.hello("github: {install: ./t, enterprise-server: true}\nrelease: {}")
    assert "Set github.runs-on" in checkout.run("workflows", status=2).err
    checkout.matrix("github: {install: ./t, runs-on: self-hosted x}\nrelease: {}").run("workflows")
    checkout.replace("matrix.yaml", "install:", "enterprise-server: true, install:")
    assert rendered(checkout)["jobs"]["gate"]["runs-on"] == ["self-hosted", "x"]
    text = "".join(path.read_text() for path in (checkout.path / FOLDER).iterdir())
    assert not re.search(r"ubuntu-|ghcr|attest@|overwrite|pattern:|artifact@\w+ # v[^3]", text)


def test_a_second_matrix_gets_workflows_artifacts_and_a_gate_of_its_own(checkout):
    checkout.hello(GITHUB).write({"net/matrix.yaml": GITHUB}).commit()
    first = rendered(checkout)
    checkout.run("workflows", "--file", "net")
    second = yaml.safe_load(checkout.read(f"{FOLDER}/pipelines-net-ci.yml"))
    assert (second["name"], second["jobs"]["gate"]["name"]) == ("pipelines-net", "gate-net")
    assert second["concurrency"]["group"] != first["concurrency"]["group"]
    names = [
        {step["with"].get("name") or step["with"].get("key") for job in each["jobs"].values() for step in job["steps"] if "with" in step}
        for each in (first, second)
    ]  # fmt: skip
    assert names[0] & names[1] == {None}
    checkout.run("workflows", "--check")
    for path in (checkout.path / FOLDER).glob("pipelines-[ci]*"):
        path.unlink()
    checkout.run("workflows", "--check", "--file", "net")


def test_a_pin_that_dependabot_has_bumped_stays(checkout):
    checkout.hello(GITHUB).run("workflows")
    file, bumped = f"{FOLDER}/pipelines-ci.yml", f"{'b' * 40} # v8.0.0"
    checkout.replace(file, PINS["actions/checkout"], bumped)
    checkout.run("workflows", "--check")
    checkout.matrix("github: {install: ./other}").run("workflows")
    assert checkout.read(file).count(bumped) == 3


def test_images_are_sharded_and_arm64_may_be_in_one_tier_only(checkout):
    checkout.hello(
        """
        axes: {arch: [amd64, arm64], compiler: [gcc, clang-18], cuda: [12.6, 13.0]}
        tiers: {full: {cells: {compiler: "*", cuda: "*"}}, nightly: {extends: full, cells: {arch: arm64}}}
        github: {install: ./t, schedule: 1 2 * * *, tiers: {schedule: nightly}}
        """
    )
    printed = []
    for entry in rendered(checkout, "images")["jobs"]["publish"]["strategy"]["matrix"]["include"]:
        choice = ("--tier", "full", "--tier", "nightly", "--where", f"arch={entry['arch']}")
        images = checkout.json("images", "--print", "--shard", entry["shard"], *choice).json[
            "images"
        ]
        printed.append((entry["runs-on"], len(images)))
    assert printed == [(["ubuntu-24.04"], 2), (["ubuntu-24.04"], 2), (["ubuntu-24.04-arm"], 1)]


def test_the_release_workflow_takes_a_tag_and_attests_only_where_it_can(checkout):
    workflow = rendered(checkout.hello(GITHUB + "release: {}"), "release")
    steps = [step for job in workflow["jobs"].values() for step in job["steps"]]
    (dist,) = (step for step in steps if "pipelines dist" in step.get("run", ""))
    assert "tag" in workflow[True]["workflow_dispatch"]["inputs"]
    assert dist["run"].startswith("exec ")
    assert "inputs.tag ||" in dist["env"]["TAG"]
    assert "repository.private" in next(s["if"] for s in steps if "attest" in s.get("uses", ""))


def test_a_template_that_extends_every_block_renders(checkout):
    step, blocks = "      - run: own\n", {"ci": "before_run after_run", "images": "before_run", "release": "before_run attest"}  # fmt: skip
    checkout.hello(GITHUB + "release: {}")
    for kind, names in blocks.items():
        own = "".join(f"{{% block {name} %}}\n{step}{{% endblock %}}" for name in names.split())
        if kind == "ci":
            own += "{% block triggers %}\n  push:\n{% endblock %}{% block extra_jobs %}\n  mine:\n    runs-on: [= runner =]\n    steps:\n[= steps.set_up() =]\n{% endblock %}"  # fmt: skip
        start = '{% extends "toolkit/KIND.yml.j2" %}{% import "steps.j2" as steps with context %}'
        checkout.write({f".github/pipelines/{kind}.yml.j2": start.replace("KIND", kind) + own})
    for kind, names in blocks.items():
        assert str(rendered(checkout, kind)).count("'own'") == len(names.split())
    assert rendered(checkout)["jobs"]["mine"]["runs-on"] == "ubuntu-24.04"


def test_no_host_key_is_accepted_unseen(checkout):
    checkout.hello(
        "github: {install: 'git+ssh://git@example.org:2222/a@1111111111111111111111111111111111111111'}"
    ).commit()
    assert "whose key is not known" in checkout.run("workflows", status=2).err
    checkout.replace("matrix.yaml", "}", ", known-hosts: '[example.org]:2222 ssh-ed25519 AAAA'}")
    checkout.run("workflows")
    text = checkout.read(".github/workflows/pipelines-ci.yml")
    assert ("StrictHostKeyChecking=yes" in text, "ssh-ed25519 AAAA" in text) == (True, True)


@pytest.mark.parametrize(("scheme", "cache"), [("https", "pip"), ("ssh", None)])
def test_shards_keep_pips_cache_unless_it_would_show_forks_a_private_toolkit(
    checkout, scheme, cache
):
    checkout.hello(
        f"github: {{install: 'git+{scheme}://git@github.com/a@1111111111111111111111111111111111111111'}}"
    ).commit()
    python = rendered(checkout)["jobs"]["run"]["steps"][1]["with"]
    assert python.get("cache") == cache
    assert not cache or (checkout.path / python["cache-dependency-path"]).is_file()


@pytest.mark.parametrize(
    ("url", "lines", "refusal"),
    [
        ("git+SSH://git@Example.org/a", [], "whose key is not known"),
        ("git+ssh://git@github.com:a/b", [], "pip cannot install"),
        ("git+git@example.org:a/b", [], "pip cannot install"),
        ("git+ssh://example.org/a", ["example.org"], "host, type and key"),
        ("git+ssh://example.org/a", ["@revoked example.org t OLD"], "whose key is not known"),
        ("git+ssh://example.org/a", ["@revoked example.org t OLD", "example.org t NEW"], None),
        ("git+ssh://git.example.org/a", ["@cert-authority *.example.org t CA"], None),
        ("-rrequirements.txt", ["example.org t KEY"], None),
    ],
)
def test_known_hosts_are_read_as_ssh_reads_them(checkout, url, lines, refusal):
    block = "\n".join(["# as ssh-keyscan starts", *lines])
    checkout.hello(
        json.dumps({"github": {"install": [f"{url}@{'1' * 40}"], "known-hosts": block}})
    ).commit()
    if refusal:
        assert refusal in checkout.run("workflows", status=2).err
    else:
        install = rendered(checkout)["jobs"]["plan"]["steps"][2]
        assert install["env"]["KNOWN_HOSTS"].splitlines() == lines
