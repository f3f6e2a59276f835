"""The script that each rank runs, and the reading of what the ranks print."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from pipelines.errors import RunFailure
from pipelines.support.processes import describe_exit
from pipelines.support.shell import Variables, assignments, read_script
from pipelines.support.text import comma_separated, count

_LONGEST_LINE = 1 << 16
# The exit statuses after SIGABRT, SIGBUS, SIGKILL and SIGSEGV.
_CRASH_STATUSES = (134, 135, 137, 139)
# Open MPI's "MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD".
_ABORT = re.compile(rb"MPI_ABORT was invoked on rank (\d+)")


def new_marker() -> str:
    """Make the word by which a rank's own lines are told from its program's."""
    return f"pipelines-{secrets.token_hex(6)}"


def rank_script(
    environment: Variables, private: Variables, marker: str, folder: str, command: str, devices: int
) -> str:
    """Write the script of a rank. `private` is for what no command line may show."""
    inputs = {"marker": marker, "folder": folder, "command": command, "devices": str(devices)}
    return (
        private.exports()
        + "inherited=$(export -p)\n"
        + assignments({"environment": environment, **inputs})
        + read_script(__file__, "rank.sh")
    )


@dataclass(frozen=True, slots=True)
class _RankEnd:
    """How one rank ended."""

    rank: int
    how: str
    """From rank.sh: "exit", "oom", or "stopped" by the launcher. Or "abort", from Open MPI."""
    status: int

    @property
    def was_killed(self) -> bool:
        return self.how == "oom" or self.status in _CRASH_STATUSES


class Ranks:
    """A reader of a launcher's output. It notes how ranks start and end, and passes the rest on."""

    def __init__(
        self, marker: str, tag: re.Pattern[bytes], line: Callable[[str, bytes], None]
    ) -> None:
        """`tag` matches the launcher's tag. `line` gets each line's prefix and its text."""
        # rank.sh's "MARKER start 3 node-1", or its "MARKER end 3 exit 0".
        self._event = re.compile(rf"{marker} (start|end) (\d+) (\S+) ?(\d*)".encode())
        self._tag = tag
        self._pass_on = line
        self._unfinished_line = b""
        self._hosts: dict[int, str] = {}
        self._ends: list[_RankEnd] = []

    def output(self, chunk: bytes) -> None:
        """Read the next piece of the launcher's output, which may end within a line."""
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        for line in lines:
            self._read_line(line.rstrip(b"\r"))
        if len(self._unfinished_line) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        """Read what has come of an unfinished line, as if it had ended."""
        if self._unfinished_line:
            self._read_line(self._unfinished_line)
        self._unfinished_line = b""

    @property
    def statuses(self) -> list[int]:
        """The exit status of each rank that ended by itself."""
        return [end.status for end in self._ends if end.how != "stopped"]

    def still_running(self) -> str:
        """Name the ranks that did not end by themselves, for the message about a timeout."""
        ended = {end.rank for end in self._ends if end.how != "stopped"}
        running = [self._name(rank) for rank in sorted(self._hosts) if rank not in ended]
        return f"still running: {comma_separated(running)}" if running else "no rank was running"

    def first_failure(self) -> RunFailure | None:
        """Name the rank that failed first, if any did.

        Peers of a killed rank can be quicker to report their loss than it is, so kills lead.
        """
        failed = [end for end in self._ends if end.status and end.how != "stopped"]
        if not failed:
            return None
        killed = [end for end in failed if end.was_killed]
        first = (killed or failed)[0]
        if first.how == "oom":
            cause = f"{self._name(first.rank)} ran out of memory"
            return RunFailure(cause, "Raise memory, or use fewer ranks a node.", category="oom")
        how = "called MPI_Abort" if first.how == "abort" else describe_exit(first.status)
        return RunFailure(f"{self._name(first.rank)} {how}")

    def shortfall(self, ranks: int, nodes: int) -> RunFailure | None:
        """Find what is missing from a launch in which no rank failed.

        Exit 0 proves little: Open MPI 5 gives it even after losing a node.
        """
        ended = {end.rank for end in self._ends if end.how == "exit"}
        missing = [str(rank) for rank in range(ranks) if rank not in ended]
        if missing:
            cause = f"{len(missing)} of {count(ranks, 'rank')} did not run to the end"
            return RunFailure(f"{cause}: {comma_separated(missing)}", category="launch")
        hosts = sorted(set(self._hosts.values()))
        if len(hosts) < nodes:
            used = f"{count(len(hosts), 'host')} ({comma_separated(hosts)})"
            return RunFailure(
                f"the ranks ran on {used}, not on {nodes}",
                "The test did not cross the network. Check the hosts and mpi-options.",
                category="launch",
            )
        return None

    def _name(self, rank: int) -> str:
        return f"rank {rank} on {self._hosts.get(rank, 'an unknown node')}"

    def _read_line(self, line: bytes) -> None:
        """Note the starts and ends that a line tells of, and pass the rest of it on."""
        events = self._event.findall(line)
        for kind, rank, host_or_how, status in events:
            if kind == b"start":
                self._hosts[int(rank)] = host_or_how.decode(errors="replace")
            else:
                self._ends.append(_RankEnd(int(rank), host_or_how.decode(), int(status or 1)))
        abort = _ABORT.search(line)
        if abort:
            self._ends.append(_RankEnd(int(abort[1]), "abort", 1))

        prefix = ""
        tagged = self._tag.match(line)
        if tagged:
            prefix = self._prefix(int(tagged[1]))
            line = self._tag.sub(b"", line)
        text = self._event.sub(b"", line)
        if text.strip() or not events:
            self._pass_on(prefix, text)

    def _prefix(self, rank: int) -> str:
        """Return what stands before a rank's lines in the log, such as "[rank 3 node-1] "."""
        label = f"rank {rank} {self._hosts.get(rank, '')}"
        return f"[{label.strip()}] "
