"""Carries out a plan. This is where the parts of the runner are put together; no part sees it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from functools import cached_property, partial

from msgspec.structs import replace

from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.images.file_index import Provider, best_of
from pipelines.images.stages import Stage
from pipelines.matrix.cells import Cell
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.plan import Plan, Run
from pipelines.matrix.provisions import Choices
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot, Sources, list_with_stat_cache, take_snapshot
from pipelines.project.uncommitted import uncommitted_files, with_new_outputs
from pipelines.results.plans import stored_plan, write_plan
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles, prepare_output, read_result
from pipelines.results.verdict import Verdict, judge
from pipelines.runner.advice import with_advice
from pipelines.runner.editor import write_editor_copy
from pipelines.runner.execute import Executor
from pipelines.runner.jobs import job_class
from pipelines.runner.jobs.base import Job, RunInputs
from pipelines.runner.options import HAND_OVER, RunOptions
from pipelines.runner.plan_images import PlanImages
from pipelines.runner.priority import by_priority
from pipelines.runner.recorder import Recorder
from pipelines.runner.reuse.caches import Caches
from pipelines.runner.reuse.compile_cache import load_compile_cache, save_compile_cache
from pipelines.runner.reuse.keys import RunKeys, RunOutputs
from pipelines.runner.reuse.reads import ReuseRule
from pipelines.runner.reuse.result_cache import CacheEntry
from pipelines.runner.reuse.transfer import TreeTransfer
from pipelines.runner.reuse.trees import KeptTree
from pipelines.runner.scheduler import INTERRUPTED, Budget, Lock, Scheduler, Task
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolve import require_abilities, with_only_tests
from pipelines.runner.spec.resolver import Resolver
from pipelines.support import secrets
from pipelines.support.locks import try_lock, turn_on_machine
from pipelines.support.progress import Progress
from pipelines.support.signals import ignoring_interrupts
from pipelines.support.stop import Stop
from pipelines.support.text import digest
from pipelines.support.threads import in_background


class Runner:
    """The engine, the images, the caches and the snapshot of one command."""

    def __init__(self, project: Project, options: RunOptions, progress: Progress) -> None:
        self.stop = Stop()
        self.engine = options.open_engine(progress.say, self.stop)
        self._caches = Caches(options, self.engine, str(project.file), progress.say)
        logs = project.output / "_images"
        self.images = PlanImages(self.engine, options, self._caches, logs, progress, self.stop)
        self._project = project
        self._options = options
        self._progress = progress
        self._resolver = Resolver(
            project, options, self.engine, self.stop, lambda: self._stat_cached.listing.states
        )
        self._specs: dict[Run, RunSpec] = {}
        self._outputs: dict[object, RunOutputs] = {}
        self._executor = Executor(self.engine, project.config.triage, self.stop)
        self._exits = contextlib.ExitStack()
        self._said_waiting = False
        self._against: str | None = None

    @cached_property
    def snapshot(self) -> Snapshot:
        taking = take_snapshot(self._project.source, with_git=self._project.config.project.git)
        return self._exits.enter_context(taking)

    @cached_property
    def _stat_cached(self) -> Sources:
        source = self._project.source
        memory = self._options.cache / "engines/stat-cache" / digest(str(source))[:24]
        return list_with_stat_cache(source, memory, with_git=self._project.config.project.git)

    @property
    def interrupted(self) -> bool:
        return self.stop.reason == INTERRUPTED

    def spec(self, run: Run) -> RunSpec:
        if run not in self._specs:
            spec = job_class(run.job.kind.name).resolve(run, self._resolver)
            self._specs[run] = with_only_tests(spec, self._options.only_tests.get(run.job.job, ()))
        return self._specs[run]

    def inputs(self, run: Run, image: str | None, build: Result | None = None) -> RunInputs:
        project = self._project
        options = self._options
        return RunInputs(
            keys=self._keys(run, self.snapshot, self.images.identity(self.spec(run))),
            history=self._caches.history,
            image=image,
            image_of_gdb=partial(self.image_with_gdb, run),
            snapshot=self.snapshot,
            build=build,
            spec_of_build=self.spec(run.build) if build and run.build else None,
            against=self._against,
            secrets=secrets.values_of(self.spec(run).secrets),
            tree=self._tree(run),
            checkout=project.folder,
            root=project.root,
            output=project.output,
            cores=options.cores,
            compile_cache_size=self._caches.compile_cache_size,
            force=options.trusts_nothing,
            quick=options.quick,
            scans_branches=options.scans_branches and not options.quick,
        )

    def image_with_gdb(self, run: Run, below: Stage | None = None) -> str | None:
        if not (run.cell and self.engine.abilities.images):
            return None
        if self.spec(run).is_remote and not below:  # those nodes have their own
            return None
        return self.images.builder.request(self._resolver.with_gdb(run.cell, below)).result()

    def providers(self, cell: Cell, needs: Sequence[Choices]) -> dict[Choices, Provider]:
        """Find the package of the cell's distro for each need that has one."""
        index = self._resolver.file_index(cell)
        needs = [need for need in needs if all(cuda_package_of(each) is None for each in need)]
        if not (index and needs):
            return {}
        found = self.images.builder.providers(index, {each for need in needs for each in need})
        return {need: best for need in needs if (best := best_of(need, found))}

    def run(
        self, plan: Plan, finished: Callable[[Result], None], plan_id: str | None = None
    ) -> Verdict:
        """Give each run one result, also after an interrupt. `plan_id` names a stored plan."""
        project = self._project
        commit = in_background(lambda: project.commit)
        uncommitted = uncommitted_files(project)  # before the sources: an edit between is seen
        for run in plan.runs:  # whatever is wrong with the input shows before anything is built
            _ = self.spec(run), run.allowance
        self._against = plan.base
        stored = stored_plan(plan, commit.result(), plan_id, uncommitted)
        stored = replace(stored, dependencies=self._resolver.remotes.pins)
        for warning in self._stat_cached.warnings if plan.runs else ():
            self._progress.say(f"warning: {warning}")
        write_plan(project.output, stored)
        say = self._progress.say
        quick = self._options.quick
        recorder = Recorder(stored, project.output, finished, say, quick=quick)
        try:
            self._restore_without_engine(plan.runs, recorder)
            if rest := [run for run in plan.runs if run not in recorder.results]:
                _ = self.snapshot
                self._schedule(rest, recorder)
        except KeyboardInterrupt:
            self.stop.request(INTERRUPTED)
        finally:
            with ignoring_interrupts():
                self._skip_the_rest(plan.runs, recorder)
        for run in plan.runs:
            if run.is_build and (cell := self.spec(run).cell):
                write_editor_copy(self._files(run), cell, project.source)
        if not all(result.cached for result in recorder.results.values()):
            self._tidy_caches(recorder.results)
        if not all(run.cell for run in plan.runs):  # those jobs write into the checkout
            uncommitted = with_new_outputs(project, uncommitted)
            write_plan(project.output, replace(stored, uncommitted=uncommitted))
        return judge(stored, recorder.results.values())

    def run_to_end(
        self, plan: Plan, finished: Callable[[Result], None], plan_id: str | None = None
    ) -> Verdict:
        """Run a plan that is one step of a task, so that an interrupt ends the task too."""
        verdict = self.run(plan, finished, plan_id)
        if self.interrupted:
            raise KeyboardInterrupt
        return verdict

    def close(self) -> None:
        self.stop.request("the command is ending")
        with self._exits, ignoring_interrupts():
            self.images.close()
            self.engine.close()

    def _restore_without_engine(self, runs: Sequence[Run], recorder: Recorder) -> None:
        """Restore all or nothing: once the engine is needed, it is asked for every image's id."""
        if self._options.refresh:
            return
        found: dict[Run, tuple[RunKeys, CacheEntry, str | None]] = {}
        for run in runs:
            if not (image := self.images.last_seen(self.spec(run))):
                return
            keys = self._keys(run, self._stat_cached, image.identity)
            if not (entry := self._caches.find(self.spec(run), keys)):
                return
            found[run] = keys, entry, image.id
            self._outputs[run.id] = entry.outputs
        for run, (keys, entry, image_id) in found.items():
            if all(need in recorder.results for need in run.needs) and (lock := self._lock(run)):
                with contextlib.ExitStack() as held:
                    held.callback(lock.release)
                    if restored := self._caches.restore(keys, entry, self._files(run)):
                        result = replace(restored.result, image=image_id)
                        result = self._with_moves(run, result)
                        self._send_tree(run, keys, recorder.add(run, self.spec(run), result))

    def _keys(self, run: Run, sources: Sources, image: str | None) -> RunKeys:
        project = self._project
        file = os.path.relpath(project.file, project.root)
        rule = ReuseRule(run.job.path_filter, project.source_prefix, file)
        return RunKeys(self.spec(run), sources.listing, rule, image, self._outputs)

    def _schedule(self, runs: Sequence[Run], recorder: Recorder) -> None:
        graph = {
            run: Task(
                needs=run.needs,
                group=self._files(run).lock,
                ready=self._request_image(run),
                sleeps=run.is_build,
            )
            for run in by_priority(runs, self._failed_last_time)
        }
        self._load_compile_cache({task.ready for task in graph.values() if task.ready})

        def work(run: Run) -> bool:
            result = self._with_moves(run, self._result_of(run, recorder))
            result = recorder.add(run, self.spec(run), result)
            if self._options.fail_fast and result.exit_status and result.status != "skipped":
                self.stop.request(f"--fail-fast, after {run}")
            if run.is_build and not result.cached:  # a long plan must not fill the disk
                self._caches.keep_trees_to_size()
            return result.status == "passed"

        budget = Budget(self._options.cores, self._options.spare_builds)
        Scheduler(graph, budget, work, self._lock, self.stop).run()

    def _result_of(self, run: Run, recorder: Recorder) -> Result:
        """Skip, restore or do a run. This never raises: whatever goes wrong becomes the result."""
        spec = self.spec(run)
        files = self._files(run)
        earlier = recorder.results
        try:
            if skipped := recorder.skipped_for_needs(run):
                files.clear()
                return skipped
            files.result.unlink(missing_ok=True)
            notes = require_abilities(spec, self.engine.abilities)
            build = run.build if run.build is not run else None
            inputs = self.inputs(run, self.images.wait_for(spec), earlier[build] if build else None)
            entry = self._restored(run, inputs.keys) or self._done(run, inputs, recorder)
            self._outputs[run.id] = entry.outputs
            result = with_advice(entry.result, self.snapshot.suspects, partial(self._packages, run))
            all_notes = (*result.notes, *notes)
            result = replace(result, notes=all_notes, image=inputs.image)
            self._send_tree(run, inputs.keys, result)
            return result
        except Exception as error:
            return self._executor.result_without_run(run.id, files, error)

    def _with_moves(self, run: Run, result: Result) -> Result:
        """Tell of a failure how its dependencies have moved since it last passed."""
        history = self._caches.history
        now = self.spec(run).dependencies
        if now and result.status == "passed":
            history.note_green(run.id, now)
        if not (now and result.status == "failed"):
            return result
        moves = self._resolver.remotes.moves(history.last_green(run.id), now)
        return replace(result, notes=(*result.notes, *moves))

    def _restored(self, run: Run, keys: RunKeys) -> CacheEntry | None:
        entry = self._caches.find(self.spec(run), keys)
        return self._caches.restore(keys, entry, self._files(run)) if entry else None

    def _done(self, run: Run, inputs: RunInputs, recorder: Recorder) -> CacheEntry:
        spec = self.spec(run)
        retries = run.job.spec.retries or 0
        why = self._caches.why_not_cached(spec, inputs.keys)
        rebuild = None
        if run.build and inputs.build:
            rebuild = partial(self._recover_tree, run.build, inputs, recorder)
        is_alone = bool(spec.job.metrics)
        if is_alone:
            self.images.wait_for_all()
        with (
            turn_on_machine(self._options.cache, self.stop, alone=is_alone),
            self._progress.activity(str(run)) as activity,
        ):
            entry = self._executor.execute(spec, inputs, activity, why, retries, rebuild)
        self._caches.take(spec, inputs.keys, entry, self._files(run))
        return entry

    def _packages(self, run: Run, needs: Sequence[Choices]) -> list[str] | None:
        if not (run.cell and self._resolver.file_index(run.cell)):
            return None
        try:
            found = self.providers(run.cell, needs).values()
        except PipelinesError:  # the run's own failure matters more
            return None
        had = {*run.cell.settings.packages, *run.job.spec.packages}
        new = (p for p in found if not (p.always_installed or {p.entry, p.package} & had))
        return [f"{each.entry} (here {each.package})" for each in new]

    def _tree(self, run: Run) -> KeptTree:
        return KeptTree(self.engine.records, self._resolver.tree_name(run.id[1] or ""))

    def _shipping(self, build: Run, result: Result) -> TreeTransfer:
        return TreeTransfer(
            engine=self.engine,
            history=self._caches.history,
            tree=self._tree(build),
            image=str(result.image),
            key=str(result.key),
            outputs=self._outputs[build.id].tree,
            stop=self.stop,
        )

    def _send_tree(self, run: Run, keys: RunKeys, result: Result) -> None:
        options = self._options
        jobs = self._project.matrix.variants
        if not (run.cell and run.is_build and result.status == "passed"):
            return
        is_needed = any(job.needs and job.when.matches(run.cell.values) for job in jobs)
        if is_needed and (options.shared_cache or options.handed_over):
            folder = self._project.output / HAND_OVER
            self._caches.send_tree(self.spec(run), keys, self._shipping(run, result), folder)

    def _recover_tree(self, build: Run, of_job: RunInputs, recorder: Recorder, job: Job) -> None:
        """Fetch the tree of a build that passed, for a job that works in it, or build again."""
        assert of_job.build is not None
        if of_job.image and self._caches.fetch_tree(self._shipping(build, of_job.build)):
            job.log.note("# the build's own tree came from the shared cache")
            return
        files = self._files(build)
        job.log.note(f"# the build tree is gone, so it is built again; see {files.log.name}")
        inputs = self.inputs(build, self.images.wait_for(self.spec(build)))
        why = "a job needs its tree, which was gone"
        entry = self._executor.execute(self.spec(build), inputs, job.log.activity, why)
        job.log.activity.step = ""
        again = entry.result
        self.stop.check()
        self._caches.take(self.spec(build), inputs.keys, entry, files)
        recorder.add(build, self.spec(build), again, replaces=True)
        if again.status != "passed":
            error = RunFailure if again.status == "failed" else MachineError
            raise error(f"rebuilding the tree failed: {again.reason}", again.fix or "")
        # It may have made other bytes. The job, and any after it, work in these.
        self._outputs[build.id] = entry.outputs
        of_job.keys.fixed_inputs = replace(of_job.keys.fixed_inputs, tree=entry.outputs.tree)
        self._send_tree(build, inputs.keys, again)

    def _skip_the_rest(self, runs: Sequence[Run], recorder: Recorder) -> None:
        for run in (run for run in runs if run not in recorder.results):
            lock = try_lock(self._files(run).lock)
            result = Result.of(run.id, status="skipped", reason=self.stop.reason)
            recorder.add(run, self.spec(run), result, store=bool(lock))
            if lock:
                lock.release()

    def _files(self, run: Run) -> RunFiles:
        return RunFiles(self._project.output, run.id)

    def _failed_last_time(self, run: Run) -> bool:
        last = read_result(self._files(run).result)
        return bool(last and last.status == "failed")

    def _lock(self, run: Run) -> Lock | None:
        """Take the lock that keeps other processes out of the run's folder, if it is free."""
        lock = try_lock(self._files(run).lock)
        if not (lock or self._said_waiting):
            self._progress.say(f"Another command is at {run}; waiting for it.")
            self._said_waiting = True
        return lock

    def _request_image(self, run: Run) -> Future[str] | None:
        with contextlib.suppress(PipelinesError):  # the run will meet the same error, and report it
            return self.images.request(self.spec(run))
        return None

    def _load_compile_cache(self, images: set[Future[str]]) -> None:
        """Load it through a workspace of whichever image is ready first."""
        file = self._options.compile_cache
        if file and file.exists() and not self._options.trusts_nothing:
            ready = (image.result() for image in as_completed(images) if not image.exception())
            if image := next(ready, None):
                scope = self._options.scope
                say = self._progress.say
                load_compile_cache(self.engine, image, file, scope, say, self.stop)

    def _tidy_caches(self, results: Mapping[Run, Result]) -> None:
        options = self._options
        image = next((result.image for result in results.values() if result.image), None)
        if image and options.compile_cache and not self.interrupted:
            save_compile_cache(
                self.engine,
                image,
                options.compile_cache,
                options.scope,
                options.cache_file_size or options.cache_size,
                self._progress.say,
            )
        self._caches.keep_to_size()


@contextlib.contextmanager
def open_runner(project: Project, options: RunOptions, progress: Progress) -> Iterator[Runner]:
    prepare_output(project.output)
    with contextlib.closing(Runner(project, options, progress)) as runner:
        yield runner
