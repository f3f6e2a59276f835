"""A CUDA toolkit folder, laid out as NVIDIA's installer does it.

Its parts are NVIDIA's wheels, which every version and architecture has. What no wheel holds, such
as the nvcc of CUDA 12 and the stubs, comes from conda-forge.
"""

import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from pipelines.errors import MachineError
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.matrix.axes import cuda_home_advice
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cells import Toolchain
from pipelines.support import processes
from pipelines.support.archives import Archive
from pipelines.support.files import remove, walk
from pipelines.support.locks import locked
from pipelines.support.progress import Activity
from pipelines.support.stop import Stop
from pipelines.support.text import digest

CONDA = "conda-forge::"

# pip matches these exactly, and NVIDIA has used many.
_PLATFORMS = ("manylinux1", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, 35)))
_CONDAS_PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}
_PACKAGES_TOP = re.compile(r"^(nvidia/[^/]+|targets/[^/]+)/")
_OF_THE_TOOLKIT = re.compile(r"(bin|include|lib|nvvm|compute-sanitizer)/(?!pkgconfig/)(?!.*\.py$)")


def requirements_for(catalogue: Catalogue, tools: Toolchain, names: Sequence[str]) -> list[str]:
    """List the parts for some of `cuda-packages`. One that is pinned, as in nccl==2.27.3, wins."""
    version = str(tools.cuda)
    wanted: dict[str, Sequence[str]] = {}
    for name, _, pin in (each.partition("==") for each in names):
        parts = [part.replace("{version}", version) for part in catalogue.cuda_parts(name, version)]
        if pin:
            wanted[name] = [f"{_name(part)}=={pin}" for part in parts]
        wanted.setdefault(name, parts)
    return list(dict.fromkeys(part for name in sorted(wanted) for part in wanted[name]))


def toolkit_for(
    catalogue: Catalogue, tools: Toolchain, arch: str, extras: Sequence[str]
) -> tuple[str, ...]:
    """List a cell's parts. Where two have one file, the later wins."""
    entry = catalogue.cuda[str(tools.cuda)]
    more = requirements_for(catalogue, tools, extras)
    own = [*entry.wheels, *(entry.nvcc if tools.nvcc else ())]
    usual = ["stub", "static-runtime"] if tools.nvcc or arch != "arm64" else []
    own += requirements_for(catalogue, tools, [*usual, *(["nvcc"] if tools.nvcc else [])])
    pinned = {_name(part) for part in more if not part.endswith("*")}
    had = {_name(part) for part in own} - pinned
    added = [part for part in more if _name(part) not in had]
    return (*added, *(part for part in own if _name(part) in had))


def _name(requirement: str) -> str:
    return re.split("[=~]", requirement)[0]


def fetch_part(
    requirement: str, arch: str, cache: Path, activity: Activity, stop: Stop, *, refresh: bool
) -> Path:
    """Fetch and unpack a part on the host, which has the user's index, proxy and certificates."""
    folder = cache / "wheels" / digest("unpacked", requirement, arch)[:20]
    moves = "==" not in requirement or requirement.endswith("*")
    with locked(
        cache / "locks" / f"wheel-{folder.name}", stop, held_by=f"another download of {requirement}"
    ):
        if not folder.exists() or (refresh and moves):
            activity.announce(requirement)
            remove(folder)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                fetch = _from_conda if requirement.startswith(CONDA) else _from_pypi
                fetch(requirement, arch, Path(scratch, "raw"), cache, stop)
                _lay_out(Path(scratch, "raw"), Path(scratch, "toolkit"))
                Path(scratch, "toolkit").rename(folder)
        os.utime(folder)
    return folder


def _from_pypi(requirement: str, arch: str, into: Path, cache: Path, stop: Stop) -> None:
    options = ["--quiet", "--no-cache-dir", "--only-binary=:all:", f"--dest={into}"]
    options += [f"--platform={name}_{ARCHITECTURES[arch].machine}" for name in _PLATFORMS]
    if "[" not in requirement:  # cuda-toolkit[…] has no file, and names the versions that fit
        options.append("--no-deps")
    _run([sys.executable, "-m", "pip", "download", *options, requirement], requirement, stop)
    for path in into.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(into)


def _from_conda(requirement: str, arch: str, into: Path, cache: Path, stop: Stop) -> None:
    platform = _CONDAS_PLATFORMS[arch]
    program = str(Path(__file__).with_name("conda.py"))
    package = requirement.removeprefix(CONDA).replace("{platform}", platform)
    arguments = [package, platform, str(into), str(cache / "wheels/conda")]
    _run([sys.executable, "-P", program, *arguments], f"{package} from conda-forge", stop)


def _run(argv: Sequence[str], what: str, stop: Stop) -> None:
    status, _, said = processes.capture(argv, stop)
    if status:
        last_words = "\n".join(said.splitlines()[-2:])
        raise MachineError(
            f"could not download {what}", f"{last_words}\n{cuda_home_advice('12.6')}"
        )


def _lay_out(raw: Path, toolkit: Path) -> None:
    toolkit.mkdir()
    for path in [each for each in walk(raw) if each.is_symlink() or each.is_file()]:
        name = _PACKAGES_TOP.sub("", path.relative_to(raw).as_posix())
        # conda-forge links its own folders to those under targets/, which here are the same.
        is_bridge = path.is_symlink() and "/" in os.readlink(path)
        if _OF_THE_TOOLKIT.match(name) and not is_bridge:
            (toolkit / name).parent.mkdir(parents=True, exist_ok=True)
            moved = Path(shutil.move(path, toolkit / name))
            if not moved.is_symlink() and ("bin/" in name or ".so" in moved.name):
                moved.chmod(0o755)


def add_toolkit(archive: Archive, prefix: str, parts: Sequence[Path]) -> None:
    files = {path.relative_to(part).as_posix(): path for part in parts for path in walk(part)}
    for name, path in sorted(files.items()):
        if path.is_symlink() or path.is_file():
            archive.add_path(f"{prefix}/{name}", path)
