"""The bodies of the tasks that run jobs."""

import dataclasses
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from msgspec.structs import fields

from pipelines.config.merge import plain
from pipelines.errors import ExitStatus, InputError
from pipelines.github.event import append_to
from pipelines.matrix.plan import Plan
from pipelines.matrix.shards import parse_shard
from pipelines.project.commits import base_commit
from pipelines.project.project import Project, open_project
from pipelines.project.watching import marks_of, wait_for_edit
from pipelines.report.display import Streaming, display
from pipelines.report.launches import launches_text
from pipelines.report.overviews import why_lines
from pipelines.report.style import Style
from pipelines.report.terminal import render_text
from pipelines.results.plans import StoredPlan, read_plan, revive
from pipelines.results.report import Report
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import open_runner
from pipelines.support.actions import is_on_github
from pipelines.tasks.common import (
    choice_of,
    commands_of,
    emit,
    flags_of,
    options_of,
    plan_of,
    progress_stream,
    project_of,
    say,
    shard_of,
)
from pipelines.tasks.definitions import CiTask, JobTask
from pipelines.tasks.flags import LaunchFlags, RunFlags, VariantFlag

# The room for each of a workflow run's two caches, which its shards share. A repository has 10 GB.
_ACTIONS_CACHE_BYTES = 1 << 30


def run_job(task: JobTask) -> int:
    """Run the task's job in the chosen cells, with the jobs that it needs."""
    variant = flags_of(task, VariantFlag).variant
    dry_run = flags_of(task, LaunchFlags).dry_run
    return _run_jobs(task, str(task.job), variant, dry_run=dry_run)


def _run_jobs(
    task: RunFlags, job: str | None, variant: str | None = None, *, dry_run: bool = False
) -> int:
    """Run one job, or every job if `job` is None: once, or with --watch after each edit."""
    if task.watch and not dry_run:
        return _watch(task, partial(_run_once, task, job, variant, dry_run=False))
    return _run_once(task, job, variant, dry_run=dry_run)


def _watch(task: RunFlags, run: Callable[[], int]) -> NoReturn:
    """Run after each edit, until interrupted. A mistake in matrix.yaml does not end the watch."""
    project = open_project(task.file)
    while True:
        marks = marks_of(project.source, [project.file])
        try:
            if run() == ExitStatus.INTERRUPTED:
                raise KeyboardInterrupt
            project = open_project(task.file)
        except InputError as error:
            say(str(error))
        say("Watching for the next edit. Ctrl-C ends it.")
        wait_for_edit(project.source, [project.file], marks)


def _run_once(task: RunFlags, job: str | None, variant: str | None, *, dry_run: bool) -> int:
    """Read matrix.yaml, plan the chosen runs, and do them or only show their launches."""
    project = project_of(task)
    options = dataclasses.replace(options_of(task, project, job), scans_branches=job is None)
    choice = choice_of(task, every_cell=bool(task.shard))
    plan = shard_of(task, plan_of(project, choice, job, variant))
    if job and options.only_tests.get(job):
        plan = plan.unsplit(job)
    if task.against:
        plan = dataclasses.replace(plan, base=base_commit(project, task.against))
    if dry_run:
        return _show_launches(task, project, options, plan)
    return _run_plan(task, project, options, plan, job=job)


def ci(task: CiTask) -> int:
    """Run every job in the chosen cells, or do the runs of a stored plan."""
    if not task.plan:
        return _run_jobs(task, None)
    project = project_of(task)
    if task.tier or task.only or task.where or task.since or task.against:
        raise InputError("--plan has already chosen the runs", "Leave out the other choices.")
    if task.watch:
        raise InputError("a stored plan is for one commit, so it cannot be watched", "Drop --plan.")
    return _run_stored_plan(task, project, read_plan(Path(task.plan)))


def _run_stored_plan(task: CiTask, project: Project, stored: StoredPlan) -> int:
    """Do a stored plan's runs, or one shard of them, as a job of the CI workflow does."""
    options = options_of(task, project)
    options = dataclasses.replace(
        options,
        refresh=stored.refresh,
        is_scheduled=stored.refresh or options.is_scheduled,
        scans_branches=True,
        pins=stored.dependencies,
        deals=stored.deals,
        follows_registry=True,
    )
    if stored.shards:
        bytes_for_shard = _ACTIONS_CACHE_BYTES // len(stored.shards)
        options = dataclasses.replace(options, cache_file_size=bytes_for_shard)
    whole_plan = revive(stored, project.matrix, project.commit)
    plan = shard_of(task, whole_plan, stored.shards)

    if task.shard:
        shard_number, _ = parse_shard(task.shard)
        # A shard that starts first leaves its builds for the later shards, on other runners.
        if shard_number not in stored.later:
            build_ids = frozenset(stored.runs[index].id for index in stored.handed_over)
            options = dataclasses.replace(options, handed_over=build_ids)
            if any(run.id in build_ids for run in plan.runs):
                append_to("GITHUB_OUTPUT", "hands-over=true\n")
    return _run_plan(task, project, options, plan, stored.id)


def _run_plan(
    task: RunFlags,
    project: Project,
    options: RunOptions,
    plan: Plan,
    plan_id: str | None = None,
    job: str | None = None,
) -> int:
    """Do a plan's runs with a display of their progress, print the report, and return the status.

    `plan_id` is that of a stored plan, and `job` is the one job that the user asked for.
    """
    streaming = _choose_streaming(task, options, plan, job)
    with (
        display(progress_stream(task), plan, streaming) as progress,
        open_runner(project, options, progress) as runner,
    ):
        for line in why_lines(plan):
            progress.say(line)
        verdict = runner.run(plan, progress.finished, plan_id)
        interrupted = runner.interrupted
    if job is None and not plan_id:  # a stored plan's shards leave this to their gate
        objections = [*verdict.objections, *project.matrix.tiers.vanished()]
        unjudged = _thresholds_left_to_gate(project)
        verdict = dataclasses.replace(verdict, objections=objections, unjudged=unjudged)

    has_run = not all(result.cached for result in verdict.results)
    if has_run and plan_id:  # else the workflow's caches are not worth saving again
        append_to("GITHUB_OUTPUT", "ran=true\n")
    gap = "\n" if has_run else ""  # between the lines of progress and the report
    report = Report.of(verdict)
    commands = commands_of(task)
    style = Style(sys.stdout)
    emit(
        task,
        lambda: {"results": plain(verdict.results), "objections": verdict.objections},
        lambda: gap + render_text(report, commands, style, in_full=options.quick),
    )
    return ExitStatus.INTERRUPTED if interrupted else verdict.status


def _thresholds_left_to_gate(project: Project) -> list[str]:
    """Name the project's thresholds, so that nobody takes a passed `ci` to mean that they hold."""
    limits = project.config.report
    names = [
        field.encode_name for field in fields(limits) if getattr(limits, field.name) is not None
    ]
    if not names:
        return []
    return [f"{', '.join(names)}, as only `report --gate` applies thresholds"]


def _choose_streaming(
    task: RunFlags, options: RunOptions, plan: Plan, job: str | None
) -> Streaming:
    """Stream a single run's output as it is, and that of several runs only with --verbose."""
    # One job in one cell counts as a single run, though the build goes before it.
    asked_runs = [run for run in plan.runs if job is None or run.job.job == job]
    is_single = len(asked_runs) == 1 and not options.repeats
    if is_single and not (task.json or options.quick or is_on_github()):
        return "plain"
    return "tagged" if task.verbose else None


def _show_launches(task: RunFlags, project: Project, options: RunOptions, plan: Plan) -> int:
    """Print how each run with nodes would be launched, for --dry-run."""
    from pipelines.runner.spec.launch import LaunchSpec  # few commands need the clusters' code

    with display(sys.stderr) as progress, open_runner(project, options, progress) as runner:
        specs = map(runner.preparer.spec, plan.runs)
        launches = [spec.describe() for spec in specs if isinstance(spec, LaunchSpec)]
    if not launches:
        raise InputError("--dry-run shows launches, and this job has no nodes", "Use `plan`.")
    emit(task, lambda: {"launches": launches}, lambda: launches_text(launches))
    return ExitStatus.OK
