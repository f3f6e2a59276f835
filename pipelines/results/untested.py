"""What no cell reached: branches of `#if` lines, whole files, and tests."""

from collections.abc import Iterable

import msgspec

_ALWAYS_FALSE = {"0", "!1"}
"""The conditions of `#if 0`, and of the `#else` of `#if 1`."""


class Branch(msgspec.Struct, frozen=True, kw_only=True):
    """The code after one `#if`, `#elif` or `#else`."""

    line: int
    condition: str
    inside: int = 0
    """The line of the enclosing branch, or 0 if there is none."""


UntakenBranches = dict[str, list[Branch]]
"""For each file that a run compiled or included, the branches that the run did not take."""


class UntestedBranch(msgspec.Struct, frozen=True, kw_only=True):
    """A branch that no run took, with the condition that would reach it."""

    file: str
    line: int
    condition: str


class Untested(msgspec.Struct, frozen=True, kw_only=True):
    """The branches, files and tests that the runs of one plan did not reach."""

    branches: list[UntestedBranch] = []
    files: list[str] = []
    tests: list[str] = []
    conditions: dict[str, str] = {}
    """For each of `tests`, why it did not run."""
    gaps: list[str] = []
    """Reasons why these lists may be wrong or incomplete."""


def taken_by_none(runs: Iterable[UntakenBranches]) -> tuple[list[UntestedBranch], set[str]]:
    """Return the outermost branches that no run took, and all files that any run read."""
    never_taken: dict[str, set[Branch]] = {}
    for run in runs:
        for file, untaken in run.items():
            if file in never_taken:
                never_taken[file] = never_taken[file].intersection(untaken)
            else:
                never_taken[file] = set(untaken)

    outermost = []
    for file, branches in sorted(never_taken.items()):
        untaken_lines = {branch.line for branch in branches}
        for branch in sorted(branches, key=lambda branch: branch.line):
            if branch.inside in untaken_lines or _is_disabled(branch):
                continue
            untested = UntestedBranch(file=file, line=branch.line, condition=branch.condition)
            outermost.append(untested)
    return outermost, set(never_taken)


def _is_disabled(branch: Branch) -> bool:
    """Say whether no configuration can reach a branch, as with `#if 0`."""
    return any(term in _ALWAYS_FALSE for term in branch.condition.split(" && "))
