"""NVIDIA's compute-sanitizer."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from pipelines.config.model import Settings, Variant
from pipelines.errors import RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.base import Conclusion, Supervisor, Trace
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.model import InstrumentFlags
from pipelines.support.text import slug

# It follows a program's children by itself, and loses the status of one that never calls CUDA.
_COMMAND = """\
export PIPELINES_SUPERVISED=1
status=$(mktemp) && echo 125 >"$status"
compute-sanitizer --tool %s --target-processes all --require-cuda-init no --strip-paths no \\
  --log-file "$report" bash -c '"$@"; echo $? >"$0"' "$status" "$@"
[[ -s $report ]] || echo 'Error: it wrote no report' >"$report"
exit "$(<"$status")"\
"""
_PREFIX = re.compile(r"^=========[ ]?", re.MULTILINE)
_BLOCK = re.compile(r"^(\S.*)\n((?: .*\n)*)", re.MULTILINE)
_PLACE = re.compile(r" in ([^\s:]+):(\d+)|Frame: ?(/[^\s:]+):(\d+)")
_SUMMARY = re.compile(r"^(?:ERROR|RACECHECK) SUMMARY: (\d+) (?:error|hazard).*", re.MULTILINE)
_NO_CUDA = "before first instrumented API call"
_NO_FAULT = re.compile(rf"COMPUTE-SANITIZER|\w+ SUMMARY|.*{_NO_CUDA}|.*application returned an err")


class ComputeSanitizer(Supervisor):
    """Its tools do not work together, so the job runs once for each."""

    name = "compute-sanitizer"
    slowdown = 20
    cuda_packages = ("compute-sanitizer",)

    def is_on(self, settings: Settings, job: Variant) -> bool:
        return bool(job.compute_sanitizer)

    def flags(self, settings: Settings) -> InstrumentFlags:
        return InstrumentFlags(nvcc=("-lineinfo",))

    def passes(self, job: Variant) -> list[Variant]:
        tools = dict.fromkeys(job.compute_sanitizer)
        return [replace(job, compute_sanitizer=(tool,)) for tool in tools]

    def command(self, layout: SiteLayout) -> str:
        return _COMMAND % layout.spec.job.compute_sanitizer[0]

    def read(self, report: str, places: SourceLocator) -> list[Finding]:
        text = _PREFIX.sub("", report) + "\n"
        found = list(self._faults(text, places))
        summary = _SUMMARY.search(text)
        if not found and (summary[1] != "0" if summary else _NO_CUDA not in text):
            message = summary[0] if summary else "it ended with no summary"
            return [places.finding(self.name, "error", "", 0, message)]
        return found

    def _faults(self, text: str, places: SourceLocator) -> Iterator[Finding]:
        for title, details in _BLOCK.findall(text):
            if _NO_FAULT.match(title):
                continue
            message = re.sub(r"^(Error|Warning): | at (0x| ?.*\+0x).*", "", title)
            frames = ((a or c, b or d) for a, b, c, d in _PLACE.findall(f"{title}\n{details}"))
            path, line = places.first_own(frames)
            rule = slug(" ".join(re.findall(r"\b[A-Za-z]+\b", message)[:2]))
            if _NO_CUDA in text:
                rule = "error"
                message = f"it failed, and watched no CUDA program: {message}"
            yield places.finding(self.name, rule, path, line, message)

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        if all(_NO_CUDA in text for text in self.own_reports(trace.reports)):
            fix = "The job needs `gpus: all`, and must run a program of the cell that calls CUDA."
            raise RunFailure(f"{self.name} watched no CUDA program", fix, category="test")
        return Conclusion()


INSTRUMENT = ComputeSanitizer()
