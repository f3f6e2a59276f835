"""The specs and the commands of a cell's runs, for `matrix --explain`. Nothing here runs."""

import shlex
from functools import partial

from pipelines.matrix.cells import Cell
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Run, describe
from pipelines.project.project import Project
from pipelines.project.source_files import list_files
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.options import RunOptions
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.stop import Stop


def resolve_jobs_of_cell(project: Project, cell: Cell) -> list[RunSpec]:
    """Resolve each job of a cell, the build first, without running anything.

    The specs have no image, since naming an image runs the user's `setup-key` command.
    """
    options = RunOptions()
    stop = Stop()
    engine = options.open_engine(print, stop)
    list_sources = partial(list_files, project.source)
    resolver = Resolver(project, options, engine, stop, list_sources, instruments_of)
    build = Run(project.matrix.jobs[BUILD][0], cell, ())
    runs = [build]
    for job in project.matrix.variants:
        if job.in_cell and job.job != BUILD and job.when.matches(cell.values):
            needs = (build,) if BUILD in job.needs else ()
            runs.append(Run(job, cell, needs))
    return [resolver.spec(run, image=False) for run in runs]


def shell_commands(specs: list[RunSpec]) -> dict[str, str]:
    """Map each step of a cell's build, and then each of its jobs, to the bash that it runs."""
    build, *jobs = specs
    cell = build.cell
    assert cell is not None
    options = shlex.join(cell.settings.configure)
    commands = {}
    for step, text in cell.steps.items():
        takes_options = step == "configure" or cell.make_options
        commands[step] = text.replace('"$@"', options).rstrip() if takes_options else text
    test_step = commands.pop("test")
    for spec in jobs:
        job, _cell, variant = spec.id
        title = f"job {describe((job, None, variant))}"
        if spec.job.run:
            commands[title] = spec.job.run
        elif spec.kind == "command":
            commands[title] = test_step
        else:
            commands[title] = f"# built in: {spec.job.analyse or spec.kind}"
    return {title: text for title, text in commands.items() if text}
