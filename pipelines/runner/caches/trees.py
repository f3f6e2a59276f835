"""Kept build trees: what one holds, and how much of it can be trusted for the next build.

make and ninja only know the dependencies that a project declares, and after a failure a recipe
may have left half a file. So of an old build folder only the objects are used, only after a build
that passed, and only for edits to C and C++ files, whose dependencies the compiler itself reports.
"""

import os
import shlex
from dataclasses import dataclass
from typing import Literal

import msgspec

from pipelines.engines.base import Workspace
from pipelines.project.snapshot import Snapshot
from pipelines.support.archives import read_files
from pipelines.support.stop import Stop
from pipelines.support.text import listing

Mode = Literal["fresh", "recompile", "incremental", "idle"]

_STATE_FILES = "tree.json reusable complete configure-reads build-reads"


class TreeRecord(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    """The key of the build run that made the tree."""
    setup: str
    """A hash of all that went into it, other than what is inside the source files."""
    contents: dict[str, str]
    facts: dict[str, str]


@dataclass(frozen=True, slots=True)
class Tree:
    record: TreeRecord
    reusable: bool
    complete: bool
    read_by_configure: frozenset[str]
    read_by_build: frozenset[str]


@dataclass(frozen=True, slots=True)
class Update:
    mode: Mode
    why: str
    changed: list[str] | None = None
    """None for the whole snapshot."""


def read_tree(workspace: Workspace, folder: str, stop: Stop) -> Tree | None:
    """None where there is no tree, or one whose last build was cut short."""
    command = f"cd {shlex.quote(folder)}/state && tar -c --ignore-failed-read {_STATE_FILES}"
    packed = bytearray()
    if workspace.run(["bash", "-c", command], lambda _: None, stop, data=packed.extend):
        return None
    files = read_files(bytes(packed))
    try:
        record = msgspec.json.decode(files.get("tree.json", b""), type=TreeRecord)
    except msgspec.DecodeError:
        return None

    def names(file: str) -> frozenset[str]:
        return frozenset(map(portable_name, os.fsdecode(files.get(file, b"")).split("\0")))

    reads = names("configure-reads"), names("build-reads")
    return Tree(record, "reusable" in files, "complete" in files, *reads)


def portable_name(name: str) -> str:
    """JSON cannot hold a file name that is not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("latin-1")


def plan_update(
    tree: Tree | None, setup: str, snapshot: Snapshot, tracked: tuple[str, ...]
) -> Update:
    """`tracked` are the endings of the files whose edits the build is sure to act on."""
    if tree is None or not tree.reusable:
        return Update("fresh", "there is no tree to build on")
    before = tree.record.contents
    if tree.record.setup != setup:
        if names := sorted(before.keys() ^ set(map(portable_name, snapshot.contents))):
            return Update("fresh", f"files came or went: {listing(names, 3)}")
        return Update("fresh", "the image, a setting, a mode, a link or the toolkit changed")
    changed = [n for n, content in snapshot.contents.items() if before[portable_name(n)] != content]
    for name in changed:
        if portable_name(name) in tree.read_by_configure:
            return Update("fresh", f"{name} changed, and configuring reads it")
    if not tree.complete:
        return Update("recompile", "the last build failed", changed)
    if not tracked:
        return Update("recompile", "this build may not know its own dependencies", changed)
    read = [name for name in changed if portable_name(name) in tree.read_by_build]
    for name in read:
        if not name.endswith(tracked):
            return Update("recompile", f"{name} changed, and the build reads it", changed)
    if not read:
        return Update("idle", "it reads no file that changed", changed)
    return Update("incremental", f"changed files: {len(changed)}", changed)
