"""The sanitizers."""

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
_TOOLS = {
    "address": ("asan", "lsan"),
    "leak": ("lsan",),
    "thread": ("tsan",),
    "undefined": ("ubsan",),
}
_START = re.compile(
    r"^(?:==\d+==)?(?:ERROR|FATAL|WARNING(?=: Thread|: Memory)): (\w+)Sanitizer: (.+)"
    r"|^(?:Direct|Indirect) leak of .+"
    r"|^(?:==\d+==)?(\w+)Sanitizer(?: has encountered a fatal error|: CHECK failed).*"
    r"|^SUMMARY: UndefinedBehaviorSanitizer: (\S+) (.*?):(\d+)",
    re.MULTILINE,
)
_FRAME = re.compile(r"^ +#\d+ .*? ((?:/|\.\.?/)?[^\s:()]+):(\d+)(?::\d+)?(?: \(.*)?$", re.MULTILINE)
_TROUBLE = re.compile(
    r"^(?:==\d+==)?+(?!WARNING)(.*(?:ERROR|FATAL|failed|does not come first).*)", re.MULTILINE
)
_NO_ROOM = re.compile(r"Sanitizer: unexpected memory mapping|CHECK failed.*ADDR_NO_RANDOMIZE")
_LIBRARY = re.compile(r"/(lib[^/\s]+\.so[.\d]*)\+0x")
_SUMMARY = re.compile(r"^SUMMARY: AddressSanitizer: ([a-zA-Z-]+)", re.MULTILINE)
_UNDEFINED = re.compile(r"^(.+?):(\d+):\d+: runtime error: (.+)", re.MULTILINE)
_VARYING = re.compile(r" (on (unknown )?(address )?|at pc )0x.*| \(pid=\d+\)| allocated from:")


class Sanitizers(Instrument):
    """All four, and any that the user's own flags turn on."""

    name = "sanitizer"
    slowdown = 4

    def is_on(self, settings: Settings, job: Variant) -> bool:
        own = (*settings.cflags, *settings.cxxflags, *settings.configure)
        return bool(settings.sanitize) or any("sanitize=" in word for word in own)

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]:
        return tools.compiler.sanitizers if settings.sanitize and tools.compiler else ()

    def tools(self, settings: Settings) -> list[str]:
        return [tool for name in settings.sanitize for tool in _TOOLS[name]]

    def flags(self, settings: Settings) -> InstrumentFlags:
        names = ",".join(sorted(set(settings.sanitize)))
        flags = (f"-fsanitize={names}", "-fno-omit-frame-pointer", "-g")
        return InstrumentFlags(sanitize=flags if names else ())

    def fails_under_qemu(self, settings: Settings) -> str | None:
        names = (name for name in settings.sanitize if name != "undefined")
        return next((f"the {name} sanitizer" for name in names), None)

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        if layout.spec.id == layout.spec.build:  # a generator need not free its memory
            own = {**own, "LSAN_OPTIONS": f"detect_leaks=0:{own.get('LSAN_OPTIONS', '')}"}
        return self._options(layout, own)

    def preparation(self, layout: SiteLayout) -> str:
        """Make the object that compiler.sh links into each program, for one without variables."""
        if layout.on_nodes or not layout.cell.settings.sanitize:
            return ""
        source = ""
        for name, text in self._options(layout, {}).items():
            options = json.dumps(text)
            source += f"char *__{name[:-8].lower()}_default_options(void) {{ return {options}; }}\n"
        output = f"{layout.root}/{SANITIZER_DEFAULTS}"
        argv = [layout.cell.compiler.cc, "-w", "-fPIC", "-c", "-o", output, "-xc", "-"]
        return f"{shlex.join(argv)} <<<{shlex.quote(source)}\n"

    def read(self, report: str, places: SourceLocator) -> list[Finding]:
        if _NO_ROOM.search(report):
            cause = "the sanitizer cannot start, as this kernel randomises addresses too widely"
            raise MachineError(cause, "On the host, run `sudo sysctl vm.mmap_rnd_bits=28`.")
        found = list(_known_findings(report, places))
        if not found and (trouble := _TROUBLE.search(report)):
            return [places.finding(self.name, "error", "", 0, _VARYING.sub("", trouble[1]))]
        return found

    def _options(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        """Make the variables that send reports to our folder. The user's `own` options are kept."""
        ours = {"ASAN": "", "LSAN": "", "MSAN": "", "TSAN": "", "UBSAN": _UBSAN_OPTIONS}
        if layout.cell.toolchain.cuda:
            ours["ASAN"] = "protect_shadow_gap=0"
        log = f"log_path='{layout.reports}/{self.name}'"
        variables = {}
        for runtime, options in ours.items():
            name = f"{runtime}_OPTIONS"
            variables[name] = ":".join(filter(None, [options, own.get(name), log]))
        return variables


def _known_findings(text: str, places: SourceLocator) -> Iterator[Finding]:
    starts = list(_START.finditer(text))
    said = {(path, line): message for path, line, message in _UNDEFINED.findall(text)}
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        block = text[start.end() : following.start() if following else None]
        tool = start[1] or start[3] or "Leak"
        message = _VARYING.sub("", start[2] or start[0])
        path, line = places.first_own(_FRAME.findall(block))
        if start[4]:
            message = said.pop((start[5], start[6]), start[4].replace("-", " "))
            yield places.finding("ubsan", start[4], start[5], int(start[6]), message)
        elif message.startswith(("Direct leak", "Indirect leak")):
            if not path:
                libraries = (name for name in _LIBRARY.findall(block) if "san.so" not in name)
                message = f"memory leaks in {next(libraries, 'a library that was unloaded')}"
            if start[0].startswith("Direct") or "Direct leak" not in text:  # or else in a cycle
                yield places.finding("lsan", "memory-leak", path, line, message)
        elif message != "detected memory leaks" and tool != "UndefinedBehavior":
            rule = found[1] if (found := _SUMMARY.search(block)) else slug(message)[:40]
            yield places.finding(f"{tool[0].lower()}san", rule, path, line, message)
    # Options that the project sets can leave out the summary.
    for (path, number), message in said.items():
        yield places.finding("ubsan", "undefined-behavior", path, int(number), message)


INSTRUMENT = Sanitizers()
