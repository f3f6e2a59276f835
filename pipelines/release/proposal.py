"""What a release would be, and all that must hold before it is cut. Changes nothing."""

import datetime
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from pipelines.config.model import ReleaseConfig
from pipelines.errors import InputError
from pipelines.git import Repository
from pipelines.matrix.paths import matches
from pipelines.project.project import Project
from pipelines.project.tags import Tags, read_tag, series_of, tag_for
from pipelines.release.changelog import (
    notes_from_commits,
    section_of,
    with_section,
    without_section,
)
from pipelines.release.commits import Change, classify, level_of, prefix_table, prepared_tag
from pipelines.release.history import own_commits, without_reverted
from pipelines.release.version_file import VersionFile
from pipelines.release.versions import History, VersionRequest, choose_version, next_dev
from pipelines.support.text import comma_separated, decode_text

TAG_ONLY = "Set `commit: false` under `release:` in matrix.yaml."

Files = dict[str, bytes]
"""New contents, by path from the root of the repository."""


class NotPrepared(InputError):
    """HEAD is to be tagged as it is, and its version files have another version."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    """The release that would be cut: its version, notes and files."""

    branch: str
    head: str
    previous: Version | None
    version: Version
    next_dev: Version | None
    tag: str
    dev_tag: str
    notes: str
    commits: bool
    """Whether `release_files` are committed. If not, HEAD is tagged as it is."""
    release_files: Files
    dev_files: Files
    warnings: list[str]

    @property
    def versions(self) -> dict[str, str | None]:
        named = {"previous": self.previous, "version": self.version, "next_dev": self.next_dev}
        return {name: str(value) if value else None for name, value in named.items()}


def settings_of(project: Project) -> ReleaseConfig:
    return project.config.release or ReleaseConfig()


def repository_of(project: Project) -> Repository:
    if not (project.repository and project.commit):
        raise InputError(f"{project.folder} has no git commit", "Releases are cut from commits.")
    return project.repository


def changes_since(project: Project, ref: str | None) -> list[Change]:
    repository_of(project)
    commits = without_reverted(own_commits(project, ref))
    return classify(commits, prefix_table(settings_of(project).prefixes))


def tags_of(project: Project) -> Tags:
    return Tags(repository_of(project), settings_of(project).tag, str(project.commit))


def branch_of(project: Project) -> str:
    return repository_of(project).branch() or ""


def upstream_of(repository: Repository, branch: str) -> tuple[str, str]:
    """Return the remote, and the branch's name there."""
    remote = repository.ask("config", f"branch.{branch}.remote") or "origin"
    return remote, repository.ask("config", f"branch.{branch}.merge") or f"refs/heads/{branch}"


def as_ref(tag: str | None) -> str | None:
    return tag and f"refs/tags/{tag}"


def propose(project: Project, request: VersionRequest, *, prepare: bool = False) -> Proposal:
    """Propose a release; or with `prepare`, the commit that a later one will tag."""
    repository = repository_of(project)
    settings = settings_of(project)
    head = str(project.commit)
    branch = branch_of(project)
    tags = tags_of(project)
    if prepare and settings.commit:
        raise InputError("--prepare is for a protected branch", TAG_ONLY)
    if obstacles := list(_obstacles(repository, settings, branch)):
        raise InputError("cannot release", "\n".join(obstacles))
    last = tags.last_release(series_of(branch))
    commits = settings.commit or prepare
    warnings = list(_missing_tags(tags, upstream_of(repository, branch)[0], last))
    changes = changes_since(project, as_ref(last))
    files = _version_files(project, head)
    history = History(
        branch=branch,
        reachable=list(tags.reachable.values()),
        everywhere=list(tags.everywhere.values()),
        level=level_of(changes),
        in_version_file=files[0].read() if files else None,
        branched=tags.everywhere[last] if last and last not in tags.reachable else None,
    )
    if not commits and request == VersionRequest():
        request = VersionRequest(version=_prepared_version(project, history, last))
    version = choose_version(history, request)
    tag = tag_for(version, settings.tag)
    if tag in repository.tags() or repository.ask("check-ref-format", f"refs/tags/{tag}") is None:
        raise InputError(f'"{tag}" cannot be a new tag', "Check release.tag.")
    newest = max(
        filter(None, [*tags.reachable, last]), key=tags.everywhere.__getitem__, default=None
    )
    previous = tags.everywhere[newest] if newest else None
    is_again = previous and previous.is_prerelease and version.is_prerelease
    if is_again and not changes_since(project, as_ref(newest)):
        raise InputError(f"nothing to release: there is no commit since {newest}")
    notes = notes_of(project, head, version, changes)
    develops = settings.commit and settings.dev_version and not version.is_prerelease
    dev = next_dev(version) if develops else None
    written = {file.name: file.with_version(version) for file in files}
    if not commits and (
        stale := [file.name for file in files if file.content != written[file.name]]
    ):
        fix = "Run `release --prepare`, merge the branch that it makes, pull, and release again."
        raise NotPrepared(f"the version in {comma_separated(stale)} is not {version}", fix)
    return Proposal(
        branch=branch,
        head=head,
        previous=previous,
        version=version,
        next_dev=dev,
        tag=tag,
        dev_tag=tag_for(dev, settings.tag) if dev else "",
        notes=notes,
        commits=commits,
        release_files=_changelog(project, head, tag, notes, last) | written if commits else {},
        dev_files={file.name: file.with_version(dev) for file in files} if dev else {},
        warnings=[
            *warnings,
            *_unread_tags(repository, tags.everywhere, version),
            *_guess(history, request, version),
        ],
    )


def _prepared_version(project: Project, history: History, last: str | None) -> str | None:
    """Find the version that a merged preparation, or a person, has already chosen."""
    tag = prepared_tag(own_commits(project, as_ref(last)))
    for version in (read_tag(tag or "", settings_of(project).tag), history.in_version_file):
        is_ahead = version and (not history.last_final or version > history.last_final)
        if version and is_ahead and not (version.is_devrelease or version in history.everywhere):
            return str(version) if len(version.release) == 3 else None
    return None


def _missing_tags(tags: Tags, remote: str, last: str | None) -> Iterator[str]:
    """Refuse a clone that lacks a later release than its own last one, and warn if unsure."""
    theirs = tags.only_at(remote)
    if theirs is None:
        yield f"{remote} cannot be reached, so this clone may lack some of its tags"
    elif later := [tag for tag, its in theirs.items() if not last or its > tags.everywhere[last]]:
        cause = f"{remote} has releases that this clone lacks: {comma_separated(later)}"
        raise InputError(cause, "Run `git fetch --tags`.")


def notes_of(project: Project, commit: str, version: Version, changes: list[Change]) -> str:
    name = settings_of(project).notes_from
    if not name:
        return notes_from_commits(changes, by_subsystem=settings_of(project).subjects == "any")
    content = repository_of(project).file_at(commit, _from_root(project, name)) or b""
    if notes := section_of(decode_text(content), version):
        return notes
    raise InputError(
        f"{name} has no section for {version}", f"Add one under `# {version}`; commit."
    )


def _obstacles(repository: Repository, settings: ReleaseConfig, branch: str) -> Iterator[str]:
    if not branch:
        yield "HEAD is detached. Check out the branch to release."
    elif not matches(settings.branches, branch):
        allowed = comma_separated(settings.branches)
        yield f"Branch {branch} is not among release.branches ({allowed})."
    if repository.is_shallow():
        yield "The clone is shallow. Run `git fetch --unshallow --tags`."
    if dirty := repository.run("status", "--porcelain", "--untracked-files=normal").splitlines():
        yield f"Commit or stash first: {comma_separated(line[3:] for line in dirty)}."
    if (repository.ask("rev-list", "--count", "HEAD..@{upstream}") or "0") != "0":
        yield f"{branch} is behind its upstream. Pull first."
    if repository.ask("var", "GIT_COMMITTER_IDENT") is None:
        yield "git does not know who you are. Set user.name and user.email."


def _unread_tags(
    repository: Repository, read: dict[str, Version], version: Version
) -> Iterator[str]:
    unread = [
        tag
        for tag in repository.tags()
        if tag not in read
        and (number := re.search(r"(\d+(?:\.\d+)+)", tag, re.ASCII))
        and Version(number[1]) >= version
    ]
    if unread:
        names = comma_separated(unread)
        yield f"no form in release.tag reads {names}; if these are releases, add theirs"


def _guess(history: History, request: VersionRequest, version: Version) -> Iterator[str]:
    if not (history.last_final or history.reachable or history.in_version_file or request.version):
        yield (
            f"no tag and no version file gives a version, so {version} is taken for the first; "
            "pass --version, or set release.version-file"
        )


def _from_root(project: Project, name: str, *, in_source: bool = False) -> str:
    """Name a file from the root, through any links, so that the file itself is rewritten."""
    start = project.source if in_source else project.folder
    path = os.path.relpath((start / name).resolve(), project.root)
    if path.startswith(".."):
        raise InputError(f"{name} is outside the repository")
    return path


def _version_files(project: Project, head: str) -> list[VersionFile]:
    settings = settings_of(project)
    files = []
    for given in filter(None, settings.version_file):
        name = _from_root(project, given, in_source=True)
        if (content := repository_of(project).file_at(head, name)) is None:
            raise InputError(f"{name} is not committed", "release.version-file starts at source.")
        files.append(VersionFile(name, content, settings.version_pattern))
    return files


def _changelog(project: Project, head: str, tag: str, notes: str, last: str | None) -> Files:
    settings = settings_of(project)
    chosen = not settings.notes_from if settings.changelog is None else settings.changelog
    if not chosen:
        return {}
    name = _from_root(project, "CHANGELOG.md" if chosen is True else str(chosen))
    old = repository_of(project).file_at(head, name) or b""
    given_up = prepared_tag(own_commits(project, as_ref(last)))
    if given_up and given_up not in repository_of(project).tags():
        old = without_section(old, given_up)
    today = datetime.datetime.now(datetime.UTC).date()
    return {name: with_section(old, f"{tag} ({today})", notes)}
