"""The kinds of job, and the keys that each takes. Each has a class in runner/jobs/, by its name."""

import msgspec

from pipelines.config.model import INSTRUMENT_KEYS, Variant

BUILD = "build"

_ANY = frozenset(["timeout", "allow-failure", "runs-on", "needs", "paths", "paths-ignore"])
_LISTED = _ANY | {"tiers", "env", "expect", "variants", "secrets", "retries"}
_IMAGE = {"packages", "setup", "setup-files", "setup-secrets", "dependencies"}
_CONTAINER = {"memory", "user", "shm-size", "capabilities"}
_IN_CELL = _LISTED | _IMAGE | _CONTAINER | {"when", "once", "gpus", "devices"}
_RUNS = _IN_CELL | {"run", "metrics", *INSTRUMENT_KEYS}
_OUTPUTS = {"artifacts", "coverage-file"}


class JobKind(msgspec.Struct, frozen=True):
    """A kind of job. Setting the key of its name chooses it."""

    name: str
    keys: frozenset[str]
    about: str
    """Said of a key that this kind does not take."""
    in_cell: bool = True
    needs_build: bool = True
    reads_build: bool = False
    """It has no meaning without the build."""
    required: tuple[tuple[str, str], ...] = ()
    """Keys that it must have, each with the reason."""


_BUILD = JobKind(
    BUILD,
    _ANY | _CONTAINER | {"artifacts"},
    "The build follows each cell's settings: use settings, steps, exclude or an axis.",
    needs_build=False,
)
_COMMAND = JobKind("command", _RUNS | _OUTPUTS, "It is for another kind of job.")
KINDS = (
    JobKind(
        "nox",
        _LISTED | _OUTPUTS,
        "A nox job runs on the host, in no cell.",
        in_cell=False,
        needs_build=False,
    ),
    JobKind(
        "nodes",
        _RUNS | {"ranks-per-node", "cluster", "mpi-options", "share-gpus"},
        "A job with nodes keeps no artifacts; print what you need instead.",
        required=(
            ("run", "It is the command that each rank runs."),
            (
                "expect",
                "NCCL falls back to sockets silently; name a line that proves the test ran.",
            ),
        ),
    ),
    JobKind(
        "analyse",
        _IN_CELL - {"expect", "gpus", "devices"},
        "An analyser has its own command.",
        reads_build=True,
    ),
    JobKind(
        "abi",
        _IN_CELL - {"expect", "gpus", "devices", "secrets"},
        "It has its own commands.",
        needs_build=False,
    ),
    JobKind(
        "consumer",
        _IN_CELL | {"run", "artifacts"},
        "It sees only the install.",
        reads_build=True,
    ),
)


def kind_of(job: str, spec: Variant) -> JobKind:
    if job == BUILD:
        return _BUILD
    return next((kind for kind in KINDS if getattr(spec, kind.name)), _COMMAND)


def misplaced_key_fix(key: str, kind: JobKind) -> str:
    """Say what to do about a key that this kind of job does not take."""
    owners = [other.name for other in KINDS if key in other.keys]
    return f"Set {owners[0]} too." if kind is _COMMAND and owners else kind.about
