"""The bodies of the tasks that cut, rebuild and publish releases."""

import contextlib
import dataclasses
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from packaging.version import Version

from pipelines.errors import ExitStatus, InputError
from pipelines.github.environments import require_reviewers
from pipelines.github.event import append_to
from pipelines.github.releases import create_tag, publish_release
from pipelines.github.rest import Api
from pipelines.github.runners import Runners
from pipelines.github.workflows import has_workflows, pending_changes
from pipelines.matrix.plan import Plan, RunId
from pipelines.matrix.shards import parse_shard
from pipelines.project.project import Project, shown
from pipelines.project.tags import read_tag, series_of
from pipelines.release.artifacts import (
    Builder,
    NotGreen,
    ShardOfRelease,
    release_plan,
    require_every_named_cell,
)
from pipelines.release.commits import DEVELOP, PREPARE, complaints, level_of
from pipelines.release.cut import (
    build_next,
    build_tag,
    cut_release,
    join_built,
    one_at_a_time,
    preparation_branch,
    prepare_release,
)
from pipelines.release.manifest import open_sealed
from pipelines.release.proposal import (
    NotPrepared,
    Proposal,
    as_ref,
    branch_of,
    changes_since,
    propose,
    repository_of,
    settings_of,
    tags_of,
    upstream_of,
)
from pipelines.release.transaction import ReleaseTransaction
from pipelines.release.versions import VersionRequest
from pipelines.report.display import display
from pipelines.report.style import Style
from pipelines.report.terminal import render_text
from pipelines.results.report import Report
from pipelines.runner.options import HAND_OVER
from pipelines.runner.preview import obstacles_here
from pipelines.support.actions import is_on_github
from pipelines.support.text import comma_separated, count, printable
from pipelines.tasks import definitions
from pipelines.tasks.common import commands_of, emit, options_of, project_of, say
from pipelines.tasks.flags import BuildFlags

_SHORT_SHA_LENGTH = 10
_MOST_RUNS_NAMED = 3


@contextlib.contextmanager
def _builder(
    task: BuildFlags, project: Project, shard: str | None = None, builds: str | None = None
) -> Iterator[Builder]:
    """Open a Builder that shows its progress. If a release's runs fail, print their report.

    `builds` is the folder in which earlier shards have left their builds.
    """
    options = dataclasses.replace(
        options_of(task, project),
        shared_cache=builds,
        shared_cache_is_read_only=True,
        hand_over=project.output / HAND_OVER,
    )
    try:
        with display(sys.stderr) as progress:
            yield Builder(options, progress, progress.finished, shard, partial(_cut_shard, shard))
    except NotGreen as failure:
        report = Report.of(failure.verdict)
        print(render_text(report, commands_of(task), Style(sys.stderr)), file=sys.stderr)
        raise


def _cut_shard(shard: str | None, tagged: Project, plan: Plan) -> ShardOfRelease:
    """Narrow a release to one shard. A GPU's runner only tests what the cells' own have built."""
    if not shard:
        return ShardOfRelease(plan)
    parts = Runners(tagged.config.github).pack_into_fewest(plan.runs)
    number, total = parse_shard(shard)
    if total != len(parts):
        raise InputError(f"this release has {count(len(parts), 'shard')}, not {total}")
    own = parts[number - 1]
    handed_over: frozenset[RunId] = frozenset()
    if own.phase == "first":
        handed_over = frozenset(run.id for part in parts for run in part.received_builds)
        if any(run.id in handed_over for run in own.runs):
            append_to("GITHUB_OUTPUT", "hands-over=true\n")
    received = frozenset(run.id for run in own.received_builds)
    return ShardOfRelease(Plan(plan.tier, own.runs), handed_over, received)


def _runs_beyond_this_machine(
    task: BuildFlags, project: Project, plan: Plan
) -> dict[str, list[str]]:
    """Name, by the reason, the runs that this machine is known not to be able to do."""
    runs_by_reason: dict[str, list[str]] = {}
    for run, reason in obstacles_here(project, options_of(task, project), plan):
        runs_by_reason.setdefault(reason, []).append(str(run))
    return runs_by_reason


def _require_guarding_environments(project: Project) -> None:
    """In the release workflow, check that the environments which are to guard it have reviewers."""
    if not (is_on_github() and os.environ.get("GITHUB_TOKEN")):
        return
    names = [run.job.spec.environment for run in release_plan(project).runs]
    require_reviewers(filter(None, [*names, settings_of(project).environment]), say)


def release(task: definitions.ReleaseTask) -> None:
    """Cut the next release or prepare it, or finish a release that was cut short."""
    project = project_of(task)
    lock = contextlib.nullcontext() if task.dry_run else one_at_a_time(project)
    with lock:
        if _finish_interrupted_release(task, project):
            return
        proposal = _propose(task, project)
        if has_workflows(project) and pending_changes(project):
            raise InputError("the workflows are out of date", "Run `workflows`, and commit.")
        require_every_named_cell(project)
        plan = release_plan(project)
        cannot_run = _runs_beyond_this_machine(task, project, plan) if task.dry_run else {}
        for warning in proposal.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        if not task.dry_run:
            _carry_out(task, project, proposal)
    emit(
        task,
        lambda: _release_json(task, proposal) | {"cannot_run": cannot_run},
        lambda: "\n".join(
            [
                *_release_lines(task, project, proposal, len(plan.runs)),
                *_cannot_run_lines(cannot_run),
            ]
        ),
    )


def _propose(task: definitions.ReleaseTask, project: Project) -> Proposal:
    """Work out the release. A dry run of one that must be prepared first turns --prepare on."""
    request = VersionRequest(bump=task.bump, version=task.version, pre=task.pre)
    try:
        return propose(project, request, prepare=task.prepare)
    except NotPrepared:
        if not task.dry_run:
            raise
        print("The first step is `release --prepare`.", file=sys.stderr)
        task.prepare = True
        return propose(project, request, prepare=True)


def _carry_out(task: definitions.ReleaseTask, project: Project, proposal: Proposal) -> None:
    """Cut the proposed release, or with --prepare only make its branch."""
    settings = settings_of(project)
    sign = task.sign or settings.sign
    signoff = task.signoff or settings.signoff
    with _builder(task, project) as builder:
        if task.prepare:
            prepare_release(project, proposal, builder, push=task.push, signoff=signoff)
        else:
            cut_release(project, proposal, builder, push=task.push, sign=sign, signoff=signoff)


def _finish_interrupted_release(task: definitions.ReleaseTask, project: Project) -> bool:
    """Finish or drop a release that was cut short. Return True if one was finished."""
    transaction = ReleaseTransaction(repository_of(project))
    journal = transaction.unfinished()
    if not journal:
        return False
    if task.dry_run:
        raise InputError(
            f"the release of {journal.tag} was cut short", "Release again to settle it."
        )
    if not transaction.resume(journal):
        print(f"An attempt at {journal.tag} had reached no one, and was dropped.", file=sys.stderr)
        return False
    text = f"Finished the release of {journal.tag}, which had been cut short."
    emit(task, lambda: {**journal.versions, "tag": journal.tag}, lambda: text)
    return True


def _release_json(task: definitions.ReleaseTask, proposal: Proposal) -> dict[str, object]:
    data: dict[str, object] = {
        **proposal.versions,
        "tag": proposal.tag,
        "notes": proposal.notes,
        "dry_run": task.dry_run,
    }
    if task.prepare:
        data["branch"] = preparation_branch(proposal)
    return data


def _release_lines(
    task: definitions.ReleaseTask, project: Project, proposal: Proposal, run_count: int
) -> Iterator[str]:
    """Yield the version, the notes, and each step that was taken or that a dry run would take."""
    remote = upstream_of(repository_of(project), proposal.branch).remote
    yield _headline(task, proposal) + "\n"
    yield "\n".join(map(printable, proposal.notes.splitlines())) + "\n"
    if proposal.commits:
        files = ", ".join(proposal.release_files) or "no file"
        yield f'commit  "{PREPARE} {proposal.tag}": {files}'
    if task.prepare:
        push = f"git push {remote} {preparation_branch(proposal)}"
        yield f"push    {push}" if task.push else f"Nothing is pushed. To offer it: {push}"
        yield f"Once that branch is merged into {proposal.branch}, `release` tags it."
        return

    tested = "that commit" if proposal.commits else "HEAD"
    yield f"test    {count(run_count, 'run')} of {tested}, and a build from its source tarball"
    yield f"tag     {proposal.tag}, with its files in dist/"
    if proposal.dev_files:
        yield f'commit  "{DEVELOP} {proposal.dev_tag}": {", ".join(proposal.dev_files)}'
    refs = f"{proposal.branch} {proposal.tag}" if proposal.commits else proposal.tag
    push = f"git push --atomic {remote} {refs}"
    yield f"push    {push}" if task.push else f"Nothing is pushed. To publish it: {push}"


def _cannot_run_lines(runs_by_reason: Mapping[str, list[str]]) -> Iterator[str]:
    for reason, runs in runs_by_reason.items():
        yield f"\nThis machine cannot run {comma_separated(runs, _MOST_RUNS_NAMED)}: {reason}."
    if runs_by_reason:
        yield "So the release would fail here. Cut it on another machine, or with `commit: false`"
        yield "let the release workflow do that."


def _headline(task: definitions.ReleaseTask, proposal: Proposal) -> str:
    """Write a line such as "Would release 1.3.0, after 1.2.1"."""
    if task.prepare:
        verb = "Would prepare" if task.dry_run else "Prepared"
    else:
        verb = "Would release" if task.dry_run else "Released"
    headline = f"{verb} {proposal.version}"
    if proposal.previous:
        headline += f", after {proposal.previous}"
    return headline


def dist(task: definitions.DistTask) -> None:
    """Fill dist/ from a tag, from the release that would tag HEAD, or from built shards."""
    project = project_of(task)
    given_modes = [mode for mode in (task.tag, task.next, task.join) if mode]
    if len(given_modes) != 1:
        fix = "To cut a new release, use `release`."
        raise InputError("dist needs --tag, or else one of --next and --join", fix)
    if task.builds and not task.shard:
        raise InputError("--builds is for a later shard", "Give --shard too.")
    if not task.join:
        _require_guarding_environments(project)
    with one_at_a_time(project), _builder(task, project, task.shard, task.builds) as builder:
        if task.join:
            folder = join_built(project, Path(task.join))
        elif task.tag:
            folder = build_tag(project, task.tag, builder)
        else:
            folder = build_next(project, propose(project, VersionRequest()), builder)
        files = [shown(path) for path in open_sealed(folder, whole=False).checksums]
    emit(task, lambda: {"files": files}, lambda: "\n".join(files))


def publish(task: definitions.PublishTask) -> None:
    """Verify the files of a built release, and upload them as a release on GitHub."""
    settings = settings_of(project_of(task))
    manifest, checksums = open_sealed(Path(task.folder))
    version = Version(manifest.release)

    def supersedes(other_tag: str) -> bool:
        """Say whether this release is no older than a tag's. A tag of another form is no rival."""
        other_version = read_tag(other_tag, settings.tag)
        return other_version is None or other_version <= version

    api = Api.from_environment()
    if task.create_tag:
        create_tag(api, manifest.tag, manifest.commit, manifest.notes)
    outcome = publish_release(
        api,
        manifest.tag,
        manifest.notes,
        checksums,
        print,
        prerelease=version.is_prerelease,
        supersedes=supersedes,
        publish=settings.publish,
    )
    print(outcome)
    if task.python_folder:
        Path(task.python_folder).mkdir(parents=True, exist_ok=True)
        for name in manifest.python:
            shutil.copy(Path(task.folder, name), task.python_folder)


def commits(task: definitions.CommitsTask) -> int:
    """Check the messages of the commits since the last release or --since. Fail for a bad one."""
    project = project_of(task)
    settings = settings_of(project)
    series = series_of(branch_of(project))
    since = as_ref(tags_of(project).last_release(series))
    if task.since:
        since = project.commit_named(task.since)
    changes = changes_since(project, since)

    records = []
    lines = []
    has_problems = False
    for change in changes:
        commit = change.commit
        problems = list(complaints(change, settings))
        if problems:
            has_problems = True
        records.append(
            {
                "commit": commit.sha,
                "subject": commit.subject,
                "level": change.level,
                "problems": problems,
            }
        )
        short_sha = commit.sha[:_SHORT_SHA_LENGTH]
        lines.append(printable(f"{short_sha}  {change.level:<5}  {commit.subject}"))
        lines += [printable(f"  problem: {problem}") for problem in problems]

    level = level_of(changes)
    consequence = f"a {level} release" if level else "no release"
    lines.append(f"{count(len(changes), 'commit')}: {consequence}")
    emit(task, lambda: {"commits": records, "level": level}, lambda: "\n".join(lines))
    return ExitStatus.FAILED if has_problems else ExitStatus.OK
