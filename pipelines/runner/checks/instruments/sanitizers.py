"""The compiler's sanitizers: how a cell turns them on, and how their reports become findings."""

import itertools
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from pipelines.config.model import Settings, Variant
from pipelines.errors import MachineError
from pipelines.matrix.cells import Toolchain
from pipelines.results.result import Finding
from pipelines.runner.checks.instruments.base import Instrument
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.base import SiteLayout
from pipelines.runner.spec.layout import SANITIZER_DEFAULTS
from pipelines.runner.spec.model import InstrumentFlags
from pipelines.support.text import slug

# The report of UBSan goes astray when gcc combines it with another, but its summary does not.
_UBSAN_OPTIONS = "print_stacktrace=1:print_summary=1:report_error_type=1:halt_on_error=1"
_TOOLS_OF_SANITIZER = {
    "address": ("asan", "lsan"),
    "leak": ("lsan",),
    "thread": ("tsan",),
    "undefined": ("ubsan",),
}
_LONGEST_RULE = 40

# The line with which one fault's part of a report begins.
_HEADLINE = re.compile(
    # ==12==ERROR: AddressSanitizer: heap-use-after-free on address 0x6020…
    r"^(?:==\d+==)?(?:ERROR|FATAL|WARNING(?=: Thread|: Memory)): "
    r"(?P<sanitizer>\w+)Sanitizer: (?P<message>.+)"
    # Direct leak of 8 byte(s) in 1 object(s) allocated from:
    r"|^(?:Direct|Indirect) leak of .+"
    # ==12==LeakSanitizer has encountered a fatal error.
    r"|^(?:==\d+==)?(?P<broken_sanitizer>\w+)Sanitizer"
    r"(?: has encountered a fatal error|: CHECK failed).*"
    # SUMMARY: UndefinedBehaviorSanitizer: signed-integer-overflow src/net.c:7
    r"|^SUMMARY: UndefinedBehaviorSanitizer: "
    r"(?P<ubsan_rule>\S+) (?P<ubsan_path>.*?):(?P<ubsan_line>\d+)",
    re.MULTILINE,
)
# "    #1 0x4011f6 in main src/net.c:7:3", of which the path and the line are taken
_FRAME = re.compile(r"^ +#\d+ .*? ((?:/|\.\.?/)?[^\s:()]+):(\d+)(?::\d+)?(?: \(.*)?$", re.MULTILINE)
# Trouble of no known form: "==12==ASan runtime does not come first in initial library list"
_OTHER_TROUBLE = re.compile(
    r"^(?:==\d+==)?+(?!WARNING)(.*(?:ERROR|FATAL|failed|does not come first).*)", re.MULTILINE
)
# FATAL: ThreadSanitizer: unexpected memory mapping 0x5c5e…
_ADDRESSES_TOO_RANDOM = re.compile(
    r"Sanitizer: unexpected memory mapping|CHECK failed.*ADDR_NO_RANDOMIZE"
)
# A frame with no source: (/usr/lib/libfabric.so.1+0x4f2a)
_LIBRARY_IN_FRAME = re.compile(r"/(lib[^/\s]+\.so[.\d]*)\+0x")
# SUMMARY: AddressSanitizer: heap-use-after-free
_ASAN_SUMMARY = re.compile(r"^SUMMARY: AddressSanitizer: ([a-zA-Z-]+)", re.MULTILINE)
# src/net.c:7:12: runtime error: signed integer overflow
_UBSAN_ERROR = re.compile(r"^(.+?):(\d+):\d+: runtime error: (.+)", re.MULTILINE)
# What a message is better without, as most of it varies: " on address 0x6020…", " (pid=12)"
_VARYING_DETAILS = re.compile(
    r" (on (unknown )?(address )?|at pc )0x.*| \(pid=\d+\)| allocated from:"
)


class Sanitizers(Instrument):
    """The address, leak, thread and undefined sanitizers, and any that the project turns on."""

    name = "sanitizer"
    slowdown = 4

    def is_on(self, settings: Settings, job: Variant) -> bool:
        """Always listen: the project may turn a sanitizer on by an option of any name, or none."""
        return True

    def slowdown_in(self, settings: Settings) -> int:
        flags = (*settings.cflags, *settings.cxxflags, *settings.configure)
        is_likely_on = settings.sanitize or any("sanitize" in flag.lower() for flag in flags)
        return self.slowdown if is_likely_on else 0

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]:
        """List the packages with the compiler's runtime libraries for sanitizers."""
        if settings.sanitize and tools.compiler:
            return tools.compiler.sanitizers
        return ()

    def tools(self, settings: Settings) -> list[str]:
        """Name the tools, such as asan, that can report findings in the cell."""
        tools: list[str] = []
        for sanitizer in settings.sanitize:
            tools += _TOOLS_OF_SANITIZER[sanitizer]
        return tools

    def flags(self, settings: Settings) -> InstrumentFlags:
        """Return the flags that turn on the cell's sanitizers, and give them readable stacks."""
        names = ",".join(sorted(set(settings.sanitize)))
        if not names:
            return InstrumentFlags()
        return InstrumentFlags(sanitize=(f"-fsanitize={names}", "-fno-omit-frame-pointer", "-g"))

    def fails_under_qemu(self, settings: Settings) -> str | None:
        """Name the first of the cell's sanitizers that cannot run under QEMU, or return None."""
        for sanitizer in settings.sanitize:
            if sanitizer != "undefined":
                return f"the {sanitizer} sanitizer"
        return None

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Return ASAN_OPTIONS and the like, which keep the options in the run's `own` variables."""
        is_build = layout.spec.id == layout.spec.build
        if is_build:  # a generator need not free its memory
            own = {**own, "LSAN_OPTIONS": f"detect_leaks=0:{own.get('LSAN_OPTIONS', '')}"}
        return self._option_variables(layout, own)

    def preparation(self, layout: SiteLayout) -> str:
        """Write the bash that saves our options as a C file.

        compiler.sh links that into each sanitized program, for the case that a test starts the
        program without our variables, or with its own in their place.
        """
        if layout.on_nodes:
            return ""
        source = ""
        for name, options in self._option_variables(layout, {}).items():
            runtime = name.removesuffix("_OPTIONS").lower()
            c_string = json.dumps(options)
            source += f"char *__{runtime}_default_options(void) {{ return {c_string}; }}\n"
        path = f"{layout.root}/{SANITIZER_DEFAULTS}"
        return f"printf %s {shlex.quote(source)} >{shlex.quote(path)}\n"

    def read(self, report: str, places: SourceLocator) -> list[Finding]:
        """Read one process's report. Raises MachineError if the kernel stopped the sanitizer."""
        if _ADDRESSES_TOO_RANDOM.search(report):
            cause = "the sanitizer cannot start, as this kernel randomises addresses too widely"
            raise MachineError(cause, "On the host, run `sudo sysctl vm.mmap_rnd_bits=28`.")
        findings = list(_known_findings(report, places))
        if findings:
            return findings
        trouble = _OTHER_TROUBLE.search(report)
        if trouble:
            message = _VARYING_DETAILS.sub("", trouble[1])
            return [places.finding(self.name, "error", "", 0, message)]
        return []

    def _option_variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Make the variables that send reports to our folder. The user's `own` options are kept."""
        defaults = {"ASAN": "", "LSAN": "", "MSAN": "", "TSAN": "", "UBSAN": _UBSAN_OPTIONS}
        if layout.cell.toolchain.cuda:  # the CUDA driver maps memory in that gap
            defaults["ASAN"] = "protect_shadow_gap=0"
        log_option = f"log_path='{layout.reports}/{self.name}'"
        variables = {}
        for runtime, default_options in defaults.items():
            name = f"{runtime}_OPTIONS"
            parts = [default_options, own.get(name), log_option]  # a later option wins
            variables[name] = ":".join(part for part in parts if part)
        return variables


def _known_findings(report: str, places: SourceLocator) -> Iterator[Finding]:
    """Yield a finding for each fault that a report tells of in a form that we know."""
    ubsan_messages = {(path, line): message for path, line, message in _UBSAN_ERROR.findall(report)}
    for headline, details in _split_at_headlines(report):
        message = _VARYING_DETAILS.sub("", headline["message"] or headline[0])
        sanitizer = headline["sanitizer"] or headline["broken_sanitizer"] or "Leak"
        if headline["ubsan_rule"]:
            rule, path, line = headline.group("ubsan_rule", "ubsan_path", "ubsan_line")
            message = ubsan_messages.pop((path, line), rule.replace("-", " "))
            yield places.finding("ubsan", rule, path, int(line), message)
        elif message.startswith(("Direct leak", "Indirect leak")):
            # An indirect leak follows from a direct one. With no direct one, it is in a cycle.
            if headline[0].startswith("Direct") or "Direct leak" not in report:
                yield _leak_finding(message, details, places)
        elif message != "detected memory leaks" and sanitizer != "UndefinedBehavior":
            # Those two only announce what the leaks' own lines and UBSan's summary tell.
            yield _fault_finding(sanitizer, message, details, places)
    # Options that the project sets can leave out UBSan's summary.
    for (path, line), message in ubsan_messages.items():
        yield places.finding("ubsan", "undefined-behavior", path, int(line), message)


def _split_at_headlines(report: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each headline of a report, with the text from there to the next."""
    headlines = list(_HEADLINE.finditer(report))
    for headline, following in itertools.zip_longest(headlines, headlines[1:]):
        end = following.start() if following else len(report)
        yield headline, report[headline.end() : end]


def _leak_finding(message: str, stack: str, places: SourceLocator) -> Finding:
    """Place a leak in the project's sources, or else name the library that leaks."""
    path, line = places.first_own(_FRAME.findall(stack))
    if not path:
        message = f"memory leaks in {_leaking_library(stack)}"
    return places.finding("lsan", "memory-leak", path, line, message)


def _leaking_library(stack: str) -> str:
    """Name the innermost library of a stack, other than the sanitizer's own."""
    for frame in _LIBRARY_IN_FRAME.finditer(stack):
        library = frame[1]
        if "san.so" not in library:
            return library
    return "a library that was unloaded"


def _fault_finding(sanitizer: str, message: str, details: str, places: SourceLocator) -> Finding:
    """Make the finding for a fault such as a race. `sanitizer` is "Address", "Thread" or so."""
    tool = f"{sanitizer[0].lower()}san"
    summary = _ASAN_SUMMARY.search(details)
    rule = summary[1] if summary else slug(message)[:_LONGEST_RULE]
    path, line = places.first_own(_FRAME.findall(details))
    return places.finding(tool, rule, path, line, message)


INSTRUMENT = Sanitizers()
