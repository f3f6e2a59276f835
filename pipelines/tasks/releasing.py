"""The bodies of the tasks that cut, rebuild and publish releases."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from pipelines.errors import ExitStatus, InputError
from pipelines.github.releases import create_tag, publish_release
from pipelines.github.rest import Api
from pipelines.github.runners import Runners
from pipelines.github.workflows import has_workflows, pending_changes
from pipelines.matrix.plan import Plan
from pipelines.matrix.shards import parse_shard
from pipelines.project.project import Project, shown
from pipelines.project.tags import read_tag, series_of
from pipelines.release.artifacts import Builder, NotGreen, release_plan, require_every_named_cell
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
from pipelines.support.text import count, printable
from pipelines.tasks import definitions
from pipelines.tasks.common import commands_of, emit, options_of, project_of
from pipelines.tasks.flags import BuildFlags


@contextlib.contextmanager
def _builder(task: BuildFlags, project: Project, shard: str | None = None) -> Iterator[Builder]:
    def cut_shard(tagged: Project, plan: Plan) -> Plan:
        if not shard:
            return plan
        parts = Runners(tagged.config.github).pack_into_fewest(plan.runs)
        index, total = parse_shard(shard)
        if total != len(parts):
            raise InputError(f"this release has {count(len(parts), 'shard')}, not {total}")
        return Plan(plan.tier, parts[index - 1].runs)

    try:
        with display(sys.stderr) as shown:
            yield Builder(options_of(task, project), shown, shown.finished, shard, cut_shard)
    except NotGreen as failure:
        report = Report.of(failure.verdict)
        print(render_text(report, commands_of(task), Style(sys.stderr)), file=sys.stderr)
        raise


def release(task: definitions.ReleaseTask) -> None:
    project = project_of(task)
    with contextlib.nullcontext() if task.dry_run else one_at_a_time(project):
        if _resumed(task, project):
            return
        request = VersionRequest(bump=task.bump, version=task.version, pre=task.pre)
        try:
            proposal = propose(project, request, prepare=task.prepare)
        except NotPrepared:
            if not task.dry_run:
                raise
            print("The first step is `release --prepare`.", file=sys.stderr)
            task.prepare = True
            proposal = propose(project, request, prepare=True)
        if has_workflows(project) and pending_changes(project):
            raise InputError("the workflows are out of date", "Run `workflows`, and commit.")
        require_every_named_cell(project)
        runs = len(release_plan(project).runs)
        for warning in proposal.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        settings = settings_of(project)
        sign = task.sign or settings.sign
        signoff = task.signoff or settings.signoff
        if task.prepare and not task.dry_run:
            with _builder(task, project) as builder:
                prepare_release(project, proposal, builder, push=task.push, signoff=signoff)
        elif not task.dry_run:
            with _builder(task, project) as builder:
                cut_release(project, proposal, builder, push=task.push, sign=sign, signoff=signoff)
    emit(
        task,
        lambda: {
            **proposal.versions,
            "tag": proposal.tag,
            "notes": proposal.notes,
            "dry_run": task.dry_run,
            **({"branch": preparation_branch(proposal)} if task.prepare else {}),
        },
        lambda: "\n".join(_story(task, project, proposal, runs)),
    )


def _resumed(task: definitions.ReleaseTask, project: Project) -> bool:
    transaction = ReleaseTransaction(repository_of(project))
    if not (journal := transaction.unfinished()):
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


def _story(
    task: definitions.ReleaseTask, project: Project, proposal: Proposal, runs: int
) -> Iterator[str]:
    remote, _ = upstream_of(repository_of(project), proposal.branch)
    would, did = ("Would prepare", "Prepared") if task.prepare else ("Would release", "Released")
    yield f"{would if task.dry_run else did} {proposal.version}" + (
        f", after {proposal.previous}\n" if proposal.previous else "\n"
    )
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
    yield f"test    {count(runs, 'run')} of {tested}, and a build from its source tarball"
    yield f"tag     {proposal.tag}, with its files in dist/"
    if proposal.dev_files:
        yield f'commit  "{DEVELOP} {proposal.dev_tag}": {", ".join(proposal.dev_files)}'
    refs = f"{proposal.branch} {proposal.tag}" if proposal.commits else proposal.tag
    push = f"git push --atomic {remote} {refs}"
    yield f"push    {push}" if task.push else f"Nothing is pushed. To publish it: {push}"


def dist(task: definitions.DistTask) -> None:
    project = project_of(task)
    if sum(map(bool, (task.tag, task.next, task.join))) != 1:
        fix = "To cut a new release, use `release`."
        raise InputError("dist needs --tag, or else one of --next and --join", fix)
    with one_at_a_time(project), _builder(task, project, task.shard) as builder:
        if task.join:
            folder = join_built(project, Path(task.join))
        elif task.tag:
            folder = build_tag(project, task.tag, builder)
        else:
            folder = build_next(project, propose(project, VersionRequest()), builder)
        files = list(map(shown, open_sealed(folder, whole=False)[1]))
    emit(task, lambda: {"files": files}, lambda: "\n".join(files))


def publish(task: definitions.PublishTask) -> None:
    settings = settings_of(project_of(task))
    manifest, files = open_sealed(Path(task.folder))
    version = Version(manifest.release)
    api = Api.from_environment()
    if task.create_tag:
        create_tag(api, manifest.tag, manifest.commit, manifest.notes)
    said = publish_release(
        api,
        manifest.tag,
        manifest.notes,
        files,
        print,
        prerelease=version.is_prerelease,
        supersedes=lambda tag: (read_tag(tag, settings.tag) or version) <= version,
        publish=settings.publish,
    )
    print(said)


def commits(task: definitions.CommitsTask) -> int:
    project = project_of(task)
    settings = settings_of(project)
    last = as_ref(tags_of(project).last_release(series_of(branch_of(project))))
    changes = changes_since(project, project.commit_named(task.since) if task.since else last)
    level = level_of(changes)
    found = [
        {
            "commit": each.commit.sha,
            "subject": each.commit.subject,
            "level": each.level,
            "problems": list(complaints(each, settings)),
        }
        for each in changes
    ]
    lines = []
    for each in found:
        lines.append(printable(f"{each['commit'][:10]}  {each['level']:<5}  {each['subject']}"))
        lines += [printable(f"  problem: {problem}") for problem in each["problems"]]
    lines.append(
        f"{count(len(changes), 'commit')}: {f'a {level} release' if level else 'no release'}"
    )
    emit(task, lambda: {"commits": found, "level": level}, lambda: "\n".join(lines))
    return ExitStatus.FAILED if any(each["problems"] for each in found) else ExitStatus.OK
