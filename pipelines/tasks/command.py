"""Tasks as classes with typed flags, and the one wrapper that hands them to invoke."""

import contextlib
import gc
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


class Flag(Generic[T]):
    """A flag, declared on a task's class. On an instance of that class it is the flag's value."""

    kind: ClassVar[type] = str
    default: T

    def __init__(self, placeholder: str, help: str) -> None:
        self.placeholder = placeholder
        self.help = help

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.attribute = attribute
        self.name = attribute.strip("_").replace("_", "-")

    def __get__(self, task: "Command", owner: type) -> T:
        return self.default  # a value that was given is on the instance, and comes first

    def parse(self, given: Any) -> T:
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
    """A flag that takes a whole number. invoke would answer a wrong one with a traceback."""

    default = None

    def parse(self, given: Any) -> int:
        if not (given.isascii() and given.isdecimal() and 0 < float(given) <= 100_000):
            raise InputError(f'--{self.name} takes a number from 1 up, not "{given}"', self.help)
        return int(given)


class Command:
    """A task. Its name is its class's, its summary the docstring, and its flags the attributes."""

    body: ClassVar[str]
    """The module and the function that do it. Only the one that runs is ever imported."""

    debug = Switch("Show the debug log as it is written to .pipelines/_debug.log.")

    def run(self) -> int | None:
        """Do the task, and return its exit status."""
        status: int | None = pkgutil.resolve_name(f"{__package__}.{self.body}")(self)
        return status

    @classmethod
    def task_name(cls) -> str:
        """Return the word that users type, such as "build" for BuildTask."""
        return cls.__name__.removesuffix("Task").lower()

    @classmethod
    def flags(cls) -> list[Flag[Any]]:
        """List the task's own flags first, then those that it shares."""
        found: dict[str, Any] = {}
        for base in cls.__mro__:
            found |= {name: value for name, value in vars(base).items() if name not in found}
        return [value for value in found.values() if isinstance(value, Flag)]


class _Argument(Argument):
    """An argument of invoke's that is quick to copy."""

    def __deepcopy__(self, memo: dict[int, object]) -> "_Argument":
        """Copy it directly: invoke copies every flag of every task at each start."""
        twin = object.__new__(_Argument)
        twin.__dict__ = {k: list(v) if isinstance(v, list) else v for k, v in vars(self).items()}
        return twin


class InvokeTask(Task[Callable[..., None]]):
    """A Command as invoke sees it."""

    def __init__(self, command: type[Command]) -> None:
        self._command = command
        self._flags = command.flags()

        def call(context: Context, **values: Any) -> None:
            if status := self._execute(context, values):
                raise Exit(code=status)

        call.__name__ = command.task_name()
        call.__doc__ = command.__doc__
        positional = [flag.attribute for flag in self._flags if isinstance(flag, Positional)]
        super().__init__(call, name=call.__name__, positional=positional, auto_shortflags=False)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return [
            _Argument(
                name=flag.name,
                kind=flag.kind,
                default=None if flag.kind is str else flag.kind(),
                help=flag.help,
                positional=isinstance(flag, Positional),
                attr_name=flag.attribute if flag.attribute != flag.name else None,
            )
            for flag in self._flags
        ]

    def usage(self) -> str:
        words = [flag for flag in self._flags if isinstance(flag, Positional)]
        options = [flag for flag in self._flags if flag not in words]
        rows = [(flag.placeholder, flag.help) for flag in words]
        rows += [(f"--{flag.name} {flag.placeholder}", flag.help) for flag in options]
        call = " ".join([str(self.name), *(flag.placeholder for flag in words), "[--options]"])
        table = (f"  {name:<24} {text}" for name, text in rows)
        return "\n".join([f"Usage: {call}", "", str(self.__doc__), "", *table])

    def _execute(self, context: Context, values: dict[str, Any]) -> int:
        gc.freeze()
        gc.enable()
        secrets.declare_logins_in(" ".join([*sys.argv, *os.environ.values()]))
        sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError):
                stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        if any(values.get(name) in ("--help", "-h") for name in self.positional):
            print(self.usage())
            return ExitStatus.OK
        try:
            with signals_as_interrupts(), _workflow_commands_off(values):
                command = self._checked(context, values)
                # A dry run promises to change nothing.
                is_dry = getattr(command, "dry_run", False)
                log_file = None if is_dry else _debug_log_file(values.get("file"))
                with debug_log(log_file, shows_all=command.debug):
                    return _run_logged(command)
        except KeyboardInterrupt:
            return _fail("interrupted", ExitStatus.INTERRUPTED, values)
        except BrokenPipeError:  # the reader of our output left, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return ExitStatus.MACHINE
        except PipelinesError as error:
            return _fail(str(error), error.status, values)
        except OSError as error:
            return _fail(str(error), ExitStatus.MACHINE, values)
        except Exception:
            report = f"{traceback.format_exc()}This is a bug in the toolkit; please report it."
            return _fail(report, ExitStatus.MACHINE, values)

    def _checked(self, context: Context, values: dict[str, Any]) -> Command:
        words = sys.argv[1:]
        if "--" in words:
            raise InputError('words after "--" would be ignored', "Remove them.")
        if context.config.run.dry:
            if "dry-run" not in (flag.name for flag in self._flags):
                raise InputError(f"{self.name} has no dry run", "`plan` lists what `ci` would do.")
            values = values | {"dry_run": True}
        command = self._command()
        for flag in self._flags:
            given = values.get(flag.attribute)
            if flag.kind is not bool:
                _require_value(flag, given, words)
            if given:
                setattr(command, flag.attribute, flag.parse(given))
        return command


def _run_logged(command: Command) -> int:
    with logged_call("pipelines", f"{shlex.join(sys.argv[1:])} (version {__version__})"):
        status = command.run() or ExitStatus.OK
    logger.debug("the exit status is %d", status)
    return status


def _debug_log_file(matrix_file: str | None) -> Path | None:
    """Find the place for the debug log, which a command outside any project does not have."""
    from pipelines.project.project import OUTPUT_FOLDER, find_file  # --help needs neither
    from pipelines.results.storage import prepare_output

    with contextlib.suppress(PipelinesError, OSError):
        file = find_file(matrix_file)
        if file.is_file():
            prepare_output(file.parent / OUTPUT_FOLDER)
            return file.parent / OUTPUT_FOLDER / DEBUG_LOG
    return None


def _require_value(flag: Flag[Any], value: Any, words: Sequence[str]) -> None:
    """Refuse a flag without a value. invoke lets that pass, or takes the next flag for it."""
    given = list(value or ()) if flag.kind is list else [] if value is None else [value]
    option = f"--{flag.name}"
    following = [[*words, "--"][i + 1] for i, word in enumerate(words) if word == option]
    if any(not text or text.startswith("--") for text in (*given, *following)):
        what = (
            f"the {flag.name} comes first" if isinstance(flag, Positional) else "it needs a value"
        )
        raise InputError(f"{option}: {what}", flag.help)


def _fail(message: str, status: int, values: dict[str, Any]) -> int:
    message = secrets.mask(message)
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
    with commands_off(sys.stderr if values.get("json") else sys.stdout):
        yield
