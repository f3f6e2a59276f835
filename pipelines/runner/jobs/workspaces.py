"""Opens the container of a job, on its own copy of the build tree or of the sources."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from pipelines.project.listing import FIXED_COMMIT, REPOSITORY, Listing
from pipelines.runner.checks.claims.facts import require_claims
from pipelines.runner.checks.evidence import Evidence
from pipelines.runner.context import RunContext
from pipelines.runner.reuse.reads import Reads, Sizes, all_of
from pipelines.runner.reuse.trees import TreeRecord
from pipelines.runner.sites.cell.delivery import Delivery
from pipelines.runner.sites.container import ContainerSite, StartingFiles, open_container
from pipelines.runner.sites.session import TreeIsGone
from pipelines.support.stop import Stop


def open_job_site(
    context: RunContext, stop: Stop, *, installs_packages: bool = False
) -> contextlib.AbstractContextManager[ContainerSite]:
    """Open a site on the tree of the job's build, or on the sources if it needs no build."""
    snapshot = context.inputs.snapshot
    is_diff = bool(context.spec.job.diff)
    if not context.spec.build:
        add_sources = partial(Delivery.add_sources, snapshot=snapshot, with_repository=is_diff)
        return open_without_tree(context, add_sources, stop, installs_packages)
    record = tree_record(context)
    sources_in_tree = _sources_in(record, context) if record else None

    def add_files(delivery: Delivery) -> None:
        if sources_in_tree:
            delivery.add_changes(snapshot, sources_in_tree, with_repository=is_diff)
        else:
            delivery.add_sources(snapshot, names=())
        _add_inherited_artifacts(context, delivery)

    start = StartingFiles(
        has_build_tree=True, token=record.token if record else "", add_to=add_files
    )
    facts = record.facts if record else {}
    setup = context.site_setup
    return open_container(setup, start, facts, stop, installs_packages=installs_packages)


@contextlib.contextmanager
def open_without_tree(
    context: RunContext,
    add_files: Callable[[Delivery], None],
    stop: Stop,
    installs_packages: bool = False,
    folder: str = "src",
) -> Iterator[ContainerSite]:
    """Open a site that has only the files given. No build has checked its image, so this does."""

    def add_all(delivery: Delivery) -> None:
        add_files(delivery)
        _add_inherited_artifacts(context, delivery)

    start = StartingFiles(has_build_tree=False, folder=folder, add_to=add_all)
    setup = context.site_setup
    with open_container(setup, start, None, stop, installs_packages=installs_packages) as site:
        require_claims(context.cell, site.facts)
        yield site


def tree_record(context: RunContext) -> TreeRecord | None:
    """Find the record of the tree that the job's build left, or raise TreeIsGone.

    It is None if no build came before the job. `shell` then takes whatever tree there is.
    """
    inputs = context.inputs
    if not inputs.build:
        return None
    record = inputs.tree.read()
    if not (record and record.passed and record.outputs == inputs.keys.fixed_inputs.tree):
        raise TreeIsGone
    return record


def sources_used(context: RunContext, site: ContainerSite, *, sizes: Sizes = "all") -> Evidence:
    """Say which sources were used on a site. Call this last, when all checks have run there."""
    opened = site.all_opened()
    if opened is None:
        return Evidence(reads=all_of(context.inputs.snapshot.listing))
    return Evidence(reads=Reads(files=context.sources_among(opened), sizes=sizes))


def _sources_in(record: TreeRecord, context: RunContext) -> Listing:
    """Find the sources of a tree. They may differ from the job's only in what no step opened."""
    keys = context.inputs.keys
    sources = context.inputs.history.find(record.sources)
    if sources is None:
        raise TreeIsGone
    opened = set((record.read_by_configure | record.read_by_build).files)
    if sources.repository.startswith(FIXED_COMMIT):  # the job gets the real one in its place
        opened.discard(REPOSITORY)
    if keys.rule.first_change(sources, keys.sources, Reads(files=tuple(opened))):
        raise TreeIsGone
    return sources


def _add_inherited_artifacts(context: RunContext, delivery: Delivery) -> None:
    for folder in context.inherited_artifacts():
        delivery.add_artifacts(folder)
