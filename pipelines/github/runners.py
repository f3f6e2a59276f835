"""Packs a plan into GitHub jobs: by runner first, then by shared image and compile cache."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipelines.config.model import GitHub
from pipelines.errors import InputError
from pipelines.matrix.cells import Cell
from pipelines.matrix.plan import Run, RunId, with_needs
from pipelines.matrix.shards import connected, split
from pipelines.support.text import comma_separated, count, digest

HOSTED_RUNNERS = {"amd64": "ubuntu-24.04", "arm64": "ubuntu-24.04-arm"}
MOST_JOBS = 256  # GitHub's limit for one matrix

_IMAGE_MINUTES = 30  # added to a job's time limit, for making its images
_MOST_HOSTED_MINUTES = 360
_MOST_SELF_HOSTED_MINUTES = 5 * 24 * 60
_LONGEST_NAME = 85  # GitHub cuts a job's name at 100
_MOST_JOBS_NAMED = 4
_KEY_HALF_LENGTH = 8
# Matches "ubuntu-latest", "ubuntu-24.04" and "ubuntu-24.04-arm".
_HOSTED_LABEL = re.compile(r"ubuntu-(latest|slim|[\d.]+(-arm)?)")

Labels = tuple[str, ...]
"""The `runs-on` of a GitHub job."""


class _Lane(NamedTuple):
    """What the runs of one shard have in common."""

    labels: Labels
    part: int
    """The number of the part of split jobs that it does, or 0 for all other runs."""
    environment: str | None = None


@dataclass(frozen=True, slots=True)
class Shard:
    """The runs of one GitHub job, and its runner."""

    labels: Labels
    runs: list[Run]
    received_builds: frozenset[Run] = frozenset()
    """The builds that another runner does before this shard starts."""
    environment: str | None = None
    """The GitHub environment whose reviewers must approve it."""

    @property
    def phase(self) -> str:
        """Which of the workflow's jobs does it: "first", "later" or "approved"."""
        if self.environment:
            return "approved"
        return "later" if self.received_builds else "first"

    @property
    def name(self) -> str:
        """The GitHub job's name, such as "build, unit in 3 cells: debian-13, gcc"."""
        name = comma_separated(dict.fromkeys(run.job.job for run in self.runs), _MOST_JOBS_NAMED)
        cells = self.describe_cells()
        if cells:
            name += f" in {cells}"
        return name[:_LONGEST_NAME]

    def describe_cells(self) -> str:
        """Name the only cell, or sum up several, as in "4 cells: debian-13, gcc/clang, cuda=13.0".

        Every distro and compiler is listed. Another axis is named only if all cells agree on it.
        """
        cells = self._cells()
        if not cells:
            return ""
        if len(cells) == 1:
            return cells[0].id
        traits = []
        for axis in cells[0].values:
            values = list(dict.fromkeys(cell.values[axis] for cell in cells))
            if axis in ("distro", "compiler"):
                traits.append("/".join(values))
            elif len(values) == 1:
                traits.append(f"{axis}={values[0]}")
        return f"{count(len(cells), 'cell')}: {', '.join(traits)}".removesuffix(": ")

    def matrix_entry(self, number: int, total: int) -> dict[str, object]:
        """Describe the job for the workflow's matrix.

        The entry is small, since a job's outputs are limited. The runs travel in the stored plan.
        """
        cells = self._cells()
        toolchains = sorted({(cell.value("distro"), cell.value("compiler")) for cell in cells})
        # The key's first half alone finds the cache of a job that is much like this one.
        toolchains_key = digest(self.labels, toolchains)[:_KEY_HALF_LENGTH]
        cells_key = digest([cell.id for cell in cells])[:_KEY_HALF_LENGTH]
        # A self-hosted runner stays, and keeps its own caches.
        uses_cache = cells and "self-hosted" not in self.labels
        entry: dict[str, object] = {
            "number": number,
            "shard": f"{number}/{total}",
            "name": self.name,
            "runs-on": list(self.labels),
            "minutes": self._timeout_minutes(),
            "cache": f"{toolchains_key}-{cells_key}" if uses_cache else "",
            "similar": toolchains_key,
        }
        if self.received_builds:
            entry["later"] = True
        if self.environment:
            entry["environment"] = self.environment
        return entry

    def _cells(self) -> list[Cell]:
        return list(dict.fromkeys(run.cell for run in self.runs if run.cell))

    def _timeout_minutes(self) -> int:
        """Allow for each try of each run to use its whole time, as far as GitHub permits."""
        seconds = sum(run.timeout * (1 + (run.job.spec.retries or 0)) for run in self.runs)
        limit = _MOST_HOSTED_MINUTES if _is_hosted(self.labels) else _MOST_SELF_HOSTED_MINUTES
        return min(limit, _IMAGE_MINUTES + math.ceil(seconds / 60))


@dataclass(frozen=True, slots=True)
class Runners:
    """Chooses a runner for each run of a project, and packs the runs into shards."""

    github: GitHub

    def default(self, arch: str = "amd64") -> Labels:
        """Return the labels for work that names no runner."""
        if self.github.runs_on:
            return tuple(map(str, self.github.runs_on))
        return (HOSTED_RUNNERS.get(arch, HOSTED_RUNNERS["amd64"]),)

    def labels_of(self, run: Run) -> Labels:
        """Choose a run's runner: its job's, else that of a job that it needs, else its cell's."""
        # The run itself comes first, and builds come last.
        candidates = sorted(
            with_needs([run]), key=lambda other: (other is not run, other.is_build, str(other))
        )
        for candidate in candidates:
            if candidate.job.spec.runs_on:
                return tuple(map(str, candidate.job.spec_in(candidate.cell).runs_on or ()))
        if not run.cell:
            return self.default()
        if run.cell.raw_settings.runs_on:
            return tuple(map(str, run.cell.settings.runs_on or ()))
        return self.default(run.cell.value("arch"))

    def is_open_to_forks(self, run: Run) -> bool:
        """Say whether a fork's pull request may use a run's runner."""
        labels = self.labels_of(run)
        allowed = {label.lower() for label in self.github.fork_runners}
        return _is_hosted(labels) or all(label.lower() in allowed for label in labels)

    def pack_into_fewest(self, runs: Sequence[Run]) -> list[Shard]:
        """Pack runs into one job for each kind of runner and environment."""
        return self._pack(runs, self._by_lane(runs, spreads_parts=False), most_jobs=0)

    def pack(
        self, runs: Sequence[Run], seconds: Mapping[RunId, float] | None = None
    ) -> list[Shard]:
        """Pack runs into at most `max-jobs` jobs.

        A shard lists all that its runs need. It receives a build from that build's own runner, and
        repeats any other need that belongs to another runner. `seconds` are the runs' last times.
        """
        most_jobs = self.github.max_jobs
        runs_by_lane = self._by_lane(runs, spreads_parts=True)
        if len(runs_by_lane) > most_jobs:
            runs_by_lane = self._by_lane(runs, spreads_parts=False)
        if len(runs_by_lane) > most_jobs:
            cause = f"the plan needs {count(len(runs_by_lane), 'kind')} of runner"
            raise InputError(cause, f"Raise github.max-jobs from {most_jobs}.")
        return self._pack(runs, runs_by_lane, most_jobs, seconds)

    def _pack(
        self,
        runs: Sequence[Run],
        runs_by_lane: Mapping[_Lane, list[Run]],
        most_jobs: int,
        seconds: Mapping[RunId, float] | None = None,
    ) -> list[Shard]:
        """Give each lane a job, and share out any further ones up to `most_jobs`."""
        _refuse_needs_across_architectures(runs)
        work_by_lane: dict[_Lane, list[Run]] = {}
        for lane, own_runs in runs_by_lane.items():
            needed = with_needs(own_runs)
            work_by_lane[lane] = [run for run in runs if run in needed]  # in the plan's order

        job_counts = _share_out_jobs(work_by_lane, most_jobs)
        shards = []
        for lane, work in work_by_lane.items():
            for stretch in split(work, job_counts[lane], seconds):
                if stretch:
                    received = self._builds_done_elsewhere(stretch, lane)
                    shards.append(Shard(lane.labels, stretch, received, lane.environment))
        return shards

    def _by_lane(self, runs: Sequence[Run], *, spreads_parts: bool) -> dict[_Lane, list[Run]]:
        """Group runs by their runner. A part of a split job that nothing needs may get its own."""
        needed = {need for run in runs for need in run.needs}
        runs_by_lane: dict[_Lane, list[Run]] = {}
        for run in runs:
            part = run.job.part if spreads_parts and run not in needed else None
            lane = _Lane(self.labels_of(run), part.number if part else 0, environment_of(run))
            runs_by_lane.setdefault(lane, []).append(run)
        return runs_by_lane

    def _builds_done_elsewhere(self, runs: Sequence[Run], lane: _Lane) -> frozenset[Run]:
        """Return the builds among `runs` that belong to another lane."""
        builds = [run for run in runs if run.is_build]
        return frozenset(build for build in builds if _Lane(self.labels_of(build), 0) != lane)


def environment_of(run: Run) -> str | None:
    """Name the environment that must approve a run: its own, or that of a run that it needs."""
    environments = {need.job.spec.environment for need in with_needs([run])} - {None}
    if len(environments) > 1:
        names = " and ".join(sorted(map(str, environments)))
        fix = "Jobs that need each other share a job on GitHub, which has one environment."
        raise InputError(f"{run} would need the approval of both {names}", fix)
    return str(environments.pop()) if environments else None


def _is_hosted(labels: Labels) -> bool:
    """Say whether labels name one of GitHub's standard Ubuntu runners."""
    return len(labels) == 1 and bool(_HOSTED_LABEL.fullmatch(labels[0]))


def _share_out_jobs(work_by_lane: Mapping[_Lane, list[Run]], most_jobs: int) -> dict[_Lane, int]:
    """Give each lane one job, and each further job to the lane with the fullest jobs."""
    # A group of connected runs cannot be split, so more jobs than groups would be of no use.
    group_counts = {lane: len(connected(work)) for lane, work in work_by_lane.items()}
    total_jobs = min(most_jobs, sum(group_counts.values()))
    job_counts = dict.fromkeys(work_by_lane, 1)
    for _ in range(total_jobs - len(job_counts)):
        fullest = max(job_counts, key=lambda lane: group_counts[lane] / job_counts[lane])
        job_counts[fullest] += 1
    return job_counts


def _refuse_needs_across_architectures(runs: Iterable[Run]) -> None:
    for run in runs:
        if len(_architectures(with_needs([run]))) > 1:
            fix = "Runs that need each other share a runner. Remove the need, or the once."
            raise InputError("a run needs one of another architecture", fix)


def _architectures(runs: Iterable[Run]) -> set[str]:
    return {run.cell.value("arch") for run in runs if run.cell}
