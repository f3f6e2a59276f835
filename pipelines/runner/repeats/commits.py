"""A job's own builds, of another commit or with other flags, in trees beside the cell's."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipelines.config.model import Variant
from pipelines.errors import InputError, RunFailure
from pipelines.git import git
from pipelines.matrix.kinds import BUILD
from pipelines.project.snapshot import Snapshot
from pipelines.runner.building.build import build_tree
from pipelines.runner.checks.evidence import attempt
from pipelines.runner.context import RunContext
from pipelines.runner.reuse.keys import RunKeys, RunOutputs
from pipelines.runner.reuse.trees import KeptTree
from pipelines.runner.spec.model import RunSpec
from pipelines.support.stop import Stop
from pipelines.support.text import digest


def context_for_side_build(
    context: RunContext, name: str, like: RunSpec, sources: Snapshot, image: str | None
) -> RunContext:
    """Make the context in which `build_tree` builds `sources` for a job, in the cell of `like`.

    That build has a tree called `name`, and its files go to the job's scratch folder.
    """
    run = (BUILD, context.cell.id, None)
    spec = replace(like, id=run, build=run, kind=BUILD, job=Variant())
    tree = context.inputs.tree
    if context.engine.abilities.kept_trees:
        tree = KeptTree(tree.records, f"pipelines-tree-{digest(tree.name, name)[:24]}")
    inputs = dataclasses.replace(
        context.inputs,
        snapshot=sources,
        image=image,
        keys=RunKeys(spec, sources.listing, context.inputs.keys.rule, image, {}),
        tree=tree,
        output=context.files.scratch / name,
        secrets={},
        quick=False,
        scans_branches=False,
    )
    side_context = RunContext.of(spec, inputs, context.engine, context.log)
    side_context.files.clear()
    return side_context


@dataclass(frozen=True, kw_only=True)
class BaseCommit:
    """The commit with which a job's metrics are compared, built as the job's own build was."""

    context: RunContext | None = None
    """In this the job runs on the base commit. It is None if there is nothing to compare with."""
    install: Path | None = None
    notes: Sequence[str] = ()


@contextlib.contextmanager
def built_base(context: RunContext, stop: Stop) -> Iterator[BaseCommit]:
    """Build the base commit if a metric has a max-regression, and hold its sources meanwhile."""
    if not any(metric.max_regression for metric in context.spec.job.metrics.values()):
        yield BaseCommit()
        return
    if any(any(folder.iterdir()) for folder in context.inherited_artifacts()):
        cause = "max-regression cannot be judged, as the base would get this commit's artifacts"
        raise InputError(cause, "Let the job need only build, and make those files itself.")
    commit = context.inputs.against
    if not commit:
        yield _not_compared("there is no base commit")
        return
    with contextlib.ExitStack() as held:
        try:
            sources = held.enter_context(context.sources_at(commit))
            base = _build_base(context, commit, sources, stop)
        except (RunFailure, InputError) as failure:
            base = _not_compared(f"the base commit {commit[:12]} does not build ({failure.cause})")
        yield base


def _not_compared(why: str) -> BaseCommit:
    return BaseCommit(notes=[f"{why}, so max-regression was not judged and only min and max apply"])


def _build_base(context: RunContext, commit: str, sources: Snapshot, stop: Stop) -> BaseCommit:
    inputs = dataclasses.replace(context.inputs, snapshot=sources, quick=False)
    install = None
    if inputs.build and inputs.spec_of_build:
        context.log.note(f"# building the base commit {commit}")
        like = replace(inputs.spec_of_build, cell=context.cell.lenient())
        build = context_for_side_build(context, "base", like, sources, inputs.build.image)
        built = attempt(build_tree(build, stop))
        if built.error:
            raise built.error
        # The job then finds that tree, as it would find the one of its own build.
        outputs: dict[object, RunOutputs] = {
            context.spec.build: RunOutputs(tree=built.evidence.tree)
        }
        keys = RunKeys(context.spec, sources.listing, inputs.keys.rule, inputs.image, outputs)
        inputs = dataclasses.replace(inputs, keys=keys, tree=build.inputs.tree)
        install = build.files.install

    notes = []
    matrix_file = inputs.keys.rule.matrix_file
    if git(inputs.root, "diff", "--name-only", commit, "--", matrix_file):
        notes.append(f"{matrix_file} has changed, and the base was built as it is now")
    base_context = dataclasses.replace(context, inputs=inputs)
    return BaseCommit(context=base_context, install=install, notes=notes)
