"""Triage rules: ours from rules.yaml, and a project's own from its matrix.yaml."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pipelines.config.decode import decode
from pipelines.config.document import parse
from pipelines.config.model import TriageConfig
from pipelines.config.problems import Problems

RANKS = ("cause", "failure", "symptom")
DIGITS = b"0123456789"

_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{[\d,]*\}|.", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Rule:
    """One pattern of a triage rule."""

    pattern: re.Pattern[str]
    clue: bytes
    """Lower-case text without digits that every matching line holds, which is quick to look for."""
    category: str
    rank: int
    hint: str | None
    is_shipped: bool


@dataclass(frozen=True, slots=True)
class Rules:
    """Every pattern that explains a failure, and those of lines that never do."""

    rules: list[Rule]
    noise: list[re.Pattern[str]]


def load_rules(own: TriageConfig | None = None) -> Rules:
    """Load the project's rules and ours.

    Where two rules of one rank match a line, the earlier wins; a project's come first.
    """
    sets = [own, _shipped()] if own else [_shipped()]
    rules = [
        Rule(
            re.compile(pattern),
            clue_in(pattern),
            str(rule.category),
            RANKS.index(rule.rank),
            rule.hint and str(rule.hint),
            each is not own,
        )
        for each in sets
        for rule in each.rules
        for pattern in rule.match
    ]
    return Rules(rules, [re.compile(pattern) for each in sets for pattern in each.noise])


def clue_in(pattern: str) -> bytes:
    """Find the longest run of plain text that a pattern demands. It may be empty."""
    if re.match(r"\(\?[a-z]*x", pattern) or re.search(r"\\[xuUN0-9]", pattern):
        return b""
    runs = [""]
    depth = 0
    for piece in _PIECE.findall(pattern):
        depth += {"(": 1, ")": -1}.get(piece, 0)
        if piece == "|" and not depth:
            return b""
        is_escape = len(piece) == 2 and piece[0] == "\\" and not piece[1].isalnum()
        is_plain = len(piece) == 1 and piece not in ".^$*+?()|{" and piece.isascii()
        if not depth and (is_escape or is_plain):
            runs[-1] += piece[-1]
            continue
        if piece[0] in "*?{":  # the character before it may be absent
            runs[-1] = runs[-1][:-1]
        runs.append("")
    return max(_folded(runs), key=len)


def _folded(texts: Iterable[str]) -> Iterable[bytes]:
    return (text.encode().lower().translate(None, DIGITS) for text in texts)


@functools.cache
def _shipped() -> TriageConfig:
    problems = Problems()
    path = Path(__file__).with_name("rules.yaml")
    triage = decode(parse(path.read_bytes(), path.name, problems), TriageConfig, problems)
    problems.raise_any()
    return triage
