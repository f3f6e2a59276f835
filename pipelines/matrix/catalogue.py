"""The catalogue: distros with their compilers, portable package names, and CUDA versions."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from pipelines.config.decode import decode
from pipelines.config.document import parse
from pipelines.config.model import Family, Model
from pipelines.config.problems import Problems
from pipelines.config.scalars import Words


class PackageRepository(Model, frozen=True, kw_only=True):
    """An apt repository. `{codename}` is the distro's, and `{version}` the compiler's."""

    source: str
    key: str
    """The URL of its signing key."""
    fingerprint: str

    def for_version(self, version: str) -> "PackageRepository":
        """Return a copy with `{version}` and `{fingerprint}` filled in."""
        return PackageRepository(
            source=self.source.replace("{version}", version),
            key=self.key.replace("{fingerprint}", self.fingerprint),
            fingerprint=self.fingerprint,
        )


class Install(Model, frozen=True, kw_only=True):
    """How a compiler is installed and called. `{version}` stands for its major version."""

    packages: Words = ()
    cc: str = ""
    cxx: str = ""
    sanitizers: Words = ()
    """Further packages that the compiler's sanitizers need."""
    cmake: Words = ()
    """Further packages that CMake needs for C++20 and for link-time optimisation."""
    repository: PackageRepository | None = None
    """Where the packages are, if the distro lacks them."""


class DistroCompiler(Install, frozen=True, kw_only=True):
    """The versions of a compiler that one distro has. Its other fields override the family's."""

    default: str | None = None
    """The version of a bare `gcc` or `clang`."""
    versions: Words = ()
    from_makers: Words = ()
    """Further versions, which the repository of the compiler's makers has for this distro."""
    packages_of: dict[str, Words] = {}
    """The packages of those versions that are packaged otherwise than the rest."""

    @property
    def all_versions(self) -> Words:
        return (*self.versions, *self.from_makers)


class OsRelease(Model, frozen=True, kw_only=True):
    """What a distro's /etc/os-release must say."""

    id: str
    version: str


class Distro(Model, frozen=True, kw_only=True):
    """A distro: its base image and its compilers."""

    image: str
    family: Family
    glibc: str | None = None
    os_release: OsRelease | None = None
    aliases: Words = ()
    suite: str | None = None
    prepare: tuple[str, ...] = ()
    """Commands that run before packages are installed, such as to enable a repository."""
    compilers: dict[str, DistroCompiler] = {}


class FamilyCompiler(Model, frozen=True, kw_only=True):
    """How the distros of one family install a compiler."""

    bare: Install
    """For the distro's default version."""
    versioned: Install | None = None
    """For a version that is installed by its number."""
    makers: PackageRepository | None = None
    """The repository of the compiler's makers, for the versions in `from_makers`."""


class FamilyEntry(Model, frozen=True, kw_only=True):
    """What the distros with one package manager share."""

    compilers: dict[str, FamilyCompiler]
    prepare: tuple[str, ...] = ()
    """The `prepare` commands of a distro that is not in the catalogue."""


class Cuda(Model, frozen=True, kw_only=True):
    """A CUDA version: the wheels that install it, and what it works with."""

    wheels: Words
    """The wheels with the headers and the runtime."""
    nvcc: Words = ()
    """Further wheels for a cell that uses nvcc."""
    newest: dict[str, str] = {}
    """The newest `gcc`, `clang` and `glibc` that its nvcc accepts."""
    architectures: Words = ("amd64", "arm64")
    """The CPU architectures for which the wheels exist."""


class Catalogue(Model, frozen=True, kw_only=True):
    """The contents of a catalogue.yaml."""

    distros: dict[str, Distro] = {}
    families: dict[str, FamilyEntry] = {}
    packages: dict[str, dict[str, Words]] = {}
    """For each portable name, the native packages by distro or family."""
    package_paths: dict[str, dict[str, dict[str, str]]] = {}
    """For each package, the entries that it puts before path variables, by family."""
    cuda: dict[str, Cuda] = {}
    cuda_packages: dict[str, dict[str, Words]] = {}
    """For each name that `cuda-packages` accepts, what to install by CUDA version."""
    cuda_architectures: dict[str, Words] = {}
    """For each GPU, the first CUDA version that compiles for it and, if there is one, the last."""

    def cuda_parts(self, package: str, version: str) -> Words:
        """Return the wheels and conda packages that give a CUDA version one of `cuda-packages`."""
        parts_by_version = self.cuda_packages.get(package, {})
        major_version = version.partition(".")[0]
        for key in (version, major_version, "any"):
            if key in parts_by_version:
                return parts_by_version[key]
        return ()

    def find_distro(self, spelling: str) -> str | None:
        """Return the name of the distro with this name, image or alias, ignoring punctuation."""
        wanted = _fold_spelling(spelling)
        for name, distro in self.distros.items():
            if wanted in map(_fold_spelling, (name, distro.image, *distro.aliases)):
                return str(name)
        return None

    def compiler_names(self) -> list[str]:
        """List `gcc`, `clang`, and each version that some distro has, such as `gcc-13`."""
        names = ["gcc", "clang"]
        for distro in self.distros.values():
            for kind, compiler in distro.compilers.items():
                names += [f"{kind}-{version}" for version in compiler.all_versions]
        return list(dict.fromkeys(names))

    def compiler(
        self, distro: Distro | None, family: str, kind: str, version: str | None
    ) -> Install | None:
        """Return how to install a compiler, or None if the catalogue has no way.

        `distro` is None for one that is not in the catalogue, and `version` for the default.
        """
        family_compiler = self.families[family].compilers.get(kind)
        distro_compiler = distro.compilers.get(kind) if distro else DistroCompiler()
        if family_compiler is None or distro_compiler is None:
            return None
        if distro and version is not None and version not in distro_compiler.all_versions:
            return None

        version = version or distro_compiler.default
        if version is None:
            return family_compiler.bare
        if version == distro_compiler.default and family_compiler.versioned is None:
            return family_compiler.bare
        return _versioned_install(family_compiler, distro_compiler, version)

    def package_names(self, names: Iterable[str], distro: str, family: str) -> list[str]:
        """Translate portable package names into a distro's. An unknown name stays as it is.

        The result is sorted, so that reordering `packages` rebuilds no image.
        """
        native_names: set[str] = set()
        for name in names:
            entry = self.packages.get(name, {})
            if distro in entry:
                native_names.update(entry[distro])
            elif family in entry:
                native_names.update(entry[family])
            else:
                native_names.add(name)
        return sorted(map(str, native_names))

    def portable_names(self, family: str) -> dict[str, str]:
        """Map a family's native package names to the catalogue's portable ones."""
        portable_names = {}
        for portable_name, entry in self.packages.items():
            for native_name in entry.get(family, ()):
                portable_names[native_name] = portable_name
        return portable_names


def _versioned_install(
    family_compiler: FamilyCompiler, distro_compiler: DistroCompiler, version: str
) -> Install | None:
    """Fill in the family's template for one version, with the distro's overrides on top."""
    template = family_compiler.versioned or Install()
    overrides = distro_compiler
    repository = None
    makers = distro_compiler.repository or family_compiler.makers
    if makers and version in distro_compiler.from_makers:
        repository = makers.for_version(version)
        overrides = DistroCompiler()  # The makers' packages have the family's names.
    cc = overrides.cc or template.cc
    cxx = overrides.cxx or template.cxx
    if not cc:
        return None

    def with_version(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name.replace("{version}", version) for name in names)

    usual_packages = overrides.packages or template.packages
    packages = with_version(overrides.packages_of.get(version, usual_packages))
    if version == overrides.default:
        packages += family_compiler.bare.packages
    return Install(
        packages=packages,
        sanitizers=with_version(overrides.sanitizers or template.sanitizers),
        cmake=with_version(overrides.cmake or template.cmake),
        cc=cc.replace("{version}", version),
        cxx=cxx.replace("{version}", version),
        repository=repository,
    )


@functools.lru_cache(maxsize=4)
def load_catalogue(files: tuple[tuple[str, bytes], ...]) -> Catalogue:
    """Read catalogue files, each given as its name and contents, into one catalogue.

    Entries of later files are added to, or replace, those of earlier ones.
    """
    problems = Problems()
    sections: dict[str, dict[str, Any]] = {name: {} for name in Catalogue.__struct_fields__}
    for name, data in files:
        catalogue = decode(parse(data, name, problems), Catalogue, problems)
        for section, entries in msgspec.structs.asdict(catalogue).items():
            sections[section] |= entries
    problems.raise_any()
    return Catalogue(**sections)


def _fold_spelling(name: str) -> str:
    """Drop case and separators, so that `Ubuntu 24.04` equals `ubuntu:24.04`."""
    return re.sub(r"[\s:_.-]", "", name.lower())
