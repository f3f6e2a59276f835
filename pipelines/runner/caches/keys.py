"""Keys: hashes of everything that can change the outcome of a run, and of nothing else."""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

import pipelines
from pipelines.config.merge import plain
from pipelines.matrix.plan import Run
from pipelines.project.snapshot import Snapshot
from pipelines.runner.place import Place
from pipelines.support.text import digest

# These choose where and whether a run happens, or how its result is read.
_NO_BEARING = frozenset(
    ["allow-failure", "runs-on", "paths", "paths-ignore", "when", "tiers", "once", "retries"]
)
_RECIPE_FOLDERS = ("runner", "cluster")


def run_key(
    run: Run, place: Place | None, snapshot: Snapshot, image: str | None, others: Sequence[object]
) -> str:
    """`others` are the keys of what the run needs, and whatever else its kind depends on."""
    spec = place.job(run.job.spec) if place else run.job.spec
    setup = build_setup(place, snapshot, image) if place else None
    return digest(run.id, setup, snapshot.digest, _bearing(spec), others)


def build_setup(place: Place, snapshot: Snapshot, image: str | None) -> str:
    """All that goes into a build, other than what is inside the source files."""
    tools = place.tools
    toolchain = [tools.distro, tools.compiler, tools.compiler_version, tools.cuda_home]
    return digest(
        _own_recipe(),
        image,
        snapshot.shape,
        place.system.name,
        plain([place.cell.values, toolchain, place.variables()]),
        _bearing(place.settings),
    )


def _bearing(spec: msgspec.Struct) -> dict[str, object]:
    return {key: value for key, value in plain(spec).items() if key not in _NO_BEARING}


@functools.cache
def _own_recipe() -> str:
    """The code that builds and judges: a result is only as good as the toolkit that gave it."""
    package = Path(pipelines.__file__).parent
    folders = (found for name in _RECIPE_FOLDERS for found in os.walk(package / name))
    paths = (f"{folder}/{name}" for folder, _, names in folders for name in names)
    recipe = hashlib.sha256(pipelines.__version__.encode())
    for path in sorted(path for path in paths if path.endswith((".py", ".sh"))):
        recipe.update(Path(path).read_bytes())
    return recipe.hexdigest()
