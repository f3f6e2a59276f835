"""Builds and tests a release's commit, and packs what that made."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from pipelines.config.model import Config, JobConfig, Override, Steps
from pipelines.config.problems import Problems
from pipelines.engines.base import WorkspaceSpec
from pipelines.errors import ExitStatus, InputError, MachineError, RunFailure
from pipelines.matrix.choice import Choice
from pipelines.matrix.matrix import resolve_matrix
from pipelines.matrix.plan import Plan, Run, RunId, make_plan
from pipelines.project.project import Project
from pipelines.project.pyproject import PyProject
from pipelines.project.snapshot import Snapshot
from pipelines.release import packages
from pipelines.release.gathering import gather_artifacts
from pipelines.release.manifest import CellRecord, Manifest, seal
from pipelines.release.naming import ReleaseFile, asset_name
from pipelines.release.proposal import repository_of, settings_of, tags_of
from pipelines.release.tarballs import unpack_gzip, write_tarball
from pipelines.results.result import INSTALLED_OUTSIDE, Result
from pipelines.results.storage import RunFiles
from pipelines.results.verdict import Verdict
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import Runner, open_runner
from pipelines.runner.sites.cell.compiles import is_optimised, read_commands
from pipelines.runner.sites.cell.facts import gather_facts
from pipelines.runner.spec.systems import system_of
from pipelines.support.archives import new_archive, unpack
from pipelines.support.files import remove
from pipelines.support.progress import Progress
from pipelines.support.text import comma_separated

# The job that a release adds to run the build system's own `make dist`, and its one artifact.
_DIST_JOB = "source-tarball"
_DIST_ARTIFACT = "source.tar.gz"

_LIST_PACKAGES = "dpkg-query -W 2>/dev/null || rpm -qa --qf '%{NAME}\\t%{VERSION}-%{RELEASE}\\n'"
# Matches a line that `_LIST_PACKAGES` prints: a name, a tab and a version.
_PACKAGE_LINE = re.compile(r"^(\S+)\t(\S+)$", re.MULTILINE)


class NotGreen(RunFailure):
    """A release's runs did not pass."""

    def __init__(self, cause: str, verdict: Verdict) -> None:
        super().__init__(cause)
        self.status = verdict.status or ExitStatus.FAILED
        self.verdict = verdict


class ShardOfRelease(NamedTuple):
    """The part of a release that one runner does."""

    plan: Plan
    handed_over: frozenset[RunId] = frozenset()
    """Its builds that later shards test."""
    received: frozenset[RunId] = frozenset()
    """The builds that an earlier shard has done, and ships."""


@dataclass(frozen=True, slots=True)
class Builder:
    """Runs the jobs of a release, and makes its tarballs, packages and manifest."""

    options: RunOptions
    progress: Progress
    finished: Callable[[Result], None]
    """Called with the result of each run."""
    shard: str | None = None
    """I/N, if this machine builds only one shard of the release."""
    cut_shard: Callable[[Project, Plan], ShardOfRelease] = lambda _, plan: ShardOfRelease(plan)
    """Narrows the whole release's plan to that shard."""

    def make(self, project: Project, version: Version, tag: str, notes: str, into: Path) -> None:
        """Test a clean checkout of the tag, and put its files in the folder `into`."""
        commit_time = int(repository_of(project).run("show", "-s", "--format=%ct", "HEAD"))
        stem = f"{asset_name(project.name)}-{version}"
        require_every_named_cell(project)
        project = _with_release_jobs(project, commit_time, self._package_jobs(project, version))
        settings = settings_of(project)

        whole_plan = release_plan(project)
        _require_abi_jobs_to_run(project, whole_plan)
        plan, handed_over, received = self.cut_shard(project, whole_plan)
        tarball_run = _source_tarball_run(whole_plan)
        makes_source_tarball = tarball_run in plan.runs and tarball_run.id not in received
        sdist_run = _sdist_run(project, whole_plan)
        if sdist_run and system_of(project).name == "python":  # the sdist is its source tarball
            makes_source_tarball = False
        options = dataclasses.replace(self.options, releasing=version)
        shard_options = dataclasses.replace(
            options,
            handed_over=handed_over,
            received=received,
            sdist=sdist_run,
        )

        remove(into)
        into.mkdir(parents=True)
        sources = None
        files: list[ReleaseFile] = []
        with open_runner(project, shard_options, self.progress) as runner:
            if settings.packages and not runner.engine.abilities.images:
                raise InputError("packages are tried in a clean image", "Leave out --engine host.")
            passed = self._run(runner, plan, f"{tag} did not pass its tests")
            _require_compatible(project, version, passed)
            builds = [run for run in passed if run.is_build and run.id not in received]
            for run, result in passed.items():
                if run.id in received and not result.cached:
                    raise _not_received(run)
            cells = [_cell_record(runner, run) for run in builds]
            if settings.binaries and system_of(project).name != "python":  # its wheels serve
                results = {run: passed[run] for run in builds}
                files += self._pack_binaries(project, results, stem, commit_time, into)
            _try_binary_packages(project, runner, passed)
            files += gather_artifacts(project, version, plan, passed, into)
            if makes_source_tarball:
                sources = _unpacked_sources(project, runner.preparer.snapshot, passed)

        if sources:
            source_tarball = into / f"{stem}-source.tar.gz"
            files.append(_tarball(f"{stem}.tar.gz", source_tarball.name))
            write_tarball(source_tarball, sources, stem, commit_time)
            assert tarball_run.cell is not None
            cell_id = cells[0].id if cells else tarball_run.cell.id
            self._build_from_tarball(project, options, source_tarball, cell_id)

        manifest = Manifest(
            name=project.name,
            release=str(version),
            tag=tag,
            commit=str(project.commit),
            notes=notes,
            cells=cells,
            shard=None if self.shard == "1/1" else self.shard,
            files=files,
        )
        seal(into, manifest)

    def guard_abi(self, project: Project, version: Version) -> None:
        """Run only the ABI jobs, and refuse the version if it hides a break of the ABI."""
        project = _with_release_jobs(project, commit_time=0, package_jobs={})
        whole_plan = release_plan(project)
        plan = whole_plan.narrowed(run for run in whole_plan.runs if run.job.spec.abi)
        if not plan.runs:
            return
        options = dataclasses.replace(self.options, releasing=version)
        with open_runner(project, options, self.progress) as runner:
            passed = self._run(runner, plan, f"{version} breaks the ABI")
        _require_compatible(project, version, passed)

    def _package_jobs(self, project: Project, version: Version) -> dict[str, JobConfig]:
        """Make a job for each kind in release.packages. HEAD's author is the maintainer."""
        author = repository_of(project).run("show", "-s", "--format=%an <%ae>", "HEAD").strip()
        plan = release_plan(project)
        jobs = {}
        with open_runner(project, self.options, self.progress) as runner:
            context_for = partial(packages.PackageContext, project, version, author, runner)
            for kind in settings_of(project).packages:
                jobs[packages.job_name(kind)] = packages.package_job(kind, plan, context_for)
        return jobs

    def _run(self, runner: Runner, plan: Plan, failure_message: str) -> dict[Run, Result]:
        """Carry out a plan, and return its runs that passed, and any others that break the ABI.

        Raises NotGreen if the plan fails, or if it has builds and none of them passed.
        """
        verdict = runner.run_to_end(plan, self.finished)
        results_by_id = {}
        for result in verdict.results:
            if result.status == "passed" or result.breaks_abi:
                results_by_id[result.id] = result
        passed = {run: results_by_id[run.id] for run in plan.runs if run.id in results_by_id}

        builds = [run for run in plan.runs if run.is_build]
        no_build_passed = builds and not any(run in passed for run in builds)
        if not verdict.passed or no_build_passed:
            raise NotGreen(failure_message, verdict)
        return passed

    def _pack_binaries(
        self,
        project: Project,
        builds: Mapping[Run, Result],
        stem: str,
        commit_time: int,
        into: Path,
    ) -> Iterator[ReleaseFile]:
        """Write a tarball of what each build installed, unless that is instrumented."""
        for run, result in builds.items():
            if not run.cell or run.cell.settings.sanitize or run.cell.settings.coverage:
                continue
            name = f"{stem}-{run.cell.id}"
            files = RunFiles(project.output, run.id)
            _require_whole_install(name, result)
            if not any(files.install.iterdir()):
                self.progress.say(f"warning: {run} installed nothing, so it has no tarball")
                continue
            if not is_optimised(read_commands(files.compile_commands)):
                self.progress.say(f"warning: {name} is not optimised; set a build type or -O2")
            write_tarball(into / f"{name}.tar.gz", files.install, name, commit_time)
            yield _tarball(f"{name}.tar.gz", f"{name}.tar.gz")

    def _build_from_tarball(
        self, project: Project, options: RunOptions, tarball: Path, cell_id: str
    ) -> None:
        """Build from the very file that will ship, as its user would: no git and no bootstrap."""
        folder = project.output / "_proof"
        unpack_gzip(tarball, folder)
        (source,) = folder.iterdir()

        config = project.config
        system = system_of(project)
        has_configure = (source / (config.project.subfolder or "") / "configure").exists()
        # An empty command skips the step, and None leaves it as it is.
        steps = Steps(bootstrap="" if has_configure else None)
        tarball_config = replace(
            config,
            project=replace(config.project, source=str(source), git=False, system=system.name),
            overrides=(*config.overrides, Override(when={}, steps=steps, allow_failure=False)),
            jobs={},
        )
        proof = _with_config(project, tarball_config)
        with open_runner(proof, options, self.progress) as runner:
            plan = make_plan(proof.matrix, Choice(only=(cell_id,)), "build")
            self._run(runner, plan, "the source tarball does not build")


def _require_whole_install(tarball: str, build: Result) -> None:
    for part in build.left_out:
        if part.reason == INSTALLED_OUTSIDE:
            cause = f"{tarball} would lack {comma_separated(part.names)}, as {part.reason}"
            fix = (
                "Move them with an option in `configure`, such as LIBDIR={{ install_dir }}/lib, "
                "or set `binaries: false` under `release`."
            )
            raise RunFailure(cause, fix)


def _not_received(build: Run) -> MachineError:
    cause = f"{build} did not arrive from its own shard, so the files that ship were not tested"
    fix = "Give all shards one --shared-cache, and the same images through --registry."
    return MachineError(cause, fix)


def _tarball(name: str, other_name: str) -> ReleaseFile:
    return ReleaseFile(kind="tarball", name=name, other_name=other_name, origin="the release")


def require_every_named_cell(project: Project) -> None:
    """Refuse to release if an axis value or a job is left with no cell, though one might work."""
    cause = next(project.matrix.tiers.vanished(), None)
    if cause:
        raise InputError(cause, "To release without it, exclude those cells.")


def release_plan(project: Project) -> Plan:
    """Plan the release's tier, and check that it can make each package and job's artifacts."""
    settings = settings_of(project)
    plan = make_plan(project.matrix, Choice(matrix=True, tier=settings.tier))
    for kind in settings.packages:
        packages.cells_for(kind, plan)  # Raises if no cell can make this kind.
    for job in settings.jobs:
        if not any(run.job.has_artifacts for run in _runs_of(job, plan.runs)):
            cause = f'release.jobs names "{job}", which makes no artifacts in tier "{plan.tier}"'
            raise InputError(cause, "Give the job artifacts, and let it run in that tier.")
    return plan


def _sdist_run(project: Project, whole_plan: Plan) -> RunId | None:
    """Choose the run that makes the sdist: the first of a shipped wheel that must pass."""
    shipped = settings_of(project).jobs
    wheels = [run for run in whole_plan.runs if run.job.spec.wheel and run.job.job in shipped]
    wheels.sort(key=lambda run: bool(run.allowance))
    return wheels[0].id if wheels else None


def _runs_of(job: str, runs: Collection[Run]) -> list[Run]:
    return [run for run in runs if run.job.job == job]


def _require_abi_jobs_to_run(project: Project, plan: Plan) -> None:
    """Refuse a plan in which one of the project's ABI jobs has no run."""
    for variant in project.matrix.variants:
        if variant.spec.abi and not _runs_of(variant.job, plan.runs):
            cause = f'job "{variant.job}" guards the ABI in no cell of tier "{plan.tier}"'
            raise InputError(cause, "Widen its when, or release another tier.")


def _source_tarball_run(whole_plan: Plan) -> Run:
    """Return the run whose shard makes the source tarball: the dist job, or the first build."""
    dist_runs = _runs_of(_DIST_JOB, whole_plan.runs)
    if dist_runs:
        return dist_runs[0]
    builds = [run for run in whole_plan.runs if run.is_build]
    return builds[0]


def _require_compatible(project: Project, version: Version, results: Mapping[Run, Result]) -> None:
    """Refuse a break of the ABI, unless the version announces it.

    A new major version does, and before 1.0 so does a new minor version.
    """
    breaking_runs = [run for run, result in results.items() if result.breaks_abi]
    if not breaking_runs:
        return
    tags = tags_of(project)
    last_tag = tags.last_release(None, version)
    if last_tag is None:  # only pre-releases came before, and those promise nothing
        return
    last = tags.everywhere[last_tag]
    if version.major:
        level = "major"
        promises_same_abi = last.major == version.major
    else:
        level = "minor"
        promises_same_abi = last.release[:2] == version.release[:2]
    if promises_same_abi:
        cause = f"{version} breaks the ABI of {last}, as {breaking_runs[0]} found"
        raise RunFailure(cause, f"Ask for another version, with --bump {level}.")


def _with_release_jobs(
    project: Project, commit_time: int, package_jobs: Mapping[str, JobConfig]
) -> Project:
    """Return the project as a release builds it: with the jobs that pack, and a fixed time."""
    config = project.config
    system = system_of(project)

    jobs = dict(config.jobs)
    for name, job in config.jobs.items():
        if job.abi:
            # The ABI is checked whichever tier is released.
            jobs[name] = replace(job, tiers=None)
    jobs |= package_jobs
    if system.makes_dist(project.source):
        jobs[_DIST_JOB] = JobConfig(
            run=packages.dist_command(system.dist, _DIST_ARTIFACT),
            once=True,
            artifacts=(_DIST_ARTIFACT,),
            allow_failure=False,
        )

    needs_git = config.project.git or system.dist_needs_git or _has_sdist_of_meson(project)
    env = {"SOURCE_DATE_EPOCH": str(commit_time)} | config.settings.env
    release_config = replace(
        config,
        project=replace(config.project, git=needs_git),
        settings=replace(config.settings, env=env),
        jobs=jobs,
    )
    return _with_config(project, release_config)


def _has_sdist_of_meson(project: Project) -> bool:
    """Say whether an sdist is to be made by `meson dist`, which packs what git has."""
    for job in project.matrix.variants:
        if job.spec.wheel and job.job in settings_of(project).jobs:
            folder = project.source / project.wheel_folder(job.spec)
            if PyProject.read(folder).drives == "meson":
                return True
    return False


def _with_config(project: Project, config: Config) -> Project:
    return Project(project.file, resolve_matrix(config, project.matrix.catalogue, Problems()))


def _cell_record(runner: Runner, run: Run) -> CellRecord:
    """Ask a build's image for its distro, compiler and packages, for the manifest."""
    spec = runner.preparer.spec(run)
    assert spec.cell is not None
    image = runner.images.wait_for(spec)
    workspace_spec = WorkspaceSpec(tree=runner.preparer.inputs(run, image).tree.name, image=image)
    listing = bytearray()
    with runner.engine.workspace(workspace_spec, runner.stop) as workspace:
        facts = gather_facts(workspace, spec, lambda _: None, runner.stop)
        status = workspace.run(["bash", "-c", _LIST_PACKAGES], listing.extend, runner.stop)
        if status:
            raise MachineError(f"cannot list the packages of {spec.cell.id}")
    return CellRecord(
        id=spec.cell.id,
        axes=dict(spec.cell.axes),
        image=image,
        distro=f"{facts['distro']} {facts['distro_version']}",
        compiler=facts["cc"],
        cuda=spec.cell.toolchain.cuda,
        wheels=list(spec.image.all_cuda_parts) if spec.image else [],
        dependencies=list(spec.dependencies),
        packages=dict(sorted(_PACKAGE_LINE.findall(listing.decode()))),
    )


def _try_binary_packages(project: Project, runner: Runner, passed: Collection[Run]) -> None:
    """Install each binary package in a clean image. A source package's own job has rebuilt it."""
    for run in passed:
        kind = packages.KINDS_BY_JOB.get(run.job.job)
        if kind and not kind.is_source:
            packages.try_packages(runner, run, RunFiles(project.output, run.id))


def _unpacked_sources(project: Project, snapshot: Snapshot, passed: Collection[Run]) -> Path:
    """Return a folder of the sources to ship: from the dist job, or else from the snapshot."""
    folder = project.output / "_sources"
    if system_of(project).makes_dist(project.source):
        dist_runs = _runs_of(_DIST_JOB, passed)
        if not dist_runs:
            raise RunFailure("the first cell did not build, and the source tarball is made there")
        unpack_gzip(RunFiles(project.output, dist_runs[0].id).artifacts / _DIST_ARTIFACT, folder)
    else:
        remove(folder)
        with new_archive() as archive:
            snapshot.add_to(archive, "sources", snapshot.names)
            unpack(archive.finish(), folder)
    return next(folder.iterdir())
