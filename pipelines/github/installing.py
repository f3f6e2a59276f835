"""The commands with which a workflow's job installs the toolkit.

A job that only reads follows `github.install` as it is written. A job that may write or sign
installs nothing that is not pinned: the toolkit by its commit or its hash, and everything else by
the hashes of requirements.lock.
"""

import importlib.metadata
import json
import re
import shlex
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines import __version__
from pipelines.errors import InputError

DISTRIBUTION = "native-plugin-pipelines"

_PIP_INSTALL = ("python", "-m", "pip", "install")
# Without these pip would look up the toolkit's dependencies, and hatchling to build it with.
_NOTHING_ELSE = ("--no-deps", "--no-build-isolation")
_COMMIT_OR_HASH = re.compile(r"git\+.*@[0-9a-f]{40}([0-9a-f]{24})?(#|$)|[#&]sha256=[0-9a-f]{64}")
_NAMES_A_LIST = ("-r", "--requirement")
# The value of each of these options of pip is a path or a URL, but no package.
_OPTIONS_WITH_A_PLACE = frozenset(
    [
        *_NAMES_A_LIST,
        *("-c", "--constraint", "-f", "--find-links", "-i", "--index-url", "--extra-index-url"),
        *("--cert", "--client-cert", "--proxy", "--cache-dir"),
    ]
)


@dataclass(frozen=True, slots=True)
class InstallStep:
    """The lines of a workflow's step that run pip, and the variables that they read."""

    lines: list[str]
    env: dict[str, str]


def locked_requirements() -> str:
    """Return the toolkit's dependencies with their hashes, in the form that pip reads."""
    text = Path(__file__).with_name("requirements.lock").read_text(encoding="utf-8")
    _, _, requirements = text.partition("\n")  # the first line is the command that renews it
    return requirements


def plain_install(arguments: Sequence[str]) -> InstallStep:
    return _step([*_PIP_INSTALL, *arguments])


def pinned_install(arguments: Sequence[str], lock_file: str) -> InstallStep:
    """Install the dependencies from `lock_file`, and then only the toolkit among `arguments`."""
    dependencies = [*_PIP_INSTALL, "--require-hashes", "--only-binary=:all:", "-r", lock_file]
    locations = _locations_among(arguments)
    if locations:
        return _step(dependencies, [*_PIP_INSTALL, *_NOTHING_ELSE, *locations])
    # The toolkit is in a list of the project's own, of which pip refuses any line with no hash.
    return _step(dependencies, [*_PIP_INSTALL, *_NOTHING_ELSE, "--require-hashes", *arguments])


def require_pinned(arguments: Sequence[str]) -> None:
    """Refuse a `github.install` that could bring a job that may write other code tomorrow."""
    fix = (
        "Jobs that may write install only what is pinned. In github.install, name a git URL with\n"
        "a full commit, a URL that ends in #sha256=HASH, or a path in this repository."
    )
    locations = _locations_among(arguments)
    if not locations and not any(word.startswith(_NAMES_A_LIST) for word in arguments):
        raise InputError(f'"{shlex.join(arguments)}" names no commit, hash or path', fix)
    for location in locations:
        if "://" in location and not _COMMIT_OR_HASH.search(location):
            raise InputError(f'"{location}" is pinned by no commit and no hash', fix)


def installed_from() -> tuple[str, ...]:
    """Return the git URL and commit that pip recorded. The toolkit is in no index."""
    try:
        recorded = importlib.metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        recorded = None
    record = json.loads(recorded or "{}")
    url = urllib.parse.urlsplit(record.get("url", ""))
    if "vcs_info" not in record or url.scheme == "file":
        raise InputError(
            "the toolkit was not installed from a git URL that GitHub can reach",
            "Tell the workflows what to install, under github in matrix.yaml:\n"
            '  install: "git+https://HOST/OWNER/REPOSITORY@COMMIT"\n'
            "or commit the toolkit's wheel to this repository, and name that:\n"
            f"  install: ci/{DISTRIBUTION.replace('-', '_')}-{__version__}-py3-none-any.whl",
        )
    if url.scheme != "ssh":  # there the user is a part of the address, and no login
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    return (f"git+{url.geturl()}@{record['vcs_info']['commit_id']}",)


def _locations_among(arguments: Sequence[str]) -> list[str]:
    """List the packages that pip is given as a URL or a path, and not by a name to look up."""
    locations = []
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith("-") or previous in _OPTIONS_WITH_A_PLACE:
            continue
        if "/" in word or word.startswith(".") or word.endswith((".whl", ".tar.gz", ".zip")):
            locations.append(word)
    return locations


def _step(*commands: Sequence[str]) -> InstallStep:
    """A word that a shell or GitHub could read as anything but text goes in by the environment."""
    lines = []
    env: dict[str, str] = {}
    for command in commands:
        words = []
        for word in command:
            if shlex.quote(word) == word:
                words.append(word)
            else:
                name = f"WORD_{len(env) + 1}"
                env[name] = word
                words.append(f'"${name}"')
        lines.append(" ".join(words))
    return InstallStep(lines, env)
