"""The job that sees its cell's install, and nothing of the build or of the library's sources."""

import fnmatch
import posixpath
import re
from collections.abc import Collection, Iterator
from functools import partial

from msgspec.structs import replace

from pipelines.images.environment import with_prefix
from pipelines.matrix.plan import Run
from pipelines.runner.checks.evidence import Evidence, left_out, require_no_findings
from pipelines.runner.checks.install import InstallCheck
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.jobs.command import run_in_container
from pipelines.runner.jobs.workspaces import open_without_tree, sources_used
from pipelines.runner.sites.cell.delivery import Delivery
from pipelines.runner.sites.container import ContainerSite
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import count

# None is the compiler's own: a user of the library finds its headers by the package's files.
_SEARCH_PATHS = ("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH", "PATH")
# $SOURCE_DIR or ${SOURCE_DIR}, with the quote that may close after it.
_SOURCE_VARIABLE = re.compile(r"\$\{?SOURCE_DIR\}?\"?")
# A word that may be a path or a glob, such as examples/*.c.
_PATH_WORD = re.compile(r"[\w.*?+@/-]+")


def resolve_consumer(run: Run, resolver: Resolver) -> RunSpec:
    """Put the install on the job's search paths. Our own check also needs CMake."""
    spec = resolver.spec(run, packages=() if run.job.spec.run else ("cmake",))
    assert spec.cell is not None
    install = f"{spec.cell.folders.root}/install"
    paths = with_prefix(spec.environment.prepend, install, _SEARCH_PATHS)
    return replace(spec, environment=Variables(spec.environment.values, paths))


def run_consumer_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    """Run the job's `run` beside the install alone, or else our own check of that install."""
    yield Evidence(tools=[context.spec.kind])
    with open_without_tree(context, partial(_add_files, context), stop) as site:
        if context.spec.job.run:
            yield from run_in_container(context, site, None, stop)
        else:
            yield from _check_install(context, site, stop)


def _check_install(context: RunContext, site: ContainerSite, stop: Stop) -> Iterator[Evidence]:
    install = context.files_of_build.install
    with stop.limited(context.spec.timeout) as limited:
        site.lay_out(limited)
        check = InstallCheck(install, context.cell, context.locator, site.session.batches(limited))
        check.run()
    yield Evidence(findings=check.findings)
    for name, reason in check.left_out.items():
        yield left_out(reason, [name])
    lines = [*map(str, check.findings), f"Checked {count(check.checked, 'file')}."]
    context.log.note("\n".join(lines))
    require_no_findings(check.findings)
    yield sources_used(context, site, sizes="none")


def _add_files(context: RunContext, delivery: Delivery) -> None:
    """Add the install, and only those sources that the job's command names."""
    install = context.files_of_build.install
    snapshot = context.inputs.snapshot
    headers = {path.name for path in install.glob("include/**/*")}
    command = (context.spec.job.run or "").replace(f"{context.cell.folders.root}/src", "")
    delivery.add_sources(snapshot, sorted(set(named_by(command, snapshot.names, headers))))
    delivery.archive.add_path("install", install)


def named_by(command: str, sources: Collection[str], headers: Collection[str]) -> Iterator[str]:
    """Yield the sources that a command names. `headers` are the names of the installed headers.

    A file brings the rest of its folder along, unless that is the top one or has a header that
    was installed: an example would find the library's private headers there.
    """
    private_folders = {""}
    for source in sources:
        folder, name = posixpath.split(source)
        if name in headers:
            private_folders.add(folder)

    words = _PATH_WORD.findall(_SOURCE_VARIABLE.sub(" ", command))
    for pattern in {posixpath.normpath(word.lstrip("/") or ".") for word in words}:
        # Unlike the shell's, fnmatch's * also matches a slash.
        depth = pattern.count("/")
        files = [name for name in fnmatch.filter(sources, pattern) if name.count("/") == depth]
        yield from files
        folders = {pattern, *map(posixpath.dirname, files)} - private_folders
        prefixes = tuple(f"{folder}/" for folder in folders)
        yield from (source for source in sources if source.startswith(prefixes))


JOB = JobType(resolve=resolve_consumer, run=run_consumer_job)
