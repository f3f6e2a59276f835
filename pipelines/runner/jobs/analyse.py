"""A job that runs a static analyser on the commands with which its cell's build compiled."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from pipelines.analysers import ANALYSERS
from pipelines.errors import RunFailure
from pipelines.matrix.plan import Run
from pipelines.results.storage import encode
from pipelines.runner.checks.diagnostics import Diagnostics, Message
from pipelines.runner.jobs.command import CommandJob
from pipelines.runner.sites.cell.compiles import SOURCE_ENDINGS, CompileCommand, read_commands
from pipelines.runner.spec.layout import BIN
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop

_ANNOUNCEMENT = re.compile(rb"^Checking (.+) \.\.\.$", re.MULTILINE)
_INCLUDE = re.compile(r'^ *# *include *["<](.+)[">]', re.MULTILINE)


class AnalyseJob(CommandJob):
    """A job whose command is an analyser's."""

    @classmethod
    def resolve(cls, run: Run, resolver: Resolver) -> RunSpec:
        assert run.cell is not None
        analyser = ANALYSERS[str(run.job.spec.analyse)]
        spec = resolver.spec(run, packages=analyser.packages[run.cell.toolchain.family])
        return replace(
            spec,
            job=replace(spec.job, run=analyser.command),
            tolerates_findings=resolver.project.config.report.max_new_findings is not None,
        )

    def run(self, stop: Stop) -> None:
        name = str(self.spec.job.analyse)
        refused = set[str]()
        announced = set[bytes]()
        analyser = ANALYSERS[name]

        def listen(lines: bytes) -> None:
            refused.update(re.findall(analyser.refuses_flag, lines.decode(errors="replace")))
            announced.update(_ANNOUNCEMENT.findall(lines))

        with stop.limited(self.spec.timeout) as stop:
            commands = self._commands(stop)
            self.log.watchers.append(listen)
            failure = self._analyse(commands, (), stop)
            if refused:
                self.log.note(f"# again, without the flags that {name} does not know")
                failure = self._analyse(commands, refused, stop)
        unread = [each for each in self.findings if each.rule in analyser.gave_up]
        self.require_no_findings(unread, f"{name} could not read a file")
        if failure:
            raise failure
        self._account(commands, [path.decode(errors="replace") for path in announced])
        if not self.spec.tolerates_findings:
            self.require_no_findings(self.findings)

    def _commands(self, stop: Stop) -> list[CompileCommand]:
        """List a command for each of the project's own files, in each of its configurations."""
        assert self.spec.build is not None
        given = read_commands(self.inputs.files(self.spec.build).compile_commands)
        given = [each for each in given if not each.is_nvcc]
        own = [each for each in given if self.places.source(each.file)]
        own += self._members([each for each in given if not self.places.source(each.file)], stop)
        if not own:
            fix = "The build must compile C or C++ with $CC or $CXX."
            raise RunFailure("there is no source file to analyse", fix, category="test")
        commands = (_without_pch(each.with_whole_paths()) for each in own)
        return list({_configuration(each): each for each in commands}.values())

    def _members(self, generated: Sequence[CompileCommand], stop: Stop) -> Iterator[CompileCommand]:
        """Yield a command for each source that a generated file includes, as in a unity build."""
        if not generated:
            return
        with self.prepared(stop) as (workspace, facts):
            self.copy_tree(workspace, facts, stop)
            asked = [f"grep -as include {shlex.quote(each.file)}" for each in generated]
            texts = self.batches(workspace, stop).texts(asked)
        for command, (_, text) in zip(generated, texts, strict=True):
            folder = posixpath.dirname(command.file)
            paths = (posixpath.join(folder, name) for name in _INCLUDE.findall(text))
            members = [p for p in paths if p.endswith(SOURCE_ENDINGS) and self.places.source(p)]
            yield from (command.of_file(posixpath.normpath(path)) for path in members)
            if not members:
                self.leave_out("they are not among the sources", self.places.shown(command.file))

    def _analyse(
        self, commands: Sequence[CompileCommand], without: Collection[str], stop: Stop
    ) -> RunFailure | None:
        folder = f"{self.cell.folders.root}/{BIN}/analysis"
        commands = [
            replace(each, arguments=[word for word in each.arguments if word not in without])
            for each in commands
        ]
        files = {
            "analysis/compile_commands.json": encode(commands),
            "analysis/files": "".join({f"{each.file}\0": 0 for each in commands}).encode(),
        }
        places = {"COMMANDS": f"{folder}/compile_commands.json", "FILES": f"{folder}/files"}
        top = f"{self.cell.folders.root}/{self.cell.source_roots[-1]}"
        script = f"set -a\n{assignments(places)}set +a\ncd {shlex.quote(top)}\n{self.spec.job.run}"
        self.log.watchers.append(diagnostics := Diagnostics())
        with (
            self.prepared(stop) as (workspace, facts),
            self.run_command(workspace, facts, stop, script, files) as report,
        ):
            self.findings = []
            for message in diagnostics.messages():
                self._take(message)
            try:
                self.require_success(report)
            except RunFailure as failure:
                return failure
        return None

    def _take(self, message: Message) -> None:
        if message.is_compilers:
            return
        name = str(self.spec.job.analyse)
        rule = message.rule.partition(",")[0]
        # It was given whole paths, so any other cannot be shown to be outside the sources.
        is_elsewhere = message.path.startswith("/") and not self.places.source(message.path)
        if is_elsewhere and rule not in ANALYSERS[name].gave_up:
            self.leave_out("their findings are in no source", self.places.shown(message.path))
        else:
            finding = self.places.finding(name, rule, message.path, message.line, message.text)
            self.findings.append(finding)

    def _account(self, commands: Sequence[CompileCommand], announced: Collection[str]) -> None:
        name = self.spec.job.analyse
        given = {self.places.source(each.file) for each in commands}
        checked = {self.places.source(path) for path in announced}
        if not given & checked:
            raise RunFailure(f"{name} checked no file", category="test")
        for source in self.inputs.snapshot.names:
            if source.endswith(SOURCE_ENDINGS) and source not in checked:
                why = f"{name} passed over them" if source in given else "$CC did not compile them"
                self.leave_out(why, self.places.in_repository(source))


def _without_pch(command: CompileCommand) -> CompileCommand:
    """Have the headers themselves read: a precompiled one suits only the compiler that made it."""
    line = "\0".join(command.arguments)
    line = re.sub(r"\0-Xclang\0-include-pch\0-Xclang\0[^\0]*|\0-Winvalid-pch", "", line)
    line = re.sub(r"\0-include-pch\0([^\0]*)\.[gp]ch", "\0-include\0\\1", line)
    # Only the driver looks for a precompiled header beside this one.
    line = re.sub(r"(?<!-Xclang)\0-include\0", "\0-Xclang\0-include\0-Xclang\0", line)
    return replace(command, arguments=line.split("\0"))


def _configuration(command: CompileCommand) -> tuple[str, ...]:
    """libtool and CMake compile a file once more for a shared library, which changes no code."""
    words = (word for word in command.arguments if word.startswith(("-D", "-U", "-I")))
    return command.file, *(word for word in words if not re.fullmatch(r"-D(PIC|\w+_EXPORTS)", word))
