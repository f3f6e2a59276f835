"""The compile cache as one file, for machines that keep nothing between runs."""

import contextlib
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pipelines.engines.base import Engine, WorkspaceSpec
from pipelines.errors import PipelinesError
from pipelines.support.files import replacing
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop

Say = Callable[[str], None]

# What was used last goes first. ccache renews an entry's time at each hit.
_PACK = r"""
cd "$cache"
mkdir -p ccache
printf %s "$scope" >scope
find ccache -type f -printf '%T@ %s %p\n' | sort -rn |
  awk -v most="$most" '(total += $2 + 1024) <= most { print $3 }' | tar -c scope -T -
"""


def load_compile_cache(
    engine: Engine, image: str, file: Path, scope: str, say: Say, stop: Stop
) -> None:
    """Load a file that was saved in this scope, or outside any."""
    with _optional(say, f"read {file}"), file.open("rb") as packed:
        with tarfile.open(fileobj=packed) as tar:
            names = tar.getnames()  # a file cut short must not leave half an object
            saved_in = tar.extractfile("scope") if "scope" in names else None
            if not saved_in or saved_in.read() not in (b"", scope.encode()):
                return
        packed.seek(0)
        with engine.workspace(WorkspaceSpec(tree="", image=image), stop) as workspace:
            workspace.put(packed, engine.folders("").cache)


def save_compile_cache(
    engine: Engine, image: str, file: Path, scope: str, most_bytes: int, say: Say
) -> None:
    values = {"cache": engine.folders("").cache, "most": str(most_bytes), "scope": scope}
    with _optional(say, f"write {file}"), replacing(file) as packed:
        engine.run_once(image, assignments(values) + _PACK, packed.write, Stop())


@contextlib.contextmanager
def _optional(say: Say, what: str) -> Iterator[None]:
    """Turn a failure into a warning: without its cache a run is slower, and no less right."""
    try:
        yield
    except (OSError, tarfile.TarError, PipelinesError) as error:
        say(f"warning: cannot {what}: {error}")
