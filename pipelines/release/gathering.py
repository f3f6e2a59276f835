"""Collects into a release the files that its jobs have made."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from pipelines.errors import InputError, RunFailure
from pipelines.matrix.plan import Plan, Run
from pipelines.project.project import Project
from pipelines.release import packages
from pipelines.release.naming import ReleaseFile, asset_name
from pipelines.release.proposal import settings_of
from pipelines.results.storage import RunFiles
from pipelines.support.debug import ignoring
from pipelines.support.files import walk


def gather_artifacts(
    project: Project, version: Version, plan: Plan, passed: Collection[Run], into: Path
) -> Iterator[ReleaseFile]:
    """Copy the artifacts of release.jobs and of the package jobs right into `into`."""
    for job in dict.fromkeys([*settings_of(project).jobs, *packages.KINDS_BY_JOB]):
        passed_runs = [run for run in passed if run.job.job == job]
        if not passed_runs and any(run.job.job == job for run in plan.runs):
            raise RunFailure(f'job "{job}" passed nowhere, so the release would lack its artifacts')
        for run in passed_runs:
            for path in walk(RunFiles(project.output, run.id).artifacts):
                if not path.is_file():
                    continue
                file = _release_file(run, path.name)
                if run.job.spec.wheel:
                    _require_version(project, file, version)
                if (into / file.other_name).exists():
                    raise InputError(f"two artifacts are named {file.name}", "Rename one.")
                shutil.copyfile(path, into / file.other_name)
                yield file


def _release_file(run: Run, name: str) -> ReleaseFile:
    """Describe an artifact. Its other name starts with the run's cell and variant."""
    job, cell, variant = run.id
    parts = [cell or job, variant, name]
    if job in packages.KINDS_BY_JOB:  # it has one variant for each cell
        parts = [cell, name]
    return ReleaseFile(
        kind="python" if run.job.spec.wheel or _version_of_wheel(name) else "artifact",
        name=asset_name(name),
        other_name=asset_name("-".join(filter(None, parts))),
        origin=str(run),
    )


def _version_of_wheel(name: str) -> Version | None:
    with ignoring(InvalidWheelFilename, doing="reading a file's name as a wheel's"):
        return parse_wheel_filename(name)[1]
    return None


def _require_version(project: Project, file: ReleaseFile, version: Version) -> None:
    """Refuse a wheel that calls itself another version than the release's, or that PyPI would."""
    found = _version_of_wheel(file.name)
    if found is None:  # the sdist, whose version the wheel that was built from it has
        return
    if Version(found.public) != version:
        raise InputError(
            f"{file.name} is not of version {version}",
            "Add the file that has the wheel's version to release.version-file.\n"
            "If the version comes from git, set project.git.",
        )
    if found.local and settings_of(project).pypi:
        cause = f"PyPI takes no version with a + in it, as {file.name} has"
        raise InputError(cause, "Tell wheels apart with wheel-name.")
