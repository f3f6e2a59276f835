"""The stored form of a plan, which tells the gate what results to expect."""

import uuid
from pathlib import Path
from typing import Self

import msgspec

from pipelines.errors import InputError
from pipelines.matrix.choice import Choice
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.plan import Plan, RunId, describe, make_plan
from pipelines.results.result import Result
from pipelines.results.storage import encode, read_stored
from pipelines.support.files import write_whole

PLAN_FILE = "_plan.json"


class PlannedRun(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A reference to one run, or to one of its tests, in a stored plan or report."""

    job: str
    cell: str | None
    variant: str | None
    reason: str | None = None
    """Why the run was left out of the plan, if it was."""
    test: str | None = None
    """The name of a test, if this refers to one test and not to the whole run."""

    @classmethod
    def of(cls, run: RunId, reason: str | None = None) -> Self:
        job, cell, variant = run
        return cls(job=job, cell=cell, variant=variant, reason=reason)

    @property
    def why_left_out(self) -> str:
        return self.reason or "a fork gets no self-hosted runner"

    @property
    def id(self) -> RunId:
        return self.job, self.cell, self.variant


class StoredPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of _plan.json."""

    version: int = 1
    id: str
    """Each result records this id, so that results left by an earlier command are ignored."""
    tier: str
    commit: str | None = None
    base: str | None = None
    runs: list[PlannedRun]
    left_out: list[PlannedRun] = []
    """Runs that need a runner or a secret that this pull request does not get."""
    why: dict[str, str] = {}
    """Under --since: for each job, why it runs or does not."""
    shards: list[list[int]] = []
    """For each job on GitHub, the indices in `runs` of the runs that it does."""
    handed_over: list[int] = []
    """The indices in `runs` of the builds that one shard does for a later shard."""
    later: list[int] = []
    """The numbers, from 1, of the shards that wait for such a build."""
    dependencies: dict[str, str] = {}
    """The commit of each dependency, so that all shards build the same code."""
    deals: dict[str, dict[str, int]] = {}
    """For each split job, the part of each test, so that all shards deal alike."""
    refresh: bool = False
    uncommitted: dict[str, str] | None = None
    """A hash of each uncommitted file. Only a plan that an earlier release has run has this."""

    def owns(self, result: Result) -> bool:
        """Say whether a result was made under this plan, and at its commit."""
        return (result.plan, result.commit) == (self.id, self.commit)


def stored_plan(plan: Plan, commit: str | None, plan_id: str | None = None) -> StoredPlan:
    """Convert a plan to its stored form, with a random id unless `plan_id` is given."""
    return StoredPlan(
        id=plan_id or uuid.uuid4().hex,
        tier=plan.tier,
        commit=commit,
        base=plan.base,
        runs=[PlannedRun.of(run.id) for run in plan.runs],
        why=plan.why,
    )


def write_plan(output: Path, plan: StoredPlan) -> None:
    write_whole(output / PLAN_FILE, encode(plan))


def read_plan(path: Path) -> StoredPlan:
    return read_stored(path, StoredPlan, "plan")


def revive(stored: StoredPlan, matrix: Matrix, commit: str | None) -> Plan:
    """Rebuild a runnable plan from a stored one, with this checkout's matrix.

    Raises InputError if the checkout is at another commit, or its tier lacks a stored run.
    """
    if stored.commit != commit:
        cause = f"the plan is for commit {stored.commit}, and this checkout is at {commit}"
        raise InputError(cause, "Plan again.")
    cells = frozenset(run.cell for run in stored.runs if run.cell)
    available = {}
    if stored.runs:
        choice = Choice(tier=stored.tier, among=cells)
        available = {run.id: run for run in make_plan(matrix, choice).runs}
    runs = []
    for planned in stored.runs:
        if planned.id not in available:
            cause = f'the plan has {describe(planned.id)}, which tier "{stored.tier}" does not'
            raise InputError(cause, "Plan again.")
        runs.append(available[planned.id])
    return Plan(stored.tier, runs, base=stored.base)
