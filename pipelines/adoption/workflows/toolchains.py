"""The distro, the compiler, the CUDA and the packages with which a play has built."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from pipelines.adoption.workflows.facts import Fact, NotCovered
from pipelines.adoption.workflows.plays import Call, Play
from pipelines.matrix.catalogue import Catalogue
from pipelines.matrix.cuda_parts import cuda_package_of
from pipelines.matrix.provisions import Provision
from pipelines.support.text import slug

ANY_CUDA = "any"
"""Stands for the version of a CUDA of which a play shows only that it is there."""

_USUAL_CUDA = "13.0"

_LATEST = {"ubuntu": "ubuntu-24.04", "debian": "debian-13"}
_FAMILY_OF_INSTALLER = {
    "apt": "apt",
    "apt-get": "apt",
    "aptitude": "apt",
    "dnf": "dnf",
    "yum": "dnf",
}
_OTHER_INSTALLERS = ("apk", "pacman", "zypper")
_OPTIONS_WITH_A_VALUE = ("-o", "-t", "-c", "--repo", "--enablerepo", "--setopt")

# "aarch64-linux-gnu-g++-13" or "clang"
_COMPILER = re.compile(
    r"(?:(?P<machine>\w+)-(?:\w+-)?linux-\w+-)?"
    r"(?P<driver>gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(?:-(?P<version>\d+)[\d.]*)?"
)
_ARCH_OF_MACHINE = {"x86_64": "amd64", "aarch64": "arm64", "i686": "i386"}
# The key of a matrix that has a compiler's version, such as cc-version or gcc_ver.
_VERSION_KEY = re.compile(r"(?i)(cc|clang|compiler)[_-]?ver(sion)?")

# "cuda-toolkit-12-9", "/usr/local/cuda-12.9/bin" or "nvidia/cuda:12.4.1-devel"
_CUDA_VERSION = re.compile(r"(?i)\bcuda[a-z-]*?[-:]?(1\d)[.-](\d)\b")
_CUDA_PACKAGE = re.compile(
    r"(lib)?(cuda|nvidia|nccl|cublas|cufft|curand|cusolver|cusparse|nv[a-z]+-dev)"
)
# What each cell has by its axes or its build system, or what only served to fetch those.
_PART_OF_EVERY_CELL = re.compile(
    r"""
      (gcc|g\+\+|gcc-c\+\+|cpp|clang|clang\+\+|llvm)(-\d+)?(-[\w-]+-linux-gnu\w*)?
    | build-essential | make | cmake3? | ninja(-build)? | meson | ccache | binutils | libc6-dev
    | autoconf | automake | autotools-dev | libtool | m4 | pkg-?conf(ig)?
    | sudo | curl | wget | git | gnupg2? | gpg | ca-certificates | lsb-release | tzdata
    | software-properties-common | apt-transport-https | apt-utils | epel-release
    | dnf-plugins-core | linux-headers-.*
    """,
    re.VERBOSE,
)


class Distro(NamedTuple):
    """A value of the distro axis."""

    name: str
    family: str
    facts: Sequence[Fact] = ()
    """Its `image` and `family`, if the catalogue lacks it."""
    replaces: str = ""
    """The project's own image, which the catalogue's distro stands in for."""


def require_linux(play: Play) -> None:
    for system in ("Windows", "macOS"):
        if system.lower() in play.runner.lower():
            raise NotCovered(f"it runs on {system}")


def distro_of(play: Play, catalogue: Catalogue) -> Distro:
    """Tell a play's distro from its container, or else from its runner."""
    for call in play.calls:
        if call.program in _OTHER_INSTALLERS:
            raise NotCovered(f"its distro installs with {call.program}, and cells have apt or dnf")
    runner = re.search(r"ubuntu(?:-(\d\d\.\d\d))?", play.runner.lower())
    image = next(iter(play.container.split()), "")
    if not image and not runner:
        labels = " ".join(re.findall(r"[\w.-]+", play.runner))
        raise NotCovered(f"it runs on the project's own runner, {labels}")
    of_runner = f"ubuntu:{runner[1]}" if runner and runner[1] else "ubuntu:latest"
    image = (image or of_runner).partition("@")[0].removeprefix("docker.io/")
    image = image.removeprefix("library/")

    name, _, tag = image.partition(":")
    known = catalogue.find_distro(image) or catalogue.find_distro(tag.removesuffix("-slim"))
    if name in _LATEST and tag in ("", "latest", "stable"):
        known = _LATEST[name]
    if known and "/" not in name:
        return Distro(known, catalogue.distros[known].family)

    # The catalogue can make what NVIDIA's images have. The project's own may be out of reach.
    owner = play.repository.partition("/")[0].lower()
    is_projects_own = owner in name.lower().split("/")
    if is_projects_own or name.endswith("nvidia/cuda"):
        known = _distro_named_in(image, catalogue)
        known = known or ("debian-13" if "debian" in image else catalogue.find_distro(of_runner))
        known = known or _LATEST["ubuntu"]
        return Distro(known, catalogue.distros[known].family, replaces=name * is_projects_own)

    installers = [call.program for call in play.calls if call.program in _FAMILY_OF_INSTALLER]
    family = _FAMILY_OF_INSTALLER[installers[0]] if installers else "apt"
    facts = [Fact("image", image), *([Fact("family", family)] if family != "apt" else [])]
    return Distro(slug(posixpath.basename(image)), family, facts)


def _distro_named_in(image: str, catalogue: Catalogue) -> str | None:
    """Find the distro in a name such as ci-ubuntu2404:latest, from its words and pairs of words."""
    words = re.findall(r"[a-z\d.]+", image.lower())
    pairs = [first + second for first, second in itertools.pairwise(words)]
    return next(filter(None, map(catalogue.find_distro, [*words, *pairs])), None)


def compiler_of(command: str, play: Play, distro: Distro) -> tuple[str, str]:
    """Return the compiler and the architecture, given what the build was told to compile with."""
    words = [word for word in shlex.split(command) if not word.endswith("ccache")] or ["gcc"]
    name = posixpath.basename(words[0])
    found = _COMPILER.fullmatch(name)
    if not found or len(words) > 1:
        raise NotCovered(f"it compiles with {' '.join([name, *words[1:]])}")
    kind = "clang" if found["driver"].startswith("clang") else "gcc"
    version = found["version"] or _version_behind(kind, play, distro)
    arch = "arm64" if re.search(r"arm|aarch64", play.runner.lower()) else "amd64"
    if found["machine"]:
        if found["machine"] not in _ARCH_OF_MACHINE:
            raise NotCovered(f"it compiles for {found['machine']}")
        arch = _ARCH_OF_MACHINE[found["machine"]]
    return f"{kind}-{version}" if version else kind, arch


def _version_behind(kind: str, play: Play, distro: Distro) -> str | None:
    """Find the version that a play has put behind a compiler's plain name, if any."""
    for call in play.calls:
        if call.action.endswith(f"/setup-{kind}") and call.input("version")[:1].isdigit():
            return call.input("version").partition(".")[0]
        if call.program == "update-alternatives":
            versions = re.findall(rf"/{kind}-(\d+)\b", " ".join(call.arguments))
            if versions:
                return str(versions[0])
    if distro.replaces:  # Only the matrix tells what is in such an image.
        for key, value in play.labels.items():
            if _VERSION_KEY.search(key) and value.isdecimal():
                return value
    return None


def cuda_of(play: Play, options: Sequence[str]) -> str:
    """Return the CUDA that a play has installed or that its build was pointed to, or "none"."""
    texts = [play.container, *options, *installed_by(play)]
    for call in play.calls:
        if call.action.endswith("/cuda-toolkit"):
            texts.append(f"cuda-toolkit-{call.input('cuda')}")
        texts += [call.env.get(name, "") for name in ("PATH", "CUDA_HOME", "CUDA_PATH", "CUDACXX")]
    texts += [f"cuda-{value}" for key, value in play.labels.items() if "cuda" in key.lower()]
    version = _CUDA_VERSION.search(" ".join(texts))
    if version:
        return f"{version[1]}.{version[2]}"
    has_some_cuda = re.search(r"/usr/local/cuda\b|cuda-toolkit|\bnvcc\b", " ".join(texts))
    return ANY_CUDA if has_some_cuda else "none"


def cuda_for_all(distros: Collection[str], catalogue: Catalogue) -> str:
    """Choose the oldest of today's CUDA versions whose headers suit the glibc of each distro."""
    known = [catalogue.distros[name] for name in distros if name in catalogue.distros]
    glibc = max((Version(distro.glibc or "0") for distro in known), default=Version("0"))
    for name, cuda in catalogue.cuda.items():
        suits_glibc = glibc <= Version(cuda.newest.get("glibc", str(glibc)))
        if suits_glibc and Version(name) >= Version(_USUAL_CUDA):
            return str(name)
    return _USUAL_CUDA


def require_in_catalogue(values: Mapping[str, str], family: str, catalogue: Catalogue) -> None:
    kind, _, version = values["compiler"].partition("-")
    distro = catalogue.distros.get(values["distro"])
    if not catalogue.compiler(distro, family, kind, version or None):
        raise NotCovered(f"the catalogue has no {values['compiler']} for {values['distro']}")
    if values["cuda"] not in ("none", ANY_CUDA, *catalogue.cuda):
        raise NotCovered(f"the catalogue has no CUDA {values['cuda']}")


def package_facts(play: Play, family: str, catalogue: Catalogue) -> Iterator[Fact]:
    """Yield the packages of a play that a cell lacks, by names that suit every distro if it can."""
    portable_names = catalogue.portable_names(family)
    for name in installed_by(play):
        if _CUDA_PACKAGE.match(name):
            stem = re.sub(r"^(lib|cuda-)|\d*(-.*)?$", "", name)
            part = cuda_package_of(Provision("library", stem))
            if part:
                yield Fact("cuda-packages", part)
        elif not _PART_OF_EVERY_CELL.fullmatch(name):
            yield Fact("packages", str(portable_names.get(name, name)))


def installed_by(play: Play) -> Iterator[str]:
    """Yield the distro's packages that a play has installed."""
    for call in play.calls:
        if call.action.endswith("/cache-apt-pkgs-action"):
            yield from call.input("packages").split()
        elif call.action.endswith("/setup-mpi"):
            yield "openmpi" if call.input("mpi") == "openmpi" else "mpich"
        elif is_installer(call) and "install" in call.arguments:
            words = call.arguments[call.arguments.index("install") :]
            for previous, word in itertools.pairwise(words):
                is_name = re.fullmatch(r"[A-Za-z\d][\w.+-]*(=\S+)?", word)
                is_file = word.endswith((".deb", ".rpm"))
                if is_name and not is_file and previous not in _OPTIONS_WITH_A_VALUE:
                    yield word.partition("=")[0]


def is_installer(call: Call) -> bool:
    return call.program in _FAMILY_OF_INSTALLER
