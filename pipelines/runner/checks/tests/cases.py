"""Reads a result for each test, from JUnit files and from Automake's .trs files."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from msgspec.structs import replace

from pipelines.errors import RunFailure
from pipelines.results.result import Case, CaseStatus
from pipelines.runner.sites.cell.protocol import AutomakeTest
from pipelines.support.text import decode_text

MESONS_JUNIT = "testlog.junit.xml"

RAN_NO_TEST = re.compile(
    r"(?<!\d)0 tests from 0 test \w+ ran"  # GoogleTest: "0 tests from 0 test suites ran"
    r"|(?:^|(?<=\dm)|(?<=: ))No tests ran"  # Catch2
    r"|test cases: +0 \|",  # doctest
    re.MULTILINE,
)
"""Matches the line, which may be in colour, in which a test program says that it ran no test."""

_OWN_JUNIT = "own.xml"  # the file at $PIPELINES_JUNIT
_IDLE_PREFIX = "it ran no test: "
_BEST_TO_WORST = ("skipped", "passed", "failed")
_FAULT_TAGS = ("failure", "error")
_SNIFFED_BYTES = 1 << 16
_LONGEST_SKIP_REASON = 200
_LONGEST_OUTPUT = 8000

# ":test-result: PASS"
_TRS_RESULT = re.compile(r"^:test-result: *(\w+)", re.MULTILINE)
# "FAIL parser.test (exit status: 1)", which Automake appends to a test's log
_AUTOMAKE_FOOTER = re.compile(r"^(SKIP|FAIL|XPASS|ERROR) .* \(exit status: \d+\)$", re.MULTILINE)
# '<?xml version="1.0"?> <!-- a comment --> <testsuites '
_JUNIT_START = re.compile(r"(?:[^<]|<[?!].*?>)*+<(?:\w+:)?testsuites?[\s>/]", re.DOTALL)
# "junit.xml" or "TEST-parser.xml"
_JUNIT_NAME = re.compile(r"(?i:junit)|^TEST-")
# "unit - project:" in Meson's "unit - project:parser"
_MESON_SUITE = re.compile(r"^(\S+ - )?[\w.+-]+:")
# "2/9 Test: parser" in CTest's log, or "test:         parser" in Meson's
TEST_HEADING = re.compile(r"(?m)^(?:\d+/\d+ Test:|test:) +(.*)$")


class ReadCase(NamedTuple):
    """A test's result, with the end of its output if it failed."""

    case: Case
    output: str

    @property
    def ran_nothing(self) -> bool:
        """Whether the test counts as failed because its program ran no test of its own."""
        return self.output.startswith(_IDLE_PREFIX)

    def marked_flaky(self, is_flaky: bool) -> "ReadCase":
        """Return a copy that says whether the test passed only when it was repeated."""
        return ReadCase(replace(self.case, flaky=is_flaky), self.output)


def read_case(name: str, status: CaseStatus, seconds: float, output: str) -> ReadCase:
    """Make a test's result from what its runner said. A pass that ran no test is a failure."""
    if status == "passed":
        idle_line = RAN_NO_TEST.search(output)
        if idle_line:
            status = "failed"
            output = f"{_IDLE_PREFIX}{idle_line[0]}"
    skip_reason = None
    if status == "skipped":
        last_line = output.strip().rpartition("\n")[2]
        skip_reason = last_line[:_LONGEST_SKIP_REASON] or None
    seconds = round(max(seconds, 0), 3) if math.isfinite(seconds) else 0
    case = Case(name=name, status=status, seconds=seconds, message=skip_reason)
    kept_output = output[-_LONGEST_OUTPUT:] if status == "failed" else ""
    return ReadCase(case, kept_output)


def one_for_each_name(cases: Iterable[ReadCase]) -> list[ReadCase]:
    """Sort tests by name. Keep the worst of those that share one, or that a command ran twice."""
    worst_last = sorted(cases, key=lambda test: _BEST_TO_WORST.index(test.case.status))
    by_name = {test.case.name: test for test in worst_last}
    return [by_name[name] for name in sorted(by_name)]


def idle_tests(logs: str) -> Iterator[ReadCase]:
    """Yield a failure for each test in CTest's and Meson's logs whose program ran no test."""
    _, *names_and_outputs = TEST_HEADING.split(logs)
    names = names_and_outputs[::2]
    outputs = names_and_outputs[1::2]
    for name, output in zip(names, outputs, strict=True):
        if RAN_NO_TEST.search(output):
            yield read_case(_without_suite(name), "passed", 0, output)


def read_trs(tests: Iterable[AutomakeTest]) -> Iterator[ReadCase]:
    """Yield a result for each of Automake's .trs files."""
    for test in tests:
        name = test.path.removesuffix(".trs")
        output = _AUTOMAKE_FOOTER.sub("", test.output)
        yield read_case(name, _trs_status(test), _trs_seconds(test), output)


def _trs_status(test: AutomakeTest) -> CaseStatus:
    """Combine the results in a .trs file, where a TAP test has one for each of its parts."""
    results = set(_TRS_RESULT.findall(test.results))
    if results == {"SKIP"}:
        return "skipped"
    if results and results <= {"PASS", "XFAIL", "SKIP"}:
        return "passed"
    return "failed"


def _trs_seconds(test: AutomakeTest) -> float:
    """Tell how long a test took from the two times of its log, or return 0 if they are unknown."""
    times = [float(time) for time in test.times.split()]
    if not times:
        return 0
    created, last_written = times
    return last_written - created if created else 0


def junit_files(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder that start as JUnit does, or are empty but named as JUnit."""
    for path in sorted(folder.rglob("*")):
        if path.suffix not in (".xml", ".junit") or not path.is_file():
            continue
        with path.open("rb") as file:
            start = decode_text(file.read(_SNIFFED_BYTES))
        is_empty_junit = not start.strip() and _JUNIT_NAME.search(path.name)
        if is_empty_junit or path.name == _OWN_JUNIT or _JUNIT_START.match(start):
            yield path


def read_junit(path: Path) -> Iterator[ReadCase]:
    """Yield a result for each test of a JUnit file, and for each suite that failed by itself."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise RunFailure(f"the JUnit file is not XML: {error}", category="test") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # drops the XML namespace

    for test in root.iter("testcase"):
        group = test.get("classname", "")
        name = test.get("name", "")
        if path.name == MESONS_JUNIT:
            name = _meson_test_name(group, name)
        elif group not in ("", name):
            name = f"{group}/{name}"
        yield _read_testcase(name, test)

    for element in root.iter():
        if element.tag in ("testsuite", "testsuites") and _suite_itself_failed(element):
            output = _text_of(_faults(element)) or "the suite counts failures that it does not name"
            yield read_case(element.get("name") or "the suite", "failed", 0, output)


def _suite_itself_failed(suite: ElementTree.Element) -> bool:
    """Say whether a suite has a failure that none of its tests accounts for."""
    if _faults(suite):
        return True
    counts_faults = any(suite.get(key, "0") not in ("0", "") for key in ("errors", "failures"))
    names_faults = any(element.tag in _FAULT_TAGS for element in suite.iter())
    return counts_faults and not names_faults


def _read_testcase(name: str, test: ElementTree.Element) -> ReadCase:
    faults = _faults(test)
    skips = test.findall("skipped")
    status: CaseStatus = "passed"
    # CTest calls a test whose program is missing skipped, and yet fails.
    if faults or _text_of(skips) == "Unable to find executable":
        status = "failed"
    elif skips or test.get("status") in ("disabled", "notrun"):
        status = "skipped"
    output = _text_of([*faults, *skips, *test.findall("system-out"), *test.findall("system-err")])
    try:
        seconds = float(test.get("time", "").replace(",", ""))
    except ValueError:  # many runners give no time
        seconds = 0
    return read_case(name, status, seconds, output or test.get("status", ""))


def _faults(parent: ElementTree.Element) -> list[ElementTree.Element]:
    """List the <failure> and <error> elements directly under a test or a suite."""
    return [child for child in parent if child.tag in _FAULT_TAGS]


def _text_of(elements: Iterable[ElementTree.Element]) -> str:
    """Join the messages and the bodies of elements such as <failure>."""
    texts: list[str | None] = []
    for element in elements:
        texts += [element.get("message"), element.text]
    return "\n".join(text for text in texts if text)


def _meson_test_name(group: str, name: str) -> str:
    """Name a test as Meson's own selection does, with any part of the test after a slash.

    The group is the project, or project.test for the numbered parts of one test.
    """
    is_part = name[:1].isdigit()
    parent = group.partition(".")[2] if is_part else ""
    names = [_without_suite(parent), _without_suite(name)]
    return "/".join(name for name in names if name)


def _without_suite(name: str) -> str:
    """Return "parser" for Meson's "project:unit / parser" and "unit - project:parser"."""
    if " / " in name:
        return name.rpartition(" / ")[2]
    return _MESON_SUITE.sub("", name)
