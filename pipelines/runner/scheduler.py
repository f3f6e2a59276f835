"""Carries out a plan: each run starts when its needs have passed and its own image is ready."""

import contextlib
import queue
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, as_completed, wait
from typing import TYPE_CHECKING

from pipelines.errors import PipelinesError
from pipelines.matrix.plan import Plan, Run
from pipelines.results.files import RunFiles, read_result, write_result
from pipelines.results.plans import stored_plan, write_plan
from pipelines.results.result import Result
from pipelines.runner.caches.compile_cache import load_compile_cache, save_compile_cache
from pipelines.runner.caches.reuse import is_cacheable, key_of, restore
from pipelines.runner.session import Session
from pipelines.support.files import try_lock
from pipelines.support.signals import ignoring_interrupts
from pipelines.support.threads import in_background

if TYPE_CHECKING:
    from filelock import BaseFileLock

INTERRUPTED = "interrupted"
_CLEAN_UP_SECONDS = 20
_MOST_LOCKS = 128


def run_plan(
    session: Session, plan: Plan, finished: Callable[[Result], None], plan_id: str | None = None
) -> list[Result]:
    """One result for each run, in the plan's order, also after an interrupt.

    `plan_id` is that of a stored plan, of which this one is a part.
    """
    for run in plan.runs:  # whatever is wrong with the input shows before anything is built
        session.stage_of(run)
        if run.cell:
            session.place(run.cell).job(run.job.spec)
        if run.job.spec.nodes:
            from pipelines.runner.jobs.launch import Launch

            Launch(session, run).check()
    if plan.runs:
        _ = session.snapshot
    stored = stored_plan(plan, session.project.commit, plan_id)
    session.plan_id = stored.id
    write_plan(session.project.output, stored)
    scheduler = _Scheduler(session, plan, finished)
    try:
        scheduler.run()
    except KeyboardInterrupt:
        session.stop.request(INTERRUPTED)
    finally:
        with ignoring_interrupts():
            scheduler.wind_down()
    if not all(result.cached for result in scheduler.results.values()):
        session.trim_caches()
        image = next((result.image for result in scheduler.results.values() if result.image), None)
        if image and session.options.compile_cache and session.stop.reason != INTERRUPTED:
            save_compile_cache(session, image, session.options.compile_cache)
    return [scheduler.results[run] for run in plan.runs]


class _Scheduler:
    """The runs of a cell take turns, under a lock that keeps other processes out of its folder."""

    def __init__(self, session: Session, plan: Plan, finished: Callable[[Result], None]) -> None:
        self.results: dict[Run, Result] = {}
        self._session = session
        self._finished = finished
        self._pending = list(plan.runs)
        self._running: dict[Run, Future[Result]] = {}
        self._files = {run: RunFiles(session.project.output, run.id) for run in plan.runs}
        self._unfinished = Counter(files.lock for files in self._files.values())
        self._locks: dict[object, BaseFileLock] = {}
        self._images: dict[Run, Future[str] | None] = {}
        self._wake: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._said_waiting = False

    def run(self) -> None:
        if not self._restore_without_engine():
            self._pending = self._by_priority()
        for run in self._pending:
            self._request_image(run)
        self._load_compile_cache()
        while (self._pending or self._running) and not self._session.stop.requested:
            self._start_what_can()
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=0.2 if self._running or self._pending else 0)
            self._collect()

    def wind_down(self) -> None:
        stop = self._session.stop
        if self._pending or self._running:
            stop.request("the toolkit failed")
        wait(self._running.values(), timeout=_CLEAN_UP_SECONDS)
        self._collect()
        for run in self._files:
            if run not in self.results:
                self._record(run, self._session.new_result(run, "skipped", reason=stop.reason))

    def _restore_without_engine(self) -> bool:
        """All or nothing: once the engine is needed, it is asked for every image's id."""
        session, keys = self._session, dict[Run, str]()
        if session.options.force or session.options.refresh:
            return False
        for run in self._pending:
            stage = session.stage_of(run)
            image = stage and is_cacheable(session, run) and session.image_memory.id_of(stage)
            if not image:
                return False
            keys[run] = key_of(session, run, image, keys)
            if not session.results.has(keys[run]):
                return False
        for run, key in keys.items():
            ready = all(need in self.results for need in run.needs)
            if ready and self._lock(run) and (result := restore(session, run, key)):
                self._record(run, result)
            self._unlock(run)
        self._pending = [run for run in self._pending if run not in self.results]
        return not self._pending

    def _by_priority(self) -> list[Run]:
        """What failed last time, then a build for each compiler to warm the cache."""
        seen: Counter[tuple[str, ...]] = Counter()
        rank = {}
        for run in self._pending:
            last = read_result(self._files[run].result)
            turn = 0
            if run.cell and run.is_build:
                toolchain = tuple(map(run.cell.value, ("distro", "compiler", "language")))
                turn = seen[toolchain]
                seen[toolchain] += 1
            rank[run] = (not (last and last.status == "failed"), turn)
        for run in reversed(self._pending):  # what a failed run needs is as urgent as that run
            for need in run.needs if not rank[run][0] else ():
                rank[need] = (False, 0)
        return sorted(self._pending, key=rank.__getitem__)

    def _request_image(self, run: Run) -> None:
        try:
            image = self._session.image_of(run)
        except PipelinesError:
            image = None  # the run itself will meet the same error, and report it
        self._images[run] = image
        if image:
            image.add_done_callback(self._wake.put)

    def _load_compile_cache(self) -> None:
        """Through a container of whichever image is ready first."""
        file = self._session.options.compile_cache
        if file and file.exists():
            for image in as_completed(set(filter(None, self._images.values()))):
                if not image.exception():
                    load_compile_cache(self._session, image.result(), file)
                    return

    def _start_what_can(self) -> None:
        busy = {self._files[run].lock for run in self._running}
        options = self._session.options
        for run in list(self._pending):
            if len(self._running) >= options.cores + options.spare_builds:
                return
            if not all(need in self.results for need in run.needs):
                continue
            unmet = [need for need in run.needs if self.results[need].status != "passed"]
            image = self._images[run]
            if self._files[run].lock in busy or not (unmet or image is None or image.done()):
                continue
            only_builds = all(each.is_build for each in (run, *self._running))
            if len(self._running) >= options.cores and not only_builds:
                return  # a spare build from further back would keep this run waiting
            if not self._lock(run):
                continue
            self._pending.remove(run)
            if unmet:
                self._skip(run, unmet)
                self._wake.put(None)
            else:
                busy.add(self._files[run].lock)
                self._start(run)

    def _lock(self, run: Run) -> bool:
        path = self._files[run].lock
        if path not in self._locks:
            if not (lock := try_lock(path)):
                if not self._said_waiting:
                    self._session.progress.say(f"Another command is at {run}; waiting for it.")
                    self._said_waiting = True
                return False
            self._locks[path] = lock
        return True

    def _unlock(self, run: Run) -> None:
        if lock := self._locks.pop(self._files[run].lock, None):
            lock.release()

    def _start(self, run: Run) -> None:
        from pipelines.runner.perform import perform

        session = self._session
        future = in_background(lambda: perform(session, run, self.results, session.stop))
        future.add_done_callback(self._wake.put)
        self._running[run] = future

    def _skip(self, run: Run, unmet: list[Run]) -> None:
        results = [self.results[need] for need in unmet]
        how = {"failed": "failed", "error": "met an error", "skipped": "was skipped"}
        reason = f"it needs {unmet[0].job.job}, which {how[results[0].status]}"
        allowed = all(result.allowed for result in results)
        self._files[run].clear()
        self._record(run, self._session.new_result(run, "skipped", reason=reason, allowed=allowed))

    def _collect(self) -> None:
        for run, future in list(self._running.items()):
            if future.done():
                result = future.result()
                self._record(run, result)
                del self._running[run]
                if self._session.options.fail_fast and result.is_red:
                    self._session.stop.request(f"--fail-fast, after {run}")

    def _record(self, run: Run, result: Result) -> None:
        files = self._files[run]
        self.results[run] = result
        if self._lock(run):
            try:
                write_result(files.result, result)
            except OSError as error:
                self._session.progress.say(f"warning: cannot write {files.result}: {error}")
        self._unfinished[files.lock] -= 1
        # Each lock is an open file, so a very large matrix lets go of cells between their runs.
        if not self._unfinished[files.lock] or len(self._locks) > _MOST_LOCKS:
            self._unlock(run)
        self._finished(result)
