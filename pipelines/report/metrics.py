"""The measurements of a report's metrics, as a table and as charts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipelines.matrix.plan import describe
from pipelines.results.result import Measurement, Result
from pipelines.support.text import printable, size

HEADER = ["run", "metric", "base", "new", "change"]

_MOST_ROWS = 60
_MOST_CHARTS = 60
_FAULT_TEXT = {"regression": "a regression", "noise": "too noisy", "limit": "past its limit"}


class Spread(NamedTuple):
    """The lowest, median and highest of one commit's values, in percent of a chart's height."""

    low: float
    middle: float
    high: float


class ChartColumn(NamedTuple):
    """The measurements of one cell, or of one size, at the base commit and the new commit."""

    label: str
    figure: Measurement
    base: Spread | None
    new: Spread


class Chart(NamedTuple):
    """One measurement across cells, or across sizes in one cell."""

    title: str
    top: str
    """The value at the top of the chart, with its unit."""
    columns: list[ChartColumn]


class _RunFigure(NamedTuple):
    """A measurement, with the run that made it."""

    result: Result
    figure: Measurement


def _run_figures(results: Sequence[Result]) -> Iterator[_RunFigure]:
    for result in results:
        for figure in result.metrics:
            yield _RunFigure(result, figure)


def metric_rows(results: Sequence[Result]) -> list[list[str]]:
    """Return a row under HEADER for each measurement. If too many, those that fail come first."""
    measurements = list(_run_figures(results))
    if len(measurements) > _MOST_ROWS:
        measurements.sort(key=lambda measurement: not measurement.figure.fault)
    rows = [_row(result, figure) for result, figure in measurements[:_MOST_ROWS]]
    more = len(measurements) - len(rows)
    if more:
        rows.append([f"and {more} more", "", "", "", ""])
    return rows


def _row(result: Result, figure: Measurement) -> list[str]:
    change = []
    if figure.change:
        change.append(figure.change)
    elif figure.has_max_regression and figure.base is None:
        change.append("not compared")
    if figure.fault:
        change.append(_FAULT_TEXT[figure.fault])
    return [
        describe(result.id),
        printable(figure.name),
        figure.shown(figure.base),
        figure.shown(figure.value),
        ", ".join(change),
    ]


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    """Yield a chart for each measurement: by size if it has sizes, and else by variant or cell."""
    by_title: dict[str, list[tuple[str, Measurement]]] = {}
    for result, figure in _run_figures(results):
        if figure.size:
            name_without_size = figure.name.rpartition("/")[0]
            title = f"{name_without_size} of {describe(result.id)}"
            label = size(figure.size).replace(".0 ", " ").removesuffix(" B")
        elif result.sweep:
            title = f"{figure.name} of {describe((result.job, result.cell, result.listed_as))}"
            label = " ".join(result.sweep.values())
        else:
            title = f"{figure.name} of {describe((result.job, None, result.variant))}"
            label = result.cell or ""
        by_title.setdefault(title, []).append((label, figure))
    for title in list(by_title)[:_MOST_CHARTS]:
        yield _chart(title, by_title[title])


def _chart(title: str, labelled_figures: list[tuple[str, Measurement]]) -> Chart:
    """Make a chart with a column for each measurement, scaled to the largest value."""
    values = []
    for _, figure in labelled_figures:
        values += [figure.value, *figure.values, *figure.base_values]
    top = max(abs(value) for value in values) or 1
    columns = []
    for label, figure in labelled_figures:
        base = None
        if figure.base is not None:
            base = _spread(figure.base, figure.base_values, top)
        columns.append(ChartColumn(label, figure, base, _spread(figure.value, figure.values, top)))
    return Chart(title, columns[0].figure.shown(top), columns)


def _spread(median: float, values: Sequence[float], top: float) -> Spread:
    """Scale one commit's values to a chart that goes from 0 to `top`."""

    def percent(value: float) -> float:
        return 100 * max(value, 0) / top

    return Spread(
        low=percent(min(values, default=median)),
        middle=percent(median),
        high=percent(max(values, default=median)),
    )
