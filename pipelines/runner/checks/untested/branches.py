"""Finds the branches of each file's `#if` lines that a run's compiles did not take."""

import bisect
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipelines.project.snapshot import Snapshot
from pipelines.results.untested import Branch, UntakenBranches
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import decode_text

# A comment, a string or a character. The last two are matched so that "//" in them is no comment.
_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
# A line, with all that a backslash at its end joins to it
_LOGICAL_LINE = re.compile(r"(?:\\\n|[^\n])*\n")
# "#  ifdef HAVE_CUDA"
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)(.*)", re.DOTALL)
# "DEBUG" or "!defined(DEBUG)", which `!` negates without parentheses
_SIMPLE_CONDITION = re.compile(r"!?(\w+|defined ?\(\w+\))")

_DIRECTIVES_WITH_OUTPUT = ("define", "undef", "include", "include_next")
"""The other directives leave nothing to see in the preprocessor's output."""


class _LogicalLine(NamedTuple):
    """A line as the preprocessor sees it: without comments, and with its continuations."""

    number: int
    directive: str
    """Such as "ifdef". Empty for a line that is no directive."""
    argument: str
    gives_output: bool
    """Whether the line shows in the preprocessor's output, if its branch is taken."""


@dataclasses.dataclass
class _BranchSpan:
    """A branch, from its directive to the next one of its level."""

    branch: Branch
    conditions: list[str]
    """The conditions of this branch, and of the earlier branches of the same `#if`."""
    end: int = 0
    """The line of the directive that ends the branch, or 0 until that is found."""
    has_code: bool = False


def untaken_branches(
    lines: Mapping[str, set[int]], places: SourceLocator, snapshot: Snapshot
) -> UntakenBranches:
    """Find the untaken branches of each source file that a run compiled or included.

    `lines` has the numbers of the lines that gave output, for each path that a compile read.
    """
    lines_by_source: dict[str, set[int]] = {}
    for path, numbers in lines.items():
        source = places.source(path)
        if source:
            lines_by_source.setdefault(source, set()).update(numbers)
    return {
        places.in_repository(source): untaken_in(snapshot.read(source), sorted(numbers))
        for source, numbers in sorted(lines_by_source.items())
    }


def untaken_in(source: bytes, compiled_lines: list[int]) -> list[Branch]:
    """List the branches that have code, none of which is on the sorted `compiled_lines`."""
    untaken = []
    for span in _branch_spans(source):
        first_inside = bisect.bisect_right(compiled_lines, span.branch.line)
        first_after = bisect.bisect_left(compiled_lines, span.end)
        if span.has_code and first_inside == first_after:
            untaken.append(span.branch)
    return untaken


@functools.lru_cache(maxsize=256)
def _branch_spans(source: bytes) -> list[_BranchSpan]:
    """List the branches of a source file. A branch that never ends is left out."""
    spans: list[_BranchSpan] = []
    open_spans: list[_BranchSpan] = []  # the innermost is last
    for line in _logical_lines(source):
        is_alternative = line.directive.startswith("el")  # else, elif, elifdef or elifndef
        earlier_conditions: list[str] = []
        if open_spans and (is_alternative or line.directive == "endif"):
            ended = open_spans.pop()
            ended.end = line.number
            earlier_conditions = ended.conditions
        if is_alternative or line.directive.startswith("if"):
            enclosing_line = open_spans[-1].branch.line if open_spans else 0
            started = _start_branch(line, earlier_conditions, enclosing_line)
            open_spans.append(started)
            spans.append(started)
        elif line.gives_output:
            for span in open_spans:
                span.has_code = True
    return [span for span in spans if span.end]


def _logical_lines(source: bytes) -> Iterator[_LogicalLine]:
    text = decode_text(source).replace("\r\n", "\n") + "\n"
    text = _COMMENT_OR_LITERAL.sub(_drop_if_comment, text)
    number = 1
    for line in _LOGICAL_LINE.findall(text):
        joined = line.replace("\\\n", " ")
        match = _DIRECTIVE.match(joined)
        if match:
            directive = match[1]
            argument = " ".join(match[2].split())
            yield _LogicalLine(number, directive, argument, directive in _DIRECTIVES_WITH_OUTPUT)
        else:
            yield _LogicalLine(number, "", "", gives_output=bool(joined.strip()))
        number += line.count("\n")


def _drop_if_comment(match: re.Match[str]) -> str:
    """Replace a comment by a continuation for each of its line breaks, to keep lines' numbers."""
    text = match[0]
    if text.startswith("/"):
        return "\\\n" * text.count("\n")
    return text


def _start_branch(
    line: _LogicalLine, earlier_conditions: Sequence[str], enclosing_line: int
) -> _BranchSpan:
    """Make the branch that a directive starts. It is taken only if no earlier branch is."""
    conditions = list(earlier_conditions)
    requirements = [_negated(condition) for condition in earlier_conditions]
    if line.directive != "else":
        own = _condition(line)
        conditions.append(own)
        if "||" in own:
            own = f"({own})"
        requirements.append(own)
    branch = Branch(line=line.number, condition=" && ".join(requirements), inside=enclosing_line)
    return _BranchSpan(branch, conditions)


def _condition(line: _LogicalLine) -> str:
    """Write a directive's condition as `#if` would: defined(X) for `#ifdef X`."""
    if line.directive.endswith("ndef"):
        return f"!defined({line.argument})"
    if line.directive.endswith("def"):
        return f"defined({line.argument})"
    return line.argument


def _negated(condition: str) -> str:
    if not _SIMPLE_CONDITION.fullmatch(condition):
        return f"!({condition})"
    if condition.startswith("!"):
        return condition.removeprefix("!")
    return f"!{condition}"
