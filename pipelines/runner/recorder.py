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

_STATUS_AS_VERB = {"failed": "failed", "error": "met an error", "skipped": "was skipped"}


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
        """Record a run's result and pass it to `finished`, unless the run has a result already.

        Only the holder of the run's lock may `store` the result on disk. A result that `replaces`
        an earlier one is always recorded, and is not passed on. Returns the completed result.
        """
        result = self._completed(run, spec, result)
        with self._lock:
            if run in self.results and not replaces:
                return result
            self.results[run] = result
            if store:
                self._store(run, result)
            if not replaces:
                self._finished(result)
        return result

    def skipped_for_needs(self, run: Run) -> Result | None:
        """Make the result of a run whose needs did not all pass, or return None if they did."""
        unmet = {}
        for need in run.needs:
            if self.results[need].status != "passed":
                unmet[need] = self.results[need]
        if not unmet:
            return None
        excused = is_excused(run, unmet)
        fix = None
        if not excused and all(result.allowed for result in unmet.values()):
            fix = "That failure is allowed, but this run is not its cell's own work."
        first_need, its_result = next(iter(unmet.items()))
        reason = f"it needs {first_need.job.job}, which {_STATUS_AS_VERB[its_result.status]}"
        return Result.of(run.id, status="skipped", reason=reason, fix=fix, allowed=excused)

    def _completed(self, run: Run, spec: RunSpec, result: Result) -> Result:
        """Fill in what a result says of its plan, its run and this attempt."""
        why_it_ran = None
        if not result.cached:
            why_it_ran = result.why or f"it did not start: {result.reason}"
        axes = dict(run.cell.values) if run.cell else {}
        is_allowed_failure = result.status == "failed" and bool(run.allowance)
        from_git = tuple(dependency for dependency in spec.dependencies if dependency.commit)
        return msgspec.structs.replace(
            result,
            axes=axes,
            sweep=dict(run.job.swept),
            listed_as=run.job.listed_as if run.job.swept else None,
            allowed=result.allowed or is_allowed_failure,
            allowance=run.allowance,
            plan=self._plan.id,
            commit=self._plan.commit,
            started=result.started or time.time(),
            attempt=actions.attempt(),
            why=why_it_ran,
            quick=self._quick,
            dependencies=from_git,
            emulated=spec.is_emulated,
            measures_coverage=spec.measures_coverage,
        )

    def _store(self, run: Run, result: Result) -> None:
        """Write a result to its run's folder, or warn that the disk does not allow that."""
        path = RunFiles(self._output, run.id).result
        try:
            write_result(path, result)
        except OSError as error:
            self._say(f"warning: cannot write {path}: {error}")
