"""A report's findings as SARIF 2.1.0, with a run for each tool."""

from urllib.parse import quote

from pipelines.results.findings import Merged
from pipelines.results.report import Report
from pipelines.results.storage import encode

_STATES = {True: {"baselineState": "new"}, False: {"baselineState": "unchanged"}, None: {}}


def render_sarif(report: Report) -> bytes:
    """Code scanning wants a run even with no finding, and closes a tool's alerts only by one."""
    tools = {tool for each in report.results for tool in each.tools} or {"pipelines"}
    by_tool: dict[str, list[Merged]] = {tool: [] for tool in tools}
    for each in report.findings:
        by_tool.setdefault(each.finding.tool, []).append(each)
    runs = [
        {
            "tool": {
                "driver": {
                    "name": tool,
                    "rules": [{"id": rule} for rule in sorted({e.finding.rule for e in found})],
                }
            },
            "invocations": [{"executionSuccessful": _saw_everything(tool, report)}],
            "results": list(map(_result, found)),
        }
        for tool, found in sorted(by_tool.items())
    ]
    return encode({"version": "2.1.0", "runs": runs})


def _saw_everything(tool: str, report: Report) -> bool:
    """A run that stopped before its tests has no findings, and is not clean for that."""
    runs = (each for each in report.results if tool in each.tools or not each.tools)
    ended = (r.status == "passed" or (r.cause and r.cause.category == "test") for r in runs)
    return all(ended) and not report.missing


def _result(merged: Merged) -> dict[str, object]:
    finding = merged.finding
    place = {
        "artifactLocation": {"uri": quote(finding.file or "matrix.yaml")},  # none would be refused
        "region": {"startLine": max(finding.line, 1), "snippet": {"text": finding.source}},
    }
    return {
        "ruleId": finding.rule,
        "level": "error" if any(each.status == "failed" for each in merged.results) else "warning",
        "message": {"text": finding.message},
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"pipelines/v1": finding.fingerprint},
        "properties": {"cells": list(dict.fromkeys(each.cell for each in merged.results))},
        **_STATES[merged.is_new],
    }
