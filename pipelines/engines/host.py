"""Runs commands on this machine, without Docker, as on a cluster's login node."""

import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from pipelines.engines.base import (
    Abilities,
    Engine,
    EngineDescription,
    Folders,
    Resources,
    Workspace,
    WorkspaceSpec,
)
from pipelines.engines.no_network import without_network
from pipelines.errors import CannotHonour
from pipelines.matrix.catalogue import Install
from pipelines.matrix.cells import Cell, Toolchain, cuda_version
from pipelines.support import processes, secrets
from pipelines.support.archives import unpack
from pipelines.support.files import remove
from pipelines.support.locks import locked, try_lock
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

# A make that called us would otherwise hand its options and its job server to the project's.
_NOT_INHERITED = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR")
_MARK = "PIPELINES_WORKSPACE"
"""The variable by which a daemon that has left its process group is still known as a run's."""
# "#define CUDA_VERSION 12060" in cuda.h.
_CUDA_VERSION = re.compile(r"^#define CUDA_VERSION +(\d+)", re.MULTILINE)


class HostEngine(Engine):
    """This machine, with the compilers that it has."""

    abilities = Abilities(images=False, kept_trees=False, isolation=False, nodes=False)

    @property
    def records(self) -> Path:
        return self._cache / "engines/host"

    @property
    def _home(self) -> Path:
        return self._cache / "host"

    def describe(self) -> EngineDescription:
        return EngineDescription("this machine's own compilers", data_folder=None)

    def toolchain(self, cell: Cell) -> Toolchain:
        """Find where this machine would keep what the cell names. The claim checks come later."""
        tools = cell.toolchain
        if "distro" not in cell.values:
            tools = dataclasses.replace(tools, distro=None, distro_name="")
        if not cell.raw_settings.cc:
            tools = _with_host_compiler(tools, cell.value("compiler"))
        if tools.installs_cuda:
            tools = dataclasses.replace(tools, cuda_home=_find_cuda(tools), installs_cuda=False)
        return tools

    def folders(self, tree: str) -> Folders:
        home = self._home / "trees" / tree
        cache = self._home / "trees" / self.cache_name
        return Folders(root=f"{home}/work", kept=f"{home}/kept", cache=str(cache))

    @contextlib.contextmanager
    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> Iterator[Workspace]:
        """Open a folder as a workspace.

        Build trees hold absolute paths, so each run works at one path, and the tree moves there.
        """
        require_devices(spec.resources)
        folders = self.folders(spec.tree)
        root = Path(folders.root)
        kept = Path(folders.kept)
        with contextlib.ExitStack() as held:
            prefix = held.enter_context(without_network()) if spec.network == "none" else []
            lock_file = self._lock_file(spec.tree)
            held.enter_context(locked(lock_file, stop, held_by="another run in this cell"))
            processes.kill_marked(_MARK, str(root))  # those of a command that was killed
            remove(root)
            if spec.owns_tree and kept.exists():
                kept.rename(root)
            root.mkdir(parents=True, exist_ok=True)
            try:
                yield _HostWorkspace(root, prefix)
            finally:
                processes.kill_marked(_MARK, str(root))
                if spec.owns_tree:
                    root.rename(kept)
                remove(root)

    def remove_tree(self, tree: str) -> bool:
        lock = try_lock(self._lock_file(tree))
        if not lock:
            return False
        remove(self._home / "trees" / tree)
        lock.release()
        return True

    def _lock_file(self, tree: str) -> Path:
        return self._home / "locks" / tree


def require_devices(resources: Resources) -> None:
    """Raise CannotHonour unless this machine has the GPUs and devices that a job asks for."""
    has_gpu = any(Path("/dev").glob("nvidia[0-9]*")) or os.path.exists("/dev/dxg")  # WSL's
    if resources.gpus and not has_gpu:
        raise CannotHonour("the job asks for GPUs, and this machine has no /dev/nvidia0")
    for device in resources.devices:
        if not os.path.exists(device):
            raise CannotHonour(f"the job asks for {device}, and this machine lacks it")


def _with_host_compiler(tools: Toolchain, compiler: str) -> Toolchain:
    """Choose this machine's programs for a compiler such as gcc-13: gcc-13 itself, or else gcc."""
    _, _, version = compiler.partition("-")
    if tools.compiler_kind == "gcc":
        cc, cxx = "gcc", "g++"
    else:
        cc, cxx = "clang", "clang++"
    if version and shutil.which(f"{cc}-{version}"):
        cc = f"{cc}-{version}"
        cxx = f"{cxx}-{version}"
    version_of_distro = tools.compiler_version if tools.distro else None
    return dataclasses.replace(
        tools, compiler=Install(cc=cc, cxx=cxx), compiler_version=version or version_of_distro
    )


def _find_cuda(tools: Toolchain) -> str:
    """Return the folder that has the cell's version of CUDA, or else where it would usually be."""
    for home in (os.environ.get("CUDA_HOME"), tools.cuda_home, "/usr/local/cuda"):
        if home and _cuda_version_at(Path(home)) == tools.cuda:
            return home
    return tools.cuda_home


def _cuda_version_at(home: Path) -> str | None:
    header = home / "include/cuda.h"
    if not header.is_file():
        return None
    match = _CUDA_VERSION.search(header.read_text(errors="replace"))
    return cuda_version(match[1]) if match else None


class _HostWorkspace:
    """A workspace that is a folder of this machine."""

    def __init__(self, root: Path, prefix: Sequence[str]) -> None:
        """`prefix` goes before every command."""
        self._root = root
        self._prefix = prefix
        self._env = secrets.environment_without_secrets()
        for name in _NOT_INHERITED:
            self._env.pop(name, None)

    def put(self, archive: IO[bytes], folder: str | None = None) -> None:
        unpack(archive, Path(folder or self._root))

    def run(
        self,
        argv: Sequence[str],
        output: Sink,
        stop: Stop,
        *,
        data: Sink | None = None,
        env: Mapping[str, str] | None = None,
        files: IO[bytes] | None = None,
    ) -> int:
        if files:
            self.put(files)
        variables = {**self._env, **(env or {}), _MARK: str(self._root)}
        command = [*self._prefix, *argv]
        return processes.run(command, output, stop, data=data, cwd=self._root, env=variables)

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        return subprocess.call([*self._prefix, *argv], cwd=self._root, env={**self._env, **env})

    def ran_out_of_memory(self) -> bool:
        """Say no: without a cgroup of its own, a kill by the kernel looks like any SIGKILL."""
        return False

    def survives(self) -> bool:
        return True

    def retire(self) -> None:
        """Do nothing: no workspace of this engine lingers."""
