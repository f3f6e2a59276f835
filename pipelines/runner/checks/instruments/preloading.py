"""The two ways to get an instrument into every program, whatever starts that program."""

import json
import shlex
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

from pipelines.config.model import Settings
from pipelines.errors import RunFailure
from pipelines.results.result import LeftOut
from pipelines.runner.checks.instruments.base import Conclusion, Instrument, Trace
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell.delivery import programs
from pipelines.runner.spec.layout import OURS
from pipelines.support.shell import assignments, read_script


class Preloaded(Instrument):
    """An instrument with a small library that the dynamic linker loads into every program."""

    alters_container = True
    source: ClassVar[str]
    """The library's C file, in sites/cell/bin/."""
    link_flags: ClassVar[tuple[str, ...]] = ()

    def macros(self, layout: SiteLayout) -> dict[str, str]:
        """Return the string macros with which the library is compiled."""
        return {}

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        if layout.has_own_container:  # there preload.sh has a surer way
            return {}
        return {"LD_PRELOAD": f"{self._library(layout)} {own.get('LD_PRELOAD', '')}".strip()}

    def preparation(self, layout: SiteLayout) -> str:
        macros = [f"-D{name}={json.dumps(text)}" for name, text in self.macros(layout).items()]
        inputs = assignments(
            {
                "compiler": layout.cell.compiler.cc,
                "source": programs()[self.source],
                "flags": [*macros, *self.link_flags],
                "library": self._library(layout),
                "owns_container": layout.has_own_container,
            }
        )
        return inputs + read_script(__file__, "preload.sh")

    def _library(self, layout: SiteLayout) -> str:
        return f"{layout.root}/{OURS}/{self.name}.so"


class Supervisor(Preloaded):
    """A tool, such as valgrind, under which each of the project's programs is started.

    restart.c is preloaded. In a program of the project, it replaces the process by a launcher,
    which starts the same program again under the tool.
    """

    source = "restart.c"

    @abstractmethod
    def command(self, layout: SiteLayout) -> str:
        """Return the bash that runs "$@" under the tool, which writes its report to $report."""

    def fails_under_qemu(self, settings: Settings) -> str | None:
        return self.name

    def tools(self, settings: Settings) -> Iterable[str]:
        return [self.name]

    def macros(self, layout: SiteLayout) -> dict[str, str]:
        return {"ROOT": layout.root, "LAUNCHER": self._launcher(layout)}

    def preparation(self, layout: SiteLayout) -> str:
        inputs = assignments({"reports": layout.reports, "tool": self.name})
        start = read_script(__file__, "launcher.sh")
        text = shlex.quote(f"#!/bin/bash\n{inputs}{start}{self.command(layout)}\n")
        launcher = shlex.quote(self._launcher(layout))
        return f"printf %s {text} >{launcher}\nchmod 755 {launcher}\n{super().preparation(layout)}"

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        """Fail if the tool saw no program, and list the programs that ran without it."""
        if not self.own_reports(trace.reports):
            fix = "It watches the cell's dynamically linked programs, unless a test starts it."
            raise RunFailure(f"no program ran under {self.name}", fix, category="test")
        watched: set[str] = set()
        for name, paths in trace.reports.items():
            if name.startswith("watched."):
                watched.update(paths.decode(errors="replace").splitlines())
        unwatched = [path for path in trace.programs if f"{layout.root}/{path}" not in watched]
        if not (unwatched and trace.batches):
            return Conclusion()
        # Scripts are no loss, and readelf fails for those.
        answers = trace.batches.texts([f"readelf -h {shlex.quote(path)}" for path in unwatched])
        statuses = [status for status, _output in answers]
        binaries = [path for path, status in zip(unwatched, statuses, strict=True) if status == 0]
        why = f"they were opened, but not under {self.name}, which cannot start a static program"
        return Conclusion(left_out=LeftOut(why, tuple(binaries)))

    def _launcher(self, layout: SiteLayout) -> str:
        return f"{layout.root}/{OURS}/{self.name}"
