"""The compile cache as one file, for machines that keep nothing between runs."""

import contextlib
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from pipelines.engines.base import Engine, WorkspaceSpec
from pipelines.errors import PipelinesError
from pipelines.support.files import replacing
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop

Say = Callable[[str], None]


def load_compile_cache(
    engine: Engine, image: str, file: Path, scope: str, say: Say, stop: Stop
) -> None:
    """Unpack `file` into the engine's compile cache, unless it was saved in another scope."""
    with _warning_on_failure(say, f"read {file}"), file.open("rb") as packed:
        if not _is_for_scope(packed, scope):
            return
        packed.seek(0)
        with engine.workspace(WorkspaceSpec(tree="", image=image), stop) as workspace:
            workspace.put(packed, engine.folders("").cache)


def save_compile_cache(
    engine: Engine, image: str, file: Path, scope: str, most_bytes: int, say: Say
) -> None:
    """Pack the most recently used `most_bytes` of the engine's compile cache into `file`."""
    inputs = {
        "cache_folder": engine.folders("").cache,
        "scope": scope,
        "most_bytes": str(most_bytes),
    }
    script = assignments(inputs) + read_script(__file__, "pack-compile-cache.sh")
    with _warning_on_failure(say, f"write {file}"), replacing(file) as packed:
        engine.run_once(image, script, packed.write, Stop())


def _is_for_scope(packed: IO[bytes], scope: str) -> bool:
    """Say whether a packed cache was saved in this scope, or outside any scope."""
    with tarfile.open(fileobj=packed) as tar:
        # Listing all names raises for a file cut short, which must not leave half an object.
        if "scope" not in tar.getnames():
            return False
        scope_file = tar.extractfile("scope")
        return scope_file is not None and scope_file.read() in (b"", scope.encode())


@contextlib.contextmanager
def _warning_on_failure(say: Say, action: str) -> Iterator[None]:
    """Turn a failure into a warning: without its cache a run is slower, and no less right."""
    try:
        yield
    except (OSError, tarfile.TarError, PipelinesError) as error:
        say(f"warning: cannot {action}: {error}")
