"""Tells from the files that a command opened whether it ran any of the project's programs."""

from collections.abc import Collection, Iterable

from pipelines.runner.sites.cell.protocol import OpenedFiles

# Nothing in a file without #! says that it is a script, as in `python3 tests/run.py`.
_SCRIPT_ENDINGS = (
    ".sh",
    ".bash",
    ".bats",
    ".py",
    ".pl",
    ".t",
    ".rb",
    ".tcl",
    ".exp",
    ".lua",
    ".js",
)


def runnable(opened: OpenedFiles) -> set[str]:
    """Return the programs and the scripts among the files that were opened."""
    by_name = {path for path in opened.files if path.endswith(_SCRIPT_ENDINGS)}
    return {*opened.programs, *opened.scripts, *by_name.difference(opened.unwatched)}


def used_a_program(
    opened: OpenedFiles, linked: Collection[str], used_by_build: Collection[str]
) -> bool | None:
    """Say whether a command ran a program or a script, or loaded a library. None if unknown.

    A script that the build used too, such as libtool, is no test. Nor is a program that was only
    `linked`, or a library that it may have been linked with.
    """
    if opened.used_a_new_program:
        return True
    used = runnable(opened).difference(linked)
    if not linked:
        used.update(opened.libraries)
    if _without_top_folders(used) - _without_top_folders(used_by_build):
        return True
    return None if opened.unwatched else False


def _without_top_folders(paths: Iterable[str]) -> set[str]:
    """Drop src/ or build/ from each path, so that a file and its copy count as one."""
    return {path.partition("/")[2] for path in paths}
