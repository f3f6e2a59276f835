"""One workspace in a cell: sends it requests, and receives their reports."""

import contextlib
import socket
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pipelines.cluster import mpi
from pipelines.engines.base import Workspace, WorkspaceSpec
from pipelines.errors import MachineError, RunFailure
from pipelines.runner.sites.base import SiteLayout, SiteSetup
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.delivery import Delivery
from pipelines.runner.sites.cell.facts import Facts, gather_facts
from pipelines.runner.sites.cell.protocol import (
    TREE_IS_GONE,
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
from pipelines.support.debug import logger
from pipelines.support.processes import Sink, describe_exit
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import digest, size

Report = TypeVar("Report", bound=CellReport)

# In a tree that is built upon, make must not keep what a failed rule has half written.
_DELETE_ON_ERROR = "--eval=.DELETE_ON_ERROR: --eval=.PRECIOUS:test-suite.log"


class TreeIsGone(MachineError):
    """The cell's build tree has been removed or built over since we last saw it."""

    def __init__(self) -> None:
        super().__init__("another process keeps changing the build tree", "Let it finish.")


class Session:
    """An open workspace, in which the scripts of cell/bin/ do a build's or a job's work."""

    def __init__(self, setup: SiteSetup, workspace: Workspace, wanted: WorkspaceSpec) -> None:
        self.setup = setup
        self.workspace = workspace
        self.wanted = wanted
        self.layout = SiteLayout(setup.spec, setup.cell, setup.cell.folders.root)
        self.opened_by_checks: list[OpenedFiles] = []
        """What was opened here to collect artifacts, and by the batches of checks."""
        self._helpers = ""

    def gather_facts(self, stop: Stop) -> Facts:
        return gather_facts(self.workspace, self.setup.spec, self.setup.log.output, stop)

    def wrappers(self, facts: Facts, direct_token: str | None = None) -> Wrappers:
        """Make the wrappers of the compilers. With no token, ccache preprocesses every file."""
        setup = self.setup
        # A secret could end up in an object, and so in the cache.
        is_cache_off = setup.secrets or setup.spec.environment.values.get("CCACHE_DISABLE")
        return Wrappers(
            cell=setup.cell,
            platform=self._platform(facts),
            cores=setup.cores,
            ccache=None if is_cache_off else self._compile_cache(facts, direct_token),
        )

    def _platform(self, facts: Facts) -> str:
        """Identify the compiler and the C library. Where those are unknown, the image must do."""
        setup = self.setup
        if not (setup.image and setup.spec.image and facts.get("libc")):
            return setup.image or socket.gethostname()
        own_stages = setup.spec.image.own_digests
        return digest(facts["identity"], facts["libc"], facts["machine"], own_stages)

    def _compile_cache(self, facts: Facts, direct_token: str | None) -> CompileCache:
        setup = self.setup
        image = setup.spec.image
        # Setup can replace any part of a toolchain, so then only the same setup shares objects.
        own_stages = image.own_digests if image else ()
        return CompileCache(
            folder=f"{setup.cell.folders.cache}/ccache",
            size=setup.compile_cache_size,
            # --quick may compile against a stale precompiled header, which ccache cannot see.
            toolchain=digest(facts.get("identity"), own_stages, setup.quick),
            nvcc=facts.get("nvcc", ""),
            direct_token=direct_token,
            is_trusted=not setup.force,
        )

    def common_request(
        self, wrappers: Wrappers, artifacts: Iterable[str], only_tests: Sequence[str] = ()
    ) -> SessionRequest:
        """Make the part of a request that builds and jobs share, which common.sh reads."""
        setup = self.setup
        self._helpers = wrappers.helpers
        environment = setup.spec.environment
        values = {
            "PIPELINES_JOBS": str(setup.cores),
            "PIPELINES_JUNIT": f"{self.layout.root}/{JUNIT}",
            "PIPELINES_TESTS": "\n".join(only_tests),
            **mpi.FOR_TESTS,
            **environment.values,
        }
        if setup.quick:
            values["GNUMAKEFLAGS"] = f"{values.get('GNUMAKEFLAGS', '')} {_DELETE_ON_ERROR}"
        values = setup.instruments.variables(self.layout, values)
        return SessionRequest(
            container=container_for(setup.spec),
            cache=setup.cell.folders.cache,
            watch=WatchRequest(helpers=wrappers.helpers),
            helper_cc=wrappers.helper_cc,
            rebuilds_helpers=setup.force,
            locks=wrappers.locks,
            preparation=wrappers.preparation + setup.instruments.preparation(self.layout),
            environment=wrappers.environment(Variables(values, environment.prepend)),
            tool_environment=environment,
            artifacts=tuple(artifacts),
            lingers=self.wanted.lingers and setup.engine.abilities.isolation,
        )

    def exchange(
        self,
        delivery: Delivery,
        request: ScriptRequest,
        read_report: Callable[[int, Path], Report],
        output: Sink,
        stop: Stop,
    ) -> Report:
        """Run a request's script, and return its report, whose files are in the scratch folder."""
        status, folder = self._run_script(delivery, request, output, stop)
        self._require_enough_memory(status)
        if folder is None:
            self.workspace.retire()
            raise _setup_failed(status)
        report = read_report(status, folder)
        if report.left_behind:
            logger.debug("the container is not used again, for it has %s", report.left_behind)
            self.workspace.retire()
        if status and report.step is None:
            raise _setup_failed(status)
        self.opened_by_checks.append(report.opened_as_artifacts)
        return report

    def batches(self, stop: Stop) -> BatchRunner:
        """Return a runner of checks' commands. An exchange must come first, to make the user."""
        setup = self.setup
        request = BatchRequest(
            watch=WatchRequest(helpers=self._helpers),
            watches=not setup.quick,
            cores=str(setup.cores),
            as_user=as_user(setup.spec),
            environment=setup.spec.environment,
        )
        note_opened = self.opened_by_checks.append
        return BatchRunner(self.workspace, request, setup.log.output, stop, note_opened)

    def _run_script(
        self, delivery: Delivery, request: ScriptRequest, output: Sink, stop: Stop
    ) -> tuple[int, Path | None]:
        """Return the script's exit status, and the folder of its report if one came whole."""
        setup = self.setup
        with tempfile.TemporaryFile() as packed:
            status = delivery.run(
                self.workspace, request, output, packed.write, stop, secrets=setup.secrets
            )
            packed.seek(0)
            if packed.read(len(TREE_IS_GONE) + 1) == TREE_IS_GONE:
                raise TreeIsGone
            packed.seek(0)
            setup.scratch.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=setup.scratch))
            try:
                unpack(packed, folder, made_at=self.layout.root)
            except tarfile.TarError as error:
                if status == 0:
                    raise MachineError(f"the run's files arrived damaged: {error}") from None
                return status, None
        return status, folder

    def _require_enough_memory(self, status: int) -> None:
        """Fail if the kernel killed anything for memory.

        A limit can kill a probe or a child whose failure is ignored, so a status of 0 is no proof.
        """
        limit = self.setup.spec.resources.memory
        if not (status or limit) or not self.workspace.ran_out_of_memory():
            return
        self.workspace.retire()  # its count of kills cannot be set back
        cause = "ran out of memory"
        if limit:
            cause += f" (the limit is {size(limit)})"
        raise RunFailure(cause, "Raise memory, or lower --parallel.", category="oom")


@contextlib.contextmanager
def open_session(setup: SiteSetup, wanted: WorkspaceSpec, stop: Stop) -> Iterator[Session]:
    """Open a workspace. With --quick, the one that owns the tree stays for the next command."""
    lingers = wanted.owns_tree and setup.quick and not setup.instruments.alters_container
    wanted = replace(wanted, lingers=lingers)
    with setup.engine.workspace(wanted, stop) as workspace:
        yield Session(setup, workspace, wanted)


def failure_in(report: CellReport) -> RunFailure | None:
    """Say why a build or a command did not succeed, if it did not."""
    if report.status:
        what = "the command" if report.step == "job" else f"the {report.step} step"
        return RunFailure(f"{what} {describe_exit(report.status)}")
    if report.missing_artifacts:
        return missing_artifact(report.missing_artifacts[0])
    return None


def missing_artifact(pattern: str) -> RunFailure:
    return RunFailure(f'no file matches the artifact "{pattern}"', category="test")


def _setup_failed(status: int) -> MachineError:
    return MachineError(f"setting up the run {describe_exit(status)}", in_log=True)
