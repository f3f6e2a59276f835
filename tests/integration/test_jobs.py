import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


def statuses(outcome):
    return {
        (r["job"], r["variant"]) if r["variant"] else r["job"]: r["status"] for r in outcome.results
    }


def test_jobs_run_in_their_folders_and_none_can_alter_what_another_sees(checkout):
    checkout.hello("""
        axes: {compiler: [gcc]}
        jobs:
          vandal: {run: "rm -r hello $SOURCE_DIR/main.c $INSTALL_DIR/bin; ! touch /pipelines-tree/x"}
          lint: {needs: [], run: "pwd; rm main.c", expect: /pipelines/src}
          pack: {needs: vandal, run: "ls $SOURCE_DIR/main.c; ./hello >'a b.txt'", artifacts: "*.txt"}
          use:
            needs: pack
            setup: echo own >/own
            run: cat 'a b.txt' /own; echo "mode $MODE"
            env: {MODE: usual}
            expect: [c 1, own]
            variants: {usual: {expect: mode usual}, other: {env: {MODE: $x}, expect: mode $x}}
    """)
    assert set(statuses(checkout.json("ci")).values()) == {"passed"}
    assert checkout.read(".pipelines/gcc/pack.artifacts/a b.txt") == "c 1\n"
    assert (checkout.path / "main.c").exists()
    inside = checkout.run(
        "shell", "gcc", "--job", "use", "--variant", "other", stdin="cat /own; echo $MODE"
    )
    assert inside.out == "own\n$x\n"


def test_what_did_not_happen_is_not_green(checkout):
    checkout.hello(
        """
        jobs:
          unit:
          silent: {run: "true # ring ok", expect: ring ok}
          piped: {run: "false | cat"}
          empty: {run: "true", artifacts: out.xml}
          after: {run: "true", needs: piped}
    """,
        "autotools",
    )
    checkout.replace("Makefile.am", "TESTS = hello", "")
    reasons = {r["job"]: r["reason"] for r in checkout.json("ci", status=1).results}
    assert reasons == {
        "build": None,
        "unit": "autotools found no tests",
        "silent": 'no line of the output has "ring ok"',
        "piped": "the command exited with 1",
        "empty": 'no file matches the artifact "out.xml"',
        "after": "it needs piped, which failed",
    }


@pytest.mark.parametrize(
    ("system", "file", "line"),
    [
        ("cmake", "CMakeLists.txt", "add_test(NAME hello COMMAND hello)"),
        ("meson", "meson.build", "test('hello', hello)"),
        ("make", "Makefile", "\t./hello"),
    ],
)
@pytest.mark.slow
def test_finding_no_tests_is_a_failure(checkout, system, file, line):
    checkout.hello("jobs: {unit: }", system).replace(file, line, "")
    assert "found no tests" in checkout.json("unit", status=1).result("unit")["reason"]


def test_allowed_failures_and_retries(checkout):
    checkout.hello("""
        jobs:
          known: {run: "false", needs: [], allow-failure: waits for a fix upstream}
          after: {run: "true", needs: known}
          mended: {run: "true", needs: [], allow-failure: true}
          shaky: {run: "rm /pipelines-cache/once || { touch /pipelines-cache/once; false; }", needs: [], retries: 1}
    """)
    shown = checkout.run("ci").out
    assert "waits for a fix upstream" in shown
    assert "allow-failure may go: mended" in shown
    assert "Flaky: shaky in default passed on a retry" in shown
    assert not checkout.json("run", "shaky").result("shaky")["cached"]


def test_secrets_reach_jobs_but_no_log_build_or_cache(checkout):
    checkout.hello("""
        secrets: [TOKEN]
        settings: {steps: {install: 'test -z "${TOKEN:-}"'}}
        jobs: {use: {run: 'echo "a.c:1:1: error: $TOKEN"; [[ $TOKEN == s3*t ]] && false'}}
    """)
    outcome = checkout.json("ci", status=1, env={"TOKEN": "s3cr3t"})
    assert outcome.result("use")["cause"]["line"] == "a.c:1:1: error: ***"
    stored = [
        path.read_bytes() for path in (checkout.path / ".pipelines").rglob("*") if path.is_file()
    ]
    assert b"s3cr3t" not in b"".join(stored) + outcome.out.encode() + outcome.err.encode()


@pytest.mark.parametrize("engine", ["docker", "host"])
def test_a_gpu_job_runs_where_there_is_a_gpu_and_is_skipped_where_not(checkout, client, engine):
    has_gpu = any(Path("/dev").glob("nvidia[0-9]*"))
    has_gpu &= engine == "host" or bool(shutil.which("nvidia-container-runtime-hook"))
    checkout.hello("jobs: {gpu: {run: nvidia-smi -L, needs: [], gpus: all, expect: GPU 0}}")
    result = checkout.json("run", "gpu", "--engine", engine, status=0 if has_gpu else 3).result(
        "gpu"
    )
    assert result["status"] == ("passed" if has_gpu else "skipped")
    assert has_gpu or "the job asks for GPUs" in result["reason"]


NOXFILE = """
import nox
from pipelines.nox import register_sessions

@nox.session(python=False)
def works(session): session.log("it ran")

@nox.session(python=False)
def skips(session): session.skip("not today")

register_sessions()
"""


def test_nox_both_ways(checkout):
    checkout.hello("""
        axes: {compiler: [gcc]}
        jobs: {a: {nox: works, expect: it ran}, b: {nox: skips}, c: {nox: absent}}
    """).write({"noxfile.py": NOXFILE})
    outcome = checkout.json("ci", status=1)
    assert statuses(outcome) == {"build": "passed", "a": "passed", "b": "failed", "c": "failed"}
    assert outcome.result("b")["reason"] == 'nox session "skips": skipped'
    checkout.program = [sys.executable, "-m", "nox"]
    checkout.run("-s", "matrix-build(gcc)")
    assert json.loads(checkout.read(".pipelines/gcc/build.json"))["status"] == "passed"
    checkout.write({"main.c": "broken"}).run("-s", "matrix-build", status=1)


def test_unit_passes_only_if_a_test_ran(checkout):
    rules = {
        "built-in": "",
        "silent": ".SILENT:\ncheck:",
        "sub-make": "check:\n\t$(MAKE) -C empty check",
        "empty-loop": "check:\n\tfor t in $(NONE); do ./$$t; done",
        "only-built": "check:\n\t$(CC) test.c -o t",
        "only-words": "check:\n\t@echo PASS: a",
        "ran": "check:\n\t@./hello >/dev/null",
        "ran-and-removed": "check:\n\t$(CC) test.c -o t && ./t && rm t",
    }
    values = {name: {"configure": f"-f{name}.mk"} for name in rules}
    steps = {"no-step": "", "idle-step": "true", "own-step": "sh $SOURCE_DIR/t.sh"}
    values |= {name: {"steps": {"test": step}} for name, step in steps.items()}
    checkout.hello(json.dumps({"axes": {"k": {"first": {}} | values}, "jobs": {"unit": {}}}))
    checkout.write({"test.c": "int main(void) { return 0; }", "t.sh": ":", "empty/Makefile": ".PHONY: check"})  # fmt: skip
    start = checkout.read("Makefile").partition("check:")[0]
    checkout.write({f"{name}.mk": f"{start}{rule}\n" for name, rule in rules.items()})
    results = checkout.json("unit", "--only", "k-*", status=1).results
    assert {r["cell"][2:]: r["reason"] for r in results if r["job"] == "unit"} == {
        **dict.fromkeys(["built-in", "silent", "sub-make", "empty-loop", "only-built", "only-words", "idle-step"], "make found no tests"),
        **dict.fromkeys(["ran", "ran-and-removed", "own-step"]),
        "no-step": "steps.test is empty, so no test can run",
    }  # fmt: skip


def test_a_command_whose_test_runner_finds_nothing_fails(checkout):
    checkout.hello("jobs: {some: {run: ctest -R hello}, none: {run: ctest -R absent}}", "cmake")
    outcome = checkout.json("ci", status=1)
    assert statuses(outcome) == {"build": "passed", "some": "passed", "none": "failed"}


@pytest.mark.slow
def test_tests_that_another_compiler_made_fail_unless_the_command_asks_for_it(checkout):
    checkout.hello("""
        axes: {compiler: [clang-18]}
        settings: {packages: gcc}
        jobs: {unit: , again: {run: make check}, meant: {run: gcc -Iinclude main.c -o t && ./t}}
    """).replace(
        "Makefile", "\t./hello", "\t/usr/bin/gcc -s -MMD -Iinclude main.c -o t && ./t && rm t"
    )
    outcome = checkout.json("ci", status=1)
    assert statuses(outcome) == {"build": "passed", "unit": "failed", "again": "failed", "meant": "passed"}  # fmt: skip
    assert "compiled main.c" in outcome.result("unit")["reason"]


@pytest.mark.parametrize("engine", ["docker", "host"])
def test_no_name_in_env_is_lost_to_our_scripts(checkout, engine):
    scripts = "".join(path.read_text() for path in (ROOT / "pipelines").rglob("*.sh"))
    names = {*re.findall(r"\$\{?([a-z_]{2,})", scripts), "UID", "TAR_OPTIONS"}
    ours, inherited = (
        dict.fromkeys(part, "mine") for part in (names, names - {"UID", "TAR_OPTIONS"})
    )
    job = {"run": "env >job", "artifacts": ["job", "built"]}
    settings = {"steps": {"install": "env >built"}, "env": ours if engine == "docker" else {}}
    checkout.hello(json.dumps({"settings": settings, "jobs": {"show": job}}))
    checkout.run("run", "show", "--engine", engine, env=inherited if engine == "host" else {})
    for name in ("job", "built"):
        lines = checkout.read(f".pipelines/default/show.artifacts/{name}").splitlines()
        assert [
            n for n in (ours if engine == "docker" else inherited) if f"{n}=mine" not in lines
        ] == []


def test_on_the_host_a_job_with_no_network_reaches_only_its_own_servers(checkout, github):
    port = github.url.rpartition(":")[2]
    reach = f"exec 3<>/dev/tcp/127.0.0.1/{port}"
    serve = f"{sys.executable} -m http.server {port} --bind 127.0.0.1 &"
    jobs = {
        "online": {"run": reach},
        "offline": {"run": reach, "network": False},
        "own": {"before": serve, "run": f"until ({reach}); do sleep 0.1; done", "network": False, "timeout": "30s"},
    }  # fmt: skip
    outcome = checkout.hello(json.dumps({"jobs": jobs})).json("ci", "--engine", "host", status=1)
    assert statuses(outcome) == {"build": "passed", "online": "passed", "offline": "failed", "own": "passed"}  # fmt: skip


def test_a_job_that_runs_once_serves_every_cell_and_no_cell_excuses_it(checkout):
    checkout.hello("""
        axes: {mode: {trial: {allow-failure: true}, strict: {env: {A: 1}}}}
        jobs:
          gen: {needs: [], once: true, run: echo made >data, artifacts: data}
          use: {needs: gen, run: cat data, expect: made}
          lint: {needs: [], once: true, run: "false"}
    """)
    checkout.run("run", "use", "--matrix")
    checkout.run("lint", "--matrix", status=1)


@pytest.mark.slow
def test_a_job_does_not_wait_for_the_last_build_to_start(checkout):
    values = ", ".join(f"v{n}: {{configure: EXTRA=-DN={n}}}" for n in range(6))
    checkout.hello(f"axes: {{n: {{{values}}}}}\njobs: {{unit: }}")
    checkout.program = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *checkout.program]
    results = sorted(checkout.json("ci", "--matrix").results, key=lambda each: each["started"])
    assert "unit" in [each["job"] for each in results[:5]]


def test_a_script_that_fails_for_its_line_endings_is_named(checkout):
    checkout.hello("jobs: {t: {needs: [], run: ./t}}").write({"t": "#!/bin/sh\r\ntrue\r\n"})
    (checkout.path / "t").chmod(0o755)
    assert checkout.json("run", "t", status=1).result("t")["fix"].startswith("t is one of the scripts with CRLF")  # fmt: skip


@pytest.mark.slow
def test_a_blobless_clone_builds_with_its_history(checkout, tmp_path):
    checkout.hello("project: {git: true}\njobs: {t: {run: git describe --dirty, expect: v1-2-g}}").commit()  # fmt: skip
    checkout.git("tag", "-am", "One", "v1")
    for number in "23":
        checkout.write({"include/value.h": f"#define VALUE {number}"}).commit()
    checkout.git("config", "uploadpack.allowFilter", "true")
    checkout.git("clone", "-q", "--filter=blob:none", checkout.path.as_uri(), tmp_path / "clone")
    checkout.path = tmp_path / "clone"
    checkout.run("run", "t")
    assert "dirty" not in checkout.log("default", "t")


TALKERS = """
jobs:
  good: {needs: [], run: "echo quiet words; echo '::error::forged'"}
  bad: {needs: [], run: echo loud words; false}
"""


def test_one_run_streams_its_output_and_many_do_when_asked(checkout):
    assert "\nquiet words\n" in checkout.hello(TALKERS).run("run", "good", "--force").out
    assert "quiet words" not in checkout.run("ci", "--force", status=1).out
    assert "good in default quiet words" in checkout.run("ci", "--force", "--verbose", status=1).out


def test_on_github_each_log_is_a_fold_and_failures_come_last_and_open(checkout):
    shown = checkout.hello(TALKERS).run("ci", status=1, env={"GITHUB_ACTIONS": "true"}).out
    seen, token = [], None  # as the runner reads it
    for line in shown.splitlines():
        if line.startswith("::") and token is None:
            token = line.partition("::stop-commands::")[2] or None
            seen += [] if token else [line]
        elif line == f"::{token}::":
            token = None
        elif line.endswith(" words"):
            seen.append(line)
    fold = seen.index("::group::passed: good in default")
    assert seen[fold + 1 : fold + 3] == ["quiet words", "::endgroup::"]
    assert seen[-2:] == ["::endgroup::", "loud words"]
    assert "::error::forged" not in seen
