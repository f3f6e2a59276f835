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
    fingerprint: str


class Install(Model, frozen=True, kw_only=True):
    """How a compiler is installed and called. `{version}` stands for its major version."""

    packages: Words = ()
    cc: str = ""
    cxx: str = ""
    sanitizers: Words = ()
    """The packages that its sanitizers need besides."""
    cmake: Words = ()
    """Those that CMake needs beside it: for C++20, and for link-time optimisation."""
    repository: PackageRepository | None = None
    """Where the packages are, if the distro lacks them."""


class DistroCompiler(Install, frozen=True, kw_only=True):
    """The versions of a compiler that one distro has."""

    default: str | None = None
    versions: Words = ()
    from_makers: Words = ()
    """Further ones, which the repository of the compiler's makers has for this distro."""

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
    compilers: dict[str, DistroCompiler] = {}


class FamilyCompiler(Model, frozen=True, kw_only=True):
    """How a family installs a compiler's default version, and any other."""

    bare: Install
    versioned: Install | None = None
    makers: PackageRepository | None = None


class FamilyEntry(Model, frozen=True, kw_only=True):
    """What the distros with one package manager share."""

    compilers: dict[str, FamilyCompiler]
    prepare: tuple[str, ...] = ()
    """For a distro that is not in the catalogue."""


class Cuda(Model, frozen=True, kw_only=True):
    """A CUDA version: its wheels, and the newest host compilers and glibc that its nvcc accepts."""

    wheels: Words
    nvcc: Words = ()
    newest: dict[str, str] = {}
    architectures: Words = ("amd64", "arm64")


class Catalogue(Model, frozen=True, kw_only=True):
    """The contents of a catalogue.yaml."""

    distros: dict[str, Distro] = {}
    families: dict[str, FamilyEntry] = {}
    packages: dict[str, dict[str, Words]] = {}
    package_paths: dict[str, dict[str, dict[str, str]]] = {}
    cuda: dict[str, Cuda] = {}
    cuda_packages: dict[str, dict[str, Words]] = {}
    cuda_architectures: dict[str, Words] = {}

    def cuda_parts(self, package: str, version: str) -> Words:
        entry = self.cuda_packages.get(package, {})
        keys = (version, version.partition(".")[0], "any")
        return next((entry[key] for key in keys if key in entry), ())

    def find_distro(self, spelling: str) -> str | None:
        wanted = _bare_letters(spelling)
        for name, distro in self.distros.items():
            if wanted in map(_bare_letters, (name, distro.image, *distro.aliases)):
                return str(name)
        return None

    def compiler_names(self) -> list[str]:
        names = ["gcc", "clang"]
        for distro in self.distros.values():
            for kind, compiler in distro.compilers.items():
                names += [f"{kind}-{version}" for version in compiler.all_versions]
        return list(dict.fromkeys(names))

    def compiler(
        self, distro: Distro | None, family: str, kind: str, version: str | None
    ) -> Install | None:
        """Say how to get a compiler, if there is a way. No `distro` means an unknown one."""
        general = self.families[family].compilers.get(kind)
        own = distro.compilers.get(kind) if distro else DistroCompiler()
        if general is None or own is None:
            return None
        if distro and version not in (None, *own.all_versions):
            return None
        version = version or own.default
        if version is None or (version == own.default and general.versioned is None):
            return general.bare
        usual = general.versioned or Install()
        repository = None
        if version in own.from_makers and (makers := own.repository or general.makers):
            source = makers.source.replace("{version}", version)
            key = makers.key.replace("{fingerprint}", makers.fingerprint)
            repository = PackageRepository(source=source, key=key, fingerprint=makers.fingerprint)
            own = DistroCompiler()  # its packages have the family's names
        if not (own.cc or usual.cc):
            return None

        def names(templates: Iterable[str]) -> tuple[str, ...]:
            return tuple(name.replace("{version}", version) for name in templates)

        of_default = general.bare.packages if version == own.default else ()
        return Install(
            packages=(*names(own.packages or usual.packages), *of_default),
            sanitizers=names(own.sanitizers or usual.sanitizers),
            cmake=names(own.cmake or usual.cmake),
            cc=(own.cc or usual.cc).replace("{version}", version),
            cxx=(own.cxx or usual.cxx).replace("{version}", version),
            repository=repository,
        )

    def package_names(self, names: Iterable[str], distro: str, family: str) -> list[str]:
        """List the distro's own names, sorted so that their order rebuilds nothing."""
        found: set[str] = set()
        for name in names:
            entry = self.packages.get(name, {})
            found.update(entry.get(distro, entry.get(family, [name])))
        return sorted(map(str, found))

    def portable_names(self, family: str) -> dict[str, str]:
        """Map each of a family's packages that the catalogue has a name for to that name."""
        return {own: name for name, each in self.packages.items() for own in each.get(family, ())}


@functools.lru_cache(maxsize=4)
def load_catalogue(files: tuple[tuple[str, bytes], ...]) -> Catalogue:
    """Read catalogues. Entries of later files are added to, or replace, those of earlier ones."""
    problems = Problems()
    sections: dict[str, dict[str, Any]] = {name: {} for name in Catalogue.__struct_fields__}
    for name, data in files:
        catalogue = decode(parse(data, name, problems), Catalogue, problems)
        for section, entries in msgspec.structs.asdict(catalogue).items():
            sections[section] |= entries
    problems.raise_any()
    return Catalogue(**sections)


def _bare_letters(name: str) -> str:
    return re.sub(r"[\s:_.-]", "", name.lower())
