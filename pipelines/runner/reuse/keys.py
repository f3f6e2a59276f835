"""Keys: hashes of everything that can change the outcome of a run.

A key has two parts. The *family* is known before the run: its fixed inputs, and the names and types
of the sources. The rest is the sources that the run turns out to read.
"""

import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

import pipelines
from pipelines.config.merge import plain
from pipelines.project.listing import Listing
from pipelines.runner.reuse.reads import Reads, ReuseRule
from pipelines.runner.spec.model import RunSpec
from pipelines.support import secrets
from pipelines.support.text import comma_separated, digest


class RunOutputs(msgspec.Struct, frozen=True, kw_only=True):
    """Hashes of what a passed run leaves to the runs after it."""

    tree: str = ""
    """For a build: all that is in its tree, other than the sources as they came."""
    artifacts: str = ""
    """The artifacts that the run collected."""


class FixedInputs(msgspec.Struct, frozen=True, kw_only=True):
    """All that goes into a run, other than the sources."""

    toolkit: str
    """The hash of pipelines' own code."""
    image: str | None
    spec: str
    """The run's spec as JSON, only to explain a miss. It is stored, so URLs' logins are hidden."""
    spec_digest: str
    artifacts: list[str]
    """A hash of the artifacts of each run that this one inherits from."""
    tree: str
    """For a job: a hash of what its build left."""

    def change_since(self, old: "FixedInputs") -> str | None:
        """Describe the first input that differs from `old`, or return None if none does."""
        if self.toolkit != old.toolkit:
            return "pipelines changed"
        if self.spec_digest != old.spec_digest:
            return _change_in_spec(json.loads(old.spec), json.loads(self.spec))
        if self.image != old.image:
            return "the image changed"
        if self.artifacts != old.artifacts:
            return "the artifacts that it needs changed"
        if self.tree != old.tree:
            return "what the build made changed"
        return None


class RunKeys:
    """The keys that one run can have. Which one the run gets depends on what it reads."""

    def __init__(
        self,
        spec: RunSpec,
        sources: Listing,
        rule: ReuseRule,
        image: str | None,
        earlier: Mapping[object, RunOutputs],
    ) -> None:
        """`earlier` has the outputs of each run that this one waits for, by id."""
        self.sources = sources
        self.rule = rule
        tree = ""
        if spec.build not in (None, spec.id):  # a job that works in a build's tree
            tree = earlier.get(spec.build, RunOutputs()).tree
        # The image's id says more than its recipe does.
        without_recipe = msgspec.structs.replace(spec, image=None)
        as_json = json.dumps(plain(without_recipe), sort_keys=True)
        self.fixed_inputs = FixedInputs(
            toolkit=toolkit_digest(),
            image=image,
            spec=secrets.mask_logins(as_json),
            spec_digest=hashlib.sha256(as_json.encode()).hexdigest(),
            artifacts=[earlier[run].artifacts for run in spec.inherits if run in earlier],
            tree=tree,
        )

    @property
    def family(self) -> str:
        """A hash of what all the run's possible keys have in common."""
        fixed_inputs = msgspec.json.encode(self.fixed_inputs)
        return hashlib.sha256(fixed_inputs + self.sources.shape.encode()).hexdigest()

    def key(self, reads: Reads) -> str:
        """Return the run's key, given what the run reads."""
        return digest(self.family, self.rule.view(self.sources, reads))

    def change_since(
        self, fixed_inputs: FixedInputs, sources: Listing | None, reads: Reads
    ) -> str | None:
        """Say why an earlier step with these inputs and reads would now have another key."""
        change = self.fixed_inputs.change_since(fixed_inputs)
        if change:
            return change
        if sources is None:
            return "the record of its earlier sources has left the cache"
        return self.rule.first_change(sources, self.sources, reads)


def _change_in_spec(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Describe how two specs differ, by the keys of matrix.yaml where those have changed."""
    changed_keys = []
    for before, now in zip(_written_by_user(old), _written_by_user(new), strict=True):
        for key, value in now.items():
            if before.get(key) != value and key not in changed_keys:
                changed_keys.append(key)
    if changed_keys:
        return f"{comma_separated(changed_keys)} changed in matrix.yaml"
    for part in {**new, **old}:
        if old.get(part) != new.get(part):
            return f"its {part.replace('_', ' ')} changed"
    # The digests differ, so the change is in what the stored JSON hides.
    return "the login in a URL changed"


def _written_by_user(spec: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the parts of a spec that come from matrix.yaml: the job, and the cell's settings."""
    cell = spec["cell"] or {}
    return [spec["job"], cell.get("settings", {})]


@functools.cache
def toolkit_digest() -> str:
    """Hash all of our code: a result is only as good as what gave it."""
    package = os.path.dirname(pipelines.__file__)
    hasher = hashlib.sha256()
    for parent, folders, names in os.walk(package):
        # An installed wheel's shipped_images only make the images, whose ids are in the keys.
        folders[:] = sorted(set(folders) - {"__pycache__", "shipped_images"})
        for name in sorted(names):
            hasher.update(f"\0{parent.removeprefix(package)}/{name}\0".encode())
            hasher.update(Path(parent, name).read_bytes())
    return hasher.hexdigest()
