"""Tells which headers, libraries and programs belong to CUDA.

These must come from the cell's CUDA version, and never from a distro's package with the same files.
"""

import re

from pipelines.matrix.provisions import Provision

# The patterns match a name in lower case, up to its first dot or slash: the "cuda_runtime" of
# cuda_runtime.h, or the "thrust" of thrust/sort.h.
_IN_EVERY_CUDA_CELL = re.compile(
    r"""
      cuda(_\w+|rt\w*|devrt|typedefs|toolkit)?
    | nvcc | thrust | cub | cooperative_groups | mma
    | device_launch_parameters
    | (vector|driver|builtin)_types
    """,
    re.VERBOSE,
)
_PATTERN_BY_PACKAGE = {
    "nccl": r"nccl(_device|_static)?",
    "nvml": r"nvml|nvidia-ml",
    "nvtx": r"nvtx3?|nvtoolsext\w*",
    "npp": r"npp[a-z]{0,4}",
    "cublas": r"cublas\w*",
    "cufft": r"cufft\w*",
    "cufile": r"cufile\w*",
    "cupti": r"cupti\w*",
    "curand": r"curand\w*",
    "cusolver": r"cusolver\w*",
    "cusparse": r"cusparse\w*",
    "nvfatbin": r"nvfatbin\w*",
    "nvjitlink": r"nvjitlink\w*",
    "nvjpeg": r"nvjpeg\w*",
    "nvrtc": r"nvrtc\w*",
}


def cuda_package_of(dependency: Provision) -> str | None:
    """Return the entry of `cuda-packages` that provides a header, a library or a program.

    Returns "" if every CUDA cell has the dependency already, and None if it is no part of CUDA.
    """
    stem = re.split(r"[/.]", dependency.name.lower())[0]
    if _IN_EVERY_CUDA_CELL.fullmatch(stem):
        return ""
    for package, pattern in _PATTERN_BY_PACKAGE.items():
        if re.fullmatch(pattern, stem):
            return package
    return None
