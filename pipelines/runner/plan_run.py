"""One plan as it is carried out: each of its runs is skipped, restored from a cache, or done."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.matrix.plan import Plan, Run, with_needs
from pipelines.matrix.provisions import Choices
from pipelines.project.commits import base_of_change
from pipelines.results.result import Result
from pipelines.results.storage import read_result
from pipelines.runner.abilities import require_abilities
from pipelines.runner.advice import with_advice
from pipelines.runner.context import RunInputs
from pipelines.runner.execute import Executor, Tries
from pipelines.runner.options import HAND_OVER
from pipelines.runner.preparer import RunPreparer
from pipelines.runner.recorder import Recorder
from pipelines.runner.reuse.compile_cache import load_compile_cache, save_compile_cache
from pipelines.runner.reuse.keys import RunKeys
from pipelines.runner.reuse.result_cache import CacheEntry
from pipelines.runner.reuse.transfer import TreeTransfer
from pipelines.runner.scheduler import INTERRUPTED, Budget, Lock, Scheduler, Task
from pipelines.runner.teardown import Teardown
from pipelines.support.debug import ignoring, logger
from pipelines.support.locks import try_lock, turn_on_machine
from pipelines.support.log import RunLog
from pipelines.support.progress import Progress
from pipelines.support.signals import ignoring_interrupts

_TOOLCHAIN_AXES = ("distro", "compiler", "language")


class _CacheHit(NamedTuple):
    """A pass that was found without asking the engine."""

    keys: RunKeys
    entry: CacheEntry
    image_id: str | None


@dataclass(frozen=True, eq=False)
class _Batch:
    """What the scheduler starts as one: the variants that share nodes, or else a single run."""

    runs: list[Run]


def _in_batches(runs: Sequence[Run]) -> list[_Batch]:
    batches: dict[object, _Batch] = {}
    for run in runs:
        key = (run.job.job, run.cell) if run.job.spec.nodes else run
        batches.setdefault(key, _Batch([])).runs.append(run)
    return list(batches.values())


class PlanRun:
    """Gives the recorder one result for each run of a plan."""

    def __init__(
        self,
        plan: Plan,
        preparer: RunPreparer,
        executor: Executor,
        recorder: Recorder,
        progress: Progress,
    ) -> None:
        self._plan = plan
        self._preparer = preparer
        self._executor = executor
        self._recorder = recorder
        self._progress = progress
        self._options = preparer.options
        self._caches = preparer.caches
        self._images = preparer.images
        self._stop = executor.stop
        self._has_said_waiting = False
        self._teardown = Teardown(plan.runs, preparer, recorder, progress)

    def carry_out(self) -> None:
        """Return when every run has a result. After an interrupt, the rest are skipped."""
        try:
            self._restore_without_engine()
            if self._remaining_runs():
                _ = self._preparer.snapshot  # taken once, before threads ask for it
                self._schedule(self._remaining_runs())
        except KeyboardInterrupt:
            self._stop.request(INTERRUPTED)
        finally:
            with ignoring_interrupts():
                self._teardown.finish()
                self._skip_remaining_runs()
        if not all(result.cached for result in self._recorder.results.values()):
            self._save_compile_cache()
            self._caches.keep_to_size()

    def _remaining_runs(self) -> list[Run]:
        return [run for run in self._plan.runs if run not in self._recorder.results]

    def _restore_without_engine(self) -> None:
        """If every run is cached for the images that were last seen, restore them all.

        It is all or nothing: once the engine is needed, it is asked for every image's real id.
        """
        preparer = self._preparer
        if self._options.refresh:
            return
        hits: dict[Run, _CacheHit] = {}
        for run in self._plan.runs:
            spec = preparer.spec(run)
            image = self._images.last_seen(spec)
            if not image:
                return
            keys = preparer.keys(run, preparer.listed, image.identity)
            entry = self._caches.find(spec, keys)
            if not entry:
                return
            hits[run] = _CacheHit(keys, entry, image.id)
            preparer.outputs[run.id] = entry.outputs
        for run, hit in hits.items():
            if all(need in self._recorder.results for need in run.needs):
                self._restore_if_unlocked(run, hit)

    def _restore_if_unlocked(self, run: Run, hit: _CacheHit) -> None:
        """Restore a run now. If that cannot be done, it is left to the scheduler."""
        lock = self._try_lock(run)
        if not lock:
            return
        with contextlib.ExitStack() as held:
            held.callback(lock.release)
            restored = self._caches.restore(hit.keys, hit.entry, self._preparer.files(run))
            if restored:
                result = self._record(run, replace(restored.result, image=hit.image_id))
                self._share_tree(run, hit.keys, result)

    def _schedule(self, runs: Sequence[Run]) -> None:
        has_own_copies = self._preparer.engine.abilities.isolation and not self._options.quick
        batches = _in_batches(self._by_priority(runs))
        batch_of = {run: batch for batch in batches for run in batch.runs}
        graph = {}
        for batch in batches:
            run = batch.runs[0]
            needs = {batch_of[need] for own in batch.runs for need in own.needs if need in batch_of}
            graph[batch] = Task(
                needs=list(needs),
                group=self._preparer.files(run).lock,
                company=run.whole if run.job.part and has_own_copies else None,
                ready=self._request_image(run),
                sleeps=run.is_build,
            )
        self._load_compile_cache({task.ready for task in graph.values() if task.ready})
        budget = Budget(self._options.cores, self._options.spare_builds)

        def lock(batch: _Batch) -> Lock | None:
            return self._try_lock(batch.runs[0])

        Scheduler(graph, budget, self._work, lock, self._stop).run()

    def _by_priority(self, runs: Sequence[Run]) -> list[Run]:
        """Put first what failed last time, then a build for each toolchain, to warm the cache."""
        urgent = with_needs(filter(self._failed_last_time, runs))
        builds_so_far: Counter[tuple[str, ...]] = Counter()
        turn_in_toolchain = {}
        for run in runs:
            if run.cell and run.is_build:
                toolchain = tuple(run.cell.value(axis) for axis in _TOOLCHAIN_AXES)
                turn_in_toolchain[run] = builds_so_far[toolchain]
                builds_so_far[toolchain] += 1
        return sorted(runs, key=lambda run: (run not in urgent, turn_in_toolchain.get(run, 0)))

    def _failed_last_time(self, run: Run) -> bool:
        last = read_result(self._preparer.files(run).result)
        return last is not None and last.status == "failed"

    def _work(self, batch: _Batch) -> bool:
        """Give some runs their results, in a thread of the scheduler's. Say if all passed."""
        with contextlib.ExitStack() as turn, self._teardown.after(batch.runs):
            has_turn = False

            def take_turn() -> None:
                """Wait for the machine once, and never while we hold nodes that others wait for."""
                nonlocal has_turn
                if not has_turn:
                    turn.enter_context(self._turn_on_machine(batch))
                    has_turn = True

            for run in batch.runs:
                if not self._stop.requested:
                    self._work_on(run, take_turn)
        results = self._recorder.results
        return all(run in results and results[run].status == "passed" for run in batch.runs)

    def _turn_on_machine(self, batch: _Batch) -> contextlib.AbstractContextManager[None]:
        # Other work would spoil a job's measurements.
        must_be_alone = any(run.job.spec.metrics for run in batch.runs)
        if must_be_alone:
            self._images.wait_for_all()
        return turn_on_machine(self._options.cache, self._stop, alone=must_be_alone)

    def _work_on(self, run: Run, take_turn: Callable[[], None]) -> None:
        threading.current_thread().name = str(run)  # for the debug log
        try:
            result = self._result_of(run, take_turn)
        except Exception as error:
            result = self._executor.result_without_run(run.id, self._preparer.files(run), error)
        result = self._record(run, result)
        if self._options.fail_fast and result.exit_status and result.status != "skipped":
            self._stop.request(f"--fail-fast, after {run}")
        if run.is_build and not result.cached:  # a long plan must not fill the disk
            self._caches.keep_trees_to_size()

    def _result_of(self, run: Run, take_turn: Callable[[], None]) -> Result:
        """Skip a run whose needs did not pass, or else restore it, or else do it."""
        preparer = self._preparer
        spec = preparer.spec(run)
        files = preparer.files(run)
        skipped = self._recorder.skipped_for_needs(run)
        if skipped:
            files.clear()
            return skipped
        files.result.unlink(missing_ok=True)
        engine_notes = require_abilities(spec, preparer.engine.abilities)
        inputs = self._inputs(run)
        entry = self._caches.find(spec, inputs.keys)
        if entry:
            entry = self._caches.restore(inputs.keys, entry, files)
        if not entry:
            take_turn()
            entry = self._execute(run, inputs)
        preparer.outputs[run.id] = entry.outputs

        result = with_advice(entry.result, preparer.snapshot, partial(self._packages_to_add, run))
        result = replace(result, notes=(*result.notes, *engine_notes), image=inputs.image)
        self._share_tree(run, inputs.keys, result)
        return result

    def _inputs(self, run: Run) -> RunInputs:
        """Gather a run's inputs, once its image is ready."""
        image = self._images.wait_for(self._preparer.spec(run))
        build = None
        if run.build and not run.is_build:
            build = self._recorder.results[run.build]
        base = self._plan.base
        if run.job.spec.diff:
            base = base_of_change(self._preparer.project, base)
        return self._preparer.inputs(run, image, build, base)

    def _execute(self, run: Run, inputs: RunInputs) -> CacheEntry:
        """Do a run that no cache has, and offer it to the caches."""
        spec = self._preparer.spec(run)
        why = self._caches.why_not_cached(spec, inputs.keys)
        logger.debug("cache: not cached, as %s", why)
        recover_tree = partial(self._recover_tree, run, inputs) if inputs.build else None
        tries = Tries(run.job.spec.retries or 0, self._options.repeats.get(run.job.job, 0))
        if tries.repeats:  # now, since we may be killed after a repeat has failed
            self._caches.forget(inputs.keys)
        with self._progress.activity(str(run), is_minor=self._is_one_of_many(run)) as activity:
            done = self._executor.execute(spec, inputs, activity, why, tries, recover_tree)
        self._caches.take(spec, done.keys, done.entry, self._preparer.files(run))
        return done.entry

    def _is_one_of_many(self, run: Run) -> bool:
        """Say whether a run has so many siblings or repeats that its output is not shown."""
        is_repeated = run.job.job in self._options.repeats
        return is_repeated or (bool(run.job.swept) and self._plan.has_large_sweeps)

    def _record(self, run: Run, result: Result) -> Result:
        """Record a result. A failure is told how its dependencies moved since it last passed."""
        spec = self._preparer.spec(run)
        history = self._caches.history
        if spec.dependencies and result.status == "passed":
            history.note_green(run.id, spec.dependencies)
        if spec.dependencies and result.status == "failed":
            remotes = self._preparer.resolver.remotes
            moves = remotes.moves(history.last_green(run.id), spec.dependencies)
            result = replace(result, notes=(*result.notes, *moves))
        return self._recorder.add(run, spec, result)

    def _packages_to_add(self, run: Run, needs: Sequence[Choices]) -> list[str] | None:
        """Name the packages that would meet a failed run's needs, or None if that is not known."""
        if not (run.cell and self._preparer.resolver.file_index(run.cell)):
            return None
        if run.job.spec.wheel and any(choices[0].kind == "python" for choices in needs):
            return None  # a wheel's Python does not see the distro's modules
        try:
            providers = self._preparer.providers(run.cell, needs).values()
        except PipelinesError as error:  # the run's own failure matters more
            logger.debug("ignored while looking for packages: %s", error)
            return None
        installed = {*run.cell.settings.packages, *run.job.spec.packages}
        return [
            f"{provider.entry} (here {provider.package})"
            for provider in providers
            if not provider.always_installed
            and installed.isdisjoint([provider.entry, provider.package])
        ]

    def _tree_transfer(self, build: Run, result: Result) -> TreeTransfer:
        return TreeTransfer(
            engine=self._preparer.engine,
            history=self._caches.history,
            tree=self._preparer.tree(build),
            image=str(result.image),
            key=str(result.key),
            outputs=self._preparer.outputs[build.id].tree,
            stop=self._stop,
        )

    def _share_tree(self, run: Run, keys: RunKeys, result: Result) -> None:
        """Send the tree of a build that passed to where other machines' jobs will look for it."""
        if not (run.cell and run.is_build and result.status == "passed"):
            return
        if not (self._options.shared_cache or self._options.handed_over):
            return
        project = self._preparer.project
        jobs = project.matrix.variants
        if any(job.needs and job.when.matches(run.cell.values) for job in jobs):
            transfer = self._tree_transfer(run, result)
            hand_over = self._options.hand_over or project.output / HAND_OVER
            self._caches.send_tree(self._preparer.spec(run), keys, transfer, hand_over)

    def _recover_tree(self, job: Run, inputs: RunInputs, log: RunLog) -> RunInputs:
        """Get the tree of a job's build back, once for all its parts. Return the job's inputs."""
        if not job.job.part or self._options.quick:
            return self._fetch_or_rebuild_tree(job, inputs, log)
        recover = partial(self._fetch_or_rebuild_tree, job, inputs, log)
        inputs.once.do(f"the tree for {job.whole}", recover, self._stop)
        return self._inputs(job)

    def _fetch_or_rebuild_tree(self, job: Run, inputs: RunInputs, log: RunLog) -> RunInputs:
        """Fetch the tree of a job's build, or else build again. Return the job's inputs then."""
        build = job.build
        assert build is not None
        assert inputs.build is not None
        if inputs.image and self._caches.fetch_tree(self._tree_transfer(build, inputs.build)):
            log.note("# the build's own tree came from the shared cache")
            return inputs
        spec = self._preparer.spec(build)
        files = self._preparer.files(build)
        log.note(f"# the build tree is gone, so it is built again; see {files.log.name}")
        why = "a job needs its tree, which was gone"
        rebuilt = self._executor.execute(spec, self._inputs(build), log.activity, why)
        log.activity.step = ""
        self._stop.check()

        result = rebuilt.entry.result
        self._caches.take(spec, rebuilt.keys, rebuilt.entry, files)
        self._recorder.add(build, spec, result, replaces=True)
        if result.status != "passed":
            error = RunFailure if result.status == "failed" else MachineError
            raise error(f"rebuilding the tree failed: {result.reason}", result.fix or "")
        # It may have made other bytes. This job, and any after it, work in these.
        self._preparer.outputs[build.id] = rebuilt.entry.outputs
        self._share_tree(build, rebuilt.keys, result)
        return self._inputs(job)

    def _skip_remaining_runs(self) -> None:
        for run in self._remaining_runs():
            lock = try_lock(self._preparer.files(run).lock)
            result = Result.of(run.id, status="skipped", reason=self._stop.reason)
            self._recorder.add(run, self._preparer.spec(run), result, store=bool(lock))
            if lock:
                lock.release()

    def _try_lock(self, run: Run) -> Lock | None:
        """Take the lock that keeps other processes out of the run's folder, if it is free."""
        lock = try_lock(self._preparer.files(run).lock)
        if not (lock or self._has_said_waiting):
            self._progress.say(f"Another command is at {run}; waiting for it.")
            self._has_said_waiting = True
        return lock

    def _request_image(self, run: Run) -> Future[str] | None:
        # The run will meet the same error, and report it.
        with ignoring(PipelinesError, doing=f"requesting the image of {run}"):
            return self._images.request(self._preparer.spec(run))
        return None

    def _load_compile_cache(self, images: set[Future[str]]) -> None:
        """Load the file of --compile-cache, through whichever image is ready first."""
        file = self._options.compile_cache
        if not (file and file.exists()) or self._options.trusts_nothing:
            return
        for image in as_completed(images):
            if not image.exception():
                engine = self._preparer.engine
                scope = self._options.scope
                say = self._progress.say
                load_compile_cache(engine, image.result(), file, scope, say, self._stop)
                return

    def _save_compile_cache(self) -> None:
        """Write the file of --compile-cache, through the image of any run."""
        options = self._options
        images = [result.image for result in self._recorder.results.values() if result.image]
        if not (images and options.compile_cache) or self._stop.reason == INTERRUPTED:
            return
        most_bytes = options.cache_file_size or options.cache_size
        save_compile_cache(
            self._preparer.engine,
            images[0],
            options.compile_cache,
            options.scope,
            most_bytes,
            self._progress.say,
        )
