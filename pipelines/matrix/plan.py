"""The plan: which job runs in which cell, and after what."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pipelines.config.scalars import parse_switch_or_text
from pipelines.errors import InputError
from pipelines.matrix.axes import Values
from pipelines.matrix.cells import Cell, render_all
from pipelines.matrix.choice import Choice, Chosen, choose
from pipelines.matrix.jobs import JobVariant
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.paths import PathFilter
from pipelines.support.text import count, suggest

DEFAULT_TIMEOUT = 3600.0
_MOST_VARIANTS_SHOWN = 12

RunId = tuple[str, str | None, str | None]
"""The name of a run's job, the id of its cell, and the name of its variant."""


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """One variant of one job in one cell, and the runs that it waits for."""

    job: JobVariant
    cell: Cell | None
    """None for a job that runs on the host."""
    needs: tuple["Run", ...]

    @property
    def id(self) -> RunId:
        cell_id = self.cell.id if self.cell else None
        return self.job.job, cell_id, self.job.variant

    @property
    def whole(self) -> RunId:
        """The id that the run would have if its job were not split."""
        job, cell, variant = self.id
        return job, cell, self.job.part.whole if self.job.part else variant

    @property
    def is_build(self) -> bool:
        return self.job.job == BUILD

    @property
    def build(self) -> "Run | None":
        """The build whose tree this run works in: the one in its cell that it waits for, if any."""
        if self.is_build:
            return self
        for need in self.needs:
            if need.cell is self.cell:
                build = need.build
                if build:
                    return build
        return None

    @property
    def scope(self) -> Cell | None:
        """The cell that this run's result is about. None for a `once` job, which is about all."""
        return None if self.job.spec.once else self.cell

    @property
    def allowance(self) -> bool | str:
        """Whether the run may fail: False, True or the reason. The job overrides the cell."""
        allow_failure = self.job.spec.allow_failure
        if allow_failure is None and self.scope:
            allow_failure = self.scope.raw_settings.allow_failure
        return _evaluate_allow_failure(allow_failure, self.cell, self.job.swept)

    @property
    def timeout(self) -> float:
        """The limit in seconds: the job's, else the cell's, else the default."""
        cell_timeout = self.cell.raw_settings.timeout if self.cell else None
        return self.job.spec.timeout or cell_timeout or DEFAULT_TIMEOUT

    def __str__(self) -> str:
        return describe(self.id)


def _evaluate_allow_failure(
    value: bool | str | None, cell: Cell | None, swept: Values
) -> bool | str:
    """Turn `allow-failure` into False, True or the reason. A `{{ … }}` in it may give any."""
    if not isinstance(value, str):
        return bool(value)
    rendered = cell.render(value, swept=swept) if cell else render_all(value, swept)
    return parse_switch_or_text(str(rendered))


def _cell_for_once_job(cells: Sequence[Cell]) -> Cell:
    """Choose the cell of a `once` job: the first that is not allowed to fail, else the first."""
    for cell in cells:
        if not _evaluate_allow_failure(cell.raw_settings.allow_failure, cell, {}):
            return cell
    return cells[0]


def describe(run_id: RunId) -> str:
    """Name a run for a person, as in `smoke (ll) in gcc_cuda-13.0`."""
    job, cell, variant = run_id
    description = job
    if variant:
        description += f" ({variant})"
    if cell:
        description += f" in {cell}"
    return description


@dataclass(frozen=True, slots=True)
class Changes:
    """The files that differ from a base commit, by which --since decides which jobs run."""

    files: Sequence[str] = ()
    doubt: str | None = None
    """If set, the reason why every job must run, whatever its path filter."""
    base: str | None = None
    submodules: Sequence[str] = ()
    """Those of the files that are submodules, in which any file may have changed."""

    def first_selected(self, path_filter: PathFilter) -> str | None:
        """Return a change that a filter selects, or None if it selects none."""
        files = filter(path_filter.selects, self.files)
        submodules = filter(path_filter.may_select_under, self.submodules)
        return next(files, None) or next(submodules, None)


@dataclass(frozen=True)
class Plan:
    """The runs of one command."""

    tier: str
    runs: list[Run]
    """Each run comes after those that it needs."""
    why: dict[str, str] = field(default_factory=dict)
    """Under --since: for each job, why it runs or does not."""
    base: str | None = None
    """Under --since: the commit that the changes were compared with."""

    @cached_property
    def has_large_sweeps(self) -> bool:
        """Whether the variants of sweeps are too many to show each one's progress."""
        return sum(bool(run.job.swept) for run in self.runs) > _MOST_VARIANTS_SHOWN

    def narrowed(self, runs: Iterable[Run]) -> "Plan":
        """Return a plan of only these runs and the runs that they need."""
        wanted = with_needs(runs)
        return Plan(self.tier, [run for run in self.runs if run in wanted])

    def unsplit(self, job: str) -> "Plan":
        """Return a plan with only one part of a split job, which is to stand for the whole."""
        first_of_whole: dict[RunId, Run] = {}
        for run in self.runs:
            first_of_whole.setdefault(run.whole if run.job.job == job else run.id, run)
        return dataclasses.replace(self, runs=list(first_of_whole.values()))


def make_plan(
    matrix: Matrix,
    choice: Choice,
    job: str | None = None,
    variant: str | None = None,
    changes: Changes | None = None,
) -> Plan:
    """Plan the runs of all jobs, or of one job and whatever it needs.

    With `changes`, a job whose path filter selects no changed file runs only if another needs it.
    """
    wanted = _wanted_variants(matrix, job, variant)
    if job and not choice.every_cell and wanted[0].spec.tiers:
        # No flag names a tier, and the default one may not have this job.
        chosen = choose(matrix, Choice(tier=wanted[0].spec.tiers[0]))
    else:
        chosen = choose(matrix, choice)
    wanted = _narrowed_by_where(wanted, chosen)
    # A combination that is asked for by name runs even if the tier or `reduce` leaves it out.
    is_named = variant and variant.lower() != (wanted[0].listed_as or "").lower()
    planner = _Planner(matrix, chosen, job, wanted if is_named else ())
    cells_of = {job_variant: planner.cells_for(job_variant) for job_variant in wanted}
    _require_swept_runs(chosen, [job_variant for job_variant in wanted if cells_of[job_variant]])
    if not any(cells_of.values()):
        raise _nothing_to_run(wanted[0], chosen)

    why: dict[str, str] = {}
    started_jobs = set()
    for job_variant, cells in cells_of.items():
        if not cells:
            continue
        if changes:
            decision = _apply_path_filter(job_variant, changes)
            if not decision.runs:
                why.setdefault(job_variant.job, decision.reason)  # Another variant may run.
                continue
            why[job_variant.job] = decision.reason
        started_jobs.add(job_variant.job)
        if not choice.every_cell:
            cells = cells[:1]
        for cell in cells:
            planner.add_run(job_variant, cell)

    runs = planner.ordered_runs()
    for run in runs:
        if run.job.job in why and run.job.job not in started_jobs:
            why[run.job.job] = "runs: another job needs it"
    base = changes.base if changes else None
    return Plan(chosen.tier, runs, why, base)


def runs_of_tiers(matrix: Matrix, tiers: Sequence[str | None], choice: Choice) -> list[Run]:
    """List each run of any of the tiers once. None stands for the first tier.

    The choice may leave some tiers empty. If it leaves them all empty, that is an InputError.
    """
    runs: dict[RunId, Run] = {}
    errors = []
    for tier in tiers:
        try:
            plan = make_plan(matrix, dataclasses.replace(choice, matrix=True, tier=tier))
        except InputError as error:
            if tier and tier not in matrix.tiers.names:
                raise
            errors.append(error)
        else:
            for run in plan.runs:
                runs.setdefault(run.id, run)
    if errors and not runs:
        raise errors[0]
    return list(runs.values())


def cells_of_job(matrix: Matrix, job: str, tier: str | None) -> list[Cell]:
    """List the cells of a tier in which any variant of a job runs."""
    planner = _Planner(matrix, choose(matrix, Choice(tier=tier)), None, ())
    cells: dict[Cell | None, None] = {}
    for variant in matrix.jobs[job]:
        cells |= dict.fromkeys(planner.cells_for(variant))
    return [cell for cell in cells if cell]


def with_needs(runs: Iterable[Run]) -> set[Run]:
    """Return the runs together with all that they need, directly or not."""
    closure = set(runs)
    pending = list(closure)
    while pending:
        run = pending.pop()
        for need in run.needs:
            if need not in closure:
                closure.add(need)
                pending.append(need)
    return closure


def _wanted_variants(matrix: Matrix, job: str | None, variant: str | None) -> list[JobVariant]:
    """Return the variants that a command names, where None means all. Refuses an unknown name."""
    if job is None:
        return matrix.variants
    if job not in matrix.jobs:
        fix = f"{suggest(job, matrix.jobs, 'Jobs')}\nJobs other than build are listed under jobs."
        raise InputError(f'matrix.yaml has no job "{job}"', fix)
    candidates = matrix.jobs[job]
    if variant is None:
        return candidates
    matching = [candidate for candidate in candidates if variant.lower() in _names_of(candidate)]
    if not matching:
        names = [candidate.variant for candidate in candidates if candidate.variant]
        raise InputError(f'job "{job}" has no variant "{variant}"', suggest(variant, names))
    return matching


def _names_of(variant: JobVariant) -> list[str]:
    """List what --variant may call a variant: itself, all its parts, or its whole sweep."""
    names = [variant.variant, variant.listed_as, variant.part.whole if variant.part else None]
    return [name.lower() for name in names if name]


def _narrowed_by_where(variants: list[JobVariant], chosen: Chosen) -> list[JobVariant]:
    """Drop the combinations that --where rules out. A job that lacks the name is not affected."""
    for selector in chosen.where:
        if not selector.swept:
            continue
        (name,) = selector.swept
        job = next((variant for variant in variants if name in variant.swept), variants[0]).job
        variants = [variant for variant in variants if selector.allows_variant(variant.swept)]
        if not any(name in variant.swept for variant in variants):
            fix = "`plan` lists the variants."
            raise InputError(f'no variant of job "{job}" matches {selector.text}', fix)
    return variants


def _require_swept_runs(chosen: Chosen, running: Sequence[JobVariant]) -> None:
    """Refuse a --where that names values of a sweep, if no variant with such values runs."""
    for selector in chosen.where:
        for name in selector.swept:
            if not any(name in variant.swept for variant in running):
                cause = f'no variant that matches {selector.text} runs in tier "{chosen.tier}"'
                fix = "`plan` lists those that do. `run JOB --variant NAME` runs any other."
                raise InputError(cause, fix)


def _nothing_to_run(job: JobVariant, chosen: Chosen) -> InputError:
    """Return the error that explains why a job runs in none of the chosen cells."""
    if job.spec.tiers and chosen.tier not in job.spec.tiers:
        fix = f"It runs in: {', '.join(job.spec.tiers)}. Choose one with --tier."
        return InputError(f'job "{job.job}" does not run in tier "{chosen.tier}"', fix)
    cells = count(len(chosen.cells), "chosen cell")
    return InputError(f'job "{job.job}" runs in none of {cells}', f"It runs when {job.when.text}.")


class _FilterDecision(NamedTuple):
    """Whether the changed files start a job, with the reason that the user sees."""

    runs: bool
    reason: str


def _apply_path_filter(job: JobVariant, changes: Changes) -> _FilterDecision:
    if changes.doubt:
        return _FilterDecision(runs=True, reason=f"runs: {changes.doubt}")
    if not changes.files:
        return _FilterDecision(runs=False, reason="does not run: nothing changed")
    path = changes.first_selected(job.path_filter)
    if path:
        return _FilterDecision(runs=True, reason=f"runs: {path} changed")
    files = count(len(changes.files), "changed file")
    return _FilterDecision(runs=False, reason=f"does not run: its filters leave out {files}")


class _Planner:
    """Collects the runs of a plan. Adding a run adds those that it needs, and none twice."""

    def __init__(
        self,
        matrix: Matrix,
        chosen: Chosen,
        requested_job: str | None,
        requested_variants: Sequence[JobVariant],
    ) -> None:
        self._requested_variants = requested_variants
        self._combinations: dict[tuple[str, str | None, Cell | None], set[JobVariant]] = {}
        self._matrix = matrix
        self._chosen = chosen
        self._requested_job = requested_job
        self._runs: dict[tuple[JobVariant, Cell | None], Run] = {}
        self._cell_sets: dict[JobVariant, dict[Cell | None, None]] = {}

    def cells_for(self, job: JobVariant) -> list[Cell | None]:
        """List the chosen cells in which a job runs. None stands for the host."""
        return list(self._cell_set(job))

    def add_run(self, job: JobVariant, cell: Cell | None) -> Run:
        """Return the run of a job in a cell, adding it and its needs if it is new."""
        if (job, cell) not in self._runs:
            distinct_needs = tuple(dict.fromkeys(self._add_needs(job, cell)))
            self._runs[job, cell] = Run(job, cell, distinct_needs)
        return self._runs[job, cell]

    def ordered_runs(self) -> list[Run]:
        """List the runs by job and then by cell, which puts each after those that it needs."""
        job_rank = {job: rank for rank, job in enumerate(self._matrix.variants)}
        cell_rank = {cell: rank for rank, cell in enumerate(self._chosen.cells)}

        def order(run: Run) -> tuple[int, int]:
            return job_rank[run.job], cell_rank[run.cell] if run.cell else 0

        return sorted(self._runs.values(), key=order)

    def _cell_set(self, job: JobVariant) -> dict[Cell | None, None]:
        """Return a job's cells as an ordered set, which is cached since each need looks it up."""
        if job not in self._cell_sets:
            self._cell_sets[job] = dict.fromkeys(self._select_cells(job))
        return self._cell_sets[job]

    def _select_cells(self, job: JobVariant) -> Sequence[Cell | None]:
        if not job.in_cell:
            runs = job.runs_in_tier(self._chosen.tier) and self._has_combination(job, None)
            return [None] if runs else []
        cells = [cell for cell in self._chosen.cells if self._runs_in_cell(job, cell)]
        if job.spec.once and cells:
            return [_cell_for_once_job(cells)]
        return cells

    def _runs_in_cell(self, job: JobVariant, cell: Cell) -> bool:
        """Return whether a job's `tiers` and `when` allow a cell, which may be another tier's."""
        chosen_tier = self._chosen.tier
        cell_tiers = self._chosen.tiers_of_named.get(cell, [chosen_tier])
        if job.job == self._requested_job:
            # A rerun names a job and a cell, and must work whichever tier the two met in.
            is_in_tier = any(job.runs_in_tier(tier) for tier in cell_tiers)
        elif chosen_tier in cell_tiers:
            is_in_tier = job.runs_in_tier(chosen_tier)
        else:
            is_in_tier = job.runs_in_tier(cell_tiers[0])
        return is_in_tier and job.matches(cell) and self._has_combination(job, cell)

    def _has_combination(self, job: JobVariant, cell: Cell | None) -> bool:
        """Say whether the tier's rows and `reduce` keep a variant of a sweep in a cell."""
        if not job.swept or job in self._requested_variants:
            return True
        key = job.job, job.listed_as, cell
        if key not in self._combinations:
            variants = self._matrix.jobs[job.job]
            sweep = [variant for variant in variants if variant.listed_as == job.listed_as]
            kept = self._matrix.tiers.combinations_in(self._chosen.tier, cell, sweep)
            self._combinations[key] = set(kept)
        return job in self._combinations[key]

    def _add_needs(self, job: JobVariant, cell: Cell | None) -> Iterator[Run]:
        """Add and yield the runs that a job waits for in a cell. A run may come more than once."""
        for name in job.needs:
            for needed in self._matrix.jobs[name]:
                needed_cells = self._cell_set(needed)
                if cell in needed_cells:
                    yield self.add_run(needed, cell)
                    continue
                # A host job waits for every cell, and every cell for a `once` job or a host job.
                if cell is None or needed.spec.once or not needed.in_cell:
                    for other_cell in needed_cells:
                        yield self.add_run(needed, other_cell)
                # The needed job has no run in this cell, so this run inherits its needs.
                if cell and needed.in_cell:
                    yield from self._add_needs(needed, cell)
