"""What the runner asks of an instrument, and the two ways to get one into a program."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import msgspec

from pipelines.config.model import Settings, Variant
from pipelines.errors import RunFailure
from pipelines.matrix.cells import Toolchain
from pipelines.results.coverage import LineHits
from pipelines.results.result import Finding, LeftOut
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.delivery import programs
from pipelines.runner.spec.layout import OURS
from pipelines.runner.spec.model import InstrumentFlags

_PRELOADS = "/etc/ld.so.preload"


class Trace(msgspec.Struct, frozen=True):
    """What a command that passed has left."""

    reports: Mapping[str, bytes]
    programs: Sequence[str] = ()
    """The programs and scripts that it opened, from the root."""
    batches: BatchRunner | None = None
    """Runs beside its build tree, if it has one."""


class Conclusion(msgspec.Struct, frozen=True, kw_only=True):
    """What an instrument adds to a run that passed."""

    left_out: LeftOut | None = None
    lines: LineHits | None = None


class Instrument(ABC):
    """A watcher of programs. It overrides only the parts that it needs."""

    name: ClassVar[str]
    """The names of its reports start with this."""
    slowdown: ClassVar[int] = 0
    job_packages: ClassVar[tuple[str, ...]] = ()
    cuda_packages: ClassVar[tuple[str, ...]] = ()
    alters_container: ClassVar[bool] = False

    @abstractmethod
    def is_on(self, settings: Settings, job: Variant) -> bool: ...

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]:
        return ()

    def tools(self, settings: Settings) -> Iterable[str]:
        """Name the tools that its findings may be of."""
        return ()

    def flags(self, settings: Settings) -> InstrumentFlags:
        return InstrumentFlags()

    def fails_under_qemu(self, settings: Settings) -> str | None:
        """Name the part of it that does."""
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

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        """Raise RunFailure if it has not seen what it is there for."""
        return Conclusion()

    def own_reports(self, reports: Mapping[str, bytes]) -> list[str]:
        names = sorted(name for name in reports if name.startswith(f"{self.name}."))
        return [reports[name].decode(errors="replace") for name in names]


class Preloaded(Instrument):
    """An instrument with a library, from cell/bin/, that every program loads."""

    alters_container = True
    source: ClassVar[str]
    link_flags: ClassVar[tuple[str, ...]] = ()

    def macros(self, layout: SiteLayout) -> dict[str, str]:
        return {}

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        if layout.has_own_container:
            return {}
        return {"LD_PRELOAD": f"{self._library(layout)} {own.get('LD_PRELOAD', '')}".strip()}

    def preparation(self, layout: SiteLayout) -> str:
        macros = [f"-D{name}={json.dumps(text)}" for name, text in self.macros(layout).items()]
        command = ["-w", "-shared", "-fPIC", *macros, *self.link_flags]
        command += ["-o", self._library(layout), "-xc", "-"]
        cc = f'"$(command -v {shlex.quote(layout.cell.compiler.cc)} || echo cc)"'  # a node's own
        script = f"{cc} {shlex.join(command)} <<<{shlex.quote(programs()[self.source])}\n"
        if layout.has_own_container:  # unlike a variable, this holds whatever a test preloads
            script += f"[[ ! -e {_PRELOADS} ]] || sed -i '/{OURS}/d' {_PRELOADS}\n"
            script += f"echo {shlex.quote(self._library(layout))} >>{_PRELOADS}\n"
        return script

    def _library(self, layout: SiteLayout) -> str:
        return f"{layout.root}/{OURS}/{self.name}.so"


class Supervisor(Preloaded):
    """A tool under which each of the project's programs is started, whatever calls it."""

    source = "restart.c"

    @abstractmethod
    def command(self, layout: SiteLayout) -> str:
        """Write the bash that runs "$@" under the tool, which writes its report to $report."""

    def fails_under_qemu(self, settings: Settings) -> str | None:
        return self.name

    def tools(self, settings: Settings) -> Iterable[str]:
        return [self.name]

    def macros(self, layout: SiteLayout) -> dict[str, str]:
        return {"ROOT": layout.root, "LAUNCHER": f"{layout.root}/{OURS}/{self.name}"}

    def preparation(self, layout: SiteLayout) -> str:
        reports = shlex.quote(layout.reports)
        launcher = shlex.quote(self.macros(layout)["LAUNCHER"])
        text = (
            f'#!/bin/bash\necho "$PIPELINES_RESTARTED" >>{reports}/watched.$$\n'
            f"report={reports}/{self.name}.$RANDOM.$$\n{self.command(layout)}\n"
        )
        written = f"printf %s {shlex.quote(text)} >{launcher}\nchmod 755 {launcher}\n"
        return written + super().preparation(layout)

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        if not self.own_reports(trace.reports):
            fix = "It watches the cell's dynamically linked programs, unless a test starts it."
            raise RunFailure(f"no program ran under {self.name}", fix, category="test")
        lists = (text for name, text in trace.reports.items() if name.startswith("watched."))
        watched = {line.decode(errors="replace") for text in lists for line in text.splitlines()}
        others = [path for path in trace.programs if f"{layout.root}/{path}" not in watched]
        if not (others and trace.batches):
            return Conclusion()
        asked = trace.batches.texts([f"readelf -h {shlex.quote(path)}" for path in others])
        binaries = (path for path, (status, _) in zip(others, asked, strict=True) if status == 0)
        why = f"they were opened, but not under {self.name}, which cannot start a static program"
        return Conclusion(left_out=LeftOut(why, tuple(binaries)))
