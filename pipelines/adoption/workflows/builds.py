"""Works out from a play's calls how it built and tested the project."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.adoption.survey import Survey
from pipelines.adoption.workflows import toolchains
from pipelines.adoption.workflows.commands import Command, CommandWriter
from pipelines.adoption.workflows.facts import Build, Fact, JobCommand, NotCovered
from pipelines.adoption.workflows.options import (
    Configuration,
    Options,
    configuration_in,
    options_of,
    portable_text,
)
from pipelines.adoption.workflows.plays import Call, Play
from pipelines.adoption.workflows.steps import may_fail, own_check, steps_of
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import Provision
from pipelines.runner.spec.systems import SYSTEMS
from pipelines.support.text import comma_separated

# The actions whose work a cell does too, or has no need of.
_NEEDLESS_ACTION = re.compile(
    r"""
      actions/(checkout|cache(/\w+)?|upload-artifact|setup-python)
    | .*/(.*ccache.*|.*(get|setup|install)-(cmake|ninja|meson).*)
    | .*/(.*disk-space.*|maximize-build-space)
    | .*/(harden-runner|cancel-workflow-action|.*cpu-cores|.*problem-matcher.*|action-tmate)
    | .*/(cuda-toolkit|setup-mpi|cache-apt-pkgs-action|setup-gcc|setup-clang)
    """,
    re.VERBOSE,
)
# Programs that ready or describe a machine, and test nothing.
_HOUSEKEEPING = re.compile(
    r"sudo|git|sleep|ldconfig|s?ccache|nvidia-smi|lscpu|free|tree|file|sysctl|tar|zip|pip3?|dpkg"
    r"|(add-)?apt.*|update-alternatives|dnf|yum|auto(reconf|conf|make|header)|aclocal|libtoolize"
)
_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LIBS", "CUDAFLAGS")
# The variables that libraries read as a test runs.
_OF_A_RUNTIME = re.compile(
    r"(OMP|OMPI|PRTE|MPIR|UCX|FI|NCCL|GTEST|[AULT]B?SAN|LC|MALLOC|GLIBC)_\w+|TZ|LANG"
)
_SET_BY_THE_CELL = re.compile(
    r"(GITHUB|RUNNER|PIPELINES|ACTIONS|CCACHE|CUDA|LD)_\w+|(OMPI|MPICH)_(CC|CXX)|CUDA(HOST)?CXX"
    r"|CC|CXX|CPP|CI|ACT|HOME|HOSTNAME|PWD|OLDPWD|SHLVL|BASH_ENV|MAKEFLAGS|VERBOSE|V|TERM"
    r"|(PKG_CONFIG_|LIBRARY_|CMAKE_PREFIX_|C|PYTHON|MAN)?PATH|(BUILD|SOURCE|INSTALL)_DIR|TMPDIR"
    r"|DESTDIR|PREFIX|OS|DEBIAN_FRONTEND"
)
_OTHER_PACKAGE_MANAGERS = (
    "conda",
    "mamba",
    "micromamba",
    "spack",
    "module",
    "vcpkg",
    "conan",
    "nix",
)
# A flag that `sanitize` stands for, as in "-fsanitize=address,undefined".
_SANITIZE_FLAG = re.compile(r"-fsanitize=((?:address|undefined|thread|leak|,)+)")
_MPI_COMPILER = re.compile(r"mpi(cc|cxx|c\+\+|CC)(\.\w+)?")


@dataclass
class Reading:
    """What a play has done, in the terms of matrix.yaml."""

    builds: list[Build] = field(default_factory=list)
    reason: str | None = None
    """Why the builds are not all that the play did, or why there are none."""
    notes: list[str] = field(default_factory=list)
    """In what the cells differ from the play."""
    hints: list[Build] = field(default_factory=list)
    """The builds that no cell can repeat. Their options may still help."""


def read_builds(play: Play, survey: Survey, catalogue: Catalogue) -> Reading:
    """Find a play's builds of the project. It has none if it only checks the sources."""
    reading = Reading()
    try:
        toolchains.require_linux(play)
    except NotCovered as why:
        return Reading(reason=str(why))
    for configuration, later_calls in _split_at_configurations(play, survey):
        options = options_of(configuration, play, survey.files)
        build = Build(
            system=configuration.system,
            subfolder=configuration.subfolder,
            facts=[Fact("configure", option) for option in options.kept],
            labels=dict(play.labels),
            old_job=play.job,
            wants=[*options.wants, *_fetched_by(play, configuration.call)],
        )
        try:
            _require_plain_start(play, configuration.call)
            _add_toolchain(build, configuration, options, play, catalogue, reading)
            not_done = _add_commands(build, configuration, later_calls, play, survey)
        except NotCovered as why:
            reading.reason = reading.reason or str(why)
            reading.hints.append(build)
            reading.notes.clear()
            continue
        build.facts += _variables(configuration.call, play, survey)
        build.facts = list(dict.fromkeys(build.facts))
        reading.notes += _note_on_unread_variables([configuration.call, *later_calls], survey)
        reading.notes += _note_on_python_packages(play.calls)
        reading.builds.append(build)
        if not_done:
            reading.reason = reading.reason or f"it also {not_done}"
    return reading


def foreign_action(calls: Sequence[Call]) -> str | None:
    """Name the first action among some calls whose work no cell does."""
    actions = [call.action for call in calls if call.action]
    return next((action for action in actions if not _NEEDLESS_ACTION.fullmatch(action)), None)


def is_housekeeping(call: Call) -> bool:
    is_file_work = call.program == "cmake" and "-E" in call.arguments[:1]
    return call.is_question or is_file_work or bool(_HOUSEKEEPING.fullmatch(call.program))


def _split_at_configurations(
    play: Play, survey: Survey
) -> Iterator[tuple[Configuration, Sequence[Call]]]:
    """Yield each start of a build of the project, with the calls up to the next."""
    starts: list[tuple[int, Configuration]] = []
    for index, call in enumerate(play.calls):
        found = configuration_in(call, play, survey.files)
        if not found or found.subfolder not in ("", survey.subfolder):
            continue  # It is a dependency's, or an example's.
        if starts and found.system == "make":
            last = starts[-1][1]
            is_cleaned = any(
                "clean" in earlier.arguments for earlier in play.calls[starts[-1][0] : index]
            )
            if last.system != "make" or not is_cleaned or last.arguments == found.arguments:
                continue  # It goes on with the last build.
        if found.system == "make" and "clean" in call.arguments:
            continue
        starts.append((index, found))

    ends = [*(index for index, _ in starts[1:]), len(play.calls)]
    for (index, configuration), end in zip(starts, ends, strict=False):
        is_itself_a_compile = configuration.system == "make"
        yield configuration, play.calls[index if is_itself_a_compile else index + 1 : end]


def _require_plain_start(play: Play, configure: Call) -> None:
    """Refuse a play that does not run on a change, or in which an action may alter the build."""
    if not any(call.program == "@runs" for call in play.calls):
        raise NotCovered("its `if` does not hold for an ordinary change")
    earlier = play.calls[: play.calls.index(configure)]
    action = foreign_action(earlier)
    if action:
        raise NotCovered(f"it uses {action}")
    for call in earlier:
        if call.program == "@sourced" and call.arguments[0].startswith("/opt/"):
            raise NotCovered(f"it takes its tools from {call.arguments[0]}")
        if call.program in _OTHER_PACKAGE_MANAGERS:
            raise NotCovered(f"it takes its tools from {call.program}")


def _fetched_by(play: Play, configure: Call) -> Iterator[str]:
    """Name the projects that a play has cloned or downloaded, to build them itself."""
    for call in play.calls[: play.calls.index(configure)]:
        if call.input("repository") not in ("", play.repository):
            yield posixpath.basename(call.input("repository"))
        is_clone = call.program == "git" and "clone" in call.arguments
        for url in call.arguments if is_clone or call.program in ("curl", "wget") else ():
            on_github = re.match(r"https://github\.com/[\w.-]+/([\w.-]+?)(\.git)?(/|$)", url)
            archive = re.fullmatch(
                r"\w+://.*/([A-Za-z][\w+-]*?)[-_]v?\d[^/]*\.(tar\.\w+|tgz|zip)", url
            )
            found = on_github or archive
            if found:
                yield found[1]


def _add_toolchain(
    build: Build,
    configuration: Configuration,
    options: Options,
    play: Play,
    catalogue: Catalogue,
    reading: Reading,
) -> None:
    env = configuration.call.env
    named = {name: env[name] for name in ("CC", "CXX") if env.get(name)} | options.compilers
    command = (
        next(reversed(options.compilers.values()), None) or env.get("CC") or env.get("CXX", "")
    )
    if any(_MPI_COMPILER.fullmatch(posixpath.basename(each)) for each in named.values()):
        build.facts += [Fact("configure", option) for option in mpi_options(build.system, named)]
        build.wants.append("mpicc")
        command = env.get("OMPI_CC") or env.get("MPICH_CC", "")

    distro = toolchains.distro_of(play, catalogue)
    compiler, arch = toolchains.compiler_of(command, play, distro)
    cuda = toolchains.cuda_of(play, configuration.arguments)
    build.values = {"distro": distro.name, "compiler": compiler, "cuda": cuda, "arch": arch}
    toolchains.require_in_catalogue(build.values, distro.family, catalogue)
    if any(re.match(r"--(host|cross-file)=", option) for option in options.kept):
        raise NotCovered("it cross-compiles with a toolchain of its own")

    build.facts += [*distro.facts, *toolchains.package_facts(play, distro.family, catalogue)]
    for option in options.kept if cuda != "none" else ():
        part = cuda_package_of(Provision("library", option.removeprefix("--with-").split("=")[0]))
        if part:
            build.facts.append(Fact("cuda-packages", part))
    if cuda == "none":
        build.facts = [fact for fact in build.facts if fact.key != "cuda-packages"]
    if play.may_fail:
        build.facts.append(Fact("allow-failure", True))
    if distro.replaces:
        reading.notes.append(f"{distro.name} stands in for the image {distro.replaces}")
        build.has_unknown_packages = True
        # Such an image may have anything that an option asks for.
        build.wants += re.findall(r"--with-([\w-]+)(?=\s|$)", " ".join(options.kept))
    elif build.wants:
        names = dict.fromkeys(map(str.lower, build.wants))
        reading.notes.append(f"the distro's packages stand in for {comma_separated(names)}")


def mpi_options(system: str, variables: Collection[str]) -> list[str]:
    """Write the options that put MPI's wrappers in the place of CC, of CXX or of both."""
    names = {"cmake": ("-DCMAKE_C_COMPILER", "-DCMAKE_CXX_COMPILER"), "meson": ()}
    options = []
    for name, wrapper in zip(names.get(system, ("CC", "CXX")), ("mpicc", "mpicxx"), strict=False):
        if any(("CXX" in variable.upper()) == (wrapper == "mpicxx") for variable in variables):
            options.append(f"{name}={wrapper}")
    return options


def _add_commands(
    build: Build, configuration: Configuration, calls: Sequence[Call], play: Play, survey: Survey
) -> str | None:
    """Turn the calls after a configure into steps and jobs. Say what else they did, if anything."""
    writer = CommandWriter(configuration, play, survey.files)
    commands: list[Command] = []
    variables_of_tests: dict[int, list[Fact]] = {}
    others: list[str] = []
    translated = set()
    for step in steps_of(calls):
        check = own_check(step)
        for call in step:
            if call.is_event or is_housekeeping(call) or call.caller in translated:
                continue
            command = writer.command_for(call)
            has_compiled = any(earlier.kind != "test" for earlier in commands)
            is_program = bool(command and command.is_program)
            if is_program and "/" in call.argv[0] and not has_compiled:
                continue  # A script that compiles is seen through, by its own calls.
            # Alone, such a program may fail where the step passes, or pass where it fails.
            lacks_context = is_program and (check or others or "PIPELINES_HAS_INPUT" in call.env)
            if not command or lacks_context or (has_compiled and may_fail(call)):
                others.append(call.program)
                continue
            if command.kind == "test":
                variables_of_tests[len(commands)] = list(_variables(call, play, survey))
            commands.append(command)
            translated.add(call.id)
        if check and commands:
            others.append(check)
    if not commands:
        doing = f"runs {others[0]}" if others else "builds nothing"
        raise NotCovered(f"after its configure it {doing}")
    _add_variables_of_tests(build, commands, variables_of_tests)
    _add_steps_and_jobs(build, list(dict.fromkeys(commands)))

    action = foreign_action(calls)
    if action:
        return f"uses {action}"
    return f"runs {comma_separated(dict.fromkeys(others))}" if others else None


def _add_variables_of_tests(
    build: Build, commands: list[Command], by_position: Mapping[int, list[Fact]]
) -> None:
    """Give the cell the variables that all tests had, and write the others into each command."""
    for position, facts in by_position.items():
        exports = []
        for fact in facts:
            is_common = all(fact in each for each in by_position.values())
            if is_common or not fact.key.startswith("env."):
                build.facts.append(fact)
            else:
                exports.append(f"{fact.key.removeprefix('env.')}={shlex.quote(str(fact.value))}")
        if exports:
            text = commands[position].text or _USUAL_STEPS[build.system][1]
            text = f"(export {' '.join(exports)}\n{text})"
            commands[position] = commands[position]._replace(text=text)


def _add_steps_and_jobs(build: Build, commands: list[Command]) -> None:
    """What comes before the first test belongs to the build, and each later target is a job."""
    tests = [command for command in commands if command.kind == "test"]
    first_test = commands.index(tests[0]) if tests else len(commands)
    compiles = []
    for index, command in enumerate(commands):
        is_a_check = bool(re.search("check|test|dist|lint|tidy|format", command.name))
        if command.kind == "compile" or (command.text and index < first_test and not is_a_check):
            compiles.append(command.text)
        elif command.kind == "target" and command.text:
            run = command.text.replace(' "$@"', "")
            build.jobs.append(JobCommand(re.sub(r"[^\w-]", "-", command.name).strip("-_"), run))
    usual = _USUAL_STEPS[build.system]
    if any(compiles):
        build.facts.append(
            Fact("steps.compile", " && ".join(text or usual[0] for text in compiles))
        )
    if tests:
        build.jobs.insert(0, JobCommand("unit"))
    if any(test.text for test in tests):
        build.facts.append(Fact("steps.test", "\n".join(test.text or usual[1] for test in tests)))
    build.needs_sources_beside = any(command.runs_own_script for command in commands)


_USUAL_STEPS = {
    "autotools": ('make -j"$PIPELINES_JOBS"', 'make check -j"$PIPELINES_JOBS"'),
    "cmake": ("cmake --build .", "ctest --output-on-failure"),
    "meson": ("ninja", "meson test --print-errorlogs"),
    "make": (SYSTEMS["make"].compile, SYSTEMS["make"].test),
}
"""How each system compiles and tests, for a step that has to do that and more."""


def _variables(call: Call, play: Play, survey: Survey) -> Iterator[Fact]:
    """Yield the variables of a call that the build or a test can be seen to read."""
    for name, value in call.env.items():
        if not value or not name.isupper() or _SET_BY_THE_CELL.fullmatch(name):
            continue
        if name in _FLAG_VARIABLES:
            flags = []
            for flag in value.split():
                sanitizers = _SANITIZE_FLAG.fullmatch(flag)
                if sanitizers:
                    yield from (Fact("sanitize", each) for each in sanitizers[1].split(","))
                else:
                    flags.append(portable_text(flag, play, survey.files))
            text: str | None = " ".join(filter(None, flags))
        elif _OF_A_RUNTIME.fullmatch(name) or name in survey.files.variables_read:
            text = portable_text(value, play, survey.files)
        else:
            continue
        if text:
            yield Fact(f"env.{name}", text)


def _note_on_unread_variables(calls: Sequence[Call], survey: Survey) -> list[str]:
    """Name the variables that a play's programs had, and that no cell gets."""
    names = {name for call in calls if not call.is_event for name in call.env if name.isupper()}
    unread = [
        name
        for name in sorted(names - {*_FLAG_VARIABLES, *survey.files.variables_read})
        if not (_SET_BY_THE_CELL.fullmatch(name) or _OF_A_RUNTIME.fullmatch(name))
    ]
    if not unread:
        return []
    return [f"the cells do not set what no source names: {comma_separated(unread, 12)}"]


def _note_on_python_packages(calls: Sequence[Call]) -> list[str]:
    """Name what a play has installed with pip, other than the build systems that a cell has."""
    names = []
    for call in calls:
        is_pip = call.program.startswith("pip") or call.arguments[:2] == ["-m", "pip"]
        if is_pip and "install" in call.arguments:
            words = call.arguments[call.arguments.index("install") + 1 :]
            names += [word for word in words if word and not word.startswith("-")]
    provided = {"pip", *(name for system in SYSTEMS.values() for name in system.packages)}
    others = [name for name in names if re.split("[<=>~!]", name)[0] not in provided]
    if not others:
        return []
    listed = comma_separated(dict.fromkeys(others))
    return [f"pip installed {listed}; list what the cells need of that in python-packages"]
