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

from pipelines.engines.base import Abilities, Engine, Folders, Workspace, WorkspaceSpec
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


class HostEngine(Engine):
    """This machine, with the compilers that it has."""

    abilities = Abilities(images=False, kept_trees=False, isolation=False, nodes=False)

    @property
    def records(self) -> Path:
        return self._cache / "engines/host"

    @property
    def _home(self) -> Path:
        return self._cache / "host"

    def describe(self) -> tuple[str, None]:
        return "this machine's own compilers", None

    def toolchain(self, cell: Cell) -> Toolchain:
        """Find where this machine would keep what the cell names. The claim checks come later."""
        tools = cell.toolchain
        if "distro" not in cell.values:
            tools = dataclasses.replace(tools, distro=None, distro_name="")
        if not cell.raw_settings.cc:
            _, _, version = cell.value("compiler").partition("-")
            cc, cxx = ("gcc", "g++") if tools.compiler_kind == "gcc" else ("clang", "clang++")
            if version and shutil.which(f"{cc}-{version}"):
                cc = f"{cc}-{version}"
                cxx = f"{cxx}-{version}"
            claimed = version or (tools.compiler_version if tools.distro else None)
            compiler = Install(cc=cc, cxx=cxx)
            tools = dataclasses.replace(tools, compiler=compiler, compiler_version=claimed)
        if tools.installs_cuda:
            homes = [os.environ.get("CUDA_HOME"), tools.cuda_home, "/usr/local/cuda"]
            found = (home for home in homes if home and _cuda_at(Path(home)) == tools.cuda)
            home = next(found, tools.cuda_home)
            tools = dataclasses.replace(tools, cuda_home=home, installs_cuda=False)
        return tools

    def folders(self, tree: str) -> Folders:
        home = self._home / "trees" / tree
        cache = self._home / "trees" / self.cache_name
        return Folders(root=f"{home}/work", kept=f"{home}/kept", cache=str(cache))

    @contextlib.contextmanager
    def workspace(self, spec: WorkspaceSpec, stop: Stop) -> Iterator[Workspace]:
        """Build trees hold absolute paths, so each run works at one path, and the tree moves."""
        if spec.resources.gpus and not any(Path("/dev").glob("nvidia[0-9]*")):
            raise CannotHonour("the job asks for GPUs, and this machine has no /dev/nvidia0")
        if device := next((d for d in spec.resources.devices if not os.path.exists(d)), None):
            raise CannotHonour(f"the job asks for {device}, and this machine lacks it")
        folders = self.folders(spec.tree)
        root = Path(folders.root)
        kept = Path(folders.kept)
        with locked(self._lock_file(spec.tree), stop, held_by="another run in this cell"):
            remove(root)
            if spec.owns_tree and kept.exists():
                kept.rename(root)
            root.mkdir(parents=True, exist_ok=True)
            try:
                yield _HostWorkspace(root)
            finally:
                if spec.owns_tree:
                    root.rename(kept)
                remove(root)

    def remove_tree(self, tree: str) -> bool:
        if lock := try_lock(self._lock_file(tree)):
            remove(self._home / "trees" / tree)
            lock.release()
        return bool(lock)

    def _lock_file(self, tree: str) -> Path:
        return self._home / "locks" / tree


def _cuda_at(home: Path) -> str | None:
    header = home / "include/cuda.h"
    text = header.read_text(errors="replace") if header.is_file() else ""
    match = re.search(r"^#define CUDA_VERSION +(\d+)", text, re.MULTILINE)
    return cuda_version(match[1]) if match else None


class _HostWorkspace:
    """A folder of this machine."""

    def __init__(self, root: Path) -> None:
        self._root = root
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
        everything = {**self._env, **(env or {})}
        return processes.run(argv, output, stop, data=data, cwd=self._root, env=everything)

    def interact(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        return subprocess.call(argv, cwd=self._root, env={**self._env, **env})

    def ran_out_of_memory(self) -> bool:
        """Say no: without a cgroup of its own, a kill by the kernel looks like any SIGKILL."""
        return False

    def survives(self) -> bool:
        return True
