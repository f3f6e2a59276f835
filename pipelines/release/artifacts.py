"""Builds and tests a release's commit, and packs what that made."""

import dataclasses
import gzip
import os
import re
import shutil
import stat
import tarfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from pipelines.config.model import Config, JobConfig, Override, Steps
from pipelines.config.problems import Problems
from pipelines.engines.base import WorkspaceSpec
from pipelines.errors import ExitStatus, InputError, MachineError, RunFailure
from pipelines.matrix.choice import Choice
from pipelines.matrix.matrix import resolve_matrix
from pipelines.matrix.plan import Plan, Run, make_plan
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot
from pipelines.release import packages
from pipelines.release.manifest import CellRecord, Manifest, seal
from pipelines.release.proposal import repository_of, settings_of, tags_of
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles
from pipelines.results.verdict import Verdict
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import Runner, open_runner
from pipelines.runner.sites.cell.compiles import is_optimised, read_commands
from pipelines.runner.sites.cell.facts import gather_facts
from pipelines.runner.spec.systems import system_of
from pipelines.support.archives import new_archive, unpack
from pipelines.support.files import remove, replacing, walk
from pipelines.support.progress import Progress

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


@dataclass(frozen=True, slots=True)
class Builder:
    """Runs the jobs of a release, and makes its tarballs, packages and manifest."""

    options: RunOptions
    progress: Progress
    finished: Callable[[Result], None]
    """Called with the result of each run."""
    shard: str | None = None
    """I/N, if this machine builds only one shard of the release."""
    cut_shard: Callable[[Project, Plan], Plan] = lambda _, plan: plan
    """Narrows the whole release's plan to that shard."""

    def make(self, project: Project, version: Version, tag: str, notes: str, into: Path) -> None:
        """Test a clean checkout of the tag, and put its files in the folder `into`."""
        commit_time = int(repository_of(project).run("show", "-s", "--format=%ct", "HEAD"))
        stem = f"{_asset_name(project.name)}-{version}"
        require_every_named_cell(project)
        project = _with_release_jobs(project, commit_time, self._package_jobs(project, version))
        settings = settings_of(project)
        options = dataclasses.replace(self.options, releasing=version)

        whole_plan = release_plan(project)
        _require_abi_jobs_to_run(project, whole_plan)
        plan = self.cut_shard(project, whole_plan)
        makes_source_tarball = _source_tarball_run(whole_plan) in plan.runs

        remove(into)
        into.mkdir(parents=True)
        sources = None
        with open_runner(project, options, self.progress) as runner:
            if settings.packages and not runner.engine.abilities.images:
                raise InputError("packages are tried in a clean image", "Leave out --engine host.")
            passed = self._run(runner, plan, f"{tag} did not pass its tests")
            _require_compatible(project, version, passed)
            builds = [run for run in passed if run.is_build]
            cells = [_cell_record(runner, run) for run in builds]
            if settings.binaries:
                self._pack_binaries(project, builds, stem, commit_time, into)
            _try_binary_packages(project, runner, passed)
            _gather_artifacts(project, whole_plan, plan, passed, into)
            if makes_source_tarball:
                sources = _unpacked_sources(project, runner.preparer.snapshot, passed)

        if sources:
            source_tarball = into / f"{stem}.tar.gz"
            _write_tarball(source_tarball, sources, stem, commit_time)
            self._build_from_tarball(project, options, source_tarball, cells[0].id)

        manifest = Manifest(
            name=project.name,
            release=str(version),
            tag=tag,
            commit=str(project.commit),
            notes=notes,
            cells=cells,
            shard=self.shard,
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
        self, project: Project, builds: Sequence[Run], stem: str, commit_time: int, into: Path
    ) -> None:
        """Write a tarball of what each build installed, unless its cell has a sanitizer."""
        for run in builds:
            if not run.cell or run.cell.settings.sanitize:
                continue
            name = f"{stem}-{run.cell.id}"
            files = RunFiles(project.output, run.id)
            if not is_optimised(read_commands(files.compile_commands)):
                self.progress.say(f"warning: {name} is not optimised; set a build type or -O2")
            _write_tarball(into / f"{name}.tar.gz", files.install, name, commit_time)

    def _build_from_tarball(
        self, project: Project, options: RunOptions, tarball: Path, cell_id: str
    ) -> None:
        """Build from the very file that will ship, as its user would: no git and no bootstrap."""
        folder = project.output / "_proof"
        _unpack_gzip(tarball, folder)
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
            self._run(runner, plan, f"{tarball.name} does not build")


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
        if not any(run.job.spec.artifacts for run in _runs_of(job, plan.runs)):
            cause = f'release.jobs names "{job}", which makes no artifacts in tier "{plan.tier}"'
            raise InputError(cause, "Give the job artifacts, and let it run in that tier.")
    return plan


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
    last = tags.everywhere[str(tags.last_release(None, version))]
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

    env = {"SOURCE_DATE_EPOCH": str(commit_time)} | config.settings.env
    release_config = replace(
        config,
        project=replace(config.project, git=config.project.git or system.dist_needs_git),
        settings=replace(config.settings, env=env),
        jobs=jobs,
    )
    return _with_config(project, release_config)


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


def _gather_artifacts(
    project: Project, whole_plan: Plan, shard_plan: Plan, passed: Collection[Run], into: Path
) -> None:
    """Copy the artifacts of release.jobs and of the package jobs into the release.

    A release's files have no folders, so those of a job with several runs get the run's name.
    """
    for job in (*settings_of(project).jobs, *packages.KINDS_BY_JOB):
        passed_runs = _runs_of(job, passed)
        if not passed_runs and _runs_of(job, shard_plan.runs):
            raise RunFailure(f'job "{job}" passed nowhere, so the release would lack its artifacts')
        has_several_runs = len(_runs_of(job, whole_plan.runs)) > 1
        for run in passed_runs:
            prefix = _artifact_prefix(run) if has_several_runs else ""
            _copy_artifacts(RunFiles(project.output, run.id).artifacts, prefix, into)


def _artifact_prefix(run: Run) -> str:
    """Return "CELL-VARIANT-", with whichever of the two tell this run from the job's others."""
    job, cell_id, variant = run.id
    prefix = ""
    if cell_id:
        prefix += f"{cell_id}-"
    # A package job has one variant for each cell, so the variant would add nothing.
    if variant and job not in packages.KINDS_BY_JOB:
        prefix += f"{variant}-"
    return prefix


def _copy_artifacts(folder: Path, prefix: str, into: Path) -> None:
    """Copy the files at any depth under `folder` right into `into`, with a prefix to each name."""
    for path in walk(folder):
        if not path.is_file():
            continue
        target = into / _asset_name(prefix + path.name)
        if target.exists():
            raise InputError(f"two artifacts are named {target.name}", "Rename one.")
        shutil.copyfile(path, target)


def _unpacked_sources(project: Project, snapshot: Snapshot, passed: Collection[Run]) -> Path:
    """Return a folder of the sources to ship: from the dist job, or else from the snapshot."""
    folder = project.output / "_sources"
    if system_of(project).makes_dist(project.source):
        dist_runs = _runs_of(_DIST_JOB, passed)
        if not dist_runs:
            raise RunFailure("the first cell did not build, and the source tarball is made there")
        _unpack_gzip(RunFiles(project.output, dist_runs[0].id).artifacts / _DIST_ARTIFACT, folder)
    else:
        remove(folder)
        with new_archive() as archive:
            snapshot.add_to(archive, "sources", snapshot.names)
            unpack(archive.finish(), folder)
    return next(folder.iterdir())


def _unpack_gzip(tarball: Path, folder: Path) -> None:
    """Replace a folder with the contents of a .tar.gz."""
    remove(folder)
    with gzip.open(tarball) as stream:
        unpack(stream, folder)  # type: ignore[arg-type]


def _write_tarball(target: Path, folder: Path, top_folder: str, mtime: int) -> None:
    """Write a folder as a .tar.gz whose bytes depend on nothing but the files and `mtime`.

    One time for all files also keeps make from regenerating a configure script.
    """
    with (
        replacing(target) as file,
        gzip.GzipFile(filename="", mode="wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for path in walk(folder):
            member = tarfile.TarInfo(str(top_folder / path.relative_to(folder)))
            member.mtime = mtime
            member.mode = 0o755
            if path.is_symlink():
                member.type = tarfile.SYMTYPE
                member.linkname = os.readlink(path)
                tar.addfile(member)
            elif path.is_dir():
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            else:
                status = path.stat()
                member.size = status.st_size
                if not status.st_mode & stat.S_IXUSR:
                    member.mode = 0o644
                with path.open("rb") as content:
                    tar.addfile(member, content)


def _asset_name(text: str) -> str:
    """Make a file name that GitHub keeps as it is, so that SHA256SUMS stays right."""
    return re.sub(r"[^\w.+-]", "-", text, flags=re.ASCII).strip(".")
