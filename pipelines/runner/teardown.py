"""Gives nodes back and stops clusters as soon as a plan has done with them."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from pipelines.errors import PipelinesError
from pipelines.matrix.plan import Run
from pipelines.results.result import Cause, Result
from pipelines.runner.preparer import RunPreparer
from pipelines.runner.recorder import Recorder
from pipelines.support.debug import waiting_for
from pipelines.support.log import RunLog
from pipelines.support.progress import Progress
from pipelines.support.secrets import mask

_LOG_WITHOUT_RUN = "_clusters.log"


class Teardown:
    """Runs each `after` that outlasts a run. If one fails, the last run before it is an error."""

    def __init__(
        self, runs: Sequence[Run], preparer: RunPreparer, recorder: Recorder, progress: Progress
    ) -> None:
        """`runs` are all that are yet to be done."""
        self._preparer = preparer
        self._recorder = recorder
        self._progress = progress
        self._waiting = {run for run in runs if run.job.spec.nodes}
        self._used_nodes: list[Run] = []
        self._batches_with_hooks = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def after(self, batch: Sequence[Run]) -> Iterator[None]:
        """Tear down what these runs, which are of one job and cell, have set up in the block."""
        has_hooks = any(run.job.spec.nodes or run.job.spec.after for run in batch)
        with self._changed:
            self._batches_with_hooks += has_hooks
        try:
            yield
        finally:
            try:
                if batch[0] in self._waiting:
                    self._release_nodes(batch)
            finally:
                with self._changed:
                    self._batches_with_hooks -= has_hooks
                    self._changed.notify_all()

    def finish(self) -> None:
        """Wait for every `after` that is running, and stop what an interrupt has left."""
        with waiting_for("`after` to end"):
            with self._changed:
                self._changed.wait_for(lambda: not self._batches_with_hooks)
            self._stop_clusters()

    def _release_nodes(self, batch: Sequence[Run]) -> None:
        results = self._recorder.results
        done = [run for run in batch if run in results and _has_started(results[run])]
        self._used_nodes += done[-1:]
        nodes = self._preparer.nodes(batch[0])
        if nodes.are_held:
            self._tear_down(done[-1] if done else None, nodes.release)
        with self._changed:
            self._waiting.difference_update(batch)
            was_last = not self._waiting
        if was_last:
            self._stop_clusters()

    def _stop_clusters(self) -> None:
        clusters = self._preparer.clusters
        if clusters.are_running:
            last = self._used_nodes[-1] if self._used_nodes else None
            self._tear_down(last, lambda log: clusters.finish(log.output))

    def _tear_down(self, run: Run | None, work: Callable[[RunLog], None]) -> None:
        """Do `work`, as the end of a run's log. Meanwhile that run has no stored result."""
        path = self._preparer.project.output / _LOG_WITHOUT_RUN
        if run:
            files = self._preparer.files(run)
            files.result.unlink(missing_ok=True)  # so that a kill now leaves the gate red
            path = files.log
        failure = None
        with (
            self._progress.activity(f"tearing down after {run}", quiet=True) as activity,
            path.open("ab") as file,
        ):
            log = RunLog(file, activity)
            try:
                work(log)
            except PipelinesError as error:
                failure = error
                log.note(f"# {error}")
                self._progress.say(mask(f"error: {error.cause}"))
            log.flush()
        if run:
            result = self._recorder.results[run]
            if failure:
                result = _ended_by(failure, result)
            self._recorder.add(run, self._preparer.spec(run), result, replaces=True)


def _has_started(result: Result) -> bool:
    return not result.cached and result.log is not None


def _ended_by(failure: PipelinesError, result: Result) -> Result:
    reason = mask(failure.cause)
    if result.status in ("failed", "error"):
        reason = f"{result.reason}, and then {reason}"
    cause = Cause(category="infrastructure", line=reason)
    return replace(
        result, status="error", allowed=False, reason=reason, fix=failure.fix, cause=cause
    )
