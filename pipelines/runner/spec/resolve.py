"""From a planned run to its RunSpec. Everything here is a pure function."""

import re
from collections.abc import Collection, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from pipelines.config.merge import merge
from pipelines.config.model import Common, Variant
from pipelines.engines.base import Abilities, Folders, Resources
from pipelines.errors import CannotHonour, InputError
from pipelines.images.environment import DEPENDENCIES, toolchain_environment, with_prefix
from pipelines.images.stages import Stage
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cells import Cell, Toolchain
from pipelines.matrix.plan import Run
from pipelines.runner.checks.instruments import instruments_of
from pipelines.runner.checks.instruments.base import Instrument
from pipelines.runner.spec.layout import BIN
from pipelines.runner.spec.model import CellSpec, InstrumentFlags, RunSpec
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import Variables

T = TypeVar("T", bound=Common)

# These say whether and where a run happens, or how its result is read. No job needs them.
_POLICY = ("allow_failure", "runs_on", "paths", "paths_ignore", "when", "tiers", "once", "retries")


class ProjectFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What resolving needs to know of a project and of the command."""

    catalogue: Catalogue
    source_prefix: str
    secrets: tuple[str, ...]
    """The names of those that every job but the build is given."""
    available_secrets: frozenset[str]


def resolve_cell(
    cell: Cell,
    toolchain: Toolchain,
    folders: Folders,
    system: BuildSystem,
    files: Collection[str],
    *,
    in_image: bool,
    makes_own: tuple[str, ...] = (),
    instruments: Sequence[Instrument] = (),
) -> CellSpec:
    """Resolve a cell for a source folder that has these `files` at its top."""
    assert toolchain.compiler is not None
    settings = _without_policy(cell.render(cell.raw_settings, folders.root, toolchain))
    steps = {}
    for name, own in msgspec.structs.asdict(settings.steps).items():
        applies = name != "bootstrap" or any(file in files for file in system.bootstrap_inputs)
        usual = getattr(system, name) if applies else ""
        steps[name] = usual if own is None else own
    flags = [each.flags(settings) for each in instruments]
    return CellSpec(
        id=cell.id,
        axes=cell.values,
        toolchain=toolchain,
        compiler=toolchain.compiler,
        system=system,
        settings=settings,
        folders=folders,
        steps=steps,
        makes_own=makes_own,
        flags=InstrumentFlags(
            first=tuple(word for each in flags for word in each.first),
            nvcc=tuple(word for each in flags for word in each.nvcc),
            sanitize=tuple(word for each in flags for word in each.sanitize),
        ),
        in_image=in_image,
    )


def resolve(run: Run, cell: CellSpec | None, image: Stage | None, facts: ProjectFacts) -> RunSpec:
    job = _without_policy(run.job.spec)
    if run.cell and cell:
        job = run.cell.render(job, cell.folders.root, cell.toolchain)
    common = merge(Common, [cell.settings, job] if cell else [job])
    # A build gets no secret, since its tree is kept.
    secrets = () if run.is_build else dict.fromkeys([*facts.secrets, *job.secrets])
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
        user=common.user,
        secrets=tuple(name for name in secrets if name in facts.available_secrets),
        build=run.build.id if run.build else None,
        inherits=tuple(n.id for n in run.needs if n.job.spec.artifacts and not n.is_build),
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
    values |= {
        "CC": f"{root}/{BIN}/{cell.wrapper('cc')}",
        "CXX": f"{root}/{BIN}/{cell.wrapper('cxx')}",
        "SOURCE_DIR": f"{root}/src",
        "BUILD_DIR": f"{root}/build",
        "INSTALL_DIR": f"{root}/install",
    }
    if cell.makes_own:  # scripts still get ours, unless make starts them
        values["GNUMAKEFLAGS"] = " ".join(rf"--eval=undefine\ {name}" for name in cell.makes_own)
    if tools.nvcc:
        values["NVCC_CCBIN"] = cell.compiler.cxx
        values["CUDAHOSTCXX"] = values["CXX"]  # CMake links with it
        values["CUDACXX"] = f"{tools.cuda_home}/bin/nvcc"
        if not cell.in_image:  # in an image, the wrapper takes nvcc's own place
            values["CUDACXX"] = f"{root}/{BIN}/nvcc/nvcc"
            paths["PATH"].insert(0, f"{root}/{BIN}/nvcc")
        if settings.cuda_architectures:
            values["CUDAARCHS"] = ";".join(dict.fromkeys(settings.cuda_architectures))
    if settings.cudaflags:
        quoted = (f'"{flag}"' if re.search(r"\s", flag) else flag for flag in settings.cudaflags)
        values["NVCC_APPEND_FLAGS"] = " ".join(quoted)
    if tools.cuda and not tools.installs_cuda:  # our own folder is known to ldconfig
        paths.setdefault("LD_LIBRARY_PATH", []).append(f"{tools.cuda_home}/lib64")
    if settings.dependencies or job.dependencies:
        paths = with_prefix(paths, dependencies)
    for name, entries in settings.env_prepend.items():
        paths[name] = [*entries, *paths.get(name, ())]
    return Variables(values | settings.env | job.env, paths)


def with_only_tests(spec: RunSpec, globs: tuple[str, ...]) -> RunSpec:
    if globs and not spec.selects_tests:
        fix = "A command of your own finds the globs in $PIPELINES_TESTS, one on each line."
        raise InputError(f'--test cannot choose among the tests of job "{spec.id[0]}"', fix)
    return replace(spec, only_tests=globs)


def require_abilities(spec: RunSpec, abilities: Abilities) -> list[str]:
    """Raise CannotHonour if the engine cannot do this run. Return notes on what it goes without."""
    if (cell := spec.cell) and not abilities.images:
        if base := cell.settings.dockerfile or cell.settings.image:
            raise CannotHonour(f"the cell is {base}, not this machine")
        if cell.settings.setup or cell.settings.distro_setup or spec.job.setup:
            raise CannotHonour("the cell has setup commands, which need an image")
        if cell.settings.dependencies or spec.job.dependencies:
            raise CannotHonour("the cell has dependencies, which need an image")
    if cell and spec.is_emulated and spec.build != spec.id and spec.kind not in ("analyse", "abi"):
        instruments = instruments_of(cell.settings, spec.job)
        parts = [each.fails_under_qemu(cell.settings) for each in instruments]
        for what in filter(None, [*parts, "a GPU" if spec.resources.gpus else None]):
            fix = f"Run it on an engine that is {cell.toolchain.target}, or exclude the cell."
            raise CannotHonour(f"{what} does not work under QEMU", fix)
    if spec.needs_nodes and not abilities.nodes:
        raise CannotHonour("this engine cannot start nodes", "Choose others with --cluster.")
    wanted = {
        "memory": spec.resources.memory,
        "user": spec.user,
        "shm-size": spec.resources.shm_size,
        "capabilities": spec.resources.capabilities,
    }
    unmet = [] if abilities.isolation else [key for key, value in wanted.items() if value]
    return [f"this engine has no containers, so {key} did not apply" for key in unmet]


def _without_policy(layer: T) -> T:
    unset = type(layer)()
    names = (name for name in _POLICY if name in layer.__struct_fields__)
    return replace(layer, **{name: getattr(unset, name) for name in names})
