"""The images of a plan, made ahead of its runs and pushed to a registry."""

import contextlib
from dataclasses import dataclass

from pipelines.errors import CannotHonour, PipelinesError
from pipelines.images.recipe import Stage
from pipelines.matrix.plan import Run
from pipelines.runner.session import Session
from pipelines.support.text import count


@dataclass(slots=True)
class MadeImage:
    name: str
    runs: list[Run]
    id: str | None = None
    pushed: str | None = None
    error: PipelinesError | None = None

    @property
    def summary(self) -> str:
        if self.error:
            return "skipped" if isinstance(self.error, CannotHonour) else "FAILED"
        return f"for {count(len(self.runs), 'run')}" + (", pushed" if self.pushed else "")

    def as_json(self) -> dict[str, object]:
        cells = list(dict.fromkeys(run.id[1] for run in self.runs))
        error = self.error and self.error.cause
        return {
            "name": self.name,
            "id": self.id,
            "cells": cells,
            "pushed": self.pushed,
            "error": error,
        }


def distinct_images(session: Session, runs: list[Run]) -> list[tuple[Stage, list[Run]]]:
    found: dict[object, tuple[Stage, list[Run]]] = {}
    for run in runs:
        if run.cell and (stage := session.stage_of(run)):
            found.setdefault(stage.tag(run.cell.value("arch")), (stage, []))[1].append(run)
    return list(found.values())


def provide_images(
    session: Session, stages: list[tuple[Stage, list[Run]]], *, push: bool
) -> list[MadeImage]:
    arch = session.builder.arch
    for _, runs in stages:
        with contextlib.suppress(CannotHonour):
            session.image_of(runs[0])
    made = []
    for stage, runs in stages:
        image = MadeImage(stage.name((runs[0].cell and runs[0].cell.value("arch")) or arch), runs)
        try:
            image.id = session.wait_for_image(runs[0])
            image.pushed = session.builder.push(stage) if push else None
        except PipelinesError as error:
            image.error = error
        made.append(image)
    return made
