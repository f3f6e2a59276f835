"""Other projects, fetched on the host with the user's own git. No credential reaches an image."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from pipelines.config.model import Dependency
from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.git import Clone, GitError, Mirror, Repository, login_for
from pipelines.matrix.plan import Run
from pipelines.project.project import Project
from pipelines.results.result import PinnedDependency
from pipelines.support import machine
from pipelines.support.debug import ignoring
from pipelines.support.files import temporary_folder
from pipelines.support.locks import locked
from pipelines.support.secrets import mask, without_login
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated, count, digest, printable

T = TypeVar("T")

# git's "Could not resolve host: github.com" or "Connection refused".
_NETWORK_ERROR = re.compile(
    r"resolve host|Failed to connect|timed out|unreachable|Connection (ref|res)"
    r"|too slow|returned error: (5\d\d|429)|No space left"
)
# A commit's hash of 40 digits, and one that may be cut short, such as "486da22".
_FULL_HASH = re.compile("[0-9a-f]{40}")
_SHORT_HASH = re.compile("[0-9a-f]{7,}")
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


class Remotes:
    """The repositories of a project's dependencies. Each ref is looked up once."""

    def __init__(self, folder: Path, cache: Path, pins: Mapping[str, str], stop: Stop) -> None:
        """Relative paths start in `folder`. `pins` are those of a stored plan."""
        self.pins = dict(pins)
        self._folder = folder
        self._cache = cache
        self._stop = stop
        self._lock = threading.Lock()
        self._failures: dict[tuple[str, str], GitError] = {}

    def pin(self, name: str, dependency: Dependency) -> PinnedDependency:
        """Look up the commit that a dependency's ref stands for, unless it is pinned already."""
        if not (dependency.git and dependency.ref):
            cause = f"the dependency {name} lacks git or ref in this cell"
            raise RunFailure(cause, category="missing-dependency")
        url = str(dependency.git)
        ref = str(dependency.ref)
        key = f"{name} {ref} {digest(url)[:8]}"
        with self._lock, _explaining_git_errors(name):
            if key not in self.pins:
                with self._failing_once(url, ref):
                    self.pins[key] = self._commit_of(url, ref)
        return PinnedDependency(
            name=str(name), git=without_login(url), ref=ref, commit=self.pins[key]
        )

    @contextlib.contextmanager
    def checkout(self, dependency: Dependency, pinned: PinnedDependency) -> Iterator[Path]:
        """Check a dependency out at its pinned commit, with submodules, in a temporary folder."""
        url = self._absolute(str(dependency.git))
        with temporary_folder() as scratch:
            clone_from = partial(
                _checked_out, into=scratch / "clone", commit=pinned.commit, login=login_for(url)
            )
            with _explaining_git_errors(pinned.name):
                clone = self._use_mirror(url, pinned.commit, clone_from)
                # A submodule's URL may be relative to the origin's.
                clone.run("remote", "set-url", "origin", without_login(url))
                if (clone.root / ".gitmodules").exists():
                    update = ("submodule", "-q", "update", "--init", "--recursive")
                    with self._failing_once(url, pinned.commit):
                        self._contact(clone, url, *update)
            yield clone.root

    def moves(
        self, green: Iterable[PinnedDependency], now: Iterable[PinnedDependency]
    ) -> Iterator[str]:
        """Describe each dependency that is at another commit than when a run last passed."""
        green_by_name = {dependency.name: dependency for dependency in green}
        for new in now:
            old = green_by_name.get(new.name)
            if old is not None and new.commit and old.commit != new.commit:
                yield self._describe_move(old, new)

    def _describe_move(self, old: PinnedDependency, new: PinnedDependency) -> str:
        """Name a dependency's old and new commits, and those between if git can list them."""
        words = f"it was green with {new.name} at {old.commit[:12]}, which is now {new.commit[:12]}"
        with ignoring(GitError, doing=f"listing the new commits of {new.name}"):
            log = ("log", "--format=%h %s", f"{old.commit}..{new.commit}", "--")
            url = self._absolute(new.git)
            between = self._use_mirror(url, new.commit, lambda git: git.run(*log)).splitlines()
            if between:
                words += f"; {count(len(between), 'commit')} came between: "
                words += comma_separated(between, 10)
        return printable(words)

    def _commit_of(self, url: str, ref: str) -> str:
        """Return the full hash for a repository's tag, branch or hash, tried in that order."""
        if _FULL_HASH.fullmatch(ref):
            return ref
        # The name with ^{} gives the commit that an annotated tag points to.
        names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
        remote = without_login(self._absolute(url))
        listed = self._contact(Repository(self._folder), url, "ls-remote", "--", remote, *names)
        commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
        for name in names:
            if name in commits:
                return commits[name]
        if _SHORT_HASH.fullmatch(ref):
            commit = self._use_mirror(self._absolute(url), ref, lambda mirror: mirror.commit(ref))
            if commit:
                return commit
        raise GitError("", f'{without_login(url)} has no branch, tag or commit "{ref}"')

    def _use_mirror(self, url: str, commit: str, use: Callable[[Mirror], T]) -> T:
        """Call `use` with the cached mirror of a repository, which has `commit` by then.

        If git fails because the mirror is damaged, the mirror is made again.
        """
        remote = without_login(url)
        name = digest(remote)[:20]
        lock = self._cache / "locks" / f"dependency-{name}"
        with (
            locked(lock, self._stop, held_by=f"another fetch of {remote}"),
            self._failing_once(url, commit),
        ):
            mirror = Mirror.at(self._cache / "dependencies" / name)
            try:
                return use(self._fetched(mirror, url, commit))
            except GitError:
                if not mirror.is_damaged():
                    raise
            return use(self._fetched(Mirror.anew(mirror.root), url, commit))

    def _fetched(self, mirror: Mirror, url: str, commit: str) -> Mirror:
        """Return a mirror, after a fetch if it lacks `commit`."""
        # Upkeep in the background would go on after our lock has been released.
        fetch = ("fetch", "-q", "--prune", "--update-shallow", "--no-auto-gc")
        # A commit that is on no branch, as a pull request's, must be asked for by itself.
        for refspecs in (_BRANCHES_AND_TAGS, (commit,)):
            if not mirror.commit(commit):
                self._contact(mirror, url, *fetch, "--", without_login(url), *refspecs)
        return mirror

    def _contact(self, repository: Repository, url: str, *args: str) -> str:
        return repository.contact(url, *args, env=login_for(url), stop=self._stop)

    @contextlib.contextmanager
    def _failing_once(self, url: str, ref: str) -> Iterator[None]:
        """Remember git's failure in the block, and raise it in place of any later try."""
        if (url, ref) in self._failures:
            raise self._failures[url, ref]
        try:
            yield
        except GitError as error:
            self._failures[url, ref] = error
            raise

    def _absolute(self, url: str) -> str:
        """Return a URL as it is, and a path as seen from the project's folder."""
        return url if ":" in url else str(self._folder / url)


def _checked_out(mirror: Mirror, into: Path, commit: str, login: Mapping[str, str]) -> Clone:
    """Clone a mirror at a commit. Raise GitError unless the clone has all of its history."""
    clone = Clone.of(mirror.root, into)
    # A killed fetch may have stored a commit without its files, and git may check out the rest.
    clone.run("rev-list", "--quiet", "--objects", commit, "--tags")
    clone.run("checkout", "-q", "--detach", commit, env=login)
    return clone


def pin_dependencies(project: Project, runs: Iterable[Run]) -> dict[str, str]:
    """Look up the commit of each dependency of some runs, for a plan to store.

    A dependency that cannot be looked up is left to fail its own runs.
    """
    remotes = Remotes(project.folder, machine.cache_folder(), {}, Stop())
    for run in runs:
        if run.cell and (run.cell.raw_settings.dependencies or run.job.spec.dependencies):
            of_job = run.job.spec_in(run.cell).dependencies
            for name, dependency in (run.cell.settings.dependencies | of_job).items():
                with ignoring(PipelinesError, doing=f"pinning the dependency {name}"):
                    remotes.pin(name, dependency)
    return remotes.pins


@contextlib.contextmanager
def _explaining_git_errors(name: str) -> Iterator[None]:
    """Turn git's errors into a failure of the dependency `name`, or else of the network."""
    try:
        yield
    except GitError as error:
        first_line = (error.fix or error.cause).partition("\n")[0]
        said = mask(first_line)
        cause = f"the dependency {name} could not be fetched: {said}"
        if _NETWORK_ERROR.search(said):
            raise MachineError(cause) from None
        raise RunFailure(cause, category="missing-dependency") from None
