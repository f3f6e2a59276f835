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

# Each is given only to a gcovr whose --help lists it.
_NEWER_OPTIONS = {
    # A generated source may be gone, or name a file that never was.
    "--gcov-ignore-errors": "all",
    # However high a count is, the line has run.
    "--gcov-suspicious-hits-threshold": "0",
    # A function may be defined twice under #ifdef.
    "--merge-mode-functions": "separate",
}
# Configure's probes leave notes on sources that are long gone.
_REMOVE_NOTES_OF_PROBES = f"find build -name '*.gc[nd][oa]' ! -newer {OURS}/state/compile -delete"


class LineCoverage(Instrument):
    """Measures which lines run, with the compiler's --coverage.

    Programs write their counts beside the objects. The counts of ranks are brought there.
    """

    name = "coverage"

    def is_on(self, settings: Settings, job: Variant) -> bool:
        """Say whether the cell measures coverage."""
        return bool(settings.coverage)

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]:
        """List gcovr, and for a packaged clang the package that has its llvm-cov."""
        assert tools.compiler is not None
        if tools.compiler_kind != "clang" or not tools.compiler.packages:
            return ["gcovr"]
        if "-" in tools.compiler.cc:  # clang-18 goes with llvm-18
            return ["gcovr", f"llvm-{tools.compiler_version}"]
        return ["gcovr", "llvm"]

    def flags(self, settings: Settings) -> InstrumentFlags:
        """Return the flags that make programs count their lines."""
        # An optimiser merges lines, so that one which never ran can count as covered.
        return InstrumentFlags(
            ("--coverage", "-fprofile-update=atomic", "-O0", "-U_FORTIFY_SOURCE")
        )

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Send the counts of ranks, which have no build tree, to a folder of their node."""
        if layout.on_nodes:
            return {"GCOV_PREFIX": f"{layout.root}/{COUNTS}"}
        return {}

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        """Run gcovr beside the build tree, and return how often each line ran."""
        if not trace.batches:
            return Conclusion()
        [(_status, help_text)] = trace.batches.texts([f"{_REMOVE_NOTES_OF_PROBES} && gcovr --help"])
        with trace.batches.run([_gcovr_script(layout, help_text)]) as (outcome,):
            if outcome.status:
                trace.batches.output(outcome.output.read_bytes())
                raise RunFailure("gcovr failed; see the log", category="test")
            return Conclusion(lines=read_cobertura(outcome.output, ""))


def _gcovr_script(layout: SiteLayout, help_text: str) -> str:
    """Write the bash that prints a Cobertura report, for any gcovr from 5.0 on.

    If gcovr fails, the script prints gcovr's log and fails too.
    """
    gcov = shlex.join(_gcov_for(layout.cell.compiler.cc))
    write_gcov_wrapper = ""
    if "--merge-mode-functions" not in help_text:
        # This gcovr would stop at a function that is defined twice under #ifdef. gcov tells of no
        # function when it is called without --branch-probabilities.
        wrapper = f'exec {gcov} "${{@/#--branch-probabilities/--branch-counts}}"'
        write_gcov_wrapper = f"echo {shlex.quote(wrapper)} >{OURS}/gcov\n"
        gcov = shlex.join(["bash", f"{layout.root}/{OURS}/gcov"])

    argv = ["gcovr", "--gcov-ignore-parse-errors", "--root", layout.cell.source_roots[-1]]
    for option, value in _NEWER_OPTIONS.items():
        if option in help_text:
            argv.append(f"{option}={value}")
    argv += ["--gcov-executable", gcov, "--xml", "-o", "gcovr.xml", "--", "build"]
    run_gcovr = f"{shlex.join(argv)} &>gcovr.log || {{ cat gcovr.log; exit 1; }}\n"
    return f"{write_gcov_wrapper}{run_gcovr}cat gcovr.xml"


def _gcov_for(compiler: str) -> list[str]:
    """Return the gcov of the compiler's own version, which is named as the compiler is.

    aarch64-linux-gnu-gcc-13 has aarch64-linux-gnu-gcov-13, and clang-18 has `llvm-cov-18 gcov`.
    """
    folder, slash, name = compiler.rpartition("/")
    if "clang" in name:
        _, _, version_suffix = name.rpartition("clang")
        return [f"{folder}{slash}llvm-cov{version_suffix}", "gcov"]
    around_last_gcc = name.rsplit("gcc", 1)
    return [folder + slash + "gcov".join(around_last_gcc)]


INSTRUMENT = LineCoverage()
