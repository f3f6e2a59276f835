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
from pipelines.support.files import tail_of, write_whole
from pipelines.support.progress import Progress

MOST_TRIES = 20

_STEPS = ("bootstrap", "configure", "compile", "install", "inspect", "job", None)


@dataclass(frozen=True)
class Attempt:
    """One run of the first cell, and the repairs that it suggests."""

    verdict: Verdict
    step: str | None
    """Where it failed."""
    line: str
    tests: TestCounts
    repairs: list[Repair]

    def improves_on(self, earlier: "Attempt", repair: Repair) -> bool:
        """Say whether it got further. With a package, another error at one step is progress."""
        if self.verdict.status == ExitStatus.MACHINE:
            return False
        if any(edit.path[-1] == "system" for edit in repair.edits) and not self.has_built:
            return False
        if self.step != earlier.step and not earlier.tests.failed:
            return _STEPS.index(self.step) > _STEPS.index(earlier.step)
        # Green with no more passes would mean that the failing tests no longer run.
        if (self.step, self.tests) != (earlier.step, earlier.tests):
            return self.tests.passed > earlier.tests.passed
        return self.line != earlier.line and any(edit.adds for edit in repair.edits)

    @property
    def has_built(self) -> bool:
        return self.step in ("job", None)


@dataclass
class Trial:
    """The tries of one command. `changes` are the edits that stayed."""

    file: Path
    options: RunOptions
    progress: Progress
    finished: Callable[[Result], None]
    changes: list[Edit] = field(default_factory=list)

    def run(self) -> Verdict:
        best = last = self._attempt()
        tried: set[str] = set()
        while len(tried) < MOST_TRIES:
            named = {", ".join(map(str, repair.edits)): repair for repair in best.repairs}
            if not (name := next((name for name in named if name not in tried), None)):
                break
            tried.add(name)
            last, kept = self._try(named[name], best)
            if kept:
                best = last
            elif last.line != best.line and not named[name].installs:
                # It may only lack a package.
                more = [each for each in last.repairs if each.installs][:1]
                best.repairs[:0] = [Repair(named[name].edits + each.edits) for each in more]
        # The logs that stay must be those of the file that stays.
        return (best if last is best else self._attempt()).verdict

    def _try(self, repair: Repair, best: Attempt) -> tuple[Attempt, bool]:
        before = self.file.read_bytes()
        kept = False
        after = edited(before, repair.edits)
        try:
            read_matrix(after, self.file)
        except InputError:
            return best, False
        for edit in repair.edits:
            self.progress.say(f"Trying: {edit} ({edit.comment})")
        write_whole(self.file, after)
        try:
            attempt = self._attempt()
            kept = repair.is_certain or attempt.improves_on(best, repair)
        finally:
            # Unless the user has changed it meanwhile.
            if not kept and self.file.read_bytes() == after:
                write_whole(self.file, before)
                self.progress.say("That did not help, so it is undone.")
        if kept:
            self.changes += repair.edits
        return attempt, kept

    def _attempt(self) -> Attempt:
        project = open_project(self.file)
        plan = make_plan(
            project.matrix, Choice(), "unit" if "unit" in project.matrix.jobs else BUILD
        )
        with open_runner(project, self.options, self.progress) as runner:
            verdict = runner.run_to_end(plan, self.finished)
            failure = next((each for each in verdict.results if each.status == "failed"), None)
            last = failure or verdict.results[-1]
            cell = plan.runs[-1].cell
            if cell is None or verdict.status == ExitStatus.MACHINE:
                return Attempt(verdict, _STEPS[0], "", TestCounts(), [])
            own = project.config.project
            now = Situation(
                project=project,
                cell=cell,
                survey=survey(project.source, own.system, own.subfolder or ""),
                failure=failure,
                log=tail_of(Path(last.log)) if last.log else "",
                may_lack_something=bool(failure or not last.tests or last.tests.skipped),
                lookup=lambda needs: runner.providers(cell, needs),
            )
            return Attempt(
                verdict, now.step, now.line, last.tests or TestCounts(), [*repairs_for(now)]
            )
