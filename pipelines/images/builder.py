"""Brings stages into being: found, pulled from the project's registry, or built. Each once."""

import json
import re
import shlex
import textwrap
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipelines.engines.base import LABEL, BuildRequest, Engine, EngineRefused
from pipelines.errors import ImageFailure, MachineError, PipelinesError, RunFailure, Stopped
from pipelines.images.bases import Bases, is_out_of_reach, name_at_mirror
from pipelines.images.cuda import add_toolkit, fetch_part
from pipelines.images.file_index import Provider, find_providers
from pipelines.images.secrets import run_with_secrets, secret_values
from pipelines.images.stages import REPOSITORY, BaseImage, FileIndex, Stage
from pipelines.matrix.provisions import Provision
from pipelines.project.dockerfile import buildkit_syntax
from pipelines.support.archives import new_archive
from pipelines.support.files import tail_of
from pipelines.support.locks import locked
from pipelines.support.log import RunLog
from pipelines.support.processes import STRICT_BASH
from pipelines.support.progress import Activity, Progress
from pipelines.support.stop import Stop
from pipelines.support.text import digest, printable, slug
from pipelines.support.threads import in_background

_BASES_LABEL = "pipelines.bases"
# The distro's packages, and what pip and the parts of CUDA have added.
_CONTENTS = "dpkg-query -W || rpm -qa; find /usr/local ! -type d ! -name '*.pyc' -printf '%p %s\\n'"
_NO_SUCH_PACKAGE = re.compile(
    r"Unable to locate package \S+|Package '\S+' has no installation candidate"
    r"|No match for argument: \S+|Version '\S+' for '\S+' was not found"
)
_QUOTED_COMMAND = re.compile(
    r"""(?<=command )'.*'|(?<=process )".*"|(?<=running )\[.*\]""", re.DOTALL
)
# The classic builder's "Step 2/3 : RUN …", and BuildKit's "#5 [2/3] RUN …".
_BUILD_STEP = re.compile(
    rb"^(?:Step |#\d+ \[(?:\S+ +)?)(\d+)/(\d+)(?: :|\]) (RUN|COPY|ADD) (.*)", re.MULTILINE
)
_BASH_IN_JSON = json.dumps(STRICT_BASH).removesuffix("]") + ', "'
_LONGEST_STEP = 60
_DENIED = re.compile(r"(?i)denied|unauthorized|authoriz\w+ failed|no basic auth|\b40[13]\b")
_SYNTAX = re.compile(r"#\s*syntax\s*=\s*(\S+)")
_STANDARD_SYNTAX = re.compile(r"(\S+/)?docker/dockerfile(:1[\d.]*)?")
_MACHINES_FAULT = re.compile(
    r"Temporary failure resolving|Could not resolve|Could not connect|Failed to fetch"
    r"|Failed to download metadata|No space left on device|Network is unreachable"
    r"|error running container"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageOptions:
    """Where images may come from, and how many are built at once."""

    may_pull: bool = True
    refresh: bool = False
    registry: str | None = None
    login: dict[str, str] | None = None
    at_once: int = 2


class ImageBuilder:
    """A provider of images, which works in the background."""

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
        self._said_denied = False

    def request(self, image: Stage | BaseImage) -> Future[str]:
        """Start providing an image, and return its future id."""
        name = self._name(image)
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
        """Hash an image so that two builds of it are alike, where that can be shown.

        A project's own commands may have done anything, so then only the same layers will do.
        """
        if stage.own_digests or not all(base.from_catalogue for base in stage.bases):
            return str(self._images.fingerprint(image))
        listed = bytearray()
        try:
            self._engine.run_once(image, _CONTENTS, listed.extend, self._stop)
        except MachineError:
            return str(self._images.fingerprint(image))
        contents = sorted(listed.decode(errors="replace").splitlines())
        return digest(stage.tag(self.arch), self._images.label(image, _BASES_LABEL), contents)

    def would_pull(self, stage: Stage) -> str | None:
        """Give the digest of the image that `request` would take from the registry, if it would."""
        is_usual = all(base.from_catalogue for base in stage.bases)
        if not (self._looks_in_registry and is_usual) or self._existing(stage):
            return None
        return self._images.digest_at_registry(self._in_registry(stage), self._options.login)

    def pending(self) -> list[Future[str]]:
        with self._lock:
            return [future for future in self._futures.values() if not future.done()]

    def push(self, stage: Stage) -> str:
        name = self._in_registry(stage)
        image = self.request(stage).result()
        try:
            with self._progress.activity(f"push {stage.title}"):
                self._images.push(image, name, self._stop, self._options.login)
        except EngineRefused as refusal:
            fix = "Check the registry's name, and `docker login` with the right to write."
            raise MachineError(f"cannot push {name}: {refusal.said}", fix) from None
        return name

    def _name(self, image: Stage | BaseImage) -> str:
        return image.name(self.arch) if isinstance(image, Stage) else f"{image.image} {image.suite}"

    def _provide(self, image: Stage | BaseImage) -> str:
        if isinstance(image, BaseImage):
            return self._logged(image, lambda log: self._base(image, log))
        if found := self._existing(image) or self._pulled(image):
            return found
        # Downloads overlap the building of the stages below.
        parts = in_background(lambda: self._cuda_parts(image))
        if image.secret_commands:
            secret_values(image)  # before the stages below are built in vain
        parent = self.request(image.parent) if image.parent else None
        instructions = self._with_packages(image)
        below = parent.result() if parent else None
        paths = parts.result()
        return self._logged(
            image,
            lambda log: (
                self._existing(image) or self._build(image, below, instructions, paths, log)
            ),
        )

    def _with_packages(self, stage: Stage) -> str:
        """Put the distro's package in the place of each dependency that the instructions name."""
        text = stage.instructions
        if stage.index:
            found = self.providers(stage.index, stage.provisions)
            for each in stage.provisions:
                if each not in found:
                    cause = f'the image "{stage.title}" could not be built: no package has {each}'
                    fix = "Check the name, or build it in setup."
                    raise RunFailure(cause, fix, category="missing-dependency")
                text = text.replace(shlex.quote(str(each)), found[each].package)
        return text

    def _existing(self, stage: Stage) -> str | None:
        found = None if self._options.refresh else self._images.find(stage.name(self.arch))
        return found if found and self._stands_on_todays_bases(found, stage) else None

    def _stands_on_todays_bases(self, image: str, stage: Stage) -> bool:
        """A stage's tag has only the names of its bases, and a name can be given to a new image."""
        # A team's registry has the last word on what the catalogue's names stand for.
        if self._options.registry and all(base.from_catalogue for base in stage.bases):
            return True
        wanted = self._bases_label(stage)
        return wanted is None or self._images.label(image, _BASES_LABEL) == wanted

    def _bases_label(self, stage: Stage) -> str | None:
        """Hash those of the bases that are here. A base that is not cannot have been rebuilt."""
        found = [self._images.fingerprint(name_at_mirror(base)) for base in stage.bases]
        return digest(found) if any(found) else None

    @property
    def _looks_in_registry(self) -> bool:
        options = self._options
        is_usable = options.registry and options.may_pull and self._registry_in_reach
        return bool(is_usable) and not options.refresh

    def _in_registry(self, stage: Stage) -> str:
        return f"{self._options.registry}:{stage.tag(self.arch)}"

    def _pulled(self, stage: Stage) -> str | None:
        options = self._options
        if not self._looks_in_registry:
            return None
        try:
            with self._progress.activity(f"look for {stage.title} in the registry", quiet=True):
                found = self._images.pull(self._in_registry(stage), self._stop, options.login)
        except EngineRefused as refusal:
            if is_out_of_reach(refusal) and self._registry_in_reach:
                self._registry_in_reach = False
                self._progress.say(f"{options.registry} is out of reach; images are built here.")
            elif _DENIED.search(refusal.said) and not self._said_denied:
                self._said_denied = True
                self._progress.say(
                    f"warning: {options.registry} denied a pull, so images are built here. Check "
                    f"the login, unless nothing has been pushed there yet. It said: {refusal.said}"
                )
            return None
        if not self._stands_on_todays_bases(found, stage):
            return None
        self._images.tag(found, stage.name(self.arch))
        self._progress.say(f"Pulled the image {stage.title} from {options.registry}.")
        return found

    def _cuda_parts(self, stage: Stage) -> list[Path]:
        refresh = self._options.refresh
        arch = stage.target or self.arch
        folders = []
        with self._progress.activity(f"download for {stage.title}", quiet=True) as activity:
            for part in stage.cuda_parts:
                folders.append(
                    fetch_part(part, arch, self._cache, activity, self._stop, refresh=refresh)
                )
        return folders

    def _logged(self, image: Stage | BaseImage, work: Callable[[RunLog], str]) -> str:
        key = digest(self._name(image))[:8]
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
            log.watchers.append(partial(_follow_steps, activity))
            try:
                return work(log)
            except Stopped:
                raise
            except EngineRefused as refusal:
                # The log has the command already, and its words must not be taken for an error.
                said = _QUOTED_COMMAND.sub("(see above)", refusal.said)
                log.note(said)
                raise ImageFailure(_blame(image, refusal, path), path) from None
            except PipelinesError as error:
                raise ImageFailure(error, path) from None
            finally:
                log.flush()

    def _base(self, base: BaseImage, log: RunLog) -> str:
        return self._bases.provide(base, log.output, self._progress.say, self._stop)

    def _build(
        self, stage: Stage, parent: str | None, text: str, parts: list[Path], log: RunLog
    ) -> str:
        options = self._options
        name = stage.name(self.arch)
        with_buildkit = self._uses_buildkit(stage)
        for base in stage.bases if parent is None else ():
            self._bases.provide(base, log.output, self._progress.say, self._stop)
        if (syntax := _SYNTAX.match(text)) and with_buildkit:
            try:
                self._bases.provide(
                    BaseImage(syntax[1]), log.output, self._progress.say, self._stop
                )
            except MachineError:
                if not _STANDARD_SYNTAX.fullmatch(syntax[1]):
                    raise
                text = text[syntax.end() :]  # the engine's own front end stands in for it
        if parent and with_buildkit:  # it knows images only by their names
            named = f"{REPOSITORY}:parent-{parent[-20:]}"
            self._images.tag(parent, named)
            parent = named
        labels = {LABEL: "1"} if with_buildkit or parent is None else {}
        if not isinstance(stage.parent, Stage):  # the stages above inherit it
            labels[_BASES_LABEL] = self._bases_label(stage) or ""
        request = BuildRequest(
            labels=labels,
            tag=f"{name}-files" if stage.secret_commands else name,
            # The engine's own cache knows nothing of setup-key, and would skip the commands.
            fresh=options.refresh or bool(stage.key),
            on_own_base=parent is None,
            arguments=stage.arguments,
            with_buildkit=with_buildkit,
        )
        with new_archive() as context:
            for path, file in stage.files.items():
                context.add_text(path, file.content, file.mode)
            if stage.complete:
                text = stage.complete(context)
            if parts:
                add_toolkit(context, "cuda", parts)
            context.add_text("Dockerfile", f"FROM {parent}\n{text}" if parent else text)
            built = self._images.build(request, context.finish(), log.output, self._stop)
        if stage.secret_commands:
            with self._engine.draft_image(built, name, self._stop) as workspace:
                run_with_secrets(workspace, stage, log, self._stop)
        return str(self._images.find(name))

    def _uses_buildkit(self, stage: Stage) -> bool:
        """Choose BuildKit for a project's Dockerfile, and for a template that needs it."""
        syntax = buildkit_syntax(stage.instructions)
        obstacle = self._images.lacks_buildkit() if syntax or not stage.parent else "not needed"
        if syntax and obstacle:
            cause = f"{stage.title} has `{syntax}`, which needs BuildKit, and {obstacle}"
            raise MachineError(cause, "Build it yourself, and name the result as image.")
        return not obstacle


def _follow_steps(activity: Activity, lines: bytes) -> None:
    """Show which step of its Dockerfile an image's build has reached, and its latest output."""
    activity.last_line = printable(lines.rstrip().rpartition(b"\n")[2])
    for match in _BUILD_STEP.finditer(lines):
        number, total, instruction, arguments = map(printable, match.groups())
        command = arguments.removeprefix(_BASH_IN_JSON).removesuffix('"]').split("\\n")[-1]
        summary = textwrap.shorten(f"{instruction} {command}", _LONGEST_STEP, placeholder=" ...")
        activity.announce(f"step {number}/{total}, {summary}")


def _blame(image: Stage | BaseImage, refusal: EngineRefused, log: Path) -> PipelinesError:
    tail = tail_of(log, 1 << 18)
    cause = f'the image "{image.title}" could not be built'
    dependency = image.dependency if isinstance(image, Stage) else None
    if dependency:
        cause = f"the dependency {dependency.name} could not be built at {dependency.commit[:12]}"
    if trouble := _MACHINES_FAULT.search(tail):
        return MachineError(f"{cause}: {trouble[0]}")
    if missing := _NO_SUCH_PACKAGE.search(tail):
        return RunFailure(f"{cause}: {missing[0]}", "Use the distro's own name for the package.")
    if dependency:
        return RunFailure(cause)
    status = re.search(r"(?:non-zero code:|exit status|exit code:) (\d+)", refusal.said)
    if isinstance(image, Stage) and image.is_projects_own:
        if "<<" in str(buildkit_syntax(image.instructions)) and "parse error" in refusal.said:
            fix = "Here-documents need Docker 23, or a first line `# syntax=docker/dockerfile:1`."
            return MachineError(f"{cause}: {refusal.said}", fix)
        how = f"a command exited with {status[1]}" if status else refusal.said
        return RunFailure(f"{cause}: {how}")
    errors = [line for line in map(printable, tail.splitlines()) if line.startswith("error: ")]
    return MachineError(f"{cause}: {errors[-1] if errors else refusal.said[-300:]}")
