"""What the toolkit holds on disk, and the freeing of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.engines.docker.address import configured_engine
from pipelines.engines.docker.daemon import PrivateDaemon
from pipelines.engines.docker.labels import CACHE_LABEL
from pipelines.errors import MachineError
from pipelines.runner.options import RunOptions
from pipelines.runner.session import engine_records
from pipelines.support.files import disk_use, remove, try_lock
from pipelines.support.stop import Stop

if TYPE_CHECKING:
    from pipelines.engines.docker.engine import DockerEngine


@dataclass(frozen=True, slots=True)
class Holding:
    flag: str
    """The flag of `clean` that frees it."""
    what: str
    size: int
    free: Callable[[], object]


def holdings(
    output: Path | None, options: RunOptions, say: Callable[[str], None], *, start_daemon: bool
) -> Iterator[Holding]:
    if output:
        yield Holding("output", str(output), disk_use(output), lambda: _clear_output(output))
    folders = {"results": "cached results", "host": "the host engine's trees and compile cache"}
    for name, what in {**folders, "wheels": "CUDA wheels"}.items():
        folder = options.cache / name
        flag = "caches" if name in folders else "images"
        yield Holding(flag, what, disk_use(folder), partial(remove, folder))
    daemon = PrivateDaemon()
    if not options.on_host and (
        configured_engine() or daemon.answers() or (start_daemon and daemon.has_data)
    ):
        from pipelines.engines.docker.engine import DockerEngine

        yield from _in_docker(DockerEngine(options.cache, say, Stop()), options)


def _in_docker(engine: "DockerEngine", options: RunOptions) -> Iterator[Holding]:
    from pipelines.engines.docker.images import Images

    volumes = engine.our_volumes()
    ours = [v for v in volumes if v["Labels"].get(CACHE_LABEL) == engine.cache_volume]
    kinds = {
        ("caches", "build trees"): [v for v in ours if v["Name"] != engine.cache_volume],
        ("caches", "the compile cache"): [v for v in ours if v["Name"] == engine.cache_volume],
        ("all", "volumes of other cache folders"): [v for v in volumes if v not in ours],
    }

    def remove_volumes(those: list[dict[str, Any]]) -> None:
        for volume in those:
            engine.remove_tree(volume["Name"])
        engine_records(options)[0].evict(0, engine.remove_tree)

    for (flag, what), those in kinds.items():
        total = sum(volume["Size"] for volume in those)
        yield Holding(flag, what, total, partial(remove_volumes, those))
    images = Images(engine.client)
    yield Holding("images", "images", images.size_of_ours(), images.remove_ours)


def _clear_output(output: Path) -> None:
    for path in (output / "_locks").glob("*"):
        if not (lock := try_lock(path)):
            raise MachineError(f"a command is still running in {path.name}", "Let it finish.")
        lock.release()
    remove(output)
