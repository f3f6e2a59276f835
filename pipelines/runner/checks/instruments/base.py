"""What the runner asks of an instrument: a tool that watches programs as they run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import msgspec

from pipelines.config.model import Settings, Variant
from pipelines.matrix.cells import Toolchain
from pipelines.results.coverage import LineHits
from pipelines.results.result import Finding
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.spec.model import InstrumentFlags


class Trace(msgspec.Struct, frozen=True):
    """What a command that passed has left for its instruments to look at."""

    reports: Mapping[str, bytes]
    programs: Sequence[str] = ()
    """The compiled programs that the command opened, as paths from the root."""
    batches: BatchRunner | None = None
    """Runs commands beside the build tree, if the command had one."""
    commands: Sequence[CompileCommand] = ()
    """What the build and the command have compiled."""


class Conclusion(msgspec.Struct, frozen=True, kw_only=True):
    """What an instrument adds to a run that passed."""

    left_out: Mapping[str, Sequence[str]] = {}
    """For each reason, what the instrument could not watch."""
    lines: LineHits | None = None


class Instrument(ABC):
    """A watcher of programs, such as valgrind. A subclass overrides only what it needs."""

    name: ClassVar[str]
    """The names of the instrument's report files start with this."""
    slowdown: ClassVar[int] = 0
    """How many times slower programs get. Tests find it in $PIPELINES_SLOWDOWN."""
    job_packages: ClassVar[tuple[str, ...]] = ()
    """The packages that a job with this instrument needs."""
    cuda_packages: ClassVar[tuple[str, ...]] = ()
    alters_container: ClassVar[bool] = False
    """Whether its preparation leaves a container unfit for another run."""

    @abstractmethod
    def is_on(self, settings: Settings, job: Variant) -> bool:
        """Say whether a cell with these settings has the instrument in this job."""

    def slowdown_in(self, settings: Settings) -> int:
        """Return `slowdown`, or 0 if the instrument slows nothing in a cell with these settings."""
        return self.slowdown

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]:
        """Name the packages that the cell's build needs for this instrument."""
        return ()

    def tools(self, settings: Settings) -> Iterable[str]:
        """Name the tools, such as asan and lsan, under which its findings are reported."""
        return ()

    def flags(self, settings: Settings) -> InstrumentFlags:
        """Return the flags that the instrument adds to the cell's compiles."""
        return InstrumentFlags()

    def fails_under_qemu(self, settings: Settings) -> str | None:
        """Return the name of the tool that cannot run under QEMU, or None."""
        return None

    def passes(self, job: Variant) -> list[Variant]:
        """List the forms in which the job must run, one after another."""
        return [job]

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """List what replaces, or adds to, a run's `own` variables."""
        return {}

    def preparation(self, layout: SiteLayout) -> str:
        """Write the bash that goes before the commands."""
        return ""

    def read(self, report: str, places: SourceLocator) -> Iterable[Finding]:
        """Read one process's report. Trouble in a form that is not known is a finding too."""
        return ()

    def readable(self, report: str) -> str:
        """Return a report as the log should show it."""
        return report

    def for_second_run(self, reports: Mapping[str, bytes]) -> "Instrument | None":
        """If the reports show what this missed, return the instrument that would see it too."""
        return None

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        """Raise RunFailure if it has not seen what it is there for."""
        return Conclusion()

    def own_reports(self, reports: Mapping[str, bytes]) -> list[str]:
        """Pick this instrument's reports from the files of all instruments."""
        names = sorted(name for name in reports if name.startswith(f"{self.name}."))
        return [reports[name].decode(errors="replace") for name in names]
