"""The runner's front door: carries out plans for one command, and gives their verdicts."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from pipelines.matrix.plan import Plan, Run
from pipelines.project import checkout
from pipelines.project.project import Project
from pipelines.results.known_failures import KnownFailures
from pipelines.results.plans import StoredPlan, stored_plan, write_plan
from pipelines.results.result import Result
from pipelines.results.storage import prepare_output
from pipelines.results.verdict import Verdict, judge
from pipelines.runner.editor import write_editor_copy
from pipelines.runner.execute import Executor
from pipelines.runner.image_headers import headers_of_image
from pipelines.runner.options import RunOptions
from pipelines.runner.plan_run import PlanRun
from pipelines.runner.preparer import RunPreparer
from pipelines.runner.recorder import Recorder
from pipelines.runner.scheduler import INTERRUPTED
from pipelines.support.progress import Progress
from pipelines.support.signals import ignoring_interrupts
from pipelines.support.stop import Stop
from pipelines.support.threads import in_background


class Runner:
    """Runs plans on one engine, from one snapshot of the sources. Get one from `open_runner`."""

    def __init__(self, project: Project, options: RunOptions, progress: Progress) -> None:
        self.stop = Stop()
        self.engine = options.open_engine(progress.say, self.stop)
        self.preparer = RunPreparer(project, options, self.engine, progress, self.stop)
        self.images = self.preparer.images
        self._project = project
        self._progress = progress
        self._executor = Executor(self.engine, project.config.triage, self.stop)

    @property
    def interrupted(self) -> bool:
        return self.stop.reason == INTERRUPTED

    def run(
        self, plan: Plan, finished: Callable[[Result], None], plan_id: str | None = None
    ) -> Verdict:
        """Give each run one result, also after an interrupt. `plan_id` names a stored plan."""
        return self._carry_out(plan, self._store(plan, plan_id), finished)

    def repeat(self, some: Plan, stored: StoredPlan, finished: Callable[[Result], None]) -> None:
        """Do some runs of a stored plan again. That plan stays whole, also after a kill."""
        self._carry_out(some, stored, finished)
        if self.interrupted:
            raise KeyboardInterrupt

    def _carry_out(
        self, plan: Plan, stored: StoredPlan, finished: Callable[[Result], None]
    ) -> Verdict:
        project = self._project
        self._record_sources(stored)  # now too, as the command may be killed
        self.preparer.clusters.finish_for_earlier_commands(
            project.config.clusters, self._progress.say
        )
        quick = self.preparer.options.quick
        recorder = Recorder(stored, project.output, finished, self._progress.say, quick=quick)
        PlanRun(plan, self.preparer, self._executor, recorder, self._progress).carry_out()

        verdict = judge(stored, recorder.results.values())
        try:
            self._write_records(plan, stored, recorder.results)
        except OSError as error:
            if verdict.passed:
                raise
            self._progress.say(f"warning: {error}")  # the results say more, as of a full disk
        return verdict

    def _write_records(self, plan: Plan, stored: StoredPlan, results: Mapping[Run, Result]) -> None:
        """Leave what an editor and the gate need to know of runs that have ended."""
        project = self._project
        for run in plan.runs:
            spec = self.preparer.spec(run)
            if spec.cell and run.is_build:
                image = results[run].image
                cache = self.preparer.options.cache
                may_copy = not results[run].cached
                find = partial(
                    headers_of_image, spec, image, self.engine, cache, self.stop, may_copy=may_copy
                )
                write_editor_copy(self.preparer.files(run), spec.cell, project.source, find)
        has_run_in_checkout = self.preparer.clusters.have_run_hooks
        has_run_in_checkout |= not all(run.cell for run in plan.runs)
        record = self._record_sources(stored, takes_new_files=has_run_in_checkout)
        failures = KnownFailures(project.output, project.file, record.digest)
        for result in results.values():
            failures.note(result)

    def run_to_end(self, plan: Plan, finished: Callable[[Result], None]) -> Verdict:
        """Run a plan that is one step of a task, so that an interrupt ends the task too."""
        verdict = self.run(plan, finished)
        if self.interrupted:
            raise KeyboardInterrupt
        return verdict

    def close(self) -> None:
        self.stop.request("the command is ending")
        with ignoring_interrupts():
            self.preparer.close()
            self.engine.close()

    def _store(self, plan: Plan, plan_id: str | None) -> StoredPlan:
        """Check the plan's input, and write down for the gate what is about to run."""
        project = self._project
        commit = in_background(lambda: project.commit)
        for run in plan.runs:  # Both raise for wrong input, which so shows before any build.
            _ = self.preparer.spec(run), run.allowance
        stored = stored_plan(plan, commit.result(), plan_id)
        stored = replace(stored, dependencies=self.preparer.resolver.remotes.pins)
        if plan.runs:
            for warning in self.preparer.listed.warnings:
                self._progress.say(f"warning: {warning}")
        write_plan(project.output, stored)
        return stored

    def _record_sources(
        self, stored: StoredPlan, *, takes_new_files: bool = False
    ) -> checkout.CheckoutRecord:
        """Write down which files the plan ran on.

        A job in the checkout leaves files there. After one, untracked files count as they are now.
        """
        project = self._project
        cache = self.preparer.options.cache
        before = checkout.read_record(project)
        states = checkout.states_of(project, cache, self.preparer.sources_used)
        if takes_new_files:
            tracked = checkout.tracked_files(project)
            now = checkout.states_of(project, cache)
            states = {name: state for name, state in states.items() if name in tracked}
            states |= {name: state for name, state in now.items() if name not in tracked}
        outputs = frozenset(checkout.own_outputs(project, before.outputs))
        record = checkout.CheckoutRecord(plan=stored.id, states=states, outputs=outputs)
        checkout.write_record(project, record)
        return record


@contextlib.contextmanager
def open_runner(project: Project, options: RunOptions, progress: Progress) -> Iterator[Runner]:
    """Make a Runner, and afterwards remove all that it has left running."""
    prepare_output(project.output)
    with contextlib.closing(Runner(project, options, progress)) as runner:
        yield runner
