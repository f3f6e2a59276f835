"""The bodies of the tasks that look after images and the disk."""

import dataclasses
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pipelines.cluster.lifecycle import Clusters
from pipelines.engines.base import DiskUse
from pipelines.engines.docker.daemon import PrivateDaemon
from pipelines.errors import ExitStatus, ImageFailure, InputError
from pipelines.images.standalone import standalone_dockerfile
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import Plan, runs_of_tiers
from pipelines.project.project import OUTPUT_FOLDER, find_file
from pipelines.report.display import display
from pipelines.report.style import Style
from pipelines.runner.plan_images import PlanImages
from pipelines.runner.prebuild import (
    WantedImage,
    distinct_images,
    provide_images,
    push_images,
    try_images,
)
from pipelines.runner.reuse.disk_usage import holdings
from pipelines.runner.runner import open_runner
from pipelines.support.files import remove_abandoned
from pipelines.support.stop import Stop
from pipelines.support.text import size
from pipelines.tasks import definitions
from pipelines.tasks.common import emit, options_of, progress_stream, project_of, say, shard_of

_SHORT_ID = slice(len("sha256:"), len("sha256:") + 12)  # as `docker images` shows an id


def images(task: definitions.ImagesTask) -> int:
    """Build the images of the chosen cells and perhaps push them, or print their Dockerfiles."""
    project = project_of(task)
    options = dataclasses.replace(options_of(task, project), refresh=task.refresh)
    if task.push and not options.registry:
        raise InputError("--push needs a registry", "Pass --registry HOST/NAME.")
    choice = Choice(only=task.only, where=task.where)
    tiers = task.tier or [None]  # None is the first tier
    plan = Plan("", runs_of_tiers(project.matrix, tiers, choice))
    runs = shard_of(task, plan).runs

    with (
        display(sys.stderr if task.print else progress_stream(task)) as progress,
        open_runner(project, options, progress) as runner,
    ):
        wanted = distinct_images(map(runner.preparer.spec, runs))
        if task.print or task.folder:
            _print_dockerfiles(task, wanted, runner.images)
            return ExitStatus.OK
        provide_images(runner.images, wanted)
        if task.push:
            if task.refresh:
                try_images(runner, runs, wanted, progress.finished)
            push_images(runner.images, wanted)

    emit(
        task,
        lambda: {"images": [image.as_json() for image in wanted]},
        lambda: _images_table(wanted),
    )
    errors = list(dict.fromkeys(image.error for image in wanted if image.error))
    for error in errors:
        if isinstance(error, ImageFailure):
            say(f"{error}\n  See {error.log}")
        else:
            say(str(error))
    return min((error.status for error in errors), default=ExitStatus.OK)


def _print_dockerfiles(
    task: definitions.ImagesTask, wanted: Sequence[WantedImage], images: PlanImages
) -> None:
    records = []
    blocks = []
    for image in wanted:
        context = Path(task.folder, image.stage.tag(image.arch)) if task.folder else None
        dockerfile = standalone_dockerfile(image.stage, lambda: images.builder, context)
        records.append({"runs": image.runs, "dockerfile": dockerfile})
        if task.print:
            blocks.append(f"#### For {image.runs[0]}\n{dockerfile}")
        else:
            blocks.append(f"Wrote {context}, for {image.runs[0]}")
    emit(task, lambda: {"images": records}, lambda: "\n".join(blocks))


def _images_table(wanted: Sequence[WantedImage]) -> str:
    rows = []
    for image in wanted:
        short_id = image.id[_SHORT_ID] if image.id else ""
        rows.append([image.name, short_id, image.summary])
    return "\n".join(Style(sys.stdout).table(["image", "id", ""], rows))


def clean(task: definitions.CleanTask) -> None:
    """List what pipelines keeps on disk, free what the flags name, and perhaps stop the daemon."""
    asked = {"output": task.output, "caches": task.caches, "images": task.images, "all": task.all}
    only_stops_things = (task.daemon or task.clusters) and not any(asked.values())
    if task.clusters and not task.dry_run:
        project = project_of(task)
        clusters = Clusters(project.folder, project.folder, options_of(task).cache)
        clusters.finish_for_earlier_commands(project.config.clusters, say)
    uses = [] if only_stops_things else _disk_uses(task)

    if not task.dry_run:
        remove_abandoned(Path(tempfile.gettempdir()))

    rows = []
    records = []
    for use in uses:
        is_freed = (task.all or asked[use.flag]) and not task.dry_run
        if is_freed:
            use.free()
        note = "freed" if is_freed else f"--{use.flag} frees it"
        rows.append([size(use.size), use.what, note])
        records.append({"what": use.what, "bytes": use.size, "freed": is_freed})
    lines = Style().table((), rows)

    has_stopped = False
    if task.daemon and not task.dry_run:
        has_stopped = PrivateDaemon().shut_down()
        state = "has stopped" if has_stopped else "was not running"
        lines.append(f"The private Docker daemon {state}.")
    emit(
        task, lambda: {"holdings": records, "daemon_stopped": has_stopped}, lambda: "\n".join(lines)
    )


def _disk_uses(task: definitions.CleanTask) -> list[DiskUse]:
    """Measure all that pipelines keeps. The engine is started only to free something of its own."""
    try:
        output = find_file(task.file).parent / OUTPUT_FOLDER
    except InputError:
        output = None  # There is no project here, but the caches belong to no one project.
    options = options_of(task)
    may_start = (task.caches or task.images or task.all) and not task.dry_run
    engine = options.open_engine(say, Stop())
    return list(holdings(output, options.cache, engine, may_start=may_start))
