"""Starts a cluster when a run first needs it, and sees that it is stopped again."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.cluster import CLUSTER_TYPES
from pipelines.config.model import Cluster
from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.support import hooks, machine, processes
from pipelines.support.files import write_whole
from pipelines.support.locks import holding
from pipelines.support.processes import Sink
from pipelines.support.signals import ignoring_interrupts
from pipelines.support.stop import Stop
from pipelines.support.text import digest

if TYPE_CHECKING:
    from pipelines.cluster.host_locks import HostLock

_HOOK_SECONDS = 3600


class ClusterInUse:
    """One command's use of one cluster, from its `before` to its `after`."""

    def __init__(self, name: str, cluster: Cluster, folder: Path, reminder: Path) -> None:
        """Its hooks run in `folder`. The file `reminder` exists for as long as `after` is due."""
        self.name = name
        self.cluster = cluster
        self.folder = folder
        self.started_at: float | None = None
        """When `before` last began, by the monotonic clock."""
        self.turn = threading.Lock()
        """Held by the run of this command that has SSH hosts, or waits for them."""
        self.claims: dict[str, HostLock] = {}
        """The locks by which we tell other commands not to stop these SSH hosts."""
        self.claimed_until = math.inf
        """When we gave those up. Another command's `after` since then serves for us too."""
        self._reminder = reminder
        self._starting = threading.Lock()
        self._failure: PipelinesError | None = None

    def start(self, output: Sink, stop: Stop) -> None:
        """Run `before`, unless another run has. If that failed, every run gets its error."""
        with holding(self._starting, stop):
            if self.started_at is None:
                self.start_again(output, stop)
            if self._failure:
                raise self._failure

    def start_again(self, output: Sink, stop: Stop) -> None:
        self.drop_claims()
        self.claimed_until = math.inf
        self.started_at = time.monotonic()
        if self.cluster.after or CLUSTER_TYPES[self.cluster.type].allocation_command:
            write_whole(self._reminder, self.name)
        try:
            with stop.limited(_HOOK_SECONDS) as limited:
                self._run_hook("before", output, limited)
        except RunFailure as error:
            cause = f'cluster "{self.name}" did not start: {error.cause}'
            self._failure = MachineError(cause, category="infrastructure")
            raise self._failure from None

    def drop_claims(self) -> None:
        if self.claims:
            self.claimed_until = time.monotonic()
        for claim in self.claims.values():
            claim.let_go()
        while self.claims:
            self.claims.popitem()[1].release()

    def finish(self, output: Sink) -> None:
        """Run `after`, unless another command needs the machines. Raises AfterFailed."""

        def run_if_vacant(name: str, stop: Stop) -> None:
            vacate = CLUSTER_TYPES[self.cluster.type].vacate
            with vacate(self, stop) as is_vacant:
                if is_vacant:
                    self._run_hook(name, output, stop)
                elif self.cluster.after:
                    output(f'# cluster "{self.name}" is left to another command\n'.encode())

        if not self._reminder.exists():
            return
        output = hooks.even_if_disk_full(output)
        try:
            hooks.run_after(run_if_vacant, _HOOK_SECONDS)
        except hooks.AfterFailed as error:
            raise hooks.AfterFailed(f'cluster "{self.name}" did not stop: {error.cause}') from None
        self._reminder.unlink()

    def _run_hook(self, name: str, output: Sink, stop: Stop) -> None:
        command = getattr(self.cluster, name)
        if not command:
            return
        output(f'# {name} of cluster "{self.name}"\n'.encode())
        argv = ["bash", "-c", hooks.hook_script(command)]
        hooks.require_success(name, processes.run(argv, output, stop, cwd=self.folder))


class Clusters:
    """The clusters that one command has started."""

    def __init__(self, folder: Path, home: Path, cache: Path) -> None:
        """`folder` has matrix.yaml. For a release's clone, `home` is the user's own folder."""
        self._folder = folder
        self._reminders = cache / "clusters" / digest(str(home))[:16]
        self._in_use: dict[str, ClusterInUse] = {}
        self.have_run_hooks = False
        """Whether any may have left files, such as a hostfile, in the checkout."""

    def use(self, name: str, cluster: Cluster) -> ClusterInUse:
        if cluster.before or cluster.after:
            self.have_run_hooks = True
        return self._in_use.setdefault(name, self._new_use(name, cluster))

    @property
    def are_running(self) -> bool:
        """Whether any cluster has been started, and not yet finished."""
        return bool(self._in_use)

    def finish(self, output: Sink) -> None:
        """Stop all the clusters together, since two of them may have the same hosts."""
        uses = list(self._in_use.values())
        self._in_use = {}
        for use in uses:
            use.drop_claims()
        with contextlib.ExitStack() as each_despite_errors:
            for use in uses:
                each_despite_errors.callback(use.finish, output)

    def finish_for_earlier_commands(
        self, clusters: Mapping[str, Cluster], say: Callable[[str], None]
    ) -> None:
        """Stop the clusters that commands in this checkout have left, by a kill or an error."""
        for name in self._adopt_reminders():
            if name in clusters:
                say(f'An earlier command did not stop cluster "{name}", so this one does.')
                self.use(name, clusters[name])
            else:
                say(f'warning: cluster "{name}" may still be running, and matrix.yaml lacks it')
                self._reminder(name).unlink()
        printed = bytearray()
        try:
            with ignoring_interrupts():
                self.finish(printed.extend)
        finally:
            if printed:
                say(printed.decode(errors="replace").rstrip())

    def _adopt_reminders(self) -> Iterator[str]:
        """Make the reminders of dead commands our own, and yield their clusters' names."""
        for path in self._reminders.glob("*"):
            if not machine.is_abandoned(path.name):
                continue
            with contextlib.suppress(FileNotFoundError):  # another command was quicker
                name = path.read_text()
                os.rename(path, self._reminder(name))
                yield name

    def _new_use(self, name: str, cluster: Cluster) -> ClusterInUse:
        return ClusterInUse(name, cluster, self._folder, self._reminder(name))

    def _reminder(self, name: str) -> Path:
        return self._reminders / machine.owned_name(digest(name)[:16])
