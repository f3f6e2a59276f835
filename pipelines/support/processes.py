"""Running a program on this machine so that it can be stopped, with all that it started."""

import contextlib
import os
import selectors
import shlex
import signal
import stat
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from pipelines.errors import MachineError
from pipelines.support.debug import ignoring, logged_call, logger
from pipelines.support.stop import Stop

Sink = Callable[[bytes], object]
"""Takes a program's output, a piece at a time."""

STRICT_BASH = ("bash", "-euo", "pipefail", "-c")
_GRACE_SECONDS = 3.0
_SIGNAL_STATUS_BASE = 128  # as in a shell, signal N gives the status 128+N
_READ_BYTES = 1 << 16


class CapturedOutput(NamedTuple):
    """How a program ended, and what it printed."""

    status: int
    stdout: str
    stderr: str


def run(
    argv: Sequence[str],
    output: Sink,
    stop: Stop,
    *,
    data: Sink | None = None,
    stdin: IO[bytes] | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> int:
    """Run a program, and return its exit status.

    Both streams go to `output`, unless `data` takes standard output. Signal N gives 128+N.
    """
    stop.check()
    try:
        process = subprocess.Popen(
            argv,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if data else subprocess.STDOUT,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise MachineError(f"{error.filename} was not found", "Install it.") from None
    program = os.path.basename(argv[0])
    with process, logged_call(program, shlex.join(argv[1:])):
        try:
            _relay(process, {process.stdout: data or output, process.stderr: output}, stop)
        finally:
            _end_group(process)
    logger.debug("%s exited with %s", program, process.returncode)
    if process.returncode < 0:  # Python gives -N for signal N
        return _SIGNAL_STATUS_BASE - process.returncode
    return process.returncode


def capture(
    argv: Sequence[str],
    stop: Stop,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> CapturedOutput:
    """Run a program that prints little, and return its status, output and errors."""
    stdout = bytearray()
    stderr = bytearray()
    status = run(argv, stderr.extend, stop, data=stdout.extend, cwd=cwd, env=env)
    return CapturedOutput(
        status, stdout.decode(errors="replace"), stderr.decode(errors="replace").strip()
    )


def _relay(
    process: subprocess.Popen[bytes], sinks: Mapping[IO[bytes] | None, Sink], stop: Stop
) -> None:
    """Pass each stream's output to its sink until the program has ended."""
    with selectors.DefaultSelector() as selector:
        for stream, sink in sinks.items():
            if stream:
                selector.register(stream, selectors.EVENT_READ, sink)
        ended_at = None
        while selector.get_map():
            stop.check()
            if ended_at is None and process.poll() is not None:
                ended_at = time.monotonic()
            ready = selector.select(0.1)
            # A daemon that the program left behind would hold the pipes open for ever.
            if ended_at and (not ready or time.monotonic() - ended_at > _GRACE_SECONDS):
                return
            for key, _ in ready:
                chunk = os.read(key.fd, _READ_BYTES)
                if chunk:
                    sink = key.data
                    sink(chunk)
                else:
                    selector.unregister(key.fileobj)
    while process.poll() is None:
        stop.sleep(0.002)


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """End a program and all that it started: by SIGTERM, and then by SIGKILL."""
    with (
        ignoring(PermissionError, doing="ending a process group"),
        contextlib.suppress(ProcessLookupError),  # as a rule, all have ended by themselves
    ):
        os.killpg(process.pid, signal.SIGTERM)
        with ignoring(subprocess.TimeoutExpired, doing="waiting for a program to heed SIGTERM"):
            process.wait(_GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)


def end_with_descendants(pid: int) -> None:
    """End a program that shares our process group, and all that it has started."""
    children: list[str] = []
    with contextlib.suppress(OSError):  # it may have ended by itself
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGTERM)
    for child in children:
        end_with_descendants(int(child))


def kill_marked(variable: str, value: str) -> None:
    """Kill the processes that have inherited a mark of ours in their environment."""
    mark = os.fsencode(f"{variable}={value}")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if mark in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)


def describe_exit(status: int) -> str:
    """Put an exit status in words: "exited with 1", or "was killed by SIGSEGV (exit 139)"."""
    signal_number = status - _SIGNAL_STATUS_BASE
    if signal_number in set(signal.Signals):
        return f"was killed by {signal.Signals(signal_number).name} (exit {status})"
    return f"exited with {status}"


def files_being_written() -> set[Path]:
    """List the files that this command, or another of its pipeline, has open for writing."""
    paths = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if os.getpgid(int(process.name)) != os.getpgrp():
                continue
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):  # it has been closed
                    # The link's own mode shows how the file was opened.
                    if descriptor.lstat().st_mode & stat.S_IWUSR:
                        paths.add(descriptor.readlink())
    return {path for path in paths if path.is_absolute()}
