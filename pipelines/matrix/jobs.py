"""Resolves the jobs of a file into their variants, and checks them."""

import dataclasses
import graphlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipelines.analysers import ANALYSERS
from pipelines.config.merge import merge, set_values
from pipelines.config.model import INSTRUMENT_KEYS, Config, JobConfig, Metric, Variant
from pipelines.config.problems import Problems
from pipelines.matrix.axes import Axes, Values
from pipelines.matrix.cells import CONTAINER_ROOT, Cell, CellRules, Toolchain, render_all
from pipelines.matrix.kinds import BUILD, JobKind, kind_of, misplaced_key_fix
from pipelines.matrix.paths import PathFilter, check_filter
from pipelines.matrix.selectors import Selector, compile_selector
from pipelines.matrix.sweeps import check_sweep, combinations
from pipelines.support.text import did_you_mean, slug, suggest

LOCAL_CLUSTER = "containers"

_LONGEST_NAME = 60
_JOB_NAME = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)
# A job's files are named after it, and a cell's output folder has these already.
_RESERVED_JOB_NAMES = ("install", "config")


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """Which share of a split job's tests a variant runs."""

    number: int
    """From 1."""
    of: int
    whole: str | None
    """The name of the variant that is split, if the job has variants."""


@dataclass(frozen=True, slots=True, eq=False)
class JobVariant:
    """One variant of a job. A job that lists no variants has one, whose `variant` is None."""

    job: str
    variant: str | None
    kind: JobKind
    spec: Variant
    """The job's keys, merged with the variant's."""
    needs: tuple[str, ...]
    when: Selector
    path_filter: PathFilter
    part: Part | None = None
    listed_as: str | None = None
    """The name that it has under `variants`, which all the combinations of its sweep share."""
    swept: Values = dataclasses.field(default_factory=dict)
    """Its value for each name of the sweep."""
    excluded_from: tuple[Selector, ...] = ()
    """The cells in which `exclude` drops this combination."""

    def matches(self, cell: Cell) -> bool:
        """Say whether `when` and `exclude` let this variant run in a cell."""
        is_excluded = any(selector.matches(cell.values) for selector in self.excluded_from)
        return self.when.matches(cell.values) and not is_excluded

    def spec_in(
        self, cell: Cell | None, root: str = CONTAINER_ROOT, tools: Toolchain | None = None
    ) -> Variant:
        """Return the keys with each `{{ … }}` filled in, for a cell or for the host."""
        if cell is None:
            return render_all(self.spec, self.swept)
        return cell.render(self.spec, root, tools, self.swept)

    @property
    def in_cell(self) -> bool:
        """Whether the job runs in cells, rather than once on the host."""
        return self.kind.in_cell

    @property
    def has_artifacts(self) -> bool:
        return bool(self.spec.artifacts or self.spec.wheel)

    def runs_in_tier(self, tier: str) -> bool:
        return self.spec.tiers is None or tier in self.spec.tiers


def resolve_jobs(rules: CellRules, problems: Problems) -> dict[str, list[JobVariant]]:
    """Return the variants of each job: `build` first, then in file order, each after its needs."""
    config = rules.config
    axes = rules.axes
    job_configs = {BUILD: JobConfig()} | config.jobs
    jobs: dict[str, list[JobVariant]] = {}
    for name, job in job_configs.items():
        _check_job_name(name, list(jobs), problems)
        _check_variant_names(job, problems)
        variant_configs = job.variants or {"": Variant()}
        variants = []
        for variant_name, variant_config in variant_configs.items():
            spec = merge(Variant, [job, variant_config])
            variants.append(_resolve_variant(name, variant_name, spec, config, axes, problems))
        jobs[str(name)] = variants

    for name, job in config.jobs.items():
        for variant in jobs[name]:
            _check_variant(name, job, variant, problems)
            _check_references(variant, list(jobs), config, problems)
            check_sweep(variant.spec.sweep, axes, problems)

    resolved = {}
    for name in _job_order(jobs, problems):
        swept = []
        for variant in jobs[name]:
            swept += _combinations_of(variant, rules.excluded_variants, problems)
        resolved[name] = _in_parts(swept)
    return resolved


def _combinations_of(
    variant: JobVariant, exclusions: Sequence[Selector], problems: Problems
) -> list[JobVariant]:
    """Replace a variant that has a sweep by the combinations that `when` and `exclude` leave."""
    sweep = variant.spec.sweep
    for name in variant.when.swept.keys() - sweep.keys():
        problems.add(variant.when.at, f'job "{variant.job}" does not sweep "{name}"', "Remove it.")
    if not sweep:
        return [variant]
    exclusions = [selector for selector in exclusions if selector.swept.keys() <= sweep.keys()]
    kept = []
    for name, values in combinations(sweep, variant.variant).items():
        excluded_from = tuple(
            selector for selector in exclusions if selector.allows_variant(values)
        )
        is_excluded_everywhere = any(not selector.allowed for selector in excluded_from)
        if variant.when.allows_variant(values) and not is_excluded_everywhere:
            kept.append(
                dataclasses.replace(
                    variant, variant=name, swept=values, excluded_from=excluded_from
                )
            )
    if not kept and all(sweep.values()):
        cause = f'the sweep of job "{variant.job}" is left with no combination'
        problems.add(next(iter(sweep)), cause, "Narrow exclude, or widen when.")
    return kept


def _in_parts(variants: Sequence[JobVariant]) -> list[JobVariant]:
    """Replace each variant that has `split` by its parts, which are named like "2/4"."""
    parts = []
    for variant in variants:
        total = variant.spec.split or 1
        if total == 1:
            parts.append(variant)
            continue
        for number in range(1, total + 1):
            name = f"{variant.variant or ''} {number}/{total}".lstrip()
            part = Part(number=number, of=total, whole=variant.variant)
            parts.append(dataclasses.replace(variant, variant=name, part=part))
    return parts


def _resolve_variant(
    job: str, variant: str, spec: Variant, config: Config, axes: Axes, problems: Problems
) -> JobVariant:
    """Make a JobVariant, with the default needs and path filter where `spec` sets none."""
    kind = kind_of(job, spec)
    needs = spec.needs
    if needs is None:
        needs = (BUILD,) if kind.needs_build and not spec.diff else ()
    if spec.paths is None and spec.paths_ignore is None:
        path_filter = PathFilter(config.paths, config.paths_ignore)
    else:
        path_filter = PathFilter(spec.paths, spec.paths_ignore)
    check_filter(path_filter, problems)
    return JobVariant(
        job=str(job),
        variant=str(variant) or None,
        kind=kind,
        spec=spec,
        needs=needs,
        when=compile_selector(spec.when, axes, problems),
        path_filter=path_filter,
        listed_as=str(variant) or None,
    )


def _check_job_name(name: str, earlier_names: list[str], problems: Problems) -> None:
    taken_names = [*_RESERVED_JOB_NAMES, *map(str.lower, earlier_names)]
    if len(name) > _LONGEST_NAME or not _JOB_NAME.fullmatch(name):
        fix = f"Use up to {_LONGEST_NAME} letters, digits, - and _."
        problems.add(name, f'"{name}" cannot name a job', fix)
    elif name.lower() in taken_names:
        fix = "Its files would replace others in the cell's output folder. Choose another name."
        problems.add(name, f'"{name}" cannot name a job', fix)


def _check_variant_names(job: JobConfig, problems: Problems) -> None:
    """Report a name of the wrong length, and two names that would give the same file name."""
    name_by_slug: dict[str, str] = {}
    for name in job.variants:
        if not 0 < len(name) <= _LONGEST_NAME:
            message = f"a variant's name takes 1 to {_LONGEST_NAME} characters"
            problems.add(name, message, "Rename it.")
        elif slug(name) in name_by_slug:
            earlier = name_by_slug[slug(name)]
            problems.add(name, f'variant "{name}" is too much like "{earlier}"', "Rename it.")
        else:
            name_by_slug[slug(name)] = name


def _check_variant(name: str, job: JobConfig, variant: JobVariant, problems: Problems) -> None:
    """Check the keys of one variant. `name` is the job's as typed, which knows its position."""
    spec = variant.spec
    keys = _keys_in_use(job, spec)
    for metric_name, metric in spec.metrics.items():
        _check_metric(metric_name, metric, problems)
    _check_keys_suit_kind(name, variant, keys, problems)
    _check_tools(name, spec, keys, problems)
    _check_command(name, variant, keys, problems)
    _check_split(name, spec, problems)
    if spec.reduce and not spec.sweep:
        problems.add(name, f'job "{name}" has reduce but no sweep', "A tier reduces its cells.")
    if (spec.before or spec.after) and spec.consumer and not spec.run:
        problems.add(name, f'job "{name}" has before or after, but no run', "Give it a command.")
    if isinstance(spec.wheel, str) and (
        spec.wheel.startswith("/") or ".." in spec.wheel.split("/")
    ):
        problems.add(spec.wheel, "this folder is outside the sources", "Name one under them.")
    if spec.environment is not None and (not spec.environment.strip() or "{{" in spec.environment):
        problems.add(spec.environment, "this is not an environment's name", "Give a plain name.")
    for line in spec.expect:
        if not line.strip() or "\n" in line.rstrip("\n"):
            problems.add(line, "each expect is a part of one line", "Write a list, a line an item.")
    _check_output_paths(spec, problems)


def _keys_in_use(job: JobConfig, spec: Variant) -> set[str]:
    """Return the top-level keys that a variant sets to anything but false."""
    keys = set()
    for dotted_key, value in set_values(spec):
        if value is not False:
            keys.add(dotted_key.partition(".")[0])
    if job.variants:
        keys.add("variants")
    if spec.metrics:  # `set_values` yields nothing for a metric with no keys.
        keys.add("metrics")
    return keys


def _check_keys_suit_kind(
    name: str, variant: JobVariant, keys: set[str], problems: Problems
) -> None:
    """Report the keys that the job's kind does not take, and the required ones that it lacks."""
    kind = variant.kind
    for key in sorted(keys - kind.keys - {kind.name}):
        problems.add(name, f'"{key}" has no meaning in job "{name}"', misplaced_key_fix(key, kind))
    for key, reason in kind.required:
        if key not in keys:
            problems.add(name, f'job "{name}" has {kind.name} but no "{key}"', reason)
    if kind.reads_build and variant.spec.needs == ():
        problems.add(name, f'job "{name}" has {kind.name}, which needs the build', "Remove needs.")


def _check_tools(name: str, spec: Variant, keys: set[str], problems: Problems) -> None:
    """Report an unknown analyser, and a job with two instruments, such as valgrind and another."""
    if spec.analyse:
        analysers = list(ANALYSERS)
        if spec.analyse not in analysers:
            fix = suggest(spec.analyse, analysers)
            problems.add(spec.analyse, f'unknown analyser "{spec.analyse}"', fix)
    if spec.compute_sanitizer_options and not spec.compute_sanitizer:
        message = f'job "{name}" has compute-sanitizer-options but no "compute-sanitizer"'
        problems.add(name, message, "Name a tool, such as memcheck.")
    instruments = sorted(keys.intersection(INSTRUMENT_KEYS))
    if len(instruments) > 1:
        problems.add(name, f"{' and '.join(instruments)} do not work together", "Give each a job.")


def _check_command(name: str, variant: JobVariant, keys: set[str], problems: Problems) -> None:
    """Report a job with nothing to run."""
    spec = variant.spec
    if spec.run is not None:
        if not spec.run.strip():
            problems.add(spec.run, f'job "{name}" has nothing to run', "Give it a command.")
        return

    # Without `run`, these jobs run the build system's tests, for which they need the build.
    defaults_to_tests = name == "unit" or not keys.isdisjoint(INSTRUMENT_KEYS)
    runs_tests = defaults_to_tests and variant.needs != ()
    if variant.kind.name == "command" and not runs_tests:
        question = "" if name == "unit" else did_you_mean(name, ["unit"])
        fix = f"Give it run or nox. {question}".strip()
        problems.add(name, f'job "{name}" has nothing to run', fix)


def _check_split(name: str, spec: Variant, problems: Problems) -> None:
    if spec.split and spec.metrics:
        problems.add(name, f'job "{name}" has metrics, and cannot be split', "Make it two jobs.")
    if spec.list_tests and not spec.split:
        problems.add(spec.list_tests, "only a job with split lists its tests", "Set split too.")


def _check_output_paths(spec: Variant, problems: Problems) -> None:
    patterns = list(spec.artifacts)
    if spec.coverage_file:
        patterns.append(spec.coverage_file)
    for pattern in patterns:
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


def _check_references(
    variant: JobVariant, job_names: list[str], config: Config, problems: Problems
) -> None:
    """Report the jobs, tiers and clusters that a variant names and the file does not define."""
    for need in variant.needs:
        if need not in job_names:
            problems.add(need, f'unknown job "{need}"', suggest(need, job_names))
    if variant.spec.tiers == ():
        problems.add(None, f'job "{variant.job}" is in no tier', "Name a tier, or remove the key.")
    for tier in variant.spec.tiers or ():
        if tier not in config.tiers:
            problems.add(tier, f'unknown tier "{tier}"', suggest(tier, config.tiers))
    clusters = [LOCAL_CLUSTER, *config.clusters]
    cluster = variant.spec.cluster
    if cluster and cluster not in clusters:
        problems.add(cluster, f'unknown cluster "{cluster}"', suggest(cluster, clusters))


def _job_order(jobs: dict[str, list[JobVariant]], problems: Problems) -> list[str]:
    """Order the jobs by their needs. If these form a cycle, report it and keep the file's order."""
    needs: dict[str, list[str]] = {}
    for name, variants in jobs.items():
        needs[name] = []
        for variant in variants:
            needs[name] += [need for need in variant.needs if need in jobs]
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = list(reversed(error.args[1]))  # Now each job needs the next.
        # Point at the entry of `needs`, which knows its position.
        typed_need = next(need for need in needs[cycle[0]] if need == cycle[1])
        problems.add(typed_need, f"jobs need each other: {' -> '.join(cycle)}", "Remove one need.")
        return list(jobs)
    return in_order_of_need(needs)


def in_order_of_need(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """List the keys of `needs` in their order, except that each comes after those that it needs.

    There must be no cycle. A need that is not itself a key is ignored.
    """
    ordered: dict[str, None] = {}

    def place(name: str) -> None:
        if name in needs and name not in ordered:
            for need in needs[name]:
                place(need)
            ordered[str(name)] = None

    for name in needs:
        place(name)
    return list(ordered)
