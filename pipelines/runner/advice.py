"""What to do about a failure, from what its log cannot know: the distro, and the checkout."""

import posixpath
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import Choices, Provision
from pipelines.project.snapshot import Sources
from pipelines.results.result import Cause, Result

FindPackages = Callable[[Sequence[Choices]], Sequence[str] | None]
"""Lists the packages that meet any of these needs, or returns None if it cannot know."""

_PART_OF_CUDA = (
    "That is a part of CUDA. The cell needs a cuda version, `nvcc: true` for .cu files, and else "
    "-I{{ cuda_home }}/include and -L{{ cuda_home }}/lib64."
)


def with_advice(result: Result, sources: Sources, find: FindPackages) -> Result:
    """Give a failed result a fix, if it has none and we know one, or else notes on the checkout."""
    suspects = sources.suspects
    cause = result.cause
    if result.status != "failed" or not cause or result.fix:
        return result
    excerpt = "\n".join([*cause.context, cause.line])
    for name, flaw in suspects.items():
        if posixpath.basename(name) in excerpt:
            return replace(result, fix=f"{name} is one of the {flaw}")
    if cause.category == "missing-dependency":
        result = _with_package_advice(result, cause, excerpt, sources, find)
        if result.fix:
            return result
    notes = [f"the checkout has {flaw}" for flaw in dict.fromkeys(suspects.values())]
    return replace(result, notes=(*result.notes, *notes))


def _with_package_advice(
    result: Result, cause: Cause, excerpt: str, sources: Sources, find: FindPackages
) -> Result:
    """Name the packages that have what a log's `excerpt` misses, or hint that there is none."""
    from pipelines.triage.missing import missing_in, probed_in_vain  # a cached run has no failure

    needs = missing_in(excerpt) or probed_in_vain(excerpt)[:1]
    if not needs:
        return result
    best_choices = [choices[0] for choices in needs]
    for provision in best_choices:
        cuda_package = cuda_package_of(provision)
        if cuda_package == "":  # every CUDA cell has it
            return replace(result, fix=_PART_OF_CUDA)
        if cuda_package:
            return replace(result, fix=f"Add {cuda_package} to cuda-packages.")

    own_header = _own_header(best_choices[0], sources)
    if own_header:
        hint = f"The project has {own_header}. The compile lacks -I for it, or a rule to make it."
        return replace(result, cause=replace(cause, hint=hint))

    packages = find(needs)
    if packages is None:
        return result
    if packages:
        return replace(result, fix=f"Add to packages: {', '.join(packages)}.")
    hint = (
        f"No further package of this distro has {best_choices[0].name}. "
        "Check its name and its path, or get it in setup."
    )
    return replace(result, cause=replace(cause, hint=hint))


def _own_header(missing: Provision, sources: Sources) -> str | None:
    """Find the source that is a missing header, or the template from which it is made."""
    if missing.kind != "header":
        return None
    endings = (f"/{missing.name}", f"/{missing.name}.in")
    return next((name for name in sources.listing.states if f"/{name}".endswith(endings)), None)
