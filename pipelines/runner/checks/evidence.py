"""What a job finds out, in frozen pieces that add up to the details of its result.

A job is a generator. It yields each piece as soon as it is known, and fails by raising, so a
failed run keeps all that it had found by then:

    yield Evidence(findings=warnings)
    require_no_findings(warnings)
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pipelines.errors import RunFailure
from pipelines.results.coverage import LineHits
from pipelines.results.left_off import LeftOff
from pipelines.results.result import (
    CompileCounts,
    Finding,
    LeftOut,
    Measurement,
    Share,
    Stack,
    TestCounts,
)
from pipelines.runner.checks.tests.cases import ReadCase
from pipelines.runner.reuse.reads import Reads
from pipelines.support.text import count, encodable

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Some of what a run has found out. A field that is left out says nothing."""

    # Of these, all pieces count.
    tools: Sequence[str] = ()
    """The tools, such as the compiler or asan, that can report findings in this run."""
    findings: Sequence[Finding] = ()
    left_out: Sequence[LeftOut] = ()
    notes: Sequence[str] = ()
    stacks: Sequence[Stack] = ()
    coverage: Sequence[LineHits] = ()
    step_times: dict[str, float] = field(default_factory=dict)
    """The time at which each step of a build began."""
    reads: Reads | None = None
    """What the run used of the sources. If no piece says, all of them count as used."""
    breaks_abi: bool = False
    lacks_branches: bool = False
    """Whether it compiled, and did not find out which `#if` branches that took."""

    # Of these, the last piece that has one counts.
    step: str | None = None
    """The step to blame if the run fails."""
    tests: TestCounts | None = None
    cases: Sequence[ReadCase] = ()
    share: Share | None = None
    measurements: Sequence[Measurement] = ()
    compiles: CompileCounts | None = None
    left_off: Sequence[LeftOff] = ()
    tree: str = ""
    """For a build: the hash of what it left."""
    obstacle: str | None = None
    """Why even a pass must not be cached."""

    def __add__(self, later: "Evidence") -> "Evidence":
        reads = self.reads or later.reads
        if self.reads and later.reads:
            reads = self.reads | later.reads
        return Evidence(
            tools=(*self.tools, *later.tools),
            findings=(*self.findings, *later.findings),
            left_out=(*self.left_out, *later.left_out),
            notes=(*self.notes, *later.notes),
            stacks=(*self.stacks, *later.stacks),
            coverage=(*self.coverage, *later.coverage),
            step_times=self.step_times | later.step_times,
            reads=reads,
            breaks_abi=self.breaks_abi or later.breaks_abi,
            lacks_branches=self.lacks_branches or later.lacks_branches,
            step=later.step or self.step,
            tests=later.tests or self.tests,
            cases=later.cases or self.cases,
            share=later.share or self.share,
            measurements=later.measurements or self.measurements,
            compiles=later.compiles or self.compiles,
            left_off=later.left_off or self.left_off,
            tree=later.tree or self.tree,
            obstacle=later.obstacle or self.obstacle,
        )


Finds = Generator[Evidence, None, T]
"""A part of a job that yields evidence, and then returns a T: `value = yield from part()`."""


@dataclass(frozen=True)
class Attempt:
    """One try at a run: all that it yielded, and the error that ended it if it did not pass."""

    evidence: Evidence
    error: Exception | None


def attempt(job: Iterator[Evidence]) -> Attempt:
    """Run a job to its end. No error escapes."""
    evidence = Evidence()
    try:
        for piece in job:
            evidence += piece
    except Exception as error:
        return Attempt(evidence, error)
    return Attempt(evidence, None)


def note(text: str) -> Evidence:
    """Make the evidence that is one remark for the user."""
    return Evidence(notes=[text])


def left_out(reason: str, names: Iterable[str]) -> Evidence:
    """Make the evidence that some inputs were not judged. With no names, it says nothing."""
    shown = tuple(map(encodable, names))
    return Evidence(left_out=[LeftOut(reason, shown)] if shown else [])


class FoundFault(RunFailure):
    """A run has findings that fail it. Unlike another failure, it is never retried."""

    def __init__(self, cause: str, fix: str, first: Finding) -> None:
        super().__init__(cause, fix, category="test")
        self.first = first


def require_no_findings(findings: Sequence[Finding], cause: str = "", fix: str = "") -> None:
    """Fail if there are findings. The one to show is the first that has a line of source."""
    if findings:
        first = min(findings, key=lambda finding: (not finding.source, finding.file, finding.line))
        raise FoundFault(cause or count(len(findings), "finding"), fix, first)
