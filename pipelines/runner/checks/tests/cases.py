"""A result for each test, from JUnit files and from Automake's .trs files."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from msgspec.structs import astuple, replace

from pipelines.errors import RunFailure
from pipelines.results.result import Case, CaseStatus
from pipelines.runner.sites.cell.protocol import AutomakeTest
from pipelines.support.text import decode_text

MESONS_JUNIT = "testlog.junit.xml"
RAN_NO_TEST = re.compile(  # GoogleTest's, Catch2's and doctest's, which may be in colour
    r"(?<!\d)0 tests from 0 test \w+ ran|(?:^|(?<=\dm)|(?<=: ))No tests ran|test cases: +0 \|",
    re.MULTILINE,
)

_IDLE = "it ran no test: "
_TRS_RESULT = re.compile(r"^:test-result: *(\w+)", re.MULTILINE)
_JUNIT_ROOT = re.compile(r"(?:[^<]|<[?!].*?>)*+<(?:\w+:)?testsuites?[\s>/]", re.DOTALL)
_NAMED_AS_JUNIT = re.compile(r"(?i:junit)|^TEST-")
_AUTOMAKE_FOOTER = re.compile(r"^(SKIP|FAIL|XPASS|ERROR) .* \(exit status: \d+\)$", re.MULTILINE)


class ReadCase(NamedTuple):
    """A test's result, with what it printed."""

    case: Case
    output: str

    @property
    def ran_nothing(self) -> bool:
        return self.output.startswith(_IDLE)

    def marked_flaky(self, is_flaky: bool) -> "ReadCase":
        return ReadCase(replace(self.case, flaky=is_flaky), self.output)


def read_trs(tests: Iterable[AutomakeTest]) -> Iterator[ReadCase]:
    for name, results, times, output in map(astuple, tests):
        words = set(_TRS_RESULT.findall(results))
        status: CaseStatus = "failed"
        if words <= {"PASS", "XFAIL", "SKIP"} and words:
            status = "skipped" if words == {"SKIP"} else "passed"
        born, ended = map(float, times.split() or (0, 0))
        seconds = ended - born if born else 0
        yield read_case(
            name.removesuffix(".trs"), status, seconds, _AUTOMAKE_FOOTER.sub("", output)
        )


def junit_files(folder: Path) -> Iterator[Path]:
    """Yield those that start as one does, and those that are named as one and are empty."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".xml", ".junit") and path.is_file():
            with path.open("rb") as file:
                start = decode_text(file.read(1 << 16))
            is_empty = not start.strip() and _NAMED_AS_JUNIT.search(path.name)
            if is_empty or path.name == "own.xml" or _JUNIT_ROOT.match(start):
                yield path


def read_junit(path: Path) -> Iterator[ReadCase]:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise RunFailure(f"the JUnit file is not XML: {error}", category="test") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    by_meson = path.name == MESONS_JUNIT
    for test in root.iter("testcase"):
        name = _name(test.get("classname", ""), test.get("name", ""), by_meson=by_meson)
        yield _read_element(name, test)
    for suite in (each for each in root.iter() if each.tag in ("testsuite", "testsuites")):
        counts_faults = any(suite.get(key, "0") not in ("0", "") for key in ("errors", "failures"))
        names_faults = any(each.tag in ("error", "failure") for each in suite.iter())
        if _faults(suite) or (counts_faults and not names_faults):
            said = _said(_faults(suite)) or "the suite counts failures that it does not name"
            yield read_case(suite.get("name") or "the suite", "failed", 0, said)


def _read_element(name: str, test: ElementTree.Element) -> ReadCase:
    outcomes = [*_faults(test), *test.findall("skipped")]
    status: CaseStatus = "passed"
    # CTest calls a test whose program is missing skipped, and yet fails.
    if _faults(test) or _said(outcomes) == "Unable to find executable":
        status = "failed"
    elif outcomes or test.get("status") in ("disabled", "notrun"):
        status = "skipped"
    output = _said([*outcomes, *test.findall("system-out"), *test.findall("system-err")])
    try:
        seconds = float(test.get("time", "").replace(",", ""))
    except ValueError:
        seconds = 0
    return read_case(name, status, seconds, output or test.get("status", ""))


def _faults(parent: ElementTree.Element) -> list[ElementTree.Element]:
    return [each for each in parent if each.tag in ("failure", "error")]


def _said(elements: Iterable[ElementTree.Element]) -> str:
    texts = (text for each in elements for text in (each.get("message"), each.text))
    return "\n".join(filter(None, texts))


def one_for_each_name(cases: Iterable[ReadCase]) -> list[ReadCase]:
    """Keep the worst of tests that share a name, or that a command ran twice."""
    order = ("skipped", "passed", "failed")
    by_status = sorted(cases, key=lambda each: order.index(each.case.status))
    return sorted({each.case.name: each for each in by_status}.values(), key=lambda e: e.case.name)


def _name(group: str, name: str, *, by_meson: bool) -> str:
    """Name a test as its runner's own selection does, with any part of it after a slash."""
    if by_meson:  # its group is the project, or project.test for the parts of one test
        test = group.partition(".")[2] if name[:1].isdigit() or not group.count(".") else ""
        return "/".join(filter(None, (_without_suite(test), _without_suite(name))))
    return name if group in ("", name) else f"{group}/{name}"


def _without_suite(name: str) -> str:
    return name.rpartition(" / ")[2] if " / " in name else re.sub(r"^(\S+ - )?[\w.+-]+:", "", name)


def read_case(name: str, status: CaseStatus, seconds: float, output: str) -> ReadCase:
    if status == "passed" and (idle := RAN_NO_TEST.search(output)):
        status = "failed"
        output = f"{_IDLE}{idle[0]}"
    last = output.strip().rpartition("\n")[2][:200] if status == "skipped" else ""
    seconds = round(max(seconds, 0), 3) if math.isfinite(seconds) else 0
    case = Case(name=name, status=status, seconds=seconds, message=last or None)
    return ReadCase(case, output[-8000:] if status == "failed" else "")


def idle_tests(logs: str) -> Iterator[ReadCase]:
    """Yield the tests of CTest's and Meson's logs that ran none of theirs."""
    _, *parts = re.split(r"(?m)^(?:\d+/\d+ Test:|test:) +(.*)$", logs)
    for name, output in zip(parts[::2], parts[1::2], strict=True):
        if RAN_NO_TEST.search(output):
            yield read_case(_without_suite(name), "passed", 0, output)
