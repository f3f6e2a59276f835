"""Progress as it happens: a live display on a terminal, plain lines anywhere else."""

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from pipelines.matrix.plan import Plan, describe
from pipelines.project.project import shown
from pipelines.report.style import STATUS_COLOURS, Style, status_word
from pipelines.results.result import Result
from pipelines.support import secrets
from pipelines.support.actions import fold, is_on_github
from pipelines.support.debug import ignoring
from pipelines.support.progress import Activity, Progress
from pipelines.support.text import duration, printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live


Streaming = Literal["plain", "tagged"] | None
"""How runs' output is shown as it happens: as it is, after each run's title, or not at all."""

_WIDEST_LAST_LINE = 50
_MOST_LOG_BYTES = 4 << 20
_SECONDS_BETWEEN_VARIANTS = 15


class Display(Progress):
    """Shows the progress of runs on a stream.

    A terminal gets a table of the current activities, which is redrawn. Any other stream gets a
    line for each event. On GitHub each run's log follows when the run ends. With `streaming`, the
    logs are shown as they are written, in place of both the table and the logs at the end.
    """

    def __init__(
        self, stream: IO[str], plan: Plan | None = None, streaming: Streaming = None
    ) -> None:
        super().__init__()
        self._stream = stream
        self._style = Style(stream)
        self._total_runs = len(plan.runs) if plan else 0
        self._has_large_sweeps = bool(plan and plan.has_large_sweeps)
        self._kinds_shown: set[object] = set()
        self._last_shown = time.monotonic()
        self._finished_runs = 0
        self._started = time.monotonic()
        self._lock = threading.RLock()
        self._streaming = streaming
        self._folds_logs = is_on_github() and not streaming
        self._failures_to_show: list[Result] = []
        is_terminal = stream.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        self._animates = is_terminal and not (streaming or self._folds_logs)
        self._live: Live | None = None

    def say(self, message: str) -> None:
        """Print a message, above the live table if there is one, with logins in URLs hidden."""
        message = secrets.mask_logins(message)
        # A closed terminal must not stop clean-up. It fails every line, so that is not logged.
        with self._lock, contextlib.suppress(OSError):
            if self._live:
                from rich.text import Text

                self._live.console.print(Text.from_ansi(message), soft_wrap=True)
            else:
                print(message, file=self._stream, flush=True)

    def relay(self, title: str, line: str) -> None:
        """Print a line of a run's output, unless the run's whole log is shown anyway."""
        if not (self._streaming or self._folds_logs):
            self.say(f"{self._style.dim(title)} {printable(line)}")

    def echo(self, title: str, lines: bytes) -> None:
        """Print a part of a run's log, if logs are streamed."""
        if self._streaming:
            tag = f"{self._style.dim(title)} " if self._streaming == "tagged" else ""
            self.say("\n".join(tag + printable(line) for line in lines.splitlines()))

    def began(self, activity: Activity) -> None:
        """Show a new activity in the live table, or else in a line."""
        if self._animates:
            self._start_live_table()
        elif not activity.is_minor:
            log = f"; its log is {shown(activity.log)}" if activity.log else ""
            self.say(f"started  {activity.title}{log}")

    def announce(self, activity: Activity, step: str) -> None:
        """Note an activity's new step, and print it if no live table shows it."""
        if step != activity.step and not self._animates:
            self.say(f"         {activity.title}: {step}")
        super().announce(activity, step)

    def finished(self, result: Result) -> None:
        """Count a run that has ended, and print its outcome. On GitHub, also show its log."""
        self._finished_runs += 1
        if result.sweep and self._has_large_sweeps and not self._stands_out(result):
            return
        progress_bar_suffices = self._animates and result.status in ("passed", "skipped")
        if not result.cached and not progress_bar_suffices:
            self.say(self._outcome_line(result))

        if not (self._folds_logs and result.log):
            return
        if result.status in ("failed", "error"):
            self._failures_to_show.append(result)
        else:
            with self._lock, fold(_log_heading(result), self._stream):
                self._show_log(Path(result.log))

    def _stands_out(self, result: Result) -> bool:
        """Say whether a variant of a large sweep gets a line: the first of each failure does.

        So does one every few seconds, to show that the sweep goes on.
        """
        kind = result.job, result.cell, result.status, result.signature
        is_new_kind = kind not in self._kinds_shown
        if is_new_kind or time.monotonic() - self._last_shown > _SECONDS_BETWEEN_VARIANTS:
            self._kinds_shown.add(kind)
            self._last_shown = time.monotonic()
            return True
        return False

    def close(self) -> None:
        """End the display. The logs of failures come last, and in no fold."""
        self.pause()
        for result in self._failures_to_show:
            self.say(f"\n===== {_log_heading(result)}")
            self._show_log(Path(str(result.log)))

    def pause(self) -> None:
        """Take the live table off the terminal, until the next activity begins."""
        with self._lock, ignoring(OSError, doing="stopping the live display"):
            if self._live:
                self._live.stop()
            self._live = None

    def _outcome_line(self, result: Result) -> str:
        """Write a run's status and name, followed by the count so far and the run's duration."""
        status = self._style.colour(f"{status_word(result):<8}", STATUS_COLOURS[result.status])
        details = duration(result.seconds)
        if self._total_runs:
            details = f"{self._finished_runs}/{self._total_runs}, {details}"
        return f"{status} {describe(result.id)} ({details})"

    def _show_log(self, path: Path) -> None:
        """Print a log, or only the end of a very long one."""
        with ignoring(OSError, doing=f"showing {path}"), path.open("rb") as log:
            skipped_bytes = max(0, path.stat().st_size - _MOST_LOG_BYTES)
            log.seek(skipped_bytes)
            if skipped_bytes:
                self.say("This is the end of the log; the results artifact has it all.")
            self.say("\n".join(map(printable, log.read().splitlines())))

    def _start_live_table(self) -> None:
        # Imported only once there is work to show: a cached run should not pay for rich.
        from rich.console import Console
        from rich.live import Live

        with self._lock:
            if self._live is None:
                console = Console(file=self._stream)
                self._live = Live(console=console, get_renderable=self._render, transient=True)
                self._live.start()

    def _render(self) -> "RenderableType":
        """Draw the current activities, each with its age and its log, above a progress bar."""
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        now = time.monotonic()
        rows = Table.grid(padding=(0, 2))
        for activity in list(self.activities):  # a copy, since other threads change the list
            age = Text(duration(int(now - activity.started)), "dim", justify="right")
            title = Text(activity.title, no_wrap=True)
            rows.add_row(age, title, Text(activity.step, "cyan", no_wrap=True))
            if activity.log:
                last_line = printable(activity.last_line)[:_WIDEST_LAST_LINE]
                log_path = Text(shown(activity.log), "dim")
                rows.add_row("", log_path, Text(last_line, "dim", no_wrap=True))

        footer = Table.grid(padding=(0, 2))
        if self._total_runs:
            bar = ProgressBar(self._total_runs, self._finished_runs, width=30)
            elapsed = duration(int(now - self._started))
            footer.add_row(bar, f"{self._finished_runs}/{self._total_runs} runs, {elapsed}")
        return Group(rows, footer)


def _log_heading(result: Result) -> str:
    return f"{status_word(result)}: {describe(result.id)}"


def display(
    stream: IO[str], plan: Plan | None = None, streaming: Streaming = None
) -> contextlib.closing[Display]:
    """Open a Display for a `with` block, at whose end it is closed."""
    return contextlib.closing(Display(stream, plan, streaming))
