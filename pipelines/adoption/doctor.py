"""Checks of the machine and the project, each with the fix for what it finds."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipelines.engines.base import ImageStore
from pipelines.errors import InputError, MachineError, PipelinesError
from pipelines.git import git
from pipelines.github.workflows import has_workflows, pending_changes
from pipelines.images.bases import name_at_mirror
from pipelines.images.recipe import base_of
from pipelines.project.project import Project, open_project, shown
from pipelines.runner.options import RunOptions
from pipelines.runner.systems import system_of
from pipelines.support.stop import Stop
from pipelines.support.text import count, size

_ENOUGH_DISK = 10 << 30
_LEAST_DISK = 1 << 30


@dataclass(frozen=True, slots=True)
class Check:
    """One thing that `doctor` looked at, and what it found."""

    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: str = ""


def examine(file: str | None, options: RunOptions, say: Callable[[str], None]) -> Iterator[Check]:
    project = None
    try:
        project = open_project(file)
        yield from _project(project)
    except InputError as error:
        yield Check("matrix.yaml", "problem", error.cause, error.fix)
    yield _git(project)
    folders = {"cache": options.cache, **({"output": project.output} if project else {})}
    engine = options.open_engine(say, Stop())
    try:
        description, data = engine.describe()
    except MachineError as error:
        yield Check("engine", "problem", error.cause, error.fix)
    else:
        yield Check("engine", "ok", description)
        if project and engine.abilities.images:
            yield from _bases(project, engine.images(), options)
        folders |= {"engine": data} if data else {}
    yield from (_disk(name, folder) for name, folder in folders.items())


def _project(project: Project) -> Iterator[Check]:
    tiers = project.matrix.tiers
    system = system_of(project)
    cells = count(len(tiers.resolve(tiers.names[0]).cells), "cell")
    yield Check("matrix.yaml", "ok", f"{shown(project.file)}: {system.name}, {cells}")
    for warning in project.matrix.warnings:
        yield Check("matrix.yaml", "warning", warning.message, warning.fix)
    yield _workflows(project)


def _workflows(project: Project) -> Check:
    try:
        changes = pending_changes(project)
    except InputError as error:
        return Check("workflows", "warning", error.cause, error.fix)
    if changes:
        detail = "they are out of date" if has_workflows(project) else "none is rendered yet"
        return Check("workflows", "warning", detail, "Run `workflows`, and commit.")
    return Check("workflows", "ok", "they are up to date")


def _git(project: Project | None) -> Check:
    try:
        version = git(Path.cwd(), "--version").strip()
        if project and project.repository:
            project.repository.run("status", "--porcelain", "--untracked-files=no")
    except PipelinesError as error:
        return Check("git", "problem", error.cause, error.fix)
    if project and not project.commit:
        detail = "the project has no commit, so --since and release cannot work"
        return Check("git", "warning", detail, "Run `git init`, and commit.")
    if project and project.repository and project.repository.is_shallow():
        return Check(
            "git", "warning", "the clone is shallow", "Run `git fetch --unshallow --tags`."
        )
    return Check("git", "ok", version)


def _bases(project: Project, images: ImageStore, options: RunOptions) -> Iterator[Check]:
    cells = project.matrix.tiers.all_cells()
    for base in dict.fromkeys(filter(None, map(base_of, cells))):
        name = name_at_mirror(base)
        obstacle = "pulling is turned off"
        if images.find(name):
            yield Check("registry", "ok", f"{name} is here")
            continue
        if options.may_pull:
            try:
                images.digest_at_registry(name)
            except MachineError as error:
                obstacle = error.cause
            else:
                yield Check("registry", "ok", f"{name} can be pulled")
                continue
        fix = "Pull or `docker load` it, or set PIPELINES_MIRROR to a registry in reach."
        if base.suite and shutil.which("mmdebstrap"):
            yield Check("registry", "warning", f"{name}: {obstacle}; mmdebstrap stands in", fix)
        else:
            yield Check("registry", "problem", f"{name} is not here: {obstacle}", fix)


def _disk(name: str, folder: Path) -> Check:
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if name != "engine" and not os.access(existing, os.W_OK):
        fix = "Mend its owner" + (", or set PIPELINES_CACHE." if name == "cache" else ".")
        return Check("disk", "problem", f"cannot write {existing}", fix)
    free = shutil.disk_usage(existing).free
    detail = f"{size(free)} free for the {name}, in {shown(folder)}"
    if free >= _ENOUGH_DISK:
        return Check("disk", "ok", detail)
    fix = "A distro's images take about 2 GiB. `clean` shows what can go."
    return Check("disk", "problem" if free < _LEAST_DISK else "warning", detail, fix)
