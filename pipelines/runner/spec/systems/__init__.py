"""Build systems: the commands with which each configures, compiles, installs and tests."""

from pathlib import Path

from pipelines.errors import InputError
from pipelines.project.project import Project
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.registry import Registry

SYSTEMS: Registry[BuildSystem] = Registry(
    __name__,
    {
        "autotools": "autotools:AUTOTOOLS",
        "cmake": "cmake:CMAKE",
        "meson": "meson:MESON",
        "make": "make:MAKE",
    },
)
"""The build systems, in the order in which they are tried on a project with files of several."""


def system_of(project: Project) -> BuildSystem:
    """Return a project's build system, with its commands adapted to the project's layout."""
    settings = project.config.project
    system = SYSTEMS[settings.system] if settings.system else detect_system(project.top_folder)
    if settings.in_source and system.name == "meson":
        raise InputError("Meson never builds in the source folder", "Remove project.in-source.")
    return system.laid_out(settings.subfolder, in_source=settings.in_source)


def detect_system(source: Path) -> BuildSystem:
    """Tell the build system by the files at the top of a folder. Raises InputError if none fits."""
    for system in SYSTEMS.values():
        if any((source / name).is_file() for name in system.markers):
            return system
    markers = ", ".join(system.markers[0] for system in SYSTEMS.values())
    raise InputError(
        f"cannot tell the build system: {source} has none of {markers}",
        "Set project.subfolder to the folder that has one, or project.system and steps.",
    )
