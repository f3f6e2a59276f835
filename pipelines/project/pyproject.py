"""What a Python project's pyproject.toml says that it needs in order to build and to be tested."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pipelines.errors import InputError
from pipelines.support.text import decode_text

FILE_NAME = "pyproject.toml"

_SYSTEM_OF_BACKEND = {"scikit_build_core": "cmake", "mesonpy": "meson"}
# These ask for their tools only as they run, and a build has no index to get them from.
_TOOLS_OF_SYSTEM = {"cmake": ["cmake", "ninja"], "meson": ["ninja"]}
_NAMES_FOR_TESTS = ("test", "tests", "testing")


@dataclass(frozen=True)
class PyProject:
    """A pyproject.toml. A project that has only a setup.py has an empty one."""

    path: Path
    tables: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        import tomllib  # most projects never need it

        path = folder / FILE_NAME
        if not path.is_file():
            if (folder / "setup.py").is_file():
                return cls(path, {})
            fix = "Name the folder that has one, as in wheel: python."
            raise InputError(f"{folder} has no {FILE_NAME} and no setup.py", fix)
        try:
            return cls(path, tomllib.loads(decode_text(path.read_bytes())))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"cannot read {path}: {error}") from None

    def get(self, *keys: str) -> Any:
        """Look up a key in nested tables. None means absent."""
        value: Any = self.tables
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def drives(self) -> str | None:
        """The build system that the backend runs, "cmake" or "meson", if it is known to run one."""
        backend = str(self.get("build-system", "build-backend"))
        return _SYSTEM_OF_BACKEND.get(backend.partition(".")[0])

    def build_requirements(self) -> list[str]:
        declared = self.get("build-system", "requires") or ["setuptools"]
        return self._checked([*declared, *_TOOLS_OF_SYSTEM.get(self.drives or "", ())])

    def test_requirements(self) -> list[str]:
        """List the project's dependencies, and what it lists for its tests."""
        from dependency_groups import resolve

        groups = self.get("dependency-groups") or {}
        wanted = [*(self.get("project", "dependencies") or ()), *self._for_cibuildwheel("requires")]
        wanted += self._of_extras([*_NAMES_FOR_TESTS, *self._for_cibuildwheel("extras")])
        names = [*_NAMES_FOR_TESTS, *self._for_cibuildwheel("groups")]
        try:
            wanted += resolve(groups, *(name for name in names if name in groups))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot read the dependency-groups of {self.path}: {error}") from None
        return self._without_itself(self._checked(wanted))

    def _for_cibuildwheel(self, key: str) -> list[str]:
        value = self.get("tool", "cibuildwheel", f"test-{key}") or []
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        # A file of requirements, as in "-r tests.txt", is not followed.
        return [word for word in words if not word.startswith("-") and not word.endswith(".txt")]

    def _of_extras(self, extras: Iterable[str]) -> list[str]:
        requirements: list[str] = []
        for extra in extras:
            requirements += self.get("project", "optional-dependencies", extra) or ()
        return requirements

    def _without_itself(self, requirements: list[str]) -> list[str]:
        """Replace `NAME[extra]` by what that extra lists, or an old release would be fetched."""
        from packaging.requirements import Requirement
        from packaging.utils import canonicalize_name

        own_name = canonicalize_name(self.get("project", "name") or "")
        others = []
        seen = set(requirements)
        pending = list(requirements)
        while pending:
            text = pending.pop(0)
            requirement = Requirement(text)
            if canonicalize_name(requirement.name) != own_name:
                others.append(text)
                continue
            added = self._checked(self._of_extras(sorted(requirement.extras)))
            pending += [text for text in added if text not in seen]
            seen.update(added)
        return others

    def _checked(self, requirements: Iterable[object]) -> list[str]:
        return checked_requirements(requirements, str(self.path))


def checked_requirements(requirements: Iterable[object], origin: str) -> list[str]:
    """List requirements once each. Raise InputError for anything else, such as an option."""
    from packaging.requirements import InvalidRequirement, Requirement

    texts = list(dict.fromkeys(map(str, requirements)))
    for text in texts:
        try:
            Requirement(text)
        except InvalidRequirement:
            cause = f'"{text}" in {origin} is not a requirement'
            raise InputError(cause, "Write a name and perhaps a version, as in numpy>=2.") from None
    return texts
