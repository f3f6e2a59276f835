"""Drafts a project's first matrix.yaml, from its own workflows and from its build files."""

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pipelines.adoption.dry_make import default_goal_uses_cuda
from pipelines.adoption.packages import (
    Lookup,
    Package,
    packages_for,
    packages_named,
    unchecked_packages,
)
from pipelines.adoption.starter import first_matrix
from pipelines.adoption.survey import Survey, survey
from pipelines.adoption.workflows.factoring import Layout, factor
from pipelines.adoption.workflows.facts import Build, Fact
from pipelines.adoption.workflows.importing import Import, OldJob, import_workflows
from pipelines.adoption.workflows.leftovers import leftover_workflow
from pipelines.adoption.workflows.playing import Recording, play
from pipelines.adoption.workflows.reading import read_workflows
from pipelines.adoption.workflows.sections import Imported
from pipelines.errors import InputError, PipelinesError, Stopped
from pipelines.github.called import WORKFLOWS_FOLDER
from pipelines.matrix.cells import Cell
from pipelines.project.project import Project, read_matrix
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import Runner, open_runner
from pipelines.support.progress import Progress

# What an old job may have used without installing it.
_ON_GITHUBS_RUNNERS = ("zlib", "openssl", "program(python3)", "program(flex)", "program(bison)")


@dataclass(kw_only=True)
class Draft:
    """A first matrix.yaml, and how it came about."""

    text: str
    old: Import = field(default_factory=lambda: Import([]))
    cell_counts: dict[OldJob, int] = field(default_factory=dict)
    other_files: dict[str, str] = field(default_factory=dict)
    """The text of each further file, by its path."""


def draft_matrix(file: Path, options: RunOptions, progress: Progress) -> Draft:
    """Look at the project beside `file`, and draft that file. Nothing is written."""
    surveyed = survey(file.parent)
    # A draft with no packages gives us a cell, whose distro knows which package has which file.
    project = Project(file, read_matrix(first_matrix(surveyed).encode(), file))
    tiers = project.matrix.tiers
    cell = tiers.resolve(tiers.names[0]).cells[0]
    with open_runner(project, options, progress) as runner:
        old = _import(project, cell, surveyed, runner, progress)
        builds = old.builds
        if builds:
            surveyed = survey(file.parent, builds[0].system, builds[0].subfolder)
        try:
            if surveyed.system == "make" and surveyed.uses_cuda and not builds:
                surveyed = _without_unused_cuda(surveyed, cell, runner)
            lookup = partial(runner.preparer.providers, cell)
            packages = _packages(surveyed, builds, lookup)
        except Stopped:
            raise
        except PipelinesError as error:
            progress.say(
                f"warning: some packages may be missing, with no file index: {error.cause}"
            )
            packages = unchecked_packages(surveyed.needs)
    names = [surveyed.system, *surveyed.languages, *(package.entry for package in packages)]
    progress.say(f"Found: {', '.join(names)}")
    if not old.jobs:
        return Draft(text=first_matrix(surveyed, packages))

    draft = _with_old_jobs(old, surveyed, packages, file.parent)
    try:
        read_matrix(draft.text.encode(), file)
    except InputError as error:
        progress.say(f"warning: the workflows gave no valid file, so they are left out:\n{error}")
        for job in old.jobs:
            job.give_up("it could not be written as a matrix.yaml")
        return Draft(text=first_matrix(surveyed, packages), old=old)
    return draft


def _import(
    project: Project, cell: Cell, surveyed: Survey, runner: Runner, progress: Progress
) -> Import:
    workflows = list(read_workflows(project.folder))
    recording = Recording([], {})
    if any(workflow.event for workflow in workflows):
        try:
            recording = play(workflows, project, cell, runner, progress)
        except Stopped:
            raise
        except PipelinesError as error:
            progress.say(f"warning: the workflows cannot be played here: {error}")
            recording = Recording([], {workflow.name: error.cause for workflow in workflows})
    return import_workflows(workflows, recording, surveyed, project.matrix.catalogue)


def _without_unused_cuda(surveyed: Survey, cell: Cell, runner: Runner) -> Survey:
    if default_goal_uses_cuda(surveyed, cell, runner):
        return surveyed
    languages = [language for language in surveyed.languages if language != "CUDA"]
    return dataclasses.replace(surveyed, uses_cuda=False, cuda_packages=[], languages=languages)


def _packages(surveyed: Survey, builds: Sequence[Build], lookup: Lookup) -> list[Package]:
    """List the packages for every cell, and give each build those that stand in for its `wants`."""
    wanted = packages_named({name for build in builds for name in build.wants}, surveyed, lookup)
    for build in builds:
        entries = [wanted[name].entry for name in build.wants if name in wanted]
        has_mpich = Fact("packages", "mpich") in build.facts
        entries = [entry for entry in entries if not (has_mpich and entry == "openmpi")]
        build.facts = list(dict.fromkeys([*build.facts, *(Fact("packages", e) for e in entries)]))

    # Where some old build had a package, the others meant to go without.
    of_builds = {fact.value for build in builds for fact in build.facts if fact.key == "packages"}
    if "mpich" in of_builds:
        of_builds.add("openmpi")
    packages = packages_for(surveyed, lookup)
    if builds and not any(build.has_unknown_packages for build in builds):
        packages = [each for each in packages if each.entry in _ON_GITHUBS_RUNNERS]
    return [each for each in packages if of_builds.isdisjoint({each.entry, each.distro_name})]


def _with_old_jobs(old: Import, surveyed: Survey, packages: Sequence[Package], root: Path) -> Draft:
    builds = old.builds
    layout = factor(builds) if builds else None
    other_files = {}
    called_workflow = None
    if old.leftovers:
        called_workflow = _free_file_name(root / WORKFLOWS_FOLDER)
        other_files[f"{WORKFLOWS_FOLDER}/{called_workflow}"] = leftover_workflow(old.leftovers)
    imported = Imported(
        layout=layout,
        checks={re.sub(r"^_+", "", job.name): job.check for job in old.jobs if job.check},
        path_filter=old.path_filter(),
        branches=old.branches(),
        called_workflow=called_workflow,
        in_source=any(build.needs_sources_beside for build in builds),
    )
    return Draft(
        text=first_matrix(surveyed, packages, imported),
        old=old,
        cell_counts=_cell_counts(old, layout) if layout else {},
        other_files=other_files,
    )


def _cell_counts(old: Import, layout: Layout) -> dict[OldJob, int]:
    cell_of = dict(zip(old.builds, layout.cell_of, strict=True))
    return {job: len({cell_of[build] for build in job.builds}) for job in old.jobs}


def _free_file_name(folder: Path) -> str:
    name = "other.yml"
    while os.path.lexists(folder / name):
        name = f"pipelines-{name}"
    return name
