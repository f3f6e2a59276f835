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

# What people and tools write into a checkout between a run and its report, such as build.log.
_OUTPUT_FILE = re.compile(r"(?<!CMakeLists)\.(log|out|err|txt|json|xml|html|md|sarif|pyc|tar)$")
_STATUS_OPTIONS = (
    "--porcelain",
    "-z",
    "--untracked-files=all",
    "--no-renames",
    "--ignore-submodules=none",
)


def uncommitted_files(project: Project) -> dict[str, str]:
    """Hash each of the project's files that differs from the commit, by its path from the root."""
    hashes = {}
    for folder in {project.folder, project.source}:
        for path in _paths_that_differ(folder):
            name = encodable(os.path.relpath(path, project.root))
            hashes[name] = _hash(path)
    return hashes


def with_new_outputs(project: Project, before: Mapping[str, str]) -> dict[str, str]:
    """Bring the untracked files of `before` up to date, after a job that works in the checkout.

    `before` is from `uncommitted_files`. Its tracked files are kept, so an edit of one still shows.
    """
    tracked: set[str] = set()
    if project.repository:
        tracked.update(git.names(project.repository.run("ls-files", "-z")))
    now = uncommitted_files(project)
    tracked_before = {name: content for name, content in before.items() if name in tracked}
    untracked_now = {name: content for name, content in now.items() if name not in tracked}
    return tracked_before | untracked_now


def edited_since(project: Project, before: Mapping[str, str], outputs: Iterable[Path]) -> list[str]:
    """List the files that are no longer as `uncommitted_files` saw them, apart from `outputs`."""
    now = uncommitted_files(project)
    resolved = [output.resolve() for output in outputs]
    # An output folder that holds the sources would hide every edit.
    skipped = [output for output in resolved if not project.source.is_relative_to(output)]
    edited = []
    for name in sorted({*before, *now}):
        if before.get(name) == now.get(name):
            continue
        path = project.root / name
        if not any(path.is_relative_to(output) for output in skipped):
            edited.append(name)
    return edited


def _paths_that_differ(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder that are not as committed. Where git is blind, yield all."""
    repository = git.Repository.around(folder)
    if repository is None or (folder != repository.root and repository.ignores(folder)):
        for name in list_files(folder):
            if not _OUTPUT_FILE.search(name):
                yield folder / name
        return
    for entry in git.names(git.git(folder, "status", *_STATUS_OPTIONS, ".")):
        status, name = entry[:2], entry[3:]  # such as " M src/a.c"
        path = repository.root / name
        is_untracked_output = status == "??" and _OUTPUT_FILE.search(name)
        if (path / ".git").exists():  # git does not say which of a submodule's files differ
            for inner_name in list_files(path):
                yield path / inner_name
        elif not is_untracked_output:
            yield path


def _hash(path: Path) -> str:
    """Return a link's target, or a file's SHA-256 with an "x" if it is executable, or else ""."""
    if path.is_symlink():
        return ascii(os.readlink(path))
    if not (path.is_file() and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        content = sha256_of(file)
    return f"{content}x" if os.access(path, os.X_OK) else content
