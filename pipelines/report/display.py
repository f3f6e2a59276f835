"""Progress as it happens: a live display on a terminal, plain lines anywhere else."""

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from pipelines.matrix.plan import describe
from pipelines.project.project import shown
from pipelines.report.style import STATUS_COLOURS, Style, status_word
from pipelines.results.result import Result
from pipelines.support import secrets
from pipelines.support.actions import fold, is_on_github
from pipelines.support.progress import Activity, Progress
from pipelines.support.text import duration, printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live


Streaming = Literal["plain", "tagged"] | None

_WIDEST_LINE = 50
_MOST_BYTES_SHOWN = 4 << 20


class Display(Progress):
    """Progress on a stream. On GitHub each run's log is shown when it ends, unless it `streams`."""

    def __init__(self, stream: IO[str], total: int = 0, streams: Streaming = None) -> None:
        super().__init__()
        self._stream = stream
        self._style = Style(stream)
        self._total = total
        self._done = 0
        self._started = time.monotonic()
        self._lock = threading.RLock()
        self._streams = streams
        self._folds = is_on_github() and not streams
        self._failures: list[Result] = []
        is_terminal = stream.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        self._animates = is_terminal and not (streams or self._folds)
        self._live: Live | None = None

    def say(self, message: str) -> None:
        message = secrets.mask_logins(message)
        with self._lock, contextlib.suppress(OSError):  # a closed terminal must not stop clean-up
            if self._live:
                from rich.text import Text

                self._live.console.print(Text.from_ansi(message), soft_wrap=True)
            else:
                print(message, file=self._stream, flush=True)

    def relay(self, title: str, line: str) -> None:
        if not (self._streams or self._folds):
            self.say(f"{self._style.dim(title)} {printable(line)}")

    def echo(self, title: str, lines: bytes) -> None:
        if self._streams:
            tag = f"{self._style.dim(title)} " if self._streams == "tagged" else ""
            self.say("\n".join(tag + printable(line) for line in lines.splitlines()))

    def began(self, activity: Activity) -> None:
        if self._animates:
            self._go_live()
        else:
            log = f"; its log is {shown(activity.log)}" if activity.log else ""
            self.say(f"started  {activity.title}{log}")

    def announce(self, activity: Activity, step: str) -> None:
        if step != activity.step and not self._animates:
            self.say(f"         {activity.title}: {step}")
        super().announce(activity, step)

    def finished(self, result: Result) -> None:
        self._done += 1
        if not result.cached and not (self._animates and result.status in ("passed", "skipped")):
            word = self._style.colour(f"{status_word(result):<8}", STATUS_COLOURS[result.status])
            progress = [f"{self._done}/{self._total}"] if self._total else []
            details = [*progress, duration(result.seconds)]
            self.say(f"{word} {describe(result.id)} ({', '.join(details)})")
        if self._folds and result.log and result.status in ("failed", "error"):
            self._failures.append(result)
        elif self._folds and result.log:
            with self._lock, fold(f"{status_word(result)}: {describe(result.id)}", self._stream):
                self._show_log(Path(result.log))

    def close(self) -> None:
        """End the display. The logs of failures come last, and in no fold."""
        self.pause()
        for result in self._failures:
            self.say(f"\n===== {status_word(result)}: {describe(result.id)}")
            self._show_log(Path(str(result.log)))

    def pause(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._live:
                self._live.stop()
            self._live = None

    def _show_log(self, path: Path) -> None:
        with contextlib.suppress(OSError), path.open("rb") as log:
            if log.seek(max(0, path.stat().st_size - _MOST_BYTES_SHOWN)):
                self.say("This is the end of the log; the results artifact has it all.")
            self.say("\n".join(map(printable, log.read().splitlines())))

    def _go_live(self) -> None:
        """Only once there is work to show: a cached run should not pay for importing rich."""
        from rich.console import Console
        from rich.live import Live

        with self._lock:
            if self._live is None:
                console = Console(file=self._stream)
                self._live = Live(console=console, get_renderable=self._render, transient=True)
                self._live.start()

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        now = time.monotonic()
        rows = Table.grid(padding=(0, 2))
        for each in list(self.activities):
            age = Text(duration(int(now - each.started)), "dim", justify="right")
            title = Text(each.title, no_wrap=True)
            rows.add_row(age, title, Text(each.step, "cyan", no_wrap=True))
            if each.log:
                below = Text(printable(each.last_line)[:_WIDEST_LINE], "dim", no_wrap=True)
                rows.add_row("", Text(shown(each.log), "dim"), below)
        total = Table.grid(padding=(0, 2))
        if self._total:
            text = f"{self._done}/{self._total} runs, {duration(int(now - self._started))}"
            total.add_row(ProgressBar(self._total, self._done, width=30), text)
        return Group(rows, total)


def display(
    stream: IO[str], total: int = 0, streams: Streaming = None
) -> contextlib.closing[Display]:
    return contextlib.closing(Display(stream, total, streams))
