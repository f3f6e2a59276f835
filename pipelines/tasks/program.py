"""The `pipelines` command: invoke, with our tasks and with exit status 2 for a usage error."""

import sys
from collections.abc import Callable

from invoke.collection import Collection
from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from pipelines import __version__
from pipelines.errors import ExitStatus
from pipelines.support.text import did_you_mean, suggest
from pipelines.tasks import namespace
from pipelines.tasks.command import InvokeTask
from pipelines.tasks.definitions import GROUPS


class _Program(Program):
    """invoke's command line, with our help and our messages."""

    def parse_core(self, argv: list[str] | None) -> None:
        self._with_usage_status(lambda: super(_Program, self).parse_core(argv))

    def parse_tasks(self) -> None:
        self._with_usage_status(super().parse_tasks)

    def parse_cleanup(self) -> None:
        self._with_usage_status(super().parse_cleanup)

    def print_help(self) -> None:
        """List the tasks by what people do. invoke's own options are of no use to ours."""
        print(f"Usage: {self.binary} TASK [--options]")
        groups = {title: [c.task_name() for c in group] for title, group in GROUPS.items()}
        listed = [name for names in groups.values() for name in names]
        groups["This project's own"] = [
            name for name in self.collection.tasks if name not in listed
        ]
        for title, names in groups.items():
            rows = (f"\n  {name:<12} {self.collection[name].__doc__}" for name in names)
            print(f"\n{title}:{''.join(rows)}\n" if names else "", end="")
        print(
            "\n`TASK --help` lists its options. Also: --version, --print-completion-script SHELL."
        )

    def print_task_help(self, name: str) -> None:
        task = self.collection[name]
        if isinstance(task, InvokeTask):
            print(task.usage())
        else:
            super().print_task_help(name)

    def execute(self) -> None:
        try:
            super().execute()
        except KeyboardInterrupt:
            raise Exit(code=ExitStatus.INTERRUPTED) from None

    def _with_usage_status(self, parse: Callable[[], None]) -> None:
        try:
            parse()
        except ParseError as error:
            raise Exit(self._explained(error), code=ExitStatus.BAD_INPUT) from None
        except ValueError as error:  # a word given to one of invoke's own number flags
            raise Exit(f"invalid number: {error}", code=ExitStatus.BAD_INPUT) from None

    def _explained(self, error: ParseError) -> str:
        message = str(error)
        if "required positional" in message and error.context:
            (first, *_) = error.context.missing_positional_args
            return f"{error.context.name} needs {str(first.name).upper()}\n  {first.help}"
        if not message.startswith("No idea what"):
            return message
        word = message.removeprefix("No idea what ").removesuffix(" is!")[1:-1]
        task = error.context.name if error.context else None
        if task and error.context and word.startswith("-"):
            return f'{task} has no flag "{word}"\n  {suggest(word, error.context.flags, "Flags")}'
        if task:
            return f'{task} does not take "{word}"\n  See `{self.binary} {task} --help`.'
        near = "" if word == "help" else did_you_mean(word, self.collection.task_names)
        other = f"`{self.binary} --help` lists the tasks, and `run JOB` runs a job of matrix.yaml."
        return f'unknown task "{word}"\n  {near or other}'


def main(tasks: Collection = namespace, binary: str = "pipelines") -> None:
    program = _Program(
        name="pipelines", version=__version__, namespace=tasks, binary=binary, binary_names=[binary]
    )
    arguments = sys.argv[1:]
    # Before the task's name the flag would be invoke's own, which shows how it parses arguments.
    if len(arguments) > 1 and arguments[0] in ("--debug", "-d"):
        arguments = [*arguments[1:], "--debug"]
    program.run([sys.argv[0], *arguments])
