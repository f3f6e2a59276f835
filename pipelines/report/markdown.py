"""A report as Markdown. Text from logs or from a fork is untrusted, so it is always in code."""

import math
import re
from collections.abc import Iterable, Iterator

from pipelines.report import wording
from pipelines.report.commands import Commands
from pipelines.report.metrics import HEADER, metric_rows
from pipelines.report.remarks import remarks
from pipelines.report.style import status_word
from pipelines.report.untested import untested_lines
from pipelines.results.coverage import Coverage
from pipelines.results.report import Report
from pipelines.results.untested import Untested
from pipelines.support.text import printable

_MOST_LISTED = 30
_SHORT_COMMIT_LENGTH = 12
_CUT_NOTICE = "The rest is too long to show here; the report artifact has it all."
_SEPARATOR = "\n\n"


def render_markdown(
    report: Report, commands: Commands, *, logs: str | None = None, most_bytes: int | None = None
) -> str:
    """Write a report as Markdown, with a link to the URL `logs` if that is given.

    The most important blocks come first, and whole blocks are left out to keep to `most_bytes`.
    """
    room = (most_bytes or math.inf) - len(f"{_SEPARATOR}{_CUT_NOTICE}\n")
    kept = []
    was_cut = False
    for block in _blocks(report, commands, logs):
        needed = len(block.encode(errors="replace")) + len(_SEPARATOR)
        if needed <= room:
            kept.append(block)
            room -= needed
        else:
            was_cut = True
    if was_cut:
        kept.append(_CUT_NOTICE)
    return _SEPARATOR.join(kept) + "\n"


def code(text: str) -> str:
    """Put text in a code span that nothing in the text can close."""
    text = printable(text).replace("\u2028", " ") or " "
    ticks = _backticks_around(text, at_least=1)
    if "`" in text:
        return f"{ticks} {text} {ticks}"
    return f"{ticks}{text}{ticks}"


def fenced(lines: Iterable[str]) -> str:
    """Put lines in a code block that nothing in the lines can close."""
    text = "\n".join(map(printable, lines))
    fence = _backticks_around(text, at_least=3)
    return f"{fence}text\n{text}\n{fence}"


def _backticks_around(text: str, at_least: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)


def _blocks(report: Report, commands: Commands, logs: str | None) -> Iterator[str]:
    """Yield the blocks of a report, most important first. Any of them can be left out."""
    yield _title(report, logs)
    remark_lines = remarks(report)
    if remark_lines:
        yield fenced(remark_lines)
    for failure in wording.failures(report, commands):
        yield _failure_block(failure, show_log_path=not logs)
    metrics = metric_rows(report.results)
    if metrics:
        yield _metrics_block(metrics)
    findings = wording.findings(report, _MOST_LISTED)
    if findings.texts:
        yield f"### {findings.heading}\n\n{fenced(findings.lines())}"
    if report.coverage:
        yield from _coverage_blocks(report.coverage)
    for title, lines in untested_lines(report.untested or Untested(), _MOST_LISTED).items():
        yield _collapsed(title, fenced(lines))
    grid = wording.grid(report.results)
    if grid.rows:
        yield _collapsed("All runs", _grid_table(grid))


def _title(report: Report, logs: str | None) -> str:
    heading = "Passed" if report.verdict.passed else "Failed"
    if report.commit:
        heading += f" at {code(report.commit[:_SHORT_COMMIT_LENGTH])}"
    link = f" [Logs]({logs})" if logs else ""
    return f"## {heading}\n\n{wording.headline(report)}.{link}"


def _failure_block(failure: wording.Failure, *, show_log_path: bool) -> str:
    excerpt = failure.excerpt or [failure.line]
    heading = f"### {failure.word} {code(failure.heading)}"
    lines = [heading, "", fenced(excerpt + failure.stacks), ""]
    for label, text in failure.details.items():
        if label != "log" or show_log_path:
            lines.append(f"- {label}: {code(text)}")
    return "\n".join(lines)


def _metrics_block(metrics: list[list[str]]) -> str:
    rows = []
    for row in metrics:
        rows.append([code(text) if text else "" for text in row])
    return "### Metrics\n\n" + _table(HEADER, rows)


def _coverage_blocks(coverage: Coverage) -> Iterator[str]:
    table = wording.coverage_table(coverage)
    rows = [[code(name), *numbers] for name, *numbers in table.rows]
    yield "### Coverage\n\n" + _table(table.header, rows)
    changed = wording.changed_lines(coverage)
    if changed:
        yield fenced(changed)


def _grid_table(grid: wording.ResultGrid) -> str:
    rows = []
    for cell, results in grid.rows.items():
        statuses = {}
        for column, result in results.items():
            statuses[column] = grid.tallies.get(result.id) or status_word(result)
        rows.append([code(cell), *(statuses.get(column, "") for column in grid.columns)])
    return _table(["cell", *map(code, grid.columns)], rows)


def _collapsed(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] * len(header)
    lines = []
    for row in (header, rule, *rows):
        # A table is split at bars before code is looked for, and a backslash can undo the escape.
        entries = [entry.replace("|", "¦") for entry in row]
        lines.append(f"| {' | '.join(entries)} |")
    return "\n".join(lines)
