"""Turns an old job that only checks the sources, as a formatter does, into a job with `diff`."""

import re
from collections.abc import Sequence
from typing import Any

from pipelines.adoption.workflows import toolchains
from pipelines.adoption.workflows.builds import foreign_action, is_housekeeping
from pipelines.adoption.workflows.facts import NotCovered
from pipelines.adoption.workflows.plays import Call, Play
from pipelines.adoption.workflows.reading import Document, Workflow
from pipelines.matrix.catalogue import Catalogue

# The ways in which a workflow names the commit that a change stands on.
_BASE = re.compile(
    r"""
      (origin/)?\$\{\{\s*github\.(base_ref|event\.pull_request\.base\.(sha|ref))\s*\}\}
    | (origin/)?\$\{?GITHUB_BASE_REF\}?
    | \borigin/(main|master|develop)\b
    """,
    re.VERBOSE,
)
_HEAD = re.compile(r"\$\{\{\s*github\.(sha|event\.pull_request\.head\.sha)\s*\}\}|\$GITHUB_SHA\b")
_FETCHES_OR_BUILDS = re.compile(r"curl|wget|pip3?|pipx|np[mx]|gh|docker|conda|g?make|cmake|ctest")


def check_job(
    workflow: Workflow, job: Document, plays: Sequence[Play], catalogue: Catalogue
) -> dict[str, Any]:
    """Return the keys of a job that runs the same scripts, or raise NotCovered."""
    play = plays[0]
    calls = play.calls
    action = foreign_action(calls)
    if action:
        raise NotCovered(f"it uses {action}")
    if not any(call.program == "@runs" for call in calls):
        raise NotCovered("its `if` does not hold for an ordinary change")
    for call in calls:
        if _FETCHES_OR_BUILDS.fullmatch(call.program) and not call.is_question:
            raise NotCovered(f"it runs {call.program}, but no build of the project was seen")
    if workflow.event != "pull_request":
        raise NotCovered("it builds nothing, and runs on no pull request")
    if len(plays) > 1 or play.container or "outputs" in job or "needs" in job or "uses" in job:
        raise NotCovered("it builds nothing, and is more than a script on a plain runner")

    family = toolchains.distro_of(play, catalogue).family
    packages = [str(fact.value) for fact in toolchains.package_facts(play, family, catalogue)]
    for call in calls:
        name = "git-clang-format" if call.arguments[:1] == ["clang-format"] else call.argv[0]
        is_of_runner = "/" not in name and not call.is_event and not is_housekeeping(call)
        if (is_of_runner or name == "git-clang-format") and not packages.count(name):
            packages.append(f"program({name})")

    if workflow.document.keys() & {"env", "defaults"}:
        raise NotCovered("it builds nothing, and its steps have conditions or variables")
    keys: dict[str, Any] = {"diff": True, "once": True}
    if packages:
        keys["packages"] = list(dict.fromkeys(packages))
    if play.may_fail:
        keys["allow-failure"] = True
    return keys | {"run": _script(job, calls)}


def _script(job: Document, calls: Sequence[Call]) -> str:
    """Join a job's steps, other than those that only install packages or fetch the base."""
    steps = [step for step in job.get("steps") or () if "run" in step]
    calls_of_steps = _by_step(calls)
    has_settings = any(step.keys() - {"name", "id", "run"} for step in steps)
    if has_settings or job.keys() & {"env", "defaults"} or len(steps) != len(calls_of_steps):
        raise NotCovered("it builds nothing, and its steps have conditions or variables")
    scripts = []
    for step, of_step in zip(steps, calls_of_steps, strict=True):
        prepares = [call for call in of_step if _only_prepares(call)]
        if prepares and all(map(is_housekeeping, of_step)) and not _uses_git(of_step):
            continue
        text = _HEAD.sub("HEAD", _BASE.sub("$PIPELINES_BASE", str(step["run"]).strip()))
        if prepares or re.search(r"\$\{?(GITHUB|RUNNER)_|\{\{", text):
            raise NotCovered("it builds nothing, and its script needs GitHub's runner")
        scripts.append(text)
    if not scripts:
        raise NotCovered("it runs nothing of its own")
    # Each step had a shell of its own, so one that exits or changes folder ended only itself.
    return scripts[0] if len(scripts) == 1 else "\n".join(f"(\n{text}\n)" for text in scripts)


def _by_step(calls: Sequence[Call]) -> list[list[Call]]:
    steps: list[list[Call]] = []
    for call in calls:
        if call.program == "@step":
            steps.append([])
        elif steps and not call.is_event:
            steps[-1].append(call)
    return steps


def _only_prepares(call: Call) -> bool:
    is_fetch = call.program == "git" and "fetch" in call.arguments
    return is_fetch or call.program == "sudo" or toolchains.is_installer(call)


def _uses_git(calls: Sequence[Call]) -> bool:
    return any(call.program == "git" and not _only_prepares(call) for call in calls)
