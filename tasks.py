"""The toolkit's tasks, and `test` and `manual` for the toolkit itself."""

import subprocess
import sys
from pathlib import Path

from pipelines.tasks import namespace
from pipelines.tasks.command import Args, Flag, command
from pipelines.tasks.program import main


@command(Flag("full", "Add the slow tests."))
def test(args: Args) -> int:
    """Check the toolkit: ruff, mypy, import-linter, unit tests, and tests on a real engine."""
    slow = ["--", "--full"] if args.full else []
    return subprocess.call([sys.executable, "-m", "nox", *slow], cwd=Path(__file__).parent)


@command()
def manual(args: Args) -> None:
    """Rewrite the manual's tables of keys from the config model."""
    from pipelines.config.meanings import with_current_tables

    for page in Path(__file__).with_name("docs").glob("*.md"):
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")


namespace.add_task(test)
namespace.add_task(manual)

if __name__ == "__main__":
    main(namespace, "./invoke")
