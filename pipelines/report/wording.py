"""The text of failures, findings and coverage, shared by the terminal, Markdown and HTML views."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.matrix.plan import RunId
from pipelines.project.project import shown
from pipelines.report.blame import FailureGroup, group_failures, group_of
from pipelines.report.commands import Commands
from pipelines.report.style import status_word
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.findings import MergedFinding
from pipelines.results.report import Report
from pipelines.results.result import Finding, Result, Stack
from pipelines.results.verdict import badness
from pipelines.support.text import comma_separated, count, duration, printable

NO_CELL = "(no cell)"

_MOST_TESTS_NAMED = 10
_MOST_STACKS = 6
_MOST_FRAMES = 12
_WIDEST_FUNCTION_COLUMN = 40
_LONGEST_FUNCTION_NAME = 200
_MOST_COVERAGE_CHANGES = 30
_MOST_UNCOVERED_FILES = 50
_MOST_LINE_RANGES = 20

_TALLY_ORDER = ("passed", "flaky", "failed", "allowed", "error", "skipped")

# The source folder in a compiler's message: its path in the container, or a leading "../src/".
_SOURCE_FOLDER = re.compile(rf"(?<![\w/.]){CONTAINER_ROOT}/src/|^\.\./src/")


class Failure(msgspec.Struct, frozen=True):
    """The text for one group of runs that failed in the same way."""

    group: FailureGroup
    word: str
    """How the runs ended, such as "FAILED"."""
    heading: str
    """Which runs failed, and what they have in common."""
    line: str
    """The line that explains the failure."""
    excerpt: list[str]
    """The lines of the log around `line`, if it comes from the log."""
    stacks: list[str]
    details: dict[str, str]
    """Further text by label, such as "hint" and "rerun"."""


class FindingText(msgspec.Struct, frozen=True):
    """One finding, with the text that compares it with the baseline and names its runs."""

    finding: Finding
    standing: str
    """Either "new" or "old", or empty without a baseline."""
    extent: str
    """Which runs have the finding, and what they have in common."""


class FindingsSection(NamedTuple):
    """The findings that a view lists, under a heading that counts all findings."""

    heading: str
    texts: list[FindingText]

    def lines(self) -> list[str]:
        """Write each finding as plain text: its message, its source line and its runs."""
        lines = []
        for text in self.texts:
            standing = f" ({text.standing})" if text.standing else ""
            lines.append(f"{text.finding}{standing}")
            if text.finding.source:
                lines.append(f"  | {text.finding.source}")
            lines.append(f"  {text.extent}")
        return [printable(line) for line in lines]


class ResultGrid(NamedTuple):
    """Results with a row for each cell, and a column for each job and variant. A sweep has one."""

    columns: list[str]
    rows: dict[str, dict[str, Result]]
    """Each cell's results by column. The worst result of a sweep stands for it."""
    tallies: dict[RunId, str]
    """For each result that stands for a sweep, how all ended, as in "3 passed, 1 FAILED"."""


class CoverageTable(NamedTuple):
    """Coverage as text. The first entry of each row is its name."""

    header: list[str]
    rows: list[list[str]]


def failures(report: Report, commands: Commands) -> list[Failure]:
    """Describe each distinct failure once, however many runs have it."""
    described = []
    for group in group_failures(report.results):
        for part in _split_new_from_old(report, group):
            described.append(_describe_failure(report, part, commands))
    return described


def _split_new_from_old(report: Report, group: FailureGroup) -> list[FailureGroup]:
    """Split a group into the tests that fail for the first time and those that failed before."""
    if not group.tests:
        return [group]
    tests_by_standing: dict[str, list[str]] = {}
    for test in group.tests:
        standing = report.compare_with_baseline(group.results, [test])
        tests_by_standing.setdefault(standing, []).append(test)
    return [msgspec.structs.replace(group, tests=tests) for tests in tests_by_standing.values()]


def _describe_failure(report: Report, group: FailureGroup, commands: Commands) -> Failure:
    """Write the text for a group, with its first run as the example."""
    first = group.first
    # The log's context and hint apply only if the line shown is the log's, and not a test's own.
    context: Sequence[str] = ()
    hint = first.fix
    if first.cause and first.cause.line == group.line and first.cause.context:
        context = first.cause.context
        hint = first.fix or first.cause.hint
    allowed_because = None
    if first.allowed and isinstance(first.allowance, str):
        allowed_because = first.allowance
    details = {
        "test": printable(comma_separated(group.tests, _MOST_TESTS_NAMED)),
        "cause": _cause_text(group),
        "hint": hint,
        "known": allowed_because,
        "log": shown(Path(first.log)) if first.log else None,
        "rerun": commands.rerun(first, group.tests),
        "shell": commands.shell(first),
    }
    return Failure(
        group=group,
        word="FAILED, as allowed," if first.allowed else status_word(first),
        heading=_failure_heading(report, group),
        line=source_relative(group.line),
        excerpt=[source_relative(line) for line in context],
        stacks=_stack_lines(first.stacks),
        details={label: text for label, text in details.items() if text},
    )


def _failure_heading(report: Report, group: FailureGroup) -> str:
    """Say which runs failed, whether that is new, and which axis values are to blame."""
    heading = group.extent
    if group.first.status == "failed":
        standing = report.compare_with_baseline(group.results, group.tests)
        if standing:
            heading += f" ({standing})"
    blame = group.blame
    if blame:
        heading += f": {blame}"
    return printable(heading)


def _cause_text(group: FailureGroup) -> str:
    """Give the category of a failure, and its reason unless that is the line already shown."""
    first = group.first
    parts = []
    if first.cause and first.cause.category:
        parts.append(first.cause.category)
    if first.reason and first.reason != group.line:
        parts.append(first.reason)
    return ": ".join(parts)


def _stack_lines(stacks: Sequence[Stack]) -> list[str]:
    """Write the first few stacks of a run, with a hint if none has a frame in the project."""
    if not stacks:
        return []
    lines: list[str] = []
    for stack in stacks[:_MOST_STACKS]:
        lines += _lines_of_one_stack(stack)
    if len(stacks) > _MOST_STACKS:
        lines.append(f"and {count(len(stacks) - _MOST_STACKS, 'more stack')}, in the run's result")
    if all(_first_project_frame(stack) is None for stack in stacks):
        lines.append("(with -g in cflags, a stack has your files and lines)")
    return [printable(line) for line in lines]


def _lines_of_one_stack(stack: Stack) -> Iterator[str]:
    if stack.signal:
        yield f"{stack.process} crashed with {stack.signal}"
    else:
        yield f"{stack.process} was still running"
    # Of the frames inside a library, only the call that the project made tells anything.
    first_project_frame = _first_project_frame(stack) or 0
    start = max(0, first_project_frame - 1)
    frames = stack.frames[start : start + _MOST_FRAMES]
    longest_name = max((len(frame.function) for frame in frames), default=0)
    width = min(longest_name, _WIDEST_FUNCTION_COLUMN)
    for frame in frames:
        function = frame.function[:_LONGEST_FUNCTION_NAME].ljust(width)
        place = f"{frame.file}:{frame.line}" if frame.file else ""
        yield f"  {function}  {place}".rstrip()


def _first_project_frame(stack: Stack) -> int | None:
    """Return the index of the innermost frame in the project's sources, or None."""
    for index, frame in enumerate(stack.frames):
        if frame.is_own:
            return index
    return None


def source_relative(line: str) -> str:
    """Rewrite a compiler's line with paths as the user knows them, from the source folder."""
    return printable(_SOURCE_FOLDER.sub("", line))


def findings(report: Report, most: int) -> FindingsSection:
    """Describe the first `most` findings: those of failed runs first, and then the new ones."""
    all_findings = sorted(report.findings, key=_is_only_in_passed_runs)
    heading = count(len(all_findings), "finding")
    new_count = sum(1 for merged in all_findings if merged.is_new)
    if new_count:
        heading += f", {new_count} of them new"
    if len(all_findings) > most:
        heading += f"; the first {most} follow"
    texts = [_describe_finding(report, merged) for merged in all_findings[:most]]
    return FindingsSection(heading, texts)


def _is_only_in_passed_runs(merged: MergedFinding) -> bool:
    return all(result.status == "passed" for result in merged.results)


def _describe_finding(report: Report, merged: MergedFinding) -> FindingText:
    """Say whether a finding is new, and which runs have it, of the first job that reported it."""
    job = merged.results[0].job
    affected = [result for result in merged.results if result.job == job]
    among = [result for result in report.results if result.job == job]
    # A run that failed with no findings at all may have stopped before it could find this one.
    looked = [result for result in among if result.status == "passed" or result.findings]
    unaffected = [result for result in looked if result not in affected]
    group = group_of(affected, among, unaffected)

    extent = group.extent
    names_an_axis = any(group.selectors)
    if names_an_axis and group.blame:
        extent += f": {group.blame}"
    standing = ""
    if merged.is_new is not None:
        standing = "new" if merged.is_new else "old"
    return FindingText(merged.finding, standing, printable(extent))


def grid(results: Sequence[Result]) -> ResultGrid:
    """Arrange results by cell and by job. Rows and columns are in the order of the results."""
    entries: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        variant = result.variant_without_sweep
        column = printable(f"{result.job}:{variant}" if variant else result.job)
        entries.setdefault((result.cell or NO_CELL, column), []).append(result)

    rows: dict[str, dict[str, Result]] = {}
    tallies = {}
    for (cell, column), of_entry in entries.items():
        worst = max(of_entry, key=badness)
        rows.setdefault(cell, {})[column] = worst
        if worst.sweep:
            statuses = Counter(map(status_word, of_entry))
            tallies[worst.id] = ", ".join(f"{times} {word}" for word, times in statuses.items())
    return ResultGrid(list(dict.fromkeys(column for _, column in entries)), rows, tallies)


def headline(report: Report) -> str:
    """Sum up a report in one line, such as "8 runs: 7 passed, 1 failed (3 cached; 42s)"."""
    results = report.results
    if not results:
        return "No results" if report.missing else "Nothing to run"
    statuses = Counter(status_word(result).lower() for result in results)
    tally = [f"{statuses[status]} {status}" for status in _TALLY_ORDER if statuses[status]]
    text = f"{count(len(results), 'run')}: {', '.join(tally)}"
    costs = _costs(results)
    if costs:
        text += f" ({'; '.join(costs)})"
    return text


def _costs(results: Sequence[Result]) -> list[str]:
    """Say how many results were cached, how often ccache hit, and how long the runs took."""
    costs = []
    cached = sum(result.cached for result in results)
    if cached:
        costs.append(f"{cached} cached")

    compile_counts = [result.compiles for result in results if result.compiles]
    hits = sum(counts.hits for counts in compile_counts)
    compiles = hits + sum(counts.misses for counts in compile_counts)
    if compiles:
        percent = 100 * hits // compiles
        costs.append(f"ccache hit {hits} of {count(compiles, 'compile')}, {percent}%")

    timed = [result for result in results if result.seconds and not result.cached]
    if timed:
        started = min(result.started for result in timed)
        ended = max(result.started + result.seconds for result in timed)
        costs.append(duration(ended - started))
    return costs


def coverage_table(coverage: Coverage) -> CoverageTable:
    """Tabulate total coverage. With a baseline, add the change and the files that changed."""
    now = coverage.total
    before = coverage.total_before
    if before is None:
        rows = [
            ["coverage", str(now)],
            ["lines", f"{now.lines:,}"],
            ["hits", f"{now.hits:,}"],
            ["misses", f"{now.misses:,}"],
        ]
        return CoverageTable(["", "now"], rows)
    rows = [
        _percentage_row("coverage", before, now),
        _count_row("lines", before.lines, now.lines),
        _count_row("hits", before.hits, now.hits),
        _count_row("misses", before.misses, now.misses),
    ]
    for change in coverage.file_changes()[:_MOST_COVERAGE_CHANGES]:
        rows.append(_percentage_row(printable(change.name), change.before, change.now))
    return CoverageTable(["", "baseline", "now", "change"], rows)


def _count_row(name: str, before: int, now: int) -> list[str]:
    return [name, f"{before:,}", f"{now:,}", f"{now - before:+,}"]


def _percentage_row(name: str, before: Totals | None, now: Totals | None) -> list[str]:
    """Compare two totals. None stands for a file that is new, or that is gone."""
    change = ""
    if before and now:
        change = f"{(now.hundredths - before.hundredths) / 100:+.2f}%"
    return [name, str(before or "new"), str(now or "gone"), change]


def changed_lines(coverage: Coverage) -> list[str]:
    """Say how many changed lines ran and which did not. Empty if no line that can run changed."""
    changed = coverage.changed
    if not changed or not changed.lines:
        return []
    lines = [f"Changed lines: {changed.hits:,} of {changed.lines:,} ran ({changed})"]
    for name, numbers in itertools.islice(coverage.uncovered.items(), _MOST_UNCOVERED_FILES):
        lines.append(f"Not covered: {printable(name)} {_line_ranges(numbers)}")
    return lines


def _line_ranges(numbers: Sequence[int]) -> str:
    """Write line numbers as ranges, such as "3-5, 9"."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and number == spans[-1][-1] + 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    ranges = []
    for span in spans:
        if len(span) == 1:
            ranges.append(str(span[0]))
        else:
            ranges.append(f"{span[0]}-{span[-1]}")
    return comma_separated(ranges, _MOST_LINE_RANGES)
