"""Mistakes that only show once the whole file is read, and things worth a warning."""

import difflib
import graphlib
import re
from collections.abc import Iterator

from pipelines.config import expressions
from pipelines.config.merge import map_strings, merge, plain
from pipelines.config.model import Common, Config, Settings, Variant
from pipelines.config.problems import Problem, Problems, position_of
from pipelines.config.scalars import EXPRESSION
from pipelines.matrix.axes import BUILT_IN, DEFAULTS, OTHER_NAMES, Axes, cuda_home_advice
from pipelines.matrix.cells import Cell, Rules
from pipelines.matrix.jobs import JobVariant
from pipelines.matrix.paths import check_patterns
from pipelines.matrix.provisions import KINDS, Provision
from pipelines.matrix.tiers import Tiers
from pipelines.support.text import suggest

_TOOLKIT_VARIABLES = {
    "CC": "Set cc.",
    "CXX": "Set cxx.",
    "CUDA_HOME": "Set cuda-home.",
    **dict.fromkeys(["SOURCE_DIR", "BUILD_DIR", "INSTALL_DIR"], "Choose another name."),
}
_CLUSTER_KEYS = {
    "containers": set(),
    "ssh": {"hostfile", "ssh_options", "directory", "container"},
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


def settings_layers(config: Config) -> list[Settings]:
    values = [settings for axis in config.axes.values() for settings in axis.values()]
    return [layer for layer in (config.settings, *values, *config.overrides) if layer != Settings()]


def common_layers(config: Config) -> list[Common]:
    """List the settings of every cell and every job."""
    variants = [variant for job in config.jobs.values() for variant in job.variants.values()]
    return [*settings_layers(config), *config.jobs.values(), *variants]


def setup_files(config: Config) -> list[str]:
    return [pattern for layer in common_layers(config) for pattern in layer.setup_files]


def setup_secrets(config: Config) -> list[str]:
    return list(dict.fromkeys(n for layer in common_layers(config) for n in layer.setup_secrets))


def all_secrets(config: Config) -> list[str]:
    """List the variables that any job or any setup command is given as a secret."""
    names = list(config.secrets)
    for job in config.jobs.values():
        for layer in (job, *job.variants.values()):
            names += layer.secrets
    return list(dict.fromkeys([*names, *setup_secrets(config)]))


def check_config(config: Config, axes: Axes, jobs: list[JobVariant], problems: Problems) -> None:
    axis_names = [*DEFAULTS, *(axis.replace("-", "_") for axis in axes.declared), "cell"]
    layers = settings_layers(config)
    for layer in layers:
        _check_common(layer, axis_names, problems)
        _check_settings(layer, axes, problems)
    for job in jobs:
        _check_common(job.spec, axis_names if job.in_cell else None, problems)
    _check_dependencies(config, problems)
    _check_tier_references(config, problems)
    if not any(layer.dockerfile for layer in layers):
        for name in (name for layer in layers for name in layer.build_args):
            problems.add(name, "build-args are for a dockerfile, and none is set", "Use env.")
    _check_clusters(config, problems)
    measures = any(each.coverage for each in layers) or any(j.spec.coverage_file for j in jobs)
    if config.report.limits_coverage and not measures:
        fix = "Set coverage: true, or a job's coverage-file."
        problems.add(None, "report has thresholds, but nothing measures coverage", fix)
    check_patterns(config.github.branches, problems)
    if release := config.release:
        check_patterns(release.branches, problems)
        if not release.tag:
            problems.add(None, "release.tag is empty", "Remove the key for the usual form.")


def _check_common(layer: Common, axis_names: list[str] | None, problems: Problems) -> None:
    def check(text: str, key: str) -> str:
        # The toolchain is worked out before the names that depend on it.
        others = {"cc": ["compiler_version"], "cxx": ["compiler_version"], "cuda_home": []}
        names = [*axis_names, *others.get(key, OTHER_NAMES)] if axis_names else []
        if "{{" in text:
            expressions.check(text, names, problems)
        return text

    map_strings(layer, check)
    for name in layer.env:
        if name in _TOOLKIT_VARIABLES and axis_names:
            problems.add(name, f"the toolkit sets {name}", _TOOLKIT_VARIABLES[name])
    for package in layer.packages:
        if package.startswith("-") or package.endswith(",") or not package.strip():
            problems.add(package, f'"{package}" is not a package', "Write a list: [one, two].")
        elif (form := re.fullmatch(r"([\w-]+)\((.*)\)", package)) and _is_misspelt(*form.groups()):
            fix = suggest(form[1], KINDS) if form[1] not in KINDS else "Give one name, no version."
            problems.add(package, f'"{package}" is not a package', fix)


def _check_dependencies(config: Config, problems: Problems) -> None:
    """One layer may give the URL, and another the ref."""
    everywhere = merge(Common, common_layers(config)).dependencies
    for name, dependency in everywhere.items():
        if not re.fullmatch(r"[\w][\w.+-]*", name, re.ASCII):
            problems.add(name, f'"{name}" cannot name a dependency', "Use letters, digits and -.")
        for key in (key for key in ("git", "ref") if not getattr(dependency, key)):
            problems.add(name, f'the dependency "{name}" has no "{key}"', "It needs git and ref.")
        for need in (need for need in dependency.needs if need not in everywhere):
            problems.add(need, f'unknown dependency "{need}"', suggest(need, everywhere))
    try:
        graphlib.TopologicalSorter({n: each.needs for n, each in everywhere.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        problems.add(error.args[1][0], f"dependencies need each other: {cycle}", "Remove a need.")


def _is_misspelt(kind: str, name: str) -> bool:
    """dnf has more such forms, as in python3dist(six), and those go to it as they are."""
    if kind in KINDS:
        return not Provision.parse(f"{kind}({EXPRESSION.sub('x', name)})")
    return bool(difflib.get_close_matches(kind.lower(), KINDS, cutoff=0.8))


def _check_settings(layer: Settings, axes: Axes, problems: Problems) -> None:
    if layer.image and layer.dockerfile:
        problems.add(layer.image, "image and dockerfile are both set", "Keep one.")
    if layer.image and not _IMAGE_NAME.fullmatch(EXPRESSION.sub("x", layer.image)):
        fix = "An image is named like debian:13 or registry.example/team/base:1."
        problems.add(layer.image, f'"{layer.image}" cannot name an image', fix)
    known = axes.catalogue.cuda_packages
    for package in layer.cuda_packages:
        name = package.partition("==")[0]
        if name not in known:
            fix = f"{suggest(name, known)}\n{cuda_home_advice('12.6')}"
            problems.add(package, f'the catalogue has no CUDA package "{name}"', fix)
        elif name != package and re.search(r"::|\[", str(known[name])):
            problems.add(package, f"{name} cannot be pinned", "It follows the cell's CUDA.")
    for gpu in layer.cuda_architectures:
        if gpu not in (gpus := axes.catalogue.cuda_architectures):
            problems.add(None, f'unknown CUDA architecture "{gpu}"', suggest(gpu, gpus))


def check_cells(rules: Rules, tiers: Tiers, jobs: list[JobVariant], problems: Problems) -> None:
    """Find settings that are each fine, but wrong together in some cell."""
    _check_compiler_versions(rules, tiers, problems)
    layers = settings_layers(rules.config)
    if not any(layer.steps.configure or layer.cxx or layer.sanitize for layer in layers):
        return
    for cell in set(tiers.all_members()):
        settings = cell.raw_settings
        step = settings.steps.configure
        passes_options = not step or re.search(r"\$\{?[@*1]", step)
        if settings.configure and not passes_options and settings.checks.options is not False:
            fix = 'Pass them on with "$@".'
            problems.add(step, "this step never sees the cell's configure arguments", fix)
        if settings.cxx and not settings.cc:
            problems.add(settings.cxx, "cxx is set but cc is not", "Set both.")
        if not cell.exclusion:
            _check_sanitizers(cell, jobs, problems)


def _check_sanitizers(cell: Cell, jobs: list[JobVariant], problems: Problems) -> None:
    """Each of these takes over the allocator, which only one can."""
    names = cell.raw_settings.sanitize
    others = [name for name in names if name in ("address", "leak")]
    if "thread" in names and others:
        fix = "Give each a value of an axis."
        problems.add(others[0], f"the {others[0]} and thread sanitizers do not work together", fix)
    for job in (job for job in jobs if job.spec.valgrind and job.when.matches(cell.values)):
        for name in (name for name in names if name != "undefined"):
            cause = f'valgrind, in job "{job.job}", cannot run what has the {name} sanitizer'
            problems.add(name, cause, "Keep the job out of those cells with when.")


def _check_compiler_versions(rules: Rules, tiers: Tiers, problems: Problems) -> None:
    """Refuse a compiler that no distro has: dropping its cells would leave CI green."""
    known = rules.axes.catalogue.compiler_names()
    for name, value in rules.axes.declared.get("compiler", {}).items():
        if name not in known:
            cells = [cell for cell in tiers.all_members() if cell.values["compiler"] == name]
            if cells and not any(cell.toolchain.compiler for cell in cells):
                problems.add(value.typed, f'unknown compiler "{name}"', f"{cells[0].obstacle}.")


def _check_tier_references(config: Config, problems: Problems) -> None:
    events = config.github.tiers
    used = (events.pull_request, events.merge_queue, events.push, events.schedule)
    for tier in (*used, config.release.tier if config.release else None):
        if tier and tier not in config.tiers:
            problems.add(tier, f'unknown tier "{tier}"', suggest(tier, config.tiers))


def _check_clusters(config: Config, problems: Problems) -> None:
    for name, cluster in config.clusters.items():
        for key in sorted(set().union(*_CLUSTER_KEYS.values()) - _CLUSTER_KEYS[cluster.type]):
            if getattr(cluster, key):
                message = f'"{key.replace("_", "-")}" has no meaning in a {cluster.type} cluster'
                problems.add(name, message, "Remove it, or change the type.")
        if cluster.type == "ssh" and not cluster.hostfile:
            problems.add(name, f'cluster "{name}" has no hostfile', "Add hostfile: PATH.")


def warnings(rules: Rules, tiers: Tiers, jobs: list[JobVariant]) -> Iterator[Problem]:
    yield from tiers.warnings
    cells = {cell for cell in tiers.all_members() if not cell.drop_reason}
    used = {pair for cell in cells for pair in cell.values.items()}
    for axis, values in rules.axes.declared.items():
        for value in values.values():
            if (axis, value.name) not in used:
                members = tiers.all_members()
                reasons = (c.drop_reason for c in members if c.values[axis] == value.name)
                at = position_of(value.typed)
                what = f"{axis} {value.name}"
                if reason := next(reasons, None):
                    yield Problem(f"all its cells are dropped, so no tier uses {what}", at, reason)
                else:
                    yield Problem(f"no tier uses {what}", at, "Name it in a row, or remove it.")
        if axis not in BUILT_IN and len(values) > 1 and _changes_nothing(axis, rules, jobs):
            yield Problem(
                f'the values of axis "{axis}" change nothing: their cells build the same thing',
                position_of(rules.axes.typed_names[axis]),
                f"Give them settings, or use {{{{ {axis.replace('-', '_')} }}}} in one.",
            )
    for job in jobs:
        if job.in_cell and not any(job.when.matches(cell.values) for cell in cells):
            yield Problem(f'job "{job.job}" matches no cell of any tier', job.when.at)


def _changes_nothing(axis: str, rules: Rules, jobs: list[JobVariant]) -> bool:
    first, *others = (value.settings for value in rules.axes.declared[axis].values())
    if any(settings != first for settings in others):
        return False
    selectors = [selector for selector, _ in rules.overrides] + [job.when for job in jobs]
    if any(axis in selector.allowed for selector in selectors):
        return False
    specs: list[Settings | Variant] = [*settings_layers(rules.config), *(job.spec for job in jobs)]
    used = EXPRESSION.findall(str(plain(specs)))
    return not any(re.search(rf"\b{re.escape(axis.replace('-', '_'))}\b", e) for e in used)
