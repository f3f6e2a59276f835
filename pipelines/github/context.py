"""What the workflows' templates are told of a project."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pipelines.config.model import GitHub
from pipelines.config.problems import Problems
from pipelines.github import installing
from pipelines.github.filters import push_filter
from pipelines.github.host_keys import known_hosts
from pipelines.github.pins import check_pins
from pipelines.github.planning import has_later_shards
from pipelines.github.runners import HOSTED, MOST_JOBS, Labels, Runners, Shard
from pipelines.matrix.choice import Choice
from pipelines.matrix.paths import escape, matches
from pipelines.matrix.plan import make_plan, runs_of_tiers
from pipelines.matrix.shards import split
from pipelines.matrix.validation import all_secrets, common_layers, setup_secrets
from pipelines.project.changes import input_patterns
from pipelines.project.project import FILE_NAME, OUTPUT_FOLDER, Project

_GITHUBS_REGISTRY = "ghcr.io/${{ github.repository }}/pipelines"
_PATTERN_CHARACTER = re.compile(r"^!|(?<!\\)[*?+\[]")
_CRON_FIELD = r"(\*|\w+(-\w+)?)(/\d+)?"


def context_of(project: Project, name: str, lock_file: Path) -> dict[str, Any]:
    """Make the templates' variables. `name` tells a second matrix.yaml from the first."""
    config = project.config
    github = config.github
    matrix = project.matrix
    _check(github)
    folder = project.folder.relative_to(project.root).as_posix()
    inputs = input_patterns(project)
    runners = Runners(github)
    tiers = list(_image_tiers(project))
    usual_registry = None if github.enterprise_server else _GITHUBS_REGISTRY
    registry = usual_registry if github.registry in (None, True) else github.registry
    install = github.install or installing.installed_from()
    release_runners = _release_runners(project)
    prepared_files = _prepared_files(project)
    return {
        "github": github,
        "suffix": f"-{name}" if name else "",
        "release_runners": release_runners,
        "prepared_on": config.release.branches if config.release and prepared_files else (),
        "prepared_files": prepared_files,
        "tags_head": bool(config.release and not config.release.commit),
        "runner": json.dumps(runners.usual()) if github.runs_on else HOSTED["amd64"],
        "folder": None if folder == "." else folder,
        "output": f"{folder}/{OUTPUT_FOLDER}".removeprefix("./"),
        "dist": f"{folder}/dist".removeprefix("./"),
        "file": None if project.file.name == FILE_NAME else project.file.name,
        "distribution": installing.DISTRIBUTION,
        "install": installing.plain_install(install),
        "pinned_install": installing.pinned_install(
            install, os.path.relpath(lock_file, project.folder)
        ),
        "image_branches": _image_branches(github),
        "tiers": matrix.tiers.names,
        "paths": push_filter([job.path_filter for job in matrix.variants], inputs),
        "image_inputs": inputs,
        "image_tiers": tiers,
        "image_shards": list(_image_shards(project, tiers)),
        "architectures": {a: runners.usual(a)[0] for a in matrix.axes.declared.get("arch", ())},
        "registry": registry or None,
        "registry_is_githubs": registry == _GITHUBS_REGISTRY,
        "secrets": all_secrets(config),
        "setup_secrets": setup_secrets(config),
        "submodules": (project.root / ".gitmodules").exists(),
        "lfs": _is_in_lfs(project, ":/"),
        "toolkit_in_lfs": any(_is_in_lfs(project, w) for w in install if w.endswith(".whl")),
        "has_later_shards": has_later_shards(project),
        "has_own_runners": bool(github.runs_on) or any(x.runs_on for x in common_layers(config)),
        "known_hosts": known_hosts(github.known_hosts, install),
        "compares": config.report.compares,
        "needs_history": config.project.git
        or any(job.spec.abi or job.spec.metrics for job in matrix.variants),
        "tag_patterns": [_tag_pattern(tag) for tag in config.release.tag] if config.release else [],
    }


def _check(github: GitHub) -> None:
    problems = Problems()
    check_pins(github.pins, problems)
    field = f"{_CRON_FIELD}(,{_CRON_FIELD})*"
    if github.schedule and not re.fullmatch(rf"{field}( +{field}){{4}}", github.schedule):
        fix = 'It has five fields: "17 3 * * *".'
        problems.add(github.schedule, "this is not a cron line", fix)
    if github.max_jobs > MOST_JOBS:
        problems.add(None, f"github.max-jobs is past GitHub's limit of {MOST_JOBS}", "Lower it.")
    for word in (word for word in github.install if word.endswith("@COMMIT")):
        problems.add(word, "this is only the example", "Give the toolkit's real URL and commit.")
    if not github.branches:
        problems.add(None, "github.branches is empty", "Name one, or remove the key for main.")
    if github.enterprise_server and not github.runs_on:
        problems.add(None, "an Enterprise Server has no hosted runners", "Set github.runs-on.")
    for label in (label for label in github.runs_on if "{{" in label):
        problems.add(label, "github.runs-on is for no one cell", "Set runs-on under settings.")
    problems.raise_any()


def _is_in_lfs(project: Project, path: str) -> bool:
    """Say whether Git LFS has a file, or with ":/" any file. A checkout without it agrees."""
    if not (repository := project.repository):
        return False
    if path != ":/":
        asked = repository.ask("check-attr", "filter", "--", str(project.folder / path))
        return (asked or "").endswith(": lfs")
    search = ("grep", "-q", "--untracked", "-E", "^[^#].*filter=lfs", "--", "*.gitattributes")
    return repository.ask(*search) is not None


def _release_runners(project: Project) -> list[Labels]:
    if not (release := project.config.release):
        return []
    plan = make_plan(project.matrix, Choice(matrix=True, tier=release.tier))
    return [shard.labels for shard in Runners(project.config.github).fewest(plan.runs)]


def _prepared_files(project: Project) -> list[str]:
    """List the patterns of the files that `release --prepare` changes, if releases take it."""
    release = project.config.release
    names = release.version_file if release and not release.commit else ()
    return [escape(posixpath.normpath(f"{project.source_prefix}/{name}")) for name in names]


def _tag_pattern(template: str) -> str:
    return "[0-9]*".join(map(escape, re.split(r"\{\{.*?\}\}", template)))


def _image_tiers(project: Project) -> Iterator[str]:
    """Yield the tiers that events use, without those that have no run of their own."""
    tiers = project.config.github.tiers
    first = project.matrix.tiers.names[0]
    used = [tiers.push, tiers.pull_request, tiers.merge_queue]
    if project.config.github.schedule:
        used.append(tiers.schedule)
    seen: set[object] = set()
    for tier in dict.fromkeys(str(name or first) for name in used):
        runs = {run.id for run in make_plan(project.matrix, Choice(tier=tier)).runs if run.cell}
        if not runs <= seen:
            yield tier
        seen |= runs


def _image_shards(project: Project, tiers: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Cut the images as `images --shard` does: about one job for each distro and compiler."""
    github = project.config.github
    runs = runs_of_tiers(project.matrix, tiers, Choice())
    arches = dict.fromkeys(run.cell.value("arch") for run in runs if run.cell)
    for arch in arches:
        own = runs_of_tiers(project.matrix, tiers, Choice(where=(f"arch={arch}",) if arch else ()))
        kinds = {(r.cell.value("distro"), r.cell.value("compiler")) for r in own if r.cell}
        total = min(len(kinds), max(1, github.max_jobs // len(arches)))
        labels = Runners(github).usual(arch)
        for number, part in enumerate(filter(None, split(own, total)), 1):
            name = Shard(labels, part).cells[:80]
            yield {"name": name, "arch": arch, "shard": f"{number}/{total}", "labels": labels}


def _image_branches(github: GitHub) -> list[str]:
    """List the branches that are named in full. Anyone who may push can make one that fits a
    pattern, and every run trusts the images."""
    named = [branch for branch in github.branches if not _PATTERN_CHARACTER.search(branch)]
    return [branch for branch in named if matches(github.branches, branch)]
