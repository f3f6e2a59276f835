"""The two ways to get an instrument into every program, whatever starts that program."""

import json
import shlex
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

from pipelines.config.model import Settings
from pipelines.errors import RunFailure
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
    link_flags = ("-O2", "-Wl,--no-as-needed", "-ldl")

    def __init__(self, hosts: Collection[str] = ()) -> None:
        """`hosts` are the fingerprints of other programs to watch, since they load a plugin."""
        self._hosts = hosts

    @abstractmethod
    def command(self, layout: SiteLayout) -> str:
        """Return the bash that runs "$@" under the tool, which writes its report to $report."""

    def fails_under_qemu(self, settings: Settings) -> str | None:
        return self.name

    def tools(self, settings: Settings) -> Iterable[str]:
        return [self.name]

    def macros(self, layout: SiteLayout) -> dict[str, str]:
        return {
            "ROOT": layout.root,
            "LAUNCHER": self._launcher(layout),
            "REPORTS": layout.reports,
            "HOSTS": " ".join(self._hosts),
        }

    def for_second_run(self, reports: Mapping[str, bytes]) -> Instrument | None:
        """Watch the programs of the system that turned out to load a library of the project's."""
        hosts = {name.split(".")[1] for name in reports if name.startswith("host.")}
        return type(self)(sorted(hosts)) if hosts else None

    def preparation(self, layout: SiteLayout) -> str:
        inputs = assignments({"root": layout.root, "reports": layout.reports, "tool": self.name})
        start = read_script(__file__, "launcher.sh")
        text = shlex.quote(f"#!/bin/bash\n{inputs}{start}{self.command(layout)}\n")
        launcher = shlex.quote(self._launcher(layout))
        return f"printf %s {text} >{launcher}\nchmod 755 {launcher}\n{super().preparation(layout)}"

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        """Fail if the tool saw no program, and list the programs that ran without it."""
        if not self.own_reports(trace.reports):
            fix = "It watches the cell's dynamically linked programs."
            raise RunFailure(f"no program ran under {self.name}", fix, category="test")
        watched = _paths_in(trace.reports, "watched.")
        programs = [path for path in trace.programs if f"{layout.root}/{path}" not in watched]
        # Its command line differed in the second run, so it was not recognised.
        plugins = sorted(
            path.removeprefix(f"{layout.root}/") for path in _paths_in(trace.reports, "host.")
        )
        why_program = (
            f"they were opened, but not under {self.name}, which cannot start a static program"
        )
        why_plugin = f"a program that did not run under {self.name} loaded them"
        return Conclusion(left_out={why_program: programs, why_plugin: plugins})

    def _launcher(self, layout: SiteLayout) -> str:
        return f"{layout.root}/{OURS}/{self.name}"


def _paths_in(reports: Mapping[str, bytes], prefix: str) -> set[str]:
    """Read the paths that restart.c and the launcher have noted in the files with this prefix."""
    paths: set[str] = set()
    for name, lines in reports.items():
        if name.startswith(prefix):
            paths.update(lines.decode(errors="replace").splitlines())
    return paths
