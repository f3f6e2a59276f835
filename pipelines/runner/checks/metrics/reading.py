"""Reads the measurements of one run: from its output by a pattern, or from a benchmark's JSON."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pipelines.config.model import Metric
from pipelines.errors import RunFailure
from pipelines.results.result import Measurement
from pipelines.support.text import without_escapes

_MOST_BYTES = 64 << 20

# '{"context":' from Google Benchmark, or '{"version":' from nccl-tests
_JSON_START = re.compile(r'\{\s*"(?:context|version)"\s*:')
# "1,234,567.8"
_NUMBER_WITH_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
# "BM_copy/4096/threads:2". The size is the last plain number, and options may come after it.
_NAME_WITH_SIZE = re.compile(r"(?P<start>.+)/(?P<size>\d+)(?P<options>(?:/.*)?)")

# The first line of a program of nccl-tests: "# Collective test starting: all_reduce_perf"
_NCCL_PROGRAM = re.compile(r"^# Collective test starting: (\S+)", re.MULTILINE)

_NCCL_COLUMNS = {"busbw": "bus_bw", "algbw": "alg_bw", "time": "time", "cputime": "cpu_time"}
_NANOSECONDS_PER_UNIT = {"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9}

_Row = dict[str, Any]
"""One result in a benchmark's JSON."""


class _Reading(NamedTuple):
    """One number as the output has it, before it is checked and named."""

    value: object
    label: str = ""
    """What tells it from the metric's other numbers, such as the name of a benchmark."""
    size: int | None = None
    unit: str | None = None
    better: Literal["higher", "lower"] | None = None


def print_json_files(folder: str, stamp: str) -> str:
    """Write bash that prints, and removes, benchmarks' JSON files newer than the file `stamp`."""
    is_new_json = f"-name '*.json' -newermc {shlex.quote(stamp)}"
    is_of_a_benchmark = """-exec grep -qE '"(benchmarks|nccl_version)"' {} \\;"""
    print_and_remove = "-exec cat {} \\; -delete"
    return f"find {shlex.quote(folder)}/ {is_new_json} {is_of_a_benchmark} {print_and_remove}"


class Output:
    """A sink for all that a run prints, and then for its benchmarks' JSON files."""

    def __init__(self) -> None:
        self._data = bytearray()

    def __call__(self, data: bytes) -> None:
        if len(self._data) <= _MOST_BYTES:
            self._data += data

    def measurements(self, metrics: Mapping[str, Metric]) -> dict[str, Measurement]:
        """Return the measurements of these metrics, by their full names.

        Raise RunFailure for a metric that is absent, or no number.
        """
        if len(self._data) > _MOST_BYTES:
            raise _unreadable(f"a job with metrics may print {_MOST_BYTES >> 20} MiB")
        text = without_escapes(self._data.decode(errors="replace"))
        measurements: dict[str, Measurement] = {}
        for name, metric in metrics.items():
            for reading in _readings(str(name), metric, text):
                measurement = _measurement(str(name), metric, reading)
                earlier = measurements.get(measurement.name, measurement)
                measurements[measurement.name] = _worse(metric, earlier, measurement)
        return measurements


def _readings(name: str, metric: Metric, text: str) -> list[_Reading]:
    """Find a metric's numbers in a run's output, or raise RunFailure if there are none."""
    if metric.match:
        readings = list(_matched_readings(str(metric.match), text))
        why_absent = "no line matches it"
    else:
        readings = list(_json_readings(name, metric, text))
        why_absent = "no benchmark's JSON has it"
    if not readings:
        raise _unreadable(f'the metric "{name}" is absent: {why_absent}')
    return readings


def _matched_readings(pattern: str, text: str) -> Iterator[_Reading]:
    """Yield each match. Where several programs of nccl-tests ran, each has a label of its own."""
    starts = list(_NCCL_PROGRAM.finditer(text))
    has_several = len({start[1] for start in starts}) > 1
    for match in re.finditer(pattern, text, re.MULTILINE):
        programs = [start[1] for start in starts if start.start() < match.end()]
        yield _Reading(match[1], label=programs[-1] if has_several and programs else "")


def _measurement(name: str, metric: Metric, reading: _Reading) -> Measurement:
    """Check a reading, and complete it with the metric's settings."""
    full_name = "/".join(str(part) for part in (name, reading.label, reading.size) if part)
    value = _parse_number(str(reading.value))
    if not math.isfinite(value):
        raise _unreadable(f'the metric "{full_name}" is "{reading.value}", which is no number')
    better = metric.better or reading.better
    if metric.max_regression and not better:
        cause = f'it is not known whether a higher "{name}" is better'
        raise RunFailure(cause, "Set better to higher or lower.", category="test")
    unit = metric.unit or reading.unit
    if reading.unit in _NANOSECONDS_PER_UNIT and unit in _NANOSECONDS_PER_UNIT:
        value = value * _NANOSECONDS_PER_UNIT[reading.unit] / _NANOSECONDS_PER_UNIT[unit]
    return Measurement(
        name=full_name,
        metric=name,
        value=value,
        unit=str(unit) if unit else None,
        size=reading.size or None,
        better=better,
        has_max_regression=bool(metric.max_regression),
    )


def _parse_number(text: str) -> float:
    """Read a number that may have commas between its thousands. Return NaN if it is none."""
    if _NUMBER_WITH_COMMAS.fullmatch(text):
        text = text.replace(",", "")
    try:
        return float(text)
    except ValueError:
        return math.nan


def _worse(metric: Metric, earlier: Measurement, later: Measurement) -> Measurement:
    """Choose the worse of two measurements with one name, as from two ranks, or else the later."""

    def badness(measurement: Measurement) -> tuple[bool, float]:
        is_out_of_bounds = bool(metric.objection(measurement.value))
        sign = {"higher": -1, "lower": 1, None: 0}[measurement.better]
        return is_out_of_bounds, sign * measurement.value

    return earlier if badness(earlier) > badness(later) else later


def _json_readings(name: str, metric: Metric, text: str) -> Iterator[_Reading]:
    """Read a metric from each document of Google Benchmark or nccl-tests that is in the text."""
    try:
        documents = []
        for start in _JSON_START.finditer(text):
            document, _ = json.JSONDecoder().raw_decode(text, start.start())
            documents.append(document)
        programs = {_nccl_program(document) for document in documents if "results" in document}
        for document in documents:
            yield from _google_benchmark_readings(name, metric, document.get("benchmarks", []))
            program = _nccl_program(document) if len(programs) > 1 else ""
            yield from _nccl_tests_readings(name, program, document.get("results", []))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _unreadable(f"a benchmark's JSON cannot be read: {error!r}") from None


def _nccl_program(document: dict[str, Any]) -> str:
    """Return the name of the program of nccl-tests that wrote a document."""
    arguments = document.get("args") or [""]
    return str(arguments[0]).rpartition("/")[2]


def _google_benchmark_readings(name: str, metric: Metric, rows: list[_Row]) -> Iterator[_Reading]:
    """Read Google Benchmark's rows.

    The metric's name chooses a column, or a benchmark. If it names no column, the real time counts.
    """
    column = _column_named(name, rows)
    if not column:
        if _cannot_be_a_time(name, metric):
            return
        column = "real_time"

    for row in _chosen_rows(name, rows):
        row_name: str = row["name"]
        label, size = _split_off_size(row.get("run_name", row_name))
        if row.get("error_occurred"):
            raise _unreadable(f"the benchmark {row_name} failed: {row.get('error_message')}")
        if row.get("skipped"):
            raise _unreadable(f"the benchmark {row_name} was skipped: {row.get('skip_message')}")
        if label == name:
            label = ""
        if column in ("real_time", "cpu_time"):
            nanoseconds = row[column] * _NANOSECONDS_PER_UNIT[row["time_unit"]]
            yield _Reading(nanoseconds, label, size, unit="ns", better="lower")
        elif column in row:
            is_rate = column.endswith("_per_second")
            yield _Reading(row[column], label, size, better="higher" if is_rate else None)


def _column_named(name: str, rows: list[_Row]) -> str | None:
    """Find the column that has a metric's name, perhaps with underscores for its hyphens."""
    for column in (name, name.replace("-", "_")):
        if any(column in row for row in rows):
            return column
    return None


def _cannot_be_a_time(name: str, metric: Metric) -> bool:
    """Say whether a metric is plainly one of which more is better, such as bytes-per-second."""
    has_only_a_minimum = bool(metric.min and not metric.max)
    return name.endswith("second") or metric.better == "higher" or has_only_a_minimum


def _chosen_rows(name: str, rows: list[_Row]) -> list[_Row]:
    """Choose the rows of the benchmark with this name, or of all if none has it.

    Of a benchmark that was repeated, only the median counts.
    """
    kept = [row for row in rows if row.get("aggregate_name") == "median"]
    repeated = {row["run_name"] for row in kept}
    for row in rows:
        if row.get("run_type") != "aggregate" and row.get("run_name") not in repeated:
            kept.append(row)
    with_the_name = [row for row in kept if row["name"].partition("/")[0] == name]
    return with_the_name or kept


def _split_off_size(run_name: str) -> tuple[str, int | None]:
    """Return ("BM_copy/threads:2", 4096) for "BM_copy/4096/threads:2"."""
    match = _NAME_WITH_SIZE.fullmatch(run_name)
    if not match:
        return run_name, None
    return match["start"] + match["options"], int(match["size"])


def _nccl_tests_readings(name: str, program: str, rows: list[_Row]) -> Iterator[_Reading]:
    """Read nccl-tests' rows. The metric's name chooses a column, by default the bus bandwidth."""
    plain_name = name.lower().replace("-", "").replace("_", "")
    column = _NCCL_COLUMNS.get(plain_name, "bus_bw")
    types_and_operations = {(row["type"], row["redop"]) for row in rows}
    for row in rows:
        kind = f"{row['type']}-{row['redop']}" if len(types_and_operations) > 1 else ""
        for placement, values in (("", row["out_of_place"]), ("in-place", row["in_place"])):
            if not values:
                continue
            label = "/".join(filter(None, [program, kind, placement]))
            if column.endswith("_bw"):
                yield _Reading(values[column], label, row["size"], unit="GB/s", better="higher")
            else:
                yield _Reading(values[column], label, row["size"], unit="us", better="lower")


def _unreadable(cause: str) -> RunFailure:
    return RunFailure(cause, category="test")
