"""The variables with which the workflows' templates are rendered."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines import git
from pipelines.config.model import GitHub
from pipelines.config.problems import Problems
from pipelines.errors import InputError
from pipelines.github import installing
from pipelines.github.called import called_workflows
from pipelines.github.host_keys import known_hosts
from pipelines.github.pins import check_pins
from pipelines.github.planning import later_phases
from pipelines.github.runners import HOSTED_RUNNERS, MOST_JOBS, Labels, Runners, Shard
from pipelines.matrix.choice import Choice
from pipelines.matrix.paths import PathFilter, escape, matches
from pipelines.matrix.plan import RunId, make_plan, runs_of_tiers
from pipelines.matrix.shards import split
from pipelines.matrix.validation import all_secrets, common_layers, setup_secrets
from pipelines.project.changes import input_patterns
from pipelines.project.project import FILE_NAME, OUTPUT_FOLDER, Project

_GITHUBS_REGISTRY = "ghcr.io/${{ github.repository }}/pipelines"
_LONGEST_IMAGE_JOB_NAME = 80
# Matches what makes a branch's name a pattern: the "*" of "release/*", or the "!" of "!old".
_PATTERN_CHARACTER = re.compile(r"^!|(?<!\\)[*?+\[]")
# Matches the "{{ version }}" of "v{{ version }}".
_PLACEHOLDER = re.compile(r"\{\{.*?\}\}")
_CRON_RANGE = r"(\*|\w+(-\w+)?)(/\d+)?"  # "17", "*/5" or "MON-FRI"
_CRON_FIELD = f"{_CRON_RANGE}(,{_CRON_RANGE})*"  # "0,30"
_CRON_LINE = re.compile(rf"{_CRON_FIELD}( +{_CRON_FIELD}){{4}}")  # "17 3 * * *"


@dataclass(frozen=True, slots=True)
class _ImageJob:
    """One job of the images workflow."""

    name: str
    arch: str
    shard: str
    """The I/N for `images --shard`."""
    labels: Labels


def template_variables(project: Project, name: str, lock_file: Path) -> dict[str, Any]:
    """Make the templates' variables. `name` tells a second matrix.yaml from the first.

    A project's own templates read these too, so the keys are public.
    """
    github = project.config.github
    _check_settings(github)
    inputs = input_patterns(project)  # matrix.yaml, and the files that go into images
    pip_arguments = github.install or installing.installed_from()
    return {
        "github": github,
        "suffix": f"-{name}" if name else "",
        **_location_variables(project),
        **_runner_variables(project),
        **_ci_variables(project, inputs),
        **_image_variables(project, inputs),
        **_release_variables(project),
        **_install_variables(project, pip_arguments, lock_file),
        **_checkout_variables(project),
        "has_dependencies": any(layer.dependencies for layer in common_layers(project.config)),
    }


def _check_settings(github: GitHub) -> None:
    """Raise an error that lists each mistake in the `github` section of matrix.yaml."""
    problems = Problems()
    check_pins(github.pins, problems)
    if github.schedule and not _CRON_LINE.fullmatch(github.schedule):
        fix = 'It has five fields: "17 3 * * *".'
        problems.add(github.schedule, "this is not a cron line", fix)
    if github.max_jobs > MOST_JOBS:
        problems.add(None, f"github.max-jobs is past GitHub's limit of {MOST_JOBS}", "Lower it.")
    for argument in github.install:
        if argument.endswith("@COMMIT"):
            fix = "Give the real URL and commit of pipelines."
            problems.add(argument, "this is only the example", fix)
    if not github.branches:
        problems.add(None, "github.branches is empty", "Name one, or remove the key for main.")
    if github.enterprise_server and not github.runs_on:
        problems.add(None, "an Enterprise Server has no hosted runners", "Set github.runs-on.")
    for label in github.runs_on:
        if "{{" in label:
            problems.add(label, "github.runs-on is for no one cell", "Set runs-on under settings.")
    problems.raise_any()


def _location_variables(project: Project) -> dict[str, Any]:
    """Say where the project lies in its repository. None stands for the default."""
    folder = project.folder.relative_to(project.root).as_posix()
    return {
        "folder": None if folder == "." else folder,
        "output": f"{folder}/{OUTPUT_FOLDER}".removeprefix("./"),
        "dist": f"{folder}/dist".removeprefix("./"),
        "file": None if project.file.name == FILE_NAME else project.file.name,
    }


def _runner_variables(project: Project) -> dict[str, Any]:
    """Name the runners for work that chooses none, such as the plan and the gate."""
    github = project.config.github
    runners = Runners(github)
    architectures = project.matrix.axes.declared.get("arch", ())
    settings_name_runners = any(layer.runs_on for layer in common_layers(project.config))
    return {
        "runner": json.dumps(runners.default()) if github.runs_on else HOSTED_RUNNERS["amd64"],
        "architectures": {arch: runners.default(arch)[0] for arch in architectures},
        "has_own_runners": bool(github.runs_on) or settings_name_runners,
    }


def _ci_variables(project: Project, inputs: Sequence[str]) -> dict[str, Any]:
    """Describe when the CI workflow starts, and what its jobs and its gate need."""
    filters = [job.path_filter for job in project.matrix.variants]
    called = called_workflows(project)
    clusters = project.config.clusters.values()
    phases = later_phases(project)
    paths = push_filter(filters, [*inputs, *_watched_submodules(project, filters)])
    return {
        "tiers": project.matrix.tiers.names,
        "paths": None if called else paths,  # No filter says what a called workflow depends on.
        "called": called,
        "secrets": all_secrets(project.config),
        "has_later_shards": bool(phases),
        "later_phases": phases,
        "has_clusters": any(cluster.after or cluster.type == "slurm" for cluster in clusters),
        "compares": project.config.report.compares,
    }


def _watched_submodules(project: Project, filters: Sequence[PathFilter]) -> Iterator[str]:
    """Name the submodules that a filter looks into. GitHub sees only that such a folder moved."""
    if not project.repository:
        return
    _, submodules = git.visible_files(project.root)
    for folder in submodules:
        missing_it = [path_filter for path_filter in filters if not path_filter.selects(folder)]
        if any(path_filter.may_select_under(folder) for path_filter in missing_it):
            yield escape(folder)


def push_filter(filters: Sequence[PathFilter], inputs: Sequence[str]) -> list[str] | None:
    """Merge the jobs' filters into one `paths` list, or return None to run on every push.

    The list starts the workflow whenever any job's own filter would, or a file of `inputs` changes.
    A later "!" would take files from an earlier job, so only one filter keeps its exclusions. The
    result may select more than the jobs do, never less.
    """
    pattern_lists = list(dict.fromkeys(map(_as_paths, filters)))
    # A list that selects everything but its exclusions comes first, and so keeps them.
    pattern_lists.sort(key=lambda patterns: "**" not in patterns)
    first, *others = pattern_lists
    added: list[str] = []
    for patterns in others:
        added += [pattern for pattern in patterns if not pattern.startswith("!")]
    if "**" in added or first == ("**",):
        return None
    return [*first, *dict.fromkeys([*added, *inputs])]


def _as_paths(path_filter: PathFilter) -> tuple[str, ...]:
    """Write a job's `paths` and `paths-ignore` as one list, in which "!" excludes."""
    patterns = list(path_filter.paths or ("**",))
    for ignored in path_filter.ignore or ():
        if ignored.startswith("!"):
            patterns.append(ignored.removeprefix("!"))
        else:
            patterns.append(f"!{ignored}")
    return tuple(patterns)


def _image_variables(project: Project, inputs: Sequence[str]) -> dict[str, Any]:
    """Describe the images workflow, and the registry from which the other workflows pull."""
    github = project.config.github
    tiers = list(_image_tiers(project))
    registry = _registry(github)
    return {
        "image_branches": _image_branches(github),
        "image_inputs": inputs,
        "image_tiers": tiers,
        "image_shards": list(_image_jobs(project, tiers)),
        "registry": registry,
        "registry_is_githubs": registry == _GITHUBS_REGISTRY,
        "setup_secrets": setup_secrets(project.config),
    }


def _registry(github: GitHub) -> str | None:
    """Return the registry in which images are shared, or None if they are not."""
    if isinstance(github.registry, str):
        return github.registry or None
    if github.registry is False or github.enterprise_server:
        return None
    return _GITHUBS_REGISTRY


def _image_branches(github: GitHub) -> list[str]:
    """List the branches that may push images, which are those that are named in full.

    Anyone who may push can make a branch that fits a pattern, and every run trusts the images.
    """
    named = [branch for branch in github.branches if not _PATTERN_CHARACTER.search(branch)]
    # A later "!" pattern may exclude a branch again.
    return [branch for branch in named if matches(github.branches, branch)]


def _image_tiers(project: Project) -> Iterator[str]:
    """Yield the tiers that events use, except a tier whose runs the earlier tiers all have."""
    github = project.config.github
    event_tiers = [github.tiers.push, github.tiers.pull_request, github.tiers.merge_queue]
    if github.schedule:
        event_tiers.append(github.tiers.schedule)
    default_tier = project.matrix.tiers.names[0]

    covered_ids: set[RunId] = set()
    for tier in dict.fromkeys(str(name or default_tier) for name in event_tiers):
        plan = make_plan(project.matrix, Choice(tier=tier))
        run_ids = {run.id for run in plan.runs if run.cell}
        if not run_ids.issubset(covered_ids):
            yield tier
        covered_ids |= run_ids


def _image_jobs(project: Project, tiers: Sequence[str]) -> Iterator[_ImageJob]:
    """Split the images as `images --shard` does: about one job for each distro and compiler."""
    github = project.config.github
    all_runs = runs_of_tiers(project.matrix, tiers, Choice())
    architectures = dict.fromkeys(run.cell.value("arch") for run in all_runs if run.cell)
    for arch in architectures:
        where = (f"arch={arch}",) if arch else ()
        runs = runs_of_tiers(project.matrix, tiers, Choice(where=where))
        cells = [run.cell for run in runs if run.cell]
        toolchains = {(cell.value("distro"), cell.value("compiler")) for cell in cells}
        most_jobs = max(1, github.max_jobs // len(architectures))
        total = min(len(toolchains), most_jobs)
        labels = Runners(github).default(arch)
        parts = [part for part in split(runs, total) if part]
        for number, part in enumerate(parts, 1):
            name = Shard(labels, part).describe_cells()[:_LONGEST_IMAGE_JOB_NAME]
            yield _ImageJob(name=name, arch=arch, shard=f"{number}/{total}", labels=labels)


def _install_variables(
    project: Project, pip_arguments: Sequence[str], lock_file: Path
) -> dict[str, Any]:
    """Describe how a job installs pipelines."""
    relative_lock_file = os.path.relpath(lock_file, project.folder)
    wheels = [argument for argument in pip_arguments if argument.endswith(".whl")]
    return {
        "distribution": installing.DISTRIBUTION,
        "install": installing.plain_install(pip_arguments),
        "pinned_install": installing.pinned_install(pip_arguments, relative_lock_file),
        "toolkit_in_lfs": any(_is_in_lfs(project, wheel) for wheel in wheels),
        "known_hosts": known_hosts(project.config.github.known_hosts, pip_arguments),
    }


def _release_variables(project: Project) -> dict[str, Any]:
    """Describe when the release workflow starts, and the runners on which it builds."""
    release = project.config.release
    if not release:
        return {
            "release_runners": [],
            "release_phases": {},
            "release_environment": None,
            "uploads_to_pypi": False,
            "prepared_on": (),
            "prepared_files": [],
            "tags_head": False,
            "tag_patterns": [],
        }
    plan = make_plan(project.matrix, Choice(matrix=True, tier=release.tier))
    if release.pypi and project.config.github.enterprise_server:
        fix = "Upload with a token, in the release template's extra_jobs."
        raise InputError("PyPI trusts no Enterprise Server as a publisher", fix)
    shards = Runners(project.config.github).pack_into_fewest(plan.runs)
    # With `commit: false`, a release starts when the files of `release --prepare` are merged.
    prepared_files = []
    if not release.commit:
        for name in release.version_file:
            prepared_files.append(escape(posixpath.normpath(f"{project.source_prefix}/{name}")))
    phases: dict[str, list[dict[str, object]]] = {"first": []}
    for number, shard in enumerate(shards, 1):
        entry = {"number": number, "labels": shard.labels, "environment": shard.environment}
        phases.setdefault(shard.phase, []).append(entry)
    return {
        "release_runners": [shard.labels for shard in shards],
        "release_phases": phases,
        "release_environment": release.environment,
        "uploads_to_pypi": release.pypi,
        "prepared_on": release.branches if prepared_files else (),
        "prepared_files": prepared_files,
        "tags_head": not release.commit,
        "tag_patterns": [_tag_pattern(template) for template in release.tag],
    }


def _tag_pattern(template: str) -> str:
    """Turn a tag's template, such as "v{{ version }}", into GitHub's pattern "v[0-9]*"."""
    literal_parts = _PLACEHOLDER.split(template)
    return "[0-9]*".join(map(escape, literal_parts))


def _checkout_variables(project: Project) -> dict[str, Any]:
    """Say what a job must check out besides the files of one commit."""
    jobs = [job.spec for job in project.matrix.variants]
    compares_commits = any(job.abi or job.metrics or job.diff for job in jobs)
    return {
        "submodules": (project.root / ".gitmodules").exists(),
        "lfs": _uses_lfs(project),
        "needs_history": project.config.project.git or compares_commits,
    }


def _uses_lfs(project: Project) -> bool:
    """Say whether Git LFS holds any file. The attributes tell, even where LFS is not installed."""
    if not project.repository:
        return False
    search = ("grep", "-q", "--untracked", "-E", "^[^#].*filter=lfs", "--", "*.gitattributes")
    return project.repository.ask(*search) is not None


def _is_in_lfs(project: Project, path: str) -> bool:
    """Say whether Git LFS holds a file. The attributes tell, even where LFS is not installed."""
    if not project.repository:
        return False
    answer = project.repository.ask("check-attr", "filter", "--", str(project.folder / path))
    return (answer or "").endswith(": lfs")
