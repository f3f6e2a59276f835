"""`init --try`: build and test the first cell, and repair matrix.yaml until it is green."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.adoption.drafting import Draft
from pipelines.adoption.editing import Edit, edited
from pipelines.adoption.repairs import repairs_for
from pipelines.adoption.situation import Repair, Situation
from pipelines.adoption.stand_in import lacks_image, on_debian
from pipelines.adoption.survey import survey
from pipelines.errors import ExitStatus, InputError
from pipelines.matrix.cells import Cell
from pipelines.matrix.choice import Choice
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Plan, Run, make_plan
from pipelines.matrix.validation import settings_layers
from pipelines.project.project import Project, open_project, read_matrix
from pipelines.results.left_off import LeftOff
from pipelines.results.result import Result, TestCounts
from pipelines.results.verdict import Verdict
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import Runner, open_runner
from pipelines.support.debug import logger
from pipelines.support.files import tail_of, write_whole
from pipelines.support.progress import Progress

MOST_TRIES = 20

# Where a run can fail, from the earliest step to the latest. None is a run that did not fail.
_STEP_ORDER = ("bootstrap", "configure", "compile", "install", "inspect", "job", None)
# apt's words for a package that this distro does not have.
_UNKNOWN_PACKAGE = re.compile(r"Unable to locate package (\S+)|Package '(\S+)' has no installation")


@dataclass(frozen=True)
class TrialAttempt:
    """One run of the first cell: how far it got, and the repairs that it suggests."""

    verdict: Verdict
    failed_step: str | None
    cause_line: str
    tests: TestCounts
    repairs: list[Repair]
    left_off: Collection[LeftOff] = ()

    def improves_on(self, earlier: "TrialAttempt", repair: Repair) -> bool:
        """Return whether this attempt, made with `repair`, got further than an earlier one."""
        if self.verdict.status == ExitStatus.MACHINE:
            return False
        if repair.may_tie and earlier.failed_step is None:
            return self._is_as_good_as(earlier, repair)
        switches_system = any(edit.path[-1] == "system" for edit in repair.edits)
        if switches_system and not self.has_built:
            return False

        step_changed = self.failed_step != earlier.failed_step
        if step_changed and not earlier.tests.failed:
            return _STEP_ORDER.index(self.failed_step) > _STEP_ORDER.index(earlier.failed_step)
        if step_changed or self.tests != earlier.tests:
            # Green with no more passes would mean that the failing tests no longer run.
            return self.tests.passed > earlier.tests.passed
        # Once a package or an argument is added, another error at the same step is progress.
        is_addition = any(edit.adds or edit.path[-1] == "nvcc" for edit in repair.edits)
        return self.cause_line != earlier.cause_line and is_addition

    def _is_as_good_as(self, green: "TrialAttempt", repair: Repair) -> bool:
        """Judge a change to a cell that was green. A new package must have been put to use."""
        if self.failed_step is not None or self.tests.passed < green.tests.passed:
            return False
        if repair.installs_packages:
            return bool(set(green.left_off) - set(self.left_off))
        is_removal = any(edit.removes for edit in repair.edits)
        return not (is_removal and set(self.left_off) - set(green.left_off))

    @property
    def has_built(self) -> bool:
        return self.failed_step in ("job", None)


@dataclass
class Trial:
    """One `init --try`, which runs the first cell and tries repairs to matrix.yaml one by one.

    Each repair is written to the file and tested by another run. It is undone unless it helps.
    """

    file: Path
    options: RunOptions
    progress: Progress
    finished: Callable[[Result], None]
    """Called with each result as its run ends."""
    draft: Draft | None = None
    """How the file came about, if this command has written it."""
    changes: list[Edit] = field(default_factory=list)
    """The edits that were kept."""
    stand_in: str | None = None
    """Which distro is tried in place of which, if the cell's own image cannot be had."""
    absent_packages: set[str] = field(default_factory=set)
    """The cell's packages that the stand-in does not have."""

    def run(self) -> Verdict:
        """Try repairs until none is left, up to MOST_TRIES. Return the final file's verdict."""
        best = self._attempt()
        latest = best
        tried: set[str] = set()
        while len(tried) < MOST_TRIES:
            repair = _first_untried(best.repairs, tried)
            if repair is None:
                break
            tried.add(_description(repair))
            latest, was_kept = self._try_repair(repair, best)
            if was_kept:
                best = latest
            elif latest.cause_line != best.cause_line and not repair.installs_packages:
                # The repair changed the error, so it may only lack a package. Try both next.
                installs = [other for other in latest.repairs if other.installs_packages]
                if installs:
                    best.repairs.insert(0, Repair(repair.edits + installs[0].edits))

        if latest is best:
            return best.verdict
        # The logs that stay must be those of the file that stays.
        return self._attempt().verdict

    def _try_repair(self, repair: Repair, best: TrialAttempt) -> tuple[TrialAttempt, bool]:
        """Apply a repair and run the cell. Return the attempt, and whether the repair was kept.

        A repair that would make matrix.yaml invalid is not run, and `best` is returned for it.
        """
        before = self.file.read_bytes()
        after = edited(before, repair.edits)
        try:
            read_matrix(after, self.file)
        except InputError as error:
            logger.debug("skipped a repair that makes matrix.yaml invalid: %r", error)
            return best, False

        for edit in repair.edits:
            self.progress.say(f"Trying: {edit} ({edit.comment})")
        write_whole(self.file, after)
        keep = False
        try:
            attempt = self._attempt()
            keep = repair.is_certain or attempt.improves_on(best, repair)
        finally:
            # A file that the user has changed meanwhile is left alone.
            if not keep and self.file.read_bytes() == after:
                write_whole(self.file, before)
                self.progress.say("That did not help, so it is undone.")
        if keep:
            self._note_changes(repair.edits)
        return attempt, keep

    def _note_changes(self, edits: Collection[Edit]) -> None:
        """Add kept edits to `changes`. One that takes back an earlier edit cancels it."""
        for edit in edits:
            undone = [old for old in self.changes if edit.removes and old[:2] == edit[:2]]
            self.changes = [old for old in self.changes if old not in undone]
            if not undone:
                self.changes.append(edit)

    def _attempt(self) -> TrialAttempt:
        """Build and test the first cell with matrix.yaml as it is now."""
        project = self._project_to_try()
        plan = _first_cells_plan(project)
        with open_runner(project, self.options, self.progress) as runner:
            verdict = runner.run_to_end(plan, self.finished)
            cell = plan.runs[-1].cell
            if cell is None or verdict.status == ExitStatus.MACHINE:
                return TrialAttempt(verdict, _STEP_ORDER[0], "", TestCounts(), repairs=[])
            situation = self._situation(project, cell, plan, verdict, runner)
            if not self._finds_absent_packages(situation):
                return TrialAttempt(
                    verdict,
                    failed_step=situation.failed_step,
                    cause_line=situation.cause_line,
                    tests=(situation.failure or verdict.results[-1]).tests or TestCounts(),
                    # Listed now, because looking up a package needs the open runner.
                    repairs=list(repairs_for(situation)),
                    left_off=situation.left_off,
                )
        return self._attempt()

    def _project_to_try(self) -> Project:
        """Open the project, with Debian in place of the first cell's distro if need be."""
        project = open_project(self.file)
        cell = _first_cells_plan(project).runs[-1].cell
        if cell is None:
            return project
        if not self.stand_in:
            with open_runner(project, self.options, self.progress) as runner:
                if not lacks_image(cell, runner):
                    return project
        narrowed = on_debian(project, cell, self.absent_packages)
        if not self.stand_in and narrowed is not project:
            [other] = narrowed.matrix.tiers.all_cells()
            self.stand_in = f"The image of {cell.id} cannot be had here, so {other.id} is tried."
            self.progress.say(self.stand_in)
        return narrowed

    def _finds_absent_packages(self, situation: Situation) -> bool:
        """Note the packages that only the cell's own distro has, and say whether there are any."""
        names = {"".join(groups) for groups in _UNKNOWN_PACKAGE.findall(situation.log)}
        absent = names.intersection(situation.cell.settings.packages) if self.stand_in else set()
        if absent:
            self.progress.say(f"Debian has no {', '.join(sorted(absent))}, so it goes without.")
            self.absent_packages |= absent
        return bool(absent)

    def _situation(
        self, project: Project, cell: Cell, plan: Plan, verdict: Verdict, runner: Runner
    ) -> Situation:
        failure = _first_failure(verdict)
        result = failure or verdict.results[-1]
        config = project.config.project
        record = runner.preparer.tree(plan.runs[0]).read()
        old = self.draft.old if self.draft else None
        hints = [hint for hint in old.hints if hint.system == config.system] if old else []
        facts = [fact for hint in hints for fact in hint.facts if fact.key == "configure"]
        options = list(dict.fromkeys(str(fact.value) for fact in facts))
        follows_workflows = bool(old and old.builds)
        return Situation(
            project=project,
            cell=cell,
            survey=survey(project.source, config.system, config.subfolder or ""),
            failure=failure,
            log=tail_of(Path(result.log)) if result.log else "",
            may_lack_packages=bool(failure or not result.tests or result.tests.skipped),
            lookup=lambda needs: runner.preparer.providers(cell, needs),
            left_off=verdict.results[0].left_off,
            sources_read=record.read_by_build.files if record and record.passed else None,
            guessed=self._guessed(project),
            is_new_file=bool(self.draft),
            follows_workflows=follows_workflows,
            has_packages_of_ci=bool(old and old.builds and not old.builds[0].has_unknown_packages),
            options_of_ci=[] if follows_workflows else options,
        )

    def _guessed(self, project: Project) -> set[str]:
        """List the options that we wrote, and the packages that no old workflow named."""
        guessed = {str(edit.value) for edit in self.changes}
        if not self.draft:
            return guessed
        for layer in settings_layers(project.config):
            guessed.update(layer.packages, layer.configure)
        old_facts = [fact for build in self.draft.old.builds for fact in build.facts]
        return guessed - {fact.value for fact in old_facts if fact.key == "packages"}


def _first_cells_plan(project: Project) -> Plan:
    job = "unit" if "unit" in project.matrix.jobs else BUILD
    plan = make_plan(project.matrix, Choice(), job)
    runs = plan.narrowed(run for run in plan.runs if run.cell is plan.runs[0].cell).runs
    wheels = [job for job in project.matrix.variants if job.spec.wheel and not job.needs]
    cell = runs[-1].cell
    if wheels and cell and wheels[0].matches(cell):
        runs.append(Run(wheels[0], cell, needs=()))
    return Plan(plan.tier, runs)


def _description(repair: Repair) -> str:
    """Describe a repair without its comments, so that one change is not tried for two reasons."""
    return ", ".join(str(edit) for edit in repair.edits)


def _first_untried(repairs: list[Repair], tried: set[str]) -> Repair | None:
    """Return the first repair whose description is not in `tried`, or None.

    Of several with one description, the last is returned, at the turn of the first.
    """
    by_description = {_description(repair): repair for repair in repairs}
    for description, repair in by_description.items():
        if description not in tried:
            return repair
    return None


def _first_failure(verdict: Verdict) -> Result | None:
    for result in verdict.results:
        if result.status == "failed":
            return result
    return None
