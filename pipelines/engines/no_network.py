"""A network namespace on this machine that has nothing but its own loopback device."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

from pipelines.errors import CannotHonour

# Brings `lo` up, says so, and lives until its input ends. The request is SIOCSIFFLAGS with IFF_UP.
_HOLDER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print("up", flush=True)
sys.stdin.read()
"""
_CAUSE = "`network: false` needs a network namespace"
_FIX = "Use a Docker engine, or remove that setting."


@contextlib.contextmanager
def without_network() -> Iterator[list[str]]:
    """Hold such a namespace, and give the words that start a command in it."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        raise CannotHonour(f"{_CAUSE}, and this machine lacks unshare or nsenter", _FIX)
    unshare = ["unshare", "--net"]
    nsenter = ["nsenter", "--net"]
    if os.geteuid():  # anyone but root may make one only inside a user namespace
        unshare += ["--map-current-user", "--keep-caps"]
        nsenter += ["--user", "--preserve-credentials"]

    with subprocess.Popen(
        [*unshare, sys.executable, "-I", "-c", _HOLDER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # after Ctrl-C, a job's `after` still has to enter
    ) as holder:
        assert holder.stdout is not None
        said = holder.stdout.readline().strip()
        if said != "up":
            raise CannotHonour(f"{_CAUSE}, and this machine refuses one ({said})", _FIX)
        yield [*nsenter, f"--target={holder.pid}", "--"]
