"""What can be said of runs beforehand, for `matrix --explain` and dry runs. Nothing here runs."""

import shlex
import shutil
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from pipelines.engines.base import Engine
from pipelines.engines.host import require_devices
from pipelines.errors import CannotHonour
from pipelines.matrix.cells import Cell
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.plan import Plan, Run, describe
from pipelines.project.project import Project
from pipelines.project.source_files import list_files
from pipelines.runner.abilities import require_abilities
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
    resolver = _resolver(project, options, options.open_engine(print, Stop()))
    build = Run(project.matrix.jobs[BUILD][0], cell, ())
    runs = [build]
    for job in project.matrix.variants:
        if job.in_cell and job.job != BUILD and job.matches(cell):
            needs = (build,) if BUILD in job.needs else ()
            runs.append(Run(job, cell, needs))
    return [resolver.spec(run, image=False) for run in runs]


def obstacles_here(project: Project, options: RunOptions, plan: Plan) -> Iterator[tuple[Run, str]]:
    """Yield each run that this machine is known not to be able to do, with the reason."""
    engine = options.open_engine(print, Stop())
    resolver = _resolver(project, options, engine)
    for run in plan.runs:
        spec = resolver.spec(run, image=False)
        cluster = project.config.clusters.get(spec.job.cluster or "")
        if spec.job.nodes and cluster and cluster.type != "containers":
            if cluster.type == "slurm" and not (cluster.login or shutil.which("sbatch")):
                yield run, "it has no sbatch, and the cluster has no login"
            continue
        try:
            require_abilities(replace(spec, needs_nodes=bool(spec.job.nodes)), engine.abilities)
            if engine.is_on_this_machine:
                require_devices(spec.resources)
        except CannotHonour as obstacle:
            yield run, obstacle.cause


def _resolver(project: Project, options: RunOptions, engine: Engine) -> Resolver:
    list_sources = partial(list_files, project.source)
    return Resolver(project, options, engine, Stop(), list_sources, instruments_of)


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
