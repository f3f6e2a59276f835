"""Each job and cell of a matrix.yaml as a nox session. In a noxfile.py:

    from pipelines.nox import register_sessions

    register_sessions()

`nox -s "matrix-unit(debian-13_gcc)"` then runs one cell, and `nox -s matrix-unit` all.
"""

import sys
from pathlib import Path

import nox

from pipelines.matrix.choice import Choice, choose
from pipelines.matrix.jobs import JobVariant
from pipelines.project.project import Project, open_project


def register_sessions(file: str | Path | None = None, *, tier: str | None = None) -> None:
    """Register a session for each job in the cells of `tier`, or of every tier.

    The names are prefixed because nox lets a later session replace an earlier one.
    """
    project = open_project(file)
    for job, variants in project.matrix.jobs.items():
        cell_ids = _cell_ids(project, variants, tier)
        if cell_ids:
            _register(project, job, cell_ids)


def _cell_ids(project: Project, variants: list[JobVariant], tier: str | None) -> list[str]:
    """List the cells of `tier`, or of every tier, in which any variant of a job runs."""
    tier_names = [tier] if tier else project.matrix.tiers.names
    cell_ids = []
    for tier_name in tier_names:
        cells = choose(project.matrix, Choice(tier=tier_name)).cells
        for variant in variants:
            if variant.in_cell and variant.runs_in_tier(tier_name):
                matching = [cell.id for cell in cells if variant.when.matches(cell.values)]
                cell_ids += matching[:1] if variant.spec.once else matching
    return list(dict.fromkeys(cell_ids))


def _register(project: Project, job: str, cell_ids: list[str]) -> None:
    """Register the session matrix-`job`, with the cell as its parameter."""

    def run(session: nox.Session, cell: str) -> None:
        arguments = ["run", job, "--only", cell, "--file", str(project.file), *session.posargs]
        session.run(sys.executable, "-m", "pipelines", *arguments, external=True)

    run.__doc__ = f"Run the {job} job of {project.file.name} in one cell."
    parameters = [nox.param(cell_id, id=cell_id) for cell_id in cell_ids]
    register = nox.session(name=f"matrix-{job}", python=False, default=False, tags=["matrix"])
    register(nox.parametrize("cell", parameters)(run))
