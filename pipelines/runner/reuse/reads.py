"""The one rule by which results, configure and bootstrap are reused.

The name, type, mode and link target of every source always count. So does a file's text, unless
the kernel has proven that nobody opened the file. The kernel cannot see who asks for a file's size,
so sizes count too, but for the files that the project's own path filters leave out.
"""

import functools
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from pipelines.matrix.paths import PathFilter
from pipelines.project.listing import REPOSITORY, Listing, outline, size_in
from pipelines.support.text import digest, encodable

Sizes = Literal["none", "data", "all"]

_FEWEST_TO_MOST_SIZES = ("none", "data", "all")

# src/net.c, include/net.hpp
_CODE = re.compile(r"\.(c|cc|cpp|cxx|c\+\+|C|cu|cppm|h|hh|hpp|hxx|cuh)$")


class Reads(msgspec.Struct, frozen=True, kw_only=True):
    """What a step may have used of the sources."""

    files: tuple[str, ...] = ()
    """The sources that the step may have opened. REPOSITORY stands for all of git's own files."""
    sizes: Sizes = "none"
    """The sources whose sizes the step may have asked for. "data" is all but C, C++ and CUDA."""

    def __or__(self, other: "Reads") -> "Reads":
        """Combine the reads of two steps."""
        return Reads(
            files=tuple(sorted({*self.files, *other.files})),
            sizes=max(self.sizes, other.sizes, key=_FEWEST_TO_MOST_SIZES.index),
        )


def all_of(sources: Listing) -> Reads:
    """Return the reads of a step that may have opened every source, and the repository."""
    return Reads(files=(*sources.states, REPOSITORY))


def source_names(paths: Iterable[str], roots: Sequence[str], sources: Listing) -> tuple[str, ...]:
    """Name the sources among some paths of a tree.

    `roots` are the tree's folders that hold a copy of the sources, such as src.
    """
    names = set()
    for path in paths:
        root, _, name = path.partition("/")
        if root not in roots:
            continue
        if name in sources.states:
            names.add(name)
        elif sources.repository and name.startswith(f"{REPOSITORY}/"):
            names.add(REPOSITORY)
    return tuple(sorted(names))


def without_code(reads: Reads) -> Reads:
    """Keep only the opened files that are not C, C++ or CUDA. No sizes count in the result."""
    return Reads(files=tuple(name for name in reads.files if not is_code(name)))


def is_code(name: str) -> bool:
    """Say whether a file is a source or a header of C, C++ or CUDA."""
    return bool(_CODE.search(name))


@dataclass(frozen=True)
class ReuseRule:
    """The rule of reuse for one job, with the files whose sizes the job does not care about."""

    path_filter: PathFilter
    source_prefix: str
    """The source folder, from the root of the repository."""
    matrix_file: str
    """matrix.yaml, from the root of the repository. Its settings count through the run's spec."""

    def view(self, sources: Listing, reads: Reads) -> str:
        """Hash all that a step with these reads can have seen of the sources."""
        opened = [sources.state(name) for name in reads.files]
        return digest(sources.shape, reads.files, opened, self._sizes_digest(sources, reads.sizes))

    def first_change(self, old: Listing, new: Listing, reads: Reads) -> str | None:
        """Describe the first difference that a step with these reads could see, or return None."""
        if bool(old.repository) != bool(new.repository):
            return "project.git changed"
        differing_states = old.states.items() ^ new.states.items()
        changed = sorted({name for name, _ in differing_states})
        opened = set(reads.files)
        for name in changed:
            change = self._change_in(name, old, new, is_opened=name in opened, sizes=reads.sizes)
            if change:
                return change
        if REPOSITORY in opened and old.repository != new.repository:
            return "the commit, the tags or the staged files changed, and it opens the repository"
        return None

    def _change_in(
        self, name: str, old: Listing, new: Listing, *, is_opened: bool, sizes: Sizes
    ) -> str | None:
        """Describe how one source changed, or return None if the step cannot have seen that."""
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
        """Say whether a change in a source's size alone prevents reuse."""
        if sizes == "none":
            return False
        if sizes == "data" and is_code(name):
            return False
        path = posixpath.normpath(f"{self.source_prefix}/{name}")
        return path != self.matrix_file and self.path_filter.selects(path)

    @functools.lru_cache(maxsize=16)  # noqa: B019 (cells share it, and a command is short)
    def _sizes_digest(self, sources: Listing, sizes: Sizes) -> str:
        """Hash the sizes that count."""
        size_by_name = {}
        if sizes != "none":
            for name, state in sources.states.items():
                if self._size_counts(name, sizes):
                    size_by_name[name] = size_in(state)
        return digest(size_by_name)
