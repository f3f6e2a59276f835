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
"""git's word for how a commit did. A commit that fails for another cause is skipped."""
TryRun = Callable[[Project], Result]
"""Does the run in a checkout, and returns its result or that of the run which stopped it."""

_SHORT_COMMIT_LENGTH = 12
_MOST_COMMITS_NAMED = 20
_NUMBER = r"\d+"


class TriedCommit(msgspec.Struct, frozen=True):
    """A commit that was tried, with its mark and, unless it is good, the cause of its failure."""

    commit: str
    mark: Mark
    reason: str | None


class Bisection:
    """A search for the commit that broke a run. Each commit is built as today's matrix.yaml says.

    `trials` lists the commits that have been tried, in order.
    """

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
        """Return the first commit after `good_ref` at which the run fails as at `bad_ref`."""
        good = self._project.commit_named(good_ref)
        bad = self._project.commit_named(bad_ref)
        if good == bad or not self._original.is_ancestor(good, bad):
            raise InputError(
                f"{good_ref} does not come before {bad_ref}", "Name an earlier commit."
            )
        Clone.of(self._original.root, self._clone.root)

        failure = self._result_at(bad)
        if failure.status == "passed":
            fix = "Commit what breaks it, or name a commit with --bad."
            raise InputError(f"{describe(failure.id)} passes at {bad_ref}", fix)
        self._record(bad, "bad", failure)
        if self._try_commit(good, failure) != "good":
            cause = f"{describe(failure.id)} fails at {good_ref} too: {self.trials[-1].reason}"
            raise InputError(cause, "Name a commit at which it passes.")

        suspects = self._narrow_down(good, bad, failure)
        if len(suspects) > 1:
            short_hashes = [commit[:_SHORT_COMMIT_LENGTH] for commit in suspects]
            cause = f"it is one of {comma_separated(short_hashes, _MOST_COMMITS_NAMED)}"
            fix = "The others of them fail for another cause, so the run cannot tell."
            raise RunFailure(cause, fix)
        return suspects[0]

    def _narrow_down(self, good: str, bad: str, failure: Result) -> list[str]:
        """Try the commits that git bisect offers, and list those that may be the first bad one."""
        self._clone.run("bisect", "start", "--no-checkout", bad, good, "--")
        while True:
            commit = str(self._clone.commit("BISECT_HEAD"))
            # git's words for the end vary, but it then offers a commit that has been tried.
            if any(trial.commit == commit for trial in self.trials):
                break
            mark = self._try_commit(commit, failure)
            self._clone.ask("bisect", mark, commit)
        good_commits = [trial.commit for trial in self.trials if trial.mark == "good"]
        return self._clone.run("rev-list", "refs/bisect/bad", "--not", good, *good_commits).split()

    def _try_commit(self, commit: str, failure: Result) -> Mark:
        """Do the run at a commit, and record whether it shows the `failure`."""
        try:
            result = self._result_at(commit)
        except InputError as error:  # such as a commit from before the build files
            self.trials.append(TriedCommit(commit, "skip", error.cause))
            return "skip"
        mark = mark_of(result, failure)
        self._record(commit, mark, result)
        return mark

    def _record(self, commit: str, mark: Mark, result: Result) -> None:
        """Add a commit to `trials`, and tell the user how it did."""
        reason = None
        if result.cause and mark != "good":
            reason = result.cause.line
        self.trials.append(TriedCommit(commit, mark, reason))
        subject = self._clone.run("log", "-1", "--format=%h %s", commit).strip()
        message = f"{mark:4} {subject}"
        if mark == "skip":
            message += f" ({reason})"
        self._say(message)

    def _result_at(self, commit: str) -> Result:
        """Do the run at a commit. Raise MachineError if it neither passes nor fails."""
        result = self._run(project_at(self._project, commit, self._checkout))
        if result.status not in ("passed", "failed"):
            cause = f"at {commit[:_SHORT_COMMIT_LENGTH]}: {result.reason}"
            raise MachineError(cause, result.fix or "")
        return result


def mark_of(result: Result, failure: Result) -> Mark:
    """Say whether a result shows the `failure`, is free of it, or failed for another cause."""
    if result.status == "passed":
        return "good"
    broken_tests = set(failure.tests_that("failed"))
    if broken_tests and broken_tests <= set(result.tests_that("passed")):
        return "good"
    if result.id != failure.id:  # a run that it needs has failed, such as the build
        return "skip"
    if broken_tests:
        is_same_failure = not broken_tests.isdisjoint(result.tests_that("failed"))
    else:
        is_same_failure = result.step == failure.step and _message_of(result) == _message_of(
            failure
        )
    return "bad" if is_same_failure else "skip"


def _message_of(result: Result) -> str:
    """Return what a failure says, without its place and its numbers, which other commits move."""
    line = result.cause.line if result.cause else ""
    _, _, after_signature = line.partition(result.signature)
    return re.sub(_NUMBER, "N", after_signature or result.signature)
