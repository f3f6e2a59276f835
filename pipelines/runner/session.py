"""What the runs of one command share: the snapshot, the engine, the images and the caches."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipelines.config.model import Cluster
from pipelines.engines.base import CONTAINER_FOLDERS, Engine
from pipelines.engines.docker.address import configured_engine
from pipelines.engines.host import HostEngine
from pipelines.errors import CannotHonour, PipelinesError
from pipelines.images.recipe import Recipes, Stage
from pipelines.matrix.cells import Cell
from pipelines.matrix.jobs import LOCAL_CLUSTER
from pipelines.matrix.plan import Run
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot, take_snapshot
from pipelines.results.files import prepare_output
from pipelines.results.result import Result, Status
from pipelines.runner.caches.image_memory import ImageMemory
from pipelines.runner.caches.result_cache import ResultCache
from pipelines.runner.caches.tree_ledger import TreeLedger
from pipelines.runner.options import RunOptions
from pipelines.runner.place import Place
from pipelines.runner.systems import system_of
from pipelines.runner.systems.base import System
from pipelines.support.progress import Progress
from pipelines.support.signals import ignoring_interrupts
from pipelines.support.stop import Stop
from pipelines.support.text import digest

if TYPE_CHECKING:
    from pipelines.engines.docker.engine import DockerEngine
    from pipelines.images.builder import ImageBuilder

# Shares of PIPELINES_CACHE_SIZE.
_TREES, _RESULTS, _COMPILES = 0.5, 0.25, 0.25


class Session:
    def __init__(self, project: Project, options: RunOptions, progress: Progress) -> None:
        self.project = project
        self.options = options
        self.progress = progress
        self.stop = Stop()
        self.plan_id: str | None = None
        self.results = ResultCache(options.cache)
        self.trees, self.image_memory = engine_records(options)
        self._exits = contextlib.ExitStack()
        self._lock = threading.RLock()
        self._places: dict[Cell, Place] = {}
        self._stages: dict[Run, Stage] = {}
        self._docker: DockerEngine | PipelinesError | None = None
        self._builder: ImageBuilder | None = None

    @cached_property
    def snapshot(self) -> Snapshot:
        taking = take_snapshot(self.project.source, with_git=self.project.config.project.git)
        snapshot = self._exits.enter_context(taking)
        for warning in snapshot.warnings:
            self.progress.say(f"warning: {warning}")
        return snapshot

    @cached_property
    def system(self) -> System:
        return system_of(self.project)

    @property
    def engine(self) -> Engine:
        return HostEngine(self.options.cache) if self.options.on_host else self.docker

    @property
    def docker(self) -> "DockerEngine":
        """Connects on first use. One failure to connect answers for the whole session."""
        with self._lock:
            if self._docker is None:
                from pipelines.engines.docker.engine import DockerEngine

                try:
                    self._docker = DockerEngine(self.options.cache, self.progress.say, self.stop)
                except PipelinesError as error:
                    self._docker = error
            if isinstance(self._docker, PipelinesError):
                raise self._docker
            return self._docker

    @property
    def builder(self) -> "ImageBuilder":
        with self._lock:
            if self._builder is None:
                from pipelines.images.builder import ImageBuilder, ImageOptions

                options = self.options
                self._builder = ImageBuilder(
                    self.docker.client,
                    ImageOptions(
                        may_pull=options.may_pull,
                        refresh=options.refresh,
                        registry=options.registry,
                        login=options.registry_login,
                        at_once=min(options.cores, 4),
                    ),
                    options.cache,
                    self.project.output / "_images",
                    self.progress,
                    self.stop,
                )
            return self._builder

    def tree_name(self, cell: Cell) -> str:
        where = [socket.gethostname(), str(self.options.cache), str(self.project.file)]
        return f"pipelines-tree-{digest(where, cell.id)[:24]}"

    def place(self, cell: Cell) -> Place:
        if cell not in self._places:
            on_host = self.options.on_host
            folders = self.engine.folders(self.tree_name(cell)) if on_host else CONTAINER_FOLDERS
            catalogue = self.project.matrix.catalogue
            self._places[cell] = Place(cell, self.system, catalogue, folders, on_host)
        return self._places[cell]

    def cluster_of(self, run: Run) -> Cluster | None:
        if not run.job.spec.nodes:
            return None
        name = self.options.cluster or run.job.spec.cluster or LOCAL_CLUSTER
        return self.project.config.clusters.get(name) or Cluster(type="containers")

    def stage_of(self, run: Run) -> Stage | None:
        """The recipe of the run's image; None for a run that uses none."""
        cluster = self.cluster_of(run)
        if self.options.on_host or run.cell is None or (cluster and cluster.type != "containers"):
            return None
        with self._lock:
            if run not in self._stages:
                extras = ("openmpi", "sshd") if cluster else ()
                self._stages[run] = self._recipes.for_run(run.cell, run.job, extras)
            return self._stages[run]

    def image_of(self, run: Run) -> Future[str] | None:
        """Starts making the run's image, if that has not begun."""
        stage = self.stage_of(run)
        if stage is None or run.cell is None:
            return None
        arch = self.builder.arch
        if run.cell.value("arch") not in ("", arch):
            raise CannotHonour(f"the cell is {run.cell.value('arch')}, and the engine is {arch}")
        return self.builder.request(stage)

    def wait_for_image(self, run: Run) -> str | None:
        future, stage = self.image_of(run), self.stage_of(run)
        if future is None or stage is None:
            return None
        image_id = future.result()
        with self._lock:
            self.image_memory.remember(stage, self.builder.arch, image_id)
        return image_id

    def new_result(self, run: Run, status: Status, **details: Any) -> Result:
        job, cell, variant = run.id
        usual: dict[str, Any] = {
            "axes": dict(run.cell.values) if run.cell else {},
            "allowed": status == "failed" and bool(run.allowance),
            "allowance": run.allowance,
            "plan": self.plan_id,
            "commit": self.project.commit,
            "started": time.time(),
        }
        return Result(job=job, cell=cell, variant=variant, status=status, **(usual | details))

    def secrets_of(self, run: Run | None = None) -> dict[str, str]:
        """Those that a run is given; with no run, all. A build gets none, as its tree is kept."""
        jobs = [run.job] if run else self.project.matrix.variants
        names = [*self.project.config.secrets, *(n for job in jobs for n in job.spec.secrets)]
        found = {str(name): os.environ[name] for name in names if os.environ.get(name)}
        return {} if run and run.is_build else found

    def compile_cache_variables(self, place: Place, facts: dict[str, str]) -> dict[str, str]:
        return {
            "cache": place.folders.cache,
            "compile_cache_size": f"{max(1, int(self.options.cache_size * _COMPILES) >> 20)}Mi",
            # Setup can replace any part of a toolchain, so then only the same setup shares objects.
            "compiler_identity": digest(facts.get("identity"), place.settings.setup),
        }

    def trim_caches(self) -> None:
        self.results.evict(int(self.options.cache_size * _RESULTS))
        if self.options.on_host or self._is_connected:
            with contextlib.suppress(PipelinesError):
                self.trees.evict(int(self.options.cache_size * _TREES), self.engine.remove_tree)

    def close(self) -> None:
        self.stop.request("the command is ending")
        with self._exits, ignoring_interrupts():
            if self._builder:
                wait(self._builder.pending(), timeout=10)
            if self._is_connected:
                self.docker.close()

    @property
    def _is_connected(self) -> bool:
        return not (self._docker is None or isinstance(self._docker, PipelinesError))

    @cached_property
    def _recipes(self) -> Recipes:
        return Recipes(self.project, self.system.packages, self.options.cache, self.stop)


def engine_records(options: RunOptions) -> tuple[TreeLedger, ImageMemory]:
    """What we note about an engine is kept apart from what we note about any other."""
    private = ["private", os.environ.get("PIPELINES_DAEMON_DIR")]
    name = "host" if options.on_host else digest(configured_engine() or private)[:16]
    folder = options.cache / "engines" / name
    return TreeLedger(folder / "trees"), ImageMemory(folder / "images.json")


@contextlib.contextmanager
def open_session(project: Project, options: RunOptions, progress: Progress) -> Iterator[Session]:
    prepare_output(project.output)
    with contextlib.closing(Session(project, options, progress)) as session:
        yield session
