"""What to do about a failure, from what its log cannot know: the distro, and the checkout."""

import posixpath
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import Choices
from pipelines.project.flaws import Flaw
from pipelines.results.result import Result

FindPackages = Callable[[Sequence[Choices]], Sequence[str] | None]
"""Says what to write in `packages` for each need that one can meet. None if it cannot know."""

_PART_OF_CUDA = (
    "That is a part of CUDA. The cell needs a cuda version, `nvcc: true` for .cu files, and else "
    "-I{{ cuda_home }}/include and -L{{ cuda_home }}/lib64."
)


def with_advice(result: Result, suspects: Mapping[str, Flaw], find: FindPackages) -> Result:
    from pipelines.triage.missing import missing_in, probed_in_vain  # a cached run has no failure

    if not (result.status == "failed" and (cause := result.cause)) or result.fix:
        return result
    context = "\n".join([*cause.context, cause.line])
    for name, flaw in suspects.items():
        if posixpath.basename(name) in context:
            return replace(result, fix=f"{name} is one of the {flaw}")
    if cause.category == "missing-dependency":
        needs = missing_in(context) or probed_in_vain(context)[:1]
        of_cuda = (cuda_package_of(need[0]) for need in needs)
        if (part := next((each for each in of_cuda if each is not None), None)) is not None:
            fix = f"Add {part} to cuda-packages." if part else _PART_OF_CUDA
            return replace(result, fix=fix)
        packages = find(needs) if needs else None
        if packages:
            return replace(result, fix=f"Add to packages: {', '.join(packages)}.")
        if packages is not None:
            hint = f"No further package of this distro has {needs[0][0].name}. Check its name and"
            cause = replace(cause, hint=f"{hint} its path, or get it in setup.")
            result = replace(result, cause=cause)
    notes = (f"the checkout has {flaw}" for flaw in dict.fromkeys(suspects.values()))
    return replace(result, notes=(*result.notes, *notes))
