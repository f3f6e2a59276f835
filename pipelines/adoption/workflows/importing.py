"""From what was played to the cells, the jobs and the filters, and to the fate of each old job."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pipelines.adoption.survey import Survey
from pipelines.adoption.workflows.builds import Reading, read_builds
from pipelines.adoption.workflows.checks import check_job
from pipelines.adoption.workflows.facts import Build, Fact, NotCovered
from pipelines.adoption.workflows.leftovers import Leftover
from pipelines.adoption.workflows.playing import Recording
from pipelines.adoption.workflows.plays import Play, flattened
from pipelines.adoption.workflows.reading import Document, Workflow, dump
from pipelines.adoption.workflows.rewriting import calls_local_workflow
from pipelines.adoption.workflows.steps import has_step_for_other_events
from pipelines.adoption.workflows.toolchains import ANY_CUDA, cuda_for_all
from pipelines.github.called import secrets_used_in
from pipelines.matrix.catalogue import Catalogue
from pipelines.support.text import comma_separated

_PUBLISHES = "it may publish something"


@dataclass(kw_only=True, eq=False)
class OldJob:
    """A job of the project's own workflows, and what became of it."""

    workflow: Workflow
    name: str
    plays: list[Play] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    """One for each play."""
    check: dict[str, Any] | None = None
    """The keys of the job that takes its place, if it only checks the sources."""
    obstacle: str | None = None
    """Why it is not covered, whatever its plays did."""
    may_publish: bool = False
    is_under_gate: bool = False
    """Whether the gate is to answer for it, and not its old workflow."""

    @property
    def builds(self) -> list[Build]:
        return [build for reading in self.readings for build in reading.builds]

    @property
    def has_tests(self) -> bool:
        return any(build.jobs for build in self.builds)

    @property
    def reason(self) -> str | None:
        """Why matrix.yaml does not do all that the job did, or None if it does."""
        reasons = [reading.reason for reading in self.readings if reading.reason]
        if self.obstacle or not reasons:
            return self.obstacle
        text = "; ".join(list(dict.fromkeys(reasons))[:3])
        if len(reasons) < len(self.readings):
            return f"in {len(reasons)} of its combinations {text}"
        return text

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for reading in self.readings for note in reading.notes))

    def give_up(self, why: str) -> None:
        """Take back all that was made of the job."""
        self.obstacle = self.obstacle or why
        self.readings = []
        self.check = None

    @property
    def leftover(self) -> Leftover | None:
        """The part of the job that must go on running under the gate, if any must."""
        if not (self.reason and self.is_under_gate):
            return None
        pairs = zip(self.plays, self.readings, strict=False)
        left = [play.matrix for play, reading in pairs if reading.reason]
        distinct = [matrix for index, matrix in enumerate(left) if matrix not in left[:index]]
        is_part = 0 < len(left) < len(self.plays) and all(left) and not self.obstacle
        return Leftover(self.workflow, self.name, distinct if is_part else None)


@dataclass(frozen=True)
class Import:
    """All that the project's own workflows have given."""

    jobs: list[OldJob]

    @property
    def builds(self) -> list[Build]:
        """The builds that become cells. First comes the plainest one that has tests."""
        builds = [build for job in self.jobs for build in job.builds]
        return sorted(builds, key=_rank_as_first_cell)

    @property
    def hints(self) -> list[Build]:
        return [hint for job in self.jobs for reading in job.readings for hint in reading.hints]

    @property
    def leftovers(self) -> list[Leftover]:
        return [job.leftover for job in self.jobs if job.leftover]

    @property
    def covered_workflows(self) -> list[Workflow]:
        """The workflows from which any cell or job was made."""
        covered = {job.workflow.name: job.workflow for job in self.jobs if job.builds or job.check}
        return list(covered.values())

    def path_filter(self) -> dict[str, list[str]]:
        """Return the `paths` or `paths-ignore` that starts a build whenever an old one started."""
        workflows = [job.workflow for job in self.jobs if job.builds]
        triggers = [workflow.triggers[str(workflow.event)] for workflow in workflows]
        for key in ("paths", "paths-ignore"):
            lists = [_as_list(trigger.get(key)) for trigger in triggers]
            if not (lists and all(lists)):
                continue
            if all(patterns == lists[0] for patterns in lists):
                return {key: lists[0]}
            if key == "paths":
                every = [pattern for patterns in lists for pattern in patterns]
                return {key: [each for each in dict.fromkeys(every) if not each.startswith("!")]}
            shared = [each for each in lists[0] if all(each in patterns for patterns in lists)]
            has_negation = any(each.startswith("!") for patterns in lists for each in patterns)
            return {key: shared} if shared and not has_negation else {}
        return {}

    def branches(self) -> list[str]:
        """List the branches on which a push started a workflow that is covered or copied."""
        workflows = [*self.covered_workflows, *(each.workflow for each in self.leftovers)]
        pushes = [workflow.triggers.get("push", {}) for workflow in workflows]
        return list(
            dict.fromkeys(name for push in pushes for name in _as_list(push.get("branches")))
        )


def _as_list(value: Any) -> list[str]:
    return [str(value)] if isinstance(value, str) else [str(item) for item in value or ()]


def _rank_as_first_cell(build: Build) -> tuple[bool, ...]:
    keys = {fact.key for fact in build.facts}
    return (
        not build.jobs,
        build.values["arch"] != "amd64",
        "image" in keys or not build.values["distro"].startswith(("ubuntu", "debian")),
        "allow-failure" in keys,
    )


def import_workflows(
    workflows: Sequence[Workflow], recording: Recording, survey: Survey, catalogue: Catalogue
) -> Import:
    """Work out what becomes of each job of the workflows."""
    jobs = []
    for workflow in workflows:
        if workflow.fault:
            jobs.append(OldJob(workflow=workflow, name="", obstacle=workflow.fault))
        is_only_called = set(workflow.triggers) <= {"workflow_call"}
        for name, document in () if is_only_called else workflow.jobs.items():
            job = OldJob(workflow=workflow, name=name, may_publish=workflow.publishes(name))
            plays = [p for p in recording.plays if (p.workflow, p.job) == (workflow.name, name)]
            job.plays = _in_declared_order(plays, document)
            job.readings = [read_builds(play, survey, catalogue) for play in job.plays]
            job.obstacle = _obstacle(job, document, recording)
            if job.builds and has_step_for_other_events(document, job.plays):
                for reading in job.readings:
                    reading.reason = reading.reason or "it has a step for other events or branches"
            if workflow.event == "push" and job.may_publish and not job.has_tests:
                job.give_up(_PUBLISHES)
            if not job.obstacle:
                _read_plays_without_builds(job, document, catalogue)
            if job.may_publish:  # which a play of an ordinary change need not show
                job.obstacle = job.obstacle or _PUBLISHES
            jobs.append(job)
    _keep_one_build_system(jobs, survey)
    old = Import(jobs)
    _complete_cuda(old.builds, survey, catalogue)
    # A workflow that runs only on a push, and builds nothing, is likely to publish something.
    covered = [workflow.name for workflow in old.covered_workflows]
    for job in jobs:
        tests_changes = job.workflow.event == "pull_request" or job.workflow.name in covered
        # A copy would publish from the branches of all the workflows, and no longer by hand.
        job.is_under_gate = tests_changes and bool(recording.plays) and not job.may_publish
    return old


def _obstacle(job: OldJob, document: Document, recording: Recording) -> str | None:
    workflow = job.workflow
    if not workflow.event:
        return workflow.purpose
    if "uses" in document and not calls_local_workflow(document):
        return f"it calls {str(document['uses']).partition('@')[0]}"
    if not job.plays:
        return (
            f"it could not be played: {recording.errors.get(workflow.name, 'its matrix is empty')}"
        )
    if "services" in document:
        return f"it needs the service {comma_separated(map(str, document['services']))}"
    secrets = secrets_used_in(dump(document.get("steps") or []))
    if secrets and not any(reading.reason for reading in job.readings):
        return f"it uses the secret {comma_separated(secrets)}"
    return None


def _read_plays_without_builds(job: OldJob, document: Document, catalogue: Catalogue) -> None:
    """Make a job of one that only checks the sources, or else say why each such play is left."""
    unread = [reading for reading in job.readings if not reading.builds and not reading.reason]
    if not unread:
        return
    reason = "no build of the project was seen"
    if len(unread) == len(job.readings):
        try:
            job.check = check_job(job.workflow, document, job.plays, catalogue)
        except NotCovered as why:
            reason = str(why)
        else:
            return
    for reading in unread:
        reading.reason = reason


def _complete_cuda(builds: Sequence[Build], survey: Survey, catalogue: Catalogue) -> None:
    """Give each CUDA build a version, and the parts that a whole toolkit had without asking."""
    unversioned = [build for build in builds if build.values["cuda"] == ANY_CUDA]
    version = cuda_for_all({build.values["distro"] for build in unversioned}, catalogue)
    for build in unversioned:
        build.values["cuda"] = version
    for build in builds:
        if build.values["cuda"] != "none":
            parts = [Fact("cuda-packages", name) for name in survey.cuda_packages]
            build.facts += [part for part in parts if part not in build.facts]


def _keep_one_build_system(jobs: Sequence[OldJob], survey: Survey) -> None:
    """A matrix.yaml has one build system, so keep the one that most builds with tests use."""
    builds = [build for job in jobs for build in job.builds]
    votes = Counter((build.system, build.subfolder) for build in builds if build.jobs)
    votes = votes or Counter((build.system, build.subfolder) for build in builds)
    if not votes:
        return
    winner = max(votes, key=lambda choice: (votes[choice], choice[0] == survey.system))
    for reading in (reading for job in jobs for reading in job.readings):
        for build in list(reading.builds):
            if (build.system, build.subfolder) != winner:
                reading.builds.remove(build)
                reading.reason = f"it builds with {build.system}, and the cells with {winner[0]}"


def _in_declared_order(plays: list[Play], job: Document) -> list[Play]:
    """Sort a job's plays as its matrix lists their values, since act takes them in any order."""
    declared = list(dict.fromkeys(_declared_labels(job)))

    def rank(play: Play) -> tuple[list[int], str]:
        places = [index for index, label in enumerate(declared) if label in play.labels.items()]
        return places, str(sorted(play.labels.items())) + str([call.program for call in play.calls])

    return sorted(plays, key=rank)


def _declared_labels(job: Document) -> Iterator[tuple[str, str]]:
    strategy = job.get("strategy")
    matrix = strategy.get("matrix") if isinstance(strategy, dict) else None
    for key, values in matrix.items() if isinstance(matrix, dict) else ():
        if key != "exclude" and isinstance(values, list):
            for value in values:
                yield from flattened({key: value}).items()
