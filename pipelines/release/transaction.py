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
from pipelines.results.storage import encode, read_stored
from pipelines.support.files import remove, replacing, write_whole

_HOLD = "refs/pipelines/release"


class Journal(msgspec.Struct, frozen=True, kw_only=True):
    """What a release is about to change, so that a later command can finish it."""

    version: int = 1
    branch: str
    old: str
    new: str
    tag: str
    tag_object: str
    remote: str | None
    remote_branch: str
    versions: dict[str, str | None]
    built: str
    dist: str


@dataclass(frozen=True, slots=True)
class ReleaseTransaction:
    """The changes that a release makes to the remote and the checkout: all of them, or none."""

    repository: Repository

    @property
    def _path(self) -> Path:
        return self.repository.private_file("pipelines-release.json")

    def unfinished(self) -> Journal | None:
        return read_stored(self._path, Journal, "release journal") if self._path.exists() else None

    def apply(self, journal: Journal, clone: Repository) -> None:
        edited = set(self.repository.changed_since(journal.old)) & {*self._files(journal, clone)}
        if edited or not self._is_at(journal, journal.old):
            fix = "Nothing was released. Run it again."
            raise InputError(f"{journal.branch} or its version files changed during the build", fix)
        write_whole(self._path, encode(journal))
        wanted = (f"+HEAD:{_HOLD}/commit", f"+refs/tags/{journal.tag}:{_HOLD}/tag")
        self.repository.fetch(clone.root, *wanted)
        if journal.remote:
            self._push(journal, journal.remote)
        self._finish(journal)

    def resume(self, journal: Journal) -> bool:
        """Finish an attempt and return True; or drop it, if it had reached no one."""
        if journal.remote:
            went_out = self.remote_tag(journal.remote, journal.tag) == journal.tag_object
        else:
            fetched = self.repository.commit(journal.tag_object) is not None
            went_out = fetched and (self._has(journal.new) or self._is_at(journal, journal.old))
        if went_out:
            self._finish(journal)
        else:
            self._forget()
        return went_out

    def remote_tag(self, remote: str, tag: str) -> str | None:
        listed = self.repository.run("ls-remote", "--", remote, f"refs/tags/{tag}")
        return listed.partition("\t")[0] or None

    def _push(self, journal: Journal, remote: str) -> None:
        refs = [f"{journal.new}:{journal.remote_branch}"] if journal.new != journal.old else []
        refs.append(f"{journal.tag_object}:refs/tags/{journal.tag}")
        try:
            self.repository.run("push", "-q", "--atomic", "--no-follow-tags", "--", remote, *refs)
        except GitError as error:
            # The remote may have taken it, and only its answer been lost.
            if self.remote_tag(remote, journal.tag) != journal.tag_object:
                self._forget()
                cause = f"{remote} refused the release; nothing has changed, here or there"
                raise MachineError(cause, error.fix) from None

    def _finish(self, journal: Journal) -> None:
        install_dist(self.repository, Path(journal.built), Path(journal.dist))
        if not self._has(journal.new, journal.branch):
            self._fast_forward(journal)
        if self.repository.tags().get(journal.tag) != journal.tag_object:
            self.repository.run("update-ref", f"refs/tags/{journal.tag}", journal.tag_object, "")
        self._forget()

    def _fast_forward(self, journal: Journal) -> None:
        repository = self.repository
        try:
            if not self._is_at(journal, journal.old):
                raise GitError(f"{journal.branch} has moved, or is not checked out")
            # A merge that was cut short may have written some of the files already.
            for name in self._files(journal, repository):
                path = repository.root / name
                if path.is_file() and path.read_bytes() == repository.file_at(journal.new, name):
                    repository.run("--literal-pathspecs", "add", "--force", "--", name)
            repository.run("merge", "-q", "--ff-only", "--no-autostash", journal.new)
        except GitError as error:
            fix = (
                f"On {journal.branch}, run `git merge {journal.new}`, then release again to finish."
            )
            raise InputError(
                f"{journal.tag} is cut, but: {error.fix or error.cause}", fix
            ) from None

    def _files(self, journal: Journal, having_both: Repository) -> list[str]:
        listed = having_both.run("diff", "-z", "--name-only", journal.old, journal.new)
        return names(listed)

    def _is_at(self, journal: Journal, commit: str) -> bool:
        return (self.repository.branch(), self.repository.commit()) == (journal.branch, commit)

    def _has(self, commit: str, branch: str = "HEAD") -> bool:
        return self.repository.is_ancestor(commit, branch)

    def _forget(self) -> None:
        for name in ("commit", "tag"):
            self.repository.run("update-ref", "-d", f"{_HOLD}/{name}")
        remove(self._path)


def install_dist(repository: Repository, built: Path, dist: Path) -> None:
    """Copy a release's files beside what dist/ holds, and have git ignore just those."""
    for path in built.glob("*"):
        repository.ignore(dist / path.name)
        with path.open("rb") as source, replacing(dist / path.name) as target:
            shutil.copyfileobj(source, target)
