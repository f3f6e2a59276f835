"""A job that is a nox session, on this machine."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from pipelines import git
from pipelines.errors import RunFailure
from pipelines.project.project import matching_paths
from pipelines.results.cobertura import read_cobertura
from pipelines.runner.jobs.base import Job, no_artifact
from pipelines.support import processes, secrets
from pipelines.support.files import walk
from pipelines.support.log import Expectations
from pipelines.support.stop import Stop


class NoxJob(Job):
    """A job that runs a nox session in the checkout, where files of earlier runs may lie."""

    def run(self, stop: Stop) -> None:
        folder = self.inputs.checkout
        job = self.spec.job
        if job.coverage_file:
            (folder / job.coverage_file).unlink(missing_ok=True)
        expectations = Expectations(job.expect)
        left_over = self._left_over()
        self.log.watchers.append(expectations)
        with tempfile.TemporaryDirectory() as scratch, stop.limited(self.spec.timeout) as stop:
            report = Path(scratch, "report.json")
            argv = [sys.executable, "-m", "nox", f"--report={report}", f"--sessions={job.nox}"]
            env = {
                **secrets.environment_without_secrets(),
                **self.spec.environment.values,
                **self.inputs.secrets,
            }
            status = processes.run(argv, self.log.output, stop, cwd=folder, env=env)
            self.log.flush()
            sessions = json.loads(report.read_bytes())["sessions"] if report.exists() else []
        unmatched = [pattern for pattern in job.artifacts if not self._keep(pattern, left_over)]
        # nox exits 0 when it skips a session, as it does for a missing interpreter.
        for session in sessions:
            if session["result"] != "success":
                name = session["signatures"][-1] if session.get("signatures") else session["name"]
                raise RunFailure(f'nox session "{name}": {session["result"]}')
        if status or not sessions:
            raise RunFailure(
                f'nox ran no session "{job.nox}" and {processes.describe_exit(status)}'
            )
        if unmatched and any(self._files(unmatched[0])):
            cause = f'this run wrote no file that matches the artifact "{unmatched[0]}"'
            fix = "Those in the checkout are older. Have the session write them anew each time."
            raise RunFailure(cause, fix, category="test")
        if unmatched:
            raise no_artifact(unmatched[0])
        expectations.require()
        if job.coverage_file:
            prefix = os.path.relpath(folder, self.inputs.root)
            self.coverage = [read_cobertura(folder / job.coverage_file, prefix, self.inputs.root)]

    def _files(self, pattern: str) -> Iterator[Path]:
        for match in matching_paths(self.inputs.checkout, pattern):
            inner = (match / each.relative_to(match.resolve()) for each in walk(match.resolve()))
            yield from filter(Path.is_file, inner)

    def _left_over(self) -> set[tuple[Path, int]]:
        """Find the artifacts that a fresh clone would lack, each with its ctime."""
        folder = self.inputs.checkout
        paths = {path for pattern in self.spec.job.artifacts for path in self._files(pattern)}
        if paths and git.Repository.around(folder):
            paths -= {folder / name for name in git.names(git.git(folder, "ls-files", "-z"))}
        return {(path, path.stat().st_ctime_ns) for path in paths}

    def _keep(self, pattern: str, left_over: Collection[tuple[Path, int]]) -> bool:
        paths = list(self._files(pattern))
        new = [path for path in paths if (path, path.stat().st_ctime_ns) not in left_over]
        for path in new:
            copy = self.files.artifacts / path.relative_to(self.inputs.checkout)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if new and new != paths:
            self.notes.append(f'older files that match "{pattern}" are not among its artifacts')
        return bool(new)
