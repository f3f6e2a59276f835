"""Debian as a stand-in, so that `init --try` can try a cell whose own image cannot be had."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from pipelines.config.model import GitHub, Settings
from pipelines.config.problems import Problems
from pipelines.errors import InputError, PipelinesError
from pipelines.images.recipe import base_of
from pipelines.matrix.cells import Cell
from pipelines.matrix.kinds import BUILD
from pipelines.matrix.matrix import resolve_matrix
from pipelines.project.project import Project
from pipelines.runner.runner import Runner
from pipelines.support.debug import logger


def lacks_image(cell: Cell, runner: Runner) -> bool:
    """Say whether a cell's base image is neither here nor at a registry in reach."""
    base = base_of(cell)
    if base is None or base.suite:  # One with a suite can be made from Debian's packages.
        return False
    try:
        runner.images.builder.request(base).result()
    except PipelinesError as error:
        logger.debug("the image %s cannot be had: %s", base.image, error)
        return True
    return False


def on_debian(project: Project, cell: Cell, absent_packages: Collection[str]) -> Project:
    """Return the project with one cell only, which is as like `cell` as Debian allows."""
    config = project.config
    packages = [name for name in cell.raw_settings.packages if name not in absent_packages]
    settings = replace(cell.raw_settings, image=None, family=None, packages=tuple(packages))
    jobs = {}
    for name in (BUILD, "unit"):
        if name in config.jobs:
            jobs[name] = replace(config.jobs[name], when={}, tiers=None, needs=None, variants={})

    for distro, compiler in _toolchains_like(cell, project):
        values = {**cell.values, "distro": distro, "compiler": compiler}
        narrowed = replace(
            config,
            settings=settings,
            axes={axis: {value: Settings()} for axis, value in values.items()},
            overrides=(),
            exclude=(),
            tiers={},
            jobs=jobs,
            github=GitHub(),
            release=None,
        )
        try:
            matrix = resolve_matrix(narrowed, project.matrix.catalogue, Problems())
        except InputError as error:
            logger.debug("%s with %s cannot stand in: %s", distro, compiler, error)
        else:
            return Project(project.file, matrix)
    return project


def _toolchains_like(cell: Cell, project: Project) -> Iterator[tuple[str, str]]:
    """Yield pairs of a Debian and a compiler: the cell's own version first, and then any."""
    tools = cell.toolchain
    catalogue = project.matrix.catalogue
    debians = {name: distro for name, distro in catalogue.distros.items() if distro.suite}
    kind = tools.compiler_kind
    for name in debians:
        yield name, f"{kind}-{tools.compiler_version}" if tools.compiler_version else kind
    for name, distro in debians.items():
        yield name, kind
        for version in distro.compilers[kind].versions if kind in distro.compilers else ():
            yield name, f"{kind}-{version}"
