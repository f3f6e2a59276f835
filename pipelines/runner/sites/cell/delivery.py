"""Sends a request into a workspace, with the programs and the files that it needs."""

import contextlib
import functools
import itertools
import posixpath
import shlex
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from pipelines.engines.base import Workspace
from pipelines.project.listing import REPOSITORY, Listing
from pipelines.project.snapshot import Snapshot
from pipelines.runner.sites.cell.protocol import ScriptRequest
from pipelines.runner.spec.layout import BIN, OURS
from pipelines.support.archives import Archive, new_archive
from pipelines.support.processes import Sink
from pipelines.support.shell import Value, Variables, assignments
from pipelines.support.stop import Stop


@functools.cache
def programs() -> dict[str, str]:
    """Map the name of each file in bin/ to its text."""
    paths = sorted(Path(__file__).with_name("bin").iterdir())
    return {path.name: path.read_text(encoding="utf-8") for path in paths if path.is_file()}


def inputs_of(request: ScriptRequest) -> dict[str, Value]:
    """Collect the variables of a request's script, with those of the requests inside it."""
    inputs: dict[str, Value] = {}
    for name, value in msgspec.structs.asdict(request).items():
        if isinstance(value, ScriptRequest):
            inputs |= inputs_of(value)
        else:
            inputs[name] = value
    return inputs


def inline(request: ScriptRequest) -> str:
    """Write a request as bash, for a place to which no files are sent."""
    return assignments(inputs_of(request)) + programs()[f"{request.script}.sh"]


class Delivery:
    """The files of one request, which are collected in an archive and then sent by `run`.

    They go to a new folder of the workspace, so that half a transfer harms no tree.
    """

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.folder = f"{OURS}/in-{uuid.uuid4().hex}"

    def add_launcher(self, name: str, request: ScriptRequest, root: str, bash: str) -> None:
        """Add the program BIN/`name`, which runs the request's script with the request's inputs."""
        script = shlex.quote(posixpath.join(root, BIN, f"{request.script}.sh"))
        self.add_program(name, f"#!{bash}\n{assignments(inputs_of(request))}source {script}\n")

    def add_program(self, name: str, text: str | bytes) -> None:
        """Add an executable file, which will be BIN/`name`."""
        self.archive.add_text(f"{self.folder}/bin/{name}", text, 0o755)

    def add_sources(
        self,
        snapshot: Snapshot,
        names: Iterable[str] | None = None,
        removed: Iterable[str] = (),
        *,
        with_repository: bool = False,
    ) -> None:
        """Add the sources in `names`, or all, and the names to remove before they are put in place.

        Git's own files come along with all the sources, or if `with_repository` asks for them.
        """
        chosen = snapshot.names if names is None else list(names)
        snapshot.add_to(self.archive, f"{self.folder}/src", chosen)
        to_remove = list(removed)
        if with_repository or (snapshot.has_history and names is None):
            snapshot.add_repository(self.archive, f"{self.folder}/src")
            to_remove.append(".git")
        self.add_list("removed", to_remove)
        # The script backdates objects that are checked in, or make would take them for up to date.
        self.add_list("compiled", sorted(set(snapshot.compiled).intersection(chosen)))
        twins = snapshot.twin_headers
        ages = [(name, str(twins[name])) for name in chosen if name in twins]
        self.add_list("twins", itertools.chain.from_iterable(ages))

    def add_changes(
        self,
        snapshot: Snapshot,
        old: Listing,
        overwritten: Iterable[str] = (),
        *,
        with_repository: bool = False,
    ) -> None:
        """Add what turns the sources `old` into the snapshot's, and those a build overwrote."""
        new = snapshot.listing
        changed = {name for name, _state in new.states.items() - old.states.items()}
        changed.update(overwritten)
        has_new_history = REPOSITORY in changed or old.repository != new.repository
        self.add_sources(
            snapshot,
            names=sorted(changed & new.states.keys()),
            removed=old.states.keys() - new.states.keys(),
            with_repository=with_repository or (snapshot.has_history and has_new_history),
        )

    def add_list(self, name: str, items: Iterable[str]) -> None:
        """Add a file in which each item ends with a NUL, as `xargs -0` reads them."""
        self.archive.add_text(f"{self.folder}/{name}", "".join(f"{item}\0" for item in items))

    def add_artifacts(self, folder: Path) -> None:
        """Add the folder with the artifacts that the run inherits from earlier runs."""
        self.archive.add_path(f"{self.folder}/artifacts", folder)

    def run(
        self,
        workspace: Workspace,
        request: ScriptRequest,
        output: Sink,
        data: Sink,
        stop: Stop,
        *,
        environment: Variables | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> int:
        """Send the files, run the request's script, and return its exit status.

        The script's standard output goes to `data`, and its standard error to `output`.
        """
        for name, text in programs().items():
            self.archive.add_text(f"{self.folder}/bin/{name}", text)
        inputs = assignments(inputs_of(request))
        run_script = f'source "${{0%/*}}/{request.script}.sh"\n'  # from the folder of `start`
        self.add_program("start", f"#!/usr/bin/env bash\n{inputs}{run_script}")
        argv = ["bash", f"{self.folder}/bin/start"]
        if environment:
            argv = environment.command(*argv)
        files = self.archive.finish()
        return workspace.run(argv, output, stop, data=data, env=secrets, files=files)


@contextlib.contextmanager
def new_delivery() -> Iterator[Delivery]:
    """Start an empty delivery, whose archive is removed at the end of the block."""
    with new_archive() as archive:
        yield Delivery(archive)
