"""From a planned run to its RunSpec. Everything here is a pure function."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from pipelines.config.merge import merge
from pipelines.config.model import Common, Settings, Variant
from pipelines.engines.base import Folders, Resources
from pipelines.errors import InputError
from pipelines.images.environment import (
    COMPILER_VARIABLES,
    DEPENDENCIES,
    python_version,
    toolchain_environment,
    with_prefix,
    with_python,
)
from pipelines.images.stages import Stage
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.matrix.jobs import Part
from pipelines.matrix.plan import Run
from pipelines.runner.spec.instrumentation import InstrumentNeeds
from pipelines.runner.spec.layout import BIN
from pipelines.runner.spec.model import CellSpec, InstrumentFlags, RunSpec
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import Variables

Layer = TypeVar("Layer", bound=Common)

# These say whether and where a run happens, or how its result is read. No job needs them.
_POLICY = (
    "allow_failure",
    "runs_on",
    "paths",
    "paths_ignore",
    "when",
    "tiers",
    "once",
    "retries",
    "reduce",
    "environment",
)


class ProjectFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What resolving needs to know of a project and of the command."""

    catalogue: Catalogue
    source_prefix: str
    secrets: tuple[str, ...]
    """The names of the secrets that every job but the build is given."""
    available_secrets: frozenset[str]
    """The names of the variables that are set on this machine."""


def resolve_cell(
    cell: Cell,
    toolchain: Toolchain,
    folders: Folders,
    system: BuildSystem,
    files: Collection[str],
    *,
    in_image: bool,
    makes_own: tuple[str, ...] = (),
    instruments: Sequence[InstrumentNeeds] = (),
) -> CellSpec:
    """Resolve a cell for a source folder that has these `files` at its top."""
    assert toolchain.compiler is not None
    settings = _without_policy(cell.render(cell.raw_settings, folders.root, toolchain))
    return CellSpec(
        id=cell.id,
        axes=cell.values,
        toolchain=toolchain,
        compiler=toolchain.compiler,
        system=system,
        settings=settings,
        folders=folders,
        steps=steps_of(settings, system, files),
        makes_own=makes_own,
        flags=_flags_of(instruments, settings),
        in_image=in_image,
    )


def steps_of(settings: Settings, system: BuildSystem, files: Collection[str]) -> dict[str, str]:
    """Choose each step's command: the user's own, or else the build system's."""
    can_bootstrap = any(name in files for name in system.bootstrap_inputs)
    steps = {}
    for name, own in msgspec.structs.asdict(settings.steps).items():
        if own is not None:
            steps[name] = own
        elif name == "bootstrap" and not can_bootstrap:
            steps[name] = ""
        else:
            steps[name] = getattr(system, name)
    return steps


def _flags_of(instruments: Sequence[InstrumentNeeds], settings: Settings) -> InstrumentFlags:
    total = InstrumentFlags()
    for instrument in instruments:
        flags = instrument.flags(settings)
        total = InstrumentFlags(
            first=total.first + flags.first,
            sanitize=total.sanitize + flags.sanitize,
            nvcc=total.nvcc + flags.nvcc,
        )
    return total


def resolve(run: Run, cell: CellSpec | None, image: Stage | None, facts: ProjectFacts) -> RunSpec:
    """Make the spec of a run. A job that runs on this machine has neither a cell nor an image."""
    if cell:
        job = run.job.spec_in(run.cell, cell.folders.root, cell.toolchain)
    else:
        job = run.job.spec_in(None)
    job = replace(_without_policy(job), sweep={})
    # These keys can be set for a cell and for a job, and the job's win.
    common = merge(Common, [cell.settings, job] if cell else [job])
    # A build gets no secret, since its tree is kept.
    secrets = () if run.is_build else dict.fromkeys([*facts.secrets, *job.secrets])
    with_artifacts = [need for need in run.needs if need.job.has_artifacts and not need.is_build]
    return RunSpec(
        id=run.id,
        kind=run.job.kind.name,
        cell=cell,
        job=job,
        environment=environment(cell, job, facts.catalogue) if cell else Variables(job.env),
        image=image,
        timeout=run.timeout,
        resources=Resources(
            memory=common.memory,
            gpus=bool(job.gpus),
            devices=job.devices,
            shm_size=common.shm_size,
            capabilities=tuple(sorted(set(common.capabilities))),
        ),
        network=True if common.network is None else common.network,
        user=common.user,
        secrets=tuple(name for name in secrets if name in facts.available_secrets),
        build=run.build.id if run.build else None,
        inherits=tuple(need.id for need in with_artifacts),
        source_prefix=facts.source_prefix,
    )


def environment(
    cell: CellSpec,
    job: Variant,
    catalogue: Catalogue,
    more_packages: Sequence[str] = (),
    dependencies: str = DEPENDENCIES,
) -> Variables:
    """Work out the variables of a job's commands in a cell. The job's own `env` wins."""
    root = cell.folders.root
    settings = cell.settings
    tools = cell.toolchain
    packages = [*settings.packages, *job.packages, *more_packages]
    values, paths = toolchain_environment(catalogue, tools, packages)
    for name, role in COMPILER_VARIABLES.items():
        values[name] = f"{root}/{BIN}/{cell.wrapper(role)}"
    values |= {
        "SOURCE_DIR": f"{root}/src",
        "BUILD_DIR": f"{root}/build",
        "INSTALL_DIR": f"{root}/install",
    }
    if cell.makes_own:  # scripts still get ours, unless make starts them
        values["GNUMAKEFLAGS"] = " ".join(rf"--eval=undefine\ {name}" for name in cell.makes_own)
    values |= _nvcc_variables(cell, cxx=values["CXX"])
    if tools.nvcc and not cell.in_image:
        paths["PATH"].insert(0, f"{root}/{BIN}/nvcc")
    if tools.cuda and not tools.installs_cuda:  # our own folder is known to ldconfig
        paths.setdefault("LD_LIBRARY_PATH", []).append(f"{tools.cuda_home}/lib64")
    if settings.dependencies or job.dependencies:
        paths = with_prefix(paths, dependencies)
    for name, entries in settings.env_prepend.items():
        paths[name] = [*entries, *paths.get(name, ())]
    return with_python(Variables(values | settings.env | job.env, paths), python_of(cell, job))


def python_of(cell: CellSpec, job: Variant) -> str | None:
    """Name the version of Python that a job has in its image, or None if it asks for none."""
    builds_wheel = cell.system.name == "python" or bool(job.wheel)
    return python_version(cell.settings, job, builds_wheel=builds_wheel)


def _nvcc_variables(cell: CellSpec, cxx: str) -> dict[str, str]:
    """Tell nvcc and CMake the cell's host compiler, GPUs and flags. `cxx` is our wrapper."""
    settings = cell.settings
    values = {}
    if cell.toolchain.nvcc:
        values["NVCC_CCBIN"] = cell.compiler.cxx
        values["CUDAHOSTCXX"] = cxx  # CMake links with it
        if cell.in_image:  # there our wrapper takes nvcc's own place
            values["CUDACXX"] = f"{cell.toolchain.cuda_home}/bin/nvcc"
        else:
            values["CUDACXX"] = f"{cell.folders.root}/{BIN}/nvcc/nvcc"
        if settings.cuda_architectures:
            values["CUDAARCHS"] = ";".join(dict.fromkeys(settings.cuda_architectures))
    if settings.cudaflags:
        values["NVCC_APPEND_FLAGS"] = " ".join(map(_quoted_for_nvcc, settings.cudaflags))
    return values


def _quoted_for_nvcc(flag: str) -> str:
    has_space = any(character.isspace() for character in flag)
    return f'"{flag}"' if has_space else flag


def with_only_tests(spec: RunSpec, globs: tuple[str, ...]) -> RunSpec:
    """Narrow a spec to the tests that --test chose."""
    if globs and not spec.selects_tests:
        fix = "A command of your own finds the globs in $PIPELINES_TESTS, one on each line."
        raise InputError(f'--test cannot choose among the tests of job "{spec.id[0]}"', fix)
    return replace(spec, only_tests=globs)


def as_part(spec: RunSpec, part: Part, deal: Mapping[str, int]) -> RunSpec:
    """Narrow a spec to one part of a split job. Raise InputError if it cannot be split."""
    assert spec.cell is not None
    job = spec.job
    cause = f'job "{spec.id[0]}" cannot be split'
    has_own_command = job.run or spec.cell.settings.steps.test
    if job.list_tests and not (has_own_command and spec.selects_tests):
        raise InputError(cause, "With list-tests, run must take its tests from $PIPELINES_TESTS.")
    if has_own_command and spec.selects_tests and not job.list_tests:
        raise InputError(cause, "Give it list-tests, a command that prints a test on each line.")
    if not (job.run or spec.selects_tests):
        fix = "Give it a run that is a GoogleTest program, or that reads $PIPELINES_TESTS."
        raise InputError(cause, fix)
    return replace(spec, part=part, division_of_tests=deal)


def _without_policy(layer: Layer) -> Layer:
    """Unset the keys of _POLICY, so that changing one of them changes no cache key."""
    unset = type(layer)()
    names = [name for name in _POLICY if name in layer.__struct_fields__]
    return replace(layer, **{name: getattr(unset, name) for name in names})
