"""What the shared flags mean: the project, the plan, the runner's options, and the output."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from pipelines.config.scalars import parse_switch_or_text
from pipelines.engines import ENGINES
from pipelines.errors import InputError
from pipelines.matrix.choice import Choice
from pipelines.matrix.jobs import LOCAL_CLUSTER
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Plan, make_plan
from pipelines.matrix.shards import parse_shard, split
from pipelines.project.changes import changes_since
from pipelines.project.project import Project, open_project
from pipelines.report.commands import Commands
from pipelines.runner.options import RunOptions
from pipelines.support import secrets
from pipelines.support.text import suggest
from pipelines.tasks import flags
from pipelines.tasks.command import TaskBase

T = TypeVar("T", bound=TaskBase)


def emit(task: flags.JsonFlag, data: Callable[[], object], text: Callable[[], str]) -> None:
    """Print a task's outcome: `data` as JSON with --json, and else `text`. Only one is computed."""
    # json's own indenting is ten times slower.
    output = msgspec.json.format(json.dumps(data())) if task.json else text()
    print(secrets.mask_logins(output), flush=True)


def say(message: str) -> None:
    """Print a message to standard error, with logins in URLs hidden."""
    print(secrets.mask_logins(message), file=sys.stderr)


def progress_stream(task: flags.JsonFlag) -> IO[str]:
    """Return the stream for progress. With --json, standard output is for the JSON alone."""
    return sys.stderr if task.json else sys.stdout


def project_of(task: flags.FileFlag) -> Project:
    """Open the task's project, and print the warnings about its matrix.yaml."""
    project = open_project(task.file)
    for warning in project.matrix.warnings:
        say(f"warning: {warning}")
    return project


def choice_of(task: flags.ChoiceFlags, *, every_cell: bool = False) -> Choice:
    """Gather the flags that choose cells and runs. `every_cell` implies --matrix."""
    return Choice(
        matrix=every_cell or task.matrix,
        tier=task.tier,
        only=task.only,
        where=task.where,
        since=task.since,
    )


def plan_of(
    project: Project, choice: Choice, job: str | None = None, variant: str | None = None
) -> Plan:
    """Plan the chosen runs of one job, or of every job. With --since, git says what changed."""
    changes = changes_since(project, choice.since) if choice.since else None
    return make_plan(project.matrix, choice, job, variant, changes)


def shard_of(task: flags.ShardFlag, plan: Plan, packed: Sequence[Sequence[int]] = ()) -> Plan:
    """Narrow a plan to the task's --shard.

    `packed` are the shards of a stored plan, each as indices into the plan's runs.
    """
    if not task.shard:
        return plan
    number, total = parse_shard(task.shard)
    if packed:
        parts = []
        for indices in packed:
            parts.append([plan.runs[index] for index in indices])
    else:
        parts = split(plan.runs, total)
    if len(parts) != total:
        raise InputError(f"the plan has {len(parts)} shards, not {total}", "Plan again.")

    runs = parts[number - 1]
    # With --since nobody can know beforehand how many shards will have work.
    if not runs and not flags_of(task, flags.ChoiceFlags).since:
        filled_count = sum(1 for part in parts if part)
        fix = f"The plan makes at most {filled_count} shards."
        raise InputError(f"--shard {task.shard} leaves no run", fix)
    return dataclasses.replace(plan, runs=runs)


def options_of(
    task: TaskBase, project: Project | None = None, job: str | None = None
) -> RunOptions:
    """Make the runner's options from the flags and the environment. --test applies to `job`."""
    default_engine = next(iter(ENGINES))
    engine = flags_of(task, flags.EngineFlag).engine or default_engine
    if engine not in ENGINES:
        raise InputError(f'unknown engine "{engine}"', suggest(engine, ENGINES))

    node_flags = flags_of(task, flags.NodeFlags)
    cluster = node_flags.cluster
    clusters = [LOCAL_CLUSTER]
    if project:
        clusters += project.config.clusters
    if cluster and cluster not in clusters:
        raise InputError(f'unknown cluster "{cluster}"', suggest(cluster, clusters))

    run_flags = flags_of(task, flags.RunFlags)
    is_quick = run_flags.quick or run_flags.watch
    if run_flags.force and is_quick:
        fix = "Choose one. To start a quick tree anew, run `clean --caches`."
        raise InputError("--force trusts nothing, and --quick trusts the kept tree", fix)

    read_only_variable = parse_switch_or_text(os.environ.get("PIPELINES_READ_ONLY_CACHE", ""))
    return RunOptions(
        registry_login=_registry_login(),
        compile_cache=Path(run_flags.compile_cache) if run_flags.compile_cache else None,
        shared_cache=run_flags.shared_cache or os.environ.get("PIPELINES_SHARED_CACHE") or None,
        shared_cache_is_read_only=run_flags.read_only_cache or bool(read_only_variable),
        engine=engine,
        parallel=flags_of(task, flags.ParallelFlag).parallel,
        fail_fast=run_flags.fail_fast,
        force=run_flags.force,
        quick=is_quick,
        only_tests={job: flags_of(task, flags.TestFlag).test} if job else {},
        repeats=_repeats(task, project, job),
        no_pull=flags_of(task, flags.PullFlag).no_pull,
        registry=_registry_of(task),
        home=project.folder if project else None,
        cluster=cluster,
        platform=node_flags.platform,
    )


def _repeats(task: TaskBase, project: Project | None, job: str | None) -> dict[str, int]:
    """Map the jobs to which --repeat applies to its number: the one job, or all but the build."""
    times = flags_of(task, flags.RepeatFlag).repeat
    if not (times and project):
        return {}
    if job == BUILD:
        raise InputError("--repeat runs a job again on one build", "To build again, use --force.")
    jobs = [job] if job else [name for name in project.matrix.jobs if name != BUILD]
    return dict.fromkeys(jobs, times)


def _registry_of(task: TaskBase) -> str | None:
    """Return the registry of --registry or of the environment, as the start of an image's name."""
    registry = flags_of(task, flags.ImageFlags).registry or os.environ.get("PIPELINES_REGISTRY")
    if not registry:
        return None
    # Image names are lower case, whereas a GitHub owner's name need not be.
    return registry.lower().rstrip("/")


def _registry_login() -> dict[str, str] | None:
    token = os.environ.get("PIPELINES_REGISTRY_TOKEN")
    if not token:
        return None
    return {"username": os.environ.get("PIPELINES_REGISTRY_USER", ""), "password": token}


def commands_of(task: TaskBase) -> Commands:
    """Make the writer of suggested commands, which repeat this call's program and flags."""
    file = flags_of(task, flags.FileFlag).file
    engine = flags_of(task, flags.EngineFlag).engine
    node_flags = flags_of(task, flags.NodeFlags)
    return Commands(
        program=_program_name(),
        flags=_flag_words(file=file, engine=engine),
        node_flags=_flag_words(cluster=node_flags.cluster, platform=node_flags.platform),
    )


def _program_name() -> str:
    """Return what the user typed to start pipelines."""
    called_as = os.environ.get("PIPELINES_CALLED_AS")
    if called_as:
        return called_as
    program = Path(sys.argv[0]).name
    return program if program in ("invoke", "inv") else "pipelines"


def _flag_words(**values: str | None) -> tuple[str, ...]:
    """Write each flag that has a value as two words, such as "--engine" and "host"."""
    words: list[str] = []
    for name, value in values.items():
        if value:
            words += [f"--{name}", value]
    return tuple(words)


def flags_of(task: TaskBase, group: type[T]) -> T:
    """Return a task's values for a group of flags, or the defaults if the task lacks that group."""
    return task if isinstance(task, group) else group()
