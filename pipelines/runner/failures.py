"""Turns the error that ended a run into the status, the reason and the cause of its result."""

import errno

from msgspec.structs import replace

from pipelines.config.model import TriageConfig
from pipelines.errors import (
    CannotHonour,
    ExitStatus,
    ImageFailure,
    MachineError,
    PipelinesError,
    Stopped,
)
from pipelines.results.result import Cause, Result
from pipelines.results.storage import RunFiles
from pipelines.runner.checks.evidence import FoundFault
from pipelines.support.secrets import mask
from pipelines.support.stop import TimedOut

_CATEGORY_OF_STEP = {
    "bootstrap": "configure",
    "configure": "configure",
    "compile": "compile",
    "install": "compile",
    "launch": "launch",
}
_OUR_OWN_LINES = "^# "


def ended_by(
    error: Exception, result: Result, step: str | None, files: RunFiles, triage: TriageConfig
) -> Result:
    """Return `result` as an error has ended it: skipped, failed, or with the machine's error."""
    known = _in_words(error)
    result = replace(result, reason=mask(known.cause), fix=mask(known.fix) or None)
    if isinstance(known, Stopped | CannotHonour):
        return replace(result, status="skipped")
    cause = _cause(known, step, files, triage)
    if isinstance(known, TimedOut) and cause.line != known.cause:
        result = replace(result, fix=None)  # The log shows an error, so more time would not help.
    is_projects_fault = known.status in (ExitStatus.FAILED, ExitStatus.BAD_INPUT)
    is_disk_full = cause.category == "infrastructure" and "No space left on device" in cause.line
    status = "failed" if is_projects_fault and not is_disk_full else "error"
    return replace(result, status=status, step=step, cause=cause)


def _in_words(error: Exception) -> PipelinesError:
    """Give any exception a cause and a fix that a user can read."""
    if isinstance(error, PipelinesError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MachineError("the disk is full", "Free some; `clean` shows what pipelines holds.")
    if isinstance(error, OSError):
        return MachineError(str(error))
    return MachineError(f"a bug in pipelines: {error!r}", "Please report it, with the log.")


def _cause(error: PipelinesError, step: str | None, files: RunFiles, triage: TriageConfig) -> Cause:
    """Name the cause of a failure. What we saw ourselves outranks what the log suggests."""
    from pipelines.triage.scan import diagnose_file  # a cached run never needs it

    if isinstance(error, FoundFault):
        return _cause_of_finding(error)
    has_log = files.log.exists()
    if isinstance(error, TimedOut) and has_log:
        without_our_notes = replace(triage, noise=(*triage.noise, _OUR_OWN_LINES))
        before_the_hang = diagnose_file(files.log, without_our_notes)
        if before_the_hang:
            return replace(before_the_hang, category="timeout")
    if error.category:
        return Cause(category=error.category, line=mask(error.cause))

    is_projects_fault = error.status == ExitStatus.FAILED
    if has_log and (is_projects_fault or error.in_log):
        from_log = diagnose_file(files.log, triage)
        if from_log:
            return from_log
    if not is_projects_fault:
        category = "infrastructure"
    elif isinstance(error, ImageFailure):
        category = "configure"
    else:
        category = _CATEGORY_OF_STEP.get(step or "", "test")
    return Cause(category=category, line=mask(error.cause))


def _cause_of_finding(error: FoundFault) -> Cause:
    finding = error.first
    line = mask(str(finding))
    context = [line]
    if finding.source:
        context.append(f"{finding.line:5} | {mask(finding.source)}")
    return Cause(category="test", line=line, context=tuple(context))
