"""Which files are a project's sources."""

import os
from collections.abc import Iterator
from pathlib import Path

from pipelines import git
from pipelines.project.project import OUTPUT_FOLDER

_NEVER_SOURCE = frozenset([OUTPUT_FOLDER, ".git", ".hg", ".svn"])
_CACHES = frozenset([".venv", ".nox", "__pycache__"])


def list_files(folder: Path, warnings: list[str] | None = None) -> list[str]:
    """List the files under `folder` that git tracks or does not ignore, with those of submodules.

    If git knows no file there, list all. An empty submodule adds a message to `warnings`.
    """
    if not git.Repository.around(folder):
        return sorted(_walk(folder))
    names, submodules = git.visible_files(folder)
    if not names and submodules in ([], ["."]):  # "." is the folder itself
        return sorted(_walk(folder))

    for submodule in submodules:
        path = folder / submodule
        if (path / ".git").exists():
            names += [f"{submodule}/{name}" for name in list_files(path, warnings)]
        elif warnings is not None and path.is_dir() and not any(path.iterdir()):
            warnings.append(f"submodule {submodule} is empty; run `git submodule update --init`")

    # Only a name with a hidden part can be barred, and that test is much cheaper than a split.
    hidden = [name for name in names if name[0] == "." or "/." in name]
    barred = {name for name in hidden if _NEVER_SOURCE.intersection(name.split("/"))}
    return sorted(set(names) - barred)


def _walk(folder: Path) -> Iterator[str]:
    """Yield the files and links under a folder, other than caches and version control's own."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if name not in _NEVER_SOURCE | _CACHES]
        for name in {*files, *links} - _NEVER_SOURCE:
            yield Path(parent, name).relative_to(folder).as_posix()
