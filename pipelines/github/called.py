"""The project's own workflows, which the CI workflow calls and the gate waits for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from pipelines.config.problems import Problems
from pipelines.project.project import Project
from pipelines.support.text import decode_text, suggest

WORKFLOWS_FOLDER = ".github/workflows"

_LEVELS = ("none", "read", "write")
_READABLE_SCOPES = (
    "actions",
    "artifact-metadata",
    "attestations",
    "checks",
    "contents",
    "deployments",
    "discussions",
    "issues",
    "models",
    "packages",
    "pages",
    "pull-requests",
    "repository-projects",
    "security-events",
    "statuses",
)
# A workflow's use of a secret, such as "${{ secrets.CODECOV_TOKEN }}".
_SECRET = re.compile(r"\$\{\{[^}]*?\bsecrets\.(\w+)")


@dataclass(frozen=True, slots=True)
class CalledWorkflow:
    """A workflow of `github.workflows`, as the job that calls it needs to know it."""

    job: str
    """The id of that job."""
    file: str
    permissions: str | Mapping[str, str]
    """The level of each scope, or else read-all or write-all."""
    secrets: list[str]


def read_workflow(path: Path) -> dict[str, Any]:
    """Read a workflow or an action with each value as text, so that `on` is not taken for true."""
    document = yaml.load(decode_text(path.read_bytes()), yaml.BaseLoader)
    return document if isinstance(document, dict) else {}


def triggers_of(workflow: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Map each event that starts a workflow to its settings, in whichever form `on` has them."""
    events = workflow.get("on") or []
    if isinstance(events, str):
        events = [events]
    if isinstance(events, list):
        return {event: {} for event in events}
    return {event: value if isinstance(value, dict) else {} for event, value in events.items()}


def called_workflows(project: Project) -> list[CalledWorkflow]:
    """Read the workflows of `github.workflows`, and refuse one that could not be called."""
    folder = project.root / WORKFLOWS_FOLDER
    problems = Problems()
    called: dict[str, CalledWorkflow] = {}
    for name in project.config.github.workflows:
        path = folder / name.removeprefix("./").removeprefix(f"{WORKFLOWS_FOLDER}/")
        if path.parent != folder or not path.is_file():
            known = [other.name for other in folder.glob("*.y*ml")]
            problems.add(name, f'there is no "{name}" in {WORKFLOWS_FOLDER}', suggest(name, known))
            continue
        try:
            workflow = read_workflow(path)
        except yaml.YAMLError as error:
            problems.add(name, f"{path.name} is not YAML", str(error))
            continue
        call = triggers_of(workflow).get("workflow_call")
        if call is None:
            problems.add(name, f"{path.name} cannot be called", "Add `workflow_call:` to its `on`.")
            continue
        _check_call(name, call, decode_text(path.read_bytes()), problems)
        job = _job_id(path.name, called)
        secrets = list(call.get("secrets") or ())
        called[job] = CalledWorkflow(job, path.name, _permissions(workflow), secrets)
    problems.raise_any()
    return list(called.values())


def secrets_used_in(text: str) -> list[str]:
    """Name the secrets that a workflow's text uses, other than the token that every job has."""
    return [name for name in dict.fromkeys(_SECRET.findall(text)) if name != "GITHUB_TOKEN"]


def _check_call(name: str, call: Mapping[str, Any], text: str, problems: Problems) -> None:
    for input_name, declaration in (call.get("inputs") or {}).items():
        if isinstance(declaration, dict) and declaration.get("required") == "true":
            problems.add(name, f'{name} requires the input "{input_name}"', "Give that a default.")
    for secret in secrets_used_in(text):
        if secret not in (call.get("secrets") or ()):
            fix = "Declare it under `on.workflow_call.secrets`, and it is passed on."
            problems.add(name, f"{name} would find the secret {secret} empty", fix)


def _job_id(file: str, taken: Mapping[str, object]) -> str:
    job = "call-" + re.sub(r"[^A-Za-z0-9_-]", "-", PurePosixPath(file).stem)
    return f"{job}-{len(taken) + 1}" if job in taken else job


def _permissions(workflow: Mapping[str, Any]) -> str | dict[str, str]:
    """Work out the least that a caller must grant, since a called workflow can only lower it."""
    default = workflow.get("permissions", {"contents": "read"})
    jobs = [job for job in (workflow.get("jobs") or {}).values() if isinstance(job, dict)]
    declared = [job.get("permissions", default) for job in jobs]
    if "permissions" in workflow:
        declared.append(default)

    levels: dict[str, str] = {}
    for scopes in declared:
        if isinstance(scopes, dict):
            for scope, level in scopes.items():
                if level in _LEVELS:
                    levels[scope] = max(level, levels.get(scope, "none"), key=_LEVELS.index)
    if "write-all" in declared:
        return "write-all"
    if "read-all" not in declared:
        return levels
    written = {scope: level for scope, level in levels.items() if level == "write"}
    # GitHub has no short form for "read all, and write these".
    return dict.fromkeys(_READABLE_SCOPES, "read") | written if written else "read-all"
