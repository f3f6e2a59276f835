"""One run, from its cache lookup to its result."""

import errno
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from pipelines.errors import (
    CannotHonour,
    ExitStatus,
    ImageFailure,
    MachineError,
    PipelinesError,
    Stopped,
)
from pipelines.matrix.plan import Run
from pipelines.results.files import RunFiles
from pipelines.results.result import Cause, Result
from pipelines.runner.attempt import Attempt
from pipelines.runner.caches.reuse import is_cacheable, key_of, restore
from pipelines.runner.jobs.build import run_build
from pipelines.runner.jobs.command import TreeIsGone, run_command
from pipelines.runner.jobs.nox_job import run_nox
from pipelines.runner.log import RunLog
from pipelines.runner.session import Session
from pipelines.support.progress import Activity
from pipelines.support.stop import Stop
from pipelines.triage.scan import diagnose_file

_CATEGORY_OF_STEP = {
    "bootstrap": "configure",
    "configure": "configure",
    "compile": "compile",
    "install": "compile",
    "launch": "launch",
}


def perform(session: Session, run: Run, earlier: Mapping[Run, Result], stop: Stop) -> Result:
    """Never raises: whatever goes wrong becomes the result."""
    files = RunFiles(session.project.output, run.id)
    try:
        files.result.unlink(missing_ok=True)
        image = session.wait_for_image(run)
        key = key_of(session, run, image, {need: earlier[need].key for need in run.needs})
        if cached := restore(session, run, key):
            return cached
        with session.progress.activity(str(run)) as activity:
            result = _try_until_passed(session, run, key, image, earlier, activity, stop)
        if result.status == "passed" and not result.flaky and is_cacheable(session, run):
            session.results.store(key, result, files)
        elif result.status == "failed" or result.flaky:
            session.results.forget(key)
        return result
    except Exception as error:
        return _before_any_attempt(session, run, files, error)


def _try_until_passed(
    session: Session,
    run: Run,
    key: str,
    image: str | None,
    earlier: Mapping[Run, Result],
    activity: Activity,
    stop: Stop,
) -> Result:
    files = RunFiles(session.project.output, run.id)
    started, clock = time.time(), time.monotonic()
    build = earlier[run.build] if run.build and not run.is_build else None
    build_key = build.key if build else None
    first_failure = None
    for number in range(1 + (run.job.spec.retries or 0)):
        if number:
            shutil.copy(files.log, files.earlier_log(number))
        files.clear(keep_earlier_logs=number > 0)
        with files.log.open("wb") as file:
            log = RunLog(file, session.secrets_of().values())
            attempt = Attempt(session, run, key, image, log, files, activity, build_key)
            error = _attempt(attempt, build, stop)
        outcome = _outcome(session, files, error, attempt.step, log.mask)
        if outcome["status"] != "failed":
            break
        first_failure = first_failure or outcome
    if first_failure and outcome["status"] == "passed":
        outcome = first_failure | {"status": "passed", "flaky": True}
    return session.new_result(
        run,
        **outcome,
        started=started,
        seconds=round(time.monotonic() - clock, 3),
        log=str(files.log),
        key=key,
        image=image,
        tests=attempt.tests,
        compiles=attempt.compiles,
        notes=tuple(attempt.notes),
    )


def _attempt(attempt: Attempt, build: Result | None, stop: Stop) -> Exception | None:
    try:
        try:
            _work_of(attempt.run)(attempt, stop)
        except TreeIsGone:
            assert build is not None
            rebuild(attempt, build, stop)
            _work_of(attempt.run)(attempt, stop)
    except Exception as error:
        explanation = str(error) if isinstance(error, PipelinesError) else traceback.format_exc()
        attempt.log.note(f"# {explanation}")
        return error
    attempt.log.flush()
    return None


def _work_of(run: Run) -> Callable[[Attempt, Stop], None]:
    if run.job.spec.nodes:
        from pipelines.runner.jobs.smoke import run_smoke

        return run_smoke
    return run_build if run.is_build else run_nox if run.job.spec.nox else run_command


def rebuild(waiting: Attempt, build: Result, stop: Stop) -> None:
    """Make again the tree of a build that passed, for a job that works in it."""
    session, run = waiting.session, waiting.run.build
    assert run is not None
    assert build.key is not None
    files = RunFiles(session.project.output, run.id)
    waiting.log.note(f"# the build tree is gone, so it is built again; see {files.log.name}")
    files.clear(keep_result=True)
    with files.log.open("wb") as file:
        image = session.wait_for_image(run)
        log = RunLog(file, session.secrets_of().values())
        try:
            run_build(Attempt(session, run, build.key, image, log, files, waiting.activity), stop)
        except PipelinesError as error:
            if error.status == ExitStatus.FAILED:
                session.results.forget(build.key)
                error.cause = f"rebuilding the tree failed: {error.cause}"
            raise
    waiting.activity.step = ""


def _before_any_attempt(session: Session, run: Run, files: RunFiles, error: Exception) -> Result:
    log = None
    try:
        files.clear()
        if isinstance(error, ImageFailure):
            log = str(shutil.copy(error.log, files.log))
        elif not isinstance(error, PipelinesError):
            files.log.write_text("".join(traceback.format_exception(error)))
            log = str(files.log)
    except OSError:
        pass  # a full disk, most likely; the result says what came first
    return session.new_result(run, **_outcome(session, files, error, None, str), log=log)


def _outcome(
    session: Session,
    files: RunFiles,
    error: Exception | None,
    step: str | None,
    mask: Callable[[str], str],
) -> dict[str, Any]:
    if error is None:
        return {"status": "passed"}
    known = _in_words(error)
    words = {"reason": mask(known.cause), "fix": mask(known.fix) or None}
    if isinstance(known, Stopped | CannotHonour):
        return {"status": "skipped", **words}
    status = "failed" if known.status in (ExitStatus.FAILED, ExitStatus.BAD_INPUT) else "error"
    cause = _cause(session, files, known, step)
    if cause and "No space left on device" in cause.line and cause.category == "infrastructure":
        status = "error"
    return {"status": status, "step": step, "cause": cause, **words}


def _in_words(error: Exception) -> PipelinesError:
    if isinstance(error, PipelinesError):
        return error
    if isinstance(error, TreeIsGone):
        return MachineError("another process keeps changing the build tree", "Let it finish.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MachineError("the disk is full", "Free some; `clean` shows what the toolkit holds.")
    if isinstance(error, OSError):
        return MachineError(str(error))
    return MachineError(f"a bug in the toolkit: {error!r}", "Please report it, with the log.")


def _cause(session: Session, files: RunFiles, error: PipelinesError, step: str | None) -> Cause:
    """What we saw ourselves outranks what the log suggests."""
    if error.category:
        return Cause(category=error.category, line=error.cause)
    step = "configure" if isinstance(error, ImageFailure) else step
    own = Cause(category=_CATEGORY_OF_STEP.get(step or "", "test"), line=error.cause)
    if error.status != ExitStatus.FAILED:
        own = msgspec.structs.replace(own, category="infrastructure")
        if not isinstance(error, ImageFailure) and "see the log" not in error.cause:
            return own
    found = diagnose_file(files.log, session.project.config.triage) if files.log.exists() else None
    return found or own
