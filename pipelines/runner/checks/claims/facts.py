"""Compares what a workspace really is with what its cell claims, before anything is built."""

import re
from typing import NamedTuple

from pipelines.errors import CannotHonour, RunFailure
from pipelines.matrix.architectures import architecture_of
from pipelines.matrix.catalogue import Distro
from pipelines.matrix.cells import cuda_version
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.spec.model import CellSpec

# "GCC: (Debian 14.2.0-19) 14.2.0"
_GCC_SIGNATURE = re.compile(r"GCC: \(.*\) (\d+(?:\.\d+)*)")
# "Debian clang version 19.1.7 (3)"
_CLANG_SIGNATURE = re.compile(r"clang version (\d+(?:\.\d+)*)")
# "Cuda compilation tools, release 12.4, V12.4.131"
_NVCC_RELEASE = re.compile(r"release ([\d.]+),")


class ClaimMismatch(NamedTuple):
    """One way in which a cell is not what it claims."""

    cause: str
    check: str = ""
    """The key under `checks` that turns this check off. Empty if none does."""


def compiler_in(signature: str) -> tuple[str, str] | None:
    """Return the compiler's kind and version from a line of an object's .comment section."""
    for kind, pattern in (("clang", _CLANG_SIGNATURE), ("gcc", _GCC_SIGNATURE)):
        match = pattern.search(signature)
        if match:
            return kind, match[1]
    return None


def require_claims(cell: CellSpec, facts: Facts) -> None:
    """Fail a cell whose image is not what it claims. Without an image, a mismatch skips it."""
    mismatches = [
        _wrong_distro(cell, facts),
        _wrong_arch(cell, facts),
        _wrong_compiler(cell, facts),
        _wrong_cuda(cell, facts),
        _missing_tools(cell, facts),
    ]
    for mismatch in mismatches:
        if not mismatch:
            continue
        if not cell.in_image:
            raise CannotHonour(mismatch.cause)
        if not mismatch.check or cell.checks(mismatch.check):
            raise false_claim(mismatch.cause, mismatch.check)


def false_claim(cause: str, check: str) -> RunFailure:
    """Make the error for a false claim. `check` is the key that turns the check off, if any."""
    fix = f"If that is intended, set checks: {{{check}: false}}." if check else ""
    category = "configure" if check in ("options", "objects") else "toolchain-mismatch"
    return RunFailure(cause, fix, category=category)


def is_distro(distro: Distro | None, name: str, version: str) -> bool:
    """Say whether the ID and VERSION_ID of an os-release fit a distro. Any fit an unknown one."""
    wanted = distro.os_release if distro else None
    if not wanted:
        return True
    return name == wanted.id and _is_in_series(version, wanted.version)


def _is_in_series(version: str, series: str) -> bool:
    """Say whether a version is `series` or one of its releases. Rocky 9 calls itself 9.4."""
    return f"{version}.".startswith(f"{series}.")


def _where(cell: CellSpec) -> str:
    """Name the place that the cell runs in, for a message."""
    return "the image" if cell.in_image else "this machine"


def _wrong_distro(cell: CellSpec, facts: Facts) -> ClaimMismatch | None:
    name = facts.get("distro", "unknown")
    version = facts.get("distro_version", "")
    if not cell.checks("distro") or is_distro(cell.toolchain.distro, name, version):
        return None
    cause = f"the cell is {cell.toolchain.distro_name}, but {_where(cell)} is {name} {version}"
    return ClaimMismatch(cause, "distro")


def _wrong_arch(cell: CellSpec, facts: Facts) -> ClaimMismatch | None:
    wanted = cell.axes.get("arch", "")
    real = architecture_of(facts["target"] or facts["machine"])
    if not wanted or wanted == real:
        return None
    return ClaimMismatch(f"the cell is {wanted}, but {_where(cell)} builds for {real}")


def _wrong_compiler(cell: CellSpec, facts: Facts) -> ClaimMismatch | None:
    wanted_kind = cell.toolchain.compiler_kind
    wanted_version = cell.toolchain.compiler_version
    # With the axis left out and cc set, the cell's name says nothing of a compiler.
    claims_a_compiler = "compiler" in cell.axes or not cell.settings.cc
    is_checked = claims_a_compiler and wanted_kind in ("gcc", "clang") and cell.checks("compiler")

    for role, program in (("cc", cell.compiler.cc), ("cxx", cell.compiler.cxx)):
        signature = facts[role]
        is_needed = role == "cc" or cell.as_cxx
        if not signature and is_needed:
            return ClaimMismatch(f"{_where(cell)} has no working {program}")
        if not signature or not is_checked:
            continue
        kind, version = compiler_in(signature) or (signature, "")
        version_fits = not wanted_version or _is_in_series(version, wanted_version)
        if kind != wanted_kind or not version_fits:
            wanted = f"{wanted_kind} {wanted_version or ''}".strip()
            cause = f"the cell's compiler is {wanted}, but {program} is {kind} {version}"
            return ClaimMismatch(cause, "compiler")
    return None


def _wrong_cuda(cell: CellSpec, facts: Facts) -> ClaimMismatch | None:
    toolchain = cell.toolchain
    if not toolchain.cuda or not cell.checks("cuda"):
        return None
    version_by_path = {f"{toolchain.cuda_home}/include/cuda.h": cuda_version(facts.get("cuda", ""))}
    if toolchain.nvcc:
        release = _NVCC_RELEASE.search(facts.get("nvcc", ""))
        version_by_path[f"{toolchain.cuda_home}/bin/nvcc"] = release[1] if release else None

    claim = f"the cell is CUDA {toolchain.cuda}"
    wanted = toolchain.cuda.split(".")[:2]  # cuda.h does not tell the patch release
    for path, version in version_by_path.items():
        if not version:
            return ClaimMismatch(f"{claim}, but {_where(cell)} has no {path}", "cuda")
        if version.split(".")[: len(wanted)] != wanted:
            return ClaimMismatch(f"{claim}, but {path} is CUDA {version}", "cuda")
    return None


def _missing_tools(cell: CellSpec, facts: Facts) -> ClaimMismatch | None:
    if not facts["missing"]:
        return None
    return ClaimMismatch(f"{_where(cell)} lacks {facts['missing']}")
