"""The commands that a cell would run in a container, for reading."""

import shlex

from pipelines.engines.base import CONTAINER_FOLDERS
from pipelines.errors import InputError
from pipelines.matrix.cells import Cell
from pipelines.matrix.plan import describe
from pipelines.project.project import Project
from pipelines.runner.place import Place
from pipelines.runner.systems import system_of


def commands_in(project: Project, cell: Cell) -> dict[str, str]:
    try:
        place = Place(cell, system_of(project), project.matrix.catalogue, CONTAINER_FOLDERS)
    except InputError as error:
        return {"build": f"# {error.cause}"}
    steps = place.steps({path.name for path in project.source.iterdir()})
    options = shlex.join(place.settings.configure)
    for name, text in steps.items():
        if name == "configure" or place.make_options:
            steps[name] = text.replace('"$@"', options).rstrip()
    test = steps.pop("test")
    for job in project.matrix.variants:
        if job.job != "build" and job.in_cell and job.when.matches(cell.values):
            steps[f"job {describe((job.job, None, job.variant))}"] = place.job(job.spec).run or test
    return {name: text for name, text in steps.items() if text}
