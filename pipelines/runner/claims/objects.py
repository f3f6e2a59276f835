"""What a build really made, held against what its cell claims.

Objects are judged, not linked files: a program from clang also says GCC, for its start-up code.
Linked files are the witness only where there are no objects, or where link-time optimisation
has put off the code, and our mark with it, until the link.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipelines.runner.claims.facts import Facts, compiler_in, false_claim
from pipelines.runner.place import MARK, Place

_C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu")
_NVCC_OUTPUT = re.compile(r"^tmpxft_|\.cudafe1\.|^link\.stub$")


@dataclass
class Binary:
    path: str
    source: str = ""
    signatures: list[str] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)
    needed: list[str] = field(default_factory=list)
    is_deferred: bool = False

    @property
    def is_object(self) -> bool:
        return self.path.endswith(".o")


def parse_binaries(readelf: str) -> list[Binary]:
    found: dict[str, Binary] = {}
    binary = Binary("")
    for line in readelf.splitlines():
        if line.startswith("File: "):
            binary = found.setdefault(line[6:], Binary(line[6:]))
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
        elif "__gnu_lto_slim" in line:
            binary.is_deferred = True
    return [binary for binary in found.values() if binary.signatures or binary.needed]


def require_honest_binaries(place: Place, facts: Facts, binaries: list[Binary]) -> None:
    for check, cause in _complaints(place, facts, binaries):
        if place.checks(check):
            raise false_claim(cause, check)


def _complaints(place: Place, facts: Facts, binaries: list[Binary]) -> Iterator[tuple[str, str]]:
    linked = [each for each in binaries if not each.is_object]
    objects = [each for each in binaries if each.is_object and _is_c_family(each)]
    if not objects and not linked:
        yield "objects", "the build made no object, library or program"
        return
    yield from (("compiler", cause) for cause in _wrong_compiler(place, facts, objects, linked))
    if place.marks_objects:
        yield from _wrong_marks(place, objects, linked)
    if "cuda" in place.cell.values:
        major = (place.tools.cuda or "none").split(".")[0]
        for each in linked:
            for library in each.needed:
                if (used := re.match(r"libcudart\.so\.(\d+)", library)) and used[1] != major:
                    claim = place.cell.value("cuda")
                    yield "cuda", f"the cell's CUDA is {claim}, but {each.path} links {library}"


def _is_c_family(binary: Binary) -> bool:
    return not binary.source or binary.source.endswith(_C_FAMILY)


def _name(signature: str) -> str:
    return " ".join(compiler_in(signature) or [signature])


def _wrong_compiler(
    place: Place, facts: Facts, objects: list[Binary], linked: list[Binary]
) -> Iterator[str]:
    own = {_name(facts[role]) for role in ("cc", "cxx") if facts[role]}
    claim = f"the cell's compiler is {_name(facts['cc'])}"
    wrong = [each for each in objects if not own.issuperset(map(_name, each.signatures))]
    for each in wrong:
        other = next(name for name in map(_name, each.signatures) if name not in own)
        share = f"{len(wrong)} of {len(objects)} objects"
        yield f"{claim}, but {other} compiled {each.path} ({share}); the build does not use $CC"
    for each in linked if not objects else ():
        names = set(map(_name, each.signatures))
        if own.isdisjoint(names) or any(name.startswith("clang") for name in names - own):
            yield f"{claim}, but {' and '.join(sorted(names))} made {each.path}"


def _wrong_marks(
    place: Place, objects: list[Binary], linked: list[Binary]
) -> Iterator[tuple[str, str]]:
    as_cxx = place.cell.value("language") == "c++"
    direct = [each for each in objects if not each.is_deferred]
    witnesses = direct if objects and direct == objects else direct + linked
    if "language" in place.cell.values:
        wrong, other = ("c-as-c", "C") if as_cxx else ("c-as-c++", "C++")
        claim = f"the cell's language is {place.cell.value('language')}"
        for each in witnesses:
            unmarked_c = each.is_object and each.source.endswith(".c") and not each.marks
            if wrong in each.marks:
                yield "language", f"{claim}, but {each.path} was compiled as {other}"
            elif as_cxx and unmarked_c:
                yield "language", f"{claim}, but {each.path} was compiled without $CC, so as C"
        if as_cxx and not any(mark.endswith("as-c++") for w in witnesses for mark in w.marks):
            yield "language", f"{claim}, but nothing that was built shows it"
    if place.has_flags:
        bare = [each for each in direct if not each.marks and not _NVCC_OUTPUT.search(each.source)]
        if not objects and not any(each.marks for each in linked):
            bare = linked
        for each in bare:
            yield "flags", f"{each.path} was compiled without $CC, so without the cell's flags"
