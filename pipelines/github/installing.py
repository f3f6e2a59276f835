"""The commands with which a workflow's job installs pipelines.

A job that only reads follows `github.install` as it is written. A job that may write or sign
installs nothing that is not pinned: pipelines by its commit or its hash, and everything else by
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
# Without these pip would look up our dependencies, and hatchling to build our wheel with.
_NOTHING_ELSE = ("--no-deps", "--no-build-isolation")
# Matches "git+https://host/a.git@<full commit>", and the end of "https://host/a.whl#sha256=<hash>".
_COMMIT_OR_HASH = re.compile(r"git\+.*@[0-9a-f]{40}([0-9a-f]{24})?(#|$)|[#&]sha256=[0-9a-f]{64}")
_REQUIREMENTS_OPTIONS = ("-r", "--requirement")
# The value of each of these options of pip is a path or a URL, but no package.
_OPTIONS_WITH_PATH_OR_URL = frozenset(
    [
        *_REQUIREMENTS_OPTIONS,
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
    """Return the dependencies of pipelines with their hashes, in the form that pip reads."""
    text = Path(__file__).with_name("requirements.lock").read_text(encoding="utf-8")
    _, _, requirements = text.partition("\n")  # the first line is the command that renews it
    return requirements


def plain_install(arguments: Sequence[str]) -> InstallStep:
    """Make the step that passes `arguments` to pip as they are, for a job that only reads."""
    return _install_step([*_PIP_INSTALL, *arguments])


def pinned_install(arguments: Sequence[str], lock_file: str) -> InstallStep:
    """Make the step that installs `lock_file`, and then only pipelines itself from `arguments`."""
    dependencies = [*_PIP_INSTALL, "--require-hashes", "--only-binary=:all:", "-r", lock_file]
    locations = _package_locations(arguments)
    if locations:
        package = [*_PIP_INSTALL, *_NOTHING_ELSE, *locations]
    else:
        # The project's own requirements file names pipelines. pip refuses any line with no hash.
        package = [*_PIP_INSTALL, *_NOTHING_ELSE, "--require-hashes", *arguments]
    return _install_step(dependencies, package)


def require_pinned(arguments: Sequence[str]) -> None:
    """Refuse a `github.install` that could install other code tomorrow in a job that may write."""
    fix = (
        "Jobs that may write install only what is pinned. In github.install, name a git URL with\n"
        "a full commit, a URL that ends in #sha256=HASH, or a path in this repository."
    )
    locations = _package_locations(arguments)
    has_requirements_file = any(word.startswith(_REQUIREMENTS_OPTIONS) for word in arguments)
    if not locations and not has_requirements_file:
        raise InputError(f'"{shlex.join(arguments)}" names no commit, hash or path', fix)
    for location in locations:
        if "://" in location and not _COMMIT_OR_HASH.search(location):
            raise InputError(f'"{location}" is pinned by no commit and no hash', fix)


def installed_from() -> tuple[str, ...]:
    """Return pip's arguments for the git commit from which pipelines was installed here.

    No package index has pipelines, so a name and a version would not do.
    """
    try:
        recorded = importlib.metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        recorded = None
    record = json.loads(recorded or "{}")
    url = urllib.parse.urlsplit(record.get("url", ""))
    if "vcs_info" not in record or url.scheme == "file":
        raise InputError(
            "pipelines was not installed from a git URL that GitHub can reach",
            "Tell the workflows what to install, under github in matrix.yaml:\n"
            '  install: "git+https://HOST/OWNER/REPOSITORY@COMMIT"\n'
            "or commit a wheel of pipelines to this repository, and name that:\n"
            f"  install: ci/{DISTRIBUTION.replace('-', '_')}-{__version__}-py3-none-any.whl",
        )
    # Drop a login. With ssh the user is a part of the address, and no secret.
    if url.scheme != "ssh":
        _login, _, host = url.netloc.rpartition("@")
        url = url._replace(netloc=host)
    return (f"git+{url.geturl()}@{record['vcs_info']['commit_id']}",)


def _package_locations(arguments: Sequence[str]) -> list[str]:
    """List the packages that pip is given as a URL or a path, and not by a name to look up."""
    locations = []
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith("-") or previous in _OPTIONS_WITH_PATH_OR_URL:
            continue
        if "/" in word or word.startswith(".") or word.endswith((".whl", ".tar.gz", ".zip")):
            locations.append(word)
    return locations


def _install_step(*commands: Sequence[str]) -> InstallStep:
    """Write commands as the lines of a step.

    A word that a shell or GitHub could read as anything but text goes in by the environment.
    """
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
