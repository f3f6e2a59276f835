"""Compares what a build really made with what its cell claims.

Objects are judged, not linked files: a program from clang also says GCC, for its start-up code.
bypass.sh keeps an object for each file that is compiled straight into a program without $CC.
Linked files are the witness only where there are no objects, or where link-time optimisation
has put off the code, and our mark with it, until the link.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pipelines.matrix.architectures import ARCHITECTURES, architecture_of
from pipelines.runner.checks.claims.facts import ClaimMismatch, compiler_in, false_claim
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import SOURCE_ENDINGS, compile_commands
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import CompilerCall
from pipelines.runner.sites.cell.wrappers import MARK
from pipelines.runner.spec.layout import OURS
from pipelines.runner.spec.model import CellSpec
from pipelines.support.text import comma_separated

_SANITIZER_RUNTIMES = {"address": "asan", "thread": "tsan"}
"""UBSan is absent: code with nothing for it to check does not call it, so our mark is the proof."""

_MOST_GPUS_NAMED = 10

# "  [     0]  GCC: (Debian 14.2.0-19) 14.2.0", from the .comment section
_COMMENT_LINE = re.compile(r" *\[ *[0-9a-f]+\]  (.+)")
# "bitcode: clang version 19.1.7", which bin/common.sh prints for a file that readelf cannot read
_BITCODE_LINE = re.compile(r"bitcode: (.+)")
# "     1: 0000000000000000     0 FILE    LOCAL  DEFAULT  ABS main.c"
_SOURCE_SYMBOL = re.compile(r" FILE +\w+ +\w+ +ABS (.+)")
# " 0x0000000000000001 (NEEDED)             Shared library: [libc.so.6]"
_NEEDED_LIBRARY = re.compile(r"\(NEEDED\).*\[(.+)\]")
# " __asan_init"
_SANITIZER_SYMBOL = re.compile(r" __(\w+)_init$")
# "ELF file    1: kernel.1.sm_90.cubin", from cuobjdump
_CUBIN = re.compile(r"\.sm_(\w+)\.cubin")
# "libcudart.so.12"
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")
# "tmpxft_00001a2b_00000000-6_kernel.cudafe1.cpp", a source that nvcc has generated
_NVCC_SOURCE = re.compile(r"^tmpxft_|\.cudafe1\.")
_DEVICE_LINK_SOURCE = "link.stub"


@dataclass
class Binary:
    """What an object, a library or a program says of how it was made."""

    path: str
    source: str = ""
    """The name of its source file, or of the first if it has several."""
    arch: str = ""
    signatures: list[str] = field(default_factory=list)
    """The lines that compilers have put in its .comment section."""
    marks: set[str] = field(default_factory=set)
    """The lines that our wrapper of $CC has put there, such as c-as-c++ for C compiled as C++."""
    needed_libraries: list[str] = field(default_factory=list)
    is_deferred: bool = False
    """Whether link-time optimisation has put off its code until the link."""
    has_gpu_code: bool = False
    sanitizer_runtimes: set[str] = field(default_factory=set)
    """The sanitizers that its code calls, such as asan."""

    @property
    def is_object(self) -> bool:
        return self.path.endswith(".o")

    def __str__(self) -> str:
        """Name the binary for a message. An object that bypass.sh kept goes by its source."""
        if self.path.startswith(f"{OURS}/") and self.source:
            return self.source
        return self.path


def parse_binaries(readelf: str, calls: Iterable[CompilerCall], root: str) -> list[Binary]:
    """Read the lines of readelf that `describe_binaries` in bin/common.sh has printed."""
    by_path: dict[str, Binary] = {}
    binary = Binary("")
    for line in readelf.splitlines():
        if line.startswith("File: "):
            path = line.removeprefix("File: ").removeprefix("./")
            binary = by_path.setdefault(path, Binary(path))
        else:
            _read_line(line, binary)

    # Where an object cannot take our mark, the wrapper's own word counts.
    for command in compile_commands(call for call in calls if call.is_unmarked):
        path = command.output.removeprefix(f"{root}/")
        if path in by_path:
            by_path[path].marks.add("c++-as-c++")
    return [binary for binary in by_path.values() if binary.signatures or binary.needed_libraries]


def _read_line(line: str, binary: Binary) -> None:
    """Add to a binary what one line of readelf says of it."""
    if line.startswith("  Machine: "):
        binary.arch = architecture_of(line.partition(":")[2].strip())
    elif comment := _COMMENT_LINE.match(line):
        if comment[1].startswith(MARK):
            binary.marks.add(comment[1].removeprefix(MARK))
        else:
            binary.signatures.append(comment[1])
    elif bitcode := _BITCODE_LINE.match(line):
        binary.is_deferred = True
        binary.signatures.append(bitcode[1])
    elif source := _SOURCE_SYMBOL.search(line):
        binary.source = binary.source or source[1]
    elif needed := _NEEDED_LIBRARY.search(line):
        binary.needed_libraries.append(needed[1])
    elif sanitizer := _SANITIZER_SYMBOL.search(line):
        binary.sanitizer_runtimes.add(sanitizer[1])
    elif "__gnu_lto_slim" in line:
        binary.is_deferred = True
    elif "__fatDeviceText" in line or "__cuda_fatbin" in line:
        binary.has_gpu_code = True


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


def require_gpu_code(cell: CellSpec, binaries: list[Binary], batches: BatchRunner) -> None:
    """Raise RunFailure unless cuobjdump finds code for each of the cell's GPUs in the binaries."""
    wanted = cell.settings.cuda_architectures
    if not (wanted and cell.toolchain.nvcc and cell.checks("cuda")):
        return
    gpu_objects = [binary for binary in binaries if binary.has_gpu_code and binary.is_object]
    witnesses = gpu_objects or _linked_files(binaries)
    cuobjdump = f"{cell.toolchain.cuda_home}/bin/cuobjdump"
    commands = [shlex.join([cuobjdump, "--list-elf", binary.path]) for binary in witnesses]
    gpus_of_witnesses = [set(_CUBIN.findall(listing)) for _, listing in batches.texts(commands)]

    names = [f"sm_{gpu}" for gpu in wanted]
    claim = f"the cell is for {comma_separated(names, _MOST_GPUS_NAMED)}"
    if not any(gpus_of_witnesses):
        raise false_claim(f"{claim}, but nothing that was built has code for a GPU", "cuda")
    for binary, gpus in zip(witnesses, gpus_of_witnesses, strict=True):
        if not gpus and not binary.is_object:
            continue  # a linked file may be for the host alone
        for gpu in wanted:
            # A family's code, as for 100f, is listed under its first member.
            if gpu not in gpus and gpu.removesuffix("f") not in gpus:
                raise false_claim(f"{claim}, but {binary} has no code for sm_{gpu}", "cuda")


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
        yield ClaimMismatch("the build made no object, library or program", "objects")
        return
    yield from _wrong_arch(cell, binaries)
    yield from _wrong_compiler(facts, objects, linked)
    if cell.marks_objects:
        yield from _wrong_marks(cell, objects, linked)
    if cell.as_cxx and not any(_has_cxx_mark(binary) for binary in binaries):
        cause = "the cell's language is c++, but nothing that was built shows it"
        yield ClaimMismatch(cause, "language")
    if "cuda" in cell.axes:
        yield from _wrong_cuda_runtime(cell, linked)


def _c_family_objects(binaries: list[Binary]) -> list[Binary]:
    """List the objects whose source is C, C++ or CUDA, or is not known."""
    objects = []
    for binary in binaries:
        is_c_family = not binary.source or binary.source.endswith(SOURCE_ENDINGS)
        if binary.is_object and is_c_family:
            objects.append(binary)
    return objects


def _linked_files(binaries: list[Binary]) -> list[Binary]:
    return [binary for binary in binaries if not binary.is_object]


def _has_cxx_mark(binary: Binary) -> bool:
    return any(mark.endswith("as-c++") for mark in binary.marks)


def _wrong_arch(cell: CellSpec, binaries: list[Binary]) -> Iterator[ClaimMismatch]:
    wanted = cell.axes.get("arch")
    if not wanted:
        return
    for binary in binaries:
        if binary.arch in ARCHITECTURES and binary.arch != wanted:  # not BPF, or a GPU's code
            yield ClaimMismatch(f"the cell is {wanted}, but {binary} is for {binary.arch}", "arch")


def _wrong_cuda_runtime(cell: CellSpec, linked: list[Binary]) -> Iterator[ClaimMismatch]:
    wanted_major = (cell.toolchain.cuda or "none").split(".")[0]
    for binary in linked:
        for library in binary.needed_libraries:
            runtime = _CUDA_RUNTIME.match(library)
            if runtime and runtime[1] != wanted_major:
                cause = f"the cell's CUDA is {cell.axes['cuda']}, but {binary} links {library}"
                yield ClaimMismatch(cause, "cuda")


def _wrong_compiler(
    facts: Facts, objects: list[Binary], linked: list[Binary]
) -> Iterator[ClaimMismatch]:
    own = {_compiler_name(facts[role]) for role in ("cc", "cxx") if facts[role]}
    claim = f"the cell's compiler is {_compiler_name(facts['cc'])}"

    foreign_objects = [binary for binary in objects if not own.issuperset(_compilers_of(binary))]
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
    for binary in uninstrumented:
        cause = f"the cell has the {sanitizer} sanitizer, but {binary} was not instrumented"
        yield ClaimMismatch(cause, "sanitize")
