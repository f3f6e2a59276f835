"""The checks that `doctor` makes of the machine and the project. Each fault comes with its fix."""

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
from pipelines.runner.spec.systems import system_of
from pipelines.support.stop import Stop
from pipelines.support.text import count, size

_GIB = 1 << 30
_DISK_WARNING_BELOW = 10 * _GIB
_DISK_PROBLEM_BELOW = 1 * _GIB


@dataclass(frozen=True, slots=True)
class Check:
    """One line of `doctor`'s report: what was checked, the outcome, and how to fix a fault."""

    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: str = ""


def examine(file: str | None, options: RunOptions, say: Callable[[str], None]) -> Iterator[Check]:
    """Check matrix.yaml, the workflows, git, the engine, the base images and the disks.

    A problem does not end the checks: only those that depend on the broken part are left out.
    """
    project = None
    try:
        project = open_project(file)
        yield from _check_project(project)
    except InputError as error:
        yield Check("matrix.yaml", "problem", error.cause, error.fix)
    yield _check_git(project)

    folders = {"cache": options.cache}
    if project:
        folders["output"] = project.output
    engine = options.open_engine(say, Stop())
    try:
        description, data_folder = engine.describe()
    except MachineError as error:
        yield Check("engine", "problem", error.cause, error.fix)
    else:
        yield Check("engine", "ok", description)
        if project and engine.abilities.images:
            yield from _check_base_images(project, engine.images(), options)
        if data_folder:
            folders["engine"] = data_folder

    for purpose, folder in folders.items():
        yield _check_disk(purpose, folder)


def _check_project(project: Project) -> Iterator[Check]:
    """Report the build system, the first tier's size, matrix.yaml's warnings and the workflows."""
    tiers = project.matrix.tiers
    system = system_of(project)
    first_tier = tiers.resolve(tiers.names[0])
    cell_count = count(len(first_tier.cells), "cell")
    yield Check("matrix.yaml", "ok", f"{shown(project.file)}: {system.name}, {cell_count}")
    for warning in project.matrix.warnings:
        yield Check("matrix.yaml", "warning", warning.message, warning.fix)
    yield _check_workflows(project)


def _check_workflows(project: Project) -> Check:
    """Check that the GitHub workflows are those that matrix.yaml would render now."""
    try:
        changes = pending_changes(project)
    except InputError as error:
        return Check("workflows", "warning", error.cause, error.fix)
    if not changes:
        return Check("workflows", "ok", "they are up to date")
    fix = "Run `workflows`, and commit."
    if has_workflows(project):
        return Check("workflows", "warning", "they are out of date", fix)
    return Check("workflows", "warning", "none is rendered yet", fix)


def _check_git(project: Project | None) -> Check:
    """Check that git runs and can read the repository, and that the whole history is there."""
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
        fix = "Run `git fetch --unshallow --tags`."
        return Check("git", "warning", "the clone is shallow", fix)
    return Check("git", "ok", version)


def _check_base_images(
    project: Project, images: ImageStore, options: RunOptions
) -> Iterator[Check]:
    """Check that each base image of the cells is here, can be pulled, or can be bootstrapped."""
    cells = project.matrix.tiers.all_cells()
    for base in dict.fromkeys(base_of(cell) for cell in cells):
        if base is None:
            continue
        name = name_at_mirror(base)
        if images.find(name):
            yield Check("registry", "ok", f"{name} is here")
            continue
        obstacle = _obstacle_to_pulling(name, images, options)
        fix = "Pull or `docker load` it, or set PIPELINES_MIRROR to a registry in reach."
        if obstacle is None:
            yield Check("registry", "ok", f"{name} can be pulled")
        elif base.suite and shutil.which("mmdebstrap"):
            yield Check("registry", "warning", f"{name}: {obstacle}; mmdebstrap stands in", fix)
        else:
            yield Check("registry", "problem", f"{name} is not here: {obstacle}", fix)


def _obstacle_to_pulling(name: str, images: ImageStore, options: RunOptions) -> str | None:
    """Return the reason why an image cannot be pulled, or None if it can."""
    if not options.may_pull:
        return "pulling is turned off"
    try:
        images.digest_at_registry(name)
    except MachineError as error:
        return error.cause
    return None


def _check_disk(purpose: str, folder: Path) -> Check:
    """Check that the folder for the cache, the output or the engine is writable and has room."""
    existing = _nearest_existing(folder)
    # The engine writes to its folder as its own user.
    if purpose != "engine" and not os.access(existing, os.W_OK):
        fix = "Mend its owner."
        if purpose == "cache":
            fix = "Mend its owner, or set PIPELINES_CACHE."
        return Check("disk", "problem", f"cannot write {existing}", fix)

    free = shutil.disk_usage(existing).free
    detail = f"{size(free)} free for the {purpose}, in {shown(folder)}"
    fix = "A distro's images take about 2 GiB. `clean` shows what can go."
    if free < _DISK_PROBLEM_BELOW:
        return Check("disk", "problem", detail, fix)
    if free < _DISK_WARNING_BELOW:
        return Check("disk", "warning", detail, fix)
    return Check("disk", "ok", detail)


def _nearest_existing(folder: Path) -> Path:
    """Return the folder or, if it has not been made yet, its nearest parent that exists."""
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))
