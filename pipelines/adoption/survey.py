"""Works out from a project's files and git history how it is built, tested and released."""

import posixpath
import re
import stat
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from pipelines.adoption.readers import READERS
from pipelines.adoption.readers.base import (
    SELDOM_BUILT_FOLDER,
    Declarations,
    Need,
    ProjectFiles,
    library_stem,
)
from pipelines.adoption.readers.code import code_generators, files_that_include, included_headers
from pipelines.adoption.wheels import WheelSurvey, is_from_distro, survey_wheel
from pipelines.errors import InputError
from pipelines.git import Commit, Repository
from pipelines.images.file_index import Provider
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import each_of
from pipelines.release.commits import classify, prefix_table
from pipelines.release.version_file import VersionFile
from pipelines.runner.spec.systems import SYSTEMS, detect_system
from pipelines.support.debug import ignoring

# A file of any build system, such as "src/Makefile.am" or "cmake/FindFoo.cmake".
_BUILD_FILE = (
    r"(^|/)(configure\.(ac|in)|(GNU)?[Mm]akefile(\.am)?|CMakeLists\.txt|meson\.build)$"
    r"|\.(m4|mk|cmake)$"
)
_SOURCE_OF_LANGUAGE = {"C": r"\.c$", "C++": r"\.(cc|cpp|cxx)$", "CUDA": r"\.cu$"}
# A build that gets its version from git, by "git describe" or by a well-known script.
_ASKS_GIT = re.compile(
    r"git\W+(describe|rev-parse)|GIT_EXECUTABLE\W+describe|get_version\.sh|git-version-gen"
)
# An option that builds documentation, such as "docs", "gtk_doc" or "enable-manpages".
_DOCS_OPTION_NAME = re.compile(r"(enable[_-])?(docs?|documentation|gtk.doc|man(.?pages)?)")
# A library that the build links: " -lcublas" or "CUDA::cublas".
_LINKED_LIBRARY = re.compile(r"(?:\s-l|\bCUDA::)([\w-]+)")
# Autoconf's declaration of --with-cuda: "AC_ARG_WITH([cuda]".
_WITH_CUDA_OPTION = re.compile(r"ARG_WITH\(\s*\[?cuda\b")
# The tag of a version, such as "v1.9.0" or "v1.9.0-aws".
_VERSION_TAG = re.compile(
    r"(?P<prefix>[A-Za-z_-]*)(?P<version>\d+(?:\.\d+)+)(?P<suffix>-[a-z]{3,})?"
)

# In a bootstrap script: a comment, or an echo that writes no file.
_COMMENT_OR_MESSAGE = re.compile(r"(?m)^\s*(#|echo\b[^>\n]*$).*")
_MAKES_FILES = re.compile(r"\b(touch|cp|ln|sed|gtkdocize|intltoolize|gnulib-tool)\b")
_DOWNLOADS = re.compile(r"(?i)\b(git|wget|curl)\b")
_RUNS_CONFIGURE = re.compile(r"/configure\b(?!\.)")

_VERSION_FILES = ("VERSION", "version.txt", "VERSION.txt")
_BOOTSTRAP_SCRIPTS = ("autogen.sh", "bootstrap", "bootstrap.sh", "buildconf")
# What `cuda_package_of` returns for the parts that every CUDA cell has.
_CUDA_CORE = ""
# Any other package is large, so an optional one is added only once a build has failed without it.
_SMALL_CUDA_PACKAGES = (_CUDA_CORE, "nccl", "nvml", "nvtx")
# A project does not use prefixes such as "fix:" if, of enough commits, too few have one.
_ENOUGH_COMMITS = 10
_LEAST_PREFIXED_SHARE = 0.8


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """All that `init` has learnt about a project without building it."""

    files: ProjectFiles
    name: str
    system: str
    other_systems: list[str]
    """The other build systems that the project has files for."""
    subfolder: str
    """The folder of the top build file, or "" for the project's root."""
    languages: list[str]
    declared: Declarations
    needs: list[Need]
    """What the build and its tests cannot do without, apart from `headers`."""
    headers: list[Need]
    """The headers from outside the project that the code includes."""
    uses_cuda: bool
    cuda_packages: list[str]
    has_cuda_option: bool
    """Whether configure takes --with-cuda."""
    has_handwritten_configure: bool
    """Whether the project has a configure script that no Autoconf has made."""
    bootstrap_command: str | None
    """The command that runs the project's autogen.sh or the like."""
    prefers_bootstrap_script: bool
    """Whether that script should run in place of autoreconf from the start."""
    asks_git: bool
    """Whether the build gets its version from git."""
    wheel: WheelSurvey | None
    version_files: list[str]
    tag_templates: list[str]
    """The forms of the release tags, such as "v{{ version }}"."""
    has_unprefixed_commits: bool
    """Whether too many commit subjects lack a prefix, such as "fix:", that `commits` knows."""
    default_branch: str | None

    def lacks(self, provider: Provider) -> bool:
        """Return whether a package is worth adding.

        It is not if every cell has it, or if it is the distro's copy of the project itself.
        """
        if provider.always_installed:
            return False
        if library_stem(provider.package) == library_stem(self.files.folder.name):
            return False
        dependency = provider.dependency
        if dependency.kind == "header":
            return not self.files.has_header(dependency.name)
        if dependency.kind == "pkgconfig":
            return not self.files.matching(rf"(^|/){re.escape(dependency.name)}\.pc\b")
        return True

    @property
    def test_options(self) -> list[str]:
        """The configure arguments that turn the tests on."""
        return [option.on_argument for option in self.declared.options if option.turns_tests_on]

    @property
    def docs_options(self) -> list[str]:
        """The configure arguments that turn a Meson project's documentation off."""
        if self.system != "meson":
            return []
        arguments = []
        for option in self.declared.options:
            if option.on_by_default and _DOCS_OPTION_NAME.fullmatch(option.name):
                arguments.append(option.off_argument)
        return arguments


def survey(folder: Path, system: str | None = None, subfolder: str | None = None) -> Survey:
    """Read the project in a folder. The build system and its subfolder are guessed if not given."""
    files = ProjectFiles(folder)
    wheel = survey_wheel(files)
    if subfolder is None:
        subfolder = "" if wheel and not wheel.folder else _top_build_folder(files)
        if wheel and not _systems_in(folder / subfolder):
            subfolder = wheel.folder

    systems = _systems_in(folder / subfolder)
    has_wheel_at_top = wheel is not None and wheel.folder == subfolder
    if has_wheel_at_top:
        systems.append("python")
    may_be_handwritten = not systems or (system == "autotools" and system not in systems)
    has_handwritten_configure = may_be_handwritten and (folder / subfolder / "configure").is_file()
    if not systems:
        if system:
            systems = [system]
        elif has_handwritten_configure:
            systems = ["autotools"]
        else:
            systems = [detect_system(folder).name]
    names = dict.fromkeys([*systems, system or systems[0]])
    declarations = {name: _read(name, files, subfolder, wheel) for name in names}
    system = system or _preferred_system(declarations, wheel)
    declared = declarations[system]

    headers = included_headers(files)
    if wheel:
        headers = list(filter(is_from_distro, headers))
    build_text = files.joined_text(files.matching(_BUILD_FILE))
    languages = _languages(files)
    cuda_parts = _cuda_parts(files, headers, has_cuda_sources="CUDA" in languages)

    bootstrap_command = None
    prefers_bootstrap_script = False
    script = _bootstrap_script(files, subfolder)
    if script and system == "autotools":
        bootstrap_command = _bootstrap_command(files, script)
        prefers_bootstrap_script = _is_better_than_autoreconf(files.text(script))

    asks_git = False
    has_unprefixed_commits = False
    repository = Repository.around(folder)
    if repository and repository.commit():
        asks_git = bool(_ASKS_GIT.search(build_text) or (wheel and wheel.asks_git))
        has_unprefixed_commits = _has_unprefixed_commits(repository)

    return Survey(
        files=files,
        name=_project_name(folder, repository),
        system=system,
        other_systems=[name for name in systems if name != system],
        subfolder=subfolder,
        languages=languages,
        declared=declared,
        needs=[*declared.essential_needs(), *code_generators(files)],
        headers=[_optional_if_configurable(header, build_text) for header in headers],
        uses_cuda="CUDA" in languages or bool(cuda_parts),
        cuda_packages=sorted(cuda_parts - {_CUDA_CORE}),
        has_cuda_option=system == "autotools" and bool(_WITH_CUDA_OPTION.search(build_text)),
        has_handwritten_configure=has_handwritten_configure,
        bootstrap_command=bootstrap_command,
        prefers_bootstrap_script=prefers_bootstrap_script,
        asks_git=asks_git,
        wheel=wheel,
        version_files=_version_files(files, subfolder, system, wheel),
        tag_templates=_tag_templates(repository) if repository else [],
        has_unprefixed_commits=has_unprefixed_commits,
        default_branch=_default_branch(repository) if repository else None,
    )


def _project_name(folder: Path, repository: Repository | None) -> str:
    """Name a project as its origin does, since a clone's folder may have any name."""
    is_whole = repository is not None and repository.root == folder
    origin = repository.ask("remote", "get-url", "origin") if repository and is_whole else None
    last_part = re.split("[/:]", (origin or "").rstrip("/"))[-1].removesuffix(".git")
    return last_part if re.fullmatch(r"\w[\w.+-]*", last_part) else folder.name


def _top_build_folder(files: ProjectFiles) -> str:
    """Return the shallowest folder with a build file, and of several the one with most files.

    A folder of tests comes after all others.
    """
    markers = {"configure"}
    for system in SYSTEMS.values():
        markers.update(system.markers)
    folders = set()
    for path in files.paths:
        if posixpath.basename(path) in markers and not SELDOM_BUILT_FOLDER.search(path):
            folders.add(posixpath.dirname(path))
    if not folders or "" in folders:
        return ""

    def rank(folder: str) -> tuple[bool, int, int]:
        is_for_tests = "test" in folder
        depth = folder.count("/")
        file_count = sum(path.startswith(f"{folder}/") for path in files.paths)
        return is_for_tests, depth, -file_count

    return min(sorted(folders), key=rank)


def _systems_in(folder: Path) -> list[str]:
    """List the build systems that have a top build file in a folder."""
    names = []
    for name, system in SYSTEMS.items():
        if any((folder / marker).is_file() for marker in system.markers):
            names.append(name)
    return names


def _read(system: str, files: ProjectFiles, folder: str, wheel: WheelSurvey | None) -> Declarations:
    """Read what a build system's files declare. A wheel needs what the system under it does."""
    if system != "python":
        return READERS[system](files, folder)
    if not (wheel and wheel.drives):
        return Declarations()
    needs = READERS[wheel.drives](files, folder).needs
    return Declarations(needs=list(filter(is_from_distro, needs)))


def _preferred_system(declarations: dict[str, Declarations], wheel: WheelSurvey | None) -> str:
    """Return the first build system other than Make that has tests, or else the likeliest."""
    for name, declared in declarations.items():
        if declared.has_tests and name != "make":
            return name
    # Beside a setup.py, a Makefile is as a rule only a list of chores.
    if (
        wheel
        and "python" in declarations
        and declarations.keys() <= {"python", "make", wheel.drives}
    ):
        return "python"
    return next(iter(declarations))


def _languages(files: ProjectFiles) -> list[str]:
    """List the languages of the sources, leaving out submodules and folders such as examples/."""
    languages = []
    for language, pattern in _SOURCE_OF_LANGUAGE.items():
        paths = [path for path in files.matching(pattern) if not files.is_in_submodule(path)]
        if any(not SELDOM_BUILT_FOLDER.search(path) for path in paths):
            languages.append(language)
    return languages


def _cuda_parts(files: ProjectFiles, headers: list[Need], *, has_cuda_sources: bool) -> set[str]:
    """Return the parts of CUDA that the project uses: entries of `cuda-packages`, or the core.

    A submodule such as BLT supports CUDA whether or not the project does, so it has no say.
    """
    build_files = [path for path in files.matching(_BUILD_FILE) if not files.is_in_submodule(path)]
    parts = set()
    for header in headers:
        part = cuda_package_of(header.choices[0])
        if part is None or _is_only_in_submodules(files, header):
            continue
        # CUDA code often includes its headers in quotes or behind an #if, so they look optional.
        is_cheap_guess = has_cuda_sources and part in _SMALL_CUDA_PACKAGES
        if header.required or part == _CUDA_CORE or is_cheap_guess:
            parts.add(part)
    for library in each_of("library", _LINKED_LIBRARY.findall(files.joined_text(build_files))):
        part = cuda_package_of(library)
        if part is not None:
            parts.add(part)
    return parts


def _is_only_in_submodules(files: ProjectFiles, header: Need) -> bool:
    """Say whether none of the project's own files includes a header."""
    if not files.is_in_submodule(header.file):  # which saves reading every source again
        return False
    return all(map(files.is_in_submodule, files_that_include(files, [header.choices[0].name])))


def _optional_if_configurable(header: Need, build_text: str) -> Need:
    """Mark a header as optional if the build probes for it, or seems to have an option for it.

    For <hip/hip.h> in net_rocm.c, such an option is --with-hip or ENABLE_ROCM.
    """
    name = header.choices[0].name
    first_word_of_header = re.split(r"[/.]", name)[0]
    *_, last_word_of_file, _suffix = re.split(r"[/_.-]", header.file)
    feature = f"{re.escape(first_word_of_header)}|{re.escape(last_word_of_file)}"
    option_pattern = rf"(?i)(with|enable|use|have|option)[\W_]+(lib)?({feature})\b"
    if name in build_text or re.search(option_pattern, build_text):
        return header._replace(required=False)
    return header


def _bootstrap_script(files: ProjectFiles, top_folder: str) -> str | None:
    """Return the path of the project's autogen.sh or the like, if it has one that is not empty."""
    for name in _BOOTSTRAP_SCRIPTS:
        path = posixpath.join(top_folder, name)
        if files.text(path):
            return path
    return None


def _bootstrap_command(files: ProjectFiles, script: str) -> str:
    """Return the command that runs a bootstrap script in its folder, and asks for no configure."""
    folder, name = posixpath.split(script)
    is_executable = (files.folder / script).stat().st_mode & stat.S_IXUSR
    invocation = f"./{name}" if is_executable else f"sh {name}"
    if folder:
        return f"cd {folder} && NOCONFIGURE=1 {invocation}"
    return f"NOCONFIGURE=1 {invocation}"


def _is_better_than_autoreconf(script_text: str) -> bool:
    """Return whether a bootstrap script makes files that autoreconf would not, and is safe to run.

    It is not safe if it may download something, or always goes on to run configure.
    """
    code = _COMMENT_OR_MESSAGE.sub("", script_text)
    always_configures = _RUNS_CONFIGURE.search(code) and "NOCONFIGURE" not in code
    if always_configures or _DOWNLOADS.search(code):
        return False
    return bool(_MAKES_FILES.search(code))


def _default_branch(repository: Repository) -> str | None:
    """Return origin's default branch, or else main or master, or else the current branch."""
    origin_head = repository.ask("symbolic-ref", "-q", "refs/remotes/origin/HEAD")
    if origin_head:
        return origin_head.removeprefix("refs/remotes/origin/")
    for name in ("main", "master"):
        if repository.commit(f"refs/heads/{name}"):
            return name
    return repository.branch()


def _version_files(
    files: ProjectFiles, top_folder: str, system: str, wheel: WheelSurvey | None
) -> list[str]:
    """List the files that state the project's version: VERSION or a build file, and Python's own.

    Of Python's files, one counts for certain, and the others only if they have the same version.
    """
    if system == "python" and wheel:
        system = wheel.drives or system
    names = (*_VERSION_FILES, *SYSTEMS[system].markers)
    of_build = _versions_in(files, [posixpath.join(top_folder, name) for name in names])
    found = list(of_build)[:1]

    folder = wheel.folder if wheel else top_folder
    paths = [posixpath.join(folder, name) for name in ("pyproject.toml", "setup.cfg", "setup.py")]
    if wheel:
        start = re.escape(posixpath.join(folder, ""))
        paths += files.matching(rf"^{start}(src/|python/)?\w+/(__init__|_?version|__about__)\.py$")
    of_python = _versions_in(files, paths)
    if not of_python:
        return found
    # Without a wheel job, a pyproject.toml with another version is that of some tool.
    version = next(iter(of_python.values())) if wheel or not found else of_build[found[0]]
    return found + [path for path in of_python if of_python[path] == version]


def _versions_in(files: ProjectFiles, paths: list[str]) -> dict[str, Version]:
    versions = {}
    for path in paths:
        if path not in files.paths:
            continue
        with ignoring(InputError, OSError, doing=f"looking for a version in {path}"):
            version = VersionFile(path, (files.folder / path).read_bytes()).read()
            if version:
                versions[path] = version
    return versions


def _tag_templates(repository: Repository) -> list[str]:
    """List the template of the highest version's tag, then any other used more than once."""
    version_tags = []
    for name in repository.tags():
        match = _VERSION_TAG.fullmatch(name)
        if match:
            version_tags.append(match)
    version_tags.sort(key=lambda tag: [-int(number) for number in tag["version"].split(".")])

    uses: Counter[str] = Counter()
    for tag in version_tags:
        template = tag["prefix"] + "{{ version }}" + (tag["suffix"] or "")
        uses[template] += 1
    if not uses:
        return []
    highest, *others = uses
    repeated = [template for template in others if uses[template] > 1]
    return [highest, *repeated]


def _has_unprefixed_commits(repository: Repository) -> bool:
    """Return whether too many of the latest commits lack a prefix such as "fix:"."""
    subjects = repository.run("log", "-100", "--no-merges", "--format=%s").splitlines()
    changes = classify(map(Commit, subjects), prefix_table({}))
    if len(changes) < _ENOUGH_COMMITS:
        return False
    prefixed = sum(change.entries[0].has_known_prefix for change in changes)
    return prefixed < _LEAST_PREFIXED_SHARE * len(changes)
