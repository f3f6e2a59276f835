"""Builds and tests a release's commit, and packs what that made."""

import dataclasses
import gzip
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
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
from pipelines.release.tarballs import write_tarball
from pipelines.results.result import Result
from pipelines.results.storage import RunFiles
from pipelines.results.verdict import Verdict
from pipelines.runner.claims.facts import gather_facts
from pipelines.runner.compiles import is_optimised, read_commands
from pipelines.runner.options import RunOptions
from pipelines.runner.runner import Runner, open_runner
from pipelines.runner.systems import system_of
from pipelines.support.archives import new_archive, unpack
from pipelines.support.files import remove, walk
from pipelines.support.progress import Progress

_DIST_JOB = "source-tarball"
_LIST_PACKAGES = "dpkg-query -W 2>/dev/null || rpm -qa --qf '%{NAME}\\t%{VERSION}-%{RELEASE}\\n'"


class NotGreen(RunFailure):
    """A release's runs did not pass."""

    def __init__(self, cause: str, verdict: Verdict) -> None:
        super().__init__(cause)
        self.status = verdict.status or ExitStatus.FAILED
        self.verdict = verdict


@dataclass(frozen=True, slots=True)
class Builder:
    """A maker of a release's files."""

    options: RunOptions
    progress: Progress
    finished: Callable[[Result], None]
    shard: str | None = None
    cut_shard: Callable[[Project, Plan], Plan] = lambda _, plan: plan

    def make(self, project: Project, version: Version, tag: str, notes: str, into: Path) -> None:
        """Test a clean checkout of the tag, and put its files in the folder `into`."""
        time = int(repository_of(project).run("show", "-s", "--format=%ct", "HEAD"))
        stem = f"{_file_name(project.name)}-{version}"
        require_every_named_cell(project)
        project = _for_release(project, time, self._package_jobs(project, version))
        options = dataclasses.replace(self.options, releasing=version)
        whole = release_plan(project)
        for guard in (job for job in project.matrix.variants if job.spec.abi):
            if not any(run.job.job == guard.job for run in whole.runs):
                cause = f'job "{guard.job}" guards the ABI in no cell of tier "{whole.tier}"'
                raise InputError(cause, "Widen its when, or release another tier.")
        plan = self.cut_shard(project, whole)
        # The source tarball comes from one shard.
        first = (r for r in whole.runs if r.job.job == _DIST_JOB or r.is_build)
        has_sources = max(first, key=lambda run: not run.is_build) in plan.runs
        remove(into)
        into.mkdir(parents=True)
        with open_runner(project, options, self.progress) as runner:
            if settings_of(project).packages and not runner.engine.abilities.images:
                raise InputError("packages are tried in a clean image", "Leave out --engine host.")
            passed = self._run(runner, plan, f"{tag} did not pass its tests")
            _require_compatible(project, version, passed)
            builds = [run for run in passed if run.is_build]
            cells = [_record(runner, run) for run in builds]
            shipped = (run for run in builds if run.cell and not run.cell.settings.sanitize)
            for run in shipped if settings_of(project).binaries else ():
                name = f"{stem}-{run.id[1]}"
                files = RunFiles(project.output, run.id)
                if not is_optimised(read_commands(files.compile_commands)):
                    self.progress.say(f"warning: {name} is not optimised; set a build type or -O2")
                write_tarball(into / f"{name}.tar.gz", files.install, name, time)
            for run in passed:
                if (kind := packages.JOBS.get(run.job.job)) and not kind.is_source:
                    packages.try_packages(runner, run, RunFiles(project.output, run.id))
            _gather_artifacts(project, whole, plan, passed, into)
            sources = _unpacked_sources(project, runner.snapshot, passed) if has_sources else None
        if sources:
            write_tarball(into / f"{stem}.tar.gz", sources, stem, time)
            self._prove(project, options, into / f"{stem}.tar.gz", cells[0].id)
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
        """Run only the jobs that hold a version to the ABI."""
        project = _for_release(project, 0, {})
        whole = release_plan(project)
        plan = whole.narrowed(run for run in whole.runs if run.job.spec.abi)
        if plan.runs:
            options = dataclasses.replace(self.options, releasing=version)
            with open_runner(project, options, self.progress) as runner:
                passed = self._run(runner, plan, f"{version} breaks the ABI")
            _require_compatible(project, version, passed)

    def _package_jobs(self, project: Project, version: Version) -> dict[str, JobConfig]:
        author = repository_of(project).run("show", "-s", "--format=%an <%ae>", "HEAD").strip()
        plan = release_plan(project)
        with open_runner(project, self.options, self.progress) as runner:
            subject = partial(packages.Subject, project, version, author, runner)
            kinds = settings_of(project).packages
            return {f"{kind}-package": packages.package_job(kind, plan, subject) for kind in kinds}

    def _run(self, runner: Runner, plan: Plan, complaint: str) -> dict[Run, Result]:
        """Do a plan, and return its runs that passed, and any others that break the ABI."""
        verdict = runner.run_to_end(plan, self.finished)
        results = {r.id: r for r in verdict.results if r.status == "passed" or r.breaks_abi}
        passed = {run: results[run.id] for run in plan.runs if run.id in results}
        builds = [run for run in plan.runs if run.is_build]
        if not verdict.passed or (builds and passed.keys().isdisjoint(builds)):
            raise NotGreen(complaint, verdict)
        return passed

    def _prove(self, project: Project, options: RunOptions, tarball: Path, cell: str) -> None:
        """Build from the very file that will ship, as its user would: no git and no bootstrap."""
        folder = project.output / "_proof"
        _unpack_gzip(tarball, folder)
        (source,) = folder.iterdir()
        config = project.config
        system = system_of(project)
        top = source / (config.project.subfolder or "")
        steps = Steps(bootstrap="" if (top / "configure").exists() else None)
        unpacked = replace(
            config,
            project=replace(config.project, source=str(source), git=False, system=system.name),
            overrides=(*config.overrides, Override(when={}, steps=steps, allow_failure=False)),
            jobs={},
        )
        proof = _with_config(project, unpacked)
        with open_runner(proof, options, self.progress) as runner:
            plan = make_plan(proof.matrix, Choice(only=(cell,)), "build")
            self._run(runner, plan, f"{tarball.name} does not build")


def require_every_named_cell(project: Project) -> None:
    if vanished := next(project.matrix.tiers.vanished(), None):
        raise InputError(vanished, "To release without it, exclude those cells.")


def release_plan(project: Project) -> Plan:
    settings = settings_of(project)
    plan = make_plan(project.matrix, Choice(matrix=True, tier=settings.tier))
    for kind in settings.packages:
        packages.cells_for(kind, plan)
    for job in settings.jobs:
        if not any(run.job.job == job and run.job.spec.artifacts for run in plan.runs):
            cause = f'release.jobs names "{job}", which makes no artifacts in tier "{plan.tier}"'
            raise InputError(cause, "Give the job artifacts, and let it run in that tier.")
    return plan


def _require_compatible(project: Project, version: Version, results: Mapping[Run, Result]) -> None:
    """Refuse a version that promises users they need not rebuild. Before 1.0, a minor does not."""
    if breaking := next((run for run, result in results.items() if result.breaks_abi), None):
        tags = tags_of(project)
        last = tags.everywhere[str(tags.last_release(None, version))]
        digits = 1 if version.major else 2
        if last.release[:digits] == version.release[:digits]:
            cause = f"{version} breaks the ABI of {last}, as {breaking} found"
            level = "major" if version.major else "minor"
            raise RunFailure(cause, f"Ask for another version, with --bump {level}.")


def _for_release(project: Project, time: int, more_jobs: Mapping[str, JobConfig]) -> Project:
    config = project.config
    system = system_of(project)
    fixed_time = {"SOURCE_DATE_EPOCH": str(time)}
    # The ABI is held to the version whichever tier is released.
    jobs = {name: replace(job, tiers=None) if job.abi else job for name, job in config.jobs.items()}
    jobs |= more_jobs
    if system.makes_dist(project.source):
        command = f'{system.dist}\nmv "${{made[@]}}" source.tar.gz'
        jobs[_DIST_JOB] = JobConfig(
            run=command, once=True, artifacts=("source.tar.gz",), allow_failure=False
        )
    changed = replace(
        config,
        project=replace(config.project, git=config.project.git or system.dist_needs_git),
        settings=replace(config.settings, env=fixed_time | config.settings.env),
        jobs=jobs,
    )
    return _with_config(project, changed)


def _with_config(project: Project, config: Config) -> Project:
    return Project(project.file, resolve_matrix(config, project.matrix.catalogue, Problems()))


def _record(runner: Runner, run: Run) -> CellRecord:
    spec = runner.spec(run)
    listed = bytearray()
    assert spec.cell is not None
    image = runner.images.wait_for(spec)
    wanted = WorkspaceSpec(tree=runner.inputs(run, image).tree.name, image=image)
    with runner.engine.workspace(wanted, runner.stop) as workspace:
        facts = gather_facts(workspace, spec, lambda _: None, runner.stop)
        if workspace.run(["bash", "-c", _LIST_PACKAGES], listed.extend, runner.stop):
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
        packages=dict(sorted(re.findall(r"^(\S+)\t(\S+)$", listed.decode(), re.MULTILINE))),
    )


def _gather_artifacts(
    project: Project, whole: Plan, shard: Plan, passed: Collection[Run], into: Path
) -> None:
    """Copy the jobs' artifacts into the release.

    A release's files have no folders, so those of a job with several runs get the run's name.
    """
    for job in (*settings_of(project).jobs, *packages.JOBS):
        runs = [run for run in passed if run.job.job == job]
        has_several = sum(run.job.job == job for run in whole.runs) > 1
        if not runs and any(run.job.job == job for run in shard.runs):
            raise RunFailure(f'job "{job}" passed nowhere, so the release would lack its artifacts')
        for run in runs:
            parts = run.id[1 : 2 if job in packages.JOBS else 3]
            prefix = "".join(f"{part}-" for part in parts if part and has_several)
            for path in _files_under(RunFiles(project.output, run.id).artifacts):
                target = into / _file_name(prefix + path.name)
                if target.exists():
                    raise InputError(f"two artifacts are named {target.name}", "Rename one.")
                shutil.copyfile(path, target)


def _files_under(folder: Path) -> Iterator[Path]:
    return (path for path in walk(folder) if path.is_file())


def _unpacked_sources(project: Project, snapshot: Snapshot, passed: Collection[Run]) -> Path:
    folder = project.output / "_sources"
    if system_of(project).makes_dist(project.source):
        run = next((run for run in passed if run.job.job == _DIST_JOB), None)
        if run is None:
            raise RunFailure("the first cell did not build, and the source tarball is made there")
        _unpack_gzip(RunFiles(project.output, run.id).artifacts / "source.tar.gz", folder)
    else:
        remove(folder)
        with new_archive() as archive:
            snapshot.add_to(archive, "sources", snapshot.names)
            unpack(archive.finish(), folder)
    return next(folder.iterdir())


def _unpack_gzip(tarball: Path, folder: Path) -> None:
    remove(folder)
    with gzip.open(tarball) as stream:
        unpack(stream, folder)  # type: ignore[arg-type]


def _file_name(text: str) -> str:
    """Make a name that GitHub keeps as it is, so that SHA256SUMS stays right."""
    return re.sub(r"[^\w.+-]", "-", text, flags=re.ASCII).strip(".")
