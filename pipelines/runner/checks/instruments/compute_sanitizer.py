"""NVIDIA's compute-sanitizer, which finds faults in the code that runs on a GPU."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from pipelines.config.model import Settings, Variant
from pipelines.errors import RunFailure
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.base import Conclusion, Trace
from pipelines.runner.checks.instruments.preloading import Supervisor
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.model import InstrumentFlags
from pipelines.support.shell import assignments, read_script
from pipelines.support.text import slug

# "========= ", with which each line of a report starts. The patterns below are for what is left.
_LINE_PREFIX = re.compile(r"^=========[ ]?", re.MULTILINE)
# A title, such as "Invalid __global__ write of size 4 bytes", and the indented lines under it.
_BLOCK = re.compile(r"^(\S.*)\n((?: .*\n)*)", re.MULTILINE)
# "at fill+0x70 in /src/fill.cu:7", or "Host Frame: /src/main.c:12"
_PLACE = re.compile(
    r" in (?P<path>[^\s:]+):(?P<line>\d+)|Frame: ?(?P<frame_path>/[^\s:]+):(?P<frame_line>\d+)"
)
# "ERROR SUMMARY: 2 errors", or "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"
_SUMMARY = re.compile(
    r"^(?:ERROR|RACECHECK) SUMMARY: (?P<faults>\d+) (?:error|hazard).*", re.MULTILINE
)
# Of "Target application terminated before first instrumented API call"
_NEVER_CALLED_CUDA = "before first instrumented API call"
# The titles that tell of no fault, such as "COMPUTE-SANITIZER" and "ERROR SUMMARY: 0 errors"
_HARMLESS_TITLE = re.compile(
    rf"COMPUTE-SANITIZER|\w+ SUMMARY|.*{_NEVER_CALLED_CUDA}|.*application returned an err"
)
# What a message leaves out of a title: "Error: ", and " at 0x7f20…" or " at fill+0x70 in …"
_SEVERITY_OR_ADDRESS = re.compile(r"^(Error|Warning): | at (0x| ?.*\+0x).*")
_FAILED_CALL = "Program hit "
# "in /usr/lib/libnccl.so.2", or in older versions "Host Frame:/usr/lib/libnccl.so.2 [0x4f2a]"
_BINARY_OF_FRAME = re.compile(r"(?:^(?=/)|\sin )(?P<path>[^\s:]+)(?=\s*$| \[)", re.MULTILINE)
_CUDA_ITSELF = re.compile(r"\blib(cuda|cudart|sanitizer-\w+)\.so")
_INSTALLED_IN = ("/usr/", "/lib", "/opt/")
# "Invalid" and "write", but not "__global__" or "4"
_PLAIN_WORD = re.compile(r"\b[A-Za-z]+\b")


class ComputeSanitizer(Supervisor):
    """Runs each of the project's programs under compute-sanitizer's tools, such as memcheck."""

    name = "compute-sanitizer"
    slowdown = 20
    cuda_packages = ("compute-sanitizer",)

    def is_on(self, settings: Settings, job: Variant) -> bool:
        """Say whether the job names any of compute-sanitizer's tools."""
        return bool(job.compute_sanitizer)

    def flags(self, settings: Settings) -> InstrumentFlags:
        """Return the flag of nvcc that lets reports name source lines."""
        return InstrumentFlags(nvcc=("-lineinfo",))

    def passes(self, job: Variant) -> list[Variant]:
        """List the job once for each tool, since the tools do not work together."""
        tools = dict.fromkeys(job.compute_sanitizer)
        return [replace(job, compute_sanitizer=(tool,)) for tool in tools]

    def command(self, layout: SiteLayout) -> str:
        """Write the bash that runs "$@" under the one tool of this pass."""
        job = layout.spec.job
        inputs = {
            "sanitizer_tool": job.compute_sanitizer[0],
            "own_options": job.compute_sanitizer_options,
        }
        return assignments(inputs) + read_script(__file__, "compute-sanitizer.sh")

    def read(self, report: str, places: SourceLocator) -> list[Finding]:
        """Read one process's report. A report that does not end cleanly is a finding too."""
        text = _LINE_PREFIX.sub("", report) + "\n"
        findings = list(self._faults(text, places))
        if findings:
            return findings
        summary = _SUMMARY.search(text)
        excused = sum(_is_librarys_own_call(*block) for block in _BLOCK.findall(text))
        if summary and int(summary["faults"]) > excused:
            return [places.finding(self.name, "error", "", 0, summary[0])]
        if not summary and _NEVER_CALLED_CUDA not in text:
            return [places.finding(self.name, "error", "", 0, "it ended with no summary")]
        return []

    def _faults(self, text: str, places: SourceLocator) -> Iterator[Finding]:
        """Yield a finding for each block of a report that tells of a fault."""
        for title, details in _BLOCK.findall(text):
            if _HARMLESS_TITLE.match(title) or _is_librarys_own_call(title, details):
                continue
            message = _SEVERITY_OR_ADDRESS.sub("", title)
            path, line = places.first_own(_source_places(f"{title}\n{details}"))
            if _NEVER_CALLED_CUDA in text:
                rule = "error"
                message = f"it failed, and watched no CUDA program: {message}"
            else:
                first_words = _PLAIN_WORD.findall(message)[:2]
                rule = slug(" ".join(first_words))
            yield places.finding(self.name, rule, path, line, message)

    def conclude(self, layout: SiteLayout, trace: Trace) -> Conclusion:
        """Raise RunFailure if no watched program called CUDA, as the job then proves nothing."""
        if all(_NEVER_CALLED_CUDA in text for text in self.own_reports(trace.reports)):
            fix = "The job needs `gpus: all`, and must run a program of the cell that calls CUDA."
            raise RunFailure(f"{self.name} watched no CUDA program", fix, category="test")
        return super().conclude(layout, trace)


def _is_librarys_own_call(title: str, details: str) -> bool:
    """Say whether a block tells of a failed call of CUDA that an installed library made.

    NCCL, for one, makes calls that it expects to fail. If one matters, it returns an error itself.
    """
    if not title.startswith(_FAILED_CALL):
        return False
    for frame in details.split("Host Frame:")[1:]:
        binary = _BINARY_OF_FRAME.search(frame)
        if not binary:
            return False
        path = binary["path"]
        if not _CUDA_ITSELF.search(path):
            return path.startswith(_INSTALLED_IN) and ".so" in path
    return False


def _source_places(block: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the line of each place that a block names, innermost first."""
    for place in _PLACE.finditer(block):
        if place["path"]:
            yield place["path"], place["line"]
        else:
            yield place["frame_path"], place["frame_line"]


INSTRUMENT = ComputeSanitizer()
