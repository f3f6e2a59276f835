"""A baseline for the thresholds, made by running the base commit where no stored one will do."""

import dataclasses
import sys

from pipelines.errors import InputError
from pipelines.matrix.plan import Plan
from pipelines.project.commits import project_at
from pipelines.project.project import Project
from pipelines.report.assemble import read_baseline
from pipelines.report.display import display
from pipelines.results.coverage import Totals
from pipelines.results.findings import KnownFindings, known_from
from pipelines.results.plans import StoredPlan, revive
from pipelines.results.report import Report
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import open_runner
from pipelines.support.locks import locked
from pipelines.support.stop import Stop

_STEPS_BACK = (0, 1, 3, 7)  # a change may mend a base that does not build


def measure_base(
    project: Project, stored: StoredPlan, report: Report, options: RunOptions
) -> tuple[KnownFindings, dict[str, Totals] | None]:
    """Find the findings and the coverage that a report lacks to be judged."""
    limits = project.config.report
    coverage = report.coverage
    ids = set()
    if limits.max_new_findings is not None:
        unknown = (each for each in report.results if each.job not in (report.known_findings or ()))
        jobs = {each.job for each in unknown if each.findings and each.status == "passed"}
        ids |= {each.id for each in report.results if each.job in jobs}
    lacks_coverage = coverage and (not coverage.before or coverage.before_is_red)
    if limits.max_coverage_drop is not None and lacks_coverage:
        ids |= {r.id for r in report.results if r.measures_coverage and r.status == "passed"}
    if not (ids and stored.base and project.repository and stored.commit == project.commit):
        return {}, None
    whole = revive(stored, project.matrix, project.commit)
    plan = whole.narrowed(run for run in whole.runs if run.id in ids)
    if not any(each.image for each in report.results):
        options = dataclasses.replace(options, engine="host")
    options = dataclasses.replace(options, pins=stored.dependencies)
    known: KnownFindings = {}
    commits = (project.repository.commit(f"{stored.base}~{steps}") for steps in _STEPS_BACK)
    before: dict[str, Totals] | None = {}
    for commit in filter(None, commits):
        base = _run_at(project, commit, plan, options)
        known = known_from(base.results) | known
        if base.verdict.passed:
            return known, base.coverage.files if base.coverage else {}
        # One that has no build files or no tests yet has no coverage that could fall.
        if any(
            each.status != "passed" and "no test" not in str(each.reason) for each in base.results
        ):
            before = None
    return known, before


def _run_at(project: Project, commit: str, plan: Plan, options: RunOptions) -> Report:
    options = dataclasses.replace(options, is_of_old_commit=True)
    with (
        display(sys.stderr) as shown,
        locked(project.output / "_locks/_base", Stop(), held_by="another report"),
    ):
        shown.say(f"Running {commit[:12]}, since no stored baseline can judge the thresholds.")
        try:
            old = project_at(project, commit, project.output / "_base" / project.root.name)
            with open_runner(old, options, shown) as runner:
                runner.run_to_end(plan, shown.finished)
        except InputError as error:  # such as a commit from before the build files
            return Report(results=[], objections=[error.cause])
        return read_baseline(old, old.output)
