"""The one rule by which results, configure and bootstrap are reused.

The name, type, mode and link target of every source always count. So does a file's text, unless
the kernel has proven that nobody opened it. It cannot see who asks for a size, so those count too.
"""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from pipelines.matrix.paths import PathFilter
from pipelines.project.listing import LINK, REPOSITORY, Listing, outline, size_in
from pipelines.project.snapshot import Snapshot
from pipelines.support.text import digest, encodable

Sizes = Literal["none", "data", "all"]

_DOCUMENTATION = re.compile(r"(^|/)README[^/]*$|\.(md|rst)$")
_CODE = re.compile(r"\.(c|cc|cpp|cxx|c\+\+|C|cu|cppm|h|hh|hpp|hxx|cuh)$")
_ASKS_FOR_SIZES = re.compile(
    r"\bstat\s+[-$\"']|\bdu\s+\S|\bls\s+-\w*[ls]|\s-size\s|\bSIZE\s|\.size\(|getsize|st_size"
    r"|\bstat\s.*\s-(c|-format|-printf)|-printf\s.*%s|\bperl\b.*\s-s\b|\bstatSync\b"
)
_LONGEST_SCRIPT = 1 << 20


class Reads(msgspec.Struct, frozen=True, kw_only=True):
    """What a step may have used of the sources."""

    files: tuple[str, ...] = ()
    """Those that it may have opened. REPOSITORY stands for all of git's own."""
    sizes: Sizes = "none"
    """Whose sizes it may have asked for. Data is all but C, C++ and CUDA."""

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(
            files=tuple(sorted({*self.files, *other.files})),
            sizes=max(self.sizes, other.sizes, key=("none", "data", "all").index),
        )


def all_of(sources: Listing) -> Reads:
    return Reads(files=(*sources.states, REPOSITORY))


def source_names(paths: Iterable[str], roots: Sequence[str], sources: Listing) -> tuple[str, ...]:
    """Name the sources among some paths of a tree, in which each of `roots` is a copy of them."""
    found = set()
    for path in paths:
        root, _, name = path.partition("/")
        if root in roots and name in sources.states:
            found.add(name)
        elif root in roots and sources.repository and name.startswith(f"{REPOSITORY}/"):
            found.add(REPOSITORY)
    return tuple(sorted(found))


def scripts_among(names: Iterable[str], snapshot: Snapshot) -> Iterator[str]:
    """Yield the text of those sources that may tell a build what to do, without its comments."""
    for name in names:
        size = size_in(snapshot.listing.states.get(name, LINK))
        if size and int(size) <= _LONGEST_SCRIPT and not _CODE.search(name):
            text = snapshot.read(name).decode(errors="replace")
            yield re.sub(r"(?m)^\s*(#|dnl\b).*", "", text)


def without_code(reads: Reads) -> Reads:
    return Reads(files=tuple(name for name in reads.files if not is_code(name)))


def is_code(name: str) -> bool:
    return bool(_CODE.search(name))


def sizes_for_build(scripts: Iterable[str]) -> Sizes:
    """Say whose sizes count. If all did, nearly every edit would mean a new configure."""
    return "data" if any(map(_ASKS_FOR_SIZES.search, scripts)) else "none"


@dataclass(frozen=True)
class ReuseRule:
    """The rule, with what one job is known not to care about."""

    path_filter: PathFilter
    source_prefix: str
    matrix_file: str
    """From the root of the repository. What it says is in the spec."""

    def view(self, sources: Listing, reads: Reads) -> str:
        """Hash all that a step with these reads can have seen of the sources."""
        opened = [sources.state(name) for name in reads.files]
        return digest(sources.shape, reads.files, opened, self._sizes_digest(sources, reads.sizes))

    def first_change(self, old: Listing, new: Listing, reads: Reads) -> str | None:
        """Say how the views of two listings differ, if they do."""
        if bool(old.repository) != bool(new.repository):
            return "project.git changed"
        changed = sorted({name for name, _ in old.states.items() ^ new.states.items()})
        opened = set(reads.files)
        for name in changed:
            if words := self._change_in(name, old, new, name in opened, reads.sizes):
                return words
        if REPOSITORY in opened and old.repository != new.repository:
            return "the commit, the tags or the staged files changed, and it opens the repository"
        return None

    def _change_in(
        self, name: str, old: Listing, new: Listing, is_opened: bool, sizes: Sizes
    ) -> str | None:
        shown = encodable(name)
        if name not in old.states:
            return f"{shown} is new"
        if name not in new.states:
            return f"{shown} was removed"
        before = old.states[name]
        now = new.states[name]
        if is_opened or outline(before) != outline(now):
            return f"{shown} changed"
        if size_in(before) != size_in(now) and self._size_counts(name, sizes):
            return f"the size of {shown} changed"
        return None

    def _size_counts(self, name: str, sizes: Sizes) -> bool:
        if sizes == "none" or _DOCUMENTATION.search(name):
            return False
        if sizes == "data" and _CODE.search(name):
            return False
        path = posixpath.normpath(f"{self.source_prefix}/{name}")
        return path != self.matrix_file and self.path_filter.selects(path)

    @functools.lru_cache(maxsize=16)  # noqa: B019 (cells share it, and a command is short)
    def _sizes_digest(self, sources: Listing, sizes: Sizes) -> str:
        states = sources.states.items() if sizes != "none" else ()
        return digest({n: size_in(state) for n, state in states if self._size_counts(n, sizes)})
