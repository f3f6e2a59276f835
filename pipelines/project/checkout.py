"""A record of the files that a plan ran on, so that the gate can tell whether it has the same."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from pipelines import git
from pipelines.project.listing import LINK, PROGRAM, Listing, content_in
from pipelines.project.project import Project
from pipelines.project.snapshot import list_with_stat_cache
from pipelines.support.debug import ignoring
from pipelines.support.files import write_whole
from pipelines.support.processes import files_being_written
from pipelines.support.text import digest, encodable

_RECORD_FILE = "_checkout"

States = Mapping[str, str]
"""The type, hash and size of each file, by its path from the root of the repository."""


class CheckoutRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The project's files, as the last plan that was run here had them."""

    plan: str = ""
    states: States = {}
    outputs: frozenset[str] = frozenset()
    """Untracked files that are there for our own output, as build.log is after `ci >build.log`."""

    @property
    def digest(self) -> str:
        """A hash that is the same for the same sources."""
        return digest(sorted(item for item in self.states.items() if item[0] not in self.outputs))

    def differences(self, now: States) -> list[str]:
        """List the files, other than outputs, that are no longer as recorded."""
        differing = {name for name, _ in self.states.items() ^ now.items()}
        return sorted(differing - self.outputs)


def read_record(project: Project) -> CheckoutRecord:
    """Read the record. Where nothing has run, it is of no plan."""
    path = project.output / _RECORD_FILE
    if not path.exists():
        return CheckoutRecord()
    with ignoring(msgspec.DecodeError, doing="reading the record of the sources"):
        return msgspec.json.decode(path.read_bytes(), type=CheckoutRecord)
    return CheckoutRecord()


def write_record(project: Project, record: CheckoutRecord) -> None:
    write_whole(project.output / _RECORD_FILE, msgspec.json.encode(record))


def states_of(project: Project, cache: Path, sources: Listing | None = None) -> States:
    """List the sources, and the files beside matrix.yaml. `sources` spares a second look."""
    sources = sources or list_with_stat_cache(project.source, cache).listing
    listings = {project.source: sources}
    if not project.folder.is_relative_to(project.source):
        listings = {project.folder: list_with_stat_cache(project.folder, cache).listing, **listings}
    states = {}
    for folder, listing in listings.items():
        prefix = f"{os.path.relpath(folder, project.root)}/".removeprefix("./")
        for name, state in listing.states.items():
            states[encodable(prefix + name)] = encodable(state)
    return states


def own_outputs(project: Project, earlier: Iterable[str], more: Iterable[Path] = ()) -> set[str]:
    """List the untracked files that take our output: this command's, and the `earlier` ones.

    The kernel knows where this command's output goes, even by way of `tee`.
    """
    paths = {*files_being_written(), *more, *(project.root / name for name in earlier)}
    names = set()
    for path in map(Path.resolve, paths):
        is_ours_anyway = path.is_relative_to(project.output)
        if path.is_relative_to(project.root) and path.is_file() and not is_ours_anyway:
            names.add(encodable(str(path.relative_to(project.root))))
    return names - tracked_files(project) if names else names


def tracked_files(project: Project) -> set[str]:
    if not project.repository:
        return set()
    listed = project.repository.run("ls-files", "-z", "--recurse-submodules")
    return set(map(encodable, git.names(listed)))


def differences_from_commit(project: Project, then: Mapping[str, str], now: States) -> list[str]:
    """List the files that have changed since a plan that has only `uncommitted` as its record."""
    names = set(then)
    if project.repository and project.commit:
        names.update(now.keys() & project.repository.changed_since(project.commit))
    return sorted(name for name in names if then.get(name) != _as_hash(now.get(name)))


def _as_hash(state: str | None) -> str:
    """Write a file's state as a plan's `uncommitted` has it."""
    if state is None:
        return ""
    if state.startswith(LINK):
        return ascii(state.removeprefix(LINK))
    return content_in(state) + ("x" if state.startswith(PROGRAM) else "")
