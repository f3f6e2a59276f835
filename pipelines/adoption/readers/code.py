"""What the sources themselves need: the headers that they include, and their generators."""

import posixpath
import re
from collections.abc import Iterator

from pipelines.adoption.readers.base import ASIDE, Need, Sources
from pipelines.matrix.provisions import each_of, program

_CODE = r"\.(c|cc|cpp|cxx|cu|h|hh|hpp|cuh)$"
_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(if\w*|endif|include)\b[ \t]*(?:([<"])([^>"\n]+))?', re.M)
_INCLUDE_GUARD = re.compile(r"^#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b", re.MULTILINE)
_GENERATORS = {".l": "flex", ".ll": "flex", ".y": "bison", ".yy": "bison", ".gperf": "gperf"}


def included_headers(sources: Sources) -> list[Need]:
    """List headers from outside the project. One in <> and outside any #if counts as required."""
    found: dict[str, Need] = {}
    for file in sources.matching(_CODE):
        text = "" if ASIDE.search(file) else sources.text(file)
        depth = -1 if ".h" in file and _INCLUDE_GUARD.search(text[:5000]) else 0
        for word, bracket, name in _DIRECTIVE.findall(text):
            depth += {"include": 0, "endif": -1}.get(word, 1)
            choices = each_of("header", [name] if word == "include" else [])
            if choices and not (name in found and found[name].required):
                found[name] = Need(choices, file, required=depth <= 0 and bracket == "<")
    return [need for name, need in found.items() if not sources.has_header(name)]


def generators(sources: Sources) -> Iterator[Need]:
    for file in (name for name in sources.names if not ASIDE.search(name)):
        if name := _GENERATORS.get(posixpath.splitext(file)[1]):
            yield Need(program(name), file)
