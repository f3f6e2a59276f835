"""Running in a step of GitHub Actions.

GitHub's runner obeys *workflow commands*, such as `::error::`, in a step's output. A project's
output must not be obeyed, so we turn commands off, and turn them back on only to send our own.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import IO

_resume_tokens: list[str] = []
"""The random word that turns commands back on. The list is empty while they are on."""
_queued_annotations: list[str] = []


def is_on_github() -> bool:
    """Say whether this process runs in a step of GitHub Actions."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def pull_request() -> str:
    """Return the ref of the pull request that this workflow run is for, or else ""."""
    if not os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request"):
        return ""
    return os.environ.get("GITHUB_REF", "a pull request")


def is_scheduled() -> bool:
    """Say whether this workflow run was started by the clock."""
    return os.environ.get("GITHUB_EVENT_NAME") == "schedule"


def attempt() -> int:
    """Return which attempt at the workflow run this is. It is 1 outside GitHub."""
    given = os.environ.get("GITHUB_RUN_ATTEMPT", "")
    return int(given) if given.isdecimal() else 1


@contextlib.contextmanager
def commands_off(stream: IO[str]) -> Iterator[None]:
    """Have the runner ignore commands on `stream` meanwhile, then send the queued annotations."""
    _turn_commands_off(stream)
    try:
        # The runner reads the two streams apart, so only on one of them is the order certain.
        with contextlib.redirect_stderr(stream):
            yield
    finally:
        sys.stdout.flush()
        print(
            f"::{_resume_tokens.pop()}::", *_queued_annotations, sep="\n", file=stream, flush=True
        )
        _queued_annotations.clear()


def annotate(level: str, message: str, **properties: str) -> None:
    """Queue an error or a warning, to be sent once commands are back on."""
    pairs = [f"{key}={_escaped_property(value)}" for key, value in properties.items()]
    _queued_annotations.append(f"::{level} {','.join(pairs)}::{_escaped(message)}")


@contextlib.contextmanager
def fold(title: str, stream: IO[str]) -> Iterator[None]:
    """Fold what is printed meanwhile under `title`. Does nothing outside `commands_off`."""

    def send(command: str) -> None:
        """Turn commands on for the length of one command."""
        if _resume_tokens:
            print(f"::{_resume_tokens.pop()}::\n{command}", file=stream)
            _turn_commands_off(stream)

    send(f"::group::{_escaped(title)}")
    yield
    send("::endgroup::")


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escaped_property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")


def _turn_commands_off(stream: IO[str]) -> None:
    _resume_tokens.append(os.urandom(16).hex())
    print(f"::stop-commands::{_resume_tokens[-1]}", file=stream, flush=True)
