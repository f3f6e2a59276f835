"""A report on a workflow run's page: the step summary, and annotations on source lines."""

import os
import posixpath
import re

from pipelines.github.event import append_to
from pipelines.project.project import Project
from pipelines.report.commands import Commands
from pipelines.report.markdown import render_markdown
from pipelines.report.wording import Failure, failures, findings
from pipelines.results.report import Report
from pipelines.support.actions import annotate

_SUMMARY_BYTES = 1024 * 1024
_MOST_ANNOTATIONS = 10
_LONGEST_MESSAGE = 4000
_LONGEST_TITLE = 250
# Matches "src/net.c:42", and nvcc's "kernel.cu(42".
_FILE_AND_LINE = re.compile(r"([^\s:(]+)[:(](\d+)")


def show_on_github(project: Project, report: Report, commands: Commands) -> None:
    """Write the step summary, and annotate the gate's objections, the failures and the findings."""
    append_to("GITHUB_STEP_SUMMARY", render_markdown(report, commands, most_bytes=_SUMMARY_BYTES))
    for threshold in report.unjudged:
        annotate("warning", f"{threshold}.", title="A threshold was not judged")
    for objection in report.objections:
        annotate("error", f"{objection}.", title="The gate is red")

    for failure in failures(report, commands)[:_MOST_ANNOTATIONS]:
        level = "warning" if failure.group.first.allowed else "error"
        message = f"{failure.line}\n{failure.details['rerun']}"[:_LONGEST_MESSAGE]
        title = failure.heading[:_LONGEST_TITLE]
        annotate(level, message, title=title, **_location_properties(project, failure))

    for text in findings(report, _MOST_ANNOTATIONS).texts:
        finding = text.finding
        if finding.source and text.standing != "old":
            title = f"{finding.tool}: {finding.rule}"
            message = f"{finding.message}\n{text.extent}"
            annotate("warning", message, title=title, file=finding.file, line=str(finding.line))


def _location_properties(project: Project, failure: Failure) -> dict[str, str]:
    """Return an annotation's `file` and `line`, if the failure names a file of the repository.

    No other file can be annotated.
    """
    for file_name, line_number in _FILE_AND_LINE.findall(failure.line):
        for candidate in (posixpath.join(project.source_prefix, file_name), file_name):
            path = posixpath.normpath(candidate)
            is_outside = path.startswith(("/", ".."))
            if not is_outside and os.path.isfile(project.root / path):
                return {"file": path, "line": line_number}
    return {}
