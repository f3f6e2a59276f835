"""What the shared flags mean: the project, the plan, the runner's options, and the output."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines.config.scalars import parse_switch_or_text
from pipelines.engines import ENGINES
from pipelines.errors import InputError
from pipelines.matrix.choice import Choice
from pipelines.matrix.jobs import LOCAL_CLUSTER
from pipelines.matrix.plan import Plan, make_plan
from pipelines.matrix.shards import parse_shard, split
from pipelines.project.changes import changes_since
from pipelines.project.project import Project, open_project
from pipelines.report.commands import Commands
from pipelines.runner.options import RunOptions
from pipelines.support import secrets
from pipelines.support.text import suggest
from pipelines.tasks import flags
from pipelines.tasks.command import Command

T = TypeVar("T", bound=Command)


def emit(task: flags.JsonFlag, data: Callable[[], object], text: Callable[[], str]) -> None:
    # json's own indenting is ten times slower.
    output = msgspec.json.format(json.dumps(data())) if task.json else text()
    print(secrets.mask_logins(output), flush=True)


def say(message: str) -> None:
    print(secrets.mask_logins(message), file=sys.stderr)


def project_of(task: flags.FileFlag) -> Project:
    project = open_project(task.file)
    for warning in project.matrix.warnings:
        say(f"warning: {warning}")
    return project


def choice_of(task: flags.ChoiceFlags, *, every_cell: bool = False) -> Choice:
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
    changes = changes_since(project, choice.since) if choice.since else None
    return make_plan(project.matrix, choice, job, variant, changes)


def shard_of(task: flags.ShardFlag, plan: Plan, packed: Sequence[Sequence[int]] = ()) -> Plan:
    """Cut out the task's part of a plan. `packed` are the shards that a stored plan has made."""
    if not task.shard:
        return plan
    index, shards = parse_shard(task.shard)
    parts = [[plan.runs[number] for number in part] for part in packed] or split(plan.runs, shards)
    if len(parts) != shards:
        raise InputError(f"the plan has {len(parts)} shards, not {shards}", "Plan again.")
    if not (parts[index - 1] or flags_of(task, flags.ChoiceFlags).since):
        fix = f"The plan makes at most {sum(map(bool, parts))} shards."
        raise InputError(f"--shard {task.shard} leaves no run", fix)
    return dataclasses.replace(plan, runs=parts[index - 1])


def options_of(task: Command, project: Project | None = None, job: str | None = None) -> RunOptions:
    engine = flags_of(task, flags.EngineFlag).engine or next(iter(ENGINES))
    if engine not in ENGINES:
        raise InputError(f'unknown engine "{engine}"', suggest(engine, ENGINES))
    nodes = flags_of(task, flags.NodeFlags)
    running = flags_of(task, flags.RunFlags)
    clusters = [LOCAL_CLUSTER, *(project.config.clusters if project else ())]
    if nodes.cluster and nodes.cluster not in clusters:
        raise InputError(f'unknown cluster "{nodes.cluster}"', suggest(nodes.cluster, clusters))
    registry = flags_of(task, flags.ImageFlags).registry or os.environ.get("PIPELINES_REGISTRY")
    token = os.environ.get("PIPELINES_REGISTRY_TOKEN", "")
    login = {"username": os.environ.get("PIPELINES_REGISTRY_USER", ""), "password": token}
    read_only = os.environ.get("PIPELINES_READ_ONLY_CACHE", "")
    if running.force and (running.quick or running.watch):
        fix = "Choose one. To start a quick tree anew, run `clean --caches`."
        raise InputError("--force trusts nothing, and --quick trusts the kept tree", fix)
    return RunOptions(
        registry_login=login if token else None,
        compile_cache=Path(running.compile_cache) if running.compile_cache else None,
        shared_cache=running.shared_cache or os.environ.get("PIPELINES_SHARED_CACHE") or None,
        shared_cache_is_read_only=running.read_only_cache or bool(parse_switch_or_text(read_only)),
        engine=engine,
        parallel=flags_of(task, flags.ParallelFlag).parallel,
        fail_fast=running.fail_fast,
        force=running.force,
        quick=running.quick or running.watch,
        only_tests={job: flags_of(task, flags.TestFlag).test} if job else {},
        no_pull=flags_of(task, flags.PullFlag).no_pull,
        # Image names are lower case, whereas a GitHub owner's name need not be.
        registry=registry.lower().rstrip("/") if registry else None,
        home=project.folder if project else None,
        cluster=nodes.cluster,
        platform=nodes.platform,
    )


def commands_of(task: Command) -> Commands:
    """Make the commands to suggest, called as this one was."""

    def given(**values: str | None) -> tuple[str, ...]:
        return tuple(word for name, text in values.items() if text for word in (f"--{name}", text))

    called = Path(sys.argv[0]).name
    nodes = flags_of(task, flags.NodeFlags)
    usual = called if called in ("invoke", "inv") else "pipelines"
    return Commands(
        os.environ.get("PIPELINES_CALLED_AS") or usual,
        given(
            file=flags_of(task, flags.FileFlag).file, engine=flags_of(task, flags.EngineFlag).engine
        ),
        given(cluster=nodes.cluster, platform=nodes.platform),
    )


def flags_of(task: Command, group: type[T]) -> T:
    """Read a group of flags, which has its defaults in a task that lacks it."""
    return task if isinstance(task, group) else group()
