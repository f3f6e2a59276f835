"""Brings a release that has passed from the clone to the remote and to the user's checkout.

A journal is written first. Whenever we are killed after that, the next release reads it and
finishes or drops the attempt. The push comes before any local change, so a refusal changes nothing.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipelines.errors import InputError, MachineError
from pipelines.git import GitError, Repository, names
from pipelines.release.manifest import CHECKSUMS, MANIFEST, files_of_release
from pipelines.results.storage import encode, read_stored
from pipelines.support.debug import logger
from pipelines.support.files import remove, replacing, write_whole

# Refs under this prefix hold the release's commit and tag in the checkout until it is finished.
_HOLDING_REFS = "refs/pipelines/release"


class Journal(msgspec.Struct, frozen=True, kw_only=True):
    """The changes that a release is about to make, so that a later command can finish them."""

    version: int = 1
    """The version of this format."""
    branch: str
    old: str
    """The branch's commit before the release."""
    new: str
    """The branch's commit after the release. The same as `old` if the release only tags."""
    tag: str
    tag_object: str
    remote: str | None
    """None if nothing is to be pushed."""
    remote_branch: str
    versions: dict[str, str | None]
    """The previous, released and next development versions, to report at the end."""
    built: str
    """The folder in which the release's files were built."""
    dist: str
    """The folder to which they are copied."""


@dataclass(frozen=True, slots=True)
class ReleaseTransaction:
    """The changes that a release makes to the remote and the checkout: all of them, or none."""

    repository: Repository

    @property
    def _journal_path(self) -> Path:
        return self.repository.private_file("pipelines-release.json")

    def unfinished(self) -> Journal | None:
        """Return the journal of a release that was cut short, or None."""
        if not self._journal_path.exists():
            return None
        return read_stored(self._journal_path, Journal, "release journal")

    def apply(self, journal: Journal, clone: Repository) -> None:
        """Fetch the release from the clone, push it if asked to, and update the checkout."""
        edited_files = set(self.repository.changed_since(journal.old))
        conflicts = edited_files.intersection(_files_changed_by(journal, clone))
        if conflicts or not self._is_at_start(journal):
            fix = "Nothing was released. Run it again."
            raise InputError(f"{journal.branch} or its version files changed during the build", fix)

        write_whole(self._journal_path, encode(journal))
        self.repository.fetch(
            clone.root,
            f"+HEAD:{_HOLDING_REFS}/commit",
            f"+refs/tags/{journal.tag}:{_HOLDING_REFS}/tag",
        )
        if journal.remote:
            self._push(journal, journal.remote)
        self._finish(journal)

    def resume(self, journal: Journal) -> bool:
        """Finish an attempt and return True; or drop it, if it had reached no one."""
        if self._should_finish(journal):
            self._finish(journal)
            return True
        self._forget()
        return False

    def remote_tag(self, remote: str, tag: str) -> str | None:
        """Return the object that a tag names on the remote, or None if it has no such tag."""
        listing = self.repository.contact(remote, "ls-remote", "--", remote, f"refs/tags/{tag}")
        tag_object, _, _ = listing.partition("\t")
        return tag_object or None

    def _should_finish(self, journal: Journal) -> bool:
        """Tell whether an attempt was pushed; or, with no push, whether it can still be applied."""
        if journal.remote:
            return self.remote_tag(journal.remote, journal.tag) == journal.tag_object
        was_fetched = self.repository.commit(journal.tag_object) is not None
        if not was_fetched:
            return False
        return self.repository.is_ancestor(journal.new, "HEAD") or self._is_at_start(journal)

    def _push(self, journal: Journal, remote: str) -> None:
        """Push the branch and the tag together. If the remote refuses, drop the attempt."""
        refs = []
        if journal.new != journal.old:
            refs.append(f"{journal.new}:{journal.remote_branch}")
        refs.append(f"{journal.tag_object}:refs/tags/{journal.tag}")
        try:
            push = ("push", "-q", "--atomic", "--no-follow-tags")
            self.repository.contact(remote, *push, "--", remote, *refs)
        except GitError as error:
            # The remote may have taken the push, and only its answer been lost.
            if self.remote_tag(remote, journal.tag) != journal.tag_object:
                self._forget()
                cause = f"{remote} refused the release; nothing has changed, here or there"
                raise MachineError(cause, error.fix) from None
            logger.debug("the push failed, but %s has %s: %r", remote, journal.tag, error)

    def _finish(self, journal: Journal) -> None:
        """Update dist/, the branch and the tag in the checkout. Each step is safe to repeat."""
        install_dist(self.repository, Path(journal.built), Path(journal.dist))
        if not self.repository.is_ancestor(journal.new, journal.branch):
            self._fast_forward(journal)
        if self.repository.tags().get(journal.tag) != journal.tag_object:
            # The empty old value makes git refuse to move a tag that exists.
            self.repository.run("update-ref", f"refs/tags/{journal.tag}", journal.tag_object, "")
        self._forget()

    def _fast_forward(self, journal: Journal) -> None:
        """Move the checked-out branch to the release's commit, or tell the user how to."""
        repository = self.repository
        try:
            if not self._is_at_start(journal):
                raise GitError(f"{journal.branch} has moved, or is not checked out")
            # A merge that was cut short may have written some of the files already.
            for name in _files_changed_by(journal, repository):
                path = repository.root / name
                if path.is_file() and path.read_bytes() == repository.file_at(journal.new, name):
                    repository.run("--literal-pathspecs", "add", "--force", "--", name)
            repository.run("merge", "-q", "--ff-only", "--no-autostash", journal.new)
        except GitError as error:
            cause = f"{journal.tag} is cut, but: {error.fix or error.cause}"
            fix = (
                f"On {journal.branch}, run `git merge {journal.new}`, then release again to finish."
            )
            raise InputError(cause, fix) from None

    def _is_at_start(self, journal: Journal) -> bool:
        """Tell whether the branch and commit from which the release started are checked out."""
        repository = self.repository
        return repository.branch() == journal.branch and repository.commit() == journal.old

    def _forget(self) -> None:
        """Delete the holding refs and the journal."""
        for name in ("commit", "tag"):
            self.repository.run("update-ref", "-d", f"{_HOLDING_REFS}/{name}")
        remove(self._journal_path)


def _files_changed_by(journal: Journal, repository: Repository) -> list[str]:
    """List the files that the release's commits change. `repository` must have those commits."""
    return names(repository.run("diff", "-z", "--name-only", journal.old, journal.new))


def install_dist(repository: Repository, built: Path, dist: Path) -> None:
    """Put a release's files in dist/ in place of the last one's, and have git ignore just those."""
    if not any(built.glob("*")):  # `clean` has removed them, since an attempt that was cut short
        return
    for path in files_of_release(dist):
        is_tracked = repository.run("--literal-pathspecs", "ls-files", "--", str(path))
        if path.name != MANIFEST and not is_tracked:
            path.unlink()
    # The list of the files comes first, so that the next release knows them even after a kill.
    for path in sorted(built.glob("*"), key=lambda path: path.name not in (MANIFEST, CHECKSUMS)):
        repository.ignore(dist / path.name)
        with path.open("rb") as source, replacing(dist / path.name) as target:
            shutil.copyfileobj(source, target)
