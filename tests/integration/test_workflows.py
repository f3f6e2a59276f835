"""Rendered workflows, held against the linters and really executed with act."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pipelines.github.pins import PINS
from tests.support import ROOT, Checkout, require_program, unavailable

AWKWARD = """
axes: {arch: [amd64, arm64], "my $(axis)": ["it's ${{ x }}", "on"]}
tiers: {"on": , "1.10 ${{ secrets.X }}": {reduce: pairwise}, one: {cells: {arch: arm64}}}
secrets: [TOKEN]
paths: ["*.c", "c\\\\+\\\\+/**", "!é/**"]
github:
  install: ["./a b", "$(x) ${{ y }}"]
  branches: ["release/**", "1.10"]
  tiers: {pull-request: "1.10 ${{ secrets.X }}"}
  schedule: "*/5 1-3 * * 1,2"
  registry: registry.example/team/ci
release: {tier: one, tag: ["x+{{ version }}", "v{{ version }}-aws"]}
"""
MATRICES = {
    "ours": (ROOT / "matrix.yaml").read_text().replace("examples/plugin\n", ".\n"),
    "tiny": "github: {install: ./toolkit}",
    "2000": f"axes: {{a: {list(range(40))}, b: {list(range(50))}}}\ngithub: {{install: ./toolkit}}",
    "awkward": AWKWARD,
    "two runners": "jobs: {gpu: {run: ls, runs-on: [self-hosted, gpu]}}\nreport: {max-new-findings: 0}\ngithub: {install: 'git+ssh://git@github.com/a/b@1111111111111111111111111111111111111111'}\nrelease: {}",
    "hardware": 'clusters: {lab: {type: ssh, hostfile: h, after: x}}\nsecrets: [KEY]\njobs: {gpu: {run: ls, runs-on: [self-hosted, gpu]}, smoke: {run: ls, nodes: 2, expect: x, cluster: lab, environment: "it\'s: lab"}, wheel: {wheel: true}}\ngithub: {install: ./toolkit}\nrelease: {environment: pypi, pypi: true, jobs: [wheel]}',
    "protected": "axes: {arch: [amd64, arm64]}\ngithub: {install: ./toolkit}\nrelease: {commit: false, version-file: VERSION}",
    "server": "github: {install: 'git+ssh://git@example.org/a@1111111111111111111111111111111111111111', enterprise-server: true, runs-on: self-hosted, registry: r.example/a, known-hosts: example.org ssh-ed25519 AAAA}\nrelease: {}",
}


@pytest.mark.parametrize("name", MATRICES)
def test_the_linters_accept_the_workflows(checkout, name):
    file = "sub dir/other name.yaml" if name == "awkward" else "matrix.yaml"
    checkout.write({file: MATRICES[name]}).commit()
    if name == "awkward":  # and it is the repository's second, beside submodules and LFS
        checkout.write({".gitmodules": "", ".gitattributes": "*.x filter=lfs"})
        checkout.matrix(MATRICES["tiny"]).run("workflows")
    checkout.run("workflows", "--file", file)
    files = sorted((checkout.path / ".github/workflows").iterdir())
    assert len(files) >= 3
    for program, *options in (
        ("actionlint", f"-shellcheck={require_program('shellcheck')}", '-ignore=label "gpu"'),
        ("zizmor", "--offline", "--strict-collection"),
        ("check-jsonschema", "--builtin-schema", "vendor.github-workflows"),
    ):
        done = subprocess.run(
            [require_program(program), *options, *files],
            cwd=checkout.path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_shellcheck_accepts_our_scripts():
    scripts = [
        *ROOT.glob("pipelines/**/scripts/*.sh"),  # test_protocol.py checks those of a cell
        ROOT / "invoke",
        ROOT / ".ci/run",
    ]
    # Their variables are set in lines that the toolkit puts before them.
    options = ["--shell=bash", "--severity=warning", "--exclude=SC2154,SC2034"]
    subprocess.run([require_program("shellcheck"), *options, *scripts], check=True)


def action(script):
    step = {
        "shell": "bash",
        "run": script,
        "env": {k.upper(): f"${{{{ inputs.{k} }}}}" for k in ("name", "pattern")}
        | {"TARGET": "${{ inputs.path }}"},
    }
    inputs = {name: {"description": name} for name in ("name", "pattern", "path")}
    return json.dumps(
        {
            "name": "stand-in",
            "description": "x",
            "inputs": inputs,
            "runs": {"using": "composite", "steps": [step]},
        }
    )


# act cannot fetch actions here, so these pass files through a folder as GitHub's services would.
STAND_INS = {
    "setup-python/action.yml": action(
        # The real one fails on a runner of Debian, as that of the later jobs is.
        # A new environment for the toolkit's wheel, which borrows only its dependencies.
        "[[ $GITHUB_JOB != run-later || $RUNS_ON_DEBIAN != 1 ]] || exit 1; "
        'venv=$(mktemp -d "$STORE/venv.XXXX"); "$PYTHON" -m venv --without-pip "$venv"; '
        'echo "$SITE" >"$(echo "$venv"/lib/*/site-packages)/outer.pth"; echo "$venv/bin" >>"$GITHUB_PATH"'
    ),
    "upload-artifact/action.yml": action(
        '[ "$NAME" != "${LOSE:-}" ] || exit 0; mkdir -p "$STORE/$NAME"; '
        'if [ -d "$TARGET" ]; then cp -R "$TARGET/." "$STORE/$NAME"; else cp "$TARGET" "$STORE/$NAME"; fi'
    ),
    "download-artifact/action.yml": action(
        'shopt -s nullglob; mkdir -p "$TARGET"; found=("$STORE"/${NAME:-$PATTERN}); '
        'case ${#found[@]} in 0) ;; 1) cp -R "$found/." "$TARGET" ;; *) cp -R "${found[@]}" "$TARGET" ;; esac'
    ),
    "cache/restore/action.yml": action(
        'kept=$STORE/${TARGET##*/}; mkdir -p "${TARGET%/*}"; [ ! -e "$kept" ] || cp -RT "$kept" "$TARGET"'
    ),
    "cache/save/action.yml": action('[ ! -e "$TARGET" ] || cp -R "$TARGET" "$STORE"'),
}


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=ROOT,
        check=True,
    )
    return next(folder.iterdir())


class Act:
    """Plays the CI workflow of a repository. `store` holds its artifacts and caches."""

    def __init__(self, folder, engine, wheel, matrix):
        self.checkout = Checkout(folder / "repository", folder / "cache").hello(
            f"{matrix}\npaths-ignore: '**.md'\n"
            f"github: {{install: --no-index --no-deps --ignore-installed {wheel}}}"
        )
        self.checkout.run("workflows")
        self.checkout.run("images")
        self.base = self.checkout.commit()
        self.checkout.git("update-ref", "refs/remotes/origin/main", "HEAD")
        self._outside = Checkout(folder / "outside", "").write(STAND_INS | {"store/.keep": ""})
        self._engine, self.store = engine, self._outside.path / "store"

    def pull_request(self, head="o/r", **options):
        base = {"repo": {"full_name": "o/r"}, "ref": "main", "sha": self.base}
        ends = {"number": 1, "head": {"repo": {"full_name": head}, "ref": "topic"}, "base": base}
        return self.play("pull_request", {"pull_request": ends}, **options)

    def play(self, event, payload, luck="", workflow="ci", **variables):
        """Returns how each job ended, in order. Its output is then in `log`."""
        outside = self._outside.write({"event.json": json.dumps(payload)}).path
        variables |= {
            "STORE": self.store,
            "PYTHON": sys.executable,
            "SITE": Path(pytest.__file__).parents[1],
            "PIPELINES_NO_PULL": 1,
            "DOCKER_HOST": self._engine,
            **self.checkout.env,
        }
        argv = [
            *(() if "GITHUB_API_URL" in variables else ("unshare", "-n")),
            "env",
            "-i",
            f"PATH=/usr/bin:/bin:{Path(sys._base_executable).parent}",
            f"HOME={outside}",
        ]
        argv += ["ACT_DISABLE_VERSION_CHECK=1", f"DOCKER_HOST=unix://{outside}/none.sock"]
        argv += [require_program("act"), event, "--json", "-e", outside / "event.json"]
        argv += [
            "-W",
            f".github/workflows/pipelines-{workflow}.yml",
            "-P",
            "ubuntu-24.04=-self-hosted",
        ]
        argv += ["-P", "gpu=-self-hosted"]
        argv += ["--no-cache-server", "--cache-server-addr=127.0.0.1"]
        argv += ["--artifact-server-addr=127.0.0.1", "--container-daemon-socket", "-"]
        argv += ["--action-offline-mode", "-s", "GITHUB_TOKEN=token", "-s", f"LUCK={luck or 0}"]
        argv += [f"--env={name}={value}" for name, value in variables.items()]
        argv += [
            f"--local-repository={name}@{pin[:40]}={outside / name[8:]}"
            for name, pin in PINS.items()
            if (outside / name[8:]).exists()
        ]
        try:
            done = subprocess.run(
                argv,
                cwd=self.checkout.path,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        finally:  # a hosted runner keeps nothing
            self.checkout.run("clean", "--caches", env={"DOCKER_HOST": self._engine})
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.log = "\n".join(line["msg"].rstrip() for line in lines) + done.stderr
        ended = (x for x in lines if x.get("jobResult") in ("success", "failure"))
        return " ".join(line["jobID"] + "!" * (line["jobResult"] == "failure") for line in ended)

    @property
    def report(self):
        return (self.store / "report/report.md").read_text()


@pytest.fixture
def act(client, wheel, tmp_path):
    if os.geteuid() or not client.is_private:
        unavailable("act runs in a network namespace, which needs root and the private daemon")
    return lambda matrix: Act(tmp_path, client.name, wheel, matrix)


TWO_CELLS = "axes: {language: [c, c++]}\njobs: {unit: }"
NOT_CXX = {"include/value.h": "#define VALUE 1\nint class;\n"}


@pytest.mark.parametrize(
    ("edit", "lose", "jobs", "words"),
    [
        ({"a.h": ""}, "", "plan run run gate", "4 runs: 4 passed"),
        ({"README.md": ""}, "", "plan gate", "Nothing to run"),
        pytest.param({"a.h": ""}, "results-1", "plan run run gate!", "2 planned runs left no result", marks=pytest.mark.slow),
    ],
    ids=["passing", "docs only", "a lost result"],
)  # fmt: skip
def test_act_plays_a_pull_request(act, edit, lose, jobs, words):
    played = act(TWO_CELLS)
    played.checkout.write(edit).commit("Edit")
    assert played.pull_request(LOSE=lose) == jobs, played.log
    assert words in played.report
    assert (played.store / "compile-cache.tar").exists() == ("run" in jobs)
    assert not list(played.store.glob("results-*/*/install"))


@pytest.mark.slow
def test_act_plays_a_docs_entry_behind_a_broken_one_in_the_merge_queue(act):
    played = act(TWO_CELLS)
    ahead = played.checkout.write(NOT_CXX).commit("Break")
    played.checkout.write({"README.md": ""}).commit("Docs")
    event = {"merge_group": {"base_sha": ahead, "base_ref": "refs/heads/main"}}
    assert re.fullmatch("plan run!? run! gate!", played.play("merge_group", event)), played.log
    assert "every cell with language=c++" in played.report
    assert "2 | int class;" in played.log.partition("===== FAILED: build in cxx")[2]


@pytest.mark.slow
def test_act_plays_a_debian_runner_that_tests_a_hosted_ones_build(act):
    run = "cmp hello $INSTALL_DIR/bin/hello; sha256sum hello | tee sum at-12:00"
    job = f"{{run: '{run}', artifacts: [sum, 'at-*'], runs-on: [self-hosted, gpu]}}"
    played = act(f"settings: {{ldflags: '-Wl,--build-id=uuid'}}\njobs: {{gpu: {job}, unit: {{run: sha256sum hello}}}}")  # fmt: skip
    own = {"PYTHONPATH": Path(pytest.__file__).parents[1]}
    # Each job is a machine of its own.
    step = '{% extends "toolkit/ci.yml.j2" %}{% block before_run %}      - run: pipelines clean --caches\n{% endblock %}'
    played.checkout.write({".github/pipelines/ci.yml.j2": step}).run("workflows")
    played.checkout.commit("Edit")
    assert played.pull_request(RUNS_ON_DEBIAN=1, **own) == "plan run run-later gate", played.log
    unit, gpu = (next(played.store.glob(f"results-*/default/{n}.log")).read_text() for n in ("unit", "gpu"))  # fmt: skip
    assert re.search(r"\w{64}", unit)[0] in gpu
    assert "came from the shared cache" in gpu
    assert [path.name for path in played.store.glob("results-*/default/gpu.art*")] == ["gpu.artifacts.tar.gz"]  # fmt: skip


@pytest.mark.slow
def test_act_plays_a_job_that_needs_approval_and_the_parts_of_a_split_one(act, github):
    listed = "split: 2, list-tests: 'echo a; echo b', run: echo $PIPELINES_TESTS"
    played = act(f"jobs: {{lab: {{run: ./hello, environment: hardware}}, unit: {{{listed}}}}}\nclusters: {{lab: {{type: containers, after: 'true'}}}}")  # fmt: skip
    played.checkout.write({"a.h": ""}).commit("Edit")
    github.environments["hardware"] = [{"type": "required_reviewers", "reviewers": [{}]}]
    ended = played.pull_request(GITHUB_API_URL=github.url, GITHUB_REPOSITORY="o/r", PYTHONPATH=Path(pytest.__file__).parents[1])  # fmt: skip
    assert sorted(ended.split()) == ["gate", "plan", "run", "run-approved", "run-later", "run-later"], played.log  # fmt: skip
    assert "is not checked" not in played.log
    assert "4 runs: 4 passed" in played.report


@pytest.mark.slow
def test_act_plays_a_fork_that_may_use_no_runner(act):
    played = act("settings: {runs-on: large}")
    played.checkout.write({"a.h": ""}).commit("Edit")
    assert played.pull_request("fork/r") == "plan gate!", played.log
    assert "nothing was built or tested" in played.report


@pytest.mark.slow
def test_act_plays_a_rerun_of_the_failed_jobs(act):
    """GitHub keeps the plan job's artifact and the first attempt's results, and runs the rest."""
    played = act("secrets: LUCK\njobs: {luck: {run: '[[ $LUCK == good ]]'}}")
    played.checkout.write({"a.h": ""}).commit("Edit")
    assert played.pull_request(luck="bad") == "plan run! gate!", played.log
    assert played.pull_request(luck="good", LOSE="plan", GITHUB_RUN_ATTEMPT=2) == "plan run gate", played.log  # fmt: skip
    assert {path.name for path in played.store.glob("results-*")} == {"results-1", "results-1-attempt-2"}  # fmt: skip
    assert "Flaky: luck in default passed on a retry" in played.report


@pytest.mark.slow
def test_the_compile_cache_travels_as_a_file(checkout, tmp_path):
    checkout.hello()
    counts = []
    for machine in ("first", "second"):
        checkout.env["PIPELINES_CACHE"] = str(tmp_path / machine)
        counts.append(
            checkout.json("build", "--compile-cache", tmp_path / "ccache.tar").result()["compiles"]
        )
        checkout.run("clean", "--caches")
    assert counts == [{"hits": 0, "misses": 1}, {"hits": 1, "misses": 0}]


def test_a_shard_in_which_nothing_ran_does_not_save_its_caches_again(checkout, tmp_path):
    checkout.hello().write({"plan.json": checkout.json("plan").out})
    said = []
    for push in ("first", "second"):
        output = tmp_path / push
        output.touch()
        checkout.run("ci", "--plan", "plan.json", env={"GITHUB_OUTPUT": str(output)})
        said.append(output.read_text())
    assert said == ["ran=true\n", ""]


@pytest.mark.slow
def test_the_pinned_install_gives_a_working_toolkit_and_refuses_another_hash(checkout, tmp_path):
    checkout.hello(f"github: {{install: '{ROOT}'}}").run("workflows")
    workflow = yaml.safe_load(checkout.read(".github/workflows/pipelines-comment.yml"))
    (step,) = (s for s in workflow["jobs"]["comment"]["steps"] if "pip install" in s.get("run", ""))
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    env = checkout.environment({"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin", "PYTHONPATH": None})

    def install():
        argv = ["bash", "-ec", step["run"] + "pipelines workflows --check"]
        return subprocess.run(argv, cwd=checkout.path, env=env | step.get("env", {}), capture_output=True, text=True)  # fmt: skip

    lock = ".github/pipelines/requirements.lock"
    whole = checkout.read(lock)
    checkout.write({lock: "invoke==3.0.3 --hash=sha256:" + "0" * 64})
    assert "DO NOT MATCH THE HASHES" in install().stderr
    checkout.write({lock: whole})
    assert "The workflows are up to date." in install().stdout
