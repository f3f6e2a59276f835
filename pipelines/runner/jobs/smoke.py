"""A job with nodes: get them, copy the install out, start the ranks, and judge how they ended."""

import base64
import contextlib
import dataclasses
import shlex
import time
from collections.abc import Iterator, Sequence

from pipelines.cluster.containers import container_nodes
from pipelines.cluster.launchers import RANK_SCRIPT, Command, Node
from pipelines.cluster.nodes import Nodes, describe_nodes, require, wait_until_all_answer
from pipelines.cluster.ranks import Ranks, rank_script
from pipelines.cluster.remote import FOLDER_VARIABLE
from pipelines.cluster.slurm import SlurmNodes, slurm_nodes
from pipelines.cluster.ssh import ssh_nodes
from pipelines.errors import CannotHonour, MachineError, PipelinesError, RunFailure
from pipelines.results.files import RunFiles
from pipelines.runner.attempt import Attempt
from pipelines.runner.claims.facts import is_distro
from pipelines.runner.jobs import coverage
from pipelines.runner.jobs.command import inherited_artifacts, prepared, require_expected
from pipelines.runner.jobs.launch import Launch
from pipelines.runner.log import Expectations
from pipelines.support.archives import new_archive
from pipelines.support.processes import describe_exit
from pipelines.support.shell import exports
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.text import duration, listing
from pipelines.support.threads import side_by_side

_MOST_LINES_SHOWN = 2000


def run_smoke(attempt: Attempt, stop: Stop) -> None:
    launch = Launch(attempt.session, attempt.run)
    started = time.monotonic()
    attempt.activity.step = "starting nodes"
    with _nodes(attempt, launch, stop) as nodes:
        wait_until_all_answer(nodes, launch.request.start_timeout, stop)
        facts = describe_nodes(nodes, launch.request.environment, stop)
        _require_distro(attempt, launch, nodes, facts)
        job = nodes.job if isinstance(nodes, SlurmNodes) else ""
        command = launch.command(nodes.nodes, nodes.folder, job)
        expectations = Expectations(attempt.spec.expect)
        ranks = Ranks(command.tagged, _Lines(attempt, expectations))
        _send(attempt, launch, nodes, facts, ranks.marker, stop)
        attempt.log.note(f"# the nodes were ready after {duration(time.monotonic() - started)}")
        attempt.log.note(f"# {command}")
        attempt.activity.step = "running"
        _launch(attempt, nodes, command, ranks, stop)
        counts = _fetch_counts(nodes, stop) if attempt.measures_coverage else []
    require_expected(expectations)
    if counts:
        _measure_coverage(attempt, counts, stop)


def _fetch_counts(nodes: Nodes, stop: Stop) -> list[bytes]:
    """Each node's gcov counts, to which all its ranks have added. As text, for any transport."""
    folder = shlex.quote(f"{nodes.folder}/counts")
    script = f"mkdir -p {folder} && echo COUNTS && tar -C {folder} -cz . | base64"

    def fetch(node: Node) -> bytes:
        said = require("fetching coverage", lambda out: nodes.run_on(node, script, out, stop))
        return base64.b64decode(said.rpartition(b"COUNTS\n")[2])

    return side_by_side(fetch, nodes.nodes)


def _measure_coverage(attempt: Attempt, counts: list[bytes], stop: Stop) -> None:
    assert attempt.run.build is not None
    beside_tree = dataclasses.replace(
        attempt, image=attempt.session.wait_for_image(attempt.run.build)
    )
    root = shlex.quote(f"counts{attempt.place.folders.root}")
    unpack = (
        f"{coverage.FORGET_COUNTS}; rm -rf counts; mkdir -p {root}; tar -C counts -xf counts.tgz"
    )
    measured = []
    with prepared(beside_tree, stop) as (workspace, _):
        for packed in counts:
            with new_archive() as archive:
                archive.add_text("counts.tgz", packed)
                workspace.put(archive.finish())
            measured.append(
                coverage.measure(attempt, workspace, stop, f"{unpack}; cp -R {root}/. .")
            )
    coverage.keep(attempt, measured)


@contextlib.contextmanager
def _nodes(attempt: Attempt, launch: Launch, stop: Stop) -> Iterator[Nodes]:
    session, request = attempt.session, launch.request

    def waiting(step: str) -> None:
        attempt.activity.step = step

    opened: contextlib.AbstractContextManager[Nodes]
    if request.cluster.type == "ssh":
        opened = ssh_nodes(request, session.project.folder)
    elif request.cluster.type == "slurm":
        opened = slurm_nodes(request, session.project.folder, waiting, stop)
    elif session.options.on_host:
        raise CannotHonour("container nodes need Docker", "Choose another with --cluster.")
    else:
        opened = container_nodes(session.docker, attempt.workspace_spec(), request, stop)
    with opened as nodes:
        yield nodes


def _require_distro(
    attempt: Attempt, launch: Launch, nodes: Nodes, facts: Sequence[dict[str, str]]
) -> None:
    tools = attempt.place.tools
    for node, found in zip(nodes.nodes, facts, strict=True):
        real = found["distro"], found["distro_version"]
        if launch.cluster.type != "containers" and not is_distro(tools.distro, *real):
            cause = f"{node.name} is {' '.join(real)}, but the cell is {tools.distro_name}"
            if not launch.cluster.allow_other_distro:
                fix = "Limit the job with when, or set the cluster's allow-other-distro: true."
                raise MachineError(cause, fix, category="toolchain-mismatch")
            attempt.notes.append(cause)


def _send(
    attempt: Attempt,
    launch: Launch,
    nodes: Nodes,
    facts: Sequence[dict[str, str]],
    marker: str,
    stop: Stop,
) -> None:
    run, session = attempt.run, attempt.session
    slices = _gpu_slices(attempt, launch, nodes, facts)
    devices = (
        len(slices[0]) if slices else launch.declared_gpus or min(int(f["gpus"]) for f in facts)
    )
    if cause := launch.refusal(nodes.nodes, devices):
        raise CannotHonour(cause, "Lower ranks-per-node, or set share-gpus: true." * bool(devices))
    found = {"libfabric": facts[0]["libfabric"]} if facts[0]["libfabric"] else {}
    variables = launch.variables(nodes.folder, nodes.nodes[0], found)
    for each in variables:
        if each.value is not None:
            attempt.log.note(f"# {each.name}={each.value} ({each.reason})")
    private = {FOLDER_VARIABLE: nodes.folder, **session.secrets_of(run)}
    if attempt.measures_coverage:
        private["GCOV_PREFIX"] = f"{nodes.folder}/counts"
    environment = launch.environment(nodes.folder, variables) + exports(private)
    command = str(launch.place_at(nodes.folder).job(run.job.spec).run)

    def send(node: Node) -> None:
        own = slices and {"CUDA_VISIBLE_DEVICES": ",".join(slices[nodes.nodes.index(node)])}
        text = rank_script(exports(own or {}) + environment, marker, nodes.folder, command, devices)
        with new_archive() as archive:
            archive.add_folder("install")
            if run.build:
                archive.add_path("install", RunFiles(session.project.output, run.build.id).install)
            for folder in inherited_artifacts(attempt):
                archive.add_path("install", folder)
            archive.add_text(RANK_SCRIPT, text, 0o600)
            nodes.put(node, archive.finish(), stop)

    side_by_side(send, nodes.nodes)


def _gpu_slices(
    attempt: Attempt, launch: Launch, nodes: Nodes, facts: Sequence[dict[str, str]]
) -> list[list[str]]:
    """Container nodes all see one machine's GPUs, so each gets a share of its own."""
    if launch.cluster.type != "containers" or not attempt.run.job.spec.gpus:
        return []
    gpus = [str(number) for number in range(int(facts[0]["gpus"]))]
    share = len(gpus) // len(nodes.nodes)
    if not share and attempt.run.job.spec.share_gpus:
        return [gpus] * len(nodes.nodes)
    return [gpus[index * share : (index + 1) * share] for index in range(len(nodes.nodes))]


def _launch(attempt: Attempt, nodes: Nodes, command: Command, ranks: Ranks, stop: Stop) -> None:
    failure: PipelinesError | None = None
    try:
        with stop.limited(attempt.timeout) as limited:
            status = nodes.launch(command, ranks.output, limited)
        ranks.flush()
        failure = ranks.first_failure()
        if status and not failure:
            failure = RunFailure(f"{command.argv[0]} {describe_exit(status)}")
            attempt.step = "launch"
        failure = failure or ranks.shortfall(sum(n.ranks for n in nodes.nodes), len(nodes.nodes))
    except TimedOut as late:
        ranks.flush()
        failure = ranks.first_failure() or TimedOut(f"{late.cause}; {ranks.still_running()}")
    except MachineError as error:
        failure = error
    if failure is None:
        return
    if failure.category != "oom" and (starved := nodes.out_of_memory()):
        raise RunFailure(f"{listing(starved)} ran out of memory", "Raise memory.", category="oom")
    if lost := nodes.lost():
        raise MachineError(
            f"node {listing(lost)} was lost during the run", category="infrastructure"
        )
    raise failure


class _Lines:
    """Each line goes to the log, and to the user as it happens. A tag never satisfies `expect`."""

    def __init__(self, attempt: Attempt, expectations: Expectations) -> None:
        self._attempt = attempt
        self._expectations = expectations
        self._shown = 0

    def __call__(self, tag: str, text: bytes) -> None:
        log, progress = self._attempt.log, self._attempt.session.progress
        self._expectations(text + b"\n")
        log.output(tag.encode() + text + b"\n")
        self._shown += 1
        if self._shown <= _MOST_LINES_SHOWN:
            line = log.mask(tag + text.decode(errors="replace"))
            more = " (the rest is in the log)" * (self._shown == _MOST_LINES_SHOWN)
            progress.relay(str(self._attempt.run), line + more)
