"""Build systems: the commands with which each configures, compiles, installs and tests."""

from pathlib import Path

from pipelines.errors import InputError
from pipelines.matrix.kinds import BUILD
from pipelines.project.project import Project
from pipelines.project.pyproject import PyProject
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.registry import Registry

SYSTEMS: Registry[BuildSystem] = Registry(
    __name__,
    {
        "autotools": "autotools:AUTOTOOLS",
        "cmake": "cmake:CMAKE",
        "meson": "meson:MESON",
        "make": "make:MAKE",
        "python": "python:PYTHON",
    },
)
"""The build systems, in the order in which they are tried on a project with files of several."""


def system_of(project: Project) -> BuildSystem:
    """Return a project's build system, with its commands adapted to the project's layout."""
    settings = project.config.project
    if settings.system:
        system = SYSTEMS[settings.system]
    elif _is_built_as_wheel(project):
        system = SYSTEMS["python"]
    else:
        system = detect_system(project.top_folder)
    if settings.in_source and system.name == "meson":
        raise InputError("Meson never builds in the source folder", "Remove project.in-source.")
    return system.laid_out(settings.subfolder, in_source=settings.in_source)


def _is_built_as_wheel(project: Project) -> bool:
    """Say whether a wheel is all that the project makes.

    The build files of such a project often work only under its backend.
    """
    jobs = project.matrix.variants
    folders = [project.source / project.wheel_folder(job.spec) for job in jobs if job.spec.wheel]
    if project.top_folder not in folders:
        return False
    markers = [marker for system in SYSTEMS.values() for marker in system.markers]
    if not any((project.top_folder / marker).is_file() for marker in markers):
        return True
    uses_build = any(BUILD in job.needs or job.spec.abi for job in jobs)
    return bool(PyProject.read(project.top_folder).drives) and not uses_build


def detect_system(source: Path) -> BuildSystem:
    """Tell the build system by the files at the top of a folder. Raises InputError if none fits."""
    for system in SYSTEMS.values():
        if any((source / name).is_file() for name in system.markers):
            return system
    markers = ", ".join(system.markers[0] for system in SYSTEMS.values() if system.markers)
    raise InputError(
        f"cannot tell the build system: {source} has none of {markers}",
        "Set project.subfolder to the folder that has one, or project.system and steps.",
    )
