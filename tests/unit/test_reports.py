import itertools
import json
import time
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pipelines.github.rest import Api
from pipelines.project.changed_lines import changed_lines
from pipelines.report.blame import group_failures, separating
from pipelines.report.commands import Commands
from pipelines.report.html import render_html
from pipelines.report.junit import render_junit
from pipelines.report.markdown import render_markdown
from pipelines.report.sarif import render_sarif
from pipelines.results.coverage import Totals
from pipelines.results.plans import PlannedRun, StoredPlan, write_plan
from pipelines.results.report import Report
from pipelines.results.result import Cause, Finding, Result
from pipelines.results.storage import RunFiles, encode, write_result
from tests.support import Checkout

AXES = {"compiler": ["gcc", "clang-18"], "language": ["c", "c++"], "cuda": ["none", "12.6", "13.0"]}
CELLS = [dict(zip(AXES, values, strict=True)) for values in itertools.product(*AXES.values())]
HOSTILE = (
    "main.c:3:1: error: <script>x</script> ``` `a` | @team [x](y) ]]> \x1b[31m\x00 ::error::no %0A"
)


def result(axes, line=None, **more):
    cause = line and Cause(category="compile", line=line, context=(line,))
    status = more.pop("status", "failed" if line else "passed")
    cell = "_".join(axes.values())
    return Result(
        job="build",
        cell=cell,
        variant=None,
        axes=axes,
        status=status,
        cause=cause,
        reason=line,
        plan="p",
        seconds=1,
        **more,
    )


def blame(fails, cells=CELLS):
    (group,) = group_failures([result(cell, fails(cell) and "a.c:1:1: error: x") for cell in cells])
    return group.blame


def test_blame_names_the_smallest_selector_or_says_why_not():
    assert (
        blame(lambda c: c["compiler"] != "gcc" and c["language"] == "c++")
        == "every cell with compiler=clang-18 and language=c++, and no other"
    )
    assert blame(lambda c: c["cuda"] != "none") == "every cell with cuda=12.6,13.0, and no other"
    assert blame(lambda c: c in (CELLS[0], CELLS[-1])).startswith("no selector")
    assert "language=c++ would fit as well" in blame(
        lambda c: c["compiler"] != "gcc", [CELLS[0], CELLS[9]]
    )


@given(
    st.fixed_dictionaries(
        {},
        optional={
            a: st.sets(st.sampled_from(v), min_size=1, max_size=len(v) - 1) for a, v in AXES.items()
        },
    )
)
def test_a_planted_selector_is_found_again(planted):
    failed = [
        cell for cell in CELLS if all(cell[axis] in values for axis, values in planted.items())
    ]
    (found,) = separating(failed, [cell for cell in CELLS if cell not in failed])
    assert {axis: set(values) for axis, values in found.items()} == planted


def test_one_fault_is_one_group_whichever_compiler_words_it():
    lines = [
        "../src/a.c:7:2: error: invalid conversion",
        "/x/src/a.c:7:9: error: cannot initialize",
        "a.c:8:2: error: other",
        "ring: a.c:9: f: Assertion `x' failed.",
        "ring: a.c:9: int f(void): Assertion `x' failed.",
    ]
    groups = group_failures([result(cell, line) for cell, line in zip(CELLS, lines, strict=False)])
    assert [len(group.results) for group in groups] == [2, 1, 2]


def test_log_text_stays_text_in_every_view():
    report = Report(project="<b>", results=[result(CELLS[0], HOSTILE), result(CELLS[1])])
    assert "<script>x" not in render_html(report, Commands())
    rendered = MarkdownIt().render(render_markdown(report, Commands()))
    assert "<script>" not in rendered
    assert 'href="y"' not in rendered
    suites = ElementTree.fromstring(render_junit(report))
    assert (suites.get("tests"), suites.get("failures")) == ("2", "1")
    assert "<script>x</script>" in suites.find(".//failure").get("message")


def test_coverage_is_rounded_down():
    assert (str(Totals(7879, 10139)), str(Totals(7739, 10165))) == ("77.70%", "76.13%")


def store(checkout, results, lines=None):
    output, commit = checkout.path / ".pipelines", checkout.git("rev-parse", "HEAD")
    runs = [PlannedRun(job=each.job, cell=each.cell, variant=None) for each in results]
    write_plan(output, StoredPlan(id="p", tier="all", runs=runs, commit=commit))
    for each in results:
        write_result(RunFiles(output, each.id).result, msgspec.structs.replace(each, commit=commit))
    if lines:
        RunFiles(output, results[0].id).coverage.write_bytes(encode(lines))
    return RunFiles(output, results[-1].id).result


@pytest.fixture
def project(checkout):
    checkout.hello().write({".gitignore": ".pipelines\nbase\n"}).commit()
    return checkout


def test_the_gate_is_green_only_when_every_planned_run_is_shown_to_have_passed(project):
    project.run("report", "--gate", status=1)
    last = store(project, [result(CELLS[0]), result(CELLS[1])])
    project.run("report", "--gate", "--upstream", "run=success")
    project.run("report", "--gate", "--upstream", "run=cancelled", status=1)
    good = last.read_text()
    for bad in ("", good[:50], good.replace('"p"', '"earlier"'), good.replace("passed", "skipped")):
        last.write_text(bad)
        project.run("report", "--gate", status=1)
    last.unlink()
    assert "1 planned run left no result" in project.run("report").out


def test_against_a_baseline_failures_are_new_old_or_fixed_and_coverage_has_moved(project):
    old, new = "a.c:1:1: error: old", "a.c:2:1: error: new"
    store(
        project,
        [result(CELLS[0], old), result(CELLS[1], old), result(CELLS[2])],
        {"main.c": {1: 1, 2: 1}},
    )
    project.run("report", "--out", "base")
    project.write({"main.c": project.read("main.c") + "a\nb\n++ c\n"})
    project.matrix(
        "settings: {coverage: true}\nreport: {min-changed-coverage: 50%, max-coverage-drop: 1}"
    )
    lines = {"main.c": {1: 1, 2: 0, 12: 0, 13: 0, 14: 3}}
    store(project, [result(CELLS[0], old), result(CELLS[1]), result(CELLS[2], new)], lines)
    shown = project.run("report", "--baseline", "base").out
    for words in (
        "(already failing)",
        "(new)",
        "Fixed: build in gcc_c_12.6",
        "Not covered: main.c 12-13",
        "fell from 100.00% to 40.00%",
        "33.33% of changed lines ran",
    ):
        assert words in shown
    coverage = ElementTree.parse(project.path / ".pipelines/_report/coverage.xml").getroot()
    assert (coverage.get("lines-covered"), coverage.get("lines-valid")) == ("2", "5")


def test_on_github_another_branchs_baseline_sets_no_threshold(project, tmp_path):
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    project.matrix("settings: {coverage: true}\nreport: {max-coverage-drop: 1}").commit()
    project.git("switch", "-qc", "other")
    project.commit("Only on the other branch")
    store(project, [result(CELLS[0])], {"main.c": {1: 1, 2: 1}})
    project.run("report", "--out", "base")
    for branch, compares in (("other", True), ("main", False)):
        project.git("switch", "-q", branch)
        store(project, [result(CELLS[0])], {"main.c": {1: 1, 2: 0}})
        shown = project.run("report", "--github", "--baseline", "base", env=env).out
        assert ("fell from 100.00%" in shown) == compares


def test_on_github_a_log_cannot_issue_commands_and_the_source_line_is_annotated(project, tmp_path):
    store(project, [result(CELLS[0], HOSTILE)])
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    first, *middle, resume, annotation = project.run("report", "--github", env=env).out.splitlines()
    assert resume == f"::{first.removeprefix('::stop-commands::')}::"
    assert any("::error::no" in line for line in middle)
    assert annotation.startswith("::error title=build in gcc_c_none,file=main.c,line=3::")
    assert "%250A%0A" in annotation
    assert (tmp_path / "summary").read_text().startswith("## Failed")


def test_one_comment_is_updated_in_place_within_githubs_limits(checkout, github):
    head = {
        "head_sha": "abc",
        "head_branch": "fix",
        "head_repository": {"owner": {"login": "fork"}},
    }
    event = {
        "workflow_run": {**head, "html_url": "https://example.org/run", "conclusion": "failure"}
    }
    checkout.write({"event.json": json.dumps(event)})
    checkout.env |= github.env | {
        "GITHUB_EVENT_NAME": "workflow_run",
        "GITHUB_EVENT_PATH": "event.json",
    }
    github.pulls = [{"number": 7, "head": {"label": "fork:fix", "sha": "abc"}}]
    github.comments = [
        {"id": n, "body": "<!-- pipelines report -->", "user": {"type": "User"}} for n in range(150)
    ]
    checkout.run("comment", "results.json")
    assert "No report" in github.comments[-1]["body"]
    many = [result({"n": str(n)}, f"a.c:{n}:1: error: {'é' * 200}") for n in range(300)]
    (checkout.path / "results.json").write_bytes(encode(Report(results=many)))
    checkout.run("comment", "results.json")
    assert len(github.comments) == 151
    assert "## Failed at `abc`" in github.comments[-1]["body"]
    assert "too long to show" in github.comments[-1]["body"]
    github.refusals = [(403, {})]
    assert "was not posted" in checkout.run("comment", "results.json").out


def test_rate_limits_are_obeyed(github):
    waits = []
    reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 300}
    github.refusals = [(429, {}), (403, {"retry-after": 7}), (403, reset), (502, {})]
    assert list(Api(github.url, "o/r", "token", waits.append).pages("/releases")) == []
    assert waits == [60, 7, pytest.approx(300, abs=30), 8]


def test_changed_lines_are_found_whatever_git_is_told_to_hide(checkout, tmp_path):
    library = Checkout(tmp_path / "library", "").write({"lib.c": "1\n"})
    library.commit()
    old = dict.fromkeys(["binary.c", "assumed.c", 'é "q".c', "same.c"], "1\n2\n")
    checkout.write(old | {"moved.c": "a\nb\nc\nd\n", ".gitattributes": "binary.c -diff\n"}).commit()
    checkout.git("-c", "protocol.file.allow=always", "submodule", "add", library.path, "sub")
    base = checkout.commit()
    checkout.git("update-index", "--assume-unchanged", "assumed.c")
    checkout.git("mv", "moved.c", "here.c")
    checkout.git("config", "diff.noprefix", "true")
    edited = dict.fromkeys(["binary.c", "assumed.c", 'é "q".c'], "1\n++ \x0c\r\n2\n")
    checkout.write(edited | {"new.c": "x\ny\n", "sub/lib.c": "1\n2\n", "sub/new.c": "z\n"})
    found = changed_lines(checkout.path, base, [*old, "here.c", "new.c", "sub/lib.c", "sub/new.c"])
    expected = {name: [2] for name in edited} | {
        "new.c": [1, 2],
        "sub/lib.c": [2],
        "sub/new.c": [1],
    }
    assert {name: lines for name, lines in found.items() if lines} == expected


@pytest.mark.parametrize("in_git", [True, False])
def test_the_gate_is_red_once_the_sources_are_not_those_that_ran(checkout, in_git):
    checkout.hello("jobs: {a: {nox: a}}").write({"noxfile.py": WRITES_A_FILE})
    if in_git:
        checkout.commit()
    checkout.write({"draft.c": "1"}).run("run", "a")
    with (checkout.path / "our output").open("w"):
        checkout.run("report", "--gate", "--out", "report")
    checkout.run("report", "--gate")
    for name in ("main.c", "draft.c", "new.c", "expected.txt", "matrix.yaml"):
        before = checkout.read(name) if (checkout.path / name).exists() else None
        checkout.write({name: f"{before}\n# edited"})
        assert f"{name} changed after the runs" in checkout.run("report", "--gate", status=1).out
        (checkout.path / name).unlink() if before is None else checkout.write({name: before})
    checkout.run("report", "--gate")
    checkout.commit()
    assert "the checkout is at" in checkout.run("report", "--gate", status=1).out


def test_the_gate_knows_of_a_failure_that_the_last_plan_lacks(checkout, tmp_path):
    switch = tmp_path / "fails"
    noxfile = f"{WRITES_A_FILE}@nox.session(python=False)\ndef b(session): session.run('test', '!', '-e', {str(switch)!r})\n"
    checkout.hello("jobs: {a: {nox: a}, b: {nox: b}}").write(
        {"noxfile.py": noxfile, "made.bin": ""}
    )
    switch.touch()
    checkout.run("run", "b", status=1)
    checkout.run("run", "a")
    assert "b last failed on these very sources" in checkout.run("report", "--gate", status=1).out
    switch.unlink()
    checkout.run("run", "b")
    checkout.run("run", "a")
    checkout.run("report", "--gate")


WRITES_A_FILE = "import nox\n@nox.session(python=False)\ndef a(session): open('made.bin', 'w').close()\n"  # fmt: skip


def test_a_nox_jobs_artifacts_are_those_that_it_wrote_or_that_git_tracks(checkout):
    checkout.hello("jobs: {a: {nox: a, artifacts: ['*.bin', main.c]}}").commit()
    checkout.write({"noxfile.py": WRITES_A_FILE, "old.bin": ""})
    for _ in range(2):
        assert "older files" in checkout.run("run", "a").out
    kept = (checkout.path / ".pipelines/_host/a.artifacts").iterdir()
    assert sorted(path.name for path in kept) == ["made.bin", "main.c"]
    checkout.replace("noxfile.py", "open('made.bin', 'w').close()", "pass")
    assert "wrote no file" in checkout.run("run", "a", status=1).out


def test_sarif_has_a_run_for_each_tool_that_ran_and_a_place_for_each_finding():
    def runs(*results):
        found = json.loads(render_sarif(Report(results=list(results))))["runs"]
        return {run["tool"]["driver"]["name"]: run["results"] for run in found}

    assert runs() == {"pipelines": []}
    gone = Finding(tool="abi", rule="removed", file="", line=0, message="f was removed")
    found = runs(result(CELLS[0], tools=("abi", "clang-tidy"), findings=(gone,)))
    assert found["clang-tidy"] == []
    assert found["abi"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "matrix.yaml"  # fmt: skip


def test_sarif_does_not_call_a_build_that_stopped_clean():
    def is_whole(line):
        report = Report(results=[result(CELLS[0], line, tools=("compiler",))])
        return json.loads(render_sarif(report))["runs"][0]["invocations"][0]["executionSuccessful"]

    assert (is_whole(None), is_whole("a.c:1:1: fatal error: no.h")) == (True, False)


@pytest.mark.parametrize(
    ("matrix", "vanished"),
    [
        ("axes: {compiler: [gcc, clang-20]}", "compiler clang-20"),
        ("axes: {distro: [debian-13, rocky-9], compiler: [clang-18]}", "distro rocky-9"),
        ("axes: {cuda: [11.8, 13.0]}\nsettings: {cuda-packages: compute-sanitizer}", "cuda 11.8"),
        ("axes: {distro: [debian-13, debian-12], compiler: [gcc, clang-18]}\njobs: {unit: {when: {distro: debian-12, compiler: clang-18}}}", "job unit"),
        ("axes: {distro: [debian-13, debian-12], compiler: [gcc, clang-18]}", None),
        ("axes: {cuda: [12.6, 13.0]}\nsettings: {nvcc: true}", None),  # that mix cannot work
    ],
)  # fmt: skip
def test_a_dropped_cell_is_reported_and_what_vanishes_whole_is_red(project, matrix, vanished):
    project.matrix(matrix).commit()
    store(project, [result(CELLS[0])])
    shown = project.run("report", "--gate", status=1 if vanished else 0).out
    assert "Dropped 1 cell, such as " in shown
    if vanished:
        assert f"Red: {vanished} runs in no cell, as the catalogue has no" in shown
        assert vanished in project.run("release", "--dry-run", status=2).err


@pytest.mark.parametrize(("compilers", "is_red"), [("[gcc, clang-18]", True), ("'*'", False)])
def test_a_cell_that_a_row_spells_out_must_run(project, compilers, is_red):
    rows = (
        f"[{{distro: debian-13, compiler: clang-18}}, {{distro: debian-12, compiler: {compilers}}}]"
    )
    project.matrix(f"axes: {{distro: [debian-13, debian-12], compiler: [gcc, clang-18]}}\ntiers: {{all: {{cells: {rows}}}}}")  # fmt: skip
    project.commit()
    store(project, [result(CELLS[0])])
    shown = project.run("report", "--gate", status=int(is_red)).out
    assert ("a row asks for distro debian-12 with compiler clang-18" in shown) is is_red
    project.run("ci", "--since", "HEAD", status=int(is_red))


def test_an_excluded_value_does_not_vanish(project):
    project.matrix("axes: {compiler: [gcc, clang-20]}\nexclude: {when: {compiler: clang-20}}")
    project.commit()
    store(project, [result(CELLS[0])])
    assert "Dropped" not in project.run("report", "--gate").out
