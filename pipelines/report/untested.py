"""Finds the branches, files and tests that no run of a plan reached, and lists them as text."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from pipelines.matrix.plan import RunId, describe
from pipelines.project.declared_tests import conditional_tests
from pipelines.project.project import Project
from pipelines.project.source_files import list_files
from pipelines.results.result import Case, Result
from pipelines.results.untested import UntakenBranches, Untested, taken_by_none
from pipelines.runner.sites.cell.compiles import SOURCE_ENDINGS
from pipelines.support.text import comma_separated, count, printable

# A path up to its first folder of other projects' code: "src/third_party/" or "vendor/".
_VENDORED = re.compile(
    r"(.*?/)??((third|3rd)[-_]?party|vendor(ed)?|extern(als?)?|deps|subprojects|bundled)/",
    re.IGNORECASE,
)
_MOST_RUNS_NAMED = 3


def find_untested(
    project: Project, results: Sequence[Result], untaken: Mapping[RunId, UntakenBranches | None]
) -> Untested | None:
    """Find the branches, source files and tests that no run reached, apart from vendored code.

    `untaken` has an entry for each run that compiled, which is None if the run did not scan its
    branches. Return None if no run scanned them, or if a run that passed did not.
    """
    scans = [scan for scan in untaken.values() if scan is not None]
    if not scans or without_branch_scan(results, untaken):
        return None
    branches, compiled_files = taken_by_none(scans)
    source_names = list(list_files(project.source))
    conditions = _tests_never_run(project, results, source_names)
    files = _files_never_compiled(project, source_names, compiled_files)
    vendored = _vendored_folders(project, files + [branch.file for branch in branches])
    return Untested(
        branches=[branch for branch in branches if not branch.file.startswith(vendored)],
        files=[path for path in files if not path.startswith(vendored)],
        tests=list(conditions),
        conditions=conditions,
        gaps=_gaps(results, vendored),
    )


def without_branch_scan(
    results: Sequence[Result], untaken: Mapping[RunId, UntakenBranches | None]
) -> list[Result]:
    """List the passed runs that compiled but did not scan their branches: None in `untaken`."""
    unscanned = {run for run, scan in untaken.items() if scan is None}
    return [result for result in results if result.status == "passed" and result.id in unscanned]


def _files_never_compiled(
    project: Project, source_names: list[str], compiled_files: set[str]
) -> list[str]:
    """List the source files that no run compiled, by their path from the repository's root."""
    files = []
    for name in source_names:
        path = posixpath.normpath(f"{project.source_prefix}/{name}")
        if path.endswith(SOURCE_ENDINGS) and path not in compiled_files:
            files.append(path)
    return sorted(files)


def _tests_never_run(
    project: Project, results: Sequence[Result], source_names: list[str]
) -> dict[str, str]:
    """Map each test that ran in no cell to the reason, sorted by name.

    Such a test was always skipped, or the build files declare it under a condition never met.
    """
    cases: list[Case] = []
    for result in results:
        cases += result.cases
    if not cases:
        return {}
    ran = {case.name for case in cases if case.status != "skipped"}
    # A case named "suite/case" shows that the test "suite" ran too.
    ran |= {name.rpartition("/")[0] for name in ran}

    reasons = {}
    for name, condition in conditional_tests(project.source, source_names).items():
        # Automake leaves out the endings that a project lists in TEST_EXTENSIONS.
        without_ending, _ = posixpath.splitext(name)
        if without_ending not in ran:
            reasons[name] = condition
    for case in cases:
        if case.message:
            reasons[case.name] = f"it was skipped: {case.message}"
        else:
            reasons[case.name] = "it was skipped"
    return {name: reasons[name] for name in sorted(reasons) if name not in ran}


def _vendored_folders(project: Project, paths: Sequence[str]) -> tuple[str, ...]:
    """List the folders above some paths that hold other projects' code, each ending in a slash.

    Such a folder is a git submodule, or has a name like third_party.
    """
    source_folder = "" if project.source_prefix == "." else f"{project.source_prefix}/"
    vendored = set()
    parents: set[str] = set()
    for path in paths:
        match = _VENDORED.match(path.removeprefix(source_folder))
        if match:
            vendored.add(source_folder + match[0])
        parents.update(str(parent) for parent in PurePosixPath(path).parents[:-1])
    for parent in parents:
        # The project's own sources may be in a submodule.
        holds_the_project = source_folder.startswith(f"{parent}/")
        if not holds_the_project and (project.root / parent / ".git").exists():
            vendored.add(f"{parent}/")
    return tuple(sorted(vendored))


def _gaps(results: Sequence[Result], vendored: Sequence[str]) -> list[str]:
    """List the reasons why what was found to be untested may be wrong or incomplete."""
    incomplete = []
    for result in results:
        if result.cell and (result.status != "passed" or result.only_tests):
            incomplete.append(describe(result.id))
    gaps = []
    if incomplete:
        runs = count(len(incomplete), "run")
        names = comma_separated(incomplete, _MOST_RUNS_NAMED)
        gaps.append(f"{runs} did not pass in full, and may have reached more: {names}")
    if vendored:
        gaps.append(f"other projects' code is left out: {comma_separated(vendored)}")
    return gaps


def untested_lines(untested: Untested, most: int | None = None) -> dict[str, list[str]]:
    """Return the lines under a heading for each kind of untested thing, `most` of each kind."""
    sections = {
        "Branches that no cell compiled": [
            f"{branch.file}:{branch.line}: when {branch.condition}" for branch in untested.branches
        ],
        "Files that no cell compiled": untested.files,
        "Tests that ran in no cell": [
            f"{test}: {reason}" for test, reason in untested.conditions.items()
        ],
        "What this does not know": untested.gaps,
    }
    shown = {}
    for heading, entries in sections.items():
        if not entries:
            continue
        lines = [printable(entry) for entry in entries[:most]]
        more = len(entries) - len(lines)
        if more:
            lines.append(f"and {more} more, which `untested` lists")
        shown[heading] = lines
    return shown
