"""The kinds of job, and the keys that each takes. runner/jobs/ has a module for each."""

from typing import NamedTuple

import msgspec

from pipelines.config.model import INSTRUMENT_KEYS, Variant

BUILD = "build"

_COMMON_KEYS = frozenset(["timeout", "allow-failure", "runs-on", "needs", "paths", "paths-ignore"])
_IMAGE_KEYS = {"packages", "setup", "setup-files", "setup-secrets", "dependencies"}
_TOOL_KEYS = {"nvcc", "cuda-packages", "python", "python-packages"}
_HOOK_KEYS = {"before", "after"}
_CONTAINER_KEYS = {"memory", "user", "shm-size", "capabilities", "network"}
_OUTPUT_KEYS = {"artifacts", "coverage-file"}

# Each of these sets holds the one before it. Every job but the build is a declared job.
_DECLARED_JOB_KEYS = _COMMON_KEYS | {
    "tiers",
    "env",
    "expect",
    "variants",
    "sweep",
    "reduce",
    "secrets",
    "retries",
    "environment",
}
_CELL_JOB_KEYS = (
    _DECLARED_JOB_KEYS
    | _IMAGE_KEYS
    | _TOOL_KEYS
    | _CONTAINER_KEYS
    | {"when", "once", "gpus", "devices"}
)
_COMMAND_JOB_KEYS = _CELL_JOB_KEYS | {
    "run",
    "metrics",
    "compute-sanitizer-options",
    *_HOOK_KEYS,
    *INSTRUMENT_KEYS,
}


class RequiredKey(NamedTuple):
    """A key that a kind of job must have, and the reason that the error gives."""

    key: str
    reason: str


class JobKind(msgspec.Struct, frozen=True):
    """A kind of job. A job chooses its kind by setting the key of that name, as in `nodes: 2`."""

    name: str
    keys: frozenset[str]
    """The other keys that a job of this kind may set."""
    other_key_fix: str
    """What to tell a user who sets a key that this kind does not take."""
    in_cell: bool = True
    """Whether the job runs in a cell, and not on the host."""
    needs_build: bool = True
    """Whether the job needs the build unless its `needs` says otherwise."""
    reads_build: bool = False
    """Whether the job has no meaning without the build."""
    required: tuple[RequiredKey, ...] = ()


_BUILD_KIND = JobKind(
    name=BUILD,
    keys=_COMMON_KEYS | _CONTAINER_KEYS | {"artifacts"},
    other_key_fix=(
        "The build follows each cell's settings: use settings, steps, exclude or an axis."
    ),
    needs_build=False,
)
_COMMAND_KIND = JobKind(
    name="command",
    keys=_COMMAND_JOB_KEYS | _OUTPUT_KEYS | {"diff", "split", "list-tests"},
    other_key_fix="It is for another kind of job.",
)
KINDS = (
    JobKind(
        name="nox",
        keys=_DECLARED_JOB_KEYS | _OUTPUT_KEYS | _HOOK_KEYS | {"diff"},
        other_key_fix="A nox job runs on the host, in no cell.",
        in_cell=False,
        needs_build=False,
    ),
    JobKind(
        name="nodes",
        keys=_COMMAND_JOB_KEYS | {"ranks-per-node", "cluster", "mpi-options", "share-gpus"},
        other_key_fix="A job with nodes keeps no artifacts; print what you need instead.",
        required=(
            RequiredKey("run", "It is the command that each rank runs."),
            RequiredKey(
                "expect",
                "NCCL falls back to sockets silently; name a line that proves the test ran.",
            ),
        ),
    ),
    JobKind(
        name="analyse",
        keys=_CELL_JOB_KEYS - {"expect", "gpus", "devices"},
        other_key_fix="An analyser has its own command.",
        reads_build=True,
    ),
    JobKind(
        name="abi",
        keys=_CELL_JOB_KEYS - {"expect", "gpus", "devices", "secrets"},
        other_key_fix="It has its own commands.",
        needs_build=False,
    ),
    JobKind(
        name="wheel",
        keys=_CELL_JOB_KEYS | _HOOK_KEYS | {"run", "wheel-name"},
        other_key_fix="It builds a wheel, which is its artifact, and tests that.",
        needs_build=False,
    ),
    JobKind(
        name="consumer",
        keys=_CELL_JOB_KEYS | _HOOK_KEYS | {"run", "artifacts"},
        other_key_fix="It sees only the install.",
        reads_build=True,
    ),
)
"""The kinds that a key chooses. If a job sets several such keys, the first here wins."""


def kind_of(job: str, spec: Variant) -> JobKind:
    """Return the kind of the job named `job`. A job that chooses no kind runs a plain command."""
    if job == BUILD:
        return _BUILD_KIND
    for kind in KINDS:
        if getattr(spec, kind.name):
            return kind
    return _COMMAND_KIND


def misplaced_key_fix(key: str, kind: JobKind) -> str:
    """Say what to do about a key that this kind of job does not take."""
    if kind is _COMMAND_KIND:
        for other_kind in KINDS:
            if key in other_kind.keys:
                return f"Set {other_kind.name} too."
    return kind.other_key_fix
