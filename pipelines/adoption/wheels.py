"""Finds out whether a project ships a wheel with compiled code, and how that is tested."""

import posixpath
import re
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pipelines.adoption.readers.base import SELDOM_BUILT_FOLDER, Need, ProjectFiles
from pipelines.errors import InputError
from pipelines.project.pyproject import PyProject
from pipelines.support.debug import ignoring

_PYTHONS = ("3.12", "3.13")
_OTHER_PYTHONS = ("3.11", "3.14", "3.10", "3.9")
# What declares an extension module in a setup.py, or in a pyproject.toml for setuptools.
_DECLARES_EXTENSION = re.compile(r"Extension\b|ext[-_]modules|cffi_modules|\bskbuild\b")
# One wheel that serves every Python: `py-api`, `limited-api` or `py_limited_api`.
_FOR_ANY_PYTHON = re.compile(r"py-api|limited[-_]api")
_VERSION_FROM_GIT = re.compile(r"setuptools[-_]scm|hatch-vcs|versioneer")
_COMES_WITH_PYTHON = re.compile(r"(?i)python|pybind|nanobind|numpy|cython|structmember|datetime")


@dataclass(frozen=True, kw_only=True)
class WheelSurvey:
    """What `init` has learnt of a project's wheel."""

    folder: str
    """That of pyproject.toml, or "" for the project's root."""
    drives: str | None
    """The build system that the backend runs, if it is known to run one."""
    pythons: list[str]
    tests: str | None
    """The folder of pytest's tests, from the project's root."""
    asks_git: bool


def survey_wheel(files: ProjectFiles) -> WheelSurvey | None:
    """Describe the shallowest Python project that compiles something, if there is one."""
    paths = files.matching(r"(^|/)(pyproject\.toml|setup\.py)$")
    paths = [path for path in paths if not files.is_in_submodule(path)]
    folders = {posixpath.dirname(path) for path in paths if not SELDOM_BUILT_FOLDER.search(path)}
    for folder in sorted(folders, key=lambda name: (len(name.split("/")), name)):
        text = files.joined_text([path for path in paths if posixpath.dirname(path) == folder])
        with ignoring(InputError, doing=f"reading the Python project in {folder or '.'}"):
            pyproject = PyProject.read(files.folder / folder)
            if pyproject.drives or _DECLARES_EXTENSION.search(text):
                pythons = _pythons(pyproject)
                return WheelSurvey(
                    folder=folder,
                    drives=pyproject.drives,
                    pythons=pythons[:1] if _FOR_ANY_PYTHON.search(text) else pythons,
                    tests=_test_folder(files, folder),
                    asks_git=bool(_VERSION_FROM_GIT.search(text)),
                )
    return None


def is_from_distro(need: Need) -> bool:
    """Say whether a wheel's need is for the distro to meet, and not for Python or pip."""
    return not any(_COMES_WITH_PYTHON.search(choice.name) for choice in need.choices)


def _pythons(pyproject: PyProject) -> list[str]:
    allowed = SpecifierSet()
    with ignoring(InvalidSpecifier, doing="reading requires-python"):
        allowed = SpecifierSet(str(pyproject.get("project", "requires-python") or ""))
    usual = [version for version in _PYTHONS if f"{version}.99" in allowed]
    others = [version for version in _OTHER_PYTHONS if f"{version}.99" in allowed]
    return usual or others[:1] or list(_PYTHONS)


def _test_folder(files: ProjectFiles, folder: str) -> str | None:
    for parent in dict.fromkeys([folder, ""]):
        for name in ("tests", "test"):
            path = posixpath.join(parent, name)
            if files.matching(rf"^{re.escape(path)}/(.*/)?(test_[^/]*|[^/]*_test)\.py$"):
                return path
    return None
