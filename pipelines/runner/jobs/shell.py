"""An interactive shell in a cell, on a copy of its build tree."""

import os
import sys

from pipelines.errors import InputError
from pipelines.matrix.plan import Plan, Run
from pipelines.results.files import RunFiles
from pipelines.runner.attempt import Attempt
from pipelines.runner.jobs.command import prepared, working_folder
from pipelines.runner.log import RunLog
from pipelines.runner.session import Session
from pipelines.support.progress import Activity


def open_shell(session: Session, run: Run) -> int:
    """The shell's exit status. Raises TreeIsGone if the cell has no tree."""
    files = RunFiles(session.project.output, run.id)
    image = session.wait_for_image(run)
    attempt = Attempt(session, run, "", image, RunLog(sys.stderr.buffer), files, Activity(""))
    place, spec = attempt.place, attempt.spec
    with prepared(attempt, session.stop) as (workspace, _):
        folder = "install" if spec.nodes else working_folder(attempt)
        session.progress.say(f"This is a copy of {place.cell.id}; changes to it are not kept.")
        session.progress.say(f"The sources are in {place.folders.root}/src.")
        if spec.run:
            session.progress.say(f"The job runs: {spec.run.strip()}")
        shell = "bash --norc -i" if os.isatty(0) else "bash"
        start = f"{place.environment(spec)}cd {folder} && PS1='[cell] \\w \\$ ' exec {shell}"
        env = {"PIPELINES_JOBS": str(session.options.cores), **session.secrets_of(run)}
        return workspace.interact(["bash", "-c", start], env)


def require_cell_run(plan: Plan, job: str) -> Run:
    run = next(run for run in plan.runs if run.job.job == job)
    if run.cell is None:
        raise InputError(f'job "{job}" runs on this machine, in no cell', "Leave out --job.")
    return run
