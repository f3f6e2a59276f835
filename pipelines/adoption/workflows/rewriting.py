"""Rewrites a workflow or a composite action so that `act` can play it with no network.

Each step keeps its script, its `if` and its `env`, and runs through play-step.sh. What act must not
act on, such as `runs-on`, `container` and a remote action, is moved into a variable. So act still
evaluates it, and the records show its value.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from pipelines.adoption.workflows.reading import Document, Workflow, dump
from pipelines.support.text import digest

LABEL = "played"
"""The one runner on which all jobs are played."""
BIN = "/play/bin"
WITH_PREFIX = "PIPELINES_WITH_"
"""Starts the name of the variable that has an input of a remote action."""

_CALLER_INPUT = "pipelines-caller"
# A value that is one expression and nothing else, and so may be a list or a map.
_ONE_EXPRESSION = re.compile(r"\s*\$\{\{((?:(?!\}\}).)*)\}\}\s*", re.DOTALL)
# A condition that keeps a job out of forks, and that holds in the project's own repository.
_NAMES_THE_REPOSITORY = re.compile(r"github\.repository|\.repo\.full_name")
_STEP_MINUTES = 1


def playable_workflow(workflow: Workflow) -> Document:
    """Rewrite a workflow, which then also starts on its own `event` whatever its filters say."""
    document = workflow.document
    call = dict(workflow.triggers.get("workflow_call", {}))
    call["inputs"] = {**(call.get("inputs") or {}), _CALLER_INPUT: {"type": "string"}}
    call.pop("secrets", None)
    events: Document = {"workflow_call": call} if "workflow_call" in workflow.triggers else {}
    if workflow.event:
        events[workflow.event] = {}

    jobs = {}
    for name, job in workflow.jobs.items():
        if "uses" not in job or calls_local_workflow(job):
            jobs[name] = _playable_job(workflow, name, job)
    for job in jobs.values():
        job["needs"] = [need for need in job["needs"] if need in jobs]
    return {"name": workflow.name, "on": events, "env": document.get("env") or {}, "jobs": jobs}


def playable_action(action: Document) -> Document:
    """Rewrite a composite action."""
    steps = [_playable_step(step, {}) for step in _steps_of(action["runs"])]
    return {**action, "runs": {"using": "composite", "steps": steps}}


def calls_local_workflow(job: Document) -> bool:
    return str(job.get("uses", "")).startswith("./")


def step_id(step: Document) -> str:
    """Name a step, so that the records show whether it was played."""
    return f"step-{digest(dump(step))[:16]}"


def needs_of(job: Document) -> list[str]:
    needs = job.get("needs") or []
    return [str(needs)] if isinstance(needs, str) else list(map(str, needs))


def _playable_job(workflow: Workflow, name: str, job: Document) -> Document:
    playable = _only(job, ["env", "outputs"])
    # A job that only waits for another can be played beside it.
    playable["needs"] = needs_of(job) if "needs." in dump(job) else []
    strategy = job.get("strategy")
    if isinstance(strategy, dict) and "matrix" in strategy:
        playable["strategy"] = {"fail-fast": False, "matrix": strategy["matrix"]}

    # Three lines for each job, from the outermost caller to this one.
    caller = f"${{{{ inputs.{_CALLER_INPUT} }}}}\n" if "workflow_call" in workflow.triggers else ""
    lineage = f"{caller}{workflow.name}\n{name}\n${{{{ toJSON(matrix) }}}}\n\f"
    if "uses" in job:
        inputs = {**(job.get("with") or {}), _CALLER_INPUT: lineage}
        return {**playable, "uses": job["uses"], "with": inputs}

    container = job.get("container")
    about_job = {
        "PIPELINES_LINEAGE": lineage,
        "PIPELINES_RUNS_ON": _as_text(job.get("runs-on")),
        "PIPELINES_CONTAINER": _as_text(container),
        "PIPELINES_MAY_FAIL": str(job.get("continue-on-error", "")),
    }
    first_steps = [_noting("@job", about_job), _noting("@runs", {})]
    condition = job.get("if")
    if condition is not None and not _NAMES_THE_REPOSITORY.search(str(condition)):
        first_steps[-1]["if"] = condition
    defaults = {**_run_defaults(workflow.document), **_run_defaults(job)}
    steps = [_playable_step(step, defaults) for step in _steps_of(job)]
    for step in steps:
        step["timeout-minutes"] = _STEP_MINUTES
    return {**playable, "runs-on": LABEL, "steps": [*first_steps, *steps]}


def _playable_step(step: Document, defaults: Mapping[str, Any]) -> Document:
    playable = {**_only(step, ["id", "if"]), "continue-on-error": True}
    env = step.get("env")
    variables = dict(env) if isinstance(env, dict) else {}
    action = str(step.get("uses", ""))
    if action.startswith("./"):
        return {**playable, **_only(step, ["uses", "with", "env"])}
    if action:
        for name, value in (step.get("with") or {}).items():
            variables[WITH_PREFIX + re.sub(r"\W", "_", str(name)).upper()] = value
        return {**playable, **_noting("@action", {**variables, "PIPELINES_ACTION": action})}

    settings = {**defaults, **step}
    variables["PIPELINES_FOLDER"] = settings.get("working-directory", "")
    variables["PIPELINES_STEP"] = step_id(step)
    variables["PIPELINES_STEP_MAY_FAIL"] = str(step.get("continue-on-error", ""))
    variables["PIPELINES_SHELL"] = settings.get("shell", "bash")
    shell = f"{BIN}/play-step.sh @step {{0}}"
    return {**playable, "run": str(step.get("run", "")), "shell": shell, "env": variables}


def noting_action(name: str) -> Document:
    """Make a composite action that only notes its use, to stand in for one that is a program."""
    return {"using": "composite", "steps": [_noting("@action", {"PIPELINES_ACTION": name})]}


def _noting(event: str, variables: Document) -> Document:
    """Make a step that leaves a record with these variables."""
    return {"run": ":", "shell": f"{BIN}/play-step.sh {event} {{0}}", "env": variables}


def _as_text(value: object) -> str:
    """Write `runs-on` or `container` as text in which act fills in the expressions."""
    if isinstance(value, dict):
        return " ".join(_as_text(value.get(key)) for key in ("image", "options", "group", "labels"))
    if isinstance(value, list):
        return " ".join(map(_as_text, value))
    expression = _ONE_EXPRESSION.fullmatch(str(value))
    if expression:
        return f"${{{{ toJSON({expression[1]}) }}}}"
    return str(value or "")


def _steps_of(owner: Document) -> list[Document]:
    return [step for step in owner.get("steps") or () if isinstance(step, dict)]


def _run_defaults(owner: Document) -> Document:
    return dict((owner.get("defaults") or {}).get("run") or {})


def _only(document: Document, keys: Collection[str]) -> Document:
    return {key: value for key, value in document.items() if key in keys and value is not None}
