"""The figures of one run: from its output by a pattern, or from a benchmark's JSON."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pipelines.config.model import Metric
from pipelines.errors import RunFailure
from pipelines.results.result import Measurement

_MOST_BYTES = 64 << 20
_STARTS_JSON = re.compile(r'\{\s*"(?:context|version)"\s*:')
_IN_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_OF_NCCL = {"busbw": "bus_bw", "algbw": "alg_bw", "time": "time", "cputime": "cpu_time"}
_NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


def print_json_files(folder: str, stamp: str) -> str:
    """Write bash that prints, and removes, the benchmarks' files that are newer than a file."""
    is_known = """-exec grep -qE '"(benchmarks|nccl_version)"' {} \\;"""
    new = f"{shlex.quote(folder)}/ -name '*.json' -newermc {shlex.quote(stamp)}"
    return f"find {new} {is_known} -exec cat {{}} \\; -delete"


class Output:
    """A sink for all that a run has printed, and then for those files."""

    def __init__(self) -> None:
        self._data = bytearray()

    def __call__(self, data: bytes) -> None:
        if len(self._data) <= _MOST_BYTES:
            self._data += data

    def figures(self, metrics: Mapping[str, Metric]) -> dict[str, Measurement]:
        """Raise RunFailure for a metric that is absent, or no number."""
        if len(self._data) > _MOST_BYTES:
            raise _unreadable(f"a job with metrics may print {_MOST_BYTES >> 20} MiB")
        text = self._data.decode(errors="replace")
        found: dict[str, Measurement] = {}
        for name, metric in metrics.items():
            read = _matched if metric.match else _of_benchmarks
            readings = list(read(str(name), metric, text))
            if not readings:
                where = "no line matches it" if metric.match else "no benchmark's JSON has it"
                raise _unreadable(f'the metric "{name}" is absent: {where}')
            for reading in readings:
                figure = _figure(str(name), metric, reading)
                found[figure.name] = _worse(metric, found.get(figure.name, figure), figure)
        return found


class _Reading(NamedTuple):
    """One number, as it was written."""

    value: object
    label: str = ""
    size: int | None = None
    unit: str | None = None
    better: Literal["higher", "lower"] | None = None


def _figure(name: str, metric: Metric, reading: _Reading) -> Measurement:
    full_name = "/".join(str(part) for part in (name, reading.label, reading.size) if part)
    text = str(reading.value)
    try:
        value = float(text.replace(",", "") if _IN_THOUSANDS.fullmatch(text) else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise _unreadable(f'the metric "{full_name}" is "{reading.value}", which is no number')
    better = metric.better or reading.better
    if metric.max_regression and not better:
        cause = f'it is not known whether a higher "{name}" is better'
        raise RunFailure(cause, "Set better to higher or lower.", category="test")
    return Measurement(
        name=full_name,
        metric=name,
        value=value,
        unit=str(metric.unit or reading.unit or "") or None,
        size=reading.size or None,
        better=better,
    )


def _worse(metric: Metric, one: Measurement, other: Measurement) -> Measurement:
    """Of two readings of one figure, as from two ranks, the worse counts."""

    def badness(figure: Measurement) -> tuple[bool, float]:
        sign = {"higher": -1, "lower": 1, None: 0}[figure.better]
        return bool(metric.objection(figure.value)), sign * figure.value

    return max(other, one, key=badness)


def _matched(name: str, metric: Metric, text: str) -> Iterator[_Reading]:
    for found in re.finditer(str(metric.match), text, re.MULTILINE):
        yield _Reading(found[1])


def _of_benchmarks(name: str, metric: Metric, text: str) -> Iterator[_Reading]:
    for start in _STARTS_JSON.finditer(text):
        try:
            document, _ = json.JSONDecoder().raw_decode(text, start.start())
            yield from _of_google(name, metric, document.get("benchmarks", []))
            yield from _of_nccl_tests(name, document.get("results", []))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _unreadable(f"a benchmark's JSON cannot be read: {error!r}") from None


def _of_google(name: str, metric: Metric, rows: list[dict[str, Any]]) -> Iterator[_Reading]:
    """The metric's name chooses a column, or a benchmark. Else each gives its real time."""
    key = next((key for key in (name, name.replace("-", "_")) if any(key in r for r in rows)), None)
    is_no_time = (
        name.endswith("second") or metric.better == "higher" or (metric.min and not metric.max)
    )
    if is_no_time and not key:
        return
    medians = [row for row in rows if row.get("aggregate_name") == "median"]
    repeated = {row["run_name"] for row in medians}
    single = [row for row in rows if row.get("run_type") != "aggregate"]
    chosen = [*medians, *(row for row in single if row.get("run_name") not in repeated)]
    for row in [row for row in chosen if row["name"].partition("/")[0] == name] or chosen:
        label, size = _without_size(row.get("run_name", row["name"]))
        if row.get("error_occurred"):
            raise _unreadable(f"the benchmark {row['name']} failed: {row.get('error_message')}")
        if row.get("skipped"):
            raise _unreadable(f"the benchmark {row['name']} was skipped: {row.get('skip_message')}")
        column = key or "real_time"
        label = "" if label == name else label
        if column in ("real_time", "cpu_time"):
            value = row[column] * _NANOSECONDS[row["time_unit"]]
            yield _Reading(value, label, size, "ns", "lower")
        elif column in row:
            is_rate = column.endswith("_per_second")
            yield _Reading(row[column], label, size, better="higher" if is_rate else None)


def _without_size(name: str) -> tuple[str, int | None]:
    """The size is the last plain number. Options such as `threads:2` may come after it."""
    found = re.fullmatch(r"(.+)/(\d+)((?:/.*)?)", name)
    return (found[1] + found[3], int(found[2])) if found else (name, None)


def _of_nccl_tests(name: str, rows: list[dict[str, Any]]) -> Iterator[_Reading]:
    column = _OF_NCCL.get(re.sub("[-_]", "", name.lower()), "bus_bw")
    kinds = {(row["type"], row["redop"]) for row in rows}
    for row in rows:
        label = f"{row['type']}-{row['redop']}" if len(kinds) > 1 else ""
        value = (row["out_of_place"] or row["in_place"])[column]
        if column.endswith("_bw"):
            yield _Reading(value, label, row["size"], "GB/s", "higher")
        else:
            yield _Reading(value, label, row["size"], "us", "lower")


def _unreadable(cause: str) -> RunFailure:
    return RunFailure(cause, category="test")
