"""The event that started a workflow, and what it asks of the plan."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines.config.model import GitHub
from pipelines.errors import InputError
from pipelines.git import Repository

_DEPENDABOT = "dependabot[bot]"


@dataclass(frozen=True, slots=True)
class Event:
    """The event that started a workflow: its name, such as "push", and GitHub's JSON for it."""

    name: str
    payload: dict[str, Any]

    @classmethod
    def current(cls) -> "Event":
        """Read the event of the workflow in which this process runs."""
        try:
            payload = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            return cls(os.environ["GITHUB_EVENT_NAME"], payload)
        except (KeyError, OSError, ValueError):
            fix = "Outside a workflow, choose with --tier and --since."
            raise InputError("GITHUB_EVENT_NAME and GITHUB_EVENT_PATH name no event", fix) from None

    def get(self, path: str) -> Any:
        """Look up a path such as "pull_request.base.ref" in the payload. None means absent."""
        value: Any = self.payload
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def tier(self, github: GitHub) -> str | None:
        """Name the event's tier, or None for the first. The merge queue tests what a push would."""
        tiers = github.tiers
        tier_by_event = {
            "pull_request": tiers.pull_request,
            "merge_group": tiers.merge_queue or tiers.push,
            "schedule": tiers.schedule,
            "workflow_dispatch": self.get("inputs.tier"),
        }
        return tier_by_event.get(self.name, tiers.push)

    @property
    def target_branch(self) -> str | None:
        """The branch into which a pull request or a merge queue entry would go."""
        ref = self.get("pull_request.base.ref") or self.get("merge_group.base_ref")
        return str(ref).removeprefix("refs/heads/") if ref else None

    def merge_target(self, repository: Repository | None) -> str | None:
        """Find the commit into which a pull request or a merge queue entry would go.

        Path filters compare with that commit. If git does not know the answer, everything runs.

        The event's own commits will not do: a queue entry's is the entry ahead of it, which may be
        broken, and a pull request's can be older than what GitHub has merged it with.
        """
        if not (repository and self.name in ("pull_request", "merge_group")):
            return None
        # GitHub checks out a merge, whose parents are the target and the pull request's head.
        head = self.get("pull_request.head.sha")
        if head and repository.commit("HEAD^2") == head:
            return repository.commit("HEAD^1")
        branch = self.target_branch
        for ref in (f"refs/remotes/origin/{branch}", f"refs/heads/{branch}"):
            tip = repository.commit(ref)
            if tip and not repository.is_ancestor("HEAD", tip):
                return tip
        return str(self.get("pull_request.base.sha") or "the target branch")

    def previous_commit(self, repository: Repository | None) -> str | None:
        """Find the commit that a push, or another run with no pull request, is compared with."""
        if not repository or self.target_branch:
            return None
        default_branch = f"refs/remotes/origin/{self.get('repository.default_branch')}"
        # A branch's first push has no commit before it, and a forced push may have lost that one.
        for ref in (self.get("before"), default_branch):
            if not ref or not repository.commit(ref):
                continue
            merge_base = repository.ask("merge-base", ref, "HEAD")
            if merge_base and merge_base != repository.commit():
                return merge_base
        return repository.commit("HEAD^")

    @property
    def is_from_fork(self) -> bool:
        """Whether the event is a pull request from a fork."""
        if self.name != "pull_request":
            return False
        head_repository = self.get("pull_request.head.repo.full_name")
        base_repository = self.get("pull_request.base.repo.full_name")
        is_deleted_fork = not head_repository
        return is_deleted_fork or head_repository != base_repository

    @property
    def has_secrets(self) -> bool:
        """Whether the run gets secrets, which a fork's or Dependabot's pull request does not."""
        if self.is_from_fork:
            return False
        sender = self.get("sender.login") or self.get("pull_request.user.login")
        is_by_dependabot = _DEPENDABOT in (sender, os.environ.get("GITHUB_ACTOR"))
        return not (is_by_dependabot and self.name == "pull_request")


def append_to(variable: str, text: str) -> None:
    """Append to a file that the runner names in the environment, such as GITHUB_OUTPUT."""
    path = os.environ.get(variable)
    if path:
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)
