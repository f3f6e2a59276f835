"""A job that runs one command, on a copy of the cell's build tree or of the snapshot."""

import contextlib
import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pipelines.config.model import Variant
from pipelines.engines.base import Workspace
from pipelines.errors import CannotHonour, RunFailure
from pipelines.project.listing import Listing
from pipelines.results.cobertura import read_cobertura
from pipelines.results.storage import RunFiles
from pipelines.runner.checks.claims.binaries import parse_binaries, require_honest_objects
from pipelines.runner.checks.claims.facts import require_claims
from pipelines.runner.checks.instruments.base import Trace
from pipelines.runner.checks.metrics.judging import Measure, judge_metrics
from pipelines.runner.checks.metrics.reading import Output, print_json_files
from pipelines.runner.checks.tests.cases import (
    MESONS_JUNIT,
    idle_tests,
    junit_files,
    one_for_each_name,
    read_junit,
    read_trs,
)
from pipelines.runner.checks.tests.counts import (
    TestCounter,
    counts_of,
    objection_to,
    programs_among,
    require_chosen_tests,
    require_tests,
    used_a_program,
)
from pipelines.runner.jobs.base import TreeIsGone
from pipelines.runner.jobs.in_cell import CellJob
from pipelines.runner.repeats.commits import Base, built_base
from pipelines.runner.repeats.stacks import (
    Debugger,
    instruments_of_repeat,
    patience_for_repeat,
    site_of,
)
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.reuse.trees import TreeRecord
from pipelines.runner.sites.cell import protocol
from pipelines.runner.sites.cell.delivery import Delivery, new_delivery
from pipelines.runner.sites.cell.facts import Facts, gather_facts
from pipelines.runner.sites.cell.protocol import JobReport
from pipelines.runner.sites.cell.user import as_user
from pipelines.runner.spec.layout import BIN, OURS
from pipelines.support.log import Expectations, RunLog
from pipelines.support.processes import STRICT_BASH, describe_exit
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated

_MOST_REPEATED = 20
_NAMES_A_COMPILER = re.compile(r"(?<![\w$.{-])(cc|c\+\+|gcc|g\+\+|clang(\+\+)?)(-\d+)?(?![\w.+-])")


class CommandJob(CellJob):
    """A job that runs its `run`, or else the build system's tests."""

    def run(self, stop: Stop) -> None:
        try:
            with built_base(self, stop) as base, self.prepared(stop) as (workspace, facts):
                debugger = Debugger(self, self.scene.root, [site_of(self, workspace)], stop)
                with stop.limited(self.spec.timeout, debugger.take_running) as limited:
                    began = time.monotonic()
                    first = Output()
                    self.log.watchers += [first] if self.spec.job.metrics else []
                    self._run_and_judge(workspace, facts, limited)
                    if self.spec.job.metrics:
                        self._add_json_files(workspace, first, limited)
                        new = partial(self._measure, workspace, facts, limited)
                        with self._measuring(base, limited) as old:
                            judge_metrics(self, first, new, old, began)
        except RunFailure as failure:
            if patience := patience_for_repeat(self, failure):
                self._repeat(patience, stop)
            raise

    def _run_and_judge(self, workspace: Workspace, facts: Facts, stop: Stop) -> None:
        job = self.spec.job
        expectations = Expectations(job.expect)
        counter = TestCounter()
        self.log.watchers += [expectations, counter]
        with self.run_command(workspace, facts, stop, self._command()) as report:
            objection = self._read_cases(report, counter)
            # Automake prints its counts twice when a test has failed.
            has_failed = any(each.case.status == "failed" for each in self.cases)
            printed = None if job.run or has_failed else counter.counts()
            self.tests = printed or counts_of(self.cases)
            self.note_branches(workspace, report, self.wrappers(facts), stop)
            self.require_success(report)
            self._require_honest_objects(facts, report)
            require_chosen_tests(self.spec, self.cases, report.offered)
            require_tests(self.spec, counter, bool(self.cases) or self._used_a_program(report))
            if objection:
                raise objection
        expectations.require()
        batches = self.batches(workspace, stop) if self.uses_tree else None
        programs = programs_among(report.opened) if report.opened else []
        self.conclude(self.scene, Trace(report.instrument_reports, programs, batches))
        if self.coverage:
            self.reads |= self.read_by_build
        if job.coverage_file:
            path = self.files.artifacts / job.coverage_file
            self.coverage.append(read_cobertura(path, self.spec.source_prefix, self.inputs.root))

    @contextlib.contextmanager
    def _measuring(self, base: Base | None, stop: Stop) -> Iterator[Measure | None]:
        """Give the base commit a workspace of its own, beside the job's."""
        if base is None:
            yield None
            return
        if not self.engine.abilities.kept_trees:
            fix = "Use Docker, or give the job nodes."
            raise CannotHonour("this engine cannot hold two commits' trees at one path", fix)
        old = type(self)(self.spec, base.inputs, self.engine, self.log)
        with tempfile.TemporaryDirectory() as folder, old.prepared(stop) as (workspace, facts):
            old.files = RunFiles(Path(folder), self.spec.id)
            old.copy_tree(workspace, facts, stop)
            yield partial(old._measure, workspace, facts, stop)

    def _measure(self, workspace: Workspace, facts: Facts, stop: Stop) -> Output:
        output = Output()
        expectations = Expectations(self.spec.job.expect)
        variables = self.session(self.wrappers(facts), ()).environment
        command = variables.command(*STRICT_BASH, f"cd {self.folder}\n{self._command()}")
        argv = [*as_user(self.spec), *command]
        said = bytearray()
        if status := workspace.run(argv, said.extend, stop, env=self.inputs.secrets):
            self.log.note(said[-4000:].decode(errors="replace"))
            raise RunFailure(f"a repeat of the command {describe_exit(status)}")
        output(bytes(said))
        expectations(bytes(said))
        expectations.require()
        return self._add_json_files(workspace, output, stop)

    def _add_json_files(self, workspace: Workspace, output: Output, stop: Stop) -> Output:
        if not all(metric.match for metric in self.spec.job.metrics.values()):
            script = print_json_files(self.folder, f"{OURS}/state/started")
            workspace.run(["bash", "-c", script], self.log.output, stop, data=output)
        return output

    def _command(self) -> str:
        job = self.spec.job
        cell = self.cell
        if not (job.run or cell.steps["test"].strip()):
            fix = "Give steps.test a command, or keep the job out of this cell with when."
            raise RunFailure("steps.test is empty, so no test can run", fix, category="test")
        if self.spec.only_tests and not (job.run or cell.settings.steps.test):
            return f"source {self.program('is-chosen.sh')}\n{cell.system.some_tests}"
        return job.run or cell.steps["test"]

    def _repeat(self, patience: int, stop: Stop) -> None:
        """Run the failed tests again, for their stacks. Nothing else of that is kept."""
        spec = self.spec
        failed = [each.case.name for each in self.cases if each.case.status == "failed"]
        if failed and spec.selects_tests and not re.search(r"[][*?\\]", "".join(failed)):
            spec = replace(spec, only_tests=tuple(failed[:_MOST_REPEATED]))
        with tempfile.TemporaryDirectory() as folder, open(os.devnull, "wb") as nowhere:
            again = type(self)(spec, self.inputs, self.engine, RunLog(nowhere))
            again.files = RunFiles(Path(folder), spec.id)
            again.files.clear()
            again.instruments = instruments_of_repeat(self)
            with again.prepared(stop) as (workspace, facts):
                debugger = Debugger(self, self.scene.root, [site_of(self, workspace)], stop)
                debugger.take_from_repeat(partial(again._run_and_judge, workspace, facts), patience)

    @property
    def uses_tree(self) -> bool:
        return bool(self.spec.build)

    @property
    def folder(self) -> str:
        return "build" if self.uses_tree else "src"

    @property
    def read_by_build(self) -> Reads:
        record = self._tree_record()
        assert record is not None
        return record.read_by_build

    def program(self, name: str) -> str:
        """Write the path of a file of cell/bin/ for a shell."""
        return shlex.quote(f"{self.cell.folders.root}/{BIN}/{name}")

    def add_sources(self, delivery: Delivery) -> None:
        """Add what a job starts with that has no build tree to copy."""
        delivery.add_sources(self.inputs.snapshot)

    @contextlib.contextmanager
    def prepared(self, stop: Stop) -> Iterator[tuple[Workspace, Facts]]:
        """Open a workspace. Without a build before it, the job itself checks the cell's claims."""
        record = self._tree_record()
        in_place = self._works_in_place
        spec = self.workspace_spec(owns_tree=in_place, reads_tree=self.uses_tree and not in_place)
        with self.engine.workspace(spec, stop) as workspace:
            facts = record.facts if record else {}
            if not self.uses_tree:
                facts = gather_facts(workspace, self.spec, self.log.output, stop)
                require_claims(self.cell, facts)
            yield workspace, facts

    @contextlib.contextmanager
    def run_command(
        self,
        workspace: Workspace,
        facts: Facts,
        stop: Stop,
        command: str,
        files: Mapping[str, bytes] | None = None,
    ) -> Iterator[JobReport]:
        """Run a command in the job's own copy of the tree, with some more `files` in BIN."""
        record = self._tree_record()
        wrappers = self.wrappers(facts)
        job = self.spec.job if command else Variant()
        watches_tests = bool(command) and not job.run and self.uses_tree
        folders = self.cell.folders
        kept = folders.root if self._works_in_place else folders.kept
        artifacts = (*job.artifacts, *filter(None, [job.coverage_file]))
        request = protocol.JobRequest(
            session=self.session(wrappers, artifacts),
            roots=self.cell.source_roots,
            is_first=True,
            kept=kept if self.uses_tree else "",
            token=record.token if record else "",
            folder=self.folder,
            command=command,
            make_options=() if job.run else self.cell.make_options,
            coverage_file=job.coverage_file or "",
            forgets_coverage=bool(self.uses_tree and self.cell.settings.coverage),
            watches=watches_tests or (bool(command) and not self.inputs.quick),
            watches_tests=watches_tests,
        )
        with new_delivery() as delivery:
            wrappers.add_to(delivery)
            self._add_inputs(delivery, record)
            for name, content in (files or {}).items():
                delivery.add_program(name, content)
            read = partial(JobReport.read, request)
            with self.exchange(workspace, delivery, request, read, stop) as report:
                if report.opened:
                    self.reads = Reads(files=self.sources_among(report.opened), sizes="all")
                yield report

    def copy_tree(self, workspace: Workspace, facts: Facts, stop: Stop) -> None:
        """Make the job's own copy of the tree, and run nothing."""
        with self.run_command(workspace, facts, stop, "") as report:
            self.require_success(report)

    @property
    def _works_in_place(self) -> bool:
        """With --quick, the test programs that a job builds stay for the next time."""
        return self.inputs.quick and self.uses_tree

    def _add_inputs(self, delivery: Delivery, record: TreeRecord | None) -> None:
        if not self.uses_tree:
            self.add_sources(delivery)
        elif record is None:
            delivery.add_sources(self.inputs.snapshot, ())
        else:
            self.add_changes(delivery, self._sources_of(record))
        for folder in self.inherited_artifacts():
            delivery.add_artifacts(folder)

    def _tree_record(self) -> TreeRecord | None:
        """Find the record of the build that this job follows. With no such build, any tree does."""
        if not (self.inputs.build and self.uses_tree):
            return None
        record = self.inputs.tree.read()
        if not (record and record.passed and record.outputs == self.inputs.keys.fixed_inputs.tree):
            raise TreeIsGone
        return record

    def _sources_of(self, record: TreeRecord) -> Listing:
        """Find a tree's sources. They may differ from ours only in what it never used."""
        keys = self.inputs.keys
        sources = self.inputs.history.find(record.sources)
        opened = Reads(files=(record.read_by_configure | record.read_by_build).files)
        if sources is None or keys.rule.first_change(sources, keys.sources, opened):
            raise TreeIsGone
        return sources

    def _read_cases(self, report: JobReport, counter: TestCounter) -> RunFailure | None:
        """Take the tests of every source. Return what they hold against an exit status of 0."""
        files = [*junit_files(report.junit), *junit_files(self.files.artifacts)]
        try:
            in_files = {path: list(read_junit(path)) for path in files}
        except RunFailure as unread:
            return unread
        found = [*(each for cases in in_files.values() for each in cases)]
        found += read_trs(report.automake_tests)
        cases = one_for_each_name([*(found or counter.cases), *idle_tests(report.test_logs)])
        self.cases = [each.marked_flaky(each.case.name in counter.flaky) for each in cases]
        own = {path: cases for path, cases in in_files.items() if path.name != MESONS_JUNIT}
        self.leave_out("they have no test", *(path.name for path in own if not own[path]))
        if idle := [each.case.name for each in self.cases if each.ran_nothing]:
            return RunFailure(f"{comma_separated(idle)} ran no test", category="test")
        if not files and re.search(r"\$\{?PIPELINES_JUNIT\b", self.spec.job.run or ""):
            return RunFailure("the command wrote no file at $PIPELINES_JUNIT", category="test")
        if own and not found:
            return RunFailure("no test ran: the JUnit file has none", category="test")
        return objection_to(counts_of([each for cases in own.values() for each in cases]))

    def _require_honest_objects(self, facts: Facts, report: JobReport) -> None:
        """Hold tests to the cell's claims. The user's own command may choose otherwise."""
        command = self.spec.job.run
        if self.uses_tree and not (command and _NAMES_A_COMPILER.search(command)):
            binaries = parse_binaries(report.binaries, report.calls, self.cell.folders.root)
            require_honest_objects(self.cell, facts, binaries, only_compiler=bool(command))

    def _used_a_program(self, report: JobReport) -> bool | None:
        """Say whether the build system's tests ran something. A job's own command always has."""
        record = self._tree_record()
        if not record or report.linked is None or report.opened is None:
            return True
        linked = [path.removeprefix(f"{self.cell.folders.root}/") for path in report.linked]
        return used_a_program(report.opened, linked, record.scripts)
