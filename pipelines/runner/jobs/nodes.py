"""A job with nodes: get them, copy the install out, start the ranks, and judge how they ended."""

import base64
import contextlib
import gzip
import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from pipelines.cluster import CLUSTER_TYPES
from pipelines.cluster.apptainer import EXPORT, Apptainer
from pipelines.cluster.containers import ContainerNodes
from pipelines.cluster.launchers import RANK_SCRIPT, LaunchCommand, Node
from pipelines.cluster.nodes import (
    Nodes,
    NodeSupplies,
    describe_nodes,
    require,
    wait_until_all_answer,
)
from pipelines.cluster.ranks import Ranks, new_marker, rank_script
from pipelines.cluster.remote import FOLDER_VARIABLE, RemoteNodes
from pipelines.errors import CannotHonour, MachineError, PipelinesError, RunFailure
from pipelines.images.environment import DEPENDENCIES
from pipelines.matrix.architectures import architecture_of
from pipelines.matrix.plan import Run
from pipelines.runner.checks import instruments
from pipelines.runner.checks.claims.facts import is_distro
from pipelines.runner.checks.instruments.base import Trace
from pipelines.runner.checks.metrics.judging import judge_metrics
from pipelines.runner.checks.metrics.reading import Output, print_json_files
from pipelines.runner.jobs.base import Job
from pipelines.runner.jobs.command import CommandJob
from pipelines.runner.repeats.commits import Base, built_base
from pipelines.runner.repeats.stacks import (
    Debugger,
    Site,
    instruments_of_repeat,
    patience_for_repeat,
    site_of,
)
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.sites.cell.delivery import inline
from pipelines.runner.sites.cell.facts import Facts
from pipelines.runner.sites.cell.user import container_for
from pipelines.runner.spec.launch import DEPENDENCIES_ON_NODES, LaunchSpec, resolve_launch
from pipelines.runner.spec.layout import COUNTS, REPORTS
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.archives import new_archive, read_files, unpack
from pipelines.support.log import Expectations, RunLog
from pipelines.support.processes import Sink, describe_exit
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import comma_separated, count, duration
from pipelines.support.threads import side_by_side

_SIDES = ("new", "base")


class NodesJob(Job):
    """A job that runs once for each rank, on containers, SSH hosts or Slurm's nodes."""

    spec: LaunchSpec

    @classmethod
    def resolve(cls, run: Run, resolver: Resolver) -> LaunchSpec:
        return resolve_launch(run, resolver)

    def run(self, stop: Stop) -> None:
        self._apptainer = self._container()
        self._marker = new_marker()
        with built_base(self, stop) as base, self._ready_nodes(base, stop) as (nodes, facts):
            command = nodes.launch_command()
            began = time.monotonic()
            self.log.note(f"# {command}")
            self.log.activity.step = "running"
            try:
                first = self._launch(nodes, command, self.log.relay, stop)
            except RunFailure as failure:
                try:
                    self._read_reports(nodes, stop)
                finally:
                    self._repeat_for_stacks(failure, nodes, facts, command, stop)
                raise
            reports = self._read_reports(nodes, stop)
            self.conclude(self._scene(nodes), Trace(reports))
            counts = _fetch(nodes, COUNTS, stop) if self.spec.measures_coverage else []
            if self.spec.job.metrics:
                new, old = (partial(self._measure, nodes, command, side, stop) for side in _SIDES)
                judge_metrics(self, first, new, old if base else None, began)
        self.reads = Reads()  # its nodes get the install, and no source
        if counts:
            self._measure_coverage(counts, reports, stop)

    @contextlib.contextmanager
    def _ready_nodes(self, base: Base | None, stop: Stop) -> Iterator[tuple[Nodes, list[Facts]]]:
        self.log.activity.step = "starting nodes"
        started = time.monotonic()
        with self._nodes(stop) as nodes:
            wait_until_all_answer(nodes, self.spec.request.start_timeout, stop)
            if self._apptainer and isinstance(nodes, RemoteNodes):
                sent = self._apptainer.provide(nodes, partial(self._export_image, stop), stop)
                self.log.note(f"# the image was sent to {count(sent, 'node')}")
            facts = describe_nodes(nodes, self._as_rank, stop)
            self._require_claims(nodes, facts, stop)
            self._send(nodes, facts, base, stop)
            self.log.note(f"# the nodes were ready after {duration(time.monotonic() - started)}")
            yield nodes, facts

    def _measure(self, nodes: Nodes, command: LaunchCommand, side: str, stop: Stop) -> Output:
        """Both commits are at one path in turn, since a program may name its library's folder."""
        link = f"ln -sfn {side} {shlex.quote(nodes.folder)}/install"
        for node in nodes.nodes:  # in turn, as they may share the folder
            require("changing the install", partial(nodes.run_on, node, link, stop=stop))
        lines: list[bytes] = []
        try:
            return self._launch(nodes, command, lines.append, stop)
        except RunFailure:
            self.log.note(b"\n".join(lines[-100:]).decode(errors="replace"))
            raise

    def _scene(self, nodes: Nodes) -> SiteLayout:
        return SiteLayout(self.spec, self.cell, nodes.folder, on_nodes=True)

    def _debugger(self, nodes: Nodes, stop: Stop) -> Debugger:
        if isinstance(nodes, ContainerNodes):
            sites = [site_of(self, each) for each in nodes.workspaces]
        else:
            scripts = [partial(nodes.run_on, node) for node in nodes.nodes]
            sites = [Site(script, script) for script in scripts]
        return Debugger(self, nodes.folder, sites, stop)

    def _repeat_for_stacks(
        self,
        failure: RunFailure,
        nodes: Nodes,
        facts: Sequence[Facts],
        command: LaunchCommand,
        stop: Stop,
    ) -> None:
        """Launch again on the same nodes, as a queue may be long."""
        if not (patience := patience_for_repeat(self, failure)):
            return
        if isinstance(nodes, RemoteNodes):
            nodes.clean_up()
        with open(os.devnull, "wb") as nowhere:
            again = NodesJob(self.spec, self.inputs, self.engine, RunLog(nowhere))
            again.instruments = instruments_of_repeat(self)
            again._apptainer = self._apptainer
            again._marker = self._marker

            def launch(stop: Stop) -> None:
                again._send(nodes, facts, None, stop)
                nodes.launch(command, lambda _: None, stop)

            self._debugger(nodes, stop).take_from_repeat(launch, patience)

    def _container(self) -> Apptainer | None:
        if not self.spec.request.cluster.container:
            return None
        if not self.inputs.image or self.cell.toolchain.target:
            fix = "Use a Docker engine of the nodes' architecture."
            raise CannotHonour("the cell has no image that its nodes could run", fix)
        return Apptainer(self.spec.request, self.inputs.image)

    def _export_image(self, stop: Stop, into: IO[bytes]) -> None:
        self.log.activity.step = "sending the image"
        self.engine.run_once(self.inputs.image, EXPORT, into.write, stop)

    def _as_rank(self, script: str) -> str:
        if self._apptainer:
            return self._apptainer.inside("bash", "-c", self.spec.request.environment + script)
        return self.spec.request.environment + script

    def _nodes(self, stop: Stop) -> AbstractContextManager[Nodes]:
        request = self.spec.request

        supplies = NodeSupplies(
            project_folder=self.inputs.checkout,
            engine=self.engine,
            workspace=self.workspace_spec(),
            preparation=inline(container_for(self.spec)),
            announce=self.log.activity.announce,
        )
        return CLUSTER_TYPES[request.cluster.type].open_nodes(request, supplies, stop)

    def _require_claims(self, nodes: Nodes, facts: Sequence[Facts], stop: Stop) -> None:
        tools = self.cell.toolchain
        cluster = self.spec.request.cluster
        for node, found in zip(nodes.nodes, facts, strict=True):
            for device in self.spec.job.devices if self.spec.is_remote else ():
                if nodes.run_on(node, f"test -e {shlex.quote(device)}", self.log.output, stop):
                    raise CannotHonour(f"the job asks for {device}, and {node.name} lacks it")
            arch = architecture_of(found["machine"])
            wanted = self.cell.axes.get("arch")
            if self.spec.is_remote and wanted and arch != wanted:
                cause = f"{node.name} is {arch}, but the cell is {wanted}"
                fix = "Limit the job with when."
                raise MachineError(cause, fix, category="toolchain-mismatch")
            real = found["distro"], found["distro_version"]
            if cluster.type != "containers" and not is_distro(tools.distro, *real):
                cause = f"{node.name} is {' '.join(real)}, but the cell is {tools.distro_name}"
                if not cluster.allow_other_distro:
                    fix = "Set the cluster's container or allow-other-distro, or the job's when."
                    raise MachineError(cause, fix, category="toolchain-mismatch")
                self.notes.append(cause)

    def _send(self, nodes: Nodes, facts: Sequence[Facts], base: Base | None, stop: Stop) -> None:
        spec = self.spec
        slices = self._gpu_slices(nodes, facts)
        seen = min(int(each["gpus"]) for each in facts)
        devices = len(slices[0]) if slices else spec.declared_gpus or seen
        if cause := spec.refusal(nodes.nodes, devices):
            fix = "Lower ranks-per-node, or set share-gpus: true." if devices else ""
            raise CannotHonour(cause, fix)
        found = {"libfabric": facts[0]["libfabric"]} if facts[0]["libfabric"] else {}
        values = {}
        for each in spec.variables(nodes.nodes[0], found):
            if each.value is not None:
                values[each.name] = each.value
                self.log.note(f"# {each.name}={each.value} ({each.reason})")
        private = {FOLDER_VARIABLE: nodes.folder, **self.inputs.secrets}
        values = instruments.variables(self.instruments, self._scene(nodes), values)
        prepare = instruments.preparation(self.instruments, self._scene(nodes))
        prepare = prepare and self._as_rank(prepare)

        own_install = self.inputs.files(spec.build).install if spec.build else None
        installs = {"install": own_install}
        if base:
            installs = dict(zip(_SIDES, (own_install, base.install), strict=True))

        def send(dependencies: Path, node: Node) -> None:
            own = {}
            if slices:
                own["CUDA_VISIBLE_DEVICES"] = ",".join(slices[nodes.nodes.index(node)])
            environment = Variables(own | values, spec.rank_paths)
            command = str(spec.rank_job.run)
            text = rank_script(
                environment, Variables(private), self._marker, nodes.folder, command, devices
            )
            with new_archive() as archive:
                for name, install in installs.items():
                    archive.add_folder(name)
                    for folder in filter(None, [install, *self.inherited_artifacts()]):
                        archive.add_path(name, folder)
                if base:
                    archive.add_link("install", _SIDES[0])
                archive.add_path(DEPENDENCIES_ON_NODES, dependencies)
                if self._apptainer:
                    archive.add_text("inside.sh", text, 0o600)
                    text = self._apptainer.inside("bash", f"{nodes.folder}/inside.sh")
                archive.add_text(RANK_SCRIPT, text, 0o600)
                nodes.put(node, archive.finish(), stop)
            if prepare:
                require("preparing the checks", lambda out: nodes.run_on(node, prepare, out, stop))

        with tempfile.TemporaryDirectory() as scratch:
            if spec.dependencies and spec.is_remote and not self._apptainer:
                self._copy_dependencies(Path(scratch), stop)
            side_by_side(partial(send, Path(scratch)), nodes.nodes)

    def _copy_dependencies(self, into: Path, stop: Stop) -> None:
        with tempfile.TemporaryFile() as packed:
            self.engine.run_once(self.inputs.image, f"tar -cC {DEPENDENCIES} .", packed.write, stop)
            packed.seek(0)
            unpack(packed, into, made_at=DEPENDENCIES)

    def _gpu_slices(self, nodes: Nodes, facts: Sequence[Facts]) -> list[list[str]]:
        """Share out the GPUs among container nodes, which all see those of one machine."""
        if not (self.spec.needs_nodes and self.spec.job.gpus):
            return []
        gpus = [str(number) for number in range(int(facts[0]["gpus"]))]
        share = len(gpus) // len(nodes.nodes)
        if not share and self.spec.job.share_gpus:
            return [gpus] * len(nodes.nodes)
        return [gpus[index * share : (index + 1) * share] for index in range(len(nodes.nodes))]

    def _launch(self, nodes: Nodes, command: LaunchCommand, show: Sink, stop: Stop) -> Output:
        output = Output()
        expectations = Expectations(self.spec.job.expect)

        def take_line(tag: str, text: bytes) -> None:
            expectations(text + b"\n")  # a tag never satisfies `expect`
            if self.spec.job.metrics:
                output(text + b"\n")
            show(tag.encode() + text)

        self._await_ranks(nodes, command, Ranks(self._marker, command.tagged, take_line), stop)
        expectations.require()
        if not all(metric.match for metric in self.spec.job.metrics.values()):
            script = print_json_files(f"{nodes.folder}/install", f"{nodes.folder}/{RANK_SCRIPT}")
            nodes.run_on(nodes.nodes[0], script, output, stop)
        return output

    def _await_ranks(self, nodes: Nodes, command: LaunchCommand, ranks: Ranks, stop: Stop) -> None:
        failure: PipelinesError | None = None
        try:
            with stop.limited(
                self.spec.timeout, self._debugger(nodes, stop).take_running
            ) as limited:
                status = nodes.launch(command, ranks.output, limited)
            ranks.flush()
            failure = ranks.first_failure()
            if status and not failure:
                failure = RunFailure(f"{command.argv[0]} {describe_exit(status)}")
                self.step = "launch"
            failure = failure or ranks.shortfall(
                sum(n.ranks for n in nodes.nodes), len(nodes.nodes)
            )
        except TimedOut as late:
            ranks.flush()
            failure = ranks.first_failure() or TimedOut(f"{late.cause}; {ranks.still_running()}")
        except MachineError as error:
            failure = error
        if failure is None:
            return
        if failure.category != "oom" and (starved := nodes.out_of_memory()):
            cause = f"{comma_separated(starved)} ran out of memory"
            raise RunFailure(cause, "Raise memory.", category="oom")
        if lost := nodes.lost():
            cause = f"node {comma_separated(lost)} was lost during the run"
            raise MachineError(cause, category="infrastructure")
        raise failure

    def _read_reports(self, nodes: Nodes, stop: Stop) -> dict[str, bytes]:
        """Fail if a sanitizer or valgrind has reported on any rank, whatever its status was."""
        fetched = _fetch(nodes, REPORTS, stop) if self.instruments else []
        reports = {
            f"{name}.{number}": text
            for number, packed in enumerate(fetched)
            for name, text in read_files(gzip.decompress(packed)).items()
        }
        self.findings = instruments.read_reports(self.instruments, reports, self.places, self.log)
        self.require_no_findings(self.findings)
        return reports

    def _measure_coverage(self, counts: list[bytes], reports: dict[str, bytes], stop: Stop) -> None:
        """Read the nodes' counts beside a copy of the build tree, in the build's image."""
        assert self.inputs.build is not None
        inputs = msgspec.structs.replace(self.inputs, image=self.inputs.build.image)
        beside_tree = CommandJob(self.spec, inputs, self.engine, self.log)
        root = shlex.quote(f"counts{self.cell.folders.root}")
        unpack = "set -e; find build -name '*.gcda' -delete; rm -rf counts\n"
        unpack += f"mkdir -p {root}; tar -C counts -xf counts.tgz; cp -R {root}/. ."
        with beside_tree.prepared(stop) as (workspace, facts):
            beside_tree.copy_tree(workspace, facts, stop)
            for packed in counts:
                with new_archive() as archive:
                    archive.add_text("counts.tgz", packed)
                    run = partial(
                        workspace.run, ["bash", "-c", unpack], stop=stop, files=archive.finish()
                    )
                    require("unpacking the counts", run)
                trace = Trace(reports, batches=beside_tree.batches(workspace, stop))
                self.conclude(beside_tree.scene, trace)
        self.reads |= beside_tree.read_by_build | beside_tree.reads_afterwards


def _fetch(nodes: Nodes, name: str, stop: Stop) -> list[bytes]:
    """Fetch a folder of each node as a .tar.gz. It travels as text, which suits any transport."""
    folder = shlex.quote(f"{nodes.folder}/{name}")
    script = f"mkdir -p {folder} && echo PACKED && tar -C {folder} -cz . | base64"

    def fetch(node: Node) -> bytes:
        said = require(f"fetching {name}", lambda out: nodes.run_on(node, script, out, stop))
        return base64.b64decode(said.rpartition(b"PACKED\n")[2])

    return side_by_side(fetch, nodes.nodes)
