"""A job that builds the last release and the sources in one image, and compares their libraries."""

import os
import re
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipelines.config.model import ReleaseConfig
from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.matrix.plan import Run
from pipelines.project.snapshot import Snapshot
from pipelines.project.tags import Tags, series_of
from pipelines.results.findings import distinct
from pipelines.runner.checks.abi.libraries import SUPPRESSIONS, compare_installs
from pipelines.runner.jobs.base import Job
from pipelines.runner.repeats.commits import build_aside
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.protocol import BatchRequest, WatchRequest
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.actions import is_on_github
from pipelines.support.archives import new_archive
from pipelines.support.files import remove
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import count

# These come after the project's own flags. abidiff sees no change in less than this.
_FULL_DEBUG_INFO = (
    *("-g2", "-gdwarf-4", "-gno-split-dwarf", "-fno-debug-types-section", "-fno-lto"),
    "-fno-eliminate-unused-debug-types",  # an enum of flags is passed as an int
)
# gcc would fold two functions with the same body into one, and describe only that one. Both
# compilers would leave out a class whose virtual table is in some other library.
_OF_COMPILER = {
    "gcc": ("-fno-ipa-icf", "-femit-class-debug-always"),
    "clang": ("-fstandalone-debug",),
}
_UNKNOWN_OPTIONS = re.compile(rb'ERROR: Unknown options?: "([^"]+)"')


class AbiSpec(RunSpec, frozen=True, kw_only=True):
    """The spec of a comparison. The commit is in it, so a new release is a new key."""

    release: str | None
    release_commit: str | None
    doubt: str = ""
    """Why it cannot be known which release is the last."""


class AbiJob(Job):
    """A job that fails if a library changed under its users, and kept its soname."""

    spec: AbiSpec

    @classmethod
    def resolve(cls, run: Run, resolver: Resolver) -> AbiSpec:
        spec = resolver.spec(run, packages=("libabigail",))
        project = resolver.project
        release, doubt = _last_release(resolver)
        commit = project.repository.commit(f"refs/tags/{release}") if project.repository else None
        return AbiSpec(
            **msgspec.structs.asdict(spec), release=release, release_commit=commit, doubt=doubt
        )

    def run(self, stop: Stop) -> None:
        release = self.spec.release
        if self.spec.doubt:
            fix = "Run `git fetch --tags`, with --unshallow if need be, and check release.tag."
            raise MachineError(self.spec.doubt, fix)
        if not release:
            self.notes.append("there is no earlier release, so the ABI was compared with nothing")
            return
        remove(self.files.scratch)
        try:
            with stop.limited(self.spec.timeout) as stop:
                new = self._install("new", self.inputs.snapshot, stop)
                with self.sources_at(str(self.spec.release_commit)) as sources:
                    old = self._old_install(sources, stop)
                self._compare(release, old, new, stop)
        finally:
            remove(self.files.scratch)

    def _old_install(self, sources: Snapshot, stop: Stop) -> Path:
        """Meson refuses an option that the project has gained since, so that is left out."""
        unknown: list[bytes] = []
        self.log.watchers.append(lambda lines: unknown.extend(_UNKNOWN_OPTIONS.findall(lines)))
        while True:
            known = len(unknown)
            try:
                without = re.findall(r"[^, ]+", b" ".join(unknown).decode(errors="replace"))
                return self._install("old", sources, stop, without)
            except RunFailure:
                if len(set(unknown)) <= known:
                    raise
                self.step = None

    def _install(
        self, side: str, sources: Snapshot, stop: Stop, without: Collection[str] = ()
    ) -> Path:
        """Build as the cell does, in a tree of this job's own, but with all debug information."""
        cell = self.cell.lenient() if side == "old" else self.cell
        inputs = self.inputs
        of_compiler = _OF_COMPILER.get(cell.toolchain.compiler_kind or "", ())
        settings = replace(
            cell.settings,
            configure=tuple(
                each
                for each in cell.settings.configure
                if each[2:].partition("=")[0] not in without
            ),
            cflags=(*cell.settings.cflags, *_FULL_DEBUG_INFO, *of_compiler),
        )
        cell = replace(cell, settings=settings, keeps_symbols=True)
        spec = replace(self.spec, cell=cell, release=None, release_commit=None)
        build = build_aside(
            self, side, spec, replace(inputs, snapshot=sources), self.files.scratch / side
        )
        name = self.spec.release if side == "old" else "the sources"
        self.log.note(f"# building {name}")
        try:
            build.run(stop)
        except PipelinesError as error:
            self.step = build.step
            error.cause = f"building {name}: {error.cause}"
            raise
        if side == "new":
            self.reads = build.reads | Reads(files=tuple(self._suppressions))
        self.obstacle = self.obstacle or build.obstacle
        return build.files.install

    @property
    def _suppressions(self) -> list[str]:
        return [name for name in self.inputs.snapshot.names if name.endswith(".abignore")]

    def _compare(self, release: str, old: Path, new: Path, stop: Stop) -> None:
        snapshot = self.inputs.snapshot
        with (
            self.engine.workspace(self.workspace_spec(), stop) as workspace,
            new_archive() as files,
        ):
            files.add_path("old", old)
            files.add_path("new", new)
            files.add_text("suppressions", b"\n".join(map(snapshot.read, self._suppressions)))
            for name, text in SUPPRESSIONS.items():
                files.add_text(name, text)
            workspace.put(files.finish())
            request = BatchRequest(
                watch=WatchRequest(helpers=""),
                watches=False,
                cores=str(self.inputs.cores),
                as_user=(),
                environment=Variables(),
            )
            batches = BatchRunner(workspace, request, self.log.output, stop)
            comparisons = list(compare_installs(old, new, batches, self.places))
        if not comparisons:
            raise RunFailure(f"{release} installs no shared library to compare", category="test")
        for each in comparisons:
            self.log.note(f"# {each.library}\n{each.report}".rstrip())
            for name, reason in each.left_out.items():
                self.leave_out(reason, name)
            self.breaks_abi |= bool(each.findings)
            if each.findings and each.new_soname not in ("", each.old_soname):
                self.notes.append(
                    f"the ABI changed, and {each.old_soname} is now {each.new_soname}"
                )
            else:
                self.findings += distinct(each.findings)
        fix = "Undo it, change the soname, or excuse it in a file whose name ends in .abignore."
        words = f"{count(len(self.findings), 'change')} to the ABI of {release}"
        self.require_no_findings(self.findings, words, fix)


def _last_release(resolver: Resolver) -> tuple[str | None, str]:
    project = resolver.project
    releasing = resolver.options.releasing
    if not ((repository := project.repository) and project.commit):
        return None, ""
    if repository.is_shallow():
        return None, "the clone is shallow, so its last release is not known"
    tags = Tags(repository, (project.config.release or ReleaseConfig()).tag, project.commit)
    branches = (
        os.environ.get("GITHUB_BASE_REF"),
        repository.branch(),
        repository.ask("rev-parse", "--abbrev-ref", "@{upstream}"),
    )
    series = next(filter(None, map(series_of, filter(None, branches))), None)
    release = tags.last_release(series, below=releasing)
    unread = [tag for tag in repository.tags() if re.search(r"\d\.\d", tag)]
    if unread and not (tags.everywhere or project.config.release):
        return None, f"release.tag is not set, and its usual form does not read {unread[-1]}"
    # A release has asked the remote itself, and a workflow has fetched every tag.
    theirs = {} if releasing or is_on_github() else tags.only_at("origin")
    if theirs is None:
        return release, "" if release else "origin cannot be asked for its releases"
    finals = (each for each in theirs.values() if not each.is_prerelease)
    wanted = (each for each in finals if not series or each.release[:2] <= series)
    later = any(not release or each > tags.everywhere[release] for each in wanted)
    return release, "origin has a later release than this clone" if later else ""
