"""Line coverage: totals, merging across runs, and the difference from a baseline."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

LineHits = dict[str, dict[int, int]]
"""The hit count of each line that can run, by the file's path from the repository's root."""


class Totals(msgspec.Struct, frozen=True):
    """How many lines ran (`hits`), out of the `lines` that can run."""

    hits: int = 0
    lines: int = 0

    @property
    def misses(self) -> int:
        return self.lines - self.hits

    @property
    def hundredths(self) -> int:
        """The coverage in hundredths of a percent, rounded down so that 100% means no miss."""
        if not self.lines:
            return 0
        return self.hits * 10_000 // self.lines

    def __str__(self) -> str:
        return f"{self.hundredths / 100:.2f}%"


class FileCoverageChange(NamedTuple):
    """One file's totals in the baseline and now. None means that the file is absent there."""

    name: str
    before: Totals | None
    now: Totals | None

    @property
    def added_misses(self) -> int:
        """How many more lines are missed now than in the baseline."""
        misses_before = self.before.misses if self.before else 0
        misses_now = self.now.misses if self.now else 0
        return misses_now - misses_before


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    """The coverage in a report: of each file, of the baseline, and of the changed lines."""

    files: dict[str, Totals]
    before: dict[str, Totals] | None = None
    """The totals of each file in the baseline."""
    before_is_red: bool = False
    """No green run had coverage, so `before` comes from a red run and may be too low."""
    changed: Totals | None = None
    """The totals of the lines changed since the base commit, or None if that is unknown."""
    uncovered: dict[str, list[int]] = {}
    """Changed lines that no run reached."""

    @property
    def total(self) -> Totals:
        return total_of(self.files.values())

    @property
    def total_before(self) -> Totals | None:
        return total_of(self.before.values()) if self.before else None

    def file_changes(self) -> list[FileCoverageChange]:
        """List the files whose totals differ from the baseline's, with the worst loss first."""
        if not self.before:
            return []
        changes = []
        for name in sorted({*self.files, *self.before}):
            before = self.before.get(name)
            now = self.files.get(name)
            if before != now:
                changes.append(FileCoverageChange(name, before, now))
        return sorted(changes, key=lambda change: -change.added_misses)


def total_of(parts: Iterable[Totals]) -> Totals:
    """Add totals together."""
    hits = 0
    lines = 0
    for part in parts:
        hits += part.hits
        lines += part.lines
    return Totals(hits, lines)


def totals(hits_by_line: Mapping[int, int]) -> Totals:
    """Count how many of one file's lines ran."""
    lines_hit = sum(hits > 0 for hits in hits_by_line.values())
    return Totals(lines_hit, len(hits_by_line))


def merge_lines(parts: Iterable[LineHits]) -> LineHits:
    """Add up the hit counts of several measurements. The result is sorted by file."""
    merged: LineHits = {}
    for part in parts:
        for name, hits_by_line in part.items():
            summed = merged.setdefault(name, {})
            for number, hits in hits_by_line.items():
                summed[number] = summed.get(number, 0) + hits
    return dict(sorted(merged.items()))


def summarise(
    lines: LineHits, before: dict[str, Totals] | None, changed: Mapping[str, Iterable[int]] | None
) -> Coverage:
    """Reduce hit counts to the totals that a report keeps.

    `before` has the baseline's totals, and `changed` the numbers of the lines changed in each
    file. Either is None when it is unknown.
    """
    changed_totals = []
    uncovered = {}
    for name, numbers in (changed or {}).items():
        if name not in lines:
            continue
        changed_hits = {number: lines[name][number] for number in numbers if number in lines[name]}
        changed_totals.append(totals(changed_hits))
        missed = [number for number, hits in changed_hits.items() if not hits]
        if missed:
            uncovered[name] = missed
    return Coverage(
        files={name: totals(hits_by_line) for name, hits_by_line in lines.items()},
        before=before,
        changed=None if changed is None else total_of(changed_totals),
        uncovered=uncovered,
    )
