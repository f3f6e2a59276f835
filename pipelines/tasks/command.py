"""Tasks as classes with typed flags, and the one wrapper that hands them to invoke."""

import contextlib
import gc
import itertools
import json
import os
import pkgutil
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from pipelines import __version__
from pipelines.errors import ExitStatus, InputError, PipelinesError
from pipelines.support import secrets
from pipelines.support.actions import commands_off, is_on_github
from pipelines.support.debug import debug_log, logged_call, logger
from pipelines.support.signals import signals_as_interrupts

T = TypeVar("T")

DEBUG_LOG = "_debug.log"

_LARGEST_NUMBER = 100_000


class Flag(Generic[T]):
    """A command-line flag, which is declared as an attribute of a task's class.

    With `dry_run = Switch("...")` in the class, the task takes --dry-run, and `task.dry_run` on an
    instance is the flag's value.
    """

    kind: ClassVar[type] = str
    """The type as which invoke parses the flag."""
    default: T

    def __init__(self, placeholder: str, help: str) -> None:
        self.placeholder = placeholder
        """What stands for the value in the help, such as "PATH"."""
        self.help = help

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.attribute = attribute
        self.name = attribute.strip("_").replace("_", "-")  # "try" for `try_`

    def __get__(self, task: "TaskBase", owner: type) -> T:
        return self.default  # a value that was given is on the instance, and comes first

    def parse(self, given: Any) -> T:
        """Convert what invoke has parsed to the flag's value."""
        value: T = given
        return value


class Switch(Flag[bool]):
    """A flag that takes no value."""

    kind = bool
    default = False

    def __init__(self, help: str) -> None:
        super().__init__("", help)


class Option(Flag[str | None]):
    """A flag that takes one value."""

    default = None


class Positional(Flag[str]):
    """A word that must follow the task's name."""

    default = ""


class Repeatable(Flag[tuple[str, ...]]):
    """A flag that may be given several times."""

    kind = list
    default = ()

    def parse(self, given: Any) -> tuple[str, ...]:
        return tuple(given)


class Number(Flag[int | None]):
    """A flag that takes a whole number. We parse it, as invoke shows a traceback for a typo."""

    default = None

    def parse(self, given: Any) -> int:
        is_digits = given.isascii() and given.isdecimal()
        # Unlike int, float takes any number of digits.
        if not (is_digits and 0 < float(given) <= _LARGEST_NUMBER):
            raise InputError(f'--{self.name} takes a number from 1 up, not "{given}"', self.help)
        return int(given)


class TaskBase:
    """The base class of tasks. An instance holds the values of the flags of one call.

    A subclass's name gives the task's name, its docstring is the summary in the help, and its
    attributes of type Flag are the flags.
    """

    body: ClassVar[str]
    """The function that does the work, as "module:function". It is imported only when it runs."""

    debug = Switch("Show the debug log as it is written to .pipelines/_debug.log.")

    def run(self) -> int | None:
        """Do the task, and return its exit status."""
        body = pkgutil.resolve_name(f"{__package__}.{self.body}")
        status: int | None = body(self)
        return status

    @classmethod
    def task_name(cls) -> str:
        """Return the word that users type, such as "build" for BuildTask."""
        return cls.__name__.removesuffix("Task").lower()

    @classmethod
    def flags(cls) -> list[Flag[Any]]:
        """List the task's own flags first, then those that it shares."""
        attributes: dict[str, Any] = {}
        for base in cls.__mro__:
            for name, value in vars(base).items():
                attributes.setdefault(name, value)  # a subclass's attribute hides its base's
        return [value for value in attributes.values() if isinstance(value, Flag)]


class _Argument(Argument):
    """An argument of invoke's that is quick to copy."""

    def __deepcopy__(self, memo: dict[int, object]) -> "_Argument":
        """Copy the attributes directly, since invoke copies every task's flags at each start."""
        twin = object.__new__(_Argument)
        attributes = vars(self).copy()
        for name, value in attributes.items():
            if isinstance(value, list):
                attributes[name] = value.copy()
        twin.__dict__ = attributes
        return twin


class InvokeTask(Task[Callable[..., None]]):
    """Adapts a TaskBase to invoke: its flags, its help, and its errors as exit statuses."""

    def __init__(self, command: type[TaskBase]) -> None:
        self._command_class = command
        self._flags = command.flags()

        def call(context: Context, **values: Any) -> None:
            status = self._execute(context, values)
            if status:
                raise Exit(code=status)

        call.__name__ = command.task_name()
        call.__doc__ = command.__doc__
        positional = [flag.attribute for flag in self._flags if isinstance(flag, Positional)]
        super().__init__(call, name=call.__name__, positional=positional, auto_shortflags=False)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """Describe the flags to invoke, which would otherwise read a function's signature."""
        return [_argument_for(flag) for flag in self._flags]

    def usage(self) -> str:
        """Write the text of `TASK --help`."""
        positionals = [flag for flag in self._flags if isinstance(flag, Positional)]
        options = [flag for flag in self._flags if flag not in positionals]
        placeholders = [flag.placeholder for flag in positionals]
        synopsis = " ".join([str(self.name), *placeholders, "[--options]"])
        rows = [(flag.placeholder, flag.help) for flag in positionals]
        rows += [(f"--{flag.name} {flag.placeholder}", flag.help) for flag in options]
        table = [f"  {name:<24} {text}" for name, text in rows]
        return "\n".join([f"Usage: {synopsis}", "", str(self.__doc__), "", *table])

    def _execute(self, context: Context, values: dict[str, Any]) -> int:
        """Run the task with the flags' `values`. Return an exit status, even after an error."""
        _prepare_process()
        # invoke takes the "--help" of `run --help` for the positional word.
        if any(values.get(name) in ("--help", "-h") for name in self.positional):
            print(self.usage())
            return ExitStatus.OK
        try:
            with signals_as_interrupts(), _workflow_commands_off(values):
                command = self._make_command(context, values)
                # A dry run promises to change nothing.
                is_dry = getattr(command, "dry_run", False)
                log_file = None if is_dry else _debug_log_file(values.get("file"))
                with debug_log(log_file, shows_all=command.debug):
                    return _run_logged(command)
        except KeyboardInterrupt:
            return _fail("interrupted", ExitStatus.INTERRUPTED, values)
        except BrokenPipeError:
            return end_without_reader()
        except PipelinesError as error:
            return _fail(str(error), error.status, values)
        except OSError as error:
            return _fail(str(error), ExitStatus.MACHINE, values)
        except Exception:
            report = f"{traceback.format_exc()}This is a bug in pipelines; please report it."
            return _fail(report, ExitStatus.MACHINE, values)

    def _make_command(self, context: Context, values: dict[str, Any]) -> TaskBase:
        """Check the command line, and return the TaskBase with its flags' values set."""
        words = sys.argv[1:]
        if "--" in words:
            raise InputError('words after "--" would be ignored', "Remove them.")
        if context.config.run.dry:  # invoke's own --dry
            if "dry-run" not in (flag.name for flag in self._flags):
                raise InputError(f"{self.name} has no dry run", "`plan` lists what `ci` would do.")
            values = values | {"dry_run": True}
        command = self._command_class()
        for flag in self._flags:
            given = values.get(flag.attribute)
            if flag.kind is not bool:
                _require_value(flag, given, words)
            if given:
                setattr(command, flag.attribute, flag.parse(given))
        return command


def _argument_for(flag: Flag[Any]) -> Argument:
    """Translate a flag for invoke's parser."""
    default = None if flag.kind is str else flag.kind()
    attribute = flag.attribute if flag.attribute != flag.name else None
    return _Argument(
        name=flag.name,
        kind=flag.kind,
        default=default,
        help=flag.help,
        positional=isinstance(flag, Positional),
        attr_name=attribute,
    )


def _prepare_process() -> None:
    """Set up the garbage collector, the masking of logins and the output streams for a task."""
    # __main__ turned the collector off for start-up, whose objects it need never look at.
    gc.freeze()
    gc.enable()
    secrets.declare_logins_in(" ".join([*sys.argv, *os.environ.values()]))
    # invoke turns bytecode off, and each start would then compile the task's modules again.
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A stand-in, such as a StringIO, has none.
            stream.reconfigure(errors="backslashreplace")


def _run_logged(command: TaskBase) -> int:
    """Run a command, and put its arguments, time and exit status in the debug log."""
    with logged_call("pipelines", f"{shlex.join(sys.argv[1:])} (version {__version__})"):
        status = command.run() or ExitStatus.OK
    logger.debug("the exit status is %d", status)
    return status


def _debug_log_file(matrix_file: str | None) -> Path | None:
    """Find the place for the debug log, which a command outside any project does not have."""
    from pipelines.project.project import OUTPUT_FOLDER, find_file  # --help needs neither
    from pipelines.results.storage import prepare_output

    # The task itself reports a missing matrix.yaml, and there is no log yet to note an error in.
    with contextlib.suppress(PipelinesError, OSError):
        file = find_file(matrix_file)
        if file.is_file():
            prepare_output(file.parent / OUTPUT_FOLDER)
            return file.parent / OUTPUT_FOLDER / DEBUG_LOG
    return None


def _require_value(flag: Flag[Any], value: Any, words: Sequence[str]) -> None:
    """Refuse a flag without a value. invoke lets that pass, or takes the next flag for it."""
    texts: list[str] = []
    if flag.kind is list:
        texts += value or ()
    elif value is not None:
        texts.append(value)
    option = f"--{flag.name}"
    # A flag at the very end is followed by nothing, for which the empty text stands.
    for word, next_word in itertools.pairwise([*words, ""]):
        if word == option:
            texts.append(next_word)

    if any(not text or text.startswith("--") for text in texts):
        if isinstance(flag, Positional):
            raise InputError(f"{option}: the {flag.name} comes first", flag.help)
        raise InputError(f"{option}: it needs a value", flag.help)


def end_without_reader() -> int:
    """Drop our remaining output, whose reader has left as `head` does. Return the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return ExitStatus.MACHINE


def _fail(message: str, status: int, values: dict[str, Any]) -> int:
    """Print an error, with --json also as JSON, and return `status`."""
    message = secrets.mask(message)
    # If the streams are closed, the status is all that is left: the debug log has ended too.
    with contextlib.suppress(OSError), _workflow_commands_off(values):
        print(message, file=sys.stderr)
        if values.get("json"):
            print(json.dumps({"error": message}))
    return status


@contextlib.contextmanager
def _workflow_commands_off(values: dict[str, Any]) -> Iterator[None]:
    """Keep a line that we relay from a build from acting as a workflow command on GitHub."""
    if not is_on_github():
        yield
        return
    stream = sys.stderr if values.get("json") else sys.stdout
    with commands_off(stream):
        yield
