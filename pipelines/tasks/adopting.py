"""The bodies of the tasks for a project's first hour."""

import dataclasses
import json
import os
import sys
from functools import partial
from pathlib import Path

from pipelines.adoption import starter
from pipelines.adoption.doctor import examine
from pipelines.adoption.packages import packages_for, unchecked_packages
from pipelines.adoption.survey import survey
from pipelines.adoption.trial import Trial
from pipelines.config.merge import plain
from pipelines.config.schema import json_schema
from pipelines.errors import ExitStatus, InputError, PipelinesError
from pipelines.matrix.axes import BUILT_IN, known_values
from pipelines.project.project import FILE_NAME, Project, catalogue_of, open_project, read_matrix
from pipelines.report.display import display
from pipelines.report.style import Style
from pipelines.report.terminal import render_text
from pipelines.results.report import Report
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import open_runner
from pipelines.runner.spec.systems import system_of
from pipelines.support.progress import Progress
from pipelines.tasks import definitions
from pipelines.tasks.common import commands_of, emit, options_of, say


def init(task: definitions.InitTask) -> int:
    file = Path(FILE_NAME).absolute()
    program = commands_of(task).program
    wanted = {"tasks.py": starter.TASKS} if task.tasks else {}
    wanted |= {"noxfile.py": starter.NOXFILE} if task.nox else {}
    new = [name for name in (FILE_NAME, *wanted) if not os.path.lexists(name)]
    if not (new or task.try_):
        fix = f"Nothing was changed. `{program} init --try` repairs {FILE_NAME}."
        raise InputError(f"{' and '.join([FILE_NAME, *wanted])}: already here", fix)
    with display(sys.stderr if task.json else sys.stdout) as shown:
        if FILE_NAME in new:
            wanted[FILE_NAME] = _first_matrix(file, options_of(task), shown)
        for name in new:
            with Path(name).open("x", encoding="utf-8") as stream:
                stream.write(wanted[name])
        for name in {FILE_NAME: "", **wanted}:
            shown.say(f"Wrote {name}" if name in new else f"Found {name}")
        trial = Trial(file, options_of(task), shown, shown.finished)
        verdict = trial.run() if task.try_ else None
    data: dict[str, object] = {"written": new, "system": system_of(open_project(file)).name}
    lines = [f"Next: `{program} init --try` builds and tests the first cell, and repairs the file."]
    if verdict:
        data["changes"] = [{"change": str(each), "why": each.comment} for each in trial.changes]
        data["results"] = plain(verdict.results)
        lines = ["", render_text(Report.of(verdict), commands_of(task), Style(sys.stdout)), ""]
        lines += [f"In {FILE_NAME}: {each} ({each.comment})" for each in trial.changes]
        tested = any(result.job == "unit" for result in verdict.results)
        lines += [] if tested else ["No tests were found. To run some, add a job with `run`."]
        has_failed = any(result.status in ("failed", "error") for result in verdict.results)
        lines += ["Nothing is left to try." if has_failed else f"Next: {program} ci --matrix"]
    emit(task, lambda: data, lambda: "\n".join(lines))
    return verdict.status if verdict else ExitStatus.OK


def _first_matrix(file: Path, options: RunOptions, shown: Progress) -> str:
    found = survey(file.parent)
    project = Project(file, read_matrix(starter.first_matrix(found).encode(), file))
    cell = project.matrix.tiers.resolve(project.matrix.tiers.names[0]).cells[0]
    try:
        with open_runner(project, options, shown) as runner:
            packages = packages_for(found, partial(runner.providers, cell))
    except PipelinesError as error:
        shown.say(f"warning: some packages may be missing, with no file index: {error.cause}")
        packages = unchecked_packages(found.needs)
    names = [found.system, *found.languages, *(each.entry for each in packages)]
    shown.say(f"Found: {', '.join(names)}")
    return starter.first_matrix(found, packages)


def doctor(task: definitions.DoctorTask) -> int:
    checks = list(examine(task.file, options_of(task), say))
    lines = []
    for check in checks:
        first, *rest = [*check.detail.splitlines(), *check.fix.splitlines()]
        lines += [f"{check.status:<8} {check.name:<12} {first}", *(f"{'':22}{r}" for r in rest)]
    emit(task, lambda: {"checks": list(map(dataclasses.asdict, checks))}, lambda: "\n".join(lines))
    return ExitStatus.FAILED if any(each.status == "problem" for each in checks) else ExitStatus.OK


def schema(task: definitions.SchemaTask) -> None:
    catalogue = catalogue_of(Path.cwd())
    values = {axis: known_values(axis, catalogue) for axis in BUILT_IN}
    print(json.dumps(json_schema(values), indent=1))
