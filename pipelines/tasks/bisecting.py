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
    """Repeat one run at commits between --good and --bad, and print the first at which it fails."""
    if not task.good:
        raise InputError("bisect needs --good REF", "Name a commit at which the job passed.")
    project = project_of(task)
    options = options_of(task, project, task.job)
    plan = _plan_one_run(task, project)
    # Each commit's metrics are compared with those of the good commit.
    good_commit = project.repository.commit(task.good) if project.repository else None
    plan = dataclasses.replace(plan, base=good_commit)

    def try_run(checkout: Project) -> Result:
        """Run the plan at one commit. Return the first result that is no pass, else the last."""
        with open_runner(checkout, options, Progress()) as runner:
            results = runner.run_to_end(plan, lambda _: None).results
        for result in results:
            if result.status != "passed":
                return result
        return results[-1]

    prepare_output(project.output)
    with (
        display(sys.stderr) as progress,
        locked(project.output / "_locks/_bisect", Stop(), held_by="another bisect"),
    ):
        progress.say(f"Bisecting {plan.runs[-1]}.")
        search = Bisection(project, try_run, progress.say)
        commit = search.first_bad(task.good, task.bad or "HEAD")
    assert project.repository is not None
    log_format = "--format=%H%n  %s%n  %an, %as"  # the hash, the subject, the author and the date
    description = project.repository.run("log", "-1", log_format, commit).rstrip()
    _, cell_id, _ = plan.runs[-1].id
    emit(
        task,
        lambda: {"commit": commit, "cell": cell_id, "tried": plain(search.trials)},
        lambda: f"The first bad commit is {description}",
    )


def _plan_one_run(task: definitions.BisectTask, project: Project) -> Plan:
    """Plan one of the chosen runs, with what it needs: one that failed last time, if any did."""
    choice = Choice(matrix=task.matrix, tier=task.tier, only=task.only, where=task.where)
    plan = make_plan(project.matrix, choice, task.job, task.variant)
    runs = [run for run in plan.runs if run.job.job == task.job]
    for run in runs:
        last_result = read_result(RunFiles(project.output, run.id).result)
        if last_result and last_result.status == "failed":
            return plan.narrowed([run])
    return plan.narrowed([runs[0]])
