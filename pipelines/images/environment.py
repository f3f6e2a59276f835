"""The variables by which commands find what is in an image."""

from collections.abc import Iterable, Mapping, Sequence

from pipelines.config.model import Common
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cells import Toolchain
from pipelines.support.shell import Variables

DEPENDENCIES = "/opt/pipelines-dependencies"
USUAL_PYTHON = "3.13"
COMPILER_VARIABLES = {
    "CC": "cc",
    "CXX": "cxx",
    # The compilers that mpicc and mpicxx call.
    "OMPI_CC": "cc",
    "OMPI_CXX": "cxx",
    "MPICH_CC": "cc",
    "MPICH_CXX": "cxx",
}
"""The variables that name the cell's compilers, each with the one that it names."""
# For each path variable, the folders of an install that belong in it.
_SEARCHED_FOLDERS = {
    "PATH": ("bin",),
    "LD_LIBRARY_PATH": ("lib", "lib64"),
    "LIBRARY_PATH": ("lib", "lib64"),
    "C_INCLUDE_PATH": ("include",),
    "CPLUS_INCLUDE_PATH": ("include",),
    "PKG_CONFIG_PATH": ("lib/pkgconfig", "lib64/pkgconfig", "share/pkgconfig"),
    "CMAKE_PREFIX_PATH": ("",),
    "ACLOCAL_PATH": ("share/aclocal",),
}


def toolchain_environment(
    catalogue: Catalogue, tools: Toolchain, packages: Sequence[str]
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the variables, and the entries for path variables, that an image's tools need."""
    assert tools.compiler is not None
    variables = {name: getattr(tools.compiler, role) for name, role in COMPILER_VARIABLES.items()}
    variables["CUDA_HOME"] = tools.cuda_home
    paths: dict[str, list[str]] = {}
    if tools.cuda:
        paths["PATH"] = [f"{tools.cuda_home}/bin"]
        # So that -lcuda and find_library(nccl) work as on a machine that has them.
        paths["LIBRARY_PATH"] = [f"{tools.cuda_home}/lib64/stubs"]
        paths["CMAKE_PREFIX_PATH"] = [tools.cuda_home]
    if tools.target:
        arch = ARCHITECTURES[tools.target]
        folders = ("usr/local/lib", f"usr/lib/{arch.library_folder}", "usr/share")
        variables["PKG_CONFIG_LIBDIR"] = ":".join(f"/{folder}/pkgconfig" for folder in folders)
        variables |= {"PIPELINES_MACHINE": arch.machine, "LD": f"{arch.triplet}-ld"}
        # ldconfig passes over the libraries of another machine.
        paths["LD_LIBRARY_PATH"] = ["/usr/local/lib"]
        if tools.cuda:
            paths["LD_LIBRARY_PATH"].append(f"{tools.cuda_home}/lib64")
    for package in dict.fromkeys(packages):
        by_distro = catalogue.package_paths.get(package, {})
        of_family = by_distro.get(tools.family, {})
        for name, path in by_distro.get(tools.distro_name, of_family).items():
            paths.setdefault(name, []).append(path)
    return variables, paths


def python_version(*layers: Common, builds_wheel: bool) -> str | None:
    """Choose the Python of a cell, or of a job in it: the last that a layer names, or the usual."""
    for layer in reversed(layers):
        if layer.python:
            return str(layer.python)
    if builds_wheel or any(layer.python_packages for layer in layers):
        return USUAL_PYTHON
    return None


def python_prefix(version: str) -> str:
    return f"/opt/pipelines-python/{version}"


def with_python(variables: Variables, version: str | None) -> Variables:
    """Put an image's Python first, also for CMake, which would take the newest that it finds."""
    if not version:
        return variables
    prefix = python_prefix(version)
    values = {"Python_ROOT_DIR": prefix, "Python3_ROOT_DIR": prefix, **variables.values}
    return Variables(values, with_prefix(variables.prepend, prefix, ["PATH"]))


def with_prefix(
    paths: Mapping[str, Sequence[str]], prefix: str, variables: Iterable[str] = _SEARCHED_FOLDERS
) -> dict[str, list[str]]:
    """Copy path variables, with the folders of the install at `prefix` first in `variables`."""
    extended = {name: list(entries) for name, entries in paths.items()}
    for name in variables:
        folders = [f"{prefix}/{folder}".rstrip("/") for folder in _SEARCHED_FOLDERS[name]]
        extended[name] = folders + extended.get(name, [])
    return extended
