"""Finds the commits that a release is made of."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from pipelines.git import Commit, Repository
from pipelines.project.project import FILE_NAME, Project

# The line that `git cherry-pick -x` adds: "(cherry picked from commit 1a2b3c4)".
_PICKED_FROM = re.compile(r"^\(cherry picked from commit (\w+)\)", re.MULTILINE)
# The line that `git revert` adds: "This reverts commit 1a2b3c4."
_REVERTED_SHA = re.compile(r"This reverts commit (\w{7,})")
_SHORTEST_SHA = 7
# Matches 'Revert "fix: a leak" (#12)'.
_REVERTED_SUBJECT = re.compile(r'Revert "(.+)"(?: \(#\d+\))?')
_REVERT_WORD = re.compile(r"revert|reapply", re.IGNORECASE)
_PULL_REQUEST_SUFFIX = re.compile(r" \(#\d+\)$")


def project_commits(project: Project, since: str | None) -> list[Commit]:
    """List the commits after the ref `since` that touch the project, oldest first.

    If `since` is on another branch, the commits that were cherry-picked to it are left out.
    """
    repository = project.repository
    assert repository is not None
    paths = _project_paths(project)
    commits = []
    for commit in repository.commits(since, "HEAD", paths):
        if paths and commit.is_merge and not _merge_touches(repository, commit, paths):
            continue
        commits.append(commit)

    if not since or repository.is_ancestor(since, "HEAD"):
        return commits
    return _without_cherry_picked(repository, commits, since)


def _project_paths(project: Project) -> list[str]:
    """List the project's paths in a repository of several projects. Empty means all paths."""
    if project.source == project.root:
        return []
    if project.folder != project.root:
        return [os.path.relpath(path, project.root) for path in (project.folder, project.source)]
    if project.file.name == FILE_NAME:
        return []
    return [project.file.name, project.source_prefix]


def _merge_touches(repository: Repository, merge: Commit, paths: Sequence[str]) -> bool:
    """Tell whether a merge changed any of `paths` on the branch that it was merged into."""
    diff = ("--literal-pathspecs", "diff", "--quiet", merge.parents[0], merge.sha)
    # With --quiet, git fails if there is a difference.
    return repository.ask(*diff, "--", *paths) is None


def _without_cherry_picked(
    repository: Repository, commits: Sequence[Commit], release: str
) -> list[Commit]:
    """Drop the commits that `release`, a ref on another branch, has as cherry-picks."""
    picked_shas = _shas_with_same_patch(repository, release)
    # A pick that met a conflict has another patch, but keeps its author, date and subject.
    picked_origins = set()
    for commit in repository.commits("HEAD", release):
        picked_shas.update(_PICKED_FROM.findall(commit.body))
        picked_origins.add((commit.email, commit.date, commit.subject))

    unreleased = []
    for commit in commits:
        origin = (commit.email, commit.date, commit.subject)
        if commit.sha not in picked_shas and origin not in picked_origins:
            unreleased.append(commit)
    return unreleased


def _shas_with_same_patch(repository: Repository, release: str) -> set[str]:
    """Return the commits of HEAD whose patch `release` has in another commit."""
    listing = repository.run("rev-list", "--cherry-mark", "--right-only", f"{release}...HEAD")
    return {line.removeprefix("=") for line in listing.split() if line.startswith("=")}


def without_reverted(commits: Sequence[Commit]) -> list[Commit]:
    """Drop each revert together with the commit that it undoes, if that is among `commits`.

    Reverting a merge also undoes the commits that the merge brought in.
    """
    remaining = {commit.sha: commit for commit in commits}
    reverts = _reverts_among(commits)
    # Newest first, so that the revert of a revert leaves the original commit standing.
    for commit in reversed(commits):
        if commit.sha not in remaining:
            continue
        candidates = reversed(reverts.get(commit.sha, ()))
        reverted = next((earlier for earlier in candidates if earlier.sha in remaining), None)
        if reverted is None:
            continue
        for sha in {commit.sha, reverted.sha, *_merged_by(reverted, remaining)}:
            del remaining[sha]
    return list(remaining.values())


def _reverts_among(commits: Sequence[Commit]) -> dict[str, list[Commit]]:
    """Map the hash of each revert to the earlier commits that it may undo, oldest first."""
    by_short_sha: dict[str, list[Commit]] = defaultdict(list)
    by_subject: dict[str, list[Commit]] = defaultdict(list)
    reverts = {}
    for commit in commits:
        sha_match = _REVERTED_SHA.search(commit.body)
        subject_match = _REVERTED_SUBJECT.fullmatch(commit.subject)
        # The subject must agree, since the body of a squash may mention a revert among other work.
        if sha_match and _REVERT_WORD.match(commit.subject):
            similar = by_short_sha[sha_match[1][:_SHORTEST_SHA]]
            reverts[commit.sha] = [each for each in similar if each.sha.startswith(sha_match[1])]
        elif subject_match:
            reverts[commit.sha] = list(by_subject[_PULL_REQUEST_SUFFIX.sub("", subject_match[1])])
        by_short_sha[commit.sha[:_SHORTEST_SHA]].append(commit)
        by_subject[_PULL_REQUEST_SUFFIX.sub("", commit.subject)].append(commit)
    return reverts


def _merged_by(commit: Commit, by_sha: dict[str, Commit]) -> set[str]:
    """Return the commits in `by_sha` that a merge of two parents brought in. Else return none."""
    if len(commit.parents) != 2:
        return set()
    mainline, merged_branch = commit.parents
    return _ancestry(merged_branch, by_sha) - _ancestry(mainline, by_sha)


def _ancestry(tip: str, by_sha: dict[str, Commit]) -> set[str]:
    """Return `tip` and its ancestors, as far as they are in `by_sha`."""
    ancestors = set()
    pending = [tip]
    while pending:
        sha = pending.pop()
        if sha in by_sha and sha not in ancestors:
            ancestors.add(sha)
            pending += by_sha[sha].parents
    return ancestors
