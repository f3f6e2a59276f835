"""A CUDA toolkit folder, laid out as NVIDIA's installer does it.

Its parts are NVIDIA's wheels, which every version and architecture has. What no wheel holds, such
as the nvcc of CUDA 12 and the stubs, comes from conda-forge.
"""

import os
import re
import shutil
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from pipelines.images.downloads import CONDA_PLATFORMS, download, from_conda, wheel_options
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cells import Toolchain
from pipelines.support.archives import Archive
from pipelines.support.files import building_folder, temporary_folder, walk
from pipelines.support.locks import locked
from pipelines.support.progress import Activity
from pipelines.support.stop import Stop
from pipelines.support.text import digest

CONDA = "conda-forge::"

_NEWEST_GLIBC = 34
# What ends the name in "nvidia-nccl-cu12==2.27.3" or "conda-forge::cuda-cuobjdump~=12.6".
_VERSION_OPERATOR = re.compile("[=~]")
# The folder above a part's files: a wheel's "nvidia/nccl/", or conda's "targets/x86_64-linux/".
_TOP_FOLDER = re.compile(r"^(nvidia/[^/]+|targets/[^/]+)/")
# "bin/nvcc" or "include/cuda.h", but not "lib/pkgconfig/cudart.pc" or "lib/__init__.py".
_TOOLKIT_FILE = re.compile(r"(bin|include|lib|nvvm|compute-sanitizer)/(?!pkgconfig/)(?!.*\.py$)")


def requirements_for(catalogue: Catalogue, tools: Toolchain, names: Sequence[str]) -> list[str]:
    """List the parts for names in `cuda-packages`. A pinned name, such as nccl==2.27.3, wins."""
    version = str(tools.cuda)
    parts_by_name: dict[str, list[str]] = {}
    for entry in names:
        name, _, pin = entry.partition("==")
        parts = [part.replace("{version}", version) for part in catalogue.cuda_parts(name, version)]
        if pin:
            parts_by_name[name] = [f"{_package_name(part)}=={pin}" for part in parts]
        else:
            parts_by_name.setdefault(name, parts)

    requirements: list[str] = []
    for name in sorted(parts_by_name):
        requirements += parts_by_name[name]
    return list(dict.fromkeys(requirements))


def toolkit_for(
    catalogue: Catalogue, tools: Toolchain, arch: str, extras: Sequence[str]
) -> tuple[str, ...]:
    """List the parts of a cell's CUDA toolkit. Where two parts have one file, the later wins.

    An extra that is also a standard part replaces it, unless the extra's version ends in `*`.
    """
    standard = _standard_parts(catalogue, tools, arch)
    extra = requirements_for(catalogue, tools, extras)
    replaced = {_package_name(part) for part in extra if not part.endswith("*")}
    kept = [part for part in standard if _package_name(part) not in replaced]
    kept_names = {_package_name(part) for part in kept}
    added = [part for part in extra if _package_name(part) not in kept_names]
    return (*added, *kept)


def _standard_parts(catalogue: Catalogue, tools: Toolchain, arch: str) -> list[str]:
    """List the parts of CUDA that a cell has without asking for any."""
    entry = catalogue.cuda[str(tools.cuda)]
    parts = list(entry.wheels)
    names = []
    if tools.nvcc or arch != "arm64":
        names += ["stub", "static-runtime"]
    if tools.nvcc:
        parts += entry.nvcc
        names.append("nvcc")
    return parts + requirements_for(catalogue, tools, names)


def _package_name(requirement: str) -> str:
    return _VERSION_OPERATOR.split(requirement)[0]


def folder_of_part(requirement: str, arch: str, cache: Path) -> Path:
    """Return the folder that holds a part once it is fetched."""
    return cache / "wheels" / digest("unpacked", requirement, arch)[:20]


def fetch_part(
    requirement: str, arch: str, cache: Path, activity: Activity, stop: Stop, *, refresh: bool
) -> Path:
    """Fetch and unpack a part on the host, which has the user's index, proxy and certificates."""
    folder = folder_of_part(requirement, arch, cache)
    is_unpinned = "==" not in requirement or requirement.endswith("*")
    lock = cache / "locks" / f"wheel-{folder.name}"
    with locked(lock, stop, held_by=f"another download of {requirement}"):
        if not folder.exists() or (refresh and is_unpinned):
            activity.announce(requirement)
            with building_folder(folder) as toolkit, temporary_folder(folder.parent) as scratch:
                unpacked = scratch / "raw"
                if requirement.startswith(CONDA):
                    package = requirement.removeprefix(CONDA)
                    package = package.replace("{platform}", CONDA_PLATFORMS[arch])
                    from_conda(package, arch, unpacked, cache, stop)
                else:
                    _unpack_from_pypi(requirement, arch, unpacked, stop)
                _lay_out(unpacked, toolkit)
        os.utime(folder)
    return folder


def _unpack_from_pypi(requirement: str, arch: str, into: Path, stop: Stop) -> None:
    options = ["--no-cache-dir", *wheel_options(arch, _NEWEST_GLIBC, into)]
    if "[" not in requirement:  # cuda-toolkit[…] has no file, and names the versions that fit
        options.append("--no-deps")
    download([sys.executable, "-m", "pip", "download", *options, requirement], requirement, stop)
    for path in into.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(into)


def _lay_out(unpacked: Path, toolkit: Path) -> None:
    """Move a package's files into the new folder `toolkit`, where NVIDIA's installer has them."""
    files = [path for path in walk(unpacked) if path.is_symlink() or path.is_file()]
    for path in files:
        name = _TOP_FOLDER.sub("", path.relative_to(unpacked).as_posix())
        # conda-forge links its own folders to those under targets/, which here are the same.
        links_to_other_folder = path.is_symlink() and "/" in os.readlink(path)
        if links_to_other_folder or not _TOOLKIT_FILE.match(name):
            continue
        (toolkit / name).parent.mkdir(parents=True, exist_ok=True)
        moved = Path(shutil.move(path, toolkit / name))
        if not moved.is_symlink() and ("bin/" in name or ".so" in moved.name):
            moved.chmod(0o755)


def add_toolkit(archive: Archive, prefix: str, parts: Sequence[Path]) -> None:
    """Merge the folders `parts` into an archive's folder `prefix`. A later part's file wins."""
    paths_by_name: dict[str, Path] = {}
    for part in parts:
        for path in walk(part):
            paths_by_name[path.relative_to(part).as_posix()] = path
    for name, path in sorted(paths_by_name.items()):
        if path.is_symlink() or path.is_file():
            archive.add_path(f"{prefix}/{name}", path)
