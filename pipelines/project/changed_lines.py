"""The lines of the working tree that an earlier commit does not have."""

import codecs
import io
import os
from collections.abc import Collection
from pathlib import Path

from unidiff.patch import PatchedFile, PatchSet

from pipelines.git import Repository, git
from pipelines.support.files import temporary_folder

# Each of these undoes a setting or an attribute by which git would hide or reword a change.
_PLAIN_DIFF = (
    "--unified=0",
    "--inter-hunk-context=0",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--text",
    "--no-relative",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--ignore-submodules",
    "--find-renames",
    "--diff-filter=d",
)


def changed_lines(root: Path, commit: str | None, files: Collection[str]) -> dict[str, list[int]]:
    """Map each of `files`, tracked or not, to the numbers of the lines that `commit` lacks.

    With no `commit`, all lines are new. A file of a submodule is compared with the submodule's
    commit that `commit` records.
    """
    own_files = []
    files_by_submodule: dict[Path, list[str]] = {}
    for name in files:
        if not (root / name).is_file():
            continue
        submodule = _outermost_submodule(root, name)
        if submodule:
            files_by_submodule.setdefault(submodule, []).append(os.path.relpath(name, submodule))
        else:
            own_files.append(os.path.relpath(name))

    changed = _changed_in_one_repository(root, commit, own_files)
    for submodule, names in files_by_submodule.items():
        old_commit = None
        if commit:
            old_commit = Repository(root).ask(
                "rev-parse", "-q", "--verify", f"{commit}:{submodule}"
            )
        for name, lines in changed_lines(root / submodule, old_commit, names).items():
            changed[f"{submodule}/{name}"] = lines
    return changed


def _outermost_submodule(root: Path, name: str) -> Path | None:
    """Return the first folder on the way from `root` to a file that is a repository of its own."""
    for folder in reversed(Path(name).parents[:-1]):
        if (root / folder / ".git").exists():
            return folder
    return None


def _changed_in_one_repository(
    root: Path, commit: str | None, files: Collection[str]
) -> dict[str, list[int]]:
    """Diff through an index of our own, which has all of `files` and assumes none unchanged."""
    base = commit or _empty_tree(root)
    with temporary_folder() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LITERAL_PATHSPECS": "1"}
        git(root, "read-tree", base, env=env)
        add = ("add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
        git(root, *add, stdin="\0".join(files), env=env)
        diff = git(root, "diff", *_PLAIN_DIFF, base, "--", env=env)
    patches = PatchSet(io.StringIO(diff, newline="\n"))
    return {_unquoted(patch.path): _added_line_numbers(patch) for patch in patches}


def _empty_tree(root: Path) -> str:
    return git(root, "hash-object", "-t", "tree", "--stdin").strip()


def _added_line_numbers(patch: PatchedFile) -> list[int]:
    numbers = []
    for hunk in patch:
        numbers += [line.target_line_no or 0 for line in hunk if line.is_added]
    return numbers


def _unquoted(name: str) -> str:
    """Read a name that git wrote as a C string for its unusual characters."""
    if not name.startswith('"'):
        return name
    unescaped, _ = codecs.escape_decode(os.fsencode(name[1:-1]))
    return os.fsdecode(unescaped)
