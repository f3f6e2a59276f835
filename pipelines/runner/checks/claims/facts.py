"""What a workspace really is, held against what its cell claims, before anything is built."""

import re

from pipelines.errors import CannotHonour, RunFailure
from pipelines.matrix.architectures import architecture_of
from pipelines.matrix.catalogue import Distro
from pipelines.matrix.cells import cuda_version
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.spec.model import CellSpec

_GCC = re.compile(r"GCC: \(.*\) (\d+(?:\.\d+)*)")
_CLANG = re.compile(r"clang version (\d+(?:\.\d+)*)")


def compiler_in(signature: str) -> tuple[str, str] | None:
    """Return the kind and version that a line of an object's .comment section names."""
    for kind, pattern in (("clang", _CLANG), ("gcc", _GCC)):
        if match := pattern.search(signature):
            return kind, match[1]
    return None


def require_claims(cell: CellSpec, facts: Facts) -> None:
    """Fail a cell whose image is not what it claims. A machine that is not just skips the cell."""
    found = [
        _distro(cell, facts),
        _arch(cell, facts),
        _compiler(cell, facts),
        _cuda(cell, facts),
    ]
    if facts["missing"]:
        found.append((f"{_where(cell)} lacks {facts['missing']}", ""))
    for cause, check in filter(None, found):
        if not cell.in_image:
            raise CannotHonour(cause)
        if not check or cell.checks(check):
            raise false_claim(cause, check)


def false_claim(cause: str, check: str) -> RunFailure:
    fix = f"If that is intended, set checks: {{{check}: false}}." if check else ""
    category = "configure" if check in ("options", "objects") else "toolchain-mismatch"
    return RunFailure(cause, fix, category=category)


def is_distro(distro: Distro | None, name: str, version: str) -> bool:
    """Say whether an os-release fits. Rocky 9 calls itself 9.4, and an unknown distro fits any."""
    wanted = distro.os_release if distro else None
    return not wanted or (name == wanted.id and f"{version}.".startswith(f"{wanted.version}."))


def _where(cell: CellSpec) -> str:
    return "the image" if cell.in_image else "this machine"


def _distro(cell: CellSpec, facts: Facts) -> tuple[str, str] | None:
    name = facts.get("distro", "unknown")
    version = facts.get("distro_version", "")
    if not cell.checks("distro") or is_distro(cell.toolchain.distro, name, version):
        return None
    return (
        f"the cell is {cell.toolchain.distro_name}, but {_where(cell)} is {name} {version}",
        "distro",
    )


def _arch(cell: CellSpec, facts: Facts) -> tuple[str, str] | None:
    wanted = cell.axes.get("arch", "")
    real = architecture_of(facts["target"] or facts["machine"])
    if wanted in ("", real):
        return None
    return f"the cell is {wanted}, but {_where(cell)} builds for {real}", ""


def _compiler(cell: CellSpec, facts: Facts) -> tuple[str, str] | None:
    tools = cell.toolchain
    programs = {"cc": cell.compiler.cc, "cxx": cell.compiler.cxx}
    # With the axis left out and cc set, the cell's name says nothing of a compiler.
    claims = "compiler" in cell.axes or not cell.settings.cc
    for role, program in programs.items():
        if not facts[role]:
            if role == "cc" or cell.as_cxx:
                return f"{_where(cell)} has no working {program}", ""
        elif claims and tools.compiler_kind in ("gcc", "clang") and cell.checks("compiler"):
            kind, version = compiler_in(facts[role]) or (facts[role], "")
            wanted = tools.compiler_version
            if kind != tools.compiler_kind or (
                wanted and not f"{version}.".startswith(f"{wanted}.")
            ):
                name = f"{tools.compiler_kind} {wanted or ''}".strip()
                return (
                    f"the cell's compiler is {name}, but {program} is {kind} {version}",
                    "compiler",
                )
    return None


def _cuda(cell: CellSpec, facts: Facts) -> tuple[str, str] | None:
    tools = cell.toolchain
    if not (tools.cuda and cell.checks("cuda")):
        return None
    wanted = tools.cuda.split(".")[:2]
    found = {f"{tools.cuda_home}/include/cuda.h": cuda_version(facts.get("cuda", ""))}
    if tools.nvcc:
        release = re.search(r"release ([\d.]+),", facts.get("nvcc", ""))
        found[f"{tools.cuda_home}/bin/nvcc"] = release[1] if release else None
    for path, version in found.items():
        if not version:
            return f"the cell is CUDA {tools.cuda}, but {_where(cell)} has no {path}", "cuda"
        if version.split(".")[: len(wanted)] != wanted:
            return f"the cell is CUDA {tools.cuda}, but {path} is CUDA {version}", "cuda"
    return None
