"""Ways in which a checkout spoils a file, and which no error of a build would name."""

import re
from typing import NamedTuple


class Flaw(NamedTuple):
    """What is wrong with some files, such as CRLF line endings, and how to fix that."""

    what: str
    fix: str

    def __str__(self) -> str:
        return f"{self.what}. {self.fix}"


LFS_POINTER = Flaw("Git LFS pointers in place of the files", "Run `git lfs pull`.")
CRLF = Flaw(
    "scripts with CRLF line endings",
    "Put `* text=auto eol=lf` in .gitattributes, and check them out again.",
)
FLAWS = (LFS_POINTER, CRLF)

# The name of a script that may have no "#!" line: tools/run.sh or configure.ac.
_SCRIPT_NAME = re.compile(r"\.(sh|bash)$|(^|/)configure\.(ac|in)$")


def flaw_in(name: str, start: bytes) -> Flaw | None:
    """Return the flaw that a file's name and first bytes show, or None."""
    if start.startswith(b"version https://git-lfs."):
        return LFS_POINTER
    first_line = start[: start.find(b"\n") + 1]
    if not first_line.endswith(b"\r\n"):
        return None
    is_script = start.startswith(b"#!") or _SCRIPT_NAME.search(name)
    return CRLF if is_script else None
