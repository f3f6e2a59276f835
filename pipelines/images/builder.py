"""Provides each stage's image once: found here, pulled from the project's registry, or built."""

import re
import shlex
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipelines.engines.base import LABEL, Engine, EngineRefused, ImageBuildRequest
from pipelines.errors import ImageFailure, MachineError, PipelinesError, RunFailure, Stopped
from pipelines.images.bases import Bases, is_out_of_reach, name_at_mirror
from pipelines.images.build_log import explain_failure, follow_steps, without_command
from pipelines.images.cuda import add_toolkit, fetch_part
from pipelines.images.file_index import Provider, find_providers
from pipelines.images.secrets import run_with_secrets, secret_values
from pipelines.images.stages import REPOSITORY, BaseImage, FileIndex, Stage
from pipelines.matrix.provisions import Provision
from pipelines.project.dockerfile import buildkit_syntax
from pipelines.support.archives import new_archive
from pipelines.support.debug import ignoring, logger
from pipelines.support.locks import locked
from pipelines.support.log import RunLog
from pipelines.support.progress import Progress
from pipelines.support.stop import Stop
from pipelines.support.text import digest, slug
from pipelines.support.threads import in_background

_BASES_LABEL = "pipelines.bases"
"""Holds a hash of the base images that an image was built on."""

# Lists the distro's packages, and what pip and the parts of CUDA have added.
_LIST_CONTENTS = (
    "dpkg-query -W || rpm -qa; find /usr/local ! -type d ! -name '*.pyc' -printf '%p %s\\n'"
)
# A registry's "pull access denied" or "401 Unauthorized".
_DENIED = re.compile(r"(?i)denied|unauthorized|authoriz\w+ failed|no basic auth|\b40[13]\b")
# "# syntax=docker/dockerfile:1", which names the image of a BuildKit front end.
_SYNTAX_LINE = re.compile(r"#\s*syntax\s*=\s*(?P<image>\S+)")
# "docker/dockerfile:1.7" or "docker.io/docker/dockerfile".
_STANDARD_FRONT_END = re.compile(r"(\S+/)?docker/dockerfile(:1[\d.]*)?")


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageOptions:
    """Where images may come from, and how many are built at once."""

    may_pull: bool = True
    refresh: bool = False
    registry: str | None = None
    follows_registry: bool = False
    login: dict[str, str] | None = None
    at_once: int = 2


class ImageBuilder:
    """Provides images in background threads, each after the stages below it.

    `builder.request(stage).result()` waits for a stage's image, and returns its id.
    """

    def __init__(
        self,
        engine: Engine,
        options: ImageOptions,
        cache: Path,
        logs: Path,
        progress: Progress,
        stop: Stop,
    ) -> None:
        self._engine = engine
        self._images = engine.images()
        self.arch = self._images.arch
        self._bases = Bases(
            self._images, self.arch, may_pull=options.may_pull, refresh=options.refresh
        )
        self._options = options
        self._cache = cache
        self._logs = logs
        self._progress = progress
        self._stop = stop
        self._futures: dict[str, Future[str]] = {}
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(options.at_once)
        self._registry_in_reach = True
        self._has_warned_of_denial = False
        self._has_moved: dict[str, bool] = {}

    def request(self, image: Stage | BaseImage) -> Future[str]:
        """Start providing an image, and return its future id."""
        name = self._unique_name(image)
        with self._lock:
            if name not in self._futures:
                self._futures[name] = in_background(lambda: self._provide(image))
            return self._futures[name]

    def providers(
        self, index: FileIndex, wanted: Collection[Provision]
    ) -> dict[Provision, Provider]:
        """Find the package for each dependency that has one."""
        image = self.request(index.stage).result()
        return find_providers(self._engine, image, wanted, index.portable_names, self._stop)

    def identity(self, stage: Stage, image: str) -> str:
        """Hash an image so that two builds of a stage hash alike, if they have the same contents.

        A project's own commands may have done anything, so then only the same layers will do.
        """
        if not stage.own_digests and _has_catalogue_bases(stage):
            contents = self._list_contents(image)
            if contents is not None:
                bases = self._images.label(image, _BASES_LABEL)
                return digest(stage.tag(self.arch), bases, contents)
        return str(self._images.fingerprint(image))

    def would_pull(self, stage: Stage) -> str | None:
        """Return the digest of the image that `request` would pull from the registry, or None."""
        if not (self._looks_in_registry and _has_catalogue_bases(stage)):
            return None
        if self._find_local(stage) and not self.has_moved(stage):
            return None
        return self._images.digest_at_registry(self._name_in_registry(stage), self._options.login)

    def has_moved(self, stage: Stage) -> bool:
        """Say whether the registry has another image for a stage than the engine, and that counts.

        A scheduled run pushes new images under the old tags.
        """
        if not (self._options.follows_registry and self._looks_in_registry):
            return False
        if stage.digest not in self._has_moved:
            self._has_moved[stage.digest] = self._differs_in_registry(stage)
        return self._has_moved[stage.digest]

    def _differs_in_registry(self, stage: Stage) -> bool:
        image = self._find_local(stage)
        if not image:
            return False
        name = self._name_in_registry(stage)
        try:
            in_registry = self._images.digest_at_registry(name, self._options.login)
        except EngineRefused as refusal:
            if is_out_of_reach(refusal):
                self._note_failed_pull(refusal)
            return False
        return in_registry not in self._images.digests(image)

    def pending(self) -> list[Future[str]]:
        """List the requests that have not finished."""
        with self._lock:
            return [future for future in self._futures.values() if not future.done()]

    def push(self, stage: Stage) -> str:
        """Provide a stage's image, push it to the registry, and return its name there."""
        name = self._name_in_registry(stage)
        image = self.request(stage).result()
        try:
            with self._progress.activity(f"push {stage.title}"):
                self._images.push(image, name, self._stop, self._options.login)
        except EngineRefused as refusal:
            fix = "Check the registry's name, and `docker login` with the right to write."
            raise MachineError(f"cannot push {name}: {refusal.said}", fix) from None
        return name

    def _list_contents(self, image: str) -> list[str] | None:
        """List an image's packages and its files in /usr/local, or return None if that fails."""
        listed = bytearray()
        with ignoring(MachineError, doing=f"listing the contents of the image {image}"):
            self._engine.run_once(image, _LIST_CONTENTS, listed.extend, self._stop)
            return sorted(listed.decode(errors="replace").splitlines())
        return None

    def _unique_name(self, image: Stage | BaseImage) -> str:
        """Return the name that tells an image's request, lock and log from those of others."""
        if isinstance(image, Stage):
            return image.name(self.arch)
        return f"{image.image} {image.suite}"

    def _provide(self, image: Stage | BaseImage) -> str:
        """Find, pull or build an image, and return its id."""
        if isinstance(image, BaseImage):
            return self._with_lock_and_log(image, partial(self._provide_base, image))
        if self.has_moved(image):
            return self._pull(image) or self._build_after_parent(image)
        return self._find_local(image) or self._pull(image) or self._build_after_parent(image)

    def _provide_base(self, base: BaseImage, log: RunLog) -> str:
        return self._bases.provide(base, log.output, self._progress.say, self._stop)

    def _build_after_parent(self, stage: Stage) -> str:
        """Wait for a stage's parent and its parts of CUDA, then build it and return its id."""
        # Downloads overlap the building of the stages below.
        downloads = in_background(lambda: self.fetch_cuda_parts(stage))
        if stage.secret_commands:
            secret_values(stage)  # fails for a missing secret, before any stage is built in vain
        parent_request = self.request(stage.parent) if stage.parent else None
        instructions = self.resolve_provisions(stage)
        parent = parent_request.result() if parent_request else None
        cuda_parts = downloads.result()

        def build(log: RunLog) -> str:
            # Another command may have built the image while we waited for the lock.
            found = self._find_local(stage)
            return found or self._build(stage, parent, instructions, cuda_parts, log)

        return self._with_lock_and_log(stage, build)

    def resolve_provisions(self, stage: Stage) -> str:
        """Return a stage's instructions, with a package for each name such as `header(zlib.h)`."""
        instructions = stage.instructions
        if not stage.index:
            return instructions
        providers = self.providers(stage.index, stage.provisions)
        for provision in stage.provisions:
            if provision not in providers:
                cause = f'the image "{stage.title}" could not be built: no package has {provision}'
                fix = "Check the name, or build it in setup."
                raise RunFailure(cause, fix, category="missing-dependency")
            package = providers[provision].package
            instructions = instructions.replace(shlex.quote(str(provision)), package)
        return instructions

    def _find_local(self, stage: Stage) -> str | None:
        """Return the id of a stage's image, if the engine has one that is up to date."""
        if self._options.refresh:
            return None
        image = self._images.find(stage.name(self.arch))
        if image and self._is_built_on_current_bases(image, stage):
            return image
        return None

    def _is_built_on_current_bases(self, image: str, stage: Stage) -> bool:
        """Say whether an image was built on the images that its bases' names stand for now.

        A stage's tag has only the names of its bases, and a name can be given to a new image.
        """
        # A team's registry has the last word on what the catalogue's names stand for.
        if self._options.registry and _has_catalogue_bases(stage):
            return True
        wanted = self._bases_label(stage)
        return wanted is None or self._images.label(image, _BASES_LABEL) == wanted

    def _bases_label(self, stage: Stage) -> str | None:
        """Hash the stage's bases that the engine has. One that it lacks cannot have changed."""
        fingerprints = [self._images.fingerprint(name_at_mirror(base)) for base in stage.bases]
        return digest(fingerprints) if any(fingerprints) else None

    @property
    def _looks_in_registry(self) -> bool:
        options = self._options
        is_usable = options.registry and options.may_pull and self._registry_in_reach
        return bool(is_usable) and not options.refresh

    def _name_in_registry(self, stage: Stage) -> str:
        return f"{self._options.registry}:{stage.tag(self.arch)}"

    def _pull(self, stage: Stage) -> str | None:
        """Pull a stage's image from the project's registry. Return its id, or None if unusable."""
        if not self._looks_in_registry:
            return None
        name = self._name_in_registry(stage)
        try:
            with self._progress.activity(f"look for {stage.title} in the registry", quiet=True):
                image = self._images.pull(name, self._stop, self._options.login)
        except EngineRefused as refusal:
            logger.debug("%s was not pulled: %s", name, refusal.said)
            self._note_failed_pull(refusal)
            return None
        if not self._is_built_on_current_bases(image, stage):
            return None
        self._images.tag(image, stage.name(self.arch))
        self._progress.say(f"Pulled the image {stage.title} from {self._options.registry}.")
        return image

    def _note_failed_pull(self, refusal: EngineRefused) -> None:
        """Tell the user once of a registry that denies us, and give up on one out of reach."""
        registry = self._options.registry
        if is_out_of_reach(refusal) and self._registry_in_reach:
            self._registry_in_reach = False
            self._progress.say(f"{registry} is out of reach; images are built here.")
        elif _DENIED.search(refusal.said) and not self._has_warned_of_denial:
            self._has_warned_of_denial = True
            self._progress.say(
                f"warning: {registry} denied a pull, so images are built here. Check "
                f"the login, unless nothing has been pushed there yet. It said: {refusal.said}"
            )

    def fetch_cuda_parts(self, stage: Stage) -> list[Path]:
        """Download a stage's parts of CUDA, and return the folder of each."""
        refresh = self._options.refresh
        arch = stage.target or self.arch
        folders = []
        with self._progress.activity(f"download for {stage.title}", quiet=True) as activity:
            for part in stage.cuda_parts:
                folder = fetch_part(part, arch, self._cache, activity, self._stop, refresh=refresh)
                folders.append(folder)
        return folders

    def _with_lock_and_log(self, image: Stage | BaseImage, work: Callable[[RunLog], str]) -> str:
        """Call `work` with a slot, the image's lock and its log. An error becomes ImageFailure."""
        key = digest(self._unique_name(image))[:8]
        path = self._logs / f"{slug(image.title)[:80]}-{key}.log"
        other_build = f"another command to build the image {image.title}"
        self._logs.mkdir(parents=True, exist_ok=True)
        with (
            self._slots,
            locked(self._cache / "locks" / f"image-{key}", self._stop, held_by=other_build),
            self._progress.activity(f"image {image.title}", log=path) as activity,
            path.open("wb") as file,
        ):
            log = RunLog(file)
            log.watchers.append(partial(follow_steps, activity))
            try:
                return work(log)
            except Stopped:
                raise
            except EngineRefused as refusal:
                log.note(without_command(refusal))
                raise ImageFailure(explain_failure(image, refusal, path), path) from None
            except PipelinesError as error:
                raise ImageFailure(error, path) from None
            finally:
                log.flush()

    def _build(
        self,
        stage: Stage,
        parent: str | None,
        instructions: str,
        cuda_parts: list[Path],
        log: RunLog,
    ) -> str:
        """Build a stage on the image `parent`, which is None for a project's own Dockerfile."""
        with_buildkit = self._uses_buildkit(stage)
        if parent is None:
            for base in stage.bases:
                self._provide_base(base, log)
        if with_buildkit:
            instructions = self._provide_front_end(instructions, log)
            if parent:
                parent = self._name_for_buildkit(parent)
        request = self._build_request(
            stage, on_own_base=parent is None, with_buildkit=with_buildkit
        )

        with new_archive() as context:
            for path, file in stage.files.items():
                context.add_text(path, file.content, file.mode)
            if stage.add_sources:
                instructions = stage.add_sources(context)
            if cuda_parts:
                add_toolkit(context, "cuda", cuda_parts)
            from_line = f"FROM {parent}\n" if parent else ""
            context.add_text("Dockerfile", from_line + instructions)
            built = self._images.build(request, context.finish(), log.output, self._stop)

        name = stage.name(self.arch)
        if stage.secret_commands:
            with self._engine.draft_image(built, name, self._stop) as workspace:
                run_with_secrets(workspace, stage, log, self._stop)
        return str(self._images.find(name))

    def _build_request(
        self, stage: Stage, *, on_own_base: bool, with_buildkit: bool
    ) -> ImageBuildRequest:
        labels = {}
        if with_buildkit or on_own_base:
            labels[LABEL] = "1"
        if not isinstance(stage.parent, Stage):  # the stages above inherit this label
            labels[_BASES_LABEL] = self._bases_label(stage) or ""
        tag = stage.name(self.arch)
        if stage.secret_commands:
            tag += "-files"  # the image gets the stage's name once those commands have run
        return ImageBuildRequest(
            labels=labels,
            tag=tag,
            # The engine's own cache knows nothing of setup-key, and would skip the commands.
            fresh=self._options.refresh or bool(stage.key),
            on_own_base=on_own_base,
            arguments=stage.arguments,
            with_buildkit=with_buildkit,
        )

    def _uses_buildkit(self, stage: Stage) -> bool:
        """Choose BuildKit for a project's Dockerfile, and for a template that needs it."""
        syntax = buildkit_syntax(stage.instructions)
        if stage.parent and not syntax:
            return False
        obstacle = self._images.lacks_buildkit()
        if syntax and obstacle:
            cause = f"{stage.title} has `{syntax}`, which needs BuildKit, and {obstacle}"
            raise MachineError(cause, "Build it yourself, and name the result as image.")
        return not obstacle

    def _provide_front_end(self, instructions: str, log: RunLog) -> str:
        """Provide the image that a `# syntax=` line names, and return the instructions to build.

        If Docker's standard front end is out of reach, the line goes, and the engine's own serves.
        """
        syntax_line = _SYNTAX_LINE.match(instructions)
        if not syntax_line:
            return instructions
        front_end = syntax_line["image"]
        try:
            self._provide_base(BaseImage(front_end), log)
        except MachineError as error:
            if not _STANDARD_FRONT_END.fullmatch(front_end):
                raise
            logger.debug("the engine's own front end stands in for %s: %s", front_end, error)
            return instructions[syntax_line.end() :]
        return instructions

    def _name_for_buildkit(self, image: str) -> str:
        """Tag an image and return the tag, since BuildKit knows images only by their names."""
        name = f"{REPOSITORY}:parent-{image[-20:]}"
        self._images.tag(image, name)
        return name


def _has_catalogue_bases(stage: Stage) -> bool:
    """Say whether a stage is built only on the catalogue's images, and on none of the project's."""
    return all(base.from_catalogue for base in stage.bases)
