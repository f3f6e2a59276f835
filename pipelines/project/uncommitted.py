"""How a checkout differs from its commit, so that the gate can tell whether it was tested."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pipelines import git
from pipelines.project.project import Project
from pipelines.project.source_files import list_files
from pipelines.support.files import sha256_of
from pipelines.support.text import encodable

# What people and tools write into a checkout between a run and its report.
_OUTPUT = re.compile(r"(?<!CMakeLists)\.(log|out|err|txt|json|xml|html|md|sarif|pyc|tar)$")


def uncommitted_files(project: Project) -> dict[str, str]:
    """Hash each of the project's files that differs from the commit, by its path from the root."""
    folders = {project.folder, project.source}
    paths = (path for folder in folders for path in _differing(folder))
    return {encodable(os.path.relpath(path, project.root)): _hash(path) for path in paths}


def with_new_outputs(project: Project, before: Mapping[str, str]) -> dict[str, str]:
    """Bring the untracked files of `before` up to date, after a job that works in the checkout."""
    listed = project.repository.run("ls-files", "-z") if project.repository else ""
    tracked = set(git.names(listed))
    now = uncommitted_files(project)
    untracked = {name: content for name, content in now.items() if name not in tracked}
    return {name: content for name, content in before.items() if name in tracked} | untracked


def edited_since(project: Project, before: Mapping[str, str], outputs: Iterable[Path]) -> list[str]:
    """List the files that are no longer as `uncommitted_files` saw them, apart from `outputs`."""
    now = uncommitted_files(project)
    skipped = [path.resolve() for path in outputs]
    skipped = [path for path in skipped if not project.source.is_relative_to(path)]
    edited = (name for name in sorted({*before, *now}) if before.get(name) != now.get(name))
    return [name for name in edited if not any(map((project.root / name).is_relative_to, skipped))]


def _differing(folder: Path) -> Iterator[Path]:
    repository = git.Repository.around(folder)
    if repository is None or (folder != repository.root and repository.ignores(folder)):
        yield from (folder / name for name in list_files(folder) if not _OUTPUT.search(name))
        return
    options = ("--porcelain", "-z", "--untracked-files=all", "--no-renames")
    for line in git.names(git.git(folder, "status", *options, "--ignore-submodules=none", ".")):
        path = repository.root / line[3:]
        if (path / ".git").exists():
            yield from (path / name for name in list_files(path))
        elif not (line.startswith("??") and _OUTPUT.search(line)):
            yield path


def _hash(path: Path) -> str:
    if path.is_symlink():
        return ascii(os.readlink(path))
    if not (path.is_file() and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return sha256_of(file) + ("x" if os.access(path, os.X_OK) else "")
