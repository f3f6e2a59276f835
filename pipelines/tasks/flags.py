"""Flags that several tasks share, and what they mean."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.errors import InputError
from pipelines.support.text import suggest
from pipelines.tasks.command import Args, Flag

if TYPE_CHECKING:
    from pipelines.matrix.choice import Choice
    from pipelines.matrix.plan import Plan
    from pipelines.project.project import Project
    from pipelines.report.commands import Commands
    from pipelines.runner.options import RunOptions

FILE = Flag("file", "The matrix.yaml. Default: in this folder or above it.", "text")
JSON = Flag("json", "Print one JSON object and nothing else.")
ENGINE = Flag("engine", "docker (default), or host for this machine's own compilers.", "text")
NO_PULL = Flag("no-pull", "Ask no registry for an image. Also: PIPELINES_NO_PULL=1.")
PARALLEL = Flag("parallel", "The budget of cores. Default: all that we may use.", "number")
REGISTRY = Flag("registry", "Where built images are shared. Also: PIPELINES_REGISTRY.", "text")
VARIANT = Flag("variant", "Only this variant of the job.", "text")
SHARD = Flag("shard", "I/N: only the I-th of N parts of the plan.", "text")
SINCE = Flag("since", "Only jobs whose path filters match a change since this git ref.", "text")
CELLS = (
    Flag("matrix", "Every cell of the first tier."),
    Flag("tier", "Every cell of this tier.", "text"),
    Flag("only", "Cells whose id matches this glob. Repeatable.", "list"),
    Flag("where", "Cells that match AXIS=SELECTOR, such as cuda='>=13'. Repeatable.", "list"),
)


def project_of(args: Args) -> "Project":
    from pipelines.project.project import open_project

    project = open_project(args.get("file"))
    for warning in project.matrix.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return project


def choice_of(args: Args, *, every_cell: bool = False) -> "Choice":
    from pipelines.matrix.choice import Choice

    return Choice(
        matrix=every_cell or bool(args.get("matrix") or args.get("shard")),
        tier=args.get("tier"),
        only=args.get("only") or (),
        where=args.get("where") or (),
        since=args.get("since"),
    )


def plan_of(args: Args, project: "Project", job: str | None, *, every_cell: bool = False) -> "Plan":
    from pipelines.matrix.plan import make_plan
    from pipelines.project.changes import changes_since

    choice = choice_of(args, every_cell=every_cell)
    changes = changes_since(project, choice.since) if choice.since else None
    plan = make_plan(project.matrix, choice, job, args.get("variant"), changes)
    return shard_of(args, plan)


def shard_of(args: Args, plan: "Plan", packed: Sequence[Sequence[int]] = ()) -> "Plan":
    """`packed` are the shards that a stored plan has already made."""
    from pipelines.matrix.shards import parse_shard, split

    if not args.get("shard"):
        return plan
    index, shards = parse_shard(args.shard)
    parts = [[plan.runs[number] for number in part] for part in packed] or split(plan.runs, shards)
    if len(parts) != shards:
        raise InputError(f"the plan has {len(parts)} shards, not {shards}", "Plan again.")
    if not parts[index - 1] and not args.get("since"):
        fix = f"The plan makes at most {sum(map(bool, parts))} shards."
        raise InputError(f"--shard {args.shard} leaves no run", fix)
    return dataclasses.replace(plan, runs=parts[index - 1])


def options_of(args: Args, project: "Project | None" = None) -> "RunOptions":
    from pipelines.matrix.jobs import LOCAL_CLUSTER
    from pipelines.runner.options import ENGINES, RunOptions

    engine, cluster = args.get("engine") or ENGINES[0], args.get("cluster")
    if engine not in ENGINES:
        raise InputError(f'unknown engine "{engine}"', suggest(engine, ENGINES))
    clusters = [LOCAL_CLUSTER, *(project.config.clusters if project else ())]
    if cluster and cluster not in clusters:
        raise InputError(f'unknown cluster "{cluster}"', suggest(cluster, clusters))
    registry = args.get("registry") or os.environ.get("PIPELINES_REGISTRY")
    # Taken out of the environment, so that no job on this machine inherits it.
    token = os.environ.pop("PIPELINES_REGISTRY_TOKEN", "")
    login = {"username": os.environ.get("PIPELINES_REGISTRY_USER", ""), "password": token}
    return RunOptions(
        registry_login=login if token else None,
        compile_cache=Path(args.compile_cache) if args.get("compile_cache") else None,
        engine=engine,
        parallel=args.get("parallel"),
        fail_fast=bool(args.get("fail_fast")),
        force=bool(args.get("force")),
        no_pull=bool(args.get("no_pull")),
        refresh=bool(args.get("refresh")),
        # Image names are lower case, whereas a GitHub owner's name need not be.
        registry=registry.lower().rstrip("/") if registry else None,
        cluster=cluster,
        platform=args.get("platform"),
    )


def commands_of(args: Args) -> "Commands":
    """Commands to suggest, called as this one was."""
    from pipelines.report.commands import Commands

    def given(*names: str) -> tuple[str, ...]:
        return tuple(word for n in names if args.get(n) for word in (f"--{n}", args.get(n)))

    called = Path(sys.argv[0]).name
    usual = called if called in ("invoke", "inv") else "pipelines"
    program = os.environ.get("PIPELINES_CALLED_AS") or usual
    return Commands(program, given("file", "engine"), given("cluster", "platform"))
