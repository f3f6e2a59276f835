"""A report as text: a table of cells and jobs, then each failure once."""

from collections.abc import Iterator

from pipelines.errors import ExitStatus
from pipelines.report import wording
from pipelines.report.commands import Commands
from pipelines.report.metrics import HEADER, metric_rows
from pipelines.report.remarks import remarks
from pipelines.report.style import BOLD, RED, STATUS_COLOURS, Style, status_word
from pipelines.report.untested import untested_lines
from pipelines.results.report import Report
from pipelines.results.result import Cause, Result
from pipelines.results.untested import Untested
from pipelines.support.text import count, duration, printable

_MOST_LISTED = 10
_LABEL_WIDTH = 5
# The starts of lines that follow a CMake error, and are not part of its message.
_AFTER_CMAKE_MESSAGE = ("--", "Call Stack", "#")


def render_text(report: Report, commands: Commands, style: Style, *, in_full: bool = False) -> str:
    """Write a report. Unless it is wanted `in_full`, findings that fail no run are only counted."""
    blocks = []
    grid = wording.grid(report.results)
    if grid.rows:
        blocks.append(_grid_lines(grid, style))
    for failure in wording.failures(report, commands):
        blocks.append(list(_failure_lines(failure, style)))
    metrics = metric_rows(report.results)
    if metrics:
        blocks.append(style.table(HEADER, metrics))
    findings = wording.findings(report, _MOST_LISTED)
    if findings.texts:
        if in_full or _has_findings_in_failed_run(report):
            blocks.append([style.bold(findings.heading), *findings.lines()])
        else:
            blocks.append([f"{count(len(report.findings), 'finding')}, which `report` lists"])
    untested = render_untested(report.untested or Untested(), style, _MOST_LISTED)
    if untested:
        blocks.append([untested])
    if report.coverage:
        header, rows = wording.coverage_table(report.coverage)
        blocks.append(style.table(header, rows) + wording.changed_lines(report.coverage))
    blocks.append([*remarks(report), style.bold(wording.headline(report))])
    return "\n\n".join("\n".join(block) for block in blocks)


def render_untested(untested: Untested, style: Style, most: int | None = None) -> str:
    """Write what no cell reached, with at most `most` entries of each kind. It may be empty."""
    sections = []
    for heading, lines in untested_lines(untested, most).items():
        sections.append("\n  ".join([style.bold(heading), *lines]))
    return "\n\n".join(sections)


def render_cause(cause: Cause | None, style: Style) -> str:
    """Write the output of `triage`: the line that explains a failure, in context, and a hint."""
    if cause is None:
        return "No line of this log tells of a failure."
    category = style.colour(cause.category, f"{BOLD};{RED}")
    lines = [f"{category}, at line {cause.line_number}"]
    for line in cause.context:
        if line.strip() == cause.line:
            lines.append(f"> {style.bold(line)}")
        else:
            lines.append(f"  {style.dim(line)}")
    if cause.hint:
        lines.append(f"hint: {cause.hint}")
    return "\n".join(lines)


def _has_findings_in_failed_run(report: Report) -> bool:
    return any(result.findings and result.exit_status != ExitStatus.OK for result in report.results)


def _grid_lines(grid: wording.ResultGrid, style: Style) -> list[str]:
    rows = []
    for cell, results in grid.rows.items():
        entries = [_grid_entry(grid, results.get(column), style) for column in grid.columns]
        rows.append([cell, *entries])
    return style.table(["cell", *grid.columns], rows)


def _grid_entry(grid: wording.ResultGrid, result: Result | None, style: Style) -> str:
    """Summarise a run for the table, as in "passed 12/12 tests 3.4s"."""
    if result is None:
        return ""
    if result.id in grid.tallies:
        return style.colour(grid.tallies[result.id], STATUS_COLOURS[result.status])
    text = style.colour(status_word(result), STATUS_COLOURS[result.status])
    tests = result.tests
    if tests:
        text += f" {tests.passed}/{tests.passed + tests.failed + tests.skipped} tests"
    if result.cached:
        text += f" {style.dim('cached')}"
    elif result.seconds:
        text += f" {style.dim(duration(result.seconds))}"
    return text


def _failure_lines(failure: wording.Failure, style: Style) -> Iterator[str]:
    colour = f"{BOLD};{STATUS_COLOURS[failure.group.first.status]}"
    yield f"{style.colour(failure.word, colour)} {failure.heading}"
    for line in (failure.line, *_cmake_message(failure), *failure.stacks):
        yield f"  {line}"
    for label, text in failure.details.items():
        for number, line in enumerate(text.splitlines()):
            margin = label if number == 0 else ""
            yield f"  {style.dim(margin.ljust(_LABEL_WIDTH))}  {printable(line)}"


def _cmake_message(failure: wording.Failure) -> list[str]:
    """Return the lines below a CMake error, whose first line names only the place.

    Any other failure gives an empty list.
    """
    stripped = [line.strip() for line in failure.excerpt]
    if not failure.line.startswith("CMake Error") or failure.line not in stripped:
        return []
    message = []
    for line in failure.excerpt[stripped.index(failure.line) + 1 :]:
        if line.startswith(_AFTER_CMAKE_MESSAGE):
            break
        if line:
            message.append(line)
    return message
