"""Readers that find a project's dependencies, options and tests in its build files.

A reader matches patterns and runs nothing, so its answers are guesses. `init --try` tests them.
"""

from collections.abc import Callable

from pipelines.adoption.readers.base import Declarations, ProjectFiles
from pipelines.support.registry import Registry

READERS: Registry[Callable[[ProjectFiles, str], Declarations]] = Registry(
    __name__,
    {
        "autotools": "autotools:read",
        "cmake": "cmake:read",
        "meson": "meson:read",
        "make": "make:read",
    },
)
"""Each build system's reader. It takes the project's files and the folder of the top build file."""
