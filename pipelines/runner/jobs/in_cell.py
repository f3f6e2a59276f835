"""What the jobs share that send a request into a cell, and get a report back."""

import socket
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines.engines.base import Workspace
from pipelines.errors import MachineError, RunFailure
from pipelines.project.listing import REPOSITORY, Listing
from pipelines.results.result import CompileCounts
from pipelines.runner.checks import instruments
from pipelines.runner.checks.diagnostics import Diagnostics
from pipelines.runner.checks.untested.branches import untaken_branches
from pipelines.runner.checks.untested.lines import lines_compiled
from pipelines.runner.jobs.base import Job, TreeIsGone, no_artifact
from pipelines.runner.reuse.reads import Reads, source_names
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell import protocol
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import compile_commands
from pipelines.runner.sites.cell.delivery import Delivery
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import (
    BatchRequest,
    CellReport,
    OpenedFiles,
    ScriptRequest,
    SessionRequest,
    WatchRequest,
)
from pipelines.runner.sites.cell.user import as_user, container_for
from pipelines.runner.sites.cell.wrappers import CompileCache, Wrappers
from pipelines.runner.spec.layout import JUNIT
from pipelines.support.archives import unpack
from pipelines.support.files import remove, write_whole
from pipelines.support.processes import describe_exit
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import count, digest, size

R = TypeVar("R", bound=CellReport)


class CellJob(Job):
    """A job whose work is done by the programs of cell/bin/."""

    @property
    def scene(self) -> SiteLayout:
        return SiteLayout(self.spec, self.cell, self.cell.folders.root)

    def wrappers(self, facts: Facts, direct_token: str | None = None) -> Wrappers:
        inputs = self.inputs
        image = self.spec.image
        # Setup can replace any part of a toolchain, so then only the same setup shares objects.
        own_stages = image.own_digests if image else ()
        ccache = CompileCache(
            folder=f"{self.cell.folders.cache}/ccache",
            size=inputs.compile_cache_size,
            # --quick may compile against a stale precompiled header, which ccache cannot see.
            toolchain=digest(facts.get("identity"), own_stages, inputs.quick),
            nvcc=facts.get("nvcc", ""),
            direct_token=direct_token,
            is_trusted=not inputs.force,
        )
        is_off = inputs.secrets or self.spec.environment.values.get("CCACHE_DISABLE")
        return Wrappers(
            cell=self.cell,
            image=inputs.image or socket.gethostname(),
            cores=inputs.cores,
            ccache=None if is_off else ccache,
        )

    def session(self, wrappers: Wrappers, artifacts: Iterable[str]) -> SessionRequest:
        root = self.cell.folders.root
        own = self.spec.environment
        ours = {
            "PIPELINES_JOBS": str(self.inputs.cores),
            "PIPELINES_JUNIT": f"{root}/{JUNIT}",
            "PIPELINES_TESTS": "\n".join(self.spec.only_tests),
        }
        values = instruments.variables(self.instruments, self.scene, {**ours, **own.values})
        return SessionRequest(
            container=container_for(self.spec),
            cache=self.cell.folders.cache,
            watch=WatchRequest(helpers=wrappers.helpers),
            helper_cc=wrappers.helper_cc,
            rebuilds_helpers=self.inputs.force,
            locks=wrappers.locks,
            preparation=wrappers.preparation
            + instruments.preparation(self.instruments, self.scene),
            environment=wrappers.environment(Variables(values, own.prepend)),
            tool_environment=own,
            artifacts=tuple(artifacts),
        )

    def batches(self, workspace: Workspace, stop: Stop) -> BatchRunner:
        """Only for a workspace that has had a session, and so has the job's user."""
        request = BatchRequest(
            watch=WatchRequest(helpers=self.wrappers({}).helpers),
            watches=not self.inputs.quick,
            cores=str(self.inputs.cores),
            as_user=as_user(self.spec),
            environment=self.spec.environment,
        )
        return BatchRunner(workspace, request, self.log.output, stop, self._note_opened)

    def _note_opened(self, opened: OpenedFiles) -> None:
        self.reads_afterwards |= Reads(files=self.sources_among(opened))

    def add_changes(self, delivery: Delivery, old: Listing, stale: Iterable[str] = ()) -> None:
        """Add what turns the sources `old` into ours, and those that are `stale` in the tree."""
        now = self.inputs.snapshot.listing
        changed = {name for name, _ in now.states.items() - old.states.items()}.union(stale)
        delivery.add_sources(
            self.inputs.snapshot,
            sorted(changed & now.states.keys()),
            old.states.keys() - now.states.keys(),
            with_repository=REPOSITORY in changed or old.repository != now.repository,
        )

    @contextmanager
    def exchange(
        self,
        workspace: Workspace,
        delivery: Delivery,
        request: ScriptRequest,
        read: Callable[[int, Path], R],
        stop: Stop,
    ) -> Iterator[R]:
        """Send a request, and give its report. The files that the report names last that long."""
        scratch = self.files.scratch
        remove(scratch)
        self.log.watchers.append(diagnostics := Diagnostics())
        try:
            status = self._send(workspace, delivery, request, stop)
            self._require_memory(workspace, status)
            if not scratch.exists():
                raise MachineError(f"setting up the run {describe_exit(status)}", in_log=True)
            report = read(status, scratch)
            self._take_common_parts(report)
            for each in diagnostics.warnings(self.places, {call.folder for call in report.calls}):
                if isinstance(each, str):
                    self.leave_out("their warnings are in no source", self.places.shown(each))
                else:
                    self.findings.append(each)
            yield report
        finally:
            self.log.watchers.remove(diagnostics)
            remove(scratch)

    def require_success(self, report: CellReport) -> None:
        reports = report.instrument_reports
        faults = instruments.read_reports(self.instruments, reports, self.places, self.log)
        self.findings += faults
        self.require_no_findings(faults)
        if report.status and self.step is None:
            raise MachineError(f"setting up the run {describe_exit(report.status)}", in_log=True)
        if report.status:
            what = "the command" if self.step == "job" else f"the {self.step} step"
            raise RunFailure(f"{what} {describe_exit(report.status)}")
        if report.missing_artifacts:
            raise no_artifact(report.missing_artifacts[0])

    def sources_among(self, opened: OpenedFiles) -> tuple[str, ...]:
        if opened.unwatched:
            files = count(opened.unwatched, "file")
            fix = "fs.inotify.max_user_watches may be too low"
            self.log.note(f"# {files} could not be watched, and so count as used; {fix}")
        return source_names(opened.files, self.cell.source_roots, self.inputs.snapshot.listing)

    def note_branches(
        self, workspace: Workspace, report: CellReport, wrappers: Wrappers, stop: Stop
    ) -> None:
        """Write which `#if` branches the run's compiles left out, or null if nobody has asked."""
        if not report.calls:
            return
        untaken = None
        if self.inputs.scans_branches:
            commands = compile_commands(report.calls)
            lines = lines_compiled(self.batches(workspace, stop), commands, wrappers)
            untaken = untaken_branches(lines, self.places, self.inputs.snapshot)
        self.lacks_branches = untaken is None
        write_whole(self.files.branches, msgspec.json.encode(untaken))

    def _send(
        self, workspace: Workspace, delivery: Delivery, request: ScriptRequest, stop: Stop
    ) -> int:
        with tempfile.TemporaryFile() as packed:
            status = delivery.run(
                workspace, request, self.log.output, packed.write, stop, secrets=self.inputs.secrets
            )
            self.log.flush()
            packed.seek(0)
            if packed.read(len(protocol.TREE_IS_GONE) + 1) == protocol.TREE_IS_GONE:
                raise TreeIsGone
            packed.seek(0)
            try:
                unpack(packed, self.files.scratch, made_at=self.cell.folders.root)
            except tarfile.TarError as error:
                remove(self.files.scratch)
                if status == 0:
                    raise MachineError(f"the run's files arrived damaged: {error}") from None
        return status

    def _require_memory(self, workspace: Workspace, status: int) -> None:
        """A limit can kill a probe or a child whose failure is ignored, and still give exit 0."""
        memory = self.spec.resources.memory
        if (status or memory) and workspace.ran_out_of_memory():
            limit = f" (the limit is {size(memory)})" if memory else ""
            fix = "Raise memory, or lower --parallel."
            raise RunFailure(f"ran out of memory{limit}", fix, category="oom")

    def _take_common_parts(self, report: CellReport) -> None:
        self.step = report.step
        self._note_opened(report.opened_as_artifacts)
        events = report.ccache_events
        hits = events.count("preprocessed_cache_hit") + events.count("direct_cache_hit")
        misses = events.count("cache_miss") + events.count("recache")
        self.compiles = CompileCounts(hits=hits, misses=misses) if hits or misses else None
        remove(self.files.artifacts)
        if any(report.artifacts.iterdir()):
            report.artifacts.rename(self.files.artifacts)
