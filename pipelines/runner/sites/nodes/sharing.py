"""Lets the variants of a job in one cell share their nodes, and one `before` and `after`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipelines.errors import MachineError
from pipelines.runner.sites.base import SiteSetup
from pipelines.support.held import Held
from pipelines.support.hooks import between_hooks, even_if_disk_full
from pipelines.support.log import RunLog
from pipelines.support.stop import Stop

if TYPE_CHECKING:  # few commands need the clusters' code
    from pipelines.runner.sites.nodes.deployment import Deployment
    from pipelines.runner.spec.launch import LaunchSpec


@dataclass(frozen=True)
class ReadyNodes:
    """Nodes that have a job's files."""

    deployment: "Deployment"
    has_base: bool
    """Whether they also have the base commit's install."""
    notes: Sequence[str]


class SharedNodes:
    """Keeps the nodes of a run for the next one, if that asks for the same."""

    def __init__(self) -> None:
        self._nodes: Held[ReadyNodes] = Held()
        self._hooks: Held[None] = Held()
        self._log: RunLog | None = None

    @property
    def are_held(self) -> bool:
        return self._nodes.value is not None

    @contextlib.contextmanager
    def use(
        self,
        setup: SiteSetup,
        spec: "LaunchSpec",
        open_nodes: Callable[[], AbstractContextManager[ReadyNodes]],
        stop: Stop,
    ) -> Iterator[ReadyNodes]:
        """Give a run its nodes, on which `before` has run. They stay until `release`."""
        self._log = setup.log
        key = _what_nodes_need(setup, spec)
        if not self._nodes.has(key) or not self._are_fit(spec):
            self.release(setup.log)
        ready = self._nodes.get(key, open_nodes)
        deployment = ready.deployment
        deployment.begin_run(setup)
        try:
            self._run_before(deployment, spec, stop)
            yield ready
        except MachineError:
            deployment.is_spent = True
            raise

    def release(self, log: RunLog) -> None:
        """Run `after`, with its output in this log, and give the nodes back. Raise AfterFailed."""
        self._log = log
        try:
            self._hooks.close()
        finally:
            self._nodes.close()

    def _are_fit(self, spec: "LaunchSpec") -> bool:
        if not self._nodes.value:
            return True
        deployment = self._nodes.value.deployment
        return not deployment.is_spent and deployment.allocation.nodes.can_launch(spec.timeout)

    def _run_before(self, deployment: "Deployment", spec: "LaunchSpec", stop: Stop) -> None:
        """Run `before`, unless the last variant's serves. If not, that one's `after` runs first."""

        def run_hook(name: str, limited: Stop) -> None:
            assert self._log is not None
            even_if_disk_full(self._log.note)(f"# {name}")
            deployment.run_hook(name, even_if_disk_full(self._output), limited)

        if spec.job.before or spec.job.after:
            key = deployment.hook_scripts()
            self._hooks.get(key, lambda: between_hooks(run_hook, spec.timeout, stop))
        else:
            self._hooks.close()

    def _output(self, lines: bytes) -> None:
        assert self._log is not None
        self._log.output(lines)


def _what_nodes_need(setup: SiteSetup, spec: "LaunchSpec") -> object:
    """Gather all that shapes a run's nodes and their files, as against how it launches on them."""
    request = replace(spec.request, mpi_options=(), mpi_variables={}, timeout=0)
    compares = any(metric.max_regression for metric in spec.job.metrics.values())
    tools = spec.job.valgrind, spec.job.compute_sanitizer
    files = spec.build, spec.inherits, compares
    return spec.cluster_name, request, setup.workspace, spec.user, tools, files
