"""What files hold, without the files: a *state* for each name, from which cache keys are made.

A state is a string, since states are hashed and stored by the thousand. It has one of three forms:

    f<SHA-256><size>    a plain file; the hash is 64 hex digits, and the size is decimal
    x<SHA-256><size>    an executable file
    l<target>           a symbolic link
"""

import posixpath
from collections.abc import Mapping
from functools import cached_property

from pipelines.support.text import digest

FILE = "f"
PROGRAM = "x"
LINK = "l"

REPOSITORY = ".git"
"""The name that stands for all the files of the snapshot's repository."""

FIXED_COMMIT = "fixed "
"""Starts the `repository` of a listing whose repository is made up, and never changes."""

_SIZE_OFFSET = 1 + 64


class Listing:
    """The states of the sources, by name, and a hash of their repository if runs are given it."""

    def __init__(self, states: Mapping[str, str], repository: str = "") -> None:
        self.states = states
        self.repository = repository

    @cached_property
    def digest(self) -> str:
        """A hash that changes with any change of the sources."""
        return digest(self.states, self.repository)

    @cached_property
    def shape(self) -> str:
        """A hash of every name with its `outline`, which an ordinary edit does not change."""
        outlines = {name: outline(state) for name, state in self.states.items()}
        return digest(outlines, bool(self.repository))

    @cached_property
    def by_basename(self) -> dict[str, list[str]]:
        """The names of the sources, grouped by their last part."""
        names: dict[str, list[str]] = {}
        for name in self.states:
            names.setdefault(posixpath.basename(name), []).append(name)
        return names

    def state(self, name: str) -> str | None:
        """Return the state of a source or of `REPOSITORY`, or None if there is no such name."""
        return self.repository if name == REPOSITORY else self.states.get(name)


def outline(state: str) -> str:
    """Reduce a state to the file's type and mode, a link's target, and whether a file is empty."""
    kind = state[0]
    if kind == LINK or size_in(state) == "0":
        return state
    return kind


def size_in(state: str) -> str:
    """Return the size in a file's state, as text. A link's is empty."""
    return "" if state[0] == LINK else state[_SIZE_OFFSET:]


def content_in(state: str) -> str:
    """Return the SHA-256 in a file's state."""
    return state[1:_SIZE_OFFSET]
