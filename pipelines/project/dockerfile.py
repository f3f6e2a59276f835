"""What a project's own Dockerfile takes from its folder, and what it needs to be built."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

# The start of a here-document: <<EOF, <<-EOF or 3<<"EOF". The second group is its delimiter.
_HEREDOC = re.compile(r"""(?<!\S)\d*<<-?(["']?)([A-Za-z_][\w.-]*)\1""")
# A quoted string, such as "a <<b", other than the delimiter in <<"EOF".
_QUOTED = re.compile(r"""(?<![<-])("[^"]*"|'[^']*')""")
# A line that starts no here-document whatever it holds: `# a comment` or `RUN ["cat", ...]`.
_COMMENT_OR_EXEC_FORM = r"(?i)\s*(#|run\s*\[)"
# The "debian:13" of --from=debian:13 or --mount=type=bind,from=debian:13, but no stage's number.
_IMAGE_IN_FLAG = r"(?:--|[=,])from=(?!\d+\b)([^\s,$]+)"

_CLASSIC_FLAGS = ("--from", "--chown", "--platform")
_WHOLE_FOLDER = "."


class _DockerfileInstruction(NamedTuple):
    """An instruction such as `COPY --chown=me a b`, in its three parts."""

    keyword: str
    flags: list[str]
    arguments: str


def copied_patterns(dockerfile: str) -> Iterator[str]:
    """Yield the names and globs that a Dockerfile's text copies or mounts from its folder."""
    for instruction in _instructions(dockerfile):
        for source in [*_copied_sources(instruction), *_mounted_sources(instruction)]:
            if "$" in source:  # A name with a variable may be any file.
                yield _WHOLE_FOLDER
            else:
                yield source.strip("\"'").lstrip("/") or _WHOLE_FOLDER


def base_images(dockerfile: str, arguments: Mapping[str, str] | None = None) -> list[str]:
    """List the images that FROM, COPY and RUN name, other than the file's own stages."""
    from dockerfile_parse.parser import image_from

    parsed = _parsed(dockerfile, arguments)
    not_images = {"scratch", ""}
    for entry in parsed.structure:
        if entry["instruction"] == "FROM":
            _, stage = image_from(entry["value"])
            if stage:
                not_images.add(stage.lower())

    names = list(parsed.parent_images)
    for instruction in _instructions(dockerfile):
        names += re.findall(_IMAGE_IN_FLAG, " ".join(instruction.flags))
    return [name for name in dict.fromkeys(names) if name.lower() not in not_images]


def buildkit_syntax(dockerfile: str) -> str | None:
    """Name the first thing that Docker's classic builder would refuse, or pass over in silence."""
    for instruction in _instructions(dockerfile):
        if instruction.keyword not in ("RUN", "COPY", "ADD"):
            continue
        for flag in instruction.flags:
            if not flag.startswith(_CLASSIC_FLAGS):
                flag_name, _, _ = flag.partition("=")
                return f"{instruction.keyword} {flag_name}"
        delimiters = _heredoc_delimiters(instruction.arguments)
        if delimiters:
            return f"{instruction.keyword} <<{delimiters[0]}"
    return None


def _copied_sources(instruction: _DockerfileInstruction) -> list[str]:
    """List what a COPY or an ADD takes from the folder, which no URL or here-document is."""
    if instruction.keyword not in ("COPY", "ADD"):
        return []
    if any(flag.startswith("--from") for flag in instruction.flags):
        return []
    try:
        words = [str(word) for word in json.loads(instruction.arguments)]
    except (ValueError, TypeError):  # The arguments are plain words, and no JSON list.
        words = instruction.arguments.split()
    sources = words[:-1]
    return [source for source in sources if "://" not in source and "<<" not in source]


def _mounted_sources(instruction: _DockerfileInstruction) -> Iterator[str]:
    """Yield what each flag such as --mount=type=bind,source=a,target=/a takes from the folder."""
    for flag in instruction.flags:
        if not flag.startswith("--mount="):
            continue
        options = {}
        for option in flag.removeprefix("--mount=").split(","):
            key, _, value = option.partition("=")
            options[key] = value
        if options.get("type", "bind") == "bind" and "from" not in options:
            yield options.get("source") or options.get("src") or _WHOLE_FOLDER


def _instructions(dockerfile: str) -> Iterator[_DockerfileInstruction]:
    for entry in _parsed(dockerfile).structure:
        rest = entry["value"].strip()
        flags = []
        while rest.startswith("--"):
            flag, _, rest = rest.replace("\t", " ").partition(" ")
            flags.append(flag)
            rest = rest.lstrip()
        yield _DockerfileInstruction(entry["instruction"], flags, rest)


def _heredoc_delimiters(line: str) -> list[str]:
    """List the words that will end the here-documents which a line starts."""
    unquoted = _QUOTED.sub("", line)
    return [delimiter for _, delimiter in _HEREDOC.findall(unquoted)]


def _without_heredoc_bodies(dockerfile: str) -> str:
    """Take out the lines that the parser, which knows no here-documents, would misread."""
    kept: list[str] = []
    awaited_delimiters: list[str] = []
    instruction_continues = False
    for line in dockerfile.splitlines():
        is_in_body = bool(awaited_delimiters) and not instruction_continues
        if is_in_body:
            if line.strip() == awaited_delimiters[0]:
                awaited_delimiters.pop(0)
            continue
        kept.append(line)
        if not re.match(_COMMENT_OR_EXEC_FORM, line):
            awaited_delimiters += _heredoc_delimiters(line)
            instruction_continues = line.rstrip().endswith("\\")
    return "\n".join(kept)


def _parsed(dockerfile: str, arguments: Mapping[str, str] | None = None) -> Any:
    """Return the DockerfileParser of a Dockerfile's text, given its build arguments."""
    from dockerfile_parse import DockerfileParser  # few projects have one, and start-up counts

    text = io.BytesIO(_without_heredoc_bodies(dockerfile).encode())
    return DockerfileParser(fileobj=text, env_replace=False, build_args=dict(arguments or {}))
