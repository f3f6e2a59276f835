"""Reads the output of an image's build: which step it has reached, and why it failed."""

import json
import re
import textwrap
from pathlib import Path

from pipelines.engines.base import EngineRefused
from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.images.stages import BaseImage, Stage
from pipelines.project.dockerfile import buildkit_syntax
from pipelines.support.files import tail_of
from pipelines.support.processes import STRICT_BASH
from pipelines.support.progress import Activity
from pipelines.support.text import printable

# The classic builder's "Step 2/3 : RUN …", and BuildKit's "#5 [2/3] RUN …".
_BUILD_STEP = re.compile(
    rb"^(?:Step |#\d+ \[(?:\S+ +)?)(\d+)/(\d+)(?: :|\]) (RUN|COPY|ADD) (.*)", re.MULTILINE
)
# What our templates put between RUN and a script: ["bash", "-euo", "pipefail", "-c", "
_BASH_IN_JSON = json.dumps(STRICT_BASH).removesuffix("]") + ', "'
_LONGEST_STEP = 60

# The quoted part of "The command '…' returned", 'process "…" did not complete' or "running […]".
_QUOTED_COMMAND = re.compile(
    r"""(?<=command )'.*'|(?<=process )".*"|(?<=running )\[.*\]""", re.DOTALL
)
# "returned a non-zero code: 2", "exit status 2" or "exit code: 2".
_EXIT_STATUS = re.compile(r"(?:non-zero code:|exit status|exit code:) (\d+)")
# apt's "Unable to locate package libfoo-dev", or dnf's "No match for argument: foo-devel".
_NO_SUCH_PACKAGE = re.compile(
    r"Unable to locate package \S+|Package '\S+' has no installation candidate"
    r"|No match for argument: \S+|Version '\S+' for '\S+' was not found"
)
# Trouble with the network, the disk or the engine: "Could not resolve 'deb.debian.org'".
_MACHINE_FAULT = re.compile(
    r"Temporary failure resolving|Could not resolve|Could not connect|Failed to fetch"
    r"|Failed to download metadata|No space left on device|Network is unreachable"
    r"|error running container"
)
_SEARCHED_BYTES = 1 << 18


def follow_steps(activity: Activity, lines: bytes) -> None:
    """Show which step of its Dockerfile an image's build has reached, and its latest output."""
    activity.last_line = printable(lines.rstrip().rpartition(b"\n")[2])
    for match in _BUILD_STEP.finditer(lines):
        number, total, instruction, arguments = map(printable, match.groups())
        script = arguments.removeprefix(_BASH_IN_JSON).removesuffix('"]')
        last_command = script.split("\\n")[-1]
        summary = textwrap.shorten(
            f"{instruction} {last_command}", _LONGEST_STEP, placeholder=" ..."
        )
        activity.announce(f"step {number}/{total}, {summary}")


def without_command(refusal: EngineRefused) -> str:
    """Return the engine's message for the log, without the failed command that it quotes.

    The log has the command already, and its words must not be taken for an error.
    """
    return _QUOTED_COMMAND.sub("(see above)", refusal.said)


def explain_failure(image: Stage | BaseImage, refusal: EngineRefused, log: Path) -> PipelinesError:
    """Make the error for a failed build, which blames either the machine or the project."""
    tail = tail_of(log, _SEARCHED_BYTES)
    dependency = image.dependency if isinstance(image, Stage) else None
    if dependency:
        cause = f"the dependency {dependency.name} could not be built at {dependency.commit[:12]}"
    else:
        cause = f'the image "{image.title}" could not be built'

    if "max depth exceeded" in refusal.said:
        cause = f'the image "{image.title}" has more layers than the engine allows, about 125'
        return RunFailure(cause, "Each dependency takes two or three. Build some of them in setup.")
    fault = _MACHINE_FAULT.search(tail)
    if fault:
        return MachineError(f"{cause}: {fault[0]}")
    missing = _NO_SUCH_PACKAGE.search(tail)
    if missing:
        return RunFailure(f"{cause}: {missing[0]}", "Use the distro's own name for the package.")
    if dependency:
        return RunFailure(cause)
    if isinstance(image, Stage) and image.is_projects_own:
        return _explain_own_stage(image, refusal, cause)

    errors = [line for line in map(printable, tail.splitlines()) if line.startswith("error: ")]
    detail = errors[-1] if errors else refusal.said[-300:]
    return MachineError(f"{cause}: {detail}")


def _explain_own_stage(stage: Stage, refusal: EngineRefused, cause: str) -> PipelinesError:
    """Make the error for a stage whose commands the project wrote."""
    has_here_document = "<<" in str(buildkit_syntax(stage.instructions))
    if has_here_document and "parse error" in refusal.said:
        fix = "Here-documents need Docker 23, or a first line `# syntax=docker/dockerfile:1`."
        return MachineError(f"{cause}: {refusal.said}", fix)
    status = _EXIT_STATUS.search(refusal.said)
    if status:
        return RunFailure(f"{cause}: a command exited with {status[1]}")
    return RunFailure(f"{cause}: {refusal.said}")
