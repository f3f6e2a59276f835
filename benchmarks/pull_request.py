"""How long a pull request waits for the gate, found by playing its GitHub jobs one at a time.

Each job gets what a hosted runner has: a new clone, and an engine with no images. The images come
from a registry on this machine.
"""

import contextlib
import json
import math
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.figures import Figures
from benchmarks.processes import require, run, say, timed
from benchmarks.project import Project, commit_all

_ROOT = Path(__file__).parent.parent
_SUBJECT = "a pull request"
_EDITED = "examples/plugin/src/handle.c"


def measure(folder: Path, figures: Figures) -> None:
    """Play a pull request that edits a source. It finds no caches, which is the worst case."""
    require("docker-registry")
    project = Project(folder / "repository")
    shutil.copytree(_ROOT / "examples", project.folder / "examples")
    matrix = YAML(typ="safe").load(_ROOT / "matrix.yaml")
    del matrix["jobs"]["toolkit"]  # our own Python tests are no part of the plugin's CI
    project.commit(matrix)
    with (project.folder / _EDITED).open("a") as source:
        source.write("\n/* An edit. */\n")
    commit_all(project.folder)
    install_seconds = timed(lambda: _install(folder / "venv"))
    figures.add_seconds(_SUBJECT, "installing", "each job", install_seconds)

    with _registry(folder) as registry:
        project.run("images", "--tier", "pr", "--push", "--registry", registry)
        workflow = _Workflow(folder, project.folder, registry)
        plan, *shards, gate = (seconds + install_seconds for seconds in workflow.play())
    figures.add_seconds(_SUBJECT, "no caches", "longest shard", max(shards))
    figures.add_seconds(_SUBJECT, "no caches", "wait", plan + max(shards) + gate)
    figures.add_seconds(_SUBJECT, "no caches", "all jobs", plan + sum(shards) + gate)
    # GitHub rounds each job up to a whole minute.
    minutes = sum(math.ceil(seconds / 60) for seconds in (plan, *shards, gate))
    say(f"{len(shards)} shards, {minutes} runner-minutes")


@dataclass
class _Workflow:
    """The jobs of the CI workflow. `folder` stands in for GitHub's artifacts and caches."""

    folder: Path
    repository: Path
    registry: str

    def play(self) -> list[float]:
        """Return the seconds of the plan job, of each shard and of the gate."""
        plan = self.folder / "_plan.json"
        results = self.folder / "results"

        with self._runner() as runner:
            seconds = [runner.time("plan", "--github")]
            shutil.copy(runner.output / plan.name, plan)
            outputs = dict(line.split("=", 1) for line in runner.outputs.read_text().splitlines())
        for shard in json.loads(outputs["shards"]):
            cache = self.folder / "caches" / shard["cache"]
            options = [f"--plan={plan}", f"--shard={shard['shard']}", f"--registry={self.registry}"]
            options += [f"--compile-cache={cache}/compile.tar", f"--shared-cache={cache}/results"]
            with self._runner() as runner:
                seconds.append(runner.time("ci", *options))
                say(f"shard {shard['shard']}: {seconds[-1]:.0f} s")
                shutil.copytree(runner.output, results / str(shard["number"]), symlinks=True)
        with self._runner() as runner:
            seconds.append(
                runner.time("report", "--gate", f"--plan={plan}", f"--results={results}")
            )
        return seconds

    @contextlib.contextmanager
    def _runner(self) -> Iterator["_Runner"]:
        # A daemon's sockets need a short path.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
            runner = _Runner(Path(home), self.repository)
            try:
                yield runner
            finally:
                runner.time("clean", "--daemon")


class _Runner:
    """A new machine with a clone of the pull request, and a private daemon of its own."""

    def __init__(self, home: Path, repository: Path) -> None:
        self._clone = home / "clone"
        self.output = self._clone / ".pipelines"
        self.outputs = home / "outputs"
        run(["git", "clone", "-q", repository, self._clone])
        base = run(["git", "rev-parse", "HEAD^"], folder=self._clone).decode().strip()
        side = {"sha": base, "ref": "base", "repo": {"full_name": "example/plugin"}}
        (home / "event.json").write_text(json.dumps({"pull_request": {"base": side, "head": side}}))
        self._env = {
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": str(home / "event.json"),
            "GITHUB_OUTPUT": str(self.outputs),
            "DOCKER_HOST": f"unix://{home}/daemon/docker.sock",
            "PIPELINES_DAEMON_DIR": str(home / "daemon"),
            "PIPELINES_CACHE": str(home / "cache"),
            "PIPELINES_NO_PULL": "",
        }

    def time(self, *arguments: str) -> float:
        """Run `pipelines`, and return its seconds."""
        command = [sys.executable, "-P", "-m", "pipelines", *arguments]
        return timed(lambda: run(command, folder=self._clone, env=self._env))


def _install(venv: Path) -> None:
    """Install as each job does. That takes the same time in all, so it is timed once."""
    run([sys.executable, "-m", "venv", venv])
    run([venv / "bin/python", "-m", "pip", "install", _ROOT])


@contextlib.contextmanager
def _registry(folder: Path) -> Iterator[str]:
    """Serve images on the loopback interface, and yield the address for `--registry`."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config = folder / "registry.json"
    config.write_text(json.dumps({"version": 0.1, "storage": storage, "http": {"addr": address}}))
    command: list[str | Path] = ["docker-registry", "serve", config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"{address}/example/plugin"
        finally:
            server.terminate()
