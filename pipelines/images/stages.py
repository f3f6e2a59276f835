"""An image as a chain of stages, each tagged by a hash of itself and of all below it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from pipelines.images import inputs
from pipelines.matrix.provisions import Provision
from pipelines.project.dockerfile import base_images
from pipelines.results.result import PinnedDependency
from pipelines.support.archives import Archive
from pipelines.support.text import digest, slug

REPOSITORY = "pipelines-image"


@dataclass(frozen=True)
class BaseImage:
    """An image that is taken as it is."""

    image: str
    suite: str | None = None
    """For Debian's own image: the suite from which to make it when no registry is in reach."""
    from_catalogue: bool = False
    """Whether the image is that of a distro in the catalogue, and not one the project named."""

    @property
    def title(self) -> str:
        return self.image

    @property
    def digest(self) -> str:
        """What stands for the image in the hashes of the stages above it: only its name."""
        return self.image


class BuildScript(NamedTuple):
    """How a dependency is built."""

    packages: Sequence[str]
    script: str


class DependencySource(Protocol):
    """A dependency, whose sources are fetched only if its stage has to be built."""

    @property
    def key(self) -> str:
        """A hash of the dependency's commit, and of how it is built."""

    @property
    def pinned(self) -> PinnedDependency:
        """The dependency's name, repository and commit."""

    def add_to(self, context: Archive) -> BuildScript:
        """Fetch the sources into a build context, and return the script that builds them."""


@dataclass(frozen=True)
class Stage:
    """One Dockerfile in an image's chain, with its context."""

    title: str
    parent: "Stage | BaseImage | None"
    """None for a project's own Dockerfile, which has its own FROM."""
    instructions: str
    files: Mapping[str, inputs.InputFile] = field(default_factory=dict)
    cuda_parts: tuple[str, ...] = ()
    target: str | None = None
    """The architecture of `cuda_parts`, if it is not the engine's."""
    key: str = ""
    """The hashed output of the `setup-key` commands."""
    is_projects_own: bool = False
    """Whether the stage may run commands that the project wrote."""
    arguments: Mapping[str, str] = field(default_factory=dict)
    """The values for a Dockerfile's ARG lines."""
    provisions: tuple[Provision, ...] = ()
    """Names in the instructions, such as `header(zlib.h)`, that `index` turns into packages."""
    index: "FileIndex | None" = None
    secrets: tuple[str, ...] = ()
    """The names of the variables that `secret_commands` get."""
    secret_commands: tuple[str, ...] = ()
    """Run with the secrets, after the instructions: a Dockerfile's history would keep them."""
    dependency: PinnedDependency | None = None
    add_sources: Callable[[Archive], str] | None = field(default=None, repr=False)
    """Fetches files, such as a dependency's, into the context. Returns the real instructions."""

    @cached_property
    def digest(self) -> str:
        """A hash of the stage and of all below it."""
        parent_digest = self.parent.digest if self.parent else None
        return digest(parent_digest, self._digest_without_parent)

    @cached_property
    def _digest_without_parent(self) -> str:
        files = {
            name: (hashlib.sha256(file.content).hexdigest(), file.mode)
            for name, file in self.files.items()
        }
        optional = (dict(self.arguments), self.secrets, self.secret_commands)
        given = [part for part in optional if part]
        return digest(self.instructions, files, self.cuda_parts, self.key, *given)

    @cached_property
    def bases(self) -> tuple[BaseImage, ...]:
        """The images that the whole chain is built on."""
        if isinstance(self.parent, Stage):
            return self.parent.bases
        if self.parent:
            return (self.parent,)
        return tuple(map(BaseImage, base_images(self.instructions, self.arguments)))

    @property
    def chain(self) -> tuple["Stage", ...]:
        """The stages from the first up to this one."""
        if isinstance(self.parent, Stage):
            return (*self.parent.chain, self)
        return (self,)

    @property
    def all_cuda_parts(self) -> tuple[str, ...]:
        """The parts of CUDA in the whole chain."""
        parts: list[str] = []
        for stage in self.chain:
            parts += stage.cuda_parts
        return tuple(parts)

    @property
    def all_dependencies(self) -> tuple[PinnedDependency, ...]:
        """The dependencies that the whole chain builds."""
        return tuple(stage.dependency for stage in self.chain if stage.dependency)

    @property
    def own_digests(self) -> tuple[str, ...]:
        """Hashes of the stages in which the project's commands may have changed the toolchain."""
        return tuple(stage._digest_without_parent for stage in self.chain if stage.is_projects_own)

    def tag(self, arch: str) -> str:
        """Return the stage's tag on an engine of the architecture `arch`: its title and a hash."""
        title = slug(self.title)[:60].strip("-.")
        return f"{title}-{digest(self.digest, arch)[:20]}"

    def name(self, arch: str) -> str:
        """Return the full name of the stage's image in the engine."""
        return f"{REPOSITORY}:{self.tag(arch)}"


@dataclass(frozen=True)
class FileIndex:
    """The image that knows which of a distro's packages has which file."""

    stage: Stage
    portable_names: Mapping[str, str]
    """The catalogue's name for each package that it knows. These win over others."""
