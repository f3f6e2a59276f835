"""A project as another commit has it: for the ABI guard, a baseline, a metric's base and bisect."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from pipelines import git
from pipelines.errors import InputError
from pipelines.matrix.paths import matches
from pipelines.project.changes import input_patterns
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot, take_snapshot
from pipelines.support.files import temporary_folder

_SHORT_COMMIT_LENGTH = 12


def base_commit(project: Project, ref: str) -> str:
    """Find the commit at which the checkout left the branch `ref`, or else `ref`'s own commit."""
    commit = project.commit_named(ref)
    return git.Repository(project.root).ask("merge-base", commit, "HEAD") or commit


def base_of_change(project: Project, planned: str | None) -> str | None:
    """Find the commit on which the checkout's change stands, or None if git cannot tell.

    Unless the plan has a base, that is where the checkout left the main branch. On that branch
    itself, the change is what is not committed, or else the last commit.
    """
    repository = project.repository
    if not (repository and project.commit):
        return None
    if planned:
        return repository.ask("merge-base", planned, "HEAD")
    if repository.is_shallow():
        return None
    branches = [*project.config.github.branches, "master"]
    for ref in ("origin/HEAD", *(f"origin/{name}" for name in branches), *branches):
        fork_point = repository.ask("merge-base", "--end-of-options", ref, "HEAD")
        if fork_point and fork_point != project.commit:
            return fork_point
        if fork_point:
            break
    else:  # no branch is known to be the main one, so take what all of them have in common
        tips = repository.run("for-each-ref", "--format=%(objectname)", "refs/heads").split()
        common = repository.ask("merge-base", "--octopus", "HEAD", *tips)
        if common and common != project.commit:
            return common
    is_edited = repository.ask("diff", "--quiet", "HEAD", "--") is None
    return project.commit if is_edited else repository.commit("HEAD^") or project.commit


@contextlib.contextmanager
def sources_at(root: Path, commit: str, prefix: str, *, with_git: bool) -> Iterator[Snapshot]:
    """Take a snapshot of the folder `prefix` of the repository at `root`, as `commit` has it."""
    with temporary_folder() as clone:
        git.clone_at(root, clone, commit)
        source = clone / prefix
        _require_source_folder(source, commit)
        with take_snapshot(source, with_git=with_git) as snapshot:
            yield snapshot


def project_at(project: Project, commit: str, clone: Path) -> Project:
    """Check a commit out in the folder `clone`, and return the project there.

    The clone gets today's matrix.yaml, and any file that matrix.yaml names and the commit lacks.
    """
    assert project.repository is not None
    git.clone_at(project.root, clone, commit)
    matrix_file = str(project.file.relative_to(project.root))
    patterns = input_patterns(project)
    listed = project.repository.run("ls-files", "-z", "-co", "--exclude-standard")

    to_copy = [matrix_file]
    for name in git.names(listed):
        if matches(patterns, name) and not (clone / name).exists():
            to_copy.append(name)
    for name in to_copy:
        if (project.root / name).is_file():
            _copy_over(project.root / name, clone / name)

    old_project = Project(clone / matrix_file, project.matrix)
    _require_source_folder(old_project.top_folder, commit)
    return old_project


def _copy_over(original: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # a link would lead the copy out of the clone
    shutil.copy(original, target)


def _require_source_folder(folder: Path, commit: str) -> None:
    if not folder.is_dir():
        raise InputError(f"{commit[:_SHORT_COMMIT_LENGTH]} has no source folder")
