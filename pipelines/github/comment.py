"""A report as one pull-request comment, which is updated in place."""

import msgspec

from pipelines.github.event import Event
from pipelines.github.rest import Api
from pipelines.report.commands import Commands
from pipelines.report.markdown import render_markdown
from pipelines.results.report import Report
from pipelines.support.text import slug

_MOST_CHARACTERS = 65_536 - 100  # GitHub's limit, less room for the marker
_LONGEST_NAME_IN_MARKER = 80


def comment_text(report: Report | None, event: Event, commands: Commands) -> str:
    """Write the comment's Markdown for a `workflow_run` event.

    The commit and the verdict come from the event, since a fork may have made up the report.
    """
    head_commit = event.get("workflow_run.head_sha")
    logs_url = event.get("workflow_run.html_url")
    conclusion = event.get("workflow_run.conclusion")
    if report is None or (report.verdict.passed and conclusion != "success"):
        ending = f"ended as {conclusion} at {head_commit}"
        return f"## No report\n\nThe workflow {ending}. [Logs]({logs_url})\n"
    report_at_head = msgspec.structs.replace(report, commit=head_commit)
    return render_markdown(report_at_head, commands, logs=logs_url, most_bytes=_MOST_CHARACTERS)


def post_comment(api: Api, event: Event, markdown: str) -> str:
    """Post or update the comment, and return a message that says what was done.

    The pull request is found from the event, never from the fork's files.
    """
    head_commit = event.get("workflow_run.head_sha")
    owner = event.get("workflow_run.head_repository.owner.login")
    branch = event.get("workflow_run.head_branch")
    pulls = api.pages("/pulls", state="open", head=f"{owner}:{branch}")
    pull_numbers = [pull["number"] for pull in pulls if pull["head"]["sha"] == head_commit]
    if not pull_numbers:
        return f"No open pull request is at {head_commit} any more, so nothing was posted."

    marker = _marker(event)
    request = {"body": f"{marker}\n{markdown}"}
    for pull_number in pull_numbers:
        comment_id = _find_our_comment(api, pull_number, marker)
        if comment_id is None:
            api.call("POST", f"/issues/{pull_number}/comments", json=request)
        else:
            api.call("PATCH", f"/issues/comments/{comment_id}", json=request)
    return f"Commented on pull request {', '.join(map(str, pull_numbers))}."


def _marker(event: Event) -> str:
    """Return the hidden first line by which a later run finds the comment.

    Each matrix.yaml of a repository has a workflow, and so a comment, of its own.
    """
    workflow_name = slug(event.get("workflow_run.name") or "pipelines")
    return f"<!-- {workflow_name[:_LONGEST_NAME_IN_MARKER]} report -->"


def _find_our_comment(api: Api, pull_number: int, marker: str) -> int | None:
    """Return the id of the comment that an earlier run posted, or None."""
    for comment in api.pages(f"/issues/{pull_number}/comments"):
        if not comment["body"].startswith(marker):
            continue
        # Anyone can quote the marker; only a bot's comment can be ours.
        author = comment["user"] or {}
        if author.get("type") == "Bot":
            comment_id: int = comment["id"]
            return comment_id
    return None
