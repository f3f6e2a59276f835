"""The output of `matrix --explain`: a cell's tiers, toolchain, settings, commands and runs."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipelines.config.merge import plain, set_values, shown_value
from pipelines.config.model import Settings
from pipelines.config.problems import position_of
from pipelines.images.recipe import base_of
from pipelines.matrix.cells import Cell
from pipelines.matrix.choice import tiers_with
from pipelines.matrix.matrix import Matrix
from pipelines.matrix.plan import describe
from pipelines.report.style import Style
from pipelines.runner.spec.model import RunSpec


class _Assignment(NamedTuple):
    """A value that one layer of matrix.yaml gives to a setting."""

    key: str
    value: Any
    origin: str
    """The layer, with its position in the file if that is known."""


def explanation(
    matrix: Matrix, cell: Cell, commands: dict[str, str], specs: Sequence[RunSpec]
) -> dict[str, Any]:
    """Describe a cell as the JSON that `matrix --explain --json` prints."""
    drop_reasons = {tier: _drop_reason(matrix, tier, cell) for tier in tiers_with(matrix, cell)}
    toolchain = cell.toolchain
    compiler = toolchain.compiler
    base = base_of(cell)
    return {
        "id": cell.id,
        "axes": cell.values,
        "dropped": cell.drop_reason,
        "tiers": drop_reasons,
        "toolchain": {
            "base": base.image if base else cell.settings.dockerfile,
            "cc": compiler.cc if compiler else None,
            "cxx": compiler.cxx if compiler else None,
            "cuda-home": toolchain.cuda_home or None,
        },
        "settings": list(_settings(cell)),
        "commands": commands,
        "runs": plain(specs),
    }


def _drop_reason(matrix: Matrix, tier: str, cell: Cell) -> str | None:
    """Return why a tier drops a cell, or None if the cell runs in that tier."""
    for dropped in matrix.tiers.resolve(tier).dropped:
        if dropped.cell is cell:
            return dropped.reason
    return None


def _settings(cell: Cell) -> Iterator[dict[str, Any]]:
    """Yield each value given to a setting, with its origin and whether a later one replaced it."""
    assignments = list(_assignments(cell))
    last_index = {assignment.key: index for index, assignment in enumerate(assignments)}
    for index, (key, value, origin) in enumerate(assignments):
        # A later layer adds to a list and does not replace it, except for runs-on.
        appends = isinstance(value, tuple) and key != "runs-on"
        yield {
            "key": key,
            "value": plain(value),
            "from": origin,
            "replaced": not appends and last_index[key] != index,
        }


def _assignments(cell: Cell) -> Iterator[_Assignment]:
    """Yield the settings of each of a cell's layers, in the order in which they apply."""
    for layer_name, layer in cell.layers():
        rendered_values = set_values(cell.render(layer))
        # Only the values as they were written know their position in the file.
        written_values = set_values(layer)
        for (key, value), (_, written) in zip(rendered_values, written_values, strict=True):
            top_level_key = key.partition(".")[0]
            if top_level_key not in Settings.__struct_encode_fields__:
                continue
            position = position_of(written[0] if isinstance(written, tuple) else written)
            origin = f"{layer_name} ({position})" if position else layer_name
            yield _Assignment(key, value, origin)


def explanation_text(explained: dict[str, Any], style: Style) -> str:
    """Format the JSON that `explanation` returns for a terminal."""
    lines = [style.bold(explained["id"])]
    lines += [f"  {axis}: {value}" for axis, value in explained["axes"].items()]
    if explained["dropped"]:
        lines += ["", f"Dropped: {explained['dropped']}"]
        return "\n".join(lines)
    sections = {
        "Tiers": [_tier_row(tier, reason) for tier, reason in explained["tiers"].items()],
        "Toolchain": [[name, value] for name, value in explained["toolchain"].items() if value],
        "Settings": [_setting_row(setting, style) for setting in explained["settings"]],
        "Commands": list(_command_rows(explained["commands"])),
        "Runs": list(_run_rows(explained["runs"])),
    }
    for title, rows in sections.items():
        if rows:
            lines += ["", style.bold(title)]
            lines += [f"  {line}" for line in style.table((), rows)]
    return "\n".join(lines)


def _tier_row(tier: str, drop_reason: str | None) -> list[str]:
    if drop_reason:
        return [tier, f"dropped by {drop_reason}"]
    return [tier, "runs"]


def _setting_row(setting: dict[str, Any], style: Style) -> list[str]:
    origin = setting["from"]
    if setting["replaced"]:
        origin = f"{origin}, replaced"
    return [setting["key"], shown_value(setting["key"], setting["value"]), style.dim(origin)]


def _command_rows(commands: dict[str, str]) -> Iterator[list[str]]:
    """Yield a row for each line of each command, with the command's name on the first."""
    for name, command in commands.items():
        for number, line in enumerate(command.splitlines()):
            yield [name if number == 0 else "", line]


def _run_rows(specs: Sequence[dict[str, Any]]) -> Iterator[list[str]]:
    """Yield rows for each run's limits and variables. A job omits the build's variables."""
    build_variables: list[str] = []
    for spec in specs:
        job, _, variant = spec["id"]
        limits = {"timeout": spec["timeout"], "user": spec["user"], **spec["resources"]}
        set_limits = [f"{key} {shown_value(key, value)}" for key, value in limits.items() if value]
        yield [describe((job, None, variant)), ", ".join(set_limits)]
        variables = _variable_lines(spec["environment"])
        for line in variables:
            if line not in build_variables:
                yield ["", line]
        if not build_variables:
            build_variables = variables


def _variable_lines(environment: dict[str, Any]) -> list[str]:
    """Write a run's environment as shell assignments."""
    lines = [f"{name}={shlex.quote(value)}" for name, value in environment["values"].items()]
    for name, entries in environment["prepend"].items():
        lines.append(f"{name}={':'.join(entries)}:${name}")
    return lines
