"""The job that fails if a library has changed under its users, and has kept its soname.

It builds the last release and the sources in one image, and compares what they install.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace
from packaging.version import Version

from pipelines.errors import MachineError, PipelinesError, RunFailure
from pipelines.matrix.plan import Run
from pipelines.project.snapshot import Snapshot
from pipelines.results.findings import distinct
from pipelines.results.result import Finding
from pipelines.runner.building.build import build_tree
from pipelines.runner.checks.abi.excuses import Excuses, prefix_of_functions
from pipelines.runner.checks.abi.headers import (
    QUESTIONS_FILE,
    HeaderCompiler,
    Language,
    macro_questions,
)
from pipelines.runner.checks.abi.last_release import find_last_release
from pipelines.runner.checks.abi.libraries import (
    SUPPRESSIONS,
    compare_installs,
    list_libraries,
    read_headers,
)
from pipelines.runner.checks.evidence import (
    Attempt,
    Evidence,
    Finds,
    attempt,
    left_out,
    note,
    require_no_findings,
)
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.repeats.commits import context_for_side_build
from pipelines.runner.reuse.reads import Reads
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.compiles import CompileCommand, read_commands
from pipelines.runner.sites.cell.protocol import BatchRequest, WatchRequest
from pipelines.runner.spec.model import CellSpec, RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.archives import new_archive
from pipelines.support.processes import Sink
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import count

# These come after the project's own flags. abidiff sees no change in less than this.
_FULL_DEBUG_INFO = (
    "-g2",
    "-gdwarf-4",
    "-gno-split-dwarf",
    "-fno-debug-types-section",
    "-fno-lto",
    "-fno-eliminate-unused-debug-types",  # an enum of flags is passed as an int
)
# gcc would fold two functions with the same body into one, and describe only that one. Both
# compilers would leave out a class whose virtual table is in some other library.
_FLAGS_BY_COMPILER = {
    "gcc": ("-fno-ipa-icf", "-femit-class-debug-always"),
    "clang": ("-fstandalone-debug",),
}
# Meson's refusal, as in: ERROR: Unknown options: "rdma, tracing"
_UNKNOWN_OPTIONS = re.compile(r'ERROR: Unknown options?: "([^"]+)"')


class AbiSpec(RunSpec, frozen=True, kw_only=True):
    """The spec of a comparison. The commit is in it, so a new release is a new key."""

    release: str | None
    release_commit: str | None
    release_version: str | None
    doubt: str = ""
    """Why it cannot be known which release is the last."""


def resolve_abi(run: Run, resolver: Resolver) -> AbiSpec:
    spec = resolver.spec(run, packages=("libabigail",))
    last = find_last_release(resolver.project, resolver.options.releasing)
    repository = resolver.project.repository
    commit = repository.commit(f"refs/tags/{last.tag}") if repository and last.tag else None
    version = str(last.version) if last.version else None
    return AbiSpec(
        **asdict(spec),
        release=last.tag,
        release_commit=commit,
        release_version=version,
        doubt=last.doubt,
    )


def run_abi_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    spec = context.spec
    assert isinstance(spec, AbiSpec)
    yield Evidence(tools=[spec.kind])
    if spec.doubt:
        fix = "Run `git fetch --tags`, with --unshallow if need be, and check release.tag."
        raise MachineError(spec.doubt, fix)
    if not (spec.release and spec.release_commit and spec.release_version):
        yield note("there is no earlier release, so the ABI was compared with nothing")
        return
    with stop.limited(spec.timeout) as limited:
        new = yield from _install_sources(context, limited)
        with context.sources_at(spec.release_commit) as sources:
            old = yield from _install_release(context, spec.release, sources, limited)
        yield from _compare(context, spec.release, Version(spec.release_version), old, new, limited)


def _install_sources(context: RunContext, stop: Stop) -> Finds[RunContext]:
    """Build the sources as they are now, and return the context of that build."""
    build = _build_context(context, "new", context.cell, context.inputs.snapshot)
    built = _build(build, "the sources", stop)
    yield from _require_built(built, "the sources")
    assert built.evidence.reads is not None
    suppressions = Reads(files=tuple(_suppression_files(context)))
    yield Evidence(reads=built.evidence.reads | suppressions)
    return build


def _install_release(context: RunContext, tag: str, sources: Snapshot, stop: Stop) -> Finds[Path]:
    """Build the last release. Meson refuses options that the project has gained since then, so
    the build is tried again without those."""
    unknown: set[str] = set()

    def note_unknown(lines: bytes) -> None:
        for names in _UNKNOWN_OPTIONS.findall(lines.decode(errors="replace")):
            unknown.update(names.replace(",", " ").split())

    while True:
        left_off = frozenset(unknown)
        cell = _without_options(context.cell.lenient(), left_off)
        build = _build_context(context, "old", cell, sources)
        built = _build(build, tag, stop, note_unknown)
        may_try_again = isinstance(built.error, RunFailure) and unknown != left_off
        if not may_try_again:
            yield from _require_built(built, tag)
            return build.files.install


def _without_options(cell: CellSpec, names: Collection[str]) -> CellSpec:
    """Take the options -DNAME=VALUE with these names out of a cell's `configure`."""
    kept = []
    for option in cell.settings.configure:
        name = option.removeprefix("-D").partition("=")[0]
        if name not in names:
            kept.append(option)
    return replace(cell, settings=replace(cell.settings, configure=tuple(kept)))


def _build_context(context: RunContext, side: str, cell: CellSpec, sources: Snapshot) -> RunContext:
    """Prepare a build like the cell's own, but with all debug information."""
    of_compiler = _FLAGS_BY_COMPILER.get(cell.toolchain.compiler_kind or "", ())
    cflags = (*cell.settings.cflags, *_FULL_DEBUG_INFO, *of_compiler)
    cell = replace(cell, settings=replace(cell.settings, cflags=cflags), keeps_symbols=True)
    # Without the release in its key, a new tag leaves the tree of the sources valid.
    like = replace(context.spec, cell=cell, release=None, release_commit=None, release_version=None)
    return context_for_side_build(context, side, like, sources, context.inputs.image)


def _build(build: RunContext, name: str, stop: Stop, follow: Sink | None = None) -> Attempt:
    build.log.note(f"# building {name}")
    return attempt(build_tree(build, stop, follow))


def _require_built(built: Attempt, name: str) -> Iterator[Evidence]:
    """Fail for a build that failed. Its warnings are not this job's, and so are dropped."""
    yield Evidence(step=built.evidence.step, obstacle=built.evidence.obstacle)
    if isinstance(built.error, PipelinesError):
        built.error.cause = f"building {name}: {built.error.cause}"
    if built.error:
        raise built.error


def _suppression_files(context: RunContext) -> Sequence[str]:
    return [name for name in context.inputs.snapshot.names if name.endswith(".abignore")]


def _header_commands(cell: CellSpec, built: Sequence[CompileCommand]) -> dict[Language, list[str]]:
    """Give each compiler the standard, and the folders of others' headers, that the build used."""
    commands: dict[Language, list[str]] = {"c": [cell.compiler.cc], "c++": [cell.compiler.cxx]}
    flags = [word for command in built for word in command.with_whole_paths().arguments]
    if cell.toolchain.cuda:
        flags.append(f"-I{cell.toolchain.cuda_home}/include")
    for flag in dict.fromkeys(flags):
        if flag.startswith("-std="):
            commands["c++" if "++" in flag else "c"].append(flag)
        elif flag.startswith(("-I", "-isystem")) and f"{cell.folders.root}/" not in f"{flag}/":
            for command in commands.values():
                command.append(flag)
    return commands


def _compare(
    context: RunContext, tag: str, version: Version, old: Path, build: RunContext, stop: Stop
) -> Iterator[Evidence]:
    """Compare the release's install with that of `build`, in a workspace that has nothing else."""
    new = build.files.install
    suppressions = b"\n".join(map(context.inputs.snapshot.read, _suppression_files(context)))
    libraries = [Path(library).name.removeprefix("lib") for library in list_libraries(old)]
    folders = [path.stem for path in (old / "include").glob("*/")]
    excuses = Excuses(
        last_version=version,
        project_names=[*libraries, *folders, *prefix_of_functions(read_headers(old).values())],
        suppressions=suppressions.decode(errors="replace"),
    )
    request = BatchRequest(
        watch=WatchRequest(helpers=""),
        watches=False,  # no source is there
        cores=str(context.inputs.cores),
        as_user=(),
        environment=Variables(),
    )
    with context.engine.workspace(context.site_setup.workspace, stop) as workspace:
        with new_archive() as files:
            files.add_path("old", old)
            files.add_path("new", new)
            files.add_text("suppressions", suppressions)
            files.add_text(QUESTIONS_FILE, macro_questions(map(read_headers, [old, new])))
            for name, text in SUPPRESSIONS.items():
                files.add_text(name, text)
            workspace.put(files.finish())
        compiler = HeaderCompiler(
            commands=_header_commands(context.cell, read_commands(build.files.compile_commands)),
            environment=context.spec.environment,
            batches=BatchRunner(workspace, request, context.log.output, stop),
        )
        comparisons = compare_installs(old, new, compiler, excuses, context.locator)
    if not comparisons:
        raise RunFailure(f"{tag} installs no shared library to compare", category="test")

    breaks: list[Finding] = []
    for library in comparisons:
        context.log.note(f"# {library.library}\n{library.report}".rstrip())
        for name, reason in library.left_out.items():
            yield left_out(reason, [name])
        yield Evidence(breaks_abi=bool(library.findings))
        if library.findings and library.has_new_soname:
            yield note(f"the ABI changed, and {library.old_soname} is now {library.new_soname}")
        else:
            breaks += distinct(library.findings)
    yield Evidence(findings=breaks)
    fix = "Undo it, change the soname, or excuse it in a file whose name ends in .abignore."
    require_no_findings(breaks, f"{count(len(breaks), 'change')} to the ABI of {tag}", fix)


JOB = JobType(resolve=resolve_abi, run=run_abi_job)
