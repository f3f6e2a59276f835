"""A job that runs one command, on a copy of the cell's build tree or of the snapshot."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipelines.engines.base import Workspace
from pipelines.errors import MachineError, RunFailure
from pipelines.results.files import RunFiles
from pipelines.runner.attempt import Attempt
from pipelines.runner.caches.trees import read_tree
from pipelines.runner.claims.facts import Facts, gather_facts, require_claims
from pipelines.runner.jobs import coverage
from pipelines.runner.jobs.build import require_no_image
from pipelines.runner.jobs.test_counts import TestCounter
from pipelines.runner.log import Expectations
from pipelines.runner.scripts import script
from pipelines.support.archives import new_archive
from pipelines.support.processes import describe_exit
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop
from pipelines.support.text import count


class TreeIsGone(Exception):
    """The build passed, but its tree has since been removed or built over."""


def run_command(attempt: Attempt, stop: Stop) -> None:
    session, place, spec = attempt.session, attempt.place, attempt.spec
    secrets = session.secrets_of(attempt.run)
    with prepared(attempt, stop) as (workspace, facts), stop.limited(attempt.timeout) as stop:
        variables: dict[str, str | Sequence[str]] = {
            **session.compile_cache_variables(place, facts),
            "folder": working_folder(attempt),
            "command": spec.run or place.steps(())["test"],
            "make_options": () if spec.run else place.make_options,
            "artifacts": (*spec.artifacts, *filter(None, [spec.coverage_file])),
        }
        if secrets:
            variables["compile_cache_size"] = ""
        program = (
            script("common") + place.environment(spec) + assignments(variables) + script("job")
        )
        expectations, counter = Expectations(spec.expect), TestCounter()
        attempt.log.watchers += [expectations] if spec.run else [expectations, counter]
        with attempt.run_script(workspace, ["bash", "-c", program], stop, secrets) as (status, got):
            attempt.tests = counter.counts()
            attempt.require_success(status, got / "out")
        measured = [
            *coverage.read_own_report(
                attempt, attempt.files.artifacts, session.project.source_prefix
            )
        ]
        if attempt.measures_coverage:
            measured.append(coverage.measure(attempt, workspace, stop))
        coverage.keep(attempt, measured)
    if not spec.run:
        _require_tests(attempt, counter)
    require_expected(expectations)


def require_expected(expectations: Expectations) -> None:
    if expectations.missing:
        cause = f'no line of the output has "{expectations.missing[0]}"'
        raise RunFailure(cause, category="test")


def working_folder(attempt: Attempt) -> str:
    return "build" if attempt.run.build else "src"


@contextmanager
def prepared(attempt: Attempt, stop: Stop) -> Iterator[tuple[Workspace, Facts]]:
    """A workspace with the job's files in place. With no `build_key`, any tree of the cell does."""
    place, has_build = attempt.place, attempt.run.build is not None
    require_no_image(place, attempt.spec.setup)
    spec = attempt.workspace_spec(reads_tree=has_build)
    with attempt.session.engine.workspace(spec, stop) as workspace:
        if has_build:
            facts = _copy_tree(attempt, workspace, stop)
        else:
            facts = gather_facts(workspace, place, attempt.log.output, stop)
            require_claims(place, facts)
        _send_files(attempt, workspace)
        yield workspace, facts


def _copy_tree(attempt: Attempt, workspace: Workspace, stop: Stop) -> Facts:
    kept = attempt.place.folders.kept
    tree = read_tree(workspace, kept, stop)
    key = attempt.build_key
    if key and not (tree and tree.complete and tree.record.key == key):
        raise TreeIsGone
    # The record is absent while a build changes the tree, so a copy that overlaps one is caught.
    command = f"""
        cd {shlex.quote(kept)} && [[ -d build ]] || exit 9
        before=$(cat state/tree.json 2>&1)
        cp -a --reflink=auto src build install bin "$OLDPWD" || exit
        (cd "$OLDPWD" && {coverage.FORGET_COUNTS if attempt.measures_coverage else ":"})
        [[ $before == "$(cat state/tree.json 2>&1)" ]] || exit 9
    """
    status = workspace.run(["bash", "-c", command], attempt.log.output, stop)
    if status == 9:
        raise TreeIsGone
    if status:
        raise MachineError(f"copying the build tree {describe_exit(status)}; see the log")
    return tree.record.facts if tree else {}


def inherited_artifacts(attempt: Attempt) -> list[Path]:
    """Those of the jobs that it needs; the build's are in the tree already."""
    run = attempt.run
    needs = [need for need in run.needs if not need.is_build]
    folders = [RunFiles(attempt.session.project.output, need.id).artifacts for need in needs]
    return [folder for folder in folders if folder.is_dir()]


def _send_files(attempt: Attempt, workspace: Workspace) -> None:
    run, session = attempt.run, attempt.session
    inherited = inherited_artifacts(attempt)
    if run.build and not inherited:
        return
    with new_archive() as archive:
        if not run.build:
            session.snapshot.add_to(archive, "src")
            archive.add_folder("build")
            archive.add_folder("install")
            attempt.place.add_wrappers(archive)
        for folder in inherited:
            archive.add_path(working_folder(attempt), folder)
        workspace.put(archive.finish())


def _require_tests(attempt: Attempt, counter: TestCounter) -> None:
    """A Makefile or a project's own step may report in any way; the others always count."""
    place, tests = attempt.place, attempt.tests
    always_counts = not (place.system.builds_in_copy or place.settings.steps.test)
    if tests and tests.failed:
        raise RunFailure(f"{count(tests.failed, 'test')} failed, though the command exited with 0")
    if tests and not tests.passed:
        raise RunFailure(f"no test ran: all {tests.skipped} were skipped", category="test")
    if not tests and (always_counts or counter.make_did_nothing):
        fix = "Register tests with the build system, or give the job a command with run."
        raise RunFailure(f"{place.system.name} found no tests", fix, category="test")
