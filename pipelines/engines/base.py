"""What the runner asks of an engine, and what an engine says of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, ClassVar, Literal, NamedTuple, Protocol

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
    """Whether commands run in an image that we make, rather than on a machine as it is."""
    kept_trees: bool
    """Whether nothing can change under a build tree, so that the next build may start from it."""
    isolation: bool
    """Whether each workspace has users, limits and capabilities of its own."""
    nodes: bool
    """Whether the engine can start several workspaces on a network of their own."""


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
    """Whether the workspace gets that tree to copy from, at `Folders.kept`."""
    lingers: bool = False
    """Whether the workspace may stay for a while after its run, for a later command to reuse."""
    network: Literal["none", "usual", "outside"] = "usual"
    """The "usual" network is whatever the engine gives. With "outside", it must have a way out."""
    installs_packages: bool = False
    """Whether the workspace needs the network and the proxies that an image's build has."""
    image: str | None = None
    resources: Resources = Resources()


class ImageBuildRequest(msgspec.Struct, frozen=True, kw_only=True):
    """How an image is to be built from a Dockerfile."""

    tag: str
    fresh: bool
    """Whether to run every step, and take none from the engine's cache."""
    on_own_base: bool
    """Whether this is a project's Dockerfile, whose FROM names an image that lacks our label."""
    arguments: Mapping[str, str]
    with_buildkit: bool
    labels: Mapping[str, str]


class DiskUse(msgspec.Struct, frozen=True):
    """Something that pipelines keeps on disk, with its size in bytes and the way to free it."""

    flag: str
    """The flag of `clean` that frees it."""
    what: str
    size: int
    free: Callable[[], object]


class EngineDescription(NamedTuple):
    """What `doctor` says about a working engine."""

    text: str
    data_folder: Path | None
    """Where the engine keeps its data, if that is on this machine."""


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
        """Run a command at the root, after unpacking the tar `files` there. Return its status.

        Both streams go to `output`, unless `data` takes standard output.
        """

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Run a command on our own standard input and output, and return its exit status."""

    def ran_out_of_memory(self) -> bool:
        """Say whether the kernel is known to have killed a process here for lack of memory."""

    def survives(self) -> bool:
        """Say whether the workspace is still there, after a command in it has failed."""

    def retire(self) -> None:
        """Keep a workspace that lingers from being used again, as it is no longer like new."""


class ImageStore(Protocol):
    """An engine's images. A method that makes or finds one returns its id."""

    @property
    def arch(self) -> str:
        """The architecture that the engine runs, such as amd64."""

    def find(self, name: str) -> str | None:
        """Return the id of a local image, or None if there is none."""

    def fingerprint(self, name: str) -> str | None:
        """Hash a local image's layers and settings. Unlike its id, that is alike on all engines."""

    def label(self, image: str, key: str) -> str | None:
        """Return the value of a local image's label, or None if it has no such label."""

    def lacks_buildkit(self) -> str | None:
        """Say why BuildKit cannot be used, if it cannot."""

    def build(
        self, request: ImageBuildRequest, context: IO[bytes], output: Sink, stop: Stop
    ) -> str:
        """Build an image from the tar `context`, which holds the Dockerfile."""

    def import_root(self, archive: IO[bytes], tag: str, stop: Stop) -> str:
        """Make an image from a tar of a root file system."""

    def digest_at_registry(self, name: str, login: dict[str, str] | None = None) -> str:
        """Ask which image a pull would bring, and raise EngineRefused if it would bring none."""

    def digests(self, image: str) -> list[str]:
        """List the digests under which a local image was pulled or pushed."""

    def pull(self, name: str, stop: Stop, login: dict[str, str] | None = None) -> str:
        """Pull an image from its registry."""

    def push(self, image: str, name: str, stop: Stop, login: dict[str, str] | None) -> None:
        """Give a local image the name `name`, and push it to the registry in that name."""

    def tag(self, image: str, name: str) -> None:
        """Give a local image another name."""


def cache_name(cache: Path, scope: str = "") -> str:
    """Name the volume or folder that the workspaces of one cache folder and scope share."""
    key = digest(str(cache), scope) if scope else digest(str(cache))
    return f"pipelines-cache-{key[:16]}"


class Engine(ABC):
    """A provider of workspaces. Making one is cheap; it connects when it is first used."""

    abilities: ClassVar[Abilities]

    def __init__(self, cache: Path, scope: str, say: Callable[[str], None], stop: Stop) -> None:
        """Workspaces of one `scope` see nothing that those of another have written."""
        self._cache = cache
        self.cache_name = cache_name(cache, scope)
        """The name of the cache that all workspaces share. `remove_tree` takes it too."""
        self._say = say
        self._stop = stop

    @property
    @abstractmethod
    def records(self) -> Path:
        """The folder for what we note about this engine, and no other."""

    @abstractmethod
    def folders(self, tree: str) -> Folders:
        """Return the paths at which commands see the files of the build tree `tree`."""

    @abstractmethod
    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> AbstractContextManager[Workspace]:
        """Open a workspace for the length of a `with` block."""

    @abstractmethod
    def remove_tree(self, tree: str) -> bool:
        """Remove a build tree, and return False if it is in use."""

    @abstractmethod
    def describe(self) -> EngineDescription:
        """Check that the engine works, and say what it is."""

    def run_once(
        self, image: str | None, script: str, data: Sink, stop: Stop, files: IO[bytes] | None = None
    ) -> None:
        """Run one of our own scripts in a workspace that is thrown away. It must not fail."""
        said = bytearray()
        with self.workspace(WorkspaceSpec(tree="", image=image), stop) as workspace:
            argv = [*STRICT_BASH, script]
            status = workspace.run(argv, said.extend, stop, data=data, files=files)
            if status:
                raise MachineError("a command in the image failed", said.decode(errors="replace"))

    @property
    def is_on_this_machine(self) -> bool:
        """Whether workspaces can have only the devices that this machine has."""
        return True

    @property
    def lends_host_network(self) -> bool:
        """Whether a container's only way out is the host's network, which others use too."""
        return False

    def image_id(self, name: str) -> str:
        """Ask cheaply for the id of a local image, which is "" if there is none."""
        raise NotImplementedError

    def toolchain(self, cell: Cell) -> Toolchain:
        """Return a cell's compiler and CUDA, as this engine provides them."""
        return cell.toolchain

    def images(self) -> ImageStore:
        """Return the engine's images. It needs `abilities.images`."""
        raise NotImplementedError

    def draft_image(self, image: str, tag: str, stop: Stop) -> AbstractContextManager[Workspace]:
        """Open a workspace that becomes the image `tag`, unless it ends with an error."""
        raise NotImplementedError

    def nodes(
        self, spec: WorkspaceSpec, names: Sequence[str], stop: Stop
    ) -> AbstractContextManager[Sequence[Workspace]]:
        """Start workspaces that reach each other by name. It needs `abilities.nodes`."""
        raise NotImplementedError

    def beside(
        self, workspace: Workspace, image: str | None, stop: Stop
    ) -> AbstractContextManager[Workspace]:
        """Open a workspace of another image, which can debug the processes of `workspace`."""
        return nullcontext(workspace)

    def holdings(self, *, may_start: bool) -> Iterable[DiskUse]:
        """List what the engine keeps for us outside the cache folder.

        `may_start` allows it to start a stopped daemon in order to ask.
        """
        return ()

    def close(self) -> None:  # noqa: B027
        """Remove what this process has left running."""
