"""Compares measurements with their limits, and with those of the base commit, pair by pair."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Literal, NamedTuple

from msgspec.structs import replace

from pipelines.config.model import Metric
from pipelines.errors import RunFailure
from pipelines.results.result import Measurement
from pipelines.runner.checks.metrics.statistics import decide

Measurements = Mapping[str, Measurement]
"""The measurements of one run of a command, by name."""

# max-regression is stored in hundredths of a percent.
_UNITS_IN_ONE_PERCENT = 100
_UNITS_IN_WHOLE = 10_000
_FIX_FOR_NOISE = "Measure for longer or on a quieter machine, or raise timeout or max-regression."


class _Pair(NamedTuple):
    """One measurement of both commits, taken right after each other."""

    base: float
    new: float


class Comparison:
    """Collects pairs of runs of both commits, and says when they are enough to judge."""

    def __init__(self, metrics: Mapping[str, Metric], shared: Measurements) -> None:
        """`shared` are the measurements of the job's first run that the base commit has too."""
        self.metrics = {first.metric: metrics[first.metric] for first in shared.values()}
        self.names = set(shared)
        self._first = shared
        self._pairs: dict[str, list[_Pair]] = {name: [] for name in shared}
        self._decisions: dict[str, str] = {}
        # The others are only reported.
        self._guarded = [name for name in shared if self._allowed_share(name)]

    def add(self, base: Measurements, new: Measurements) -> None:
        for name, pairs in self._pairs.items():
            pairs.append(_Pair(base[name].value, new[name].value))

    def decide(self) -> bool:
        """Test the pairs so far. Return True once one has regressed, or all are known not to."""
        for name in self._guarded:
            if name in self._decisions:
                continue
            decision = decide(self._excesses(name), len(self._guarded))
            if decision:
                self._decisions[name] = decision
        return self._has_regression or len(self._decisions) == len(self._guarded)

    def result_for(self, first: Measurement) -> Measurement:
        """Replace a measurement of the first run by the medians of its pairs, if it has any."""
        if first.name not in self._pairs:
            return first
        base_values = tuple(pair.base for pair in self._pairs[first.name])
        new_values = tuple(pair.new for pair in self._pairs[first.name])
        return replace(
            first,
            value=median(new_values),
            base=median(base_values),
            values=new_values,
            base_values=base_values,
            fault=self._fault(first.name),
        )

    @property
    def _has_regression(self) -> bool:
        return "worse" in self._decisions.values()

    def _fault(self, name: str) -> Literal["regression", "noise"] | None:
        if name in self._decisions:
            return "regression" if self._decisions[name] == "worse" else None
        # Another's regression ends the pairs early, and then an open question is no sign of noise.
        if name in self._guarded and not self._has_regression:
            return "noise"
        return None

    def _allowed_share(self, name: str) -> float:
        metric = self.metrics[self._first[name].metric]
        return (metric.max_regression or 0) / _UNITS_IN_WHOLE

    def _excesses(self, name: str) -> list[float]:
        """For each pair, say by how much the new value is worse than max-regression allows."""
        higher_is_better = self._first[name].better == "higher"
        excesses: list[float] = []
        for base, new in self._pairs[name]:
            if base == new == 0:
                excesses.append(-1)  # Both are zero, so the pair is within the limit.
                continue
            worsening = base - new if higher_is_better else new - base
            excesses.append(worsening - self._allowed_share(name) * abs(base))
        return excesses


def with_limit_checked(measurement: Measurement, metric: Metric) -> Measurement:
    """Mark a measurement that is outside its metric's min or max."""
    if metric.objection(measurement.value):
        return replace(measurement, fault="limit")
    return measurement


def require_no_fault(measurements: Sequence[Measurement], metrics: Mapping[str, Metric]) -> None:
    """Fail for the first measurement that has a fault. Mere noise is told last."""
    faulty = [measurement for measurement in measurements if measurement.fault]
    if not faulty:
        return
    worst = min(faulty, key=lambda measurement: measurement.fault == "noise")
    fix = _FIX_FOR_NOISE if worst.fault == "noise" else ""
    raise RunFailure(_describe_fault(worst, metrics[worst.metric]), fix, category="test")


def _describe_fault(measurement: Measurement, metric: Metric) -> str:
    name = measurement.name
    value = measurement.shown(measurement.value)
    if measurement.fault == "limit":
        return f"{name} is {value}, {metric.objection(measurement.value)}"
    pairs = list(zip(measurement.base_values, measurement.values, strict=True))
    limit = f"the limit is {(metric.max_regression or 0) / _UNITS_IN_ONE_PERCENT:g}%"
    if measurement.fault == "noise":
        return f"{name} is too noisy to judge ({measurement.change} in {len(pairs)} pairs; {limit})"
    if measurement.better == "higher":
        verb = "fell"
        worse = sum(new < base for base, new in pairs)
    else:
        verb = "rose"
        worse = sum(new > base for base, new in pairs)
    details = f"{measurement.change}, in {worse} of {len(pairs)} pairs; {limit}"
    return f"{name} {verb} from {measurement.base:.4g} to {value} ({details})"
