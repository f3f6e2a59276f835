"""Checks that a CUDA cell's build used its CUDA, and made code for each of its GPUs."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from pipelines.errors import RunFailure
from pipelines.project.snapshot import Snapshot
from pipelines.runner.checks.claims.binaries import Binary
from pipelines.runner.checks.claims.facts import false_claim
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand
from pipelines.runner.spec.model import CellSpec
from pipelines.support.shell import assignments, read_script
from pipelines.support.text import comma_separated

_MOST_GPUS_NAMED = 10
_MOST_OPTIONS_NAMED = 5
_FIRST_BATCH = 4  # most projects show it at once, and each later batch is larger
# "ELF file    1: kernel.1.sm_90.cubin", from cuobjdump
_CUBIN = re.compile(r"\.sm_(\w+)\.cubin")
# "libcudart.so.12"
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")
_RUNTIME_AND_DRIVER = ("libcudart.so", "libcuda.so")

# These three only choose the hint.
_SOUNDS_LIKE_CUDA = re.compile(r"cuda|gpu|nvcc|nvidia|nccl", re.IGNORECASE)
_CMAKE_OPTION_THAT_IS_OFF = re.compile(
    r"^(?!CMAKE_|CUDA_)(\w+):BOOL=(?:OFF|NO|FALSE|0|)$", re.M | re.I
)
_OPTION_IN_SOURCE = re.compile(
    r"AC_ARG_(?P<kind>ENABLE|WITH)\(\s*\[?(?P<feature>[\w-]+)"  # AC_ARG_ENABLE([cuda], …
    r"|^\s*if(?:n?def\s+|n?eq\s*[(\"']\$[({])(?P<variable>\w+)",  # ifeq ($(USE_CUDA),1)
    re.MULTILINE,
)


def require_own_runtime(cell: CellSpec, binaries: Sequence[Binary]) -> None:
    """Fail if anything links the runtime of another major version, or any in a cell with none."""
    if "cuda" not in cell.axes or not cell.checks("cuda"):
        return
    wanted_major = (cell.toolchain.cuda or "none").split(".")[0]
    for binary in binaries:
        for library in binary.needed_libraries:
            runtime = _CUDA_RUNTIME.match(library)
            if runtime and runtime[1] != wanted_major:
                cause = f"the cell's CUDA is {cell.axes['cuda']}, but {binary} links {library}"
                raise false_claim(cause, "cuda")


def require_gpu_code(cell: CellSpec, binaries: Sequence[Binary], batches: BatchRunner) -> None:
    """Raise RunFailure unless cuobjdump finds code for each of the cell's GPUs in the binaries."""
    wanted = cell.settings.cuda_architectures
    if not (wanted and cell.toolchain.nvcc and cell.checks("cuda")):
        return
    objects = [binary for binary in binaries if binary.is_object and binary.has_gpu_code]
    holders = objects or [binary for binary in binaries if binary.kind == "linked"]
    loose_files = [binary for binary in binaries if binary.kind == "gpu"]
    cuobjdump = f"{cell.toolchain.cuda_home}/bin/cuobjdump"
    witnesses = [*holders, *loose_files]
    commands = [shlex.join([cuobjdump, "--list-elf", binary.path]) for binary in witnesses]
    gpus_in = {
        binary.path: set(_CUBIN.findall(listing))
        for binary, (_status, listing) in zip(witnesses, batches.texts(commands), strict=True)
    }

    names = [f"sm_{gpu}" for gpu in wanted]
    claim = f"the cell is for {comma_separated(names, _MOST_GPUS_NAMED)}"
    if not any(gpus_in.values()):
        raise false_claim(f"{claim}, but nothing that was built has code for a GPU", "cuda")
    # A linked file may be for the host alone.
    to_check = {
        str(binary): gpus_in[binary.path]
        for binary in holders
        if binary.is_object or gpus_in[binary.path]
    }
    if not to_check:  # A cubin is for one GPU, so the loose files count together.
        to_check[comma_separated(map(str, loose_files))] = set().union(*gpus_in.values())
    for name, gpus in to_check.items():
        for gpu in wanted:
            # A family's code, as for 100f, is listed under its first member.
            if gpu not in gpus and gpu.removesuffix("f") not in gpus:
                raise false_claim(f"{claim}, but {name} has no code for sm_{gpu}", "cuda")


def has_used_cuda(
    cell: CellSpec,
    binaries: Sequence[Binary],
    commands: Sequence[CompileCommand],
    batches: BatchRunner,
) -> bool:
    """Say whether nvcc ran, a binary needs a CUDA library, or a compile read a CUDA header."""
    if any(command.is_nvcc for command in commands):
        return True
    if any(binary.has_gpu_code or binary.kind == "gpu" for binary in binaries):
        return True
    needed = {library for binary in binaries for library in binary.needed_libraries}
    if any(library.startswith(_RUNTIME_AND_DRIVER) for library in needed):
        return True

    home = str(cell.toolchain.cuda_home)
    is_own_folder = f"[[ ! -e {shlex.quote(home)}/include/stdio.h ]]"
    in_cuda = " || ".join(f"[[ -e {shlex.quote(f'{home}/lib64/{name}')} ]]" for name in needed)
    questions = [f"{is_own_folder} && {{ {in_cuda or 'false'}; }}"]
    likeliest_first = sorted(commands, key=lambda command: "cuda" not in command.file.lower())
    for command in likeliest_first:
        inputs = {
            "folder": command.directory,
            "cuda_home": home,
            "compile": command.without_outputs,
        }
        questions.append(assignments(inputs) + read_script(__file__, "includes-cuda.sh"))
    return _any_succeeds(list(dict.fromkeys(questions)), batches)


def _any_succeeds(commands: Sequence[str], batches: BatchRunner) -> bool:
    size = _FIRST_BATCH
    while commands:
        if any(status == 0 for status, _output in batches.texts(commands[:size])):
            return True
        commands = commands[size:]
        size *= 4
    return False


def unused_cuda(
    cell: CellSpec, option_records: Mapping[str, str], snapshot: Snapshot
) -> RunFailure:
    """Make the failure of a CUDA cell that used none, with the options that might turn it on."""
    cause = f"the cell is CUDA {cell.toolchain.cuda}, but no compile or link used CUDA"
    failure = false_claim(cause, "cuda")
    options = dict.fromkeys(_options_that_are_off(cell, option_records, snapshot))
    likely = [option for option in options if _SOUNDS_LIKE_CUDA.search(option)]
    likely = [option for option in likely if option not in cell.settings.configure]
    if likely:
        named = " or ".join(likely[:_MOST_OPTIONS_NAMED])
        failure.fix = f"Try configure: {named} in the CUDA cells.\n{failure.fix}"
    return failure


def suggested_options(fix: str) -> list[str]:
    """Read the options back from the fix that `unused_cuda` gave. Any other fix has none."""
    named = re.match(r"Try configure: (.*) in the CUDA cells\.", fix)
    return named[1].split(" or ") if named else []


def _options_that_are_off(
    cell: CellSpec, records: Mapping[str, str], snapshot: Snapshot
) -> Iterator[str]:
    """Yield the arguments that would turn on the project's options."""
    for name in _CMAKE_OPTION_THAT_IS_OFF.findall(records.get("CMakeCache.txt", "")):
        yield f"-D{name}=ON"
    for option in json.loads(records.get("intro-buildoptions.json", "[]")):
        if option["section"] == "user" and option["value"] in (False, "disabled", "auto"):
            yield f"-D{option['name']}={'true' if option['value'] is False else 'enabled'}"
    if cell.system.name not in ("autotools", "make"):
        return
    for name in snapshot.names:
        if not (name.endswith((".ac", ".m4", ".mk")) or "akefile" in name):
            continue
        for found in _OPTION_IN_SOURCE.finditer(snapshot.read(name).decode(errors="replace")):
            if found["kind"] == "WITH":
                yield f"--with-{found['feature']}={{{{ cuda_home }}}}"
            elif found["kind"]:
                yield f"--enable-{found['feature']}"
            elif cell.system.name == "make":
                yield f"{found['variable']}=1"
