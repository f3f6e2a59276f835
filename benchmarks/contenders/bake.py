"""`docker buildx bake`, on the engine's own BuildKit."""

import functools
import json
import re
import shutil
import uuid

from benchmarks.contenders.base import Contender
from benchmarks.contenders.dockerfile import dockerfile
from benchmarks.docker import docker, engine_variables
from benchmarks.processes import BenchmarkError, run, say


@functools.cache
def find_buildx() -> list[str]:
    if program := shutil.which("docker-buildx"):
        return [program]
    try:
        docker("buildx", "version")
    except BenchmarkError:
        raise BenchmarkError(
            "bake needs docker-buildx. Install Docker's buildx plugin, or run\n"
            "  micromamba create -y -p DIR -c conda-forge docker-buildx\n"
            "and put DIR/bin on PATH. Or leave bake out with --contender."
        ) from None
    return ["docker", "buildx"]


def buildx_version() -> str:
    return run([*find_buildx(), "version"]).decode().split()[1]


class Bake(Contender):
    """Layers and a ccache mount."""

    _keeps_trees = False
    _fixes_version = False
    _records_before: frozenset[str] | None = None

    def set_up(self) -> None:
        target = {
            "context": str(self.source),
            "dockerfile": str(self.folder / "Dockerfile"),
            "network": "none",
            "output": ["type=local,dest=installed"],
        }
        text = dockerfile(
            self.work, self.token, keep_trees=self._keeps_trees, fix_version=self._fixes_version
        )
        sends_git = self.work.needs_git and not self._fixes_version
        (self.folder / "Dockerfile").write_text(text)
        (self.folder / "Dockerfile.dockerignore").write_text("" if sends_git else ".git")
        (self.folder / "docker-bake.json").write_text(json.dumps({"target": {"default": target}}))
        self._records_before = self._records()

    def build(self) -> None:
        self._buildx("bake", "--progress=plain")

    def clean_up(self) -> None:
        """Cache records carry no labels, so ours are those that have appeared since set-up."""
        if self._records_before is None:
            return
        left = None
        while (ours := self._records() - self._records_before) and ours != left:
            self._buildx("prune", "--all", "--force", f"--filter=id={'|'.join(ours)}")
            left = ours
        if ours:
            say(f"{len(ours)} build cache records are in use; `docker builder prune` frees them.")

    def _records(self) -> frozenset[str]:
        return frozenset(re.findall(r"^ID:\s+(\S+)", self._buildx("du", "--verbose"), re.M))

    def _buildx(self, *arguments: str) -> str:
        env = {
            **engine_variables(),
            "BUILDX_CONFIG": str(self.folder / "buildx"),
            # Work that no other contender does.
            "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
            "BUILDX_GIT_INFO": "0",
        }
        return run([*find_buildx(), *arguments], folder=self.folder, env=env).decode()


class BakeWithTrees(Bake):
    """Each cell's build tree stays in a cache mount too. It can go stale, but it is quicker."""

    _keeps_trees = True


class BakeWithFixedVersion(Bake):
    """Builds see a commit that never changes, as ours do with `stamp: false`."""

    _fixes_version = True


class BakeFromNothing(Bake):
    """No layer and no ccache outlasts a commit, as in most projects' own workflows."""

    def take_changes(self) -> None:
        self.clean_up()
        self.token = uuid.uuid4().hex[:12]
        self.set_up()
