"""Reads a log once, in blocks, to find the first line that matches a rule of the best rank."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pipelines.config.model import TriageConfig
from pipelines.results.result import Cause
from pipelines.support.text import printable
from pipelines.triage.missing import missing_in
from pipelines.triage.rules import (
    BEST_RANK,
    RANKS,
    CompiledRule,
    CompiledRuleSet,
    load_rules,
    shape_of,
)

_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 1500
_CONTEXT_BEFORE = 3
_CONTEXT_AFTER = 6
_LONGEST_TEST_OUTPUT = 200
"""How many lines are searched for the verdict of the test that printed an error."""

_SYSTEM_CATEGORIES = ("oom", "infrastructure", "timeout", "launch")

_TERMINAL_ESCAPE = re.compile(
    rb"""
    \x1b(?:
        \[[0-?]*[ -/]*[@-~]                 # a colour or a move of the cursor: ESC [1;31m
      | \][^\x07\x1b\n]*(?:\x07|\x1b\\)     # a title or a link: ESC ]8;;URL BEL
      | \(B                                 # a reset of the character set
    )
    """,
    re.VERBOSE,
)
_CARRIAGE_RETURNS = re.compile(rb"\r+\n?")
# What CI services and launchers put before a line, any number of times.
_LINE_PREFIXES = re.compile(
    r"^\ufeff?(?:"
    # GitHub's and Jenkins's time: "2025-01-31T12:00:00.123Z ", perhaps after a job and a step.
    r"(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ?"
    # GitHub: "##[error]"
    r"|##\[(?:error|warning)\]"
    # Open MPI: "[1,0]<stderr>: "
    r"|\[[^\]\s]+,\d+\](?:\[[^\]]*\])?<std(?:out|err)>: ?"
    # Our own launcher and torchrun: "[rank 0 node-1] ", "[rank0]: " and "[default0]:"
    r"|\[rank ?\d+(?: [^\]]*)?\]:? ?|\[(?:default)?\d+\]:"
    # srun --label and ctest -V: " 3: "
    r"| {0,4}\d{1,5}: (?!error: |warning: )"
    # BuildKit: "#7 1.234 "
    r"|#\d+ \d+\.\d+ "
    r")*"
)
_TEST_VERDICT = re.compile(
    # "PASS: ring", "ok 3" or "[       OK ]"
    rb"(?P<passed>\bPASS(ED)?\b|^ok \d|^\[ +OK +\])"
    # "FAIL: ring", "not ok 3", "***Timeout" or "Error 1"
    rb"|FAIL|^not ok|\*\*\*|\b(Error|ERROR|Killed)\b",
    re.MULTILINE,
)
# config.log is mostly probes that are meant to fail. Only configure's own verdict counts there.
# It is recognised by a line such as "configure:3120: checking for gcc".
_CONFIG_LOG_LINE = re.compile(rb"configure:\d+: (?!error|WARNING)")
_CONFIG_LOG_VERDICT = re.compile(r"configure(?::\d+)?: error")


def diagnose_file(path: Path, project_config: TriageConfig | None = None) -> Cause | None:
    """Find the cause of a failure in a log file, with the project's rules and the shipped rules."""
    with path.open("rb") as log:
        return diagnose(log, load_rules(project_config))


def diagnose(log: IO[bytes], rules: CompiledRuleSet) -> Cause | None:
    """Find the cause of a failure in a log, or return None if no line tells of one."""
    scanner = _Scanner(rules)
    for block in _blocks(log):
        scanner.read(block)
        if scanner.is_finished:
            break
    return scanner.cause()


def clean(line: bytes) -> str:
    """Decode a line, without what terminals, CI services and launchers added to it."""
    text = line[:_LONGEST_LINE].decode(errors="replace")
    return printable(_LINE_PREFIXES.sub("", text)).rstrip()


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """Read a log in blocks of whole lines, in UTF-8, with no colours and plain line ends."""
    block = log.read(_BLOCK_BYTES)
    partial_line = b""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(block))("replace")
    while block or partial_line:
        text = partial_line + decoder.decode(block).encode()
        # Nothing is held back at the end of the log, or of a line that is longer than a block.
        end = len(text)
        if block and b"\n" in text:
            end = text.rfind(b"\n") + 1
        partial_line = text[end:]
        text = text[:end]
        if b"\x1b" in text:
            text = _TERMINAL_ESCAPE.sub(b"", text)
        if b"\r" in text:
            text = _CARRIAGE_RETURNS.sub(b"\n", text)
        yield text
        block = log.read(_BLOCK_BYTES)


def _split_lines(block: bytes) -> list[bytes]:
    return block.removesuffix(b"\n").split(b"\n")


def _was_provoked(rule: CompiledRule, following_lines: list[bytes]) -> bool:
    """Say whether a test caused a system error on purpose: it printed the error, then passed."""
    if not rule.is_shipped or rule.category not in _SYSTEM_CATEGORIES:
        return False
    verdict = _TEST_VERDICT.search(b"\n".join(following_lines))
    return bool(verdict and verdict["passed"])


def _first_matching(rules: list[CompiledRule], line: str) -> CompiledRule | None:
    for rule in rules:
        if rule.pattern.search(line):
            return rule
    return None


class _Scanner:
    """Takes the blocks of a log in order, and keeps the line that best explains the failure."""

    def __init__(self, rule_set: CompiledRuleSet) -> None:
        self._rule_set = rule_set
        # The best line so far, with the rule that matched it and the lines around it.
        self._best_rule: CompiledRule | None = None
        self._best_line = b""
        self._best_line_number = 0
        # A missing program stops nothing by itself, but may explain the error that follows.
        self._missing_program = ""
        self._lines_before: list[bytes] = []
        self._lines_after: list[bytes] = []
        # The last lines of earlier blocks, as context for a match at the start of a block.
        self._tail: list[bytes] = []
        self._lines_read = 0
        # The index of the line at which the log turns into a config.log, if it does.
        self._config_log_start: int | None = None

    @property
    def is_finished(self) -> bool:
        """Whether nothing later in the log can change the answer."""
        return self._rank_to_beat == BEST_RANK and len(self._lines_after) == _CONTEXT_AFTER

    @property
    def _rank_to_beat(self) -> int:
        """The rank of the best line so far. Before any match, a rank that every rule beats."""
        return self._best_rule.rank if self._best_rule else len(RANKS)

    def read(self, block: bytes) -> None:
        """Scan the next block of whole lines."""
        lines = _split_lines(block)
        if self._best_rule:
            self._lines_after += lines[: _CONTEXT_AFTER - len(self._lines_after)]
        if self._config_log_start is None:
            match = _CONFIG_LOG_LINE.search(block)
            if match:
                self._config_log_start = self._lines_read + block.count(b"\n", 0, match.start())
        if self._rank_to_beat != BEST_RANK:
            self._search(block, lines)
        self._tail = [line[:_LONGEST_LINE] for line in self._context_before(lines, len(lines))]
        self._lines_read += len(lines)

    def cause(self) -> Cause | None:
        """Return the best line so far with its context and hint, or None if no rule matched."""
        rule = self._best_rule
        if not rule:
            return None
        line = clean(self._best_line).strip()
        hint = rule.hint
        before = [clean(raw) for raw in self._lines_before]
        from_cause = [clean(raw) for raw in (self._best_line, *self._lines_after)]
        if rule.category == "missing-dependency" and rule.is_shipped:
            missing = missing_in("\n".join(from_cause))
            if missing:
                choices = missing[0]
                # CMake, for one, names what is missing only on a later line.
                if not any(choice.in_path.lower() in line.lower() for choice in choices):
                    line += f" {choices[0].name}"
                if len(choices) == 1:
                    hint = f"Add {choices[0]} to packages."
        if self._missing_program:
            hint = (
                f'An earlier line may be the cause: "{self._missing_program}". {hint or ""}'.strip()
            )
        return Cause(
            category=rule.category,
            line=line,
            context=(*before, *from_cause),
            hint=hint,
            line_number=self._best_line_number,
        )

    def _search(self, block: bytes, lines: list[bytes]) -> None:
        """Look in a block, which is split into `lines`, for a line better than the best so far."""
        # Most lines of a long log differ only in their numbers, so look at each shape once.
        shapes = _split_lines(shape_of(block))
        candidates = self._candidate_rules(set(shapes))
        if not candidates:
            return
        seen: set[bytes] = set()
        for index, shape in enumerate(shapes):
            if shape not in candidates or lines[index] in seen:
                continue
            rule = self._match(lines[index], index, candidates[shape])
            if rule and _was_provoked(rule, lines[index + 1 : index + _LONGEST_TEST_OUTPUT]):
                continue  # Not marked as seen: the same line may be a real error later on.
            seen.add(lines[index])
            if rule:
                self._keep_as_best(rule, lines, index)
                if rule.rank == BEST_RANK:
                    return

    def _candidate_rules(self, shapes: set[bytes]) -> dict[bytes, list[CompiledRule]]:
        """Map shapes of lines to the rules whose clue they contain, best rank first.

        Rules that cannot beat the best line so far are left out, as are shapes with no rule.
        """
        all_shapes = b"\n".join(shapes)
        rank_to_beat = self._rank_to_beat
        better_rules = [rule for rule in self._rule_set.rules if rule.rank < rank_to_beat]
        candidates: dict[bytes, list[CompiledRule]] = {}
        for rule in sorted(better_rules, key=lambda rule: rule.rank):
            if rule.clue not in all_shapes:
                continue
            for shape in shapes:
                if rule.clue in shape:
                    candidates.setdefault(shape, []).append(rule)
        return candidates

    def _match(self, raw: bytes, index: int, rules: list[CompiledRule]) -> CompiledRule | None:
        """Return the rule by which the block's line at `index` beats the best so far, or None.

        `rules` has the best rank first. Noise and the probes of a config.log never match.
        """
        if rules[0].rank >= self._rank_to_beat:
            return None
        line = clean(raw)
        rule = _first_matching(rules, line)
        if not rule or rule.rank >= self._rank_to_beat:
            return None
        start = self._config_log_start
        in_config_log = start is not None and self._lines_read + index >= start
        if in_config_log and not _CONFIG_LOG_VERDICT.search(line):
            return None
        if any(noise.search(line) for noise in self._rule_set.noise):
            return None
        return rule

    def _keep_as_best(self, rule: CompiledRule, lines: list[bytes], index: int) -> None:
        if self._best_rule and self._best_rule.category == "missing-dependency":
            self._missing_program = clean(self._best_line).strip()
        self._best_rule = rule
        self._best_line = lines[index]
        self._best_line_number = self._lines_read + index + 1
        self._lines_before = self._context_before(lines, index)
        self._lines_after = lines[index + 1 : index + 1 + _CONTEXT_AFTER]

    def _context_before(self, lines: list[bytes], index: int) -> list[bytes]:
        """Return the few lines before `index` in a block, reaching into earlier blocks."""
        in_block = lines[max(0, index - _CONTEXT_BEFORE) : index]
        return (self._tail + in_block)[-_CONTEXT_BEFORE:]
