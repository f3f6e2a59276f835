"""The keys of the hosts from which the workflows install pipelines over ssh."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipelines.errors import InputError

# As GitHub publishes them, under "GitHub's SSH key fingerprints".
_GITHUBS_KEYS = (
    "github.com,[ssh.github.com]:443 ssh-ed25519 "
    "AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl",
    "github.com,[ssh.github.com]:443 ecdsa-sha2-nistp256 "
    "AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBEmKSENjQEezOmxkZMy7opKgwFB9nkt5YRrYMjNu"
    "G5N87uRgg6CLrbo5wAdT/y6v0mKV0U2w0WZ2YB/++Tpockg=",
)
_DEFAULT_PORT = 22
# Matches "git+ssh://git@example.org:2222/" and "git+ssh://[2001:db8::1]/".
_SSH_URL = re.compile(
    r"(?i)git\+ssh://(?:[^@/]*@)?(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:/]+))(?::(?P<port>\d+))?/"
)
# Matches any attempt at such a URL, including the "git+git@" of "git+git@example.org:a/b.git".
_SSH_URL_ATTEMPT = re.compile(r"(?i)git\+(ssh:|\w+@)")
# Matches "example.org,*.example.org ssh-ed25519 AAAA...", perhaps after a marker.
_KNOWN_HOSTS_LINE = re.compile(
    r"(?:(?P<marker>@cert-authority|@revoked)\s+)?(?P<hosts>\S+)\s+\S+\s+\S+.*"
)


class _SshHost(NamedTuple):
    """A server from which pip clones over ssh."""

    name: str
    port: int

    @property
    def known_hosts_name(self) -> str:
        """The server as a line of known_hosts names it."""
        if self.port == _DEFAULT_PORT:
            return self.name
        return f"[{self.name}]:{self.port}"


def known_hosts(configured: Sequence[str], pip_arguments: Sequence[str]) -> list[str]:
    """List the lines of ssh's known_hosts: the `configured` ones, and GitHub's where needed.

    Refuse a host among `pip_arguments` for which no line has a key.
    """
    lines = _checked_lines(configured)
    for host in _ssh_hosts(pip_arguments):
        for line in _GITHUBS_KEYS:
            if _has_key_for(line, host) and line not in lines:
                lines.append(line)
        if not any(_has_key_for(line, host) for line in lines):
            scan = f"ssh-keyscan -p {host.port} {host.name}"
            raise InputError(
                f"pipelines is installed from {host.name}, whose key is not known",
                f"Verify what `{scan}` prints, for github.known-hosts.",
            )
    return lines


def _checked_lines(configured: Sequence[str]) -> list[str]:
    """Split `github.known-hosts` into lines, without comments. Refuse a line that is no key."""
    lines = []
    for text in configured:
        for line in map(str.strip, text.splitlines()):
            if not line or line.startswith("#"):
                continue
            if not _KNOWN_HOSTS_LINE.fullmatch(line):
                fix = "A line has host, type and key."
                raise InputError(f'github.known-hosts has "{line}"', fix)
            lines.append(line)
    return lines


def _ssh_hosts(pip_arguments: Sequence[str]) -> Iterator[_SshHost]:
    """Yield the host of each git+ssh:// URL. Refuse a form of such a URL that pip cannot read."""
    for argument in pip_arguments:
        url = _SSH_URL.search(argument)
        if url:
            name = url["ipv6"] or url["name"]
            yield _SshHost(name.lower(), int(url["port"] or _DEFAULT_PORT))
        elif _SSH_URL_ATTEMPT.search(argument):
            fix = "Write git+ssh://git@HOST/PATH@COMMIT."
            raise InputError(f'pip cannot install "{argument}"', fix)


def _has_key_for(line: str, host: _SshHost) -> bool:
    """Say whether a line of known_hosts has a key, not revoked, for a host."""
    entry = _KNOWN_HOSTS_LINE.fullmatch(line)
    if not entry or entry["marker"] == "@revoked":
        return False
    # The "[" of "[host]:port" is plain text to ssh, but would open a set for fnmatch.
    patterns = entry["hosts"].lower().replace("[", "[[]").split(",")
    return any(fnmatch.fnmatchcase(host.known_hosts_name, pattern) for pattern in patterns)
