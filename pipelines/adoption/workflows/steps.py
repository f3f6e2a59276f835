"""Finds the steps of a play whose verdict rests on more than the programs that they call."""

import re
from collections.abc import Iterator, Sequence

from pipelines.adoption.workflows.plays import Call, Play
from pipelines.adoption.workflows.reading import Document
from pipelines.adoption.workflows.rewriting import step_id

# These fail in a play only because no file was really built. Any other such command is a check.
_MOVES_OR_SHOWS_FILES = re.compile(
    r"(cp|mv|ln|rm|mkdir|chmod|chown|touch|cat|head|tail|ls|find|du|tar|g?zip|echo|export|popd)\b"
    r"|\w+="
)
# "! ./tool --bad" and "if grep -q FAIL log", neither of which fails in a play.
_JUDGES_BY_ITSELF = re.compile(
    r"(?:^|[;&|]|\bthen|\bdo)\s*(!\s+\S+)|\bif\s[^;\n]*\b(grep|diff|cmp)\b", re.MULTILINE
)
_DEPENDS_ON_THE_EVENT = re.compile(r"github\.(event|ref|base_ref|head_ref)")
_LONGEST_COMMAND = 40


def steps_of(calls: Sequence[Call]) -> Iterator[Sequence[Call]]:
    """Cut some calls into those of each step."""
    start = 0
    for end, call in enumerate(calls, 1):
        if call.program == "@ended" or end == len(calls):
            yield calls[start:end]
            start = end


def own_check(step: Sequence[Call]) -> str | None:
    """Quote a command by which a step's own shell judges what was built, if it has one."""
    failed = [call.arguments[0] for call in step if call.program == "@failed" and not call.caller]
    checks = [command for command in failed if not _MOVES_OR_SHOWS_FILES.match(command)]
    for call in step:
        if call.program == "git" and {"--exit-code", "--quiet"} & set(call.arguments):
            checks += ["git diff"] if "diff" in call.arguments else []
        if call.program == "@ended":
            status, script = call.arguments
            checks += ["".join(found) for found in _JUDGES_BY_ITSELF.findall(script)]
            if status != "0" and not any(other.program == "@failed" for other in step):
                checks.append(f"exit {status}")
    return f"`{checks[0].splitlines()[0][:_LONGEST_COMMAND]}`" if checks else None


def may_fail(call: Call) -> bool:
    """Say whether a call is made by a step with continue-on-error."""
    return call.env.get("PIPELINES_STEP_MAY_FAIL", "").lower() == "true"


def has_step_for_other_events(job: Document, plays: Sequence[Play]) -> bool:
    """Say whether a script of a job was in no play, because its `if` asks about the event."""
    played = {call.env.get("PIPELINES_STEP") for play in plays for call in play.calls}
    for step in job.get("steps") or ():
        is_conditional = "run" in step and _DEPENDS_ON_THE_EVENT.search(str(step.get("if", "")))
        if is_conditional and step_id(step) not in played:
            return True
    return False
