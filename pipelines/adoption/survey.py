"""What a project's files say about how it is built, tested and released."""

import contextlib
import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pipelines.adoption.readers import READERS
from pipelines.adoption.readers.base import ASIDE, Declarations, Need, Sources, stem
from pipelines.adoption.readers.code import generators, included_headers
from pipelines.errors import InputError
from pipelines.git import Commit, Repository
from pipelines.images.file_index import Provider
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import Provision, each_of
from pipelines.release.commits import classify, prefix_table
from pipelines.release.version_file import VersionFile
from pipelines.runner.systems import SYSTEMS, detect_system

_BUILD_FILES = (
    r"(^|/)(configure\.(ac|in)|(GNU)?[Mm]akefile(\.am)?|CMakeLists\.txt|meson\.build)$"
    r"|\.(m4|mk|cmake)$"
)
_LANGUAGES = {"C": r"\.c$", "C++": r"\.(cc|cpp|cxx)$", "CUDA": r"\.cu$"}
_ASKS_GIT = r"git\W+(describe|rev-parse)|GIT_EXECUTABLE\W+describe|get_version\.sh|git-version-gen"
_DOCS = re.compile(r"(enable[_-])?(docs?|documentation|gtk.doc|man(.?pages)?)")
_VERSION_FILES = ("VERSION", "version.txt", "VERSION.txt")
_BOOTSTRAP_SCRIPTS = ("autogen.sh", "bootstrap", "bootstrap.sh", "buildconf")
_TAG = re.compile(r"([A-Za-z_-]*)(\d+(?:\.\d+)+)(-[a-z]{3,})?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """What `init` has learnt from a project's files."""

    sources: Sources
    system: str
    other_systems: list[str]
    subfolder: str
    languages: list[str]
    declared: Declarations
    needs: list[Need]
    headers: list[Need]
    uses_cuda: bool
    cuda_packages: list[str]
    cuda_option: bool
    has_own_configure: bool
    """Whether it has a configure script that no autoconf made, and no other build file."""
    bootstrap: str | None
    """The project's own script for it, as a command."""
    bootstrap_does_more: bool
    asks_git: bool
    version_file: str | None
    tag_forms: list[str]
    has_own_subjects: bool
    """Whether its commits mostly lack the prefixes that `commits` knows."""
    branch: str | None

    def lacks(self, provider: Provider) -> bool:
        """Say whether a package is worth adding. The distro's copy of the project never is."""
        wanted = provider.dependency
        sources = self.sources
        is_own = {
            "header": sources.has_header(wanted.name),
            "pkgconfig": bool(sources.matching(rf"(^|/){re.escape(wanted.name)}\.pc\b")),
        }.get(wanted.kind)
        is_namesake = stem(provider.package) == stem(sources.folder.name)
        return not (provider.always_installed or is_own or is_namesake)

    @property
    def test_options(self) -> list[str]:
        return [each.on for each in self.declared.options if each.turns_tests_on]

    @property
    def docs_options(self) -> list[str]:
        options = self.declared.options if self.system == "meson" else []
        return [each.off for each in options if each.default and _DOCS.fullmatch(each.name)]


def survey(folder: Path, system: str | None = None, subfolder: str | None = None) -> Survey:
    """Read a project. Of several build systems, the first that has tests is taken."""
    sources = Sources(folder)
    top = _top_folder(sources) if subfolder is None else subfolder
    present = [
        name
        for name, each in SYSTEMS.items()
        if any((folder / top / marker).is_file() for marker in each.markers)
    ]
    has_own_configure = not present and (folder / top / "configure").is_file()
    present = present or [
        system or ("autotools" if has_own_configure else detect_system(folder).name)
    ]
    readings = {name: READERS[name](sources, top) for name in [*present, *filter(None, [system])]}
    system = system or min(present, key=lambda name: name == "make" or not readings[name].has_tests)
    headers = included_headers(sources)
    build = sources.text_of(sources.matching(_BUILD_FILES))
    languages = [
        name
        for name, suffix in _LANGUAGES.items()
        if any(not ASIDE.search(file) for file in sources.matching(suffix))
    ]
    linked = each_of("library", re.findall(r"(?:\s-l|\bCUDA::)([\w-]+)", build))
    wanted = [*(need.choices[0] for need in headers if need.required), *linked]
    if "CUDA" in languages:  # its headers are often in quotes, or behind an #if
        wanted += [need.choices[0] for need in headers if not _is_large(need.choices[0])]
    of_cuda = {name for name in map(cuda_package_of, wanted) if name is not None}
    may_use_cuda = any(cuda_package_of(need.choices[0]) == "" for need in headers)
    scripts = [name for name in _BOOTSTRAP_SCRIPTS if sources.text(posixpath.join(top, name))]
    script = posixpath.join(top, scripts[0]) if scripts and system == "autotools" else None
    repository = Repository.around(folder)
    has_commit = bool(repository and repository.commit())
    candidates = [*_VERSION_FILES, *SYSTEMS[system].markers]
    return Survey(
        sources=sources,
        system=system,
        other_systems=[name for name in present if name != system],
        subfolder=top,
        languages=languages,
        declared=readings[system],
        needs=[*readings[system].wanted(), *generators(sources)],
        headers=[_unless_optional(need, build) for need in headers],
        uses_cuda="CUDA" in languages or may_use_cuda or bool(of_cuda),
        cuda_packages=sorted(filter(None, of_cuda)),
        has_own_configure=has_own_configure,
        cuda_option=system == "autotools" and bool(re.search(r"ARG_WITH\(\s*\[?cuda\b", build)),
        bootstrap=script and _bootstrap_command(sources, script),
        bootstrap_does_more=bool(script) and _does_more(sources.text(str(script))),
        asks_git=has_commit and bool(re.search(_ASKS_GIT, build)),
        version_file=_version_file(sources, [posixpath.join(top, name) for name in candidates]),
        has_own_subjects=_has_own_subjects(repository) if repository and has_commit else False,
        tag_forms=_tag_forms(repository) if repository else [],
        branch=_default_branch(repository) if repository else None,
    )


def _is_large(header: Provision) -> bool:
    """Such a library is taken only once the build has failed without it."""
    return cuda_package_of(header) not in ("", "nccl", "nvml", "nvtx")


def _top_folder(sources: Sources) -> str:
    """Find the shallowest folder with a build file. Of several, that with the most in it."""
    markers = {"configure", *(marker for system in SYSTEMS.values() for marker in system.markers)}
    files = (name for name in sources.names if posixpath.basename(name) in markers)
    folders = {posixpath.dirname(name) for name in files if not ASIDE.search(name)}

    def rank(folder: str) -> tuple[bool, bool, int, int]:
        size = sum(name.startswith(f"{folder}/") for name in sources.names)
        return bool(folder), "test" in folder, folder.count("/"), -size

    return min(sorted(folders), key=rank, default="")


def _unless_optional(header: Need, build: str) -> Need:
    """A header that the build probes for, or has a switch for, may be for a part that is off."""
    name = header.choices[0].name
    words = [re.split(r"[/.]", name)[0], re.split(r"[/_.-]", header.file)[-2]]
    switch = rf"(?i)(with|enable|use|have|option)[\W_]+(lib)?({'|'.join(map(re.escape, words))})\b"
    return header._replace(required=False) if name in build or re.search(switch, build) else header


def _bootstrap_command(sources: Sources, script: str) -> str:
    folder, name = posixpath.split(script)
    runs_itself = (sources.folder / script).stat().st_mode & 0o100
    return (
        f"cd {folder} && " if folder else ""
    ) + f"NOCONFIGURE=1 {'./' if runs_itself else 'sh '}{name}"


def _does_more(script: str) -> bool:
    """Say whether a script makes files that autoreconf would not, and stops before configure."""
    code = re.sub(r"(?m)^\s*(#|echo\b[^>\n]*$).*", "", script)
    configures = re.search(r"/configure\b(?!\.)", code) and "NOCONFIGURE" not in code
    makes_files = re.search(r"\b(touch|cp|ln|sed|gtkdocize|intltoolize|gnulib-tool)\b", code)
    return bool(makes_files and not configures and not re.search(r"(?i)\b(git|wget|curl)\b", code))


def _default_branch(repository: Repository) -> str | None:
    if remote := repository.ask("symbolic-ref", "-q", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    usual = (name for name in ("main", "master") if repository.commit(f"refs/heads/{name}"))
    return next(usual, None) or repository.branch()


def _version_file(sources: Sources, candidates: list[str]) -> str | None:
    for name in (name for name in candidates if name in sources.names):
        with contextlib.suppress(InputError, OSError):
            if VersionFile(name, (sources.folder / name).read_bytes()).read():
                return name
    return None


def _tag_forms(repository: Repository) -> list[str]:
    """List the form of the highest version's tag, then any other that was used more than once."""
    tags = filter(None, map(_TAG.fullmatch, repository.tags()))
    ordered = sorted(tags, key=lambda tag: [-int(number) for number in tag[2].split(".")])
    forms = Counter(f"{tag[1]}{{{{ version }}}}{tag[3] or ''}" for tag in ordered)
    return [form for index, (form, uses) in enumerate(forms.items()) if uses > 1 or not index]


def _has_own_subjects(repository: Repository) -> bool:
    subjects = repository.run("log", "-100", "--no-merges", "--format=%s").splitlines()
    changes = classify(map(Commit, subjects), prefix_table({}))
    known = sum(change.entries[0].has_known_prefix for change in changes)
    return len(changes) >= 10 and known < 0.8 * len(changes)
