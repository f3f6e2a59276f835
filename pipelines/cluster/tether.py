"""A script on another machine that lives as long as we do, to hold a lock or to clean up."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import IO

from pipelines.errors import Stopped
from pipelines.support.log import MaskedLines
from pipelines.support.processes import Sink
from pipelines.support.shell import read_script
from pipelines.support.stop import Stop
from pipelines.support.text import printable
from pipelines.support.threads import in_background

RunWithInput = Callable[[str, Sink, Stop, IO[bytes]], int]
"""Runs a bash script somewhere with a standard input, and returns its exit status."""

_MARKER = b"pipelines-says:"  # as in tether.sh
_HEARTBEAT_SECONDS = 5
_POLL_SECONDS = 0.1


class Tether:
    """A running script, which has the functions of tether.sh.

    Its standard input is a pipe from this process, with a line every few seconds. So it learns that
    we have let go, even by `kill -9` or a broken network, and can then clean up by itself.
    """

    def __init__(self, run: RunWithInput, script: str, output: Sink) -> None:
        """`output` gets all that the script prints, other than what it tells us with `say`."""
        self._output = output
        self._said: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._stop = Stop()
        self._has_let_go = threading.Event()
        reading, writing = os.pipe()

        def run_script() -> int:
            lines = MaskedLines(self._take_lines)
            try:
                with open(reading, "rb") as stdin:
                    whole = read_script(__file__, "tether.sh") + script
                    return run(whole, lines.write, self._stop, stdin)
            finally:
                lines.flush()
                self._said.put(None)

        self._running = in_background(run_script)
        in_background(lambda: self._beat(writing))

    @property
    def is_alive(self) -> bool:
        return not self._running.done()

    @property
    def status(self) -> int:
        """The exit status, once `next_words` has said that the script has ended."""
        return self._running.result()

    def next_words(self, stop: Stop) -> str | None:
        """Wait for the script's next `say`. Return None if it has ended instead."""
        while True:
            stop.check()
            with contextlib.suppress(queue.Empty):
                words = self._said.get(timeout=_POLL_SECONDS)
                if words is None:
                    self._said.put(None)  # for whoever asks next
                return words

    def let_go(self) -> None:
        """Close the script's standard input."""
        self._has_let_go.set()

    def cut(self) -> None:
        """Let go, and end the connection without waiting for the script."""
        self.let_go()
        self._stop.request("the script is done with")
        with contextlib.suppress(Stopped):
            self._running.result()

    def _beat(self, descriptor: int) -> None:
        with contextlib.suppress(BrokenPipeError), open(descriptor, "wb", buffering=0) as pipe:
            while not self._has_let_go.wait(_HEARTBEAT_SECONDS):
                pipe.write(b"\n")

    def _take_lines(self, lines: bytes) -> None:
        for line in lines.splitlines():
            text, marker, words = line.partition(_MARKER)
            if text:
                self._output(text + b"\n")
            if marker:
                self._said.put(printable(words))
