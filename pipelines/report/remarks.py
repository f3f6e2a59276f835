"""The remarks of a report: what is not a failed run, yet should not pass unseen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import describe
from pipelines.project.project import shown
from pipelines.report.wording import source_relative
from pipelines.results.report import Report
from pipelines.results.result import FailedTry, Result
from pipelines.support.text import comma_separated, count, printable

_MOST_RUNS_NAMED = 3
_MOST_TESTS_NAMED = 10
_MOST_LEFT_OUT_NAMED = 20
_MOST_CACHE_REASONS = 3


def remarks(report: Report) -> list[str]:
    """List a report's remarks, one to a line, with the most important first and none twice."""
    results = report.results
    lines = [
        *(f"Red: {objection}" for objection in report.objections),
        *(f"Not judged: {threshold}" for threshold in report.unjudged),
        *_metrics_not_compared(results),
        *_flaky_runs(results),
        *_repeated_runs(results),
        *_skipped_runs(results),
        *_emulated_cells(results),
        *_fixed_since_baseline(report),
        *_skipped_tests(results),
        *_needless_allowances(results),
        *_unplanned_work(report),
        *_parts_left_off(results),
        *_unchecked_inputs(results),
        *_cache_misses(results),
        *_notes(results),
    ]
    return [printable(line) for line in dict.fromkeys(lines)]


def _run_names(results: Sequence[Result]) -> str:
    return comma_separated((describe(result.id) for result in results), _MOST_RUNS_NAMED)


def _metrics_not_compared(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        metrics = dict.fromkeys(measurement.metric for measurement in result.not_compared)
        if metrics and result.against and result.status == "passed":
            subject = f"{comma_separated(metrics)} of {describe(result.id)}"
            yield f"Not compared: {subject}, as the base commit gave no value"


def _flaky_runs(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        if not result.flaky or result.status == "skipped":
            continue
        subject = describe(result.id)
        tests = comma_separated(case.name for case in result.cases if case.flaky)
        if tests:
            subject = f"{tests} of {subject}"
        remark = f"Flaky: {subject} passed on a retry, after: {source_relative(result.cause_line)}"
        logs = _logs_of(result.failed_tries)
        yield f"{remark}; see {logs}" if logs else remark


def _repeated_runs(results: Sequence[Result]) -> Iterator[str]:
    """Say how often each run of --repeat, and each of its tests, has failed."""
    repeated = [result for result in results if result.repeats]
    steady = [result for result in repeated if result.status == "passed"]
    if steady:
        yield f"Passed {count(steady[0].repeats or 0, 'time')} in a row: {_run_names(steady)}"
    for result in repeated:
        tries_by_test: dict[str, list[FailedTry]] = {}
        for failed in result.failed_tries:
            for test in failed.tests or [""]:
                tries_by_test.setdefault(test, []).append(failed)
        for test, tries in tries_by_test.items():
            subject = f"{test} of {describe(result.id)}" if test else describe(result.id)
            yield f"Failed {len(tries)} of {result.repeats} times: {subject}; see {_logs_of(tries)}"


def _logs_of(tries: Sequence[FailedTry]) -> str:
    """Name the logs of failed tries: the first by its path, and the rest by their endings."""
    paths = [Path(failed.log) for failed in tries if failed.log]
    if not paths:
        return ""
    return ", ".join([shown(paths[0]), *(path.suffix for path in paths[1:])])


def _skipped_runs(results: Sequence[Result]) -> Iterator[str]:
    """Yield one remark for each reason for which runs were skipped."""
    by_reason: dict[str, list[Result]] = {}
    for result in results:
        if result.status == "skipped":
            by_reason.setdefault(result.reason or "", []).append(result)
    for reason, skipped in by_reason.items():
        if len(skipped) == 1:
            subject = describe(skipped[0].id)
        else:
            subject = count(len(skipped), "run")
            if reason.startswith("it "):
                reason = "each " + reason.removeprefix("it ")
        yield f"Skipped {subject}: {reason}. {skipped[0].fix or ''}".strip()


def _emulated_cells(results: Sequence[Result]) -> Iterator[str]:
    cells = dict.fromkeys(str(result.cell) for result in results if result.emulated)
    if cells:
        yield f"Cross-compiled and emulated with QEMU: {comma_separated(cells, _MOST_RUNS_NAMED)}"


def _fixed_since_baseline(report: Report) -> Iterator[str]:
    runs = report.fixed()
    if runs:
        yield f"Fixed: {_run_names(runs)}"
    tests = report.fixed_tests()
    if tests:
        yield f"Fixed tests: {comma_separated(tests, _MOST_TESTS_NAMED)}"


def _skipped_tests(results: Sequence[Result]) -> Iterator[str]:
    tests = set()
    for result in results:
        tests.update(result.tests_that("skipped"))
    if tests:
        yield f"Skipped tests: {comma_separated(sorted(tests), _MOST_TESTS_NAMED)}"


def _needless_allowances(results: Sequence[Result]) -> Iterator[str]:
    """Name the runs that have allow-failure, yet passed at the first attempt."""
    passed = [result for result in results if result.status == "passed" and not result.flaky]
    allowed = [result for result in passed if result.allowance]
    if allowed:
        yield f"Passed although allowed to fail, so allow-failure may go: {_run_names(allowed)}"


def _unplanned_work(report: Report) -> Iterator[str]:
    """Name the runs, cells and jobs of the tier that the plan does not have, and say why."""
    left_out_by_reason: dict[str, list[str]] = {}
    for run in report.left_out:
        left_out_by_reason.setdefault(run.why_left_out, []).append(describe(run.id))
    for reason, runs in left_out_by_reason.items():
        names = comma_separated(runs, _MOST_LEFT_OUT_NAMED)
        yield f"Left to the merge queue and push, as {reason}: {names}"

    for reason, cells in report.dropped.items():
        one_line = " ".join(reason.split())
        yield f"Dropped {count(len(cells), 'cell')}, such as {cells[0]}: {one_line}"

    chosen_jobs = {result.job for result in report.results}
    chosen_jobs |= {run.job for run in report.missing + report.left_out}
    for job, reason in report.why.items():
        if job not in chosen_jobs:
            yield f"{job} {reason}"


def _parts_left_off(results: Sequence[Result]) -> Iterator[str]:
    """Name by reason the optional parts that every build lacks. One cell may turn a part on."""
    builds = [result for result in results if result.job == BUILD and result.status == "passed"]
    if not builds:
        return
    in_all = set.intersection(*(set(build.left_off) for build in builds))
    names_by_reason: dict[str, list[str]] = {}
    for part in builds[0].left_off:
        if part in in_all:
            names_by_reason.setdefault(part.reason, []).append(part.name)
    for reason, names in names_by_reason.items():
        yield f"Left off, as {reason}: {comma_separated(names, _MOST_LEFT_OUT_NAMED)}"


def _unchecked_inputs(results: Sequence[Result]) -> Iterator[str]:
    """Name the inputs that checks did not judge, by job and reason."""
    inputs: dict[tuple[str, str], set[str]] = {}
    for result in results:
        for left_out in result.left_out:
            inputs.setdefault((result.job, left_out.reason), set()).update(left_out.names)
    for (job, reason), names in inputs.items():
        yield f"Left out of {job}, as {reason}: {comma_separated(sorted(names))}"


def _cache_misses(results: Sequence[Result]) -> Iterator[str]:
    """Give the most common reasons why results were not taken from the cache."""
    reasons: Counter[str] = Counter()
    for result in results:
        if result.why and result.seconds and not result.quick:
            reasons[result.why] += 1
    for reason, times in reasons.most_common(_MOST_CACHE_REASONS):
        yield f"Not cached ({count(times, 'run')}): {reason}"


def _notes(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        for note in result.notes:
            yield f"Note: {note}"
