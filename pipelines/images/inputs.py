"""The project's files that go into an image, read once so that the tag matches what is built."""

import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.errors import InputError
from pipelines.project.dockerfile import copied_patterns
from pipelines.project.project import matching_paths, shown
from pipelines.project.source_files import list_files
from pipelines.support.text import decode_text


class InputFile(NamedTuple):
    """A file of an image's build context."""

    content: bytes
    mode: int


def setup_files(folder: Path, patterns: Iterable[str]) -> dict[str, InputFile]:
    """Read the files that `setup-files` names. Each pattern must match one at least."""
    files: dict[str, InputFile] = {}
    for pattern in patterns:
        found = _read_matching(folder, pattern)
        if not found:
            fix = "Paths start at the folder of matrix.yaml."
            raise InputError(f'setup-files: "{pattern}" matches no file', fix)
        files |= found
    return files


def dockerfile_with_context(path: Path) -> tuple[str, dict[str, InputFile]]:
    """Read a Dockerfile, and the files in its folder that it copies. Only those affect the tag."""
    try:
        text = decode_text(path.read_bytes()).replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"cannot read the dockerfile {shown(path)}: {error}") from None
    files: dict[str, InputFile] = {}
    for pattern in copied_patterns(text):
        files |= _read_matching(path.parent, pattern, _read_dockerignore(path))
    return text.rstrip() + "\n", files


def _read_dockerignore(dockerfile: Path) -> Callable[[str], bool]:
    """Return a test of whether Dockerfile.dockerignore, or else .dockerignore, excludes a file."""
    from docker.utils.build import PatternMatcher

    text = ""
    for name in (f"{dockerfile.name}.dockerignore", ".dockerignore"):
        path = dockerfile.with_name(name)
        if path.is_file():
            text = decode_text(path.read_bytes())
            break
    lines = [line.strip() for line in text.splitlines()]
    matcher: Any = PatternMatcher([line for line in lines if line and not line.startswith("#")])
    return lambda name: bool(matcher.matches(name))


def _read_matching(
    folder: Path, pattern: str, is_ignored: Callable[[str], bool] = lambda name: False
) -> dict[str, InputFile]:
    """Read the files that a pattern matches, and those in the folders that it matches."""
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
        raise InputError(f'"{pattern}" is outside {shown(folder)}', "Name files under that folder.")
    paths = []
    for match in matching_paths(folder, pattern):
        if match.is_dir():
            paths += [match / name for name in list_files(match)]
        else:
            paths.append(match)

    files = {}
    for path in paths:
        if not path.is_file():
            continue
        name = path.relative_to(folder).as_posix()
        if not is_ignored(name):
            mode = 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
            files[name] = InputFile(path.read_bytes(), mode)
    return files
