"""Rendered workflows, held against the linters and really executed with act."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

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
}


@pytest.mark.parametrize("name", MATRICES)
def test_the_linters_accept_the_workflows(checkout, name):
    file = "sub dir/other name.yaml" if name == "awkward" else "matrix.yaml"
    checkout.write({file: MATRICES[name]}).commit()
    checkout.run("workflows", "--file", file)
    files = sorted((checkout.path / ".github/workflows").iterdir())
    assert len(files) >= 3
    for program, *options in (
        ("actionlint", f"-shellcheck={require_program('shellcheck')}"),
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
    scripts = [*ROOT.glob("pipelines/**/*.sh"), ROOT / "invoke", ROOT / ".ci/run"]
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
        # A new environment for the toolkit's wheel, which borrows only its dependencies.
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
        '[ ! -f "$STORE/${TARGET##*/}" ] || install -D "$STORE/${TARGET##*/}" "$TARGET"'
    ),
    "cache/save/action.yml": action('cp "$TARGET" "$STORE"'),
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


@pytest.mark.parametrize(
    ("edit", "lose", "jobs", "gate", "words"),
    [
        ({"a.h": ""}, "", 2, "success", "4 runs: 4 passed"),
        (
            {"include/value.h": "#define VALUE 1\nint class;\n"},
            "",
            2,
            "failure",
            "every cell with language=c++",
        ),
        ({"README.md": ""}, "", 0, "success", "Nothing to run"),
        ({"a.h": ""}, "results-1", 2, "failure", "2 planned runs left no result"),
    ],
    ids=["passing", "one failing cell", "docs only", "a lost result"],
)
def test_act_executes_a_pull_request(client, wheel, tmp_path, edit, lose, jobs, gate, words):
    if os.geteuid() or not client.is_private:
        unavailable("act runs in a network namespace, which needs root and the private daemon")
    checkout = Checkout(tmp_path / "repository", tmp_path / "cache").hello(f"""
        axes: {{language: [c, c++]}}
        jobs: {{unit: }}
        paths-ignore: "**.md"
        github: {{install: --no-index --no-deps --ignore-installed {wheel}}}
    """)
    checkout.run("workflows")
    checkout.run("images")
    base = checkout.commit()
    checkout.write(edit).commit("Edit")
    repository = {"repo": {"full_name": "o/r"}}
    event = {
        "pull_request": {
            "number": 1,
            "head": {**repository, "ref": "topic"},
            "base": {**repository, "ref": "main", "sha": base},
        }
    }
    outside = Checkout(tmp_path / "outside", "").write(
        STAND_INS | {"event.json": json.dumps(event), "store/.keep": ""}
    )
    store = outside.path / "store"
    variables = {
        "STORE": store,
        "LOSE": lose,
        "PYTHON": sys.executable,
        "SITE": Path(pytest.__file__).parents[1],
        "PIPELINES_NO_PULL": 1,
        "DOCKER_HOST": client.name,
        **checkout.env,
    }
    argv = [
        "unshare",
        "-n",
        "env",
        "-i",
        "PATH=/usr/bin:/bin",
        f"HOME={outside.path}",
        "ACT_DISABLE_VERSION_CHECK=1",
        f"DOCKER_HOST=unix://{tmp_path}/none.sock",
    ]
    argv += [
        require_program("act"),
        "pull_request",
        "--json",
        "-W",
        ".github/workflows/pipelines-ci.yml",
        "-e",
        outside.path / "event.json",
    ]
    argv += [
        "-P",
        "ubuntu-24.04=-self-hosted",
        "--no-cache-server",
        "--cache-server-addr",
        "127.0.0.1",
        "--artifact-server-addr",
        "127.0.0.1",
    ]
    argv += ["--container-daemon-socket", "-", "--action-offline-mode", "-s", "GITHUB_TOKEN=dummy"]
    argv += [f"--env={name}={value}" for name, value in variables.items()]
    argv += [
        f"--local-repository={name}@{pin[:40]}={outside.path / name[8:]}"
        for name, pin in PINS.items()
        if (outside.path / name[8:]).exists()
    ]
    try:
        done = subprocess.run(
            argv, cwd=checkout.path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    finally:
        checkout.run("clean", "--caches", env={"DOCKER_HOST": client.name})
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    log = "\n".join(line["msg"].rstrip() for line in lines) + done.stderr
    ended = [
        (line["jobID"], line["jobResult"])
        for line in lines
        if line.get("jobResult") in ("success", "failure")
    ]
    assert (ended[0], ended[-1], len(ended) - 2) == (("plan", "success"), ("gate", gate), jobs), log
    assert words in (store / "report/report.md").read_text(), log
    assert (store / "compile-cache.tar").exists() == bool(jobs)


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
