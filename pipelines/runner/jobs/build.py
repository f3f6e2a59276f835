"""The build job: bring the cell's tree up to date, prove what was built, and fetch the install."""

import re
import time
import uuid
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from pipelines.engines.base import Workspace
from pipelines.project.listing import Listing
from pipelines.results.storage import encode
from pipelines.runner.checks.claims.binaries import (
    parse_binaries,
    require_gpu_code,
    require_honest_build,
    require_honest_objects,
)
from pipelines.runner.checks.claims.facts import false_claim, require_claims
from pipelines.runner.checks.tests.counts import runnable
from pipelines.runner.jobs.base import TreeIsGone
from pipelines.runner.jobs.in_cell import CellJob
from pipelines.runner.reuse.direct_mode import DirectMode, DirectModeUse
from pipelines.runner.reuse.downloads import unpinned_download
from pipelines.runner.reuse.reads import (
    Reads,
    scripts_among,
    sizes_for_build,
    source_names,
    without_code,
)
from pipelines.runner.reuse.trees import TreeRecord, TreeUpdate, choose_update, digest_of_outputs
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand, compile_commands
from pipelines.runner.sites.cell.delivery import new_delivery
from pipelines.runner.sites.cell.facts import Facts, gather_facts
from pipelines.runner.sites.cell.protocol import BuildReport, BuildRequest, Phase
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.support.files import write_whole
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated, count, digest

_STEP_LINE = re.compile(rb"^==> (\w+)$", re.MULTILINE)
_LEAST_FREE_BYTES = 16 << 20  # with less, a file may have been cut short in silence


class _MayBeStale(Exception):
    """The build generated other files than ccache's direct mode counted on."""


class BuildJob(CellJob):
    """The job that builds and installs, in the one workspace that owns the cell's tree."""

    def run(self, stop: Stop) -> None:
        self.log.watchers.append(self._follow_steps)
        wanted = self.workspace_spec(owns_tree=True, fetches=True)
        with (
            self.engine.workspace(wanted, stop) as workspace,
            stop.limited(self.spec.timeout) as stop,
        ):
            record = self._trusted_record()
            sources = self.inputs.history.find(record.sources) if record else None
            update = choose_update(record, sources, self.inputs.keys, quick=self.inputs.quick)
            if self.inputs.force:
                update = TreeUpdate("fresh", "nothing that was kept is trusted")
            facts = self._facts(workspace, record, stop)
            build = partial(self._build, workspace, facts, stop)
            direct_mode = self._last_direct_mode(record, sources)
            try:
                return build(update, direct_mode, record if update.mode != "fresh" else None)
            except TreeIsGone:
                update = TreeUpdate("fresh", "the tree is not as it was left")
            except _MayBeStale:
                update = TreeUpdate(
                    "fresh", "it generated other files, which ccache cannot have seen"
                )
                self.findings.clear()
            return build(update, direct_mode and DirectMode(None, direct_mode.names), None)

    def _trusted_record(self) -> TreeRecord | None:
        may_keep = self.engine.abilities.kept_trees or self.inputs.quick
        return self.inputs.tree.read() if may_keep and not self.inputs.force else None

    def _last_direct_mode(
        self, record: TreeRecord | None, sources: Listing | None
    ) -> DirectMode | None:
        keys = self.inputs.keys
        if not (record and record.direct_mode and sources):
            return None
        if (record.fixed_inputs, sources.shape) != (keys.fixed_inputs, keys.sources.shape):
            return None
        rules = without_code(record.read_by_configure | record.read_by_build)
        if record.direct_mode.has_order and keys.rule.first_change(sources, keys.sources, rules):
            return None
        return record.direct_mode

    def _facts(self, workspace: Workspace, record: TreeRecord | None, stop: Stop) -> Facts:
        if record and record.fixed_inputs == self.inputs.keys.fixed_inputs:
            facts = record.facts
        else:
            facts = gather_facts(workspace, self.spec, self.log.output, stop)
        self.log.note(f"# {facts.get('distro')} {facts.get('distro_version')}; {facts['cc']}")
        require_claims(self.cell, facts)
        return facts

    def _build(
        self,
        workspace: Workspace,
        facts: Facts,
        stop: Stop,
        update: TreeUpdate,
        direct_mode: DirectMode | None,
        last: TreeRecord | None,
    ) -> None:
        """Build once, on the tree of the record `last`, or else from nothing."""
        self.log.note(f"# {update.mode} build: {update.why}")
        attempt = DirectModeUse.after(direct_mode)
        token = attempt.token
        if self.inputs.quick:  # make would miss a new header too, so cells need no token each
            token = digest(self.inputs.image, self.inputs.keys.sources.shape)
        wrappers = self.wrappers(facts, token)
        request = self._request(wrappers, update, last)
        self.inputs.tree.forget()
        with new_delivery() as delivery:
            wrappers.add_to(delivery)
            if last and (sources := self.inputs.history.find(last.sources)):
                self.add_changes(delivery, sources, last.overwritten)
            else:
                delivery.add_sources(self.inputs.snapshot)
            read = partial(BuildReport.read, request)
            with self.exchange(workspace, delivery, request, read, stop) as report:
                self.inputs.tree.note_size(report.size)
                if attempt.may_be_stale(report.tree, passed=report.status == 0):
                    raise _MayBeStale
                record = self._record(request, report, facts, attempt, last)
                self.inputs.tree.write(record)
                self.note_branches(workspace, report, wrappers, stop)
                self._judge(facts, report, self.batches(workspace, stop), update)
        self.reads = record.read_by_configure | record.read_by_build
        self.tree = record.outputs
        self.inputs.tree.write(replace(record, passed=True))

    def _request(
        self, wrappers: Wrappers, update: TreeUpdate, last: TreeRecord | None
    ) -> BuildRequest:
        cell = self.cell
        return BuildRequest(
            session=self.session(wrappers, self.spec.job.artifacts),
            roots=cell.source_roots,
            mode=update.mode,
            token=uuid.uuid4().hex,
            last_token=last.token if last else "",
            keeps_checkpoint=self.engine.abilities.kept_trees and not self.inputs.quick,
            bootstrap=cell.steps["bootstrap"],
            configure=cell.steps["configure"],
            unrecognised=cell.system.unrecognised if cell.settings.configure else "",
            checks_options=cell.checks("options"),
            compile=cell.steps["compile"],
            install=cell.steps["install"],
            options=cell.settings.configure,
            make_options=cell.make_options,
            logs=cell.system.logs,
        )

    def _record(
        self,
        request: BuildRequest,
        report: BuildReport,
        facts: Facts,
        attempt: DirectModeUse,
        last: TreeRecord | None,
    ) -> TreeRecord:
        """Say what is in the tree now, and note what keeps the run's result out of the cache."""
        keys = self.inputs.keys
        roots = self.cell.source_roots
        tree = report.tree
        compiled = [report.compiled] if report.compiled else []
        by_configure, fetched = self._use(report, report.configured, ("bootstrap", "configure"))
        by_configure = last.read_by_configure if last else by_configure
        by_build, fetched_later = self._use(report, compiled, ("compile", "install"), by_configure)
        obstacle = f"configure {fetched}" if fetched else None
        self.obstacle = obstacle or (f"the build {fetched_later}" if fetched_later else None)
        if self.inputs.quick:
            obstacle = None
        if report.written_outside:  # the next build may have another container
            obstacle = f"configure writes {report.written_outside[0]}, outside the tree"
        if not compiled:
            obstacle = "the last build did not get past configure"
        if report.free_bytes < _LEAST_FREE_BYTES:
            obstacle = "the disk was full at the end of the last build"
        commands = self._commands(report, last)
        write_whole(self.files.compile_commands, encode(commands))
        outputs = digest_of_outputs(tree, roots, keys.sources) if tree else ""
        scripts = tuple(path for each in compiled for path in runnable(each.opened))
        return TreeRecord(
            token=request.token,
            passed=False,
            outputs=digest(outputs, self.files.compile_commands.read_text()),
            fixed_inputs=keys.fixed_inputs,
            sources=self.inputs.history.keep(keys.sources),
            facts=facts,
            obstacle=obstacle,
            read_by_configure=by_configure,
            read_by_build=by_build,
            overwritten=source_names(tree.built, roots, keys.sources) if tree else (),
            scripts=last.scripts if last and self.inputs.quick else scripts,
            direct_mode=attempt.outcome(tree, passed=report.status == 0),
            commands=commands if self.inputs.quick else [],
        )

    def _use(
        self,
        report: BuildReport,
        phases: Sequence[Phase],
        steps: Sequence[str],
        earlier: Reads | None = None,
    ) -> tuple[Reads, str | None]:
        """Work out what some steps used of the sources, and of the network.

        Their rules may come from files that were read `earlier`, such as CMakeLists.txt.
        """
        files = sorted({name for phase in phases for name in self.sources_among(phase.opened)})
        scripts = [self.cell.steps[name] for name in steps]
        scripts += scripts_among(
            [*files, *(earlier.files if earlier else ())], self.inputs.snapshot
        )
        reads = Reads(files=tuple(files), sizes=sizes_for_build(scripts))
        if not any(phase.connected for phase in phases):
            return reads, None
        is_own = self.engine.builds_have_own_network
        return reads, unpinned_download(report.fetches, scripts, has_own_network=is_own)

    def _commands(self, report: BuildReport, last: TreeRecord | None) -> list[CompileCommand]:
        commands = compile_commands(report.calls)
        if not self.inputs.quick:
            return commands
        names = sorted({self.places.source(each.file) or each.file for each in commands})
        what = f"{count(len(names), 'file')}: {comma_separated(names, 3)}" if names else "nothing"
        self.notes.append(f"the build compiled {what}")
        earlier = (each for each in (last.commands if last else ()) if self._is_still_there(each))
        return list({(each.file, each.output): each for each in (*earlier, *commands)}.values())

    def _is_still_there(self, command: CompileCommand) -> bool:
        is_generated = not command.file.startswith(f"{self.cell.folders.root}/src/")
        return is_generated or bool(self.places.source(command.file))

    def _follow_steps(self, lines: bytes) -> None:
        if b"==> " in lines and (steps := _STEP_LINE.findall(lines)):
            self.log.activity.step = steps[-1].decode()
            self.steps |= dict.fromkeys(map(bytes.decode, steps), time.time())

    def _judge(
        self, facts: Facts, report: BuildReport, batches: BatchRunner, update: TreeUpdate
    ) -> None:
        for log in report.logs.iterdir():
            log.replace(self.files.folder / log.name)
        report.generated.rename(self.files.generated)
        if report.unrecognised and self.cell.checks("options"):
            cause = (
                f"{self.cell.system.name} did not recognise {comma_separated(report.unrecognised)}"
            )
            raise false_claim(cause, "options")
        self.require_success(report)
        self.step = None
        assert report.binaries is not None
        assert report.install is not None
        binaries = parse_binaries(report.binaries, report.calls, self.cell.folders.root)
        if update.mode != "quick":
            require_honest_build(self.cell, facts, binaries)
            require_gpu_code(self.cell, binaries, batches)
        else:
            require_honest_objects(self.cell, facts, binaries, only_compiler=False)
        report.install.rename(self.files.install)
