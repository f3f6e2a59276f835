"""A job that is a nox session, on this machine."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from pipelines.errors import RunFailure
from pipelines.project.project import matching_paths
from pipelines.runner.attempt import Attempt, no_artifact
from pipelines.runner.jobs import coverage
from pipelines.runner.jobs.command import require_expected
from pipelines.runner.log import Expectations
from pipelines.support import processes
from pipelines.support.stop import Stop


def run_nox(attempt: Attempt, stop: Stop) -> None:
    folder, spec = attempt.session.project.folder, attempt.spec
    if spec.coverage_file:  # one that an earlier run left must not pass for this run's
        (folder / spec.coverage_file).unlink(missing_ok=True)
    expectations = Expectations(spec.expect)
    attempt.log.watchers.append(expectations)
    with tempfile.TemporaryDirectory() as scratch, stop.limited(attempt.timeout) as stop:
        report = Path(scratch, "report.json")
        argv = [sys.executable, "-m", "nox", f"--report={report}", f"--sessions={spec.nox}"]
        status = processes.run(
            argv, attempt.log.output, stop, cwd=folder, env=os.environ | spec.env
        )
        attempt.log.flush()
        sessions = json.loads(report.read_bytes())["sessions"] if report.exists() else []
    unmatched = [pattern for pattern in spec.artifacts if not _keep(attempt, folder, pattern)]
    # nox exits 0 when it skips a session, as it does for a missing interpreter.
    for session in sessions:
        if session["result"] != "success":
            name = session["signatures"][-1] if session.get("signatures") else session["name"]
            raise RunFailure(f'nox session "{name}": {session["result"]}')
    if status or not sessions:
        raise RunFailure(f'nox ran no session "{spec.nox}" and {processes.describe_exit(status)}')
    if unmatched:
        raise no_artifact(unmatched[0])
    require_expected(expectations)
    prefix = os.path.relpath(folder, attempt.session.project.root)
    coverage.keep(attempt, coverage.read_own_report(attempt, folder, prefix))


def _keep(attempt: Attempt, folder: Path, pattern: str) -> bool:
    paths = matching_paths(folder, pattern)
    for path in paths:
        copy = attempt.files.artifacts / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, copy, dirs_exist_ok=True)
        else:
            shutil.copy(path, copy)
    return bool(paths)
