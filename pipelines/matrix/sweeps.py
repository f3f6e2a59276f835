"""A job's `sweep`: its combinations of values, and the names of the variants that they make."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from pipelines.config.problems import Problems
from pipelines.matrix.axes import BUILT_IN, NON_AXIS_VARIABLES, Axes, Values, variable_name
from pipelines.support.text import digest, slug

MOST_COMBINATIONS = 10_000

_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
_LONGEST_VARIANT = 120
_HASH_LENGTH = 8

Sweep = Mapping[str, Sequence[str]]


def check_sweep(sweep: Sweep, axes: Axes, problems: Problems) -> None:
    """Report bad names and values. A sweep past the limit raises ConfigError at once."""
    taken = {*BUILT_IN, *NON_AXIS_VARIABLES, "family", "variant"}
    taken.update(variable_name(axis).lower() for axis in axes.declared)
    for name, values in sweep.items():
        if not _NAME.fullmatch(name):
            problems.add(
                name, f'"{name}" cannot be a name in a sweep', "Use letters, digits and -."
            )
        elif variable_name(name).lower() in taken:
            problems.add(name, f'"{name}" already has a meaning', "Choose another name.")
        taken.add(variable_name(name).lower())
        if not values:
            problems.add(name, f'"{name}" has no values', "List at least one.")
        for position, value in enumerate(values):
            if value in values[:position]:
                problems.add(value, f'"{value}" is listed twice', "Remove one.")
            if "{{" in value:
                problems.add(value, "a sweep's values are plain text", "Move this into the job.")
    total = math.prod(map(len, sweep.values()))
    if total > MOST_COMBINATIONS:
        cause = f"this sweep has {total:,} combinations, past the limit of {MOST_COMBINATIONS:,}"
        raise problems.fatal(
            next(iter(sweep)), cause, "Give each of several variants a part of it."
        )


def combinations(sweep: Sweep, prefix: str | None) -> dict[str, Values]:
    """Name each combination, as in `proto-ll_rails-1`. The last name changes fastest.

    A name that would be too long, or would give another's file name, ends in a hash.
    """
    named = []
    for chosen in itertools.product(*sweep.values()):
        values = {str(name): str(value) for name, value in zip(sweep, chosen, strict=True)}
        parts = [prefix] if prefix else []
        parts += [slug(f"{name}-{value}") for name, value in values.items()]
        named.append(("_".join(parts), values))

    uses = Counter(name.replace(".", "_") for name, _ in named)
    by_name: dict[str, Values] = {}
    for name, values in named:
        if len(name) > _LONGEST_VARIANT or uses[name.replace(".", "_")] > 1:
            name = f"{name[:_LONGEST_VARIANT]}-{digest(values)[:_HASH_LENGTH]}"
        by_name[name] = values
    return by_name
