"""Asks a plain Makefile whether its default goal uses CUDA."""

import posixpath
import re

from pipelines.adoption.readers.code import files_that_include
from pipelines.adoption.survey import Survey
from pipelines.engines.base import WorkspaceSpec
from pipelines.matrix.cells import Cell
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.runner.runner import Runner
from pipelines.support.archives import new_archive
from pipelines.support.shell import assignments, read_script

_MOST_SECONDS = 60
_USES_CUDA = re.compile(r"(?i)cuda|nvcc|\.cu\b")


def default_goal_uses_cuda(survey: Survey, cell: Cell, runner: Runner) -> bool:
    """Say whether any command that make would run is about CUDA. In any doubt, one is."""
    image = runner.images.builder.request(runner.preparer.resolver.with_packages(cell, []))
    script = assignments({"subfolder": survey.subfolder}) + read_script(__file__, "dry-make.sh")
    printed = bytearray()
    wanted = WorkspaceSpec(tree="", image=image.result(), network="none")
    with (
        new_archive() as files,
        runner.engine.workspace(wanted, runner.stop) as workspace,
        runner.stop.limited(_MOST_SECONDS) as stop,
    ):
        snapshot = runner.preparer.snapshot
        snapshot.add_to(files, "src", snapshot.names)
        status = workspace.run(["bash", "-c", script], printed.extend, stop, files=files.finish())

    commands = printed.decode(errors="replace")
    headers = [need for need in survey.headers if cuda_package_of(need.choices[0]) is not None]
    users = files_that_include(survey.files, {need.choices[0].name for need in headers})
    # A header never shows in a command, so one that includes CUDA's may be in any compile.
    may_be_compiled = any(".h" in name or posixpath.basename(name) in commands for name in users)
    return bool(status or may_be_compiled or _USES_CUDA.search(commands))
