"""The job that builds the project's wheel, installs that in a fresh environment, and tests it."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import asdict, replace

from pipelines.config.model import Steps
from pipelines.errors import RunFailure
from pipelines.images.environment import with_prefix
from pipelines.matrix.plan import Run
from pipelines.project.pyproject import PyProject
from pipelines.runner.building.build import build_tree
from pipelines.runner.checks.evidence import Evidence, Finds, left_out
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.jobs.command import run_in_container
from pipelines.runner.jobs.workspaces import open_without_tree
from pipelines.runner.repeats.commits import context_for_side_build
from pipelines.runner.sites.base import Command
from pipelines.runner.sites.cell.delivery import Delivery
from pipelines.runner.spec.layout import JUNIT
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolve import steps_of
from pipelines.runner.spec.resolver import Resolver
from pipelines.runner.spec.systems.python import MAKE_WHEEL, PYTHON
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_FOLDER = "wheel"
_QUOTED_FOLDER = f'"$BUILD_DIR/../{_FOLDER}"'
_FROM_SDIST = "PIPELINES_SDIST"
_SDIST_FIX = (
    "If the job passes outside a release, the sdist lacks a file. "
    "With setuptools, list that in MANIFEST.in."
)


class WheelSpec(RunSpec, frozen=True, kw_only=True):
    """The spec of a wheel's test, with that of its build."""

    wheel_cell: CellSpec
    """The cell, with Python's backend for its build system."""
    build_environment: Variables
    unused_options: tuple[str, ...]
    """The cell's options that are for another build system than the backend's."""


def resolve_wheel(run: Run, resolver: Resolver) -> WheelSpec:
    spec = resolver.spec(run)
    cell = spec.cell
    assert cell is not None
    folder = resolver.project.wheel_folder(spec.job)
    pyproject = PyProject.read(resolver.project.source / folder)

    settings = cell.settings
    if cell.system.name != "python":
        settings = replace(settings, steps=Steps(bootstrap=settings.steps.bootstrap))
    takes_options = cell.system.name in ("python", pyproject.drives)
    unused_options = () if takes_options else settings.configure
    if unused_options:
        settings = replace(settings, configure=())
    system = PYTHON.laid_out(folder or None, in_source=True)
    wheel_cell = replace(
        cell, system=system, settings=settings, steps=steps_of(settings, system, ()), makes_own=()
    )

    values = spec.environment.values
    for_build = dict(values)
    if spec.job.wheel_name:
        for_build["PIPELINES_WHEEL_NAME"] = spec.job.wheel_name
    if run.id == resolver.options.sdist:
        for_build[_FROM_SDIST] = "1"
    # pytest then tells which tests ran. Its cache would go among the sources.
    for_pytest = f"--junitxml={cell.folders.root}/{JUNIT} -p no:cacheprovider"
    for_test = {**values, "PYTEST_ADDOPTS": f"{for_pytest} {values.get('PYTEST_ADDOPTS', '')}"}
    paths = with_prefix(spec.environment.prepend, values["INSTALL_DIR"], ["PATH"])
    job = replace(spec.job, run=spec.job.run or f"{MAKE_WHEEL} import {_QUOTED_FOLDER}")
    return WheelSpec(
        **asdict(replace(spec, job=job, environment=Variables(for_test, paths), build=None)),
        wheel_cell=wheel_cell,
        build_environment=Variables(for_build, spec.environment.prepend),
        unused_options=unused_options,
    )


def run_wheel_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    spec = context.spec
    assert isinstance(spec, WheelSpec)
    yield left_out("the wheel's backend does not take these options", spec.unused_options)
    built = yield from _build_wheel(context, spec, stop)

    def add_files(delivery: Delivery) -> None:
        delivery.add_sources(context.inputs.snapshot)
        delivery.archive.add_path(_FOLDER, built)

    # It starts in the empty build folder, so that no source is imported by its place.
    with open_without_tree(context, add_files, stop, folder="build") as site:
        context.log.activity.step = "installing the wheel"
        text = f"{MAKE_WHEEL} install {_QUOTED_FOLDER}"
        install = Command(text=text, timeout=spec.timeout, is_preparation=True)
        failure = site.run(install, stop).failure
        if failure:
            failure.cause = f"the wheel does not install: {failure.cause}"
            raise failure
        yield from run_in_container(context, site, None, stop)
    shutil.copytree(built, context.files.artifacts, dirs_exist_ok=True)


def _build_wheel(context: RunContext, spec: WheelSpec, stop: Stop) -> Finds[Path]:
    """Build as a cell does, with all its checks, and return the folder that has the wheel."""
    inputs = context.inputs
    like = replace(spec, cell=spec.wheel_cell, environment=spec.build_environment, secrets=())
    job, _, variant = spec.id
    name = f"{job}-{digest(variant)[:8]}"
    build = context_for_side_build(context, name, like, inputs.snapshot, inputs.image)
    try:
        for evidence in build_tree(build, stop):
            # `untested` goes by the cell's own build.
            yield dataclasses.replace(evidence, lacks_branches=False, tree="", step_times={})
    except RunFailure as failure:
        if _FROM_SDIST in spec.build_environment.values:
            failure.cause = f"the wheel does not build from its sdist: {failure.cause}"
            failure.fix = _SDIST_FIX
        raise
    return build.files.install


JOB = JobType(resolve=resolve_wheel, run=run_wheel_job)
