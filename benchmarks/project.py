"""A scratch project that pipelines is run on, with caches of its own."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.processes import run


def commit_all(folder: Path) -> None:
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    run([*git, "init"], folder=folder)
    run([*git, "add", "--force", "."], folder=folder)
    run([*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Start"], folder=folder)


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._peak_file = folder.with_name(f"{folder.name}.peak")
        self._env = {"PIPELINES_CACHE": str(folder.with_name(f"{folder.name}.cache"))}

    def commit(self, matrix: Mapping[str, object]) -> None:
        """Real projects are in git, and asking git is part of what a run costs."""
        (self.folder / "matrix.yaml").write_text(json.dumps(matrix))
        commit_all(self.folder)

    def run(self, *arguments: str, may_fail: bool = False) -> bytes:
        return self._python("-m", "pipelines", *arguments, may_fail=may_fail)

    def ask(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def peak_megabytes(self, *arguments: str) -> float:
        self._python(Path(__file__).with_name("peak.py"), self._peak_file, *arguments)
        return int(self._peak_file.read_text()) / 1e6

    def free_caches(self) -> None:
        if (self.folder / "matrix.yaml").exists():
            self.run("clean", "--caches")

    def _python(self, *arguments: str | Path, may_fail: bool = False) -> bytes:
        command: list[str | Path] = [sys.executable, "-P", *arguments]
        return run(command, folder=self.folder, env=self._env, may_fail=may_fail)
