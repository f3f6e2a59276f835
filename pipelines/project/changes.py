"""What has changed since a commit, for path filters. In any doubt, everything has."""

import dataclasses
import os
from pathlib import Path

from pipelines.git import GitError, Repository
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.paths import PathFilter, escape
from pipelines.matrix.plan import Changes
from pipelines.matrix.validation import settings_layers, setup_files
from pipelines.project.dockerfile import copied_patterns
from pipelines.project.project import Project, read_matrix

_SHORT_COMMIT_LENGTH = 12
_WILDCARD_STARTS = ("*", "?", "[", "{{")


def changes_since(project: Project, ref: str) -> Changes:
    """List the files that have changed since the checkout left `ref`.

    The answer has a `doubt` if path filters cannot be trusted, so that every job must run.
    """
    repository = project.repository
    if repository is None:
        return Changes(doubt="this is no git repository")
    if repository.is_shallow():
        return Changes(doubt="the clone is shallow")
    commit = repository.commit(ref)
    base = repository.ask("merge-base", commit, "HEAD") if commit else None
    if not base:
        return Changes(doubt=f'"{ref}" is unknown, or shares no history with HEAD')
    try:
        files = repository.changed_since(base)
        submodules = repository.submodules_changed_since(base)
    except GitError as error:
        return Changes(doubt=error.cause)

    # git lists a repository that it does not track with a slash.
    submodules += [name.removesuffix("/") for name in files if name.endswith("/")]
    changes = Changes(files, base=base, submodules=submodules)
    name = changes.first_selected(PathFilter(tuple(input_patterns(project))))
    if name:
        return dataclasses.replace(changes, doubt=f"{name} changed, and every job depends on it")
    return changes


def matrix_at(project: Project, ref: str) -> Matrix | None:
    """Read the matrix.yaml of a commit, or return None if the commit has none."""
    commit = project.commit_named(ref)
    path = project.file.relative_to(project.root).as_posix()
    data = Repository(project.root).file_at(commit, path)
    if data is None:
        return None
    name_in_errors = f"{project.file.name}@{commit[:_SHORT_COMMIT_LENGTH]}"
    return read_matrix(data, project.file.with_name(name_in_errors), check_paths=False)


def input_patterns(project: Project) -> list[str]:
    """List matrix.yaml and all that goes into an image, as patterns from the repository's root."""
    paths = [
        project.file,
        project.folder / "images/*.j2",
        project.folder / "images/*.yaml",
        project.root / ".github/workflows/pipelines-*.yml",
    ]
    paths += [project.folder / name for name in setup_files(project.config)]
    for layer in settings_layers(project.config):
        if layer.dockerfile:
            paths += _dockerfile_inputs(project.folder / layer.dockerfile)

    patterns = []
    for path in paths:
        normalised = Path(os.path.normpath(path))
        if normalised.is_relative_to(project.root):
            patterns.append(_covering_pattern(normalised, project.root))
    return list(dict.fromkeys(patterns))


def _dockerfile_inputs(dockerfile: Path) -> list[Path]:
    """List a Dockerfile, its ignore files, and the names and globs that it copies."""
    folder = dockerfile.parent
    paths = [folder / f"{dockerfile.name}.dockerignore", folder / ".dockerignore", dockerfile]
    if dockerfile.is_file():
        text = dockerfile.read_text(errors="replace")
        paths += [folder / pattern for pattern in copied_patterns(text)]
    else:
        paths.append(folder)  # The Dockerfile's name is a template, so its whole folder may matter.
    return paths


def _covering_pattern(path: Path, root: Path) -> str:
    """Make a pattern for all that a name, glob or template can stand for; perhaps for more."""
    text = path.relative_to(root).as_posix()
    if path.is_file():
        return escape(text)
    if path.is_dir():
        return f"{escape(text)}/**".removeprefix("./")

    wildcard_offsets = [text.index(start) for start in _WILDCARD_STARTS if start in text]
    prefix = text[: min(wildcard_offsets, default=len(text))]
    if text == f"{prefix}*{path.suffix}":  # such as images/*.j2
        return f"{escape(prefix)}**{escape(path.suffix)}"
    return f"{escape(prefix)}**"
