"""The job that runs its `run`, or else the build system's tests, in a container of its own."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

from pipelines.errors import CannotHonour, RunFailure
from pipelines.results.cobertura import read_cobertura
from pipelines.runner.building.reports import (
    describe_compiles,
    keep_artifacts,
    note_branches,
    require_success,
)
from pipelines.runner.checks.claims.binaries import parse_binaries
from pipelines.runner.checks.claims.objects import (
    objects_of_other_compilers,
    require_honest_objects,
)
from pipelines.runner.checks.evidence import Evidence, left_out
from pipelines.runner.checks.instruments.base import Trace
from pipelines.runner.checks.tests.results import read_test_results, require_that_tests_ran
from pipelines.runner.checks.tests.shares import require_that_share_ran, share_in
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.jobs.running import conclude_instruments, run_and_judge
from pipelines.runner.jobs.workspaces import open_job_site, sources_used, tree_record
from pipelines.runner.repeats.commits import built_base
from pipelines.runner.sites.base import Command, Outcome, Site
from pipelines.runner.sites.cell.compiles import compile_commands, read_commands
from pipelines.runner.sites.cell.protocol import JobReport
from pipelines.runner.sites.container import ContainerSite
from pipelines.runner.spec.layout import BIN
from pipelines.support.log import Expectations
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop

# "gcc" or "clang++-18" as a word of its own
_NAMES_A_COMPILER = re.compile(r"(?<![\w$.{-])(cc|c\+\+|gcc|g\+\+|clang(\+\+)?)(-\d+)?(?![\w.+-])")


def run_command_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    with built_base(context, stop) as base:
        yield Evidence(notes=base.notes)
        base_site = _open_base_site(base.context, stop) if base.context else None
        with open_job_site(context, stop) as site:
            yield from run_in_container(context, site, base_site, stop)


def run_in_container(
    context: RunContext,
    site: ContainerSite,
    base_site: AbstractContextManager[Site] | None,
    stop: Stop,
) -> Iterator[Evidence]:
    """Run the job's command on an open site, with all the checks of a container."""
    make_command = partial(_command, context)
    judge = partial(_judge, context, site)
    yield from run_and_judge(context, site, make_command, judge, base_site, stop)
    yield sources_used(context, site)


@contextlib.contextmanager
def _open_base_site(base: RunContext, stop: Stop) -> Iterator[Site]:
    """Give the base commit a container of its own, beside the job's."""
    if not base.engine.abilities.kept_trees:
        fix = "Use Docker, or give the job nodes."
        raise CannotHonour("this engine cannot hold two commits' trees at one path", fix)
    with open_job_site(base, stop) as site:
        yield site


def _command(context: RunContext, only_tests: tuple[str, ...]) -> Command:
    job = context.spec.job
    text = job.run or _test_step(context, chooses_tests=bool(only_tests))
    files = {}
    if context.spec.part and not only_tests:
        text = _command_of_part(context)
        lines = [f"{number} {name}\n" for name, number in context.spec.division_of_tests.items()]
        files["deal"] = "".join(lines).encode()
    return Command(
        text=text,
        files=files,
        timeout=context.spec.timeout,
        arguments=() if job.run else context.cell.make_options,
        only_tests=only_tests,
        runs_default_tests=not job.run,
        artifacts=job.artifacts,
        coverage_file=job.coverage_file or "",
    )


def _command_of_part(context: RunContext) -> str:
    """Write the bash that lists a split job's tests, and runs those of one part."""
    spec = context.spec
    cell = context.cell
    assert spec.part is not None
    folder = f"{cell.folders.root}/{BIN}"
    inputs = assignments({"part": str(spec.part.number), "parts": str(spec.part.of)})
    start = f"{inputs}source {shlex.quote(folder)}/deal.sh\n"
    own_command = (spec.job.run or cell.settings.steps.test or "").rstrip()
    if spec.job.list_tests:
        return f'{start}run_listed {shlex.join([spec.job.list_tests, own_command])} "$@"'
    if own_command:
        return f"{start}run_googletest {shlex.quote(own_command)}"
    return start + cell.system.some_tests


def _test_step(context: RunContext, *, chooses_tests: bool) -> str:
    """Return the cell's command for tests. One of the user's own reads $PIPELINES_TESTS itself."""
    cell = context.cell
    if not cell.steps["test"].strip():
        fix = "Give steps.test a command, or keep the job out of this cell with when."
        raise RunFailure("steps.test is empty, so no test can run", fix, category="test")
    if chooses_tests and not cell.settings.steps.test:
        is_chosen = shlex.quote(f"{cell.folders.root}/{BIN}/is-chosen.sh")
        return f"source {is_chosen}\n{cell.system.some_tests}"
    return cell.steps["test"]


def _judge(
    context: RunContext, site: ContainerSite, outcome: Outcome, stop: Stop
) -> Iterator[Evidence]:
    """Take what a command left, and fail it unless it did all that its job claims."""
    spec = context.spec
    report = outcome.report
    if report is None:
        assert outcome.failure is not None
        raise outcome.failure
    batches = site.session.batches(stop)
    keep_artifacts(context, report)
    yield from describe_compiles(context, report, outcome.output)
    tests = read_test_results(spec, report, outcome.output, context.files.artifacts)
    yield Evidence(cases=tests.cases, tests=tests.counts)
    share = share_in(report, spec.part) if spec.part else None
    yield Evidence(share=share)
    yield left_out("they have no test", tests.empty_files)
    yield note_branches(context, report, site.wrappers, batches)

    yield from require_success(context, outcome.failure, outcome.instrument_reports)
    record = tree_record(context) if site.has_build_tree else None
    if site.has_build_tree:
        yield from _check_objects(context, site, report)
    if share:
        yield from require_that_share_ran(share, tests, must_record=not spec.job.list_tests)
        if not share.tests:  # there are more parts than tests
            return
    else:
        require_that_tests_ran(spec, tests, report, record.scripts if record else ())
    outcome.output.read_with(Expectations(spec.job.expect)).require()

    programs = report.opened.programs if report.opened else []
    commands = compile_commands(report.calls)
    if record and spec.measures_coverage and context.files_of_build.compile_commands.exists():
        commands += read_commands(context.files_of_build.compile_commands)
    beside_tree = batches if site.has_build_tree else None
    trace = Trace(outcome.instrument_reports, programs, beside_tree, commands)
    yield from conclude_instruments(context, site.layout, trace)
    if record and context.cell.settings.coverage:  # its lines are those that the build compiled
        yield Evidence(reads=record.read_by_build)
    if spec.job.coverage_file:
        path = context.files.artifacts / spec.job.coverage_file
        yield Evidence(coverage=[read_cobertura(path, spec.source_prefix, context.inputs.root)])


def _check_objects(
    context: RunContext, site: ContainerSite, report: JobReport
) -> Iterator[Evidence]:
    """Hold what tests compile to the cell's claims. The user's own command may choose otherwise."""
    cell = context.cell
    own_command = context.spec.job.run
    binaries = parse_binaries(report.binaries, report.calls, cell.folders.root)
    if own_command and _NAMES_A_COMPILER.search(own_command):
        foreign = objects_of_other_compilers(site.facts, binaries)
        yield left_out("its command names a compiler of its own", map(str, foreign))
    else:
        require_honest_objects(cell, site.facts, binaries, only_compiler=bool(own_command))


JOB = JobType(run=run_command_job)
