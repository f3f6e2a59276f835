"""The bodies of the tasks that look after images and the disk."""

import dataclasses
import sys

from pipelines.engines.docker.daemon import PrivateDaemon
from pipelines.errors import ExitStatus, ImageFailure, InputError
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import Plan, runs_of_tiers
from pipelines.project.project import OUTPUT_FOLDER, find_file
from pipelines.report.display import display
from pipelines.report.style import Style
from pipelines.runner.prebuild import distinct_images, provide_images, push_images, try_images
from pipelines.runner.reuse.disk_usage import holdings
from pipelines.runner.runner import open_runner
from pipelines.support.stop import Stop
from pipelines.support.text import size
from pipelines.tasks import definitions
from pipelines.tasks.common import emit, options_of, project_of, say, shard_of


def images(task: definitions.ImagesTask) -> int:
    project = project_of(task)
    options = dataclasses.replace(options_of(task, project), refresh=task.refresh)
    if task.push and not options.registry:
        raise InputError("--push needs a registry", "Pass --registry HOST/NAME.")
    choice = Choice(only=task.only, where=task.where)
    runs = shard_of(task, Plan("", runs_of_tiers(project.matrix, task.tier or [None], choice))).runs
    stream = sys.stderr if task.json else sys.stdout
    with display(stream) as shown, open_runner(project, options, shown) as runner:
        wanted = distinct_images(map(runner.spec, runs))
        if task.print:
            files = [{"runs": each.runs, "dockerfile": each.stage.dockerfile()} for each in wanted]
            blocks = (f"#### For {each.runs[0]}\n{each.stage.dockerfile()}" for each in wanted)
            emit(task, lambda: {"images": files}, lambda: "\n".join(blocks))
            return ExitStatus.OK
        provide_images(runner.images, wanted)
        if task.push and task.refresh:
            try_images(runner, runs, wanted, shown.finished)
        push_images(runner.images, wanted if task.push else [])
    rows = [[each.name, each.id[7:19] if each.id else "", each.summary] for each in wanted]
    emit(
        task,
        lambda: {"images": [each.as_json() for each in wanted]},
        lambda: "\n".join(Style(sys.stdout).table(["image", "id", ""], rows)),
    )
    errors = list(dict.fromkeys(each.error for each in wanted if each.error))
    for error in errors:
        say(f"{error}\n  See {error.log}" if isinstance(error, ImageFailure) else str(error))
    return min((error.status for error in errors), default=ExitStatus.OK)


def clean(task: definitions.CleanTask) -> None:
    try:
        output = find_file(task.file).parent / OUTPUT_FOLDER
    except InputError:
        output = None  # the caches belong to no one project
    named = {"output": task.output, "caches": task.caches, "images": task.images, "all": task.all}
    found = []
    if any(named.values()) or not task.daemon:
        options = options_of(task)
        may_start = (task.caches or task.images or task.all) and not task.dry_run
        engine = options.open_engine(say, Stop())
        found = list(holdings(output, options.cache, engine, may_start=may_start))
    freed = [each for each in found if (task.all or named[each.flag]) and not task.dry_run]
    for each in freed:
        each.free()
    rows = [
        [size(each.size), each.what, "freed" if each in freed else f"--{each.flag} frees it"]
        for each in found
    ]
    lines = Style().table((), rows)
    stopped = task.daemon and not task.dry_run and PrivateDaemon().shut_down()
    if task.daemon and not task.dry_run:
        lines.append(
            f"The private Docker daemon {'has stopped' if stopped else 'was not running'}."
        )
    data = [{"what": e.what, "bytes": e.size, "freed": e in freed} for e in found]
    emit(task, lambda: {"holdings": data, "daemon_stopped": stopped}, lambda: "\n".join(lines))
