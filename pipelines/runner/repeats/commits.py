"""A job's own builds, of another commit or with other flags, in trees beside the cell's."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipelines.config.model import Variant
from pipelines.errors import InputError, RunFailure
from pipelines.git import git
from pipelines.matrix.kinds import BUILD
from pipelines.project.snapshot import Snapshot
from pipelines.runner.jobs.base import Job, RunInputs
from pipelines.runner.jobs.build import BuildJob
from pipelines.runner.reuse.keys import RunKeys, RunOutputs
from pipelines.runner.reuse.trees import KeptTree
from pipelines.runner.spec.model import RunSpec
from pipelines.support.stop import Stop
from pipelines.support.text import digest


def build_aside(job: Job, name: str, like: RunSpec, inputs: RunInputs, output: Path) -> BuildJob:
    """Make a build that has yet to run. It takes its sources and its image from `inputs`."""
    run = BUILD, job.cell.id, None
    spec = replace(like, id=run, build=run, kind=BUILD, job=Variant())
    tree = inputs.tree
    if job.engine.abilities.kept_trees:
        tree = KeptTree(tree.records, f"pipelines-tree-{digest(tree.name, name)[:24]}")
    keys = RunKeys(spec, inputs.snapshot.listing, inputs.keys.rule, inputs.image, {})
    own = replace(
        inputs, keys=keys, tree=tree, output=output, secrets={}, quick=False, scans_branches=False
    )
    build = BuildJob(spec, own, job.engine, job.log)
    build.files.clear()
    return build


class Base(msgspec.Struct, frozen=True):
    """The base commit, built as the job's own build was."""

    inputs: RunInputs
    """For the job to run on it."""
    install: Path | None


@contextlib.contextmanager
def built_base(job: Job, stop: Stop) -> Iterator[Base | None]:
    """Give None, and say why in a note, if the job's metrics cannot be compared."""
    commit = job.inputs.against
    matrix_file = job.inputs.keys.rule.matrix_file
    if not any(metric.max_regression for metric in job.spec.job.metrics.values()):
        yield None
        return
    if any(any(folder.iterdir()) for folder in job.inherited_artifacts()):
        cause = "max-regression cannot be judged, as the base would get this commit's artifacts"
        raise InputError(cause, "Let the job need only build, and make those files itself.")
    with contextlib.ExitStack() as held:
        base = None
        why = "there is no base commit"
        if commit:
            try:
                sources = held.enter_context(job.sources_at(commit))
                output = Path(held.enter_context(tempfile.TemporaryDirectory()))
                base = _build(job, sources, output, stop)
            except (RunFailure, InputError) as failure:
                why = f"the base commit {commit[:12]} does not build ({failure.cause})"
        if not base:
            job.notes.append(f"{why}, so max-regression was not judged and only min and max apply")
        elif git(job.inputs.root, "diff", "--name-only", str(commit), "--", matrix_file):
            job.notes.append(f"{matrix_file} has changed, and the base was built as it is now")
        yield base


def _build(job: Job, sources: Snapshot, output: Path, stop: Stop) -> Base:
    inputs = replace(job.inputs, snapshot=sources, quick=False)
    if not inputs.build:
        return Base(inputs, None)
    job.log.note(f"# building the base commit {inputs.against}")
    of_build = replace(inputs, image=inputs.build.image)
    assert inputs.spec_of_build is not None
    spec = replace(inputs.spec_of_build, cell=job.cell.lenient())
    build = build_aside(job, "base", spec, of_build, output)
    build.run(stop)
    job.log.watchers.clear()
    outputs: dict[object, RunOutputs] = {job.spec.build: RunOutputs(tree=build.tree)}
    keys = RunKeys(job.spec, sources.listing, inputs.keys.rule, inputs.image, outputs)
    return Base(replace(inputs, keys=keys, tree=build.inputs.tree), build.files.install)
