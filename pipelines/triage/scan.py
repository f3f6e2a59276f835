"""Reads a log once, in blocks, and keeps the first line of the best rank."""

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
from pipelines.triage.rules import DIGITS, RANKS, Rule, Rules, load_rules

_BLOCK = 1 << 20
_LONGEST_LINE = 1500
_BEFORE = 3
_AFTER = 6
_LONGEST_TEST = 200

_COLOURS = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
_PREFIXES = re.compile(
    r"^\ufeff?(?:"
    r"(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ?"  # GitHub's and Jenkins's time
    r"|##\[(?:error|warning)\]"
    r"|\[[^\]\s]+,\d+\](?:\[[^\]]*\])?<std(?:out|err)>: ?"  # Open MPI
    r"|\[rank ?\d+(?: [^\]]*)?\]:? ?|\[(?:default)?\d+\]:"  # ours, and torchrun
    r"| {0,4}\d{1,5}: (?!error: |warning: )"  # srun --label, and ctest -V
    r"|#\d+ \d+\.\d+ "  # BuildKit
    r")*"
)
_TEST_VERDICT = re.compile(
    rb"(?P<passed>\bPASS(ED)?\b|^ok \d|^\[ +OK +\])|FAIL|^not ok|\*\*\*|\b(Error|ERROR|Killed)\b",
    re.MULTILINE,
)
# config.log is mostly probes that are meant to fail. Only configure's own verdict counts there.
_CONFIG_LOG = re.compile(rb"configure:\d+: (?!error|WARNING)")
_CONFIG_LOG_VERDICT = re.compile(r"configure(?::\d+)?: error")


def diagnose_file(path: Path, own: TriageConfig | None = None) -> Cause | None:
    with path.open("rb") as log:
        return diagnose(log, load_rules(own))


def diagnose(log: IO[bytes], rules: Rules) -> Cause | None:
    """Find the cause in a log, or return None if no line tells of a failure."""
    scanner = _Scanner(rules)
    for block in _blocks(log):
        if scanner.read(block):
            break
    return scanner.cause()


def clean(line: bytes) -> str:
    """Take from a line what terminals, CI services and launchers add to it."""
    text = line[:_LONGEST_LINE].decode(errors="replace")
    return printable(_PREFIXES.sub("", text)).rstrip()


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """Read a log in blocks of whole lines, in UTF-8, with no colours and plain line ends."""
    block = log.read(_BLOCK)
    held = b""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(block))("replace")
    while block or held:
        text = held + decoder.decode(block).encode()
        end = (text.rfind(b"\n") + 1 if block else 0) or len(text)
        text, held = text[:end], text[end:]
        if b"\x1b" in text:
            text = _COLOURS.sub(b"", text)
        if b"\r" in text:
            text = re.sub(rb"\r+\n?", b"\n", text)
        yield text
        block = log.read(_BLOCK)


def _was_provoked(rule: Rule, following: list[bytes]) -> bool:
    """Say whether a test printed the system's error and then passed: it was looking for it."""
    if not rule.is_shipped or rule.category not in ("oom", "infrastructure", "timeout", "launch"):
        return False
    verdict = _TEST_VERDICT.search(b"\n".join(following))
    return bool(verdict and verdict["passed"])


class _Scanner:
    """The best line of a log so far."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._best: Rule | None = None
        self._line = b""
        self._number = 0
        self._before: list[bytes] = []
        self._after: list[bytes] = []
        self._tail: list[bytes] = []
        self._lines_read = 0
        self._config_log_from: int | None = None

    def read(self, block: bytes) -> bool:
        """Read a block, and return True once nothing later can change the answer."""
        lines = block.removesuffix(b"\n").split(b"\n")
        if self._best:
            self._after += lines[: _AFTER - len(self._after)]
        if self._config_log_from is None and (start := _CONFIG_LOG.search(block)):
            self._config_log_from = self._lines_read + block.count(b"\n", 0, start.start())
        if not self._best or self._best.rank:
            self._search(block, lines)
        self._tail = [line[:_LONGEST_LINE] for line in (self._tail + lines[-_BEFORE:])[-_BEFORE:]]
        self._lines_read += len(lines)
        return bool(self._best and not self._best.rank and len(self._after) == _AFTER)

    def cause(self) -> Cause | None:
        if not self._best:
            return None
        line = clean(self._line).strip()
        hint = self._best.hint
        context = tuple(map(clean, [*self._before, self._line, *self._after]))
        from_cause = "\n".join(context[len(self._before) :])
        is_ours = self._best.category == "missing-dependency" and self._best.is_shipped
        if is_ours and (needs := missing_in(from_cause)):
            first = needs[0][0]
            is_named = any(each.in_path.lower() in line.lower() for each in needs[0])
            line += "" if is_named else f" {first.name}"
            hint = f"Add {first} to packages." if len(needs[0]) == 1 else hint
        return Cause(
            category=self._best.category,
            line=line,
            context=context,
            hint=hint,
            line_number=self._number,
        )

    def _search(self, block: bytes, lines: list[bytes]) -> None:
        # Most lines of a long log differ only in their numbers, so look at each shape once.
        shapes = block.lower().translate(None, DIGITS).removesuffix(b"\n").split(b"\n")
        distinct = set(shapes)
        everything = b"\n".join(distinct)
        better = self._best.rank if self._best else len(RANKS)
        likely = [r for r in self._rules.rules if r.rank < better and r.clue in everything]
        suspects: dict[bytes, list[Rule]] = {}
        for rule in sorted(likely, key=lambda rule: rule.rank):
            for shape in [shape for shape in distinct if rule.clue in shape]:
                suspects.setdefault(shape, []).append(rule)
        seen: set[bytes] = set()
        for index, shape in enumerate(shapes if suspects else ()):
            if shape not in suspects or lines[index] in seen:
                continue
            found = self._match(lines[index], index, suspects[shape])
            if found and _was_provoked(found, lines[index + 1 : index + _LONGEST_TEST]):
                continue
            seen.add(lines[index])
            if found:
                self._best = found
                self._line = lines[index]
                self._number = self._lines_read + index + 1
                self._before = (self._tail + lines[max(0, index - _BEFORE) : index])[-_BEFORE:]
                self._after = lines[index + 1 : index + 1 + _AFTER]
                if not found.rank:
                    return

    def _match(self, raw: bytes, index: int, rules: list[Rule]) -> Rule | None:
        if self._best and rules[0].rank >= self._best.rank:
            return None
        line = clean(raw)
        found = next((rule for rule in rules if rule.pattern.search(line)), None)
        if not found or (self._best and found.rank >= self._best.rank):
            return None
        start = self._config_log_from
        in_config_log = start is not None and self._lines_read + index >= start
        if in_config_log and not _CONFIG_LOG_VERDICT.search(line):
            return None
        return None if any(noise.search(line) for noise in self._rules.noise) else found
