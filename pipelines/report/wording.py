"""What a report says, in words that the terminal, Markdown and HTML views all share."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from pipelines.matrix.cells import CONTAINER_ROOT
from pipelines.matrix.plan import describe
from pipelines.project.project import shown
from pipelines.report.blame import Group, group_failures, group_of
from pipelines.report.commands import Commands
from pipelines.report.stacks import stack_lines
from pipelines.report.style import status_word
from pipelines.results.coverage import Coverage, Totals
from pipelines.results.report import Report
from pipelines.results.result import Finding, Result
from pipelines.support.text import comma_separated, count, duration, printable

NO_CELL = "(no cell)"

_MOST_REASONS = 3


class Failure(msgspec.Struct, frozen=True):
    """One way in which runs failed."""

    group: Group
    word: str
    heading: str
    line: str
    excerpt: list[str]
    stacks: list[str]
    details: dict[str, str]


class FindingText(msgspec.Struct, frozen=True):
    """One finding, and where it shows."""

    finding: Finding
    standing: str
    extent: str


def failures(report: Report, commands: Commands) -> list[Failure]:
    parts = (
        part for group in group_failures(report.results) for part in _by_standing(report, group)
    )
    return [_failure(report, group, commands) for group in parts]


def _by_standing(report: Report, group: Group) -> list[Group]:
    """Split a group's tests into the new failures and the old ones."""
    parts: dict[str, list[str]] = {}
    for test in group.tests:
        parts.setdefault(report.compare_with_baseline(group.results, [test]), []).append(test)
    return [msgspec.structs.replace(group, tests=tests) for tests in parts.values()] or [group]


def _failure(report: Report, group: Group, commands: Commands) -> Failure:
    first = group.first
    cause = first.cause
    has_failed = first.status == "failed"
    standing = report.compare_with_baseline(group.results, group.tests) if has_failed else ""
    heading = group.extent + (f" ({standing})" if standing else "")
    words = [cause.category if cause else "", first.reason if first.reason != group.line else ""]
    context = cause.context if cause and cause.line == group.line else ()
    details = {
        "test": printable(comma_separated(group.tests, 10)),
        "cause": ": ".join(filter(None, words)),
        "hint": first.fix or (cause.hint if cause and context else None),
        "known": first.allowance if first.allowed and isinstance(first.allowance, str) else None,
        "log": first.log and shown(Path(first.log)),
        "rerun": commands.rerun(first, group.tests),
        "shell": commands.shell(first),
    }
    return Failure(
        group=group,
        word="FAILED, as allowed," if first.allowed else status_word(first),
        heading=printable(f"{heading}: {group.blame}" if group.blame else heading),
        line=source_relative(group.line),
        excerpt=list(map(source_relative, context)),
        stacks=stack_lines(first.stacks),
        details={label: text for label, text in details.items() if text},
    )


def findings(report: Report, most: int) -> tuple[str, list[FindingText]]:
    """Return a heading and the first findings, those of failed runs and the new ones leading."""
    merged = sorted(report.findings, key=lambda m: all(r.status == "passed" for r in m.results))
    texts = []
    for each in merged[:most]:
        job = each.results[0].job
        having = [result for result in each.results if result.job == job]
        among = [result for result in report.results if result.job == job]
        without = [r for r in among if r not in having and (r.status == "passed" or r.findings)]
        group = group_of(having, among, without)
        blame = group.blame if any(group.selectors) else ""
        standing = {True: "new", False: "old", None: ""}[each.is_new]
        extent = printable(": ".join(filter(None, [group.extent, blame])))
        texts.append(FindingText(each.finding, standing, extent))
    new = sum(bool(each.is_new) for each in merged)
    heading = count(len(merged), "finding")
    if new:
        heading += f", {new} of them new"
    if len(merged) > most:
        heading += f"; the first {most} follow"
    return heading, texts


def finding_lines(text: FindingText) -> list[str]:
    first = f"{text.finding} ({text.standing})" if text.standing else str(text.finding)
    source = [f"  | {text.finding.source}"] if text.finding.source else []
    return list(map(printable, [first, *source, f"  {text.extent}"]))


def grid(results: Sequence[Result]) -> tuple[list[str], dict[str, dict[str, Result]]]:
    """Return the columns, one for each job and variant, and each cell's results by column."""
    rows: dict[str, dict[str, Result]] = {}
    columns: dict[str, None] = {}
    for result in results:
        column = printable(f"{result.job}:{result.variant}" if result.variant else result.job)
        columns[column] = None
        rows.setdefault(result.cell or NO_CELL, {})[column] = result
    return list(columns), rows


def source_relative(line: str) -> str:
    """Rewrite a compiler's line with paths as the user knows them, from the source folder."""
    return printable(re.sub(rf"(?<![\w/.]){CONTAINER_ROOT}/src/|^\.\./src/", "", line))


def tally(results: Sequence[Result]) -> str:
    if not results:
        return "Nothing to run"
    words = Counter(status_word(result).lower() for result in results)
    order = ("passed", "flaky", "failed", "allowed", "error", "skipped")
    text = ", ".join(f"{words[word]} {word}" for word in order if words[word])
    details = []
    if cached := sum(result.cached for result in results):
        details.append(f"{cached} cached")
    compiles = [result.compiles for result in results if result.compiles]
    if total := sum(each.hits + each.misses for each in compiles):
        hits = sum(each.hits for each in compiles)
        details.append(f"ccache hit {hits} of {count(total, 'compile')}, {100 * hits // total}%")
    if timed := [result for result in results if result.seconds and not result.cached]:
        span = max(r.started + r.seconds for r in timed) - min(r.started for r in timed)
        details.append(duration(span))
    return f"{count(len(results), 'run')}: {text}" + (f" ({'; '.join(details)})" if details else "")


def headline(report: Report) -> str:
    return "No results" if report.missing and not report.results else tally(report.results)


def remarks(report: Report) -> list[str]:
    """List what is no failed run, yet should not pass unseen."""
    return list(map(printable, dict.fromkeys(_remarks(report))))


def _remarks(report: Report) -> Iterator[str]:
    def names(results: Sequence[Result]) -> str:
        return comma_separated((describe(each.id) for each in results), 3)

    results = report.results
    yield from (f"Red: {objection}" for objection in report.objections)
    yield from (f"Not judged: {threshold}" for threshold in report.unjudged)
    skipped: dict[str, list[Result]] = {}
    for result in results:
        if result.status == "skipped":
            skipped.setdefault(result.reason or "", []).append(result)
        elif result.flaky:
            line = source_relative(result.cause.line if result.cause else result.reason or "")
            tests = comma_separated(case.name for case in result.cases if case.flaky)
            which = f"{tests} of {describe(result.id)}" if tests else describe(result.id)
            yield f"Flaky: {which} passed on a retry, after: {line}"
    for reason, those in skipped.items():
        which = describe(those[0].id) if len(those) == 1 else count(len(those), "run")
        reason = reason if len(those) == 1 else re.sub("^it ", "each ", reason)
        yield f"Skipped {which}: {reason}. {those[0].fix or ''}".strip()
    if emulated := list(dict.fromkeys(str(each.cell) for each in results if each.emulated)):
        yield f"Cross-compiled and emulated with QEMU: {comma_separated(emulated, 3)}"
    if fixed := report.fixed():
        yield f"Fixed: {names(fixed)}"
    if tests_fixed := report.fixed_tests():
        yield f"Fixed tests: {comma_separated(tests_fixed, 10)}"
    if left := sorted({test for result in results for test in result.tests_that("skipped")}):
        yield f"Skipped tests: {comma_separated(left, 10)}"
    if mended := [r for r in results if r.status == "passed" and r.allowance and not r.flaky]:
        yield f"Passed although allowed to fail, so allow-failure may go: {names(mended)}"
    for why in dict.fromkeys(run.why_left_out for run in report.left_out):
        which = comma_separated(
            (describe(r.id) for r in report.left_out if r.why_left_out == why), 20
        )
        yield f"Left to the merge queue and push, as {why}: {which}"
    for why, cells in report.dropped.items():
        yield f"Dropped {count(len(cells), 'cell')}, such as {cells[0]}: {' '.join(why.split())}"
    planned = {r.job for r in results} | {r.job for r in (*report.missing, *report.left_out)}
    yield from (f"{job} {why}" for job, why in report.why.items() if job not in planned)
    unjudged: dict[tuple[str, str], set[str]] = {}
    for result in results:
        for part in result.left_out:
            unjudged.setdefault((result.job, part.reason), set()).update(part.names)
    for (job, why), inputs in unjudged.items():
        yield f"Left out of {job}, as {why}: {comma_separated(sorted(inputs))}"
    ran = [each for each in results if each.why and each.seconds and not each.quick]
    reasons = Counter(str(each.why) for each in ran)
    for why, times in reasons.most_common(_MOST_REASONS):
        yield f"Not cached ({count(times, 'run')}): {why}"
    yield from (f"Note: {note}" for result in results for note in result.notes)


def coverage_table(coverage: Coverage) -> tuple[list[str], list[list[str]]]:
    now = coverage.total
    before = coverage.total_before
    counts = ("lines", "hits", "misses")
    if before is None:
        return ["", "now"], [["coverage", str(now)], *([n, f"{getattr(now, n):,}"] for n in counts)]
    rows = [_moved("coverage", before, now)]
    for name in counts:
        old = getattr(before, name)
        new = getattr(now, name)
        rows.append([name, f"{old:,}", f"{new:,}", f"{new - old:+,}"])
    rows += [_moved(printable(name), old, new) for name, old, new in coverage.moved()[:30]]
    return ["", "baseline", "now", "change"], rows


def _moved(name: str, old: Totals | None, new: Totals | None) -> list[str]:
    change = f"{(new.hundredths - old.hundredths) / 100:+.2f}%" if old and new else ""
    return [name, str(old or "new"), str(new or "gone"), change]


def changed_lines(coverage: Coverage) -> list[str]:
    changed = coverage.changed
    if not changed or not changed.lines:
        return []
    total = f"Changed lines: {changed.hits:,} of {changed.lines:,} ran ({changed})"
    files = itertools.islice(coverage.uncovered.items(), 50)
    return [total, *(f"Not covered: {printable(name)} {_ranges(lines)}" for name, lines in files)]


def _ranges(numbers: Sequence[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return comma_separated((f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans), 20)
