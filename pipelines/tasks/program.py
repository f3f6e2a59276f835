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
from pipelines.tasks.command import InvokeTask, end_without_reader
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
        names_by_heading = {}
        built_in: set[str] = set()
        for heading, commands in GROUPS.items():
            names_by_heading[heading] = [command.task_name() for command in commands]
            built_in.update(names_by_heading[heading])
        added = [name for name in self.collection.tasks if name not in built_in]
        if added:
            names_by_heading["This project's own"] = added

        for heading, names in names_by_heading.items():
            print(f"\n{heading}:")
            for name in names:
                print(f"  {name:<12} {self.collection[name].__doc__}")
        print(
            "\n`TASK --help` lists its options. Also: --version, --print-completion-script SHELL."
        )

    def print_task_help(self, name: str) -> None:
        """Print our help for a task of ours, and invoke's for a project's plain invoke task."""
        task = self.collection[name]
        if isinstance(task, InvokeTask):
            print(task.usage())
        else:
            super().print_task_help(name)

    def execute(self) -> None:
        """Run the tasks. Ctrl-C gets our exit status, and not invoke's 1."""
        try:
            super().execute()
        except KeyboardInterrupt:
            raise Exit(code=ExitStatus.INTERRUPTED) from None

    def _with_usage_status(self, parse: Callable[[], None]) -> None:
        """Do a step of invoke's parsing, and exit with our status and words if it fails."""
        try:
            parse()
        except ParseError as error:
            raise Exit(self._usage_message(error), code=ExitStatus.BAD_INPUT) from None
        except ValueError as error:  # a word given to one of invoke's own number flags
            raise Exit(f"invalid number: {error}", code=ExitStatus.BAD_INPUT) from None

    def _usage_message(self, error: ParseError) -> str:
        """Reword invoke's complaint about the command line, and add what to do about it."""
        message = str(error)
        task = error.context
        if "required positional" in message and task:
            missing = task.missing_positional_args[0]
            return f"{task.name} needs {str(missing.name).upper()}\n  {missing.help}"
        if not message.startswith("No idea what"):
            return message

        # invoke says: No idea what 'biuld' is!
        quoted_word = message.removeprefix("No idea what ").removesuffix(" is!")
        word = quoted_word[1:-1]
        if not (task and task.name):
            return self._unknown_task_message(word)
        if word.startswith("-"):
            return f'{task.name} has no flag "{word}"\n  {suggest(word, task.flags, "Flags")}'
        return f'{task.name} does not take "{word}"\n  See `{self.binary} {task.name} --help`.'

    def _unknown_task_message(self, word: str) -> str:
        fix = f"`{self.binary} --help` lists the tasks, and `run JOB` runs a job of matrix.yaml."
        if word != "help":  # which is no typo for "shell"
            fix = did_you_mean(word, self.collection.task_names) or fix
        return f'unknown task "{word}"\n  {fix}'


def main(tasks: Collection = namespace, binary: str = "pipelines") -> None:
    """Run the command line with these tasks. `binary` is the program's name in the help."""
    program = _Program(
        name="pipelines", version=__version__, namespace=tasks, binary=binary, binary_names=[binary]
    )
    arguments = sys.argv[1:]
    # Before the task's name the flag would be invoke's own, which shows how it parses arguments.
    if len(arguments) > 1 and arguments[0] in ("--debug", "-d"):
        arguments = [*arguments[1:], "--debug"]
    try:
        program.run([sys.argv[0], *arguments])
    except BrokenPipeError:  # invoke prints the help outside any task
        sys.exit(end_without_reader())
