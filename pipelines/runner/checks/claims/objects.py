"""Compares what a build really made with what its cell claims.

Objects are judged, not linked files: a program from clang also says GCC, for its start-up code.
bypass.sh keeps an object for each file that is compiled straight into a program without $CC.
Linked files are the witness only where there are no objects, or where link-time optimisation
has put off the code, and our mark with it, until the link.
"""

import re
from collections.abc import Iterable, Iterator

from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.runner.checks.claims.binaries import Binary
from pipelines.runner.checks.claims.facts import ClaimMismatch, compiler_in, false_claim
from pipelines.runner.checks.evidence import Evidence, left_out
from pipelines.runner.sites.cell.compiles import SOURCE_ENDINGS
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.spec.model import CellSpec

_SANITIZER_RUNTIMES = {"address": "asan", "thread": "tsan"}
"""UBSan is absent: code with nothing for it to check does not call it, so our mark is the proof."""

# The endings by which gcc and clang choose another language. A file with any other may be C.
_OTHER_LANGUAGES = (
    *(".f", ".for", ".ftn", ".fpp", ".f77", ".f90", ".f95", ".f03", ".f08", ".cuf"),
    *(".s", ".sx", ".asm", ".ll", ".m", ".mm", ".ads", ".adb", ".d", ".go", ".mod", ".rs", ".zig"),
)
_SOURCE_OF_LTO = "<artificial>"
_MADE_BY_CONFIGURE = "configure"
"""The mark of an object that was compiled as a probe is, and so without the sanitizers."""

# "tmpxft_00001a2b_00000000-6_kernel.cudafe1.cpp", a source that nvcc has generated
_NVCC_SOURCE = re.compile(r"^tmpxft_|\.cudafe1\.")
_DEVICE_LINK_SOURCE = "link.stub"


def require_honest_build(cell: CellSpec, facts: Facts, binaries: list[Binary]) -> None:
    """Raise RunFailure unless a whole build was made as its cell claims."""
    _raise_first(cell, _build_mismatches(cell, facts, binaries))


def require_honest_objects(
    cell: CellSpec, facts: Facts, binaries: list[Binary], *, only_compiler: bool
) -> None:
    """Raise RunFailure unless the objects that a job compiled were made as its cell claims.

    The job's linked files may have come from anywhere, so they are not judged. With
    `only_compiler`, nor are the language, the flags and the sanitizers.
    """
    objects = _c_family_objects(binaries)
    _raise_first(cell, _wrong_arch(cell, objects))
    _raise_first(cell, _wrong_compiler(facts, objects, linked=[]))
    if cell.marks_objects and not only_compiler:
        _raise_first(cell, _wrong_marks(cell, objects, linked=[]))


def unjudged_objects(binaries: list[Binary]) -> Evidence:
    """List the objects of which no claim is checked, by the reason."""
    evidence = Evidence()
    names: dict[str, list[str]] = {}
    for binary in binaries:
        reason = _why_not_judged(binary)
        # What names neither a source nor a compiler is data, such as debug information.
        is_code = binary.signatures or binary.sources or binary.path.endswith(".o")
        if binary.is_object and reason and is_code and binary.source != _SOURCE_OF_LTO:
            names.setdefault(reason, []).append(str(binary))
    for reason, group in names.items():
        evidence += left_out(reason, group)
    return evidence


def objects_of_other_compilers(facts: Facts, binaries: list[Binary]) -> list[Binary]:
    """List the objects that the cell's own compiler did not make."""
    own = _own_compilers(facts)
    objects = _c_family_objects(binaries)
    return [binary for binary in objects if not own.issuperset(_compilers_of(binary))]


def _raise_first(cell: CellSpec, mismatches: Iterable[ClaimMismatch]) -> None:
    """Raise the first mismatch whose check the cell has not turned off."""
    for mismatch in mismatches:
        if cell.checks(mismatch.check):
            raise false_claim(mismatch.cause, mismatch.check)


def _build_mismatches(
    cell: CellSpec, facts: Facts, binaries: list[Binary]
) -> Iterator[ClaimMismatch]:
    objects = _c_family_objects(binaries)
    linked = _linked_files(binaries)
    if not objects and not linked:
        if not any(binary.kind == "gpu" for binary in binaries):
            yield ClaimMismatch("the build made no object, library or program", "objects")
        return
    yield from _wrong_arch(cell, binaries)
    yield from _wrong_compiler(facts, objects, linked)
    if cell.marks_objects:
        yield from _wrong_marks(cell, objects, linked)
    if cell.as_cxx and not any(_has_cxx_mark(binary) for binary in binaries):
        cause = "the cell's language is c++, but nothing that was built shows it"
        yield ClaimMismatch(cause, "language")


def _why_not_judged(binary: Binary) -> str | None:
    """Say why an object is not taken for one of C, C++ or CUDA for the cell's own machine."""
    if binary.arch and binary.arch not in ARCHITECTURES:
        return "they are for another kind of machine, such as BPF"
    if binary.source.endswith(SOURCE_ENDINGS):
        return None if binary.signatures else "they do not say which compiler made them"
    is_of_gcc_or_clang = any(map(compiler_in, binary.signatures))
    is_other_language = binary.source.lower().endswith((*_OTHER_LANGUAGES, _SOURCE_OF_LTO))
    if is_other_language or not is_of_gcc_or_clang:
        return "they are not C, C++ or CUDA"
    return None


def _c_family_objects(binaries: list[Binary]) -> list[Binary]:
    return [binary for binary in binaries if binary.is_object and not _why_not_judged(binary)]


def _linked_files(binaries: list[Binary]) -> list[Binary]:
    """List the libraries and programs that say anything of how they were made."""
    linked = [binary for binary in binaries if binary.kind == "linked"]
    return [binary for binary in linked if binary.signatures or binary.needed_libraries]


def _own_compilers(facts: Facts) -> set[str]:
    return {_compiler_name(facts[role]) for role in ("cc", "cxx") if facts[role]}


def _has_cxx_mark(binary: Binary) -> bool:
    return any(mark.endswith("as-c++") for mark in binary.marks)


def _wrong_arch(cell: CellSpec, binaries: list[Binary]) -> Iterator[ClaimMismatch]:
    wanted = cell.axes.get("arch")
    if not wanted:
        return
    for binary in binaries:
        if binary.arch in ARCHITECTURES and binary.arch != wanted:  # not BPF, or a GPU's code
            yield ClaimMismatch(f"the cell is {wanted}, but {binary} is for {binary.arch}", "arch")


def _wrong_compiler(
    facts: Facts, objects: list[Binary], linked: list[Binary]
) -> Iterator[ClaimMismatch]:
    own = _own_compilers(facts)
    claim = f"the cell's compiler is {_compiler_name(facts['cc'])}"

    foreign_objects = objects_of_other_compilers(facts, objects)
    share = f"{len(foreign_objects)} of {len(objects)} objects"
    for binary in foreign_objects:
        others = [name for name in _compilers_of(binary) if name not in own]
        cause = f"{claim}, but {others[0]} compiled {binary} ({share}); that rule does not use $CC"
        yield ClaimMismatch(cause, "compiler")
    if objects:
        return

    for binary in linked:
        compilers = set(_compilers_of(binary))
        # Another GCC proves nothing, since it may have made the start-up code.
        has_other_clang = any(name.startswith("clang") for name in compilers - own)
        if own.isdisjoint(compilers) or has_other_clang:
            makers = " and ".join(sorted(compilers))
            yield ClaimMismatch(f"{claim}, but {makers} made {binary}", "compiler")


def _compilers_of(binary: Binary) -> list[str]:
    return [_compiler_name(signature) for signature in binary.signatures]


def _compiler_name(signature: str) -> str:
    """Shorten a signature to a name such as "gcc 14.2.0". An unknown one stays whole."""
    kind_and_version = compiler_in(signature)
    return " ".join(kind_and_version) if kind_and_version else signature


def _wrong_marks(
    cell: CellSpec, objects: list[Binary], linked: list[Binary]
) -> Iterator[ClaimMismatch]:
    """Tell from our marks what was compiled without the cell's language, flags or sanitizers."""
    objects_with_code = [binary for binary in objects if not binary.is_deferred]
    if objects and len(objects_with_code) == len(objects):
        witnesses = objects
    else:
        witnesses = objects_with_code + linked

    if objects:
        unmarked = [
            binary
            for binary in objects_with_code
            if not binary.marks and binary.source != _DEVICE_LINK_SOURCE
        ]
    elif any(binary.marks for binary in linked):
        unmarked = []
    else:
        unmarked = linked

    if "language" in cell.axes:
        yield from _wrong_language(cell, witnesses)
    if cell.has_flags:
        yield from _missing_flags(cell, unmarked)
    for sanitizer in cell.settings.sanitize:
        yield from _missing_sanitizer(sanitizer, witnesses, unmarked)


def _wrong_language(cell: CellSpec, witnesses: list[Binary]) -> Iterator[ClaimMismatch]:
    if cell.as_cxx:
        wrong_mark, wrong_language = "c-as-c", "C"
    else:
        wrong_mark, wrong_language = "c-as-c++", "C++"
    claim = f"the cell's language is {cell.axes['language']}"
    for binary in witnesses:
        is_unmarked_c = binary.is_object and binary.source.endswith(".c") and not binary.marks
        if wrong_mark in binary.marks:
            cause = f"{claim}, but {binary} was compiled as {wrong_language}"
            yield ClaimMismatch(cause, "language")
        elif cell.as_cxx and is_unmarked_c:
            cause = f"{claim}, but {binary} was compiled without $CC, so as C"
            yield ClaimMismatch(cause, "language")


def _missing_flags(cell: CellSpec, unmarked: list[Binary]) -> Iterator[ClaimMismatch]:
    for binary in unmarked:
        # nvcc gets no cflags, so only the flags for coverage can be missing from its objects.
        if cell.settings.coverage or not _NVCC_SOURCE.search(binary.source):
            cause = f"{binary} was compiled without $CC, so without the cell's flags"
            yield ClaimMismatch(cause, "flags")


def _missing_sanitizer(
    sanitizer: str, witnesses: list[Binary], unmarked: list[Binary]
) -> Iterator[ClaimMismatch]:
    uninstrumented = list(unmarked)
    runtime = _SANITIZER_RUNTIMES.get(sanitizer)
    if runtime:
        for binary in witnesses:
            if binary.marks and runtime not in binary.sanitizer_runtimes:
                uninstrumented.append(binary)
    uninstrumented += [binary for binary in witnesses if _MADE_BY_CONFIGURE in binary.marks]
    for binary in uninstrumented:
        cause = f"the cell has the {sanitizer} sanitizer, but {binary} was not instrumented"
        if _MADE_BY_CONFIGURE in binary.marks:
            cause += ", as configure compiled it"
        yield ClaimMismatch(cause, "sanitize")
