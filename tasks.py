"""The tasks of pipelines, and `test` and `manual` for those who work on it."""

import subprocess
import sys
from pathlib import Path

from pipelines.tasks import namespace
from pipelines.tasks.command import InvokeTask, Switch, TaskBase
from pipelines.tasks.program import main


class TestTask(TaskBase):
    """Check pipelines: ruff, mypy, import-linter, unit tests, and tests on a real engine."""

    full = Switch("Add the slow tests, and a second pass on Docker 28.")

    def run(self) -> int:
        slow = (
            ["-s", "lint", "unit", "integration", "docker-28", "--", "--full"] if self.full else []
        )
        return subprocess.call([sys.executable, "-m", "nox", *slow], cwd=Path(__file__).parent)


class ManualTask(TaskBase):
    """Rewrite the manual's tables of keys from the config model."""

    def run(self) -> None:
        from pipelines.config.key_docs import with_current_tables

        for page in Path(__file__).with_name("docs").glob("*.md"):
            page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")


namespace.add_task(InvokeTask(TestTask))
namespace.add_task(InvokeTask(ManualTask))

if __name__ == "__main__":
    main(namespace, "./invoke")
