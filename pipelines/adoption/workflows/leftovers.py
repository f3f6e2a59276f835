"""Writes the workflow that keeps the old jobs which no cell covers, for the gate to wait for."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipelines.adoption.workflows.reading import Document, Workflow, dump
from pipelines.adoption.workflows.rewriting import needs_of
from pipelines.github.called import secrets_used_in

_HEADER = "# The jobs that matrix.yaml does not cover. Its workflow calls this one.\n"


class Leftover(NamedTuple):
    """An old job that must go on running."""

    workflow: Workflow
    job: str
    combinations: Sequence[Mapping[str, Any]] | None
    """The part of its matrix that is left, or None for all of it."""


def leftover_workflow(leftovers: Sequence[Leftover]) -> str:
    """Copy the jobs into one workflow, each with what it had from the top of its own."""
    leftovers = _with_jobs_that_give_outputs(leftovers)
    new_names: dict[tuple[str, str], str] = {}
    for workflow, job, _ in leftovers:
        stem = re.sub(r"\W", "-", workflow.name.rpartition(".")[0])
        is_taken = job in new_names.values()
        new_names[workflow.name, job] = f"{job}-{stem}" if is_taken else job

    jobs = {}
    for leftover in leftovers:
        of_workflow = {
            old: new for (name, old), new in new_names.items() if name == leftover.workflow.name
        }
        jobs[of_workflow[leftover.job]] = _copy_of(leftover, of_workflow)
    text = dump({"jobs": jobs})
    secrets = {name: {"required": False} for name in secrets_used_in(text)}
    top = {
        "name": "other",
        "on": {"workflow_call": {"secrets": secrets} if secrets else None},
        "permissions": {"contents": "read"},
    }
    return f"{_HEADER}{dump(top)}\n{text}"


def _with_jobs_that_give_outputs(leftovers: Sequence[Leftover]) -> list[Leftover]:
    """Add the jobs from which a leftover takes outputs or artifacts, though cells cover them."""
    kept = {(each.workflow.name, each.job): each for each in leftovers}
    pending = list(leftovers)
    while pending:
        workflow, job, _ = pending.pop()
        text = dump(workflow.jobs[job])
        for need in needs_of(workflow.jobs[job]):
            is_used = f"needs.{need}." in text or "download-artifact" in text
            whole = Leftover(workflow, need, None)
            if is_used and need in workflow.jobs and kept.get((workflow.name, need)) != whole:
                kept[workflow.name, need] = whole
                pending.append(whole)
    return list(kept.values())


def _copy_of(leftover: Leftover, new_names: Mapping[str, str]) -> Document:
    top = leftover.workflow.document
    job = copy.deepcopy(leftover.workflow.jobs[leftover.job])
    if "permissions" in top:
        job.setdefault("permissions", copy.deepcopy(top["permissions"]))
    if "uses" not in job:  # A job that calls a workflow takes neither of these.
        if "defaults" in top:
            job.setdefault("defaults", copy.deepcopy(top["defaults"]))
        if isinstance(top.get("env"), dict):
            job["env"] = {**copy.deepcopy(top["env"]), **(job.get("env") or {})}

    # The workflow that calls it starts on more events than its own may have.
    triggers = leftover.workflow.triggers
    if not {"push", "pull_request"} <= triggers.keys():
        own = re.sub(r"^\s*\$\{\{(.*)\}\}\s*$", r"\1", str(job.get("if", "")), flags=re.DOTALL)
        own = {"True": "true", "False": "false"}.get(own, own.strip())
        on_event = f"github.event_name == '{leftover.workflow.event}'"
        job["if"] = f"{on_event} && ({own})" if own else on_event

    needs = [new_names[need] for need in needs_of(job) if need in new_names]
    job.pop("needs", None)
    if needs:
        job["needs"] = needs
    if leftover.combinations:
        job["strategy"]["matrix"] = {"include": [dict(each) for each in leftover.combinations]}
    _with_needs_renamed(job, new_names)
    return job


def _with_needs_renamed(node: Any, new_names: Mapping[str, str]) -> Any:
    """Follow a job's new name in each expression such as needs.setup.outputs.version."""
    if isinstance(node, str):
        renamed = re.sub(
            r"(?<=\bneeds\.)[\w-]+", lambda name: new_names.get(name[0], name[0]), node
        )
        return node if renamed == node else renamed
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            node[key] = _with_needs_renamed(node[key], new_names)
    return node
