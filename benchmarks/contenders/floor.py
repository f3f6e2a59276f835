"""The least that a rebuild can cost: make or ninja in kept trees, in containers that already run.

Starting, the first build, and copying the edit in and the libraries out are all left untimed.
"""

from pathlib import Path

from benchmarks.cells import CCACHE_FOLDER, Cell
from benchmarks.contenders.base import Contender, unpack
from benchmarks.docker import LABEL, docker, docker_bytes, remove_labelled
from benchmarks.processes import in_parallel
from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.project.listing import Listing
from pipelines.project.snapshot import take_snapshot
from pipelines.support.archives import new_archive

_TAKE_CHANGES = """\
cd /tmp; rm -rf new; tar -x; mkdir -p $SOURCE_DIR; cp -R new/src/. $SOURCE_DIR
cd $SOURCE_DIR; xargs -0 -r rm -f </tmp/new/removed"""


class Floor(Contender):
    has_cold_build = False
    _sent = Listing({})
    _automake_may_run = False

    def set_up(self) -> None:
        self._start()
        self._configure()

    def _start(self) -> None:
        label = f"--label={LABEL}={self.token}"
        options = ["--detach", "--network=none", "--shm-size=1g", label]
        shared_sources = [f"{CONTAINER_ROOT}/src"] if len(self._with_sources) == 1 else []
        for path in (CCACHE_FOLDER, *shared_sources):
            options.append(f"--volume={docker('volume', 'create', label).strip()}:{path}")
        for cell in self.work.cells:
            docker("run", *options, "--name", self._name(cell), cell.image, "sleep", "infinity")
        self._send_changes()

    def _configure(self) -> None:
        in_parallel(lambda cell: self._run(cell, cell.step("bootstrap")), self._with_sources)
        in_parallel(lambda cell: self._run(cell, cell.step("configure")), self.work.cells)

    def take_changes(self) -> None:
        self._send_changes()

    def _send_changes(self) -> None:
        with take_snapshot(self.source, with_git=self.work.needs_git) as now, new_archive() as new:
            changed = [name for name, _ in now.listing.states.items() - self._sent.states.items()]
            now.add_to(new, "new/src", changed)
            new.add_text("new/removed", "\0".join(self._sent.states.keys() - now.listing.states))
            if now.has_history and not self._sent.states:
                now.add_repository(new, "new/src")
            self._automake_may_run = any(name.endswith((".am", ".ac", ".m4")) for name in changed)
            self._sent = now.listing
            packed = new.finish().read()
        for cell in self._with_sources:
            self._run(cell, _TAKE_CHANGES, stdin=packed)

    def build(self) -> None:
        first = self.work.cells[0]
        if self._automake_may_run and first.spec.system.name == "autotools":
            # Once for all cells, which would otherwise race for the sources that they share.
            self._run(first, "cd $BUILD_DIR; find . -name Makefile -execdir make -s Makefile ';'")
        self._automake_may_run = False
        in_parallel(lambda cell: self._run(cell, *map(cell.step, self.work.steps)), self.work.cells)

    def installed(self, cell: Cell) -> Path:
        folder = super().installed(cell)
        unpack(self._run(cell, "tar -C $INSTALL_DIR -c ."), folder)
        return folder

    def clean_up(self) -> None:
        remove_labelled(self.token)

    @property
    def _with_sources(self) -> list[Cell]:
        """Cells that build in another folder share their sources."""
        cells = self.work.cells
        return cells if cells[0].spec.system.builds_in_copy else cells[:1]

    def _name(self, cell: Cell) -> str:
        return f"benchmark-{self.token}-{cell.id}"

    def _run(self, cell: Cell, *lines: str, stdin: bytes = b"") -> bytes:
        command = cell.shell(*lines)
        options = ["-i"] if stdin else []
        return docker_bytes("exec", *options, self._name(cell), *command, stdin=stdin)


class Clean(Floor):
    """The same, but every rule runs again and only ccache helps. Cleaning is left untimed."""

    has_cold_build = True
    _is_configured = False

    def set_up(self) -> None:
        self._start()

    def take_changes(self) -> None:
        self._send_changes()
        for cell in self.work.cells:
            self._run(
                cell,
                "cd $BUILD_DIR; if [[ -e build.ninja ]]; then ninja clean; else make clean; fi",
            )

    def build(self) -> None:
        if not self._is_configured:
            self._configure()
        self._is_configured = True
        self._automake_may_run = False
        super().build()
