"""How one try of `init --try` went, and the form of a change that may do better."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pipelines.adoption.editing import Edit
from pipelines.adoption.packages import Lookup
from pipelines.adoption.survey import Survey
from pipelines.images.file_index import Provider
from pipelines.matrix.cells import Cell
from pipelines.matrix.provisions import Choices, Provision
from pipelines.project.project import Project
from pipelines.results.left_off import LeftOff
from pipelines.results.result import Result

PACKAGES_PATH = ("settings", "packages")
CONFIGURE_PATH = ("settings", "configure")

_LONGEST_CAUSE_LINE = 120


class Repair(NamedTuple):
    """Edits to matrix.yaml that are tried together, and kept or undone together."""

    edits: tuple[Edit, ...]
    is_certain: bool = False
    """Whether to keep it even if the run gets no further: it may bring a failing test to light."""
    may_tie: bool = False
    """Whether to keep it if the run is as good as before, and has no more left off."""

    @property
    def installs_packages(self) -> bool:
        return any(edit.path == PACKAGES_PATH and edit.adds for edit in self.edits)


@dataclass(frozen=True, kw_only=True)
class Situation:
    """The evidence from which repairs are chosen: a project, and how its first cell's run went."""

    project: Project
    cell: Cell
    survey: Survey
    failure: Result | None
    log: str
    """The end of the failed run's log or, if none failed, of the last run's."""
    may_lack_packages: bool
    """Whether the run failed, skipped tests, or gave no count of its tests."""
    lookup: Lookup
    left_off: Sequence[LeftOff] = ()
    sources_read: Collection[str] | None = None
    """The sources that the build opened, if that is known."""
    guessed: Collection[str] = ()
    """The packages and options that `init` wrote, and so may take out again."""
    is_new_file: bool = False
    follows_workflows: bool = False
    """Whether the cell repeats a build of the project's own workflows."""
    has_packages_of_ci: bool = False
    """Whether it also has the very packages that they install."""
    options_of_ci: Sequence[str] = ()
    """For a cell that follows none, the options with which those workflows build."""

    @cached_property
    def installed_packages(self) -> set[str]:
        """The cell's packages, both as matrix.yaml lists them and by the distro's names."""
        entries = self.cell.settings.packages
        needs: list[Choices] = []
        for entry in entries:
            provision = Provision.parse(entry)
            if provision:
                needs.append((provision,))
        distro_names = [provider.package for provider in self.lookup(needs).values()]
        return {*entries, *distro_names}

    def is_installed(self, provider: Provider) -> bool:
        """Return whether the cell lists a package, under either of its names."""
        installed = self.installed_packages
        return provider.entry in installed or provider.package in installed

    @property
    def failed_step(self) -> str | None:
        """The step that failed, or None. A failure that names no step counts as "inspect"."""
        if not self.failure:
            return None
        return self.failure.step or "inspect"

    @property
    def cause_line(self) -> str:
        """The line that explains the failure, short enough for a comment in matrix.yaml."""
        if self.failure and self.failure.cause:
            return self.failure.cause.line[:_LONGEST_CAUSE_LINE]
        return "the tests' log asks for it"

    @property
    def cause_context(self) -> str:
        """The lines of the log around the failure's cause, or "" if there is no cause."""
        if self.failure and self.failure.cause:
            cause = self.failure.cause
            return "\n".join([*cause.context, cause.line])
        return ""
