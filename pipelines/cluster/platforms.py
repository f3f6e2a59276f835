"""Environment by instance type and library version. The rules are data: images/platforms.yaml."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pipelines.config.decode import decode
from pipelines.config.document import parse
from pipelines.config.model import Environment, Model
from pipelines.config.problems import Problems
from pipelines.config.scalars import Parsed, Words
from pipelines.errors import InputError
from pipelines.project.project import data_files, shown
from pipelines.support.text import suggest


class Platform(Model, frozen=True, kw_only=True):
    """An instance type: its number of GPUs, and the features that rules ask for."""

    gpus: int = 0
    has: Words = ()


class PlatformRule(Model, frozen=True, kw_only=True):
    """Variables to set where a platform has some features and libraries some versions."""

    has: Words = ()
    versions: dict[str, Annotated[SpecifierSet, Parsed("version range", SpecifierSet)]] = {}
    env: Environment
    reason: str


class _PlatformsFile(Model, frozen=True, kw_only=True):
    """The contents of a platforms.yaml."""

    platforms: dict[str, Platform] = {}
    rules: tuple[PlatformRule, ...] = ()


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable of the ranks, with the reason for its value."""

    name: str
    value: str | None
    """None for a variable that a rule might set, if we knew a library's version."""
    reason: str


@dataclass(frozen=True, slots=True)
class PlatformRules:
    """A platform, with every rule that might apply to it."""

    name: str
    platform: Platform
    rules: tuple[PlatformRule, ...]

    def variables(self, versions: Mapping[str, str]) -> list[Variable]:
        """List the variables that the rules set.

        A later rule wins. A library of unknown version counts as new, and meets no range.
        """
        found: dict[str, Variable] = {}
        for rule in self.rules:
            if not self._may_apply(rule, versions):
                continue
            unknown = [library for library in rule.versions if library not in versions]
            for name, value in rule.env.items():
                if not unknown:
                    found[name] = Variable(str(name), str(value), f"{self.name}: {rule.reason}")
                elif name not in found:
                    reason = f"{rule.reason}, but versions does not give {unknown[0]}"
                    found[name] = Variable(str(name), None, reason)
        return list(found.values())

    def _may_apply(self, rule: PlatformRule, versions: Mapping[str, str]) -> bool:
        """Say whether the platform has a rule's features, and no known version is out of range."""
        fits = set(rule.has) <= set(self.platform.has)
        # Every version is read, so that a bad one is reported on any platform.
        for library, allowed in rule.versions.items():
            if library in versions:
                version = _parse_version(library, versions[library])
                if not allowed.contains(version, prereleases=True):
                    fits = False
        return fits


def load_platform(project_folder: Path, typed: str) -> PlatformRules:
    """Find an instance type, such as p5.48xlarge, in our platforms.yaml or in the project's."""
    problems = Problems()
    platforms: dict[str, Platform] = {}
    rules: list[PlatformRule] = []
    for path in data_files(project_folder, "platforms.yaml"):
        document = parse(path.read_bytes(), shown(path), problems)
        file = decode(document, _PlatformsFile, problems)
        platforms |= {name.lower(): platform for name, platform in file.platforms.items()}
        rules += file.rules

    name = typed.strip().lower().removeprefix("ml.")
    if name not in platforms:
        fix = f"{suggest(name, platforms)}\nA project adds its own in images/platforms.yaml."
        problems.add(typed, f'unknown platform "{typed}"', fix)
    problems.raise_any()
    return PlatformRules(name, platforms[name], tuple(rules))


def _parse_version(library: str, text: str) -> Version:
    """Read a version without its vendor's name, as in 1.22.0amzn4.0 and 1.7.4-aws."""
    for end in range(len(text), 0, -1):
        try:
            return Version(text[:end])
        except InvalidVersion:
            continue
    raise InputError(f'"{text}" is not a version of {library}', "Write one such as 1.18.0.")
