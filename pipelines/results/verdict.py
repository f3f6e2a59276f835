"""The verdict: the one answer to "is it green?". What cannot be shown to have passed is not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.config.model import Thresholds
from pipelines.errors import ExitStatus
from pipelines.matrix.plan import Run, RunId, describe
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.findings import Known, merge_findings
from pipelines.results.plans import PlannedRun, StoredPlan
from pipelines.results.result import Result
from pipelines.support.text import comma_separated, count

BEST_TO_WORST = (ExitStatus.OK, ExitStatus.MACHINE, ExitStatus.FAILED)


@dataclass(frozen=True, slots=True)
class Verdict:
    """The results that count, and all else that speaks against them."""

    results: Sequence[Result]
    missing: Sequence[PlannedRun] = ()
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
    """What the gate holds results against, beyond their plan."""

    commit: str | None
    """The checkout's."""
    edited: Sequence[str] = ()
    """Files that have changed since the runs."""
    vanished: Sequence[str] = ()
    """What matrix.yaml names, and no plan can have."""
    upstream: Mapping[str, str] = field(default_factory=dict)
    """How each CI job that the gate waited for has ended."""
    thresholds: Thresholds = field(default_factory=Thresholds)
    coverage: Coverage | None = None
    """With the baseline's figures and the changed lines, where those are known."""
    known_findings: Known | None = None
    """The baseline's."""
    coverage_before: dict[str, Totals] | None = None
    expects_coverage: bool = False
    """False where the tier or the path filters leave out all that would measure it."""
    is_first_commit: bool = False


def judge(plan: StoredPlan, results: Iterable[Result], gate: Gate | None = None) -> Verdict:
    """Hold results against their plan. One of another plan or commit counts for nothing."""
    found: dict[RunId, list[Result]] = {}
    for result in filter(plan.owns, results):
        found.setdefault(result.id, []).append(result)
    counted = [_result_that_counts(found[run.id]) for run in plan.runs if run.id in found]
    missing = [run for run in plan.runs if run.id not in found]
    objections: list[str] = []
    unjudged: list[str] = []
    if missing:
        names = comma_separated((describe(run.id) for run in missing), 3)
        objections.append(f"{count(len(missing), 'planned run')} left no result: {names}")
    # A lint job on the host is no reason to believe that the project builds.
    lost_cells = any(run.cell for run in plan.left_out)
    if plan.left_out and not any(run.cell or not lost_cells for run in plan.runs):
        why = plan.left_out[0].why_left_out
        objections.append(f"nothing was built or tested, as {why}")
    if gate:
        objections += _gate_objections(plan, gate)
        if partial := [describe(each.id) for each in counted if each.only_tests]:
            objections.append(
                f"--test left out tests of {comma_separated(partial, 3)}; run them all"
            )
        if quick := [describe(each.id) for each in counted if each.quick]:
            objections.append(
                f"--quick trusted old files in {comma_separated(quick, 3)}; run without it"
            )
        if (most := gate.thresholds.max_new_findings) is not None:
            merged = merge_findings(counted, gate.known_findings or {})
            if (new := sum(bool(each.is_new) for each in merged)) > most:
                why = "" if gate.known_findings else ", as no base commit shows that any is old"
                words = f"{count(new, 'new finding')}, past max-new-findings of {most}"
                objections.append(words + why)
        for threshold, why, has_no_use in _unjudged(gate, counted):
            if has_no_use:
                unjudged.append(f"{threshold}, as {why}")
            else:
                objections.append(f"{threshold} cannot be judged, as {why}")
    return Verdict(counted, missing, objections, unjudged)


def is_excused(run: Run, unmet: Mapping[Run, Result]) -> bool:
    """Say whether a run may stay undone because what it needs did not pass.

    A cell's allowed failure excuses only that cell's own work.
    """
    if not all(result.allowed for result in unmet.values()):
        return False
    return bool(run.allowance) or all(need.scope is run.scope for need in unmet)


def _result_that_counts(results: Sequence[Result]) -> Result:
    """Take the worst of the latest attempt. A pass after an attempt that failed is flaky."""
    last = max(results, key=lambda each: (each.attempt, _badness(each)))
    failure = next((each for each in results if each.status in ("failed", "error")), None)
    if last.status == "passed" and failure:
        return last.passed_after(failure)
    return last


def _badness(result: Result) -> tuple[int, bool]:
    return BEST_TO_WORST.index(result.exit_status), result.status != "passed"


def _gate_objections(plan: StoredPlan, gate: Gate) -> Iterator[str]:
    if plan.commit != gate.commit:
        ran, now = (commit[:12] if commit else "no commit" for commit in (plan.commit, gate.commit))
        yield f"the runs were at {ran}, and the checkout is at {now}; run them again"
    elif gate.edited:
        yield f"{comma_separated(gate.edited, 3)} changed after the runs; run them again"
    yield from gate.vanished
    # A skipped job is judged by its missing results, so an empty plan stays green.
    for job, ending in gate.upstream.items():
        if ending not in ("success", "skipped"):
            yield f"the {job} job ended as: {ending}"
    if gate.coverage:
        yield from _under_thresholds(gate.thresholds, gate.coverage)


def _under_thresholds(thresholds: Thresholds, coverage: Coverage) -> Iterator[str]:
    total = coverage.total
    before = coverage.total_before
    changed = coverage.changed
    if (least := thresholds.min_coverage) is not None and total.hundredths < least:
        yield f"coverage is {total}, under min-coverage of {least / 100:g}%"
    most = thresholds.max_coverage_drop
    if most is not None and before and before.hundredths - total.hundredths > most:
        yield f"coverage fell from {before} to {total}, past max-coverage-drop of {most / 100:g}%"
    least = thresholds.min_changed_coverage
    if least is not None and changed and changed.lines and changed.hundredths < least:
        yield f"{changed} of changed lines ran, under min-changed-coverage of {least / 100:g}%"


def _unjudged(gate: Gate, results: Sequence[Result]) -> Iterator[tuple[str, str, bool]]:
    """Yield each limit on coverage that cannot be applied, why, and whether it need not be."""
    limits = gate.thresholds
    coverage = gate.coverage
    no_base = "no base commit is known; name one with --against, in a full clone"
    if gate.is_first_commit:
        no_base = "this is the first commit"
    if limits.limits_coverage and not coverage:
        is_owed = gate.expects_coverage or any(each.measures_coverage for each in results)
        yield "coverage", "no run measured it", not is_owed
    if coverage and limits.min_changed_coverage is not None and not coverage.changed:
        yield "min-changed-coverage", no_base, gate.is_first_commit
    if coverage and limits.max_coverage_drop is not None:
        why = "neither the baseline nor the base commit passes" if coverage.changed else no_base
        if gate.coverage_before == {}:
            yield "max-coverage-drop", "the base commit has nothing to measure", True
        elif not coverage.before or coverage.before_is_red:
            yield "max-coverage-drop", why, gate.is_first_commit
