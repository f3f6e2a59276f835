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
    pushed: str | None = None
    error: PipelinesError | None = None

    @property
    def name(self) -> str:
        return self.stage.name(self.arch)

    @property
    def runs(self) -> list[str]:
        return [describe(spec.id) for spec in self.specs]

    @property
    def summary(self) -> str:
        if self.error:
            return "skipped" if isinstance(self.error, CannotHonour) else "FAILED"
        return f"for {count(len(self.specs), 'run')}" + (", pushed" if self.pushed else "")

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "id": self.id,
            "cells": list(dict.fromkeys(spec.id[1] for spec in self.specs)),
            "pushed": self.pushed,
            "error": self.error and self.error.cause,
        }


def distinct_images(specs: Iterable[RunSpec]) -> list[WantedImage]:
    found: dict[str, WantedImage] = {}
    for spec in specs:
        if spec.cell and spec.image:
            native = "" if spec.cell.toolchain.target else spec.cell.axes.get("arch", "")
            image = WantedImage(spec.image, native, [])
            found.setdefault(image.name, image).specs.append(spec)
    return list(found.values())


def provide_images(images: PlanImages, wanted: list[WantedImage]) -> None:
    for image in wanted:
        image.arch = image.arch or images.builder.arch
        with contextlib.suppress(CannotHonour):
            images.request(image.specs[0])
    for image in wanted:
        try:
            image.id = images.wait_for(image.specs[0])
        except PipelinesError as error:
            image.error = error


def push_images(images: PlanImages, wanted: list[WantedImage]) -> None:
    """Push the stages below too, so that a change rebuilds only what is above it."""
    names: dict[str, str] = {}
    for image in (image for image in wanted if not image.error):
        try:
            for stage in image.stage.chain:
                if stage.digest not in names:
                    names[stage.digest] = images.builder.push(stage)
            image.pushed = names[image.stage.digest]
        except PipelinesError as error:
            image.error = error


def try_images(
    runner: Runner,
    runs: Sequence[Run],
    wanted: list[WantedImage],
    finished: Callable[[Result], None],
) -> None:
    """Run one cell on each image, and give an error to those on which it does not pass."""
    by_id = {run.id: run for run in runs}
    trials: dict[str, set[Run]] = {}
    for image in (image for image in wanted if not image.error):
        cell = min((by_id[spec.id] for spec in image.specs), key=lambda r: bool(r.allowance)).cell
        own = (run for run in runs if run.cell is cell)
        trials[image.name] = with_needs(r for r in own if all(map(_runs_anywhere, with_needs([r]))))
    chosen = set().union(*trials.values())
    verdict = runner.run_to_end(Plan("images", [run for run in runs if run in chosen]), finished)
    red = {each.id for each in verdict.results if each.exit_status}
    for image in wanted:
        if failed := [str(run) for run in trials.get(image.name, ()) if run.id in red]:
            image.error = RunFailure(f"{image.name} is not pushed, as {min(failed)} did not pass")


def _runs_anywhere(run: Run) -> bool:
    spec = run.job.spec
    needs_more = spec.gpus or spec.devices or spec.secrets or spec.cluster or spec.runs_on
    return run.is_build or (run.cell is not None and not needs_more)
