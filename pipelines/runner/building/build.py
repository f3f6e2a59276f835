"""Brings a cell's tree up to date, checks what was built, and fetches the install."""

import contextlib
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from pipelines.errors import RunFailure
from pipelines.project.listing import Listing
from pipelines.results.result import INSTALLED_OUTSIDE
from pipelines.runner.building.claims import check_partial_build, check_whole_build
from pipelines.runner.building.offline import NeedsNetwork, until_refused
from pipelines.runner.building.records import FinishedBuild, record_build
from pipelines.runner.building.reports import (
    describe_compiles,
    keep_artifacts,
    note_branches,
    require_success,
)
from pipelines.runner.building.sharing import with_shared_phases
from pipelines.runner.checks.claims.facts import require_claims
from pipelines.runner.checks.claims.options import require_a_receiving_step, require_recognised
from pipelines.runner.checks.diagnostics import COMPILER
from pipelines.runner.checks.evidence import Evidence, left_out, note
from pipelines.runner.checks.left_off import left_off_in
from pipelines.runner.context import RunContext
from pipelines.runner.reuse.direct_mode import DirectMode, DirectModeUse
from pipelines.runner.reuse.keys import RunKeys
from pipelines.runner.reuse.reads import Reads, without_code
from pipelines.runner.reuse.trees import TreeRecord, TreeUpdate, choose_update
from pipelines.runner.sites.cell.compiles import compile_commands
from pipelines.runner.sites.cell.delivery import new_delivery
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.protocol import BuildReport, BuildRequest, Mode
from pipelines.runner.sites.cell.wrappers import Wrappers
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.sites.session import Session, TreeIsGone, failure_in, open_session
from pipelines.runner.spec.layout import HOOKS, MAKE_NOTES
from pipelines.runner.spec.model import CellSpec
from pipelines.support.debug import logger
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated, count, digest

# build.sh announces each step, as in "==> configure".
_STEP_LINE = re.compile(rb"^==> (\w+)$", re.MULTILINE)


class _MayBeStale(Exception):
    """The build generated other files than ccache's direct mode counted on."""


def build_tree(context: RunContext, stop: Stop, follow: Sink | None = None) -> Iterator[Evidence]:
    """Build and install, in the one workspace that owns the cell's tree.

    `follow` is given the build's output as it comes.
    """
    yield Evidence(tools=[COMPILER])
    require_a_receiving_step(context.cell)
    step_times: dict[str, float] = {}

    def follow_steps(lines: bytes) -> None:
        if b"==> " in lines:  # much quicker than the pattern
            for step in map(bytes.decode, _STEP_LINE.findall(lines)):
                step_times[step] = time.time()
                context.log.activity.step = step
        if follow:
            follow(lines)

    try:
        if _must_try_offline(context):
            try:
                yield from _build_in_new_session(context, follow_steps, stop, is_trial=True)
                return
            except NeedsNetwork:
                context.log.note("# it tried to use the network, so it is built again with that")
        yield from _build_in_new_session(context, follow_steps, stop, is_trial=False)
    finally:
        yield Evidence(step_times=step_times)


def _must_try_offline(context: RunContext) -> bool:
    """Say whether only a build with no network can show that the result may be cached."""
    is_in_doubt = context.spec.network is True and not context.inputs.quick
    return is_in_doubt and context.engine.lends_host_network


def _build_in_new_session(
    context: RunContext, follow: Sink, stop: Stop, *, is_trial: bool
) -> Iterator[Evidence]:
    """Build in a new workspace. A trial has no network, and raises NeedsNetwork if it wants one."""
    setup = context.site_setup
    is_offline = is_trial or not context.spec.network
    wanted = replace(setup.workspace, owns_tree=True, network="none" if is_offline else "outside")
    with contextlib.ExitStack() as exits:
        session = exits.enter_context(open_session(setup, wanted, stop))
        stop = exits.enter_context(stop.limited(context.spec.timeout))
        if is_trial:
            stop = exits.enter_context(until_refused(session.workspace, stop))
        yield from _update_tree(context, session, follow, stop, is_trial)


def _update_tree(
    context: RunContext, session: Session, follow: Sink, stop: Stop, is_trial: bool
) -> Iterator[Evidence]:
    """Build on as much of the kept tree as is safe. If that proves wrong, build from nothing."""
    inputs = context.inputs
    may_keep_tree = context.engine.abilities.kept_trees or inputs.quick
    record = inputs.tree.read() if may_keep_tree and not inputs.force else None
    sources = inputs.history.find(record.sources) if record else None
    if inputs.force:
        update = TreeUpdate("fresh", "nothing that was kept is trusted")
    else:
        update = choose_update(record, sources, inputs.keys, quick=inputs.quick)

    if record and record.fixed_inputs == inputs.keys.fixed_inputs:
        facts = record.facts
    else:
        facts = session.gather_facts(stop)
    context.log.note(f"# {facts.get('distro')} {facts.get('distro_version')}; {facts['cc']}")
    require_claims(context.cell, facts)

    builder = _CellBuilder(context, session, facts, follow, stop, is_trial)
    direct_mode = _reusable_direct_mode(record, sources, inputs.keys)
    try:
        yield from builder.build(update, direct_mode, None if update.mode == "fresh" else record)
        return
    except TreeIsGone:
        why = "the tree is not as it was left"
    except _MayBeStale:
        why = "it generated other files, which ccache cannot have seen"
    if direct_mode:
        direct_mode = DirectMode(token=None, names=direct_mode.names)
    yield from builder.build(TreeUpdate("fresh", why), direct_mode, None)


def _reusable_direct_mode(
    record: TreeRecord | None, sources: Listing | None, keys: RunKeys
) -> DirectMode | None:
    """Return the last build's direct mode, unless an #include could now find another file."""
    if not (record and record.direct_mode and sources):
        return None
    if record.fixed_inputs != keys.fixed_inputs or sources.shape != keys.sources.shape:
        return None
    if record.direct_mode.has_order:
        # Then a change of the build's rules can make a header appear earlier or later.
        rules = without_code(record.read_by_configure | record.read_by_build)
        if keys.rule.first_change(sources, keys.sources, rules):
            return None
    return record.direct_mode


@dataclass(frozen=True)
class _CellBuilder:
    """Runs build.sh in a session, and judges its report."""

    context: RunContext
    session: Session
    facts: Facts
    follow: Sink
    stop: Stop
    is_trial: bool
    """Whether the session has no network only so as to find out if the build needs one."""

    def build(
        self, update: TreeUpdate, last_direct_mode: DirectMode | None, last: TreeRecord | None
    ) -> Iterator[Evidence]:
        """Build once, on the tree of the record `last`, or else from nothing."""
        context = self.context
        tree = context.inputs.tree
        context.log.note(f"# {update.mode} build: {update.why}")
        logger.debug("tree: %s build, as %s", update.mode, update.why)
        direct_mode = DirectModeUse.after(last_direct_mode)
        wrappers = self._wrappers(direct_mode)
        request = self._request(wrappers, update.mode, last)

        tree.forget()  # so that a build that is killed leaves no record
        request = with_shared_phases(context, self.session, wrappers, request, self.stop)
        report, output = self._run(request, wrappers, last)
        tree.note_size(report.size)
        if self.is_trial and report.traffic.was_refused:
            raise NeedsNetwork
        if direct_mode.may_be_stale(report.tree, passed=report.status == 0):
            raise _MayBeStale
        is_online = bool(context.spec.network) and not self.is_trial
        finished = FinishedBuild(
            report=report,
            token=request.token,
            facts=self.facts,
            direct_mode=direct_mode,
            last=last,
            on_host_network=is_online and context.engine.lends_host_network,
        )
        record, obstacle = record_build(context, finished)
        tree.write(record)

        yield Evidence(obstacle=obstacle)
        yield from self._take_files_and_findings(report, output, wrappers)
        try:
            require_recognised(context.cell, report.unrecognised or ())
            yield from require_success(context, failure_in(report), report.instrument_reports)
        except RunFailure:
            yield Evidence(step=report.step)
            raise
        if update.mode == "quick":
            check_partial_build(context, self.facts, report)
        else:
            batches = self.session.batches(self.stop)
            yield from check_whole_build(context, self.facts, report, batches)
        assert report.install is not None
        report.install.rename(context.files.install)
        yield left_out(INSTALLED_OUTSIDE, report.installed_outside)

        tree.write(replace(record, passed=True))
        read_by_checks = Reads(files=context.sources_among(self.session.opened_by_checks))
        reads = record.read_by_configure | record.read_by_build | read_by_checks
        yield Evidence(reads=reads, tree=record.outputs)

    def _wrappers(self, direct_mode: DirectModeUse) -> Wrappers:
        inputs = self.context.inputs
        token = direct_mode.token
        if inputs.quick:  # make would miss a new header too, so cells need no token each
            token = digest(inputs.image, inputs.keys.sources.shape)
        return self.session.wrappers(self.facts, token)

    def _request(self, wrappers: Wrappers, mode: Mode, last: TreeRecord | None) -> BuildRequest:
        context = self.context
        cell = context.cell
        asks_configure = cell.settings.configure and not cell.make_options
        return BuildRequest(
            session=self.session.common_request(wrappers, context.spec.job.artifacts),
            roots=cell.source_roots,
            mode=mode,
            token=uuid.uuid4().hex,
            last_token=last.token if last else "",
            keeps_checkpoint=context.engine.abilities.kept_trees and not context.inputs.quick,
            bootstrap=cell.steps["bootstrap"],
            configure=cell.steps["configure"],
            unrecognised=cell.system.unrecognised if asks_configure else "",
            checks_options=cell.checks("options"),
            compile=cell.steps["compile"],
            install=cell.steps["install"],
            options=_options_for_configure(cell),
            make_options=cell.make_options,
            logs=cell.system.logs,
            option_records=cell.system.option_records,
            build_variables=_build_variables(cell),
        )

    def _run(
        self, request: BuildRequest, wrappers: Wrappers, last: TreeRecord | None
    ) -> tuple[BuildReport, CommandOutput]:
        """Send the sources that the tree lacks, and run the build."""
        inputs = self.context.inputs
        output = CommandOutput(self.follow)
        sink = output.and_to(self.context.log.output)
        with new_delivery() as delivery:
            wrappers.add_to(delivery)
            sources_in_tree = inputs.history.find(last.sources) if last else None
            if last and sources_in_tree:
                delivery.add_changes(inputs.snapshot, sources_in_tree, last.overwritten)
            else:
                delivery.add_sources(inputs.snapshot)
            read_report = partial(BuildReport.read, request)
            return self.session.exchange(delivery, request, read_report, sink, self.stop), output

    def _take_files_and_findings(
        self, report: BuildReport, output: CommandOutput, wrappers: Wrappers
    ) -> Iterator[Evidence]:
        """Keep what helps the user even if the build has failed."""
        context = self.context
        keep_artifacts(context, report)
        yield Evidence(left_off=left_off_in(report.option_records, context.cell.settings.configure))
        for log in report.logs.iterdir():
            log.replace(context.files.folder / log.name)
        report.generated.rename(context.files.generated)
        yield from describe_compiles(context, report, output)
        if context.inputs.quick:
            yield note(f"the build compiled {self._compiled_files(report)}")
        yield note_branches(context, report, wrappers, self.session.batches(self.stop))

    def _compiled_files(self, report: BuildReport) -> str:
        source = self.context.locator.source
        names = {source(command.file) or command.file for command in compile_commands(report.calls)}
        if not names:
            return "nothing"
        return f"{count(len(names), 'file')}: {comma_separated(sorted(names), 3)}"


def _options_for_configure(cell: CellSpec) -> tuple[str, ...]:
    """Add hook.cmake to a cell's options. A command of the user's own might not take it."""
    options = cell.settings.configure
    is_our_cmake = cell.system.name == "cmake" and cell.settings.steps.configure is None
    if is_our_cmake and options and cell.checks("options"):
        return (f"-DCMAKE_PROJECT_INCLUDE={cell.folders.root}/{HOOKS}/hook.cmake", *options)
    return options


def _build_variables(cell: CellSpec) -> list[str]:
    """List the variables with which the build system tells what became of the cell's options."""
    if not (cell.settings.configure and cell.checks("options")):
        return []
    root = cell.folders.root
    variables = {**cell.system.variables, "PIPELINES_MAKE_NOTES": f"{root}/{MAKE_NOTES}"}
    if cell.system.name == "autotools":
        variables["CONFIG_SITE"] = f"{root}/{HOOKS}/hook.site"
    if cell.system.name == "python":
        variables["PIPELINES_CMAKE_HOOK"] = f"{root}/{HOOKS}/hook.cmake"
    return [f"{name}={value}" for name, value in variables.items()]
