"""The course of every job that runs the project's own command, in a container or on nodes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from pipelines.errors import RunFailure
from pipelines.runner.checks.crashes import find_trouble
from pipelines.runner.checks.evidence import Evidence, Finds, attempt, left_out
from pipelines.runner.checks.instruments.base import Trace
from pipelines.runner.checks.tests.cases import ReadCase
from pipelines.runner.context import RunContext
from pipelines.runner.repeats.metrics import MetricsRun
from pipelines.runner.repeats.stacks import run_with_stacks_of_hang, stacks_from_repeat
from pipelines.runner.reuse.network import network_obstacle
from pipelines.runner.sites.base import Command, Outcome, Site, SiteLayout
from pipelines.support.stop import Stop

_MOST_TESTS_REPEATED = 20
_GLOB_CHARACTERS = frozenset("[]*?\\")

MakeCommand = Callable[[tuple[str, ...]], Command]
"""Makes a job's command for the tests that match some globs, or for all if there are none."""
Judge = Callable[[Outcome, Stop], Iterator[Evidence]]
"""Checks how a command ended, and raises RunFailure if it must not pass."""


def run_and_judge(
    context: RunContext,
    site: Site,
    make_command: MakeCommand,
    judge: Judge,
    base_site: AbstractContextManager[Site] | None,
    stop: Stop,
) -> Finds[Outcome]:
    """Run a job's command and judge it. Then take the stack of a crash, or judge the metrics.

    `base_site` is entered only to compare metrics with the base commit's.
    """
    spec = context.spec
    deadline = time.monotonic() + spec.timeout
    command = make_command(spec.only_tests)
    outcome = yield from _run_watched(context, site, command, stop)
    obstacle = network_obstacle(spec, went_outside=outcome.went_outside)
    yield Evidence(step=outcome.step, obstacle=obstacle)

    judged = attempt(_within(spec.timeout, judge, outcome, stop))
    yield judged.evidence
    if _may_be_repeated(context, judged.error):
        trouble = find_trouble(outcome, judged.evidence.findings)
        failed_only = make_command(_failed_tests(context, judged.evidence.cases) or spec.only_tests)
        yield from stacks_from_repeat(context, site, failed_only, trouble, stop)
    if judged.error:
        raise judged.error

    if spec.job.metrics:
        metrics = MetricsRun(
            context=context, site=site, command=command, deadline=deadline, stop=stop
        )
        yield from metrics.judge(outcome, base_site)
    return outcome


def _run_watched(context: RunContext, site: Site, command: Command, stop: Stop) -> Finds[Outcome]:
    """Run a command, and once more if it passed and an instrument can then see more of it."""
    outcome = yield from run_with_stacks_of_hang(context, site, command, stop)
    instruments = context.instruments.for_second_run(outcome.instrument_reports)
    # A job with secrets may do what must not be done twice.
    if outcome.failure or context.inputs.secrets or not instruments:
        return outcome
    context.log.note("# again, to watch the programs that load the project's libraries")
    site.restart(instruments, stop)
    second = yield from run_with_stacks_of_hang(context, site, command, stop)
    # A fault of the first run, such as a race, may not show again.
    faults = context.instruments.findings(outcome.instrument_reports, context.locator, context.log)
    return outcome if faults else second


def conclude_instruments(
    context: RunContext, layout: SiteLayout, trace: Trace
) -> Iterator[Evidence]:
    """Collect the last word of each instrument, such as valgrind or gcov, on a command that passed.

    That is what it left unwatched, and the lines that were covered. An instrument that watched
    nothing raises a failure, since its silence would pass for a clean result.
    """
    for instrument in context.instruments:
        conclusion = instrument.conclude(layout, trace)
        for reason, names in conclusion.left_out.items():
            yield left_out(reason, names)
        if conclusion.lines is None:
            continue
        names = sorted(conclusion.lines.keys() & context.inputs.snapshot.names)
        if not names:
            raise RunFailure("gcovr found no line of the project's sources", category="test")
        in_repository = context.locator.in_repository
        yield Evidence(coverage=[{in_repository(name): conclusion.lines[name] for name in names}])


def _within(seconds: float, judge: Judge, outcome: Outcome, stop: Stop) -> Iterator[Evidence]:
    """Judge with a time limit, since checks run programs too."""
    with stop.limited(seconds) as limited:
        yield from judge(outcome, limited)


def _may_be_repeated(context: RunContext, error: Exception | None) -> bool:
    """Say whether a repeat under gdb could show more about an error."""
    if not isinstance(error, RunFailure) or context.spec.is_emulated:
        return False
    return error.category not in ("timeout", "oom")


def _failed_tests(context: RunContext, cases: Sequence[ReadCase]) -> tuple[str, ...]:
    """Name the failed tests as globs for a repeat, or none if the command cannot choose them."""
    names = [case.case.name for case in cases if case.case.status == "failed"]
    if not context.spec.selects_tests or _GLOB_CHARACTERS.intersection("".join(names)):
        return ()
    return tuple(names[:_MOST_TESTS_REPEATED])
