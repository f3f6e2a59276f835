"""Measures a job's metrics, and compares them with the base commit's by running both in turns."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from pipelines.config.model import Metric
from pipelines.errors import RunFailure
from pipelines.runner.checks.evidence import Evidence, Finds, left_out, note
from pipelines.runner.checks.metrics.comparison import (
    Comparison,
    Measurements,
    require_no_fault,
    with_limit_checked,
)
from pipelines.runner.checks.metrics.reading import Output, print_json_files
from pipelines.runner.checks.metrics.statistics import LOOKS
from pipelines.runner.context import RunContext
from pipelines.runner.repeats.stacks import run_with_stacks_of_hang
from pipelines.runner.sites.base import Command, Outcome, Site
from pipelines.support.log import Expectations
from pipelines.support.stop import Stop

_LOGGED_BYTES_OF_FAILURE = 4000


@dataclass(frozen=True, kw_only=True)
class MetricsRun:
    """Judges the metrics of a job whose command has passed once."""

    context: RunContext
    site: Site
    command: Command
    deadline: float
    """On the clock of `time.monotonic`. No more pairs are begun than can end by then."""
    stop: Stop

    def judge(
        self, first: Outcome, base_site: AbstractContextManager[Site] | None
    ) -> Iterator[Evidence]:
        """Judge the `first` run alone, or if there is a base, take that run for a warm-up."""
        by_name = self._readable_output(self.site, first).measurements(self._metrics)
        measurements = list(by_name.values())
        yield Evidence(measurements=measurements)
        if base_site:
            with base_site as base:
                shared = yield from self._shared_with_base(base, by_name)
                comparison = Comparison(self._metrics, shared)
                if shared:
                    yield from self._take_pairs(base, comparison)
            measurements = [comparison.result_for(first) for first in measurements]
        measurements = [
            with_limit_checked(measurement, self._metrics[measurement.metric])
            for measurement in measurements
        ]
        yield Evidence(measurements=measurements)
        self.context.log.note("\n".join(f"# {measurement}" for measurement in measurements))
        require_no_fault(measurements, self._metrics)

    @property
    def _metrics(self) -> Mapping[str, Metric]:
        return self.context.spec.job.metrics

    def _shared_with_base(self, base: Site, new: Measurements) -> Finds[Measurements]:
        """Run the base commit once, and return those of the `new` measurements that it has too."""
        try:
            output = self._output_of(base, base.run(self._repeated_command, self.stop))
        except RunFailure as failure:
            yield note(f"the base commit fails, so only min and max apply: {failure.cause}")
            return {}
        in_base: set[str] = set()
        for name, metric in self._metrics.items():
            try:
                in_base.update(output.measurements({name: metric}))
            except RunFailure:
                continue  # the metric is new, and is listed below
        yield left_out("the base commit lacks them", new.keys() - in_base)
        yield left_out("only the base commit has them", in_base - new.keys())
        return {name: measurement for name, measurement in new.items() if name in in_base}

    def _take_pairs(self, base: Site, comparison: Comparison) -> Iterator[Evidence]:
        """Run both commits in turns, until the comparison is decided or the time is up."""
        for number in range(1, LOOKS[-1] + 1):
            self.context.log.activity.step = f"pair {number}"
            started = time.monotonic()
            # Each commit goes first in half of the pairs, so a drift favours neither.
            if number % 2:
                of_new = yield from self._measure(self.site, comparison)
                of_base = yield from self._measure_base(base, comparison)
            else:
                of_base = yield from self._measure_base(base, comparison)
                of_new = yield from self._measure(self.site, comparison)
            comparison.add(of_base, of_new)

            now = time.monotonic()
            is_out_of_time = now + 2 * (now - started) > self.deadline
            # Each test of the pairs is a chance of a false alarm, so there are only a few.
            if number in LOOKS or is_out_of_time:
                is_decided = comparison.decide()
                if is_decided or is_out_of_time:
                    return

    def _measure(self, site: Site, comparison: Comparison) -> Finds[Measurements]:
        output = yield from self._repeat(site)
        measurements = output.measurements(comparison.metrics)
        missing = comparison.names - measurements.keys()
        if missing:
            raise RunFailure(f'a repeat lacks the measurement "{min(missing)}"', category="test")
        return measurements

    def _measure_base(self, base: Site, comparison: Comparison) -> Finds[Measurements]:
        try:
            return (yield from self._measure(base, comparison))
        except RunFailure as failure:
            failure.cause = f"the base commit passed at first, but not again: {failure.cause}"
            raise

    def _repeat(self, site: Site) -> Finds[Output]:
        """Run the command once more. Its output reaches the log only if it fails."""
        command = self._repeated_command
        outcome = yield from run_with_stacks_of_hang(self.context, site, command, self.stop)
        return self._output_of(site, outcome)

    @property
    def _repeated_command(self) -> Command:
        return dataclasses.replace(self.command, is_repeat=True, artifacts=(), coverage_file="")

    def _output_of(self, site: Site, outcome: Outcome) -> Output:
        """Return what a repeat has measured, or raise its failure."""
        if outcome.failure:
            self.context.log.note(outcome.output.tail(_LOGGED_BYTES_OF_FAILURE))
            raise outcome.failure
        outcome.output.read_with(Expectations(self.context.spec.job.expect)).require()
        return self._readable_output(site, outcome)

    def _readable_output(self, site: Site, outcome: Outcome) -> Output:
        """Gather the text in which metrics are looked for: the output, and benchmarks' files."""
        text = outcome.output.read_with(Output())
        if not all(metric.match for metric in self._metrics.values()):
            script = print_json_files(site.working_folder, site.start_stamp)
            site.hosts[0].run(script, text, self.stop)
        return text
