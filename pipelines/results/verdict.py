"""The verdict: the one answer to "is it green?". What cannot be shown to have passed is not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipelines.config.model import Thresholds
from pipelines.errors import ExitStatus
from pipelines.matrix.plan import Run, RunId, describe
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.deals import objections_to_shares
from pipelines.results.findings import KnownFindings, merge_findings
from pipelines.results.plans import PlannedRun, StoredPlan
from pipelines.results.result import Result
from pipelines.support.text import comma_separated, count

BEST_TO_WORST = (ExitStatus.OK, ExitStatus.MACHINE, ExitStatus.FAILED)

_MOST_NAMED = 3
_SHORT_COMMIT_LENGTH = 12


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a plan passed: the result of each run, and any other reason to fail."""

    results: Sequence[Result]
    missing: Sequence[PlannedRun] = ()
    """Planned runs that left no result."""
    objections: Sequence[str] = ()
    """Reasons for red other than the results themselves."""
    unjudged: Sequence[str] = ()
    """Thresholds that have nothing to apply to, each with the reason."""

    @property
    def status(self) -> ExitStatus:
        if self.missing or self.objections:
            return ExitStatus.FAILED
        statuses = (result.exit_status for result in self.results)
        return max(statuses, key=BEST_TO_WORST.index, default=ExitStatus.OK)

    @property
    def passed(self) -> bool:
        return self.status == ExitStatus.OK


@dataclass(frozen=True, slots=True, kw_only=True)
class Gate:
    """The inputs of the gate other than the plan: the checkout, thresholds and the baseline."""

    commit: str | None
    """The commit that is checked out."""
    edited: Sequence[str] = ()
    """Files that have changed since the runs."""
    known_failures: Sequence[RunId] = ()
    """Runs that the plan lacks, and that last failed on these very sources."""
    against: str | None = None
    """The commit with which the user has asked to compare."""
    vanished: Sequence[str] = ()
    """A message for each thing that matrix.yaml names, and that no plan can include."""
    upstream: Mapping[str, str] = field(default_factory=dict)
    """How each CI job that the gate waited for has ended."""
    thresholds: Thresholds = field(default_factory=Thresholds)
    coverage: Coverage | None = None
    """The measured coverage, with that of the baseline and the changed lines where known."""
    known_findings: KnownFindings | None = None
    """The fingerprints of the baseline's findings."""
    coverage_before: dict[str, Totals] | None = None
    """The baseline's coverage by file. Empty if the base commit has nothing to measure."""
    expects_coverage: bool = False
    """False where the tier or the path filters leave out every run that measures coverage."""
    is_first_commit: bool = False


class _UnjudgedThreshold(NamedTuple):
    """A threshold on coverage that cannot be applied."""

    name: str
    reason: str
    is_excused: bool
    """Whether there is rightly nothing to apply it to, so that the gate may still pass."""


def judge(plan: StoredPlan, results: Iterable[Result], gate: Gate | None = None) -> Verdict:
    """Check results against their plan, and against the gate's conditions if `gate` is given.

    A result of another plan or commit is ignored.
    """
    attempts: dict[RunId, list[Result]] = {}
    for result in results:
        if plan.owns(result):
            attempts.setdefault(result.id, []).append(result)
    counted = [_result_that_counts(attempts[run.id]) for run in plan.runs if run.id in attempts]
    missing = [run for run in plan.runs if run.id not in attempts]

    objections: list[str] = []
    unjudged: list[str] = []
    if missing:
        objections.append(f"{count(len(missing), 'planned run')} left no result: {_names(missing)}")
    if _leaves_out_all_work(plan):
        objections.append(f"nothing was built or tested, as {plan.left_out[0].why_left_out}")
    objections += objections_to_shares(counted, needs_all_parts=bool(gate) and not missing)
    if gate:
        objections += _gate_objections(plan, gate)
        objections += _partial_run_objections(counted)
        objections += _finding_objections(gate, counted)
        objections += _regression_objections(gate, counted)
        for threshold in _unjudged_thresholds(gate, counted):
            if threshold.is_excused:
                unjudged.append(f"{threshold.name}, as {threshold.reason}")
            else:
                objections.append(f"{threshold.name} cannot be judged, as {threshold.reason}")
    return Verdict(counted, missing, objections, unjudged)


def is_excused(run: Run, unmet: Mapping[Run, Result]) -> bool:
    """Say whether a run may be skipped without failing the gate, given its `unmet` needs.

    A cell's allowed failure excuses only that cell's own work.
    """
    if not all(result.allowed for result in unmet.values()):
        return False
    return bool(run.allowance) or all(need.scope is run.scope for need in unmet)


def _names(runs: Iterable[PlannedRun | Result]) -> str:
    """Name the first few runs, for a message."""
    return comma_separated((describe(run.id) for run in runs), _MOST_NAMED)


def _leaves_out_all_work(plan: StoredPlan) -> bool:
    """Say whether so many runs were left out of a plan that the rest prove nothing."""
    if not plan.left_out:
        return False
    if any(run.cell for run in plan.left_out):
        # A lint job on the host is no reason to believe that the project builds.
        return not any(run.cell for run in plan.runs)
    return not plan.runs


def _result_that_counts(results: Sequence[Result]) -> Result:
    """Return the worst result of a run's latest attempt. A pass after a failure is flaky."""
    latest = max(results, key=lambda result: (result.attempt, badness(result)))
    failures = [result for result in results if result.status in ("failed", "error")]
    if latest.status == "passed" and failures:
        return latest.passed_after(failures[0])
    return latest


def badness(result: Result) -> tuple[int, bool]:
    """Return a key that sorts results from best to worst, with a pass before an allowed failure."""
    return BEST_TO_WORST.index(result.exit_status), result.status != "passed"


def _gate_objections(plan: StoredPlan, gate: Gate) -> Iterator[str]:
    """Object to stale results, vanished cells, failed CI jobs and low coverage."""
    if plan.commit != gate.commit:
        ran = _short_commit(plan.commit)
        now = _short_commit(gate.commit)
        yield f"the runs were at {ran}, and the checkout is at {now}; run them again"
    elif gate.edited:
        yield f"{comma_separated(gate.edited, _MOST_NAMED)} changed after the runs; run them again"
    if gate.known_failures:
        failed = comma_separated(map(describe, gate.known_failures), _MOST_NAMED)
        yield f"{failed} last failed on these very sources, and must be run again"
    yield from gate.vanished
    # A skipped job is judged by its missing results, so an empty plan stays green.
    for job, ending in gate.upstream.items():
        if ending not in ("success", "skipped"):
            yield f"the {job} job ended as: {ending}"
    if gate.coverage:
        yield from _coverage_objections(gate.thresholds, gate.coverage)


def _short_commit(commit: str | None) -> str:
    return commit[:_SHORT_COMMIT_LENGTH] if commit else "no commit"


def _partial_run_objections(results: Sequence[Result]) -> Iterator[str]:
    """Object to runs made with --test or --quick, which do not prove that the whole job passes."""
    partial = [result for result in results if result.only_tests]
    if partial:
        yield f"--test left out tests of {_names(partial)}; run them all"
    quick = [result for result in results if result.quick]
    if quick:
        yield f"--quick trusted old files in {_names(quick)}; run without it"


def _finding_objections(gate: Gate, results: Sequence[Result]) -> Iterator[str]:
    """Object to more new findings than max-new-findings allows."""
    limit = gate.thresholds.max_new_findings
    if limit is None:
        return
    findings = merge_findings(results, gate.known_findings or {})
    new_count = sum(1 for merged in findings if merged.is_new)
    if new_count > limit:
        objection = f"{count(new_count, 'new finding')}, past max-new-findings of {limit}"
        if not gate.known_findings:
            objection += ", as no base commit shows that any is old"
        yield objection


def _regression_objections(gate: Gate, results: Sequence[Result]) -> Iterator[str]:
    """Object to a max-regression that ran without the base that the gate was given."""
    if not gate.against:
        return
    with_limit = [result for result in results if result.has_max_regression]
    unjudged = [result for result in with_limit if result.against != gate.against]
    if unjudged:
        base = _short_commit(gate.against)
        yield f"max-regression was not judged in {_names(unjudged)}; run with --against {base}"


def _coverage_objections(thresholds: Thresholds, coverage: Coverage) -> Iterator[str]:
    """Object to each coverage threshold that is not met. They are in hundredths of a percent."""
    total = coverage.total
    least = thresholds.min_coverage
    if least is not None and total.hundredths < least:
        yield f"coverage is {total}, under min-coverage of {least / 100:g}%"

    before = coverage.total_before
    most = thresholds.max_coverage_drop
    if most is not None and before and before.hundredths - total.hundredths > most:
        yield f"coverage fell from {before} to {total}, past max-coverage-drop of {most / 100:g}%"

    changed = coverage.changed
    least = thresholds.min_changed_coverage
    if least is not None and changed and changed.lines and changed.hundredths < least:
        yield f"{changed} of changed lines ran, under min-changed-coverage of {least / 100:g}%"


def _unjudged_thresholds(gate: Gate, results: Sequence[Result]) -> Iterator[_UnjudgedThreshold]:
    """Yield each threshold on coverage that lacks the measurement or the baseline it needs."""
    thresholds = gate.thresholds
    coverage = gate.coverage
    if not coverage:
        if thresholds.limits_coverage:
            expected = gate.expects_coverage or any(result.measures_coverage for result in results)
            yield _UnjudgedThreshold("coverage", "no run measured it", is_excused=not expected)
        return

    if gate.is_first_commit:
        no_base = "this is the first commit"
    else:
        no_base = "no base commit is known; name one with --against, in a full clone"
    if thresholds.min_changed_coverage is not None and not coverage.changed:
        yield _UnjudgedThreshold("min-changed-coverage", no_base, is_excused=gate.is_first_commit)
    if thresholds.max_coverage_drop is None:
        return
    if gate.coverage_before == {}:
        reason = "the base commit has nothing to measure"
        yield _UnjudgedThreshold("max-coverage-drop", reason, is_excused=True)
    elif not coverage.before or coverage.before_is_red:
        reason = "neither the baseline nor the base commit passes" if coverage.changed else no_base
        yield _UnjudgedThreshold("max-coverage-drop", reason, is_excused=gate.is_first_commit)
