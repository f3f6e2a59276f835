"""When ccache may skip the preprocessor.

Its direct mode checks the headers that a file included last time, and so misses a new one that
would now be found first. Builds therefore share those shortcuts only under one token, which stands
for the names in their tree. The names that a build will generate are known only afterwards, so they
are held against the token's then, and a build that differs is done again.
"""

import re
import stat
import uuid
from typing import Self

import msgspec

from pipelines.runner.sites.cell.protocol import TreeChanges, TreeEntry

_NEVER_INCLUDED = re.compile(
    r"\.([oad]|l[oa]i?|T?[Pp]l?o|so[.\d]*|gc[nd][oa]|dwo|ddi|modmap|rsp|dirstamp|ninja_\w+)$|/\.git/"
)
_MADE_AMONG_COMPILES = re.compile(r"^(?!install/).*(\.(h\w*|inc|def|cuh)| -> .*) \(built\)$")


class DirectMode(msgspec.Struct, frozen=True):
    """A token, and the names that the builds under it generated."""

    token: str | None
    """None while those names differ from one build to the next."""
    names: frozenset[str]

    @property
    def has_order(self) -> bool:
        """Whether it matters which rule runs first, as some make a header or a link."""
        return any(_MADE_AMONG_COMPILES.search(name) for name in self.names)


class DirectModeUse(msgspec.Struct, frozen=True):
    """One build's use of the direct mode."""

    token: str
    last: DirectMode | None

    @classmethod
    def after(cls, last: DirectMode | None) -> Self:
        """`last` must be of a build with the same image, spec and names of sources."""
        return cls((last and last.token) or uuid.uuid4().hex, last)

    def may_be_stale(self, tree: TreeChanges | None, *, passed: bool) -> bool:
        if not (tree and self.last and self.last.token):
            return False
        names = _includable(tree)
        return names != self.last.names if passed else not names <= self.last.names

    def outcome(self, tree: TreeChanges | None, *, passed: bool) -> DirectMode | None:
        if tree is None:
            return None
        names = _includable(tree)
        if passed:
            is_steady = self.last is None or self.last.names == names
            return DirectMode(self.token if is_steady else None, names)
        # A build that stopped early has not installed, but may have generated all the rest.
        differing = names ^ self.last.names if self.last else ()
        return self.last if all(name.startswith("install/") for name in differing) else None


def _includable(tree: TreeChanges) -> frozenset[str]:
    def may_be_header(path: str, mode: int) -> bool:
        is_program = stat.S_ISREG(mode) and mode & stat.S_IXUSR and "." not in path.split("/")[-1]
        return not (stat.S_ISDIR(mode) or is_program or _NEVER_INCLUDED.search(path))

    def described(path: str, made: TreeEntry) -> str:
        target = f" -> {made.content}" if stat.S_ISLNK(made.mode) else ""
        return f"{path}{target} (built)" if path in built else f"{path}{target}"

    built = set(tree.built)
    made = (described(*each) for each in tree.made.items() if may_be_header(each[0], each[1].mode))
    removed = (f"{path} (removed)" for path in tree.removed if "/.git/" not in path)
    return frozenset((*made, *removed))
