"""Brings the headers of a cell's image to this machine, where an editor can read them."""

import platform
import posixpath
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pipelines.engines.base import Engine
from pipelines.errors import PipelinesError
from pipelines.images.cuda import folder_of_part
from pipelines.images.environment import DEPENDENCIES
from pipelines.matrix.architectures import architecture_of
from pipelines.runner.editor import ImageHeaders
from pipelines.runner.sites.cell.compiles import CompileCommand, include_flag_of
from pipelines.runner.spec.model import RunSpec
from pipelines.support.actions import is_on_github
from pipelines.support.archives import unpack
from pipelines.support.debug import ignoring
from pipelines.support.files import building_folder
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_SEARCHED_WITHOUT_FLAGS = (f"{DEPENDENCIES}/include", "/usr/local/include", "/usr/include")
# The editor has a C++ library of its own, which would not mix with another.
_PACK = "tar -ch --ignore-failed-read --exclude=/usr/include/c++ --"


def headers_of_image(
    spec: RunSpec,
    image: str | None,
    engine: Engine,
    cache: Path,
    stop: Stop,
    commands: Sequence[CompileCommand],
    *,
    may_copy: bool,
) -> ImageHeaders:
    """Find CUDA's headers among its fetched parts, and copy the others out of the image, once.

    A copy takes seconds, which is too long for a command that has built nothing.
    """
    if not (spec.cell and spec.image and image) or is_on_github():
        return ImageHeaders()
    tools = spec.cell.toolchain
    settings = spec.cell.settings
    arch = tools.target or architecture_of(platform.machine())
    folders = []
    for part in reversed(spec.image.all_cuda_parts):  # a later part's file wins
        on_host = folder_of_part(part, arch, cache)
        for home in (tools.cuda_home, "/usr/local/cuda"):
            for top in (f"{home}/targets/x86_64-linux", f"{home}/targets/sbsa-linux", home):
                folders.append((top, on_host))

    has_more_than_libc = settings.packages or spec.dependencies or spec.image.own_digests
    if not (has_more_than_libc or settings.image):
        return ImageHeaders(folders)
    elsewhere = (spec.cell.folders.root, *(folder for folder, _ in folders))
    named = [folder for folder in _include_folders(commands) if not folder.startswith(elsewhere)]
    wanted = sorted({*named, *_SEARCHED_WITHOUT_FLAGS})
    # Cells that differ only in their compiler or their CUDA share a copy.
    commits = [dependency.commit for dependency in spec.dependencies]
    bases = [base.image for base in spec.image.bases]
    contents = (
        bases,
        arch,
        settings.packages,
        spec.image.own_digests,
        commits,
    )
    copy = cache / "headers" / digest(contents, wanted)[:20]
    if may_copy and not copy.exists():
        with ignoring(PipelinesError, OSError, doing="copying an image's headers"):
            _copy_out(wanted, image, engine, copy, stop)
    folders += [(folder, copy / folder.lstrip("/")) for folder in named]
    # After the editor's own, so that its C library stays whole.
    searched = [copy / folder.lstrip("/") for folder in _SEARCHED_WITHOUT_FLAGS]
    return ImageHeaders(folders, [f"-idirafter{path}" for path in searched if path.exists()])


def _include_folders(commands: Sequence[CompileCommand]) -> set[str]:
    """List the absolute folders that the commands name for their headers."""
    folders = set()
    for arguments in {tuple(command.arguments) for command in commands}:
        words = iter(arguments)
        for word in words:
            flag = include_flag_of(word)
            if flag and flag != "-include":
                folders.add(posixpath.normpath(word.removeprefix(flag) or next(words, "")))
    # A stray -I/ or -I/usr must not copy the whole image.
    return {folder for folder in folders if folder.startswith("/") and "include" in folder}


def _copy_out(folders: Sequence[str], image: str, engine: Engine, into: Path, stop: Stop) -> None:
    with tempfile.TemporaryFile() as packed, building_folder(into) as partial:
        engine.run_once(image, f"{_PACK} {shlex.join(folders)}", packed.write, stop)
        packed.seek(0)
        unpack(packed, partial)
