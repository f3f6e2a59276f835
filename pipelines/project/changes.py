"""What has changed since a commit, for path filters. In any doubt, everything has."""

import os
from pathlib import Path

from pipelines.git import GitError, Repository
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.paths import escape, matches
from pipelines.matrix.plan import Changes
from pipelines.matrix.validation import settings_layers, setup_files
from pipelines.project.dockerfile import copied_patterns
from pipelines.project.project import Project, read_matrix


def changes_since(project: Project, ref: str) -> Changes:
    repository = project.repository
    if repository is None:
        return Changes(doubt="this is no git repository")
    if repository.is_shallow():
        return Changes(doubt="the clone is shallow")
    commit = repository.commit(ref)
    base = commit and repository.ask("merge-base", commit, "HEAD")
    if not base:
        return Changes(doubt=f'"{ref}" is unknown, or shares no history with HEAD')
    try:
        files = repository.changed_since(base)
    except GitError as error:
        return Changes(doubt=error.cause)
    inputs = input_patterns(project)
    if changed := next((name for name in files if matches(inputs, name)), None):
        return Changes(files, doubt=f"{changed} changed, and every job depends on it", base=base)
    return Changes(files, base=base)


def matrix_at(project: Project, ref: str) -> Matrix | None:
    """Read the matrix.yaml of a commit, or return None if it has none."""
    commit = project.commit_named(ref)
    path = project.file.relative_to(project.root).as_posix()
    data = Repository(project.root).file_at(commit, path)
    old = project.file.with_name(f"{project.file.name}@{commit[:12]}")
    return None if data is None else read_matrix(data, old, check_paths=False)


def input_patterns(project: Project) -> list[str]:
    """List matrix.yaml and all that goes into an image, as patterns from the repository's root."""
    config = project.config
    root = project.root
    layers = settings_layers(config)
    paths = [project.file, project.folder / "images/*.j2", project.folder / "images/*.yaml"]
    paths.append(root / ".github/workflows/pipelines-*.yml")
    paths += [project.folder / name for name in setup_files(config)]
    for dockerfile in (project.folder / layer.dockerfile for layer in layers if layer.dockerfile):
        paths += [dockerfile.with_name(f"{name}.dockerignore") for name in (dockerfile.name, "")]
        paths += [dockerfile, *(dockerfile.parent / name for name in _copied_by(dockerfile))]
    inside = (path for path in map(Path, map(os.path.normpath, paths)) if path.is_relative_to(root))
    return list(dict.fromkeys(_pattern(path, root) for path in inside))


def _copied_by(dockerfile: Path) -> list[str]:
    if not dockerfile.is_file():  # its name is a template, so its whole folder may matter
        return ["."]
    return list(copied_patterns(dockerfile.read_text(errors="replace")))


def _pattern(path: Path, root: Path) -> str:
    """Make a pattern for all that the name, glob or template can stand for; perhaps for more."""
    text = path.relative_to(root).as_posix()
    if path.is_file():
        return escape(text)
    if path.is_dir():
        return f"{escape(text)}/**".removeprefix("./")
    fixed = text[: min((text.index(s) for s in ("*", "?", "[", "{{") if s in text), default=None)]
    suffix = path.suffix if text == f"{fixed}*{path.suffix}" else ""
    return f"{escape(fixed)}**{escape(suffix)}"
