"""Each job and cell of a matrix.yaml as a nox session. In a noxfile.py:

    from pipelines.nox import register_sessions

    register_sessions()

`nox -s "matrix-unit(debian-13_gcc)"` then runs one cell, and `nox -s matrix-unit` all.
"""

import sys
from pathlib import Path

import nox

from pipelines.matrix.plan import cells_of_job
from pipelines.project.project import Project, open_project


def register_sessions(file: str | Path | None = None, *, tier: str | None = None) -> None:
    """Register a session for each job in the cells of `tier`, or of every tier.

    The names are prefixed because nox lets a later session replace an earlier one.
    """
    project = open_project(file)
    for job in project.matrix.jobs:
        cell_ids = _cell_ids(project, job, tier)
        if cell_ids:
            _register(project, job, cell_ids)


def _cell_ids(project: Project, job: str, tier: str | None) -> list[str]:
    """List the cells of `tier`, or of every tier, in which any variant of a job runs."""
    tier_names = [tier] if tier else project.matrix.tiers.names
    cell_ids = []
    for tier_name in tier_names:
        cell_ids += [cell.id for cell in cells_of_job(project.matrix, job, tier_name)]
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
