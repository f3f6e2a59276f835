"""Finds the release with which the sources' ABI is compared."""

import os
from dataclasses import dataclass

from packaging.version import Version

from pipelines.config.model import ReleaseConfig
from pipelines.git import Repository
from pipelines.project.project import Project
from pipelines.project.tags import Tags, series_of
from pipelines.support.actions import is_on_github


@dataclass(frozen=True)
class LastRelease:
    """The tag of the last release, which is None if there has been none."""

    tag: str | None = None
    version: Version | None = None
    doubt: str = ""
    """Why this cannot be trusted, if it cannot."""


def find_last_release(project: Project, releasing: Version | None) -> LastRelease:
    """Find the last release before the current commit, and below the one being made if any."""
    repository = project.repository
    if not (repository and project.commit):
        return LastRelease()
    if repository.is_shallow():
        return LastRelease(doubt="the clone is shallow, so its last release is not known")
    tags = Tags(repository, (project.config.release or ReleaseConfig()).tag, project.commit)
    unread = [] if tags.everywhere else repository.tags()
    if unread:
        return LastRelease(doubt=f"no tag is a release: release.tag does not read {max(unread)}")
    series = _series_of_branch(repository)
    tag = tags.last_release(series, below=releasing)
    # A release has asked the remote itself, and a workflow has fetched every tag.
    doubt = "" if releasing or is_on_github() else _doubt_from_origin(tags, tag, series)
    return LastRelease(tag, tags.everywhere[tag] if tag else None, doubt)


def _series_of_branch(repository: Repository) -> tuple[int, int] | None:
    """Return (1, 2) if the work is on, or is meant for, a branch such as release/1.2."""
    branches = (
        os.environ.get("GITHUB_BASE_REF"),
        repository.branch(),
        repository.ask("rev-parse", "--abbrev-ref", "@{upstream}"),
    )
    for branch in filter(None, branches):
        series = series_of(branch)
        if series:
            return series
    return None


def _doubt_from_origin(tags: Tags, tag: str | None, series: tuple[int, int] | None) -> str:
    """Say so if origin may have a release that is later than `tag`."""
    not_fetched = tags.only_at("origin")
    if not_fetched is None:
        return "" if tag else "origin cannot be asked for its releases"
    for version in not_fetched.values():
        is_of_later_series = series is not None and version.release[:2] > series
        if version.is_prerelease or is_of_later_series:
            continue
        if tag is None or version > tags.everywhere[tag]:
            return "origin has a later release than this clone"
    return ""
