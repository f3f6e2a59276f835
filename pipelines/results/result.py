"""The result of one run, as it is stored."""

import re
from statistics import median
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import replace

from pipelines.errors import ExitStatus
from pipelines.matrix.plan import RunId
from pipelines.support.text import digest

Status = Literal["passed", "failed", "error", "skipped"]
CaseStatus = Literal["passed", "failed", "skipped"]

_SOURCE_LINE = re.compile(r"[\w.+-]+\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|def)[:(]\d+")
_UNDEFINED = re.compile(r"undefined (?:reference to|symbol:) [`'\u2018]?([^'\u2019(\s]+)")


class TestCounts(msgspec.Struct, frozen=True, kw_only=True):
    """How many of a run's tests ended in each way."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CompileCounts(msgspec.Struct, frozen=True, kw_only=True):
    """How often the compile cache had what a run compiled."""

    hits: int
    misses: int


class Cause(msgspec.Struct, frozen=True, kw_only=True):
    """The line that explains a failure."""

    category: str
    line: str
    context: tuple[str, ...] = ()
    """The lines of the log around `line`, which is among them."""
    hint: str | None = None
    line_number: int | None = None


class Case(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one test ended."""

    name: str
    status: CaseStatus
    seconds: float
    message: str | None = None
    """The line of its output that tells why it failed or was skipped."""
    flaky: bool = False


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A fault at a line, whether a compiler, a sanitizer, valgrind or an analyser found it."""

    tool: str
    rule: str
    file: str
    """From the root of the repository, if it is a source. Empty if the tool named none."""
    line: int
    message: str
    source: str = ""
    """The text of that line."""

    @property
    def identity(self) -> tuple[str, str, str, int | str]:
        """What is the same in every cell that has this finding."""
        return self.tool, self.rule, self.file, self.line if self.source else self.message

    @property
    def fingerprint(self) -> str:
        """What stays the same while other lines are edited."""
        return digest(self.tool, self.rule, self.file, self.source.split() or self.message)[:16]

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.message} [{self.tool}: {self.rule}]"


class Frame(msgspec.Struct, frozen=True):
    """One call in a stack. Without debug information it has no file and no line."""

    function: str
    file: str | None
    line: int | None
    is_own: bool = False
    """Whether the file is a source, and so named from the root of the repository."""


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    """Where processes crashed, or stood at the timeout. The innermost frame is first."""

    process: str
    signal: str | None = None
    frames: tuple[Frame, ...]


class Pinned(msgspec.Struct, frozen=True, kw_only=True):
    """A dependency, at the commit that its ref named."""

    name: str
    git: str
    ref: str
    commit: str


class Figure(msgspec.Struct, frozen=True, kw_only=True):
    """One number of a metric. A benchmark's JSON gives several, such as one for each size."""

    name: str
    value: float
    unit: str | None = None
    base: float | None = None
    metric: str
    size: int | None = None
    better: Literal["higher", "lower"] | None = None
    values: tuple[float, ...] = ()
    """Of each pair of runs, where it was compared. `value` is then their median."""
    base_values: tuple[float, ...] = ()
    fault: Literal["limit", "regression", "noise"] | None = None

    @property
    def change(self) -> str:
        """The median of the pairs' changes, which a drift of the machine does not move."""
        pairs = zip(self.base_values, self.values, strict=True)
        changes = [(now - before) / abs(before) for before, now in pairs if before]
        return f"{median(changes):+.1%}" if changes else ""

    def shown(self, value: float | None) -> str:
        if value is None:
            return ""
        number = f"{value:,.0f}" if 10_000 <= abs(value) < 1e15 else f"{value:.4g}"
        return f"{number} {self.unit}" if self.unit else number

    def __str__(self) -> str:
        before = f" ({self.change} from {self.shown(self.base)})" if self.base else ""
        return f"{self.name}: {self.shown(self.value)}{before}"


class LeftOut(msgspec.Struct, frozen=True):
    """Inputs that a check did not judge, and why."""

    reason: str
    names: tuple[str, ...]


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """How one run ended."""

    version: int = 1
    job: str
    cell: str | None
    variant: str | None
    status: Status
    reason: str | None = None
    allowed: bool = False
    """It failed and was allowed to, or it was skipped behind such a failure."""
    cached: bool = False
    why: str | None = None
    """Why it was not taken from a cache."""
    quick: bool = False
    """Whether it trusted a kept tree, as make would. The gate refuses such a result."""
    seconds: float = 0
    log: str | None = None
    axes: dict[str, str] = {}
    allowance: bool | str = False
    """The run's allow-failure: true, or the reason."""
    flaky: bool = False
    step: str | None = None
    cause: Cause | None = None
    fix: str | None = None
    tests: TestCounts | None = None
    cases: tuple[Case, ...] = ()
    selects_tests: bool = False
    """Whether --test can choose among them."""
    only_tests: tuple[str, ...] = ()
    """The globs of --test. Such a result does not stand for the whole job."""
    findings: tuple[Finding, ...] = ()
    tools: tuple[str, ...] = ()
    """Those that looked for findings."""
    left_out: tuple[LeftOut, ...] = ()
    stacks: tuple[Stack, ...] = ()
    metrics: tuple[Figure, ...] = ()
    against: str | None = None
    """The commit with which those were to be compared."""
    dependencies: tuple[Pinned, ...] = ()
    breaks_abi: bool = False
    """Whether a library changed under its users, with a new soname or not."""
    steps: dict[str, float] = {}
    """How many seconds into the run each step of a build began."""
    compiles: CompileCounts | None = None
    notes: tuple[str, ...] = ()
    started: float = 0
    plan: str | None = None
    commit: str | None = None
    key: str | None = None
    image: str | None = None
    emulated: bool = False
    """Whether it was cross-compiled, and its programs ran under QEMU."""
    attempt: int = 1
    """Which of the CI service's attempts at the plan it is from."""
    measures_coverage: bool = False
    """Whether the run leaves line coverage when it passes."""

    @classmethod
    def of(cls, run: RunId, **details: Any) -> Self:
        return cls(job=run[0], cell=run[1], variant=run[2], **details)

    @property
    def id(self) -> RunId:
        return self.job, self.cell, self.variant

    @property
    def exit_status(self) -> ExitStatus:
        """What this result would give if it were the only one."""
        if self.status == "passed" or self.allowed:
            return ExitStatus.OK
        return ExitStatus.FAILED if self.status == "failed" else ExitStatus.MACHINE

    @property
    def signature(self) -> str:
        """The same for one fault, whichever compiler, rank, host or address tells of it."""
        line = self.cause.line if self.cause else self.reason or ""
        if faults := sorted(f"{each.metric} {each.fault}" for each in self.metrics if each.fault):
            return faults[0]
        if place := _SOURCE_LINE.search(line):
            return place[0]
        if symbol := _UNDEFINED.search(line):
            return f"undefined {symbol[1]}"
        return re.sub(r"(?<![:\d])(?:0x[0-9a-f]+|\d+)", "N", line)

    def tests_that(self, status: CaseStatus) -> list[str]:
        return [case.name for case in self.cases if case.status == status]

    def passed_after(self, failure: "Result") -> "Result":
        """Mark a pass as flaky, and with it each test that had failed."""
        failed = set(failure.tests_that("failed"))
        cases = tuple(replace(c, flaky=c.name in failed) for c in self.cases)
        why = {name: getattr(failure, name) for name in ("cause", "reason", "step", "fix")}
        return replace(self, flaky=True, cases=cases, **why)
