"""Finding the commit that broke a run, by git's own bisect in a clone."""

import re
from collections.abc import Callable
from typing import Literal

import msgspec

from pipelines.errors import InputError, MachineError, RunFailure
from pipelines.git import Clone
from pipelines.matrix.plan import describe
from pipelines.project.commits import project_at
from pipelines.project.project import Project
from pipelines.results.result import Result
from pipelines.support.text import comma_separated

Mark = Literal["good", "bad", "skip"]
TryRun = Callable[[Project], Result]
"""Does the run in a checkout, and returns its result or that of the run which stopped it."""


class TriedCommit(msgspec.Struct, frozen=True):
    """One commit that was tried."""

    commit: str
    mark: Mark
    reason: str | None


class Bisection:
    """One search. Every commit is built as today's matrix.yaml says."""

    def __init__(self, project: Project, run: TryRun, say: Callable[[str], None]) -> None:
        if not (project.repository and project.commit):
            raise InputError(f"{project.folder} has no git commit", "Bisecting needs a history.")
        self._project = project
        self._run = run
        self._say = say
        self._original = project.repository
        self._clone = Clone(project.output / "_bisect/search")
        self._checkout = project.output / "_bisect/checkout" / project.root.name
        self.trials: list[TriedCommit] = []

    def first_bad(self, good_ref: str, bad_ref: str) -> str:
        good = self._project.commit_named(good_ref)
        bad = self._project.commit_named(bad_ref)
        if good == bad or not self._original.is_ancestor(good, bad):
            raise InputError(
                f"{good_ref} does not come before {bad_ref}", "Name an earlier commit."
            )
        Clone.of(self._original.root, self._clone.root)
        fault = self._result_at(bad)
        if fault.status == "passed":
            fix = "Commit what breaks it, or name a commit with --bad."
            raise InputError(f"{describe(fault.id)} passes at {bad_ref}", fix)
        self._note(bad, "bad", fault)
        if self._try(good, fault) != "good":
            cause = f"{describe(fault.id)} fails at {good_ref} too: {self.trials[-1].reason}"
            raise InputError(cause, "Name a commit at which it passes.")
        self._clone.run("bisect", "start", "--no-checkout", bad, good, "--")
        # git's words for the end vary, but it then offers a commit that has been tried.
        while (commit := str(self._clone.commit("BISECT_HEAD"))) not in self._tried:
            self._clone.ask("bisect", self._try(commit, fault), commit)
        goods = (trial.commit for trial in self.trials if trial.mark == "good")
        left = self._clone.run("rev-list", "refs/bisect/bad", "--not", good, *goods).split()
        if len(left) > 1:
            fix = "The others of them fail for another cause, so the run cannot tell."
            raise RunFailure(f"it is one of {comma_separated((c[:12] for c in left), 20)}", fix)
        return left[0]

    @property
    def _tried(self) -> set[str]:
        return {trial.commit for trial in self.trials}

    def _try(self, commit: str, fault: Result) -> Mark:
        try:
            result = self._result_at(commit)
        except InputError as error:  # such as a commit from before the build files
            self.trials.append(TriedCommit(commit, "skip", error.cause))
            return "skip"
        return self._note(commit, mark_of(result, fault), result)

    def _note(self, commit: str, mark: Mark, result: Result) -> Mark:
        reason = result.cause.line if result.cause and mark != "good" else None
        self.trials.append(TriedCommit(commit, mark, reason))
        subject = self._clone.run("log", "-1", "--format=%h %s", commit).strip()
        why = f" ({reason})" if mark == "skip" else ""
        self._say(f"{mark:4} {subject}{why}")
        return mark

    def _result_at(self, commit: str) -> Result:
        result = self._run(project_at(self._project, commit, self._checkout))
        if result.status not in ("passed", "failed"):
            raise MachineError(f"at {commit[:12]}: {result.reason}", result.fix or "")
        return result


def mark_of(result: Result, fault: Result) -> Mark:
    """Say whether a result has the fault, is free of it, or failed for another cause."""
    tests = set(fault.tests_that("failed"))
    if result.status == "passed" or (tests and tests <= set(result.tests_that("passed"))):
        return "good"
    if result.id != fault.id:
        return "skip"
    if tests:
        return "bad" if tests & set(result.tests_that("failed")) else "skip"
    return "bad" if _cause_of(result) == _cause_of(fault) else "skip"


def _cause_of(result: Result) -> tuple[str | None, str]:
    """Name a fault without its line's number, which other commits move."""
    place = result.signature
    line = result.cause.line if result.cause else ""
    return result.step, re.sub(r"\d+", "N", line.partition(place)[2] or place)
