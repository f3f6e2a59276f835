"""The steps, in order, of cutting a release, of building a tag, and of joining shards."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from pipelines.errors import InputError
from pipelines.git import Repository
from pipelines.project.project import Project
from pipelines.project.tags import read_tag
from pipelines.release.artifacts import Builder
from pipelines.release.clone import FOLDER, ReleaseClone
from pipelines.release.manifest import CHECKSUMS, MANIFEST, Manifest, open_sealed, seal
from pipelines.release.proposal import (
    TAG_ONLY_FIX,
    Proposal,
    UpstreamBranch,
    as_ref,
    changes_since,
    notes_of,
    repository_of,
    settings_of,
    tags_of,
    upstream_of,
)
from pipelines.release.transaction import Journal, ReleaseTransaction, install_dist
from pipelines.results.storage import prepare_output
from pipelines.support.files import remove
from pipelines.support.locks import try_lock
from pipelines.support.signals import ignoring_interrupts
from pipelines.support.text import comma_separated

_ONLY_SHARD = "1/1"
_SHORT_SHA_LENGTH = 12


@contextlib.contextmanager
def one_at_a_time(project: Project) -> Iterator[None]:
    """Hold the checkout's release lock, or raise InputError if another process has it."""
    prepare_output(project.output)
    lock = try_lock(project.output / "_locks" / FOLDER)
    if not lock:
        raise InputError("another release is being cut in this checkout", "Let it finish.")
    try:
        yield
    finally:
        lock.release()


def cut_release(
    project: Project, proposal: Proposal, builder: Builder, *, push: bool, sign: bool, signoff: bool
) -> None:
    """Commit, tag and build a release in a clone. If it passes, bring it to the checkout."""
    repository = repository_of(project)
    upstream = upstream_of(repository, proposal.branch)
    if push:
        _require_pushable(repository, proposal, upstream)

    clone = ReleaseClone.at(project, proposal.head)
    clone.commit_release(proposal, signoff=signoff)
    clone.tag_release(proposal, sign=sign)
    staging = _staging_folder(project)
    builder.make(clone.project(), proposal.version, proposal.tag, proposal.notes, staging)
    clone.commit_development(proposal, signoff=signoff)

    journal = Journal(
        branch=proposal.branch,
        old=proposal.head,
        new=str(clone.repository.commit()),
        tag=proposal.tag,
        tag_object=clone.repository.tags()[proposal.tag],
        remote=upstream.remote if push else None,
        remote_branch=upstream.ref,
        versions=proposal.versions,
        built=str(staging),
        dist=str(_dist_folder(project)),
    )
    with ignoring_interrupts():
        ReleaseTransaction(repository).apply(journal, clone.repository)


def _require_pushable(repository: Repository, proposal: Proposal, upstream: UpstreamBranch) -> None:
    """Check that the push can work, before the build, which takes long."""
    remote = upstream.remote
    if ReleaseTransaction(repository).remote_tag(remote, proposal.tag):
        raise InputError(f"{remote} already has {proposal.tag}", "Run `git fetch --tags`.")
    listing = repository.contact(remote, "ls-remote", "--", remote, upstream.ref)
    remote_head, _, _ = listing.partition("\t")
    if remote_head and not repository.is_ancestor(remote_head, proposal.head):
        raise InputError(f"{proposal.branch} is behind {remote}", "Pull first.")
    if not proposal.commits and remote_head != proposal.head:
        fix = "Only the tag is pushed, so get HEAD onto that branch first."
        raise InputError(f"{proposal.branch} has commits that {remote} lacks", fix)


def prepare_release(
    project: Project, proposal: Proposal, builder: Builder, *, push: bool, signoff: bool
) -> str:
    """Put the release's commit on a branch of its own, and return that branch's name.

    A branch that an earlier try has made is taken up again, and no other is touched.
    """
    repository = repository_of(project)
    branch = preparation_branch(proposal)
    existing_tip = repository.commit(f"refs/heads/{branch}")
    if not existing_tip:
        clone = ReleaseClone.at(project, proposal.head)
        clone.commit_release(proposal, signoff=signoff)
        builder.guard_abi(clone.project(), proposal.version)
        repository.fetch(clone.repository.root, f"HEAD:refs/heads/{branch}")
    elif not repository.is_ancestor(proposal.head, existing_tip):
        raise InputError(f"{branch} was made from an older commit", "Rebase it, or delete it.")

    if push:
        remote = upstream_of(repository, proposal.branch).remote
        repository.contact(
            remote, "push", "-q", "--no-follow-tags", "--", remote, f"refs/heads/{branch}"
        )
    return branch


def preparation_branch(proposal: Proposal) -> str:
    """Return the name of the branch that `release --prepare` makes."""
    return f"prepare-release-{proposal.tag}"


def build_tag(project: Project, tag: str, builder: Builder) -> Path:
    """Build the artifacts of an existing tag, by that tag's own matrix.yaml. Return dist/."""
    commit = repository_of(project).commit(f"refs/tags/{tag}")
    version = read_tag(tag, settings_of(project).tag)
    if not (commit and version):
        raise InputError(f'"{tag}" is not a release\'s tag', "Name one; in a workflow, run on it.")

    tagged_project = ReleaseClone.at(project, commit).project()
    earlier_tag = tags_of(tagged_project).last_release(None, below=version)
    changes = changes_since(tagged_project, as_ref(earlier_tag))
    notes = notes_of(tagged_project, commit, version, changes)
    builder.make(tagged_project, version, tag, notes, _staging_folder(project))
    return _copy_to_dist(project)


def build_next(project: Project, proposal: Proposal, builder: Builder) -> Path:
    """Build the artifacts of the release that would tag HEAD, and return dist/.

    Only the clone gets the tag. The real one is left to `publish`.
    """
    if proposal.commits:
        raise InputError("--next is for a protected branch", TAG_ONLY_FIX)
    clone = ReleaseClone.at(project, proposal.head)
    clone.tag_release(proposal, sign=False)
    staging = _staging_folder(project)
    builder.make(clone.project(), proposal.version, proposal.tag, proposal.notes, staging)
    return _copy_to_dist(project)


def join_built(project: Project, shards: Path) -> Path:
    """Join the shards of a release, which lie at any depth under `shards`. Return dist/."""
    parts = [open_sealed(path.parent, whole=False) for path in sorted(shards.rglob(CHECKSUMS))]
    if not parts:
        raise InputError(f"{shards} holds no part of a release", "Name the folder of the shards.")
    _require_one_whole_release([part.manifest for part in parts])

    staging = _staging_folder(project)
    remove(staging)
    staging.mkdir(parents=True)
    cells_by_id = {}
    files = {}
    # A run that two shards both needed was done twice. Either's files will do.
    for part in parts:
        for path in part.checksums:
            if path.name not in (MANIFEST, CHECKSUMS):
                shutil.copyfile(path, staging / path.name)
        for cell in part.manifest.cells:
            cells_by_id[cell.id] = cell
        for file in part.manifest.files:
            files[file.other_name] = file

    whole = parts[0].manifest
    if whole.shard:
        cells = list(cells_by_id.values())
        whole = msgspec.structs.replace(whole, shard=None, cells=cells, files=list(files.values()))
    seal(staging, whole)
    return _copy_to_dist(project)


def _require_one_whole_release(manifests: Sequence[Manifest]) -> None:
    """Refuse shards of different releases, or a set from which a shard is missing."""
    releases = {
        f"{manifest.tag} at {manifest.commit[:_SHORT_SHA_LENGTH]}" for manifest in manifests
    }
    if len(releases) > 1:
        raise InputError(f"the parts are of several releases: {comma_separated(sorted(releases))}")

    shards = [manifest.shard or _ONLY_SHARD for manifest in manifests]
    _, _, total_text = shards[0].partition("/")
    total = int(total_text)
    expected = {f"{number}/{total}" for number in range(1, total + 1)}
    missing = sorted(expected.difference(shards))
    if missing:
        cause = f"{manifests[0].tag} lacks the shard {comma_separated(missing)}"
        raise InputError(cause, "Build it with `dist`.")


def _staging_folder(project: Project) -> Path:
    """Return the folder that holds a release's files until all of them are made."""
    return project.output / FOLDER / "dist"


def _dist_folder(project: Project) -> Path:
    return project.folder / "dist"


def _copy_to_dist(project: Project) -> Path:
    """Copy the staged files to the project's dist/, and return that folder."""
    dist = _dist_folder(project)
    install_dist(repository_of(project), _staging_folder(project), dist)
    return dist
