"""The invoke tasks. A project's tasks.py is `from pipelines.tasks import namespace`."""

import os
import sys

from invoke.collection import Collection

from pipelines.tasks.command import InvokeTask
from pipelines.tasks.definitions import GROUPS


def _restart_in_utf8() -> None:
    """Start the program again in Python's UTF-8 mode, if the locale has another encoding.

    Our scripts and matrix.yaml are UTF-8, and pass through arguments, variables and archives.
    """
    is_program = sys.argv[0] not in ("", "-", "-c")
    if is_program and sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def _collect_tasks() -> Collection:
    tasks: list[InvokeTask] = []
    for commands in GROUPS.values():
        tasks += map(InvokeTask, commands)
    return Collection(*tasks)


_restart_in_utf8()  # on import, so before any task has begun, the project's own included
namespace = _collect_tasks()

__all__ = ["namespace"]
