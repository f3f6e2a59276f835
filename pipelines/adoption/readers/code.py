"""Finds needs in the source code: the headers that it includes, and generators such as flex."""

import posixpath
import re
from collections.abc import Collection, Iterator

from pipelines.adoption.readers.base import SELDOM_BUILT_FOLDER, Need, ProjectFiles
from pipelines.matrix.provisions import each_of, program

_SOURCE_OR_HEADER = r"\.(c|cc|cpp|cxx|cu|h|hh|hpp|cuh)$"
# "#ifdef", "#endif" or "#include <zlib.h>". The groups are the directive, < or ", and the header.
_DIRECTIVE = re.compile(
    r'^[ \t]*#[ \t]*(if\w*|endif|include)\b[ \t]*(?:([<"])([^>"\n]+))?', re.MULTILINE
)
# "#ifndef A_H", followed by "#define A_H".
_INCLUDE_GUARD = re.compile(r"^#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b", re.MULTILINE)
# How many characters at the start of a header are searched for its include guard.
_GUARD_SEARCH_LENGTH = 5000
_GENERATOR_OF_SUFFIX = {
    ".l": "flex",
    ".ll": "flex",
    ".y": "bison",
    ".yy": "bison",
    ".gperf": "gperf",
}


def included_headers(files: ProjectFiles) -> list[Need]:
    """List the headers from outside the project that the code includes, each once.

    A header counts as required if some file includes it with <>, outside any #if.
    """
    needs: dict[str, Need] = {}
    for file in files.matching(_SOURCE_OR_HEADER):
        if SELDOM_BUILT_FOLDER.search(file):
            continue
        for header, required in _includes(file, files.text(file)):
            choices = each_of("header", [header])
            is_already_required = header in needs and needs[header].required
            if choices and not is_already_required:
                needs[header] = Need(choices, file, required)
    return [need for header, need in needs.items() if not files.has_header(header)]


def files_that_include(files: ProjectFiles, headers: Collection[str]) -> list[str]:
    """List the project's files that include any of these headers."""
    including = []
    for file in files.matching(_SOURCE_OR_HEADER):
        if any(header in headers for header, _ in _includes(file, files.text(file))):
            including.append(file)
    return including


def _includes(file: str, text: str) -> Iterator[tuple[str, bool]]:
    """Yield each header that a file includes, and whether that is with <> and outside any #if."""
    if_depth = 0
    if ".h" in file and _INCLUDE_GUARD.search(text[:_GUARD_SEARCH_LENGTH]):
        if_depth = -1  # The guard's #ifndef is no real condition.
    for directive, bracket, header in _DIRECTIVE.findall(text):
        if directive == "include":
            yield header, if_depth <= 0 and bracket == "<"
        elif directive == "endif":
            if_depth -= 1
        else:
            if_depth += 1


def code_generators(files: ProjectFiles) -> Iterator[Need]:
    """Yield a need for flex, bison or gperf for each file that is an input of one."""
    for file in files.paths:
        _, suffix = posixpath.splitext(file)
        if suffix in _GENERATOR_OF_SUFFIX and not SELDOM_BUILT_FOLDER.search(file):
            yield Need(program(_GENERATOR_OF_SUFFIX[suffix]), file)
