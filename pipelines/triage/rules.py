"""Loads the triage rules: the shipped rules.yaml, and a project's own from its matrix.yaml."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from pipelines.config.decode import decode
from pipelines.config.document import parse
from pipelines.config.model import TriageConfig, TriageRule
from pipelines.config.problems import Problems

RANKS = ("cause", "failure", "symptom")
"""How well a line explains a failure, best first."""
BEST_RANK = 0

_DIGITS = b"0123456789"

_REGEX_TOKEN = re.compile(
    r"""
      \\.                          # an escape, such as \d
    | \[\^?\]?(?:\\.|[^\]])*\]     # a character class, such as [^a-z]
    | \{[\d,]*\}                   # a count, such as {2,3}
    | .                            # any other character
    """,
    re.DOTALL | re.VERBOSE,
)
# "(?x)" or "(?ix)", after which spaces in a pattern are not literal.
_VERBOSE_FLAG = re.compile(r"\(\?[a-z]*x")
# An escape that is longer than one token, such as "\x1b", or a backreference.
_LONG_ESCAPE = re.compile(r"\\[xuUN0-9]")


@dataclass(frozen=True, slots=True)
class CompiledRule:
    """One pattern of a triage rule, ready to match the lines of a log."""

    pattern: re.Pattern[str]
    clue: bytes
    """Text that the `shape_of` every matching line contains. It is quicker to find than a match."""
    category: str
    rank: int
    """An index into RANKS, so lower is better."""
    hint: str | None
    is_shipped: bool
    """Whether the rule comes from rules.yaml, and not from the project."""


@dataclass(frozen=True, slots=True)
class CompiledRuleSet:
    """All the patterns that a log is scanned with."""

    rules: list[CompiledRule]
    noise: list[re.Pattern[str]]
    """Patterns of lines that never explain a failure, even if a rule matches them."""


def load_rules(project_config: TriageConfig | None = None) -> CompiledRuleSet:
    """Compile the project's rules and the shipped rules.

    Where two rules of one rank match a line, the earlier wins; a project's come first.
    """
    configs = [_shipped_config()]
    if project_config:
        configs.insert(0, project_config)
    rules = []
    noise = []
    for config in configs:
        is_shipped = config is not project_config
        for rule in config.rules:
            rules += [_compile(rule, pattern, is_shipped) for pattern in rule.match]
        noise += [re.compile(pattern) for pattern in config.noise]
    return CompiledRuleSet(rules, noise)


def _compile(rule: TriageRule, pattern: str, is_shipped: bool) -> CompiledRule:
    return CompiledRule(
        pattern=re.compile(pattern),
        clue=clue_in(pattern),
        category=str(rule.category),
        rank=RANKS.index(rule.rank),
        hint=None if rule.hint is None else str(rule.hint),
        is_shipped=is_shipped,
    )


def shape_of(text: bytes) -> bytes:
    """Return text in lower case and without digits, so lines that differ in numbers are equal."""
    return text.lower().translate(None, _DIGITS)


def clue_in(pattern: str) -> bytes:
    """Return the shape of the longest literal text that every match of a pattern contains.

    Text inside groups is not considered. The clue is empty if no text is sure to be in a match.
    """
    if _VERBOSE_FLAG.match(pattern) or _LONG_ESCAPE.search(pattern):
        return b""
    literals = [""]
    depth = 0
    for token in _REGEX_TOKEN.findall(pattern):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth == 0 and token == "|":
            return b""
        if depth == 0 and _is_literal(token):
            literals[-1] += token[-1]
            continue
        if token[0] in "*?{":  # The character before this quantifier may be absent.
            literals[-1] = literals[-1][:-1]
        literals.append("")
    shapes = [shape_of(literal.encode()) for literal in literals]
    return max(shapes, key=len)


def _is_literal(token: str) -> bool:
    """Say whether a token of a regular expression is a plain character or escaped punctuation."""
    if len(token) == 1:
        return token.isascii() and token not in ".^$*+?()|{"
    return len(token) == 2 and token[0] == "\\" and not token[1].isalnum()


@functools.cache
def _shipped_config() -> TriageConfig:
    """Read the rules.yaml beside this module."""
    problems = Problems()
    path = Path(__file__).with_name("rules.yaml")
    document = parse(path.read_bytes(), path.name, problems)
    config = decode(document, TriageConfig, problems)
    problems.raise_any()
    return config
