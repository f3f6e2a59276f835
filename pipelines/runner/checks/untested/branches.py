"""Which branches of each file's `#if` lines a run's compiles did not take."""

import bisect
import dataclasses
import functools
import re
from collections.abc import Mapping

from pipelines.project.snapshot import Snapshot
from pipelines.results.untested import Branch, UntakenBranches
from pipelines.runner.checks.places import SourceLocator
from pipelines.support.text import decode_text

_COMMENT_OR_TEXT = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_LINE = re.compile(r"(?:\\\n|[^\n])*\n")
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)(.*)", re.DOTALL)
_SHOWN = ("define", "undef", "include", "include_next")  # others leave nothing to see


@dataclasses.dataclass
class _Span:
    """A branch, from its directive to the next one of its level."""

    branch: Branch
    earlier: list[str]
    """The conditions of this branch and those before it."""
    end: int = 0
    has_code: bool = False


def untaken_branches(
    lines: Mapping[str, set[int]], places: SourceLocator, snapshot: Snapshot
) -> UntakenBranches:
    """`lines` has those that gave output, for each path of the tree that a compile read."""
    shown: dict[str, set[int]] = {}
    for path, numbers in lines.items():
        if name := places.source(path):
            shown.setdefault(name, set()).update(numbers)
    return {
        places.in_repository(name): untaken_in(snapshot.read(name), sorted(numbers))
        for name, numbers in sorted(shown.items())
    }


def untaken_in(source: bytes, shown: list[int]) -> list[Branch]:
    """List the branches that have code, none of which is on the lines that gave output."""
    return [
        span.branch
        for span in _spans(source)
        if span.has_code
        and bisect.bisect_right(shown, span.branch.line) == bisect.bisect_left(shown, span.end)
    ]


@functools.lru_cache(maxsize=256)
def _spans(source: bytes) -> list[_Span]:
    text = decode_text(source).replace("\r\n", "\n") + "\n"
    text = _COMMENT_OR_TEXT.sub(
        lambda m: "\\\n" * m[0].count("\n") if m[0][0] == "/" else m[0], text
    )
    spans: list[_Span] = []
    around: list[_Span] = []
    number = 1
    for line in _LINE.findall(text):
        directive = _DIRECTIVE.match(joined := line.replace("\\\n", " "))
        word, rest = (directive[1], " ".join(directive[2].split())) if directive else ("", "")
        earlier: list[str] = []
        if around and (word.startswith("el") or word == "endif"):
            around[-1].end = number
            earlier = around.pop().earlier
        if word.startswith(("if", "el")):
            own = [] if word == "else" else [_condition(word, rest)]
            condition = " && ".join([*map(_negated, earlier), *map(_whole, own)])
            inside = around[-1].branch.line if around else 0
            branch = Branch(line=number, condition=condition, inside=inside)
            around.append(_Span(branch, earlier + own))
            spans.append(around[-1])
        elif word in _SHOWN or (joined.strip() and not directive):
            for span in around:
                span.has_code = True
        number += line.count("\n")
    return [span for span in spans if span.end]


def _condition(word: str, rest: str) -> str:
    if word.endswith("ndef"):
        return f"!defined({rest})"
    return f"defined({rest})" if word.endswith("def") else rest


def _whole(condition: str) -> str:
    return f"({condition})" if "||" in condition else condition


def _negated(condition: str) -> str:
    if re.fullmatch(r"!?(\w+|defined ?\(\w+\))", condition):
        return condition[1:] if condition[0] == "!" else f"!{condition}"
    return f"!({condition})"
