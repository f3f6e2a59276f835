"""What is asked of a site: a place, such as a container or some nodes, that runs commands.

    outcome = site.run(Command(text="make check", timeout=600), stop)

Code that is written against `Site` works on containers and on nodes alike.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pipelines.engines.base import Engine, WorkspaceSpec
from pipelines.errors import RunFailure
from pipelines.runner.sites.cell.protocol import JobReport
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.spec.layout import REPORTS
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.support.log import RunLog
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop


@dataclass(frozen=True, kw_only=True)
class Command:
    """Bash text to run on a site, and what to bring back."""

    text: str
    timeout: float | None = None
    is_repeat: bool = False
    """Whether only its output and its end matter. If so, it is neither logged nor watched."""

    # Nodes have no use for the rest.
    is_preparation: bool = False
    """Whether it comes even ahead of the job's `before`."""
    arguments: tuple[str, ...] = ()
    only_tests: tuple[str, ...] = ()
    """The globs that it finds in $PIPELINES_TESTS."""
    runs_default_tests: bool = False
    """Whether it is the cell's test step, of which we must find out if it ran any program."""
    artifacts: tuple[str, ...] = ()
    coverage_file: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Files that it needs in the folder BIN, by name."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a command ended, and what it left."""

    failure: RunFailure | None
    """Why it did not succeed: its exit status, its time limit, or a lack of memory."""
    output: CommandOutput
    statuses: Sequence[int] = ()
    """The exit status of the command, or of each rank that ended."""
    went_outside: bool = False
    """Whether it reached anything outside the run's own containers. Container nodes cannot."""
    step: str | None = None
    """The last step that began, such as "job" or "launch"."""
    instrument_reports: Mapping[str, bytes] = field(default_factory=dict)
    report: JobReport | None = None
    """What it did to its tree. Nodes have no tree, and a command that is killed sends no report."""
    coverage_counts: Sequence[bytes] = ()
    """For each node, a .tar.gz of its .gcda files."""


@dataclass(frozen=True)
class SiteLayout:
    """Where a run's files are on a site."""

    spec: RunSpec
    cell: CellSpec
    root: str
    """The project's programs are under this folder."""
    on_nodes: bool = False

    @property
    def reports(self) -> str:
        return f"{self.root}/{REPORTS}"

    @property
    def has_own_container(self) -> bool:
        return self.cell.in_image and not self.spec.is_remote


class Instrumentation(Protocol):
    """What a site must do so that a run's instruments, such as valgrind, watch its programs."""

    @property
    def alters_container(self) -> bool:
        """Whether the preparation leaves a container unfit for another run."""

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Return a command's `own` variables with those of the instruments added."""

    def preparation(self, layout: SiteLayout) -> str:
        """Return the bash to run before a command. It is empty if there are no instruments."""


RunScript = Callable[[str, Sink, Stop], object]


@dataclass(frozen=True)
class Host:
    """A container or a node, on which we run scripts of our own beside a job's processes."""

    run: RunScript
    """Runs a script as the user of those processes."""
    run_with_gdb: RunScript
    """Runs a script where gdb is, and may attach to those processes."""


class Site(Protocol):
    """A place that runs a job's commands, one after another."""

    @property
    def layout(self) -> SiteLayout: ...

    @property
    def hosts(self) -> Sequence[Host]: ...

    @property
    def working_folder(self) -> str:
        """The folder in which commands start."""

    @property
    def start_stamp(self) -> str:
        """A file that is older than all that the last command wrote."""

    def run(self, command: Command, stop: Stop, at_timeout: Callable[[], object] = ...) -> Outcome:
        """Run a command, and raise only for what is not the project's fault.

        `at_timeout` is called at the command's time limit, while its processes still run.
        """

    def restart(self, instruments: Instrumentation, stop: Stop) -> None:
        """Return to the state before the first command, with other instruments."""


@dataclass(frozen=True, kw_only=True)
class SiteSetup:
    """All that a site is made from."""

    spec: RunSpec
    instruments: Instrumentation
    engine: Engine
    image: str | None
    image_with_gdb: Callable[[], str | None]
    """Builds that image on first use."""
    tree: str
    """The name of the cell's build tree."""
    secrets: Mapping[str, str]
    log: RunLog
    scratch: Path
    """A folder for the files that come back. Whoever makes the site removes it afterwards."""
    cores: int
    compile_cache_size: int
    force: bool
    quick: bool

    @property
    def cell(self) -> CellSpec:
        assert self.spec.cell is not None
        return self.spec.cell

    @property
    def workspace(self) -> WorkspaceSpec:
        """The request for an empty workspace that has the run's image and resources."""
        return WorkspaceSpec(
            tree=self.tree,
            image=self.image,
            resources=self.spec.resources,
            network="usual" if self.spec.network else "none",
        )
