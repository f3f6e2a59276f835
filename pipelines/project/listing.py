"""What files hold, without the files: a state for each name, from which keys are made."""

import posixpath
from collections.abc import Mapping
from functools import cached_property

from pipelines.support.text import digest

FILE, PROGRAM, LINK = "fxl"
"""The first letter of a state. The link's target follows, or the file's SHA-256 and its size."""
REPOSITORY = ".git"
"""Stands for all the files of the snapshot's repository."""

_SIZE_STARTS = 65


class Listing:
    """The states of the sources, by name, and a hash of their repository's."""

    def __init__(self, states: Mapping[str, str], repository: str = "") -> None:
        self.states = states
        self.repository = repository

    @cached_property
    def digest(self) -> str:
        return digest(self.states, self.repository)

    @cached_property
    def shape(self) -> str:
        """A hash of every name, with its `outline`."""
        outlines = {name: outline(state) for name, state in self.states.items()}
        return digest(outlines, bool(self.repository))

    @cached_property
    def by_basename(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.states:
            found.setdefault(posixpath.basename(name), []).append(name)
        return found

    def state(self, name: str) -> str | None:
        return self.repository if name == REPOSITORY else self.states.get(name)


def outline(state: str) -> str:
    """Keep of a state the type, the mode, a link's target, and whether a file is empty."""
    return state if state[0] == LINK or size_in(state) == "0" else state[0]


def size_in(state: str) -> str:
    return "" if state[0] == LINK else state[_SIZE_STARTS:]


def content_in(state: str) -> str:
    return state[1:_SIZE_STARTS]
