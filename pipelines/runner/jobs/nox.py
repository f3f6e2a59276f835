"""The job that is a nox session. It runs in the checkout, where earlier runs' files may lie."""

import contextlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pipelines import git
from pipelines.errors import RunFailure
from pipelines.project.project import matching_paths
from pipelines.results.cobertura import read_cobertura
from pipelines.runner.checks.evidence import Evidence, Finds, note
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.sites.session import missing_artifact
from pipelines.support import hooks, processes, secrets
from pipelines.support.files import temporary_folder, walk
from pipelines.support.log import Expectations
from pipelines.support.stop import Stop

_HOOK_MARK = "PIPELINES_HOOK"
"""The variable by which the daemons of a hook are found."""


def run_nox_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    checkout = context.inputs.checkout
    job = context.spec.job
    if job.coverage_file:
        (checkout / job.coverage_file).unlink(missing_ok=True)
    left_over = _left_over_artifacts(checkout, job.artifacts)

    output = CommandOutput()
    mark = uuid.uuid4().hex
    with contextlib.ExitStack() as exits:
        if job.before or job.after:
            exits.callback(processes.kill_marked, _HOOK_MARK, mark)
        run_hook = partial(_run_hook, context, mark)
        exits.enter_context(hooks.between_hooks(run_hook, context.spec.timeout, stop))
        status, sessions = _run_nox(context, output, stop)
        artifact_failure = yield from _keep_artifacts(context, left_over)
        _require_success(str(job.nox), status, sessions)
    if artifact_failure:
        raise artifact_failure
    output.read_with(Expectations(job.expect)).require()
    if job.coverage_file:
        root = context.inputs.root
        prefix = os.path.relpath(checkout, root)
        yield Evidence(coverage=[read_cobertura(checkout / job.coverage_file, prefix, root)])


def _variables(context: RunContext) -> dict[str, str]:
    return {
        **secrets.environment_without_secrets(),
        **context.spec.environment.values,
        **context.inputs.secrets,
    }


def _run_hook(context: RunContext, mark: str, name: str, stop: Stop) -> None:
    command = getattr(context.spec.job, name)
    if command:
        hooks.even_if_disk_full(context.log.note)(f"# {name}")
        argv = ["bash", "-c", hooks.hook_script(command)]
        output = hooks.even_if_disk_full(context.log.output)
        variables = {**_variables(context), _HOOK_MARK: mark}
        status = processes.run(argv, output, stop, cwd=context.inputs.checkout, env=variables)
        hooks.require_success(name, status)


def _run_nox(
    context: RunContext, output: CommandOutput, stop: Stop
) -> tuple[int, list[dict[str, Any]]]:
    """Return nox's exit status, and the sessions of its own report."""
    spec = context.spec
    variables = _variables(context)
    sink = output.and_to(context.log.output)
    with temporary_folder() as scratch, stop.limited(spec.timeout) as limited:
        report = scratch / "report.json"
        argv = [sys.executable, "-m", "nox", f"--report={report}", f"--sessions={spec.job.nox}"]
        status = processes.run(argv, sink, limited, cwd=context.inputs.checkout, env=variables)
        sessions = json.loads(report.read_bytes())["sessions"] if report.exists() else []
    return status, sessions


def _require_success(wanted: str, status: int, sessions: Sequence[Mapping[str, Any]]) -> None:
    # nox exits 0 when it skips a session, as it does for a missing interpreter.
    for session in sessions:
        if session["result"] != "success":
            name = session["signatures"][-1] if session.get("signatures") else session["name"]
            raise RunFailure(f'nox session "{name}": {session["result"]}')
    if status or not sessions:
        raise RunFailure(f'nox ran no session "{wanted}" and {processes.describe_exit(status)}')


def _matching_files(checkout: Path, pattern: str) -> list[Path]:
    """List the files that a pattern matches, and those in the folders that it matches."""
    files = []
    for match in matching_paths(checkout, pattern):
        target = match.resolve()  # it may be a link to a folder
        for inner in walk(target):
            files.append(match / inner.relative_to(target))
    return [path for path in files if path.is_file()]


def _left_over_artifacts(checkout: Path, patterns: Sequence[str]) -> dict[Path, int]:
    """Find the matching files that a fresh clone would lack, each with its ctime."""
    paths = {path for pattern in patterns for path in _matching_files(checkout, pattern)}
    if paths and git.Repository.around(checkout):
        tracked = git.names(git.git(checkout, "ls-files", "-z"))
        paths -= {checkout / name for name in tracked}
    return {path: path.stat().st_ctime_ns for path in paths}


def _keep_artifacts(context: RunContext, left_over: Mapping[Path, int]) -> Finds[RunFailure | None]:
    """Copy the artifacts that are not `left_over`. Return the failure of a pattern with none."""
    checkout = context.inputs.checkout
    failures = []
    for pattern in context.spec.job.artifacts:
        matches = _matching_files(checkout, pattern)
        new_files = [path for path in matches if left_over.get(path) != path.stat().st_ctime_ns]
        for path in new_files:
            copy = context.files.artifacts / path.relative_to(checkout)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if not matches:
            failures.append(missing_artifact(pattern))
        elif not new_files:
            cause = f'this run wrote no file that matches the artifact "{pattern}"'
            fix = "Those in the checkout are older. Have the session write them anew each time."
            failures.append(RunFailure(cause, fix, category="test"))
        elif new_files != matches:
            yield note(f'older files that match "{pattern}" are not among its artifacts')
    return failures[0] if failures else None


JOB = JobType(run=run_nox_job)
