"""Joins our standard input and output to a command in a container."""

import contextlib
import os
import signal
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from docker.errors import APIError
from docker.utils.socket import STDERR, frames_iter

from pipelines.support.debug import ignoring


def attach(api: Any, container: str, argv: Sequence[str], env: Mapping[str, str]) -> str:
    """Run a command on our terminal, and return the id by which to ask for its exit status."""
    on_terminal = os.isatty(0) and os.isatty(1)
    variables = {"TERM": os.environ.get("TERM", "xterm"), **env}
    options = {"stdin": True, "tty": on_terminal, "environment": variables}
    execution: str = api.exec_create(container, list(argv), **options)["Id"]
    stream = api.exec_start(execution, tty=on_terminal, socket=True)
    connection = getattr(stream, "_sock", stream)
    connection.settimeout(None)

    def resize(*_: object) -> None:
        columns, lines = os.get_terminal_size()
        with ignoring(APIError, doing="resizing the terminal"):  # the command may be over already
            api.exec_resize(execution, height=lines, width=columns)

    with contextlib.ExitStack() as stack:
        if on_terminal:
            stack.enter_context(_raw_terminal())
            signal.signal(signal.SIGWINCH, resize)
            resize()
        threading.Thread(target=_send_input, args=[connection], daemon=True).start()
        for number, chunk in frames_iter(stream, on_terminal):  # type: ignore[no-untyped-call]
            target = sys.stderr if number == STDERR else sys.stdout
            target.buffer.write(chunk)
            target.flush()
    return execution


def _send_input(connection: Any) -> None:
    """Copy our standard input to the command's socket, and then signal its end."""
    with ignoring(OSError, doing="sending input to the container"):
        while chunk := os.read(0, 4096):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    """Pass every key on unchanged meanwhile. Afterwards, also stop following the window's size."""
    before = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        termios.tcsetattr(0, termios.TCSADRAIN, before)
