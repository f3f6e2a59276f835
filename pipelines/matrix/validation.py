"""Finds the mistakes that only show once the whole file is read, and what is worth a warning."""

import difflib
import graphlib
import re
from collections.abc import Iterator, Sequence

from pipelines.config import expressions
from pipelines.config.merge import map_strings, merge, plain
from pipelines.config.model import Common, Config, Settings, Variant
from pipelines.config.problems import Problem, Problems, position_of
from pipelines.config.scalars import EXPRESSION
from pipelines.matrix.axes import (
    BUILT_IN,
    DEFAULTS,
    NON_AXIS_VARIABLES,
    Axes,
    AxisValue,
    cuda_home_advice,
    variable_name,
)
from pipelines.matrix.cells import Cell, CellRules
from pipelines.matrix.jobs import JobVariant
from pipelines.matrix.paths import check_patterns
from pipelines.matrix.provisions import KINDS, Provision
from pipelines.matrix.tiers import Tiers
from pipelines.support.shell import uses_arguments
from pipelines.support.text import suggest

# The environment variables that every cell is given, each with the fix for setting it in `env`.
_RESERVED_ENV_FIXES = {
    "CC": "Set cc.",
    "CXX": "Set cxx.",
    "CUDA_HOME": "Set cuda-home.",
    **dict.fromkeys(["SOURCE_DIR", "BUILD_DIR", "INSTALL_DIR"], "Choose another name."),
}
# These fields decide the toolchain, so their `{{ … }}` cannot use most of what follows from it.
# Each has the variables that it may use besides the axes.
_TOOLCHAIN_FIELD_VARIABLES = {
    "cc": ["compiler_version"],
    "cxx": ["compiler_version"],
    "cuda_home": [],
}
_CLUSTER_KEYS = {
    "containers": set(),
    "ssh": {"hostfile", "queue_timeout", "ssh_options", "directory", "container"},
    "slurm": {
        "partition",
        "queue_timeout",
        "slurm_options",
        "directory",
        "container",
        "login",
        "launcher",
        "ssh_options",
    },
}
_IMAGE_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)
_DEPENDENCY_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)
# Anything of the form "kind(name)", such as "pkgconfig(jansson)" or "pkg-config(glib >= 2)".
_LOOKS_LIKE_PROVISION = re.compile(r"(?P<kind>[\w-]+)\((?P<name>.*)\)")
# How alike, from 0 to 1, an unknown kind of provision and a known one are if one is a typo.
_TYPO_SIMILARITY = 0.8
# The mark of a conda package or of a wheel's extra: "conda-forge::…" or "cuda-toolkit[…]".
_CONDA_PACKAGE_OR_EXTRA = re.compile(r"::|\[")


def settings_layers(config: Config) -> list[Settings]:
    """List the non-empty layers of cells' settings: top level, axis values and overrides."""
    layers = [config.settings]
    for values in config.axes.values():
        layers.extend(values.values())
    layers.extend(config.overrides)
    return [layer for layer in layers if layer != Settings()]


def common_layers(config: Config) -> list[Common]:
    """List every layer that can set a key of `Common`: cells' settings, jobs and variants."""
    layers: list[Common] = [*settings_layers(config), *config.jobs.values()]
    for job in config.jobs.values():
        layers.extend(job.variants.values())
    return layers


def setup_files(config: Config) -> list[str]:
    """List the `setup-files` patterns of every cell and job."""
    patterns: list[str] = []
    for layer in common_layers(config):
        patterns.extend(layer.setup_files)
    return patterns


def setup_secrets(config: Config) -> list[str]:
    """List the `setup-secrets` of every cell and job, each name once."""
    names: list[str] = []
    for layer in common_layers(config):
        names.extend(layer.setup_secrets)
    return list(dict.fromkeys(names))


def all_secrets(config: Config) -> list[str]:
    """List the variables that any job or any setup command is given as a secret."""
    names = list(config.secrets)
    for job in config.jobs.values():
        for layer in (job, *job.variants.values()):
            names += layer.secrets
    return list(dict.fromkeys([*names, *setup_secrets(config)]))


def check_config(config: Config, axes: Axes, jobs: list[JobVariant], problems: Problems) -> None:
    """Report the mistakes that can be found without making any cell."""
    axis_variables = [*DEFAULTS, *map(variable_name, axes.declared), "cell"]
    layers = settings_layers(config)
    for layer in layers:
        _check_common(layer, axis_variables, problems)
        _check_image(layer, problems)
        _check_cuda_packages(layer, axes, problems)
        _check_cuda_architectures(layer, axes, problems)
    for job in _as_listed(jobs):
        swept = list(map(variable_name, job.swept))
        _check_common(job.spec, axis_variables if job.in_cell else None, problems, swept)
        _check_cuda_packages(job.spec, axes, problems)
    _check_dependencies(config, problems)
    _check_tier_references(config, problems)
    _check_build_args(layers, problems)
    _check_clusters(config, problems)
    _check_coverage_is_measured(config, layers, jobs, problems)
    check_patterns(config.github.branches, problems)
    if config.release:
        check_patterns(config.release.branches, problems)
        ships_wheel = any(job.spec.wheel and job.job in config.release.jobs for job in jobs)
        if config.release.pypi and not ships_wheel:
            fix = "Name a wheel job in release.jobs."
            problems.add(None, "release.pypi has no wheel to upload", fix)
        if not config.release.tag:
            problems.add(None, "release.tag is empty", "Remove the key for the usual form.")


def _as_listed(jobs: list[JobVariant]) -> list[JobVariant]:
    """Keep one variant for each that the file lists, since its combinations have the same keys."""
    return list({(job.job, job.listed_as): job for job in jobs}.values())


def _check_common(
    layer: Common, axis_variables: list[str] | None, problems: Problems, swept: Sequence[str] = ()
) -> None:
    """Check the expressions, `env` and `packages` of a job or of a layer of settings.

    `axis_variables` is None for a job that runs on the host, where `{{ … }}` has only `swept`.
    """

    def check_expressions(text: str, field: str) -> str:
        if "{{" in text:
            variables = list(swept)
            if axis_variables:
                others = _TOOLCHAIN_FIELD_VARIABLES.get(field, NON_AXIS_VARIABLES)
                variables += [*axis_variables, *others]
            expressions.check(text, variables, problems)
        return text

    map_strings(layer, check_expressions)
    if axis_variables:
        for name in layer.env:
            if name in _RESERVED_ENV_FIXES:
                problems.add(name, f"pipelines sets {name}", _RESERVED_ENV_FIXES[name])
    for package in layer.packages:
        fix = _package_fix(package)
        if fix:
            problems.add(package, f'"{package}" is not a package', fix)


def _package_fix(package: str) -> str | None:
    """Return the fix for a malformed entry of `packages`, or None if the entry is well formed."""
    if package.startswith("-") or package.endswith(",") or not package.strip():
        return "Write a list: [one, two]."
    match = _LOOKS_LIKE_PROVISION.fullmatch(package)
    if not match:
        return None
    kind = match["kind"]
    if kind in KINDS:
        name = EXPRESSION.sub("x", match["name"])
        if Provision.parse(f"{kind}({name})") is None:
            return "Give one name, no version."
    elif difflib.get_close_matches(kind.lower(), KINDS, cutoff=_TYPO_SIMILARITY):
        # Only a likely typo is refused: dnf has more kinds, as in python3dist(six).
        return suggest(kind, KINDS)
    return None


def _check_image(layer: Settings, problems: Problems) -> None:
    if not layer.image:
        return
    if layer.dockerfile:
        problems.add(layer.image, "image and dockerfile are both set", "Keep one.")
    if not _IMAGE_NAME.fullmatch(EXPRESSION.sub("x", layer.image)):
        fix = "An image is named like debian:13 or registry.example/team/base:1."
        problems.add(layer.image, f'"{layer.image}" cannot name an image', fix)


def _check_cuda_packages(layer: Common, axes: Axes, problems: Problems) -> None:
    known_packages = axes.catalogue.cuda_packages
    for package in layer.cuda_packages:
        name = package.partition("==")[0]
        is_pinned = name != package
        if name not in known_packages:
            fix = f"{suggest(name, known_packages)}\n{cuda_home_advice('12.6')}"
            problems.add(package, f'the catalogue has no CUDA package "{name}"', fix)
        elif is_pinned and _CONDA_PACKAGE_OR_EXTRA.search(str(known_packages[name])):
            problems.add(package, f"{name} cannot be pinned", "It follows the cell's CUDA.")


def _check_cuda_architectures(layer: Settings, axes: Axes, problems: Problems) -> None:
    known_gpus = axes.catalogue.cuda_architectures
    for gpu in layer.cuda_architectures:
        if gpu not in known_gpus:
            problems.add(None, f'unknown CUDA architecture "{gpu}"', suggest(gpu, known_gpus))


def _check_dependencies(config: Config, problems: Problems) -> None:
    """Check `dependencies` with all layers merged, as one may give the URL and another the ref."""
    dependencies = merge(Common, common_layers(config)).dependencies
    for name, dependency in dependencies.items():
        if not _DEPENDENCY_NAME.fullmatch(name):
            problems.add(name, f'"{name}" cannot name a dependency', "Use letters, digits and -.")
        if not dependency.git:
            problems.add(name, f'the dependency "{name}" has no "git"', "It needs git and ref.")
        if not dependency.ref:
            problems.add(name, f'the dependency "{name}" has no "ref"', "It needs git and ref.")
        for need in dependency.needs:
            if need not in dependencies:
                problems.add(need, f'unknown dependency "{need}"', suggest(need, dependencies))

    needs = {name: dependency.needs for name, dependency in dependencies.items()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = f"dependencies need each other: {' -> '.join(cycle)}"
        problems.add(cycle[0], message, "Remove a need.")


def _check_tier_references(config: Config, problems: Problems) -> None:
    events = config.github.tiers
    named_tiers = [events.pull_request, events.merge_queue, events.push, events.schedule]
    if config.release:
        named_tiers.append(config.release.tier)
    for tier in named_tiers:
        if tier and tier not in config.tiers:
            problems.add(tier, f'unknown tier "{tier}"', suggest(tier, config.tiers))


def _check_build_args(layers: list[Settings], problems: Problems) -> None:
    if any(layer.dockerfile for layer in layers):
        return
    for layer in layers:
        for name in layer.build_args:
            problems.add(name, "build-args are for a dockerfile, and none is set", "Use env.")


def _check_clusters(config: Config, problems: Problems) -> None:
    """Report the keys that belong to another type of cluster, and a missing hostfile."""
    type_specific_keys = set().union(*_CLUSTER_KEYS.values())
    for name, cluster in config.clusters.items():
        for key in sorted(type_specific_keys - _CLUSTER_KEYS[cluster.type]):
            if getattr(cluster, key):
                typed_key = key.replace("_", "-")
                message = f'"{typed_key}" has no meaning in a {cluster.type} cluster'
                problems.add(name, message, "Remove it, or change the type.")
        if cluster.type == "ssh" and not cluster.hostfile:
            problems.add(name, f'cluster "{name}" has no hostfile', "Add hostfile: PATH.")


def _check_coverage_is_measured(
    config: Config, layers: list[Settings], jobs: list[JobVariant], problems: Problems
) -> None:
    measured_by_cell = any(layer.coverage for layer in layers)
    measured_by_job = any(job.spec.coverage_file for job in jobs)
    if config.report.limits_coverage and not (measured_by_cell or measured_by_job):
        fix = "Set coverage: true, or a job's coverage-file."
        problems.add(None, "report has thresholds, but nothing measures coverage", fix)


def check_cells(rules: CellRules, tiers: Tiers, jobs: list[JobVariant], problems: Problems) -> None:
    """Report settings that are each fine, but wrong together in some cell."""
    _check_compiler_versions(rules, tiers, problems)
    jobs = _as_listed(jobs)
    _check_cuda_of_jobs(tiers, jobs, problems)
    # Merging every cell's settings is slow, and the checks below are about these keys only.
    layers = settings_layers(rules.config)
    if not any(layer.steps.configure or layer.cxx or layer.sanitize for layer in layers):
        return
    for cell in set(tiers.all_members()):
        settings = cell.raw_settings
        _check_configure_step(settings, problems)
        if settings.cxx and not settings.cc:
            problems.add(settings.cxx, "cxx is set but cc is not", "Set both.")
        if not cell.exclusion:
            _check_sanitizers(cell, jobs, problems)


def _check_compiler_versions(rules: CellRules, tiers: Tiers, problems: Problems) -> None:
    """Refuse a compiler that no distro has: dropping its cells would leave CI green."""
    known = rules.axes.catalogue.compiler_names()
    for name, value in rules.axes.declared.get("compiler", {}).items():
        if name in known:
            continue
        cells = [cell for cell in tiers.all_members() if cell.values["compiler"] == name]
        if cells and not any(cell.toolchain.compiler for cell in cells):
            problems.add(value.typed, f'unknown compiler "{name}"', f"{cells[0].obstacle}.")


def _check_cuda_of_jobs(tiers: Tiers, jobs: list[JobVariant], problems: Problems) -> None:
    """Refuse a job that asks for parts of CUDA in a cell that cannot have them."""
    for job in jobs:
        if not (job.spec.nvcc or job.spec.cuda_packages):
            continue
        for cell in tiers.all_members():
            if cell.drop_reason or not job.when.matches(cell.values):
                continue
            obstacle = cell.with_cuda_of(job.spec).obstacle
            if obstacle or not cell.toolchain.cuda:
                cause = f'job "{job.job}" cannot run in {cell.id}: {obstacle or "it has no CUDA"}'
                problems.add(job.when.at, cause, "Keep the job out of such cells with when.")
                break


def _check_configure_step(settings: Settings, problems: Problems) -> None:
    """Report a custom configure step that ignores the cell's `configure` arguments."""
    step = settings.steps.configure
    if not step or not settings.configure or settings.checks.options is False:
        return
    if not uses_arguments(step):
        fix = 'Pass them on with "$@".'
        problems.add(step, "this step never sees the cell's configure arguments", fix)


def _check_sanitizers(cell: Cell, jobs: list[JobVariant], problems: Problems) -> None:
    """Report tools that cannot share a program, because each takes over its allocator.

    The thread sanitizer conflicts with address and leak. valgrind and compute-sanitizer conflict
    with all but undefined.
    """
    sanitizers = cell.raw_settings.sanitize
    conflicting = [name for name in sanitizers if name in ("address", "leak")]
    if "thread" in sanitizers and conflicting:
        message = f"the {conflicting[0]} and thread sanitizers do not work together"
        problems.add(conflicting[0], message, "Give each a value of an axis.")
    for job in jobs:
        is_supervised = job.spec.valgrind or job.spec.compute_sanitizer
        if not (is_supervised and job.when.matches(cell.values)):
            continue
        tool = "valgrind" if job.spec.valgrind else "compute-sanitizer"
        for name in sanitizers:
            if name != "undefined":
                message = f'{tool}, in job "{job.job}", cannot run what has the {name} sanitizer'
                problems.add(name, message, "Keep the job out of those cells with when.")


def warnings(rules: CellRules, tiers: Tiers, jobs: list[JobVariant]) -> Iterator[Problem]:
    """Yield a warning for each row, value, axis and job that is valid but has no effect."""
    yield from tiers.warnings
    cells = {cell for cell in tiers.all_members() if not cell.drop_reason}
    used_values: set[tuple[str, str]] = set()
    for cell in cells:
        used_values.update(cell.values.items())

    for axis, values in rules.axes.declared.items():
        for value in values.values():
            if (axis, value.name) not in used_values:
                yield _unused_value_warning(axis, value, tiers)
        if axis not in BUILT_IN and len(values) > 1 and _changes_nothing(axis, rules, jobs):
            expression = "{{ " + variable_name(axis) + " }}"
            yield Problem(
                f'the values of axis "{axis}" change nothing: their cells build the same thing',
                position_of(rules.axes.typed_names[axis]),
                f"Give them settings, or use {expression} in one.",
            )
    for job in _as_listed(jobs):
        if job.in_cell and not any(job.when.matches(cell.values) for cell in cells):
            yield Problem(f'job "{job.job}" matches no cell of any tier', job.when.at)
        yield from _unused_sweep_warnings(job)


def _unused_sweep_warnings(job: JobVariant) -> Iterator[Problem]:
    used: set[str] = set()

    def note_names(text: str, field: str) -> str:
        used.update(expressions.names_used(text))
        return text

    map_strings(job.spec, note_names)
    for name, values in job.spec.sweep.items():
        if len(values) > 1 and variable_name(name) not in used:
            yield Problem(
                f'the values of "{name}" change nothing: their variants run the same thing',
                position_of(name),
                "Use {{ " + variable_name(name) + " }} in the job.",
            )


def _unused_value_warning(axis: str, value: AxisValue, tiers: Tiers) -> Problem:
    """Explain why no cell runs with a value: its cells are all dropped, or no row gives one."""
    at = position_of(value.typed)
    unused = f"no tier uses {axis} {value.name}"
    for cell in tiers.all_members():
        if cell.values[axis] == value.name and cell.drop_reason:
            return Problem(f"all its cells are dropped, so {unused}", at, cell.drop_reason)
    return Problem(unused, at, "Name it in a row, or remove it.")


def _changes_nothing(axis: str, rules: CellRules, jobs: list[JobVariant]) -> bool:
    """Return whether an axis's values share their settings, and nothing refers to the axis."""
    first, *others = (value.settings for value in rules.axes.declared[axis].values())
    if any(settings != first for settings in others):
        return False

    selectors = [selector for selector, _ in rules.overrides]
    selectors += [job.when for job in jobs]
    if any(axis in selector.allowed for selector in selectors):
        return False

    layers: list[Settings | Variant] = [*settings_layers(rules.config)]
    layers += [job.spec for job in _as_listed(jobs)]
    all_expressions = EXPRESSION.findall(str(plain(layers)))
    mention = re.compile(rf"\b{re.escape(variable_name(axis))}\b")
    return not any(mention.search(expression) for expression in all_expressions)
