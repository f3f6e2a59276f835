"""The output of `matrix` and `plan`: lists of cells and of runs, as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from pipelines.matrix.choice import Chosen
from pipelines.matrix.diff import TierDiff
from pipelines.matrix.plan import Plan
from pipelines.report.style import Style
from pipelines.support.text import comma_separated, count

_MOST_DROPPED_NAMED = 2


def matrix_json(chosen: Chosen) -> dict[str, Any]:
    """Describe a tier's chosen and dropped cells as JSON."""
    return {
        "tier": chosen.tier,
        "cells": [{"id": cell.id, "axes": cell.values} for cell in chosen.cells],
        "dropped": [
            {"id": dropped.cell.id, "axes": dropped.cell.values, "reason": dropped.reason}
            for dropped in chosen.dropped
        ],
    }


def matrix_text(chosen: Chosen, style: Style) -> str:
    """Write a table of the chosen cells, then the dropped cells by reason, then the totals."""
    axes = list(chosen.cells[0].values) if chosen.cells else []
    rows = [[cell.id, *cell.values.values()] for cell in chosen.cells]
    lines = style.table(["cell", *axes], rows)

    dropped_by_reason: dict[str, list[str]] = {}
    for dropped in chosen.dropped:
        dropped_by_reason.setdefault(dropped.reason, []).append(dropped.cell.id)
    for reason, ids in dropped_by_reason.items():
        lines += ["", f"Dropped {count(len(ids), 'cell')}: {reason}"]
        lines.append(style.dim(f"  {comma_separated(ids, _MOST_DROPPED_NAMED)}"))

    total = f'{count(len(chosen.cells), "cell")} in tier "{chosen.tier}"'
    if chosen.dropped:
        total += f", {len(chosen.dropped):,} dropped"
    return "\n".join([*lines, "", style.bold(total)])


def plan_text(plan: Plan, style: Style) -> str:
    """Write a table of a plan's runs, then why each job runs or does not, then the total."""
    rows = []
    for run in plan.runs:
        job, cell, variant = run.id
        rows.append([job, cell or "", variant or ""])
    lines = []
    if rows:
        lines += style.table(["job", "cell", "variant"], rows)
        lines.append("")
    lines += why_lines(plan)
    lines.append(style.bold(f'{count(len(plan.runs), "run")} in tier "{plan.tier}"'))
    return "\n".join(lines)


def why_lines(plan: Plan) -> list[str]:
    """Under --since, return a line for each job that says why it runs or does not."""
    return [f"{job} {why}" for job, why in plan.why.items()]


def diff_text(diffs: list[TierDiff]) -> str:
    """Describe what an edit of matrix.yaml does to the cells of each tier that it affects."""
    lines: list[str] = []
    for diff in diffs:
        if diff:
            lines += _diff_lines(diff)
    return "\n".join(lines) or "No cell changes."


def _diff_lines(diff: TierDiff) -> Iterator[str]:
    counts = f"{len(diff.added)} added, {len(diff.removed)} removed, {len(diff.changed)} changed"
    yield f'Tier "{diff.tier}": {counts}'
    for cell in diff.added:
        yield f"  + {cell}"
    for cell in diff.removed:
        yield f"  - {cell}"
    # Cells that changed in the same way are listed together, so that each change shows once.
    cells_by_changes: dict[tuple[str, ...], list[str]] = {}
    for cell, cell_changes in diff.changes.items():
        cells_by_changes.setdefault(tuple(cell_changes), []).append(cell)
    for changes, cells in cells_by_changes.items():
        for cell in cells:
            yield f"  ~ {cell}"
        for change in changes:
            yield f"      {change}"
    for pair in diff.uncovered:
        yield f"  no longer covered: {pair}"
