"""The result of one run, as it is stored."""

import re
from statistics import median
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import replace

from pipelines.errors import ExitStatus
from pipelines.matrix.plan import RunId
from pipelines.results.left_off import LeftOff
from pipelines.support.text import digest

Status = Literal["passed", "failed", "error", "skipped"]
CaseStatus = Literal["passed", "failed", "skipped"]

# A place in a source file: "net.c:42", or nvcc's "kernel.cu(42".
_SOURCE_LINE = re.compile(r"[\w.+-]+\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|def)[:(]\d+")
# A linker's "undefined reference to `init'" or "undefined symbol: init". Captures the symbol.
_UNDEFINED = re.compile(r"undefined (?:reference to|symbol:) [`'\u2018]?([^'\u2019(\s]+)")
# A number that varies between runs, as in "rank 3" or "0x7f3a", but not a line's, as in ":42".
_VARYING_NUMBER = re.compile(r"(?<![:\d])(?:0x[0-9a-f]+|\d+)")
# Our "rank 3 on gpu-2", or srun's "gpu-2: task 3" and "gpu-2: tasks 2-3".
_RANK_ON_HOST = re.compile(r"\brank \d+ on \S+|\S+: tasks? \d[\d,-]*")

_FINGERPRINT_LENGTH = 16


class TestCounts(msgspec.Struct, frozen=True, kw_only=True):
    """How many of a run's tests passed, failed and were skipped."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CompileCounts(msgspec.Struct, frozen=True, kw_only=True):
    """The hits and misses of the compile cache in one run."""

    hits: int
    misses: int


class Cause(msgspec.Struct, frozen=True, kw_only=True):
    """The line of a log that explains a failure."""

    category: str
    line: str
    context: tuple[str, ...] = ()
    """The lines of the log around `line`, which is among them."""
    hint: str | None = None
    line_number: int | None = None


class Case(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The outcome of one test case."""

    name: str
    status: CaseStatus
    seconds: float
    message: str | None = None
    """The line of the test's output that tells why it failed or was skipped."""
    flaky: bool = False


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A fault at a line of code, reported by a compiler, a sanitizer, valgrind or an analyser."""

    tool: str
    rule: str
    file: str
    """A source file is named from the repository's root. Empty if the tool named no file."""
    line: int
    message: str
    source: str = ""
    """The text of the source line, if it is known."""

    @property
    def identity(self) -> tuple[str, str, str, int | str]:
        """A key that is equal for this finding in every cell that reports it."""
        if self.source:
            return self.tool, self.rule, self.file, self.line
        return self.tool, self.rule, self.file, self.message

    @property
    def fingerprint(self) -> str:
        """A hash that recognises this finding in another commit, even if its line has moved."""
        content = self.source.split() or self.message
        return digest(self.tool, self.rule, self.file, content)[:_FINGERPRINT_LENGTH]

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.message} [{self.tool}: {self.rule}]"


class Frame(msgspec.Struct, frozen=True):
    """One call in a stack. Without debug information it has no file and no line."""

    function: str
    file: str | None
    line: int | None
    is_own: bool = False
    """Whether the file is one of the project's sources, and so named from the repository's root."""


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    """The call stack of a process that crashed or timed out. The innermost frame is first."""

    process: str
    signal: str | None = None
    frames: tuple[Frame, ...]


class PinnedDependency(msgspec.Struct, frozen=True, kw_only=True):
    """A dependency, at the commit that its ref named."""

    name: str
    git: str
    ref: str
    commit: str


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """One measurement of a metric. A benchmark's JSON gives several, such as one for each size."""

    name: str
    value: float
    unit: str | None = None
    base: float | None = None
    """The value at the base commit, if the two were compared."""
    metric: str
    size: int | None = None
    better: Literal["higher", "lower"] | None = None
    values: tuple[float, ...] = ()
    """In a comparison, the new value from each pair of runs. `value` is then their median."""
    base_values: tuple[float, ...] = ()
    """The base commit's value from each of the same pairs."""
    fault: Literal["limit", "regression", "noise"] | None = None
    has_max_regression: bool = False

    @property
    def change(self) -> str:
        """The change from the base commit, such as "+2.5%", or "" without a comparison.

        It is the median of each pair's change, so a machine whose speed drifts does not affect it.
        """
        pairs = zip(self.base_values, self.values, strict=True)
        changes = [(now - before) / abs(before) for before, now in pairs if before]
        return f"{median(changes):+.1%}" if changes else ""

    def shown(self, value: float | None) -> str:
        """Format a value with this measurement's unit. None gives an empty string."""
        if value is None:
            return ""
        # Four significant digits would need an exponent from 10,000 on.
        is_written_in_full = 10_000 <= abs(value) < 1e15
        number = f"{value:,.0f}" if is_written_in_full else f"{value:.4g}"
        return f"{number} {self.unit}" if self.unit else number

    def __str__(self) -> str:
        text = f"{self.name}: {self.shown(self.value)}"
        if self.base:
            text += f" ({self.change} from {self.shown(self.base)})"
        return text


INSTALLED_OUTSIDE = "they were installed outside $INSTALL_DIR"
"""The reason of the `LeftOut` that lists the files which a build's kept install lacks."""


class LeftOut(msgspec.Struct, frozen=True):
    """Inputs that a check did not judge, and why."""

    reason: str
    names: tuple[str, ...]


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """The tests that one part of a split job was given, and what it knows of the others."""

    whole: str | None
    """The name of the variant that is split."""
    number: int
    parts: int
    tests: tuple[str, ...]
    all_tests: str
    """A hash of the names of all the job's tests, as this part listed them."""
    total: int
    """How many those are."""


class FailedTry(msgspec.Struct, frozen=True, kw_only=True):
    """One try at a run that failed, under --repeat or before a retry."""

    number: int
    """From 1."""
    reason: str
    tests: tuple[str, ...] = ()
    """The tests that failed in it."""
    log: str | None = None


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of one run, which is one job in one cell and variant."""

    version: int = 1
    job: str
    cell: str | None
    variant: str | None
    status: Status
    reason: str | None = None
    allowed: bool = False
    """Whether the run failed and was allowed to, or was skipped because of such a failure."""
    cached: bool = False
    why: str | None = None
    """Why the result was not taken from a cache."""
    quick: bool = False
    """Whether the run trusted a kept build tree, as make would. The gate refuses such a result."""
    seconds: float = 0
    log: str | None = None
    axes: dict[str, str] = {}
    sweep: dict[str, str] = {}
    """The variant's value for each name of its job's sweep."""
    listed_as: str | None = None
    """With `sweep`: the name under `variants` that has that sweep, if it is not the job's own."""
    allowance: bool | str = False
    """The run's allow-failure: true, or the reason."""
    flaky: bool = False
    repeats: int | None = None
    """How often --repeat has run it."""
    failed_tries: tuple[FailedTry, ...] = ()
    step: str | None = None
    cause: Cause | None = None
    fix: str | None = None
    tests: TestCounts | None = None
    cases: tuple[Case, ...] = ()
    selects_tests: bool = False
    """Whether --test can choose among `cases`."""
    only_tests: tuple[str, ...] = ()
    """The globs of --test. Such a result does not stand for the whole job."""
    share: Share | None = None
    findings: tuple[Finding, ...] = ()
    tools: tuple[str, ...] = ()
    """The tools, such as the compiler or asan, that looked for findings in this run."""
    left_out: tuple[LeftOut, ...] = ()
    left_off: tuple[LeftOff, ...] = ()
    """The optional parts and dependencies that configure went without."""
    stacks: tuple[Stack, ...] = ()
    metrics: tuple[Measurement, ...] = ()
    against: str | None = None
    """The commit with which `metrics` were to be compared."""
    dependencies: tuple[PinnedDependency, ...] = ()
    breaks_abi: bool = False
    """Whether a library's ABI changed incompatibly, with a new soname or not."""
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
    """Whether the run was cross-compiled, and its programs ran under QEMU."""
    attempt: int = 1
    """Which of the CI service's attempts at the plan made this result."""
    measures_coverage: bool = False
    """Whether the run leaves line coverage when it passes."""

    @classmethod
    def of(cls, run: RunId, **details: Any) -> Self:
        """Make the result of a run. `details` are the remaining fields."""
        job, cell, variant = run
        return cls(job=job, cell=cell, variant=variant, **details)

    @property
    def id(self) -> RunId:
        return self.job, self.cell, self.variant

    @property
    def variant_without_sweep(self) -> str | None:
        """The variant as reports group it, with one name for all the combinations of a sweep."""
        return self.listed_as if self.sweep else self.variant

    @property
    def exit_status(self) -> ExitStatus:
        """The exit status that a command would have if this were its only result."""
        if self.status == "passed" or self.allowed:
            return ExitStatus.OK
        if self.status == "failed":
            return ExitStatus.FAILED
        return ExitStatus.MACHINE

    @property
    def cause_line(self) -> str:
        """The line that best explains a failure: the log's, or else the run's `reason`."""
        if self.cause:
            return self.cause.line
        return self.reason or ""

    @property
    def signature(self) -> str:
        """A key for grouping failures, which ignores the compiler, rank, host and address."""
        faults = [f"{figure.metric} {figure.fault}" for figure in self.metrics if figure.fault]
        if faults:
            return min(faults)
        line = self.cause_line
        place = _SOURCE_LINE.search(line)
        if place:
            return place[0]
        symbol = _UNDEFINED.search(line)
        if symbol:
            return f"undefined {symbol[1]}"
        return _VARYING_NUMBER.sub("N", _RANK_ON_HOST.sub("a rank", line))

    def tests_that(self, status: CaseStatus) -> list[str]:
        """List the names of the test cases that ended with a status."""
        return [case.name for case in self.cases if case.status == status]

    @property
    def has_max_regression(self) -> bool:
        return any(measurement.has_max_regression for measurement in self.metrics)

    @property
    def not_compared(self) -> list[Measurement]:
        """The measurements whose max-regression was not judged, for want of the base's value."""
        limited = [measurement for measurement in self.metrics if measurement.has_max_regression]
        return [measurement for measurement in limited if measurement.base is None]

    def as_failed_try(self, number: int, log: str | None) -> FailedTry:
        tests = tuple(self.tests_that("failed"))
        return FailedTry(number=number, reason=self.cause_line, tests=tests, log=log)

    def passed_after(self, failure: "Result") -> "Result":
        """Return this pass marked as flaky, with the cause of the earlier attempt's `failure`.

        Each test that failed in that attempt is marked as flaky too.
        """
        failed_tests = set(failure.tests_that("failed"))
        cases = tuple(replace(case, flaky=case.name in failed_tests) for case in self.cases)
        return replace(
            self,
            flaky=True,
            cases=cases,
            cause=failure.cause,
            reason=failure.reason,
            step=failure.step,
            fix=failure.fix,
            failed_tries=failure.failed_tries or (failure.as_failed_try(1, failure.log),),
        )
