"""What a cell's runs would be in a container, for reading."""

import shlex

from pipelines.matrix.cells import Cell
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Run, describe
from pipelines.project.project import Project
from pipelines.project.source_files import list_files
from pipelines.runner.options import RunOptions
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.stop import Stop


def specs_in(project: Project, cell: Cell) -> list[RunSpec]:
    """Resolve each job of a cell, the build first. Images are left out: they run `setup-key`."""
    options = RunOptions()
    stop = Stop()
    resolver = Resolver(
        project, options, options.open_engine(print, stop), stop, lambda: list_files(project.source)
    )
    build = Run(project.matrix.jobs[BUILD][0], cell, ())
    jobs = (job for job in project.matrix.variants if job.in_cell and job.job != BUILD)
    runs = [
        Run(job, cell, (build,) if BUILD in job.needs else ())
        for job in jobs
        if job.when.matches(cell.values)
    ]
    return [resolver.spec(run, image=False) for run in (build, *runs)]


def commands_of(specs: list[RunSpec]) -> dict[str, str]:
    build, *jobs = specs
    assert build.cell is not None
    steps = dict(build.cell.steps)
    options = shlex.join(build.cell.settings.configure)
    for name, text in steps.items():
        if name == "configure" or build.cell.make_options:
            steps[name] = text.replace('"$@"', options).rstrip()
    test = steps.pop("test")
    steps |= {
        f"job {describe((s.id[0], None, s.id[2]))}": s.job.run
        or (test if s.kind == "command" else f"# built in: {s.job.analyse or s.kind}")
        for s in jobs
    }
    return {name: text for name, text in steps.items() if text}
