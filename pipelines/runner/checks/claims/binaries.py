"""What a build really made, held against what its cell claims.

Objects are judged, not linked files: a program from clang also says GCC, for its start-up code.
bypass.sh keeps one for each file that is compiled straight into a program without $CC.
Linked files are the witness only where there are no objects, or where link-time optimisation
has put off the code, and our mark with it, until the link.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pipelines.matrix.architectures import ARCHITECTURES, architecture_of
from pipelines.runner.checks.claims.facts import compiler_in, false_claim
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import SOURCE_ENDINGS, compile_commands
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import CompilerCall
from pipelines.runner.sites.cell.wrappers import MARK
from pipelines.runner.spec.layout import OURS
from pipelines.runner.spec.model import CellSpec
from pipelines.support.text import comma_separated

_RUNTIMES = {"address": "asan", "thread": "tsan"}
_NVCC_OUTPUT = re.compile(r"^tmpxft_|\.cudafe1\.")
_DEVICE_LINK = re.compile(r"^link\.stub$")


@dataclass
class Binary:
    """What an object, a library or a program says of how it was made."""

    path: str
    source: str = ""
    arch: str = ""
    signatures: list[str] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)
    needed: list[str] = field(default_factory=list)
    is_deferred: bool = False
    has_gpu_code: bool = False
    runtimes: set[str] = field(default_factory=set)
    """The sanitizers that its code calls."""

    @property
    def is_object(self) -> bool:
        return self.path.endswith(".o")

    def __str__(self) -> str:
        return self.source if self.path.startswith(f"{OURS}/") and self.source else self.path


def parse_binaries(readelf: str, calls: Iterable[CompilerCall], root: str) -> list[Binary]:
    found: dict[str, Binary] = {}
    binary = Binary("")
    for line in readelf.splitlines():
        if line.startswith("File: "):
            path = line.removeprefix("File: ").removeprefix("./")
            binary = found.setdefault(path, Binary(path))
        elif line.startswith("  Machine: "):
            binary.arch = architecture_of(line.partition(":")[2].strip())
        elif comment := re.match(r" *\[ *[0-9a-f]+\]  (.+)|bitcode: (.+)", line):
            text = comment[1] or comment[2]
            binary.is_deferred |= bool(comment[2])
            if text.startswith(MARK):
                binary.marks.add(text.removeprefix(MARK))
            else:
                binary.signatures.append(text)
        elif source := re.search(r" FILE +\w+ +\w+ +ABS (.+)", line):
            binary.source = binary.source or source[1]
        elif needed := re.search(r"\(NEEDED\).*\[(.+)\]", line):
            binary.needed.append(needed[1])
        elif runtime := re.search(r" __(\w+)_init$", line):
            binary.runtimes.add(runtime[1])
        elif "__gnu_lto_slim" in line:
            binary.is_deferred = True
        elif "__fatDeviceText" in line or "__cuda_fatbin" in line:
            binary.has_gpu_code = True
    # Where an object cannot take our mark, the wrapper's own word counts.
    for command in compile_commands(call for call in calls if call.is_unmarked):
        if unit := found.get(command.output.removeprefix(f"{root}/")):
            unit.marks.add("c++-as-c++")
    return [binary for binary in found.values() if binary.signatures or binary.needed]


def require_honest_build(cell: CellSpec, facts: Facts, binaries: list[Binary]) -> None:
    _require_none(cell, _complaints(cell, facts, binaries))


def require_honest_objects(
    cell: CellSpec, facts: Facts, binaries: list[Binary], *, only_compiler: bool
) -> None:
    """Judge what a job compiled. Its linked files may have come from anywhere."""
    objects = [each for each in binaries if each.is_object and _is_c_family(each)]
    _require_none(cell, _wrong_arch(cell, objects))
    _require_none(cell, _wrong_compiler(facts, objects, []))
    if cell.marks_objects and not only_compiler:
        _require_none(cell, _wrong_marks(cell, objects, []))


def require_gpu_code(cell: CellSpec, binaries: list[Binary], batches: BatchRunner) -> None:
    """Read from the binaries that they hold code for each of the cell's GPUs."""
    wanted = cell.settings.cuda_architectures
    if not (wanted and cell.toolchain.nvcc and cell.checks("cuda")):
        return
    having = [each for each in binaries if each.has_gpu_code and each.is_object]
    having = having or [each for each in binaries if not each.is_object]
    program = shlex.quote(f"{cell.toolchain.cuda_home}/bin/cuobjdump")
    listed = batches.texts([f"{program} --list-elf {shlex.quote(each.path)}" for each in having])
    found = [set(re.findall(r"\.sm_(\w+)\.cubin", text)) for _, text in listed]
    claim = f"the cell is for {comma_separated((f'sm_{gpu}' for gpu in wanted), 10)}"
    if not any(found):
        raise false_claim(f"{claim}, but nothing that was built has code for a GPU", "cuda")
    for binary, gpus in zip(having, found, strict=True):
        # A family's code, as for 100f, is listed under its first member.
        lacking = [gpu for gpu in wanted if not {gpu, gpu.removesuffix("f")} & gpus]
        if lacking and (gpus or binary.is_object):
            raise false_claim(f"{claim}, but {binary} has no code for sm_{lacking[0]}", "cuda")


def _require_none(cell: CellSpec, complaints: Iterator[tuple[str, str]]) -> None:
    for check, cause in complaints:
        if cell.checks(check):
            raise false_claim(cause, check)


def _complaints(cell: CellSpec, facts: Facts, binaries: list[Binary]) -> Iterator[tuple[str, str]]:
    linked = [each for each in binaries if not each.is_object]
    objects = [each for each in binaries if each.is_object and _is_c_family(each)]
    if not objects and not linked:
        yield "objects", "the build made no object, library or program"
        return
    yield from _wrong_arch(cell, binaries)
    yield from _wrong_compiler(facts, objects, linked)
    if cell.marks_objects:
        yield from _wrong_marks(cell, objects, linked)
    marks = (mark for each in binaries for mark in each.marks)
    if cell.as_cxx and not any(mark.endswith("as-c++") for mark in marks):
        yield "language", "the cell's language is c++, but nothing that was built shows it"
    if "cuda" in cell.axes:
        major = (cell.toolchain.cuda or "none").split(".")[0]
        for each in linked:
            for library in each.needed:
                if (used := re.match(r"libcudart\.so\.(\d+)", library)) and used[1] != major:
                    claim = cell.axes["cuda"]
                    yield "cuda", f"the cell's CUDA is {claim}, but {each} links {library}"


def _is_c_family(binary: Binary) -> bool:
    return not binary.source or binary.source.endswith(SOURCE_ENDINGS)


def _name(signature: str) -> str:
    return " ".join(compiler_in(signature) or [signature])


def _wrong_arch(cell: CellSpec, binaries: list[Binary]) -> Iterator[tuple[str, str]]:
    wanted = cell.axes.get("arch")
    for each in binaries if wanted else ():
        if each.arch in ARCHITECTURES and each.arch != wanted:  # not BPF, or a GPU's code
            yield "arch", f"the cell is {wanted}, but {each} is for {each.arch}"


def _wrong_compiler(
    facts: Facts, objects: list[Binary], linked: list[Binary]
) -> Iterator[tuple[str, str]]:
    own = {_name(facts[role]) for role in ("cc", "cxx") if facts[role]}
    claim = f"the cell's compiler is {_name(facts['cc'])}"
    wrong = [each for each in objects if not own.issuperset(map(_name, each.signatures))]
    for each in wrong:
        other = next(name for name in map(_name, each.signatures) if name not in own)
        share = f"{len(wrong)} of {len(objects)} objects"
        yield (
            "compiler",
            f"{claim}, but {other} compiled {each} ({share}); that rule does not use $CC",
        )
    for each in linked if not objects else ():
        names = set(map(_name, each.signatures))
        if own.isdisjoint(names) or any(name.startswith("clang") for name in names - own):
            yield "compiler", f"{claim}, but {' and '.join(sorted(names))} made {each}"


def _wrong_marks(
    cell: CellSpec, objects: list[Binary], linked: list[Binary]
) -> Iterator[tuple[str, str]]:
    as_cxx = cell.as_cxx
    direct = [each for each in objects if not each.is_deferred]
    witnesses = direct if objects and direct == objects else direct + linked
    if "language" in cell.axes:
        wrong, other = ("c-as-c", "C") if as_cxx else ("c-as-c++", "C++")
        claim = f"the cell's language is {cell.axes['language']}"
        for each in witnesses:
            unmarked_c = each.is_object and each.source.endswith(".c") and not each.marks
            if wrong in each.marks:
                yield "language", f"{claim}, but {each} was compiled as {other}"
            elif as_cxx and unmarked_c:
                yield "language", f"{claim}, but {each} was compiled without $CC, so as C"
    bare = [each for each in direct if not each.marks and not _DEVICE_LINK.search(each.source)]
    if not objects and not any(each.marks for each in linked):
        bare = linked
    for each in bare if cell.has_flags else ():
        if cell.settings.coverage or not _NVCC_OUTPUT.search(each.source):  # it gets no cflags
            yield "flags", f"{each} was compiled without $CC, so without the cell's flags"
    for name in cell.settings.sanitize:
        # Code that has nothing for UBSan to check does not call it, so there our mark is the proof.
        marked = (each for each in witnesses if each.marks and name in _RUNTIMES)
        for each in (*bare, *(each for each in marked if _RUNTIMES[name] not in each.runtimes)):
            yield "sanitize", f"the cell has the {name} sanitizer, but {each} was not instrumented"
