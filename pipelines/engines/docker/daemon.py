"""A private dockerd for a machine that has none. It leaves the firewall and the routes alone."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from pipelines.engines.docker.address import ask_socket, private_daemon_folder
from pipelines.errors import MachineError
from pipelines.support.debug import Wait
from pipelines.support.locks import locked
from pipelines.support.stop import Stop

_PATIENCE_SECONDS = 60
_LONGEST_FOLDER = 55  # the daemon's deepest socket must fit the kernel's 104 bytes


class PrivateDaemon:
    """Our own dockerd, whether or not it is running."""

    def __init__(self) -> None:
        self.folder = private_daemon_folder()
        self.socket = self.folder / "docker.sock"
        self._pid_file = self.folder / "docker.pid"
        self._log = self.folder / "dockerd.log"
        self.url = f"unix://{self.socket}"

    @property
    def has_data(self) -> bool:
        """Whether the daemon has run before, and so may hold images and volumes."""
        return os.path.exists(self.folder / "data")

    def ensure_running(self, say: Callable[[str], None], stop: Stop) -> None:
        """Start the daemon unless it runs already, and wait until it answers."""
        if self.answers():
            return
        program = self._find_program()
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(
            self.folder / "start.lock",
            stop,
            held_by="another command to start the private Docker daemon",
        ):
            process = None
            if not self._live_pid(self._pid_file):
                process = self._start(program)
            self._wait_for_answer(process, stop)
        if process:
            say(
                f"No Docker engine was found, so a private one now runs at {self.url}. "
                "`clean --daemon` stops it."
            )

    def shut_down(self) -> bool:
        """Stop the daemon, and return False if it was not running."""
        pid = self._live_pid(self._pid_file)
        if pid is None:
            return False
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        wait = Wait("the private Docker daemon to stop")
        while self._is_ours(pid):
            wait.goes_on()
            if time.monotonic() > deadline:
                raise MachineError(f"the private Docker daemon (process {pid}) did not stop")
            time.sleep(0.05)
        return True

    def answers(self) -> bool:
        """Say whether the daemon answers a ping."""
        with contextlib.suppress(OSError, ValueError):
            status, _ = ask_socket(self.socket, "/_ping")
            return status == HTTPStatus.OK
        return False

    def _wait_for_answer(self, process: "subprocess.Popen[bytes] | None", stop: Stop) -> None:
        """Wait for a starting daemon. `process` is None if another command started it."""
        began = time.time()
        wait = Wait(f"the private Docker daemon to start; its log is {self._log}")
        while not self.answers():
            # After a crash it tidies up for minutes, and logs each step.
            silence = time.time() - max(began, self._log.stat().st_mtime)
            has_exited = process is not None and process.poll() is not None
            if has_exited or silence > _PATIENCE_SECONDS:
                tail = self._log.read_text(errors="replace").splitlines()[-5:]
                cause = f"the private Docker daemon did not come up; see {self._log}"
                raise MachineError(cause, "\n".join(tail))
            wait.goes_on()
            stop.sleep(0.05)

    def _find_program(self) -> str:
        """Return the path of dockerd, or raise the reason why we cannot start it."""
        search = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"
        program = shutil.which("dockerd", path=search)
        without_docker = "To build with this machine's own compilers, pass --engine host."
        if program is None:
            raise MachineError(
                "there is no Docker engine, and no dockerd to start",
                f"Install Docker, or point DOCKER_HOST at an engine.\n{without_docker}",
            )
        if os.geteuid() != 0:
            raise MachineError(
                "there is no Docker engine",
                "Start Docker, or point DOCKER_HOST at an engine. "
                f"As root, pipelines starts a private daemon by itself.\n{without_docker}",
            )
        if len(os.fsencode(self.folder)) > _LONGEST_FOLDER:
            fix = f"Set PIPELINES_DAEMON_DIR to a path of at most {_LONGEST_FOLDER} bytes."
            raise MachineError(f"{self.folder} is too long a path for the daemon's sockets", fix)
        return program

    def _start(self, program: str) -> "subprocess.Popen[bytes]":
        # After a crash or a reboot these may name a process that is now someone else's.
        self.socket.unlink(missing_ok=True)
        for pid_file in (self._pid_file, self.folder / "run/containerd/containerd.pid"):
            if self._live_pid(pid_file) is None:
                pid_file.unlink(missing_ok=True)
        settings = self.folder / "daemon.json"
        if not settings.exists():
            settings.write_text("{}\n")
        options = {
            "config-file": settings,
            "data-root": self.folder / "data",
            "exec-root": self.folder / "run",
            "pidfile": self._pid_file,
            "host": self.url,
            "bridge": "none",
            "iptables": "false",
            "ip6tables": "false",
            "ip-forward": "false",
            "ip-masq": "false",
        }
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [program, *(f"--{name}={value}" for name, value in options.items())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )

    def _live_pid(self, pid_file: Path) -> int | None:
        """Return the process id in a file, if that process is still part of our daemon."""
        with contextlib.suppress(OSError, ValueError):
            pid = int(pid_file.read_text())
            return pid if self._is_ours(pid) else None
        return None

    def _is_ours(self, pid: int) -> bool:
        """Say whether a process exists, and has the daemon's folder on its command line."""
        with contextlib.suppress(OSError):
            return os.fsencode(self.folder / "run") in Path(f"/proc/{pid}/cmdline").read_bytes()
        return False
