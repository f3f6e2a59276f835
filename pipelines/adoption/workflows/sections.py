"""The sections of a matrix.yaml that come from the project's own workflows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.adoption.workflows.factoring import Layout, Selector
from pipelines.adoption.workflows.facts import Fact
from pipelines.adoption.yaml_text import entry, item
from pipelines.matrix.kinds import BUILD

FULL_TIER = "full"
PULL_REQUEST_TIER = "pr"

_LIST_SETTINGS = ("configure", "packages", "cuda-packages", "sanitize")
_TAKEN_JOB_NAMES = (BUILD, "install", "config")


@dataclass(frozen=True, kw_only=True)
class Imported:
    """What a first matrix.yaml takes from the project's workflows."""

    layout: Layout | None = None
    """None if no build could be repeated, so that the cells are a guess."""
    checks: Mapping[str, Mapping[str, Any]]
    """The jobs that only check the sources, each with its keys."""
    path_filter: Mapping[str, list[str]]
    branches: Sequence[str]
    called_workflow: str | None
    """The file that has the jobs which are not covered."""
    in_source: bool

    @property
    def has_tiers(self) -> bool:
        return bool(self.layout and len(set(self.layout.cell_of)) > 1)


def as_settings(facts: Sequence[Fact]) -> dict[str, Any]:
    """Gather facts into the keys of a layer of settings."""
    settings: dict[str, Any] = {}
    for key, value in facts:
        outer, _, inner = key.partition(".")
        if inner:
            settings.setdefault(outer, {})[inner] = value
        elif key in _LIST_SETTINGS:
            settings.setdefault(key, []).append(value)
        else:
            settings[key] = value
    return settings


def axes_section(layout: Layout) -> Iterator[str]:
    yield "axes:  # a cell is one value from each"
    for axis, values in layout.axes.items():
        if not any(values.values()):
            yield from entry(axis, list(values), "  ")
            continue
        yield from entry(axis, None, "  ")
        for value, facts in values.items():
            yield from entry(value, as_settings(facts) or None, "    ")


def overrides_section(layout: Layout) -> Iterator[str]:
    if layout.overrides:
        yield "overrides:"
    for selector, facts in layout.overrides:
        yield from item({"when": _selector(selector, layout), **as_settings(facts)}, "  ")


def exclude_section(layout: Layout) -> Iterator[str]:
    if layout.exclude:
        yield "exclude:"
    for selector in layout.exclude:
        yield from item({"when": _selector(selector, layout)}, "  ")


def tiers_section(layout: Layout) -> Iterator[str]:
    yield "tiers:"
    yield f"  {FULL_TIER}:  # the combinations of the old workflows"
    if layout.rows:
        yield "    cells:"
    for row in layout.rows:
        yield from item(_selector(row, layout), "      ")
    yield from entry(PULL_REQUEST_TIER, {"extends": FULL_TIER, "reduce": "pairwise"}, "  ")


def job_entries(imported: Imported) -> Iterator[str]:
    """Yield the lines under `jobs`."""
    jobs: dict[str, Any] = {}
    layout = imported.layout
    for job, selectors in layout.jobs.items() if layout else ():
        assert layout is not None
        keys: dict[str, Any] = {"run": job.run} if job.run else {}
        whens = [_selector(selector, layout) for selector in selectors]
        if len(whens) > 1:  # No one selector has all of its cells.
            keys["variants"] = {str(n): {"when": when} for n, when in enumerate(whens, 1)}
        elif whens[0]:
            keys["when"] = whens[0]
        jobs[_free_name(job.name, jobs)] = keys or None
    for name, check in imported.checks.items():
        jobs[_free_name(name, {*jobs, "unit"})] = check
    for name, job_keys in jobs.items():
        yield from entry(name, job_keys, "  ")


def _free_name(name: str, taken: Mapping[str, object] | set[str]) -> str:
    lower_names = {*_TAKEN_JOB_NAMES, *map(str.lower, taken)}
    candidates = (name, *(f"{name}-{number}" for number in range(2, len(lower_names) + 3)))
    return next(each for each in candidates if each.lower() not in lower_names)


def _selector(selector: Selector, layout: Layout) -> dict[str, str | list[str]]:
    """Write a selector briefly: one value needs no list, and all but one is that one with a "!"."""
    brief: dict[str, str | list[str]] = {}
    for axis, values in selector.items():
        others = [value for value in layout.axes[axis] if value not in values]
        if len(values) == 1:
            brief[axis] = values[0]
        else:
            brief[axis] = f"!{others[0]}" if len(others) == 1 else values
    return brief
