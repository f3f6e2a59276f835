"""One run, tried until it passes, and whatever goes wrong with it turned into a result."""

import contextlib
import errno
import io
import shutil
import time
import traceback
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from pipelines.config.merge import map_strings
from pipelines.config.model import TriageConfig
from pipelines.engines.base import Engine
from pipelines.errors import (
    CannotHonour,
    ExitStatus,
    ImageFailure,
    MachineError,
    PipelinesError,
    Stopped,
)
from pipelines.matrix.plan import RunId
from pipelines.results.coverage import merge_lines
from pipelines.results.findings import distinct
from pipelines.results.result import Cause, LeftOut, Result
from pipelines.results.storage import RunFiles, encode
from pipelines.runner.checks.diagnostics import COMPILER
from pipelines.runner.jobs import job_class
from pipelines.runner.jobs.base import FoundFault, Job, RunInputs, TreeIsGone
from pipelines.runner.reuse.keys import RunOutputs
from pipelines.runner.reuse.result_cache import CacheEntry
from pipelines.runner.spec.model import RunSpec
from pipelines.support.files import hash_of_tree, write_whole
from pipelines.support.log import RunLog
from pipelines.support.progress import Activity
from pipelines.support.secrets import mask
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import printable

_MOST_EXPLAINED = 50
_CATEGORY_OF_STEP = {
    "bootstrap": "configure",
    "configure": "configure",
    "compile": "compile",
    "install": "compile",
    "launch": "launch",
}


class Executor(msgspec.Struct, frozen=True):
    """What does runs on one engine. It knows no cache and no plan."""

    engine: Engine
    triage: TriageConfig
    stop: Stop

    def execute(
        self,
        spec: RunSpec,
        inputs: RunInputs,
        activity: Activity,
        why: str,
        retries: int = 0,
        rebuild: Callable[[Job], None] | None = None,
    ) -> CacheEntry:
        """Do a run, which is not cached for the reason `why`.

        `rebuild` is called if it finds that its build's tree is gone.
        """
        files = inputs.files(spec.id)
        started = time.time()
        clock = time.monotonic()
        first_failure = None
        for number in range(1 + retries):
            if number:
                shutil.copy(files.log, files.earlier_log(number))
            files.clear(keep_earlier_logs=number > 0)
            with files.log.open("wb") as file:
                log = RunLog(file, activity)
                job = job_class(spec.kind)(spec, inputs, self.engine, log)
                error = self._try(job, rebuild)
            result = Result.of(
                spec.id,
                **self._outcome(files, error, job.step),
                **self._details(job, started),
                started=started,
                seconds=round(time.monotonic() - clock, 3),
                log=str(files.log),
                key=inputs.keys.key(job.reads),
                image=inputs.image,
                against=inputs.against if spec.job.metrics else None,
                why=why,
            )
            if result.status != "failed" or isinstance(error, FoundFault):  # a race is no flake
                break
            first_failure = first_failure or result
        if first_failure and result.status == "passed":
            result = result.passed_after(first_failure)
        elif result.status == "passed" and any(case.flaky for case in result.cases):
            result = replace(result, flaky=True, reason="a failure that CTest repeated")
        outputs = RunOutputs(tree=job.tree, artifacts=hash_of_tree(files.artifacts))
        return CacheEntry(result, job.reads, outputs, job.lacks_branches, job.obstacle)

    def result_without_run(self, run: RunId, files: RunFiles, error: Exception) -> Result:
        """Make the result of a run that met this error before it could start."""
        log = None
        with contextlib.suppress(OSError):  # a full disk, most likely; the error came first
            files.clear()
            if isinstance(error, ImageFailure):
                log = str(shutil.copy(error.log, files.log))
            elif not isinstance(error, PipelinesError):
                files.log.write_text(mask("".join(traceback.format_exception(error))))
                log = str(files.log)
        return Result.of(run, **self._outcome(files, error, None), log=log)

    def _details(self, job: Job, started: float) -> dict[str, Any]:
        """Gather what a job has found out, with secrets masked."""
        explained = {each.case.name: each.output for each in job.cases if each.output}
        # A checker's report is not in the output of the test that it ended.
        has_reports = any(each.tool != COMPILER for each in job.findings)
        for name in list(explained)[0 if has_reports else _MOST_EXPLAINED :]:
            del explained[name]
        cases = tuple(
            replace(case, message=self._telling_line(explained[case.name]))
            if case.name in explained
            else case
            for case, _ in job.cases
        )
        findings = tuple(distinct(job.findings))
        left_out = tuple(LeftOut(why, tuple(sorted(names))) for why, names in job.left_out.items())
        found: dict[str, Any] = {"cases": cases, "findings": findings, "left_out": left_out}
        found |= {"stacks": tuple(job.stacks), "metrics": tuple(job.figures)}
        found["notes"] = tuple(job.notes)
        found = dict(map_strings(found, lambda text, _: mask(text)))
        return found | {
            "tools": job.tools,
            "tests": job.tests,
            "selects_tests": job.spec.selects_tests,
            "only_tests": job.spec.only_tests,
            "steps": {name: round(began - started, 3) for name, began in job.steps.items()},
            "breaks_abi": job.breaks_abi,
            "compiles": job.compiles,
        }

    def _telling_line(self, output: str) -> str | None:
        from pipelines.triage.rules import load_rules
        from pipelines.triage.scan import diagnose

        cause = diagnose(io.BytesIO(output.encode(errors="replace")), load_rules(self.triage))
        return cause.line if cause else printable(output.strip().rpartition("\n")[2])[:300] or None

    def _try(self, job: Job, rebuild: Callable[[Job], None] | None) -> Exception | None:
        try:
            try:
                job.run_each_pass(self.stop)
            except TreeIsGone:
                if rebuild is None:
                    raise
                rebuild(job)
                job.run_each_pass(self.stop)
            if job.spec.measures_coverage:
                write_whole(job.files.coverage, encode(merge_lines(job.coverage)))
        except Exception as error:
            known = isinstance(error, PipelinesError)
            job.log.note(f"# {error if known else traceback.format_exc()}")
            return error
        job.log.flush()
        return None

    def _outcome(
        self, files: RunFiles, error: Exception | None, step: str | None
    ) -> dict[str, Any]:
        if error is None:
            return {"status": "passed"}
        known = _in_words(error)
        words = {"reason": mask(known.cause), "fix": mask(known.fix) or None}
        if isinstance(known, Stopped | CannotHonour):
            return {"status": "skipped", **words}
        failed = known.status in (ExitStatus.FAILED, ExitStatus.BAD_INPUT)
        cause = self._cause(files, known, step)
        if isinstance(known, TimedOut) and cause.line != known.cause:  # more time would not help
            words["fix"] = None
        if cause.category == "infrastructure" and "No space left on device" in cause.line:
            failed = False
        return {"status": "failed" if failed else "error", "step": step, "cause": cause, **words}

    def _cause(self, files: RunFiles, error: PipelinesError, step: str | None) -> Cause:
        """Name the cause. What we saw ourselves outranks what the log suggests."""
        from pipelines.triage.scan import diagnose_file  # a cached run has no failure

        if isinstance(error, FoundFault):
            line = mask(str(error.first))
            source = [f"{error.first.line:5} | {mask(error.first.source)}"]
            context = (line, *source) if error.first.source else (line,)
            return Cause(category="test", line=line, context=context)
        if isinstance(error, TimedOut) and files.log.exists():
            without_our_note = replace(self.triage, noise=(*self.triage.noise, "^# "))
            if told := diagnose_file(files.log, without_our_note):
                return replace(told, category="timeout")
        if error.category:
            return Cause(category=error.category, line=mask(error.cause))
        step = "configure" if isinstance(error, ImageFailure) else step
        projects_fault = error.status == ExitStatus.FAILED
        category = _CATEGORY_OF_STEP.get(step or "", "test") if projects_fault else "infrastructure"
        in_log = (projects_fault or error.in_log) and files.log.exists()
        found = diagnose_file(files.log, self.triage) if in_log else None
        return found or Cause(category=category, line=mask(error.cause))


def _in_words(error: Exception) -> PipelinesError:
    if isinstance(error, PipelinesError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MachineError("the disk is full", "Free some; `clean` shows what the toolkit holds.")
    if isinstance(error, OSError):
        return MachineError(str(error))
    return MachineError(f"a bug in the toolkit: {error!r}", "Please report it, with the log.")
