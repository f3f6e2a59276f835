"""What `diff: true` gives a job: the commit with which it is to compare."""

import dataclasses

from msgspec.structs import replace

from pipelines.errors import CannotHonour
from pipelines.runner.context import RunContext
from pipelines.support.shell import Variables


def with_base_commit(context: RunContext) -> RunContext:
    """Put the base commit in $PIPELINES_BASE, if the job asks for it."""
    spec = context.spec
    if not spec.job.diff:
        return context
    base = context.inputs.against
    if not base:
        fix = "Run it in a git repository with its whole history, or give --against."
        raise CannotHonour("the job has `diff: true`, and there is no base commit", fix)
    context.log.note(f"# PIPELINES_BASE={base}")
    values = {**spec.environment.values, "PIPELINES_BASE": base}
    spec = replace(spec, environment=Variables(values, spec.environment.prepend))
    return dataclasses.replace(context, spec=spec)
