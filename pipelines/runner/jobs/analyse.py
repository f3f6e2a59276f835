"""The job that runs a static analyser on the commands with which its cell's build compiled."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from pipelines.analysers import ANALYSERS
from pipelines.errors import RunFailure
from pipelines.matrix.plan import Run
from pipelines.results.storage import encode
from pipelines.runner.checks.diagnostics import Diagnostics
from pipelines.runner.checks.evidence import Evidence, Finds, left_out, require_no_findings
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.base import JobType
from pipelines.runner.jobs.workspaces import open_job_site, sources_used
from pipelines.runner.sites.base import Command, Outcome
from pipelines.runner.sites.cell.compiles import SOURCE_ENDINGS, CompileCommand, read_commands
from pipelines.runner.sites.container import ContainerSite
from pipelines.runner.sites.output import CommandOutput
from pipelines.runner.spec.layout import BIN
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop

# Each analyser's script prints "Checking src/net.c ..." before a file.
_CHECKING = r"^Checking (.+) \.\.\.$"
# An #include, with the name of its file.
_INCLUDE = re.compile(r'^ *# *include *["<](.+)[">]', re.MULTILINE)
# The flags that libtool and CMake add when they compile a file again for a shared library.
_FOR_SHARED_LIBRARY = re.compile(r"-D(PIC|\w+_EXPORTS)|-f(PIC|PIE|pic|pie)")


def resolve_analysis(run: Run, resolver: Resolver) -> RunSpec:
    assert run.cell is not None
    analyser = ANALYSERS[str(run.job.spec.analyse)]
    spec = resolver.spec(run, packages=analyser.packages[run.cell.toolchain.family])
    return replace(
        spec,
        job=replace(spec.job, run=analyser.command),
        tolerates_findings=resolver.project.config.report.max_new_findings is not None,
    )


def run_analysis_job(context: RunContext, stop: Stop) -> Iterator[Evidence]:
    name = str(context.spec.job.analyse)
    analyser = ANALYSERS[name]
    yield Evidence(tools=[name])
    with stop.limited(context.spec.timeout) as limited, open_job_site(context, limited) as site:
        commands = yield from _commands_to_analyse(context, site, limited)
        outcome = _analyse(context, site, commands, limited)
        unknown_flags = _all_matches(analyser.refuses_flag, outcome.output)
        if unknown_flags:
            context.log.note(f"# again, without the flags that {name} does not know")
            commands = [_without_flags(command, unknown_flags) for command in commands]
            outcome = _analyse(context, site, commands, limited)
        found = _read_findings(context, outcome.output)
        yield found
        yield Evidence(step=outcome.step)
        unreadable = [finding for finding in found.findings if finding.rule in analyser.gave_up]
        require_no_findings(unreadable, f"{name} could not read a file")
        if outcome.failure:
            raise outcome.failure
        yield sources_used(context, site)
    yield from _unchecked_sources(context, commands, _all_matches(_CHECKING, outcome.output))
    if not context.spec.tolerates_findings:
        require_no_findings(found.findings)


def _commands_to_analyse(
    context: RunContext, site: ContainerSite, stop: Stop
) -> Finds[list[CompileCommand]]:
    """List a command for each of the project's own files, in each of its configurations."""
    own = []
    generated = []
    for command in read_commands(context.files_of_build.compile_commands):
        if command.is_nvcc:
            continue
        if context.locator.source(command.file):
            own.append(command)
        else:
            generated.append(command)
    if generated:
        own += yield from _included_sources(context, site, generated, stop)
    if not own:
        fix = "The build must compile C or C++ with $CC or $CXX."
        raise RunFailure("there is no source file to analyse", fix, category="test")
    by_configuration = {}
    for command in own:
        portable = _without_precompiled_header(command.with_whole_paths())
        by_configuration[_configuration(portable)] = portable
    return list(by_configuration.values())


def _included_sources(
    context: RunContext, site: ContainerSite, generated: Sequence[CompileCommand], stop: Stop
) -> Finds[list[CompileCommand]]:
    """List a command for each source that a generated file includes, as in a unity build."""
    site.lay_out(stop)
    searches = [f"grep -as include {shlex.quote(command.file)}" for command in generated]
    answers = site.session.batches(stop).texts(searches)
    commands = []
    for command, (_status, lines) in zip(generated, answers, strict=True):
        folder = posixpath.dirname(command.file)
        members = []
        for name in _INCLUDE.findall(lines):
            path = posixpath.normpath(posixpath.join(folder, name))
            if path.endswith(SOURCE_ENDINGS) and context.locator.source(path):
                members.append(command.of_file(path))
        if not members:
            yield left_out("they are not among the sources", [context.locator.shown(command.file)])
        commands += members
    return commands


def _analyse(
    context: RunContext, site: ContainerSite, commands: Sequence[CompileCommand], stop: Stop
) -> Outcome:
    """Run the analyser's script, which finds its inputs by $COMMANDS and $FILES."""
    cell = context.cell
    paths = dict.fromkeys(command.file for command in commands)
    files = {
        "analysis/compile_commands.json": encode(commands),
        "analysis/files": "".join(f"{path}\0" for path in paths).encode(),
    }
    folder = f"{cell.folders.root}/{BIN}/analysis"
    inputs = {"COMMANDS": f"{folder}/compile_commands.json", "FILES": f"{folder}/files"}
    # Its configuration file, such as .clang-tidy, is looked for from the top of the sources.
    top = shlex.quote(f"{cell.folders.root}/{cell.source_roots[-1]}")
    script = f"{assignments(inputs)}export COMMANDS FILES\ncd {top}\n{context.spec.job.run}"
    return site.run(Command(text=script, files=files), stop)


def _all_matches(pattern: str, output: CommandOutput) -> set[str]:
    """Collect what a pattern's group matches anywhere in an output."""
    matches: set[str] = set()

    def search(lines: bytes) -> None:
        matches.update(re.findall(pattern, lines.decode(errors="replace"), re.MULTILINE))

    output.read_with(search)
    return matches


def _read_findings(context: RunContext, output: CommandOutput) -> Evidence:
    """Read the analyser's messages. Those about files outside the project are only listed."""
    name = str(context.spec.job.analyse)
    locator = context.locator
    findings = []
    foreign_files = []
    for message in output.read_with(Diagnostics()).messages():
        if message.is_compilers:
            continue
        rule = message.rule.partition(",")[0]
        # It was given whole paths, so a relative one cannot be shown to be outside the sources.
        is_foreign = message.path.startswith("/") and not locator.source(message.path)
        if is_foreign and rule not in ANALYSERS[name].gave_up:
            foreign_files.append(locator.shown(message.path))
        else:
            findings.append(locator.finding(name, rule, message.path, message.line, message.text))
    return Evidence(findings=findings) + left_out("their findings are in no source", foreign_files)


def _unchecked_sources(
    context: RunContext, commands: Sequence[CompileCommand], announced: Collection[str]
) -> Iterator[Evidence]:
    """List the sources that the analyser did not say it checked, and fail if that is all."""
    name = context.spec.job.analyse
    locator = context.locator
    given = {locator.source(command.file) for command in commands}
    checked = {locator.source(path) for path in announced}
    if not given & checked:
        raise RunFailure(f"{name} checked no file", category="test")
    passed_over = []
    not_compiled = []
    for source in context.inputs.snapshot.names:
        if not source.endswith(SOURCE_ENDINGS) or source in checked:
            continue
        if source in given:
            passed_over.append(locator.in_repository(source))
        else:
            not_compiled.append(locator.in_repository(source))
    yield left_out(f"{name} passed over them", passed_over)
    yield left_out("$CC did not compile them", not_compiled)


def _without_flags(command: CompileCommand, flags: Collection[str]) -> CompileCommand:
    return replace(command, arguments=[word for word in command.arguments if word not in flags])


def _without_precompiled_header(command: CompileCommand) -> CompileCommand:
    """Have the headers themselves read: a precompiled one suits only the compiler that made it."""
    # The words are joined with NUL, so that a pattern can match a flag with its value.
    line = "\0".join(command.arguments)
    # CMake's form, which stands beside an -include of the header itself.
    line = re.sub(r"\0-Xclang\0-include-pch\0-Xclang\0[^\0]*|\0-Winvalid-pch", "", line)
    # "-include-pch all.h.pch" becomes "-include all.h".
    line = re.sub(r"\0-include-pch\0([^\0]*)\.[gp]ch", "\0-include\0\\1", line)
    # -Xclang passes the driver by, which would look for a precompiled header beside this one.
    line = re.sub(r"(?<!-Xclang)\0-include\0", "\0-Xclang\0-include\0-Xclang\0", line)
    return replace(command, arguments=line.split("\0"))


def _configuration(command: CompileCommand) -> tuple[str, ...]:
    """Return a key that is equal for commands which give the analyser the same code."""
    flags = command.without_outputs
    return command.file, *(flag for flag in flags if not _FOR_SHARED_LIBRARY.fullmatch(flag))


JOB = JobType(resolve=resolve_analysis, run=run_analysis_job)
