"""Line coverage, which gcovr reads where the run's build tree is."""

import shlex
from collections.abc import Mapping, Sequence

from pipelines.config.model import Settings, Variant
from pipelines.errors import RunFailure
from pipelines.matrix.cells import Toolchain
from pipelines.results.cobertura import read_cobertura
from pipelines.runner.checks.instruments.base import Conclusion, Instrument, Trace
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.layout import COUNTS, OURS
from pipelines.runner.spec.model import InstrumentFlags

# A generated source may be gone, or name a file that never was. And any count is a count.
_NEWER_OPTIONS = {
    "--gcov-ignore-errors": "all",
    "--gcov-suspicious-hits-threshold": "0",
    "--merge-mode-functions": "separate",
}
# Configure's probes leave notes on sources that are long gone.
_TIDY = f"find build -name '*.gc[nd][oa]' ! -newer {OURS}/state/compile -delete"


class LineCoverage(Instrument):
    """Its counts lie beside the objects. Those of a rank are brought there."""

    name = "coverage"

    def is_on(self, settings: Settings, job: Variant) -> bool:
        return bool(settings.coverage)

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]:
        assert tools.compiler is not None
        if tools.compiler_kind != "clang" or not tools.compiler.packages:
            return ["gcovr"]
        return ["gcovr", f"llvm-{tools.compiler_version}" if "-" in tools.compiler.cc else "llvm"]

    def flags(self, settings: Settings) -> InstrumentFlags:
        # An optimiser merges lines, so that one which never ran can count as covered.
        return InstrumentFlags(
            ("--coverage", "-fprofile-update=atomic", "-O0", "-U_FORTIFY_SOURCE")
        )

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        return {"GCOV_PREFIX": f"{layout.root}/{COUNTS}"} if layout.on_nodes else {}

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        if not trace.batches:
            return Conclusion()
        ((_, usage),) = trace.batches.texts([f"{_TIDY} && gcovr --help"])
        with trace.batches.run([_gcovr(layout, usage)]) as (outcome,):
            if outcome.status:
                trace.batches.output(outcome.output.read_bytes())
                raise RunFailure("gcovr failed; see the log", category="test")
            return Conclusion(lines=read_cobertura(outcome.output, ""))


def _gcovr(layout: SiteLayout, usage: str) -> str:
    """Write the bash that prints a Cobertura report, for any gcovr from 5.0 on."""
    gcov = shlex.join(_gcov_for(layout.cell.compiler.cc))
    script = ""
    if "--merge-mode-functions" not in usage:
        # It would stop at a function that is defined twice under #ifdef, so it is told of none.
        without = f'exec {gcov} "${{@/#--branch-probabilities/--branch-counts}}"'
        script = f"echo {shlex.quote(without)} >{OURS}/gcov\n"
        gcov = shlex.join(["bash", f"{layout.root}/{OURS}/gcov"])
    argv = ["gcovr", "--gcov-ignore-parse-errors", "--root", layout.cell.source_roots[-1]]
    argv += [f"{name}={value}" for name, value in _NEWER_OPTIONS.items() if name in usage]
    argv += ["--gcov-executable", gcov, "--xml", "-o", "gcovr.xml", "--", "build"]
    return f"{script}{shlex.join(argv)} &>gcovr.log || ! cat gcovr.log && cat gcovr.xml"


def _gcov_for(compiler: str) -> list[str]:
    """Name the gcov of the compiler's own version, which is named as the compiler is."""
    head, slash, name = compiler.rpartition("/")
    if "clang" in name:
        return [head + slash + "llvm-cov" + name.rpartition("clang")[2], "gcov"]
    return [head + slash + "gcov".join(name.rsplit("gcc", 1))]


INSTRUMENT = LineCoverage()
