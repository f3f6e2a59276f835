"""How work in progress is made known to a display."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path


@dataclass(eq=False)
class Activity:
    """A piece of work that is going on, such as a run or the build of an image."""

    title: str
    step: str = ""
    relay: Callable[[str], None] = lambda line: None
    """Shows the user a line of the work's own output as it happens."""
    echo: Callable[[bytes], None] = lambda lines: None
    """Is given all that goes into the work's log."""
    announce: Callable[[str], None] = lambda step: None
    """Sets `step`, for a step so long that even a display which cannot redraw should tell it."""
    last_line: str = ""
    """The latest output of work whose log is not shown."""
    log: Path | None = None
    is_minor: bool = False
    started: float = field(default_factory=time.monotonic)


class Progress:
    """A listener to work in progress. This base class shows nothing; a display overrides it."""

    def __init__(self) -> None:
        self.activities: list[Activity] = []

    def say(self, message: str) -> None:
        """Tell the user something."""

    def relay(self, title: str, line: str) -> None:
        """Show a line of a run's own output as it happens."""

    def echo(self, title: str, lines: bytes) -> None:
        """Take a part of a run's log, for displays that show it all."""

    def began(self, activity: Activity) -> None:
        """Note a new activity, for displays that cannot redraw their list."""

    def announce(self, activity: Activity, step: str) -> None:
        """Note that an activity has reached a long step."""
        activity.step = step

    @contextlib.contextmanager
    def activity(
        self, title: str, *, quiet: bool = False, is_minor: bool = False, log: Path | None = None
    ) -> Iterator[Activity]:
        """List a new activity in `activities` meanwhile, and call `began` unless `quiet`.

        One that `is_minor` gets no line of its own, and its output is not relayed.
        """
        activity = Activity(title, echo=partial(self.echo, title), log=log, is_minor=is_minor)
        if not is_minor:
            activity.relay = partial(self.relay, title)
        activity.announce = partial(self.announce, activity)
        self.activities.append(activity)
        if not quiet:
            self.began(activity)
        try:
            yield activity
        finally:
            self.activities.remove(activity)
