"""Tells the user what became of each job of the project's own workflows."""

from collections.abc import Iterator, Mapping

from pipelines.adoption.workflows.importing import Import, OldJob
from pipelines.adoption.workflows.reading import Workflow
from pipelines.support.text import count, printable

# The events for which the rendered workflow starts too.
_COVERED_EVENTS = {"push", "pull_request", "merge_group", "workflow_dispatch"}


def as_json(old: Import, cell_counts: Mapping[OldJob, int]) -> list[dict[str, object]]:
    return [
        {
            "workflow": job.workflow.name,
            "job": job.name,
            "combinations": len(job.plays),
            "cells": cell_counts.get(job, 0),
            "reason": job.reason,
        }
        for job in old.jobs
    ]


def as_text(old: Import, cell_counts: Mapping[OldJob, int], copied_to: str | None) -> Iterator[str]:
    """Yield a heading for each workflow, and a line for each of its jobs."""
    for name in dict.fromkeys(job.workflow.name for job in old.jobs):
        jobs = [job for job in old.jobs if job.workflow.name == name]
        is_replaced = all(not job.reason or (job.leftover and copied_to) for job in jobs)
        if is_replaced and _has_no_other_purpose(jobs[0].workflow):
            yield f"{name} can be deleted once `workflows` has rendered the new ones:"
        elif not jobs[0].workflow.event:
            yield f"{name} stays, as {jobs[0].reason}."
            continue
        elif is_replaced:
            yield f"{name} stays, as more than a change starts it:"
        else:
            yield f"{name} stays, for the jobs that are not covered:"
        for job in jobs:
            yield printable(f"  {job.name}: {_fate(job, cell_counts.get(job, 0), copied_to)}")
            yield from (printable(f"    {note}") for note in job.notes)


def _fate(job: OldJob, cells: int, copied_to: str | None) -> str:
    parts = []
    if job.check:
        parts.append("a job with `diff`")
    elif cells:
        parts.append(f"{count(len(job.plays), 'combination')} as {count(cells, 'cell')}")
    if job.reason:
        what = f"copied to {copied_to}" if job.leftover and copied_to else "not covered"
        parts.append(f"{what}, as {job.reason}")
    return "; ".join(parts)


def _has_no_other_purpose(workflow: Workflow) -> bool:
    triggers = workflow.triggers
    return triggers.keys() <= _COVERED_EVENTS and "tags" not in triggers.get("push", {})
