"""What a project's own Dockerfile takes from its folder, and what it needs to be built."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_HEREDOC = re.compile(r"""(?<!\S)\d*<<-?(["']?)([A-Za-z_][\w.-]*)\1""")
_QUOTED = re.compile(r"""(?<![<-])("[^"]*"|'[^']*')""")
_CLASSIC_FLAGS = ("--from", "--chown", "--platform")


def copied_patterns(dockerfile: str) -> Iterator[str]:
    """Yield what is copied or mounted from the folder. A name with a variable may be any file."""
    for instruction, flags, rest in _instructions(dockerfile):
        sources = []
        if instruction in ("COPY", "ADD") and not any(f.startswith("--from") for f in flags):
            try:
                words = [str(word) for word in json.loads(rest)]
            except (ValueError, TypeError):
                words = rest.split()
            sources = [word for word in words[:-1] if "://" not in word and "<<" not in word]
        for flag in (flag for flag in flags if flag.startswith("--mount=")):
            mount = dict(part.partition("=")[::2] for part in flag.partition("=")[2].split(","))
            if mount.get("type", "bind") == "bind" and "from" not in mount:
                sources.append(mount.get("source") or mount.get("src") or ".")
        yield from ("." if "$" in s else s.strip("\"'").lstrip("/") or "." for s in sources)


def base_images(dockerfile: str, arguments: Mapping[str, str] | None = None) -> list[str]:
    """List the images that FROM, COPY and RUN name, other than the file's own stages."""
    from dockerfile_parse.parser import image_from

    parsed = _parsed(dockerfile, arguments)
    stages = {image_from(n["value"])[1] for n in parsed.structure if n["instruction"] == "FROM"}
    flags = " ".join(flag for _, flags, _ in _instructions(dockerfile) for flag in flags)
    names = [*parsed.parent_images, *re.findall(r"(?:--|[=,])from=(?!\d+\b)([^\s,$]+)", flags)]
    own = {"scratch", "", *(stage.lower() for stage in stages if stage)}
    return [name for name in dict.fromkeys(names) if name.lower() not in own]


def buildkit_syntax(dockerfile: str) -> str | None:
    """Name the first thing that Docker's classic builder would refuse, or pass over in silence."""
    for instruction, flags, rest in _instructions(dockerfile):
        if instruction in ("RUN", "COPY", "ADD"):
            if newer := [flag for flag in flags if not flag.startswith(_CLASSIC_FLAGS)]:
                return f"{instruction} {newer[0].partition('=')[0]}"
            if ends := _heredoc_ends(rest):
                return f"{instruction} <<{ends[0]}"
    return None


def _instructions(dockerfile: str) -> Iterator[tuple[str, list[str], str]]:
    for line in _parsed(dockerfile).structure:
        rest = line["value"].strip()
        flags = []
        while rest.startswith("--"):
            flag, _, rest = rest.replace("\t", " ").partition(" ")
            flags.append(flag)
            rest = rest.lstrip()
        yield line["instruction"], flags, rest


def _heredoc_ends(line: str) -> list[str]:
    return [end for _, end in _HEREDOC.findall(_QUOTED.sub("", line))]


def _without_heredoc_bodies(dockerfile: str) -> str:
    """Take out the lines that the parser, which knows no here-documents, would misread."""
    kept: list[str] = []
    ends: list[str] = []
    continued = False
    for line in dockerfile.splitlines():
        if ends and not continued:
            if line.strip() == ends[0]:
                ends.pop(0)
        elif not re.match(r"(?i)\s*(#|run\s*\[)", line):
            kept.append(line)
            ends += _heredoc_ends(line)
            continued = line.rstrip().endswith("\\")
        else:
            kept.append(line)
    return "\n".join(kept)


def _parsed(dockerfile: str, arguments: Mapping[str, str] | None = None) -> Any:
    from dockerfile_parse import DockerfileParser  # few projects have one, and start-up counts

    text = io.BytesIO(_without_heredoc_bodies(dockerfile).encode())
    return DockerfileParser(fileobj=text, env_replace=False, build_args=dict(arguments or {}))
