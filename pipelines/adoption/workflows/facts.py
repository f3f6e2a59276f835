"""The pieces of which an imported cell is made."""

from dataclasses import dataclass, field
from typing import NamedTuple


class NotCovered(Exception):
    """No cell can do what a play did. The message says why, as in "it runs on Windows"."""


class Fact(NamedTuple):
    """One item of a setting, such as ("configure", "--enable-debug")."""

    key: str
    """A setting's name. An entry of a map has a dot, as in env.CFLAGS and steps.test."""
    value: str | bool


class JobCommand(NamedTuple):
    """A job that runs after a build. `unit` has no command, as its cell's test step is its own."""

    name: str
    run: str = ""


@dataclass(kw_only=True, eq=False)
class Build:
    """One build of the project that a play has made, in the terms of matrix.yaml."""

    system: str
    subfolder: str
    values: dict[str, str] = field(default_factory=dict)
    """Its distro, compiler, CUDA and architecture."""
    facts: list[Fact] = field(default_factory=list)
    jobs: list[JobCommand] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    """The old matrix's values for it, from which new axes get their names."""
    old_job: str = ""
    wants: list[str] = field(default_factory=list)
    """Loose names of libraries that the old job had from elsewhere than the distro."""
    has_unknown_packages: bool = False
    """Whether the old job ran in an image of the project's own, into which we cannot look."""
    needs_sources_beside: bool = False
    """Whether a script of the project expects the build among the sources."""
