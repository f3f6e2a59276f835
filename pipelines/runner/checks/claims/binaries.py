"""What the binaries that a run made say of themselves. Their first bytes tell what each is."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from pipelines.matrix.architectures import architecture_of
from pipelines.runner.sites.cell.compiles import compile_commands
from pipelines.runner.sites.cell.protocol import CompilerCall
from pipelines.runner.sites.cell.wrappers import MARK
from pipelines.runner.spec.layout import OURS

# "  [     0]  GCC: (Debian 14.2.0-19) 14.2.0", from the .comment section
_COMMENT_LINE = re.compile(r" *\[ *[0-9a-f]+\]  (.+)")
# "bitcode: clang version 19.1.7", which bin/common.sh prints for a file that readelf cannot read
_BITCODE_LINE = re.compile(r"bitcode: (.*)")
# "     1: 0000000000000000     0 FILE    LOCAL  DEFAULT  ABS main.c"
_SOURCE_SYMBOL = re.compile(r" FILE +\w+ +\w+ +ABS (.+)")
# " 0x0000000000000001 (NEEDED)             Shared library: [libc.so.6]"
_NEEDED_LIBRARY = re.compile(r"\(NEEDED\).*\[(.+)\]")
# " __asan_init"
_SANITIZER_SYMBOL = re.compile(r" __(\w+)_init$")

_CUDA_MACHINE = "NVIDIA CUDA architecture"


@dataclass
class Binary:
    """What an object, a library or a program says of how it was made."""

    path: str
    """For a member of an archive, this is as in "libnet.a(net.o)"."""
    kind: Literal["object", "linked", "gpu"] = "object"
    """A "gpu" file has only code for a GPU, which a program loads when it runs."""
    sources: list[str] = field(default_factory=list)
    """The names of the files from which it was compiled."""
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
        return self.kind == "object"

    @property
    def source(self) -> str:
        """The name of an object's source file, which is empty if it does not say."""
        return self.sources[0] if self.sources else ""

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
    return list(by_path.values())


def used_by_build(made_by_configure: list[Binary], opened: Collection[str]) -> list[Binary]:
    """Pick, of the binaries that configure has left, the objects that are a part of the build.

    Most are only probes. But a project may build a bundled library there, which the build opens.
    """
    used_sources = set()
    for binary in made_by_configure:
        archive_or_file = binary.path.partition("(")[0]
        if archive_or_file in opened:
            used_sources.update(binary.sources)
    objects = []
    for binary in made_by_configure:
        # An archive may have been downloaded. One that was built here has its objects beside it.
        is_member = binary.path.endswith(")")
        if binary.is_object and not is_member and binary.source in used_sources:
            objects.append(binary)
    return objects


def _read_line(line: str, binary: Binary) -> None:
    """Add to a binary what one line of readelf says of it."""
    if line.startswith("  Machine: "):
        machine = line.partition(":")[2].strip()
        binary.arch = architecture_of(machine)
        if machine == _CUDA_MACHINE:
            binary.kind = "gpu"
    elif line.startswith("  Type: "):
        binary.kind = "object" if "REL " in line else "linked"
    elif line == "fatbin":
        binary.kind = "gpu"
    elif comment := _COMMENT_LINE.match(line):
        if comment[1].startswith(MARK):
            binary.marks.add(comment[1].removeprefix(MARK))
        else:
            binary.signatures.append(comment[1])
    elif bitcode := _BITCODE_LINE.match(line):
        binary.is_deferred = True
        if bitcode[1]:
            binary.signatures.append(bitcode[1])
    elif source := _SOURCE_SYMBOL.search(line):
        binary.sources.append(source[1])
    elif needed := _NEEDED_LIBRARY.search(line):
        binary.needed_libraries.append(needed[1])
    elif sanitizer := _SANITIZER_SYMBOL.search(line):
        binary.sanitizer_runtimes.add(sanitizer[1])
    elif "__gnu_lto_slim" in line:
        binary.is_deferred = True
    elif "__fatDeviceText" in line or "__cuda_fatbin" in line:
        binary.has_gpu_code = True
