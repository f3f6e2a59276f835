"""When ccache may skip the preprocessor.

ccache's direct mode checks the headers that a file included last time, and so misses a new header
that would now be found first. Builds therefore share those shortcuts only under one token, which
stands for the names in their tree. The names that a build will generate are known only afterwards,
so they are compared with the token's then, and a build that differs is done again.
"""

import posixpath
import re
import stat
import uuid
from typing import Self

import msgspec

from pipelines.runner.reuse.reads import is_code
from pipelines.runner.sites.cell.protocol import TreeChanges, TreeEntry

# Objects, libraries and the notes of build tools: net.o, libnet.la, libnet.so.1, .deps/net.Plo
_NEVER_INCLUDED = re.compile(
    r"\.([oad]|l[oa]i?|T?[Pp]l?o|so[.\d]*|gc[nd][oa]|dwo|ddi|modmap|rsp|dirstamp|ninja_\w+)$|/\.git/"
)
# Of DirectMode.names, a header or a link that was made after configure, outside install/:
# "build/version.h (built)", "build/include -> ../src (built)"
_MADE_AMONG_COMPILES = re.compile(r"^(?!install/).*(\.(h\w*|inc|def|cuh)| -> .*) \(built\)$")


class DirectMode(msgspec.Struct, frozen=True):
    """A token for ccache's direct mode, and the names that the builds under the token generated."""

    token: str | None
    """None while the generated names differ from one build to the next."""
    names: frozenset[str]
    """The changes to the tree that an #include could notice, in these forms:

        build/config.h                  made by bootstrap or configure
        build/version.h (built)         made while compiling or installing
        build/include -> ../src         a link, which may also be "(built)"
        build/b.h (twin of build/a.h)   which gcc may skip, so that ccache never checks it
        src/old.h (removed)
    """

    @property
    def has_order(self) -> bool:
        """Whether the order of the build's rules matters, as some make a header or a link."""
        return any(_MADE_AMONG_COMPILES.search(name) for name in self.names)


class DirectModeUse(msgspec.Struct, frozen=True):
    """One build's use of the direct mode: its token, and what the build before it left."""

    token: str
    last: DirectMode | None

    @classmethod
    def after(cls, last: DirectMode | None) -> Self:
        """Take over the last build's token, or make a new one if that build left none.

        `last` must be of a build with the same image, spec and names of sources.
        """
        if last and last.token:
            return cls(last.token, last)
        return cls(uuid.uuid4().hex, last)

    def may_be_stale(self, tree: TreeChanges | None, *, passed: bool) -> bool:
        """Say whether the build shared a token with builds that generated other names."""
        if not (tree and self.last and self.last.token):
            return False
        names = _includable_names(tree)
        if passed:
            return names != self.last.names
        # A build that stopped early may rightly lack some.
        return not names.issubset(self.last.names)

    def outcome(self, tree: TreeChanges | None, *, passed: bool) -> DirectMode | None:
        """Return what the next build may take over from this one, or None if it must start anew."""
        if tree is None:
            return None
        names = _includable_names(tree)
        if passed:
            if self.last is None or self.last.names == names:
                return DirectMode(self.token, names)
            return DirectMode(None, names)
        if self.last is None:
            return None
        # A build that stopped early has not installed, but may have generated all the rest.
        differing = names ^ self.last.names
        if all(name.startswith("install/") for name in differing):
            return self.last
        return None


def _includable_names(tree: TreeChanges) -> frozenset[str]:
    """Describe the changes that an #include could notice, in the forms of `DirectMode.names`."""
    built = set(tree.built)
    names = set()
    first_with_content: dict[str, str] = {}
    for path, entry in sorted(tree.made.items()):
        if not _may_be_header(path, entry):
            continue
        name = path
        if stat.S_ISLNK(entry.mode):
            name += f" -> {entry.content}"
        elif is_code(path) and not path.startswith("install/"):
            first = first_with_content.setdefault(entry.content, path)
            if first != path:
                names.add(f"{path} (twin of {first})")
        if path in built:
            name += " (built)"
        names.add(name)
    for path in tree.removed:
        if "/.git/" not in path:
            names.add(f"{path} (removed)")
    return frozenset(names)


def _may_be_header(path: str, entry: TreeEntry) -> bool:
    """Say whether a source could include a path: any but a folder, a program or an object."""
    if stat.S_ISDIR(entry.mode):
        return False
    is_executable = stat.S_ISREG(entry.mode) and entry.mode & stat.S_IXUSR
    if is_executable and "." not in posixpath.basename(path):
        return False
    return not _NEVER_INCLUDED.search(path)
