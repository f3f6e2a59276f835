"""Keys: hashes of everything that can change the outcome of a run."""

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


class FixedInputs(msgspec.Struct, frozen=True, kw_only=True):
    """All that goes into a run, other than the sources."""

    toolkit: str
    image: str | None
    spec: str
    """As JSON, with the logins of URLs hidden, since this is stored. It only explains a miss."""
    spec_digest: str
    artifacts: list[str]
    tree: str
    """For a job: what its build left."""

    def change_since(self, old: "FixedInputs") -> str | None:
        if self.toolkit != old.toolkit:
            return "the toolkit changed"
        if self.spec_digest != old.spec_digest:
            return _change_in_spec(json.loads(old.spec), json.loads(self.spec))
        if self.image != old.image:
            return "the image changed"
        if self.artifacts != old.artifacts:
            return "the artifacts that it needs changed"
        return "what the build made changed" if self.tree != old.tree else None


class RunKeys:
    """The keys that one run can have. Which it gets depends on what it turns out to read."""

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
        has_build = spec.build not in (None, spec.id)
        # The image's id says more than its recipe does.
        as_json = json.dumps(plain(msgspec.structs.replace(spec, image=None)), sort_keys=True)
        self.fixed_inputs = FixedInputs(
            toolkit=toolkit_digest(),
            image=image,
            spec=secrets.mask_logins(as_json),
            spec_digest=hashlib.sha256(as_json.encode()).hexdigest(),
            artifacts=[earlier[run].artifacts for run in spec.inherits if run in earlier],
            tree=earlier.get(spec.build, RunOutputs()).tree if has_build else "",
        )

    @property
    def family(self) -> str:
        """A hash of what all these keys have in common."""
        fixed_inputs = msgspec.json.encode(self.fixed_inputs)
        return hashlib.sha256(fixed_inputs + self.sources.shape.encode()).hexdigest()

    def key(self, reads: Reads) -> str:
        return digest(self.family, self.rule.view(self.sources, reads))

    def change_since(
        self, fixed_inputs: FixedInputs, sources: Listing | None, reads: Reads
    ) -> str | None:
        """Say why a step that had those inputs, and those reads, would now have another key."""
        if change := self.fixed_inputs.change_since(fixed_inputs):
            return change
        if sources is None:
            return "the record of its earlier sources has left the cache"
        return self.rule.first_change(sources, self.sources, reads)


def _change_in_spec(old: dict[str, Any], new: dict[str, Any]) -> str:
    def typed_by_user(spec: dict[str, Any]) -> list[dict[str, Any]]:
        return [spec["job"], (spec["cell"] or {}).get("settings", {})]

    pairs = zip(typed_by_user(old), typed_by_user(new), strict=True)
    if keys := [key for before, now in pairs for key in now if before.get(key) != now[key]]:
        return f"{comma_separated(dict.fromkeys(keys))} changed in matrix.yaml"
    for part in {**new, **old}:
        if old.get(part) != new.get(part):
            return f"its {part.replace('_', ' ')} changed"
    return "the login in a URL changed"


@functools.cache
def toolkit_digest() -> str:
    """Hash all of our code: a result is only as good as what gave it."""
    package = os.path.dirname(pipelines.__file__)
    found = hashlib.sha256()
    for parent, folders, names in os.walk(package):
        # Those of an installed wheel make the images, whose ids are in the keys.
        folders[:] = sorted(set(folders) - {"__pycache__", "shipped_images"})
        for name in sorted(names):
            found.update(f"\0{parent.removeprefix(package)}/{name}\0".encode())
            found.update(Path(parent, name).read_bytes())
    return found.hexdigest()
