"""What was recorded while a workflow was played."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pipelines.adoption.workflows.rewriting import WITH_PREFIX

_SHELLS = ("bash", "sh")
_QUESTIONS = ("--version", "-version", "-v", "-V", "--help", "-dumpversion", "version")


@dataclass(frozen=True, kw_only=True)
class Call:
    """One call of a program, or an event of the play, whose name starts with @."""

    id: str
    caller: str
    """The id of the call of the project's script that made this one, or "" if a step did."""
    folder: str
    argv: Sequence[str]
    env: Mapping[str, str]

    @property
    def program(self) -> str:
        return posixpath.basename(self.argv[0])

    @property
    def arguments(self) -> Sequence[str]:
        return self.argv[1:]

    @property
    def is_event(self) -> bool:
        return self.program.startswith("@")

    @property
    def is_question(self) -> bool:
        """Whether it only asks a tool for its version."""
        return len(self.arguments) == 1 and self.arguments[0] in _QUESTIONS

    @property
    def action(self) -> str:
        """The remote action that an @action stands for, in lower case and without its version."""
        if self.program != "@action":
            return ""
        return self.env.get("PIPELINES_ACTION", "").partition("@")[0].lower()

    def input(self, name: str) -> str:
        """Return one of an action's inputs, or ""."""
        return self.env.get(WITH_PREFIX + name.upper().replace("-", "_"), "")

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))


@dataclass(frozen=True, kw_only=True)
class Play:
    """One combination of one job, as it was played."""

    workflow: str
    job: str
    """If that job calls another workflow, the play is of one of that workflow's jobs."""
    matrix: Mapping[str, Any]
    labels: Mapping[str, str]
    """The values of the matrix as text, with those of any workflow that the job calls."""
    calls: Sequence[Call]
    """The first is the event @job."""

    @property
    def runner(self) -> str:
        return self.calls[0].env.get("PIPELINES_RUNS_ON", "")

    @property
    def container(self) -> str:
        """The job's image and the options of its container, or "" if it has none."""
        text = self.calls[0].env.get("PIPELINES_CONTAINER", "").strip()
        if not text.startswith(('"', "{", "null")):
            return text
        value, _ = json.JSONDecoder().raw_decode(text)
        if isinstance(value, dict):
            return f"{value.get('image') or ''} {value.get('options') or ''}".strip()
        return str(value or "")

    @property
    def may_fail(self) -> bool:
        return self.calls[0].env.get("PIPELINES_MAY_FAIL", "").lower() == "true"

    @property
    def repository(self) -> str:
        return self.calls[0].env.get("GITHUB_REPOSITORY", "")

    @cached_property
    def checkout(self) -> str:
        """The folder of the project's sources."""
        workspace = self.calls[0].env["GITHUB_WORKSPACE"]
        for call in self.calls:
            is_own = call.input("repository") in ("", self.repository)
            if call.action == "actions/checkout" and is_own:
                return posixpath.normpath(posixpath.join(workspace, call.input("path")))
        return workspace

    def in_checkout(self, path: str) -> str | None:
        """Return an absolute path as one from the top of the sources, or None if it is outside."""
        return relative_to(path, self.checkout)


def relative_to(path: str, folder: str) -> str | None:
    """Return a path from a folder, which is "" for the folder itself, or None if it is outside."""
    if f"{path}/".startswith(f"{folder}/"):
        return path[len(folder) + 1 :]
    return None


def read_play(record: bytes) -> Play:
    """Read what record.sh has written for one play."""
    calls = list(_read_calls(record.decode(errors="replace").split("\0")))
    jobs = []
    for text in calls[0].env["PIPELINES_LINEAGE"].split("\f"):
        if text.strip():
            workflow, job, as_json = text.strip().split("\n", 2)
            jobs.append((workflow, job, json.loads(as_json) or {}))
    labels: dict[str, str] = {}
    for *_, matrix in jobs:
        labels |= flattened(matrix)
    workflow, job, matrix = jobs[0]
    return Play(workflow=workflow, job=job, matrix=matrix, labels=labels, calls=calls)


def flattened(matrix: Mapping[str, Any]) -> dict[str, str]:
    """Write a combination's values as text. The keys of a value that is a map join the others."""
    labels: dict[str, str] = {}
    for key, value in matrix.items():
        if isinstance(value, Mapping):
            labels |= flattened(value)
        else:
            labels[str(key)] = str(value).lower() if isinstance(value, bool) else str(value)
    return labels


def _read_calls(fields: list[str]) -> Iterator[Call]:
    at = 0
    while at + 4 < len(fields) and fields[at + 3].isdecimal():
        process, caller, folder, argument_count = fields[at : at + 4]
        argv_end = at + 4 + int(argument_count)
        argv = fields[at + 4 : argv_end]
        if not "".join(fields[argv_end : argv_end + 1]).isdecimal():
            return  # The step was ended at its time limit, in the middle of a record.
        at = argv_end + 1 + int(fields[argv_end])
        entries = [entry.partition("=") for entry in fields[argv_end + 1 : at]]
        if posixpath.basename(argv[0]) in _SHELLS and len(argv) > 1:  # bash run.sh is ./run.sh
            argv = [argv[1] if "/" in argv[1] else f"./{argv[1]}", *argv[2:]]
        env = {name: value for name, _, value in entries}
        yield Call(id=process, caller=caller, folder=folder, argv=argv, env=env)
