"""The site that is one workspace: a container, or a folder of this machine for the host engine."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from pipelines.engines.base import Workspace
from pipelines.errors import RunFailure
from pipelines.runner.sites.base import (
    Command,
    Host,
    Instrumentation,
    Outcome,
    SiteLayout,
    SiteSetup,
)
from pipelines.runner.sites.cell.delivery import Delivery, new_delivery
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import JobReport, JobRequest, OpenedFiles
from pipelines.runner.sites.cell.user import as_user
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.sites.session import Session, failure_in, open_session
from pipelines.runner.spec.layout import OURS
from pipelines.support.hooks import between_hooks, even_if_disk_full, hook_script, require_success
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop


@dataclass(frozen=True, kw_only=True)
class StartingFiles:
    """What a job finds in its root folder."""

    has_build_tree: bool
    """Whether it starts with a copy of the cell's build tree."""
    folder: str = "build"
    """The folder in which its commands start."""
    token: str = ""
    """The token that this tree must have. If it is empty, any tree will do."""
    add_to: Callable[[Delivery], None]
    """Adds what is sent from here: sources, and the artifacts of earlier jobs."""


class ContainerSite:
    """Runs commands in a workspace. Each finds the files as the one before left them."""

    def __init__(
        self,
        setup: SiteSetup,
        start: StartingFiles,
        facts: Facts | None,
        installs_packages: bool,
        exits: contextlib.ExitStack,
        stop: Stop,
    ) -> None:
        """Use `open_container`, which explains the arguments."""
        self._start = start
        self._exits = exits
        # With --quick, the test programs that a job builds stay in the tree for the next time.
        self._works_in_place = start.has_build_tree and setup.quick
        self._wanted = replace(
            setup.workspace,
            owns_tree=self._works_in_place,
            reads_tree=start.has_build_tree and not self._works_in_place,
            installs_packages=installs_packages,
        )
        if setup.spec.job.network == "pinned":  # only a job that says it fetches needs a way out
            self._wanted = replace(self._wanted, network="outside")
        self._open(setup, stop)
        self.facts = self.session.gather_facts(stop) if facts is None else facts

    def _open(self, setup: SiteSetup, stop: Stop) -> None:
        self.session: Session = self._exits.enter_context(open_session(setup, self._wanted, stop))
        self._is_laid_out = False
        self._opened_by_commands: list[OpenedFiles] = []
        self._was_unwatched = False
        self._is_between_hooks = False

    @property
    def layout(self) -> SiteLayout:
        return self.session.layout

    @property
    def hosts(self) -> list[Host]:
        return [workspace_as_host(self.session.setup, self.session.workspace)]

    @property
    def has_build_tree(self) -> bool:
        return self._start.has_build_tree

    @property
    def working_folder(self) -> str:
        return self._start.folder

    @property
    def start_stamp(self) -> str:
        return f"{OURS}/state/started"

    @property
    def wrappers(self) -> Wrappers:
        return self.session.wrappers(self.facts)

    def all_opened(self) -> list[OpenedFiles] | None:
        """List what commands and checks have opened here, or None if a command was not watched."""
        if self._was_unwatched:
            return None
        return [*self._opened_by_commands, *self.session.opened_by_checks]

    def lay_out(self, stop: Stop) -> None:
        """Put the starting files in place, and run nothing."""
        failure = self.run(Command(text=""), stop).failure
        if failure:
            raise failure

    def run(
        self, command: Command, stop: Stop, at_timeout: Callable[[], object] = lambda: None
    ) -> Outcome:
        if command.text and not command.is_preparation:
            self._run_before(stop)
        log = self.session.setup.log
        output = CommandOutput()
        sink = output.write if command.is_repeat else output.and_to(log.output)
        try:
            with stop.limited(command.timeout, at_timeout) as limited:
                report = self._send(command, sink, limited)
        except RunFailure as killed:  # for its time or its memory
            self._was_unwatched = True
            return Outcome(failure=killed, output=output)
        if report.opened:
            self._opened_by_commands.append(report.opened)
        elif command.text:
            self._was_unwatched = True
        return Outcome(
            failure=failure_in(report),
            output=output,
            statuses=[report.status],
            went_outside=report.traffic.went_outside,
            step=report.step,
            instrument_reports=report.instrument_reports,
            report=report,
        )

    def restart(self, instruments: Instrumentation, stop: Stop) -> None:
        self._exits.close()
        self._open(dataclasses.replace(self.session.setup, instruments=instruments), stop)

    def _run_before(self, stop: Stop) -> None:
        """Run the job's `before`, if this is its first command. Closing the site runs `after`."""
        spec = self.session.setup.spec
        if self._is_between_hooks or not (spec.job.before or spec.job.after):
            return
        self.lay_out(stop)
        self._is_between_hooks = True
        self._was_unwatched = True  # a daemon may open files at any time
        self.session.workspace.retire()
        self._exits.enter_context(between_hooks(self._run_hook, spec.timeout, stop))

    def _run_hook(self, name: str, stop: Stop) -> None:
        setup = self.session.setup
        command = getattr(setup.spec.job, name)
        if not command:
            return
        even_if_disk_full(setup.log.note)(f"# {name}")
        script = f"cd {self.working_folder} || exit\n{hook_script(command)}"
        argv = [*as_user(setup.spec), *setup.spec.environment.command("bash", "-c", script)]
        output = even_if_disk_full(setup.log.output)
        status = self.session.workspace.run(argv, output, stop, env=setup.secrets)
        require_success(name, status)

    def _send(self, command: Command, output: Sink, stop: Stop) -> JobReport:
        request = self._request(command)
        with new_delivery() as delivery:
            self.wrappers.add_to(delivery)
            if not self._is_laid_out:
                self._start.add_to(delivery)
            for name, content in command.files.items():
                delivery.add_program(name, content)
            self._is_laid_out = True
            read_report = partial(JobReport.read, request)
            return self.session.exchange(delivery, request, read_report, output, stop)

    def _request(self, command: Command) -> JobRequest:
        setup = self.session.setup
        cell = setup.cell
        has_tree = self.has_build_tree
        kept = ""
        if has_tree:
            kept = cell.folders.root if self._works_in_place else cell.folders.kept
        artifacts = list(command.artifacts)
        if command.coverage_file:
            artifacts.append(command.coverage_file)
        may_watch = bool(command.text) and not command.is_repeat
        watches_tests = may_watch and command.runs_default_tests and has_tree
        return JobRequest(
            session=self.session.common_request(self.wrappers, artifacts, command.only_tests),
            roots=cell.source_roots,
            is_first=not self._is_laid_out,
            kept=kept,
            token=self._start.token,
            folder=self.working_folder,
            command=command.text,
            make_options=command.arguments,
            coverage_file=command.coverage_file,
            forgets_coverage=has_tree and bool(cell.settings.coverage),
            # No result of --quick is cached, so there only "did a test run?" needs the observer.
            watches=watches_tests or (may_watch and not setup.quick),
            watches_tests=watches_tests,
        )


@contextlib.contextmanager
def open_container(
    setup: SiteSetup,
    start: StartingFiles,
    facts: Facts | None,
    stop: Stop,
    *,
    installs_packages: bool = False,
) -> Iterator[ContainerSite]:
    """Open a site. Unless the `facts` of its image are known from a build, it gathers them.

    With `installs_packages`, it gets the network and the proxies that the build of an image has.
    """
    with contextlib.ExitStack() as exits:
        yield ContainerSite(setup, start, facts, installs_packages, exits, stop)


def workspace_as_host(setup: SiteSetup, workspace: Workspace) -> Host:
    """Wrap a job's container as a Host, so that the stacks of its processes can be taken.

    A run's image has no gdb, so gdb runs in a second container that shares those processes.
    """

    def run(script: str, output: Sink, stop: Stop) -> None:
        workspace.run([*as_user(setup.spec), "bash", "-c", script], output, stop)

    def run_with_gdb(script: str, output: Sink, stop: Stop) -> None:
        with setup.engine.beside(workspace, setup.image_with_gdb(), stop) as debugger:
            debugger.run(["bash", "-c", script], output, stop)

    return Host(run, run_with_gdb)
