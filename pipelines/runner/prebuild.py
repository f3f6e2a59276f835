"""Images made ahead of any run, and pushed to a registry."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pipelines.errors import CannotHonour, PipelinesError, RunFailure
from pipelines.images.stages import Stage
from pipelines.matrix.plan import Plan, Run, describe, with_needs
from pipelines.results.result import Result
from pipelines.runner.plan_images import PlanImages
from pipelines.runner.runner import Runner
from pipelines.runner.spec.model import RunSpec
from pipelines.support.text import count


@dataclass(slots=True)
class WantedImage:
    """An image that some runs share, and what became of it."""

    stage: Stage
    arch: str
    specs: list[RunSpec]
    id: str | None = None
    """The engine's id of the image, once it is made."""
    pushed: str | None = None
    """The image's name in the registry, once it is pushed."""
    error: PipelinesError | None = None

    @property
    def name(self) -> str:
        """The name by which the user knows the image."""
        return self.stage.name(self.arch)

    @property
    def runs(self) -> list[str]:
        """The names of the runs that need the image."""
        return [describe(spec.id) for spec in self.specs]

    @property
    def summary(self) -> str:
        """What became of the image, in a few words: "for 3 runs, pushed"."""
        if isinstance(self.error, CannotHonour):
            return "skipped"
        if self.error:
            return "FAILED"
        summary = f"for {count(len(self.specs), 'run')}"
        if self.pushed:
            summary += ", pushed"
        return summary

    def as_json(self) -> dict[str, object]:
        """Describe the image for --json."""
        run_ids = [spec.id for spec in self.specs]
        cell_ids = [cell_id for _job, cell_id, _variant in run_ids]
        return {
            "name": self.name,
            "id": self.id,
            "cells": list(dict.fromkeys(cell_ids)),
            "pushed": self.pushed,
            "error": self.error.cause if self.error else None,
        }


def distinct_images(specs: Iterable[RunSpec]) -> list[WantedImage]:
    """Group runs by the image that they need."""
    by_name: dict[str, WantedImage] = {}
    for spec in specs:
        if not (spec.cell and spec.image):
            continue
        # "" stands for the engine's own architecture, on which a cross-compiling cell runs too.
        arch = "" if spec.cell.toolchain.target else spec.cell.axes.get("arch", "")
        image = WantedImage(spec.image, arch, [])
        by_name.setdefault(image.name, image).specs.append(spec)
    return list(by_name.values())


def provide_images(images: PlanImages, wanted: list[WantedImage]) -> None:
    """Pull or build the wanted images side by side, and give each its `id` or its `error`."""
    for image in wanted:
        image.arch = image.arch or images.builder.arch
        with contextlib.suppress(CannotHonour):  # `wait_for` raises it again, below
            images.request(image.specs[0])
    for image in wanted:
        try:
            image.id = images.wait_for(image.specs[0])
        except PipelinesError as error:
            image.error = error


def push_images(images: PlanImages, wanted: list[WantedImage]) -> None:
    """Push each image that has no error, and give it its `pushed` name or an `error`.

    The stages below an image are pushed too, so that a change rebuilds only what is above it.
    """
    pushed_names: dict[str, str] = {}
    for image in wanted:
        if image.error:
            continue
        try:
            for stage in image.stage.chain:
                if stage.digest not in pushed_names:
                    pushed_names[stage.digest] = images.builder.push(stage)
            image.pushed = pushed_names[image.stage.digest]
        except PipelinesError as error:
            image.error = error


def try_images(
    runner: Runner,
    runs: Sequence[Run],
    wanted: list[WantedImage],
    finished: Callable[[Result], None],
) -> None:
    """Run one cell on each image, and give an `error` to each image whose cell does not pass."""
    runs_by_id = {run.id: run for run in runs}
    trial_runs: dict[str, set[Run]] = {}
    for image in wanted:
        if not image.error:
            runs_on_image = [runs_by_id[spec.id] for spec in image.specs]
            trial_runs[image.name] = _trial_runs(runs_on_image, runs)

    chosen = set().union(*trial_runs.values())
    plan = Plan("images", [run for run in runs if run in chosen])
    verdict = runner.run_to_end(plan, finished)

    failed_ids = {result.id for result in verdict.results if result.exit_status}
    for image in wanted:
        failed = [str(run) for run in trial_runs.get(image.name, ()) if run.id in failed_ids]
        if failed:
            image.error = RunFailure(f"{image.name} is not pushed, as {min(failed)} did not pass")


def _trial_runs(runs_on_image: Sequence[Run], all_runs: Sequence[Run]) -> set[Run]:
    """Choose the runs that try an image: those of one of its cells that need no special machine.

    A cell that is not allowed to fail is preferred.
    """
    cell = min(runs_on_image, key=lambda run: bool(run.allowance)).cell
    chosen = set()
    for run in all_runs:
        if run.cell is cell:
            run_and_needs = with_needs([run])
            if all(map(_runs_anywhere, run_and_needs)):
                chosen.update(run_and_needs)
    return chosen


def _runs_anywhere(run: Run) -> bool:
    """Say whether a run is in a cell, and needs no special hardware, secret, cluster or runner."""
    spec = run.job.spec
    needs_more = spec.gpus or spec.devices or spec.secrets or spec.cluster or spec.runs_on
    return run.is_build or (run.cell is not None and not needs_more)
