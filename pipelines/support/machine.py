"""Facts about this machine, and the environment variables that speak of it."""

import functools
import math
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from pipelines.support.text import digest

# Indices into the fields of /proc/PID/stat that follow the program's name.
_STATE_FIELD = 0
_START_TIME_FIELD = 19
_ZOMBIE = "Z"
# What `owned_name` adds to a name: ".of-1a2b3c4d5e6f-4121-98765"
_OWNER_IN_NAME = re.compile(r"\.of-([0-9a-f]{12})-(\d+)-(\d*)\b")


def cache_folder() -> Path:
    """Return the folder of the caches: PIPELINES_CACHE, or else the user's usual cache folder."""
    chosen = os.environ.get("PIPELINES_CACHE")
    if chosen:
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("pipelines")


def cores(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """Count the cores that this process may use, given its affinity and its cgroups' quotas."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    limits = [len(affinity) or os.cpu_count() or 1]
    if own.exists():
        for membership in own.read_text().splitlines():
            limits += _cpu_quotas(cgroups, membership)
    return min(limits)


def _cpu_quotas(cgroups: Path, membership: str) -> Iterator[int]:
    """Yield the quota, in whole cores, of a cgroup and of each cgroup above it that has a quota.

    `membership` is a line of /proc/self/cgroup: "0::/a/b" in version 2, "4:cpu,cpuacct:/a/b" in 1.
    """
    _, controllers, path = membership.split(":", 2)
    if not controllers:
        hierarchy = cgroups
        file_names = ["cpu.max"]
    elif "cpu" in controllers.split(","):
        hierarchy = cgroups / "cpu"
        file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    else:
        return

    group = Path(path.lstrip("/"))
    for level in (group, *group.parents):
        try:
            text = " ".join((hierarchy / level / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # No such file, or "max": this level has no quota.
            continue
        if quota > 0:
            yield math.ceil(quota / period)


@functools.cache
def owner() -> str:
    """Name this process as "space:pid:start time", so that `is_dead` can later judge it."""
    return f"{_process_space()}:{os.getpid()}:{_start_time(os.getpid())}"


def is_dead(name: str) -> bool:
    """Say whether the process that `owner` gave this name has ended.

    A process of another machine or container is taken to be alive.
    """
    space, _, rest = name.partition(":")
    pid, _, started = rest.partition(":")
    if space != _process_space() or not pid.isdecimal():
        return False
    return _start_time(int(pid)) != started


def owned_name(name: str) -> str:
    """Mark the name of a file or a container as this process's, for `is_abandoned`."""
    return f"{name}.of-{owner().replace(':', '-')}"


def is_owned(name: str) -> bool:
    """Say whether a name is from `owned_name`."""
    return _OWNER_IN_NAME.search(name) is not None


def is_abandoned(name: str) -> bool:
    """Say whether a name is from `owned_name`, in a process that has ended."""
    match = _OWNER_IN_NAME.search(name)
    return match is not None and is_dead(":".join(match.groups()))


@functools.cache
def _process_space() -> str:
    """Hash the host and the PID namespace, within which a process id has one meaning."""
    namespace = Path("/proc/self/ns/pid")
    return digest(socket.gethostname(), namespace.exists() and os.readlink(namespace))[:12]


def _start_time(pid: int) -> str | None:
    """Return when a process started, which tells it from a later one with the same id.

    Returns None if the process has ended, and "" if it lives but its start time is unknown.
    """
    try:
        if not Path("/proc/self").exists():
            os.kill(pid, 0)
            return ""
        status_line = Path(f"/proc/{pid}/stat").read_text()
    except PermissionError:
        return ""
    except OSError:
        return None
    _, _, after_name = status_line.rpartition(")")  # the name may hold spaces and brackets
    fields = after_name.split()
    if fields[_STATE_FIELD] == _ZOMBIE:
        return None
    return fields[_START_TIME_FIELD]
