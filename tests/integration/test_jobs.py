import json
import os
import sys

import pytest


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


def test_a_gpu_job_gets_gpus_or_exit_3_with_the_cause(checkout):
    checkout.hello("jobs: {gpu: {run: nvidia-smi -L, needs: [], gpus: all, expect: GPU 0}}")
    outcome = checkout.json("run", "gpu", status=None)
    assert outcome.status in (0, 3)
    assert outcome.status == 0 or "has none to give" in outcome.result("gpu")["reason"]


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


@pytest.mark.parametrize(
    ("rule", "reason"),
    [("", "make found no tests"), ("check:\n\t@echo PASS: a; echo FAIL: b", "1 test failed")],
    ids=["a built-in rule", "an ignored failure"],
)
def test_make_exiting_0_is_not_enough_for_unit(checkout, rule, reason):
    checkout.hello("jobs: {unit: }").write({"test.c": "int main(void) { return 1; }"})
    checkout.replace("Makefile", "check: hello\n\t./hello", rule)
    assert reason in checkout.json("unit", status=1).result("unit")["reason"]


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


def test_a_job_does_not_wait_for_the_last_build_to_start(checkout):
    values = ", ".join(f"v{n}: {{configure: EXTRA=-DN={n}}}" for n in range(6))
    checkout.hello(f"axes: {{n: {{{values}}}}}\njobs: {{unit: }}")
    checkout.program = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *checkout.program]
    results = sorted(checkout.json("ci", "--matrix").results, key=lambda each: each["started"])
    assert "unit" in [each["job"] for each in results[:5]]
