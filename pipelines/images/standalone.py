"""An image's whole chain as one Dockerfile, which `docker build` can build without pipelines."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from pipelines.images.builder import ImageBuilder
from pipelines.images.cuda import add_toolkit
from pipelines.images.stages import BaseImage, Stage
from pipelines.support.archives import new_archive, unpack
from pipelines.support.files import write_whole
from pipelines.support.processes import STRICT_BASH

# The start of "COPY cuda/ /usr/local/cuda-13.0/", up to the path in the context.
_COPY = re.compile(r"^COPY (?!--from)(--\S+ )*", re.MULTILINE)


def standalone_dockerfile(
    image: Stage, builder: Callable[[], ImageBuilder], context: Path | None = None
) -> str:
    """Write the Dockerfile of an image. With a `context`, put it there with the files it copies.

    `builder` is called only if a package must be looked up, or CUDA fetched.
    """
    sections = []
    first = image.chain[0]
    if isinstance(first.parent, BaseImage):
        sections.append(f"FROM {first.parent.image}\n")
    for number, stage in enumerate(image.chain):
        # A project's own Dockerfile has the top of the context, and each other stage a folder.
        folder = f"stage-{number}/" if stage.parent else ""
        instructions = _instructions(stage, builder, context / folder if context else None)
        instructions = _COPY.sub(rf"\g<0>{folder}", instructions)
        heading = f"# {stage.title}\n" if stage.parent else ""  # `# syntax=` must come first
        if stage.cuda_parts:
            heading += f"# cuda/ is made from {' '.join(stage.cuda_parts)}\n"
        sections.append(heading + instructions + _secret_instructions(stage))
    dockerfile = "\n".join(sections) + _how_to_build(image)
    if context:
        write_whole(context / "Dockerfile", dockerfile)
    return dockerfile


def _instructions(stage: Stage, builder: Callable[[], ImageBuilder], folder: Path | None) -> str:
    """Return a stage's real instructions, and put its files in `folder` if one is given."""
    instructions = builder().resolve_provisions(stage) if stage.index else stage.instructions
    with new_archive() as files:
        for path, file in stage.files.items():
            files.add_text(path, file.content, file.mode)
        if stage.add_sources:
            instructions = stage.add_sources(files)
        if folder and stage.cuda_parts:
            add_toolkit(files, "cuda", builder().fetch_cuda_parts(stage))
        if folder:
            unpack(files.finish(), folder)
    return instructions


def _secret_instructions(stage: Stage) -> str:
    mounts = " ".join(f"--mount=type=secret,id={name},env={name}" for name in stage.secrets)
    commands = [json.dumps([*STRICT_BASH, command]) for command in stage.secret_commands]
    return "".join(f"RUN {mounts} {command}\n" for command in commands)


def _how_to_build(image: Stage) -> str:
    """Write the comment that says what `docker build` needs besides the Dockerfile, if anything."""
    flags = []
    for stage in image.chain:
        flags += [f"--build-arg={name}={value}" for name, value in stage.arguments.items()]
        flags += [f"--secret=id={name}" for name in stage.secrets]
    lines = []
    if any(stage.files or stage.cuda_parts or stage.add_sources for stage in image.chain):
        lines.append("`images --folder FOLDER` writes the files that this copies.")
    if flags:
        lines += f"Give `docker build` {shlex.join(dict.fromkeys(flags))}".splitlines()
    return "".join(f"\n# {line}" for line in lines) + ("\n" if lines else "")
