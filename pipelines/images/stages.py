"""An image as a chain of stages, each tagged by a hash of itself and of all below it."""

import hashlib
import json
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

    @property
    def title(self) -> str:
        return self.image

    @property
    def digest(self) -> str:
        return self.image


class BuildScript(NamedTuple):
    """How a dependency is built."""

    packages: Sequence[str]
    script: str


class DependencySource(Protocol):
    """A dependency, whose sources are fetched only if its stage has to be built."""

    @property
    def key(self) -> str: ...

    @property
    def pinned(self) -> PinnedDependency: ...

    def add_to(self, context: Archive) -> BuildScript: ...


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
    """The architecture of those parts, if it is not the engine's."""
    key: str = ""
    is_projects_own: bool = False
    arguments: Mapping[str, str] = field(default_factory=dict)
    provisions: tuple[Provision, ...] = ()
    """Those that the instructions name, and that `index` turns into packages."""
    index: "FileIndex | None" = None
    secrets: tuple[str, ...] = ()
    secret_commands: tuple[str, ...] = ()
    """Run with the secrets, after the instructions: a Dockerfile's history would keep them."""
    dependency: PinnedDependency | None = None
    complete: Callable[[Archive], str] | None = field(default=None, repr=False)
    """For a dependency: adds its sources to the context, and gives the real instructions."""

    @cached_property
    def digest(self) -> str:
        return digest(self.parent.digest if self.parent else None, self._own_digest)

    @cached_property
    def _own_digest(self) -> str:
        files = {n: (hashlib.sha256(f.content).hexdigest(), f.mode) for n, f in self.files.items()}
        rare = filter(None, [dict(self.arguments), self.secrets, self.secret_commands])
        return digest(self.instructions, files, self.cuda_parts, self.key, *rare)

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
        return (*self.parent.chain, self) if isinstance(self.parent, Stage) else (self,)

    @property
    def all_cuda_parts(self) -> tuple[str, ...]:
        return tuple(part for stage in self.chain for part in stage.cuda_parts)

    @property
    def all_dependencies(self) -> tuple[PinnedDependency, ...]:
        return tuple(stage.dependency for stage in self.chain if stage.dependency)

    @property
    def own_digests(self) -> tuple[str, ...]:
        """Hashes of the stages in which the project's commands may have changed the toolchain."""
        return tuple(stage._own_digest for stage in self.chain if stage.is_projects_own)

    def tag(self, arch: str) -> str:
        return f"{slug(self.title)[:60].strip('-.')}-{digest(self.digest, arch)[:20]}"

    def name(self, arch: str) -> str:
        return f"{REPOSITORY}:{self.tag(arch)}"

    def dockerfile(self) -> str:
        """Write the whole chain as one file, for reading."""
        parent = self.parent
        if isinstance(parent, Stage):
            below = parent.dockerfile()
        else:
            below = f"FROM {parent.image}\n" if parent else ""
        parts = f"# cuda/ is made from {' '.join(self.cuda_parts)}\n" if self.cuda_parts else ""
        given = ", ".join(self.secrets)
        after = "".join(f"# given {given}: RUN {json.dumps(c)}\n" for c in self.secret_commands)
        return f"{below}\n# {self.title}\n{parts}{self.instructions}{after}".lstrip("\n")


@dataclass(frozen=True)
class FileIndex:
    """The image that knows which of a distro's packages has which file."""

    stage: Stage
    portable_names: Mapping[str, str]
    """The catalogue's name for each package that it knows. These win over others."""
