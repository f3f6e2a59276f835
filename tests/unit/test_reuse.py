"""The rule by which runs and trees are reused, and the words for why one is not."""

import os
import shutil
import stat
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.matrix.paths import PathFilter
from pipelines.project.listing import Listing
from pipelines.runner.checks.tests.programs import used_a_program
from pipelines.runner.options import RunOptions
from pipelines.runner.reuse.direct_mode import DirectMode, DirectModeUse
from pipelines.runner.reuse.reads import Reads, ReuseRule, source_names
from pipelines.runner.reuse.stores import FolderStore
from pipelines.runner.reuse.trees import digest_of_outputs
from pipelines.runner.sites.cell.protocol import TreeChanges, TreeEntry, read_opened
from tests.support import ROOT

RULE = ReuseRule(PathFilter(ignore=("lib/ci/**",)), "lib", "lib/matrix.yaml")


def file(content="a", size=1, kind="f"):
    return f"{kind}{content * 64}{size}"


NAMES = ["a.c", "b.c", "data.bin", "README", "docs/a.md", "ci/run", "matrix.yaml"]
SOURCES = dict.fromkeys(NAMES, file()) | {"link": "la.c"}
OPENED = Reads(files=("a.c",))
OF_JOB = Reads(files=("a.c",), sizes="all")


def edited(edits, repository=""):
    return Listing({name: state for name, state in (SOURCES | edits).items() if state}, repository)


@pytest.mark.parametrize(
    ("reads", "edits", "why"),
    [
        (OPENED, {"a.c": file("b")}, "a.c changed"),
        (OPENED, {"b.c": file("b", 2), "data.bin": file("b", 2)}, None),
        (OPENED, {"docs/b.md": file()}, "docs/b.md is new"),
        (OPENED, {"b.c": None}, "b.c was removed"),
        (OPENED, {"b.c": file(kind="x")}, "b.c changed"),
        (OPENED, {"b.c": file("b", 0)}, "b.c changed"),
        (OPENED, {"link": "lb.c"}, "link changed"),
        (OF_JOB, {"b.c": file("b")}, None),
        (OF_JOB, {"b.c": file("b", 2)}, "the size of b.c changed"),
        (OF_JOB, dict.fromkeys(NAMES[5:], file("b", 2)), None),
        (Reads(files=("README",)), {"README": file("b")}, "README changed"),
        (Reads(sizes="data"), {"b.c": file("b", 2)}, None),
        (Reads(sizes="data"), {"data.bin": file("b", 2)}, "the size of data.bin changed"),
    ],
)
def test_what_counts_as_a_change(reads, edits, why):
    assert RULE.first_change(edited({}), edited(edits), reads) == why


def test_only_a_step_that_opened_the_repository_depends_on_it():
    old, new = edited({}, "one"), edited({}, "two")
    assert RULE.first_change(old, new, OF_JOB) is None
    names = source_names(["build/.git/HEAD", "src/a.c", "other/b.c", "src/made.h"], ("src", "build"), new)  # fmt: skip
    assert names == (".git", "a.c")
    assert "staged files changed" in RULE.first_change(old, new, Reads(files=names))


states = st.builds(file, st.sampled_from("ab"), st.integers(0, 2), st.sampled_from("fx"))
edits = st.dictionaries(st.sampled_from([*SOURCES, "new"]), states | st.none(), max_size=2)
listings = st.builds(edited, edits, st.sampled_from(["one", "two"]))
reads = st.builds(
    Reads,
    files=st.lists(st.sampled_from([*NAMES, ".git"]), max_size=3).map(tuple),
    sizes=st.sampled_from(["none", "data", "all"]),
)


@given(listings, listings, reads)
def test_a_key_changes_exactly_when_there_is_a_reason_to_give(old, new, reads):
    is_same = RULE.view(old, reads) == RULE.view(new, reads)
    assert is_same == (RULE.first_change(old, new, reads) is None)


@pytest.mark.parametrize(
    ("name", "sizes", "counts"),
    [
        ("README", "data", True),
        ("data.bin", "data", True),
        ("a.c", "data", False),
        ("a.c", "all", True),
        ("ci/run", "all", False),
    ],
)
def test_only_the_projects_own_filters_say_that_a_size_cannot_matter(name, sizes, counts):
    rule = ReuseRule(PathFilter(ignore=("ci/**",)), ".", "matrix.yaml")
    old, new = (Listing({name: file(size=size)}) for size in (1, 2))
    assert bool(rule.first_change(old, new, Reads(sizes=sizes))) is counts


def tree(made, removed=()):
    files = {path: TreeEntry(stat.S_IFREG | 0o644, "a" * 64) for path in made}
    return TreeChanges(made=files | (made if isinstance(made, dict) else {}), removed=list(removed), built=[])  # fmt: skip


@pytest.mark.parametrize(
    ("other", "counts"),
    [
        (tree(["bin/app"]), True),
        (tree({"install/lib.so": TreeEntry(stat.S_IFLNK, "target")}), True),
        (tree({"build/empty": TreeEntry(stat.S_IFDIR, "")}), True),
        (tree({"src/a.c": TreeEntry(stat.S_IFREG | 0o644, "b" * 64)}), True),
        (tree({"src/a.c": TreeEntry(stat.S_IFREG | 0o755, "a" * 64)}), True),
        (tree([], removed=["src/a.c"]), True),
        (tree(["src/a.c", "build/.ninja_log", "src/.git/index"]), False),
    ],
)
def test_all_that_a_build_leaves_is_in_its_jobs_keys(other, counts):
    hashes = {digest_of_outputs(each, ("src",), edited({})) for each in (tree([]), other)}
    assert len(hashes) == 1 + counts


@pytest.mark.parametrize(
    ("made", "passed", "is_stale", "keeps_token"),
    [
        (["build/a.h", "install/a.h", "build/new.o"], True, False, True),
        (["build/a.h", "install/a.h", "beside.h"], True, True, False),
        (["install/a.h"], True, True, False),
        (["build/a.h"], False, False, True),
        ([], False, False, False),
        (["build/a.h", "build/table"], False, True, False),
    ],
)
def test_ccaches_direct_mode_holds_while_a_build_generates_the_same_names(made, passed, is_stale, keeps_token):  # fmt: skip
    attempt = DirectModeUse.after(DirectMode("token", frozenset(["build/a.h", "install/a.h"])))
    assert attempt.may_be_stale(tree(made), passed=passed) is is_stale
    following = DirectModeUse.after(attempt.outcome(tree(made), passed=passed))
    assert (following.token == "token") is keeps_token


def test_a_build_whose_names_always_differ_is_not_always_done_twice():
    last, twice = None, []
    for name in "abcddd":
        attempt = DirectModeUse.after(last)
        twice.append(attempt.may_be_stale(tree([f"{name}.h"]), passed=True))
        last = attempt.outcome(tree([f"{name}.h"]), passed=True)
    assert (twice, last.token) == ([False, True, False, False, False, False], attempt.token)


@pytest.mark.parametrize(
    ("records", "linked", "ran"),
    [
        (["xbuild/app"], [], True),
        (["xbuild/app"], ["build/app"], False),
        (["l"], ["build/app"], True),
        (["ssrc/run-tests"], [], True),
        (["osrc/run tests.py"], [], True),
        (["sbuild/libtool"], [], False),
        (["obuild/liba.a", "obuild/test.c"], [], False),
        (["obuild/Makefile"], [], False),
        (["dbuild/liba.so.1"], [], True),
        (["dbuild/liba.so.1"], ["build/app"], False),
        (["?build/run.sh"], [], None),
        (["?build/run.sh", "xbuild/app"], [], True),
    ],
)
def test_what_shows_that_a_test_ran(records, linked, ran):
    assert used_a_program(read_opened(records), linked, ["build/libtool"]) is ran


def test_a_folder_of_results_keeps_to_its_size_and_loses_what_killed_writers_left(tmp_path):
    ages = {f"{'a' * 64}.tar": 30, f"{'b' * 64}.tar": 20, "theirs.tar": 9000}
    ages |= {f".{'c' * 64}.tar.1.2.partial": 9000, f".{'d' * 64}.tar.1.2.partial": 1}
    for name, age in ages.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    FolderStore(tmp_path).evict(150)
    assert sorted(path.name[:2] for path in tmp_path.iterdir()) == [".d", "bb", "th"]


@pytest.mark.parametrize(("runner", "gibibytes"), [("github-hosted", 6), ("self-hosted", 20)])
def test_the_cache_fits_on_the_disk_of_a_hosted_runner(monkeypatch, runner, gibibytes):
    monkeypatch.delenv("PIPELINES_CACHE_SIZE", raising=False)
    monkeypatch.setenv("RUNNER_ENVIRONMENT", runner)
    assert RunOptions().cache_size == gibibytes * 2**30


def test_every_file_of_the_toolkit_is_in_the_key(tmp_path):
    shutil.copytree(ROOT / "pipelines", tmp_path / "pipelines", ignore=shutil.ignore_patterns("__pycache__"))  # fmt: skip
    code = """
from pipelines.runner.reuse.keys import toolkit_digest as digest
for name in ("support/log.py", "triage/rules.yaml", "runner/sites/cell/bin/observe.c", "git.py"):
    print(digest.__wrapped__())
    with open(f"pipelines/{name}", "a") as file: file.write(" ")
"""
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True)
    assert len(set(printed.split())) == 4
