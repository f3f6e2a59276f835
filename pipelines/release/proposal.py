"""Works out the next release, and checks all that must hold before it is cut. Changes nothing."""

import datetime
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
from pipelines.release.commits import (
    ClassifiedCommit,
    classify,
    level_of,
    prefix_table,
    prepared_tag,
)
from pipelines.release.history import project_commits, without_reverted
from pipelines.release.version_file import VersionFile
from pipelines.release.versions import VersionHistory, VersionRequest, choose_version, next_dev
from pipelines.support.text import comma_separated, decode_text

TAG_ONLY_FIX = "Set `commit: false` under `release:` in matrix.yaml."

_DOTTED_NUMBER = re.compile(r"\d+(?:\.\d+)+", re.ASCII)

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
    """The highest version that HEAD follows, which may be a pre-release."""
    version: Version
    next_dev: Version | None
    tag: str
    dev_tag: str
    """`next_dev` in the form of a tag, for a commit's subject. No such tag is made."""
    notes: str
    commits: bool
    """Whether `release_files` are committed. If not, HEAD is tagged as it is."""
    release_files: Files
    """The changelog and the version files, as the release has them."""
    dev_files: Files
    """The version files with `next_dev`, for the commit after the release."""
    warnings: list[str]

    @property
    def versions(self) -> dict[str, str | None]:
        """The three versions as text, under their keys in the JSON output."""
        versions = {"previous": self.previous, "version": self.version, "next_dev": self.next_dev}
        return {key: str(version) if version else None for key, version in versions.items()}


class UpstreamBranch(NamedTuple):
    """The remote to which a local branch is pushed, and the branch's full ref there."""

    remote: str
    ref: str


def settings_of(project: Project) -> ReleaseConfig:
    """Return the `release:` section of matrix.yaml, or its defaults."""
    return project.config.release or ReleaseConfig()


def repository_of(project: Project) -> Repository:
    """Return the project's repository, or raise InputError if it has none or no commit."""
    if not (project.repository and project.commit):
        raise InputError(f"{project.folder} has no git commit", "Releases are cut from commits.")
    return project.repository


def changes_since(project: Project, ref: str | None) -> list[ClassifiedCommit]:
    """Classify the project's commits after `ref`, or all of them. Reverted ones are left out."""
    repository_of(project)  # Raises if there is no commit.
    commits = without_reverted(project_commits(project, ref))
    return classify(commits, prefix_table(settings_of(project).prefixes))


def tags_of(project: Project) -> Tags:
    """Return the release tags, as the project's commit sees them."""
    return Tags(repository_of(project), settings_of(project).tag, str(project.commit))


def branch_of(project: Project) -> str:
    """Return the branch that is checked out, or "" if HEAD is detached."""
    return repository_of(project).branch() or ""


def upstream_of(repository: Repository, branch: str) -> UpstreamBranch:
    """Return a branch's upstream. The default is the branch of the same name on origin."""
    remote = repository.ask("config", f"branch.{branch}.remote") or "origin"
    ref = repository.ask("config", f"branch.{branch}.merge") or f"refs/heads/{branch}"
    return UpstreamBranch(remote, ref)


def as_ref(tag: str | None) -> str | None:
    """Return a tag's full ref, which git cannot mistake for a branch of the same name."""
    return f"refs/tags/{tag}" if tag else tag


def propose(project: Project, request: VersionRequest, *, prepare: bool = False) -> Proposal:
    """Propose a release; or with `prepare`, the commit that a later release will tag."""
    repository = repository_of(project)
    settings = settings_of(project)
    head = str(project.commit)
    branch = branch_of(project)
    tags = tags_of(project)
    makes_commit = settings.commit or prepare

    if prepare and settings.commit:
        raise InputError("--prepare is for a protected branch", TAG_ONLY_FIX)
    obstacles = list(_obstacles(repository, settings, branch))
    if obstacles:
        raise InputError("cannot release", "\n".join(obstacles))
    last_tag = tags.last_release(series_of(branch))
    warnings = _check_remote_tags(tags, upstream_of(repository, branch).remote, last_tag)

    changes = changes_since(project, as_ref(last_tag))
    version_files = _version_files(project, head)
    history = _version_history(settings, branch, tags, last_tag, changes, version_files)
    if not makes_commit and request == VersionRequest():
        request = VersionRequest(version=_prepared_version(project, history, last_tag))
    version = choose_version(history, request)
    tag = tag_for(version, settings.tag)
    _require_new_tag(repository, tag)

    previous_tag = _previous_tag(tags, last_tag)
    previous = tags.everywhere[previous_tag] if previous_tag else None
    is_another_pre_release = previous and previous.is_prerelease and version.is_prerelease
    if is_another_pre_release and not changes_since(project, as_ref(previous_tag)):
        raise InputError(f"nothing to release: there is no commit since {previous_tag}")

    notes = notes_of(project, head, version, changes)
    release_files: Files = {}
    if makes_commit:
        rewritten = _with_version(version_files, version)
        release_files = _updated_changelog(project, head, tag, notes, last_tag) | rewritten
    else:
        _require_prepared(version_files, version)

    dev_version = None
    dev_tag = ""
    dev_files: Files = {}
    if settings.commit and settings.dev_version and not version.is_prerelease:
        dev_version = next_dev(version)
        dev_tag = tag_for(dev_version, settings.tag)
        dev_files = _with_version(version_files, dev_version)
        if dev_files == _with_version(version_files, version):  # they hold only X and Y
            dev_files = {}

    warnings += _warn_of_unrecognised_tags(repository, tags.everywhere, version)
    warnings += _warn_of_guessed_version(history, request, version)
    return Proposal(
        branch=branch,
        head=head,
        previous=previous,
        version=version,
        next_dev=dev_version,
        tag=tag,
        dev_tag=dev_tag,
        notes=notes,
        commits=makes_commit,
        release_files=release_files,
        dev_files=dev_files,
        warnings=warnings,
    )


def notes_of(
    project: Project, commit: str, version: Version, changes: list[ClassifiedCommit]
) -> str:
    """Return a version's notes: from release.notes-from as `commit` has it, or from `changes`."""
    settings = settings_of(project)
    name = settings.notes_from
    if not name:
        return notes_from_commits(changes, by_subsystem=settings.subjects == "any")

    path = _path_from_root(project, project.folder, name)
    content = repository_of(project).file_at(commit, path) or b""
    notes = section_of(decode_text(content), version)
    if not notes:
        fix = f"Add one under `# {version}`; commit."
        raise InputError(f"{name} has no section for {version}", fix)
    return notes


def _obstacles(repository: Repository, settings: ReleaseConfig, branch: str) -> Iterator[str]:
    """Yield each reason why this checkout cannot be released."""
    if not branch:
        yield "HEAD is detached. Check out the branch to release."
    elif not matches(settings.branches, branch):
        allowed = comma_separated(settings.branches)
        yield f"Branch {branch} is not among release.branches ({allowed})."

    if repository.is_shallow():
        yield "The clone is shallow. Run `git fetch --unshallow --tags`."

    status = repository.run("status", "--porcelain", "--untracked-files=normal")
    # Each line is two letters of status, a space and the path.
    dirty_paths = [line[len("XY ") :] for line in status.splitlines()]
    if dirty_paths:
        yield f"Commit or stash first: {comma_separated(dirty_paths)}."

    commits_behind = repository.ask("rev-list", "--count", "HEAD..@{upstream}")
    if commits_behind and commits_behind != "0":
        yield f"{branch} is behind its upstream. Pull first."

    if repository.ask("var", "GIT_COMMITTER_IDENT") is None:
        yield "git does not know who you are. Set user.name and user.email."


def _check_remote_tags(tags: Tags, remote: str, last_tag: str | None) -> list[str]:
    """Refuse a clone that lacks a release later than `last_tag`. Return a warning if unsure."""
    only_at_remote = tags.only_at(remote)
    if only_at_remote is None:
        return [f"{remote} cannot be reached, so this clone may lack some of its tags"]

    later_tags = []
    for tag, version in only_at_remote.items():
        if not last_tag or version > tags.everywhere[last_tag]:
            later_tags.append(tag)
    if later_tags:
        cause = f"{remote} has releases that this clone lacks: {comma_separated(later_tags)}"
        raise InputError(cause, "Run `git fetch --tags`.")
    return []


def _version_history(
    settings: ReleaseConfig,
    branch: str,
    tags: Tags,
    last_tag: str | None,
    changes: Sequence[ClassifiedCommit],
    version_files: Sequence[VersionFile],
) -> VersionHistory:
    """Gather the facts from which the version is chosen."""
    branched = None
    if last_tag and last_tag not in tags.reachable:
        branched = tags.everywhere[last_tag]
    return VersionHistory(
        branch=branch,
        reachable=list(tags.reachable.values()),
        everywhere=list(tags.everywhere.values()),
        level=level_of(changes),
        in_version_file=version_files[0].read() if version_files else None,
        floor=_floor(settings, version_files, tags.reachable.values()),
        branched=branched,
    )


def _floor(
    settings: ReleaseConfig, version_files: Sequence[VersionFile], released: Iterable[Version]
) -> Version | None:
    """Return the highest version of the files, but for the development version that we wrote.

    That one only holds a place, and a post release may follow it.
    """
    last = max((version for version in released if not version.is_prerelease), default=None)
    placeholder = None
    if last and settings.commit and settings.dev_version:
        placeholder = next_dev(last)
    versions = []
    for file in version_files:
        version = file.read()
        has_placeholder = placeholder and file.content == file.with_version(placeholder)
        if version and not has_placeholder:
            versions.append(Version(version.base_version))
    return max(versions, default=None)


def _prepared_version(
    project: Project, history: VersionHistory, last_tag: str | None
) -> str | None:
    """Return the unreleased version that a merged preparation, or else the version file, names."""
    tag = prepared_tag(project_commits(project, as_ref(last_tag)))
    in_preparation = read_tag(tag or "", settings_of(project).tag)
    for version in (in_preparation, history.in_version_file):
        if version is None or version.is_devrelease or version in history.everywhere:
            continue
        if history.last_final and version <= history.last_final:
            continue
        return str(version) if len(version.release) in (2, 3) else None
    return None


def _require_new_tag(repository: Repository, tag: str) -> None:
    """Refuse a tag that exists, or whose name git does not allow."""
    if tag in repository.tags() or repository.ask("check-ref-format", f"refs/tags/{tag}") is None:
        raise InputError(f'"{tag}" cannot be a new tag', "Check release.tag.")


def _previous_tag(tags: Tags, last_tag: str | None) -> str | None:
    """Return the highest tag among those in HEAD's history and the last final release."""
    candidates = list(tags.reachable)
    if last_tag:
        candidates.append(last_tag)
    return max(candidates, key=lambda tag: tags.everywhere[tag], default=None)


def _require_prepared(version_files: Sequence[VersionFile], version: Version) -> None:
    """Raise NotPrepared unless each version file already holds the version."""
    rewritten = _with_version(version_files, version)
    stale = [file.name for file in version_files if file.content != rewritten[file.name]]
    if stale:
        fix = "Run `release --prepare`, merge the branch that it makes, pull, and release again."
        raise NotPrepared(f"the version in {comma_separated(stale)} is not {version}", fix)


def _warn_of_unrecognised_tags(
    repository: Repository, recognised: Mapping[str, Version], version: Version
) -> Iterator[str]:
    """Warn of tags that fit no form in release.tag, and seem to be this version or a later one."""
    suspects = []
    for tag in repository.tags():
        if tag in recognised:
            continue
        number = _DOTTED_NUMBER.search(tag)
        if number and Version(number[0]) >= version:
            suspects.append(tag)
    if suspects:
        names = comma_separated(suspects)
        yield f"no form in release.tag reads {names}; if these are releases, add theirs"


def _warn_of_guessed_version(
    history: VersionHistory, request: VersionRequest, version: Version
) -> Iterator[str]:
    """Warn if the version rests on no tag, no version file and no --version."""
    if not (history.last_final or history.reachable or history.in_version_file or request.version):
        yield (
            f"no tag and no version file gives a version, so {version} is taken for the first; "
            "pass --version, or set release.version-file"
        )


def _path_from_root(project: Project, folder: Path, name: str) -> str:
    """Return the path of `folder / name` from the root of the repository.

    Links are followed, so that the file is rewritten and the link stays.
    """
    path = os.path.relpath((folder / name).resolve(), project.root)
    if path.startswith(".."):
        raise InputError(f"{name} is outside the repository")
    return path


def _version_files(project: Project, head: str) -> list[VersionFile]:
    """Read the files of release.version-file, as they are committed in `head`."""
    settings = settings_of(project)
    files = []
    for name in settings.version_file:
        if not name:
            continue
        path = _path_from_root(project, project.source, name)
        content = repository_of(project).file_at(head, path)
        if content is None:
            raise InputError(f"{path} is not committed", "release.version-file starts at source.")
        files.append(VersionFile(path, content, settings.version_pattern))
    return files


def _with_version(version_files: Sequence[VersionFile], version: Version) -> Files:
    return {file.name: file.with_version(version) for file in version_files}


def _changelog_name(settings: ReleaseConfig) -> str | None:
    """Return the file to which a release adds its notes, or None if there is none."""
    changelog = settings.changelog
    if changelog is None:
        changelog = not settings.notes_from
    if not changelog:
        return None
    if changelog is True:
        return "CHANGELOG.md"
    return str(changelog)


def _updated_changelog(
    project: Project, head: str, tag: str, notes: str, last_tag: str | None
) -> Files:
    """Return the changelog with a section for `tag`, or no file if the project keeps none."""
    name = _changelog_name(settings_of(project))
    if name is None:
        return {}
    repository = repository_of(project)
    path = _path_from_root(project, project.folder, name)
    content = repository.file_at(head, path) or b""

    # A preparation that was merged but never tagged has left a section, which this one replaces.
    earlier_tag = prepared_tag(project_commits(project, as_ref(last_tag)))
    if earlier_tag and earlier_tag not in repository.tags():
        content = without_section(content, earlier_tag)

    today = datetime.datetime.now(datetime.UTC).date()
    return {path: with_section(content, f"{tag} ({today})", notes)}
