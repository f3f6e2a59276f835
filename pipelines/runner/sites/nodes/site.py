"""Starts a command in every rank, and finds out how the ranks ended."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pipelines.cluster.launchers import RANK_SCRIPT, LaunchCommand
from pipelines.cluster.nodes import Nodes
from pipelines.cluster.ranks import Ranks
from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.runner.sites.base import Command, Host, Instrumentation, Outcome, SiteLayout
from pipelines.runner.sites.container import workspace_as_host
from pipelines.runner.sites.nodes.deployment import INSTALL, Deployment
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.spec.layout import COUNTS, REPORTS
from pipelines.support.archives import read_files
from pipelines.support.processes import describe_exit
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import comma_separated


class _LauncherFailed(RunFailure):
    """mpirun or srun failed, and no rank did."""


@dataclass(frozen=True)
class NodesSite:
    """Runs a command once for each rank, in one of the installs of a deployment."""

    deployment: Deployment
    install: str

    @property
    def layout(self) -> SiteLayout:
        return self.deployment.layout

    @property
    def hosts(self) -> list[Host]:
        nodes = self._nodes
        if nodes.workspaces:
            setup = self.deployment.setup
            return [workspace_as_host(setup, workspace) for workspace in nodes.workspaces]
        # A real machine has a gdb of its own, or none.
        runners = [partial(nodes.run_on, node) for node in nodes.nodes]
        return [Host(run=run, run_with_gdb=run) for run in runners]

    @property
    def working_folder(self) -> str:
        return f"{self.layout.root}/{INSTALL}"

    @property
    def start_stamp(self) -> str:
        return f"{self.layout.root}/{RANK_SCRIPT}"

    @property
    def _nodes(self) -> Nodes:
        return self.deployment.allocation.nodes

    def run(
        self, command: Command, stop: Stop, at_timeout: Callable[[], object] = lambda: None
    ) -> Outcome:
        self.deployment.prepare(command.text, self.install, stop)
        log = self.deployment.setup.log
        launcher = self._nodes.launch_command(self.deployment.mpi)
        output = CommandOutput()

        def take_line(rank_tag: str, text: bytes) -> None:
            output.write(text + b"\n")  # without the tag, which must not satisfy `expect`
            if not command.is_repeat:
                log.relay(rank_tag.encode() + text)

        if not command.is_repeat:
            log.note(f"# {launcher}")
            log.activity.step = "running"
        ranks = Ranks(self.deployment.marker, launcher.tagged, take_line)
        failure = self._launch(launcher, ranks, command.timeout, at_timeout, stop)
        step = "launch" if isinstance(failure, _LauncherFailed) else None
        if command.is_repeat:
            return Outcome(failure=failure, output=output, statuses=ranks.statuses, step=step)
        wants_counts = failure is None and self.layout.spec.measures_coverage
        return Outcome(
            failure=failure,
            output=output,
            statuses=ranks.statuses,
            step=step,
            instrument_reports=self._fetch_reports(stop),
            coverage_counts=self.deployment.allocation.fetch(COUNTS, stop) if wants_counts else (),
        )

    def restart(self, instruments: Instrumentation, stop: Stop) -> None:
        """Keep the same nodes, as the queue for others may be long."""
        self.deployment.start_over(instruments)

    def _launch(
        self,
        launcher: LaunchCommand,
        ranks: Ranks,
        timeout: float | None,
        at_timeout: Callable[[], object],
        stop: Stop,
    ) -> RunFailure | None:
        """Run the launcher to its end, and say why the launch failed if it did."""
        nodes = self._nodes
        try:
            with stop.limited(timeout, at_timeout) as limited:
                status = nodes.launch(launcher, ranks.output, limited)
        except TimedOut as late:
            ranks.flush()
            still_running = TimedOut(f"{late.cause}; {ranks.still_running()}")
            return self._deepest_cause(ranks.first_failure() or still_running)
        except MachineError as error:
            return self._deepest_cause(error)
        ranks.flush()
        failure = ranks.first_failure()
        if status and not failure:
            failure = _LauncherFailed(f"{launcher.argv[0]} {describe_exit(status)}")
        if not failure:
            rank_count = sum(node.ranks for node in nodes.nodes)
            failure = ranks.shortfall(rank_count, len(nodes.nodes))
        return self._deepest_cause(failure) if failure else None

    def _deepest_cause(self, seen: PipelinesError) -> RunFailure:
        """Look behind a failure for a node that starved or was lost. Raise a machine's fault."""
        starved = self._nodes.out_of_memory() if seen.category != "oom" else []
        if starved or seen.category == "oom":  # a container's count of kills cannot be set back
            self.deployment.is_spent = bool(self._nodes.workspaces)
        if starved:
            cause = f"{comma_separated(starved)} ran out of memory"
            return RunFailure(cause, "Raise memory.", category="oom")
        lost = self._nodes.lost()
        if lost:
            cause = f"node {comma_separated(lost)} was lost during the run"
            raise MachineError(cause, category="infrastructure")
        if not isinstance(seen, RunFailure):
            raise seen
        return seen

    def _fetch_reports(self, stop: Stop) -> dict[str, bytes]:
        """Fetch the instruments' reports. Each name gets its node's number, to keep them apart."""
        has_instruments = bool(self.deployment.instruments.preparation(self.layout))
        if not has_instruments:
            return {}
        reports = {}
        for number, packed in enumerate(self.deployment.allocation.fetch(REPORTS, stop)):
            for name, text in read_files(gzip.decompress(packed)).items():
                reports[f"{name}.{number}"] = text
        return reports
