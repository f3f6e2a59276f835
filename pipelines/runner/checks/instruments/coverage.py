"""Line coverage, which gcovr reads where the run's build tree is."""

import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath

from pipelines.config.model import Settings, Variant
from pipelines.errors import RunFailure
from pipelines.matrix.cells import Toolchain
from pipelines.results.cobertura import read_cobertura
from pipelines.results.coverage import LineHits
from pipelines.runner.checks.instruments.base import Conclusion, Instrument, Trace
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.spec.layout import COUNTS, OURS
from pipelines.runner.spec.model import InstrumentFlags

# Each is given only to a gcovr whose --help lists it.
_NEWER_OPTIONS = {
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
        return ["gcovr", *tools.compiler.sanitizers]  # llvm-cov comes with llvm-symbolizer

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
        _require_own_notes(trace.commands, layout)
        gcovr = partial(_run_gcovr, trace.batches, layout, help_text)
        lines = gcovr(ignored_errors=None)
        if lines is None and "--gcov-ignore-errors" in help_text:
            # A generated source may be gone, or name a file that never was. Told to ignore that,
            # gcovr no longer looks for the folder in which each file was compiled. So we ask twice.
            with_missing_sources = gcovr(ignored_errors="all")
            in_other_folders = gcovr(ignored_errors="no_working_dir_found")
            if with_missing_sources is not None and in_other_folders is not None:
                lines = with_missing_sources | in_other_folders
        if lines is None:
            [(_status, log)] = trace.batches.texts(["cat gcovr.log"])
            trace.batches.output(log.encode())
            raise RunFailure("gcovr failed; see the log", category="test")
        return Conclusion(lines=lines)


def _require_own_notes(commands: Sequence[CompileCommand], layout: SiteLayout) -> None:
    """Fail if the compiler gave two sources one file of notes, as gcov then drops both."""
    sources = tuple(f"{layout.root}/{root}/" for root in layout.cell.source_roots)
    by_notes: dict[tuple[str, str], str] = {}
    for command in commands:
        if not command.file.startswith(sources):
            continue
        notes = command.output, PurePosixPath(command.file).stem
        other = by_notes.setdefault(notes, command.file)
        if other != command.file:
            paths = [path.removeprefix(f"{layout.root}/") for path in (other, command.file)]
            names = " and ".join(path.partition("/")[2] for path in paths)
            fix = "Compile each to an object of its own, and link those."
            raise RunFailure(f"gcov cannot tell the lines of {names} apart", fix, category="test")


def _run_gcovr(
    batches: BatchRunner, layout: SiteLayout, help_text: str, ignored_errors: str | None
) -> LineHits | None:
    """Return how often each line ran, or None if gcovr fails."""
    with batches.run([_gcovr_script(layout, help_text, ignored_errors)]) as (outcome,):
        return None if outcome.status else read_cobertura(outcome.output, "")


def _gcovr_script(layout: SiteLayout, help_text: str, ignored_errors: str | None) -> str:
    """Write the bash that prints a Cobertura report, for any gcovr from 5.0 on."""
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
    if ignored_errors:
        argv.append(f"--gcov-ignore-errors={ignored_errors}")
    argv += ["--gcov-executable", gcov, "--xml", "-o", "gcovr.xml", "--", "build"]
    run_gcovr = f"{shlex.join(argv)} &>gcovr.log || exit\n"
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
