"""The compile cache as one file, for machines that keep nothing between runs."""

import contextlib
import shlex
import tarfile
from collections.abc import Iterator
from pathlib import Path

from pipelines.engines.base import CONTAINER_FOLDERS, WorkspaceSpec
from pipelines.errors import MachineError, PipelinesError
from pipelines.runner.session import Session
from pipelines.support.files import replacing
from pipelines.support.stop import Stop


def load_compile_cache(session: Session, image: str, file: Path) -> None:
    with _optional(session, f"read {file}"), file.open("rb") as packed:
        with tarfile.open(fileobj=packed) as tar:
            tar.getmembers()  # a file cut short must not leave half an object
        packed.seek(0)
        with session.docker.workspace(WorkspaceSpec(tree="", image=image), session.stop) as place:
            place.put(packed, CONTAINER_FOLDERS.cache)


def save_compile_cache(session: Session, image: str, file: Path) -> None:
    script = f"cd {shlex.quote(CONTAINER_FOLDERS.cache)} && mkdir -p ccache && tar -c ccache"
    with (
        _optional(session, f"write {file}"),
        replacing(file) as packed,
        session.docker.workspace(WorkspaceSpec(tree="", image=image), Stop()) as place,
    ):
        said = bytearray()
        if place.run(["bash", "-c", script], said.extend, Stop(), data=packed.write):
            raise MachineError(said.decode(errors="replace"))


@contextlib.contextmanager
def _optional(session: Session, what: str) -> Iterator[None]:
    """Without its cache a run is slower, and no less right."""
    try:
        yield
    except (OSError, tarfile.TarError, PipelinesError) as error:
        session.progress.say(f"warning: cannot {what}: {error}")
