"""The invoke tasks. A project's tasks.py is `from pipelines.tasks import namespace`."""

from invoke.collection import Collection

from pipelines.tasks.command import InvokeTask
from pipelines.tasks.definitions import GROUPS


def _collect_tasks() -> Collection:
    tasks: list[InvokeTask] = []
    for commands in GROUPS.values():
        tasks += map(InvokeTask, commands)
    return Collection(*tasks)


namespace = _collect_tasks()

__all__ = ["namespace"]
