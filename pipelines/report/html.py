"""A report as one page that needs no script and no other file."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import jinja2

from pipelines.matrix.plan import RunId, describe
from pipelines.report import wording
from pipelines.report.commands import Commands
from pipelines.report.metrics import charts
from pipelines.report.remarks import remarks
from pipelines.report.style import status_word
from pipelines.report.untested import untested_lines
from pipelines.results.report import Report
from pipelines.results.result import Case, Result
from pipelines.results.untested import Untested
from pipelines.support.text import duration

_MOST_NAMED_CELLS = 60
"""With more cells than this, the matrix is drawn as tiles."""
_MOST_TEST_COLUMNS = 60
_MOST_LISTED = 300
_WORST_FIRST = ("failed", "flaky", "skipped", "passed")
_OVERLAP_SECONDS = 0.01
"""Runs that overlap by no more than this may share a lane of the timeline."""


class _Bar(NamedTuple):
    """A step of a run on the timeline. `left` and `width` are in percent of the whole."""

    result: Result
    step: str
    left: float
    width: float


class _Timeline(NamedTuple):
    """When each run took place, in lanes whose runs do not overlap."""

    lanes: list[list[_Bar]]
    seconds: float


class _TestTable(NamedTuple):
    """The tests of one job: a column for each run, and a row for each test."""

    runs: list[Result]
    rows: dict[str, list[Case | None]]
    total: int
    """The number of tests, counting those for which `rows` has no room."""


def render_html(report: Report, commands: Commands) -> str:
    """Render page.html.j2 for a report."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "word": _outcome_word,
        "title": lambda result: describe(result.id),
        "duration": duration,
    }
    failures = wording.failures(report, commands)
    grid = wording.grid(report.results)
    timeline = _timeline(report.results)
    coverage = report.coverage
    return environment.get_template("page.html.j2").render(
        report=report,
        passed=report.verdict.passed,
        headline=wording.headline(report),
        remarks=remarks(report),
        failures=failures,
        failure_of=_failure_numbers(failures),
        columns=grid.columns,
        rows=grid.rows,
        tallies=grid.tallies,
        compact=len(grid.rows) > _MOST_NAMED_CELLS,
        tests=_test_tables(report.results),
        findings=wording.findings(report, _MOST_LISTED),
        untested=untested_lines(report.untested or Untested(), _MOST_LISTED),
        charts=list(charts(report.results)),
        lanes=timeline.lanes,
        span=timeline.seconds,
        coverage=wording.coverage_table(coverage) if coverage else None,
        changed=wording.changed_lines(coverage) if coverage else [],
    )


def _failure_numbers(failures: Sequence[wording.Failure]) -> dict[RunId, int]:
    """Map each failed run to the number of the failure that it links to, counting from 1."""
    numbers = {}
    for number, failure in enumerate(failures, 1):
        for result in failure.group.results:
            numbers[result.id] = number
    return numbers


def _test_tables(results: Sequence[Result]) -> dict[str, _TestTable]:
    """Make a table for each job that has test cases."""
    runs_by_job: dict[str, list[Result]] = {}
    for result in results:
        if result.cases:
            runs_by_job.setdefault(result.job, []).append(result)
    return {job: _test_table(runs[:_MOST_TEST_COLUMNS]) for job, runs in runs_by_job.items()}


def _test_table(runs: list[Result]) -> _TestTable:
    """Tabulate the test cases of one job's runs, with the worst outcomes first."""
    rows: dict[str, list[Case | None]] = {}
    for column, run in enumerate(runs):
        for case in run.cases:
            if case.name not in rows:
                rows[case.name] = [None] * len(runs)
            rows[case.name][column] = case

    def worst_first(name: str) -> tuple[int, str]:
        ranks = [_WORST_FIRST.index(_outcome_word(case)) for case in rows[name] if case]
        return min(ranks), name

    listed = sorted(rows, key=worst_first)[:_MOST_LISTED]
    return _TestTable(runs, {name: rows[name] for name in listed}, len(rows))


def _outcome_word(outcome: Result | Case) -> str:
    """Return the word for how a run or a test ended, which is also its CSS class."""
    if isinstance(outcome, Case):
        return "flaky" if outcome.flaky else outcome.status
    return status_word(outcome).lower()


def _timeline(results: Sequence[Result]) -> _Timeline:
    """Lay out the runs that took time, and were not cached, on a timeline."""
    runs = [result for result in results if result.seconds and not result.cached]
    if not runs:
        return _Timeline([], 0)
    runs.sort(key=lambda run: run.started)
    start = runs[0].started
    seconds = max(run.started + run.seconds for run in runs) - start
    lanes = []
    for lane in _pack_into_lanes(runs):
        bars: list[_Bar] = []
        for run in lane:
            bars += _bars(run, start, seconds)
        lanes.append(bars)
    return _Timeline(lanes, seconds)


def _pack_into_lanes(runs: Sequence[Result]) -> list[list[Result]]:
    """Put each run in the first lane that is free. `runs` must be sorted by their start."""
    lanes: list[list[Result]] = []
    for run in runs:
        for lane in lanes:
            free_from = lane[-1].started + lane[-1].seconds
            if free_from <= run.started + _OVERLAP_SECONDS:
                lane.append(run)
                break
        else:
            lanes.append([run])
    return lanes


def _bars(run: Result, timeline_start: float, timeline_seconds: float) -> Iterator[_Bar]:
    """Yield a bar for each step of a run, or one bar for a run that has no steps."""
    steps = list(run.steps) or [run.job]
    # The first step's bar also covers the time that the run took to set up.
    later_starts = list(run.steps.values())[1:]
    boundaries = [0, *later_starts, run.seconds]
    for step, (began, ended) in zip(steps, pairwise(boundaries), strict=True):
        left = (run.started - timeline_start + began) * 100 / timeline_seconds
        width = (ended - began) * 100 / timeline_seconds
        yield _Bar(run, step, left, width)
