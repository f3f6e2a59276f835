"""Chooses the packages that meet a project's needs, with the help of the distro's file index."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import NamedTuple

from pipelines.adoption.readers.base import Need, library_stem
from pipelines.adoption.survey import Survey
from pipelines.images.file_index import Provider
from pipelines.matrix.provisions import Choices, guesses

Lookup = Callable[[Sequence[Choices]], dict[Choices, Provider]]
"""Searches a distro's file index, and returns the best package for each need that has one."""


class Package(NamedTuple):
    """A package to list under `packages` in matrix.yaml."""

    entry: str
    """The text to list, which suits every distro: "openmpi" or "pkgconfig(jansson)"."""
    needed_by: str
    """The file of the project that asks for it."""
    distro_name: str = ""
    """Its name in the distro whose index was searched, such as "libjansson-dev"."""

    @property
    def comment(self) -> str:
        """The comment to write beside the entry."""
        if self.distro_name:
            return f"{self.distro_name}, for {self.needed_by}"
        return f"for {self.needed_by}"


def packages_for(survey: Survey, lookup: Lookup) -> list[Package]:
    """List the packages that a project's build files and #include lines ask for, each once."""
    all_needs = [*survey.needs, *survey.headers]
    providers = lookup([need.choices for need in all_needs])
    packages: dict[str, Package] = {}
    for need in all_needs:
        provider = providers.get(need.choices)
        if not provider or not survey.lacks(provider):
            continue
        if need in survey.needs or _include_justifies_package(need, provider):
            package = Package(provider.entry, need.file, provider.package)
            packages.setdefault(provider.catalogue_name or provider.package, package)
    return list(packages.values())


def packages_named(names: Collection[str], survey: Survey, lookup: Lookup) -> dict[str, Package]:
    """Find the package for each loose name of a library, such as that of --with-lttng."""
    needs = {}
    for name in names:
        # What the build files look for says best what the name stands for.
        declared = [need.choices for need in [*survey.declared.needs, *survey.headers]]
        first_word = re.compile(rf"{re.escape(library_stem(name))}(?![a-z])")  # lttng-ust
        choices = [each for each in chain(*declared) if first_word.match(library_stem(each.name))]
        choices += guesses(name)
        needs[name] = tuple(each for each in choices if each.kind != "program" or name == "mpicc")
    providers = lookup(list(needs.values()))
    packages = {}
    for name, need in needs.items():
        provider = providers.get(need)
        is_right_file = provider and (provider.in_usual_place or is_intended_file(provider))
        if provider and is_right_file and survey.lacks(provider):
            packages[name] = Package(provider.entry, name, provider.package)
    return packages


def _include_justifies_package(header: Need, provider: Provider) -> bool:
    """Return whether an #include alone, which is weak evidence, is reason to install a package."""
    if provider.in_usual_place:
        return header.required or bool(provider.catalogue_name)
    return bool(provider.catalogue_name) and is_intended_file(provider)


def is_intended_file(provider: Provider) -> bool:
    """Return whether a package's file in an unusual place is the one needed, and no namesake.

    mpi.h in a folder of Open MPI's is the one needed, but config.h in a folder of hwloc's is not.
    """
    dependency = provider.dependency
    if dependency.kind != "header":
        return bool(provider.catalogue_name)
    if "/" in dependency.name:
        return True
    first_word = re.split(r"[._-]", dependency.name)[0]
    return library_stem(first_word) in provider.package


def unchecked_packages(needs: Sequence[Need]) -> list[Package]:
    """List the packages that are certain without a file index: required needs with one choice."""
    packages: dict[Choices, Package] = {}
    for need in needs:
        if need.required and len(need.choices) == 1:
            packages[need.choices] = Package(str(need.choices[0]), need.file)
    return list(packages.values())
