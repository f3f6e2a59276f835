"""Proposes changes to matrix.yaml that may fix what a run of `init --try` showed.

No repair turns off a test or a check.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

from pipelines.adoption.completing import completions_for, turn_on_what_ci_builds
from pipelines.adoption.editing import Edit
from pipelines.adoption.packages import is_intended_file, packages_for
from pipelines.adoption.readers.base import library_stem
from pipelines.adoption.situation import CONFIGURE_PATH, PACKAGES_PATH, Repair, Situation
from pipelines.adoption.survey import Survey, survey
from pipelines.adoption.workflows.builds import mpi_options
from pipelines.config.model import Settings
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import Choices, guesses
from pipelines.results.left_off import OPTION_IS_OFF
from pipelines.results.result import Result
from pipelines.runner.checks.claims.cuda import suggested_options
from pipelines.triage.missing import missing_in, probed_in_vain

# An option that must never be turned off, such as "--disable-werror" or "-DBUILD_TESTS=OFF".
_TEST_OR_CHECK_OPTION = re.compile(
    r"(?i)test|check|werror|warn|assert|sanit|[at]san|lint|valgrind|strict|pedantic|picky|harden"
)
# An argument that an error may suggest, such as "--without-curl" or "-DWITH_GUI=OFF".
_DISABLING_ARGUMENT = re.compile(
    r"--(?:disable|without)-[\w-]+\w|-D[\w-]+=(?:OFF|false|disabled)\b"
)
# In an option's name, a part that the library works without: "BUILD_EXAMPLES", "man-pages".
_EXTRA_PART = re.compile(r"(?i)doc|man(?=$|.?page)|example|sample|bench|python|binding|introspect")
# "Permission denied", "must be root" and the like.
_NEEDS_ROOT = re.compile(
    r"(?i)permission denied|not permitted|privileges|\b(be|as|needs?|requires?) root\b"
)
# "fatal: not a git repository" or "git: command not found".
_NEEDS_GIT = re.compile(r"not a git repo|\bgit\b.*not found")
# CUDA's errors on a machine without a GPU, such as "no CUDA-capable device is detected".
_NEEDS_A_GPU = re.compile(
    r"lib(cuda|nvidia-ml)\.so[.\d]*: cannot open|driver version is insufficient|no CUDA.capable"
    r"|cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_NO_DEVICE|[Nn]o (CUDA|GPU) devices?\b"
    r"|NVML_ERROR_(DRIVER_NOT_LOADED|LIBRARY_NOT_FOUND)"
)
# "mpi.h: No such file", "undefined reference to `MPI_Init'" or "cannot link an MPI program"
_ABOUT_MPI = re.compile(r"(?i)(?<![a-z])[op]?mpi(cc|cxx|icc|icpc)?(?![a-z])")
_NEEDS_NVCC = re.compile(
    r"(?i)nvcc\W*(command )?(not found|no such)|find\W+nvcc|No CMAKE_CUDA_COMPILER"
)
# nvcc's "Unsupported gpu architecture 'compute_35'", or CMake's complaint that it has none.
_NEEDS_OTHER_GPUS = re.compile(
    r"Unsupported gpu architecture|is not defined for option 'gpu-|CUDA_ARCHITECTURES"
)
# An error that an older gcc may not give: "error: ... [-Wimplicit-function-declaration]".
_ERROR_OF_NEWER_GCC = re.compile(
    r"error: .*\[-W(error|implicit-|incompatible-pointer|int-conversion|return-mismatch)"
)
_NEEDS_KERNEL_TREE = re.compile(r"/lib/modules/[^/\s]+/build/?: No such file")
# The top make's "make: *** [Makefile:59: driver] Error 2".
_FAILED_GOAL = re.compile(r"^make: \*\*\* \[\S+:\d+: (\S+)\] Error", re.MULTILINE)

_MOST_PRESETS = 3


def repairs_for(situation: Situation) -> Iterator[Repair]:
    """Yield the repairs that are worth a try, the likeliest and the least drastic first."""
    declared_edits = tuple(_declared_edits(situation, situation.survey))
    if declared_edits and not situation.is_new_file:  # A new file has had all that it should.
        yield Repair(declared_edits, is_certain=True)

    if situation.may_lack_packages:
        # Some scripts go on after "command not found", so the lines near the cause come first.
        for text in (situation.cause_context, situation.log):
            missing = missing_in(text)
            yield from _install_cuda_packages(situation, missing)
            yield from _install_packages(situation, missing)

    if not situation.failure:
        yield from completions_for(situation)
    else:
        yield from _remove_refused_options(situation, situation.failure)
        yield from _mark_gpu_tests(situation, situation.failure)
        yield from _turn_on_cuda(situation, situation.failure)
        yield from _compile_something(situation, situation.failure)
        yield from _leave_out_kernel_module(situation)
        yield from _add_cuda(situation)
        yield from _choose_gpus(situation)
        yield from _reach_mpi_or_header(situation)
        yield from _install_optional_dependency(situation)
        yield from _install_what_configure_probed(situation)
        yield from _give_access_to_git(situation)
        yield from _change_bootstrap(situation)
        yield from _run_as_root(situation, situation.failure)
        yield from turn_on_what_ci_builds(situation)
        yield from _use_preset(situation)
        yield from _disable_broken_part(situation)
        yield from _use_older_gcc(situation)
        yield from _build_in_source(situation)
        yield from _switch_build_system(situation)


def _repair(*edits: Edit) -> Repair:
    """Return a repair that is undone unless it helps."""
    return Repair(edits)


def _declared_edits(situation: Situation, project_survey: Survey) -> Iterator[Edit]:
    """Add the packages and test options that the build files ask for, and matrix.yaml lacks."""
    for package in packages_for(project_survey, situation.lookup):
        if situation.installed_packages.isdisjoint({package.entry, package.distro_name}):
            yield Edit(PACKAGES_PATH, package.entry, package.comment, adds=True)
    configure_arguments = situation.cell.settings.configure
    for option in project_survey.test_options:
        option_name = option.partition("=")[0]
        if not any(argument.startswith(option_name) for argument in configure_arguments):
            yield Edit(CONFIGURE_PATH, option, "the tests are behind it", adds=True)


def _install_packages(situation: Situation, needs: Sequence[Choices]) -> Iterator[Repair]:
    """Install, in one repair, the distro's packages for the needs that the cell does not meet."""
    edits: dict[str, Edit] = {}
    for provider in situation.lookup(needs).values():
        is_right_file = provider.in_usual_place or is_intended_file(provider)
        if not is_right_file or not situation.survey.lacks(provider):
            continue
        if not situation.is_installed(provider):
            comment = f"{provider.package}; {provider.dependency.name} was missing"
            edits[provider.entry] = Edit(PACKAGES_PATH, provider.entry, comment, adds=True)
    if edits:
        yield _repair(*edits.values())


def _install_cuda_packages(situation: Situation, needs: Sequence[Choices]) -> Iterator[Repair]:
    """Add to `cuda-packages`, in one repair, the parts of CUDA that are among the needs."""
    missing = set()
    for choices in needs:
        for provision in choices:
            package = cuda_package_of(provision)
            if package and package not in situation.cell.settings.cuda_packages:
                missing.add(package)
    if missing and situation.cell.toolchain.installs_cuda:
        path = ("settings", "cuda-packages")
        edits = [Edit(path, package, "it was missing", adds=True) for package in sorted(missing)]
        yield _repair(*edits)


def _mark_gpu_tests(situation: Situation, failure: Result) -> Iterator[Repair]:
    """Mark the unit job as needing a GPU, if its tests failed for want of one.

    Where only some of CTest's tests did, those move to a job of their own, so the rest still run.
    """
    if failure.job != "unit" or not _NEEDS_A_GPU.search(situation.log):
        return
    gpu_tests = [case.name for case in failure.cases if _NEEDS_A_GPU.search(case.message or "")]
    can_split = situation.survey.system == "cmake" and 0 < len(gpu_tests) < len(failure.cases)
    if not can_split:
        edit = Edit(("jobs", "unit", "gpus"), "all", "the tests need a GPU")
        yield Repair((edit,), is_certain=True)
        return
    ctest = 'ctest --output-on-failure --output-junit "$PIPELINES_JUNIT"'
    alternatives = "|".join(re.escape(name) for name in gpu_tests)
    pattern = shlex.quote(f"^({alternatives})$")
    edits = (
        Edit(("jobs", "gpu", "run"), f"{ctest} -R {pattern}", "these need a GPU"),
        Edit(("jobs", "gpu", "gpus"), "all", "without one, the job is skipped"),
        Edit(("jobs", "unit", "run"), f"{ctest} -E {pattern}", "the tests that need no GPU"),
    )
    yield Repair(edits, is_certain=True)


def _turn_on_cuda(situation: Situation, failure: Result) -> Iterator[Repair]:
    """Try each option that the failure of a CUDA cell without CUDA has named."""
    if "none" in situation.project.config.axes.get("cuda", {}):
        return  # The option would reach the cells without CUDA too.
    for option in suggested_options(failure.fix or ""):
        yield _repair(Edit(CONFIGURE_PATH, option, "without it, no CUDA is used", adds=True))


def _remove_refused_options(situation: Situation, failure: Result) -> Iterator[Repair]:
    """Take out the options of an old workflow that the build no longer knows, or overrides."""
    reason = failure.reason or ""
    if not re.search("did not recognise|the project overrides", reason):
        return
    names = set(re.findall(r"[\w+-]+", reason))
    edits = []
    for option in situation.cell.raw_settings.configure:
        name = re.split("[:=]", option)[0]
        if option in situation.guessed and names & {name, name.removeprefix("-D")}:
            edits.append(Edit(CONFIGURE_PATH, option, reason, removes=True))
    if edits:
        yield Repair(tuple(edits), is_certain=True)


def _compile_something(situation: Situation, failure: Result) -> Iterator[Repair]:
    """Turn on the tests or the examples of a library that is only headers."""
    if "made no object" not in (failure.reason or ""):
        return
    yield from turn_on_what_ci_builds(situation)
    value = "ON" if situation.survey.system == "cmake" else "true"
    for part in situation.left_off:
        if part.reason == OPTION_IS_OFF and re.search("(?i)test|example|sample", part.name):
            option = f"-D{part.name}={value}"
            yield _repair(
                Edit(CONFIGURE_PATH, option, "without it, nothing is compiled", adds=True)
            )


def _leave_out_kernel_module(situation: Situation) -> Iterator[Repair]:
    """Have make pass over the goal that needs the running kernel's tree, which no image has."""
    goal = _FAILED_GOAL.search(situation.log)
    if goal and _NEEDS_KERNEL_TREE.search(situation.log) and situation.survey.system == "make":
        comment = "leaves off a kernel module, which needs the tree of the running kernel"
        yield _repair(Edit(CONFIGURE_PATH, f"--old-file={goal[1]}", comment, adds=True))


def _add_cuda(situation: Situation) -> Iterator[Repair]:
    """Give the cell nvcc, or CUDA itself, if the build has stopped for want of it."""
    tools = situation.cell.toolchain
    wants_nvcc = bool(_NEEDS_NVCC.search(situation.cause_context))
    missing = [choices[0] for choices in missing_in(situation.cause_context)]
    wants_cuda = wants_nvcc or any(cuda_package_of(each) is not None for each in missing)
    comment = f"without it: {situation.cause_line}"
    edits = []
    if wants_cuda and "cuda" not in situation.project.config.axes:
        edits.append(Edit(("axes", "cuda"), "13.0", comment, adds=True))
    if wants_nvcc and not tools.nvcc:
        edits.append(Edit(("settings", "nvcc"), True, comment))
    if edits:
        yield _repair(*edits)


def _choose_gpus(situation: Situation) -> Iterator[Repair]:
    """Name GPUs, if nvcc does not know the build's own, or the build asks the machine for one."""
    if _NEEDS_OTHER_GPUS.search(situation.cause_context):
        comment = f"with the build's own: {situation.cause_line}"
        yield _repair(Edit(("settings", "cuda-architectures"), "80 90", comment))


def _reach_mpi_or_header(situation: Situation) -> Iterator[Repair]:
    """Offer MPI's compilers and a header's folder, the likelier first."""
    repairs = [_compile_with_mpi, _add_include_folder]
    # A build with an option for MPI calls mpicc by itself, and may hand that its own $CC.
    if _ABOUT_MPI.search(" ".join(situation.cell.settings.configure)):
        repairs.reverse()
    for repair in repairs:
        yield from repair(situation)


def _compile_with_mpi(situation: Situation) -> Iterator[Repair]:
    """Make mpicc and mpicxx the compilers, if the failure is about MPI."""
    survey = situation.survey
    if situation.failed_step not in ("configure", "compile"):
        return
    if not _ABOUT_MPI.search(situation.cause_context):
        return
    variables = [{"C": "CC", "C++": "CXX"}[each] for each in survey.languages if each != "CUDA"]
    edits = []
    for option in mpi_options(survey.system, variables):
        if option not in situation.cell.settings.configure:
            edits.append(Edit(CONFIGURE_PATH, option, "it calls the cell's compiler", adds=True))
    if not any("mpi" in name for name in situation.installed_packages):
        edits.append(Edit(PACKAGES_PATH, "openmpi", "the build needs MPI", adds=True))
    if edits:
        yield _repair(*edits)


def _add_include_folder(situation: Situation) -> Iterator[Repair]:
    """Add the folder of a header that is installed where no compiler looks, as mpi.h is."""
    providers = situation.lookup(missing_in(situation.cause_context))
    for provider in providers.values():
        dependency = provider.dependency
        is_installed_header = dependency.kind == "header" and situation.is_installed(provider)
        if not is_installed_header or provider.in_usual_place:
            continue
        folder = provider.path.removesuffix(dependency.name).rstrip("/")
        flag = f"-idirafter/{folder}"
        if flag not in situation.cell.settings.cflags:
            comment = f"{provider.package} has {dependency.name} there"
            yield _repair(Edit(("settings", "cflags"), flag, comment, adds=True))


def _install_optional_dependency(situation: Situation) -> Iterator[Repair]:
    """Install an optional dependency that the failure names: a test may take it for granted."""
    if situation.failed_step == "configure":
        return
    error_words = set(re.findall(r"[a-z\d]{3,}", situation.cause_context.lower()))
    for need in situation.survey.declared.needs:
        names = {library_stem(choice.name.removesuffix(".h")) for choice in need.choices}
        if names & error_words:
            yield from _install_packages(situation, [need.choices])


def _install_what_configure_probed(situation: Situation) -> Iterator[Repair]:
    """Guess the missing package when configure's error is in no form that `missing_in` reads.

    First come the failed probes that the error mentions, then any libfoo in the error's line, and
    then the probe that failed just before the error. An earlier one did not stop configure.
    """
    if situation.failed_step != "configure":
        return
    error_words = set(re.findall(r"\w{3,}", situation.cause_context.lower()))
    failed_probes = probed_in_vain(situation.log)  # The last comes first.
    candidates = []
    for choices in failed_probes:
        if choices[0].name.lower().removesuffix(".h") in error_words:
            candidates.append(choices)
    for library in reversed(re.findall(r"\blib[a-z][\w+-]+", situation.cause_line)):
        candidates.append(guesses(library))
    candidates += probed_in_vain(situation.cause_context)[:1]
    for choices in candidates:
        yield from _install_packages(situation, [choices])


def _give_access_to_git(situation: Situation) -> Iterator[Repair]:
    """Set `project.git`, if the log shows that the build missed git or the repository."""
    project = situation.project
    if _NEEDS_GIT.search(situation.log) and project.commit and not project.config.project.git:
        yield _repair(Edit(("project", "git"), True, "the build asks git"))


def _change_bootstrap(situation: Situation) -> Iterator[Repair]:
    """Get configure another way: from the project's script, from autoreconf, or as shipped."""
    if situation.survey.system != "autotools":
        return
    if situation.failed_step not in ("bootstrap", "configure"):
        return
    path = ("settings", "steps", "bootstrap")
    current_command = situation.cell.settings.steps.bootstrap
    script_command = situation.survey.bootstrap_command
    if script_command and current_command is None:
        yield _repair(Edit(path, script_command, "autoreconf alone is not enough"))
    if script_command and current_command == script_command:
        yield _repair(Edit(path, "autoreconf --force --install", "the script failed"))
    if (situation.project.top_folder / "configure").exists():
        yield _repair(Edit(path, "", "only the configure script that is there works"))


def _run_as_root(situation: Situation, failure: Result) -> Iterator[Repair]:
    """Run the failed job as root, if its log shows that it lacked permission."""
    is_root = situation.cell.settings.user in (None, "root")
    if is_root or not _NEEDS_ROOT.search(situation.log):
        return
    comment = "it needs root"
    if situation.failed_step == "install":
        comment = "it installs outside its prefix"
    yield _repair(Edit(("jobs", failure.job, "user"), "root", comment))


def _use_preset(situation: Situation) -> Iterator[Repair]:
    """Try CMake's presets, if without one the project does not configure or has no tests."""
    if any(argument.startswith("--preset") for argument in situation.cell.settings.configure):
        return
    if situation.failed_step == "configure" or "found no tests" in situation.cause_line:
        comment = f"without it: {situation.cause_line}"
        for preset in situation.survey.declared.presets[:_MOST_PRESETS]:
            yield _repair(Edit(CONFIGURE_PATH, f"--preset={preset}", comment, adds=True))


def _disable_broken_part(situation: Situation) -> Iterator[Repair]:
    """Turn off a part that cannot be built.

    The error must suggest the argument, or mention an extra, such as docs, that has an option.
    """
    if situation.failed_step == "job":
        return
    arguments = _DISABLING_ARGUMENT.findall(situation.cause_context)
    error_text = situation.cause_context.lower()
    for option in situation.survey.declared.options:
        extra = _EXTRA_PART.search(option.name)
        if option.on_by_default and extra and extra[0].lower() in error_text:
            arguments.append(option.off_argument)

    comment = f"with it on: {situation.cause_line}"
    for argument in arguments:
        is_already_set = argument in situation.cell.settings.configure
        if not is_already_set and not _TEST_OR_CHECK_OPTION.search(argument):
            yield _repair(Edit(CONFIGURE_PATH, argument, comment, adds=True))


def _use_older_gcc(situation: Situation) -> Iterator[Repair]:
    """Put an older gcc first on the compiler axis, for code that the newest rejects.

    The newest stays on the axis, and its warnings stay errors.
    """
    toolchain = situation.cell.toolchain
    if situation.follows_workflows:
        return
    if not toolchain.distro or situation.cell.value("compiler") != "gcc":
        return
    compiler_axis = situation.project.config.axes.get("compiler", {})
    if any(settings != Settings() for settings in compiler_axis.values()):
        return  # The axis is then a map with settings, and no list to add to.
    gcc = toolchain.distro.compilers.get("gcc")
    if gcc and gcc.versions and _ERROR_OF_NEWER_GCC.search(situation.cause_context):
        comment = f"gcc {toolchain.compiler_version} is still red: {situation.cause_line}"
        yield _repair(Edit(("axes", "compiler"), f"gcc-{gcc.versions[0]}", comment, adds=True))


def _build_in_source(situation: Situation) -> Iterator[Repair]:
    """Build in the source folder, for a project whose paths break in a separate build folder."""
    if situation.survey.system not in ("autotools", "cmake"):
        return
    if situation.project.config.project.in_source:
        return
    if situation.failed_step in ("bootstrap", "inspect"):
        return
    if not _NEEDS_ROOT.search(situation.cause_context):
        comment = f"in another folder: {situation.cause_line}"
        yield _repair(Edit(("project", "in-source"), True, comment))


def _switch_build_system(situation: Situation) -> Iterator[Repair]:
    """Try another of the project's build systems, if the failure lies with the one in use.

    After any other failure, a switch might only leave out a failing test or a warning.
    """
    is_fault_of_system = (
        situation.failed_step in ("bootstrap", "configure")
        or "found no tests" in situation.cause_line
        # A header's #error objects to the flags, as CUDA 13's does to C++14.
        or "error: #error" in situation.cause_context
    )
    if not is_fault_of_system:
        return
    settings = situation.cell.settings
    if settings.configure or settings.steps.bootstrap is not None or situation.follows_workflows:
        return  # These settings are written for the system in use.
    current = situation.survey
    comment = f"with {current.system}: {situation.cause_line}"
    for system in current.other_systems:
        other = survey(situation.project.source, system, current.subfolder)
        would_lose_tests = current.declared.has_tests and not other.declared.has_tests
        if not would_lose_tests:
            switch = Edit(("project", "system"), system, comment)
            yield _repair(switch, *_declared_edits(situation, other))
