"""A baseline for the thresholds, made by running the base commit where no stored one will do."""

import dataclasses
import sys
from typing import NamedTuple

from pipelines.errors import InputError
from pipelines.matrix.plan import Plan, RunId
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

# The base's ancestors are tried too, since a change may mend a base that does not build.
_STEPS_BACK = (0, 1, 3, 7)


class MeasuredBase(NamedTuple):
    """What running the base commit has shown."""

    known_findings: KnownFindings
    coverage: dict[str, Totals] | None
    """By file. Empty if the base has nothing to measure, and None if its coverage is unknown."""


def measure_base(
    project: Project, stored: StoredPlan, report: Report, options: RunOptions
) -> MeasuredBase:
    """Run the base commit, if a threshold needs findings or coverage that the report lacks."""
    run_ids = _runs_lacking_a_baseline(project, report)
    if not (run_ids and stored.base and project.repository and stored.commit == project.commit):
        return MeasuredBase({}, None)
    whole_plan = revive(stored, project.matrix, project.commit)
    plan = whole_plan.narrowed(run for run in whole_plan.runs if run.id in run_ids)
    options = dataclasses.replace(options, pins=stored.dependencies, is_of_old_commit=True)
    ran_on_host = not any(result.image for result in report.results)
    if ran_on_host:
        options = dataclasses.replace(options, engine="host")

    known_findings: KnownFindings = {}
    coverage: dict[str, Totals] | None = {}
    for steps in _STEPS_BACK:
        commit = project.repository.commit(f"{stored.base}~{steps}")
        if not commit:
            continue
        base = _run_at(project, commit, plan, options)
        known_findings = known_from(base.results) | known_findings  # the newer commit's win
        if base.verdict.passed:
            coverage = base.coverage.files if base.coverage else {}
            break
        # A commit that has no build files or no tests yet has no coverage that could fall.
        if _is_broken(base):
            coverage = None
    return MeasuredBase(known_findings, coverage)


def _runs_lacking_a_baseline(project: Project, report: Report) -> set[RunId]:
    """Return the runs that a threshold applies to, and that the stored baseline cannot judge."""
    thresholds = project.config.report
    passed = [result for result in report.results if result.status == "passed"]
    run_ids: set[RunId] = set()
    if thresholds.max_new_findings is not None:
        jobs_with_findings = {result.job for result in passed if result.findings}
        unknown_jobs = jobs_with_findings.difference(report.known_findings or ())
        run_ids |= {result.id for result in report.results if result.job in unknown_jobs}

    coverage = report.coverage
    lacks_coverage = coverage and (not coverage.before or coverage.before_is_red)
    if thresholds.max_coverage_drop is not None and lacks_coverage:
        run_ids |= {result.id for result in passed if result.measures_coverage}
    return run_ids


def _is_broken(report: Report) -> bool:
    """Say whether any run did not pass, for a reason other than that it found no tests."""
    not_passed = [result for result in report.results if result.status != "passed"]
    return any("no test" not in str(result.reason) for result in not_passed)


def _run_at(project: Project, commit: str, plan: Plan, options: RunOptions) -> Report:
    """Do a plan's runs on a checkout of an older commit, and return their report."""
    with (
        display(sys.stderr) as progress,
        locked(project.output / "_locks/_base", Stop(), held_by="another report"),
    ):
        progress.say(f"Running {commit[:12]}, since no stored baseline can judge the thresholds.")
        try:
            old_project = project_at(project, commit, project.output / "_base" / project.root.name)
            with open_runner(old_project, options, progress) as runner:
                runner.run_to_end(plan, progress.finished)
        except InputError as error:  # such as a commit from before the build files
            return Report(results=[], objections=[error.cause])
        return read_baseline(old_project, old_project.output)
