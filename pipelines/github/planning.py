"""The plan job: from an event to a stored plan, and to the matrix of jobs that will do it."""

import json
import os
from collections.abc import Callable, Sequence

import msgspec

from pipelines.config.model import Config
from pipelines.github.environments import require_reviewers
from pipelines.github.event import Event, append_to
from pipelines.github.runners import Runners, Shard
from pipelines.images.remotes import pin_dependencies
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import Plan, Run, make_plan
from pipelines.project.changes import changes_since
from pipelines.project.project import Project
from pipelines.results.deals import deals_for
from pipelines.results.plans import PlannedRun, StoredPlan, stored_plan, write_plan
from pipelines.results.result import Result
from pipelines.results.storage import prepare_output


def plan_for_event(
    project: Project, event: Event, earlier: Sequence[Result], warn: Callable[[str], None]
) -> tuple[Plan, StoredPlan]:
    """Plan the event's runs, store the plan, and give the workflow its matrix of jobs.

    The work is balanced by the times of the `earlier` results.
    """
    github = project.config.github
    base = event.merge_target(project.repository)
    changes = changes_since(project, base) if base else None
    choice = Choice(matrix=True, tier=event.tier(github), since=base)
    wanted = make_plan(project.matrix, choice, changes=changes)

    left_out = _left_out_runs(wanted.runs, project.config, event)
    runs = [run for run in wanted.runs if run not in left_out]
    compared_with = wanted.base or event.previous_commit(project.repository)
    plan = Plan(wanted.tier, runs, wanted.why, compared_with)
    seconds = {result.id: result.seconds for result in earlier if not result.cached}
    shards = Runners(github).pack(runs, seconds=seconds)
    require_reviewers((shard.environment for shard in shards if shard.environment), warn)

    index_of = {run: index for index, run in enumerate(runs)}
    shard_indices = []
    handed_over: set[int] = set()
    for shard in shards:
        shard_indices.append([index_of[run] for run in shard.runs])
        handed_over.update(index_of[build] for build in shard.received_builds)
    stored = msgspec.structs.replace(
        stored_plan(plan, project.commit),
        left_out=[PlannedRun.of(run.id, reason) for run, reason in left_out.items()],
        shards=shard_indices,
        handed_over=sorted(handed_over),
        later=[number for number, shard in enumerate(shards, 1) if shard.received_builds],
        dependencies=pin_dependencies(project, runs),
        deals=deals_for(runs, earlier),
        refresh=event.name == "schedule",
    )
    prepare_output(project.output)
    write_plan(project.output, stored)
    _write_job_outputs(project, event, shards)
    return plan, stored


def later_phases(project: Project) -> list[str]:
    """List the phases after the first that a shard may have, as `Shard.phase` names them."""
    jobs = project.matrix.variants
    phases = []
    if any(
        (job.spec.runs_on or job.part) and job.needs and not job.spec.environment for job in jobs
    ):
        phases.append("later")
    if any(job.spec.environment for job in jobs):
        phases.append("approved")
    return phases


def _left_out_runs(runs: Sequence[Run], config: Config, event: Event) -> dict[Run, str]:
    """Find the runs that this event cannot have, and the runs that need them, with the reasons."""
    reasons: dict[Run, str] = {}
    for run in runs:
        own_reason = _why_impossible(run, config, event)
        left_out_needs = [need for need in run.needs if need in reasons]
        if own_reason:
            reasons[run] = own_reason
        elif left_out_needs:
            reasons[run] = reasons[left_out_needs[0]]
    return reasons


def _why_impossible(run: Run, config: Config, event: Event) -> str | None:
    """Say why a run cannot be done for this event, or return None if it can."""
    if event.is_from_fork and not Runners(config.github).is_open_to_forks(run):
        return "a fork gets only the standard runners and those of github.fork-runners"
    secrets: list[str] = []
    if not run.is_build:
        secrets += [*config.secrets, *run.job.spec.secrets]
    if run.cell and config.github.registry is False:  # so the run must build its own image
        secrets += [*run.cell.raw_settings.setup_secrets, *run.job.spec.setup_secrets]
    if secrets and not event.has_secrets:
        return "forks and Dependabot get no secrets"
    return None


def _write_job_outputs(project: Project, event: Event, shards: Sequence[Shard]) -> None:
    """Set the plan job's outputs, from which the workflow makes its other jobs."""
    entries = [shard.matrix_entry(number, len(shards)) for number, shard in enumerate(shards, 1)]
    outputs = {"shards": entries}
    phases = later_phases(project)
    if phases:
        outputs |= {phase: [] for phase in ("first", *phases)}
        for shard, entry in zip(shards, entries, strict=True):
            outputs[shard.phase].append(entry)
    for name, value in outputs.items():
        compact_json = json.dumps(value, separators=(",", ":"))
        append_to("GITHUB_OUTPUT", f"{name}={compact_json}\n")
    # For any other event, GitHub itself gives the workflow the branch's plain name.
    if event.name == "merge_group":
        target = event.target_branch or os.environ.get("GITHUB_REF_NAME")
        append_to("GITHUB_OUTPUT", f"target={target}\n")
