"""A whole matrix.yaml, read and checked: its axes, tiers and jobs."""

import itertools
from dataclasses import dataclass

from pipelines.config.model import Config
from pipelines.config.problems import Problem, Problems
from pipelines.matrix import validation
from pipelines.matrix.axes import Axes
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cells import CellRules
from pipelines.matrix.jobs import JobVariant, resolve_jobs
from pipelines.matrix.tiers import Tiers


@dataclass(frozen=True, slots=True)
class Matrix:
    """A matrix.yaml that has passed every check."""

    config: Config
    catalogue: Catalogue
    axes: Axes
    tiers: Tiers
    jobs: dict[str, list[JobVariant]]
    """The variants of each job. A job comes after those that it needs."""
    warnings: list[Problem]

    @property
    def variants(self) -> list[JobVariant]:
        """The variants of all jobs, in the order of the jobs."""
        return list(itertools.chain.from_iterable(self.jobs.values()))


def resolve_matrix(config: Config, catalogue: Catalogue, problems: Problems) -> Matrix:
    """Check a config, and expand it into tiers of cells and variants of jobs.

    Raises ConfigError with the config's mistakes, together with any already in `problems`.
    """
    axes = Axes(config, catalogue, problems)
    rules = CellRules(config, axes, problems)
    jobs = resolve_jobs(rules, problems)
    variants = list(itertools.chain.from_iterable(jobs.values()))
    tiers = Tiers(rules, variants, problems)
    validation.check_config(config, axes, variants, problems)
    # Cells made from a wrong file would only add mistakes that follow from the first ones.
    problems.raise_any()

    tiers.expand(problems)
    validation.check_cells(rules, tiers, variants, problems)
    problems.raise_any()

    warnings = list(validation.warnings(rules, tiers, variants))
    return Matrix(config, catalogue, axes, tiers, jobs, warnings)
