"""A project as another commit has it: for the ABI guard, a baseline, a metric's base and bisect."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pipelines import git
from pipelines.errors import InputError
from pipelines.matrix.paths import matches
from pipelines.project.changes import input_patterns
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot, take_snapshot


def base_commit(project: Project, ref: str) -> str:
    """Find the commit at which the checkout left a branch, or the one that `ref` names."""
    commit = project.commit_named(ref)
    return git.Repository(project.root).ask("merge-base", commit, "HEAD") or commit


@contextlib.contextmanager
def sources_at(root: Path, commit: str, prefix: str, *, with_git: bool) -> Iterator[Snapshot]:
    """Give the folder `prefix` of the repository at `root`."""
    with tempfile.TemporaryDirectory() as folder:
        git.clone_at(root, Path(folder), commit)
        with take_snapshot(_existing(Path(folder, prefix), commit), with_git=with_git) as snapshot:
            yield snapshot


def project_at(project: Project, commit: str, clone: Path) -> Project:
    """Check a commit out in a clone. It gets today's matrix.yaml, and the files that this names."""
    assert project.repository is not None
    git.clone_at(project.root, clone, commit)
    patterns = input_patterns(project)
    own = str(project.file.relative_to(project.root))
    names = git.names(project.repository.run("ls-files", "-z", "-co", "--exclude-standard"))
    lacking = (name for name in names if matches(patterns, name) and not (clone / name).exists())
    for name in filter(lambda name: (project.root / name).is_file(), [own, *lacking]):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).unlink(missing_ok=True)  # a link would lead the copy out of the clone
        shutil.copy(project.root / name, clone / name)
    old = Project(clone / own, project.matrix)
    _existing(old.top_folder, commit)
    return old


def _existing(folder: Path, commit: str) -> Path:
    if not folder.is_dir():
        raise InputError(f"{commit[:12]} has no source folder")
    return folder
