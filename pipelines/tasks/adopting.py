"""The bodies of the tasks that set a project up: `init`, `doctor` and `schema`."""

import dataclasses
import json
import os
import sys
from pathlib import Path

from pipelines.adoption import starter
from pipelines.adoption.doctor import Check, examine
from pipelines.adoption.drafting import draft_matrix
from pipelines.adoption.trial import Trial
from pipelines.adoption.workflows import account
from pipelines.config.merge import plain
from pipelines.config.schema import json_schema
from pipelines.errors import ExitStatus, InputError
from pipelines.matrix.axes import BUILT_IN, known_values
from pipelines.project.project import FILE_NAME, catalogue_of, open_project
from pipelines.report.display import display
from pipelines.report.style import Style
from pipelines.report.terminal import render_text
from pipelines.results.report import Report
from pipelines.results.verdict import Verdict
from pipelines.runner.spec.systems import system_of
from pipelines.tasks import definitions
from pipelines.tasks.common import commands_of, emit, options_of, progress_stream, say


def init(task: definitions.InitTask) -> int:
    """Write the starter files that are missing. With --try, build and repair matrix.yaml."""
    file = Path(FILE_NAME).absolute()
    program = commands_of(task).program
    contents = {}
    if task.tasks:
        contents["tasks.py"] = starter.TASKS
    if task.nox:
        contents["noxfile.py"] = starter.NOXFILE
    names = [FILE_NAME, *contents]
    new_names = [name for name in names if not os.path.lexists(name)]
    if not (new_names or task.try_):
        fix = f"Nothing was changed. `{program} init --try` repairs {FILE_NAME}."
        raise InputError(f"{' and '.join(names)}: already here", fix)

    with display(progress_stream(task)) as progress:
        draft = None
        if FILE_NAME in new_names:
            draft = draft_matrix(file, options_of(task), progress)
            contents |= {FILE_NAME: draft.text, **draft.other_files}
            names += draft.other_files
            new_names += draft.other_files
        for name in new_names:
            with Path(name).open("x", encoding="utf-8") as stream:
                stream.write(contents[name])
        for name in names:
            verb = "Wrote" if name in new_names else "Found"
            progress.say(f"{verb} {name}")
        trial = Trial(file, options_of(task), progress, progress.finished, draft)
        verdict = trial.run() if task.try_ else None

    data: dict[str, object] = {"written": new_names, "system": system_of(open_project(file)).name}
    lines: list[str] = []
    if draft:
        data["imported"] = account.as_json(draft.old, draft.cell_counts)
        lines += account.as_text(draft.old, draft.cell_counts, next(iter(draft.other_files), None))
    if not verdict:
        hint = (
            f"Next: `{program} init --try` builds and tests the first cell, and repairs the file."
        )
        emit(task, lambda: data, lambda: "\n".join([*lines, hint]))
        return ExitStatus.OK
    data["changes"] = [{"change": str(edit), "why": edit.comment} for edit in trial.changes]
    data["results"] = plain(verdict.results)
    emit(task, lambda: data, lambda: "\n".join([*lines, _trial_text(task, trial, verdict)]))
    # An old job's `continue-on-error` must not make a failed try look green.
    has_failed = any(result.status == "failed" for result in verdict.results)
    return verdict.status or (ExitStatus.FAILED if has_failed else ExitStatus.OK)


def _trial_text(task: definitions.InitTask, trial: Trial, verdict: Verdict) -> str:
    """Write how `init --try` ended, what it changed, and what the user should do next."""
    commands = commands_of(task)
    lines = ["", render_text(Report.of(verdict), commands, Style(sys.stdout)), ""]
    lines += [f"In {FILE_NAME}: {edit} ({edit.comment})" for edit in trial.changes]
    if trial.stand_in:
        lines.append(trial.stand_in)
    if not any(result.job == "unit" or result.tests for result in verdict.results):
        lines.append("No tests were found. To run some, add a job with `run`.")
    if any(result.status in ("failed", "error") for result in verdict.results):
        lines.append("Nothing is left to try.")
    else:
        lines.append(f"Next: {commands.program} ci --matrix")
    return "\n".join(lines)


def doctor(task: definitions.DoctorTask) -> int:
    """Check the project and the machine. Fail for a problem, but not for a warning."""
    checks = list(examine(task.file, options_of(task), say))
    emit(
        task,
        lambda: {"checks": [dataclasses.asdict(check) for check in checks]},
        lambda: "\n".join(map(_check_text, checks)),
    )
    has_problem = any(check.status == "problem" for check in checks)
    return ExitStatus.FAILED if has_problem else ExitStatus.OK


def _check_text(check: Check) -> str:
    """Write a check as a row of a table, whose last column has the detail and then the fix."""
    first_line, *other_lines = [*check.detail.splitlines(), *check.fix.splitlines()]
    lines = [f"{check.status:<8} {check.name:<12} {first_line}"]
    lines += [f"{'':<8} {'':<12} {line}" for line in other_lines]
    return "\n".join(lines)


def schema(task: definitions.SchemaTask) -> None:
    """Print the JSON Schema of matrix.yaml, with the known values of each built-in axis."""
    catalogue = catalogue_of(Path.cwd())
    values = {axis: known_values(axis, catalogue) for axis in BUILT_IN}
    print(json.dumps(json_schema(values), indent=1))
