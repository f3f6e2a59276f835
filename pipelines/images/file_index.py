"""Which package provides a file, by the distro's own index: apt's Contents, kept in an image."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from pipelines.engines.base import Engine
from pipelines.matrix.provisions import Choices, Provision
from pipelines.support.archives import new_archive
from pipelines.support.stop import Stop

_SEARCH = r"""
cat /pipelines-index/always-installed
echo
zcat /pipelines-index/contents.gz | { LC_ALL=C grep -aiFf clues || [[ $? = 1 ]]; }
"""


class Provider(NamedTuple):
    """The package that is best for a dependency."""

    dependency: Provision
    package: str
    catalogue_name: str | None
    in_usual_place: bool
    always_installed: bool
    """Every cell has it anyway, as a part of its base or its compiler."""
    path: str = ""

    @property
    def entry(self) -> str:
        """What to write in `packages`, for every distro."""
        return self.catalogue_name or str(self.dependency)


def find_providers(
    engine: Engine,
    index: str,
    wanted: Collection[Provision],
    preferred: Mapping[str, str],
    stop: Stop,
) -> dict[Provision, Provider]:
    """Search the image `index`. What no package provides is left out."""
    found = bytearray()
    with new_archive() as files:
        files.add_text("clues", "".join(f"{_clue(each)}\n" for each in wanted))
        engine.run_once(index, _SEARCH, found.extend, stop, files.finish())
    installed, _, lines = found.decode(errors="replace").partition("\n\n")
    return choose_providers(wanted, _owners(lines.splitlines()), installed.split(), preferred)


def choose_providers(
    wanted: Iterable[Provision],
    owners: Mapping[str, list[str]],
    installed: Collection[str],
    preferred: Mapping[str, str],
) -> dict[Provision, Provider]:
    """Choose among the `owners` of each path. Where all else is equal, the plainest name wins."""
    chosen = {}
    for each in wanted:
        clue = _clue(each).lower().rstrip()
        paths = [path for path in owners if clue in path.lower()]
        stem = re.split(r"[./:]", each.name.lower().removeprefix("lib"))[0]
        ranked = [
            ((unusual, name not in installed, name not in preferred, stem not in name), path, name)
            for unusual, place in enumerate(each.places())
            for path in filter(place.fullmatch, paths)
            for name in owners[path]
        ]
        if ranked:
            (unusual, absent, *_), path, name = min(
                ranked, key=lambda r: (r[0], r[1].count("/"), len(r[2]), r[2])
            )
            # python3-minimal has the program, but not the library that scripts expect.
            name = name.removesuffix("-minimal")
            chosen[each] = Provider(each, name, preferred.get(name), not unusual, not absent, path)
    return chosen


def best_of(choices: Choices, providers: Mapping[Provision, Provider]) -> Provider | None:
    """Take the first choice that the catalogue knows, else the first in its usual place."""
    found = [providers[each] for each in choices if each in providers]
    return min(found, key=lambda p: (not p.catalogue_name, not p.in_usual_place), default=None)


def _clue(dependency: Provision) -> str:
    """Make plain text that every line of interest holds, and few others do."""
    forms = {"pkgconfig": "/{}.pc", "header": "/{}", "library": "/lib{}.", "cmake": "/{}"}
    return forms.get(dependency.kind, "{}").format(dependency.in_path)


def _owners(lines: Iterable[str]) -> dict[str, list[str]]:
    owners: dict[str, list[str]] = {}
    for path, _, packages in (line.rpartition(" ") for line in lines):
        names = (name.rpartition("/")[2] for name in packages.split(","))
        owners.setdefault(path.rstrip(), []).extend(names)
    return owners
