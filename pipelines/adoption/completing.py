"""Proposes changes to a matrix.yaml that is green: to build more, or to install less."""

import re
from collections.abc import Iterator

from pipelines.adoption.editing import Edit
from pipelines.adoption.readers.base import Need
from pipelines.adoption.readers.code import files_that_include
from pipelines.adoption.situation import CONFIGURE_PATH, PACKAGES_PATH, Repair, Situation
from pipelines.images.file_index import Provider
from pipelines.matrix.provisions import Choices, each_of, guesses
from pipelines.results.left_off import NO_HEADER, NO_LIBRARY, NO_PACKAGE, LeftOff

# "--enable-cuda", "--with-hwloc", "-DUSE_MPI=ON" or "MPI=1"
_TURNS_A_PART_ON = re.compile(r"(?i)--(enable|with)-[\w-]+(=yes)?|(-D)?[\w:-]+=(on|1|true|enabled)")
_CHANGES_THE_KIND_OF_BUILD = re.compile(r"(?i)sanit|[aumt]b?san|cov|werror|debug|tidy|fuzz|static")


def completions_for(situation: Situation) -> Iterator[Repair]:
    """Yield the changes that are worth a try. Each is kept only if the cell stays as green."""
    yield from turn_on_what_ci_builds(situation)
    if not situation.has_packages_of_ci:  # There, what is left off is left off on purpose.
        yield from _install_what_was_left_off(situation)
    yield from _remove_unused_packages(situation)
    yield from _stop_stamping(situation)


def turn_on_what_ci_builds(situation: Situation) -> Iterator[Repair]:
    """Turn on the parts that an old job built, though no cell could repeat that job."""
    names = {_name_of(option) for option in situation.cell.settings.configure}
    edits = []
    for option in situation.options_of_ci:
        is_a_part = _TURNS_A_PART_ON.fullmatch(option)
        is_new = _name_of(option) not in names
        if is_a_part and is_new and not _CHANGES_THE_KIND_OF_BUILD.search(option):
            edits.append(Edit(CONFIGURE_PATH, option, "the project's own CI builds it", adds=True))
    if edits:
        yield Repair(tuple(edits), may_tie=True)
    if len(edits) > 1:
        yield from (Repair((edit,), may_tie=True) for edit in edits)


def _stop_stamping(situation: Situation) -> Iterator[Repair]:
    """Keep the commit's id out of a build that asks git, so that a commit costs what it changed."""
    config = situation.project.config.project
    if config.git and config.stamp is None:
        comment = "only jobs and releases see the real commit, so a new one rebuilds nothing"
        yield Repair((Edit(("project", "stamp"), False, comment),), may_tie=True)


def _name_of(option: str) -> str:
    return re.split("[:=]", option)[0]


def _install_what_was_left_off(situation: Situation) -> Iterator[Repair]:
    """Install the libraries that configure looked for in vain."""
    edits = {}
    for part, provider in _providers_of_left_off(situation).items():
        if situation.survey.lacks(provider) and not situation.is_installed(provider):
            comment = f"{provider.package}; without it, {part.name} is left off"
            edits[provider.package] = Edit(PACKAGES_PATH, provider.entry, comment, adds=True)
    if edits:
        yield Repair(tuple(edits.values()), may_tie=True)
    if len(edits) > 1:
        yield from (Repair((edit,), may_tie=True) for edit in edits.values())


def _providers_of_left_off(situation: Situation) -> dict[LeftOff, Provider]:
    needs = {part: _choices_for(part) for part in situation.left_off}
    providers = situation.lookup([choices for choices in needs.values() if choices])
    found = {part: providers[choices] for part, choices in needs.items() if choices in providers}
    return {part: provider for part, provider in found.items() if provider.in_usual_place}


def _choices_for(part: LeftOff) -> Choices:
    """List what would supply a library. A program, such as doxygen, is large and builds no code."""
    if part.reason == NO_PACKAGE:
        return tuple(guess for guess in guesses(part.name) if guess.kind != "program")
    kinds = {NO_LIBRARY: "library", NO_HEADER: "header"}
    return each_of(kinds[part.reason], [part.name]) if part.reason in kinds else ()


def _remove_unused_packages(situation: Situation) -> Iterator[Repair]:
    """Take out the packages of our own guessing that the build turned out not to use."""
    still_left_off = _providers_of_left_off(situation).values()
    unused = {provider.entry: "configure does not find it" for provider in still_left_off}

    survey = situation.survey
    declared = {provider.package for provider in _providers(situation, survey.declared.needs)}
    headers_of: dict[str, set[str]] = {}
    for provider in _providers(situation, survey.headers):
        if provider.package not in declared:
            headers_of.setdefault(provider.entry, set()).add(provider.dependency.name)
    for entry, headers in headers_of.items() if situation.sources_read is not None else ():
        if set(situation.sources_read or ()).isdisjoint(files_that_include(survey.files, headers)):
            unused[entry] = "no file that is built includes it"

    guessed = [entry for entry in situation.cell.settings.packages if entry in situation.guessed]
    edits = [
        Edit(PACKAGES_PATH, entry, unused[entry], removes=True)
        for entry in guessed
        if entry in unused
    ]
    if edits:
        yield Repair(tuple(edits), may_tie=True)


def _providers(situation: Situation, needs: list[Need]) -> list[Provider]:
    return list(situation.lookup([need.choices for need in needs]).values())
