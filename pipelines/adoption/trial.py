"""`init --try`: build and test the first cell, and repair matrix.yaml until it is green."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.adoption.editing import Edit, edited
from pipelines.adoption.repairs import Repair, Situation, repairs_for
from pipelines.adoption.survey import survey
from pipelines.errors import ExitStatus, InputError
from pipelines.matrix.choice import Choice
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import make_plan
from pipelines.project.project import open_project, read_matrix
from pipelines.results.result import Result, TestCounts
from pipelines.results.verdict import Verdict
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import open_runner
from pipelines.support.debug import logger
from pipelines.support.files import tail_of, write_whole
from pipelines.support.progress import Progress

MOST_TRIES = 20

# Where a run can fail, from the earliest step to the latest. None is a run that did not fail.
_STEP_ORDER = ("bootstrap", "configure", "compile", "install", "inspect", "job", None)


@dataclass(frozen=True)
class TrialAttempt:
    """One run of the first cell: how far it got, and the repairs that it suggests."""

    verdict: Verdict
    failed_step: str | None
    cause_line: str
    tests: TestCounts
    repairs: list[Repair]

    def improves_on(self, earlier: "TrialAttempt", repair: Repair) -> bool:
        """Return whether this attempt, made with `repair`, got further than an earlier one."""
        if self.verdict.status == ExitStatus.MACHINE:
            return False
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
        return self.cause_line != earlier.cause_line and any(edit.adds for edit in repair.edits)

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
    changes: list[Edit] = field(default_factory=list)
    """The edits that were kept."""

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
            self.changes += repair.edits
        return attempt, keep

    def _attempt(self) -> TrialAttempt:
        """Build and test the first cell with matrix.yaml as it is now."""
        project = open_project(self.file)
        job = "unit" if "unit" in project.matrix.jobs else BUILD
        plan = make_plan(project.matrix, Choice(), job)
        with open_runner(project, self.options, self.progress) as runner:
            verdict = runner.run_to_end(plan, self.finished)
            failure = _first_failure(verdict)
            result = failure or verdict.results[-1]
            cell = plan.runs[-1].cell
            if cell is None or verdict.status == ExitStatus.MACHINE:
                return TrialAttempt(
                    verdict,
                    failed_step=_STEP_ORDER[0],
                    cause_line="",
                    tests=TestCounts(),
                    repairs=[],
                )
            config = project.config.project
            situation = Situation(
                project=project,
                cell=cell,
                survey=survey(project.source, config.system, config.subfolder or ""),
                failure=failure,
                log=tail_of(Path(result.log)) if result.log else "",
                may_lack_packages=bool(failure or not result.tests or result.tests.skipped),
                lookup=lambda needs: runner.preparer.providers(cell, needs),
            )
            return TrialAttempt(
                verdict,
                failed_step=situation.failed_step,
                cause_line=situation.cause_line,
                tests=result.tests or TestCounts(),
                # Listed now, because looking up a package needs the open runner.
                repairs=list(repairs_for(situation)),
            )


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
