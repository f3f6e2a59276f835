"""Jobs and their variants, resolved and checked."""

import graphlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipelines.analysers import analyser_names
from pipelines.config.merge import merge, set_values
from pipelines.config.model import INSTRUMENT_KEYS, Config, JobConfig, Metric, Variant
from pipelines.config.problems import Problems
from pipelines.matrix.axes import Axes
from pipelines.matrix.kinds import BUILD, JobKind, kind_of, misplaced_key_fix
from pipelines.matrix.paths import PathFilter, check_filter
from pipelines.matrix.selectors import Selector, compile_selector
from pipelines.support.text import did_you_mean, slug, suggest

LOCAL_CLUSTER = "containers"


@dataclass(frozen=True, slots=True, eq=False)
class JobVariant:
    """One variant of a job; a job without variants is its own only one."""

    job: str
    variant: str | None
    kind: JobKind
    spec: Variant
    needs: tuple[str, ...]
    when: Selector
    path_filter: PathFilter

    @property
    def in_cell(self) -> bool:
        return self.kind.in_cell

    def runs_in_tier(self, tier: str) -> bool:
        return self.spec.tiers is None or tier in self.spec.tiers


def resolve_jobs(config: Config, axes: Axes, problems: Problems) -> dict[str, list[JobVariant]]:
    """Resolve the jobs: `build` first, then in file order, each after what it needs."""
    listed = {BUILD: JobConfig()} | config.jobs
    jobs: dict[str, list[JobVariant]] = {}
    for name, job in listed.items():
        _check_names(name, job, list(jobs), problems)
        variants = list(job.variants.items()) or [("", Variant())]
        jobs[str(name)] = [
            _resolve(name, variant, merge(Variant, [job, own]), config, axes, problems)
            for variant, own in variants
        ]
    for name, job in config.jobs.items():
        for variant in jobs[name]:
            _check_keys(name, job, variant, problems)
            _check_references(variant, list(jobs), config, problems)
    return {name: jobs[name] for name in _job_order(jobs, problems)}


def _resolve(
    job: str, variant: str, spec: Variant, config: Config, axes: Axes, problems: Problems
) -> JobVariant:
    kind = kind_of(job, spec)
    default_needs = (BUILD,) if kind.needs_build else ()
    has_own_filter = spec.paths is not None or spec.paths_ignore is not None
    filters = spec if has_own_filter else config
    path_filter = PathFilter(filters.paths, filters.paths_ignore)
    check_filter(path_filter, problems)
    return JobVariant(
        job=str(job),
        variant=str(variant) or None,
        kind=kind,
        spec=spec,
        needs=default_needs if spec.needs is None else spec.needs,
        when=compile_selector(spec.when, axes, problems),
        path_filter=path_filter,
    )


def _check_names(name: str, job: JobConfig, earlier: list[str], problems: Problems) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,59}", name, re.ASCII):
        fix = "Use up to 60 letters, digits, - and _."
        problems.add(name, f'"{name}" cannot name a job', fix)
    elif name.lower() in ("install", "config", *map(str.lower, earlier)):
        fix = "Its files would replace others in the cell's output folder. Choose another name."
        problems.add(name, f'"{name}" cannot name a job', fix)
    seen: dict[str, str] = {}
    for variant in job.variants:
        if not 0 < len(variant) <= 60:
            problems.add(variant, "a variant's name takes 1 to 60 characters", "Rename it.")
        elif (other := seen.setdefault(slug(variant), variant)) != variant:
            problems.add(variant, f'variant "{variant}" is too much like "{other}"', "Rename it.")


def _check_keys(name: str, job: JobConfig, variant: JobVariant, problems: Problems) -> None:
    spec = variant.spec
    kind = variant.kind
    keys = {key.partition(".")[0] for key, value in set_values(spec) if value is not False}
    keys |= {"variants"} if job.variants else set()
    keys |= {"metrics"} if spec.metrics else set()
    for metric_name, metric in spec.metrics.items():
        _check_metric(metric_name, metric, problems)
    for key in sorted(keys - kind.keys - {kind.name}):
        problems.add(name, f'"{key}" has no meaning in job "{name}"', misplaced_key_fix(key, kind))
    for key, why in kind.required:
        if key not in keys:
            problems.add(name, f'job "{name}" has {kind.name} but no "{key}"', why)
    if kind.reads_build and spec.needs == ():
        problems.add(name, f'job "{name}" has {kind.name}, which needs the build', "Remove needs.")
    if spec.analyse and spec.analyse not in (known := analyser_names()):
        problems.add(
            spec.analyse, f'unknown analyser "{spec.analyse}"', suggest(spec.analyse, known)
        )
    if len(tools := sorted(keys.intersection(INSTRUMENT_KEYS))) > 1:
        problems.add(name, f"{' and '.join(tools)} do not work together", "Give each a job.")
    runs_tests = (name == "unit" or keys.intersection(INSTRUMENT_KEYS)) and spec.needs != ()
    if kind.name == "command" and spec.run is None and not runs_tests:
        meant = "" if name == "unit" else did_you_mean(name, ["unit"])
        problems.add(
            name, f'job "{name}" has nothing to run', f"Give it run or nox. {meant}".strip()
        )
    if spec.run is not None and not spec.run.strip():
        problems.add(spec.run, f'job "{name}" has nothing to run', "Give it a command.")
    for line in spec.expect:
        if not line.strip() or "\n" in line.rstrip("\n"):
            problems.add(line, "each expect is a part of one line", "Write a list, a line an item.")
    for pattern in (*spec.artifacts, *filter(None, [spec.coverage_file])):
        if pattern.startswith("/") or ".." in pattern.split("/"):
            fix = "Name files under the folder in which the job runs."
            problems.add(pattern, f'artifact "{pattern}" is outside the job\'s folder', fix)


def _check_metric(name: str, metric: Metric, problems: Problems) -> None:
    if metric.match and not re.compile(metric.match).groups:
        problems.add(metric.match, "this pattern has no group", r"Put the number in one: (\S+).")
    if metric.match and metric.max_regression and not metric.better:
        problems.add(name, f'"{name}" has max-regression but no "better"', "Add higher or lower.")
    if metric.max_regression == 0:
        problems.add(name, "no measurement can show a max-regression of 0%", "Try 5%.")
    if metric.min is not None and metric.max is not None and metric.min > metric.max:
        problems.add(name, f'the min of "{name}" is above its max', "Swap them.")


def _check_references(job: JobVariant, jobs: list[str], config: Config, problems: Problems) -> None:
    for need in job.needs:
        if need not in jobs:
            problems.add(need, f'unknown job "{need}"', suggest(need, jobs))
    if job.spec.tiers == ():
        problems.add(None, f'job "{job.job}" is in no tier', "Name a tier, or remove the key.")
    for tier in job.spec.tiers or ():
        if tier not in config.tiers:
            problems.add(tier, f'unknown tier "{tier}"', suggest(tier, config.tiers))
    clusters = [LOCAL_CLUSTER, *config.clusters]
    if (cluster := job.spec.cluster) and cluster not in clusters:
        problems.add(cluster, f'unknown cluster "{cluster}"', suggest(cluster, clusters))


def _job_order(jobs: dict[str, list[JobVariant]], problems: Problems) -> list[str]:
    needs = {
        name: [need for variant in variants for need in variant.needs if need in jobs]
        for name, variants in jobs.items()
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        culprit = next(need for need in needs[cycle[0]] if need == cycle[1])
        problems.add(culprit, f"jobs need each other: {' -> '.join(cycle)}", "Remove one need.")
        return list(jobs)
    return in_order_of_need(needs)


def in_order_of_need(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """List names as they are written, except that each comes after those that it needs."""
    ordered: dict[str, None] = {}

    def place(name: str) -> None:
        if name in needs and name not in ordered:
            for need in needs[name]:
                place(need)
            ordered[str(name)] = None

    for name in needs:
        place(name)
    return list(ordered)
