"""Plays a project's workflows with `act`, on a copy of the sources and with no network."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ruamel.yaml.error import YAMLError

from pipelines.adoption.workflows.plays import Play, read_play
from pipelines.adoption.workflows.reading import Workflow, dump, load
from pipelines.adoption.workflows.rewriting import (
    LABEL,
    noting_action,
    playable_action,
    playable_workflow,
)
from pipelines.engines.base import WorkspaceSpec
from pipelines.errors import MachineError
from pipelines.github.called import WORKFLOWS_FOLDER
from pipelines.images.cuda import CONDA, fetch_part
from pipelines.matrix.cells import Cell
from pipelines.project.project import Project
from pipelines.project.snapshot import Snapshot
from pipelines.runner.runner import Runner
from pipelines.support.archives import Archive, new_archive, read_files
from pipelines.support.debug import ignoring, logger
from pipelines.support.processes import STRICT_BASH
from pipelines.support.progress import Progress
from pipelines.support.shell import assignments, read_script
from pipelines.support.text import decode_text

_ACT = f"{CONDA}act~=0.2"
_SCRIPTS = ("play-step.sh", "prelude.sh", "record.sh", "intercept.c")
_MOST_SECONDS = 600
# The end of "https://github.com/aws/aws-ofi-nccl.git" or of "git@github.com:aws/aws-ofi-nccl".
_OWNER_AND_NAME = re.compile(r"[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


class Recording(NamedTuple):
    """All that playing some workflows has shown."""

    plays: list[Play]
    errors: dict[str, str]
    """What act said against a workflow, by the workflow's name."""


def play(
    workflows: Sequence[Workflow], project: Project, cell: Cell, runner: Runner, progress: Progress
) -> Recording:
    """Play each workflow that tests a change, on the distro of `cell`."""
    builder = runner.images.builder
    image = builder.request(runner.preparer.resolver.with_packages(cell, ["gcc", "git", "jq"]))
    cache = runner.preparer.options.cache
    inputs = {
        "label": LABEL,
        "repository": _repository_name(project),
        "workflows": [f"{each.event}:{each.name}" for each in workflows if each.event],
    }
    argv = [*STRICT_BASH, assignments(inputs) + read_script(__file__, "play.sh")]
    said = bytearray()
    packed = bytearray()
    with progress.activity("play the workflows") as activity, new_archive() as files:
        act = fetch_part(_ACT, builder.arch, cache, activity, runner.stop, refresh=False)
        files.add_path("bin/act", act / "bin/act")
        for name in _SCRIPTS:
            files.add_text(f"bin/{name}", read_script(__file__, name), 0o755)
        _add_sources(files, runner.preparer.snapshot, workflows)
        wanted = WorkspaceSpec(tree="", image=image.result(), network="none")
        with (
            runner.engine.workspace(wanted, runner.stop) as workspace,
            runner.stop.limited(_MOST_SECONDS) as stop,
        ):
            status = workspace.run(
                argv, said.extend, stop, data=packed.extend, files=files.finish()
            )
    if status:
        raise MachineError("the workflows could not be played", said.decode(errors="replace"))
    return _read_recording(read_files(bytes(packed)))


def _repository_name(project: Project) -> str:
    """Return the OWNER/NAME that the workflows see as github.repository."""
    origin = project.repository.ask("remote", "get-url", "origin") if project.repository else None
    found = _OWNER_AND_NAME.search(origin or "")
    return found[1] if found else "owner/project"


def _add_sources(files: Archive, snapshot: Snapshot, workflows: Sequence[Workflow]) -> None:
    """Add the sources as src/, with their workflows and actions rewritten."""
    rewritten = {}
    for workflow in workflows:
        if workflow.jobs:
            rewritten[f"{WORKFLOWS_FOLDER}/{workflow.name}"] = dump(playable_workflow(workflow))
    for name in snapshot.names:
        folder, _, file_name = name.rpartition("/")
        if file_name in ("action.yml", "action.yaml"):
            with ignoring(YAMLError, LookupError, TypeError, doing=f"reading {name}"):
                action = load(decode_text(snapshot.read(name)))
                if action["runs"]["using"] == "composite":
                    rewritten[name] = dump(playable_action(action))
                else:
                    rewritten[name] = dump({**action, "runs": noting_action(f"./{folder}")})
    # .actrc would give act options of the project's choice.
    others = [name for name in snapshot.names if name not in rewritten and name != ".actrc"]
    snapshot.add_to(files, "src", others)
    for name, text in rewritten.items():
        files.add_text(f"src/{name}", text)


def _read_recording(files: dict[str, bytes]) -> Recording:
    recording = Recording([], {})
    for name, content in files.items():
        if name.endswith(".calls"):
            recording.plays.append(read_play(content))
        elif content:
            logger.debug("act said of %s: %s", name, content)
            first_line = content.decode(errors="replace").splitlines()[0]
            recording.errors[name.removesuffix(".errors")] = first_line.removeprefix("Error: ")
    return recording
