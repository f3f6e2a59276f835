"""Which package provides a file, by the distro's own index: apt's Contents, kept in an image."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from pipelines.engines.base import Engine
from pipelines.matrix.provisions import Choices, Provision
from pipelines.support.archives import new_archive
from pipelines.support.shell import read_script
from pipelines.support.stop import Stop

# For each kind of provision, text that the path of its file holds. {} is the provision's name.
_CLUE_FORMS = {"pkgconfig": "/{}.pc", "header": "/{}", "library": "/lib{}.", "cmake": "/{}"}
# What ends the first word of "zlib.h", "sys/capability.h" or "XML::Simple".
_END_OF_STEM = re.compile(r"[./:]")


class Provider(NamedTuple):
    """The package that is best for a dependency."""

    dependency: Provision
    package: str
    catalogue_name: str | None
    """The catalogue's name for the package, which suits every distro."""
    in_usual_place: bool
    always_installed: bool
    """Whether every cell has the package anyway, as a part of its base or its compiler."""
    path: str = ""

    @property
    def entry(self) -> str:
        """What to write in `packages`, for every distro."""
        return self.catalogue_name or str(self.dependency)


class _PackageFile(NamedTuple):
    """A file that would meet a provision, and a package that has the file."""

    package: str
    path: str
    place: int
    """0 for the usual place of such a file, and higher for less usual ones."""


def find_providers(
    engine: Engine,
    index: str,
    wanted: Collection[Provision],
    preferred: Mapping[str, str],
    stop: Stop,
) -> dict[Provision, Provider]:
    """Find packages in the image `index`. A provision that no package has is left out."""
    output = bytearray()
    with new_archive() as files:
        files.add_text("clues", "".join(f"{_clue(provision)}\n" for provision in wanted))
        script = read_script(__file__, "search-index.sh")
        engine.run_once(index, script, output.extend, stop, files.finish())
    installed, _, index_lines = output.decode(errors="replace").partition("\n\n")
    owners = _owners_by_path(index_lines.splitlines())
    return choose_providers(wanted, owners, installed.split(), preferred)


def choose_providers(
    wanted: Iterable[Provision],
    owners: Mapping[str, list[str]],
    installed: Collection[str],
    preferred: Mapping[str, str],
) -> dict[Provision, Provider]:
    """Choose a package for each provision that has one.

    `owners` lists the packages that have each path, and `installed` those that every cell has.
    `preferred` gives the catalogue's name for each package that it knows.
    """
    providers = {}
    for provision in wanted:
        best = _best_file(provision, owners, installed, preferred)
        if best is None:
            continue
        # python3-minimal has the program, but not the library that scripts expect.
        package = best.package.removesuffix("-minimal")
        providers[provision] = Provider(
            dependency=provision,
            package=package,
            catalogue_name=preferred.get(package),
            in_usual_place=best.place == 0,
            always_installed=best.package in installed,
            path=best.path,
        )
    return providers


def best_of(choices: Choices, providers: Mapping[Provision, Provider]) -> Provider | None:
    """Take the first choice that the catalogue knows, else the first in its usual place."""
    found = [providers[choice] for choice in choices if choice in providers]
    return min(
        found,
        key=lambda provider: (not provider.catalogue_name, not provider.in_usual_place),
        default=None,
    )


def _best_file(
    provision: Provision,
    owners: Mapping[str, list[str]],
    installed: Collection[str],
    preferred: Mapping[str, str],
) -> _PackageFile | None:
    """Choose the file that best meets a provision. All else being equal, the plainest name wins."""
    stem = _END_OF_STEM.split(provision.name.lower().removeprefix("lib"))[0]
    ranks = {package: rank for rank, package in enumerate(preferred)}

    def lowest_first(file: _PackageFile) -> tuple[int | str, ...]:
        return (
            file.place,
            file.package not in installed,
            ranks.get(file.package, len(ranks)),
            stem not in file.package,
            file.package.endswith("-dbg"),  # a debug build has headers too, as Python's does
            file.path.count("/"),
            len(file.package),
            file.package,
        )

    return min(_matching_files(provision, owners), key=lowest_first, default=None)


def _matching_files(
    provision: Provision, owners: Mapping[str, list[str]]
) -> Iterator[_PackageFile]:
    """Yield each file that would meet a provision, once for each package that has it."""
    clue = _clue(provision).lower().rstrip()
    paths = [path for path in owners if clue in path.lower()]
    for place, pattern in enumerate(provision.places()):
        for path in filter(pattern.fullmatch, paths):
            for package in owners[path]:
                yield _PackageFile(package, path, place)


def _clue(provision: Provision) -> str:
    """Return plain text that is in the path of each file for a provision, and in few others."""
    return _CLUE_FORMS.get(provision.kind, "{}").format(provision.in_path)


def _owners_by_path(lines: Iterable[str]) -> dict[str, list[str]]:
    """Read lines of apt's Contents, such as "usr/include/zlib.h  libdevel/zlib1g-dev,devel/z"."""
    owners: dict[str, list[str]] = {}
    for line in lines:
        path, _, packages = line.rpartition(" ")
        names = [package.rpartition("/")[2] for package in packages.split(",")]
        owners.setdefault(path.rstrip(), []).extend(names)
    return owners
