"""A report's findings as SARIF 2.1.0, with a run for each tool."""

from urllib.parse import quote

from pipelines.results.findings import MergedFinding
from pipelines.results.report import Report
from pipelines.results.storage import encode


def render_sarif(report: Report) -> bytes:
    """Write a report's findings as SARIF.

    A tool with no findings still gets a run: GitHub's code scanning refuses a file without runs,
    and closes a tool's alerts only when it sees a run of that tool.
    """
    findings_by_tool: dict[str, list[MergedFinding]] = {}
    for result in report.results:
        for tool in result.tools:
            findings_by_tool[tool] = []
    if not findings_by_tool:
        findings_by_tool["pipelines"] = []
    for merged in report.findings:
        findings_by_tool.setdefault(merged.finding.tool, []).append(merged)
    runs = [_sarif_run(tool, findings_by_tool[tool], report) for tool in sorted(findings_by_tool)]
    return encode({"version": "2.1.0", "runs": runs})


def _sarif_run(tool: str, findings: list[MergedFinding], report: Report) -> dict[str, object]:
    rules = sorted({merged.finding.rule for merged in findings})
    return {
        "tool": {"driver": {"name": tool, "rules": [{"id": rule} for rule in rules]}},
        "invocations": [{"executionSuccessful": _saw_everything(tool, report)}],
        "results": [_sarif_result(merged) for merged in findings],
    }


def _saw_everything(tool: str, report: Report) -> bool:
    """Say whether every run that may use a tool got as far as its tests.

    A run that stopped earlier has no findings, but that does not show that the code is clean.
    """
    if report.missing:
        return False
    for result in report.results:
        may_use_tool = tool in result.tools or not result.tools
        failed_in_tests = result.cause and result.cause.category == "test"
        if may_use_tool and result.status != "passed" and not failed_in_tests:
            return False
    return True


def _sarif_result(merged: MergedFinding) -> dict[str, object]:
    finding = merged.finding
    location = {
        # Code scanning refuses a result that has no file.
        "artifactLocation": {"uri": quote(finding.file or "matrix.yaml")},
        "region": {"startLine": max(finding.line, 1), "snippet": {"text": finding.source}},
    }
    is_in_failed_run = any(result.status == "failed" for result in merged.results)
    cells = list(dict.fromkeys(result.cell for result in merged.results))
    sarif_result: dict[str, object] = {
        "ruleId": finding.rule,
        "level": "error" if is_in_failed_run else "warning",
        "message": {"text": finding.message},
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"pipelines/v1": finding.fingerprint},
        "properties": {"cells": cells},
    }
    if merged.is_new is not None:
        sarif_result["baselineState"] = "new" if merged.is_new else "unchanged"
    return sarif_result
