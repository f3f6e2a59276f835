"""Does one run, tries it again if it may, and makes its result. It knows no cache and no plan."""

import dataclasses
import io
import shutil
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pipelines.config.merge import map_strings
from pipelines.config.model import TriageConfig
from pipelines.engines.base import Engine
from pipelines.errors import ImageFailure, PipelinesError
from pipelines.matrix.plan import RunId
from pipelines.results.coverage import LineHits, merge_lines
from pipelines.results.findings import distinct
from pipelines.results.result import Case, FailedTry, LeftOut, Result
from pipelines.results.storage import RunFiles, encode
from pipelines.runner.checks.diagnostics import COMPILER
from pipelines.runner.checks.evidence import Attempt, Evidence, FoundFault, attempt
from pipelines.runner.context import RunContext, RunInputs
from pipelines.runner.failures import ended_by
from pipelines.runner.jobs import JOB_TYPES
from pipelines.runner.jobs.diff import with_base_commit
from pipelines.runner.reuse.keys import RunKeys, RunOutputs
from pipelines.runner.reuse.reads import Reads, all_of
from pipelines.runner.reuse.result_cache import CacheEntry
from pipelines.runner.sites.session import TreeIsGone
from pipelines.runner.spec.model import RunSpec
from pipelines.support.debug import ignoring
from pipelines.support.files import hash_of_tree, remove, write_whole
from pipelines.support.log import RunLog
from pipelines.support.progress import Activity
from pipelines.support.secrets import mask
from pipelines.support.stop import Stop
from pipelines.support.text import printable

_MOST_TESTS_EXPLAINED = 50
_LONGEST_MESSAGE = 300

RecoverTree = Callable[[RunLog], RunInputs]
"""Brings back the tree of a job's build, and returns the job's inputs as they then are."""


@dataclass(frozen=True)
class Tries:
    """How often a run is done: until it passes, or with --repeat a fixed number of times."""

    retries: int = 0
    repeats: int = 0

    @property
    def most(self) -> int:
        return self.repeats or 1 + self.retries

    def goes_on(self, number: int, result: Result, error: Exception | None) -> bool:
        """Say whether another try follows the one of this number."""
        if number == self.most:
            return False
        if self.repeats:
            return result.status in ("passed", "failed")
        # A race that a sanitizer has seen once is a fault, though it may not show again.
        return result.status == "failed" and not isinstance(error, FoundFault)


_ONE_TRY = Tries()


@dataclass(frozen=True)
class Execution:
    """A run that has been done."""

    entry: CacheEntry
    keys: RunKeys
    """The keys that it ran under, which change if its build had to be done again."""


@dataclass(frozen=True)
class Executor:
    """Does runs on one engine."""

    engine: Engine
    triage: TriageConfig
    stop: Stop

    def execute(
        self,
        spec: RunSpec,
        inputs: RunInputs,
        activity: Activity,
        why: str,
        tries: Tries = _ONE_TRY,
        recover_tree: RecoverTree | None = None,
    ) -> Execution:
        """Do a run, which was not taken from a cache for the reason `why`."""
        files = inputs.files(spec.id)
        started = time.time()
        clock = time.monotonic()
        failures: list[Result] = []
        failed_tries: list[FailedTry] = []
        for number in range(1, tries.most + 1):
            files.clear(keep_earlier_logs=number > 1)
            with files.log.open("wb") as log_file:
                context = RunContext.of(spec, inputs, self.engine, RunLog(log_file, activity))
                is_retry = number > 1 and not tries.repeats
                tried, inputs = self._try_once(context, recover_tree, is_retry=is_retry)
            result = self._result(spec, tried, files, started)
            goes_on = tries.goes_on(number, result, tried.error)
            if result.status == "failed" and (goes_on or tries.repeats):
                log = str(shutil.copy(files.log, files.earlier_log(number)))
                failures.append(replace(result, log=log))
                failed_tries.append(result.as_failed_try(number, log))
            if not goes_on:
                break

        reads = _reads_of(tried, inputs)
        if tries.repeats:
            result = _marked_if_flaky(result, None)
            # The first failure stands for all, unless a fault of the machine has ended the repeats.
            if failures and result.status != "error":
                result = failures[0]
            result = replace(result, repeats=number)
        else:
            result = _marked_if_flaky(result, failures[0] if failures else None)
        result = replace(
            result,
            seconds=round(time.monotonic() - clock, 3),
            key=inputs.keys.key(reads),
            image=inputs.image,
            against=inputs.against if spec.job.metrics else None,
            why=why,
            failed_tries=tuple(failed_tries),
        )
        evidence = tried.evidence
        entry = CacheEntry(
            result=result,
            reads=reads,
            outputs=RunOutputs(tree=evidence.tree, artifacts=hash_of_tree(files.artifacts)),
            lacks_branches=evidence.lacks_branches,
            obstacle=evidence.obstacle,
        )
        return Execution(entry, inputs.keys)

    def result_without_run(self, run: RunId, files: RunFiles, error: Exception) -> Result:
        """Make the result of a run that met an error before it could start."""
        log = None
        with ignoring(OSError, doing="writing the log of a run that did not start"):
            files.clear()
            if isinstance(error, ImageFailure):
                log = str(shutil.copy(error.log, files.log))
            elif not isinstance(error, PipelinesError):
                files.log.write_text(mask("".join(traceback.format_exception(error))))
                log = str(files.log)
        return ended_by(error, Result.of(run, status="error", log=log), None, files, self.triage)

    def _try_once(
        self, context: RunContext, recover_tree: RecoverTree | None, *, is_retry: bool
    ) -> tuple[Attempt, RunInputs]:
        """Try a run, and again if its build's tree was gone. Also return the inputs that it had."""
        tried = attempt(self._run_all_passes(context, is_retry=is_retry))
        if isinstance(tried.error, TreeIsGone) and recover_tree:
            try:
                context = dataclasses.replace(context, inputs=recover_tree(context.log))
            except Exception as error:
                tried = Attempt(tried.evidence, error)
            else:
                tried = attempt(self._run_all_passes(context))
        if isinstance(tried.error, PipelinesError):
            context.log.note(f"# {tried.error}")
        elif tried.error:
            context.log.note(f"# {''.join(traceback.format_exception(tried.error))}")
        context.log.flush()
        return tried, context.inputs

    def _run_all_passes(self, context: RunContext, *, is_retry: bool = False) -> Iterator[Evidence]:
        """Run the job once, or once for each tool where instruments cannot work together."""
        if is_retry:  # it must not pass by what the failed try has left
            context.inputs.nodes.release(context.log)
        context = with_base_commit(context)
        spec = context.spec
        if spec.cell:
            yield Evidence(tools=context.instruments.tools(spec.cell.settings))
        run_job = JOB_TYPES[spec.kind].run
        coverage: list[LineHits] = []
        for job in context.instruments.passes(spec.job):
            one_pass = dataclasses.replace(context, spec=replace(spec, job=job))
            remove(context.files.scratch)  # a killed command may have left it
            try:
                for evidence in run_job(one_pass, self.stop):
                    coverage += evidence.coverage
                    yield evidence
            finally:
                remove(context.files.scratch)
        if spec.measures_coverage:
            write_whole(context.files.coverage, encode(merge_lines(coverage)))

    def _result(self, spec: RunSpec, tried: Attempt, files: RunFiles, started: float) -> Result:
        evidence = tried.evidence
        result = Result.of(
            spec.id,
            status="passed",
            started=started,
            log=str(files.log),
            tools=tuple(sorted(set(evidence.tools))),
            tests=evidence.tests,
            selects_tests=spec.selects_tests,
            only_tests=spec.only_tests,
            share=evidence.share,
            steps={name: round(at - started, 3) for name, at in evidence.step_times.items()},
            breaks_abi=evidence.breaks_abi,
            compiles=evidence.compiles,
            **self._masked_details(evidence),
        )
        if tried.error:
            return ended_by(tried.error, result, evidence.step, files, self.triage)
        return result

    def _masked_details(self, evidence: Evidence) -> dict[str, object]:
        """Gather the fields of a result that hold a program's own words, and so may a secret."""
        details = {
            "cases": self._explained_cases(evidence),
            "findings": tuple(distinct(evidence.findings)),
            "left_off": tuple(evidence.left_off),
            "left_out": _by_reason(evidence.left_out),
            "stacks": tuple(evidence.stacks),
            "metrics": tuple(evidence.measurements),
            "notes": tuple(evidence.notes),
        }
        return dict(map_strings(details, lambda text, _key: mask(text)))

    def _explained_cases(self, evidence: Evidence) -> tuple[Case, ...]:
        """Give the first failed tests the line of their own output that tells why."""
        # A checker's report is not in the output of the test that it ended.
        has_reports = any(finding.tool != COMPILER for finding in evidence.findings)
        left_to_explain = 0 if has_reports else _MOST_TESTS_EXPLAINED
        cases = []
        for case, output in evidence.cases:
            if output and left_to_explain:
                left_to_explain -= 1
                case = replace(case, message=self._telling_line(output))
            cases.append(case)
        return tuple(cases)

    def _telling_line(self, output: str) -> str | None:
        """Find the line of a failed test's output that a triage rule knows, or else its last."""
        from pipelines.triage.rules import load_rules  # a cached run never needs these
        from pipelines.triage.scan import diagnose

        cause = diagnose(io.BytesIO(output.encode(errors="replace")), load_rules(self.triage))
        if cause:
            return cause.line
        last_line = output.strip().rpartition("\n")[2]
        return printable(last_line)[:_LONGEST_MESSAGE] or None


def _reads_of(tried: Attempt, inputs: RunInputs) -> Reads:
    """Say what a run used of the sources: all, unless it got to its end and found out better."""
    if tried.error or tried.evidence.reads is None:
        return all_of(inputs.snapshot.listing)
    return tried.evidence.reads


def _by_reason(left_out: Sequence[LeftOut]) -> tuple[LeftOut, ...]:
    """Merge the lists of inputs that were left out for the same reason."""
    names: dict[str, set[str]] = {}
    for group in left_out:
        names.setdefault(group.reason, set()).update(group.names)
    return tuple(LeftOut(reason, tuple(sorted(group))) for reason, group in names.items())


def _marked_if_flaky(result: Result, first_failure: Result | None) -> Result:
    if result.status != "passed":
        return result
    if first_failure:
        return result.passed_after(first_failure)
    if any(case.flaky for case in result.cases):
        return replace(result, flaky=True, reason="a failure that CTest repeated")
    return result
