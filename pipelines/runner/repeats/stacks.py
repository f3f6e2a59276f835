"""Takes the stacks of a run that has hung, and repeats one that has crashed to take those.

The run that is judged is never touched, and gdb is never in its image.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from typing import NamedTuple

from pipelines.config.model import Settings, Variant
from pipelines.engines.base import Workspace
from pipelines.errors import PipelinesError, RunFailure
from pipelines.runner.checks.instruments.base import Instrument, Preloaded, Supervisor
from pipelines.runner.checks.stacks import has_processes, read_stacks
from pipelines.runner.jobs.base import Job
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell.delivery import inline
from pipelines.runner.sites.cell.protocol import StacksRequest
from pipelines.runner.sites.cell.user import as_user
from pipelines.support.files import tail_of
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.threads import in_background, side_by_side

_CRASH = re.compile(
    r"Segmentation fault|Bus error|Illegal instruction|Floating point exception|\bAborted\b"
    r"|breakpoint trap|Bad system call|core dumped|Subprocess aborted|\*\*\*Exception"
    r"|SIG(SEGV|BUS|ILL|FPE|ABRT|TRAP|SYS)|(with|on|by) signal(?! 15| 9)|stack-overflow|SEGV on"
    r"|(exit status|Error|exit code):? 13[2-69]\b"
)
_TEST_TIMEOUT = re.compile(r"(?:\*\*\*Timeout| TIMEOUT) +(\d+)\.\d+ ?s")  # CTest's and Meson's
_LONGEST_LOOK = 600

Script = Callable[[str, Sink, Stop], object]


class Site(NamedTuple):
    """A place where programs run. Each function runs a script there."""

    as_programs: Script
    with_gdb: Script


class CrashCatcher(Preloaded):
    """It is only ever in the repeat of a run."""

    name = "catch"
    source = "catch.c"
    link_flags = ("-Wl,-z,initfirst",)  # another library may crash as it starts

    def is_on(self, settings: Settings, job: Variant) -> bool:
        return False

    def variables(self, scene: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        asan = f"{own.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
        # These libraries, which libfabric links, would take the signal and exit.
        quiet = {"IPATH_NO_BACKTRACE": "1", "HFI_NO_BACKTRACE": "1"}
        return super().variables(scene, own) | quiet | {"ASAN_OPTIONS": asan}


def instruments_of_repeat(job: Job) -> list[Instrument]:
    """Under a supervisor, gdb would see only the supervisor."""
    return [*(each for each in job.instruments if not isinstance(each, Supervisor)), CrashCatcher()]


def patience_for_repeat(job: Job, failure: RunFailure) -> int | None:
    """Say for how many seconds a program of the repeat may run, or None if none is called for."""
    if isinstance(failure, TimedOut) or failure.category == "oom" or job.spec.is_emulated:
        return None
    outputs = (each.output for each in job.cases)
    said = "\n".join([tail_of(job.files.log), failure.cause, *outputs])
    limits = [int(seconds) for seconds in _TEST_TIMEOUT.findall(said)]
    has_crashed = _CRASH.search(said)
    if not (limits or has_crashed):
        return None
    if job.inputs.secrets:  # it may do what must not be done twice
        job.notes.append("a job with secrets is not repeated, so the crash has no stack")
        return None
    return int(job.spec.timeout) if has_crashed else max(1, min(limits) // 2)


def site_of(job: Job, workspace: Workspace) -> Site:
    def as_programs(script: str, output: Sink, stop: Stop) -> None:
        workspace.run([*as_user(job.spec), "bash", "-c", script], output, stop)

    def with_gdb(script: str, output: Sink, stop: Stop) -> None:
        with job.engine.beside(workspace, job.inputs.image_of_gdb(), stop) as debugger:
            debugger.run(["bash", "-c", script], output, stop)

    return Site(as_programs, with_gdb)


class Debugger(NamedTuple):
    """It leaves what it finds in the job's `stacks`. Its own trouble is only a note."""

    job: Job
    root: str
    sites: Sequence[Site]
    stop: Stop

    def take_running(self) -> None:
        with self._looking(_LONGEST_LOOK) as stop:
            if self._hold(0, stop):
                self._keep(self._print(0, stop))

    def take_from_repeat(self, repeat: Callable[[Stop], object], patience: int) -> None:
        self.job.log.activity.step = "repeating it for a stack"
        printed = ""
        with self._looking(self.job.spec.timeout + _LONGEST_LOOK) as stop:
            self.job.inputs.image_of_gdb()
            running = in_background(lambda: repeat(stop))
            try:
                while not wait([running], timeout=0.3).done:
                    if self._hold(patience, stop):
                        if self.job.spec.job.nodes:  # the end of one rank would end the others
                            stop.sleep(1)
                        printed = self._print(patience, stop) + printed  # a test may outlive one
            finally:
                stop.request("the repeat has ended")
                wait([running])
            self._keep(printed)

    @contextlib.contextmanager
    def _looking(self, seconds: float) -> Iterator[Stop]:
        try:
            with self.stop.limited(seconds) as stop:
                yield stop
        except PipelinesError as error:
            self.job.notes.append(f"no stack could be taken: {error.cause}")

    def _hold(self, patience: int, stop: Stop) -> bool:
        request = StacksRequest(root=self.root, patience=str(patience), prints=False)
        return has_processes(_on_all([site.as_programs for site in self.sites], request, stop))

    def _print(self, patience: int, stop: Stop) -> str:
        request = StacksRequest(root=self.root, patience=str(patience), prints=True)
        return _on_all([site.with_gdb for site in self.sites], request, stop)

    def _keep(self, printed: str) -> None:
        self.job.stacks = read_stacks(printed, self.root, self.job.places)
        if not self.job.stacks:
            why = printed.strip().rpartition("\n")[2] or "a repeat under the debugger gave none"
            raise RunFailure(why)


def _on_all(scripts: Sequence[Script], request: StacksRequest, stop: Stop) -> str:
    def output_of(run: Script) -> str:
        said = bytearray()
        run(inline(request), said.extend, stop)
        return said.decode(errors="replace")

    return "".join(side_by_side(output_of, scripts))
