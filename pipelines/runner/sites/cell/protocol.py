"""What goes into a cell, and what comes back.

A request has the inputs of one script in bin/, which declares the same names. A report is read from
the files that the script sends, and a file that is missing is an error, never empty.
"""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import msgspec

from pipelines.errors import MachineError
from pipelines.runner.sites.cell.traffic import Traffic, read_traffic
from pipelines.runner.spec.layout import OUT
from pipelines.support.shell import Variables

TREE_IS_GONE = b"gone"
"""What a script sends in place of a report when it finds another tree than it was told of."""

Mode = Literal["fresh", "incremental", "quick"]


class ScriptRequest(msgspec.Struct, frozen=True, kw_only=True):
    """The inputs of a script. One that is itself a request is that of a script which it reads."""

    script: ClassVar[str]


class ContainerRequest(ScriptRequest, frozen=True, kw_only=True):
    """Ready a container, and its user."""

    script = "container"
    in_image: bool
    user: str
    capabilities: str


class WatchRequest(ScriptRequest, frozen=True, kw_only=True):
    """Find out which files are opened."""

    script = "watch"
    helpers: str
    """The folder of the C programs, once they are built."""


class SessionRequest(ScriptRequest, frozen=True, kw_only=True):
    """What a build and a job both need."""

    script = "common"
    container: ContainerRequest
    watch: WatchRequest
    cache: str
    helper_cc: str
    rebuilds_helpers: bool
    locks: str
    preparation: str
    environment: Variables
    tool_environment: Variables
    """For our own use of the cell's tools: without the wrappers' and the instruments' variables."""
    artifacts: Sequence[str]
    lingers: bool
    """Whether the container may serve a later run too."""


class BuildRequest(ScriptRequest, frozen=True, kw_only=True):
    """Bring a build tree up to date."""

    script = "build"
    session: SessionRequest
    roots: Sequence[str]
    """The folders that hold a copy of the sources."""
    mode: Mode
    token: str
    last_token: str
    keeps_checkpoint: bool
    bootstrap: str
    configure: str
    unrecognised: str
    checks_options: bool
    compile: str
    install: str
    options: Sequence[str]
    make_options: Sequence[str]
    logs: Sequence[str]
    option_records: Sequence[str]
    build_variables: Sequence[str]
    """More variables for its steps, as NAME=value. The cell's own win."""
    shared: str = ""
    """The folder in which cells leave phases for each other. It is empty if none is shared."""
    bootstrap_key: str = ""
    bootstrap_below_compiler: str = ""
    configure_key: str = ""


class PrepareRequest(ScriptRequest, frozen=True, kw_only=True):
    """Build the helpers, and no more."""

    script = "prepare"
    session: SessionRequest


class BootstrapRequest(ScriptRequest, frozen=True, kw_only=True):
    """Run a bootstrap for the cells that share it."""

    script = "bootstrap"
    session: SessionRequest
    bootstrap: str
    shared: str
    bootstrap_key: str
    mode: Mode = "fresh"
    keeps_checkpoint: bool = True


class JobRequest(ScriptRequest, frozen=True, kw_only=True):
    """Run a command beside the sources, or beside the build tree at `kept`."""

    script = "job"
    session: SessionRequest
    roots: Sequence[str]
    is_first: bool
    """Whether it is the workspace's first command, before which the tree is laid out."""
    kept: str
    token: str
    """That of the tree. If it is empty, any tree will do."""
    folder: str
    command: str
    make_options: Sequence[str]
    coverage_file: str
    forgets_coverage: bool
    watches: bool
    watches_tests: bool


class CompilerRequest(ScriptRequest, frozen=True, kw_only=True):
    """Be $CC or $CXX."""

    script = "compiler"
    cell: str
    role: Literal["c", "c++"]
    cc: str
    cxx: str
    c_as_cxx: bool
    marks: bool
    keeps_symbols: bool
    notes_unused_code: bool
    cflags: Sequence[str]
    cxxflags: Sequence[str]
    ldflags: Sequence[str]
    sanitize: Sequence[str]
    has_fixed_address: bool
    """Whether programs are linked to load at a fixed address."""
    helpers: str
    locks: str
    cores: str
    ccache: Sequence[str]
    """Its variables, as NAME=value. With none, it is off."""


class NvccRequest(ScriptRequest, frozen=True, kw_only=True):
    """Be nvcc."""

    script = "nvcc"
    cell: str
    nvcc: str
    cxx: str
    flags: Sequence[str]
    gpus: Sequence[str]
    """The flags that choose them. With none, the project's own hold."""
    helpers: str
    locks: str
    cores: str
    ccache: Sequence[str]


class NvccPassesRequest(ScriptRequest, frozen=True, kw_only=True):
    """Be the preprocessor of nvcc."""

    script = "nvcc-passes"


class BypassRequest(ScriptRequest, frozen=True, kw_only=True):
    """Be the assembler or the linker of a compiler that is not $CC."""

    script = "bypass"
    cell: str


class WatchProgramRequest(ScriptRequest, frozen=True, kw_only=True):
    """Have the observer watch a new program."""

    script = "watch-program"
    cell: str


class BatchRequest(ScriptRequest, frozen=True, kw_only=True):
    """Run several commands at the root, each by itself."""

    script = "batch"
    watch: WatchRequest
    watches: bool
    cores: str
    as_user: Sequence[str]
    environment: Variables


class BranchesRequest(ScriptRequest, frozen=True, kw_only=True):
    """Find the lines that one compile lets through."""

    script = "branches"


class FactsRequest(ScriptRequest, frozen=True, kw_only=True):
    """Say what the distro and the toolchain really are."""

    script = "facts"
    cc: str
    cxx: str
    cuda_home: str
    tools: Sequence[str]


class StacksRequest(ScriptRequest, frozen=True, kw_only=True):
    """Hold the processes that run a cell's code, or print their stacks."""

    script = "stacks"
    root: str
    patience: str
    """With 0, all of them, which stay. Else those that crashed or ran that long, which end."""
    prints: bool


class CompilerCall(msgspec.Struct, frozen=True):
    """One call of the compiler on a source file."""

    folder: str
    arguments: list[str]
    is_unmarked: bool = False
    """Whether its object cannot take our mark, being of nvcc or of a C++ module."""


class OpenedFiles(msgspec.Struct, frozen=True, kw_only=True):
    """The files of the tree of which it is not proven that nobody opened them."""

    files: list[str]
    """Paths from the cell's root."""
    programs: list[str]
    """The compiled programs among them. Like the next two, these were seen to be opened."""
    scripts: list[str]
    """The files among them that start with #!."""
    libraries: list[str]
    """The shared libraries among them."""
    unwatched: list[str]
    """The files among them that could not be watched."""
    used_a_new_program: bool
    """Whether a program was opened that was linked during the watch."""


class Phase(msgspec.Struct, frozen=True, kw_only=True):
    """What bootstrap, configure, or compile and install did."""

    opened: OpenedFiles
    traffic: Traffic
    """What the container had done on the network by the end of the phase."""


class TreeEntry(msgspec.Struct, frozen=True):
    """A file, link or folder that a build has left."""

    mode: int
    content: str
    """A file's SHA-256. For a link it has the target."""


class TreeChanges(msgspec.Struct, frozen=True, kw_only=True):
    """How a tree differs from the sources that it was given. It has every folder too."""

    made: dict[str, TreeEntry]
    removed: list[str]
    built: list[str]
    """The paths that changed after configure."""


class CellReport(msgspec.Struct, frozen=True, kw_only=True):
    """What every build and job sends back."""

    status: int
    step: str | None
    """The last that began."""
    calls: list[CompilerCall]
    ccache_events: list[str]
    instrument_reports: Mapping[str, bytes]
    artifacts: Path
    missing_artifacts: list[str]
    opened_as_artifacts: OpenedFiles
    traffic: Traffic
    left_behind: str
    """In a container that lingers: a process, or a file outside the tree, that the run left."""


class BuildReport(CellReport, frozen=True, kw_only=True):
    """What a build sends back. What is None belongs to a step that did not begin."""

    configured: list[Phase]
    compiled: Phase | None
    written_outside: list[str]
    """Some of the files that bootstrap and configure left elsewhere in the container."""
    installed_outside: list[str]
    """The files that the install step put in the container, but outside the tree."""
    unrecognised: list[str] | None
    option_records: Mapping[str, str]
    """The files in which the build system has recorded its options, by name."""
    binaries: str | None
    binaries_of_configure: str
    tree: TreeChanges | None
    logs: Path
    generated: Path
    install: Path | None
    size: int
    free_bytes: int

    @classmethod
    def read(cls, request: BuildRequest, status: int, folder: Path) -> Self:
        parts = _Parts(folder)
        compiles = status == 0 or parts.has("compile")
        commands = {"bootstrap": request.bootstrap, "configure": request.configure}
        configures = compiles and request.mode == "fresh"
        blocks, block_size = map(int, parts.text("free-blocks").split())
        configured = [parts.phase(name) for name in commands if configures and commands[name]]
        return cls(
            **_common_parts(parts, status, configured),  # type: ignore[arg-type]
            configured=configured,
            compiled=parts.phase("compile") if compiles else None,
            written_outside=parts.items("outside") if configures else [],
            installed_outside=sorted(parts.items("installed-outside")) if status == 0 else [],
            unrecognised=parts.text("unrecognised").splitlines() if compiles else None,
            option_records=parts.texts("option-records"),
            binaries=parts.text("binaries") if compiles else None,
            binaries_of_configure=parts.text("binaries-of-configure") if compiles else "",
            tree=parts.tree() if compiles and request.keeps_checkpoint else None,
            logs=parts.path("logs"),
            generated=parts.path("generated"),
            install=parts.path("../../install") if status == 0 else None,
            size=int(parts.text("kilobytes").split()[0]) * 1024,
            free_bytes=blocks * block_size,
        )


class AutomakeTest(msgspec.Struct, frozen=True):
    """One test's .trs file, with the times and the end of its log."""

    path: str
    results: str
    times: str
    output: str


class JobReport(CellReport, frozen=True, kw_only=True):
    """What a job sends back. What is None was not asked for."""

    opened: OpenedFiles | None
    linked: list[str] | None
    """The programs that it linked."""
    binaries: str
    junit: Path
    dealt: list[str]
    """In a part of a split job: those of `offered` that it took."""
    offered: list[str]
    """The tests among which --test chose."""
    automake_tests: list[AutomakeTest]
    test_logs: str
    """The lines in the logs of CTest, Meson and Autotest that name tests or count them."""

    @classmethod
    def read(cls, request: JobRequest, status: int, folder: Path) -> Self:
        parts = _Parts(folder)
        fields = parts.items("automake-tests")
        return cls(
            **_common_parts(parts, status),  # type: ignore[arg-type]
            opened=parts.opened("opened") if request.watches else None,
            linked=parts.items("linked") if request.watches_tests else None,
            binaries=parts.text("binaries"),
            junit=parts.path("junit"),
            dealt=parts.text("junit/dealt").splitlines(),
            offered=parts.text("junit/offered").splitlines(),
            test_logs=parts.text("test-logs"),
            automake_tests=[AutomakeTest(*fields[at : at + 4]) for at in range(0, len(fields), 4)],
        )


class BatchResult(msgspec.Struct, frozen=True):
    """How one command of a batch ended."""

    status: int
    output: Path

    @classmethod
    def read(cls, folder: Path, number: int) -> Self:
        output = folder / str(number)
        status = folder / f"{number}.status"
        if not (output.exists() and status.exists()):
            raise MachineError(f"command {number} of a batch left no outcome", in_log=True)
        return cls(int(status.read_text()), output)

    @property
    def text(self) -> str:
        return self.output.read_text(errors="replace")


def _common_parts(parts: "_Parts", status: int, phases: Sequence[Phase] = ()) -> dict[str, object]:
    traffic = read_traffic(parts.text("traffic"))
    for phase in phases:  # one that is shared has run in another container
        traffic |= phase.traffic
    return {
        "status": status,
        "step": parts.text("step").strip() or None,
        "calls": list(read_calls(parts.items("calls"))),
        "ccache_events": parts.text("ccache").splitlines(),
        "instrument_reports": {p.name: p.read_bytes() for p in parts.path("reports").iterdir()},
        "artifacts": parts.path("artifacts"),
        "missing_artifacts": parts.items("missing-artifacts"),
        "opened_as_artifacts": parts.opened("opened-as-artifacts"),
        "traffic": traffic,
        "left_behind": parts.text("left-behind").strip(),
    }


def read_calls(fields: Sequence[str]) -> Iterator[CompilerCall]:
    """Read what compiler.sh has noted. A wrapper that was killed may have left half a call."""
    start = 0
    while start < len(fields):
        end = start + 4 + int(fields[start]) if fields[start].isdecimal() else len(fields) + 1
        if end > len(fields):
            raise MachineError("the run's list of compiles is damaged", in_log=True)
        is_unmarked, folder, *arguments = fields[start + 1 : end]
        yield CompilerCall(folder, arguments, bool(is_unmarked))
        start = end


def read_opened(records: Sequence[str]) -> OpenedFiles:
    """Read what observe.c has printed."""
    return OpenedFiles(
        files=[record[1:] for record in records if record[0] != "l"],
        programs=[record[1:] for record in records if record[0] == "x"],
        scripts=[record[1:] for record in records if record[0] == "s"],
        libraries=[record[1:] for record in records if record[0] == "d"],
        unwatched=[record[1:] for record in records if record[0] == "?"],
        used_a_new_program="l" in records,
    )


class _Parts:
    """The files of a report."""

    def __init__(self, folder: Path) -> None:
        self._out = folder / OUT

    def has(self, name: str) -> bool:
        return (self._out / name).exists()

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise MachineError(f'the run\'s report lacks the part "{name}"', in_log=True)
        return Path(os.path.normpath(self._out / name))

    def text(self, name: str) -> str:
        return self.path(name).read_text(errors="replace")

    def texts(self, name: str) -> dict[str, str]:
        """Read each file of a folder, by its name."""
        return {path.name: path.read_text(errors="replace") for path in self.path(name).iterdir()}

    def items(self, name: str) -> list[str]:
        """Read a list that has a NUL after each item."""
        return os.fsdecode(self.path(name).read_bytes()).split("\0")[:-1]

    def opened(self, name: str) -> OpenedFiles:
        return read_opened(self.items(name))

    def phase(self, name: str) -> Phase:
        traffic = read_traffic(self.text(f"{name}/traffic"))
        return Phase(opened=self.opened(f"{name}/opened"), traffic=traffic)

    def tree(self) -> TreeChanges:
        hashes = {line[66:]: line[:64] for line in self.items("hashes")}
        fields = self.items("tree")
        made = {}
        for description, path in zip(fields[::2], fields[1::2], strict=True):
            number, _, link = description.partition(" ")
            mode = int(number, 16)
            if stat.S_ISREG(mode) and path not in hashes:
                raise MachineError(f"the run's report lacks the hash of {path}", in_log=True)
            made[path] = TreeEntry(mode, link if stat.S_ISLNK(mode) else hashes.get(path, ""))
        return TreeChanges(made=made, removed=self.items("removed"), built=self.items("built"))
