"""Takes a plan's results as they come: marks them as the plan's, stores them and passes them on."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from pipelines.matrix.plan import Run
from pipelines.results.plans import StoredPlan
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles, write_result
from pipelines.results.verdict import is_excused
from pipelines.runner.spec.model import RunSpec
from pipelines.support import actions

_HOW = {"failed": "failed", "error": "met an error", "skipped": "was skipped"}


class Recorder:
    """The results of a plan, one for each run. Any thread may add one."""

    def __init__(
        self,
        plan: StoredPlan,
        output: Path,
        finished: Callable[[Result], None],
        say: Callable[[str], None],
        *,
        quick: bool,
    ) -> None:
        self._quick = quick
        self.results: dict[Run, Result] = {}
        self._plan = plan
        self._output = output
        self._finished = finished
        self._say = say
        self._lock = threading.Lock()

    def add(
        self, run: Run, spec: RunSpec, result: Result, *, store: bool = True, replaces: bool = False
    ) -> Result:
        """Record a run's first result. Only the holder of the run's lock may `store` it."""
        result = msgspec.structs.replace(
            result,
            axes=dict(run.cell.values) if run.cell else {},
            allowed=result.allowed or (result.status == "failed" and bool(run.allowance)),
            allowance=run.allowance,
            plan=self._plan.id,
            commit=self._plan.commit,
            started=result.started or time.time(),
            attempt=actions.attempt(),
            why=None if result.cached else result.why or f"it did not start: {result.reason}",
            quick=self._quick,
            dependencies=tuple(each for each in spec.dependencies if each.commit),
            emulated=spec.is_emulated,
            measures_coverage=spec.measures_coverage,
        )
        path = RunFiles(self._output, run.id).result
        with self._lock:
            if replaces:
                self.results[run] = result
            if self.results.setdefault(run, result) is result:
                try:
                    if store:
                        write_result(path, result)
                except OSError as error:
                    self._say(f"warning: cannot write {path}: {error}")
                if not replaces:
                    self._finished(result)
        return result

    def skipped_for_needs(self, run: Run) -> Result | None:
        """Make the result of a run that cannot start because what it needs did not pass."""
        unmet = {n: self.results[n] for n in run.needs if self.results[n].status != "passed"}
        if not unmet:
            return None
        need, result = next(iter(unmet.items()))
        excused = is_excused(run, unmet)
        fix = None
        if not excused and all(each.allowed for each in unmet.values()):
            fix = "That failure is allowed, but this run is not its cell's own work."
        reason = f"it needs {need.job.job}, which {_HOW[result.status]}"
        return Result.of(run.id, status="skipped", reason=reason, fix=fix, allowed=excused)
