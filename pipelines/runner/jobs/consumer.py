"""A job that sees its cell's install, and nothing of the build or of the library's sources."""

import fnmatch
import posixpath
import re
from collections.abc import Collection, Iterator

import msgspec

from pipelines.images.environment import with_prefix
from pipelines.matrix.plan import Run
from pipelines.runner.checks.install import InstallCheck
from pipelines.runner.jobs.command import CommandJob
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.cell.delivery import Delivery
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import count

# No compiler's variable: a user finds the headers by the package's own files.
_SEARCHED = ("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH", "PATH")


class ConsumerJob(CommandJob):
    """A job that runs its `run`, or else our own check, beside the install alone."""

    @classmethod
    def resolve(cls, run: Run, resolver: Resolver) -> RunSpec:
        spec = resolver.spec(run, packages=() if run.job.spec.run else ("cmake",))
        assert spec.cell is not None
        own = spec.environment
        install = f"{spec.cell.folders.root}/install"
        environment = Variables(own.values, with_prefix(own.prepend, install, _SEARCHED))
        return msgspec.structs.replace(spec, environment=environment)

    @property
    def uses_tree(self) -> bool:
        return False

    def run(self, stop: Stop) -> None:
        if self.spec.job.run:
            return super().run(stop)
        assert self.spec.build is not None
        install = self.inputs.files(self.spec.build).install
        with self.prepared(stop) as (workspace, facts), stop.limited(self.spec.timeout) as stop:
            self.copy_tree(workspace, facts, stop)
            check = InstallCheck(install, self.cell, self.places, self.batches(workspace, stop))
            check.run()
        self.reads = Reads()
        self.findings = check.findings
        for name, reason in check.left_out.items():
            self.leave_out(reason, name)
        self.log.note(
            "\n".join([*map(str, self.findings), f"Checked {count(check.checked, 'file')}."])
        )
        self.require_no_findings(self.findings)
        return None

    def add_sources(self, delivery: Delivery) -> None:
        assert self.spec.build is not None
        install = self.inputs.files(self.spec.build).install
        snapshot = self.inputs.snapshot
        headers = {path.name for path in install.glob("include/**/*")}
        command = (self.spec.job.run or "").replace(f"{self.cell.folders.root}/src", "")
        delivery.add_sources(snapshot, sorted(set(named_by(command, snapshot.names, headers))))
        delivery.archive.add_path("install", install)


def named_by(command: str, names: Collection[str], headers: Collection[str]) -> Iterator[str]:
    """Yield the sources that a command names.

    A file brings the rest of its folder along, unless that is the top one or has a header that
    was installed: an example would find the library's private headers there.
    """
    words = re.findall(r"[\w.*?+@/-]+", re.sub(r"\$\{?SOURCE_DIR\}?\"?", " ", command))
    closed = {"", *(posixpath.dirname(n) for n in names if posixpath.basename(n) in headers)}
    for word in {posixpath.normpath(word.lstrip("/") or ".") for word in words}:
        files = [name for name in fnmatch.filter(names, word) if name.count("/") == word.count("/")]
        folders = {word, *map(posixpath.dirname, files)} - closed
        yield from files
        yield from (name for name in names if name.startswith(tuple(f"{f}/" for f in folders)))
