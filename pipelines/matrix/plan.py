"""The plan: which job runs in which cell, and after what."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pipelines.config import expressions
from pipelines.config.scalars import parse_switch_or_text
from pipelines.errors import InputError
from pipelines.matrix.cells import Cell
from pipelines.matrix.choice import Choice, Chosen, choose
from pipelines.matrix.jobs import JobVariant
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.matrix import Matrix
from pipelines.support.text import count, suggest

DEFAULT_TIMEOUT = 3600.0

RunId = tuple[str, str | None, str | None]
"""Job, cell and variant."""


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """One variant of one job in one cell, and the runs that it waits for."""

    job: JobVariant
    cell: Cell | None
    needs: tuple["Run", ...]

    @property
    def id(self) -> RunId:
        return self.job.job, self.cell.id if self.cell else None, self.job.variant

    @property
    def is_build(self) -> bool:
        return self.job.job == BUILD

    @property
    def build(self) -> "Run | None":
        """The build whose tree this run works in: the one in its cell that it waits for."""
        if self.is_build:
            return self
        builds = (need.build for need in self.needs if need.cell is self.cell)
        return next((build for build in builds if build), None)

    @property
    def scope(self) -> Cell | None:
        """The cell whose work this is; None for a run that speaks for all cells."""
        return None if self.job.spec.once else self.cell

    @property
    def allowance(self) -> bool | str:
        """Whether the run may fail: False, True or the reason."""
        own = self.job.spec.allow_failure
        if own is None and self.scope:
            own = self.scope.raw_settings.allow_failure
        return _allowance(own, self.cell)

    @property
    def timeout(self) -> float:
        of_cell = self.cell.raw_settings.timeout if self.cell else None
        return self.job.spec.timeout or of_cell or DEFAULT_TIMEOUT

    def __str__(self) -> str:
        return describe(self.id)


def _allowance(value: bool | str | None, cell: Cell | None) -> bool | str:
    if not isinstance(value, str):
        return bool(value)
    return parse_switch_or_text(str(cell.render(value) if cell else expressions.render(value, {})))


def _cell_for_all(cells: Sequence[Cell]) -> list[Cell]:
    """Choose the cell of a `once` job: the first that is not allowed to fail, else the first."""
    strict = (cell for cell in cells if not _allowance(cell.raw_settings.allow_failure, cell))
    return [next(strict, cells[0])] if cells else []


def describe(run_id: RunId) -> str:
    job, cell, variant = run_id
    return job + (f" ({variant})" if variant else "") + (f" in {cell}" if cell else "")


@dataclass(frozen=True, slots=True)
class Changes:
    """The files that differ from some commit; or, when in `doubt`, why every job must run."""

    files: Sequence[str] = ()
    doubt: str | None = None
    base: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """The runs of one command."""

    tier: str
    runs: list[Run]
    """Each run comes after those that it needs."""
    why: dict[str, str] = field(default_factory=dict)
    """Under --since: for each job, why it runs or does not."""
    base: str | None = None

    def narrowed(self, runs: Iterable[Run]) -> "Plan":
        """Keep only some runs, and what they need."""
        wanted = with_needs(runs)
        return Plan(self.tier, [run for run in self.runs if run in wanted])


def make_plan(
    matrix: Matrix,
    choice: Choice,
    job: str | None = None,
    variant: str | None = None,
    changes: Changes | None = None,
) -> Plan:
    """Plan the runs of one job with what they need, or of all jobs."""
    wanted = _wanted_jobs(matrix, job, variant)
    if job and not choice.every_cell and (tiers := wanted[0].spec.tiers):
        chosen = choose(matrix, Choice(tier=tiers[0]))
    else:
        chosen = choose(matrix, choice)
    planner = _Planner(matrix, chosen, job)
    cells_of = {each: planner.cells_for(each) for each in wanted}
    if not any(cells_of.values()):
        raise _nothing_to_run(wanted[0], chosen)
    why: dict[str, str] = {}
    started = set()
    for each, cells in cells_of.items():
        affected, reason = _is_affected(each, changes) if changes else (True, "")
        if changes and cells and (affected or each.job not in why):
            why[each.job] = reason
        for cell in (cells if choice.every_cell else cells[:1]) if affected else ():
            started.add(planner.run(each, cell).job.job)
    runs = planner.in_order()
    needed = {run.job.job for run in runs} - started
    why |= dict.fromkeys(needed.intersection(why), "runs: another job needs it")
    return Plan(chosen.tier, runs, why, changes.base if changes else None)


def runs_of_tiers(matrix: Matrix, tiers: Sequence[str | None], choice: Choice) -> list[Run]:
    """List each run of any of the tiers once. The choice may leave some tiers empty."""
    runs: dict[RunId, Run] = {}
    refusals = []
    for tier in tiers:
        try:
            plan = make_plan(matrix, dataclasses.replace(choice, matrix=True, tier=tier))
        except InputError as refusal:
            if tier and tier not in matrix.tiers.names:
                raise
            refusals.append(refusal)
        else:
            runs |= {run.id: run for run in plan.runs if run.id not in runs}
    if refusals and not runs:
        raise refusals[0]
    return list(runs.values())


def with_needs(runs: Iterable[Run]) -> set[Run]:
    found = set(runs)
    pending = list(found)
    while pending:
        new = set(pending.pop().needs) - found
        found |= new
        pending += new
    return found


def _wanted_jobs(matrix: Matrix, job: str | None, variant: str | None) -> list[JobVariant]:
    if job is None:
        return matrix.variants
    if job not in matrix.jobs:
        fix = f"{suggest(job, matrix.jobs, 'Jobs')}\nJobs other than build are listed under jobs."
        raise InputError(f'matrix.yaml has no job "{job}"', fix)
    found = [each for each in matrix.jobs[job] if variant in (None, each.variant)]
    if not found:
        names = [each.variant for each in matrix.jobs[job] if each.variant]
        raise InputError(f'job "{job}" has no variant "{variant}"', suggest(str(variant), names))
    return found


def _nothing_to_run(job: JobVariant, chosen: Chosen) -> InputError:
    if job.spec.tiers and chosen.tier not in job.spec.tiers:
        fix = f"It runs in: {', '.join(job.spec.tiers)}. Choose one with --tier."
        return InputError(f'job "{job.job}" does not run in tier "{chosen.tier}"', fix)
    cells = count(len(chosen.cells), "chosen cell")
    return InputError(f'job "{job.job}" runs in none of {cells}', f"It runs when {job.when.text}.")


def _is_affected(job: JobVariant, changes: Changes) -> tuple[bool, str]:
    if changes.doubt:
        return True, f"runs: {changes.doubt}"
    if path := next(filter(job.path_filter.selects, changes.files), None):
        return True, f"runs: {path} changed"
    if not changes.files:
        return False, "does not run: nothing changed"
    return False, f"does not run: its filters leave out {count(len(changes.files), 'changed file')}"


class _Planner:
    """A maker of runs, which makes each once, together with its needs."""

    def __init__(self, matrix: Matrix, chosen: Chosen, asked_for: str | None) -> None:
        self._matrix = matrix
        self._chosen = chosen
        self._asked_for = asked_for
        self._runs: dict[tuple[JobVariant, Cell | None], Run] = {}
        self._cells: dict[JobVariant, dict[Cell | None, None]] = {}

    def cells_for(self, job: JobVariant) -> list[Cell | None]:
        return list(self._cell_set(job))

    def _cell_set(self, job: JobVariant) -> dict[Cell | None, None]:
        if job not in self._cells:
            cells: Sequence[Cell | None] = [None] if job.runs_in_tier(self._chosen.tier) else []
            if job.in_cell:
                matching = [cell for cell in self._chosen.cells if self._applies(job, cell)]
                cells = _cell_for_all(matching) if job.spec.once else matching
            self._cells[job] = dict.fromkeys(cells)
        return self._cells[job]

    def _applies(self, job: JobVariant, cell: Cell) -> bool:
        tiers = self._chosen.tiers_of_named.get(cell, [self._chosen.tier])
        # A rerun names a job and a cell, and must work whichever tier the two met in.
        if job.job != self._asked_for:
            tiers = [self._chosen.tier if self._chosen.tier in tiers else tiers[0]]
        return any(map(job.runs_in_tier, tiers)) and job.when.matches(cell.values)

    def run(self, job: JobVariant, cell: Cell | None) -> Run:
        if (job, cell) not in self._runs:
            self._runs[job, cell] = Run(job, cell, tuple(dict.fromkeys(self._needs(job, cell))))
        return self._runs[job, cell]

    def _needs(self, job: JobVariant, cell: Cell | None) -> Iterable[Run]:
        for name in job.needs:
            for needed in self._matrix.jobs[name]:
                cells = self._cell_set(needed)
                if cell in cells:
                    yield self.run(needed, cell)
                    continue
                if cell is None or needed.spec.once or not needed.in_cell:
                    yield from (self.run(needed, other) for other in cells)
                # The needed job has no run here, so what it would have waited for is ours to.
                if cell and needed.in_cell:
                    yield from self._needs(needed, cell)

    def in_order(self) -> list[Run]:
        jobs = {job: i for i, job in enumerate(self._matrix.variants)}
        cells: dict[Cell | None, int] = {cell: i for i, cell in enumerate(self._chosen.cells)}
        return sorted(self._runs.values(), key=lambda run: (jobs[run.job], cells.get(run.cell, 0)))
