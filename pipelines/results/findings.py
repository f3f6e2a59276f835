"""Merges the findings of many runs, and tells new findings from those of the baseline."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from pipelines.results.result import Finding, Result

KnownFindings = dict[str, list[str]]
"""For each job that has run to its end, the fingerprints of its findings."""


class MergedFinding(msgspec.Struct, frozen=True):
    """One finding, with the result of every run that reported it."""

    finding: Finding
    results: list[Result]
    is_new: bool | None
    """Whether the baseline lacks the finding. None if there is no baseline."""


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Remove duplicates, keeping the first finding of each identity."""
    by_identity: dict[object, Finding] = {}
    for finding in findings:
        by_identity.setdefault(finding.identity, finding)
    return list(by_identity.values())


def merge_findings(
    results: Sequence[Result], known: Mapping[str, list[str]] | None
) -> list[MergedFinding]:
    """List each finding of the results once: new findings first, then by file and line.

    `known` has the baseline's fingerprints by job, or is None without a baseline. A finding that
    has only moved to another line is not new.
    """
    reported_by: dict[object, list[Result]] = {}
    findings = []
    for result in results:
        for finding in result.findings:
            identity = finding.identity
            if identity not in reported_by:
                reported_by[identity] = []
                findings.append(finding)
            reported_by[identity].append(result)
    findings.sort(key=lambda finding: (finding.file, finding.line, finding.rule))

    # Equal source lines share a fingerprint, so each known one accounts for just one finding.
    unclaimed: Counter[str] = Counter()
    for fingerprints in (known or {}).values():
        unclaimed |= Counter(fingerprints)

    merged_findings = []
    for finding in findings:
        is_old = unclaimed[finding.fingerprint] > 0
        unclaimed[finding.fingerprint] -= 1
        is_new = None if known is None else not is_old
        merged_findings.append(MergedFinding(finding, reported_by[finding.identity], is_new))
    return sorted(merged_findings, key=lambda merged: not merged.is_new)


def known_from(results: Sequence[Result]) -> KnownFindings:
    """Return the fingerprints of each job's findings, to serve as a baseline.

    A job is left out if none of its runs passed or had a finding: it may not have looked.
    """
    known: KnownFindings = {}
    for result in results:
        has_looked = result.status == "passed" or result.findings
        if has_looked and result.job not in known:
            job_results = [other for other in results if other.job == result.job]
            job_findings = merge_findings(job_results, {})
            known[result.job] = [merged.finding.fingerprint for merged in job_findings]
    return known
