"""Holds a job's figures against their limits, and against the base commit's in alternation."""

import time
from collections.abc import Callable, Iterator, Mapping
from statistics import median
from typing import Literal

from msgspec.structs import replace

from pipelines.config.model import Metric
from pipelines.errors import RunFailure
from pipelines.results.result import Measurement
from pipelines.runner.checks.metrics.reading import Output
from pipelines.runner.checks.metrics.statistics import LOOKS, decide
from pipelines.runner.jobs.base import Job
from pipelines.support.stop import TimedOut

Measure = Callable[[], Output]
"""Runs the job's command once more."""


def judge_metrics(
    job: Job, first: Output, new: Measure, base: Measure | None, began: float
) -> None:
    """The job's own run, which gave `first`, only warms up where there is a base."""
    metrics = job.spec.job.metrics
    figures = first.figures(metrics)
    job.figures = list(figures.values())
    if base and (compared := _in_base(job, base, figures)):
        pairs = _Pairs({each.metric: metrics[each.metric] for each in compared.values()}, compared)
        pairs.take(new, base, job, began + job.spec.timeout)
        job.figures = [pairs.figure(each) for each in job.figures]
    job.figures = [_with_limits(each, metrics[each.metric]) for each in job.figures]
    job.log.note("\n".join(f"# {each}" for each in job.figures))
    failed = sorted((each for each in job.figures if each.fault), key=lambda e: e.fault == "noise")
    if failed:
        cause = _in_words(failed[0], metrics[failed[0].metric])
        fix = _FOR_NOISE if failed[0].fault == "noise" else ""
        raise RunFailure(cause, fix, category="test")


_FOR_NOISE = "Measure for longer or on a quieter machine, or raise timeout or max-regression."


def _in_base(job: Job, base: Measure, figures: Mapping[str, Measurement]) -> dict[str, Measurement]:
    """Run the base once, and list the figures that it has too."""
    found: dict[str, Measurement] = {}
    try:
        output = base()
    except TimedOut:
        raise
    except RunFailure as failure:
        job.notes.append(f"the base commit fails, so only min and max apply: {failure.cause}")
        return {}
    for name, metric in job.spec.job.metrics.items():
        try:
            had = output.figures({name: metric})
        except RunFailure:
            had = {}
        found |= {each: figures[each] for each in had if each in figures}
        new = (each.name for each in figures.values() if each.metric == name)
        job.leave_out("the base commit lacks them", *(each for each in new if each not in had))
        job.leave_out("only the base commit has them", *(had.keys() - figures.keys()))
    return found


class _Pairs:
    """The figures of both commits, taken in turns."""

    def __init__(self, metrics: Mapping[str, Metric], first: Mapping[str, Measurement]) -> None:
        self._metrics = metrics
        self._first = first
        self._values: dict[str, list[tuple[float, float]]] = {}
        self._decided: dict[str, str] = {}

    def take(self, new: Measure, base: Measure, job: Job, deadline: float) -> None:
        for number in range(1, LOOKS[-1] + 1):
            job.log.activity.step = f"pair {number}"
            started = time.monotonic()
            # Each goes first in half of the pairs, so a drift favours neither.
            order = (new, base) if number % 2 else (base, new)
            taken = {side: self._figures(side, is_base=side is base) for side in order}
            for name in self._first:
                pair = taken[base][name].value, taken[new][name].value
                self._values.setdefault(name, []).append(pair)
            is_late = time.monotonic() + 2 * (time.monotonic() - started) > deadline
            if (number in LOOKS or is_late) and (self._look() or is_late):
                return

    def _figures(self, side: Measure, *, is_base: bool) -> dict[str, Measurement]:
        try:
            figures = side().figures(self._metrics)
            if gone := self._first.keys() - figures.keys():
                raise RunFailure(f'a repeat lacks the figure "{min(gone)}"', category="test")
            return figures
        except RunFailure as failure:
            if is_base:
                failure.cause = f"the base commit passed at first, but not again: {failure.cause}"
            raise

    def figure(self, first: Measurement) -> Measurement:
        if first.name not in self._values:
            return first
        before, now = zip(*self._values[first.name], strict=True)
        return replace(
            first,
            value=median(now),
            base=median(before),
            values=now,
            base_values=before,
            fault=self._fault(first.name),
        )

    def _fault(self, name: str) -> Literal["regression", "noise"] | None:
        if name in self._decided:
            return "regression" if self._decided[name] == "worse" else None
        was_cut_short = "worse" in self._decided.values()
        return "noise" if name in self._guarded() and not was_cut_short else None

    def _guarded(self) -> list[str]:
        return [n for n in self._values if self._metrics[self._first[n].metric].max_regression]

    def _look(self) -> bool:
        """Say whether the pairs so far are enough."""
        guarded = self._guarded()
        for name in (name for name in guarded if name not in self._decided):
            if decided := decide(list(self._excesses(name)), len(guarded)):
                self._decided[name] = decided
        return "worse" in self._decided.values() or len(self._decided) == len(guarded)

    def _excesses(self, name: str) -> Iterator[float]:
        figure = self._first[name]
        share = (self._metrics[figure.metric].max_regression or 0) / 10_000
        for before, now in self._values[name]:
            worsening = before - now if figure.better == "higher" else now - before
            yield worsening - share * abs(before) if before or now else -1


def _with_limits(figure: Measurement, metric: Metric) -> Measurement:
    return replace(figure, fault="limit") if metric.objection(figure.value) else figure


def _in_words(figure: Measurement, metric: Metric) -> str:
    if figure.fault == "limit":
        return f"{figure.name} is {figure.shown(figure.value)}, {metric.objection(figure.value)}"
    assert figure.base is not None
    pairs = list(zip(figure.base_values, figure.values, strict=True))
    worse = sum(now < old if figure.better == "higher" else now > old for old, now in pairs)
    limit = f"the limit is {(metric.max_regression or 0) / 100:g}%"
    if figure.fault == "noise":
        return (
            f"{figure.name} is too noisy to judge ({figure.change} in {len(pairs)} pairs; {limit})"
        )
    verb = "fell" if figure.better == "higher" else "rose"
    how = f"{figure.change}, in {worse} of {len(pairs)} pairs; {limit}"
    return f"{figure.name} {verb} from {figure.base:.4g} to {figure.shown(figure.value)} ({how})"
