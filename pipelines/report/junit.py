"""A report as JUnit XML: a suite for each job, and a case for each run and for each test."""

from xml.etree import ElementTree

from pipelines.errors import ExitStatus
from pipelines.matrix.plan import RunId
from pipelines.results.report import Report
from pipelines.results.result import Result
from pipelines.support.text import printable

# The element for a run that did not pass. An allowed failure exits with OK, so it is "skipped".
_TAG_BY_EXIT_STATUS = {
    ExitStatus.FAILED: "failure",
    ExitStatus.MACHINE: "error",
    ExitStatus.OK: "skipped",
}
_TAG_COUNTED_BY_ATTRIBUTE = {"failures": "failure", "errors": "error", "skipped": "skipped"}

_GATE: RunId = ("gate", None, None)


class _JUnitDocument:
    """A <testsuites> element that gains a suite for each job as test cases are added."""

    def __init__(self, name: str) -> None:
        self._root = ElementTree.Element("testsuites", name=printable(name))
        self._suites: dict[str, ElementTree.Element] = {}

    def add_case(self, run: RunId, seconds: float = 0, test: str = "") -> ElementTree.Element:
        """Add and return the <testcase> of a run, or with `test`, of one of the run's tests."""
        job, cell, variant = run
        if job not in self._suites:
            self._suites[job] = ElementTree.SubElement(self._root, "testsuite", name=job)
        run_name = cell or job
        if variant:
            run_name += f" ({variant})"
        if test:
            classname = f"{job}.{printable(run_name)}"
            name = printable(test)
        else:
            classname = job
            name = printable(run_name)
        return ElementTree.SubElement(
            self._suites[job], "testcase", classname=classname, name=name, time=str(seconds)
        )

    def to_xml(self) -> bytes:
        """Fill in the counts of every suite, and return the document."""
        for element in (self._root, *self._suites.values()):
            element.set("tests", str(len(element.findall(".//testcase"))))
            for attribute, tag in _TAG_COUNTED_BY_ATTRIBUTE.items():
                element.set(attribute, str(len(element.findall(f".//{tag}"))))
        ElementTree.indent(self._root)
        return bytes(ElementTree.tostring(self._root, "utf-8", xml_declaration=True))


def render_junit(report: Report) -> bytes:
    """Write a report as JUnit XML. Missing runs and the gate's objections are test cases too."""
    document = _JUnitDocument(report.project)
    for result in report.results:
        _add_run(document, result)
        _add_tests(document, result)
    for run in report.missing:
        ElementTree.SubElement(document.add_case(run.id), "error", message="the run left no result")
    if report.objections:
        message = printable("; ".join(report.objections))
        ElementTree.SubElement(document.add_case(_GATE), "failure", message=message)
    return document.to_xml()


def _add_run(document: _JUnitDocument, result: Result) -> None:
    """Add a test case for a whole run, with the cause if the run did not pass."""
    element = document.add_case(result.id, result.seconds)
    if result.status == "passed":
        if result.flaky:
            _add_flaky_failures(element, result)
        return
    tag = _TAG_BY_EXIT_STATUS[result.exit_status]
    outcome = ElementTree.SubElement(element, tag, message=printable(result.cause_line))
    if result.cause and tag != "skipped":
        outcome.set("type", result.cause.category)
        lines = [result.reason or "", *result.cause.context]
        outcome.text = "\n".join(map(printable, lines))


def _add_flaky_failures(element: ElementTree.Element, result: Result, test: str = "") -> None:
    """Add each failure before a pass, in the form of Maven's Surefire, which CI services read."""
    tries = [failed for failed in result.failed_tries if not test or test in failed.tests]
    # A test that its own runner repeated failed in the run's one log.
    for failed in tries or [result.as_failed_try(1, result.log)]:
        flaky = ElementTree.SubElement(element, "flakyFailure", type="flaky")
        flaky.set("message", printable(failed.reason))
        if failed.log:
            ElementTree.SubElement(flaky, "stackTrace").text = printable(f"See {failed.log}")


def _add_tests(document: _JUnitDocument, result: Result) -> None:
    """Add a test case for each test of a run. A failure that was allowed shows as skipped."""
    for case in result.cases:
        element = document.add_case(result.id, case.seconds, case.name)
        if case.status == "passed":
            if case.flaky:
                _add_flaky_failures(element, result, case.name)
            continue
        is_failure = case.status == "failed" and result.exit_status != ExitStatus.OK
        tag = "failure" if is_failure else "skipped"
        ElementTree.SubElement(element, tag, message=printable(case.message or ""))
