"""The tests that a project's build files declare only under some condition."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pipelines.support.text import decode_text


class _TestGrammar(NamedTuple):
    """The regular expressions for the two statements that we read in a kind of build file."""

    branch: str
    """Matches `if`, `else` and the like. Its groups are the keyword and the condition."""
    test: str
    """Matches the declaration of tests. Its group is their names."""


_GRAMMARS = {
    "Makefile.am": _TestGrammar(
        branch=r"(if|else|endif)\b(.*)",  # if HAVE_CUDA
        test=r"TESTS\s*\+?=(.*)",  # TESTS += ring tree.test
    ),
    "CMakeLists.txt": _TestGrammar(
        branch=r"(?i)(if|elseif|else|endif)\s*\((.*)\)",  # if(HAVE_CUDA)
        test=r"(?i)add_test\s*\(\s*(?:NAME\s+)?\"?([^\s\")]+)",  # add_test(NAME ring
    ),
    "meson.build": _TestGrammar(
        branch=r"(if|elif|else|endif)\b(.*)",  # if cuda.found()
        test=r"test\s*\(\s*'([^']+)'\s*,",  # test('ring',
    ),
}

# A line, and the lines that continue it after a final "\" or "(": "add_test(\n  NAME ring\n".
_STATEMENT = r"(?:\\\r?\n|\(\s*\n|[^\n])*\n"
# "# a comment", or the end of a line, with any "\" before it.
_COMMENT_OR_LINE_END = r"#.*|\\\r?\n|\n"


def conditional_tests(source: Path, names: Iterable[str]) -> dict[str, str]:
    """Map each conditional test to a reason, such as "it needs HAVE_CUDA (Makefile.am:7)".

    `names` are the files under `source`. A test whose name has a variable in it is left out.
    """
    reasons: dict[str, str] = {}
    for name in names:
        if posixpath.basename(name) in _GRAMMARS and (source / name).is_file():
            text = decode_text((source / name).read_bytes())
            reasons.update(_conditional_tests_in(name, text))
    return reasons


def _conditional_tests_in(build_file: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the reason of each conditional test of one build file."""
    grammar = _GRAMMARS[posixpath.basename(build_file)]
    conditions: list[str] = []
    for line_number, statement in _statements(text):
        branch = re.match(grammar.branch, statement)
        if branch:
            _follow_branch(conditions, keyword=branch[1].lower(), condition=branch[2].strip())
            continue
        declaration = re.match(grammar.test, statement)
        if conditions and declaration:
            reason = f"it needs {' and '.join(conditions)} ({build_file}:{line_number})"
            for test in _test_names(build_file, declaration[1]):
                has_variable = "$" in test or "@" in test
                if not has_variable:
                    yield test, reason


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each statement, on one line and without comments."""
    line_number = 1
    for lines in re.findall(_STATEMENT, f"{text}\n"):
        yield line_number, re.sub(_COMMENT_OR_LINE_END, " ", lines).strip()
        line_number += lines.count("\n")


def _follow_branch(conditions: list[str], keyword: str, condition: str) -> None:
    """Update the stack of open conditions for an `if`, an `elif`, an `else` or an `endif`."""
    closed = ""
    if keyword != "if" and conditions:
        closed = conditions.pop()
    if keyword == "else":
        conditions.append(f"not {closed}")
    elif keyword != "endif":
        conditions.append(condition)


def _test_names(build_file: str, declared: str) -> list[str]:
    """List the tests of a declaration. Automake declares several, and names them by their paths."""
    folder, file_name = posixpath.split(build_file)
    if file_name != "Makefile.am":
        return [declared]
    return [posixpath.join(folder, word.removesuffix(".test")) for word in declared.split()]
