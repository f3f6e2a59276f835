"""What the runner asks of an engine, and what an engine says of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, ClassVar, Protocol

import msgspec

from pipelines.errors import MachineError
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.support.processes import STRICT_BASH, Sink
from pipelines.support.stop import Stop
from pipelines.support.text import digest

LABEL = "pipelines.toolkit"
"""On each image, container, volume and network that we make. We remove nothing that lacks it."""


class EngineRefused(MachineError):
    """An engine's answer to a request that it could not carry out."""

    def __init__(self, said: str, code: int | None = None) -> None:
        super().__init__(f"the engine said: {said}")
        self.said = said
        self.code = code


class Abilities(msgspec.Struct, frozen=True, kw_only=True):
    """What an engine can do."""

    images: bool
    """It runs commands in an image that the toolkit makes, rather than on a machine as it is."""
    kept_trees: bool
    """Nothing can change under a build tree, so the next build may start from it."""
    isolation: bool
    """Each workspace has users, limits and capabilities of its own."""
    nodes: bool
    """It can start several workspaces on a network of their own."""


class Folders(msgspec.Struct, frozen=True, kw_only=True):
    """Where a cell's files are, as its commands see them."""

    root: str
    """Holds src/, build/ and install/. The same for every run of a cell."""
    kept: str
    """Where a workspace that does not own the cell's build tree finds it, to copy from."""
    cache: str
    """Shared by all cells and projects."""


class Resources(msgspec.Struct, frozen=True, kw_only=True):
    """What a run may use of the machine."""

    memory: int | None = None
    gpus: bool = False
    devices: tuple[str, ...] = ()
    shm_size: int | None = None
    capabilities: tuple[str, ...] = ()


class WorkspaceSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A request for a workspace."""

    tree: str
    """The name of the cell's build tree."""
    owns_tree: bool = False
    """Whether the root is that tree. If not, the root starts empty and is thrown away."""
    reads_tree: bool = False
    lingers: bool = False
    """Whether it may be one that an earlier command left for a while, and may be left again."""
    fetches: bool = False
    """Whether it needs the network."""
    installs_packages: bool = False
    """Whether it needs the network and the proxies that an image's build has."""
    image: str | None = None
    resources: Resources = Resources()


class BuildRequest(msgspec.Struct, frozen=True, kw_only=True):
    """How an image is to be built from a Dockerfile."""

    tag: str
    fresh: bool
    on_own_base: bool
    """It is a project's Dockerfile, whose FROM names an image that lacks our label."""
    arguments: Mapping[str, str]
    with_buildkit: bool
    labels: Mapping[str, str]


class DiskUse(msgspec.Struct, frozen=True):
    """Something that the toolkit keeps on disk."""

    flag: str
    """The flag of `clean` that frees it."""
    what: str
    size: int
    free: Callable[[], object]


class Workspace(Protocol):
    """A root folder in which commands run, for the length of one run."""

    def put(self, archive: IO[bytes], folder: str | None = None) -> None:
        """Unpack a tar in a folder, by default the root."""

    def run(
        self,
        argv: Sequence[str],
        output: Sink,
        stop: Stop,
        *,
        data: Sink | None = None,
        env: Mapping[str, str] | None = None,
        files: IO[bytes] | None = None,
    ) -> int:
        """Run at the root, after unpacking the tar `files` there.

        Both streams go to `output`, unless `data` takes standard output.
        """

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Run on our own standard input and output."""

    def ran_out_of_memory(self) -> bool: ...

    def survives(self) -> bool:
        """Say whether it is still there, after a command in it has failed."""


class ImageStore(Protocol):
    """An engine's images. A method that makes or finds one returns its id."""

    @property
    def arch(self) -> str: ...

    def find(self, name: str) -> str | None: ...

    def fingerprint(self, name: str) -> str | None:
        """Hash a local image's layers and settings. Unlike its id, that is alike on all engines."""

    def label(self, image: str, key: str) -> str | None: ...

    def lacks_buildkit(self) -> str | None:
        """Say why BuildKit cannot be used, if it cannot."""

    def build(self, request: BuildRequest, context: IO[bytes], output: Sink, stop: Stop) -> str: ...

    def import_root(self, archive: IO[bytes], tag: str, stop: Stop) -> str: ...

    def digest_at_registry(self, name: str, login: dict[str, str] | None = None) -> str:
        """Ask which image a pull would bring, and raise EngineRefused if it would bring none."""

    def digests(self, image: str) -> list[str]:
        """List those under which a local image was pulled or pushed."""

    def pull(self, name: str, stop: Stop, login: dict[str, str] | None = None) -> str: ...

    def push(self, image: str, name: str, stop: Stop, login: dict[str, str] | None) -> None: ...

    def tag(self, image: str, name: str) -> None: ...


def cache_name(cache: Path, scope: str = "") -> str:
    return f"pipelines-cache-{digest(str(cache), *filter(None, [scope]))[:16]}"


class Engine(ABC):
    """A provider of workspaces. Making one is cheap; it connects when it is first used."""

    abilities: ClassVar[Abilities]

    def __init__(self, cache: Path, scope: str, say: Callable[[str], None], stop: Stop) -> None:
        """Workspaces of one `scope` see nothing that those of another have written."""
        self._cache = cache
        self.cache_name = cache_name(cache, scope)
        """That of what all workspaces share. `remove_tree` takes it too."""
        self._say = say
        self._stop = stop

    @property
    @abstractmethod
    def records(self) -> Path:
        """The folder for what the toolkit notes about this engine, and no other."""

    @abstractmethod
    def folders(self, tree: str) -> Folders: ...

    @abstractmethod
    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> AbstractContextManager[Workspace]: ...

    @abstractmethod
    def remove_tree(self, tree: str) -> bool:
        """Remove a build tree, and return False if it is in use."""

    @abstractmethod
    def describe(self) -> tuple[str, Path | None]:
        """Check that the engine works. Return what it is, and where on this machine its data is."""

    def run_once(
        self, image: str | None, script: str, data: Sink, stop: Stop, files: IO[bytes] | None = None
    ) -> None:
        """Run one of our own scripts in a workspace that is thrown away. It must not fail."""
        said = bytearray()
        with self.workspace(WorkspaceSpec(tree="", image=image), stop) as workspace:
            if workspace.run([*STRICT_BASH, script], said.extend, stop, data=data, files=files):
                raise MachineError("a command in the image failed", said.decode(errors="replace"))

    @property
    def builds_have_own_network(self) -> bool:
        """Whether the connections that a build's workspace sees are all its own."""
        return False

    def image_id(self, name: str) -> str:
        """Ask cheaply for the id of a local image, which is "" if there is none."""
        raise NotImplementedError

    def toolchain(self, cell: Cell) -> Toolchain:
        """Say where this engine has what the cell names."""
        return cell.toolchain

    def images(self) -> ImageStore:
        """Only for an engine with that ability."""
        raise NotImplementedError

    def draft_image(self, image: str, tag: str, stop: Stop) -> AbstractContextManager[Workspace]:
        """Open a workspace that becomes the image `tag`, unless it ends with an error."""
        raise NotImplementedError

    def nodes(
        self, spec: WorkspaceSpec, names: Sequence[str], stop: Stop
    ) -> AbstractContextManager[Sequence[Workspace]]:
        """Start workspaces that reach each other by name. Only for an engine with that ability."""
        raise NotImplementedError

    def beside(
        self, workspace: Workspace, image: str | None, stop: Stop
    ) -> AbstractContextManager[Workspace]:
        """Open a workspace of another image, which can debug the processes of this one."""
        return nullcontext(workspace)

    def holdings(self, *, may_start: bool) -> Iterable[DiskUse]:
        """List what the engine keeps for us outside the cache folder."""
        return ()

    def close(self) -> None:  # noqa: B027
        """Remove what this process has left running."""
