"""A project's own workflows and their jobs, as they are written."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipelines.github.called import WORKFLOWS_FOLDER, triggers_of
from pipelines.github.workflows import GENERATED_MARK
from pipelines.support.text import decode_text

Document = dict[str, Any]
"""A workflow, an action or a part of one, which keeps its comments and the types of its values."""

_NO_FOLDING = 10_000
_ASKS_FOR_A_TAG = re.compile(r"refs/tags/|(?i:ref_type)\b")
_SCOPES_FOR_PUBLISHING = ("contents", "deployments", "packages", "pages")


def load(text: str) -> Any:
    return _yaml().load(text.replace("\r\n", "\n"))


def dump(document: Any) -> str:
    stream = io.StringIO()
    _yaml().dump(document, stream)
    return stream.getvalue()


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = _NO_FOLDING
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


@dataclass(frozen=True)
class Workflow:
    """One file of .github/workflows/."""

    name: str
    text: str
    document: Document
    fault: str | None = None
    """Why the file cannot be read, if it cannot."""

    @property
    def jobs(self) -> dict[str, Document]:
        jobs = self.document.get("jobs")
        if not isinstance(jobs, dict):
            return {}
        return {str(name): job for name, job in jobs.items() if isinstance(job, dict)}

    @property
    def triggers(self) -> dict[str, Document]:
        return triggers_of(self.document)

    @property
    def event(self) -> str | None:
        """The event with which it tests a change, or None if it has another purpose."""
        if "pull_request" in self.triggers:
            types = self.triggers["pull_request"].get("types") or ["synchronize"]
            if "synchronize" in types:  # Others are about labels, titles or merges.
                return "pull_request"
        push = self.triggers.get("push")
        if push is None:
            return None
        is_for_tags_only = "tags" in push and not {"branches", "branches-ignore"} & push.keys()
        return None if is_for_tags_only else "push"

    @property
    def purpose(self) -> str:
        """Say what starts a workflow that tests no change."""
        events = ["a tag" if event == "push" else event for event in self.triggers]
        return f"it runs on {' or '.join(events)}, and not on a change"

    def publishes(self, job: str) -> bool:
        """Say whether a job deploys, acts on tags, or may write the code, site or packages."""
        document = self.jobs.get(job, {})
        permissions = document.get("permissions", self.document.get("permissions"))
        if "environment" in document or permissions == "write-all":
            return True
        if _ASKS_FOR_A_TAG.search(dump(document)):
            return True
        granted = permissions if isinstance(permissions, dict) else {}
        return any(granted.get(scope) == "write" for scope in _SCOPES_FOR_PUBLISHING)


def read_workflows(root: Path) -> Iterator[Workflow]:
    """Yield each workflow of a repository, other than those that pipelines has rendered."""
    for path in sorted((root / WORKFLOWS_FOLDER).glob("*.y*ml")):
        text = decode_text(path.read_bytes())
        if text.startswith(GENERATED_MARK):
            continue
        try:
            document = load(text)
        except YAMLError as error:
            yield Workflow(path.name, text, {}, f"it is not YAML: {str(error).splitlines()[0]}")
        else:
            yield Workflow(path.name, text, document if isinstance(document, dict) else {})
