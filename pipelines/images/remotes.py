"""Other projects, fetched on the host with the user's own git. No credential reaches an image."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pipelines.config.model import Dependency
from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.git import Clone, GitError, Mirror, git, login_for
from pipelines.matrix.plan import Run
from pipelines.project.project import Project
from pipelines.results.result import PinnedDependency
from pipelines.support import machine
from pipelines.support.locks import locked
from pipelines.support.secrets import mask, without_login
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated, count, digest, printable

_NETWORK = re.compile(r"resolve host|Failed to connect|timed out|unreachable|Connection (ref|res)")


class Remotes:
    """The repositories of a project's dependencies. Each ref is looked up once."""

    def __init__(self, folder: Path, cache: Path, pins: Mapping[str, str], stop: Stop) -> None:
        """Relative paths start in `folder`. `pins` are those of a stored plan."""
        self.pins = dict(pins)
        self._folder = folder
        self._cache = cache
        self._stop = stop
        self._lock = threading.Lock()

    def pin(self, name: str, dependency: Dependency) -> PinnedDependency:
        if not (dependency.git and dependency.ref):
            cause = f"the dependency {name} lacks git or ref in this cell"
            raise RunFailure(cause, category="missing-dependency")
        url = str(dependency.git)
        ref = str(dependency.ref)
        key = f"{name} {ref} {digest(url)[:8]}"
        with self._lock, _as_its_failure(name):
            if key not in self.pins:
                self.pins[key] = self._commit_of(url, ref)
        return PinnedDependency(
            name=str(name), git=without_login(url), ref=ref, commit=self.pins[key]
        )

    @contextlib.contextmanager
    def checkout(self, dependency: Dependency, pinned: PinnedDependency) -> Iterator[Path]:
        url = self._place(str(dependency.git))
        with tempfile.TemporaryDirectory() as scratch:
            with _as_its_failure(pinned.name):
                mirror = self._mirror(url, pinned.commit)
                clone = Clone.of(mirror.root, Path(scratch, "clone"))
                clone.run(
                    "remote", "set-url", "origin", without_login(url)
                )  # a submodule's may be relative
                clone.run("checkout", "-q", "--detach", pinned.commit, env=login_for(url))
                if (clone.root / ".gitmodules").exists():
                    clone.run(
                        "submodule", "-q", "update", "--init", "--recursive", env=login_for(url)
                    )
            yield clone.root

    def moves(
        self, green: Iterable[PinnedDependency], now: Iterable[PinnedDependency]
    ) -> Iterator[str]:
        """Say what has become of the dependencies with which a run once passed."""
        before = {each.name: each for each in green}
        for each in now:
            if each.commit and before.get(each.name, each).commit != each.commit:
                yield self._commits_between(before[each.name], each)

    def _commits_between(self, old: PinnedDependency, new: PinnedDependency) -> str:
        words = f"it was green with {new.name} at {old.commit[:12]}, which is now {new.commit[:12]}"
        with contextlib.suppress(GitError):
            log = ("log", "--format=%h %s", f"{old.commit}..{new.commit}", "--")
            if between := self._mirror(self._place(new.git), new.commit).run(*log).splitlines():
                words += f"; {count(len(between), 'commit')} came between: "
                words += comma_separated(between, 10)
        return printable(words)

    def _commit_of(self, url: str, ref: str) -> str:
        if re.fullmatch("[0-9a-f]{40}", ref):
            return ref
        names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
        asked = ("ls-remote", "--", without_login(self._place(url)), *names)
        listed = git(self._folder, *asked, env=login_for(url)).splitlines()
        commits = {name: commit for commit, name in map(str.split, listed)}
        found = next((commits[name] for name in names if name in commits), None)
        if not found and re.fullmatch("[0-9a-f]{7,}", ref):
            found = self._mirror(self._place(url), ref).commit(ref)
        if not found:
            raise GitError("", f'{without_login(url)} has no branch, tag or commit "{ref}"')
        return found

    def _mirror(self, url: str, commit: str) -> Mirror:
        name = digest(without_login(url))[:20]
        other = f"another fetch of {without_login(url)}"
        with locked(self._cache / "locks" / f"dependency-{name}", self._stop, held_by=other):
            mirror = Mirror.at(self._cache / "dependencies" / name)
            # A commit that is on no branch, as a pull request's, must be asked for by itself.
            for wanted in (["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], [commit]):
                if not mirror.commit(commit):
                    fetch = ("fetch", "-q", "--prune", "--update-shallow", "--no-write-fetch-head")
                    mirror.run(*fetch, "--", without_login(url), *wanted, env=login_for(url))
        return mirror

    def _place(self, url: str) -> str:
        return url if ":" in url else str(self._folder / url)


def pin_dependencies(project: Project, runs: Iterable[Run]) -> dict[str, str]:
    """Look each one's commit up. One that fails is left to fail its own runs."""
    remotes = Remotes(project.folder, machine.cache_folder(), {}, Stop())
    for run in runs:
        if run.cell and (run.cell.raw_settings.dependencies or run.job.spec.dependencies):
            of_job = run.cell.render(run.job.spec).dependencies
            for name, each in (run.cell.settings.dependencies | of_job).items():
                with contextlib.suppress(PipelinesError):
                    remotes.pin(name, each)
    return remotes.pins


@contextlib.contextmanager
def _as_its_failure(name: str) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        said = mask((error.fix or error.cause).partition("\n")[0])
        cause = f"the dependency {name} could not be fetched: {said}"
        failure: PipelinesError = RunFailure(cause, category="missing-dependency")
        raise MachineError(cause) if _NETWORK.search(said) else failure from None
