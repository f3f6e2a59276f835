"""The body of the task that finds the commit that broke a run."""

import dataclasses
import sys

from pipelines.config.merge import plain
from pipelines.errors import InputError
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import Plan, make_plan
from pipelines.project.project import Project
from pipelines.report.display import display
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles, prepare_output, read_result
from pipelines.runner.bisection import Bisection
from pipelines.runner.runner import open_runner
from pipelines.support.locks import locked
from pipelines.support.progress import Progress
from pipelines.support.stop import Stop
from pipelines.tasks import definitions
from pipelines.tasks.common import emit, options_of, project_of


def bisect(task: definitions.BisectTask) -> None:
    if not task.good:
        raise InputError("bisect needs --good REF", "Name a commit at which the job passed.")
    project = project_of(task)
    options = options_of(task, project, task.job)
    plan = _one_run(task, project)
    # Each commit's metrics are held against the good one's.
    good = project.repository.commit(task.good) if project.repository else None
    plan = dataclasses.replace(plan, base=good)

    def try_run(checkout: Project) -> Result:
        with open_runner(checkout, options, Progress()) as runner:
            results = runner.run_to_end(plan, lambda _: None).results
        return next((each for each in results if each.status != "passed"), results[-1])

    prepare_output(project.output)
    with (
        display(sys.stderr) as shown,
        locked(project.output / "_locks/_bisect", Stop(), held_by="another bisect"),
    ):
        shown.say(f"Bisecting {plan.runs[-1]}.")
        search = Bisection(project, try_run, shown.say)
        commit = search.first_bad(task.good, task.bad or "HEAD")
    assert project.repository is not None
    about = project.repository.run("log", "-1", "--format=%H%n  %s%n  %an, %as", commit).rstrip()
    emit(
        task,
        lambda: {"commit": commit, "cell": plan.runs[-1].id[1], "tried": plain(search.trials)},
        lambda: f"The first bad commit is {about}",
    )


def _one_run(task: definitions.BisectTask, project: Project) -> Plan:
    """Plan one of the chosen runs, with what it needs: one that failed last time, if any did."""
    choice = Choice(matrix=task.matrix, tier=task.tier, only=task.only, where=task.where)
    plan = make_plan(project.matrix, choice, task.job, task.variant)
    runs = [run for run in plan.runs if run.job.job == task.job]
    last = {run: read_result(RunFiles(project.output, run.id).result) for run in runs}
    failed = (run for run, result in last.items() if result and result.status == "failed")
    return plan.narrowed([next(failed, runs[0])])
