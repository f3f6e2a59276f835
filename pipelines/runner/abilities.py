"""Skips a run that asks for more than its engine can do."""

from pipelines.engines.base import Abilities
from pipelines.errors import CannotHonour
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolve import python_of

# These compile or read programs, and run none.
_KINDS_THAT_RUN_NOTHING = ("build", "analyse", "abi")


def require_abilities(spec: RunSpec, abilities: Abilities) -> list[str]:
    """Raise CannotHonour if the engine cannot do this run. Return notes on what it goes without."""
    if spec.cell and not abilities.images:
        _require_no_image(spec, spec.cell)
    if spec.cell and spec.is_emulated and spec.kind not in _KINDS_THAT_RUN_NOTHING:
        _require_that_qemu_can(spec, spec.cell)
    if spec.cell and python_of(spec.cell, spec.job) and (spec.is_emulated or not abilities.images):
        fix = "Run it on a Docker engine of the cell's architecture."
        raise CannotHonour("it needs a Python of its own, which only a native image has", fix)
    if spec.needs_nodes and not abilities.nodes:
        raise CannotHonour("this engine cannot start nodes", "Choose others with --cluster.")
    if abilities.isolation:
        return []
    wanted = {
        "memory": spec.resources.memory,
        "user": spec.user,
        "shm-size": spec.resources.shm_size,
        "capabilities": spec.resources.capabilities,
    }
    unmet = [key for key, value in wanted.items() if value]
    return [f"this engine has no containers, so {key} did not apply" for key in unmet]


def _require_no_image(spec: RunSpec, cell: CellSpec) -> None:
    settings = cell.settings
    base = settings.dockerfile or settings.image
    if base:
        raise CannotHonour(f"the cell is {base}, not this machine")
    if settings.setup or settings.distro_setup or spec.job.setup:
        raise CannotHonour("the cell has setup commands, which need an image")
    if settings.dependencies or spec.job.dependencies:
        raise CannotHonour("the cell has dependencies, which need an image")


def _require_that_qemu_can(spec: RunSpec, cell: CellSpec) -> None:
    instruments = instruments_of(cell.settings, spec.job)
    obstacles = [instrument.fails_under_qemu(cell.settings) for instrument in instruments]
    if spec.resources.gpus:
        obstacles.append("a GPU")
    for obstacle in filter(None, obstacles):
        fix = f"Run it on an engine that is {cell.toolchain.target}, or exclude the cell."
        raise CannotHonour(f"{obstacle} does not work under QEMU", fix)
