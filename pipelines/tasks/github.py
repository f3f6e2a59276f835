"""The bodies of the tasks for GitHub Actions."""

from pathlib import Path

from pipelines.errors import ExitStatus, InputError, MachineError
from pipelines.github.comment import comment_text, post_comment
from pipelines.github.event import Event
from pipelines.github.rest import Api
from pipelines.github.workflows import pending_changes
from pipelines.project.project import shown
from pipelines.report.commands import Commands
from pipelines.results.report import Report
from pipelines.results.storage import read_stored
from pipelines.support.debug import ignoring
from pipelines.tasks import definitions
from pipelines.tasks.common import commands_of, emit, project_of


def workflows(task: definitions.WorkflowsTask) -> int:
    """Bring the workflows up to date. With --check, only print a diff, and fail if there is one."""
    changes = pending_changes(project_of(task))
    lines = []
    if not task.check:
        for change in changes:
            change.apply()
            verb = "Wrote" if change.new else "Removed"
            lines.append(f"{verb} {shown(change.path)}")
    elif changes:
        lines += [change.diff() for change in changes]
        fix = f"Run `{commands_of(task).program} workflows`, and commit the result."
        lines.append(f"The workflows are out of date. {fix}")
    emit(
        task,
        lambda: {"changed": [shown(change.path) for change in changes]},
        lambda: "\n".join(lines) or "The workflows are up to date.",
    )
    return ExitStatus.FAILED if task.check and changes else ExitStatus.OK


def comment(task: definitions.CommentTask) -> None:
    """Post a finished workflow's report on its pull request. Failing to post is only a warning."""
    event = Event.current()
    api = Api.from_environment()
    report = None
    with ignoring(InputError, doing="reading the report to post"):  # The comment says "No report".
        report = read_stored(Path(task.results), Report, "report")
    try:
        print(post_comment(api, event, comment_text(report, event, Commands())))
    except MachineError as error:
        print(f"warning: the comment was not posted: {error}")
