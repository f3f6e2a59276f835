"""The keys of the hosts from which the workflows install the toolkit over ssh."""

import fnmatch
import re
from collections.abc import Iterator, Sequence

from pipelines.errors import InputError

# As GitHub publishes them, under "GitHub's SSH key fingerprints".
_OF_GITHUB = (
    "github.com,[ssh.github.com]:443 ssh-ed25519 "
    "AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl",
    "github.com,[ssh.github.com]:443 ecdsa-sha2-nistp256 "
    "AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBEmKSENjQEezOmxkZMy7opKgwFB9nkt5YRrYMjNu"
    "G5N87uRgg6CLrbo5wAdT/y6v0mKV0U2w0WZ2YB/++Tpockg=",
)
_URL = re.compile(r"(?i)git\+ssh://(?:[^@/]*@)?(?:\[([^\]]+)\]|([^:/]+))(?::(\d+))?/")
_KEY = re.compile(r"(?:(@cert-authority|@revoked)\s+)?(\S+)\s+\S+\s+\S+.*")


def known_hosts(own: Sequence[str], install: Sequence[str]) -> list[str]:
    """List the lines for ssh, and refuse a host that none of them vouches for."""
    lines = [line.strip() for text in own for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    for line in lines:
        if not _KEY.fullmatch(line):
            raise InputError(f'github.known-hosts has "{line}"', "A line has host, type and key.")
    for host, port in _hosts(install):
        name = host if port == 22 else f"[{host}]:{port}"
        lines += [line for line in _OF_GITHUB if _vouches(line, name) and line not in lines]
        if not any(_vouches(line, name) for line in lines):
            fix = f"Verify what `ssh-keyscan -p {port} {host}` prints, for github.known-hosts."
            raise InputError(f"the toolkit is installed from {host}, whose key is not known", fix)
    return lines


def _hosts(install: Sequence[str]) -> Iterator[tuple[str, int]]:
    for word in install:
        if url := _URL.search(word):
            yield (url[1] or url[2]).lower(), int(url[3] or 22)
        elif re.search(r"(?i)git\+(ssh:|\w+@)", word):
            raise InputError(
                f'pip cannot install "{word}"', "Write git+ssh://git@HOST/PATH@COMMIT."
            )


def _vouches(line: str, name: str) -> bool:
    key = _KEY.fullmatch(line)
    if not key or key[1] == "@revoked":
        return False
    patterns = key[2].lower().replace("[", "[[]").split(",")
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
